"""Measurements, and the stamps that tie each to the code that was measured."""

import json
import os
import re
import time
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from tokitai_verify.algebra.text import text
from tokitai_verify.checker.plan import derive
from tokitai_verify.errors import InputError, RefutedError, TokitaiError, ToolchainError
from tokitai_verify.frontend.programs import model_of
from tokitai_verify.gate.commands import run_command
from tokitai_verify.gate.findings import Finding
from tokitai_verify.gate.loading import program_at
from tokitai_verify.gate.machine import files_named, machine, now, text_checksum
from tokitai_verify.gate.project import MEASUREMENTS, Measurement, Project
from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.producers.choices import DEFAULT
from tokitai_verify.producers.planner import propose
from tokitai_verify.source import isa
from tokitai_verify.source.gpu_printer import print_gpu
from tokitai_verify.source.printer import print_c
from tokitai_verify.storage import atomic_file, digest

FORMAT = 1
_NAMED = 3


def stamp_of(project: Project, measurement: Measurement) -> Path:
    return project.root / measurement.stamp


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path.name}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not JSON: {error}") from error


class Fingerprints:
    """Digests of what measurements depend on. A program that several share is planned once."""

    def __init__(self, project: Project) -> None:
        self.project, self._printed = project, cache(self._print)

    def _print(self, program: str, target: str, vectors: str) -> str:
        """The source that it would run as, and the sizes at which each kernel is chosen."""
        graph, device = model_of(program_at(self.project.root / program)).graph, DEVICES.get(target)
        proposal = propose(graph, "real", None if device else isa.ISAS[vectors], DEFAULT, device)
        derivation = derive(graph, proposal, "real")
        kernels = [each for each in derivation.kernels if bool(each.device) == bool(device)]
        source = print_gpu(kernels, device) if device else print_c(kernels, isa.ISAS[vectors])
        choices = (text(each.when) for own in derivation.variants.values() for each in own)
        return digest(source.text, *choices)[:16]

    def _files(self, measurement: Measurement, pattern: str) -> list[Path]:
        """A folder may hold the result and its stamp, which do not depend on themselves."""
        own = [self.project.root / name for name in (measurement.file, measurement.stamp)]
        if not (files := [x for x in files_named(self.project, pattern) if x not in own]):
            raise InputError(f"no file matches {pattern}")
        return files

    def of(self, measurement: Measurement, vectors: str) -> dict[str, str]:
        found = {"its command": digest(*measurement.run)[:16]}
        for pattern in measurement.files:
            found[pattern] = digest(*map(text_checksum, self._files(measurement, pattern)))[:16]
        for program in measurement.programs:
            for target in measurement.targets:
                found[f"the {target} source of {program}"] = self._printed(program, target, vectors)
        return found


def _written(path: Path) -> int | None:
    return path.stat().st_mtime_ns if os.access(path, os.F_OK) else None


def measure(project: Project, measurement: Measurement) -> dict[str, Any]:
    """Run it, and stamp what it wrote. What it prints goes to standard error."""
    for name in (re.split(r"[^\w.-]", each)[0] for each in measurement.needs):
        if not any(metadata.distributions(name=name)):
            raise ToolchainError(f"{measurement.name} needs {name}, which is not installed")
    result, vectors, start = project.root / measurement.file, isa.chosen().name, time.perf_counter()
    before, written = Fingerprints(project).of(measurement, vectors), _written(result)
    if fault := run_command(measurement.run, project.root, shown=True):
        raise RefutedError(f"{measurement.name} is not stamped: {fault}")
    if _written(result) == written:
        raise InputError(f"{measurement.name} is not stamped: it did not write {measurement.file}")
    if Fingerprints(project).of(measurement, vectors) != before:
        raise InputError(f"{measurement.name} is not stamped: its code changed while it ran")
    read_json(result)
    stamp = {
        "format": FORMAT,
        "sha256": text_checksum(result),
        "date": now(),
        "seconds": round(time.perf_counter() - start),
        "machine": machine(),
        "measured": before,
    }
    with atomic_file(stamp_of(project, measurement)) as file:
        file.write(json.dumps(stamp, indent=1).encode() + b"\n")
    return stamp


def _provenance(measurement: Measurement, fingerprints: Fingerprints) -> str:
    """When and where it was measured. It raises if that is not of the code as it is."""
    project, file = fingerprints.project, measurement.file
    if not os.access(project.root / file, os.F_OK):
        raise InputError(f"not measured: there is no {file}")
    if not os.access(path := stamp_of(project, measurement), os.F_OK):
        raise InputError(f"not stamped: nothing ties {file} to the code")
    stamp = read_json(path)
    try:
        if stamp["format"] != FORMAT:
            raise InputError(f"{path.name} has format {stamp['format']}; this release reads 1")
        then, vectors = dict(stamp["measured"]), isa.ISAS[stamp["machine"]["vectors"]].name
        said, own = f"{stamp['date'][:10]}, {stamp['machine']['processor']}", stamp["sha256"]
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} is not a stamp: {error!r}") from error
    if own != text_checksum(project.root / file):
        raise InputError(f"edited: {file} is not what was measured")
    current = fingerprints.of(measurement, vectors)
    if changed := [name for name in current | then if current.get(name) != then.get(name)]:
        more = f" and {len(changed) - _NAMED} more" * (len(changed) > _NAMED)
        raise InputError(f"stale: {', '.join(changed[:_NAMED])}{more} changed since {said[:10]}")
    return f"measured {said}"


def audit_measurements(project: Project) -> list[Finding]:
    """One that is out of date fails if a claim cites it. If none does, it is only listed."""
    cited = {figure.measurement for claim in project.claims.values() for figure in claim.figures}
    fingerprints, found = Fingerprints(project), []
    for name, measurement in project.measurements.items():
        try:
            found.append(
                Finding(MEASUREMENTS, name, "passed", _provenance(measurement, fingerprints))
            )
        except TokitaiError as error:
            cause = f"{error}; run `tokitai-prove measure {name}`"
            found.append(
                Finding(MEASUREMENTS, name, "failed" if name in cited else "skipped", cause)
            )
    return found
