"""The checks between sparse elimination and its caller. Their products are proved.

A certificate is an order of pivots, and one matrix that holds both factors in place. The checker
itself sorts the entries into the two, so they are triangular whatever the driver did:

    a = lower @ upper

`upper` is square, with ones on its diagonal, so `a` and `lower` have one rank. A pivot's column of
`lower` is zero in the rows of earlier pivots, and not in its own. The other columns are zero in all
those rows. So the rank is the number of pivots, plus the rank of those other columns: the rest.

Over the rationals, that rank modulo a prime is a bound from below, and a kernel is one from above.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tokitai_verify.algebra.arrays import each
from tokitai_verify.exact.certificates import Factors, check_factors, is_reduced, require
from tokitai_verify.exact.elements import filled
from tokitai_verify.exact.rings import Ring
from tokitai_verify.sparse.compressed import Compressed, Pair


class Pivots(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray


class Entries(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Certificate:
    pivots: Pivots
    factors: Entries
    rest: Factors | None = None
    """The dense factors of `Split.rest`, unless that is empty."""


@dataclass(frozen=True)
class Split:
    """The entries of a certificate, by the part that they belong to."""

    lower: Compressed
    upper: Compressed
    rest: np.ndarray
    within: Pivots
    """The rows and columns of `lower` that `rest` is made of. All others of the rest are zero."""


def _are_places(places: np.ndarray, length: int) -> bool:
    fits = places.dtype == np.int64 and places.ndim == 1
    return fits and bool(not places.size or 0 <= places.min() <= places.max() < length)


def _checked(ring: Ring, shape: Pair, given: Entries) -> Entries:
    """With each value as a block."""
    rows, columns, values = given
    inside = _are_places(rows, shape[0]) and _are_places(columns, shape[1])
    formed = rows.shape == columns.shape == values.shape and is_reduced(ring, values)
    require(inside and formed, "its entries are malformed")
    return Entries(rows, columns, values.reshape(-1, 1, 1))


def _steps(order: np.ndarray, length: int) -> np.ndarray:
    """When each line has its pivot. Those with none come last, together."""
    require(_are_places(order, length), "a pivot lies outside the matrix")
    steps = np.full(length, len(order))
    steps[order] = np.arange(len(order))
    require(np.count_nonzero(steps < len(order)) == len(order), "two pivots share a line")
    return steps


def split(ring: Ring, shape: Pair, given: Certificate) -> Split:
    (m, n), domain, count = shape, ring.domain, len(given.pivots.rows)
    rows, columns, blocks = _checked(ring, shape, given.factors)
    require(len(given.pivots.columns) == count, "a pivot has no column")
    row_steps, column_steps = _steps(given.pivots.rows, m), _steps(given.pivots.columns, n)
    above = row_steps[rows] < column_steps[columns]
    below, diagonal = np.flatnonzero(~above), np.arange(n)
    lower = Compressed.of(domain, shape, rows[below], columns[below], blocks[below], ring.engine)
    # A pivot's row of `upper` is named by its column, so the ones lie on the diagonal.
    upper = Compressed.of(
        domain,
        (n, n),
        np.concatenate([diagonal, given.pivots.columns[row_steps[rows[above]]]]),
        np.concatenate([diagonal, columns[above]]),
        np.concatenate([filled(domain, n, 1, 1, one=True), blocks[above]]),
        ring.engine,
    )
    steps = column_steps[lower.columns]
    found = np.count_nonzero((row_steps[lower.rows] == steps) & (steps < count))
    require(found == count, "a pivot is zero")
    left = lower.kept(steps == count)
    (i, down), (j, across) = (np.unique(x, return_inverse=True) for x in (left.rows, left.columns))
    rest = filled(domain, len(i), len(j))
    rest[down, across] = left.blocks.ravel()
    return Split(lower, upper, rest, Pivots(i, j))


def check_rank(ring: Ring, a: Compressed, given: Certificate) -> Pivots:
    """Over a field: the lines of a square in `a` that has an inverse, and is as large as any."""
    parts = split(ring, a.shape, given)
    product = parts.lower.times(parts.upper, ring.engine)
    require(product.same(a), "the factors do not multiply to the matrix")
    if given.rest is None:
        require(not parts.rest.size, "the elimination is unfinished")
        return given.pivots
    check_factors(ring, parts.rest, given.rest)
    orders = zip(given.pivots, parts.within, (given.rest.rows, given.rest.columns), strict=True)
    more = (np.append(first, lines[order[: given.rest.rank]]) for first, lines, order in orders)
    return Pivots(*more)


def check_kernel(
    ring: Ring, a: Compressed, given: Entries, tied: np.ndarray, free: np.ndarray
) -> Compressed:
    """Columns that `a` takes to zero. Outside the `tied` rows, the nth is a one in `free[n]`."""
    shape, ones = (a.shape[1], len(free)), filled(ring.domain, len(free), 1, 1, one=True)
    basis = Compressed.of(ring.domain, shape, *_checked(ring, shape, given), ring.engine)
    wanted = Compressed(ring.domain, shape, free, np.arange(len(free)), ones)
    require(basis.kept(~np.isin(basis.rows, tied)).same(wanted), "a basis is not in echelon form")
    require(not len(a.times(basis, ring.engine).rows), "a basis does not lie in the kernel")
    return basis


def modulo(a: Compressed, field: Ring) -> Compressed:
    """Of rationals. It raises `ValueError` if the prime divides a denominator."""
    p = field.domain.modulus
    residues = each(lambda x: x.numerator * pow(x.denominator, -1, p) % p, a.blocks)
    found = replace(a, domain=field.domain, blocks=residues.astype(field.dtype))
    return found.kept(found.blocks.ravel() != 0)
