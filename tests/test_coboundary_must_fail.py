"""The theorem that a coboundary squares to zero, and the rewrite that uses it."""

from dataclasses import replace

import numpy as np
import pytest
from complexes import random_sheaf, sphere
from support import ROOT, rules

import tokitai_verify as tv
from tokitai_verify.algebra import cochains
from tokitai_verify.algebra.expr import Var, equal
from tokitai_verify.algebra.facts import FACES_AGREE
from tokitai_verify.checker.equality import equal_by
from tokitai_verify.checker.plan import Deriving
from tokitai_verify.checker.proposal import Part
from tokitai_verify.checker.statements import of_fact, of_theorem
from tokitai_verify.graph.graph import Model
from tokitai_verify.producers import planner
from tokitai_verify.producers.choices import Chooser
from tokitai_verify.producers.match import Rewriter
from tokitai_verify.producers.rules import ALGEBRA
from tokitai_verify.producers.rules.cochains import NAME
from tokitai_verify.provers import lean, lean_install
from tokitai_verify.provers.constants import check
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.source import isa

GF3 = tv.GF(3)


def test_lean_refuses_a_wrong_sign_a_wrong_face_and_maps_that_need_not_compose(monkeypatch):
    def stated_with(name, rule):
        with monkeypatch.context() as patch:
            patch.setattr(cochains, name, rule)
            return of_theorem(cochains._squared())

    right = [of_theorem(cochains.COBOUNDARY_SQUARED), of_fact(FACES_AGREE)]
    wrong = [
        stated_with("is_added", lambda face: equal(face, 0)),
        stated_with("two_ways", lambda i, j: ((j + 1, i), (j, i))),
        of_theorem(replace(cochains.COBOUNDARY_SQUARED, checked=())),
        of_fact(replace(FACES_AGREE, conditions=(Var("j") <= Var("i"),))),
    ]
    faults = lean.replay(lean_install.ensure(), lean.LIBRARY, [*wrong, *right])
    assert [faults[statement] for statement in right] == [None, None]
    for statement in wrong:
        assert "states something else: Type mismatch" in faults[statement]


def twice(first, second=None, shape=()):
    second, size = second or first, first.complex.sizes[0]
    return tv.program(
        lambda x: second.coboundary(first.coboundary(x), 1), x=first.domain[size, *shape]
    )


def planned(program, numerics="real"):
    """Its rewrites, with no kernels."""
    rewriter = Rewriter(program._model.graph, None, Chooser())
    planner._exhaust(rewriter, ALGEBRA, numerics)
    return [each for each in rewriter.rewrites if each.rule == NAME]


def checked(program, rewrite, numerics="real"):
    deriving = Deriving(program._model.graph, numerics)
    deriving.rewrite(rewrite)
    if program._model.graph.types[rewrite.target].domain != tv.GF(256):  # its laws take seconds
        discharge([*deriving.found.values()], Effort())
    return [check(each, program._model.constants) for each in deriving.checks]


def forced(program):
    """The rewrite of a planner that believes any hint."""
    graph = program._model.graph
    *nodes, last = graph.nodes
    last = replace(last, op=replace(last.op, cancels=True))
    model = Model(replace(graph, nodes=(*nodes, last)), program._model.constants)
    return replace(program, _model=model)


def test_a_coboundary_of_a_coboundary_is_planned_as_zeros():
    sheaf = random_sheaf(0, GF3)
    plan = tv.compile(twice(sheaf, shape=["K"]), mode="reference")
    (step,) = (each for each in plan.ledger.rewrites if each.rule == NAME)
    assert step.theorems == ("coboundary_squared",) and "sub_self" in step.conditions
    assert plan.ledger.counts()["constants", "a check of the constants"] == 1
    assert "sparseproduct" not in str(plan._admitted.derivation.graph)
    result = plan(np.ones((sheaf.complex.sizes[0], 2), int))
    assert result.shape == (sheaf.complex.sizes[2], 2) and not result.any()


@pytest.mark.parametrize("domain", [tv.f64, tv.i32, tv.GF(256), tv.Zp(3, 2)], ids=str)
def test_the_rewrite_holds_in_any_ring_and_degree(domain):
    sheaf = tv.Sheaf.constant([range(5)], domain)
    program = tv.program(lambda x: sheaf.coboundary(sheaf.coboundary(x, 2), 3), x=domain[10])
    assert [entry.level for entry in checked(program, *planned(program))] == ["checked"]


def test_floats_must_compose_exactly_and_not_be_asked_for_their_bits():
    def sheaf(first, second, both):
        maps = {(0, (0, 1)): first, ((0, 1), (0, 1, 2)): second, (0, (0, 2)): both}
        return tv.Sheaf([(0, 1, 2)], tv.f64, maps=maps | {(1, (0, 1)): 1 / second})

    exact, rounded = twice(sheaf(0.1, 2.0**-70, 0.1 * 2.0**-70)), twice(sheaf(0.1, 3.0, 0.1 * 3))
    assert [len(planned(*each)) for each in ([exact], [exact, "exact"], [rounded])] == [1, 0, 0]
    with pytest.raises(tv.RefutedError, match="does not obey under numerics='exact'"):
        checked(exact, *planned(exact), "exact")
    with pytest.raises(tv.RefutedError, match=r"\[constants\]"):
        checked(forced(rounded), *planned(forced(rounded)))


@pytest.mark.parametrize("domain", [GF3, tv.GF(256), tv.i32], ids=str)
def test_maps_that_do_not_compose_are_refuted(domain):
    doubled = (0, (0, 1)), (1, (0, 1)), ((0, 2), (0, 1, 2)), ((1, 2), (0, 1, 2))
    scaled = tv.Sheaf([(0, 1, 2)], domain, maps=dict.fromkeys(doubled, 2))
    program = twice(tv.Sheaf.constant(scaled, domain), scaled)
    assert planned(twice(scaled)) and not planned(program)
    wrong = forced(program)
    with pytest.raises(tv.RefutedError, match=r"\[constants\].*\n.*at c = 1, i0 = 0, j = 1, i = 0"):
        tv.compile(wrong) if domain == GF3 else checked(wrong, *planned(wrong))


def test_an_op_with_a_wrong_sign_is_refuted(monkeypatch):
    program = twice(tv.Sheaf.constant(sphere(2), GF3))
    (rewrite,) = planned(program)
    monkeypatch.setattr(cochains, "is_added", lambda face: equal(face, 0))
    with pytest.raises(tv.RefutedError, match="coboundary_squared applies"):
        checked(program, rewrite)


def test_the_theorem_serves_nowhere_without_its_check():
    (rewrite,) = planned(twice(tv.Sheaf.constant(sphere(2), GF3)))
    zero = GF3.constant("zero")
    with pytest.raises(tv.RefutedError, match="no check of the constants"):
        [*equal_by("lowering", "", (), (), zero, rewrite.uses, zero, "real")]


def test_nor_does_a_drivers_part_escape_that_check(monkeypatch):
    graph = twice(tv.Sheaf.constant(sphere(2), GF3))._model.graph
    monkeypatch.setattr("tokitai_verify.checker.plan.product_in", lambda *_: graph)
    deriving = Deriving(graph, "exact")
    deriving.part(Part(GF3.name, 1, planner.plan(graph, "exact", isa.PORTABLE)))
    assert [each.use.equation for each in deriving.checks] == ["coboundary_squared"]


def test_a_guard_on_the_operand_is_kept():
    sheaf = tv.Sheaf.constant(sphere(2), GF3)
    program = tv.program(
        lambda x, at: sheaf.coboundary(sheaf.coboundary(tv.take(x, at)), 1), x=GF3[9], at=tv.i64[4]
    )
    assert not planned(program)


def test_a_program_agrees_with_the_matrices():
    sheaf, random = random_sheaf(1, tv.f64), np.random.default_rng(0)
    first, second = (random.integers(-3, 4, n).astype(float) for n in sheaf.complex.sizes[:2])
    part = sheaf.restrict(sheaf.star(0, 1))

    def f(x, y):
        energy = tv.grad(lambda x: (sheaf.coboundary(x) ** 2).sum() / 2)(x)
        return sheaf.coboundary(y, 1), energy, sheaf.laplacian() @ x, part.carry(x)

    program = tv.program(f, x=tv.f64[first.shape], y=tv.f64[second.shape])
    found = tv.compile(program, target="reference")(first, second).values()
    pull = sheaf.laplacian() @ first
    wanted = sheaf.coboundary(second, 1), pull, pull, part.carry(first)
    assert [each.tolist() for each in found] == [each.tolist() for each in wanted]


@pytest.mark.parametrize("gpu", ["cuda"], indirect=True)
def test_the_saved_sample_runs_on_a_gpu(gpu):
    plan = tv.compile(ROOT / "tests/data/format-3-coboundary.tkplan", target=gpu)
    assert plan.ledger.device == gpu
    assert plan([0, 1, 2, 2])["once"].tolist() == [1, 2, 2, 1, 1, 0]


def test_the_saved_sample():
    plan = tv.load_plan(ROOT / "tests/data/format-3-coboundary.tkplan")
    found = plan([0, 1, 2, 2])
    assert found["once"].tolist() == [1, 2, 2, 1, 1, 0] and found["twice"].tolist() == [0] * 4
    assert NAME in rules(plan)
