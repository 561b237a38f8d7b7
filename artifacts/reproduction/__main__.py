"""Measure every table and figure again, and run the gate. ARTIFACT.md says what to expect.

The full form replaces the results in artifacts/ and the figures in the docs, and goes on from where
an interrupted run stopped. The quick form writes only into its own folder.
"""

import argparse
import sys
from pathlib import Path

import results

from reproduction import manifest
from reproduction.journal import GATE, opened
from reproduction.presenting import present
from reproduction.steps import Runner
from reproduction.tables import TABLES, as_csv
from tokitai_verify.errors import TokitaiError
from tokitai_verify.gate.project import Project, load_project
from tokitai_verify.storage import write_files

_INTERRUPTED = 130


def reproduce(project: Project, folder: Path, quick: bool, only: list[str]) -> int:
    journal, interrupted = opened(folder.absolute(), quick, adding=bool(only)), False
    try:
        Runner(project, journal).all(only)
    except KeyboardInterrupt:
        interrupted = True
    index = present(journal)
    results.save(folder / manifest.FILE, manifest.manifest(journal, project.root, results.MODELS))
    if not quick and (claims := TABLES["claims"].rows(journal.found())):
        write_files(project.root / "artifacts/tables", {"claims.csv": as_csv(claims)})
    failed = [name for name, step in journal.steps.items() if step.state == "failed"]
    print(f"\n{'interrupted; ' * interrupted}failed: {', '.join(failed) or 'none'}\nsee {index}")
    return _INTERRUPTED if interrupted else int(bool(failed))


def main() -> int:
    project = load_project(results.ROOT / "obligations/claims.toml")
    names = [*project.measurements, GATE]
    parser = argparse.ArgumentParser("artifacts/reproduce", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small forms, in about ten minutes")
    parser.add_argument(
        "--only", nargs="+", default=[], choices=names, metavar="NAME", help=", ".join(names)
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="by default .reproduced/quick or .reproduced/full"
    )
    arguments = parser.parse_args()
    usual = project.root / ".reproduced" / ("quick" if arguments.quick else "full")
    return reproduce(project, arguments.out or usual, arguments.quick, arguments.only)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TokitaiError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
