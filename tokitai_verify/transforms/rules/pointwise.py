"""Ops on each element alone. Their Jacobians are diagonal, so one table serves both directions."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from tokitai_verify.algebra.types import QUARTERS, ROUNDINGS, float_limits
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.library import cos, exp, log, sign, sin, sqrt, trunc, where
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph import pointwise as ops
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.precision import Truncate
from tokitai_verify.graph.registry import REGISTRY
from tokitai_verify.transforms.rules.common import Args, applied, elementwise, unbroadcast
from tokitai_verify.transforms.sites import Given

ERF_SLOPE = 2 / math.sqrt(math.pi)

Scaling = Callable[..., Tensor] | None
"""From a tangent, the result and the operands to the tangent times one partial derivative."""


def _same(t: Tensor, *_: Tensor) -> Tensor:
    return t


def _negated(t: Tensor, *_: Tensor) -> Tensor:
    return -t


def _unless(t: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Nothing where `low < high`, and half at a tie."""
    return where(low < high, 0, where(low == high, t * 0.5, t))


def _by_base(t: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return t * (b * where((a == 0) & (b == 0), 1, a) ** (b - 1))


def _by_exponent(t: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return t * (y * log(where((a == 0) & (b >= 0), 1, a)))


_PRODUCT = (lambda t, y, a, b, *_: t * b, lambda t, y, a, b, *_: a * t)
_FUNCTIONS: dict[str, tuple[Scaling, ...]] = {
    **dict.fromkeys(("sign", *ROUNDINGS), (None,)),
    "floor_divide": (None, None),
    "divide": (lambda t, y, a, b: t / b, lambda t, y, a, b: -(t / b * y)),
    "remainder": (_same, lambda t, y, a, b: -(t * (a // b))),
    "fmod": (_same, lambda t, y, a, b: -(t * trunc(a / b))),
    "fma": (*_PRODUCT, _same),
    "pow": (_by_base, _by_exponent),
    "abs": (lambda t, y, x: t * sign(x),),
    "sqrt": (lambda t, y, x: t * 0.5 / y,),
    "exp": (lambda t, y, x: t * y,),
    "exp2": (lambda t, y, x: t * (y * math.log(2)),),
    "expm1": (lambda t, y, x: t * (y + 1),),
    "log": (lambda t, y, x: t / x,),
    "log2": (lambda t, y, x: t / x / math.log(2),),
    "log1p": (lambda t, y, x: t / (1 + x),),
    "erf": (lambda t, y, x: t * (ERF_SLOPE * exp(-(x * x))),),
    "tanh": (lambda t, y, x: t * (1 - y * y),),
    "sin": (lambda t, y, x: t * cos(x),),
    "cos": (lambda t, y, x: -(t * sin(x)),),
    "tan": (lambda t, y, x: t * (1 + y * y),),
    "asin": (lambda t, y, x: t / sqrt(1 - x * x),),
    "acos": (lambda t, y, x: -(t / sqrt(1 - x * x)),),
    "atan": (lambda t, y, x: t / (1 + x * x),),
}
_OPS: dict[type[Op], tuple[Scaling, ...]] = {
    ops.Add: (_same, _same),
    ops.Sub: (_same, _negated),
    ops.Mul: _PRODUCT,
    ops.Neg: (_negated,),
    ops.Maximum: (lambda t, y, a, b: _unless(t, a, b), lambda t, y, a, b: _unless(t, b, a)),
    ops.Minimum: (lambda t, y, a, b: _unless(t, b, a), lambda t, y, a, b: _unless(t, a, b)),
    ops.Relu: (lambda t, y, x: where(y <= 0, 0, t),),
    ops.Where: (None, lambda t, y, c, *_: where(c, t, 0), lambda t, y, c, *_: where(c, 0, t)),
}


def _scalings(op: Op) -> tuple[Scaling, ...]:
    if not isinstance(op, ops.Apply):
        return _OPS[type(op)]
    if op.name not in _FUNCTIONS:
        raise InputError(f"the op {op.name} has no derivative")
    return _FUNCTIONS[op.name]


def _jvp(op: Op, args: Args, out: Tensor, tangents: Given) -> Tensor | None:
    pairs = zip(_scalings(op), tangents, strict=True)
    terms = [scale(t, out, *args) for scale, t in pairs if scale and t is not None]
    return reduce(operator.add, terms).broadcast_to(out.shape) if terms else None


def _vjp(op: Op, args: Args, out: Tensor, g: Tensor) -> Given:
    pairs = zip(_scalings(op), args, strict=True)
    return [unbroadcast(scale(g, out, *args), x) if scale else None for scale, x in pairs]


def _unsaturated(op: Any, x: Tensor, out: Tensor, t: Tensor) -> Tensor:
    """Rounding counts as the identity, and saturation does not."""
    if not (op.saturate and out.domain.storage in QUARTERS):
        return t
    most = float(float_limits(out.domain.dtype).max)
    return where(most < abs(x.astype(x.domain.wide)), 0, t)


def _convert_jvp(op: Op, args: Args, out: Tensor, tangents: Args) -> Tensor:
    return applied(ops.Convert(out.domain.name), _unsaturated(op, args[0], out, tangents[0]))


def _convert_vjp(op: Op, args: Args, out: Tensor, g: Tensor) -> Given:
    return [_unsaturated(op, args[0], out, g.astype(args[0].domain))]


for _kind in (*_OPS, ops.Apply):
    REGISTRY.teach(_kind, jvp=_jvp, vjp=_vjp, vmap=elementwise)
REGISTRY.teach(ops.Convert, jvp=_convert_jvp, vjp=_convert_vjp, vmap=elementwise)
REGISTRY.teach(ops.Detach, vmap=elementwise)
REGISTRY.teach(Truncate, vmap=elementwise)
