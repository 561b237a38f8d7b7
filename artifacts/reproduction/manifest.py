"""Versions, hardware and checksums: what a run was of, what it was on, and what it gave."""

import os
import platform
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from reproduction.journal import Journal
from tokitai_verify.gate.machine import checksum, files_under, machine, now
from tokitai_verify.storage import digest

FORMAT = 1
FILE = "manifest.json"
_SOURCES = ("tokitai_verify", "proofs", "obligations", "kernels", "artifacts", "examples", "tests")
_CPU_FIELDS = ("model name", "cpu family", "model", "cpu MHz", "cache size", "flags")


def _hardware() -> dict[str, Any]:
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    cpu = dict(map(str.strip, line.split(":", 1)) for line in first)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    found = {name: cpu[name] for name in _CPU_FIELDS if name in cpu}
    return found | {"memory_bytes": memory, "system": platform.platform()}


def _checksums(folder: Path) -> dict[str, str]:
    return {str(file.relative_to(folder)): checksum(file) for file in files_under(folder)}


def manifest(journal: Journal, root: Path, models: Path) -> dict[str, Any]:
    found, own = journal.found(), _checksums(journal.folder)
    own.pop(FILE, None)
    kernels = {name: each.get("machine", {}).get("blas") for name, each in found.items()}
    used = models.glob("*.onnx") if found.keys() & {"networks", "equivalence"} else ()
    sources = {name: _checksums(root / name).items() for name in _SOURCES}
    return {
        "format": FORMAT,
        "form": journal.form,
        "date": now(),
        "tools": machine(),
        "hardware": _hardware(),
        "blas": {name: blas for name, blas in kernels.items() if blas},
        "packages": dict(sorted((each.name, each.version) for each in metadata.distributions())),
        "steps": {name: asdict(step) for name, step in journal.steps.items()},
        "sources": {name: digest(*map(" ".join, files)) for name, files in sources.items()},
        "models": {file.name: checksum(file) for file in sorted(used)},
        "sha256": own,
    }
