"""The kernels, programs, pairs and saved plans of a check: listing them, and judging one."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from tokitai_verify.compiling import built, proved
from tokitai_verify.equivalence.verdict import decided
from tokitai_verify.errors import (
    InputError,
    RefutedError,
    TokitaiError,
    ToolchainError,
    UnprovedError,
)
from tokitai_verify.frontend.programs import file_and_name
from tokitai_verify.frontend.tracer import Program
from tokitai_verify.gate.findings import Finding, Outcome
from tokitai_verify.gate.ledgers import audit_plan
from tokitai_verify.gate.loading import held_by, program_at
from tokitai_verify.gate.project import Check, Project
from tokitai_verify.handwritten.language import Handwritten
from tokitai_verify.ledger import DISCHARGING, Entry
from tokitai_verify.plan import Options, Plan
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.runtime.gpu.device import open_gpu

_CLASSES = {"kernels": Handwritten, "programs": Program}


@dataclass(frozen=True)
class Case:
    check: Check
    root: Path
    subjects: tuple[str, ...]
    """As a command would name them: one, or A and B."""
    target: str | None = None
    numerics: str = "real"

    @property
    def name(self) -> str:
        ways = [self.target] * (len(self.check.targets) > 1)
        ways += [self.numerics] * (len(self.check.numerics) > 1)
        return " and ".join(self.subjects) + f" ({', '.join(map(str, ways))})" * bool(ways)


def is_named(subject: str, name: str) -> bool:
    """A case goes by its whole name, its file, or what follows `file.py:`."""
    return name in (subject, *subject.rpartition(".py:")[2:], subject.rpartition(":")[0])


def files_of(project: Project, check: Check) -> Iterator[str]:
    """Each may end in `:name`."""
    left_out = {Path(file) for pattern in check.left_out for file in project.matches(pattern)}
    for item in check.items:
        stem, mark, name = item.rpartition(".py:")
        if not (files := project.matches(f"{stem}.py" if mark else item)):
            raise InputError(f"no file matches {item}")
        yield from (x + f":{name}" * bool(mark) for x in files if Path(x) not in left_out)


def _subjects(project: Project, check: Check) -> Iterator[str]:
    for file in files_of(project, check):
        path, name = file_and_name(project.root / file)
        if check.kind == "plans" or (check.kind == "programs" and path.suffix.lower() != ".py"):
            yield file
            continue
        if path.suffix.lower() != ".py":
            raise InputError(f"{file} is not a Python file, so it holds no kernels")
        if not (held := held_by(path, _CLASSES[check.kind])) or (name and name not in held):
            raise InputError(
                f"{file} is not there: the file's {check.kind} are {[*held] or 'none'}"
            )
        yield from [file] if name else (f"{file}:{each}" for each in held)


def kept(project: Project, check: Check, subjects: Sequence[str]) -> list[str]:
    """Without those that it excepts. An exception or a cause that names no case is a slip."""
    for name in (n for n in check.left_out if not project.matches(n)):
        if not any(is_named(each, name) for each in subjects):
            raise InputError(f"except names {name}, which is no file, and no case of this check")
    found = [each for each in subjects if not any(is_named(each, x) for x in check.left_out)]
    for name in (n for n in check.causes if not any(is_named(each, n) for each in found)):
        raise InputError(f"causes names {name}, which is no case of this check")
    return [*dict.fromkeys(found)]


def cases_of(project: Project, check: Check) -> list[Case]:
    groups: list[tuple[str, ...]]
    if check.kind == "equiv":
        kept(project, check, check.items[1::2])
        groups = [*zip(check.items[::2], check.items[1::2], strict=True)]
    else:
        groups = [(each,) for each in kept(project, check, [*_subjects(project, check)])]
    ways = product(groups, check.targets or [None], check.numerics)
    return [Case(check, project.root, *way) for way in ways]


def outcome_of(error: Exception) -> Outcome:
    return "unknown" if isinstance(error, UnprovedError | ToolchainError) else "failed"


def cause_of(error: Exception, root: Path) -> str:
    said = str(error) if isinstance(error, TokitaiError) else f"internal error: {error!r}"
    return said.replace(f"{root}/", "")


def as_expected(check: Check, subject: str, found: Finding, refuted: bool) -> Finding:
    """A case that must fail passes only by being refuted, and for the cause that is given."""
    if not check.must_fail:
        return found
    if found.outcome == "passed":
        return replace(found, outcome="failed", cause="it must fail, but is proved", shows=())
    if not refuted:
        return replace(found, cause=f"it must be refuted, but is not: {found.cause}")
    for name, words in check.causes.items():
        if is_named(subject, name) and words not in found.cause:
            return replace(found, cause=f"it is refuted, but not for {words!r}: {found.cause}")
    return replace(found, outcome="passed", shows=("refuted",))


def _discharged(entries: Sequence[Entry]) -> set[str]:
    return {f"{each.level} {each.kind}" for each in entries if each.level in DISCHARGING}


def _tried(plan: Plan) -> tuple[str, set[str]]:
    """Run a seeded corpus beside the reference, and test the laws of the domains."""
    if device := plan.ledger.device:
        try:
            open_gpu(device)
        except ToolchainError:
            return f"not run, for there is no {device} device", set()
    *runs, last = built(plan).ledger.runs
    agreements = [run["cross_check"] for run in runs]
    compared = sum(each["compared"] for each in agreements)
    shows = {
        f"ran on {device or 'cpu'}": True,
        "agreed with the reference": compared > 0,
        "agreed bit for bit": compared > 0 and all(each["bitwise"] for each in agreements),
        "tested laws": last["research"]["laws"] > 0,
    }
    said = f"{len(runs)} runs, in which {compared} elements were compared with the reference"
    return said, {fact for fact, seen in shows.items() if seen}


def _compiled(case: Case, effort: Effort) -> tuple[str, set[str]]:
    check, (subject,) = case.check, case.subjects
    path, name = file_and_name(case.root / subject)
    runs = check.cross_check and not check.must_fail
    mode = "research" if runs else "fast"
    options = Options(case.target or "cpu", case.numerics, mode=mode, effort=effort)
    program = held_by(path, _CLASSES[check.kind])[name] if name else path
    plan = proved(program, options, keep_target=case.target is None)
    if not (ledger := plan.ledger).entries:
        raise UnprovedError(f"it proves {ledger.claim}")
    said, shows = _tried(plan) if runs else ("not run", set[str]())
    shows |= {f"proved for {ledger.device or 'cpu'}", *_discharged(ledger.entries)}
    return f"{len(ledger.entries)} obligations; {said}", shows


def _compared(case: Case, effort: Effort) -> tuple[str, set[str]]:
    a, b = (program_at(case.root / each) for each in case.subjects)
    found = decided(a, b, case.numerics, case.check.ranges, effort)
    if not found:
        raise (RefutedError if found.counterexample else UnprovedError)(str(found))
    return found.claim, _discharged(found.entries)


def judge(case: Case, effort: Effort) -> Finding:
    check, start, refuted = case.check, time.perf_counter(), False
    effort = replace(effort, timeout=check.timeout)
    try:
        if check.kind == "plans":
            path, keys = case.root / case.subjects[0], [case.root / key for key in check.trust]
            return replace(audit_plan(check.name, path, trust=keys, effort=effort), name=case.name)
        said, shows = (_compared if check.kind == "equiv" else _compiled)(case, effort)
        found = Finding(check.name, case.name, "passed", said, shows=tuple(sorted(shows)))
    except Exception as error:  # one case's crash must not hide the others' verdicts
        refuted = isinstance(error, RefutedError)
        found = Finding(check.name, case.name, outcome_of(error), cause_of(error, case.root))
    found = replace(found, seconds=round(time.perf_counter() - start, 3))
    return as_expected(check, case.subjects[-1], found, refuted)
