"""What `gate`, `claims` and `measure` do."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path

from tokitai_verify.cli.console import Facts
from tokitai_verify.errors import InputError
from tokitai_verify.gate.claims import standing
from tokitai_verify.gate.findings import verdict_of
from tokitai_verify.gate.measurements import audit_measurements, measure
from tokitai_verify.gate.project import find_project, load_project
from tokitai_verify.gate.running import evidence_for, run_gate
from tokitai_verify.gate.writing import claims_text, gate_text, write_report
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.storage import write_files

_STATUS = {"proved": 0, "refuted": 1, "unknown": 3}
_REPORTS = ".gate"


def _chosen(names: Sequence[str], among: Collection[str], noun: str) -> list[str]:
    if not among:
        raise InputError(f"the project has no {noun}s")
    for name in (name for name in names if name not in among):
        raise InputError(f"there is no {noun} {name}; there are {', '.join(among)}")
    return [*dict.fromkeys(names or among)]


def gated(
    file: Path | None, out: Path | None, effort: Effort, full: bool, only: Sequence[str]
) -> Facts:
    project = load_project(find_project(file))
    write_files(out := out or project.root / _REPORTS, {})  # a bad folder is reported at once
    write_report(found := run_gate(project, out, effort, full, only), out)
    said = f"{gate_text(found)}\nwritten: gate.json, gate.md and gate.xml, in {out}"
    facts = {name: value for name, value in found.facts().items() if name != "seconds"}
    return facts | {"written": str(out), "status": _STATUS[found.verdict], "said": said}


def claimed(file: Path | None, out: Path | None, effort: Effort, names: Sequence[str]) -> Facts:
    project = load_project(find_project(file))
    claims = [project.claims[name] for name in _chosen(names, project.claims, "claim")]
    findings, date = evidence_for(project, claims, out or project.root / _REPORTS, effort)
    judged = [each for claim in claims if (each := standing(project, claim, findings))]
    established = len(judged) == len(claims) and all(each.established for each in judged)
    found = [each for own in findings.values() for each in own]
    verdict = "proved" if established else verdict_of(found, established=False)
    since = f"; the gate's run of {date} served, for no file has changed" * bool(date)
    return {
        "verdict": verdict,
        "claims": [asdict(each) | {"established": each.established} for each in judged],
        "gate_date": date,
        "status": _STATUS[verdict],
        "said": claims_text(judged, whole=True) + since,
    }


def measured(file: Path | None, names: Sequence[str], stale: bool) -> Facts:
    project = load_project(find_project(file))
    chosen = _chosen(names, project.measurements, "measurement")
    if not (names or stale):
        raise InputError(f"give --stale, or some of the measurements: {', '.join(chosen)}")
    current = (
        {x.name for x in audit_measurements(project) if x.outcome == "passed"} if stale else ()
    )
    stamped = []
    for each in (project.measurements[name] for name in chosen if name not in current):
        measure(project, each)
        stamped.append(each.file)
    said = f"stamped: {', '.join(stamped)}" if stamped else "every one is current"
    return {"verdict": "proved", "written": stamped, "said": said}
