"""A gate's report as text, JSON, Markdown and JUnit XML."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from textwrap import fill, indent
from typing import get_args
from xml.etree import ElementTree

from tokitai_verify.gate.findings import Finding, GateReport, Outcome, Standing
from tokitai_verify.storage import write_files

JSON, MARKDOWN, JUNIT = FILES = ("gate.json", "gate.md", "gate.xml")
_OUTCOMES = get_args(Outcome)
_WORDS = {"proved": "passed", "refuted": "FAILED", "unknown": "UNDECIDED"}
_TAGS = {"failed": "failure", "unknown": "error", "skipped": "skipped"}


def _by_check(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    found: dict[str, list[Finding]] = {}
    for each in findings:
        found.setdefault(each.check, []).append(each)
    return found


def _counted(findings: Iterable[Finding]) -> str:
    counts = Counter(each.outcome for each in findings)
    return ", ".join(f"{counts[word]} {word}" for word in _OUTCOMES if counts[word])


def _misses(report: GateReport) -> list[Finding]:
    return [each for each in report.findings if each.outcome in ("failed", "unknown")]


def _word(claim: Standing) -> str:
    return "established" if claim.established else "NOT ESTABLISHED"


def _tally(claims: Sequence[Standing]) -> str:
    return f"{sum(claim.established for claim in claims)} of {len(claims)} claims are established"


def _head(report: GateReport) -> str:
    cases = _counted(report.findings)
    scope = f"only {', '.join(report.only)}" if report.only else "full" * report.full
    return f"gate {_WORDS[report.verdict]}{f' ({scope})' * bool(scope)}: {cases or 'no cases'}" + (
        f"; {_tally(report.claims)}" * bool(report.claims)
    )


def claims_text(claims: Sequence[Standing], whole: bool) -> str:
    """With all their evidence and limits, or else just what is wrong."""
    lines = []
    for claim in claims:
        lines += [
            f"{_word(claim)}: {claim.name}",
            fill(claim.text, 100, initial_indent="  ", subsequent_indent="  "),
        ]
        rows = [
            ("ok" if each.met else "MISSING", f"{each.kind} {each.name}: {each.detail}")
            for each in claim.supports
            if whole or not each.met
        ]
        if whole:
            rows += [("scope", claim.scope)] * bool(claim.scope)
            rows += [("assumes", each) for each in claim.assumptions]
            rows += [("not claimed", each) for each in claim.non_claims]
        lines += (f"  {label:<12} {indent(said, ' ' * 15).lstrip()}" for label, said in rows)
    return "\n".join([*lines, _tally(claims)])


def gate_text(report: GateReport) -> str:
    checks, lines = _by_check(report.findings), []
    for name, own in checks.items():
        lines.append(f"  {name:<{max(map(len, checks))}}  {_counted(own)}")
    for each in _misses(report):
        lines += [f"{each.outcome.upper()}: {each.check}: {each.name}", indent(each.cause, "  ")]
    if wanting := [claim for claim in report.claims if not claim.established]:
        lines += claims_text(wanting, whole=False).splitlines()[:-1]
    return "\n".join([*lines, f"{_head(report)}; {report.seconds:.0f} s"])


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _cell(text: object) -> str:
    """Markdown that shows as this very text, on one line."""
    return re.sub(r"[\\`*_\[\]<>|&~#!$]", r"\\\g<0>", " ".join(_printable(str(text)).split()))


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield from ("", f"| {' | '.join(head)} |", "|---" * len(head) + "|")
    yield from (f"| {' | '.join(map(_cell, row))} |" for row in rows)


def markdown(report: GateReport) -> str:
    machine = "; ".join(f"{name}: {value}" for name, value in report.machine.items())
    lines = [f"# {_cell(report.project)}: {_cell(_head(report))}", ""]
    lines += [_cell(f"{report.date}, {report.seconds:.0f} s, tree {report.tree[:16]}. {machine}.")]
    if misses := _misses(report):
        rows = ((each.check, each.name, each.outcome, each.cause) for each in misses)
        lines += ["", "## Misses", *_table(("Check", "Case", "Outcome", "Cause"), rows)]
    counted = (
        (name, *(sum(each.outcome == word for each in own) for word in _OUTCOMES))
        for name, own in _by_check(report.findings).items()
    )
    lines += ["", "## Checks", *_table(("Check", *map(str.title, _OUTCOMES)), counted)]
    lines += ["", "## Claims"] * bool(report.claims)
    for claim in report.claims:
        lines += ["", f"### {_cell(claim.name)}: {_word(claim)}", "", _cell(claim.text)]
        supports = ((s.kind, s.name, "yes" if s.met else "NO", s.detail) for s in claim.supports)
        lines += [*_table(("Evidence", "Name", "Met", "Found"), supports), ""]
        lines += [f"- Scope: {_cell(claim.scope)}"] * bool(claim.scope)
        lines += [f"- Assumes: {_cell(each)}" for each in claim.assumptions]
        lines += [f"- Not claimed: {_cell(each)}" for each in claim.non_claims]
    return "\n".join(lines) + "\n"


def _as_case(claim: Standing) -> Finding:
    unmet = (f"{each.kind} {each.name}: {each.detail}" for each in claim.supports if not each.met)
    return Finding(
        "claims", claim.name, "passed" if claim.established else "failed", "\n".join(unmet)
    )


def junit(report: GateReport) -> str:
    def element(parent: ElementTree.Element, tag: str, **own: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {k: _printable(str(v)) for k, v in own.items()})

    root = ElementTree.Element("testsuites", name=_printable(report.project))
    for check, cases in _by_check([*report.findings, *map(_as_case, report.claims)]).items():
        counts = Counter(each.outcome for each in cases)
        totals = {"failures": counts["failed"], "errors": counts["unknown"]}
        seconds = f"{sum(each.seconds for each in cases):.3f}"
        suite = element(
            root,
            "testsuite",
            name=check,
            tests=len(cases),
            skipped=counts["skipped"],
            time=seconds,
            **totals,
        )
        for each in cases:
            case = element(
                suite, "testcase", classname=check, name=each.name, time=f"{each.seconds:.3f}"
            )
            if each.outcome in _TAGS:
                said = element(case, _TAGS[each.outcome], message=each.cause.partition("\n")[0])
                said.text = _printable(each.cause)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def write_report(report: GateReport, folder: Path) -> None:
    facts = json.dumps(report.facts(), indent=1) + "\n"
    write_files(folder, {JSON: facts, MARKDOWN: markdown(report), JUNIT: junit(report)})
