"""One graph of a page: its drawing, and what is said of each node."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from markupsafe import Markup

from tokitai_verify.algebra.text import text
from tokitai_verify.display.drawing import drawn, initials, kind_of, title_of, undrawn
from tokitai_verify.display.markup import clipped
from tokitai_verify.graph.graph import Graph
from tokitai_verify.report.page import Link

_LEGEND = {
    "input": "input or output",
    "op": "op",
    "fused": "fused ops",
    "view": "view or constant",
    "guard": "guard",
    "matched": "equal by a proved piece",
    "open": "? not proved",
    "fault": "✗ at fault",
}
_UNDRAWN = "+2 stands for two operands that depend on no input, and are not drawn."


class Pane:
    def __init__(self, prefix: str, title: str, graph: Graph) -> None:
        self.prefix, self.title, self.graph = prefix, title, graph
        self.anchors = {node.name: f"{prefix}{n}" for n, node in enumerate(graph.nodes)}
        self.marks: dict[str, str] = {}
        """`fault`, `open` or `matched`."""
        self.related: dict[str, dict[str, dict[Link, None]]] = defaultdict(dict)
        for node in graph.nodes:
            self.relate(node.name, "Reads", self.links(node.args))

    def links(self, names: Iterable[str]) -> list[Link]:
        """To those of the nodes that it has."""
        nodes = (self.graph.by_name[name] for name in dict.fromkeys(names) if name in self.anchors)
        return [Link(self.anchors[n.name], f"{n.name} {clipped(title_of(n), 40)}") for n in nodes]

    def relate(self, name: str, how: str, links: Iterable[Link]) -> None:
        for link in links:
            self.related[name].setdefault(how, {})[link] = None

    @property
    def legend(self) -> list[tuple[str, str]]:
        """Each class of box that it has, with its meaning; and then remarks, which have none."""
        kinds = {"input", *map(kind_of, self.graph.nodes), *self.marks.values()}
        remarks = [f"{short} is {name}." for name, short in initials(self.graph).items()]
        remarks += [_UNDRAWN] * bool(undrawn(self.graph, self.marks))
        return [
            *(each for each in _LEGEND.items() if each[0] in kinds),
            *(("", r) for r in remarks),
        ]

    @cached_property
    def drawing(self) -> Markup | None:
        return drawn(self.graph, self.marks, self.anchors)


def signature(graph: Graph) -> dict[str, list[str]]:
    return {
        "Inputs": [f"{label}: {graph.types[node.name]}" for label, node in graph.inputs.items()],
        "Outputs": [f"{label}: {graph.types[name]}" for label, name in graph.outputs],
    }


def sizes(graph: Graph) -> list[str]:
    ranges = [
        size._range + ", which depends on data" * (size.var.name in graph.binds)
        for size in graph.sizes
    ]
    return ranges or ["The shapes are fixed"]


def guards(graph: Graph) -> list[str]:
    """What the program itself requires of sizes and of elements."""
    on_sizes = map(text, graph.size_facts[len(graph.sizes) :])
    on_elements = (f"{node.op} at {node.span}" for node in graph.live if node.demands)
    return [*dict.fromkeys([*on_sizes, *on_elements])]
