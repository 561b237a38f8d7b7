"""Sparse products. The structure is guarded already, and is the same for a whole batch."""

from tokitai_verify.algebra.expr import ONE
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.composites import zeros_like
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.indexing import Gather, Scatter
from tokitai_verify.graph.products import MatMul
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.graph.sparse import SparseProduct, Spread
from tokitai_verify.transforms.rules.common import Args, Batched, along, applied, linear
from tokitai_verify.transforms.sites import Given


def _jvp(op: SparseProduct, args: Args, out: Tensor, tangents: Given) -> Tensor | None:
    (blocks, *structure, x), (moved, *_, dx) = args, tangents
    left = None if moved is None else applied(op, moved, *structure, x)
    if dx is None:
        return left
    right = applied(op, blocks, *structure, dx)
    return right if left is None else left + right


def _vjp(op: SparseProduct, args: Args, out: Tensor, g: Tensor) -> Given:
    blocks, indices, pointers, x = args
    own = applied(Spread(blocks._type.shape[0]), g, pointers)
    terms = blocks.unsqueeze(3) * own.unsqueeze(2)
    terms = terms.squeeze(1) if blocks._type.shape[1] == ONE else terms.sum(1)
    places = along(indices, 0, 3).broadcast_to(terms.shape)
    gathered = applied(Gather(0), x, indices)
    return [
        applied(MatMul(False, True), own, gathered),
        None,
        None,
        applied(Scatter(0, "add"), zeros_like(x), places, terms),
    ]


def _vmap(op: SparseProduct | Spread, args: Args, batched: Batched) -> Tensor:
    """The members' columns lie side by side."""
    dense = 0 if isinstance(op, Spread) else 3
    if any(own for n, own in enumerate(batched) if n != dense):
        raise InputError("a batch of sparse products must share one matrix")
    x = args[dense]
    found = applied(op, *args[:dense], x.transpose(1, 2, 0, 3).flatten(2), *args[dense + 1 :])
    return found.reshape(*found.shape[:2], x.shape[0], x.shape[3]).transpose(2, 0, 1, 3)


def _spread_vjp(op: Spread, args: Args, out: Tensor, g: Tensor) -> Given:
    count, ones = g.shape[0], g._unit("one").broadcast_to(g.shape[0], 1, 1)
    flat = g.flatten(1).unsqueeze(1)
    sums = applied(SparseProduct(), ones, g._builder.iota(count), args[1], flat)
    return [sums.reshape(args[0].shape), None]


REGISTRY.teach(SparseProduct, jvp=_jvp, vjp=_vjp, vmap=_vmap)
REGISTRY.teach(Spread, jvp=linear, vjp=_spread_vjp, vmap=_vmap)
