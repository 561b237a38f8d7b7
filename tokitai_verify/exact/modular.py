"""Certified linear algebra over finite fields and the integers modulo n."""

from typing import Any

import numpy as np

from tokitai_verify.errors import SingularError
from tokitai_verify.exact.certificates import check_factors, check_product, pivot_product
from tokitai_verify.exact.elimination import Elimination
from tokitai_verify.exact.rings import Ring


def factored(ring: Ring, a: np.ndarray) -> Elimination:
    found = Elimination(ring, a)
    check_factors(ring, a, found.factors)
    return found


def split_determinant(ring: Ring, a: np.ndarray) -> tuple[Any, np.ndarray]:
    """A unit, and a square with no pivot in it, whose determinant times the unit is a's."""
    factors = factored(ring, a).factors
    return pivot_product(ring, factors), factors.rest


def null_space(ring: Ring, a: np.ndarray) -> np.ndarray:
    """The columns are independent, for each has a one in a row where the others have zeros."""
    found = factored(ring, a)
    rank, columns = found.factors.rank, found.factors.columns
    basis, tied = ring.zeros(len(columns), len(columns) - rank), found.factors.upper[:, rank:]
    basis[columns[:rank]] = found.backward(ring.subtract(ring.zeros(*tied.shape), tied))
    basis[columns[rank:]] = ring.identity(basis.shape[1], basis.shape[1])
    check_product(ring, a, basis, ring.zeros(len(a), basis.shape[1]))
    return basis


def no_single_solution(rank: int, unknowns: int, where: object) -> SingularError:
    if rank < unknowns:
        return SingularError(
            f"the matrix is singular over {where}: its {unknowns} columns have rank {rank}"
        )
    return SingularError(f"the equations are inconsistent over {where}")


def solve(ring: Ring, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Over a field. A refusal is certified too: by the rank, and that of `a` with `b` beside it."""
    found, unknowns = Elimination(ring, a), a.shape[1]
    if found.factors.rank < unknowns:
        check_factors(ring, a, found.factors)
        raise no_single_solution(found.factors.rank, unknowns, ring.domain)
    x = found.solve(b)
    doubtful = len(a) > unknowns and not np.array_equal(ring.matmul(a, x), b)
    if doubtful and factored(ring, np.hstack([a, b])).factors.rank > unknowns:
        raise no_single_solution(unknowns, unknowns, ring.domain)
    check_product(ring, a, x, b)
    return x
