import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import z3
from safetensors.numpy import save_file
from support import ROOT

from tokitai_verify.cli import main as cli

MODEL = """<ir_version: 8, opset_import: ["" : 18]>
g (float[M, K] a, float[K, N] b) => (float[M, N] file) { file = MatMul(a, b) }"""
A, B = np.arange(6, dtype="f4").reshape(2, 3), np.ones((3, 2), "f4")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.onnxtxt").write_text(MODEL)
    np.save("a.npy", np.asfortranarray(A))
    np.savez("both.npz", a=A, b=B)
    np.savez("one.npz", B)
    save_file({"a": A, "b": B}, "both.safetensors")
    Path("b.csv").write_text("1,1\n1,1\n1,1\n")

    def call(line):
        status = cli.main(line.split())
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in line else out, err

    return call


@pytest.mark.parametrize(
    "inputs",
    [
        "a=a.npy --input b=b.csv",
        "both.npz",
        "both.safetensors",
        "a=both.safetensors --input b=one.npz",
    ],
)
def test_run(inputs, run):
    status, facts, _ = run(f"run m.onnxtxt --input {inputs} --output out.npz --json")
    assert (status, facts["verdict"], facts["cross_check"]["compared"]) == (0, "proved", 4)
    np.testing.assert_array_equal(np.load("out.npz")["file"], A @ B, strict=True)


def test_the_terminal_shows_progress_and_then_the_table(run):
    status, out, err = run("run m.onnxtxt --input both.npz --numerics exact --threads 1")
    assert status == 0 and "proving" in err
    for phrase in (
        "proved: equal to the program bit for bit",
        "bounds",
        "z3",
        "Lean 4.33.0",
        "trusted",
        "seconds",
    ):
        assert phrase in out
    assert "cross-check  4 elements agree with the reference bit for bit" in out


def test_check_saves_and_replay_proves_afresh(run):
    program = f"{ROOT}/examples/programs.py:chain"
    assert run(f"check {program} --plan p.tkplan --emit out --mode research")[0] == 0
    assert "void tokitai_across_0(" in Path("out/kernels.c").read_text()
    assert json.loads(Path("out/ledger.json").read_text())["format"] == 1
    assert "Tokitai.matmul_assoc" in Path("out/Binding.lean").read_text()
    for query in sorted(Path("out").glob("*.smt2"))[::7]:
        context = z3.Context()
        assert z3.Z3_eval_smtlib2_string(context.ref(), query.read_text()).split() == [
            "sat",
            "unsat",
        ]
    status, facts, _ = run("replay p.tkplan --json")
    assert (status, facts["verdict"], facts["cached"]) == (0, "proved", 0)
    Path("v.csv").write_text("-1\n65522\n")
    assert run("run p.tkplan --input a=b.csv --input b=v2.csv --input v=v.csv")[0] == 2
    Path("v2.csv").write_text("1,2\n3,4\n")
    assert (
        run("run p.tkplan --input a=b.csv --input b=v2.csv --input v=v.csv --output o.npz")[0] == 0
    )
    assert np.load("o.npz")["output"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("run missing.onnx", "there is no file missing.onnx"),
        ("run a.npy", "is not a program"),
        ("run m.onnxtxt --input a=a.npy", "input 'b' is missing"),
        ("run m.onnxtxt --input a=a.npy --input b=a.npy", "K is 3 in input 'a'"),
        ("run m.onnxtxt --input z=a.npy", "there is no input 'z'"),
        ("run m.onnxtxt --input a.npy", "say which input"),
        ("run m.onnxtxt --input one.npz", "has no array named a or b"),
        ("run m.onnxtxt --input both.npz --input a=a.npy", "given twice"),
        ("run m.onnxtxt --input a=objects.npy", "Python objects"),
        ("run m.onnxtxt --input a=cut.npz", "not a readable .npz"),
        ("run m.onnxtxt --input both.npz --output both.npz", "would lose it"),
        ("run m.onnxtxt --input both.npz --output no/out.npz", "there is no folder"),
        ("run m.onnxtxt --threads many", "--threads"),
        ("check m.onnxtxt --target metal", "target must be one of"),
        ("check m.onnxtxt --plan m.onnxtxt", "must end in .tkplan"),
        ("check m.onnxtxt --emit a.npy", "cannot make the folder"),
        ("check broken.py", "broken.py:2: ZeroDivisionError"),
        (f"check {ROOT}/examples/programs.py", "layer, chain"),
        ("replay a.npy", "is not a plan"),
        ("prove", "No such command"),
    ],
)
def test_bad_input_exits_2(line, phrase, run):
    np.save("objects.npy", np.array([{}]))
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:100])
    Path("broken.py").write_text("print('noise')\n1 / 0\n")
    status, facts, err = run(f"{line} --json")
    assert (status, facts["verdict"]) == (2, "error")
    assert phrase in facts["message"] and phrase in err


def test_other_exit_statuses(run, monkeypatch):
    Path("m.onnxtxt").write_text(MODEL.replace("M,", "4321,"))
    status, facts, _ = run("run m.onnxtxt --timeout 0.0001 --output out.npz --json")
    assert (status, facts["verdict"], Path("out.npz").exists()) == (3, "unknown", False)
    assert run("check m.onnxtxt --target reference --json")[0] == 3
    monkeypatch.setattr("tokitai_verify.producers.planner.variants", lambda *args: ())
    Path("m.onnxtxt").write_text(MODEL.replace("M,", "4322,"))
    status, facts, _ = run("check m.onnxtxt --json")
    assert (status, facts["verdict"]) == (1, "refuted")
    monkeypatch.setattr("tokitai_verify.cli.work.programs.proved", None)
    status, facts, _ = run("check m.onnxtxt --json")
    assert (status, facts["verdict"]) == (4, "error")


def test_doctor(run, monkeypatch):
    command = [Path(sys.executable).with_name("tokitai-prove"), "doctor", "--json"]
    facts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert facts["verdict"] == "proved" and facts["lean"].startswith("4.33.0")
    monkeypatch.setenv("CC", "no-such-compiler")
    status, out, _ = run("doctor")
    assert status == 3 and "FAILED: CC must name a C compiler" in out
