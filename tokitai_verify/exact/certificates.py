"""The checks that stand between an untrusted driver and its caller. Their products are proved."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tokitai_verify.errors import RefutedError
from tokitai_verify.exact.rings import Ring

_BLOCK = 256


@dataclass(frozen=True)
class Factors:
    """`a[rows][:, columns]` is `lower @ upper`, with `rest` added to its lower right corner.

    `lower` has ones on its diagonal, and `upper` units. Over a field `rest` is zero.
    """

    rows: np.ndarray
    columns: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    rest: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.upper)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise RefutedError(f"a certificate fails, so no result is given: {problem}")


def is_reduced(ring: Ring, *arrays: np.ndarray) -> bool:
    size = ring.domain.size
    return all(
        x.dtype == ring.dtype and not (size and x.size and not 0 <= x.min() <= x.max() < size)
        for x in arrays
    )


def check_product(ring: Ring, a: np.ndarray, x: np.ndarray, b: np.ndarray) -> None:
    require(is_reduced(ring, x) and x.shape == (a.shape[1], b.shape[1]), "it is malformed")
    require(np.array_equal(ring.matmul(a, x), b), "the solution does not satisfy the equations")


def check_factors(ring: Ring, a: np.ndarray, factors: Factors) -> None:
    (m, n), r, lower, upper, rest = (
        a.shape,
        factors.rank,
        factors.lower,
        factors.upper,
        factors.rest,
    )
    shapes = (lower.shape, upper.shape, rest.shape) == ((m, r), (r, n), (m - r, n - r))
    require(shapes and is_reduced(ring, lower, upper, rest), "the factors are malformed")
    for order, length in ((factors.rows, m), (factors.columns, n)):
        require(sorted(order.tolist()) == list(range(length)), "an order is no permutation")
    above = np.tri(r, dtype=bool, k=-1).T
    require(
        not (np.any(lower[:r], where=above) or np.any(upper[:, :r], where=above.T)),
        "a factor is not triangular",
    )
    pivots = (lower.diagonal() == 1).all() and ring.are_units(upper.diagonal()).all()
    require(pivots, "a pivot has no inverse")
    require(not (ring.domain.is_field and rest.any()), "the elimination is unfinished")
    wanted = a[factors.rows].take(factors.columns, 1)
    wanted[r:, r:] = ring.subtract(wanted[r:, r:], rest)
    # Row i and column j meet in min(i, j) + 1 terms, so each hook needs only a part of the factors.
    for start in range(0, max(r, 1), _BLOCK):
        stop = start + _BLOCK if start + _BLOCK < r else max(m, n)
        for i, j in ((slice(start, stop), slice(start, n)), (slice(stop, m), slice(start, stop))):
            same = np.array_equal(ring.matmul(lower[i, :stop], upper[:stop, j]), wanted[i, j])
            require(same, "the factors do not multiply to the matrix")


def _is_odd(order: np.ndarray) -> bool:
    places, swaps = order.tolist(), 0
    for n in range(len(places)):
        while (other := places[n]) != n:
            places[n], places[other], swaps = places[other], other, swaps + 1
    return swaps % 2 == 1


def pivot_product(ring: Ring, factors: Factors) -> Any:
    """The determinant of a square matrix is this times that of its `rest`."""
    sign = -1 if _is_odd(factors.rows) != _is_odd(factors.columns) else 1
    start = ring.domain.element(sign) if ring.domain.size else sign
    return reduce(ring.times, factors.upper.diagonal().tolist(), start)
