"""That a step writes each parameter and slot once, and that the continuation holds all of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.checker.statements import Updates, of_updates
from tokitai_verify.errors import RefutedError, UnprovedError
from tokitai_verify.ledger import Entry
from tokitai_verify.provers import lean_install
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.training.schema import Schema

_CLAIM = "each parameter and slot is written once, and the continuation covers them"
_LISTS = {"the update plan": "writes", "the step's graph": "writes", "the continuation": "holds"}


def numbered(schema: Schema, *lists: Sequence[str]) -> Updates:
    """A cell is its kind and its place among that kind, so no user's name reaches Lean."""
    places = ((kind, n) for kind, count in enumerate(schema.counts) for n in range(count))
    numbers = dict(zip(map(str, schema.cells), places, strict=True))
    unknown = len(schema.counts)
    plan, outputs, saved = (
        tuple(numbers.setdefault(name, (unknown, len(numbers))) for name in each) for each in lists
    )
    return Updates(schema.counts, plan, outputs, saved)


def _check(schema: Schema, *lists: Sequence[str]) -> None:
    """The conditions of `update_plan_sound`, with the name of the first cell that breaks one."""
    wanted = Counter(cells := [*map(str, schema.cells)])
    for (who, does), listed in zip(_LISTS.items(), lists, strict=True):
        times = Counter(listed)
        if wrong := next((name for name in wanted | times if times[name] != wanted[name]), None):
            fault = f"{does} {wrong} {times[wrong]} times, and not {wanted[wrong]}"
            raise RefutedError(f"refuted: [update] {who} {fault}")
        if [*listed] != cells:
            raise RefutedError(f"refuted: [update] {who} is not in the order of the schema")


def evidence(
    schema: Schema,
    plan: Sequence[str],
    outputs: Sequence[str],
    saved: Sequence[str],
    effort: Effort | None,
) -> tuple[Entry, ...]:
    """The lists name the plan's steps, the graph's outputs and the continuation's arrays.

    Lean proves the claim of these very lists. Without Lean, the release record has it for any
    that meet its conditions, and those are checked here. With no `effort` that is all that is done.
    """
    _check(schema, plan, outputs, saved)
    if effort is None:
        return ()
    actual = Obligation("update", _CLAIM, of_updates(numbered(schema, plan, outputs, saved)))
    try:
        return discharge([actual], effort)
    except UnprovedError:
        if lean_install.find():
            raise
    general = Obligation("theorem", "update_plan_sound", of_updates())
    checked = Entry(actual.digest, "update", _CLAIM, "", "checked", "enumeration", 0.0)
    return (*discharge([general], replace(effort, installs=False)), checked)
