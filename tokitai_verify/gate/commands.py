"""Checks that are other programs: a project's commands, and its pytest."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any

from tokitai_verify.gate.findings import Finding
from tokitai_verify.storage import work_folder

FOLDER, WANTED, OUTCOMES = "TOKITAI_GATE_TESTS", "wanted.json", "outcomes.jsonl"
COLLECTED = "collected.json"
_KEPT = 1500
_GLANCE = 0.2
_STANDARD_ERROR = 2


def _output(process: "subprocess.Popen[str]", stop: Event) -> str:
    """Ctrl-C reaches only the main thread, which sets `stop`."""
    try:
        while not stop.is_set():
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=_GLANCE)[0] or ""
        return ""
    finally:
        process.terminate()


def run_command(
    words: Sequence[str],
    root: Path,
    shown: bool = False,
    variables: Mapping[str, str] = {},
    stop: Event | None = None,
) -> str | None:
    """Why it failed, if it did. No shell reads the words, and `python` is the one that runs us."""
    command = [sys.executable if words[0] == "python" else words[0], *words[1:]]
    try:
        done = subprocess.Popen(
            command,
            cwd=root,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=_STANDARD_ERROR if shown else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        return f"cannot run {words[0]}: {error.strerror}"
    with done:
        said = _output(done, stop or Event()).strip()[-_KEPT:]
    return f"exit status {done.returncode}{': ' * bool(said)}{said}" if done.returncode else None


def check_command(check: str, words: Sequence[str], root: Path, stop: Event) -> list[Finding]:
    start, fault = time.perf_counter(), run_command(words, root, stop=stop)
    name, seconds = shlex.join(words), time.perf_counter() - start
    return [Finding(check, name, "failed" if fault else "passed", fault or "", seconds)]


def covers(wanted: str, test: str) -> bool:
    """Whether a folder, file, class or function, as pytest names them, holds this test."""
    wanted = wanted.removeprefix("./").rstrip("/")
    return wanted in (test, ".") or test.startswith((f"{wanted}/", f"{wanted}::", f"{wanted}["))


def run_tests(
    wanted: Mapping[str, Sequence[str]], root: Path, options: Sequence[str], stop: Event
) -> list[Finding]:
    """The tests of several checks, by one run of pytest."""
    names = [*dict.fromkeys(name for own in wanted.values() for name in own)]
    files = dict.fromkeys(os.path.normpath(name.partition("::")[0]) for name in names)
    # Given a folder and a file in it, some versions of pytest leave out the folder's other files.
    outer = (file for file in files if not any(covers(x, file) for x in files if x != file))
    paths = [f"./{file}" for file in outer if os.access(root / file, os.R_OK)]
    rows: dict[str, tuple[Any, str, float]] = {}
    with work_folder() as folder:
        Path(folder, WANTED).write_text(json.dumps(names))
        (outcomes := Path(folder, OUTCOMES)).touch()
        (collected := Path(folder, COLLECTED)).write_text("{}")
        own = ["-q", "-p", "tokitai_verify.gate.pytest_plugin", "--continue-on-collection-errors"]
        command = ["python", "-m", "pytest", *own, "--rootdir=.", *options, *paths]
        fault = run_command(command, root, variables={FOLDER: folder}, stop=stop) if paths else None
        for name, outcome, cause, seconds in map(json.loads, outcomes.read_text().splitlines()):
            if name not in rows or outcome == "failed":
                rows[name] = outcome, cause.strip()[-_KEPT:], seconds
        selected = json.loads(collected.read_text())
    # pytest's status 1 is for tests that failed, and 5 for none. Any other puts all in doubt.
    explained = any(outcome == "failed" for outcome, _, _ in rows.values())
    expected = ("exit status 5", *["exit status 1"] * explained)
    broken = fault and fault.partition(":")[0] not in expected
    for name, chosen in selected.items():
        why = ("failed", "pytest did not come to it") if chosen else ("skipped", "it is deselected")
        rows.setdefault(name, (*why, 0.0))
    found = []
    for check, asked in wanted.items():
        ran: dict[str, Finding] = {}
        for name in asked:
            # A file that could not be collected speaks for each test in it.
            around = (row for test, row in rows.items() if covers(test, name))
            absent = "pytest did not come to it" if broken else "there is no such test"
            hits = {test: row for test, row in rows.items() if covers(name, test)}
            hits = hits or {name: next(around, ("failed", absent, 0.0))}
            ran |= {test: Finding(check, test, *row) for test, row in hits.items()}
        found += [ran[test] for test in sorted(ran)]
        if broken:
            found.append(Finding(check, "pytest", "failed", f"pytest did not finish: {fault}"))
    return found
