"""Ops that move elements to places that the shapes decide. Each is linear."""

from itertools import accumulate
from typing import Any

from tokitai_verify.algebra.domains import bool_
from tokitai_verify.algebra.expr import ZERO, substitute
from tokitai_verify.frontend.lengths import axis_of
from tokitai_verify.frontend.library import flip, maximum, minimum, where
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.graph import axes
from tokitai_verify.graph.indexing import GatherElements
from tokitai_verify.graph.moves import Broadcast, Concat, Pad, Reshape, Slice, Transpose, Windows
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.graph.staged import Reindex, by_counter
from tokitai_verify.transforms.rules.common import (
    Args,
    Batched,
    aligned,
    all_batched,
    along,
    applied,
    length,
    linear,
    next_axis,
    part,
    places,
    unbroadcast,
)
from tokitai_verify.transforms.rules.indexing import summed_at
from tokitai_verify.transforms.sites import Given


def _padded(x: Tensor, axis: int, before: Any, after: Any) -> Tensor:
    op = Pad(axis, axis_of(before), axis_of(after), "constant")
    return x if op.before == op.after == ZERO else applied(op, x, x._lift(0))


def slice_vjp(op: Slice, args: Args, out: Tensor, g: Tensor) -> Given:
    axis, step = op.axis, abs(op.step)
    total: Any = args[0].shape[axis]
    count: Any = g.shape[axis]
    first = length(g, op.start) + (count - 1) * min(op.step, 0)
    g = flip(g, axis) if op.step < 0 else g
    # An empty slice may start anywhere.
    before = minimum(maximum(first, 0), total)
    if step == 1:
        return [_padded(g, axis, before, total - before - count)]
    spaced = _padded(g.unsqueeze(axis + 1), axis + 1, 0, step - 1).flatten(axis, axis + 1)
    after = maximum(total - before - count * step, 0)
    return [part(_padded(spaced, axis, before, after), axis, 0, total)]


def _concat_vjp(op: Concat, args: Args, out: Tensor, g: Tensor) -> Given:
    counts: list[Any] = [x.shape[op.axis] for x in args]
    starts = accumulate(counts, initial=0)
    return [part(g, op.axis, *pair) for pair in zip(starts, counts, strict=False)]


def _outside(op: Pad, x: Tensor) -> Tensor:
    """Where the padding of `x` lies."""
    no, yes = (x._builder.constant(value, bool_) for value in (False, True))
    mask = applied(Pad(0, op.before, op.after, op.mode), no.broadcast_to([x.shape[op.axis]]), yes)
    return along(mask, op.axis, x.ndim)


def _pad_vjp(op: Pad, args: Args, out: Tensor, g: Tensor) -> Given:
    x = args[0]
    if op.mode == "constant":
        inner = part(g, op.axis, length(g, op.before), x.shape[op.axis])
        return [inner, where(_outside(op, x), g, 0).sum()]
    sources = applied(Pad(0, op.before, op.after, op.mode), x._builder.iota(x.shape[op.axis]))
    return [summed_at(x, along(sources, op.axis, x.ndim), g, op.axis)]


def _pad_vmap(op: Pad, args: Args, batched: Batched) -> Tensor:
    x, moved = all_batched(args, batched)[0], Pad(op.axis + 1, op.before, op.after, op.mode)
    if not any(batched[1:]):
        return applied(moved, x, *args[1:])
    (value,) = aligned(args[1:], batched[1:], x.ndim - 1)
    return where(_outside(moved, x), value, applied(moved, x, x._lift(0)))


def _windows_vjp(op: Windows, args: Args, out: Tensor, g: Tensor) -> Given:
    """Each element gathers from the window that has it at each tap, so nothing is scattered."""
    x = args[0]
    offset = places(x, op.axis).unsqueeze(-1) - x._builder.iota(op.size) * op.dilation
    window = offset // op.stride if op.stride > 1 else offset
    covers = (offset >= 0) & (window < g.shape[op.axis])
    covers = covers & (window * op.stride == offset) if op.stride > 1 else covers
    taps = applied(GatherElements(op.axis), g, window.broadcast_to(*x.shape, op.size))
    return [where(covers, taps, 0).sum(-1)]


def _transpose_vjp(op: Transpose, args: Args, out: Tensor, g: Tensor) -> Given:
    return [g._ordered(*map(op.order.index, range(g.ndim)))]


def _broadcast_vmap(op: Broadcast, args: Args, batched: Batched) -> Tensor:
    (x,) = aligned(args, batched, len(op.shape))
    return applied(Broadcast((x._type.shape[0], *op.shape)), x)


def _reindex_vjp(op: Reindex, args: Args, out: Tensor, g: Tensor) -> Given:
    x, flat = args[0], args[0].flatten()
    offsets = applied(op, places(flat, 0).reshape(x.shape))
    return [summed_at(flat, offsets.flatten(), g.flatten(), 0).reshape(x.shape)]


def _reindex_vmap(op: Reindex, args: Args, batched: Batched) -> Tensor:
    first, *rest = axes(len(op.shape) + 1)
    shifted = (substitute(place, by_counter(rest)) for place in op.places)
    return applied(Reindex((args[0]._type.shape[0], *op.shape), (first, *shifted)), *args)


REGISTRY.teach(Reindex, jvp=linear, vjp=_reindex_vjp, vmap=_reindex_vmap)
REGISTRY.teach(
    Broadcast, vjp=lambda op, args, out, g: [unbroadcast(g, args[0])], vmap=_broadcast_vmap
)
REGISTRY.teach(
    Transpose,
    vjp=_transpose_vjp,
    vmap=lambda op, args, batched: args[0].transpose(0, *(n + 1 for n in op.order)),
)
REGISTRY.teach(
    Reshape,
    vjp=lambda op, args, out, g: [g.reshape(args[0].shape)],
    vmap=lambda op, args, batched: applied(Reshape((args[0]._type.shape[0], *op.shape)), *args),
)
REGISTRY.teach(Slice, vjp=slice_vjp, vmap=next_axis)
REGISTRY.teach(Concat, vjp=_concat_vjp, vmap=next_axis)
REGISTRY.teach(Pad, vjp=_pad_vjp, vmap=_pad_vmap)
REGISTRY.teach(Windows, vjp=_windows_vjp, vmap=next_axis)
for _kind in (Broadcast, Transpose, Reshape, Slice, Concat, Pad, Windows):
    REGISTRY.teach(_kind, jvp=linear)
