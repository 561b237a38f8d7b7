"""The rule that takes a softmax into the product that reads it."""

from tokitai_verify.algebra.expr import App, Const, Expr, Fold, Function, Var, walk
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.graph.pointwise import Apply, Sub
from tokitai_verify.graph.products import MatMul, SoftmaxProduct
from tokitai_verify.graph.reductions import Sum
from tokitai_verify.producers.cost import Cost
from tokitai_verify.producers.fusion import MAX_HEAD
from tokitai_verify.producers.match import Match
from tokitai_verify.producers.rules.algebra import dot, pays

BLOCK = 64


def _grows(length: Expr) -> bool:
    """Whether it is least where the sizes are."""
    return not any(isinstance(node, App) and node.op == "sub" for node in walk(length))


def online_softmax(m: Match) -> str | None:
    if m.node.op != MatMul() or (share := m.arg(m.node)).op != Apply("divide"):
        return None
    weight, total = m.arg(share, 0), m.arg(share, 1)
    shape, rank = m.type(share.name).shape, len(m.type(share.name).shape)
    if (weight.op, total.op, total.args) != (Apply("exp"), Sum(rank - 1, True), (weight.name,)):
        return None
    if (shifted := m.arg(weight)).op != Sub() or m.type(shifted.args[0]).shape != shape:
        return None
    alone = all(map(m.used_once, (share, total, shifted))) and m.graph.readers[weight.name] == 2
    result = m.type(m.node.name).shape
    # With no keys the product is 0, and the quotient is not. An axis of the result is not empty.
    least = {n: max(size.min, Var(n) in result) for n, size in m.graph.sizes.items()}
    width, queries = result[-1], result[-2]
    obstacles = {
        "the scores or the weights are read elsewhere": not alone,
        f"the values must have a fixed width from 2 to {MAX_HEAD}": not (
            isinstance(width, Const) and 1 < width.value <= MAX_HEAD
        ),
        "the queries are too few for a vector": isinstance(queries, Const) and queries.value < 8,
        "the scores are broadcast": result[:-1] != shape[:-1],
        "there may be no keys": evaluate(shape[-1], least) <= 0 or not _grows(shape[-1]),
    }
    if reason := next(filter(obstacles.get, obstacles), None):
        m.chooser.decline(m.node, "online softmax", reason)
        return None
    product = m.element(share, weight, total, shifted)
    assert isinstance(product, Fold)
    length, shares, v = dot(product)
    score, shift = shares.body.parts[0].parts[0].parts
    if product.counter in shift.free:
        return None
    scores = max(m.chooser.typical(*shape), 1)
    stored = 2 * scores * m.type(share.name).domain.dtype.itemsize
    rescalings = scores * m.chooser.typical(width) // BLOCK
    if not pays(m, "online softmax", Cost(0, 2 * stored, stored), Cost(), rescalings):
        return None
    op = SoftmaxProduct(BLOCK)
    floor = op.floor(m.type(m.node.name).domain)
    m.use(K=length, W=Const(BLOCK), M=shift, floor=floor, s=Function(shares.params, score), v=v)
    return m.new(op, shifted.args[0], m.node.args[1])
