"""P-adic integers in programs: truncation that moves early, and products in strata."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, integers, rules, with_dear_products

import tokitai_verify as tv
from tokitai_verify.algebra.expr import Function
from tokitai_verify.graph.precision import LayeredMatMul, Truncate
from tokitai_verify.plan import Plan
from tokitai_verify.producers import strata
from tokitai_verify.producers.planner import plan as planned
from tokitai_verify.source import isa

Z, MODULUS = tv.Zp(3, 10), 3**10


@tv.program
def layered(a: Z["B", "M", 300], b: Z[300, "N"], c: Z["B", "N", 300]):  # noqa: F821
    return {"shared": a @ b, "batched": a @ c.mT}


@pytest.fixture(scope="module")
def plan():
    with pytest.MonkeyPatch.context() as patch:
        with_dear_products(patch)
        return tv.compile(layered)


def operands(seed=0):
    """Most of `a` needs five digits, some of it all ten, and some none."""
    a = integers(MODULUS, 2, 200, 300, seed=seed) * 3**5
    a[0, 70, 3], a[1, :, 128:] = 1, 0
    return a % MODULUS, integers(MODULUS, 300, 70, seed=1), integers(MODULUS, 2, 70, 300, seed=2)


def assert_right(plan, a, b, c):
    a, b, c = (np.array(x, np.int64) for x in (a, b, c))
    shared, batched = plan(a, b, c).values()
    assert (shared == a @ b % MODULUS).all() and (batched == a @ c.mT % MODULUS).all()


def test_a_product_is_lifted_only_where_valuations_require(plan, monkeypatch):
    with_dear_products(monkeypatch)
    done, times = [], plan._times

    def counted(a, b, ring, threads):
        done.append((ring.modulus, a.size))
        return times(a, b, ring, threads)

    monkeypatch.setitem(vars(plan), "_times", counted)
    assert_right(plan, *operands())
    assert {modulus for modulus, _ in done} == {3**5, MODULUS}
    assert [size for modulus, size in done if modulus == MODULUS] == [64 * 64] * 2
    assert ("layered_dot",) in [step.theorems for step in plan.ledger.rewrites]


def test_it_serves_units_and_empty_axes(plan):
    a, b, c = operands()
    assert_right(plan, a + 1, b, c)
    for some in ((a[:0], b, c[:0]), (a[:, :0], b, c), (a[:, :1], b[:, :0], c[:, :0])):
        assert_right(plan, *some)


def test_a_false_certificate_licenses_no_product(plan, monkeypatch):
    honest = strata._mended
    monkeypatch.setattr(strata, "_mended", lambda *args: np.maximum(honest(*args), 5))
    with_dear_products(monkeypatch)
    with pytest.raises(tv.RefutedError, match="of a have a lower valuation than it says"):
        plan(*operands())


def admitted(plan, **changes):
    return Plan(plan._model, replace(plan._proposal, **changes), plan._options)


def test_each_stratum_needs_proved_kernels_of_its_own(plan):
    full, coarse = plan._proposal.parts
    with pytest.raises(tv.RefutedError, match=r"no kernel computes \w+ in Zmod\(243\)"):
        admitted(plan, parts=(full,))
    with pytest.raises(tv.RefutedError, match=r"is given a Zmod\(243\)"):
        admitted(plan, parts=(full, replace(coarse, proposal=full.proposal)))


@pytest.mark.parametrize("shifts", [(), (5,), (0, 10), (0, 5, 5), (0, -1)])
def test_strata_lie_within_the_digits(shifts):
    with pytest.raises(tv.InputError, match="shifts that rise from 0"):
        LayeredMatMul(shifts=shifts).infer([Z[2, 2], Z[2, 2]])


def test_a_small_product_is_not_worth_a_look_at_its_valuations():
    graph = tv.program(lambda a: a @ a, a=Z[16, 16])._model.graph
    assert not planned(graph, "exact", isa.PORTABLE).parts


@tv.program
def coarse(a: Z["M", 3], b: Z[3, 2]):  # noqa: F821
    return (-(a @ b)[:, ::-1].T * 7 - a.sum(1) + 1).residue(5).residue(2)


def test_only_the_digits_that_are_asked_for_are_computed():
    plan = tv.compile(coarse, mode="reference")
    a, b = integers(MODULUS, 5, 3), integers(MODULUS, 3, 2, seed=1)
    expected = (-(a @ b)[:, ::-1].T * 7 - a.sum(1) + 1) % 9
    assert plan(tv.Padic(a, domain=Z), b).tolist() == expected.tolist()
    graph = plan._admitted.derivation.graph
    assert {graph.types[n.name].domain for n in graph.nodes if n.args} == {tv.Zp(3, 2)}
    used = {name for step in plan.ledger.rewrites for name in step.theorems}
    assert used >= {f"coarse_{op}" for op in ("add", "sub", "mul", "neg", "sum", "dot", "truncate")}


@pytest.mark.parametrize("fault", ["operand", "theorem", "modulus"])
def test_a_wrong_truncation_is_refuted(fault):
    program = tv.program(lambda a, b: (a @ b).residue(2), a=Z[2, 2], b=Z[2, 2])
    plan = tv.compile(program, target="reference")
    proposal = planned(program._model.graph, "real", isa.PORTABLE)
    (rewrite,) = proposal.rewrites
    (use,), (*cuts, product) = rewrite.uses, rewrite.nodes
    assert [node.op for node in cuts] == [Truncate(2)] * 2
    bound = dict(use.bindings)
    rewrite = {
        "operand": replace(rewrite, nodes=(*cuts, replace(product, args=product.args[::-1]))),
        "theorem": replace(rewrite, uses=()),
        "modulus": replace(
            rewrite,
            uses=(
                replace(
                    use, bindings=(*(bound | {"m": Function((), bound["m"].body + 1)}).items(),)
                ),
            ),
        ),
    }[fault]
    options = replace(plan._options, target="cpu")
    with pytest.raises(tv.RefutedError, match="truncate early keeps the value"):
        Plan(plan._model, replace(proposal, rewrites=(rewrite,)), options)


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: tv.Qp(3, 4)[2], "cannot hold Qp"),
        (lambda: tv.Zp(2, 64)[2], "cannot hold Zp"),
        (lambda: tv.program(lambda x: x.residue(11), x=Z[2]), "1 to 10 digits, not 11"),
        (lambda: tv.program(lambda x: x.residue(1.5), x=Z[2]), "whole number"),
        (lambda: tv.program(lambda x: x.residue(), x=tv.GF(3)[2]), "takes p-adic integers"),
    ],
)
def test_what_a_program_cannot_hold_is_named(make, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        make()


def test_residues_can_be_compared():
    def verdict(first, second):
        return tv.equiv(*(tv.program(f, a=Z[2]) for f in (first, second))).verdict

    assert verdict(lambda a: (a + a).residue(2), lambda a: a.residue(2) * 11) == "proved"
    assert verdict(lambda a: (a + a).residue(2), lambda a: a.residue(2) * 5) == "refuted"


def test_a_sparse_matrix_of_them_is_made_dense_or_refused():
    a, options = tv.Matrix([[1, 2], [0, 4]], domain=Z).as_("sparse"), {"target": "reference"}
    assert tv.det(a, **options) == 4
    assert tv.solve(a, a, **options).residue(10).tolist() == [[1, 0], [0, 1]]
    with pytest.raises(tv.InputError, match=r"use \.to_dense"):
        tv.compile(tv.program(lambda x: x + x, x=Z[2, 2]), **options)(a)


def test_an_input_must_have_all_its_digits():
    plan = tv.compile(tv.program(lambda x: x + x, x=Z[1]), target="reference")
    with pytest.raises(tv.InputError, match=r"no residue modulo 3\^10"):
        plan(tv.Padic(["1 + O(3^4)"], domain=Z))
    with pytest.raises(tv.InputError, match=r"is in Zp\(5, 10\), not in Zp\(3, 10\)"):
        plan(tv.Padic([1], domain=tv.Zp(5, 10)))


def test_one_plan_has_every_layer(monkeypatch):
    """The example, in fewer digits and points."""
    with_dear_products(monkeypatch)
    example, cover = runpy.run_path(ROOT / "examples/layers.py"), tv.Cover.boxes(800, 4, overlap=2)
    plan = tv.compile(example["mixing"](cover, 300, Z), mode="reference")
    *sections, weights = example["operands"](cover, 300, 5, Z)
    plan(*sections, weights)
    assert plan.ledger.runs[-1]["cross_check"]["compared"] == 800 * 150
    assert {"split by cover", "lift by valuation"} < {*rules(plan)}
    sections[1] = sections[1] + 1
    with pytest.raises(tv.GluingError, match="opens 0 and 1 disagree"):
        plan(*sections, weights)


def test_format_3_opens_with_strata(monkeypatch):
    """It holds a layered product with its parts, and a truncation. Never remake it."""
    monkeypatch.setenv("TOKITAI_ISA", "portable")
    plan = tv.load_plan(ROOT / "tests/data/format-3-precision.tkplan")
    results = plan([[1, 2], [243, 0]])
    assert [x.tolist() for x in results.values()] == [[[487, 2], [243, 486]], [[1, 2], [0, 0]]]
