"""Running the measurements and the gate, each in a process of its own and with a log."""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from results import FOLDER

from reproduction.journal import GATE, Journal, Step
from tokitai_verify.errors import ToolchainError
from tokitai_verify.gate.findings import read_report
from tokitai_verify.gate.machine import checksum
from tokitai_verify.gate.measurements import audit_measurements, stamp_of
from tokitai_verify.gate.project import Measurement, Project
from tokitai_verify.runtime.gpu.device import any_gpu

QUICK = ("speed", "exact", "sparse", "rules", "mutation", "tamper", "support", GATE)
"""What fits in ten minutes on two cores, and needs nothing beyond the `dev` extra."""
_COMMAND = Path(sys.executable).with_name("tokitai-prove")
_ALONE = {"timm"}
"""It would bring torchvision, which the export does not use and which pins another PyTorch."""
_NAMED = 3
_MISSED = ("failed", "unknown")
_UNREACHED = "the run was interrupted before it"


class Runner:
    def __init__(self, project: Project, journal: Journal) -> None:
        self.project, self.journal = project, journal

    def run(self, name: str, *command: str | Path) -> str:
        """Why it failed, if it did."""
        (log := self.journal.folder / "logs" / f"{name}.log").parent.mkdir(exist_ok=True)
        with log.open("ab") as file:
            start = file.tell()
            status = subprocess.call(command, cwd=self.project.root, stdout=file, stderr=file)
        lines = log.read_bytes()[start:].decode(errors="replace").strip().splitlines()
        last = "".join(lines[-1:])[:300]
        return f"exit status {status}: {last} (see logs/{log.name})" if status else ""

    def _install(self, measurement: Measurement) -> str:
        """What is there already is left as it is, whatever its version."""
        pip = (sys.executable, "-m", "pip", "install", "--quiet")
        for need in measurement.needs:
            if not any(metadata.distributions(name=re.split(r"[^\w.-]", need)[0])):
                options = ["--no-deps"] * (need in _ALONE)
                if fault := self.run(measurement.name, *pip, *options, need):
                    return f"{need} could not be installed: {fault}"
        return ""

    def _kept(self, name: str) -> Path:
        path = self.journal.folder / "results" / Path(self.project.measurements[name].file).name
        path.parent.mkdir(exist_ok=True)
        return path

    def _ended(self, file: Path, fault: str) -> Step:
        if not file.exists():
            return Step("failed", fault or f"it did not write {file.name}")
        at = str(file.relative_to(self.journal.folder))
        return Step("failed" if fault else "measured", fault, 0, at, checksum(file))

    def _written(self, name: str) -> tuple[int | None, ...]:
        """When the committed result and its stamp were last written."""
        measurement = self.project.measurements[name]
        paths = self.project.root / measurement.file, stamp_of(self.project, measurement)
        return tuple(path.stat().st_mtime_ns if path.exists() else None for path in paths)

    def _collected(self, name: str, before: tuple[int | None, ...], fault: str) -> Step:
        """After `tokitai-prove measure`. A file that it left as it was is not of this run."""
        (result, stamp), kept = self._written(name), self._kept(name)
        kept.unlink(missing_ok=True)
        if result not in (before[0], None):
            shutil.copyfile(self.project.root / self.project.measurements[name].file, kept)
        return self._ended(kept, "" if stamp != before[1] else fault or "it was not stamped")

    def measure(self, name: str) -> Step:
        measurement = self.project.measurements[name]
        if "cpu" not in measurement.targets:
            try:
                any_gpu()
            except ToolchainError as error:
                return Step("not measured", f"there is no GPU: {error}")
        spared = self.journal.form == "quick" and name in QUICK
        if not spared and (fault := self._install(measurement)):
            return Step("failed", fault)
        if self.journal.form == "full":
            before = self._written(name)
            return self._collected(name, before, self.run(name, _COMMAND, "measure", name))
        command = [sys.executable if word == "python" else word for word in measurement.run]
        kept = self._kept(name)
        return self._ended(kept, self.run(name, *command, "--quick", "--out", kept))

    def in_gate(self) -> list[str]:
        """The measurements that the full gate makes itself."""
        checks = self.project.checks.values() if self.journal.form == "full" else ()
        return [name for check in checks if check.kind == "measure" for name in check.items]

    def gate(self) -> Step:
        folder, before = self.journal.folder / GATE, {n: self._written(n) for n in self.in_gate()}
        shutil.rmtree(folder, ignore_errors=True)
        options = ["--full"] * (self.journal.form == "full")
        fault = self.run(GATE, _COMMAND, "gate", *options, "--out", folder)
        for name, written in before.items():
            self.journal.enter(name, self._collected(name, written, "the gate did not complete it"))
        if (file := folder / "gate.json").exists():
            report, page = read_report(file), folder / "gate.html"
            # This command's status is the gate's verdict, so only its page shows that it worked.
            unshown = self.run(GATE, _COMMAND, "report", file, "--output", page)
            misses = [
                *(f"{x.check}: {x.name}" for x in report.findings if x.outcome in _MISSED),
                *(f"the claim {x.name}" for x in report.claims if not x.established),
            ]
            if misses:
                more = f" and {len(misses) - _NAMED} more" * (len(misses) > _NAMED)
                fault = f"missed {', '.join(misses[:_NAMED])}{more} (see {GATE}/gate.md)"
            elif not page.exists():
                fault = f"its page was not written: {unshown}"
        return self._ended(file, fault)

    def figures(self) -> Step:
        fault = self.run("figures", sys.executable, FOLDER / "figures.py")
        return Step("failed" if fault else "measured", fault)

    def _done(self) -> set[str]:
        """What an interrupted run measured, if neither the result nor its code has changed."""
        files = {n: self.project.root / each.file for n, each in self.project.measurements.items()}
        held = {name for name, file in files.items() if self.journal.holds(name, file)}
        findings = audit_measurements(self.project) if held else ()
        return held & {finding.name for finding in findings if finding.outcome == "passed"}

    def all(self, only: Sequence[str]) -> None:
        quick, journal, done = self.journal.form == "quick", self.journal, self._done()
        names = [*self.project.measurements, GATE]
        chosen = only or (QUICK if quick else [name for name in names if name not in done])
        gated = self.in_gate() if GATE in chosen else []
        if kept := [name for name in names if name in done and name not in (*chosen, *gated)]:
            print(f"kept from the earlier run in {journal.folder}: {', '.join(kept)}")
        for name in (name for name in names if name not in kept):
            left_out = f"{'--only' if only else '--quick'} leaves it out"
            journal.enter(name, Step("not measured", _UNREACHED if name in chosen else left_out))
        for name in (name for name in names if name in chosen and name not in gated):
            if name == GATE and not quick:
                self.figures()  # the gate checks them
            print(f"{name:<14}", end="", flush=True)
            start = time.perf_counter()
            step = self.gate() if name == GATE else self.measure(name)
            journal.enter(name, step := replace(step, seconds=round(time.perf_counter() - start)))
            print(f"{step.seconds:>5} s  {step.state}", step.cause, flush=True)
        if not quick:
            journal.enter("figures", self.figures())
