"""Traced tensors. Each operation on one adds a node to the graph that is being built."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import GenericAlias
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.domains import Domain, TensorType, bool_, i64
from tokitai_verify.algebra.expr import ONE, Const
from tokitai_verify.algebra.types import from_bits
from tokitai_verify.algebra.viewed import Viewed
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import Axes, Length, axis_of, position, positions, spread
from tokitai_verify.frontend.subscripts import subscripted
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.moves import Broadcast, Reshape, Transpose
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.pointwise import Add, Apply, Convert, Mul, Neg, Sub
from tokitai_verify.graph.precision import Truncate, padic_domain
from tokitai_verify.graph.products import MatMul
from tokitai_verify.graph.reductions import ArgMax, ArgMin, CumSum, Max, Min, Prod, Sum

if TYPE_CHECKING:
    from tokitai_verify.frontend.builder import Builder

_MOST_FACTORS = 4
"""Each product rounds, so a higher power of a float is left to `pow`."""


def _binary(op: Op, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        return self._compute(op, *((other, self) if swapped else (self, other)))

    return method


def _both_ways(op: Op) -> tuple[Callable[[Tensor, Any], Tensor], Callable[[Tensor, Any], Tensor]]:
    return _binary(op), _binary(op, swapped=True)


class Tensor:
    """A value inside a `@tv.program`. It has a domain and a shape, and no elements yet."""

    __array_ufunc__ = None
    _parts: tuple[Tensor, ...] = ()
    """If it is no node itself, those that stand for it."""

    def __init__(self, builder: Builder, name: str, type: TensorType) -> None:
        self._builder, self._name, self._type = builder, name, type

    def __class_getitem__(cls, axes: Any) -> GenericAlias:
        """The type of a rule's parameter."""
        return GenericAlias(cls, axes)

    def __repr__(self) -> str:
        return f"Tensor({self._type})"

    @property
    def domain(self) -> Domain:
        return self._type.domain

    @property
    def shape(self) -> tuple[int | Length, ...]:
        axes = self._type.shape
        return tuple(n.value if isinstance(n, Const) else Length(n, self._builder) for n in axes)

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def _is_integer(self) -> bool:
        return self.domain.dtype.kind in "iu" and not self.domain.size

    @property
    def _nodes(self) -> tuple[Tensor, ...]:
        """Itself, or its parts. Only these have a `_name`."""
        return self._parts or (self,)

    def _packed(self) -> Tensor:
        """As one node."""
        return self

    def _stored(self) -> Tensor:
        """As one node, in a domain that kernels hold."""
        return self

    def _composed(self, op: Op, args: Sequence[Tensor]) -> Tensor:
        """An op on these operands, of which this one has `_parts`."""
        raise NotImplementedError

    def _lift(self, other: Any) -> Tensor:
        return other if isinstance(other, Tensor) else self._builder.number(other, self.domain)

    def _unit(self, name: str) -> Tensor:
        """Its domain's `zero` or `one`, which in a semiring need not be the numbers 0 and 1."""
        if self._parts:
            return self._lift(int(name == "one"))
        return self._builder.add(Fill(self.domain.name, (), self.domain.constant(name).value))

    def _apply(self, op: Op, *args: Any) -> Tensor:
        return self._builder.add(op, *map(self._lift, args))

    def _compute(self, op: Op, *args: Any) -> Tensor:
        return widened(partial(self._apply, op), *map(self._lift, args))

    def astype(self, domain: Domain, *, saturate: bool = False) -> Tensor:
        """With `saturate`, what is too large for an 8-bit float becomes its largest number."""
        if not isinstance(domain, Domain):
            raise InputError(f"astype takes a domain such as tv.f32, not {domain!r}")
        if domain == self.domain:
            return self
        if isinstance(domain, Viewed):
            return self._builder.composites[type(domain)]._convert(domain, self)  # type: ignore[no-any-return]
        source = self if domain == self.domain.wide else self.astype(self.domain.wide)
        clamps = bool(saturate) and domain.wide != domain and domain.dtype.itemsize == 1
        return self._apply(Convert(domain.name, clamps), source)

    def residue(self, digits: int = 1) -> Tensor:
        """P-adic integers modulo p^digits. What they come from is computed to no more digits."""
        if not isinstance(digits, int | np.integer):
            raise InputError(f"digits must be a whole number, not {digits!r}")
        whole = padic_domain("residue", self._type).digits == digits
        return self if whole else self._apply(Truncate(int(digits)), self)

    @property
    def real(self) -> Tensor:
        return self

    @property
    def imag(self) -> Tensor:
        return self._lift(0).broadcast_to(self.shape)

    def conj(self) -> Tensor:
        return self

    __add__, __radd__ = _both_ways(Add())
    __sub__, __rsub__ = _both_ways(Sub())
    __mul__, __rmul__ = _both_ways(Mul())
    __floordiv__, __rfloordiv__ = _both_ways(Apply("floor_divide"))
    __mod__, __rmod__ = _both_ways(Apply("remainder"))
    __and__, __rand__ = _both_ways(Apply("and"))
    __or__, __ror__ = _both_ways(Apply("or"))
    __xor__, __rxor__ = _both_ways(Apply("xor"))
    __lshift__, __rlshift__ = _both_ways(Apply("shift_left"))
    __rshift__, __rrshift__ = _both_ways(Apply("shift_right"))
    __lt__, __gt__ = _both_ways(Apply("less"))
    __le__, __ge__ = _both_ways(Apply("less_equal"))

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self._compute(Apply("equal"), self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ~self._compute(Apply("equal"), self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return self._compute(Neg(), self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return self._compute(Apply("abs"), self)

    def __invert__(self) -> Tensor:
        return self._compute(Apply("not"), self)

    def __truediv__(self, other: Any) -> Tensor:
        return self._divide(self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return self._divide(other, self)

    def _divide(self, a: Any, b: Any) -> Tensor:
        if self._is_integer:
            raise InputError(f"/ does not take {self.domain}; use //, or astype to a float domain")
        return self._compute(Apply("divide"), a, b)

    def __pow__(self, exponent: Any) -> Tensor:
        """A constant whole exponent gives products: on floats, only a small one."""
        count = _whole_constant(exponent)
        if count is None or count < 0 or (self.domain.wide.rounding and count > _MOST_FACTORS):
            return self._compute(Apply("pow"), self, exponent)
        return widened(partial(_power, count=count), self)

    def __rpow__(self, base: Any) -> Tensor:
        return self._compute(Apply("pow"), base, self)

    def __matmul__(self, other: Any) -> Tensor:
        """NumPy's rule: a vector is a row on the left and a column on the right."""
        if not isinstance(other, Tensor) and getattr(other, "__array_ufunc__", 0) is None:
            return NotImplemented  # a `Matrix`, which knows how
        right = self._lift(other)
        a = self.reshape(1, *self.shape) if self.ndim == 1 else self
        b = right.reshape(*right.shape, 1) if right.ndim == 1 else right
        result = self._compute(MatMul(), a, b)
        *batch, rows, columns = result.shape
        return result.reshape(*batch, *[rows] * (a is self), *[columns] * (b is right))

    def __rmatmul__(self, other: Any) -> Tensor:
        return self._lift(other) @ self

    def __getitem__(self, key: Any) -> Tensor:
        for each in (keys := key if isinstance(key, tuple) else (key,)):
            if hasattr(each, "_read"):  # an index of `tv.stage`
                return each._read(self, keys)  # type: ignore[no-any-return]
        slices, shape = subscripted(self._type.shape, key, self._builder.normal)
        result = self
        for op in slices:
            result = self._apply(op, result)
        return result.reshape([*map(Length, shape)])

    def transpose(self, *axes: Any) -> Tensor:
        """The axes in this order, or reversed."""
        order = [position(axis, self.ndim) for axis in spread(axes)] or range(self.ndim)[::-1]
        return self._apply(Transpose(tuple(order)), self)

    def _ordered(self, *order: int) -> Tensor:
        """`transpose`, which adds no node if no axis moves."""
        return self if order == tuple(range(self.ndim)) else self.transpose(order)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in row-major order. One axis may be -1."""
        axes = [axis_of(length) for length in spread(shape)]
        if Const(-1) in axes:
            rest = shapes.checked(tuple(axis for axis in axes if axis != Const(-1)))
            missing = shapes.quotient(shapes.product(self._type.shape), shapes.product(rest))
            if missing is None or len(rest) + 1 < len(axes):
                raise InputError(f"cannot reshape {self._type} to {list(spread(shape))}")
            axes[axes.index(Const(-1))] = missing
        return self if tuple(axes) == self._type.shape else self._apply(Reshape(tuple(axes)), self)

    def broadcast_to(self, *shape: Any) -> Tensor:
        axes = tuple(map(axis_of, spread(shape)))
        return self if axes == self._type.shape else self._apply(Broadcast(axes), self)

    def flatten(self, start: int = 0, end: int = -1) -> Tensor:
        """The axes from `start` to `end`, both included, as one."""
        first, last = (position(axis, self.ndim or 1) for axis in (start, end))
        if first > last:
            raise InputError(f"flatten cannot start at axis {start} and end at axis {end}")
        merged = self._count(range(first, min(last + 1, self.ndim)))
        return self.reshape(*self.shape[:first], merged, *self.shape[last + 1 :])

    def squeeze(self, axis: Axes = None) -> Tensor:
        """Without these axes of length 1; by default, all that are 1 as written."""
        axes = self._type.shape
        ones = [n for n, size in enumerate(axes) if size == ONE]
        dropped = ones if axis is None else positions(axis, self.ndim)
        for n in dropped:
            shapes.require_equal(axes[n], ONE, f"cannot squeeze axis {n} of {self._type}")
        return self.reshape([size for n, size in enumerate(self.shape) if n not in dropped])

    def unsqueeze(self, axis: Axes) -> Tensor:
        """With axes of length 1 at these places of the result."""
        given, rest = spread([axis]), iter(self.shape)
        added = positions(given, rank := self.ndim + len(given))
        return self.reshape([1 if n in added else next(rest) for n in range(rank)])

    def _count(self, axis: Axes) -> Any:
        """How many elements these axes span."""
        shape: tuple[Any, ...] = self.shape
        return math.prod(shape[n] for n in positions(axis, self.ndim))

    def _counting(self) -> Tensor:
        """As in NumPy, truth values are summed as integers."""
        return self.astype(i64) if self.domain == bool_ else self

    def _reduce(self, op: Callable[[int, bool], Op], axis: Axes, keepdims: bool) -> Tensor:
        result = self.astype(self.domain.wide)
        for each in reversed(positions(axis, self.ndim)):
            result = self._apply(op(each, bool(keepdims)), result)
        return result.astype(self.domain)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Several axes are summed one at a time, the last first."""
        return self._counting()._reduce(Sum, axis, keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._counting()._reduce(Prod, axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        if self.domain.wide.dtype.kind in "iub":
            raise InputError(f"mean does not take {self.domain}; use astype to a float domain")
        return widened(lambda x: x.sum(axis, keepdims=keepdims) / x._count(axis), self)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The maximum of nothing is the domain's lowest value."""
        return self._reduce(Max, axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The minimum of nothing is the domain's highest value."""
        return self._reduce(Min, axis, keepdims)

    def _truth(self) -> Tensor:
        return self if self.domain == bool_ else self != self._unit("zero")

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._truth().max(axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._truth().min(axis, keepdims=keepdims)

    def _find(self, op: Callable[[int, bool], Op], axis: int | None, keepdims: bool) -> Tensor:
        if axis is None:
            return self.flatten()._find(op, 0, False).reshape([1] * self.ndim * bool(keepdims))
        found = op(position(axis, self.ndim), bool(keepdims))
        return self._apply(found, self.astype(self.domain.wide))

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The first position of the largest element, or of the first NaN, as an `i64`."""
        return self._find(ArgMax, axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """The first position of the smallest element, or of the first NaN, as an `i64`."""
        return self._find(ArgMin, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Tensor:
        if axis is None:
            return self.flatten().cumsum(0)
        return self._compute(CumSum(position(axis, self.ndim)), self._counting())

    def _no_value(self, *_: object, **__: object) -> NoReturn:
        raise InputError(
            "a traced value has no elements yet, so Python control flow cannot depend on it, and "
            "it cannot be iterated or converted; use tv.where, or decide outside the program"
        )

    __bool__ = __float__ = __int__ = __index__ = __iter__ = __array__ = _no_value

    def __setitem__(self, *_: object) -> NoReturn:
        raise InputError("a traced value cannot be changed; use tv.scatter, tv.where or tv.concat")


def _whole_constant(value: Any) -> int | None:
    if isinstance(value, Tensor) and not (value.ndim or value.domain.size or value._parts):
        op = value._builder.draft.nodes[value._name].op
        value = from_bits(op.pattern, value.domain.storage).item() if isinstance(op, Fill) else None
    is_whole = isinstance(value, int | np.integer) or (type(value) is float and value.is_integer())
    return int(value) if is_whole else None


def _power(x: Tensor, count: int) -> Tensor:
    result = x if count else x._unit("one").broadcast_to(x.shape)
    for digit in f"{count:b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


def widened(compute: Callable[..., Tensor], *args: Tensor) -> Tensor:
    """Arithmetic on halves is done in f32 and narrowed once. The ops refuse mixed domains."""
    domain = args[0].domain
    if domain.wide == domain or any(arg.domain != domain for arg in args):
        return compute(*args)
    result = compute(*(arg.astype(domain.wide) for arg in args))
    return result.astype(domain) if result.domain == domain.wide else result
