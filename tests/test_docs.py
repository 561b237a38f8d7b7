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
def test_snippets_run(page, tmp_path, monkeypatch):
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


def test_the_checkers_size_is_as_stated():
    stated = int(re.search(r"`checker/` \| (\d+)", (ROOT / "docs/trust.md").read_text())[1])
    lines = sum(
        len(f.read_text().splitlines()) for f in (ROOT / "tokitai_verify/checker").glob("*.py")
    )
    assert abs(lines - stated) <= lines / 10
