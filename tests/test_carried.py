"""Inputs that a plan updates where they lie."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tokitai_verify as tv
from tokitai_verify.carried import Carried
from tokitai_verify.checker.arena import check_overwrites
from tokitai_verify.checker.proposal import Launch
from tokitai_verify.plan import Plan
from tokitai_verify.producers.in_place import _overwriting
from tokitai_verify.runtime import updating

ROW = tv.f32[40]


@tv.program
def step(a: ROW, b: ROW, c: ROW, d: ROW, e: ROW, seen: ROW, late: ROW, picks: tv.i64[3]):
    """`a` and `b` need each other's old values, `c` its own others, and `d` and `e` swap."""
    moved = {"a": a + b, "b": b + a * 2, "c": c[::-1] + a, "d": e, "e": d}
    updated = {"seen": seen + b, "late": late + c}
    return moved | updated | {"old": seen, "picked": tv.take(late, picks)}


@cache
def plan():
    return tv.compile(step)


def state():
    names = ["a", "b", "c", "d", "e", "seen", "late"]
    rows = np.random.default_rng(0).integers(9, size=(7, 40)).astype("f4")
    return dict(zip(names, rows, strict=True))


def assert_follows_the_reference(compiled):
    carried, expected = Carried(compiled, state()), state()
    for picks in ([1, 2, 3], [39, 0, 0], [5, 5, 7]):
        results = tv.compile(step, target="reference").run(expected | {"picks": picks})
        expected = {label: results.pop(label) for label in expected}
        np.testing.assert_equal(carried.run({"picks": picks}), results)
    np.testing.assert_equal(carried.state, expected)
    return carried


def test_each_output_replaces_its_input_in_place_where_that_is_safe():
    returned = dict(assert_follows_the_reference(plan())._updating.outputs)
    assert returned.keys() - {"a", "b"} == {"c", "d", "e", "seen", "old", "picked"}
    assert len(returned.keys() & {"a", "b"}) == 1


def test_a_saved_plan_keeps_its_kernels_in_place(tmp_path):
    plan().save(tmp_path / "step.tkplan")
    assert assert_follows_the_reference(tv.load_plan(tmp_path / "step.tkplan"))._updating.olds


@pytest.mark.parametrize("options", [{"target": "reference"}, {"mode": "reference"}])
def test_other_targets_and_modes_give_the_same(options):
    assert_follows_the_reference(tv.compile(step, **options))


def test_on_a_gpu_the_state_stays_there(gpu):
    counting = tv.program(lambda n: {"n": n + 1}, n=tv.f32[40])
    carried = Carried(tv.compile(counting, target=gpu), {"n": (n := np.zeros(40, "f4"))})
    carried.run({}), carried.run({})
    assert not n.any() and (carried.state["n"] == 2).all()
    n[:] = 7
    carried.run({})
    assert (carried.state["n"] == 8).all()


def test_a_refused_call_changes_nothing():
    carried = Carried(plan(), state())
    with pytest.raises(tv.InputError, match="index 40 is out of range"):
        carried.run({"picks": [0, 1, 40]})
    np.testing.assert_equal(carried.state, state())


def test_arrays_that_do_not_fit_or_that_overlap_are_refused():
    with pytest.raises(tv.InputError, match="share memory"):
        Carried(plan(), {"a": (both := np.zeros(60, "f4"))[:40], "b": both[20:]})
    for array in (np.zeros(41, "f4"), np.zeros(40), np.zeros(80, "f4")[::2]):
        with pytest.raises(tv.InputError, match="'a' cannot be carried"):
            Carried(plan(), {"a": array})


def test_an_order_that_overwrites_too_early_is_refused(monkeypatch):
    monkeypatch.setattr(updating, "_in_order", lambda nodes, olds: nodes)
    with pytest.raises(tv.RefutedError, match="is overwritten before"):
        Carried(plan(), state()).run({"picks": [1, 2, 3]})


@pytest.mark.parametrize(
    ("launches", "fault"),
    [
        ([(1, [], 0), (2, [], 0)], "overwritten twice"),
        ([(1, [0], 0)], "value 0 is overwritten before value 1"),
        ([(2, [1], None), (1, [], 0)], "value 2 is made before value 1"),
    ],
)
def test_wrong_overwrites_are_refused(launches, fault):
    with pytest.raises(tv.RefutedError, match=fault):
        check_overwrites(launches)


def admitted_with(output, change):
    """The plan, with another variant for one output."""
    proposal, name = plan()._proposal, dict(plan()._admitted.derivation.graph.outputs)[output]
    launches = (
        Launch(name, (change(*each.variants),)) if each.node == name else each
        for each in proposal.launches
    )
    return Plan(plan()._model, replace(proposal, launches=tuple(launches)), plan()._options)


def test_a_kernel_that_reads_what_another_iteration_overwrites_is_refuted():
    def reversing_in_place(variant):
        position = variant.args.index(plan()._model.graph.inputs["c"].name)
        kernel = _overwriting(variant.kernel, variant.kernel.stages.inputs[position].name)
        return replace(variant, in_place=kernel, overwritten=position)

    with pytest.raises(tv.RefutedError, match=r"\[race\] in_place"):
        admitted_with("c", reversing_in_place)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda v: replace(v, in_place=v.kernel), "may have been overwritten"),
        (lambda v: replace(v, overwritten=1 - v.overwritten), "may have been overwritten"),
        (lambda v: replace(v, overwritten=2), "cannot stand in"),
        (lambda v: replace(v, kernel=v.in_place), r"\[initialised\]"),
        (lambda v: replace(v, in_place=replace(v.in_place, body=v.in_place.body * 2)), "result"),
    ],
)
def test_a_wrong_kernel_in_place_is_refuted(change, fault):
    with pytest.raises(tv.RefutedError, match=fault):
        admitted_with("late", change)
