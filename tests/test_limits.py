"""The stated limits are those of the code, and input past them is refused with its cause."""

import io
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import tokitai_verify as tv
from tokitai_verify.cli.main import main
from tokitai_verify.runtime import memory

CONSTANTS = """
graph.graph.MAX_NODES algebra.types.MAX_RANK algebra.types.MAX_SIZE algebra.axes.MAX_TERMS
algebra.axes.MAX_DEGREE algebra.codec.MAX_TREE_DEPTH algebra.codec.MAX_TREE_SIZE plan.MAX_THREADS

frontend.onnx.model.MAX_FILE frontend.onnx.importer.MAX_STEPS frontend.onnx.importer.MAX_DEPTH
graph.graph.MAX_NODES

room.MAX_TEXT_FILE frontend.numerals.MAX_NUMERAL frontend.matrix_market.MAX_ENTRIES
planfile.MAX_TEXT_BYTES gate.tables.MAX_BYTES rulebook.exporting.MAX_LIST_BYTES
training.tkp1.MAX_RECORDS training.paths._DEEPEST experts.data.MAX_CLASSES

algebra.exact.MAX_BITS algebra.exact.MAX_FIELD_BITS algebra.exact.MAX_DEGREE
algebra.exact.MAX_PADIC_BITS

rulebook.tracing.MAX_CASES rulebook.tracing.MAX_OPS rulebook.proof_files.MAX_BYTES
checker.kernel.MAX_UNROLL checker.kernel.MAX_SCRATCH_BYTES

graph.sparse.MAX_AXIS covers.cover.MAX_OPENS graph.covers.MAX_OPENS algebra.opens.MAX_LISTED
covers.site.MAX_OBJECTS checker.halos.MAX_ELEMENTS sheaves.building.MAX_FACET
sheaves.base.MAX_PAIRS sheaves.base.MAX_PAIRS sheaves.rounded.MAX_UPDATES
"""
"""In the order of the page's rows."""

HEADER = '<ir_version: 10, opset_import: ["" : 21, "own" : 1]>\n'
FUNCTION = '<domain: "own", opset_import: ["" : 21, "own" : 1]>\n'
MARKET = "%%MatrixMarket matrix array integer general\n1 1\n"
PYTHON = "import tokitai_verify as tv\n"


def test_the_page_states_the_constants():
    rows = re.findall(r"^\| (.*) \| (.*) \|$", (ROOT / "docs/limits.md").read_text(), re.M)
    stated = [row for row in rows if row[0] != "What"]
    for (what, figure), path in zip(stated, CONSTANTS.split(), strict=True):
        module, _, name = path.rpartition(".")
        constant = getattr(import_module(f"tokitai_verify.{module}"), name)
        assert eval(figure.replace(",", "").replace("^", "**")) == constant, what


def doubling_functions(depth=40):
    calls = (f"f{n} (x) => (y) {{ t = own.f{n + 1}(x) y = own.f{n + 1}(t) }}" for n in range(depth))
    bodies = [*calls, f"f{depth} (x) => (y) {{ y = Identity(x) }}"]
    return FUNCTION.join([HEADER + "g (float[2] x) => (float y) { y = own.f0(x) }", *bodies])


def nested_branches(depth):
    opening = "y = If(c) <then_branch = t () => (float y) {"
    closing = "}, else_branch = e () => (float y) { y = Neg(x) }>"
    body = opening * depth + "y = Relu(x)" + closing * depth
    return HEADER + f"g (float[2] x, bool c) => (float y) {{ {body} }}"


def reduction(steps):
    function = f"def f(a, v):\n    for _ in range({steps}): v = v * a\n    return v\n"
    return PYTHON + function + "p = tv.program(lambda x: tv.reduce(f, x, 1.0), x=tv.f32['N'])"


PAST = {
    "calls": ("check m.onnxtxt", doubling_functions(), "more than 500000 nodes"),
    "subgraphs": ("check m.onnxtxt", nested_branches(40), "about 30 subgraphs"),
    "parser": ("check m.onnxtxt", nested_branches(400), "depth"),
    "expression": ("check m.py", reduction(200), "nested 150 deep"),
    "planner": ("check m.py", reduction(1000), "nested 150 deep"),
    "recursion": ("check m.py", "f = lambda: f()\nf()", "m.py:1: calls are nested past Python's"),
    "endless rule": (
        "rule m.py",
        PYTHON + "@tv.rule\ndef r(x):\n    while True: x = -x",
        "m.py:4: a rule may have 1000 ops",
    ),
    "digits": ("det m.mtx --domain ZZ", MARKET + "7" * 10**6, "limit of 131072 characters"),
    "almost a number": ("det m.csv --domain ZZ", "7" * 10**5 + "x", "is not a number"),
    "modulus": ("det m.csv --domain Zmod(2^99999999999)", "1", "limit of 65536 bits"),
}


@pytest.mark.parametrize("case", PAST)
def test_input_past_a_limit_is_refused(case, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line, text, cause = PAST[case]
    Path(line.split()[1]).write_text(text)
    assert main(line.split()) == 2
    assert cause in (said := capsys.readouterr().err) and len(said) < 1000


def hollow(path, size, head=b""):
    """It takes no room on the disk."""
    Path(path).write_bytes(head)
    os.truncate(path, size)


@pytest.mark.parametrize(
    "line",
    ["check m.onnx", "check m.onnxtxt", "rule m.py", "det m.csv", "rank m.mtx", "train m.csv"],
)
def test_a_long_file_is_refused_unread(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command, file = line.split()
    hollow(file, 2**31)
    assert main([command, file, *["--domain", "QQ"] * (command in ("det", "rank"))]) == 2
    assert "has 2,147,483,648 bytes, and the limit" in capsys.readouterr().err


def test_a_chain_of_squarings_is_cut_into_kernels():
    def squared(x):
        for _ in range(40):
            x = x * x
        return x

    plan = tv.compile(tv.program(squared, x=tv.u64["N"]))
    assert plan(np.uint64([3])).tolist() == [pow(3, 2**40, 2**64)]


def test_more_than_a_container_has_is_not_allocated(monkeypatch):
    monkeypatch.setattr(memory, "installed", lambda: 2**29)
    with pytest.raises(tv.InputError, match="no memory for the 1073741824 bytes"):
        memory.block(2**30)


def capped(*words, **variables):
    command = ["sh", "-c", 'ulimit -v 4194304; exec "$@"', "sh"]
    command += [Path(sys.executable).with_name("tokitai-prove"), *words]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.mark.parametrize(
    "line",
    [
        "matmul column.npy row.npy --domain ZZ --target reference",
        pytest.param("matmul vast.npy row.npy", marks=pytest.mark.thorough),
        pytest.param("matmul column.npy row.npy --mode fast", marks=pytest.mark.thorough),
    ],
)
def test_under_a_cap_on_memory(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("column.npy", np.ones((50_000, 1), np.int64))
    np.save("row.npy", np.ones((1, 50_000), np.int64))
    header = {"descr": "<i8", "fortran_order": False, "shape": (2**30, 1)}
    np.lib.format.write_array_header_1_0(head := io.BytesIO(), header)
    hollow("vast.npy", 2**33 + head.tell(), head.getvalue())
    done = capped(*line.split())
    assert done.returncode == 2 and "this process may have 4.0 GiB" in done.stderr


@pytest.mark.thorough
def test_a_first_proof_fits_under_the_cap(tmp_path):
    done = capped("check", ROOT / "examples/optimiser/before.onnxtxt", TOKITAI_CACHE=str(tmp_path))
    assert done.returncode == 0 and "Lean 4.33" in done.stdout, done.stderr
