"""The arithmetic for `numerics="real"`: each value, and how far rounding may move it.

Sums, products and quotients keep the size of their terms, so the bound holds however a plan
regroups them. Any other function takes its operands as intervals, and starts the count afresh.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain, bool_, i64
from tokitai_verify.algebra.expr import App, Const, Expr, Var
from tokitai_verify.algebra.laws import dot_error
from tokitai_verify.algebra.types import ELEMENTARY, ROUNDINGS, TESTS, float_limits
from tokitai_verify.graph.custom import Call
from tokitai_verify.reference import intervals
from tokitai_verify.reference.arithmetic import exact_arithmetic
from tokitai_verify.reference.intervals import Interval
from tokitai_verify.reference.operators import same_bits

_BOUND = dot_error(Var("u", "F"), Var("eta", "F"), Var("terms"), Var("magnitude", "F"))
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "pow": operator.pow,
    "cast": float,
}
_SPARE = 2
"""Roundings for a constant factor that a plan moves to the other side of a function."""
_MASK = 2.0**12
"""No stable rule multiplies out `(1 - keep) * c` for a whole c this large."""


def _evaluate(node: Expr, values: dict[str, Any]) -> Any:
    match node:
        case Const(value):
            return np.float64(value)
        case Var(name):
            return values[name]
        case App(op, args):
            return _OPERATORS[op](*(_evaluate(arg, values) for arg in args))
    raise ValueError(f"{node!r} is not arithmetic")


def _largest(domain: Domain) -> float:
    return float(float_limits(domain.dtype).max)


@dataclass(frozen=True)
class Enclosure:
    """Nothing is known of an element whose `magnitude` is infinite, unless its `value` is too.

    It then has that sign, and a size of at least `drift`, as a masked score has.
    """

    domain: Domain
    value: Any
    """Floats are held in double precision."""
    magnitude: Any
    """The same computation on absolute values. For integers, zero unless a near tie decides it."""
    drift: Any
    """How far it may have moved before the count began. `magnitude` covers that too."""
    roundings: int = 0
    whole: bool = False
    """Whether it is computed from whole numbers alone."""
    least_normal: float = 0.0
    """That of its own type, if it is a widened half."""
    shifts: int = 0
    """The length of a maximum in it. A plan may subtract a running maximum instead, and rescale."""

    def tolerance(self) -> Any:
        """How far a right result may lie from `value`: infinitely, where nothing is promised."""
        if self.domain.rounding is None:
            return np.where(self.magnitude == 0, 0.0, np.inf)
        u, eta = self.domain.rounding
        # The reference rounds too, in double precision.
        given = {
            "u": u + 2.0**-53,
            "eta": eta,
            "terms": self.roundings,
            "magnitude": self.magnitude,
        }
        bound = _evaluate(_BOUND, given)
        if self.whole:
            bound = np.where(self.magnitude <= 1 / u, 0.0, bound)
        finite = self.magnitude + bound <= _largest(self.domain)
        return np.where(finite, bound + self.drift, np.inf)

    def bounds(self, spare: int = 0) -> Interval:
        if self.domain.rounding is None:
            return intervals.only(self.magnitude == 0, (self.value, self.value))
        roundings = self.roundings and self.roundings + spare
        tolerance = replace(self, roundings=roundings).tolerance()
        low, high = self.value - tolerance, self.value + tolerance
        if np.isfinite(tolerance).all():
            return low, high
        far = intervals.hull([self.value, np.copysign(self.drift, self.value)])
        ends = zip(intervals.only(np.isinf(self.value), far), (low, high), strict=True)
        low, high = (np.where(np.isinf(tolerance), *pair) for pair in ends)
        return low, high

    def flushed(self) -> "Enclosure":
        """As a matrix unit may read it, with zero for a subnormal half."""
        subnormal = np.abs(self.value) - self.drift < self.least_normal
        lost = np.where(subnormal, np.minimum(self.magnitude, self.least_normal), 0.0)
        return replace(self, drift=self.drift + lost)


def _between(domain: Domain, ends: Interval, whole: bool = False) -> Enclosure:
    """Floats of which an interval is all that is known. Past the largest, an end is infinite."""
    (low, high), limit = ends, _largest(domain)
    value, magnitude = low + (high - low) / 2, np.maximum(-low, high)
    drift = np.maximum(value - low, high - value)
    if not (finite := magnitude <= limit).all():
        least = intervals.absolute(ends)[0]
        value = np.where(finite, value, np.where(least > 0, np.copysign(np.inf, low), np.nan))
        least = np.where(np.isinf(least), np.inf, np.fmin(least, limit))
        magnitude, drift = np.where(finite, magnitude, np.inf), np.where(finite, drift, least)
    return Enclosure(domain, value, magnitude, drift, 0, whole)


def _discrete(domain: Domain, value: Any, doubt: Any) -> Enclosure:
    zeros = np.zeros(np.shape(value))
    return Enclosure(domain, value, np.where(doubt, np.inf, zeros), zeros, 0, True)


def _doubt(*args: Enclosure) -> Any:
    return sum(arg.magnitude for arg in args) != 0


def _product_drift(times: Callable[[Any, Any], Any], a: Enclosure, b: Enclosure) -> Any:
    """It is the same for all the terms of an operand, so it cancels as they do."""
    left = times(a.drift, np.abs(b.value) + b.drift) if a.drift.any() else 0.0
    return left + (times(np.abs(a.value), b.drift) if b.drift.any() else 0.0)


def _as_mask(x: Enclosure, factor: Enclosure) -> Enclosure:
    """Without the terms that cancel in it exactly, where the factor is a mask's constant."""
    if not (x.whole and x.roundings == 1 and factor.whole and not factor.roundings):
        return x
    masks = (factor.magnitude >= _MASK) & (x.tolerance() == 0)
    return replace(x, magnitude=np.where(masks, np.abs(x.value), x.magnitude))


class Enclosing:
    def __init__(self, domain: Domain, slack: int = 1, flushes: bool = False) -> None:
        self.domain, self.exact = domain, exact_arithmetic(domain)
        self.slack, self.flushes = slack, flushes
        # Counted into the magnitude, a loss by underflow is scaled by whatever multiplies it later.
        self.underflow = 2 * domain.rounding[1] / domain.rounding[0] if domain.rounding else 0.0

    def _result(
        self, value: Any, magnitude: Any, drift: Any, roundings: int, *args: Enclosure
    ) -> Enclosure:
        """An element that may have overflowed gets an infinite magnitude, and passes it on."""
        if not self.domain.rounding:
            return _discrete(self.domain, value, magnitude != 0)
        roundings += sum(arg.roundings for arg in args)
        growth = np.exp(2 * (roundings + _SPARE) * self.domain.rounding[0])
        if not (finite := magnitude * growth <= _largest(self.domain)).all():
            value, magnitude = np.where(finite, value, np.nan), np.where(finite, magnitude, np.inf)
        drift, whole = np.broadcast_to(drift, magnitude.shape), all(arg.whole for arg in args)
        shifts = max(arg.shifts for arg in args)
        return Enclosure(self.domain, value, magnitude, drift, roundings, whole, 0.0, shifts)

    def _far(self, x: Enclosure, function: Any, a: Enclosure, b: Enclosure) -> Enclosure:
        """`x`, which is the function of a and b, with the signs of the elements that overflow."""
        if not self.domain.rounding or np.isfinite(x.magnitude).all():
            return x
        u, eta = self.domain.rounding
        share = min(2 * (x.roundings + _SPARE) * u, 1.0)
        ends = (intervals.widened(each.bounds(), share, 0) for each in (a, b))
        low, high = intervals.widened(intervals.corners(function, *ends), share, eta)
        far = np.isinf(x.magnitude) & ((low > 1) | (high < -1))
        least = np.where(low > 1, low, -high)
        least = np.where(np.isinf(least), least, np.minimum(least, _largest(self.domain)))
        value = np.where(far, np.copysign(np.inf, low), x.value)
        return replace(x, value=value, drift=np.where(far, least, x.drift))

    def given(self, array: np.ndarray) -> Enclosure:
        if self.domain.rounding is None:
            return _discrete(self.domain, array, False)
        value = array.astype(np.float64)
        magnitude = np.where(value == value, np.abs(value), np.inf)
        drift, whole = np.where(np.isinf(value), np.inf, 0.0), (value == np.rint(value)).all()
        return Enclosure(self.domain, value, magnitude, drift, 0, bool(whole))

    def arranged(self, x: Enclosure, move: Callable[[Any], Any]) -> Enclosure:
        return replace(x, value=move(x.value), magnitude=move(x.magnitude), drift=move(x.drift))

    def joined(self, xs: Sequence[Enclosure], move: Callable[..., Any]) -> Enclosure:
        parts = {n: move(*(getattr(x, n) for x in xs)) for n in ("value", "magnitude", "drift")}
        most = {n: max(getattr(x, n) for x in xs) for n in ("roundings", "least_normal", "shifts")}
        return replace(xs[0], **parts, **most, whole=all(x.whole for x in xs))

    def of(self, domain: Domain) -> "Enclosing":
        return Enclosing(domain, self.slack, self.flushes)

    def plain(self, x: Enclosure) -> Any:
        return x.value

    def placed_by(
        self, x: Enclosure, indices: Enclosure, spread: Callable[[Any], Any]
    ) -> Enclosure:
        """Nothing is promised of an element whose index a near tie decides."""
        if not (doubt := np.asarray(indices.magnitude != 0)).any():
            return x
        value = np.where(spread(doubt), np.nan, x.value) if x.domain.rounding else x.value
        return replace(x, value=value, magnitude=np.where(spread(doubt), np.inf, x.magnitude))

    def opaque(self, call: Call, args: Sequence[Enclosure], shape: tuple[int, ...]) -> Enclosure:
        """Nothing says how it magnifies an error, so it is known only where there is none."""
        result, slack = np.zeros(shape, self.domain.dtype), np.nan
        if known := not any(arg.tolerance().any() for arg in args):
            slack = call.tolerance(result := call.run("reference", [x.value for x in args], shape))
        if not self.domain.rounding:
            return _discrete(self.domain, result, not known)
        return _between(self.domain, (result.astype("f8") - slack, result.astype("f8") + slack))

    def mirrored(self, x: Enclosure) -> Enclosure:
        return replace(x, value=self.exact.mirrored(x.value))

    def cumsum(self, x: Enclosure, axis: int) -> Enclosure:
        value, terms = self.exact.cumsum(x.value, axis), x.value.shape[axis]
        return self._result(value, x.magnitude.cumsum(axis), x.drift.cumsum(axis), terms, x)

    def ranked(self, x: Enclosure, axis: int, descending: bool) -> Enclosure:
        """A place is clear if its element stays apart from all before it and all after it."""
        order, ends = self.exact.ranked(x.value, axis, descending), x.bounds()
        rising = np.flip(order, axis) if descending else order
        low, high = (np.take_along_axis(end, rising, axis) for end in ends)
        below = np.maximum.accumulate(high, axis)
        above = np.flip(np.minimum.accumulate(np.flip(low, axis), axis), axis)
        gaps = np.moveaxis(below, axis, -1)[..., :-1] < np.moveaxis(above, axis, -1)[..., 1:]
        gaps = np.pad(gaps, [(0, 0)] * (gaps.ndim - 1) + [(1, 1)], constant_values=True)
        apart = np.moveaxis((gaps[..., :-1] & gaps[..., 1:])[..., : order.shape[axis]], -1, axis)
        clear = intervals.is_point(ends).all(axis, keepdims=True) | (
            np.flip(apart, axis) if descending else apart
        )
        return _discrete(i64, order, ~clear)

    def converted(self, x: Enclosure, domain: Domain, saturate: bool = False) -> Enclosure:
        """From floats, converting keeps order, so a result lies between those of the bounds.

        Where those meet, as they do for small integers, it is known exactly.
        """
        if not self.domain.rounding:
            value, doubt = self.exact.converted(x.value, domain, saturate), x.magnitude != 0
            if not domain.rounding:
                return _discrete(domain, value, doubt)
            guesses = (0.0, 1.0) if self.domain == bool_ else (np.nan, np.nan)
            low, high = (np.where(doubt, guess, value.astype(np.float64)) for guess in guesses)
            return _between(domain, (low, high), True)
        if domain == self.domain.wide != self.domain:
            least = float(float_limits(self.domain.dtype).tiny)
            return replace(x, domain=domain, least_normal=least)
        ends, own = x.bounds(), self.domain.wide.dtype
        low, high = (self.exact.converted(np.asarray(e, own), domain, saturate) for e in ends)
        known = ends[0] <= ends[1]
        if domain == bool_:
            known &= intervals.has_sign(ends) | intervals.is_point(ends)
        if not domain.rounding:
            return _discrete(domain, low, ~known | (low != high))
        return _between(domain, (low.astype(np.float64), high.astype(np.float64)), x.whole)

    def add(self, a: Enclosure, b: Enclosure) -> Enclosure:
        value = self.exact.add(a.value, b.value)
        total = self._result(value, a.magnitude + b.magnitude, a.drift + b.drift, 1, a, b)
        return self._far(total, np.add, a, b)

    def negative(self, x: Enclosure) -> Enclosure:
        return replace(x, value=self.exact.negative(x.value))

    def multiply(self, a: Enclosure, b: Enclosure) -> Enclosure:
        if self.domain.rounding and a is b:
            # No stable rule multiplies out a square: that would be the one-pass variance.
            a = b = _between(self.domain, a.bounds(_SPARE), a.whole)
        a, b = _as_mask(a, b), _as_mask(b, a)
        magnitude = a.magnitude * b.magnitude + self.underflow
        drift = _product_drift(np.multiply, a, b)
        product = self._result(self.exact.multiply(a.value, b.value), magnitude, drift, 1, a, b)
        return self._far(product, np.multiply, a, b)

    def _divide(self, a: Enclosure, b: Enclosure) -> Enclosure:
        """As a product with the reciprocal, which a plan may move among the terms."""
        assert self.domain.rounding
        (u, eta), ends = self.domain.rounding, b.bounds(_SPARE)
        ends = intervals.only(intervals.has_sign(ends), intervals.corners(np.reciprocal, ends))
        return self.multiply(a, _between(self.domain, intervals.widened(ends, u + 2.0**-52, eta)))

    def _extreme(self, function: Any, exact: Any, a: Enclosure, b: Enclosure) -> Enclosure:
        if not self.domain.rounding:
            return _discrete(self.domain, exact(a.value, b.value), _doubt(a, b))
        low, high = map(function, a.bounds(_SPARE), b.bounds(_SPARE))
        return _between(self.domain, (low, high), a.whole and b.whole)

    def maximum(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self._extreme(np.maximum, self.exact.maximum, a, b)

    def minimum(self, a: Enclosure, b: Enclosure) -> Enclosure:
        return self._extreme(np.minimum, self.exact.minimum, a, b)

    def where(self, test: Enclosure, a: Enclosure, b: Enclosure) -> Enclosure:
        """Where the test is in doubt, the result may be either."""
        doubt = test.magnitude != 0
        if not a.domain.rounding:
            unsure = np.where(test.value, a.magnitude, b.magnitude) != 0
            doubt = unsure | (
                doubt & (_doubt(a, b) | ~same_bits(*map(np.asarray, (a.value, b.value))))
            )
            return _discrete(a.domain, np.where(test.value, a.value, b.value), doubt)
        pairs = zip((np.minimum, np.maximum), a.bounds(_SPARE), b.bounds(_SPARE), strict=True)
        low, high = (np.where(doubt, f(x, y), np.where(test.value, x, y)) for f, x, y in pairs)
        return _between(a.domain, (low, high), a.whole and b.whole)

    def applied(self, name: str, *args: Enclosure) -> Enclosure:
        if not self.domain.rounding:
            value = self.exact.applied(name, *(arg.value for arg in args))
            return _discrete(bool_ if name in TESTS else self.domain, value, _doubt(*args))
        if name == "divide":
            return self._divide(*args)
        if name == "fma":
            return self.add(self.multiply(*args[:2]), args[2])
        if name in ELEMENTARY:
            # A plan may scale even whole numbers, to change the base.
            ends = [replace(arg, whole=False).bounds(_SPARE) for arg in args]
            times = 1 + args[0].shifts * (name in ("exp", "exp2"))
            return _between(
                self.domain, intervals.elementary(name, self.domain, *ends, times=times)
            )
        ends = [arg.bounds(_SPARE) for arg in args]
        if name == "is_nan":
            return _discrete(bool_, np.zeros(ends[0][0].shape, bool), ~(ends[0][0] <= ends[0][1]))
        if name in TESTS:
            true, false = intervals.decided(name, *ends)
            return _discrete(bool_, true, ~(true | false))
        whole = name in (*ROUNDINGS, "sign") or (name != "sqrt" and all(x.whole for x in args))
        return _between(self.domain, intervals.rounded_once(name, self.domain, *ends), whole)

    def matmul(self, a: Enclosure, b: Enclosure) -> Enclosure:
        terms, lost = a.value.shape[-1], 0.0
        if self.flushes and self.domain.rounding and not (a.whole and b.whole):
            a, b = a.flushed(), b.flushed()
            # Each term brings a product and a partial sum.
            lost = 2 * terms * float(float_limits(self.domain.dtype).tiny)
        value = a.value @ b.value if self.domain.rounding else self.exact.matmul(a.value, b.value)
        magnitude = a.magnitude @ b.magnitude + (terms * self.underflow + lost)
        drift = _product_drift(np.matmul, a, b) + lost
        return self._result(value, magnitude, drift, terms * self.slack, a, b)

    def sum(self, x: Enclosure, axis: int) -> Enclosure:
        value, terms = self.exact.sum(x.value, axis), x.value.shape[axis]
        return self._result(value, x.magnitude.sum(axis), x.drift.sum(axis), terms, x)

    def max(self, x: Enclosure, axis: int) -> Enclosure:
        if not self.domain.rounding:
            return _discrete(self.domain, self.exact.max(x.value, axis), x.magnitude.any(axis))
        low, high = (np.max(end, axis, initial=-np.inf) for end in x.bounds(_SPARE))
        return replace(_between(self.domain, (low, high), x.whole), shifts=x.value.shape[axis])

    def argmax(self, x: Enclosure, axis: int) -> Enclosure:
        low, high = x.bounds()
        rivals = high >= np.max(low, axis, keepdims=True)
        clear = (low == high).all(axis) | (rivals.sum(axis) == 1)
        return _discrete(i64, self.exact.argmax(x.value, axis), ~clear)
