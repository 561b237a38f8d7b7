"""Certified ranks, kernels and (co)homology of sparse matrices over a field.

Let the pivots of `d` have the rows P. Its image then takes every value on P, each just once. If
`e @ d` is zero, the columns P of `e` are thus combinations of its others, and `e` has the same rank
without them. That is clearing. The cells that are a pivot of neither are as many as the Betti
number, and each has a cocycle and a cycle that are one on it and zero on the others.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from tokitai_verify.algebra.exact import QQ, ZZ
from tokitai_verify.eager import Engine
from tokitai_verify.errors import InputError
from tokitai_verify.exact.linalg import needs_a_field
from tokitai_verify.exact.rings import Ring, ring_of
from tokitai_verify.sparse import elimination
from tokitai_verify.sparse.certificate import check_kernel, check_rank
from tokitai_verify.sparse.compressed import Compressed
from tokitai_verify.sparse.matrix import Matrix

_NONE = np.arange(0)


def _others(length: int, *taken: np.ndarray) -> np.ndarray:
    left = np.ones(length, bool)
    for lines in taken:
        left[lines] = False
    return left


class _Reduced:
    """A matrix, and checked pivots of it without its `cleared` columns."""

    def __init__(self, ring: Ring, a: Compressed, cleared: np.ndarray = _NONE) -> None:
        self.ring, self.a = ring, a
        kept = a.kept(_others(a.shape[1], cleared)[a.columns]) if len(cleared) else a
        certificate = elimination.eliminated(ring, kept)
        self.pivots, self._parts = check_rank(ring, kept, certificate)
        self._sparse = len(certificate.pivots.rows)

    def kernel(self, free: np.ndarray, left: bool = False) -> Matrix:
        basis = elimination.solutions(self.ring, self._parts, self.pivots, self._sparse, free, left)
        a = self.a.transposed if left else self.a
        return Matrix._of(check_kernel(self.ring, a, basis, self.pivots[not left], free))


def rank(a: Matrix, engine: Engine) -> int:
    a = Matrix.from_entries(*a.entries(), shape=a.shape, domain=QQ) if a.domain == ZZ else a
    needs_a_field(ring := ring_of(a.domain, engine), "rank")
    return len(_Reduced(ring, a._entries(engine)).pivots.rows)


def null_space(a: Matrix, engine: Engine) -> Matrix:
    needs_a_field(ring := ring_of(a.domain, engine), "null_space")
    found = _Reduced(ring, a._entries(engine))
    return found.kernel(np.flatnonzero(_others(a.shape[1], found.pivots.columns)))


class Homology:
    """Of the complex in which `maps[k]` takes degree k to degree k + 1."""

    def __init__(self, maps: Sequence[Matrix], engine: Engine) -> None:
        self._ring = ring_of(maps[0].domain, engine)
        needs_a_field(self._ring, "homology")
        self._maps = [each._entries(engine) for each in maps]
        self._sizes = [maps[0].shape[1], *(each.shape[0] for each in maps)]
        for k, (first, second) in enumerate(pairwise(self._maps)):
            if (second.domain, second.shape[1]) != (first.domain, first.shape[0]):
                raise InputError(f"map {k + 1}, a {maps[k + 1]}, cannot follow a {maps[k]}")
            if len((both := second.times(first, engine)).rows):
                raise InputError(
                    f"this is no complex: map {k + 1} after map {k} is {both.blocks.item(0)} "
                    f"at [{both.rows[0]}, {both.columns[0]}], and must be zero"
                )

    @cached_property
    def _reduced(self) -> list[_Reduced]:
        """With a zero map at each end, so that degree k lies between numbers k and k + 1."""
        ends = [(self._sizes[0], 0), (0, self._sizes[-1])]
        blocks = self._ring.zeros(0, 1, 1)
        first, last = (Compressed(self._ring.domain, end, _NONE, _NONE, blocks) for end in ends)
        found = [_Reduced(self._ring, first)]
        for each in (*self._maps, last):
            found.append(_Reduced(self._ring, each, found[-1].pivots.rows))
        return found

    @property
    def ranks(self) -> list[int]:
        return [len(each.pivots.rows) for each in self._reduced[1:-1]]

    @property
    def betti(self) -> list[int]:
        return [len(self._free(degree)) for degree in range(len(self._sizes))]

    def _free(self, degree: Any) -> np.ndarray:
        if not (isinstance(degree, int | np.integer) and 0 <= degree < len(self._sizes)):
            raise InputError(f"a degree is from 0 to {len(self._sizes) - 1}, not {degree!r}")
        before, after = self._reduced[degree : degree + 2]
        return np.flatnonzero(
            _others(self._sizes[degree], before.pivots.rows, after.pivots.columns)
        )

    def cocycles(self, degree: int) -> Matrix:
        """Columns whose classes are a basis of the cohomology."""
        free = self._free(degree)
        return self._reduced[degree + 1].kernel(free)

    def cycles(self, degree: int) -> Matrix:
        """The dual basis, of the homology: `cycles.T @ cocycles` is the identity."""
        free = self._free(degree)
        return self._reduced[degree].kernel(free, left=True)
