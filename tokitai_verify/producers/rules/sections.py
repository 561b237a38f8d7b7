"""What the rules on covers share: making restrictions, and what a node costs."""

from collections.abc import Iterable

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.opens import Open
from tokitai_verify.errors import InputError
from tokitai_verify.graph.covers import Restrict
from tokitai_verify.graph.graph import Node
from tokitai_verify.producers.cost import OPERATION, Cost
from tokitai_verify.producers.match import Match, Rewriter


def ancestors(graph: Rewriter, name: str) -> set[str]:
    return {node.name for node in graph.draft.live([name])}


def operands(graph: Rewriter, node: Node) -> list[TensorType]:
    return [graph.draft.types[arg] for arg in node.args]


def narrowed(m: Match, name: str, axis: int, start: int, stop: int) -> str:
    whole = (start, Const(stop)) == (0, m.type(name).shape[axis])
    return name if whole else m.new(Restrict.to(axis, start, stop), name)


def boxed(m: Match, name: str, axes: Iterable[int | None], part: Open) -> str:
    for axis, start, stop in zip(axes, part.start, part.stop, strict=False):
        name = name if axis is None else narrowed(m, name, axis, start, stop)
    return name


def unfolds(m: Match, *through: Node) -> bool:
    """Whether the checker can spell the match out through these."""
    try:
        m.element(*through)
    except InputError:
        return False
    return True


def bytes_of(graph: Rewriter, *names: str) -> int:
    types = map(graph.draft.types.__getitem__, names)
    return sum(graph.chooser.typical(*x.shape) * x.domain.dtype.itemsize for x in types)


def cost_of(graph: Rewriter, node: Node) -> Cost:
    shape = graph.draft.types[node.name].shape
    if node.op.locality == "contraction":
        left = graph.draft.types[node.args[0]].shape
        shape = (*shape[:-2], *left[-2:], shape[-1])
    time = OPERATION * graph.chooser.typical(*shape)
    return Cost(time, bytes_of(graph, node.name, *node.args), bytes_of(graph, node.name))
