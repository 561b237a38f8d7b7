"""Help answers without the compiler, and its examples work."""

import json
import pickle
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

import tokitai_verify as tv
from tokitai_verify.algebra.domains import NUMERICS
from tokitai_verify.cli.arguments import EXAMPLES
from tokitai_verify.cli.main import COMMANDS, main
from tokitai_verify.experts.model import PRESETS
from tokitai_verify.modes import MODES
from tokitai_verify.plan import TARGETS

COMMAND = Path(sys.executable).with_name("tokitai-prove")
ALL_HELP = """
import json, sys
before = set(sys.modules)
from tokitai_verify.cli.main import COMMANDS, main
assert not any(main([*words, "--help"]) for words in ([], *([c.__name__] for c in COMMANDS)))
print(json.dumps(sorted(set(sys.modules) - before)), file=sys.stderr)
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_imports_neither_the_compiler_nor_a_heavy_library():
    done = python(ALL_HELP)
    loaded = [name.split(".") for name in json.loads(done.stderr)]
    foreign = {path[0] for path in loaded if path[0] != "tokitai_verify"}
    assert not foreign & {"numpy", "onnx", "z3", "rich", "jinja2", "filelock", "pydantic"}
    own = {path[1] for path in loaded if path[0] == "tokitai_verify" and path[1:]}
    assert own == {"cli", "defaults", "errors", "progress", "room"}
    for command in COMMANDS:
        assert EXAMPLES[command].lines[-1].split()[0] == command.__name__
        assert all(
            f"\n    tokitai-prove {line}\n" in done.stdout for line in EXAMPLES[command].lines
        )


def test_the_package_is_whole_though_it_is_imported_on_use():
    exec("from tokitai_verify import *", starred := {})
    assert set(starred) - {"__builtins__"} == set(tv.__all__) <= set(dir(tv))
    assert len(tv.__all__) >= 145 and not hasattr(tv, "absent") and not hasattr(tv, "a.b")
    assert pickle.loads(pickle.dumps((tv.relu, tv.f32))) == (tv.relu, tv.f32)
    # Complex tensors are given to the tracer by a module that nothing here names.
    python("import tokitai_verify as tv; tv.program(lambda z: z * z, z=tv.c64[2]); tv.errors")


def _serve_until_interrupted(words):
    with subprocess.Popen([COMMAND, *words], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().startswith("serving at http://127.0.0.1:")
        finally:
            server.terminate()  # a job in the background ignores Ctrl-C


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(each, id=each.__name__, marks=[pytest.mark.thorough] * EXAMPLES[each].slow)
        for each in COMMANDS
    ],
)
def test_examples(command, tmp_path, monkeypatch, own_cache):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for line in EXAMPLES[command].lines:
        words, stated = shlex.split(line, comments=True), re.search(r"# exits (\d)$", line)
        if line.endswith("# until Ctrl-C"):
            _serve_until_interrupted(words)
        elif "--load" in words:  # its ops would stay in this process's registry
            subprocess.run([COMMAND, *words], check=True)
        else:
            assert main(words) == (int(stated[1]) if stated else 0), line


def offered(line, monkeypatch, capsys):
    """As bash asks. Where nothing is offered, it completes a file."""
    monkeypatch.setenv("_TOKITAI_PROVE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"tokitai-prove {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split(" "))))
    with pytest.raises(SystemExit):
        main([])
    return capsys.readouterr().out.split()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("eq", ["equiv"]),
        ("check --num", ["--numerics"]),
        ("check ", []),
        ("check m --plan ", []),
        ("check --target ", TARGETS),
        ("check --mode ", MODES),
        ("check --numerics ", NUMERICS),
        ("train --preset ", PRESETS),
    ],
)
def test_completion(line, words, monkeypatch, capsys):
    assert sorted(offered(line, monkeypatch, capsys)) == sorted(words)
