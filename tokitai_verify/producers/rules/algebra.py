"""Rules from the laws of rings and orders."""

from collections.abc import Callable, Iterator

from tokitai_verify.algebra.expr import App, Expr, Fold, Function, Var
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.pointwise import Add, Neg, Relu
from tokitai_verify.graph.products import MatMul
from tokitai_verify.producers.choices import Candidate
from tokitai_verify.producers.cost import OPERATION, Cost
from tokitai_verify.producers.match import Match


def neutral(op: type[Op], position: int, constant: str) -> Callable[[Match], str | None]:
    def apply(m: Match) -> str | None:
        if not isinstance(m.node.op, op):
            return None
        fill, kept = m.arg(m.node, position), m.node.args[1 - position]
        if not isinstance(fill.op, Fill) or m.type(kept) != m.type(m.node.name):
            return None
        if fill.op.pattern != m.type(kept).domain.constant(constant).value:
            return None
        m.use(x=m.element(fill).parts[1 - position])
        return kept

    return apply


def double_negation(m: Match) -> str | None:
    if isinstance(m.node.op, Neg) and isinstance((inner := m.arg(m.node)).op, Neg):
        m.use(x=m.element(inner).parts[0].parts[0])
        return inner.args[0]
    return None


def double_relu(m: Match) -> str | None:
    if isinstance(m.node.op, Relu) and isinstance((inner := m.arg(m.node)).op, Relu):
        x, y = m.element(inner).parts[0].parts
        m.use(x=x, y=y)
        return inner.name
    return None


def dot(node: Expr) -> tuple[Expr, Function, Function]:
    """The length and the two vectors of a dot product."""
    assert isinstance(node, Fold) and isinstance(node.step, App)
    a, b, _ = (Function((node.counter,), arg) for arg in node.step.args)
    return node.extent, a, b


def pays(m: Match, rule: str, written: Cost, rewritten: Cost, roundings: int) -> bool:
    """Whether to take a rewrite that, on floats, puts so many roundings in other places."""
    loss = Cost(precision=roundings * bool(m.type(m.node.name).domain.rounding))
    ways = Candidate("as written", written), Candidate(rule, rewritten + loss)
    return m.chooser.choose(m.node, rule, *ways) == rule


def _chains(m: Match) -> Iterator[tuple[int, Node]]:
    """The operands of a product of matrices that are themselves such products, used only here."""
    if isinstance(m.node.op, MatMul) and len(m.type(m.node.name).shape) == 2:
        for position, turned in enumerate((m.node.op.transpose_a, m.node.op.transpose_b)):
            inner = m.arg(m.node, position)
            if isinstance(inner.op, MatMul) and m.used_once(inner) and not turned:
                yield position, inner


def reassociate(m: Match) -> str | None:
    for position, inner in _chains(m):
        outer_op, inner_op, other = m.node.op, inner.op, m.node.args[1 - position]
        assert isinstance(outer_op, MatMul) and isinstance(inner_op, MatMul)
        rows, columns = m.type(m.node.name).shape
        outer_length, left, right = dot(m.element(inner))
        nested, plain = (left, right) if position == 0 else (right, left)
        # Placeholders for the two counters keep them apart from the folds' own.
        inner_length, first, second = dot(nested(Var("outer")))
        k, l = (inner_length, outer_length) if position == 0 else (outer_length, inner_length)  # noqa: E741
        count = m.chooser.typical
        before, after = (
            count(rows, k, l) + count(rows, l, columns),
            count(k, l, columns) + count(rows, k, columns),
        )[:: -1 if position else 1]
        if not pays(m, "reassociate", Cost(before * OPERATION), Cost(after * OPERATION), after):
            continue
        if position == 0:
            middle = Function(("inner", "outer"), second(Var("inner")))
            m.use(K=k, L=l, a=first, b=middle, c=plain)
            rest = m.new(MatMul(inner_op.transpose_b, outer_op.transpose_b), inner.args[1], other)
            return m.new(MatMul(inner_op.transpose_a), inner.args[0], rest)
        middle = Function(("outer", "inner"), first(Var("inner")))
        m.use(backwards=True, K=k, L=l, a=plain, b=middle, c=second)
        rest = m.new(MatMul(outer_op.transpose_a, inner_op.transpose_a), other, inner.args[0])
        return m.new(MatMul(False, inner_op.transpose_b), rest, inner.args[1])
    return None


def factor(m: Match) -> str | None:
    if not isinstance(m.node.op, Add):
        return None
    first, second = m.arg(m.node, 0), m.arg(m.node, 1)
    if not isinstance(first.op, MatMul) or (first.op, first.args[0]) != (
        second.op,
        *second.args[:1],
    ):
        return None
    if m.type(first.args[1]) != m.type(second.args[1]) or not all(
        map(m.used_once, (first, second))
    ):
        return None
    (length, a, b), (_, _, c) = map(dot, m.element(first, second).parts)
    terms = m.chooser.typical(*m.type(first.name).shape, length)
    if not pays(m, "factor", Cost(2 * terms * OPERATION), Cost(terms * OPERATION), terms):
        return None
    m.use(backwards=True, K=length, a=a, b=b, c=c)
    return m.new(first.op, first.args[0], m.new(Add(), first.args[1], second.args[1]))
