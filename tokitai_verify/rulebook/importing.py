"""Proofs that come back for exported goals. One that binds is kept beside its rule.

Nothing in an export is believed. Each statement comes from the rule again, and a kept file is
bound anew whenever its rule is judged.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from typing import Any

from tokitai_verify.errors import InputError, UnprovedError
from tokitai_verify.provers import lean_goals
from tokitai_verify.rulebook.exporting import OpenGoal, read_list, versioned
from tokitai_verify.rulebook.proof_files import MAX_BYTES, keep_proof, read_limited

Proofs = Path | Mapping[str, str]
"""An export that was edited, or the tactics for some of its theorems."""


@dataclass(frozen=True)
class Returned:
    theorem: str
    goal: OpenGoal | None
    kept: Path | None = None
    fault: str | None = None


def _tactics(path: Path, name: str, given: object) -> str:
    steps: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(step, str) for step in steps):
        raise InputError(f"{path}: the proof of {name} must be a string, or a list of them")
    return "\n".join(dedent(step.replace("\r\n", "\n")).strip("\n") for step in steps)


def proofs_at(path: Path) -> Proofs:
    if os.path.isdir(path):  # noqa: PTH112 (it never raises)
        read_list(path)
        return path
    if not isinstance(proofs := versioned(path, MAX_BYTES).get("proofs"), dict):
        raise InputError(f'{path} must have "proofs": an object from theorems to their tactics')
    return {name: _tactics(path, name, given) for name, given in proofs.items()}


def _bound(goal: OpenGoal, source: bytes, fault: str | None = None) -> Returned:
    try:
        fault = fault or lean_goals.by_file([goal.statement], source)[goal.statement]
    except UnprovedError as error:
        fault = str(error)
    return Returned(goal.name, goal, None if fault else keep_proof(goal.rule, source), fault)


def _from_export(folder: Path, goals: Sequence[OpenGoal]) -> list[Returned]:
    files = {goal: folder / goal.file for goal in goals}
    sources = {goal: read_limited(file) for goal, file in files.items() if os.path.isfile(file)}  # noqa: PTH113
    return [_bound(goal, text) for goal, text in sources.items() if text != goal.source().encode()]


def _from_tactics(tactics: Mapping[str, str], goals: Sequence[OpenGoal]) -> list[Returned]:
    tried = [goal for goal in goals if goal.name in tactics]
    sources = [goal.source(tactics[goal.name]).encode(errors="replace") for goal in tried]
    faults = lean_goals.beyond_tactics(sources) if sources else []
    stray = sorted(tactics.keys() - {goal.name for goal in tried})
    return [
        *map(_bound, tried, sources, faults),
        *(Returned(name, None, fault="it is not an open goal of these rules") for name in stray),
    ]


def take(proofs: Proofs, goals: Sequence[OpenGoal]) -> list[Returned]:
    return _from_export(proofs, goals) if isinstance(proofs, Path) else _from_tactics(proofs, goals)
