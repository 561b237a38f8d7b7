"""The project that is tampered with: copies of the real files, with a check and claims on each."""

import shutil
import subprocess
import sys
from pathlib import Path

from results import ROOT
from tamper_plans import write_keys

from tokitai_verify.compiling import proved
from tokitai_verify.gate.library import audit_library
from tokitai_verify.plan import Options

PART = ("Flatten", "Gluing")
"""The modules that stand for the library in most cases, as all of it takes a while to replay."""
CITED = ("flatten_lt", "glue_unique", "no_gluing")

_PROGRAMS = """\
import tokitai_verify as tv

negated = tv.program(lambda x: -x, x=tv.f32["N"])
shifted = tv.program(lambda x, y: x + y, x=tv.f32["M", "N"], y=tv.f32["N"])
"""
_BENCHMARK = """\
import json, pathlib, timeit
import numpy as np
import tokitai_verify as tv

plan, x = tv.compile("programs.py:negated"), np.ones(64, "f4")
seconds = timeit.timeit(lambda: plan(x), number=100)
pathlib.Path("speed.json").write_text(json.dumps({"calls_a_second": 100 / seconds}))
"""
_ONE_KERNEL = """\
import headline

headline.NAMES, headline.TARGETS = ("f32_layer",), ("cpu",)
headline.main()
"""
_CHECKS = """
[checks.vendored]
run = ["python", "artifacts/one_kernel.py", "--check", "code"]

[checks.plans]
plans = ["plain.tkplan"]

[checks.signed]
plans = ["signed.tkplan"]
trust = ["ours.pub"]

[checks.rules]
rules = ["rules/add.py:subtracting_zero"]

[checks.false-rules]
rules = ["rules/false.py:subtraction_associates"]
must_fail = true

[measurements.speed]
file = "speed.json"
run = ["python", "benchmark.py"]
programs = ["programs.py:negated"]
files = ["benchmark.py"]

[claims.speed]
text = "The plan is fast enough to be called once a second."
figures = [{ measurement = "speed", at = "calls_a_second", least = 1 }]
"""


def command(folder: Path, *words: str) -> subprocess.CompletedProcess[str]:
    """`tokitai-prove`, of the Python that runs this script."""
    program = Path(sys.executable).with_name("tokitai-prove")
    return subprocess.run([program, *words], cwd=folder, capture_output=True, text=True)


def _copy(folder: Path, files: dict[str, str]) -> None:
    for copy, original in files.items():
        (folder / copy).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / original, folder / copy)


def _lean_claims(digests: dict[str, str], whole: bool) -> str:
    theorems = "".join(f'theorems."{name}" = "{digest}"\n' for name, digest in digests.items())
    return (
        'format = 1\n[checks.lean]\nproofs = ["proofs"]\n'
        f"release_record = {str(whole).lower()}\n"
        f'[claims.theorems]\ntext = "Offsets are in bounds, and sections glue."\n{theorems}'
    )


def make(small: Path, whole: Path) -> None:
    """`whole` has all of `proofs/` and nothing else. `small` has a part of it, and all the rest."""
    same = ["proofs/lakefile.toml", "artifacts/headline.py", "kernels/programs.py"]
    same += ["kernels/f32_layer.c", *(f"proofs/Tokitai/{name}.lean" for name in PART)]
    rules = (f"rules/{name}.py" for name in ("add", "false", "vocabulary"))
    _copy(small, {name: name for name in same} | {name: f"obligations/{name}" for name in rules})
    root = "prelude\n" + "".join(f"import Tokitai.{name}\n" for name in PART)
    (small / "proofs/Tokitai.lean").write_text(root)
    found = {each.name: each.digest for each in audit_library("", small / "proofs", ours=False)}
    digests = {name: found[name] for name in (f"Tokitai.{name}" for name in CITED)}
    for name, text in {
        "claims.toml": _lean_claims(digests, whole=False) + _CHECKS,
        "programs.py": _PROGRAMS,
        "benchmark.py": _BENCHMARK,
        "artifacts/one_kernel.py": _ONE_KERNEL,
    }.items():
        (small / name).write_text(text)
    for name in ("ours", "theirs"):
        write_keys(small / name)
    plan = proved(f"{small}/programs.py:negated", Options())
    plan.save(small / "plain.tkplan")
    plan.save(small / "signed.tkplan", sign=small / "ours.key")
    plan.save(small / "theirs.tkplan", sign=small / "theirs.key")
    proved(f"{small}/programs.py:shifted", Options()).save(small / "other.tkplan")
    if (measured := command(small, "measure", "speed")).returncode:
        sys.exit(measured.stdout + measured.stderr)
    shutil.copytree(ROOT / "proofs", whole / "proofs", ignore=shutil.ignore_patterns(".*"))
    (whole / "claims.toml").write_text(_lean_claims(digests, whole=True))
