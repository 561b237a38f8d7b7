"""Loaded into a project's pytest: keeps the gate's tests, and writes their outcomes."""

import json
import os
from pathlib import Path
from typing import Any

from tokitai_verify.gate.commands import COLLECTED, FOLDER, OUTCOMES, WANTED, covers
from tokitai_verify.storage import atomic_file

_folder = Path(os.environ[FOLDER])
_wanted = json.loads((_folder / WANTED).read_text())
_items: list[Any] = []


def _record(name: str, outcome: str, report: Any) -> None:
    crash = getattr(report.longrepr, "reprcrash", None)
    cause = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    said = crash.message if crash else cause if report.longrepr else ""
    row = [name, outcome, said, getattr(report, "duration", 0.0)]
    with (_folder / OUTCOMES).open("a") as file:
        print(json.dumps(row), file=file)


class _Recorder:
    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            _record(report.nodeid, report.outcome, report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if hasattr(report, "wasxfail"):  # it is excused from passing, so it is no evidence
            _record(report.nodeid, "skipped", report)
        elif report.failed or report.skipped or (report.passed and report.when == "call"):
            _record(report.nodeid, report.outcome, report)


def pytest_configure(config: Any) -> None:
    if not hasattr(config, "workerinput"):  # xdist's workers report to the first process
        config.pluginmanager.register(_Recorder())


def pytest_itemcollected(item: Any) -> None:
    if any(covers(name, item.nodeid) for name in _wanted):
        _items.append(item)


def pytest_collection_modifyitems(items: list[Any]) -> None:
    items[:] = [item for item in items if any(covers(name, item.nodeid) for name in _wanted)]


def pytest_collection_finish(session: Any) -> None:
    """So that a test which never runs is missed. Each of xdist's workers writes the same."""
    selected = {item.nodeid: False for item in _items} | {x.nodeid: True for x in session.items}
    with atomic_file(_folder / COLLECTED) as file:
        file.write(json.dumps(selected).encode())
