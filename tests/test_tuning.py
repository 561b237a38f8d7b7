"""The tuner, on a made-up clock, and the records that it leaves."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
from support import ROOT, traced

import tokitai_verify as tv
from tokitai_verify import eager, tuning
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.cli import main as cli
from tokitai_verify.compiling import proved
from tokitai_verify.plan import Options
from tokitai_verify.producers import records, variants
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.planner import plan
from tokitai_verify.producers.records import Record, bounds_of, class_of
from tokitai_verify.producers.schedules.across import USUAL
from tokitai_verify.source import isa

VECTOR = traced(lambda a, b: a @ b, a=(1, "K"), b="KN")
INPUTS = {
    "a": np.arange(40, dtype="f4")[None],
    "b": np.arange(40 * 70, dtype="f4").reshape(40, 70) % 7,
}
FAST = "thin group 16, block 4096"
SAMPLE = ROOT / "tests/data/tuning-1.json"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "folder", lambda: tmp_path / "tuning")
    return tmp_path / "tuning"


def record(**changes):
    here = records.hardware(isa.chosen(), 1)
    plain = Record(
        "matmul", (1, 32, 64, 1), "f32", "rows by rows, vector", here, "balanced", FAST, 2.0
    )
    return replace(plain, **changes)


def runs(program=VECTOR, sizes=None, **options):
    """The name of what runs, and whether a record chose it."""
    plan = proved(program, Options(**{"threads": 1} | options))
    (node,) = json.loads(plan.explain({"K": 40, "N": 70} if sizes is None else sizes).to_json())[
        "nodes"
    ]
    return tuple(node["variants"][node["runs"]][key] for key in ("name", "tuned"))


def tuner(monkeypatch, seconds):
    """`seconds` is given the way that a plan tries, and says how long its turn takes."""

    def call(self, plan):
        assert plan.ledger.entries and not plan.ledger.unproved
        return lambda: seconds(next((way for _, way in plan._options.policy.trials), "thin"))

    monkeypatch.setattr(tuning.Tuner, "_call", call)
    monkeypatch.setattr(tuning, "turn", lambda call: call())
    return tuning.Tuner(VECTOR._model, Options(threads=1), INPUTS)


def outcomes(tuner, most):
    trials = [(tuning.keep(trial), trial)[1] for trial in islice(tuner.trials(1e6), most)]
    return {str(trial.way): trial.outcome for trial in trials}


def test_classes_cover_each_length_once():
    for length in range(1, 5000):
        low, high = bounds_of(power := class_of(length))
        assert low <= length < high == bounds_of(2 * power)[0]
    assert class_of(999) == class_of(1024) == 1024


def test_a_winner_is_recorded_and_later_compiles_use_it(monkeypatch):
    assert runs() == ("thin", False)
    found = tuner(monkeypatch, lambda way: 1 if way == FAST else 2)
    estimates = [estimate for *_, estimate in found.waiting()]
    assert len(estimates) == 4 and estimates == sorted(estimates)
    assert outcomes(found, 1) == {FAST: "faster"}
    assert records.stored(isa.chosen(), 1, "balanced", ["f32"]) == (record(),)
    assert {str(way) for _, way, _ in found.waiting()} >= {"thin group 16, block 1024"}
    assert runs() == (FAST, True)
    assert runs(sizes={"K": 40, "N": 96}) == runs(threads=2) == ("thin", False)
    plan = tv.compile(VECTOR, threads=1)
    assert np.array_equal(plan(**INPUTS), INPUTS["a"] @ INPUTS["b"])
    assert np.array_equal(
        plan(INPUTS["a"][:, :9], INPUTS["b"][:9]), INPUTS["a"][:, :9] @ INPUTS["b"][:9]
    )


@pytest.mark.parametrize("lucky, outcome", [(1, "no faster"), (3, "unconfirmed")])
def test_a_lucky_start_is_not_recorded(monkeypatch, folder, lucky, outcome):
    turns = count(-1)  # the first call warms up
    found = tuner(monkeypatch, lambda way: 1 if way == FAST and next(turns) < lucky else 2)
    assert outcomes(found, 1) == {FAST: outcome} and not folder.exists()


def test_a_record_that_no_longer_wins_is_removed(monkeypatch, folder):
    record().save()
    assert outcomes(tuner(monkeypatch, lambda way: 2), 1) == {FAST: "no faster"}
    assert not [*folder.iterdir()]


def test_nothing_is_begun_that_the_budget_cannot_hold(monkeypatch):
    assert not [*tuner(monkeypatch, lambda way: 100).trials(60)]


@pytest.fixture
def broken(monkeypatch):
    """Any but the usual streaming gets a kernel that stores nothing."""
    honest = variants._Node.thin

    def thin(self, axis, streaming=USUAL, *others):
        variant = honest(self, axis, streaming, *others)
        return (
            variant
            if streaming == USUAL
            else replace(variant, kernel=replace(variant.kernel, body=()))
        )

    monkeypatch.setattr(variants._Node, "thin", thin)
    monkeypatch.setattr("tokitai_verify.producers.planner.code_digest", lambda _: "broken")


def test_a_wrong_candidate_is_refused_and_never_runs(monkeypatch, folder, broken):
    def seconds(way):
        assert way == "thin"
        return 1

    (outcome,) = outcomes(tuner(monkeypatch, seconds), 1).values()
    assert outcome.startswith("refused") and not folder.exists()


def test_a_record_of_a_wrong_kernel_costs_no_plan(broken):
    record().save()
    assert runs() == ("thin", False)


def test_tv_matmul_follows_records(monkeypatch):
    field, a = tv.GF(251), np.arange(40 * 40).reshape(40, 40).astype(np.uint8) % 251
    way = "thin group 4, block 4096"
    record(
        shape=(32, 32, 32, 1), domain=field.name, layout="rows by rows, matrices", way=way
    ).save()
    engine = eager.Engine(Options(threads=1))
    assert np.array_equal(engine.matmul(a, a, field), a.astype(int) @ a % 251)
    assert [name for _, name in engine._ledgers] == [way]
    # The key that it made is the one that the tuner would.
    program = traced(lambda a, b: a @ b, field, a=(40, 40), b=(40, 40))
    assert runs(program, sizes={}) == (way, True)
    record(shape=(1, 32, 64, 1), layout="rows by rows, matrices").save()
    monkeypatch.setattr(eager, "built", lambda plan: plan)
    plan = engine.plan(tv.f32, ((), False), ((), False))
    assert f"* {FAST}" in str(plan.explain({"M": 1, "K": 40, "N": 70}))


def test_no_record_changes_how_a_sum_is_rounded():
    graph, matrices = (
        traced(lambda a, b: a @ b.T, a="MK", b="NK")._model.graph,
        "rows by columns, matrices",
    )
    wanted = [((32, 512, 1, 1), "packed"), ((1, 512, 32, 1), "packed"), ((2, 512, 32, 1), "thin")]
    found = tuple(record(shape=shape, layout=matrices, way=way) for shape, way in wanted)
    plain, tuned = (
        plan(graph, "real", isa.AVX2, Policy(records=x)).launches[0] for x in ((), found)
    )
    assert len(tuned.variants) > len(plain.variants)
    for shape, _ in wanted:
        sizes = dict(zip(("$M", "$K", "$N"), shape, strict=False))
        first, second = (
            next(v for v in x.variants if evaluate(v.when, sizes)) for x in (plain, tuned)
        )
        assert first.kernel.stages == second.kernel.stages
    assert (first.kernel.name, second.kernel.name) == ("gemm", "across")


def test_the_first_format_is_read(folder):
    sample = records.read(SAMPLE)
    assert (sample.shape, sample.way) == (
        (1024, 1024, 1024, 1),
        "packed 8x3, depth 512, panel 512K",
    )
    folder.mkdir()
    shutil.copy(SAMPLE, folder)
    assert not records.stored(isa.chosen(), 1, "balanced", ["f32"])  # it is another machine's
    sample.save()
    assert json.loads(sample.path.read_text()) == json.loads(SAMPLE.read_text())


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"way": "thin group 0, block -1"},
        {"way": "words"},
        {"way": ["thin"]},
        {"shape": [1, 32, 64]},
        {"shape": [1, 32, 2**90, 1]},
        {"shape": [1, 32, "64", 1]},
        {"shape": 7},
        {"gain": float("nan")},
        {"path": "/"},
        {"weights": "strict"},
        {"hardware": "x" * 2**15},
        b"",
        b"[]",
        b"\xff\xfe{",
        b"[" * 10000,
    ],
    ids=lambda change: str(change)[:30],
)
def test_a_bad_record_is_passed_over(change):
    (good := record()).save()
    if isinstance(change, dict):
        change = json.dumps(json.loads(good.path.read_text()) | change).encode()
    good.path.write_bytes(change)
    good.path.with_name("folder.json").mkdir()
    assert runs() == ("thin", False)


def test_writers_at_once_leave_whole_records(folder):
    every = [record(gain=1.0 + n, shape=(1, 2 ** (n % 4), 64, 1)) for n in range(24)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(Record.save, every))
    assert len(found := [records.read(path) for path in folder.iterdir()]) == 4
    assert {*found} <= {*every}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", **INPUTS)
    (tmp_path / "p.py").write_text(
        "import tokitai_verify as tv\n"
        "p = tv.program(lambda a, b: a @ b, a=tv.f32[1, 'K'], b=tv.f32['K', 'N'])\n"
    )
    return lambda line: (cli.main(line.split()), "".join(capsys.readouterr()))


def test_the_commands(command):
    status, printed = command("tune p.py --input in.npz --threads 1 --budget 1000 --json")
    (kind,) = (facts := json.loads(printed))["products"]
    assert (status, facts["verdict"], facts["untried"]) == (0, "proved", 0)
    assert kind["sizes"] == {"rows": 1, "terms": 40, "columns": 70, "batch": 1}
    assert len(kind["trials"]) >= 4 and all(trial["ratio"] > 0 for trial in kind["trials"])
    assert "left 4 untried" in command("tune p.py --size K=9 --size N=9 --budget 1e-9")[1]
    record().save()
    line = "explain p.py --size K=40 --size N=70 --threads 1"
    assert "by a tuning record" in command(line)[1]
    facts = json.loads(command(f"{line} --weights strict --json")[1])
    assert (facts["verdict"], facts["weights"]) == ("proved", "strict")
    assert not facts["nodes"][0]["variants"][0]["tuned"]


@pytest.mark.parametrize(
    "line, message",
    [
        ("tune p.py --size K=3", "give --size N=NUMBER"),
        ("tune p.py --size K", "NAME=NUMBER"),
        ("tune p.py --size K=1 --size K=2", "twice"),
        ("tune p.py --size K=3 --input in.npz", "K is 3, but 40"),
        ("tune p.py --size K=1000000 --size N=1000000", "4 GiB"),
        ("tune p.py --input in.npz --budget 0", "positive"),
        ("tune p.py --input in.npz --budget nan", "positive"),
        ("explain p.py --size Q=3", "no size 'Q'"),
        ("explain p.py --weights lax", "weights must be"),
    ],
)
def test_bad_arguments(command, line, message):
    status, printed = command(line)
    assert status == 2 and message in printed
