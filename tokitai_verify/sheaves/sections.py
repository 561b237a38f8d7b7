"""Sections over a family of opens. As stalks, they give a push-forward, or a Čech complex."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tokitai_verify.covers.cover import Cover
from tokitai_verify.eager import engine_for
from tokitai_verify.errors import InputError
from tokitai_verify.exact.elements import filled
from tokitai_verify.sheaves import rounded
from tokitai_verify.sheaves.base import Base, found, joined, ranked
from tokitai_verify.sheaves.building import of_facets
from tokitai_verify.sheaves.diagram import Diagram
from tokitai_verify.sheaves.maps import Maps, largest
from tokitai_verify.sheaves.morphisms import CellMap
from tokitai_verify.sparse.compressed import Compressed, pointers_of, runs
from tokitai_verify.sparse.homology import null_space
from tokitai_verify.sparse.matrix import Matrix


def solutions(system: Compressed, diagram: Diagram, tolerance: float) -> Compressed:
    """A basis, in which each column has a row where it is one and the others are zero."""
    if not len(system.rows):
        return Maps.identities(system.domain, np.array([system.shape[1]]), 1).stacked()
    if system.domain.rounding:
        scale = max(largest(diagram.arrows.table), largest(system.blocks))
        return rounded.null_space(system, tolerance, scale)
    if not system.domain.is_field:
        raise InputError(f"sections need a field or floats, and {system.domain} is neither")
    return null_space(Matrix._of(system), engine_for())._entries()


def _rows(a: Compressed, rows: np.ndarray) -> Compressed:
    pointers = a.pattern.pointers
    at = runs(pointers[rows], counts := np.diff(pointers)[rows])
    own = np.arange(len(rows)).repeat(counts), a.columns[at], a.blocks[at]
    return Compressed(a.domain, (len(rows), a.shape[1]), *own)


class Family:
    """An open of a diagram for each cell of `base`, which is smaller for a higher cell.

    A member is such a cell, and a cell of its open. All the opens are solved as one system.
    """

    def __init__(self, diagram: Diagram, base: Base, members: np.ndarray) -> None:
        self._over, self._members = diagram, members[ranked(members)[0]]
        owners, cells = self._members.T
        self._starts = pointers_of(diagram.stalks[cells])
        self._basis = basis = solutions(self._system(), diagram, diagram.tolerance)
        alone = np.diff(basis.pattern.pointers)[basis.rows] == 1
        ones = alone & (basis.blocks.ravel() == filled(basis.domain, one=True))
        rows = basis.rows[ones][np.unique(basis.columns[ones], return_index=True)[1]]
        member = np.searchsorted(self._starts, rows, "right") - 1
        self.places = cells[member], rows - self._starts[member]
        """For each coordinate of a section, the cell and the component whose value it is."""
        self._sizes = np.bincount(owners[member], minlength=base.size)
        self._firsts = pointers_of(self._sizes)
        maps = self.restricted(base.lower, self, base.upper)
        self.diagram = replace(diagram, base=base, stalks=self._sizes, arrows=maps)

    def _member(self, owners: np.ndarray, cells: np.ndarray) -> Any:
        return found(self._members, np.stack([owners, cells], 1))

    def _system(self) -> Compressed:
        """Along each arrow in each open, a value restricts to the next."""
        diagram, base = self._over, self._over.base
        lower, arrows = joined(self._members[:, 1], base.lower, base.size)
        upper = self._member(self._members[lower, 0], base.upper[arrows])
        maps = diagram.arrows[arrows]
        both = Maps.joined([maps, Maps.identities(maps.domain, maps.heights, maps.block)])
        both = both.negated(np.arange(len(both)) >= len(maps)) if len(maps) else both
        tops, lefts = pointers_of(maps.heights), self._starts[np.append(lower, upper)]
        return both.placed(np.tile(tops[:-1], 2), lefts, tops[-1], self._starts[-1])

    def coordinates(self, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = runs(self._firsts[owners], self._sizes[owners])
        return self.places[0][at], self.places[1][at]

    def _maps(self, owners: np.ndarray, rows: np.ndarray, heights: np.ndarray) -> Maps:
        picked = _rows(self._basis, rows)
        return Maps.of_rows(picked, heights, self._sizes[owners], self._firsts[owners])

    def restricted(self, owners: np.ndarray, other: Family, smaller: np.ndarray) -> Maps:
        """From sections over each of these opens to those over one of the other's."""
        (cells, components), heights = other.coordinates(smaller), other._sizes[smaller]
        rows = self._starts[self._member(owners.repeat(heights), cells)] + components
        return self._maps(owners, rows, heights)

    def evaluated(self, owners: np.ndarray, cells: np.ndarray) -> Maps:
        """From sections over each of these opens to their values at one cell."""
        heights = self._over.stalks[cells]
        return self._maps(owners, runs(self._starts[self._member(owners, cells)], heights), heights)

    def of_global_sections(self) -> Compressed:
        cells, components = self.coordinates(self.diagram.base.level(0).carriers)
        rows = pointers_of(self._over.stalks)[cells] + components
        return _rows(self._over.extension().in_blocks(), rows)


def over_preimages(diagram: Diagram, along: CellMap) -> Family:
    """Of the least open around each cell of the target."""
    target = along.target
    for cell in target.upper[target.loops]:
        raise InputError(f"to push forward, put a vertex on the self-loop {target.names[cell]!r}")
    cells, relations = joined(along.cells, target.order.upper, target.size)
    return Family(diagram, target, np.stack([target.order.lower[relations], cells], 1))


def over_intersections(diagram: Diagram, cover: Cover) -> Family:
    """On the nerve, whose vertices are the numbers of the opens that are not empty."""
    nerve, cell_of = of_facets(cover.nerve()), diagram.base.space[1]
    opens = [cell_of[cover.opens[n]] for n in nerve.names[: nerve.points]]
    owners = np.arange(len(opens)).repeat([*map(len, opens)])
    members = [first := np.stack([owners, np.concatenate([np.arange(0), *opens])], 1)]
    for below, level in zip(nerve.cellular, nerve.cellular[1:], strict=False):
        simplices, kept = joined(below.carriers[level.faces[:, -1]], members[-1][:, 0], nerve.size)
        pairs = np.stack([level.vertices[simplices, -1], members[-1][kept, 1]], 1)
        shared = found(first, pairs) >= 0
        members.append(np.stack([level.carriers[simplices], pairs[:, 1]], 1)[shared])
    return Family(diagram, nerve, np.concatenate(members))
