"""A check of rewrite rules."""

from dataclasses import replace

from tokitai_verify.gate.cases import as_expected, files_of, kept
from tokitai_verify.gate.findings import Finding, Outcome
from tokitai_verify.gate.project import Check, Project
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.rulebook.files import judged_files, rules_in
from tokitai_verify.rulebook.verdicts import RuleVerdict

_OUTCOMES: dict[str, Outcome] = {"proved": "passed", "refuted": "failed", "unknown": "unknown"}


def _finding(check: Check, name: str, verdict: RuleVerdict) -> Finding:
    outcome, claimed = _OUTCOMES[verdict.verdict], [verdict.domains[d] for d in verdict.holds]
    shows = tuple(f"proved in {domain}" for domain in verdict.holds if outcome == "passed")
    said = f"proved in {', '.join(verdict.holds)}" if outcome == "passed" else str(verdict)
    found = Finding(check.name, name, outcome, said, round(verdict.seconds, 3), shows=shows)
    return as_expected(check, name, found, any(each.counterexample for each in claimed))


def _name(file: str, rule: str) -> str:
    return file if ".py:" in file else f"{file}:{rule}"


def check_rules(project: Project, check: Check, effort: Effort) -> list[Finding]:
    files = [*dict.fromkeys(files_of(project, check))]
    held = {file: [_name(file, r.name) for r in rules_in(project.root / file)] for file in files}
    wanted = set(kept(project, check, [name for names in held.values() for name in names]))
    asked: list[str] = []
    for file, names in held.items():
        asked += [file] if wanted >= {*names} else [name for name in names if name in wanted]
    paths = [project.root / each for each in asked]
    judged = judged_files(paths, None, replace(effort, timeout=check.timeout))
    return [
        _finding(check, _name(file, rule.name), verdict)
        for file, own in zip(asked, judged, strict=True)
        for rule, verdict in own
    ]
