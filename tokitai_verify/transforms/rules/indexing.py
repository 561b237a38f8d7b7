"""Ops whose indices are data. The indices are guarded already, so these rules add no guard."""

import operator
from functools import reduce

from tokitai_verify.algebra.domains import i64
from tokitai_verify.algebra.expr import Const
from tokitai_verify.frontend.composites import zeros_like
from tokitai_verify.frontend.library import clip, maximum, where
from tokitai_verify.frontend.library.operands import in_wide
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.indexing import Gather, GatherElements, Indices, Scatter, TopK
from tokitai_verify.graph.op import put
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.transforms.rules.common import (
    Args,
    Batched,
    along,
    applied,
    elementwise,
    linear,
    next_axis,
    part,
    places,
)
from tokitai_verify.transforms.sites import Given

_FEW = 4
"""Up to this many indices on an axis, comparing each with every place is faster than a scatter."""


def _position(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    """The place that each index names, as an op's definition finds it."""
    count = x.shape[axis]
    return clip(where(indices < 0, indices + count, indices), 0, maximum(count - 1, 0))


def summed_at(x: Tensor, indices: Tensor, g: Tensor, axis: int) -> Tensor:
    """Zeros like `x`, with each element of `g` added at its index on the axis."""
    count, indices = g._type.shape[axis], indices.unsqueeze(range(x.ndim - indices.ndim))

    def term(k: int) -> Tensor:
        hit = _position(part(indices, axis, k, 1), x, axis) == places(x, axis)
        return where(hit, part(g, axis, k, 1), 0)

    whole = put(x._type.shape, axis, count) == g._type.shape
    if whole and isinstance(count, Const) and 0 < count.value <= _FEW:
        return reduce(operator.add, map(term, range(count.value)))

    def scattered(x: Tensor, g: Tensor) -> Tensor:
        return applied(Scatter(axis, "add"), zeros_like(x), indices.broadcast_to(g.shape), g)

    return in_wide("scatter", scattered, x, g)


def gather_vjp(op: Gather, args: Args, out: Tensor, g: Tensor) -> Given:
    x, flat = args[0], args[1].flatten()
    rows = g.reshape(*x.shape[: op.axis], *flat.shape, *x.shape[op.axis + 1 :])
    return [summed_at(x, along(flat, op.axis, x.ndim), rows, op.axis), None]


def gather_vmap(op: Gather, args: Args, batched: Batched) -> Tensor:
    (x, indices), axis = args, op.axis
    if not batched[1]:
        return applied(Gather(axis + 1), x, indices)
    if not batched[0]:
        taken = applied(op, x, indices)
        return taken._ordered(axis, *range(axis), *range(axis + 1, taken.ndim))
    before, after, count = (
        x.shape[: axis + 1],
        x.shape[axis + 2 :],
        indices._count(range(1, indices.ndim)),
    )
    flat = indices.reshape(indices.shape[0], *[1] * axis, count, *[1] * len(after))
    taken = applied(GatherElements(axis + 1), x, flat.broadcast_to(*before, count, *after))
    return taken.reshape(*before, *indices.shape[1:], *after)


class _Scattering:
    """The Jacobian of a scatter: a factor for each element of the data, and for each update."""

    def __init__(self, op: Scatter, args: Args, out: Tensor) -> None:
        (self.x, self.indices, self.updates), self.op, self.out = args, op, out

    def read(self, data: Tensor) -> Tensor:
        """For each update, the element that it goes to."""
        return applied(GatherElements(self.op.axis), data, self.indices)

    def into(self, data: Tensor, updates: Tensor, combine: str) -> Tensor:
        updates = updates.broadcast_to(self.indices.shape)
        return applied(Scatter(self.op.axis, combine), data, self.indices, updates)

    def is_last(self) -> Tensor:
        """Whether no later update overwrites it."""
        own, none = places(self.updates, self.op.axis), self.x._builder.constant(-1, i64)
        return self.read(self.into(none.broadcast_to(self.x.shape), own, "set")) == own

    def extremes(self) -> tuple[Tensor, Tensor, Tensor]:
        """Which data and which updates are the result, and how many of them."""
        data, updates = self.x == self.out, self.updates == self.read(self.out)
        one = self.x._unit("one")
        return data, updates, self.into(where(data, one, 0), where(updates, one, 0), "add")

    def others(self) -> Tensor:
        """For each update, the product of all else that goes to its place."""
        axis = self.op.axis
        hits = applied(Gather(0), self.x._builder.iota(self.x.shape[axis]), self.indices)
        rows, columns = hits.unsqueeze(axis + 1), hits.unsqueeze(axis)
        joins = (rows == columns) & (places(rows, axis) != places(columns, axis + 1))
        return self.read(self.x) * where(joins, self.updates.unsqueeze(axis), 1).prod(axis + 1)

    def factors(self) -> Tensor:
        return self.into(self.x._unit("one").broadcast_to(self.x.shape), self.updates, "mul")


def _scatter_jvp(op: Scatter, args: Args, out: Tensor, tangents: Given) -> Tensor:
    if op.combine in ("set", "add"):
        return linear(op, args, out, tangents)
    at, pairs = _Scattering(op, args, out), zip(args[::2], tangents[::2], strict=True)
    data, updates = (zeros_like(x) if t is None else t for x, t in pairs)
    if op.combine == "mul":
        return at.into(data * at.factors(), updates * at.others(), "add")
    in_data, in_updates, count = at.extremes()
    return at.into(where(in_data, data, 0), where(in_updates, updates, 0), "add") / count


def _scatter_vjp(op: Scatter, args: Args, out: Tensor, g: Tensor) -> Given:
    at = _Scattering(op, args, out)
    match op.combine:
        case "add":
            return [g, None, at.read(g)]
        case "set":
            return [at.into(g, g._lift(0), "set"), None, where(at.is_last(), at.read(g), 0)]
        case "mul":
            return [g * at.factors(), None, at.read(g) * at.others()]
    in_data, in_updates, count = at.extremes()
    return [where(in_data, g / count, 0), None, where(in_updates, at.read(g / count), 0)]


REGISTRY.teach(Gather, jvp=linear, vjp=gather_vjp, vmap=gather_vmap)
REGISTRY.teach(
    GatherElements,
    jvp=linear,
    vjp=lambda op, args, out, g: [summed_at(args[0], args[1], g, op.axis), None],
    vmap=next_axis,
)
REGISTRY.teach(Scatter, jvp=_scatter_jvp, vjp=_scatter_vjp, vmap=next_axis)
REGISTRY.teach(TopK, vmap=next_axis)
REGISTRY.teach(Indices, vmap=elementwise)
