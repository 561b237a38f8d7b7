"""Matrix products. A transposition is an attribute of the product, and never a copy."""

from tokitai_verify.algebra.expr import ONE
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.products import MatMul, SignedMatMul
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.transforms.rules.common import (
    Args,
    Batched,
    applied,
    elementwise,
    unbroadcast,
)
from tokitai_verify.transforms.sites import Given


def _jvp(op: MatMul, args: Args, out: Tensor, tangents: Given) -> Tensor | None:
    (a, b), (da, db) = args, tangents
    left = None if da is None else applied(op, da, b)
    if db is None:
        return left
    return applied(op, a, db) if left is None else left + applied(op, a, db)


def _product(a: Tensor, b: Tensor, turn_a: bool, turn_b: bool, x: Tensor) -> Tensor:
    """Summed to the shape of `x`. Where it can, one long product takes in the sum of a stack."""
    if x.ndim == 2 and turn_a and not turn_b and a._type.shape[:-1] == b._type.shape[:-1]:
        a, b = a.flatten(0, -2), b.flatten(0, -2)
    return unbroadcast(applied(MatMul(turn_a, turn_b), a, b), x)


def _vjp(op: MatMul, args: Args, out: Tensor, g: Tensor) -> Given:
    (a, b), turn_a, turn_b = args, op.transpose_a, op.transpose_b
    return [
        _product(b, g, turn_b, True, a) if turn_a else _product(g, b, False, not turn_b, a),
        _product(g, a, True, turn_a, b) if turn_b else _product(a, g, not turn_a, False, b),
    ]


def _vmap(op: MatMul, args: Args, batched: Batched) -> Tensor:
    """A batch of vectors is one matrix."""
    a, b = args
    ranks, rows, columns = (a.ndim, b.ndim), -1 - (not op.transpose_a), -1 - op.transpose_b
    if ranks == (3, 2) and not batched[1] and batched[0] and a._type.shape[rows] == ONE:
        return applied(MatMul(False, op.transpose_b), a.squeeze(rows), b).unsqueeze(1)
    if ranks == (2, 3) and not batched[0] and batched[1] and b._type.shape[columns] == ONE:
        return applied(MatMul(False, not op.transpose_a), b.squeeze(columns), a).unsqueeze(2)
    return elementwise(op, args, batched)


REGISTRY.teach(MatMul, jvp=_jvp, vjp=_vjp, vmap=_vmap)
REGISTRY.teach(SignedMatMul, vmap=elementwise)
