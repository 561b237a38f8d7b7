"""Certified linear algebra on integer matrices, over the rationals. It works modulo primes."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import each
from tokitai_verify.algebra.exact import GF, QQ, ZZ, prime_power_ring
from tokitai_verify.algebra.primes import is_prime
from tokitai_verify.eager import Engine
from tokitai_verify.errors import RefutedError
from tokitai_verify.exact import modular
from tokitai_verify.exact.certificates import check_product
from tokitai_verify.exact.elimination import Elimination
from tokitai_verify.exact.rings import Ring, ring_of


def _hadamard(a: np.ndarray) -> int:
    """No minor of `a` is larger."""
    return math.prod(math.isqrt(square) + 1 for square in (a * a).sum(1))


def primes(bits: Callable[[], int]) -> Iterator[int]:
    """So many that one of them does not divide a given number of this length."""
    found = filter(is_prime, range(2**31 - 1, 2**30, -2))
    yield next(found)
    yield from islice(found, bits() // 30)
    raise RefutedError("a certificate fails, so no result is given: no prime gives the rank")


def _primes(a: np.ndarray) -> Iterator[int]:
    return primes(lambda: _hadamard(a).bit_length())


def _residues(a: np.ndarray, ring: Ring) -> np.ndarray:
    return np.asarray(a % ring.domain.modulus).astype(ring.dtype)


def centred(x: Any, modulus: int) -> Any:
    """The residues that are nearest to zero."""
    return (x + modulus // 2) % modulus - modulus // 2


def denominator(x: int, modulus: int) -> int:
    """Of the fraction with the smallest terms that is x modulo this."""
    previous, rest, before, factor, small = modulus, x, 0, 1, math.isqrt(modulus // 2)
    while rest > small:
        quotient = previous // rest
        previous, rest = rest, previous - quotient * rest
        before, factor = factor, before - quotient * factor
    return abs(factor)


def _lifted(field: Ring, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, int]:
    """Numerators and a denominator of `a^-1 @ b`, a digit at a time (Dixon). Untrusted."""
    p, integers = field.domain.modulus or 0, ring_of(ZZ, field.engine)
    inverse = Elimination(field, _residues(a, field)).solve(field.identity(len(a), len(a)))
    x, modulus = integers.zeros(*b.shape), 1
    enough = 2 * _hadamard(np.hstack([a, np.abs(b).max(1, keepdims=True, initial=0)])) ** 2
    while modulus <= enough:
        digit = field.matmul(inverse, _residues(b, field)).astype(object)
        x, b, modulus = x + digit * modulus, (b - integers.matmul(a, digit)) // p, modulus * p
    common = 1
    for value in x.flat:
        if min(scaled := value * common % modulus, modulus - scaled) ** 2 > modulus // 2:
            common *= denominator(scaled, modulus)
    return centred(x * common, modulus), common


def null_space(a: np.ndarray, engine: Engine) -> np.ndarray:
    """The rank modulo a prime bounds the rank from below, and these columns bound it from above.

    Each column has a one in the row of its free variable, where the others have zeros.
    """
    integers = ring_of(ZZ, engine)
    for p in _primes(a):
        field = ring_of(GF(p), engine)
        factors = modular.factored(field, _residues(a, field)).factors
        rows, (tied, free) = (
            a[factors.rows[: factors.rank]],
            np.split(factors.columns, [factors.rank]),
        )
        basis, common = integers.zeros(a.shape[1], len(free)), 1
        if len(free):
            basis[tied], common = _lifted(field, rows[:, tied], -rows[:, free])
            basis[free] = integers.identity(len(free), len(free)) * common
        if common and not integers.matmul(a, basis).any():
            break
    return each(Fraction, basis, common)


def rank(a: np.ndarray, engine: Engine) -> int:
    tall = a if len(a) >= a.shape[1] else a.T
    return int(tall.shape[1] - null_space(tall, engine).shape[1])


def solve(a: np.ndarray, b: np.ndarray, engine: Engine) -> np.ndarray:
    integers, unknowns = ring_of(ZZ, engine), a.shape[1]
    for p in _primes(a):
        field = ring_of(GF(p), engine)
        factors = Elimination(field, _residues(a, field)).factors
        if factors.rank == unknowns:
            break
        if (found := rank(a, engine)) < unknowns:
            raise modular.no_single_solution(found, unknowns, QQ)
    x, common = _lifted(field, a[factors.rows[:unknowns]], b[factors.rows[:unknowns]])
    doubtful = len(a) > unknowns and not np.array_equal(integers.matmul(a, x), b * common)
    if doubtful and rank(np.hstack([a, b]), engine) > unknowns:
        raise modular.no_single_solution(unknowns, unknowns, QQ)
    check_product(integers, a, x, b * common)
    return each(Fraction, x, common)


def determinant(a: np.ndarray, engine: Engine) -> int:
    """Modulo a power of a prime that is over twice Hadamard's bound."""
    if not a.size:
        return 1
    bits = _hadamard(a).bit_length() + 1
    for p in _primes(a):
        ring = ring_of(prime_power_ring(p, max(-(-bits // 30), 3)), engine)
        unit, rest = modular.split_determinant(ring, _residues(a, ring))
        if not rest.size:
            break
        if rank(a, engine) < len(a):
            return 0
    return int(centred(unit, ring.domain.modulus or 0))
