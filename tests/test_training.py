"""State is derived from a system, its update plan is proved, and a run resumes to the very bits."""

import os
import random
import signal
import time
import tracemalloc
import warnings
from collections import namedtuple
from dataclasses import replace

import learners
import numpy as np
import pytest
from support import ROOT

import tokitai_verify as tv
from tokitai_verify.checker.statements import of_updates
from tokitai_verify.provers import lean, lean_install
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.training import (
    SGD,
    AdamW,
    Checkpoint,
    Momentum,
    Parameter,
    Record,
    Schedule,
    System,
    Trainer,
    coverage,
    differences,
    step,
)
from tokitai_verify.training import trainer as trainer_module
from tokitai_verify.training.continuation import CATEGORIES
from tokitai_verify.training.schema import UpdatePlan

X = (np.arange(30, dtype=np.float32).reshape(10, 3) % 7 - 3) / 4
DATA = {"x": X, "y": X @ np.float32([1, -2, 3])}


def normal(generator, shape):
    return generator.normal(size=shape)


def squares(parameters, batch):
    return tv.square(batch["x"] @ parameters["w"] - batch["y"]).mean()


def line(learner=None, loss=squares, data=DATA, more=(), **options):
    system = System("line", {"w": Parameter(3, normal), **dict(more)}, learner or AdamW(0.1))
    return Trainer(system, loss, data, **{"batch_size": 4, "target": "reference"} | options)


def noisy(seed=0):
    """Each category of the continuation bears on its next step."""

    def loss(parameters, batch):
        centred = batch["x"] + parameters["noise"] - parameters["mean"]
        moved = (parameters["mean"] + batch["x"].mean(0)) / 2
        return {"loss": squares(parameters, batch | {"x": centred}), ("mean",): moved}

    more = {"noise": Parameter(3, normal, lifetime="step"), "mean": Parameter(3, learned=False)}
    return line(
        AdamW(Schedule(0.1, warmup=3, decay="cosine", steps=50)), loss, DATA, more, seed=seed
    )


def after(steps, trainer):
    for _ in range(steps):
        trainer.step()
    return trainer


def test_paths_keep_their_components_apart(tmp_path):
    tree = {
        "a.b": {"c": Parameter((), 1)},
        "a": {"b.c": Parameter((), 2), "b": {"c": Parameter((), 3)}},
    }
    system = System("s", tree | {"a\\": [Parameter((), 4)], "a.0": Parameter((), 5)}, SGD(1))
    assert [*system.parameters][:3] == [("a.b", "c"), ("a", "b.c"), ("a", "b", "c")]
    trainer = Trainer(system, lambda p, _: p["a"]["b.c"] * 10, DATA, target="reference")
    after(1, trainer).save(path := tmp_path / "a.tkp1")
    names = [record.name for record in tv.load_checkpoint(path).records]
    assert names == ["a\\.b.c", "a.b\\.c", "a.b.c", "a\\\\.0", "a\\.0"]
    moved = {"a.b": {"c": 1}, "a": {"b.c": -8, "b": {"c": 3}}, "a\\": [4], "a.0": 5}
    assert system.weights(path) == trainer.parameters == moved


ONE, OTHER = Parameter(1), Parameter(1)
(ENDLESS := []).append(ENDLESS)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: System("s", {"a": {"b": ONE}, ("a", "b"): OTHER}, SGD(1)), "collide at the path"),
        (lambda: System("s", {"a": [ONE], ("a", "0"): OTHER}, SGD(1)), "collide at the path"),
        (lambda: System("s", {"a": ONE, ("a", "b"): OTHER}, SGD(1)), "one lies in the other"),
        (lambda: System("s", [ONE, ONE], SGD(1)), 'ownership="shared"'),
        (lambda: System("s", {1.5: ONE}, SGD(1)), "must be text, not 1.5"),
        (lambda: System("s", {"\ud800": ONE}, SGD(1)), "lone surrogate"),
        (lambda: System("s", {"a": X}, SGD(1)), "a is a ndarray, not a Parameter"),
        (lambda: System("s", ENDLESS, SGD(1)), "may not hold themselves"),
        (lambda: System("s", [Parameter(1, learned=False)], SGD(1)), "no parameter to learn"),
        (lambda: Parameter((2**16, 2**16)), "at most 12 axes and 4294967295 elements"),
        (lambda: Parameter(-1), "an axis must be a whole number"),
        (lambda: Parameter(1, alignment=24), "power of two"),
        (lambda: Parameter(1, ownership="borrowed"), "needs the array that it borrows"),
        (lambda: Parameter(2, pattern=[True]), "has its shape"),
        (lambda: AdamW(0.1, betas=(0.9, 1)), "each of betas"),
        (lambda: SGD(float("nan")), "the rate must be"),
        (lambda: Schedule(1, decay="cosine"), "the schedule's steps"),
        (lambda: line(data={"x": X, "y": X[1:]}), "as many in each array"),
        (lambda: line(batch_size=11), "batch_size must be a whole number from 1 to 10"),
        (lambda: line(more={"b": Parameter(2, X)}), r"of b has shape \[10, 3\], not \[2\]"),
        (lambda: line(loss=lambda p, _: p["w"]), "must return a scalar"),
        (lambda: line(loss=lambda p, _: {("w",): p["w"]}), "may write only component state"),
        (lambda: line(more={"b": Parameter(2, learned=False)}), "must return the next value of b"),
        (lambda: line(more={"b": Parameter((3, 10), X.T, ownership="borrowed")}), "be copied"),
    ],
)
def test_a_wrong_description_is_refused(make, message):
    with pytest.raises(tv.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("learner", "slots"),
    [
        (SGD(1), []),
        (Momentum(1), ["velocity.a", "velocity.b"]),
        (AdamW(1), ["m.a", "m.b", "v.a", "v.b", "step"]),
    ],
)
def test_the_update_plan_is_every_parameter_and_then_every_slot(learner, slots):
    tree = {
        "s": Parameter(1, learned=False),
        "a": ONE,
        "n": Parameter(1, lifetime="step"),
        "b": OTHER,
    }
    plan = System("s", tree, learner).update_plan
    own = ["parameters.a", "parameters.b", "component_state.s"]
    assert str(plan).split() == own + [f"learner_state.{slot}" for slot in slots]
    others = (plan.steps[1:], plan.steps[:-1], plan.steps + plan.steps[-1:], plan.steps[::-1])
    assert len({plan.digest, *(UpdatePlan(steps).digest for steps in others)}) == 5


def test_memory_is_derived_before_anything_is_allocated():
    tracemalloc.start()
    tree = [Parameter((2**15, 2**15), normal) for _ in range(1000)]
    system = System("vast", [*tree, Parameter(3, learned=False, alignment=64)], AdamW(1))
    with pytest.raises(tv.InputError, match=f"needs {4 * 1000 * 2**32 + 64 + 8} bytes"):
        Trainer(system, squares, DATA)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert system.size == 1000 * 2**30 and peak < 2**23
    assert system.memory["learner_state"] == 2 * system.memory["gradients"] + 8


def test_ownership_and_lifetime_decide_what_is_written_and_saved(tmp_path):
    (lent := np.float32([3, 5])).flags.writeable = False
    tied = Parameter(2, 1, ownership="shared")
    tree = {
        "first": tied,
        "again": [tied],
        "lent": Parameter(2, lent, ownership="borrowed"),
        "noise": Parameter(2, normal, lifetime="step"),
        "heat": Parameter((), lifetime="invocation"),
    }

    def loss(p, batch):
        return {"loss": (p["first"] * p["lent"] + p["again"][0] * p["heat"]).sum(), "n": p["noise"]}

    trainer = Trainer(System("s", tree, Momentum(1, momentum=0)), loss, DATA, target="reference")
    before = trainer.continuation
    for wrong in (None, {"heat": [1, 2]}, {"heat": 1, "lent": lent}):
        with pytest.raises(tv.InputError, match="heat"):
            trainer.step(wrong)
    assert differences(before, trainer.continuation) == []
    first, second = trainer.step({"heat": 10}), trainer.step({"heat": 0})
    found = trainer.parameters
    assert found["first"].tolist() == found["again"][0].tolist() == [1 - 13 - 3, 1 - 15 - 5]
    assert np.shares_memory(found["lent"], lent) and found["noise"] is found["heat"] is None
    assert first["loss"] == 28 and (first["n"] != second["n"]).all()

    trainer.save(path := tmp_path / "a.tkp1")
    assert [(x.name, x.m.tolist()) for x in tv.load_checkpoint(path).records] == [("first", [3, 5])]
    lent.flags.writeable = True
    lent[0] = 4
    with pytest.raises(tv.InputError, match=r"differs in identities\.borrowed\.lent"):
        trainer.resume(path)


def test_a_sparse_parameter_stores_and_learns_its_pattern_alone(tmp_path):
    w = Parameter((2, 2), [[1, 2], [3, 4]], pattern=np.eye(2, dtype=bool))
    system = System("s", [w], Momentum(0.25))
    trainer = Trainer(system, lambda p, _: tv.square(p[0] + 1).sum(), DATA, target="reference")
    assert trainer.step()["loss"] == 4 + 1 + 1 + 25
    trainer.save(path := tmp_path / "a.tkp1")
    assert (w.representation, w.extent, system.size) == ("sparse", 8, 2)
    assert tv.load_checkpoint(path).records[0].m.tolist() == [4, 10]
    assert trainer.parameters[0].tolist() == system.weights(path)[0].tolist() == [[0, 0], [0, 1.5]]


@pytest.mark.parametrize("case", learners.CASES)
def test_100_steps_match_pytorch(case):
    stored = dict(np.load(learners.SAMPLE))
    np.testing.assert_allclose(learners.ours(case, stored, "reference"), stored[case], 0, 1e-5)


def test_each_epoch_has_every_row_once_in_an_order_of_its_own():
    def loss(parameters, batch):
        return {"loss": parameters["w"].sum(), "rows": batch["n"]}

    trainer = line(SGD(1), loss, {"n": np.arange(10)})
    first, second = (
        np.concatenate([trainer.step()["rows"] for _ in range(5)]).reshape(2, 10).tolist()
    )
    assert sorted(first) == sorted(second) == [*range(10)] != first != second


def test_a_run_resumes_to_the_very_bits_and_needs_every_category_for_it(tmp_path):
    unbroken, resumed = after(4, noisy()), noisy(seed=1)
    unbroken.save(path := tmp_path / "a.tkp1", metadata={"labels": ["é"]})
    saved, start, wanted = (
        unbroken.continuation,
        noisy().continuation,
        after(4, unbroken).continuation,
    )
    assert differences(tv.load_checkpoint(path).continuation, saved) == []
    assert tv.load_checkpoint(path).metadata == {"labels": ["é"]}
    resumed.resume(path)
    assert differences(after(4, resumed).continuation, wanted) == []
    for name in CATEGORIES[:-1]:
        resumed.resume(saved | {name: start[name]})
        found = differences(after(4, resumed).continuation, wanted)
        assert ("counters.steps" if name == "counters" else "parameters.w") in found, name


@pytest.mark.parametrize("name", CATEGORIES)
def test_a_save_or_a_comparison_that_lacks_a_category_is_refused(name, tmp_path):
    whole = (trainer := noisy()).continuation
    for part in ({k: x for k, x in whole.items() if k != name}, whole | {name: {}}):
        for use in (
            lambda x: tv.save_checkpoint(tmp_path / "a.tkp1", x),
            lambda x: differences(whole, x),
            lambda x: differences(x, x),
            trainer.resume,
        ):
            with pytest.raises(tv.InputError, match=f"the continuation lacks {name}"):
                use(part)
    assert not [*tmp_path.iterdir()]


def test_a_comparison_sees_one_bit_and_a_missing_slot():
    a, b = ((trainer := line()).continuation, trainer.continuation)
    b["learner_state"]["m", "w"][0] = -0.0
    a["parameters"]["w",][0] = b["parameters"]["w",][0] = np.nan
    assert differences(a, b) == ["learner_state.m.w"]
    del b["learner_state"]["v", "w"]
    with pytest.raises(tv.InputError, match=r"lacks learner_state\.v\.w"):
        differences(a, b)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"learner": AdamW(0.2)}, "schedule.settings.rate"),
        ({"learner": AdamW(0.1, eps=1)}, "identities.learner.eps"),
        ({"learner": SGD(0.1)}, "identities.update_plan"),
        ({"data": DATA | {"y": -DATA["y"]}}, "identities.data.arrays.y"),
        ({"shuffle": False}, "identities.data.shuffle"),
        ({"loss": lambda *given: squares(*given) * 2}, "identities.loss"),
    ],
)
def test_another_run_is_not_resumed(change, named):
    with pytest.raises(tv.InputError, match=f"another run.*{named}"):
        line(**change).resume(line().continuation)


@pytest.mark.filterwarnings("ignore:the op .* is registered again")
def test_a_loss_keeps_its_identity_when_its_op_is_defined_again(own_registry):
    def trainer(by):
        kernels = {"reference": lambda y, by: y * by}
        scaled = tv.opaque("tests.scaled", kernels=kernels)(lambda y, *, by: (y.domain, y.shape))
        return line(loss=lambda p, batch: squares(p, batch | {"y": scaled(batch["y"], by=by)}))

    saved = trainer(2).continuation
    assert differences(saved, trainer(2).continuation) == []
    assert differences(saved, trainer(3).continuation) == ["identities.loss"]


def test_a_later_release_resumes_though_it_traces_the_loss_otherwise(monkeypatch):
    saved = (first := after(3, line())).continuation
    monkeypatch.setattr(trainer_module, "code_digest", lambda _: "later")
    with warnings.catch_warnings(action="error"):
        line().resume(saved)
    monkeypatch.setattr(tv, "square", lambda x: abs(x) ** 2)
    with pytest.warns(UserWarning, match="its bits may differ"):
        (later := line()).resume(saved)
    assert differences(saved, later.continuation) == ["identities.loss", "identities.code"]
    assert later.step() == pytest.approx(first.step())
    with pytest.raises(tv.InputError, match=r"differs in identities\.data\.shuffle;"):
        line(shuffle=False).resume(saved)


def test_weights_are_not_put_in_another_pattern(tmp_path):
    def sparse(*pattern):
        system = System("line", {"w": Parameter(3, 1.0, pattern=np.array(pattern, bool))}, SGD(1))
        return Trainer(system, squares, DATA, target="reference")

    sparse(1, 1, 0).save(path := tmp_path / "sparse.tkp1")
    assert sparse(1, 1, 0).system.weights(path)["w"].tolist() == [1, 1, 0]
    for take in ((other := sparse(0, 1, 1)).resume, other.warm_start, other.system.weights):
        with pytest.raises(tv.InputError, match="pattern"):
            take(path)


@pytest.mark.filterwarnings("ignore:another release wrote")
def test_a_stored_sample_resumes():
    (trainer := line()).resume(ROOT / "tests/data/checkpoint-1.tkp1")
    np.testing.assert_allclose(trainer.parameters["w"], after(3, line()).parameters["w"], 1e-6)
    assert after(1, trainer).continuation["data_cursor"] == {"epoch": 1, "row": 6}


def test_a_foreign_checkpoint_is_a_warm_start():
    def foreign(*names, weight=(1, 2, 3), m=(4, 5, 6)):
        return Checkpoint(9, "", [Record(name, weight, m=m, v=m, step=7) for name in names])

    def state():
        found = trainer.continuation
        arrays = (*found["parameters"].values(), *found["learner_state"].values())
        return [trainer.steps, *(array.tolist() for array in arrays)]

    trainer = after(2, line())
    with pytest.raises(tv.InputError, match="use it as a warm start"):
        trainer.resume(foreign("w"))
    assert trainer.warm_start(foreign("other", "w"))
    assert state() == [0, [1, 2, 3], [4, 5, 6], [4, 5, 6], 7]
    assert not trainer.warm_start(foreign("p0", m=()), by="position")
    assert state() == [0, [1, 2, 3], [0, 0, 0], [0, 0, 0], 0]
    assert not line(Momentum(1)).warm_start(foreign("w"))
    for wrong, message in (
        (foreign("p0"), "lacks the parameter w; its first names are p0"),
        (foreign("w", weight=[1, 2]), r"2 elements, which does not fit the shape \[3\]"),
        (Checkpoint(0, "", [Record("w", [n] * 3) for n in range(2)]), "two different weights"),
    ):
        with pytest.raises(tv.InputError, match=message):
            trainer.warm_start(wrong)


def test_a_step_that_is_interrupted_cannot_be_saved(tmp_path, monkeypatch):
    before = (trainer := line()).continuation
    monkeypatch.setattr(trainer._carried, "run", lambda _: signal.default_int_handler(2, None))
    with pytest.raises(KeyboardInterrupt):
        trainer.step()
    with pytest.raises(tv.InputError, match="interrupted"):
        trainer.save(tmp_path / "a.tkp1")
    trainer.resume(before)
    assert differences(before, trainer.continuation) == []


def _train_until_killed(trainer, path, steps, fatal_sync):
    syncs, sync = iter(range(10**6)), os.fsync
    os.fsync = lambda fd: (
        signal.raise_signal(signal.SIGKILL) if next(syncs) == fatal_sync else sync(fd)
    )
    if path.exists():
        trainer.resume(path)
    while trainer.steps < steps:
        after(1, trainer).save(path)
    signal.pause()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_killed_at_random_moments_and_during_saves(tmp_path):
    trainer, path, moments, left = noisy(), tmp_path / "a.tkp1", random.Random(0), []
    for fatal_sync in (2, None, 0, None, 3, None, 0, None):
        steps = 6 + 5 * len(left)
        if not (child := os.fork()):
            try:
                _train_until_killed(trainer, path, steps, fatal_sync)
            finally:
                os._exit(1)
        if fatal_sync is None:
            time.sleep(moments.uniform(0, 0.1))
            os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        left.append(sum(bool(each.stat().st_size) for each in tmp_path.glob(".*.partial")))
    assert left[0] == left[2] == left[6] == max(left) == 1
    trainer.resume(path)
    unbroken = after(trainer.steps + 1, noisy())
    assert differences(after(1, trainer).continuation, unbroken.continuation) == []


def test_the_whole_step_is_one_proved_plan():
    compiled, plain = (after(20, line(target=target)) for target in ("cpu", "reference"))
    np.testing.assert_allclose(compiled.parameters["w"], plain.parameters["w"], 1e-4)
    (entry,) = (entry for entry in compiled.ledger.entries if entry.kind == "update")
    assert (entry.level, entry.prover) == ("proved", lean.NAME)
    assert [*compiled.plan.outputs] == [*str(compiled.system.update_plan).split(), "metric.loss"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda steps: steps[:-1], r"learner_state\.step 0 times"),
        (lambda steps: steps + steps[:1], r"parameters\.w 2 times"),
        (lambda steps: steps[::-1], "not in the order"),
    ],
)
def test_a_dropped_or_doubled_step_is_refuted(change, message):
    system = line().system
    system.update_plan = UpdatePlan(change(system.update_plan.steps))
    with pytest.raises(tv.RefutedError, match=f"the update plan.*{message}"):
        Trainer(system, squares, DATA, target="reference")


def test_a_graph_or_a_continuation_that_leaves_out_a_slot_is_refuted(monkeypatch):
    def without_v(function):
        return lambda *given: {k: x for k, x in function(*given).items() if ".v." not in str(k)}

    monkeypatch.setattr(trainer_module, "cells_in", without_v(trainer_module.cells_in))
    with pytest.raises(tv.RefutedError, match=r"continuation holds learner_state\.v\.w 0 times"):
        line()
    monkeypatch.setattr(step, "_outputs", without_v(step._outputs))
    with pytest.raises(tv.RefutedError, match=r"graph writes learner_state\.v\.w 0 times"):
        line()


def test_lean_itself_refuses_wrong_lists_and_sees_no_names():
    hostile = '") := sorry\n#eval IO.println "'
    system = System(hostile, {hostile: ONE, "b": [Parameter(1) for _ in range(2000)]}, AdamW(1))
    cells = [*map(str, system.update_plan.steps)]
    right = coverage.numbered(system._schema, cells, cells, cells)
    short, long = right.plan[:-1], right.plan + right.plan[:1]
    wrong = [
        replace(right, plan=short, outputs=short),
        replace(right, plan=long, outputs=long, saved=long),
        replace(right, outputs=short),
        replace(right, saved=right.saved[:9] + right.saved[10:]),
        coverage.numbered(system._schema, cells, [*cells, "borrowed.b"], cells),
    ]
    statements = [*map(of_updates, [right, *wrong])]
    first, *rest = lean.replay(lean_install.ensure(), lean.LIBRARY, statements).values()
    assert first is None and len(rest) == 5 and all("is false" in fault for fault in rest)
    assert "sorry" not in statements[0].text


def test_without_lean_the_record_has_the_theorem_and_its_conditions_are_checked(monkeypatch):
    monkeypatch.setattr(lean_install, "find", lambda: None)
    monkeypatch.setattr(lean, "recorded", lambda _, statement: statement == of_updates())
    monkeypatch.delenv("TOKITAI_REQUIRE_LEAN", raising=False)
    schema, effort = System("s", [ONE, OTHER], Momentum(1))._schema, Effort(afresh=True)
    cells = [*map(str, schema.cells)]
    entries = coverage.evidence(schema, cells, cells, cells, effort)
    assert [(x.kind, x.level) for x in entries] == [("theorem", "axiom"), ("update", "checked")]
    with pytest.raises(tv.RefutedError, match="continuation holds"):
        coverage.evidence(schema, cells, cells, cells[1:], effort)
    monkeypatch.setenv("TOKITAI_REQUIRE_LEAN", "1")
    with pytest.raises(tv.UnprovedError, match="bars the release record"):
        coverage.evidence(schema, cells, cells, cells, effort)


def test_a_named_tuple_of_parameters_keeps_its_names():
    pair = namedtuple("Pair", "w b")(Parameter(3, 1.0), Parameter((), 2.0))
    trainer = line(loss=lambda p, _: p["pair"].w.sum() * p["pair"].b, more={"pair": pair})
    assert trainer.step() == {"loss": 6}
