"""Rules on the digits of p-adic integers. They go by what each op declares of its `precision`."""

from tokitai_verify.algebra.exact import PadicDomain, represented
from tokitai_verify.algebra.expr import App, Const, Expr, Fold, Function, Var
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import INTEGER, MAX_SIZE
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.moves import Broadcast, Reshape
from tokitai_verify.graph.precision import LayeredMatMul, Truncate
from tokitai_verify.graph.products import MatMul
from tokitai_verify.producers.choices import Candidate
from tokitai_verify.producers.lowering import use_at
from tokitai_verify.producers.match import Match, Rewriter
from tokitai_verify.producers.strata import digits_for, expected_costs

_MOST_STEPS = 32


def _yields(match: Match, node: Node) -> bool:
    """Whether it can be computed to fewer digits, and nothing else needs the rest of them."""
    moves = node.op.locality in ("reindexing", "gather") or isinstance(node.op, Reshape | Broadcast)
    return (moves or bool(node.op.precision)) and match.used_once(node)


def _saves(match: Match, node: Node) -> bool:
    """Whether a sum lies behind it. For less, it is cheaper to truncate one result than two."""
    pending = [node]
    for _ in range(_MOST_STEPS):
        if not (pending := [each for each in pending if _yields(match, each)]):
            break
        if any(each.op.sums for each in pending):
            return True
        pending = [match.arg(each, n) for each in pending for n in range(len(each.args))]
    return False


def _theorem(inner: Expr) -> tuple[str, dict[str, Expr | Function]] | None:
    match inner:
        case Fold(k, _, count, _, App("fma", (a, b, _))):
            terms = {"a": a, "b": b}
            name = "dot"
        case Fold(k, _, count, _, App("add", (_, term))):
            name, terms = "sum", {"f": term}
        case App("add" | "sub" | "mul" | "neg" | "truncate" as name, args):
            return name, dict(zip("xy", map(represented, args), strict=False))
        case _:
            return None
    return name, {"K": count} | {n: Function((k,), represented(x)) for n, x in terms.items()}


def truncate_early(match: Match) -> str | None:
    """`residue(f(x, y))` is `f(residue(x), residue(y))`."""
    if not isinstance(cut := match.node.op, Truncate):
        return None
    inner, coarse = match.arg(match.node), match.type(match.node.name).domain
    twice, fine = isinstance(inner.op, Truncate), match.type(inner.name).domain
    if not (twice or _saves(match, inner)):
        return None
    element = match.element(inner)
    if found := _theorem(element.parts[0]):
        whole, (m, q) = (
            represented(element),
            (Const(d.modulus or 0, INTEGER) for d in (fine, coarse)),
        )
        match.uses.append(use_at(whole, whole, f"coarse_{found[0]}", m=m, q=q, **found[1]))
    if twice:
        return match.new(cut, *inner.args)
    args = [match.new(cut, x) if match.type(x).domain == fine else x for x in inner.args]
    return match.new(inner.op, *args)


def lift_by_valuation(match: Match) -> str | None:
    """In each call a product looks at valuations, and computes no more digits than it must."""
    op, domain = match.node.op, match.type(match.node.name).domain
    if op.precision != "filtered" or op.driver or not isinstance(domain, PadicDomain):
        return None
    assert isinstance(op, MatMul) and match.graph.isa
    *rows, columns = match.type(match.node.name).shape
    sizes = (
        match.chooser.typical(*axes)
        for axes in (rows, [_inner(match.graph, match.node)], [columns])
    )
    (whole, layered), digits = expected_costs(match.graph.isa, domain, *sizes), digits_for(domain)
    ways = Candidate("all of them", whole), Candidate("as valuations require", layered, (digits,))
    if match.chooser.choose(match.node, "which digits", *ways) == ways[0].name:
        return None
    return match.new(LayeredMatMul(op.transpose_a, op.transpose_b, digits.shifts), *match.node.args)


def _inner(graph: Rewriter, product: Node) -> Expr:
    return graph.draft.types[product.args[0]].shape[-2 if vars(product.op)["transpose_a"] else -1]


def parts_of(graph: Rewriter) -> dict[str, int]:
    """Each ring in which a stratum is computed, and the longest inner axis that it may have."""
    most, found = {name: size.max for name, size in graph.sizes.items()}, dict[str, int]()
    for node in graph.live():
        if isinstance(node.op, LayeredMatMul):
            inner = _inner(graph, node)
            # An axis need not grow with every size that it names.
            longest = evaluate(inner, most) if isinstance(inner, Const | Var) else MAX_SIZE
            for ring in node.op.rings(graph.draft.types[node.name]):
                found[ring.name] = max(longest, found.get(ring.name, 0))
    return found
