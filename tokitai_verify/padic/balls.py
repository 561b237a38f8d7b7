"""Arrays of p-adic balls, with no cap on their digits. Trusted.

Every operation returns balls that hold its result at every point of its operands.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import each
from tokitai_verify.algebra.exact import MAX_BITS
from tokitai_verify.errors import InputError

MAX_VALUATION = 2**40


def powers(p: int, exponents: Any) -> np.ndarray:
    distinct, places = np.unique(np.asarray(exponents).astype(np.int64), return_inverse=True)
    if distinct.size and distinct[-1] * (p.bit_length() - 1) > 64 * MAX_BITS:
        raise InputError(f"{p}^{distinct[-1]} is too large to write out")
    found = np.array([p**n for n in distinct.tolist()], object)
    return found[places.ravel()].reshape(np.shape(exponents))


def stripped(p: int, numbers: Any) -> tuple[np.ndarray, np.ndarray]:
    """Integers without their factors of p, and how many those were: for zero, infinitely many."""
    units = np.array(numbers, object).ravel()
    counts, live, step = np.where(units == 0, np.inf, 0.0), np.flatnonzero(units), 1
    # Strides double while they divide, and then halve.
    strides = []
    while (live := live[units[live] % p**step == 0]).size:
        strides.append((live, step))
        step *= 2
    for places, step in reversed(strides):
        places = places[units[places] % p**step == 0]
        units[places] //= p**step
        counts[places] += step
    return units.reshape(np.shape(numbers)), counts.reshape(np.shape(numbers))


@dataclass(frozen=True)
class Balls:
    """`unit * p^valuation`, of which `digits` digits are known.

    With no digits the unit is 0, and the ball is O(p^valuation): exact zero, if that is infinite.
    """

    p: int
    unit: np.ndarray
    valuation: np.ndarray
    digits: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return np.asarray(self.valuation + self.digits)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.unit.shape

    @staticmethod
    def around(p: int, numbers: Any, shift: Any, precision: Any) -> Balls:
        """`numbers * p^shift + O(p^precision)`. Only zero may be infinitely precise."""
        numbers, shift, precision = np.broadcast_arrays(
            np.asarray(numbers, object), shift, precision
        )
        unit, count = stripped(p, numbers)
        valuation = np.asarray(np.minimum(count + shift, precision), float)
        finite = np.isfinite(valuation)
        digits = np.subtract(precision, valuation, out=np.zeros(finite.shape), where=finite)
        return Balls._reduced(p, unit, valuation, digits)

    @staticmethod
    def of_fractions(p: int, values: np.ndarray, digits: int) -> Balls:
        """Integers or Fractions, each to so many digits. Zero is exact."""
        top, above = stripped(p, each(lambda x: x.numerator, values))
        bottom, below = stripped(p, each(lambda x: x.denominator, values))
        if (bottom != 1).any():
            top = top * each(pow, bottom, -1, p**digits)
        return Balls._reduced(p, top, above - below, np.where(np.isfinite(above), digits, 0))

    @staticmethod
    def _reduced(p: int, unit: Any, valuation: Any, digits: Any) -> Balls:
        if (np.isfinite(valuation) & (np.abs(valuation) > MAX_VALUATION)).any():
            raise InputError("a valuation is past the limit of 2^40")
        unit = np.asarray(unit % powers(p, digits), object)
        return Balls(p, unit, np.asarray(valuation, float), np.asarray(digits, np.int64))

    def arranged(self, move: Callable[[np.ndarray], Any]) -> Balls:
        parts = (self.unit, self.valuation, self.digits)
        return Balls(self.p, *(np.asarray(move(part), part.dtype) for part in parts))

    def truncated(self, precision: Any) -> Balls:
        """No more precise than this."""
        valuation = np.minimum(self.valuation, precision)
        room = np.subtract(
            precision, valuation, out=np.zeros(np.shape(valuation)), where=np.isfinite(valuation)
        )
        return Balls._reduced(self.p, self.unit, valuation, np.minimum(self.digits, room))

    def centres(self, digits: int) -> Balls:
        """One point of each ball, to so many digits: that whose further digits are all zero."""
        known = self.digits > 0
        return Balls._reduced(
            self.p, self.unit, np.where(known, self.valuation, np.inf), known * digits
        )

    def shifted(self, by: Any) -> Balls:
        """Times p^by."""
        unit, valuation, digits = np.broadcast_arrays(self.unit, self.valuation + by, self.digits)
        return Balls(self.p, unit, valuation, digits)

    def integers(self, shift: Any, digits: Any) -> np.ndarray:
        """The centres over p^shift, right to so many digits. No valuation may be below `shift`."""
        zeros = np.where(self.digits > 0, self.valuation, shift) - shift
        assert (zeros >= 0).all()
        return np.asarray(
            self.unit * powers(self.p, np.minimum(zeros, np.maximum(digits, 0))), object
        )

    def least(self, axis: int | None = None) -> np.ndarray:
        """The least valuation along an axis, or zero if all are infinite."""
        return _finite(self.valuation.min(axis, keepdims=True, initial=np.inf))

    def __neg__(self) -> Balls:
        return Balls._reduced(self.p, -self.unit, self.valuation, self.digits)

    def __add__(self, other: Balls) -> Balls:
        shift = _finite(np.minimum(self.valuation, other.valuation))
        precision = np.minimum(self.precision, other.precision)
        digits = _finite(precision - shift)
        return Balls.around(
            self.p, self.integers(shift, digits) + other.integers(shift, digits), shift, precision
        )

    def __sub__(self, other: Balls) -> Balls:
        return self + -other

    def __mul__(self, other: Balls) -> Balls:
        digits = np.minimum(self.digits, other.digits)
        return Balls._reduced(
            self.p, self.unit * other.unit, self.valuation + other.valuation, digits
        )

    def inverse(self) -> Balls:
        if not self.digits.all():
            raise InputError(
                f"cannot divide by a number that may be zero{self.place(self.digits == 0)}"
            )
        unit = each(pow, self.unit, -1, powers(self.p, self.digits))
        return Balls(self.p, unit, np.asarray(-self.valuation), self.digits)

    def sum(self, axis: int | None) -> Balls:
        shift, precision = self.least(axis), self.precision.min(axis, keepdims=True, initial=np.inf)
        total = self.integers(shift, _finite(precision - shift)).sum(axis, keepdims=True)
        return Balls.around(self.p, total, shift, precision).arranged(lambda x: x.squeeze(axis))

    def text(self, at: tuple[int, ...]) -> str:
        """As `3 + 2*5 + O(5^4)`."""
        if np.isinf(self.valuation[at]):
            return "0"
        unit, first, terms = self.unit[at], int(self.valuation[at]), []

        def power(n: int) -> str:
            return str(self.p) if n == 1 else f"{self.p}^{n}"

        for n in range(first, first + self.digits[at]):
            unit, digit = divmod(unit, self.p)
            if digit:
                terms.append(str(digit) if n == 0 else f"{digit}*" * (digit > 1) + power(n))
        return " + ".join([*terms, f"O({power(first + self.digits[at])})"])

    def place(self, wrong: Any) -> str:
        """The first of the balls that are wrong, for a message."""
        at = tuple(np.argwhere(wrong)[0].tolist())
        return f": {self.text(at)}" + f" at {list(at)}" * bool(at)


def _finite(x: Any) -> np.ndarray:
    return np.where(np.isfinite(x), x, 0.0)
