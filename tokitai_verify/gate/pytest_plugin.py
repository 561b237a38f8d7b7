"""Loaded into a project's pytest: keeps the gate's tests, and writes their outcomes."""

import json
import os
from pathlib import Path
from typing import Any

from tokitai_verify.gate.commands import FOLDER, OUTCOMES, WANTED, covers

_folder = Path(os.environ[FOLDER])


def _record(name: str, outcome: str, report: Any) -> None:
    crash = getattr(report.longrepr, "reprcrash", None)
    cause = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    row = [name, outcome, crash.message if crash else cause, getattr(report, "duration", 0.0)]
    with (_folder / OUTCOMES).open("a") as file:
        print(json.dumps(row), file=file)


class _Recorder:
    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            _record(report.nodeid, report.outcome, report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            _record(report.nodeid, report.outcome, report)


def pytest_configure(config: Any) -> None:
    if not hasattr(config, "workerinput"):  # xdist's workers report to the first process
        config.pluginmanager.register(_Recorder())


def pytest_collection_modifyitems(items: list[Any]) -> None:
    wanted = json.loads((_folder / WANTED).read_text())
    items[:] = [item for item in items if any(covers(name, item.nodeid) for name in wanted)]
