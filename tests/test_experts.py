"""The mixture of experts, `train` and `infer`. Most run a narrow model on the reference."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from scipy.special import erf, log_softmax, softmax
from support import ROOT

import tokitai_verify as tv
from tokitai_verify.cli import main as cli
from tokitai_verify.experts import model
from tokitai_verify.experts.model import Mixture
from tokitai_verify.training import AdamW, Checkpoint, System, Trainer

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3)).astype("f4")
KINDS = np.where(X[:, 0] > 0, "up", "down, by far")


def system_of(mixture):
    return System("experts", mixture.parameters(), AdamW(0.01))


@pytest.mark.parametrize(
    ("preset", "size"), [("nano", 195_540), ("tiny", 84_984_276), ("full", 673_530_324)]
)
def test_the_presets_have_their_sizes(preset, size):
    assert system_of(Mixture.preset(preset, 96, 20)).size == size


def by_rows(weights, x):
    """Each row's outputs and scores, from just its own two experts."""
    scores = x @ weights["router"]["weight"] + weights["router"]["bias"]
    outputs = []
    for row, own in zip(x.astype("f8"), scores, strict=True):
        best, total = np.argsort(-own)[:2], 0
        for n, gate in zip(best, softmax(own[best]), strict=True):
            h, expert = row, weights["experts"][n]
            for layer in expert["layers"]:
                h = h @ layer["weight"] + layer["bias"]
                h = (h - h.mean()) / np.sqrt(h.var() + 1e-5) * layer["gain"] + layer["shift"]
                h = h * (1 + erf(h / np.sqrt(2))) / 2
            total += gate * (h @ expert["head"]["weight"] + expert["head"]["bias"])
        outputs.append(total)
    return np.array(outputs), scores


@pytest.mark.parametrize("rows", [1, 12])
def test_routed_and_dense_steps_agree_with_each_other_and_with_numpy(rows, monkeypatch):
    """With one row, two experts get none."""
    mixture, data = Mixture([3, 6, 5, 4]), {"x": X[:rows], "y": np.arange(rows) % 4}
    trainers = []
    for least in (0, 2**60):
        monkeypatch.setattr(model, "_WORTH_ROUTING", least)
        trainers.append(Trainer(system_of(mixture), mixture.loss, data, target="reference"))
    assert [len(each.plan._model.graph.binds) for each in trainers] == [4, 0]
    for _ in range(3):
        outputs, scores = by_rows(trainers[0].parameters, data["x"])
        loss = -log_softmax(outputs, 1)[np.arange(rows), data["y"]].mean()
        entropy = -(softmax(scores, 1) * log_softmax(scores, 1)).sum(1).mean()
        for trainer in trainers:
            assert trainer.step() == pytest.approx({"loss": loss, "entropy": entropy}, 1e-4)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(model.PRESETS, "nano", (6, 0))
    rows = (f'{a},{b},{c},"{kind}"' for (a, b, c), kind in zip(X, KINDS, strict=True))
    Path("pets.csv").write_text("\n".join(["a,b,c,kind", *rows]))

    def call(line):
        status = cli.main(f"{line}{' --target reference' * ('--target' not in line)}".split())
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in line else out, err

    return call


def test_it_learns_classes_and_names_them(run):
    status, facts, _ = run("train pets.csv --steps 15 --rate 0.1 --json")
    assert (status, facts["rows"]) == (0, {"training": 48, "held_out": 12})
    assert facts["held_out"]["accuracy"] > 0.9 and 0 < facts["entropy"] < np.log(4)
    Path("new.csv").write_text("c,b,a\n0,0,2\n0,0,-2")
    heading, first, second = run("infer pets.tkp1 new.csv")[1].splitlines()
    assert heading == "kind,probability"
    assert first.startswith("up,0.9") and second.startswith('"down, by far",0.9')
    facts = run("infer pets.tkp1 pets.csv --json")[1]
    assert facts["score"]["accuracy"] == (facts["result"]["labels"] == KINDS).mean() > 0.9


def test_it_learns_values_in_their_own_units(run):
    np.savez("line.npz", x=X, y=(y := X[:, :2] * [100, 1] + 5000))
    status, said, _ = run("train line.npz --steps 20 --rate 0.06")
    assert status == 0 and "regression of 'y'" in said and "rmse" in said
    assert run("infer line.tkp1 line.npz --output out.csv")[0] == 0
    errors = np.loadtxt("out.csv", delimiter=",", skiprows=1) - y
    assert (np.sqrt((errors**2).mean(0)) < y.std(0) / 3).all()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_and_goes_on_to_the_same_bits(number, run, monkeypatch):
    line, step = "train pets.csv --steps 4 --batch-size 20 --held-out 0 --json", Trainer.step
    run(f"{line} --checkpoint whole.tkp1")

    def interrupted(trainer):
        if trainer.steps == 1:
            signal.raise_signal(number)
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", interrupted)
    assert run(line)[0] == 128 + number and tv.load_checkpoint("pets.tkp1").step == 2
    status, facts, _ = run(line)
    assert (status, facts["resumed_at"], facts["steps"]) == (0, 2, 4)
    assert Path("pets.tkp1").read_bytes() == Path("whole.tkp1").read_bytes()


def test_it_keeps_a_checkpoint_that_is_not_of_this_run(run):
    run("train pets.csv --steps 1 --held-out 0")
    saved = Path("pets.tkp1").read_bytes()
    for more, message in [
        ("--preset tiny", "trained with --preset nano, not tiny"),
        ("--batch-size 8", "trained with --batch-size 64, not 8"),
        ("--ignore b", "trained on other data"),
    ]:
        status, _, said = run(f"train pets.csv --held-out 0 {more}")
        assert status == 2 and message in said
    assert Path("pets.tkp1").read_bytes() == saved
    assert run("train pets.csv --steps 1 --held-out 0 --ignore b --fresh")[0] == 0
    tv.save_checkpoint("pets.tkp1", Checkpoint(1, "foreign", []))
    for line in ("train pets.csv", "infer pets.tkp1 pets.csv"):
        assert "was not written by tokitai-prove train" in run(line)[2]


def test_a_run_that_diverges_keeps_its_last_good_checkpoint(run):
    status, _, said = run("train pets.csv --rate 1e29 --save-every 1")
    assert status == 2 and "start again with a lower --rate" in said
    assert all(np.isfinite(each.weight).all() for each in tv.load_checkpoint("pets.tkp1").records)


@pytest.mark.parametrize(
    "more",
    ["--preset huge", "--held-out 1", "--rate -1", "--batch-size 0", "--task x", "--checkpoint a"],
)
def test_bad_options(more, run):
    assert run(f"train pets.csv {more}")[0] == 2 and not Path("pets.tkp1").exists()


def test_a_model_too_large_for_the_machine_is_refused_before_it_is_made(run, monkeypatch):
    monkeypatch.setattr("tokitai_verify.experts.fitting.installed", lambda: 2**33)
    status, _, said = run("train pets.csv --preset full")
    assert status == 2 and "needs 10.1 GiB on this machine, which has 8.0 GiB" in said


def test_a_model_too_large_for_the_device_is_refused(gpu, run, monkeypatch):
    monkeypatch.setattr("tokitai_verify.experts.fitting.installed", lambda: 2**50)
    monkeypatch.setitem(model.PRESETS, "full", (2**15, 10))
    status, _, said = run(f"train pets.csv --preset full --target {gpu}")
    assert status == 2 and "GiB on " in said and "this machine" not in said


def test_the_sample_model_still_answers(run):
    Path("new.csv").write_text("a,b,c\n2,0,0\n-2,0,0")
    facts = run(f"infer {ROOT}/tests/data/experts-1.tkp1 new.csv --json")[1]
    assert facts["result"]["labels"] == ["up", "down, by far"]


@pytest.mark.filterwarnings("ignore:another release wrote")
def test_the_sample_model_still_resumes(run):
    steps = (sample := tv.load_checkpoint(ROOT / "tests/data/experts-1.tkp1")).step
    tv.save_checkpoint("pets.tkp1", sample)
    facts = run(f"train pets.csv --rate 0.03 --steps {steps + 1} --json")[1]
    assert facts["resumed_at"] == steps and facts["held_out"]["accuracy"] > 0.9
    Path("pets.csv").write_text(Path("pets.csv").read_text().replace("up", "west"))
    assert "trained on other data" in run("train pets.csv --rate 0.03")[2]
