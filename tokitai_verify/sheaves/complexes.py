"""`tv.ChainComplex` and `tv.ChainMap`, which are checked when they are made, and cohomology."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.eager import Engine, engine_for
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.sheaves.given import domain_for, tolerance_for
from tokitai_verify.sheaves.maps import difference, largest
from tokitai_verify.sparse.homology import Homology, RankCertificate
from tokitai_verify.sparse.matrix import Matrix

MAX_DEGREE = 2**16


def degree_of(degree: Any) -> int:
    return whole(degree, "a degree", 0, MAX_DEGREE)


def _zero(domain: Domain, rows: int, columns: int) -> Matrix:
    return Matrix.from_entries([], [], [], shape=(rows, columns), domain=domain)


def _matrices(maps: Any, domain: Domain | None) -> tuple[Matrix, ...]:
    if not isinstance(maps, Iterable) or isinstance(maps, str) or not (maps := [*maps]):
        raise InputError("the maps must be a list of matrices, one for each degree")
    domain = domain_for(Matrix(maps[0]).domain if domain is None else domain)
    return tuple(Matrix(each, domain=domain).as_("sparse") for each in maps)


def _first_fault(sides: Sequence[tuple[Matrix, Matrix]], tolerance: float) -> tuple[Any, ...]:
    """Where two products differ, and their entries there."""
    found = difference(*((second @ first)._entries() for second, first in sides))
    faults, more = np.arange(len(found.rows)), ""
    if len(faults) and sides[0][0].domain.rounding:
        scale = max(largest(a.entries()[2]) * largest(b.entries()[2]) for a, b in sides)
        faults = faults[~(found.sizes <= tolerance * scale)]
        more = f"; the largest difference is {found.sizes.max():.3g}"
    if not len(faults):
        return ()
    row, column, left, right = (each[faults[0]] for each in found)
    return f"[{row}, {column}]", left, right, more


class Cohomology:
    """Over an exact field. Nothing is returned until its certificate has been checked."""

    def __init__(self, complex: ChainComplex, engine: Engine, certificate: Any = None) -> None:
        if complex.domain.rounding:
            raise InputError(
                f"cohomology needs an exact field, and {complex.domain} rounds; use tv.QQ, or for "
                "degree 0 a sheaf's sections()"
            )
        self._complex, count = complex, len(complex.sizes)
        maps = [complex.map(k) for k in range(max(count, 1))]
        self._homology = Homology(maps, engine, certificate)

    @property
    def betti(self) -> list[int]:
        return self._homology.betti[: len(self._complex.sizes)]

    @property
    def ranks(self) -> list[int]:
        return self._homology.ranks[:-1]

    @property
    def certificate(self) -> tuple[RankCertificate, ...]:
        """For each degree, the factors that show its map's rank. See `ChainComplex.verify`."""
        return self._homology.certificates

    def cocycles(self, degree: int) -> Matrix:
        """Columns whose classes are a basis of the cohomology."""
        if degree_of(degree) >= len(self._complex.sizes):
            return _zero(self._complex.domain, 0, 0)
        return self._homology.cocycles(degree)

    def cycles(self, degree: int) -> Matrix:
        """The dual basis, of the homology. A cocycle z has the class `cycles(k).T @ z`."""
        if degree_of(degree) >= len(self._complex.sizes):
            return _zero(self._complex.domain, 0, 0)
        return self._homology.cycles(degree)

    def __repr__(self) -> str:
        return f"Cohomology({self._complex.domain}, betti={self.betti})"


class ChainComplex:
    """`maps[k]` takes degree k to degree k + 1, and each after the last gives zero."""

    maps: tuple[Matrix, ...]
    sizes: tuple[int, ...]
    domain: Domain
    tolerance: float

    def __init__(
        self, maps: Iterable[Any], domain: Domain | None = None, *, tolerance: float | None = None
    ) -> None:
        self.maps = _matrices(maps, domain)
        self.sizes = (self.maps[0].shape[1], *(each.shape[0] for each in self.maps))
        self.domain = self.maps[0].domain
        self.tolerance = tolerance_for(self.domain, tolerance)
        for k, (first, second) in enumerate(zip(self.maps, self.maps[1:], strict=False)):
            if second.shape[1] != first.shape[0]:
                raise InputError(
                    f"map {k} gives {first.shape[0]} values in degree {k + 1}, and map {k + 1} "
                    f"takes {second.shape[1]}; the maps go up in degree, so transpose boundaries"
                )
            nothing = _zero(self.domain, second.shape[0], 0), _zero(self.domain, 0, first.shape[1])
            if fault := _first_fault([(second, first), nothing], self.tolerance):
                place, value, _, more = fault
                raise InputError(
                    f"this is no complex: from degree {k}, map {k + 1} after map {k} is {value} "
                    f"at {place}, and must be zero{more}"
                )

    @classmethod
    def _of(cls, maps: Sequence[Matrix], domain: Domain, tolerance: float) -> ChainComplex:
        """One map from each degree, the last too. Its maker answers for it."""
        made = cls.__new__(cls)
        made.maps, made.sizes = tuple(maps[:-1]), tuple(each.shape[1] for each in maps)
        made.domain, made.tolerance = domain, tolerance
        return made

    def _size(self, degree: int) -> int:
        return self.sizes[degree] if degree < len(self.sizes) else 0

    def map(self, degree: int) -> Matrix:
        """Past the last of `maps`, it is zero."""
        if degree_of(degree) < len(self.maps):
            return self.maps[degree]
        return _zero(self.domain, 0, self._size(degree))

    @cached_property
    def _cohomologies(self) -> dict[Engine, Cohomology]:
        return {}

    def cohomology(self, *, threads: int | None = None, target: str = "cpu") -> Cohomology:
        if (engine := engine_for(target, "real", threads)) not in self._cohomologies:
            self._cohomologies[engine] = Cohomology(self, engine)
        return self._cohomologies[engine]

    def betti(self, *, threads: int | None = None, target: str = "cpu") -> list[int]:
        return self.cohomology(threads=threads, target=target).betti

    def verify(self, certificate: Sequence[RankCertificate]) -> list[int]:
        """The Betti numbers that it shows, with no elimination; or else `RefutedError`."""
        listed = isinstance(certificate, Sequence)
        if not (listed and all(isinstance(each, RankCertificate) for each in certificate)):
            raise InputError("a certificate is that of a cohomology()")
        return Cohomology(self, engine_for(), certificate).betti

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ChainComplex):
            return NotImplemented
        mine, theirs = ((each.domain, each.sizes, each.maps) for each in (self, other))
        return self is other or mine == theirs

    def __repr__(self) -> str:
        return f"ChainComplex({self.domain}, {' -> '.join(map(str, self.sizes)) or 0})"


class ChainMap:
    """`maps[k]` takes the source's degree k to the target's, and commutes with their maps."""

    def __init__(self, source: ChainComplex, target: ChainComplex, maps: Iterable[Any]) -> None:
        if not (isinstance(source, ChainComplex) and isinstance(target, ChainComplex)):
            raise InputError("a chain map's source and target are each a tv.ChainComplex")
        if source.domain != target.domain:
            raise InputError(f"the source is in {source.domain}, and the target in {target.domain}")
        self.source, self.target, self.maps = source, target, _matrices(maps, source.domain)
        if len(self.maps) < (shared := min(len(source.sizes), len(target.sizes))):
            raise InputError(f"there are {len(self.maps)} maps for {shared} degrees")
        for k, each in enumerate(self.maps):
            if each.shape != (wanted := (target._size(k), source._size(k))):
                raise InputError(f"the map in degree {k} must be {[*wanted]}, not {[*each.shape]}")
        for k, each in enumerate(self.maps):
            sides = (target.map(k), each), (self.map(k + 1), source.map(k))
            if fault := _first_fault(sides, max(source.tolerance, target.tolerance)):
                raise InputError(
                    "the square from degree {} does not commute: at {}, d after f is {}, and f "
                    "after d is {}{}".format(k, *fault)
                )

    def map(self, degree: int) -> Matrix:
        if degree_of(degree) < len(self.maps):
            return self.maps[degree]
        return _zero(self.source.domain, self.target._size(degree), self.source._size(degree))

    def induced(self, degree: int) -> Matrix:
        """On cohomology, in the bases that `cocycles` gives."""
        images = self.map(degree) @ self.source.cohomology().cocycles(degree)
        found: Matrix = self.target.cohomology().cycles(degree).T @ images
        return found

    def __matmul__(self, first: ChainMap) -> ChainMap:
        """This after `first`."""
        if not isinstance(first, ChainMap):
            raise InputError("@ composes chain maps; to apply one, use f.map(degree) @ x")
        if first.target != self.source:
            raise InputError(
                f"a map from {self.source} cannot follow one to another {first.target}"
            )
        degrees = range(max(len(first.source.sizes), 1))
        return ChainMap(first.source, self.target, [self.map(k) @ first.map(k) for k in degrees])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ChainMap):
            return NotImplemented
        ends = (self.source, self.target) == (other.source, other.target)
        return ends and all(self.map(k) == other.map(k) for k in range(len(self.source.sizes)))

    def __repr__(self) -> str:
        return f"ChainMap({self.source} to {self.target})"
