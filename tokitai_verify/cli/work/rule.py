"""Finding the rules in a file, and judging them."""

import sys
from collections import Counter
from pathlib import Path

from tokitai_verify.cli.console import Facts, printable
from tokitai_verify.cli.work import goals
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.rulebook import checking, exporting, importing
from tokitai_verify.rulebook.checking import chosen_domains
from tokitai_verify.rulebook.files import judged_files

_STATUS = {"refuted": 1, "unknown": 3, "proved": 0}
"""The first that any rule has is the file's."""


def judged_file(
    file: str, domains: str | None, effort: Effort, export: Path | None, proofs: Path | None
) -> Facts:
    chosen, given = chosen_domains(domains), importing.proofs_at(proofs) if proofs else None
    if export:
        exporting.earlier_export(export)  # a folder that is in the way is refused before any work
    (judged,) = judged_files([file], chosen, effort)
    texts, facts, more = [], [], Facts()
    if given is not None:
        returned = importing.take(given, exporting.open_in(judged))
        said, more["proofs"] = goals.received(returned)
        texts.append(said)
        helped = [*dict.fromkeys(each.goal.rule for each in returned if each.goal and each.kept)]
        again = dict(zip(helped, checking.judged(helped, chosen, effort), strict=True))
        judged = [(rule, again.get(rule, verdict)) for rule, verdict in judged]
    for rule, verdict in judged:
        advice = "" if export or proofs else goals.lean_advice(rule, verdict)
        texts.append(f"{verdict}{advice}\n")
        facts.append(verdict._facts() | {"lean_file": str(rule._proof_file) if advice else None})
    if export:
        said, more["export"] = goals.exported(export, judged)
        texts.append(said)
    counts = Counter(verdict.verdict for _, verdict in judged)
    overall = next(word for word in _STATUS if counts[word])
    if len(judged) > 1:
        texts.append(", ".join(f"{n} {word}" for word, n in sorted(counts.items())) + "\n")
    text = printable("".join(texts), sys.stdout)
    return {"verdict": overall, "status": _STATUS[overall], "rules": facts, **more, "text": text}
