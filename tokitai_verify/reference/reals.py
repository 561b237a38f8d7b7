"""A program's values over the reals, each between two doubles. Nothing rounds or overflows.

A result that doubles hold exactly stays a point, so that ties of small numbers are decided.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain, bool_
from tokitai_verify.algebra.types import ELEMENTARY, ROUNDINGS, TESTS
from tokitai_verify.graph.custom import Call
from tokitai_verify.reference import intervals, operators
from tokitai_verify.reference.arithmetic import exact_arithmetic
from tokitai_verify.reference.intervals import Interval, corners, has_sign, is_point

DEFINED, DOUBTFUL, UNDEFINED = map(np.uint8, range(3))
"""Of a doubtful element nothing is known, not even whether it is defined."""
_ULP, _TINY = 2.0**-52, 2.0**-1074
_GRID = 2.0**10
_EDGES = {"sqrt": 0, "log": 0, "log2": 0, "log1p": -1, "asin": -1, "acos": -1}
"""Below this, the function is undefined; and a logarithm is here too."""


def is_exact(source: Domain, target: Domain) -> bool:
    """Whether a conversion to a float leaves the real number as it is."""
    return target.wide == target or source == target


@dataclass(frozen=True)
class Bounds:
    """An infinity is a point, and so is an element of a domain that does not round."""

    low: Any
    high: Any
    state: Any

    @property
    def ends(self) -> Interval:
        return self.low, self.high


def around(value: Any, radius: Any) -> Bounds:
    """Doubles, each known to within a radius. NaN is undefined."""
    radius = np.where(np.isfinite(value), radius, 0.0)
    return _floats((value - radius, value + radius), Bounds(value, value, DEFINED))


def apart(a: Bounds, b: Bounds) -> Any:
    """Where the first is defined, and the second is surely undefined or another number."""
    differ = (a.high < b.low) | (b.high < a.low)
    return (a.state == DEFINED) & ((b.state == UNDEFINED) | ((b.state == DEFINED) & differ))


def _state(*args: Bounds) -> Any:
    return reduce(np.maximum, (arg.state for arg in args))


def _discrete(value: Any, state: Any) -> Bounds:
    return Bounds(value := np.asarray(value), value, np.broadcast_to(state, value.shape))


def _floats(ends: Interval, *args: Bounds, undefined: Any = False) -> Bounds:
    """An infinity that no operand explains is an overflow of doubles, and so is doubtful."""
    (low, high), state = map(np.asarray, ends), _state(*args)
    if not (known := np.isfinite(low) & np.isfinite(high)).all() or np.any(undefined):
        known |= (low == high) & reduce(np.logical_or, (np.isinf(arg.low) for arg in args))
        points = reduce(np.logical_and, ((a.low == a.high) | (a.low != a.low) for a in args))
        own = np.where(known, DEFINED, DOUBTFUL)
        surely = (undefined | (points & np.isnan(low))) & (state == DEFINED)
        state = np.maximum(state, np.where(surely, UNDEFINED, own))
    return Bounds(low, high, np.broadcast_to(state, low.shape))


def _outward(ends: Interval, exact: Any) -> Interval:
    low, high = (
        np.where(exact | np.isinf(end), end, np.nextafter(end, way))
        for end, way in zip(ends, (-np.inf, np.inf), strict=True)
    )
    return low, high


def _multiplies_to(a: Any, b: Any, product: Any) -> Any:
    rounded, error = operators.two_product(a, b)
    return (rounded == product) & (error == 0) & (np.abs(product) > 2.0**-900)


def _is_zero(x: Bounds) -> Any:
    return (x.low == 0) & (x.high == 0)


def _on_grid(x: Bounds) -> bool:
    """Whether sums of such numbers and of their products are exact, while they are small."""
    return bool((x.low == x.high).all() and (np.rint(x.low * _GRID) == x.low * _GRID).all())


def _error(size: Any, terms: int, *args: Bounds) -> Any:
    """Of a sum in any order, if the absolute values of its terms add up to this size."""
    bound = size * ((terms + 4) * _ULP) + terms * _TINY
    return np.where(size < 2**52 / _GRID**2, 0.0, bound) if all(map(_on_grid, args)) else bound


def _centred(x: Bounds) -> tuple[Any, Any]:
    centre = x.low + (x.high - x.low) / 2
    return centre, np.maximum(centre - x.low, x.high - centre) * (1 + _ULP)


class Reals:
    def __init__(self, domain: Domain) -> None:
        self.domain, self.exact = domain, exact_arithmetic(domain)

    def given(self, array: np.ndarray) -> Bounds:
        if not self.domain.rounding:
            return _discrete(array, DEFINED)
        value = array.astype(np.float64)
        return Bounds(value, value, np.asarray((value != value) * UNDEFINED))

    def arranged(self, x: Bounds, move: Callable[[Any], Any]) -> Bounds:
        return Bounds(low := move(x.low), low if x.low is x.high else move(x.high), move(x.state))

    def joined(self, xs: Sequence[Bounds], move: Callable[..., Any]) -> Bounds:
        return Bounds(*(move(*(getattr(x, n) for x in xs)) for n in ("low", "high", "state")))

    def of(self, domain: Domain) -> "Reals":
        return Reals(domain)

    def plain(self, x: Bounds) -> Any:
        return x.low

    def opaque(self, call: Call, args: Sequence[Bounds], shape: tuple[int, ...]) -> Bounds:
        """It is known only at the points that its operands' dtypes hold."""
        held = call.held([x.low for x in args])
        pairs = zip(args, held, strict=True)
        if any(((x.state != DEFINED) | (x.low != own) | (x.high != own)).any() for x, own in pairs):
            zeros = self.given(np.zeros(shape, self.domain.dtype))
            return replace(zeros, state=np.full(shape, DOUBTFUL))
        found = self.given(result := call.run("reference", held, shape))
        return around(found.low, call.tolerance(result)) if self.domain.rounding else found

    def placed_by(self, x: Bounds, indices: Bounds, spread: Callable[[Any], Any]) -> Bounds:
        lost = spread(np.asarray(indices.state != DEFINED))
        return Bounds(x.low, x.high, np.where(lost, DOUBTFUL, x.state))

    def mirrored(self, x: Bounds) -> Bounds:
        return Bounds(self.exact.mirrored(x.high), self.exact.mirrored(x.low), x.state)

    def negative(self, x: Bounds) -> Bounds:
        return Bounds(self.exact.negative(x.high), self.exact.negative(x.low), x.state)

    def add(self, a: Bounds, b: Bounds) -> Bounds:
        if not self.domain.rounding:
            return _discrete(self.exact.add(a.low, b.low), _state(a, b))
        (low, below), (high, above) = map(operators.two_sum, a.ends, b.ends)
        return _floats(_outward((low, high), (below == 0) & (above == 0)), a, b)

    def multiply(self, a: Bounds, b: Bounds) -> Bounds:
        if not self.domain.rounding:
            return _discrete(self.exact.multiply(a.low, b.low), _state(a, b))
        ends = corners(np.multiply, a.ends, b.ends)
        exact = is_point(a.ends) & is_point(b.ends) & _multiplies_to(a.low, b.low, ends[0])
        low, high = _outward(ends, exact | _is_zero(a) | _is_zero(b))
        return _floats((np.maximum(low, 0) if a is b else low, high), a, b)

    def _divide(self, a: Bounds, b: Bounds) -> Bounds:
        ends = intervals.only(has_sign(b.ends), corners(np.divide, a.ends, b.ends))
        exact = is_point(a.ends) & is_point(b.ends) & _multiplies_to(ends[0], b.low, a.low)
        ends = _outward(ends, exact | _is_zero(a) | np.isinf(b.low))
        return _floats(ends, a, b, undefined=_is_zero(b))

    def _monotone(self, function: Callable[..., Any], *args: Bounds) -> Bounds:
        if not self.domain.rounding:
            return _discrete(function(*(arg.low for arg in args)), _state(*args))
        low, high = map(function, *(arg.ends for arg in args))
        return _floats((low, high), *args)

    def maximum(self, a: Bounds, b: Bounds) -> Bounds:
        return self._monotone(self.exact.maximum, a, b)

    def minimum(self, a: Bounds, b: Bounds) -> Bounds:
        return self._monotone(self.exact.minimum, a, b)

    def where(self, test: Bounds, a: Bounds, b: Bounds) -> Bounds:
        picked = self.joined([a, b], lambda x, y: np.where(test.low, x, y))
        state = np.where(test.state == DEFINED, picked.state, test.state)
        return Bounds(picked.low, picked.high, state)

    def converted(self, x: Bounds, domain: Domain, saturate: bool = False) -> Bounds:
        if domain.rounding and is_exact(self.domain, domain):
            if self.domain.rounding:
                return x
            value = np.asarray(x.low).astype(np.float64)
            return _floats(_outward((value, value), np.abs(value) < 2**53), x)
        low, high = (operators.converted(end, domain.dtype, saturate) for end in x.ends)
        if domain.rounding:
            return _floats((low.astype(np.float64), high.astype(np.float64)), x)
        known = (has_sign(x.ends) | is_point(x.ends)) if domain == bool_ else low == high
        return _discrete(low, np.maximum(x.state, ~known))

    def _remainder(self, name: str, a: Bounds, b: Bounds) -> Bounds:
        whole = self.applied("trunc" if name == "fmod" else "floor", self._divide(a, b))
        rest = self.add(a, self.negative(self.multiply(whole, b)))
        result = whole if name == "floor_divide" else rest
        return Bounds(*result.ends, np.where(np.isinf(b.low), DOUBTFUL, result.state))

    def _function(self, name: str, x: Bounds, *rest: Bounds) -> Bounds:
        if name == "sqrt":
            ends = np.sqrt(x.low), np.sqrt(x.high)
            exact = _is_zero(x) | (is_point(x.ends) & _multiplies_to(ends[0], ends[0], x.low))
            ends = _outward(ends, exact)
        else:
            ends = intervals.true_function(name, x.ends, *(arg.ends for arg in rest))
        if name in ("exp", "exp2"):
            ends = np.maximum(ends[0], 0), np.where(x.high == -np.inf, 0.0, ends[1])
        edge = _EDGES.get(name, -np.inf)
        outside = x.high <= edge if name.startswith("log") else x.high < edge
        result = _floats(ends, x, *rest, undefined=outside)
        if name == "pow":
            # Its range says nothing of a pole, nor of a base that may be zero.
            unsure = (result.state == UNDEFINED) & (_state(x, *rest) == DEFINED) & ~(x.high < 0)
            return Bounds(*result.ends, np.where(unsure, DOUBTFUL, result.state))
        return result

    def applied(self, name: str, *args: Bounds) -> Bounds:
        if not self.domain.rounding:
            return _discrete(self.exact.applied(name, *(arg.low for arg in args)), _state(*args))
        if name == "is_nan":
            return _discrete(np.zeros(np.shape(args[0].low), bool), args[0].state)
        if name in TESTS:
            true, false = intervals.decided(name, *(arg.ends for arg in args))
            return _discrete(true, np.maximum(_state(*args), ~(true | false)))
        if name == "divide":
            return self._divide(*args)
        if name == "fma":
            return self.add(self.multiply(*args[:2]), args[2])
        if name == "abs":
            return _floats(intervals.absolute(args[0].ends), *args)
        if name in ("sign", *ROUNDINGS):
            return self._monotone(operators.MEANINGS[name], *args)
        if name in ("sqrt", *ELEMENTARY):
            return self._function(name, *args)
        return self._remainder(name, *args)

    def matmul(self, a: Bounds, b: Bounds) -> Bounds:
        rows = a.state.max(-1, keepdims=True, initial=DEFINED)
        state = np.maximum(rows, b.state.max(-2, keepdims=True, initial=DEFINED))
        if not self.domain.rounding:
            return _discrete(self.exact.matmul(a.low, b.low), state)
        (x, dx), (y, dy), terms = _centred(a), _centred(b), a.low.shape[-1]
        wide_x, wide_y = np.abs(x) + dx, np.abs(y) + dy
        spread = (dx @ wide_y if dx.any() else 0.0) + (wide_x @ dy if dy.any() else 0.0)
        centre, radius = x @ y, spread + 2 * _error(wide_x @ wide_y, terms, a, b)
        low, high = centre - radius, centre + radius
        return Bounds(low, high, np.maximum(state, ~(np.isfinite(low) & np.isfinite(high))))

    def _summed(self, x: Bounds, total: Callable[[Any], Any], terms: int, state: Any) -> Bounds:
        infinite = np.isinf(x.low)
        size = total(np.where(infinite, 0.0, intervals.absolute(x.ends)[1]))
        error = _error(size, terms, x)
        low, high = total(x.low) - error, total(x.high) + error
        known = np.isfinite(low) & np.isfinite(high)
        known |= (low == high) & np.isfinite(size) & (total(infinite) > 0)
        return Bounds(np.asarray(low), np.asarray(high), np.maximum(state, ~known))

    def sum(self, x: Bounds, axis: int) -> Bounds:
        state = x.state.max(axis, initial=DEFINED)
        if not self.domain.rounding:
            return _discrete(self.exact.sum(x.low, axis), state)
        return self._summed(x, lambda terms: np.sum(terms, axis), x.low.shape[axis], state)

    def cumsum(self, x: Bounds, axis: int) -> Bounds:
        state = np.maximum.accumulate(x.state, axis)
        if not self.domain.rounding:
            return _discrete(self.exact.cumsum(x.low, axis), state)
        return self._summed(x, lambda terms: np.cumsum(terms, axis), x.low.shape[axis], state)

    def max(self, x: Bounds, axis: int) -> Bounds:
        low, high = (np.asarray(self.exact.max(end, axis)) for end in x.ends)
        return Bounds(low, high, x.state.max(axis, initial=DEFINED))

    def argmax(self, x: Bounds, axis: int) -> Bounds:
        rivals = x.high >= np.max(x.low, axis, keepdims=True)
        clear = (is_point(x.ends) | ~rivals).all(axis) | (rivals.sum(axis) == 1)
        return _discrete(self.exact.argmax(x.low, axis), np.maximum(x.state.max(axis), ~clear))

    def ranked(self, x: Bounds, axis: int, descending: bool) -> Bounds:
        """The order of a line is known if each two neighbours are apart, or are both points."""
        order = self.exact.ranked(x.low, axis, descending)
        rising = np.flip(order, axis) if descending else order
        low, high = (np.moveaxis(np.take_along_axis(e, rising, axis), axis, -1) for e in x.ends)
        points = low == high
        clear = ((high[..., :-1] < low[..., 1:]) | (points[..., :-1] & points[..., 1:])).all(-1)
        state = np.maximum(x.state.max(axis, initial=DEFINED), ~clear)
        return _discrete(order, np.expand_dims(state, axis))
