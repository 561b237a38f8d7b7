"""Complex and quantised tensors. Each is held as parts, in a domain that kernels have.

Only a program's inputs and outputs are nodes of these domains.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain, TensorType, bool_, f32, i32, i64
from tokitai_verify.algebra.expr import TRUE
from tokitai_verify.algebra.shapes import at_most, broadcast
from tokitai_verify.algebra.viewed import COMPLEX, Complex, Quantised, Viewed
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.lengths import Length
from tokitai_verify.frontend.library import (
    concat,
    cos,
    dequantize,
    exp,
    isnan,
    maximum,
    minimum,
    quantize,
    sin,
    sqrt,
    where,
)
from tokitai_verify.frontend.library.operands import alike
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.indexing import Scatter
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.moves import Broadcast, Reshape
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.pointwise import Add, Apply, Mul, Neg, Sub, Where
from tokitai_verify.graph.products import MatMul
from tokitai_verify.graph.reductions import CumSum, Sum
from tokitai_verify.graph.views import Reinterpret


def _only_moves(op: Op) -> bool:
    if isinstance(op, Scatter):
        return op.combine == "set"
    return op.locality in ("reindexing", "gather") or isinstance(op, Broadcast | Reshape | Where)


class _Composite(Tensor):
    def __init__(self, domain: Domain, *parts: Tensor) -> None:
        self._builder, self._parts = parts[0]._builder, parts
        self._type = TensorType(domain, parts[0]._type.shape)

    @property
    def _is_integer(self) -> bool:
        return False

    def _packed(self) -> Tensor:
        return self._builder.add(Reinterpret(self.domain.name), self._stored())

    def _by_parts(self, op: Op, args: Sequence[Tensor]) -> Tensor:
        """Conditions and indices are shared."""
        for x in args:
            if x.domain not in (self.domain, bool_, i64):
                types = " and ".join(str(x._type) for x in args)
                raise InputError(f"{op} needs one domain, not {types}; use astype")
        parts = (
            self._builder.add(op, *(x._parts[n] if x._parts else x for x in args))
            for n in range(len(self._parts))
        )
        return type(self)(self.domain, *parts)

    def _composed(self, op: Op, args: Sequence[Tensor]) -> Tensor:
        if not _only_moves(op):
            name = op.name if isinstance(op, Apply) else type(op).__name__.lower()
            alike(name, args[0], *(x for x in args if x.domain not in (bool_, i64)))
            raise InputError(f"{name} does not take {self.domain}")
        return self._by_parts(op, args)


class _ComplexTensor(_Composite):
    @staticmethod
    def _unpack(domain: Viewed, pairs: Tensor) -> Tensor:
        return _ComplexTensor(domain, pairs[..., 0], pairs[..., 1])

    @staticmethod
    def _constant(domain: Viewed, builder: Builder, array: np.ndarray) -> Tensor:
        parts = (builder.constant(part, domain.base) for part in (array.real, array.imag))
        return _ComplexTensor(domain, *parts)

    @staticmethod
    def _convert(domain: Viewed, x: Tensor) -> Tensor:
        real = x.astype(domain.base)
        return _ComplexTensor(domain, real, zeros_like(real))

    def _stored(self) -> Tensor:
        return concat([part.unsqueeze(-1) for part in self._parts], -1)

    @property
    def real(self) -> Tensor:
        return self._parts[0]

    @property
    def imag(self) -> Tensor:
        return self._parts[1]

    def conj(self) -> Tensor:
        return complex(self.real, -self.imag)

    def astype(self, domain: Domain, *, saturate: bool = False) -> Tensor:
        if not isinstance(domain, Complex):
            raise InputError(f"{self.domain} does not convert to {domain}; take its .real, or abs")
        return complex(*(part.astype(domain.base) for part in self._parts))

    def _composed(self, op: Op, args: Sequence[Tensor]) -> Tensor:
        if isinstance(op, Mul | MatMul):
            return _product(op, *alike(type(op).__name__.lower(), *args))
        if isinstance(op, Apply) and op.name in _FUNCTIONS:
            return _FUNCTIONS[op.name](*alike(op.name, *args))  # type: ignore[no-any-return]
        adds = isinstance(op, Scatter) and op.combine == "add"
        if adds or isinstance(op, Add | Sub | Neg | Sum | CumSum):
            return self._by_parts(op, args)
        return super()._composed(op, args)


def zeros_like(x: Tensor) -> Tensor:
    return x._builder.add(Fill(x.domain.name, x._type.shape, 0))


def _is_real(z: Tensor) -> bool:
    """As written. Its products then take half the work, and make no NaN of an infinity."""
    op = z._builder.draft.nodes[z.imag._name].op
    return isinstance(op, Fill) and not op.pattern


def _product(op: Op, x: Tensor, y: Tensor) -> Tensor:
    (a, b), (c, d), times = x._parts, y._parts, partial(x._builder.add, op)
    if _is_real(y):
        return complex(times(a, c), times(b, c))
    if _is_real(x):
        return complex(times(a, c), times(a, d))
    return complex(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _quotient(x: Tensor, y: Tensor) -> Tensor:
    """By Smith's method, which squares nothing, so overflows only near where the result does."""
    (a, b), (c, d) = x._parts, y._parts
    if _is_real(y):
        return complex(a / c, b / c)
    # Turning both by a right angle keeps the quotient, and makes the real part the larger.
    flat = abs(c) >= abs(d)
    a, b, c, d = where(flat, a, b), where(flat, b, -a), where(flat, c, d), where(flat, d, -c)
    ratio = d / c
    size = c + d * ratio
    return complex((a + b * ratio) / size, (b - a * ratio) / size)


def _modulus(z: Tensor) -> Tensor:
    a, b = map(abs, z._parts)
    large = maximum(a, b)
    scaled = large * sqrt(1 + (minimum(a, b) / where(large == 0, 1, large)) ** 2)
    return where((a == math.inf) | (b == math.inf), math.inf, scaled)


def _exponential(z: Tensor) -> Tensor:
    size = exp(z.real)
    return complex(size * cos(z.imag), where(z.imag == 0, z.imag, size * sin(z.imag)))


_FUNCTIONS: dict[str, Any] = {
    "divide": _quotient,
    "abs": _modulus,
    "exp": _exponential,
    "equal": lambda x, y: (x.real == y.real) & (x.imag == y.imag),
    "is_nan": lambda z: isnan(z.real) | isnan(z.imag),
}


def complex(real: Any, imag: Any) -> Tensor:
    """A `c64` from two `f32`s, or a `c128` from two `f64`s."""
    a, b = alike("complex", real, imag)
    if not (domain := next((each for each in COMPLEX if each.base == a.domain), None)):
        raise InputError(f"the parts of a complex number are f32 or f64, not {a.domain}")
    shape = [*map(Length, broadcast(a._type.shape, b._type.shape))]
    return _ComplexTensor(domain, a.broadcast_to(shape), b.broadcast_to(shape))


class _QuantisedTensor(_Composite):
    @staticmethod
    def _unpack(domain: Viewed, codes: Tensor) -> Tensor:
        return _QuantisedTensor(domain, codes)

    @staticmethod
    def _constant(domain: Viewed, builder: Builder, array: np.ndarray) -> Tensor:
        return _QuantisedTensor(domain, builder.constant(array, domain.base))

    @staticmethod
    def _convert(domain: Quantised, x: Tensor) -> Tensor:
        zero = domain.dtype.type(domain.zero_point)
        return _QuantisedTensor(domain, quantize(x.astype(f32), domain.scale, zero))

    def _stored(self) -> Tensor:
        return self._parts[0]

    @property
    def _grid(self) -> Quantised:
        assert isinstance(self.domain, Quantised)
        return self.domain

    def astype(self, domain: Domain, *, saturate: bool = False) -> Tensor:
        if domain == self.domain:
            return self
        real = dequantize(self._parts[0], self._grid.scale, self._grid.zero_point)
        return real.astype(domain, saturate=saturate)

    def _lift(self, other: Any) -> Tensor:
        """A Python number is a real value. An array holds the integers that are stored."""
        if isinstance(other, int | float | Length):
            return self._builder.number(other, f32).astype(self.domain)
        return super()._lift(other)

    def _compute(self, op: Op, *args: Any) -> Tensor:
        """A Python number is not quantised, or `2 * x` might saturate before it multiplies."""
        if isinstance(op, MatMul) and all(isinstance(x, _QuantisedTensor) for x in args):
            return _integer_product(*args)
        plain = [isinstance(x, int | float | Length) for x in args]
        if not any(plain) or any(getattr(x, "domain", self.domain) != self.domain for x in args):
            return super()._compute(op, *args)
        wide = [x if p else self._lift(x).astype(f32) for x, p in zip(args, plain, strict=True)]
        result: Tensor = wide[plain.index(False)]._apply(op, *wide)
        return result.astype(self.domain) if result.domain == f32 else result


def _integer_product(a: _QuantisedTensor, b: _QuantisedTensor) -> Tensor:
    """The sum is exact: in `i32` if the axis is too short to overflow that, and else in `i64`."""
    largest = math.prod(
        max(abs(end - x._grid.zero_point) for end in x._grid.base.extremes) for x in (a, b)
    )
    sizes = a._builder.sizes.values()
    short = not a.ndim or at_most(a._type.shape[-1] * largest, 2**31 - 1, sizes) == TRUE
    left, right = (x._parts[0].astype(i32 if short else i64) - x._grid.zero_point for x in (a, b))
    return (left @ right).astype(f32) * (a._grid.scale * b._grid.scale)


Builder.composites = {Complex: _ComplexTensor, Quantised: _QuantisedTensor}
