"""What the rules of many ops share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokitai_verify.algebra.expr import ONE, Expr
from tokitai_verify.frontend.composites import zeros_like
from tokitai_verify.frontend.lengths import axis_of, length_of
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.moves import Slice
from tokitai_verify.graph.op import Op
from tokitai_verify.transforms.sites import Given, is_real

Args = Sequence[Tensor]
Batched = Sequence[bool]


def length(x: Tensor, axis: Expr) -> Any:
    """An attribute of an op, as programs compute with it."""
    return length_of(axis, x._builder)


def applied(op: Op, *args: Tensor) -> Tensor:
    return args[0]._builder.add(op, *args)


def part(x: Tensor, axis: int, start: Any, count: Any) -> Tensor:
    op = Slice(axis, axis_of(start), 1, axis_of(count))
    return x if op.length == x._type.shape[axis] else applied(op, x)


def unbroadcast(g: Tensor, x: Tensor) -> Tensor:
    """Summed over the axes along which `x` was stretched."""
    extra, shape = g.ndim - x.ndim, g._type.shape
    stretched = [n for n, own in enumerate(x._type.shape, extra) if own != shape[n]]
    g = g.sum(stretched, keepdims=True) if stretched else g
    leading = [n for n in range(extra) if shape[n] != ONE]
    return (g.sum(leading) if leading else g).reshape(x.shape)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """So that it broadcasts along this axis of a tensor of this rank."""
    return vector.unsqueeze(range(1, rank - axis))


def places(x: Tensor, axis: int) -> Tensor:
    """Each element's own position on the axis."""
    return along(x._builder.iota(x.shape[axis]), axis, x.ndim)


def linear(op: Op, args: Args, out: Tensor, tangents: Given) -> Tensor:
    """The `jvp` of an op that is linear in all its floats together."""
    pairs = zip(args, tangents, strict=True)
    moved = (t if t is not None else zeros_like(x) if is_real(x._type) else x for x, t in pairs)
    return applied(op, *moved)


def batch_of(args: Args, batched: Batched) -> Any:
    return args[batched.index(True)].shape[0]


def all_batched(args: Args, batched: Batched) -> list[Tensor]:
    size, pairs = batch_of(args, batched), zip(args, batched, strict=True)
    return [x if own else x.broadcast_to(size, *x.shape) for x, own in pairs]


def aligned(args: Args, batched: Batched, rank: int = 0) -> list[Tensor]:
    """With axes of 1 after the batch, so that the operands broadcast as their members do."""
    pairs = [*zip(args, batched, strict=True)]
    rank = max(rank, *(x.ndim - own for x, own in pairs))
    return [x.unsqueeze(range(1, rank + 2 - x.ndim)) if own else x for x, own in pairs]


def elementwise(op: Op, args: Args, batched: Batched) -> Tensor:
    return applied(op, *aligned(args, batched))


def next_axis(op: Any, args: Args, batched: Batched) -> Tensor:
    """The `vmap` of an op that works along its `axis`."""
    return applied(replace(op, axis=op.axis + 1), *all_batched(args, batched))
