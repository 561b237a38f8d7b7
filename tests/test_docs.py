"""The examples and the docs' snippets run, and the docs' claims about the code hold."""

import re
import subprocess
import sys

import pytest
from support import ROOT

import tokitai_verify as tv

PAGES = (
    "api",
    "sheaves",
    "ops",
    "exact",
    "onnx",
    "equiv",
    "rules",
    "custom",
    "transforms",
    "sparse",
    "covers",
    "training",
    "planner",
)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{n}.md" for n in PAGES), "docs/gpu.md"])
def test_snippets_run(page, tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert any("assert" in snippet for snippet in snippets)
    exec(compile("\n".join(snippets), page, "exec"), {})


@pytest.mark.optimised
def test_the_demo():
    printed = subprocess.check_output([sys.executable, ROOT / "examples/digits/demo.py"], text=True)
    assert "1797 of 1797 labels match" in printed and "obligations discharged" in printed


def test_every_public_name_is_documented():
    page = "".join((ROOT / f"docs/{name}.md").read_text() for name in PAGES)
    assert [name for name in tv.__all__ if not re.search(rf"tv\.{name}\b", page)] == []


def sources_in(cell):
    paths = (ROOT / "tokitai_verify" / name for name in re.findall(r"`([^`]+)`", cell))
    found = [{*path.rglob("*")} if path.is_dir() else {path} for path in paths]
    return {file for files in found for file in files if file.suffix in (".py", ".c", ".lean")}


def test_the_trusted_code_has_the_sizes_that_are_stated():
    page = (ROOT / "docs/trust.md").read_text().partition("### Code")[2]
    rows = re.findall(r"^\|[^|]+\| (`[^|]+)\| (\d+) \|", page, re.MULTILINE)
    assert rows[0][0] == "`checker/` " and len(rows) > 15
    for files, stated in rows:
        taken, _, left = files.partition(", but ")
        assert all(file.exists() for file in sources_in(left))
        own = sources_in(taken) - sources_in(left)
        lines = sum(len(file.read_text().splitlines()) for file in own)
        assert abs(lines - int(stated)) <= lines / 10, f"{files}has {lines} lines"
