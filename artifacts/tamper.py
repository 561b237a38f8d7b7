"""Tampers with a project in many ways, and records what `tokitai-prove gate` says of each."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import results
from tamper_cases import CASES, Case
from tamper_project import command, make

from tokitai_verify.gate.findings import read_report
from tokitai_verify.storage import work_folder

_LONGEST_CAUSE = 400


def _causes(report: Path) -> list[str]:
    found = read_report(report)
    wrong = (each for each in found.findings if each.outcome in ("failed", "unknown"))
    unmet = (each for claim in found.claims for each in claim.supports if not each.met)
    return [
        *(f"{each.name}: {each.cause}" for each in wrong),
        *(f"{each.name}: {each.detail}" for each in unmet),
    ]


def tried(scratch: Path, case: Case) -> dict[str, Any]:
    """Each case has a copy of the project and a run of the gate to itself."""
    base = "whole" if case.whole else "small"
    folder = shutil.copytree(scratch / base, scratch / str(CASES.index(case)))
    case.change(folder)
    done = command(folder, "gate", "--workers", "1", *["--only", case.check] * bool(case.check))
    report = folder / ".gate/gate.json"
    causes = _causes(report) if report.exists() else []
    named = [cause for cause in causes if case.expected in cause]
    cause = " ".join([*named, *causes, done.stderr * bool(done.returncode)][0].split())
    row = {
        "case": case.name,
        "project": base,
        "changed": case.changed,
        "check": case.check,
        "status": done.returncode,
        "cause": cause.replace(f"{folder}/", "")[:_LONGEST_CAUSE],
        "expected_status": case.status,
        "expected_cause": case.expected,
        "as_expected": done.returncode == case.status and bool(named) == bool(case.status),
    }
    print(f"{'ok  ' if row['as_expected'] else 'MISS'} {case.name}: {row['cause']}", flush=True)
    return row


def main() -> None:
    parser = results.parser(__doc__, "tamper.json")
    parser.add_argument("--cases", nargs="+", choices=[c.name for c in CASES], metavar="NAME")
    arguments = results.parsed(parser, "cases")
    chosen = [c for c in CASES if c.name in (arguments.cases or [c.name])]
    chosen = [c for c in chosen if c.quick or not arguments.quick]
    with work_folder() as name, ThreadPoolExecutor(2) as threads:
        scratch = Path(name).resolve()
        make(scratch / "small", scratch / "whole")
        rows = list(threads.map(partial(tried, scratch), chosen))
    tampered, controls = ([r for r in rows if bool(r["expected_status"]) == x] for x in (1, 0))
    headline = {
        "tampered": len(tampered),
        "caught": sum(row["as_expected"] for row in tampered),
        "controls": len(controls),
        "controls_passed": sum(row["as_expected"] for row in controls),
        "misses": sum(not row["as_expected"] for row in rows),
    }
    results.save(arguments.out, {"machine": results.machine(), "headline": headline, "rows": rows})
    sys.exit(1 if headline["misses"] else 0)


if __name__ == "__main__":
    main()
