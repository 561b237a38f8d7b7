"""Integers, or 8-bit floats, with a scale and a zero point."""

from tokitai_verify.algebra.domains import Domain, f32, i32, u8
from tokitai_verify.errors import InputError
from tokitai_verify.frontend import library as lib
from tokitai_verify.frontend.library.quantising import saturated
from tokitai_verify.frontend.onnx.call import Call, Converter
from tokitai_verify.frontend.onnx.ops.windows import convolved
from tokitai_verify.frontend.tensor import Tensor


def _along(values: Tensor, trailing: int) -> Tensor:
    """A vector goes along the axis that so many follow."""
    if values.ndim != 1:
        return values
    return values.reshape(()) if _is_single(values) else values.reshape(-1, *[1] * trailing)


def _is_single(values: Tensor) -> bool:
    return all(isinstance(n, int) and n == 1 for n in values.shape)


def _spread(call: Call, values: Tensor) -> Tensor:
    """A scale or a zero point for the whole input, for each place on an axis, or for each block."""
    x = call[0]
    if _is_single(values):
        return values.reshape(())
    axis, block = call.axis(1), call.get("block_size", 0)
    if block > 0:
        return lib.take(values, call.iota(x.shape[axis]) // block, axis).broadcast_to(x.shape)
    if values.ndim != 1:
        raise InputError("without block_size, its scale and zero point have at most one axis")
    return _along(values, x.ndim - 1 - axis).broadcast_to(x.shape)


def _saturated(x: Tensor, zero: Tensor | None, domain: Domain, saturate: bool = True) -> Tensor:
    if not domain.rounding and (domain.dtype.kind not in "iu" or domain.dtype.itemsize > 2):
        raise InputError(f"quantising to {domain} is not supported")
    return saturated(x.astype(x.domain.wide), zero, domain, saturate)


def _quantize(call: Call) -> Tensor:
    zero = _spread(call, call[2]) if call.has(2) else None
    domain = call.domain("output_dtype", u8) if zero is None else zero.domain
    precision = call.domain("precision", call[1].domain if call[1].domain.rounding else f32)
    ratio = call[0].astype(precision) / _spread(call, call[1]).astype(precision)
    return _saturated(ratio, zero, domain, bool(call.get("saturate", 1)))


def _centred(x: Tensor, zero: Tensor | None) -> Tensor:
    domain = x.domain.wide if x.domain.rounding else i32
    return x.astype(domain) if zero is None else x.astype(domain) - zero.astype(domain)


def _dequantize(call: Call) -> Tensor:
    zero, scale = _spread(call, call[2]) if call.has(2) else 0, _spread(call, call[1])
    real = lib.dequantize(call[0], scale.astype(f32), zero)
    return real.astype(call.domain("output_dtype", scale.domain))


def _operand(call: Call, n: int, zero: int, trailing: int) -> Tensor:
    return _centred(call[n], _along(call[zero], trailing) if call.has(zero) else None)


def _requantized(call: Call, total: Tensor, first: int, second: int) -> Tensor:
    a, b = _along(call[1], first).astype(f32), _along(call[4], second).astype(f32)
    scale = a * b / _along(call[6], first).astype(f32)
    return _saturated(total.astype(f32) * scale, _along(call[7], first), call[7].domain)


def _linear_conv(call: Call) -> Tensor:
    rank = call[3].ndim
    x, w = _operand(call, 0, 2, 0), _operand(call, 3, 5, rank - 1)
    return _requantized(call, convolved(call, x, w, call.optional(8)), 0, rank - 2)


CONVERTERS: dict[str, Converter] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "MatMulInteger": lambda call: _operand(call, 0, 2, 1) @ _operand(call, 1, 3, 0),
    "ConvInteger": lambda call: convolved(
        call, _operand(call, 0, 2, 0), _operand(call, 1, 3, call[1].ndim - 1), None
    ),
    "QLinearMatMul": lambda call: _requantized(
        call, _operand(call, 0, 2, 1) @ _operand(call, 3, 5, 0), 1, 0
    ),
    "QLinearConv": _linear_conv,
}
