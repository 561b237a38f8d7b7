"""Ops on small arrays that are known at import, which is how models compute their shapes.

A fold gives None where it has no exact answer, and the op then runs like any other. Floats are
computed only where nothing rounds. A symbolic truth value is an expression that is 0 or 1.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.expr import ONE, ZERO, Const, Expr, maximum, minimum, walk
from tokitai_verify.algebra.types import MAX_SIZE, is_foreign
from tokitai_verify.frontend.lengths import position
from tokitai_verify.frontend.onnx.call import Call, Converter, Result
from tokitai_verify.frontend.onnx.ops.reductions import reduced_axes
from tokitai_verify.frontend.onnx.sizes import Sizes
from tokitai_verify.frontend.onnx.values import SMALL, Known, dtype_numbered, dtype_of

_MAX_TERMS = 64
_MAX_SHIFT = 64
"""PyTorch rolls an axis by a shift modulo its length. A shorter axis is ruled out."""
_BOOL = np.dtype(bool)

Symbolic = Callable[..., Expr | None]


def _all(call: Call) -> list[Known]:
    return [call.known(n) for n in range(len(call.values))]


def _parts(value: Expr) -> list[Expr]:
    return list(islice(walk(value), _MAX_TERMS + 1))


def _mapped(sizes: Sizes, function: Symbolic, dtype: np.dtype[Any], *args: Known) -> Known | None:
    elements, results = np.broadcast(*(arg.expressions for arg in args)), []
    for operands in elements:
        if (result := function(sizes, *operands)) is None:
            return None
        if len(parts := _parts(result := sizes.normal(result))) > _MAX_TERMS:
            parts = _parts(result := sizes.shortened(result))
        huge = any(isinstance(part, Const) and abs(part.value) > MAX_SIZE for part in parts)
        if len(parts) > _MAX_TERMS or (huge and result.free):
            return None
        results.append(result)
    return Known(np.array(results, object).reshape(elements.shape), dtype)


def _pointwise(concrete: Callable[..., Any], symbolic: Symbolic, truth: bool = False) -> Converter:
    def fold(call: Call) -> Known | None:
        args = _all(call)
        if any(arg.dtype.kind not in "iub" + "f" * truth for arg in args):
            return None
        try:
            if np.broadcast(*(arg.array for arg in args)).size > SMALL:
                return None
        except ValueError:
            return None
        dtype = _BOOL if truth else args[-1].dtype
        if any(arg.symbolic for arg in args):
            return _mapped(call.sizes, symbolic, dtype, *args)
        with np.errstate(all="ignore"):
            result = concrete(*(arg.array for arg in args))
        return None if result is None else Known(np.asarray(result).astype(dtype))

    return fold


def _less(sizes: Sizes, a: Expr, b: Expr) -> Expr:
    answer = sizes.is_negative(a - b)
    return minimum(ONE, maximum(ZERO, b - a)) if answer is None else Const(int(answer))


def _equal(sizes: Sizes, a: Expr, b: Expr) -> Expr:
    return ONE - _less(sizes, a, b) - _less(sizes, b, a)


def _where(sizes: Sizes, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    agree = sizes.normal(_equal(sizes, then, otherwise))
    if condition == agree:
        return otherwise
    if sizes.normal(ONE - condition) == agree:
        return then
    return otherwise + condition * (then - otherwise)


def _divided(sizes: Sizes, a: Expr, b: Expr) -> Expr | None:
    """Rounded towards zero."""
    if not isinstance(b, Const):
        return shapes.quotient(a, b)
    if b.value <= 0:
        return None
    return maximum(a, ZERO) // b - maximum(ZERO - a, ZERO) // b


def _truncated(a: np.ndarray, b: np.ndarray) -> Any:
    return (a - np.fmod(a, b)) // b if b.all() else None


def _mod(call: Call) -> Any:
    def symbolic(sizes: Sizes, a: Expr, b: Expr) -> Expr | None:
        if isinstance(a, Const) and b.free and abs(a.value) <= _MAX_SHIFT and not call.get("fmod"):
            fits = sizes.limit(ZERO - b, a.value if a.value < 0 else -a.value - 1)
            return (a + b if a.value < 0 else a) if fits else None
        if not isinstance(b, Const) or (quotient := _divided(sizes, a, b)) is None:
            return None
        return a - (quotient if call.get("fmod") else a // b) * b

    remainder = np.fmod if call.get("fmod") else np.mod
    return _pointwise(lambda a, b: remainder(a, b) if b.all() else None, symbolic)(call)


def _is_inf(call: Call) -> Known | None:
    x = call.known(0)
    both = call.get("detect_positive") and call.get("detect_negative")
    return Known(np.isinf(x.array)) if both and x.dtype.kind == "f" else None


def _cast(call: Call, dtype: np.dtype[Any]) -> Known | None:
    x = call.known(0)
    if x.symbolic and dtype.kind == "b":
        return _mapped(call.sizes, lambda sizes, a: ONE - _equal(sizes, a, ZERO), dtype, x)
    if x.symbolic:
        whole = dtype == np.int64 or (
            dtype == np.int32
            and all(call.sizes.limit(n, 2**31 - 1) for n in x.array.flat)
            and all(call.sizes.limit(ZERO - n, 2**31) for n in x.array.flat)
        )
        return Known(x.array, dtype) if whole else None
    # E5M2 passes for one of NumPy's floats, and a cast to it may saturate an infinity.
    if x.dtype.kind not in "iubf" or dtype.kind not in "iubf" or is_foreign(dtype):
        return None
    with np.errstate(all="ignore"):
        result = x.array.astype(dtype)
    exact = result.ravel().tolist() == x.array.ravel().tolist()
    return Known(result) if exact or (x.dtype.kind != "f" and dtype.kind != "f") else None


def _gather(call: Call) -> Known | None:
    data, indices = _all(call)
    length = data.shape[axis := call.axis()]
    if indices.symbolic or indices.dtype.kind != "i":
        return None
    if not ((-length <= indices.array) & (indices.array < length)).all():
        return None
    return Known(np.take(data.array, indices.array, axis), data.dtype)


def _concat(call: Call) -> Known | None:
    parts, axis = _all(call), call.axis()
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        return None
    symbolic = any(part.symbolic for part in parts)
    arrays = [part.expressions if symbolic else part.array for part in parts]
    return Known(np.concatenate(arrays, axis), parts[0].dtype)


def _reduction(concrete: np.ufunc, combine: Callable[[Expr, Expr], Expr]) -> Converter:
    def fold(call: Call) -> Known | None:
        x, axes = call.known(0), reduced_axes(call)
        if x.dtype.kind not in "iu" or x.ndim != 1 or len(axes) != 1:
            return None
        if not x.array.size and concrete.identity is None:
            return None
        shape = (1,) * (position(axes[0], 1) + bool(call.get("keepdims")))
        if not x.symbolic:
            return Known(concrete.reduce(x.array, dtype=x.dtype).reshape(shape))
        total = call.sizes.normal(reduce(combine, x.array.flat))
        return Known(np.full(shape, total, object), x.dtype)

    return fold


def _variadic(concrete: np.ufunc, combine: Callable[[Expr, Expr], Expr]) -> Converter:
    return _pointwise(lambda *xs: reduce(concrete, xs), lambda _, *xs: reduce(combine, xs))


def _unrounded(
    concrete: np.ufunc,
    exact: Callable[..., Fraction | int | None],
    on_integers: Converter | None = None,
) -> Converter:
    """On floats, the result if it is the true one, which is what both numerics would give."""

    def fold(call: Call) -> Result:
        args = _all(call)
        if any(arg.dtype not in (np.float32, np.float64) for arg in args):
            return on_integers(call) if on_integers else None
        if math.prod(arg.array.size for arg in args) > SMALL:
            return None
        with np.errstate(all="ignore"):
            result = concrete(*(arg.array for arg in args)).astype(args[0].dtype)
        for numbers in np.broadcast(result, *(arg.array for arg in args)):
            if not np.isfinite(numbers).all():
                return None
            found, *operands = (Fraction(float(n)) for n in numbers)
            if exact(*operands) != found:
                return None
        return Known(result)

    return fold


def _root(x: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(x.numerator), math.isqrt(x.denominator))
    return root if root * root == x else None


FOLDS: dict[str, Converter] = {
    "Add": _unrounded(np.add, operator.add, _variadic(np.add, Expr.__add__)),
    "Sub": _unrounded(np.subtract, operator.sub, _pointwise(np.subtract, lambda _, a, b: a - b)),
    "Mul": _unrounded(np.multiply, operator.mul, _variadic(np.multiply, Expr.__mul__)),
    "Div": _unrounded(np.divide, operator.truediv, _pointwise(_truncated, _divided)),
    "Floor": _unrounded(np.floor, math.floor),
    "Ceil": _unrounded(np.ceil, math.ceil),
    "Sqrt": _unrounded(np.sqrt, _root),
    "Pow": _unrounded(np.power, lambda x, power: _root(x) if power == 0.5 else None),
    "Mod": _mod,
    "Neg": _pointwise(np.negative, lambda _, a: ZERO - a),
    "Abs": _pointwise(np.abs, lambda _, a: maximum(a, ZERO - a)),
    "Min": _variadic(np.minimum, minimum),
    "Max": _variadic(np.maximum, maximum),
    "Equal": _pointwise(np.equal, _equal, truth=True),
    "Less": _pointwise(np.less, _less, truth=True),
    "Greater": _pointwise(np.greater, lambda s, a, b: _less(s, b, a), truth=True),
    "LessOrEqual": _pointwise(np.less_equal, lambda s, a, b: _less(s, a, b + 1), truth=True),
    "GreaterOrEqual": _pointwise(np.greater_equal, lambda s, a, b: _less(s, b, a + 1), truth=True),
    "IsInf": _is_inf,
    "Not": _pointwise(np.logical_not, lambda _, a: ONE - a),
    "And": _variadic(np.logical_and, minimum),
    "Or": _variadic(np.logical_or, maximum),
    "Where": _pointwise(np.where, _where),
    "Cast": lambda call: _cast(call, dtype_numbered(call.get("to"))),
    "Gather": _gather,
    "Concat": _concat,
    "ReduceProd": _reduction(np.multiply, Expr.__mul__),
    "ReduceSum": _reduction(np.add, Expr.__add__),
    "ReduceMin": _reduction(np.minimum, minimum),
    "ReduceMax": _reduction(np.maximum, maximum),
}


def cast_like(call: Call) -> Known | None:
    return _cast(call, dtype_of(call.value(1)))
