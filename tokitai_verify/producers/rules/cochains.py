"""The rule that a coboundary of a coboundary is zero."""

from typing import NamedTuple

from tokitai_verify.algebra.cochains import COBOUNDARY_SQUARED
from tokitai_verify.algebra.equations import Use
from tokitai_verify.algebra.expr import Const, Expr, Fold, Function, Read, Var
from tokitai_verify.errors import InputError
from tokitai_verify.graph.graph import Draft, Node, axes
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.moves import Reshape
from tokitai_verify.graph.reductions import AlternatingSum
from tokitai_verify.graph.sparse import SparseProduct
from tokitai_verify.producers.lowering import use_at
from tokitai_verify.producers.match import Match

NAME = "coboundary twice"


class Squared(NamedTuple):
    use: Use
    unfolded: list[str]


def _opened(node: Expr, counter: str) -> tuple[Expr, tuple[Expr, ...]]:
    """A fold's extent, and the operands of its step."""
    assert isinstance(node, Fold)
    return node.extent, node.step_at(Var(counter), Var("acc", node.type)).parts


def squared(draft: Draft, node: Node) -> Squared | None:
    """If the node is an alternating sum of a sparse product, and so is that one's vector."""
    unfolded, below = list[str](), node
    for kind in (AlternatingSum, SparseProduct) * 2:
        while unfolded and isinstance(below.op, Reshape):
            unfolded.append(below.name)
            below = draft[below.args[0]]
        if not isinstance(below.op, kind):
            return None
        unfolded += [below.name, *(a for a in below.args[:-1] if isinstance(draft[a].op, Fill))]
        below = draft[below.args[-1]]
    shape = draft.types[node.name].shape
    try:
        element = draft.operand(node.name, unfolded).at(axes(len(shape)))
    except InputError:
        return None
    more, (_, added, _) = _opened(element, "s")
    n, (a, once, _) = _opened(added.parts[1], "p")
    faces, (_, added, _) = _opened(once, "t")
    m, (b, x, _) = _opened(added.parts[1], "q")
    if not (isinstance(x, Read) and isinstance(faces, Const) and more == Const(faces.value + 1)):
        return None
    column, *rest = x.index
    if not all(each.free.isdisjoint("sptq") for each in rest):
        return None
    bound = {"n": (n, "s"), "a": (a, "sp"), "m": (m, "spt"), "b": (b, "sptq")}
    bound |= {"column": (column, "sptq"), "x": (x.rebuilt((Var("c"), *rest)), "c")}
    functions = {name: Function(tuple(params), body) for name, (body, params) in bound.items()}
    length = draft.types[x.name].shape[0]
    use = use_at(element, element, COBOUNDARY_SQUARED.name, F=faces, C=length, **functions)
    return Squared(use, unfolded)


def coboundary_twice(m: Match) -> str | None:
    draft, op = m.graph.draft, m.node.op
    if not isinstance(op, AlternatingSum) or (found := squared(draft, m.node)) is None:
        return None
    if not op.cancels:
        m.chooser.decline(m.node, NAME, "the restriction maps do not compose exactly")
    elif any(node.demands for node in draft.live([m.node.name])):
        m.chooser.decline(m.node, NAME, "the guards on its operand would be lost")
    else:
        m.unfolded, m.uses, type = found.unfolded, [found.use], m.type(m.node.name)
        return m.new(Fill(type.domain.name, type.shape, type.domain.constant("zero").value))
    return None
