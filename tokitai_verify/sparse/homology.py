"""Certified ranks, kernels and (co)homology of sparse matrices over a field.

Let the pivots of `d` have the rows P. Its image then takes every value on P, each just once. If
`e @ d` is zero, the columns P of `e` are thus combinations of its others, and `e` has the same rank
without them. That is clearing. The cells that are a pivot of neither are as many as the Betti
number, and each has a cocycle and a cycle that are one on it and zero on the others.
"""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, partial
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import GF, QQ, ZZ
from tokitai_verify.eager import Engine
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.exact.certificates import require
from tokitai_verify.exact.linalg import needs_a_field
from tokitai_verify.exact.rational import primes
from tokitai_verify.exact.rings import Ring, ring_of
from tokitai_verify.sparse import elimination, solving
from tokitai_verify.sparse.certificate import Certificate, Entries, check_kernel, check_rank, modulo
from tokitai_verify.sparse.compressed import Compressed, others
from tokitai_verify.sparse.matrix import Matrix

_NONE = np.arange(0)


class RankCertificate(NamedTuple):
    """Over the rationals, the factors are modulo a prime, and a kernel bounds the rank above."""

    field: Domain
    factors: Certificate
    kernel: Matrix | None


class _Reduced:
    """A matrix, and checked pivots that give the rank of all but its `cleared` columns."""

    def __init__(
        self,
        ring: Ring,
        a: Compressed,
        cleared: np.ndarray = _NONE,
        given: RankCertificate | None = None,
    ) -> None:
        self.ring, self.a, self._cleared = ring, a, cleared
        kept = a.kept(others(a.shape[1], cleared)[a.columns]) if len(cleared) else a
        if given:
            self._verify(kept, given)
            return
        if ring.domain.size:
            self._factor(ring, kept)
            return
        for p in primes(partial(_largest_minor, kept)):
            try:
                residues = modulo(kept, field := ring_of(GF(p), ring.engine))
            except ValueError:
                continue
            self._factor(field, residues)
            with suppress(RefutedError):  # the rank falls at this prime
                _ = self.kernel
                return

    def _factor(self, field: Ring, a: Compressed, given: Certificate | None = None) -> None:
        self._factors = field.domain, given or elimination.eliminated(field, a)
        self.pivots = check_rank(field, a, self._factors[1])
        self._solver = partial(solving.Solver, field, a, self._factors[1])

    def _verify(self, kept: Compressed, given: RankCertificate) -> None:
        if self.ring.domain.size:
            require(given.field == self.ring.domain, "it is for another field")
            self._factor(self.ring, kept, given.factors)
            return
        p, kernel = given.field.is_field and given.field.modulus, given.kernel
        if not (p and kernel and all(x.denominator % p for x in kept.blocks.flat)):
            raise RefutedError("over QQ, a rank needs a kernel, and a prime that suits the matrix")
        field = ring_of(given.field, self.ring.engine)
        self._factor(field, modulo(kept, field), given.factors)
        check_kernel(self.ring, self.a, Entries(*kernel.entries()), self.pivots.columns, self.free)

    @property
    def certificate(self) -> RankCertificate:
        (field, factors), rational = self._factors, not self.ring.domain.size
        return RankCertificate(field, deepcopy(factors), self.kernel if rational else None)

    @property
    def free(self) -> np.ndarray:
        return np.flatnonzero(others(self.a.shape[1], self._cleared, self.pivots.columns))

    @cached_property
    def kernel(self) -> Matrix:
        return self.basis(self.free, left=False)

    def basis(self, free: np.ndarray, left: bool) -> Matrix:
        """In the kernel of the matrix, or with `left` of its transpose."""
        a = self.a.transposed if left else self.a
        found = solving.kernel(self.ring, a, self._solver(left), free)
        return Matrix._of(check_kernel(self.ring, a, found, self.pivots[not left], free))


def _largest_minor(a: Compressed) -> int:
    """The bits of a bound on a minor's numerator, times all the denominators."""
    return sum(x.numerator.bit_length() + 2 * x.denominator.bit_length() for x in a.blocks.flat)


def rank(a: Matrix, engine: Engine) -> int:
    a = Matrix.from_entries(*a.entries(), shape=a.shape, domain=QQ) if a.domain == ZZ else a
    needs_a_field(ring := ring_of(a.domain, engine), "rank")
    wide = a.domain == QQ and a.shape[0] < a.shape[1]  # its transpose has the smaller kernel
    return len(_Reduced(ring, (a.T if wide else a)._entries(engine)).pivots.rows)


def null_space(a: Matrix, engine: Engine) -> Matrix:
    needs_a_field(ring := ring_of(a.domain, engine), "null_space")
    return _Reduced(ring, a._entries(engine)).kernel


class Homology:
    """Of the complex in which `maps[k]` takes degree k to degree k + 1."""

    def __init__(
        self, maps: Sequence[Matrix], engine: Engine, given: Sequence[RankCertificate] | None = None
    ) -> None:
        """`given` are `certificates` to be checked, in place of an elimination."""
        self._given = [None] * len(maps) if given is None else [*given]
        require(len(self._given) == len(maps), "it is for a complex of another length")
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
        for each, given in zip((*self._maps, last), (*self._given, None), strict=True):
            found.append(_Reduced(self._ring, each, found[-1].pivots.rows, given))
        return found

    @property
    def certificates(self) -> tuple[RankCertificate, ...]:
        return tuple(each.certificate for each in self._reduced[1:-1])

    @property
    def ranks(self) -> list[int]:
        return [len(each.pivots.rows) for each in self._reduced[1:-1]]

    @property
    def betti(self) -> list[int]:
        return [len(each.free) for each in self._reduced[1:]]

    def _around(self, degree: Any) -> list[_Reduced]:
        if not (isinstance(degree, Integral) and 0 <= int(degree) < len(self._sizes)):
            raise InputError(f"a degree is from 0 to {len(self._sizes) - 1}, not {degree!r}")
        return self._reduced[int(degree) :][:2]

    def cocycles(self, degree: int) -> Matrix:
        """Columns whose classes are a basis of the cohomology."""
        return self._around(degree)[1].kernel

    def cycles(self, degree: int) -> Matrix:
        """The dual basis, of the homology: `cycles.T @ cocycles` is the identity."""
        before, after = self._around(degree)
        return before.basis(after.free, left=True)
