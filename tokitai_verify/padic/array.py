"""`tv.Padic`: an array of balls, held to its domain's digits."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np

from tokitai_verify.algebra.arrays import as_array, each, in_domain
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import QQ, PadicDomain, prime_power_ring
from tokitai_verify.algebra.facts import HENSEL
from tokitai_verify.eager import engine_for
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import position
from tokitai_verify.padic import linalg, series
from tokitai_verify.padic.balls import Balls, powers

_INFINITE = np.iinfo(np.int64).max
_TERM = re.compile(
    r"(-?\d{1,4000}(?:/0*[1-9]\d{0,3999})?)(?:\*(\d{1,4000}))?(?:\^(-?\d{1,5}))?", re.A
)


def _parsed(text: str, p: int) -> tuple[Fraction, float]:
    """The centre and the precision of `3 + 2*5 + O(5^4)`, or of a plain integer or fraction."""
    *terms, last = text.replace(" ", "").split("+")
    error = re.fullmatch(rf"O\({p}(?:\^(-?\d{{1,12}}))?\)", last, re.A)
    total = Fraction(0)
    for term in terms if error else [*terms, last]:
        found = _TERM.fullmatch(term)
        if not found or ((found[2] or found[3]) and (found[2] or found[1]) != str(p)):
            raise InputError(f"{text!r} is not a {p}-adic number such as 1 + {p}^2 + O({p}^4)")
        total += Fraction(found[1] if found[2] or not found[3] else 1) * Fraction(p) ** int(
            found[3] or bool(found[2])
        )
    return total, int(error[1] or 1) if error else np.inf


def balls_of(values: Any, domain: PadicDomain, digits: int | None = None) -> Balls:
    """Plain numbers are exact, and are taken to `digits` digits after their zeros."""
    if isinstance(values, Padic):
        if values.domain != domain:
            raise InputError(
                f"an operand is in {values.domain}, not in {domain}; convert it with tv.Padic"
            )
        return values._balls
    array, p = (
        np.array(values, object)
        if isinstance(values, list | tuple)
        else as_array(values, "a p-adic operand"),
        domain.prime,
    )
    precision: Any = np.inf
    if array.dtype.kind in "UO" and any(isinstance(x, str | Padic) for x in array.flat):
        pairs = [
            _parsed(str(x), p) if isinstance(x, str | Padic) else (x, np.inf) for x in array.flat
        ]
        array, precision = (
            np.array(part, kind).reshape(array.shape)
            for part, kind in zip(zip(*pairs, strict=True), (object, float), strict=True)
        )
    whole = array.dtype.kind in "iu"
    try:
        exact = array.astype(object) if whole else in_domain(array, QQ, "it")
    except InputError:
        raise InputError(
            f"{domain} takes arrays of integers, Fractions or p-adic text, not floats"
        ) from None
    return Balls.of_fractions(p, exact, digits or domain.digits).truncated(precision)


def held(balls: Balls, domain: PadicDomain) -> Padic:
    if not domain.is_field and (balls.valuation < 0).any():
        raise InputError(
            f"a number may lie outside {domain}; use Qp{balls.place(balls.valuation < 0)}"
        )
    result = object.__new__(Padic)
    result._domain = domain
    result._balls = balls.truncated(domain.digits + (balls.valuation if domain.is_field else 0))
    return result


def _arithmetic(operation: Callable[[Balls, Balls], Balls], *, flipped: bool = False) -> Any:
    def method(self: Padic, other: Any) -> Padic:
        # A sum can cancel, so a plain operand is taken to more digits than a result keeps.
        given = balls_of(other, self._domain, 2 * self._domain.digits)
        try:
            np.broadcast_shapes(self.shape, given.shape)
        except ValueError:
            raise InputError(
                f"cannot broadcast shapes {list(self.shape)} and {list(given.shape)}"
            ) from None
        return held(operation(*(self._balls, given)[:: -1 if flipped else 1]), self._domain)

    return method


def _quotient(a: Balls, b: Balls) -> Balls:
    return a * b.inverse()


class Padic:
    """An array of p-adic numbers, each with its own precision. It is immutable."""

    _domain: PadicDomain
    _balls: Balls
    __array_ufunc__ = None

    def __init__(self, values: Any, *, domain: Domain, precision: Any = None) -> None:
        """`values` are integers, Fractions, text as it is printed, or another `Padic`."""
        if not isinstance(domain, PadicDomain):
            raise InputError(f"domain must be a tv.Zp or a tv.Qp, not {domain!r}")
        same = isinstance(values, Padic) and values._domain.prime == domain.prime
        result = held(values._balls if same else balls_of(values, domain), domain)
        self._domain, self._balls = (
            domain,
            (result if precision is None else result.truncate(precision))._balls,
        )

    @property
    def domain(self) -> Domain:
        return self._domain

    @property
    def shape(self) -> tuple[int, ...]:
        return self._balls.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _arranged(self, move: Callable[[np.ndarray], Any]) -> Padic:
        return held(self._balls.arranged(move), self._domain)

    def __getitem__(self, index: Any) -> Padic:
        return self._arranged(lambda x: x[index])

    def __len__(self) -> int:
        return len(self._balls.unit)

    def __iter__(self) -> Iterator[Padic]:
        return (self[n] for n in range(len(self)))

    @property
    def T(self) -> Padic:
        return self._arranged(np.transpose)

    def reshape(self, *shape: Any) -> Padic:
        try:
            return self._arranged(lambda x: x.reshape(*shape))
        except (TypeError, ValueError) as error:
            raise InputError(str(error)) from None

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, flipped=True)
    __truediv__, __rtruediv__ = _arithmetic(_quotient), _arithmetic(_quotient, flipped=True)

    def __neg__(self) -> Padic:
        return held(-self._balls, self._domain)

    def __pow__(self, exponent: int) -> Padic:
        if not isinstance(exponent, int | np.integer):
            raise InputError(f"an exponent must be an integer, not {exponent!r}")
        base = self._balls.inverse() if exponent < 0 else self._balls
        result = balls_of(np.ones(self.shape, int), self._domain)
        for bit in f"{abs(exponent):b}":
            result = held(
                result * result * base if bit == "1" else result * result, self._domain
            )._balls
        return held(result, self._domain)

    def __matmul__(self, other: Any) -> Padic:
        right = balls_of(other, self._domain)
        return held(linalg.matmul(self._balls, right, self._domain, engine_for()), self._domain)

    def __rmatmul__(self, other: Any) -> Padic:
        return Padic(other, domain=self._domain) @ self

    def __eq__(self, other: Any) -> Any:
        """Where the two are the same ball: the same digits, to the same precision."""
        if other is None:
            return NotImplemented
        mine, theirs = self._balls, held(balls_of(other, self._domain), self._domain)._balls
        return (
            (mine.unit == theirs.unit)
            & (mine.valuation == theirs.valuation)
            & (mine.digits == theirs.digits)
        )

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None else ~(self == other)

    def __bool__(self) -> NoReturn:
        raise InputError("a p-adic ball has no truth value; compare valuation() with precision()")

    def sum(self, axis: int | None = None) -> Padic:
        axis = None if axis is None else position(axis, self.ndim)
        return held(self._balls.sum(axis), self._domain)

    def inverse(self) -> Padic:
        """Of each element."""
        return held(self._balls.inverse(), self._domain)

    def valuation(self) -> Any:
        """For O(p^k), the lower bound k. For exact zero, the largest int64."""
        return _whole(self._balls.valuation)

    def precision(self) -> Any:
        """The k in O(p^k). For exact zero, the largest int64."""
        return _whole(self._balls.precision)

    def _power(self, sign: int) -> np.ndarray:
        """p to the valuation, or to its negative, as Fractions; for exact zero, zero."""
        finite = np.isfinite(self._balls.valuation)
        exponent = np.where(finite, self._balls.valuation * sign, 0)
        above, below = (powers(self._balls.p, np.maximum(n, 0)) for n in (exponent, -exponent))
        return each(Fraction, above * finite.astype(int).astype(object), below)

    def norm(self) -> Any:
        """p^-valuation, as Fractions. For O(p^k) it is an upper bound."""
        return self._power(-1)[()]

    def lift(self) -> Any:
        """The numbers that the known digits spell: integers in Zp, and Fractions in Qp."""
        if self._domain.is_field:
            return np.asarray(self._power(1) * self._balls.unit, object)[()]
        return self._balls.integers(0, self._domain.digits).astype(self._domain.ring().dtype)[()]

    def residue(self, digits: int = 1) -> Any:
        """The values modulo p^digits, which must all be integral and known that far."""
        balls, digits = self._balls, _count(digits)
        if (unknown := (balls.valuation < 0) | (balls.precision < digits)).any():
            raise InputError(f"there is no residue modulo {balls.p}^{digits}{balls.place(unknown)}")
        ring = prime_power_ring(balls.p, digits)
        return np.asarray(balls.integers(0, digits) % ring.modulus).astype(ring.dtype)[()]

    def digits(self) -> Any:
        """For each element, a list of its known digits: from p^0, or from a negative valuation."""

        def known(unit: int, valuation: float, digits: int) -> list[int]:
            zeros = [0] * int(valuation) if np.isfinite(valuation) else []
            return zeros + [unit // self._balls.p**n % self._balls.p for n in range(digits)]

        balls, found = self._balls, np.empty(self.shape, object)
        powers(balls.p, np.where(np.isfinite(balls.valuation), np.maximum(balls.valuation, 0), 0))
        for at in np.ndindex(self.shape):
            found[at] = known(balls.unit.item(at), balls.valuation.item(at), balls.digits.item(at))
        return found.tolist()

    def _precisions(self, precision: Any) -> np.ndarray:
        given = as_array(precision, "the precision")
        if given.dtype.kind not in "iu":
            raise InputError(f"a precision is an integer, not {given.dtype}")
        try:
            return np.broadcast_to(np.where(given == _INFINITE, np.inf, given), self.shape)
        except ValueError:
            raise InputError(
                f"precisions of shape {list(given.shape)} do not fit {list(self.shape)}"
            ) from None

    def truncate(self, precision: Any) -> Padic:
        """Forget the digits from p^precision on."""
        return held(self._balls.truncated(self._precisions(precision)), self._domain)

    def extend(self, precision: Any) -> Padic:
        """Declare that the unknown digits below p^precision are zero, as far as the domain goes."""
        wanted = np.maximum(self._precisions(precision), self._balls.precision)
        return held(self._balls.centres(self._domain.digits).truncated(wanted), self._domain)

    def sqrt(self) -> Padic:
        return held(series.sqrt(self._balls), self._domain)

    def exp(self) -> Padic:
        return held(series.exp(self._balls, self._domain.digits), self._domain)

    def log(self) -> Padic:
        return held(series.log(self._balls), self._domain)

    def polyval(self, coefficients: Sequence[Any]) -> Padic:
        """The polynomial with these coefficients, the highest first, at each element."""
        given = [balls_of(c, self._domain) for c in coefficients]
        return held(series.polyval(given, self._balls), self._domain)

    def hensel_lift(self, coefficients: Sequence[Any]) -> Padic:
        """The root of that polynomial to which Newton's method leads from each element."""
        engine_for().rely_on(HENSEL)
        digits = 3 * self._domain.digits
        given = [balls_of(c, self._domain, digits) for c in coefficients]
        return held(series.hensel_lift(given, self._balls, digits), self._domain)

    def tolist(self) -> Any:
        """Each element as it is printed."""
        texts = [self._balls.text(at) for at in np.ndindex(self.shape)]
        return np.array(texts, object).reshape(self.shape).tolist()

    def __str__(self) -> str:
        places = np.arange(self._balls.unit.size).reshape(self.shape)

        def text(n: Any) -> str:
            return self._balls.text(tuple(map(int, np.unravel_index(n, self.shape))))

        return np.array2string(places, separator=", ", formatter={"int": text})

    __repr__ = __str__


def _whole(x: np.ndarray) -> Any:
    finite = np.isfinite(x)
    return np.where(finite, np.where(finite, x, 0).astype(np.int64), _INFINITE)[()]


def _count(digits: Any) -> int:
    if not isinstance(digits, int | np.integer) or not 0 <= digits <= 2**16:
        raise InputError(f"digits must be a whole number up to 65536, not {digits!r}")
    return int(digits)
