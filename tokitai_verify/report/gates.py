"""The page of a run of the gate. Verdicts are computed again from the findings and supports."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from tokitai_verify.display.markup import clipped, counted, duration
from tokitai_verify.gate.findings import Finding, GateReport, Outcome
from tokitai_verify.report.page import Head, page

_ORDER: tuple[Outcome, ...] = ("failed", "unknown", "skipped", "passed")
_NAMED = 5
_WORDS = {"proved": "passed", "refuted": "failed", "unknown": "unknown"}
"""Much of the gate is tests, so its page does not call it proved."""


@dataclass(frozen=True)
class Check:
    name: str
    findings: Sequence[tuple[str, Finding]]
    """Each with its anchor, the failures first."""

    @property
    def counts(self) -> dict[str, int]:
        return Counter(finding.outcome for _, finding in self.findings)

    @property
    def worst(self) -> int:
        return _ORDER.index(self.findings[0][1].outcome)

    @property
    def seconds(self) -> float:
        return sum(finding.seconds for _, finding in self.findings)


def _checks(findings: Sequence[Finding]) -> list[Check]:
    by_check = defaultdict(list)
    for number, finding in enumerate(findings):
        by_check[finding.check].append((f"f{number}", finding))
    checks = (
        Check(name, sorted(own, key=lambda each: _ORDER.index(each[1].outcome)))
        for name, own in by_check.items()
    )
    return sorted(checks, key=lambda check: min(check.worst, _ORDER.index("skipped")))


def _anchors(checks: Sequence[Check]) -> dict[tuple[str, str], str]:
    """Where a support leads, by its kind and name. A test with cases leads to its worst."""
    found = {("check", check.name): f"g{number}" for number, check in enumerate(checks)}
    for anchor, finding in (each for check in checks for each in check.findings):
        found.setdefault(("theorem" if finding.digest else "test", finding.name), anchor)
        found.setdefault(("test", finding.name.partition("[")[0]), anchor)
    return found


def _summary(report: GateReport) -> str:
    established = sum(claim.established for claim in report.claims)
    passed = sum(finding.outcome == "passed" for finding in report.findings)
    claims = f"{established} of {counted(len(report.claims), 'claim')} established, and "
    findings = f"{passed:,} of {counted(len(report.findings), 'finding')} passed"
    return claims * bool(report.claims) + findings + ", in a partial run" * bool(report.only)


def _misses(report: GateReport) -> str:
    """The first few. The findings have them all, in full."""
    missed = [each for each in report.findings if each.outcome in ("failed", "unknown")]
    lines = [f"{x.check}: {x.name}: {clipped(' '.join(x.cause.split()), 160)}" for x in missed]
    return "\n".join(lines[:_NAMED] + [f"and {len(lines) - _NAMED:,} more"] * (len(lines) > _NAMED))


def gate_summary(report: GateReport) -> str:
    return f"{_WORDS[report.verdict]}: {_summary(report)}"


def gate_page(report: GateReport) -> str:
    claims = sorted(enumerate(report.claims, 1), key=lambda each: each[1].established)
    matrix: dict[tuple[str, str], dict[int, bool]] = defaultdict(dict)
    for kind, (number, claim) in product(("check", "test"), enumerate(report.claims, 1)):
        for support in (support for support in claim.supports if support.kind == kind):
            matrix[kind, support.name][number] = support.met
    checks = _checks(report.findings)
    counts = Counter(finding.outcome for finding in report.findings)
    bounds: dict[str, Sequence[str]] = {
        "Findings": [f"{counts[outcome]:,} {outcome}" for outcome in _ORDER if outcome in counts],
        "Run": [
            "With --full" if report.full else "Without --full",
            f"{report.date}, in {duration(report.seconds)}",
        ],
        "Only these checks": report.only,
        "Machine": [f"{name}: {value}" for name, value in report.machine.items()],
    }
    return page(
        "gate.html",
        Head(
            f"The gate of {report.project}",
            _WORDS[report.verdict],
            _summary(report),
            bounds,
            cause=_misses(report),
        ),
        claims=claims,
        columns=[*enumerate(report.claims, 1)],
        matrix=matrix,
        checks=checks,
        anchors=_anchors(checks),
        digests={"What was checked": report.tree},
    )
