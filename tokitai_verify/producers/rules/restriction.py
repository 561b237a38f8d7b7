"""Restrictions move towards the inputs, as far as the ops declare themselves local."""

from collections import defaultdict

from tokitai_verify.algebra.expr import Const
from tokitai_verify.graph.covers import Glue, Restrict, RestrictTo
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.locality import Reach
from tokitai_verify.graph.moves import Slice
from tokitai_verify.producers.choices import Candidate
from tokitai_verify.producers.cost import KERNEL, Cost
from tokitai_verify.producers.match import Rewriter
from tokitai_verify.producers.rules.gluing import Gluer
from tokitai_verify.producers.rules.sections import bytes_of, cost_of, narrowed, operands, unfolds

_EARLY = "restrict early"
_MARGIN = 0.03
"""The share of an op's cost that a part loses to its ragged edges and to less fusion."""


def inwards(graph: Rewriter, gluer: Gluer) -> None:
    """Readers go first, so all the restrictions of a value are known when its turn comes."""
    cuts: dict[str, list[str]] = defaultdict(list)
    for node in reversed(graph.live()):
        done, node = len(graph.rewrites), graph.draft[node.name]
        if readers := [graph.draft[name] for name in cuts[node.name] if graph.readers[name]]:
            _through(graph, gluer, node, readers)
        made = (new for rewrite in graph.rewrites[done:] for new in rewrite.nodes)
        for each in (node, *made):
            if isinstance(each.op, Restrict | RestrictTo) and bytes_of(graph, each.name):
                cuts[each.args[0]].append(each.name)


def _axis(cut: Node) -> int:
    assert isinstance(cut.op, Restrict | RestrictTo)
    return cut.op.axis


def _through(graph: Rewriter, gluer: Gluer, node: Node, cuts: list[Node]) -> None:
    alone = len(cuts) == graph.readers[node.name]
    if isinstance(op := node.op, Restrict):
        for cut in cuts:
            if isinstance(cut.op, Restrict) and cut.op.axis == op.axis:
                (m := graph.match(cut)).element(node)
                start, stop = (end + op.ends[0] for end in cut.op.ends)
                graph.commit("restrict once", m, narrowed(m, node.args[0], op.axis, start, stop))
    elif alone and op.locality != "given" and not graph.is_constant(node.name):
        reaches = [op.along(_axis(cut), operands(graph, node)) for cut in cuts]
        if isinstance(op, Glue) and all(reach.kind == "cover" for reach in reaches):
            for cut in cuts:
                gluer.drop_opens(cut, node, op)
        elif not all(reach.is_local for reach in reaches):
            graph.chooser.decline(node, _EARLY, "it is not local along that axis", ["locality"])
        elif not (isinstance(op, RestrictTo) or node.demands):
            for cut, reach in zip(_wanted(graph, node, cuts), reaches, strict=False):
                _push(graph, cut, node, reach)


def _wanted(graph: Rewriter, node: Node, cuts: list[Node]) -> list[Node]:
    """The parts that are cheapest to compute: these, their hull, or none but the whole."""

    def way(name: str, share: float, count: int) -> Candidate:
        return Candidate(
            name, cost_of(graph, node) * (share + _MARGIN * count) + Cost(KERNEL * count)
        )

    apart = bytes_of(graph, *(cut.name for cut in cuts)) / bytes_of(graph, node.name)
    ways, axis = [way("all of it", 1, 0), way("each open", apart, len(cuts))], _axis(cuts[0])
    ends = [cut.op.ends for cut in cuts if isinstance(cut.op, Restrict) and cut.op.axis == axis]
    if 1 < len(cuts) == len(ends):
        start, stop = min(start for start, _ in ends), max(stop for _, stop in ends)
        length = graph.chooser.typical(graph.draft.types[node.name].shape[axis])
        ways.append(way("their hull", (stop - start) / length, 1))
    match graph.chooser.choose(node, "how much to compute", *ways):
        case "their hull":
            return [_from_hull(graph, cuts, Restrict.to(axis, start, stop))]
        case "each open":
            return cuts
    return []


def _from_hull(graph: Rewriter, cuts: list[Node], hull: Restrict) -> Node:
    """What is left of each restriction is a plain slice, which no rule here moves again."""
    copies = []
    for cut in cuts:
        op, m = cut.op, graph.match(cut)
        assert isinstance(op, Restrict)
        copies.append(new := m.new(hull, *cut.args))
        rest = Slice(op.axis, Const(op.ends[0] - hull.ends[0]), 1, op.length)
        graph.commit("restrict to the hull", m, new if op == hull else m.new(rest, new))
    for name in copies[1:]:
        graph.commit("share", graph.match(graph.draft[name]), copies[0])
    return graph.draft[copies[0]]


def _push(graph: Rewriter, cut: Node, node: Node, reach: Reach) -> None:
    """The op is applied to the restriction of its operands, widened by its reach."""
    m, axis, listed = graph.match(cut), _axis(cut), isinstance(cut.op, RestrictTo)
    count = graph.chooser.typical(m.type(cut.name).shape[axis])
    start, stop = cut.op.ends if isinstance(cut.op, Restrict) else (0, count)
    pairs = [*zip(node.args, reach.axes, strict=True)]
    lengths = {m.type(arg).shape[own] for arg, own in pairs if own is not None}
    if any(length.free for length in lengths) or (listed and reach.kind != "pointwise"):
        return graph.chooser.decline(node, _EARLY, "its neighbourhoods are not fixed intervals")
    low, high = reach.widened(start, stop)
    low, high = max(low, 0), min([high, *map(graph.chooser.typical, lengths)])
    if low >= high or not unfolds(m, node):
        return None

    def part(arg: str, own: int | None) -> str:
        if own is None:
            return arg
        return (
            m.new(RestrictTo(own), arg, cut.args[1]) if listed else narrowed(m, arg, own, low, high)
        )

    parts = {pair: part(*pair) for pair in dict.fromkeys(pairs)}
    sections, args = {new.name for new in m.nodes}, [parts[pair] for pair in pairs]
    only_shifts = reach.kind == "neighbourhood" and m.type(args[0]) == m.type(cut.name)
    local = node.op.cut(axis, start, stop, operands(graph, node))
    result = args[0] if only_shifts else m.new(local, *args)
    if on_cover := not (listed or isinstance(node.op, Glue)):
        m.unfolded = [name for name in m.unfolded if name not in sections]
    return graph.commit(_EARLY, m, result, on_cover)
