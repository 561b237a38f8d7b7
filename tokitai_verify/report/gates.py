"""The page of a run of the gate. Verdicts are computed again from the findings and supports."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tokitai_verify.display.markup import counted, duration
from tokitai_verify.gate.findings import Finding, GateReport, Outcome
from tokitai_verify.report.page import Head, page

_ORDER: tuple[Outcome, ...] = ("failed", "unknown", "skipped", "passed")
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


def gate_summary(report: GateReport) -> str:
    established = sum(claim.established for claim in report.claims)
    passed = sum(finding.outcome == "passed" for finding in report.findings)
    claims = f"{established} of {counted(len(report.claims), 'claim')} established, and "
    findings = f"{passed:,} of {counted(len(report.findings), 'finding')} passed"
    return claims * bool(report.claims) + findings


def gate_page(report: GateReport) -> str:
    claims = sorted(enumerate(report.claims, 1), key=lambda each: each[1].established)
    matrix: dict[str, dict[int, bool]] = defaultdict(dict)
    for number, claim in enumerate(report.claims, 1):
        for support in claim.supports:
            if support.kind == "test":
                matrix[support.name][number] = support.met
    counts = Counter(finding.outcome for finding in report.findings)
    bounds = {
        "Findings": [f"{counts[outcome]:,} {outcome}" for outcome in _ORDER if outcome in counts],
        "Run": [
            "With --full" if report.full else "Without --full",
            f"{report.date}, in {duration(report.seconds)}",
        ],
        "Machine": [f"{name}: {value}" for name, value in report.machine.items()],
    }
    return page(
        "gate.html",
        Head(f"The gate of {report.project}", _WORDS[report.verdict], gate_summary(report), bounds),
        claims=claims,
        columns=[*enumerate(report.claims, 1)],
        matrix=dict(sorted(matrix.items())),
        checks=_checks(report.findings),
        anchors={each.name: f"f{number}" for number, each in enumerate(report.findings)},
        digests={"What was checked": report.tree},
    )
