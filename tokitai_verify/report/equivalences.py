"""The page of an equivalence: its pieces, or its counterexample."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokitai_verify.display.drawing import title_of
from tokitai_verify.display.markup import counted
from tokitai_verify.equivalence.counterexample import EVIDENCE, Counterexample
from tokitai_verify.equivalence.excerpts import RESULT
from tokitai_verify.equivalence.outcome import Outcome, Piece
from tokitai_verify.equivalence.pieces import SECOND
from tokitai_verify.equivalence.verdict import Equivalence
from tokitai_verify.reference.evaluate import outputs_of
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.report.evidence import Docket, tallies
from tokitai_verify.report.graphs import Pane, guards, signature, sizes
from tokitai_verify.report.page import Group, Head, Link, Listing, Section, Step, page

_ROWS, _ELEMENTS = 12, 256
_NUMERICS = {"exact": "exact: bit for bit", "real": "real: over the reals. Rounding may differ."}


@dataclass(frozen=True)
class Values:
    """Elements at which two tensors differ, the furthest apart first."""

    title: str
    note: str
    rows: Sequence[tuple[list[int], str, str, str]]


@dataclass(frozen=True)
class Shown:
    """A counterexample, as its page has it."""

    places: Sequence[tuple[str, Link, str]]
    facts: dict[str, str]
    tables: Sequence[Values]
    inputs: Sequence[Listing]


def _furthest(a: Any, b: Any, wrong: Any, nan: str) -> list[tuple[list[int], str, str, str]]:
    gaps = np.abs(a.astype(np.float64) - b.astype(np.float64))
    places = np.flatnonzero(wrong)
    keys = np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).ravel()[places]
    rows = []
    for place in places[np.argsort(-keys, kind="stable")[:_ROWS]]:
        at = np.unravel_index(place, a.shape)
        x, y = (nan if each[at] != each[at] else str(each[at]) for each in (a, b))
        rows.append(([*map(int, at)], x, y, f"{gaps[at]:.3g}" if np.isfinite(gaps[at]) else ""))
    return rows


def _tables(found: Counterexample, numerics: str) -> Iterator[Values]:
    nan = "undefined" if numerics == "real" else "nan"
    if (difference := found._difference) and difference.wrong is not None:
        a, b = map(np.asarray, difference.values)
        note = f"Known to differ: {found.count:,} of {counted(a.size, 'element')}."
        yield Values(f"Output {found.output}", note, _furthest(a, b, difference.wrong, nan))
    if parts := found._excerpts:
        a, b = (
            outputs_of(side.graph, side.plain(parts.inputs, {}))[RESULT] for side in parts.sides
        )
        if (a.shape, a.dtype) == (b.shape, b.dtype) and (wrong := ~same_bits(a, b)).any():
            how = "on the reference" if parts.sides[0].bitwise else "in doubles"
            note = (
                f"Both were run {how} from the last values that agree, at the input that "
                "located the fault. The input below may have been made plainer since."
            )
            yield Values("At the diverging nodes", note, _furthest(a, b, wrong, nan))


@np.errstate(all="ignore")
def _shown(found: Counterexample, numerics: str, panes: Sequence[Pane]) -> Shown:
    places = []
    for side, pane, name in zip("AB", panes, found._names, strict=False):
        pane.marks[name] = "fault"
        places.append((side, pane.links([name])[0], pane.graph.by_name[name].span))
    if found._names:
        for pane, name, other in zip(panes, found._names, reversed(places), strict=True):
            pane.relate(name, "Differs from", [other[1]])
    facts = {
        "Evidence": EVIDENCE[found.evidence],
        "Found as": found.origin,
        "Sizes": ", ".join(f"{name} = {length}" for name, length in found.sizes.items()),
    }
    inputs = [
        Listing(
            f"{label}: {array.dtype}{list(array.shape)}" + ", in part" * (array.size > _ELEMENTS),
            np.array2string(array, separator=", ", threshold=_ELEMENTS, formatter={"all": str}),
        )
        for label, array in found.inputs.items()
    ]
    return Shown(places, facts, [*_tables(found, numerics)], inputs)


def _piece(
    number: int, piece: Piece, panes: Sequence[Pane], keys: list[str], docket: Docket
) -> Step:
    a, b = panes
    node = b.graph.by_name[piece.second]
    title = f"A's {piece.first} = B's {piece.second}" if piece.first else f"B's {piece.second}"
    links = {"In A": a.links([piece.first]), "In B": b.links([piece.second])}
    step = Step(
        f"p{number}", title, node.span, piece.reason, links, flag="open" * bool(piece.reason)
    )
    for pane, name, other in ((a, piece.first, "In B"), (b, piece.second, "In A")):
        pane.relate(name, "Not shown equal to", links[other] if piece.reason else ())
        pane.relate(name, "Steps", [Link(step.anchor, title)])
        if pane.marks.get(name) != "open":
            pane.marks[name] = "open" if piece.reason else "matched"
    return docket.deal(step, keys)


def _match(outcome: Outcome, panes: Sequence[Pane]) -> None:
    """Equal ops on equal values need no piece, so most matches are not among the steps."""
    holders = defaultdict(list)
    for (side, name), value in outcome.values.items():
        holders[side, value].append(name)
    for (side, name), value in outcome.values.items():
        if panes[side].marks.get(name) != "open":
            others = panes[1 - side].links(holders[1 - side, value][:_ROWS])
            panes[side].relate(name, "Equals" if outcome.proved else "Matched with", others)


def _sections(outcome: Outcome, panes: Sequence[Pane]) -> list[Section]:
    docket, owed = Docket(outcome.obligations, outcome.entries), defaultdict(list)
    for owner, key in zip(outcome.owners, docket.keys, strict=True):
        owed[owner].append(key)
    by_op, still_open, others = defaultdict[str, list[Step]](list), list[Step](), []
    for number, piece in enumerate(outcome.pieces):
        keys = [] if piece.reason else owed.pop((SECOND, piece.second), [])
        step = _piece(number, piece, panes, keys, docket)
        op = title_of(panes[SECOND].graph.by_name[piece.second])
        (still_open if piece.reason else by_op[op]).append(step)
    for number, ((side, name), keys) in enumerate(owed.items()):
        pane = panes[side]
        step = Step(f"w{number}", "The two programs as wholes")
        if name:
            title, span = f"{'AB'[side]}'s {name}", pane.graph.by_name[name].span
            step = Step(step.anchor, title, span, links={"Node": pane.links([name])})
            pane.relate(name, "Steps", [Link(step.anchor, title)])
        others.append(docket.deal(step, keys))
    _match(outcome, panes)
    given = ", given that the open pieces before it hold" * bool(still_open)
    about = "each shows a value of B equal to one of A"
    return [
        Section("open", "Open pieces", "no proof of these was found", [Group("", still_open)]),
        Section("pieces", "Pieces", about + given, [Group(op, own) for op, own in by_op.items()]),
        Section("whole", "Other steps", "guards, bounds, and the outputs", [Group("", others)]),
    ]


def equivalence_page(names: tuple[str, str], result: Equivalence) -> str:
    first, second = result._graphs
    panes = [Pane("a", f"A: {names[0]}", first), Pane("b", f"B: {names[1]}", second)]
    sections = _sections(result._outcome, panes) if result._outcome else []
    found = result.counterexample
    worst = sorted(result.accepted, key=lambda each: -each.ulps)
    named = {size.name for size in first.sizes} - first.inputs.keys()
    bounds = {
        "Numerics": [_NUMERICS[result.numerics]],
        "Sizes": sizes(first),
        "Ranges": [each for each in result.conditions if each.split(" <= ")[1] not in named],
        "Guards of A": guards(first),
        **signature(first),
        "Constants taken as exact": [f"{each.ulps:.3g} ulp off, at {each.node}" for each in worst],
        "Tested": [] if found else [result.testing._summary],
    }
    head = Head(
        f"{names[0]} and {names[1]}",
        result.verdict,
        result._headline,
        bounds,
        [*dict.fromkeys([*result.trusted, *["the reference"] * bool(found)])],
        found.reason if found else "\n".join(result.notes),
    )
    return page(
        "proof.html",
        head,
        difference=found and _shown(found, result.numerics, panes),
        panes=panes,
        sections=[section for section in sections if section.steps],
        tallies=tallies(result.entries),
        amiss=(),
        digests={"A": first.digest, "B": second.digest},
    )
