"""What `rule` says of open goals: those that it leaves, exports, or takes proofs of."""

from collections.abc import Sequence
from pathlib import Path

from tokitai_verify.cli.console import Facts
from tokitai_verify.errors import InputError
from tokitai_verify.rulebook import exporting
from tokitai_verify.rulebook.importing import Returned
from tokitai_verify.rulebook.language import Rule
from tokitai_verify.rulebook.proof_files import leave_goals, open_goals
from tokitai_verify.rulebook.verdicts import RuleVerdict


def lean_advice(rule: Rule, verdict: RuleVerdict) -> str:
    if not (goals := open_goals(verdict)):
        return ""
    try:
        if path := leave_goals(rule, verdict):
            return f"\n  the open goals are now in {path}: prove them there, and run this again"
    except InputError as error:
        return f"\n  {error}; it should prove:\n\n{goals}"
    return f"\n  {rule._proof_file} is left as it is; it has yet to prove:\n\n{goals}"


def exported(folder: Path, judged: Sequence[tuple[Rule, RuleVerdict]]) -> tuple[str, Facts]:
    goals = exporting.open_in(judged)
    new = [goal.name for goal in exporting.export(folder, goals)]
    names = list(dict.fromkeys(goal.name for goal in goals))
    lines = [
        f"{name}: {'exported to' if name in new else 'already in'} {folder}\n" for name in names
    ]
    said = "".join(lines) or "no goal for Lean is open, so nothing was exported\n"
    return said, {"folder": str(folder), "open": names, "new": new}


def _fate(returned: Returned) -> str:
    if returned.kept:
        return f"kept in {returned.kept}"
    return f"{'refused' if returned.goal else 'skipped'}: {returned.fault}"


def received(returned: Sequence[Returned]) -> tuple[str, list[Facts]]:
    lines = [f"{each.theorem}: {_fate(each)}\n" for each in returned]
    facts = [
        {"theorem": each.theorem, "kept": each.kept and str(each.kept), "fault": each.fault}
        for each in returned
    ]
    return "".join(lines) or "no proof of an open goal was found\n", facts
