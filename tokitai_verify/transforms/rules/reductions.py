"""Ops that run along an axis."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from tokitai_verify.algebra.expr import Const
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.library import flip, where
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.leaves import Fill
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
from tokitai_verify.transforms import functions
from tokitai_verify.transforms.rules.common import Args, applied, linear, next_axis, part, places
from tokitai_verify.transforms.sites import Given

MAX_UNROLLED = 64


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


def _unrolled(op: Reduce, x: Tensor, out: Tensor) -> Callable[[Tensor], Tensor]:
    """No op keeps the running values of a user's fold, so its steps are written out."""
    count = x._type.shape[op.axis]
    if not isinstance(count, Const) or count.value > MAX_UNROLLED:
        raise InputError(
            f"the op reduce has a derivative only along a fixed axis of at most {MAX_UNROLLED} "
            f"elements, and axis {op.axis} of {x._type} is none"
        )

    def step(*pair: Tensor) -> Tensor:
        return op._group.run(pair, lambda member, own: x._builder.add(member, *own))

    def folded(x: Tensor) -> Tensor:
        terms = (part(x, op.axis, k, 1) for k in range(count.value))
        total = reduce(step, terms, x._builder.add(Fill(x.domain.name, (), op.identity)))
        return total.broadcast_to(_kept(op, out).shape).reshape(out.shape)

    return folded


def _reduce_jvp(op: Reduce, args: Args, out: Tensor, tangents: Args) -> Any:
    return functions.jvp(_unrolled(op, args[0], out), args, tangents)[1]


def _reduce_vjp(op: Reduce, args: Args, out: Tensor, g: Tensor) -> Any:
    return functions.vjp(_unrolled(op, args[0], out), args)[1](g)


REGISTRY.teach(Sum, jvp=linear, vjp=_sum_vjp)
REGISTRY.teach(AlternatingSum, jvp=linear, vjp=_alternating_vjp)
REGISTRY.teach(CumSum, jvp=linear, vjp=_cumsum_vjp)
REGISTRY.teach(Max, jvp=_extreme_jvp, vjp=_extreme_vjp)
REGISTRY.teach(Min, jvp=_extreme_jvp, vjp=_extreme_vjp)
REGISTRY.teach(Prod, jvp=_prod_jvp, vjp=_prod_vjp)
REGISTRY.teach(Reduce, jvp=_reduce_jvp, vjp=_reduce_vjp)
for _kind in (Sum, AlternatingSum, CumSum, Max, Min, Prod, Reduce, ArgMax, ArgMin):
    REGISTRY.teach(_kind, vmap=next_axis)
