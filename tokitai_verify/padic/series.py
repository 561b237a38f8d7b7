"""Roots, exponentials and logarithms of balls. Trusted."""

from collections.abc import Sequence
from functools import reduce
from itertools import count

import numpy as np

from tokitai_verify.algebra.arrays import each
from tokitai_verify.algebra.polynomials import Quotient
from tokitai_verify.errors import InputError
from tokitai_verify.padic.balls import Balls


def _refuse(x: Balls, wrong: object, problem: str) -> None:
    if np.any(np.asarray(wrong)):
        raise InputError(problem + x.place(wrong))


def _first_digit_of_root(unit: int, p: int) -> int:
    """The smaller square root modulo an odd prime, by Cipolla's method."""
    t = next(t for t in count() if pow(t * t - unit, (p - 1) // 2, p) == p - 1)
    (root,) = Quotient(p, ((unit - t * t) % p, 0, 1)).power((t, 1), (p + 1) // 2)
    return min(root, p - root)


def _root(unit: int, digits: int, p: int) -> int:
    if not digits:
        return 0
    modulus, root = p**digits, 1 if p == 2 else _first_digit_of_root(unit, p)
    while excess := (root * root - unit) % modulus:
        step = (
            excess // 2 * pow(root, -1, modulus) if p == 2 else excess * pow(2 * root, -1, modulus)
        )
        root = (root - step) % modulus
    return root


def sqrt(x: Balls) -> Balls:
    """The root whose first digit is the smaller; for p = 2, the one that is 1 mod 4."""
    p, known = x.p, x.digits > 0
    _refuse(
        x, known & (np.where(known, x.valuation, 0) % 2 == 1), "an odd valuation has no square root"
    )
    if p == 2:
        _refuse(x, known & (x.digits < 3), "it takes three digits to tell a 2-adic square")
    squares = x.unit % 8 == 1 if p == 2 else each(pow, x.unit, (p - 1) // 2, p) == 1
    _refuse(x, known & ~np.asarray(squares), "there is no square root")
    half = np.ceil(x.valuation / 2)
    roots = each(_root, x.unit, x.digits.astype(object), p)
    return Balls.around(p, roots, half, half + x.digits - (known & (p == 2)))


def _split(n: int, p: int) -> tuple[int, int]:
    """The part of n that is prime to p, and the power of p."""
    power = 1
    while n % (power * p) == 0:
        power *= p
    return n // power, power


def exp(x: Balls, cap: int) -> Balls:
    """It keeps distances, so the result is as precise as x."""
    p, least = x.p, 1 + (x.p == 2)
    _refuse(x, x.valuation < least, f"exp needs a valuation of at least {least}")
    # Term n has valuation above n * (least - 1/(p - 1)), which is at least n/2.
    terms, centre = 2 * cap, x.integers(0, cap)
    modulus = p ** (cap + terms // (p - 1))
    term = total = np.ones(x.shape, object)
    for n in range(1, terms):
        unit, power = _split(n, p)
        term = term * centre * pow(unit, -1, modulus) % modulus // power
        total = total + term
    return Balls.around(p, total, 0, np.minimum(x.precision, cap))


def log(x: Balls) -> Balls:
    """Iwasawa's branch, with log p = 0. As many digits are known as x has after its zeros."""
    p, digits = x.p, int(x.digits.max(initial=1)) + 1
    _refuse(x, x.digits == 0, "cannot take the log of a number that may be zero")
    # A power of the unit is 1 mod p. Term n has valuation at least n - log2(n).
    terms, order = digits + 2 * digits.bit_length() + 2, max(p - 1, 2)
    modulus = p ** (digits + terms.bit_length())
    small = 1 - each(pow, x.unit, order, modulus)
    power, total = np.ones(x.shape, object), np.zeros(x.shape, object)
    for n in range(1, terms):
        power, (unit, divisor) = power * small % modulus, _split(n, p)
        total = total - power // divisor * pow(unit, -1, modulus)
    return Balls.around(p, total // 2 if p == 2 else total * pow(order, -1, modulus), 0, x.digits)


def polyval(coefficients: Sequence[Balls], x: Balls) -> Balls:
    """By Horner's rule, with the highest coefficient first."""
    zero = Balls.around(x.p, np.zeros(x.shape, object), 0, np.inf)
    return reduce(lambda value, c: value * x + c, coefficients, zero)


def hensel_lift(coefficients: Sequence[Balls], start: Balls, digits: int) -> Balls:
    """Newton's steps from the centres of `start`, at so many digits.

    Hensel's lemma then places the root: if v(f(x)) > 2 v(f'(x)), one lies within f(x)/f'(x) of x.
    """
    p, degree = start.p, len(coefficients) - 1
    for c in (*coefficients, start):
        _refuse(c, c.valuation < 0, "Hensel lifting needs p-adic integers")
    slopes = [
        c * Balls.of_fractions(p, np.array(degree - n, object), digits)
        for n, c in enumerate(coefficients[:-1])
    ]
    shape = np.broadcast_shapes(start.shape, *(c.shape for c in coefficients))
    x = start.centres(digits).arranged(lambda part: np.broadcast_to(part, shape))
    for _ in range(digits.bit_length() + 2):
        value, slope = polyval(coefficients, x), polyval(slopes, x)
        near = (slope.digits > 0) & (value.valuation > 2 * slope.valuation)
        _refuse(x, ~near, "Hensel's condition v(f(x)) > 2 v(f'(x)) fails")
        step = value * slope.inverse()
        found, x = x.truncated(step.valuation), (x - step).centres(digits)
    return found
