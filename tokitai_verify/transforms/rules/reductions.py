"""Ops that run along an axis."""

from typing import Any

from tokitai_verify.frontend.library import flip, where
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.reductions import (
    AlternatingSum,
    ArgMax,
    ArgMin,
    CumSum,
    Max,
    Min,
    Prod,
    Reduce,
    Sum,
)
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.transforms import unrolling
from tokitai_verify.transforms.rules.common import Args, applied, linear, next_axis, places
from tokitai_verify.transforms.sites import Given


def _kept(op: Any, y: Tensor) -> Tensor:
    """With the axis that was reduced."""
    return y if op.keep else y.unsqueeze(op.axis)


def _sum_vjp(op: Sum, args: Args, out: Tensor, g: Tensor) -> Given:
    return [(_kept(op, g) if op.axis else g).broadcast_to(args[0].shape)]


def _alternating_vjp(op: AlternatingSum, args: Args, out: Tensor, g: Tensor) -> Given:
    each = _kept(op, g).broadcast_to(args[0].shape)
    return [where(places(args[0], op.axis) % 2 == 0, each, -each)]


def _cumsum_vjp(op: CumSum, args: Args, out: Tensor, g: Tensor) -> Given:
    return [flip(applied(op, flip(g, op.axis)), op.axis)]


def _shares(op: Any, x: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    """Which elements are extreme, and how many."""
    hit = x == _kept(op, out)
    return hit, where(hit, x._unit("one"), 0).sum(op.axis, keepdims=op.keep)


def _extreme_jvp(op: Any, args: Args, out: Tensor, tangents: Args) -> Tensor:
    hit, count = _shares(op, args[0], out)
    return where(hit, tangents[0], 0).sum(op.axis, keepdims=op.keep) / count


def _extreme_vjp(op: Any, args: Args, out: Tensor, g: Tensor) -> Given:
    hit, count = _shares(op, args[0], out)
    return [where(hit, _kept(op, g / count), 0)]


def _others(op: Prod, x: Tensor) -> Tensor:
    """For each element the product of all the others. No division is made, so zeros are right."""
    rows = x.unsqueeze(op.axis)
    own = places(x.unsqueeze(op.axis + 1), op.axis) == places(rows, op.axis + 1)
    return where(own, 1, rows).prod(op.axis + 1)


def _prod_jvp(op: Prod, args: Args, out: Tensor, tangents: Args) -> Tensor:
    return (tangents[0] * _others(op, args[0])).sum(op.axis, keepdims=op.keep)


def _prod_vjp(op: Prod, args: Args, out: Tensor, g: Tensor) -> Given:
    return [_kept(op, g) * _others(op, args[0])]


REGISTRY.teach(Sum, jvp=linear, vjp=_sum_vjp)
REGISTRY.teach(AlternatingSum, jvp=linear, vjp=_alternating_vjp)
REGISTRY.teach(CumSum, jvp=linear, vjp=_cumsum_vjp)
REGISTRY.teach(Max, jvp=_extreme_jvp, vjp=_extreme_vjp)
REGISTRY.teach(Min, jvp=_extreme_jvp, vjp=_extreme_vjp)
REGISTRY.teach(Prod, jvp=_prod_jvp, vjp=_prod_vjp)
REGISTRY.teach(Reduce, jvp=unrolling.jvp, vjp=unrolling.vjp)
for _kind in (Sum, AlternatingSum, CumSum, Max, Min, Prod, Reduce, ArgMax, ArgMin):
    REGISTRY.teach(_kind, vmap=next_axis)
