"""Whether a claim is established. Only findings count, and nothing in the claim itself."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tokitai_verify.errors import InputError
from tokitai_verify.gate.commands import covers
from tokitai_verify.gate.findings import Finding, Standing, Support
from tokitai_verify.gate.measurements import read_json
from tokitai_verify.gate.project import CITED_TESTS, MEASUREMENTS, Claim, Figure, Project

SHORTEST_DIGEST = 16


def checks_under(project: Project, claim: Claim) -> set[str]:
    """The checks whose findings it needs."""
    proofs = (name for name, check in project.checks.items() if check.kind == "proofs")
    return {
        *(name for name in claim.checks if name in project.checks),
        *(proofs if claim.theorems else ()),
        *[CITED_TESTS] * bool(claim.tests),
        *[MEASUREMENTS] * bool(claim.figures),
    }


def _together(findings: Sequence[Finding]) -> tuple[bool, str]:
    """Some passed, and none went wrong. What was skipped is no evidence."""
    for wrong in (each for each in findings if each.outcome in ("failed", "unknown")):
        return False, f"{wrong.name}: {wrong.cause}"
    counts = Counter(each.outcome for each in findings)
    if not counts["passed"]:
        return False, next((f"skipped: {each.cause}" for each in findings), "it was not run")
    return True, ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))


def _theorem(name: str, digest: str, findings: Sequence[Finding]) -> Support:
    found = [each for each in findings if each.name == name]
    for each in found:
        if each.outcome != "passed":
            return Support("theorem", name, False, each.cause)
        if len(digest) >= SHORTEST_DIGEST and each.digest.startswith(digest):
            return Support("theorem", name, True, f"digest {digest}")
    if not found:
        wrong = (f"; {each.name}: {each.cause}" for each in findings if each.outcome != "passed")
        return Support("theorem", name, False, f"no such theorem was proved{next(wrong, '')}")
    now = f"its digest is {found[0].digest[:SHORTEST_DIGEST]}"
    changed = f"its statement, or a definition under it, is not what was claimed: {now}"
    return Support("theorem", name, False, changed if digest else f"it is not yet bound: {now}")


def _numbers(held: Any, steps: Sequence[str]) -> Iterator[Any]:
    """`*` is every member. What is not there is None."""
    if not steps:
        yield held
        return
    members = dict(enumerate(held)) if isinstance(held, list) else held
    own = members.items() if isinstance(members, dict) else ()
    for member in [value for key, value in own if steps[0] in ("*", str(key))] or [None]:
        yield from _numbers(member, steps[1:])


def _figure(project: Project, figure: Figure, findings: Sequence[Finding]) -> Support:
    least, most = figure.least, figure.most
    bounds = [f"at least {least}"] * (least is not None) + [f"at most {most}"] * (most is not None)
    name = f"{figure.measurement}: {'.'.join(figure.at)} is {' and '.join(bounds)}"
    if figure.measurement not in project.measurements:
        return Support("figure", name, False, f"there is no measurement {figure.measurement}")
    (stamp,) = (each for each in findings if each.name == figure.measurement)
    if stamp.outcome != "passed":
        return Support("figure", name, False, stamp.cause)
    try:
        held = read_json(project.root / project.measurements[figure.measurement].file)
    except InputError as error:
        return Support("figure", name, False, str(error))
    numbers = [*_numbers(held, figure.at)]
    if not all(type(each) in (int, float) and -math.inf < each < math.inf for each in numbers):
        return Support("figure", name, False, "not measured: the file has no number there")
    low, high = min(numbers), max(numbers)
    met = (least is None or low >= least) and (most is None or high <= most)
    return Support("figure", name, met, f"it is {low}{f' to {high}' * (low < high)}; {stamp.cause}")


def _supports(
    project: Project, claim: Claim, findings: dict[str, list[Finding]]
) -> Iterator[Support]:
    """Those whose checks have findings."""
    proofs = [name for name, check in project.checks.items() if check.kind == "proofs"]
    if findings.keys() >= {*proofs}:
        theorems = [each for name in proofs for each in findings[name]]
        yield from (_theorem(name, digest, theorems) for name, digest in claim.theorems.items())
    for name in claim.checks:
        if name not in project.checks:
            yield Support("check", name, False, "there is no such check")
        elif name in findings:
            yield Support("check", name, *_together(findings[name]))
    if findings.keys() >= {*claim.checks}:
        passed = [each for n in claim.checks for each in findings[n] if each.outcome == "passed"]
        for fact in claim.run_time:
            count = sum(fact in each.shows for each in passed)
            said = f"in {count} of its checks' cases" if count else "none of its checks showed this"
            yield Support("run time", fact, count > 0, said)
    for name in claim.tests if CITED_TESTS in findings else ():
        own = [x for x in findings[CITED_TESTS] if covers(name, x.name) or x.name == "pytest"]
        yield Support("test", name, *_together(own))
    for figure in claim.figures if MEASUREMENTS in findings else ():
        yield _figure(project, figure, findings[MEASUREMENTS])
    if claim.of_speed and not claim.figures:
        yield Support("figure", "a measurement", False, "it is a claim of speed, and cites none")
    if not (claim.theorems or claim.checks or claim.run_time or claim.tests or claim.figures):
        yield Support("check", "any evidence", False, "the claim cites no evidence")


def standing(project: Project, claim: Claim, findings: dict[str, list[Finding]]) -> Standing | None:
    """None if some of its checks were not run, and those that were have nothing against it."""
    supports = tuple(_supports(project, claim, findings))
    if all(each.met for each in supports) and not findings.keys() >= checks_under(project, claim):
        return None
    return Standing(
        claim.name, claim.text, claim.scope, claim.assumptions, claim.non_claims, supports
    )
