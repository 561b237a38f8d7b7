"""What a notebook shows of a result. Styles are attributes, so none can reach another cell."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tokitai_verify.display.drawing import CROWDED, drawn
from tokitai_verify.display.markup import rendered
from tokitai_verify.graph.graph import Graph

MAX_LINES, MAX_LETTERS = 24, 400
"""Of one list or table, and of one line. A notebook is saved with its outputs."""


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Figure:
    caption: str
    graph: Graph
    marks: Mapping[str, str] = field(default_factory=dict)


def card(
    verdict: str,
    claim: str,
    facts: Mapping[str, Iterable[str]],
    table: Table | None = None,
    figures: Sequence[Figure] = (),
) -> str:
    """Facts with no lines are left out, and so are the figures if one is crowded."""
    small = all(len(figure.graph.nodes) <= CROWDED for figure in figures)
    drawings = [(each.caption, drawn(each.graph, each.marks, {})) for each in figures if small]
    return str(
        rendered(
            "tokitai_verify.display",
            "card.html",
            verdict=verdict,
            claim=claim,
            facts={name: lines for name in facts if (lines := [*facts[name]])},
            table=table,
            drawings=drawings,
            crowded=not small,
            most=MAX_LINES,
            longest=MAX_LETTERS,
        )
    )
