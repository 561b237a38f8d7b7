"""A run of the gate: every check from an empty cache, and then the claims."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.errors import InputError
from tokitai_verify.gate import cases
from tokitai_verify.gate.claims import checks_under, standing
from tokitai_verify.gate.commands import check_command, run_tests
from tokitai_verify.gate.findings import Finding, GateReport, read_report
from tokitai_verify.gate.library import audit_library
from tokitai_verify.gate.machine import machine, now, tree_digest
from tokitai_verify.gate.measurements import audit_measurements, measure
from tokitai_verify.gate.project import (
    CITED_TESTS,
    MEASUREMENTS,
    SECOND_OPINION,
    Check,
    Claim,
    Project,
)
from tokitai_verify.gate.rules import check_rules
from tokitai_verify.gate.writing import FILES, JSON
from tokitai_verify.provers import lean_install, second_opinion
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.provers.pool import empty_cache, spread

_WITH_CASES = ("kernels", "programs", "equiv", "plans")
Findings = dict[str, list[Finding]]


def check_names(project: Project) -> list[str]:
    tests = any(claim.tests for claim in project.claims.values())
    return [*project.checks, *[CITED_TESTS] * tests, *[MEASUREMENTS] * bool(project.measurements)]


def _guarded(project: Project, check: str, work: Callable[[], list[Finding]]) -> list[Finding]:
    """A check that cannot be made has not passed, and the others go on."""
    try:
        return work()
    except Exception as error:
        cause = cases.cause_of(error, project.root)
        return [Finding(check, "the check itself", cases.outcome_of(error), cause)]


def _proofs(project: Project, check: Check) -> list[Finding]:
    folders = (project.root / each for each in cases.files_of(project, check))
    audit = partial(audit_library, check.name, ours=check.release_record)
    return [each for folder in folders for each in audit(folder)]


def _tests(project: Project, checks: Sequence[Check], cited: bool, stop: Event) -> list[Finding]:
    wanted = {check.name: check.items for check in checks if check.kind == "tests"}
    if cited:
        wanted[CITED_TESTS] = tuple(name for c in project.claims.values() for name in c.tests)
    return run_tests(wanted, project.root, project.pytest, stop) if wanted else []


def _cases(project: Project, checks: Sequence[Check], effort: Effort) -> list[Finding]:
    listed: list[cases.Case] = []

    def list_them(check: Check) -> list[Finding]:
        listed.extend(cases.cases_of(project, check))
        return []

    found = [x for c in checks for x in _guarded(project, c.name, partial(list_them, c))]
    return found + (spread(cases.judge, listed, effort, "gating") if listed else [])


def _remeasured(project: Project, check: Check, name: str) -> list[Finding]:
    stamp = measure(project, project.measurements[name])
    return [Finding(check.name, name, "passed", seconds=stamp["seconds"])]


def _second_opinion(heard: Collection[Obligation], effort: Effort) -> list[Finding]:
    """No answer is not agreement, and is shown as skipped."""
    opinions, check = second_opinion.opinions(heard, effort), SECOND_OPINION
    found = [
        Finding(check, f"[{each.kind}] {each.claim}", "failed", f"cvc5 disagrees: {each.detail}")
        for each in opinions
        if each.outcome == "disagreed"
    ]
    counts = Counter((each.kind, each.outcome) for each in opinions)
    for (kind, outcome), count in sorted(counts.items()):
        name = f"{count} {kind} queries: {outcome}"
        if outcome != "disagreed":
            found.append(Finding(check, name, "passed" if outcome == "agreed" else "skipped"))
    return found


def _findings(project: Project, names: Sequence[str], effort: Effort) -> Iterator[Finding]:
    checks = [project.checks[name] for name in names if name in project.checks]

    def of(*kinds: str) -> list[Check]:
        return [check for check in checks if check.kind in kinds]

    if checks or CITED_TESTS in names:
        lean_install.ensure()  # into the user's cache, and not into the one that is thrown away
    heard: dict[str, Obligation] = {}
    stop = Event()
    asking = replace(effort, transcript=heard if SECOND_OPINION in names else None)
    # Lean, pytest and commands are other processes. They fill the gaps that the pool leaves.
    with empty_cache(), ThreadPoolExecutor(2) as beside:
        others = [beside.submit(_tests, project, checks, CITED_TESTS in names, stop)]
        for check in of("proofs"):
            work = partial(_proofs, project, check)
            others.append(beside.submit(_guarded, project, check.name, work))
        others += (
            beside.submit(check_command, c.name, c.items, project.root, stop) for c in of("run")
        )
        try:
            for check in of("rules"):
                yield from _guarded(
                    project, check.name, partial(check_rules, project, check, asking)
                )
            yield from _cases(project, of(*_WITH_CASES), asking)
            effort.progress("waiting for tests, Lean and commands", 0, 0)
            yield from (each for other in others for each in other.result())
        finally:
            stop.set()
            beside.shutdown(cancel_futures=True)
        if heard:
            work = partial(_second_opinion, heard.values(), effort)
            yield from _guarded(project, SECOND_OPINION, work)
        for check in of("measure"):
            for name in check.items:
                effort.progress(f"measuring {name}", 0, 0)
                yield from _guarded(project, check.name, partial(_remeasured, project, check, name))
    if MEASUREMENTS in names:
        yield from audit_measurements(project)


def _by_check(project: Project, names: Sequence[str], effort: Effort) -> Findings:
    found: Findings = {name: [] for name in names}
    for finding in _findings(project, names, effort):
        found[finding.check].append(finding)
    if not found.get(SECOND_OPINION, True):  # z3 was asked nothing
        del found[SECOND_OPINION]
    for name, own in found.items():
        if name != MEASUREMENTS and all(each.outcome == "skipped" for each in own):
            own.append(Finding(name, "the check itself", "failed", "nothing in it was checked"))
    return found


def run_gate(
    project: Project, out: Path, effort: Effort, full: bool, only: Sequence[str]
) -> GateReport:
    start, names = time.perf_counter(), check_names(project)
    for name in (name for name in only if name not in names):
        raise InputError(f"there is no check {name}; there are {', '.join(names)}")
    waiting = [name for name, c in project.checks.items() if c.full and not (full or only)]
    names = [name for name in names if name in (only or names) and name not in waiting]
    if full:
        second_opinion.name()  # without cvc5 it stops here, and not after all the rest
    tree = tree_digest(project, [out / name for name in FILES])
    found = _by_check(project, names + [SECOND_OPINION] * full, effort)
    found |= {
        n: [Finding(n, "the check itself", "skipped", "it runs with --full")] for n in waiting
    }
    if not only:
        found.setdefault(MEASUREMENTS, [])
    claims = (standing(project, claim, found) for claim in project.claims.values())
    findings = tuple(each for own in found.values() for each in own)
    seconds, judged = round(time.perf_counter() - start, 1), tuple(filter(None, claims))
    return GateReport(
        project.name, tree, full, now(), seconds, machine(), findings, judged, (*only,)
    )


def evidence_for(
    project: Project, claims: Sequence[Claim], out: Path, effort: Effort
) -> tuple[Findings, str | None]:
    """What the gate last found, and when, if no file has changed since. The rest is found now."""
    needed = {name for claim in claims for name in checks_under(project, claim)}
    found: Findings = {}
    date = None
    with suppress(InputError):
        report = read_report(out / JSON)
        tree = tree_digest(project, [out / name for name in FILES])
        if (report.tree, report.machine) == (tree, machine()):
            # A prover that gave no answer is asked again.
            served = needed - {each.check for each in report.findings if each.outcome == "unknown"}
            for finding in (each for each in report.findings if each.check in served):
                found.setdefault(finding.check, []).append(finding)
            date = report.date if found else None
    missing = [name for name in check_names(project) if name in needed and name not in found]
    found |= _by_check(project, missing, effort) if missing else {}
    return {MEASUREMENTS: []} | found, date
