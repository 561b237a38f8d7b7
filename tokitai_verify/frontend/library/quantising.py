"""Affine quantisation to integers, or to 8-bit floats, whose scale may vary along an axis."""

from typing import Any

import numpy as np

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.domains import Domain, f32, i8, i64
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import position
from tokitai_verify.frontend.library import elementwise
from tokitai_verify.frontend.library.operands import alike, traced
from tokitai_verify.frontend.tensor import Tensor


def _along(parameter: Tensor, x: Tensor, axis: int | None) -> Tensor:
    if axis is not None and parameter.ndim == 1:
        parameter = parameter.unsqueeze(range(1, x.ndim - position(axis, x.ndim)))
    if shapes.broadcast(x._type.shape, parameter._type.shape) != x._type.shape:
        raise InputError(f"cannot broadcast a scale or zero point {parameter._type} to {x._type}")
    return parameter


def _own(x: Tensor, value: Any, default: Any, what: str) -> Tensor:
    """An array keeps its dtype, and Python numbers take the default domain."""
    if isinstance(value, Tensor):
        return value
    builder = x._builder
    return (
        builder.array(value, what) if hasattr(value, "dtype") else builder.constant(value, default)
    )


def quantize(x: Tensor, scale: Any, zero_point: Any = 0, axis: int | None = None) -> Tensor:
    """`round(x / scale) + zero_point`, saturated, in the zero point's domain: by default `i8`."""
    if not (wide := traced("quantize", x).domain.wide).rounding:
        raise InputError(f"quantize needs a float domain, not {x.domain}; use astype")
    zero = _along(_own(x, zero_point, i8, "the zero point"), x, axis)
    ratio = x.astype(wide) / _along(_own(x, scale, wide, "the scale"), x, axis).astype(wide)
    if not (zero._is_integer or (zero.domain.rounding and zero.domain.dtype.itemsize == 1)):
        raise InputError(f"a zero point is an integer or an 8-bit float, not {zero._type}")
    return saturated(ratio, zero, zero.domain)


def saturated(ratio: Tensor, zero: Tensor | None, domain: Domain, saturate: bool = True) -> Tensor:
    """The nearest code to a wide float plus the zero point. Only an 8-bit float may overflow."""
    x = ratio if domain.rounding else elementwise.round(ratio)
    x = x if zero is None else x + zero.astype(x.domain)
    if domain.rounding:
        return x.astype(domain, saturate=saturate)
    limits = np.iinfo(domain.dtype)
    return elementwise.clip(x, limits.min, limits.max).astype(domain)


def dequantize(q: Tensor, scale: Any, zero_point: Any = 0, axis: int | None = None) -> Tensor:
    """`(q - zero_point) * scale`, in the scale's domain: by default `f32`."""
    if traced("dequantize", q)._parts:
        raise InputError(f"dequantize takes plain integers, not {q.domain}; use astype")
    factor = _along(_own(q, scale, f32, "the scale"), q, axis)
    if not (wide := factor.domain.wide).rounding:
        raise InputError(f"a scale is a float, not {factor._type}")
    zero = _along(alike("dequantize", q, zero_point)[1], q, axis)
    exact = i64 if q._is_integer and q.domain.dtype.itemsize > 2 else wide
    centred = (q.astype(exact) - zero.astype(exact)).astype(wide)
    return (centred * factor.astype(wide)).astype(factor.domain)
