"""`tokitai-prove rule`."""

import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import Json
from tokitai_verify.cli.console import Facts, Progress, printable, report
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.programs import defined_in, file_and_name
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.rulebook.checking import RULE_TIMEOUT, chosen_domains, judged
from tokitai_verify.rulebook.language import Rule
from tokitai_verify.rulebook.proof_files import leave_goals, open_goals
from tokitai_verify.rulebook.verdicts import RuleVerdict

_STATUS = {"refuted": 1, "unknown": 3, "proved": 0}
"""The first that any rule has is the file's."""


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


def _lean_advice(rule: Rule, verdict: RuleVerdict) -> str:
    if not (goals := open_goals(verdict)):
        return ""
    try:
        if path := leave_goals(rule, verdict):
            return f"\n  the open goals are now in {path}: prove them there, and run this again"
    except InputError as error:
        return f"\n  {error}; it should prove:\n\n{goals}"
    return f"\n  {rule._proof_file} is left as it is; it has yet to prove:\n\n{goals}"


def judged_file(file: str, domains: str | None, timeout: float, progress: Progress) -> Facts:
    chosen, rules = chosen_domains(domains), rules_in(file)
    verdicts = judged(rules, chosen, Effort(timeout, progress=progress))
    texts, facts = [], []
    for rule, verdict in zip(rules, verdicts, strict=True):
        texts.append(f"{verdict}{(advice := _lean_advice(rule, verdict))}\n")
        facts.append(verdict._facts() | {"lean_file": str(rule._proof_file) if advice else None})
    counts = Counter(verdict.verdict for verdict in verdicts)
    overall = next(word for word in _STATUS if counts[word])
    if len(rules) > 1:
        texts.append(", ".join(f"{n} {word}" for word, n in sorted(counts.items())) + "\n")
    text = printable("".join(texts), sys.stdout)
    return {"verdict": overall, "status": _STATUS[overall], "rules": facts, "text": text}


def rule(
    file: Annotated[str, typer.Argument(metavar="FILE.py[:name]")],
    domains: Annotated[
        str | None,
        typer.Option(help="Claim the rules in just these, such as 'integers reals f32 ring'."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(help="The limit on the search for each proof, in seconds.")
    ] = RULE_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Prove or refute the rewrite rules in a file, in each domain."""
    return report(partial(judged_file, file, domains, timeout), as_json)
