"""Proves the programs in `kernels/programs.py`, and writes their sources: `make kernels`."""

import argparse
import runpy
import sys
from pathlib import Path

from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.planner import propose
from tokitai_verify.source.isa import VNNI
from tokitai_verify.storage import write_files

FOLDER = Path(__file__).parent.parent / "kernels"
NAMES = ("f32_layer", "bf16_layer", "gf65521_product", "mersenne31_product")
TARGETS = ("cpu", *DEVICES)
_NOT_GENERATED = {"programs.py", "__pycache__"}


def generated(name: str, target: str) -> dict[str, str]:
    model = runpy.run_path(str(FOLDER / "programs.py"))[name]._model
    device = DEVICES.get(target)
    policy = Policy(way="words" if name.endswith("product") else None)
    proposal = propose(model.graph, "real", None if device else VNNI, policy, device)
    sources = Plan(model, proposal, Options(target))._sources()
    return {name + Path(file).suffix: text for file, text in sources.items()}


def faults(folder: Path, wanted: dict[str, str]) -> list[str]:
    """How the folder differs from the proved sources."""
    present = {path.name for path in folder.iterdir()} - _NOT_GENERATED
    found = dict.fromkeys(wanted.keys() - present, "is missing")
    found |= dict.fromkeys(present - wanted.keys(), "is extra: no program gives it")
    for name in present & wanted.keys():
        if (folder / name).read_bytes() != wanted[name].encode():
            found[name] = "is edited or stale: it is not the proved source"
    return [f"{folder.name}/{name} {found[name]}" for name in sorted(found)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail unless kernels/ is current")
    arguments = parser.parse_args()
    sources = (generated(name, target) for name in NAMES for target in TARGETS)
    wanted = {file: text for each in sources for file, text in each.items()}
    if not arguments.check:
        write_files(FOLDER, wanted)
    elif found := faults(FOLDER, wanted):
        sys.exit("; ".join(found) + "; run `make kernels`")


if __name__ == "__main__":
    main()
