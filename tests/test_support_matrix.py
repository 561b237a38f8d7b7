"""The support matrix records what happened, and nothing that did not."""

import json
import subprocess
import sys

import pytest
import support_cases
import support_table
import support_trial
from support import ROOT
from support_trial import Outcome, Target, outcomes, target_here

import tokitai_verify as tv
from tokitai_verify.frontend import library
from tokitai_verify.provers.discharge import Effort

OPS = ("+", "-x", "&")


def reached(target, ops=OPS):
    return {op: each.reached for op, each in outcomes((ops, "f32", target), Effort()).items()}


def test_every_public_op_has_a_case_and_a_new_one_would_be_missed(monkeypatch):
    assert support_cases.public_ops() <= support_cases.CASES.keys()
    monkeypatch.setattr(library, "__all__", [*library.__all__, "sinh"])
    monkeypatch.setattr(tv.Tensor, "diagonal", lambda self: self, raising=False)
    monkeypatch.setattr(tv.Tensor, "__contains__", lambda self, other: self, raising=False)
    missing = support_cases.public_ops() - support_cases.CASES.keys()
    assert missing == {"sinh", "diagonal", "contains"}


def test_a_step_counts_only_if_it_was_taken():
    assert reached(target_here("cpu")) == {"+": "run", "-x": "run", "&": "refused"}
    assert reached(Target("cuda", None, None)) == {"+": "proved", "-x": "proved", "&": "refused"}


def test_a_wrong_result_is_a_fault_of_its_op_alone(monkeypatch):
    run = tv.Plan.run

    def wrong(plan, inputs):
        return {name: x + name.startswith("+") for name, x in run(plan, inputs).items()}

    monkeypatch.setattr(tv.Plan, "run", wrong)
    found = outcomes((OPS, "f32", target_here("cpu")), Effort())
    assert [op for op, each in found.items() if each.is_fault] == ["+"]
    assert found["+"].reached == "compiled" and "differs from the reference" in found["+"].reason
    assert found["-x"] == Outcome("run")


def test_source_that_the_compiler_rejects_is_a_fault(monkeypatch):
    def rejecting(text):
        raise tv.ToolchainError("/opt/bin/nvcc failed")

    monkeypatch.setitem(support_trial._COMPILERS, "cuda", rejecting)
    found = outcomes((("+",), "f32", Target("cuda", "nvcc", None)), Effort())
    assert found == {"+": Outcome("proved", "nvcc failed")}


@pytest.mark.thorough
def test_a_device_fills_its_column(gpu):
    assert reached(target_here(gpu)) == {"+": "run", "-x": "run", "&": "refused"}


def test_the_script_shows_what_it_left_out(tmp_path):
    options = ["--ops", "+", "&", "--domains", "f32", "--targets", "cpu", "--out", "part.json"]
    script = ROOT / "artifacts/support.py"
    subprocess.run([sys.executable, script, *options], cwd=tmp_path, check=True)
    record = json.loads((tmp_path / "part.json").read_text())
    tried = [row for row in support_table.rows(record) if row["reached"] != "untried"]
    assert [(row["op"], row["target"], row["reached"]) for row in tried] == [
        ("+", "cpu", "run"),
        ("&", "cpu", "refused"),
    ]
    assert "does not take this domain" in tried[1]["refusal"]
    tables = support_table.tables(record)
    assert (
        "| `+` | R?? | ??? |" in tables and "| `cuda` | 0 | 0 | not tried | not tried |" in tables
    )
