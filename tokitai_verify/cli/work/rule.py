"""Finding the rules in a file, and judging them."""

import sys
from collections import Counter

from tokitai_verify.cli.console import Facts, printable
from tokitai_verify.errors import InputError
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.rulebook.checking import chosen_domains
from tokitai_verify.rulebook.files import judged_files
from tokitai_verify.rulebook.language import Rule
from tokitai_verify.rulebook.proof_files import leave_goals, open_goals
from tokitai_verify.rulebook.verdicts import RuleVerdict

_STATUS = {"refuted": 1, "unknown": 3, "proved": 0}
"""The first that any rule has is the file's."""


def _lean_advice(rule: Rule, verdict: RuleVerdict) -> str:
    if not (goals := open_goals(verdict)):
        return ""
    try:
        if path := leave_goals(rule, verdict):
            return f"\n  the open goals are now in {path}: prove them there, and run this again"
    except InputError as error:
        return f"\n  {error}; it should prove:\n\n{goals}"
    return f"\n  {rule._proof_file} is left as it is; it has yet to prove:\n\n{goals}"


def judged_file(file: str, domains: str | None, effort: Effort) -> Facts:
    (judged,) = judged_files([file], chosen_domains(domains), effort)
    texts, facts = [], []
    for rule, verdict in judged:
        texts.append(f"{verdict}{(advice := _lean_advice(rule, verdict))}\n")
        facts.append(verdict._facts() | {"lean_file": str(rule._proof_file) if advice else None})
    counts = Counter(verdict.verdict for _, verdict in judged)
    overall = next(word for word in _STATUS if counts[word])
    if len(judged) > 1:
        texts.append(", ".join(f"{n} {word}" for word, n in sorted(counts.items())) + "\n")
    text = printable("".join(texts), sys.stdout)
    return {"verdict": overall, "status": _STATUS[overall], "rules": facts, "text": text}
