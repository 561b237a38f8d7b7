"""Arithmetic on arrays of a commutative ring. Products of matrices go to proved kernels."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import each
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import GF, Extension
from tokitai_verify.algebra.polynomials import digits, number
from tokitai_verify.eager import Engine
from tokitai_verify.exact.elements import filled
from tokitai_verify.exact.products import coefficients, from_coefficients, product, remainders


class Ring:
    """The integers or the rationals, as Python's own numbers."""

    def __init__(self, domain: Domain, engine: Engine) -> None:
        self.domain, self.engine, self.dtype = domain, engine, domain.dtype

    def zeros(self, *shape: int) -> np.ndarray:
        return filled(self.domain, *shape)

    def identity(self, rows: int, columns: int) -> np.ndarray:
        found = self.zeros(rows, columns)
        np.fill_diagonal(found, filled(self.domain, one=True))
        return found

    def matmul(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (
            product(a, b, self.domain, self.engine)
            if a.size and b.size
            else self.zeros(len(a), b.shape[1])
        )

    def subtract(self, a: Any, b: Any) -> Any:
        return a - b

    def multiply(self, a: Any, b: Any) -> Any:
        return a * b

    def times(self, a: Any, b: Any) -> Any:
        """Of two Python numbers. Determinants are made of this."""
        return a * b

    def minus(self, a: Any, b: Any) -> Any:
        """Likewise."""
        return a - b

    def inverse(self, x: Any) -> Any:
        return 1 / x

    def are_units(self, a: np.ndarray) -> Any:
        return a != 0


class Residues(Ring):
    @cached_property
    def modulus(self) -> int:
        return self.domain.modulus or 0

    def subtract(self, a: Any, b: Any) -> Any:
        if self.dtype == np.object_:
            return (a - b) % self.modulus
        difference = a - b
        if 2 * self.modulus <= 256**self.dtype.itemsize:
            return np.minimum(difference, difference + self.modulus, out=difference)
        difference += (a < b) * self.dtype.type(self.modulus % 256**self.dtype.itemsize)
        return difference

    def multiply(self, a: Any, b: Any) -> Any:
        if self.modulus > 2**32:
            return (
                np.asarray(a).astype(object) * np.asarray(b).astype(object) % self.modulus
            ).astype(self.dtype)
        whole = np.multiply(a, b, dtype=np.uint64)
        return (whole - whole // self.modulus * self.modulus).astype(self.dtype)

    def times(self, a: Any, b: Any) -> Any:
        return a * b % self.modulus

    def minus(self, a: Any, b: Any) -> Any:
        return (a - b) % self.modulus

    def inverse(self, x: Any) -> Any:
        return pow(x, -1, self.modulus)

    def are_units(self, a: np.ndarray) -> Any:
        if self.domain.is_field:
            return a != 0
        if self.modulus < 2**64:
            return np.gcd(a.astype(np.uint64), np.uint64(self.modulus)) == 1
        return each(math.gcd, a.astype(object), self.modulus) == 1


class Polynomials(Ring):
    def __init__(self, field: Extension, engine: Engine) -> None:
        super().__init__(field, engine)
        self.field, self.base = field, Residues(GF(field.ring.p), engine)

    def subtract(self, a: Any, b: Any) -> Any:
        if self.field.ring.p == 2:
            return a ^ b
        planes = (coefficients(x, self.field) for x in np.broadcast_arrays(a, b))
        return from_coefficients(self.base.subtract(*planes), self.field)

    @cached_property
    def _table(self) -> Any:
        return self._by_coefficients(*np.indices([self.field.size] * 2))

    @cached_property
    def _remainders(self) -> np.ndarray:
        return remainders(self.field)

    def _by_coefficients(self, a: Any, b: Any) -> Any:
        left, right = (coefficients(x, self.field) for x in np.broadcast_arrays(a, b))
        degree, base = len(left), self.base
        negated = base.zeros(2 * degree - 1, *left.shape[1:])
        for n, plane in enumerate(left):
            negated[n : n + degree] = base.subtract(
                negated[n : n + degree], base.multiply(plane, right)
            )
        planes = base.matmul(self._remainders, negated.reshape(len(negated), -1))
        return from_coefficients(base.subtract(np.zeros_like(planes), planes), self.field).reshape(
            left.shape[1:]
        )

    def multiply(self, a: Any, b: Any) -> Any:
        return self._table[a, b] if self.field.size <= 256 else self._by_coefficients(a, b)

    def times(self, a: Any, b: Any) -> Any:
        ring = self.field.ring
        return number(ring.times(digits(a, ring.p), digits(b, ring.p)), ring.p)

    def minus(self, a: Any, b: Any) -> Any:
        ring = self.field.ring
        return number(ring.plus(digits(a, ring.p), digits(b, ring.p), -1), ring.p)

    def inverse(self, x: Any) -> Any:
        ring = self.field.ring
        return number(ring.power(digits(x, ring.p), self.field.size - 2), ring.p)


@lru_cache(64)
def ring_of(domain: Domain, engine: Engine) -> Ring:
    if isinstance(domain, Extension):
        return Polynomials(domain, engine)
    return (Residues if domain.modulus else Ring)(domain, engine)
