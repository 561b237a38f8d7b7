"""Ops that users define, by other ops or by stages."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, assert_same_bits, rules, traced
from users_ops import X, by_reference, opaque

import tokitai_verify as tv
from tokitai_verify.algebra.expr import Var
from tokitai_verify.checker.proposal import Rewrite
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.pointwise import Neg
from tokitai_verify.graph.staged import Reindex, Require
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers import planner

pytestmark = pytest.mark.usefixtures("own_registry")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: tv.op("t")(lambda x: x)(x, by=2), "the op t: .*'by'"),
        (lambda x: tv.op("t")(lambda x: (x, x))(x), "the op t: it must return one"),
        (lambda x: tv.op("t", locality="pointwise")(lambda x: x - x.max())(x), "and uses max"),
        (lambda x: tv.op("t", requires=lambda x: {"it is flat": x.ndim > 1})(abs)(x), "is flat"),
        (lambda x: tv.op("t", vjp=lambda *_: x)(lambda y: x * y)(x + 1), "but its operands"),
        (lambda x: tv.opaque("t", kernels={"cpu": abs})(lambda x: x)(x), "a domain and a shape"),
        (
            lambda x: tv.opaque("t", kernels={"cpu": abs})(lambda x, *, k: (tv.f32, 1))(x, k=[1]),
            "attribute k must be",
        ),
        (lambda x: tv.stage(5, lambda i: x[i + 1]), "may run from 1 to 5, off axis 0"),
        (lambda x: tv.stage(5, lambda i: x[3 - i]), "may run from -1 to 3"),
        (lambda x: tv.stage(5, lambda i: x[i, i]), "a subscript for each axis"),
        (lambda x: tv.stage(5, lambda i: x[i] * x), "needs a subscript"),
        (lambda x: tv.stage(5, lambda i: x), "not a whole tensor"),
        (lambda x: tv.stage(5, lambda i: x[i].sum()), "works on elements"),
        (lambda x: tv.stage(5, lambda i: x[4 // (i + 1)]), "use tv.take"),
        (lambda x: tv.stage((5, 5), lambda i, j: x[i // (j + 1)]), "is no subscript"),
        (lambda x: tv.stage(5, lambda i: tv.stage(5, lambda k: x[i] * x[k])), "do not nest"),
        (lambda x: tv.stage((5, 5), lambda i: x[i]), "2 indices"),
    ],
)
def test_a_bad_use_is_refused_where_it_is_written(use, message):
    with pytest.raises(tv.InputError, match=rf"test_custom.py:\d+: .*{message}"):
        traced(use, x=[5])


@pytest.mark.parametrize(
    ("shape", "formula"),
    [
        ((5, 3), lambda x: lambda i, j: x[(i - 2 * j) % 5]),
        ((5, 5), lambda x: lambda i, j: x[i * j % 5] - x[-i + 4]),
        ((7,), lambda x: lambda i: x[(i - 3) // 2 + 2] * np.arange(4, dtype="f4")[i % 4]),
        ((2, 0), lambda x: lambda i, j: x[i + j + 100]),
        ((), lambda x: lambda: x[2]),
    ],
)
def test_a_stage_is_its_formula(shape, formula):
    expected = np.array([formula(X)(*at) for at in np.ndindex(shape)], "f4").reshape(shape)
    assert_same_bits(by_reference(lambda x: tv.stage(shape, formula(x)), X), expected)


def test_an_index_is_a_value_too():
    def formula(x):
        return tv.stage((5, 5), lambda i, j: tv.where(j <= i, tv.take(x, i * j % 5), -x[j]))

    i, j = np.indices((5, 5))
    assert_same_bits(by_reference(formula, X), np.where(j <= i, X[i * j % 5], -X[j]))


def smoothing():
    @tv.op(
        "test.smooth",
        locality="reduction",
        requires=lambda x, *, width: {"the length is odd": x.shape[0] % 2 == 1},
        invariant=lambda result, x, *, width: len(result) == len(x) - width + 1,
    )
    def smooth(x, *, width):
        return tv.stage((x.shape[0] - width + 1, width), lambda i, k: x[i + k] * 0.5).sum(1)

    return traced(lambda x: tv.relu(smooth(x, width=2)), x="N")


def check_smoothing(plan):
    assert plan(X).tolist() == [1, 1.5, 2.5, 0]
    with pytest.raises(tv.InputError, match=r"the op test.smooth requires that the length is odd"):
        plan(X[:4])


def test_a_defined_op_is_proved_and_fused_with_its_neighbours():
    check_smoothing(plan := tv.compile(smoothing(), mode="reference"))
    assert len(plan._admitted.derivation.variants) == 1 and "fuse epilogue" in rules(plan)
    assert plan.ledger.runs[0]["invariants"][-1].endswith("that of test.smooth")
    assert not plan.ledger.unproved


def test_a_defined_op_runs_on_a_gpu(gpu):
    check_smoothing(tv.compile(smoothing(), target=gpu))


def test_a_saved_plan_needs_no_plug_in(monkeypatch):
    """The sample is `smoothing()`."""
    monkeypatch.setenv("TOKITAI_ISA", "portable")
    check_smoothing(tv.load_plan(ROOT / "tests/data/format-3-stages.tkplan"))
    assert tv.ops._broken is None and "test.smooth" not in tv.ops


def test_a_rewrite_cannot_read_off_an_axis():
    """The definitions agree wherever the read is inside, so only its condition refutes this."""
    program = traced(lambda x: -x, x="N")
    (x, negated), shape = program._model.graph.nodes, (Var("$N"),)
    nodes = (
        Node("a", Reindex(shape, (Var("i0") + 1,)), (x.name,), ""),
        Node("b", Neg(), (x.name,), ""),
    )
    proposal = tv.compile(program)._proposal
    launches = (replace(proposal.launches[0], node="b"),)

    def admit(nodes):
        rewrite = Rewrite("wrong", negated.name, nodes, "b", (negated.name, "b"))
        return Plan(
            program._model, replace(proposal, rewrites=(rewrite,), launches=launches), Options()
        )

    assert_same_bits(admit(nodes[1:])(X), -X)
    with pytest.raises(tv.RefutedError, match="meets what reindex"):
        admit(nodes)
    with pytest.raises(tv.InputError, match="not a condition on the sizes"):
        Require(Var("i0", "bool"), "").infer([])


@pytest.mark.parametrize("after", [lambda y: y, lambda y: y.sum()])
def test_an_invariant_is_tested_in_the_checked_mode(after):
    half = tv.op("test.half", invariant=lambda result, x: result <= x)(lambda x: x / 2)
    by_reference(lambda x: after(half(x)), X)
    by_reference(lambda x: after(half(x)), abs(X), mode="checked")
    with pytest.raises(tv.RefutedError, match=r"the op test.half breaks its invariant"):
        by_reference(lambda x: after(half(x)), X, mode="checked")


def test_laws_are_proved_or_refuted():
    mirror = tv.op("test.mirror", laws=["involution", "additive"])(
        lambda x: tv.stage(x.shape, lambda i: x[x.shape[0] - 1 - i])
    )
    assert tv.check_laws(mirror, tv.i32["N"]) == {"involution": "proved", "additive": "proved"}
    with pytest.raises(tv.RefutedError, match=r"the op test.minus is not commutative"):
        tv.check_laws(tv.op("test.minus", laws=["commutative"])(lambda x, y: x - y), tv.i32[3])
    ordered = opaque(np.sort, reference=np.sort, laws=["idempotent"])
    assert tv.check_laws(ordered, tv.i32["N"]) == {"idempotent": "tested"}


def test_stages_are_differentiated_and_batched():
    def total(x):
        return tv.stage((4, 3), lambda i, k: x[(i + k) // 2] * x[i + 1]).sum()

    i, k = np.indices((4, 3))
    expected = np.zeros(5, "f4")
    np.add.at(expected, np.stack([(i + k) // 2, i + 1]), X[np.stack([i + 1, (i + k) // 2])])
    found = by_reference(lambda x: tv.vmap(tv.grad(total))(x), np.stack([X, 2 * X]))
    assert found.tolist() == [expected.tolist(), (2 * expected).tolist()]


def test_a_users_rules_are_used_in_place_of_the_body():
    used = []

    def backwards(operands, result, cotangent, *, by):
        used.append(by)
        return cotangent * operands[0] * (2 * by)

    square = tv.op("test.square", vjp=backwards)(lambda x, *, by: x * x * by)
    gradient = tv.grad(lambda x: square(x, by=3).sum())
    assert_same_bits(by_reference(gradient, X), 6 * X)
    assert used == [3]
    assert_same_bits(by_reference(lambda x: tv.jvp(gradient, (x,), (x,))[1], X), 6 * X)
    assert_same_bits(
        by_reference(lambda x: tv.reduce(lambda a, b: a + square(b, by=1), x, 0), X), X @ X
    )


@pytest.mark.parametrize(
    ("name", "said"), [("ntt", "obligations discharged"), ("solve", "NOT PROVED")]
)
def test_the_examples_run(name, said, capsys):
    runpy.run_path(ROOT / f"examples/custom/{name}.py", run_name="__main__")
    assert said in capsys.readouterr().out


def test_the_ntt_is_the_transform_and_stores_each_stage():
    ntt, p, n = runpy.run_path(ROOT / "examples/custom/ntt.py")["ntt"], 7681, 256
    root, x = pow(17, (p - 1) // n, p), np.random.default_rng(0).integers(0, p, n)
    program = tv.program(lambda x: ntt(x, root=root), x=tv.GF(p)[n])
    powers = np.array([pow(root, k, p) for k in range(n)])[np.outer(*[np.arange(n)] * 2) % n]
    assert tv.compile(program, target="reference")(x).tolist() == (powers @ x % p).tolist()
    fused = planner.plan(program._model.graph, "real", None).rewrites
    reads = [sum(isinstance(op, Reindex) for op in r.nodes[0].op.members) for r in fused if r.nodes]
    assert reads == [2] * 8
