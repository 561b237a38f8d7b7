"""The docs' figures and `kernels/` follow from what was measured and proved, or a check says so."""

import json
import shutil
import sys

import figures
import headline
import pytest
import results
from support import ROOT


@pytest.fixture
def copy(tmp_path):
    for folder in ("artifacts", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "obligations").mkdir()
    for file in (*ROOT.glob("*.md"), ROOT / "obligations/measurements.toml"):
        shutil.copy(file, tmp_path / file.relative_to(ROOT))
    return tmp_path


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def stale(root):
    found = figures.regenerated(root) | figures.stale_tables(root)
    return {str(path.relative_to(root)): names for path, (_, names) in found.items()}


def test_a_new_result_or_an_edit_makes_just_its_blocks_stale(copy):
    assert stale(copy) == {}, "run `make figures`"
    found = json.loads((file := copy / "artifacts/exact_speed.json").read_text())
    found["headline"]["zp"], found["sparsity"]["uniform"]["dense"]["ratio"] = 123.4, 56.78
    file.write_text(json.dumps(found))
    edit(copy / "docs/trust.md", "| Admitted, and differ | 0", "| Admitted, and differ | 1")
    assert stale(copy) == {
        "README.md": ["headline"],
        "docs/speed.md": ["sparsity"],
        "docs/trust.md": ["mutation"],
        "artifacts/tables/sparsity.csv": ["sparsity"],
    }
    pages = figures.regenerated(copy)
    assert "| python-flint | 123 |" in pages[copy / "README.md"][0]
    assert pages[copy / "docs/trust.md"][0] == (ROOT / "docs/trust.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("<!-- end generated -->", "", "lacks its first or its last line"),
        ("generated: headline", "generated: other", "the block other cannot be made"),
        ("generated: headline", "generated: nodes", "no page has the block of headline.md"),
    ],
)
def test_a_block_cannot_be_lost_in_silence(copy, old, new, cause):
    edit(copy / "README.md", old, new)
    with pytest.raises(figures.Fault, match=cause):
        figures.regenerated(copy)


def test_a_figure_that_a_result_lacks_is_an_error(copy):
    edit(copy / "artifacts/speed.json", '"matmul_least"', '"other"')
    with pytest.raises(figures.Fault, match=r"the block headline cannot be made.*matmul_least"):
        figures.regenerated(copy)


def test_an_edited_missing_or_extra_kernel_is_named(tmp_path):
    (folder := tmp_path / "kernels").mkdir()
    for name in ("same.c", "edited.c", "extra.c", "programs.py"):
        (folder / name).write_text("a")
    found = headline.faults(folder, {"same.c": "a", "edited.c": "b", "missing.c": "c"})
    assert [line.split()[:3] for line in found] == [
        ["kernels/edited.c", "is", "edited"],
        ["kernels/extra.c", "is", "extra:"],
        ["kernels/missing.c", "is", "missing"],
    ]


def test_a_part_of_a_run_cannot_replace_a_committed_result(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["script", "--quick"])
    with pytest.raises(SystemExit):
        results.parsed(results.parser("", "speed.json"))
    assert "name a file for it with --out" in capsys.readouterr().err
