"""Each tutorial is followed to the letter. What it shows of a command's output must be printed."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, thorough

import tokitai_verify as tv
from tokitai_verify.cli.main import main

START = (ROOT / "docs/start.md").read_text()


def follow_session(session, capsys):
    for command, *shown in (part.splitlines() for part in session.split("$ tokitai-prove ")[1:]):
        stated = re.search(r"# exits (\d)$", command)
        status = main(shlex.split(command, comments=True))
        printed = "".join(capsys.readouterr())
        assert status == (int(stated[1]) if stated else 0), printed
        assert set(shown) <= set(printed.splitlines()), printed


def blocks(text):
    return re.findall(r"```(python|console)\n(.*?)```", text, re.DOTALL)


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.thorough
def test_the_first_program(capsys):
    Path("first.py").write_text(blocks(START)[0][1])
    names = {}
    for kind, text in blocks(START):
        exec(text, names) if kind == "python" else follow_session(text, capsys)
    assert Path("outputs.npz").exists() and Path("sources/kernels.c").exists()


@pytest.mark.parametrize("page", ["equiv", *map(thorough, ("rules", "exact", "experts", "gpu"))])
def test_tutorial(page, capsys):
    """That of sheaves is in Python, and runs with the rest of its page in test_docs.py."""
    text = (ROOT / f"docs/{page}.md").read_text()
    sessions = blocks(text.split("\n## Tutorial\n")[1].split("\n## ")[0])
    assert {kind for kind, _ in sessions} == {"console"}
    for _, session in sessions:
        follow_session(session, capsys)


def test_a_newcomers_mistakes_are_answered(capsys):
    with pytest.raises(tv.InputError, match=r"test_tutorials.py:\d+: NumPy's .* tv.exp"):
        tv.program(lambda x: np.exp(x), x=tv.f32["N"])
    assert main(["check", "--bogus"]) == 2 and main(["check", "-h"]) == 0
    assert "(see tokitai-prove check --help)" in capsys.readouterr().err
