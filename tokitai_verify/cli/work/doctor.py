"""What this machine has, and whether a small plan can be proved and run on it."""

import os
from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import f32
from tokitai_verify.compiling import proved
from tokitai_verify.errors import TokitaiError, ToolchainError, UnprovedError
from tokitai_verify.frontend.tracer import program
from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.plan import Options
from tokitai_verify.provers import lean_install, solver
from tokitai_verify.provers.discharge import Effort, cores
from tokitai_verify.runtime import toolchain
from tokitai_verify.runtime.gpu.device import open_gpu
from tokitai_verify.source import isa
from tokitai_verify.storage import cache_root


def _lean() -> str:
    if found := lean_install.find():
        return f"{lean_install.VERSION} at {found}"
    if os.environ.get("TOKITAI_NO_INSTALL") != "1":
        return f"not installed; the first proof installs {lean_install.VERSION} (about 780 MB)"
    if os.environ.get("TOKITAI_REQUIRE_LEAN") == "1":
        raise UnprovedError(
            "not installed, and both installing it and the release record are barred"
        )
    return "not installed; the release record stands in for it"


def _gpu(name: str) -> str:
    """A machine without one is in good health."""
    try:
        return open_gpu(name).identity
    except ToolchainError as error:
        return f"none: {error.__cause__}"


def _trial() -> str:
    options = Options(numerics="exact", mode="reference", effort=Effort(installs=False))
    plan = proved(program(lambda x: x * x, x=f32["N"]), options)
    plan.run({"x": np.arange(37, dtype=np.float32)})
    return f"{len(plan.ledger.entries)} obligations proved; the kernel agrees with the reference"


def examine() -> dict[str, Any]:
    """It installs nothing."""
    checks: dict[str, Callable[[], object]] = {
        "tokitai": lambda: metadata.version("tokitai-verify"),
        "z3": solver.name,
        "lean": _lean,
        "compiler": lambda: f"{toolchain.version(toolchain.compiler())} at {toolchain.compiler()}",
        "vectors": lambda: f"{isa.chosen().name}, of {', '.join(i.name for i in isa.available())}",
        **{name: partial(_gpu, name) for name in DEVICES},
        "cores": cores,
        "cache": lambda: str(cache_root()),
        "trial": _trial,
    }
    facts: dict[str, Any] = {"verdict": "proved"}
    for name, check in checks.items():
        try:
            facts[name] = check()
        except TokitaiError as error:
            facts |= {name: f"FAILED: {error}", "verdict": "unknown", "status": 3}
    return facts
