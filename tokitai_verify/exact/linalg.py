"""Determinants, ranks and solutions in any exact ring, by the method that suits it."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import each
from tokitai_verify.algebra.exact import QQ, ZZ
from tokitai_verify.errors import InputError, SingularError
from tokitai_verify.exact import modular, rational
from tokitai_verify.exact.certificates import Factors, check_product
from tokitai_verify.exact.elements import over_denominators
from tokitai_verify.exact.elimination import Elimination
from tokitai_verify.exact.rings import Ring


def needs_a_field(ring: Ring, what: str) -> None:
    if not ring.domain.is_field:
        advice = "; use QQ" * (ring.domain == ZZ)
        raise InputError(f"{what} needs a field, and {ring.domain} is not one{advice}")


def determinant(ring: Ring, a: np.ndarray) -> Any:
    if not ring.domain.size:
        whole, denominators = over_denominators(a)
        found = rational.determinant(whole, ring.engine)
        return Fraction(found, math.prod(denominators.flat)) if ring.domain == QQ else found
    if ring.domain.size == 1:
        return 0
    unit, rest = modular.split_determinant(ring, a)
    if ring.domain.is_field:
        return 0 if rest.size else unit
    return ring.times(unit, rational.determinant(rest.astype(object), ring.engine))


def rank(ring: Ring, a: np.ndarray) -> int:
    if not ring.domain.size:
        return rational.rank(over_denominators(a)[0], ring.engine)
    return pluq(ring, a, "rank").rank


def pluq(ring: Ring, a: np.ndarray, what: str = "pluq") -> Factors:
    needs_a_field(ring, what)
    return modular.factored(ring, a).factors


def null_space(ring: Ring, a: np.ndarray) -> np.ndarray:
    needs_a_field(ring, "null_space")
    if ring.domain.size:
        return modular.null_space(ring, a)
    return rational.null_space(over_denominators(a)[0], ring.engine)


def solve(ring: Ring, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if ring.domain.size:
        return (modular.solve if ring.domain.is_field else _solve_modulo)(ring, a, b)
    whole, _ = over_denominators(np.hstack([a, b]))
    x = rational.solve(whole[:, : a.shape[1]], whole[:, a.shape[1] :], ring.engine)
    if ring.domain == QQ:
        return x
    if any(value.denominator != 1 for value in x.flat):
        raise SingularError("the solution is not in ZZ; use QQ")
    return each(int, x)


def _solve_modulo(ring: Ring, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Modulo a composite, a block with no unit may be left. That is solved in the rationals."""
    n = ring.domain.modulus or 0
    if len(a) != a.shape[1]:
        needs_a_field(ring, "a system that is not square")
    if n == 1:
        return b.copy()
    found = Elimination(ring, a)
    factors, x = found.factors, found.solve(b)
    if factors.rest.size:
        if math.gcd(value := determinant(ring, a), n) != 1:
            raise SingularError(
                f"the matrix is singular over {ring.domain}: its determinant is {value}"
            )
        free, left = factors.columns[factors.rank :], ring.subtract(b, ring.matmul(a, x))
        left = left[factors.rows[factors.rank :]].astype(object)
        exact = rational.solve(factors.rest.astype(object), left, ring.engine)
        chosen = each(lambda v: v.numerator * pow(v.denominator, -1, n) % n, exact).astype(
            ring.dtype
        )
        x = found.solve(ring.subtract(b, ring.matmul(a[:, free], chosen)))
        x[free] = chosen
    check_product(ring, a, x, b)
    return x
