"""Polynomials over GF(p), as far as defining an extension field needs them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from pathlib import Path

from tokitai_verify.algebra.primes import prime_factors
from tokitai_verify.errors import InputError

Polynomial = tuple[int, ...]
"""Coefficients, the constant first, with no zero at the end."""
_SEARCH_WORK = 2**23
"""Bounds the search for a Conway polynomial to a few seconds."""


def digits(number: int, base: int) -> Polynomial:
    found = []
    while number:
        number, digit = divmod(number, base)
        found.append(digit)
    return tuple(found)


def number(coefficients: Polynomial, base: int) -> int:
    return sum(c * base**n for n, c in enumerate(coefficients))


@dataclass(frozen=True)
class Quotient:
    """The ring GF(p)[x] / (modulus)."""

    p: int
    modulus: Polynomial

    def reduced(self, coefficients: Polynomial | list[int]) -> Polynomial:
        rest, degree = list(coefficients), len(self.modulus) - 1
        scale = pow(self.modulus[-1], -1, self.p)
        terms = [(n - degree, c) for n, c in enumerate(self.modulus[:-1]) if c]
        while len(rest) > degree:
            if lead := rest.pop() * scale % self.p:
                for at, c in terms:
                    rest[at] -= lead * c
        rest = [c % self.p for c in rest]
        while rest and not rest[-1]:
            rest.pop()
        return tuple(rest)

    def plus(self, a: Polynomial, b: Polynomial, sign: int = 1) -> Polynomial:
        total = [*a, *[0] * len(b)]
        for n, c in enumerate(b):
            total[n] += sign * c
        return self.reduced(total)

    def times(self, a: Polynomial, b: Polynomial) -> Polynomial:
        product = [0] * (len(a) + len(b))
        for m, c in enumerate(a):
            for n, d in enumerate(b if c else (), m):
                product[n] += c * d
        return self.reduced(product)

    def power(self, a: Polynomial, exponent: int) -> Polynomial:
        result: Polynomial = (1,)
        for bit in f"{exponent:b}":
            result = self.times(result, result)
            result = self.times(a, result) if bit == "1" else result
        return result

    def at(self, polynomial: Polynomial, point: Polynomial) -> Polynomial:
        value: Polynomial = ()
        for c in reversed(polynomial):
            value = self.plus(self.times(value, point), (c,))
        return value

    def is_field(self) -> bool:
        """If not, the modulus shares a factor with x^(p^i) - x, for an i up to half its degree."""
        frobenius: Polynomial = (0, 1)
        for _ in range((len(self.modulus) - 1) // 2):
            frobenius = self.power(frobenius, self.p)
            a, b = self.modulus, self.plus(frobenius, (0, 1), -1)
            while b:
                a, b = b, Quotient(self.p, b).reduced(a)
            if len(a) > 1:
                return False
        return True


@cache
def conway(p: int, degree: int) -> Polynomial:
    """The least primitive polynomial whose root's norms are roots of the subfields' own."""
    order, x = p**degree - 1, (0, 1)
    if degree == 1:
        factors = prime_factors(order)
        return (
            -next(g for g in count(1) if all(pow(g, order // f, p) != 1 for f in factors)) % p,
            1,
        )
    published = json.loads(Path(__file__).with_name("conway.json").read_bytes())["polynomials"]
    if known := published.get(f"{p}^{degree}"):
        return digits(known, p)
    advice = f"the Conway polynomial of GF({p}^{degree}) is too hard to find; give a modulus"
    if order.bit_length() > 128:
        raise InputError(advice)

    def candidates() -> Iterator[Polynomial]:
        # The norm to GF(p) fixes the constant. Signs alternate in the order of the others.
        for rest in count():
            sizes = (-conway(p, 1)[0], *digits(rest, p), *[0] * degree)[:degree]
            yield (*((-1) ** (degree - n) * c % p for n, c in enumerate(sizes)), 1)

    try:
        factors = prime_factors(order)
        subfields = [(conway(p, degree // f), p ** (degree // f)) for f in prime_factors(degree)]
    except InputError:
        raise InputError(advice) from None
    for candidate in islice(
        candidates(), 64 + 16 * _SEARCH_WORK // degree**2 // order.bit_length()
    ):
        ring = Quotient(p, candidate)
        if (
            ring.is_field()
            and all(not ring.at(own, ring.power(x, order // (q - 1))) for own, q in subfields)
            and all(ring.power(x, order // f) != (1,) for f in factors)
        ):
            return candidate
    raise InputError(advice)
