"""The rules in files, judged on a pool of workers.

A rule holds a function, and cannot be sent. So a worker runs the file again.
"""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.programs import defined_in, file_and_name
from tokitai_verify.provers.discharge import Effort, cores
from tokitai_verify.provers.pool import spread
from tokitai_verify.rulebook.checking import judged
from tokitai_verify.rulebook.language import Rule
from tokitai_verify.rulebook.verdicts import RuleVerdict

_FEWEST, _MOST = 2, 8
"""Rules in a batch. They share Lean's start, which takes longer than most proofs."""
_BATCHES_EACH = 4
"""With this many for each worker, none waits long for the last."""


def rules_in(file: str | Path) -> list[Rule]:
    """Those that its names hold, alone or in a list."""
    path, name = file_and_name(Path(file))
    if path.suffix.lower() != ".py":
        raise InputError(f"{path} is not a file of rules: give a file.py[:name]")
    found: dict[Rule, set[str]] = {}
    for key, value in defined_in(path).items():
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, Rule):
                found.setdefault(each, {each.name}).add(key)
    if not found:
        raise InputError(f"{path} defines no @tv.rule")
    if not (chosen := [rule for rule, names in found.items() if not name or name in names]):
        raise InputError(f"{path} has no rule {name}; it has {', '.join(r.name for r in found)}")
    return chosen


@dataclass(frozen=True)
class _Batch:
    file: Path
    names: tuple[str, ...]
    """Of all the file's rules."""
    part: slice
    domains: Sequence[str] | None


def _judged_batch(batch: _Batch, effort: Effort) -> list[RuleVerdict]:
    with redirect_stderr(io.StringIO()):  # what the file prints has been shown once
        rules = rules_in(batch.file)
    if tuple(rule.name for rule in rules) != batch.names:
        raise InputError(f"{batch.file} defines other rules each time that it is run")
    return judged(rules[batch.part], batch.domains, effort)


def judged_files(
    files: Sequence[str | Path], domains: Sequence[str] | None, effort: Effort
) -> list[list[tuple[Rule, RuleVerdict]]]:
    """For each `file.py[:name]`, its rules with their verdicts."""
    found = [rules_in(file) for file in files]
    total = sum(map(len, found))
    size = min(max(total // (_BATCHES_EACH * (effort.workers or cores())), _FEWEST), _MOST)
    batches = [
        _Batch(Path(file), tuple(rule.name for rule in rules), slice(start, start + size), domains)
        for file, rules in zip(files, found, strict=True)
        for start in range(0, len(rules), size)
    ]

    def in_rules(stage: str, done: int, batches: int) -> None:
        effort.progress(stage, done * total // max(batches, 1), total)

    judging = replace(effort, progress=in_rules)
    verdicts = chain.from_iterable(spread(_judged_batch, batches, judging, "judging"))
    return [[(rule, next(verdicts)) for rule in rules] for rules in found]
