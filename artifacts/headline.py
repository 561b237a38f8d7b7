"""Proves the programs in `kernels/programs.py`, and writes their sources: `make kernels`."""

import runpy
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


def generated(name: str, target: str) -> dict[str, str]:
    model = runpy.run_path(str(FOLDER / "programs.py"))[name]._model
    device = DEVICES.get(target)
    policy = Policy(way="words" if name.endswith("product") else None)
    proposal = propose(model.graph, "real", None if device else VNNI, policy, device)
    sources = Plan(model, proposal, Options(target))._sources()
    return {name + Path(file).suffix: text for file, text in sources.items()}


if __name__ == "__main__":
    for name in NAMES:
        for target in TARGETS:
            write_files(FOLDER, generated(name, target))
