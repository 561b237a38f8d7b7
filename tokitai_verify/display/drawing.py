"""A graph as SVG. It is legible with no style sheet, in the colour of the text around it."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from markupsafe import Markup

from tokitai_verify.algebra.expr import Const, Var, substitute
from tokitai_verify.algebra.text import listed, text
from tokitai_verify.display.layout import Trunk, layered
from tokitai_verify.display.markup import clipped, rendered
from tokitai_verify.graph.graph import Graph, Node
from tokitai_verify.graph.leaves import Fill, Input
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.pointwise import Apply

MAX_BOXES = 5000
CROWDED = 40
"""Past this many nodes, constants are counted on their readers, and not drawn."""
_HEIGHT, _PITCH, _MARGIN = 38, 66, 24
_LETTER, _SMALL_LETTER, _PADDING, _LONGEST = 7.3, 6.4, 22, 28
_LONG_NAME = 6
MOVES = ("view", "reindexing")


@dataclass(frozen=True)
class _Box:
    node: str
    title: str
    detail: str
    kind: str
    operands: tuple[int, ...]
    leaves: int = 0

    @property
    def width(self) -> int:
        return round(max(len(self.title) * _LETTER, len(self.detail) * _SMALL_LETTER) + _PADDING)


def _short(op: Op) -> str:
    return op.name if isinstance(op, Apply) else type(op).__name__.lower()


def title_of(node: Node) -> str:
    """Its op without attributes. A fused one lists the members that compute, pointwise last."""
    if isinstance(node.op, Input):
        return node.op.label
    if isinstance(node.op, Fill):
        return f"fill {text(Const(node.op.pattern, node.op.domain))}"
    working = [op for op in node.op.members if op.count_operands() and op.locality not in MOVES]
    members = reversed(working or node.op.members)
    counts = Counter(map(_short, sorted(members, key=lambda op: op.locality == "pointwise")))
    return "·".join(name + f"×{count}" * (count > 1) for name, count in counts.items())


def initials(graph: Graph) -> dict[str, str]:
    """For the sizes with long names, unless two sizes would then look alike."""
    names = [size.name for size in graph.sizes]
    long = (name for name in names if len(name) > _LONG_NAME)
    short = {name: "".join(word[0] for word in re.findall(r"[^\W_]+", name)) for name in long}
    short = {name: letters.upper() for name, letters in short.items() if letters}
    return short if len({short.get(name, name) for name in names}) == len(names) else {}


def undrawn(graph: Graph, marks: Mapping[str, str]) -> set[str]:
    """In a crowded graph, the values that depend on no input, unless they matter to the reader."""
    if len(graph.nodes) <= CROWDED:
        return set()
    kept = {name for _, name in graph.outputs} | {n for n in marks if marks[n] != "matched"}
    for node in graph.nodes:
        if isinstance(node.op, Input) or not kept.isdisjoint(node.args):
            kept.add(node.name)
    return graph.by_name.keys() - kept


def kind_of(node: Node) -> str:
    if isinstance(node.op, Input):
        return "input"
    if node.demands:
        return "guard"
    if len(node.op.members) > 1:
        return "fused"
    return "view" if not node.args or node.op.locality == "view" else "op"


def _boxes(graph: Graph, marks: Mapping[str, str]) -> list[_Box]:
    hidden, boxes, numbers = undrawn(graph, marks), list[_Box](), dict[str, int]()
    renamed = {f"${name}": Var(f"${short}") for name, short in initials(graph).items()}
    for node in (node for node in graph.nodes if node.name not in hidden):
        operands = tuple(dict.fromkeys(numbers[arg] for arg in node.args if arg in numbers))
        type = graph.types[node.name]
        shape = listed(substitute(axis, renamed) for axis in type.shape)
        title = clipped(title_of(node), _LONGEST)
        detail = clipped(f"{node.name}: {type.domain}[{shape}]", _LONGEST + 6)
        leaves = sum(arg in hidden for arg in node.args)
        numbers[node.name] = len(boxes)
        boxes.append(_Box(node.name, title, detail, kind_of(node), operands, leaves))
    for label, name in graph.outputs:
        boxes.append(_Box(name, clipped(label, _LONGEST), "output", "output", (numbers[name],)))
    return boxes


def _top(row: int) -> int:
    return _MARGIN + row * _PITCH


def _bend(start: float, end: float, row: int) -> str:
    """From the bottom of the row before this one."""
    low, high = _top(row), _top(row) - _PITCH + _HEIGHT
    if round(start) == round(end):
        return f"V{low}"
    middle = (low + high) // 2
    return f"C{start:.0f} {middle} {end:.0f} {middle} {end:.0f} {low}"


def _wires(boxes: list[_Box], trunks: list[Trunk]) -> list[str]:
    """For each box, one path to all its readers."""
    paths = [f"M{trunk[0].x:.0f} {_top(trunk[0].row) + _HEIGHT}" for trunk in trunks]
    for number, trunk in enumerate(trunks):
        for upper, lower in pairwise(trunk):
            paths[number] += f"{_bend(upper.x, lower.x, lower.row)}v{_HEIGHT}"
    for box, (place, *_) in zip(boxes, trunks, strict=True):
        starts = sorted((trunks[n][place.row - 1 - trunks[n][0].row].x, n) for n in box.operands)
        step = min(16, (place.width - _PADDING) / max(len(starts), 1))
        for port, (start, number) in enumerate(starts):
            end = place.x + step * (port - (len(starts) - 1) / 2)
            paths[number] += f"M{start:.0f} {_top(place.row) - _PITCH + _HEIGHT}"
            paths[number] += f"{_bend(start, end, place.row)}m-3-5l3 5l3-5"
    return paths


def drawn(graph: Graph, marks: Mapping[str, str], anchors: Mapping[str, str]) -> Markup | None:
    """None, if it is too large. `marks` has a class for some nodes, and `anchors` a link."""
    if len(boxes := _boxes(graph, marks)) > MAX_BOXES:
        return None
    trunks = layered([box.width for box in boxes], [box.operands for box in boxes])
    if trunks is None:
        return None
    places = [place for trunk in trunks for place in trunk]
    for place in places:
        place.x += _MARGIN
    corners = [(round(first.x - first.width / 2), _top(first.row)) for first, *_ in trunks]
    return rendered(
        "tokitai_verify.display",
        "graph.svg",
        boxes=[*zip(boxes, corners, _wires(boxes, trunks), strict=True)],
        marks=marks,
        anchors=anchors,
        tall=_HEIGHT,
        width=round(max(place.x + place.width / 2 for place in places)) + _MARGIN,
        height=_top(max(place.row for place in places)) + _HEIGHT + _MARGIN,
    )
