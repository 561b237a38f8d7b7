"""Proves the programs in `kernels/programs.py`, and writes their sources: `make kernels`."""

import argparse
import re
import runpy
import sys
from pathlib import Path

from tokitai_verify.checker.plan import derive
from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.listing import SOURCES, code_of
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.planner import propose
from tokitai_verify.source.isa import VNNI
from tokitai_verify.storage import write_files

FOLDER = Path(__file__).parent.parent / "kernels"
NAMES = ("f32_layer", "bf16_layer", "gf65521_product", "mersenne31_product")
TARGETS = ("cpu", *DEVICES)
_NOT_GENERATED = {"programs.py", "__pycache__"}
_HEAD = re.compile(rb"\A(// (?!Plan:)[ -\[\]-~]*\n)*")
"""Comments before the plan. A backslash could make the next line a comment too."""


def generated(name: str, target: str, prove: bool = True) -> dict[str, str]:
    model = runpy.run_path(str(FOLDER / "programs.py"))[name]._model
    device = DEVICES.get(target)
    policy = Policy(way="words" if name.endswith("product") else None)
    proposal = propose(model.graph, "real", None if device else VNNI, policy, device)
    if prove:
        sources = Plan(model, proposal, Options(target))._sources()
    else:
        code = code_of(derive(model.graph, proposal, "real"), VNNI, target)
        sources = {SOURCES[own]: text for own, text in code.items()}
    return {name + Path(file).suffix: text for file, text in sources.items()}


def faults(folder: Path, wanted: dict[str, str], heads: bool = True) -> list[str]:
    """How the folder differs from the generated sources."""
    present = {path.name for path in folder.iterdir()} - _NOT_GENERATED
    found = dict.fromkeys(wanted.keys() - present, "is missing")
    found |= dict.fromkeys(present - wanted.keys(), "is extra: no program gives it")
    for name in present & wanted.keys():
        held = (folder / name).read_bytes()
        if (held if heads else _HEAD.sub(b"", held)) != wanted[name].encode():
            found[name] = "is edited or stale: it is not what its program compiles to"
    return [f"{folder.name}/{name} {found[name]}" for name in sorted(found)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check",
        choices=["code", "proofs"],
        help="fail unless the code is current; with `proofs`, prove it and compare its head too",
    )
    arguments = parser.parse_args()
    prove = arguments.check != "code"
    sources = (generated(name, target, prove) for name in NAMES for target in TARGETS)
    wanted = {file: text for each in sources for file, text in each.items()}
    if not arguments.check:
        write_files(FOLDER, wanted)
    elif found := faults(FOLDER, wanted, heads=prove):
        sys.exit("; ".join(found) + "; run `make kernels`")


if __name__ == "__main__":
    main()
