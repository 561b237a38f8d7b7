"""`tv.Sheaf`: a vector space at each cell, and a linear map from each face to its cell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tokitai_verify.algebra.cochains import COBOUNDARY_SQUARED
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.facts import FACES_AGREE
from tokitai_verify.covers.cover import Cover
from tokitai_verify.covers.space import Space
from tokitai_verify.eager import engine_for
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.sheaves import building, cochains, given, networks, sections
from tokitai_verify.sheaves.base import Base
from tokitai_verify.sheaves.complexes import ChainComplex, ChainMap, Cohomology, degree_of
from tokitai_verify.sheaves.diagram import Diagram
from tokitai_verify.sheaves.maps import LARGEST_BLOCK, Maps
from tokitai_verify.sheaves.morphisms import CellMap, cell_map, inclusion
from tokitai_verify.sparse.matrix import Matrix


def _base(base: Any, pairs: Iterable[Any] = ()) -> Base:
    if isinstance(base, Sheaf):
        own = base._diagram.base
        return building.of_space(own.given[0], pairs) if own.given and pairs else own
    if isinstance(base, Space):
        return building.of_space(base, pairs)
    return networks.of_graph(base) if networks.is_graph(base) else building.of_facets(base)


def _chain_map(
    source: Sheaf, target: Sheaf, along: CellMap, stalks: Maps | None = None
) -> ChainMap:
    """Cochains are pulled back, and then each cell's value goes through its map in `stalks`."""
    pulled, maps = along.pulled(source._diagram), []
    for degree in range(max(along.source.dimension, 0) + 1):
        maps.append(Matrix._of(along.on_cochains(source._diagram, pulled, degree)))
        if stalks is not None:
            own = stalks[along.source.level(degree).carriers]
            maps[-1] = Matrix._of(own.diagonal()) @ maps[-1]
    return ChainMap(source.complex, target.complex, maps)


class Sheaf:
    """The base is a list of facets, a NetworkX graph, a `tv.Space`, or that of another sheaf.

    `stalks` is a dimension, or a dict of them by cell. `maps` is a dict from a face and a cell to
    a matrix. One that is left out is the identity.
    """

    _diagram: Diagram
    _origin: Sheaf | None = None
    _along: CellMap | None = None
    _family: sections.Family | None = None
    """The sheaf that it came from; along which map; and its stalks, if they hold sections."""

    def __init__(
        self,
        base: Any,
        domain: Domain,
        *,
        stalks: int | Mapping[Any, int] | None = None,
        maps: Mapping[Any, Any] | None = None,
        tolerance: float | None = None,
    ) -> None:
        domain, maps = given.domain_for(domain), {} if maps is None else maps
        own = _base(base, given.pairs_of(maps))
        self._diagram = given.of_dicts(own, domain, stalks, maps, tolerance)

    @classmethod
    def _of(
        cls,
        diagram: Diagram,
        origin: Sheaf | None = None,
        along: CellMap | None = None,
        family: sections.Family | None = None,
    ) -> Sheaf:
        made = cls.__new__(cls)
        made._diagram, made._origin, made._along, made._family = diagram, origin, along, family
        return made

    @classmethod
    def constant(cls, facets: Any, domain: Domain, *, dimension: int = 1) -> Sheaf:
        """On any base, with the identity for every map."""
        return cls(facets, domain, stalks=whole(dimension, "the dimension"))

    @classmethod
    def from_edges(
        cls,
        edges: Any,
        tails: Any,
        heads: Any,
        domain: Domain,
        *,
        vertices: int | None = None,
        tolerance: float | None = None,
    ) -> Sheaf:
        """Edge e runs from the vertex `edges[e, 0]`, whose map is `tails[e]`, to `edges[e, 1]`."""
        domain = given.domain_for(domain)
        return cls._of(given.of_arrays(edges, tails, heads, domain, vertices, tolerance))

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        domain: Domain,
        *,
        stalk: str = "stalk",
        maps: str = "maps",
        tolerance: float | None = None,
    ) -> Sheaf:
        """`stalk` and `maps` name the attributes that hold them."""
        stalks, matrices = networks.attributes(graph, stalk, maps)
        return cls(graph, domain, stalks=stalks, maps=matrices, tolerance=tolerance)

    def to_networkx(self, *, stalk: str = "stalk", maps: str = "maps") -> Any:
        return networks.to_graph(self._diagram, stalk, maps)

    @property
    def domain(self) -> Domain:
        return self._diagram.domain

    @property
    def tolerance(self) -> float:
        return self._diagram.tolerance

    @property
    def space(self) -> Space:
        return self._diagram.base.space[0]

    def __repr__(self) -> str:
        base = self._diagram.base
        counts = " + ".join(str(len(level.carriers)) for level in base.cellular)
        return f"Sheaf({self.domain}, {f'{counts} cells' if counts else f'{base.size} points'})"

    def cells(self, degree: int = 0) -> list[Any]:
        """Those on which a cochain has its values, in order. On a space, they are chains."""
        return self._diagram.base.simplices(degree_of(degree))

    def stalk(self, cell: Any) -> int:
        """Its dimension."""
        return int(self._diagram.stalks[self._diagram.base.number(cell)])

    def map(self, face: Any, cell: Any) -> np.ndarray:
        """For a self-loop, the tail's and the head's."""
        base, maps = self._diagram.base, self._diagram.relations
        (relation,) = base.relations(*(np.array([base.number(name)]) for name in (face, cell)))
        if relation < 0:
            raise InputError(f"{face!r} is no face of {cell!r}")
        if relation in base.loops:
            return np.stack([maps.dense(relation + 1), maps.dense(relation)])
        return maps.dense(relation)

    def cochain(self, values: Mapping[Any, Any], degree: int = 0) -> np.ndarray:
        """One vector, from a value for each cell. Those left out are zero."""
        return cochains.of_dict(self._diagram, values, degree_of(degree))

    def values(self, x: Any, degree: int = 0) -> dict[Any, np.ndarray]:
        """A cochain's, by cell."""
        x = np.array(cochains.fitted(self._diagram, x, degree_of(degree)))
        parts = np.split(x, self._diagram.offsets(degree)[1:])
        return dict(zip(self.cells(degree), parts, strict=False))

    @cached_property
    def _coboundaries(self) -> dict[int, Matrix]:
        return {}

    def _coboundary(self, degree: int) -> Matrix:
        if degree not in self._coboundaries:
            self._coboundaries[degree] = Matrix._of(self._diagram.coboundary(degree))
        return self._coboundaries[degree]

    def coboundary(self, x: Any, degree: int = 0) -> Any:
        """Of an array, or inside a program."""
        x = cochains.fitted(self._diagram, x, degree := degree_of(degree))
        if isinstance(x, Tensor):
            return cochains.traced_coboundary(self._diagram, x, degree)
        return self._coboundary(degree) @ x

    def laplacian(self, degree: int = 0) -> Matrix:
        """`d.T @ d` of the coboundary from this degree, plus `d @ d.T` of the one into it."""
        up = self._coboundary(degree := degree_of(degree))
        found: Matrix = up.T @ up
        if degree:
            found = found + (down := self._coboundary(degree - 1)) @ down.T
        match np.unique(np.diff(self._diagram.offsets(degree))).tolist():
            case [size] if 1 < size <= LARGEST_BLOCK:
                return found.as_("blocked", block=size)
        return found

    @cached_property
    def complex(self) -> ChainComplex:
        """Its maps compose, so by the theorem its coboundaries need not be multiplied out."""
        if (count := self._diagram.base.dimension + 1) > 2:
            engine_for().rely_on(FACES_AGREE, COBOUNDARY_SQUARED)
        return ChainComplex._of([*map(self._coboundary, range(count))], self.domain, self.tolerance)

    def cohomology(self, *, threads: int | None = None, target: str = "cpu") -> Cohomology:
        return self.complex.cohomology(threads=threads, target=target)

    def betti(self, *, threads: int | None = None, target: str = "cpu") -> list[int]:
        return self.complex.betti(threads=threads, target=target)

    def sections(self, *, tolerance: float | None = None) -> Matrix:
        """Columns that are a basis of the global sections, as cochains of degree 0."""
        least = self.tolerance if tolerance is None else given.tolerance_for(self.domain, tolerance)
        return Matrix._of(sections.solutions(self._coboundary(0)._entries(), self._diagram, least))

    def star(self, *cells: Any) -> list[Any]:
        """The least open that holds these cells."""
        base = self._diagram.base
        space, cell_of = base.space
        points = base.points_of(base.numbers(cells))
        points = space.star(points) if len(base.lower) else points
        return [base.names[cell] for cell in np.unique(cell_of[points])]

    def cover(self, opens: Any) -> Cover:
        """From a list, or a dict by name, of opens that are each a list of cells."""
        if not isinstance(opens, Cover):
            return building.cover_of(self._diagram.base, opens)
        if opens.space != self.space:
            raise InputError(f"{opens} is no cover of the sheaf's space")
        return opens

    def restrict(self, open: Iterable[Any]) -> Sheaf:
        """To an open, which is then a space of its own."""
        base = self._diagram.base
        along = inclusion(base, base.opened(base.numbers(open)))
        return self._of(along.pulled(self._diagram), self, along)

    def pull_back(self, mapping: Any, base: Any) -> Sheaf:
        """Along a map from `base` to its own. With `None`, each cell goes to that of its name."""
        along = cell_map(_base(base), self._diagram.base, mapping)
        return self._of(along.pulled(self._diagram), self, along)

    def push_forward(self, mapping: Any, base: Any) -> Sheaf:
        """Along a map from its own base to `base`."""
        along = cell_map(self._diagram.base, _base(base), mapping)
        family = sections.over_preimages(self._diagram, along)
        return self._of(family.diagram, self, along, family)

    def cech(self, cover: Any) -> Sheaf:
        """On the cover's nerve, the sections over each intersection. Its cochains are Čech's."""
        family = sections.over_intersections(self._diagram, self.cover(cover))
        return self._of(family.diagram, self, None, family)

    def refinement(self, coarse: Any, fine: Any) -> ChainMap:
        """From the Čech cochains of a cover to those of one that refines it."""
        covers = self.cover(coarse), self.cover(fine)
        within = covers[1].refinement(covers[0])
        first, second = (sections.over_intersections(self._diagram, each) for each in covers)
        along = cell_map(second.diagram.base, first.diagram.base, within.__getitem__)
        maps = first.restricted(along.cells, second, np.arange(along.source.size))
        return _chain_map(self._of(first.diagram), self._of(second.diagram), along, maps)

    def coordinates(self, cell: Any) -> list[tuple[Any, int]]:
        """A stalk that holds sections holds their values at these cells and components."""
        if not (self._family and self._origin):
            raise InputError("only the stalks of a push_forward or a cech hold sections")
        cells, components = self._family.coordinates(self._diagram.base.numbers([cell]))
        names = self._origin._diagram.base.names
        return [(names[n], k) for n, k in zip(cells.tolist(), components.tolist(), strict=True)]

    @cached_property
    def morphism(self) -> ChainMap:
        """Between its cochains and those of the sheaf that it came from, against the map."""
        if not (self._origin and (along := self._along)):
            raise InputError("only a restrict, a pull_back or a push_forward has a morphism")
        if self._family is None:
            return _chain_map(self._origin, self, along)
        target = self._of(replace(self._origin._diagram, base=along.source))
        values = self._family.evaluated(along.cells, np.arange(along.source.size))
        return _chain_map(self, target, along, values)

    def carry(self, x: Any, degree: int = 0) -> Any:
        """From the sheaf that it came from: any cochain back, or a global section forward."""
        if self._origin is None:
            raise InputError("this sheaf came from no other, so there is nothing to carry")
        x = cochains.fitted(origin := self._origin._diagram, x, degree_of(degree))
        if self._family is None:
            assert self._along
            return Matrix._of(self._along.on_cochains(origin, self._diagram, degree)) @ x
        if degree:
            raise InputError("only global sections are carried forward, and those have degree 0")
        if not isinstance(x, Tensor):
            cochains.require_section(origin, x)
        return Matrix._of(self._family.of_global_sections()) @ x
