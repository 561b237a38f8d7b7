"""Maps between bases, and the sheaves and cochains that they pull back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokitai_verify.errors import InputError
from tokitai_verify.sheaves.base import Base, found, is_odd
from tokitai_verify.sheaves.diagram import Diagram
from tokitai_verify.sparse.compressed import Compressed


@dataclass(frozen=True, eq=False)
class CellMap:
    """It keeps the order. If the source is cellular, so are the target and the map."""

    source: Base
    target: Base
    cells: np.ndarray
    arrows: np.ndarray
    """For each of the source's, a relation of the target."""

    def pulled(self, diagram: Diagram) -> Diagram:
        stalks, maps = diagram.stalks[self.cells], diagram.relations[self.arrows]
        return replace(diagram, base=self.source, stalks=stalks, arrows=maps)

    def _images(self, degree: int) -> tuple[np.ndarray, np.ndarray]:
        """Of each simplex: one of the target, or -1 if it collapses; and whether it is turned.

        A chain of cells goes to a complex as the last vertex of each cell.
        """
        own, other = self.source.level(degree), self.target.level(degree)
        vertices, turned = self.cells[own.vertices], np.zeros(len(own.carriers), bool)
        if self.source.cellular:
            images = found(other.carriers[:, None], self.cells[own.carriers, None])
            kept = images >= 0
            turned[kept] = is_odd(vertices[kept]) ^ is_odd(other.vertices[images[kept]])
            return images, turned
        if degree == 1 and len(self.target.cellular) < 3:
            # Here an edge need not be known by its ends, but is by the relation from its tail.
            relations, direct = self.target.relations(*vertices.T), own.relations[:, 1]
            relations[direct < len(self.arrows)] = self.arrows[direct[direct < len(self.arrows)]]
            return found(other.relations[:, 1:], relations[:, None]), turned
        if self.target.cellular:
            vertices = np.concatenate([x.vertices[:, -1] for x in self.target.cellular])[vertices]
        return found(other.vertices, vertices), turned

    def on_cochains(self, diagram: Diagram, pulled: Diagram, degree: int) -> Compressed:
        images, turned = self._images(degree)
        kept = np.flatnonzero(images >= 0)
        tops = pulled.offsets(degree)
        lefts = diagram.offsets(degree)
        lower = self.target.level(degree).carriers[images[kept]]
        upper = self.cells[self.source.level(degree).carriers[kept]]
        maps = diagram.relations[self.target.relations(lower, upper)]
        maps = maps.negated(turned[kept]) if turned.any() else maps
        return maps.placed(tops[kept], lefts[images[kept]], tops[-1], lefts[-1])


def inclusion(base: Base, cells: np.ndarray) -> CellMap:
    """Of an open, as a space of its own."""
    kept = np.flatnonzero(np.isin(base.lower, cells))
    lower, upper = (np.searchsorted(cells, end[kept]) for end in (base.lower, base.upper))
    points = int(np.searchsorted(cells, base.points))
    part = Base(
        len(cells), lower, upper, lambda: [base.names[n] for n in cells], points, (), base.graph
    )
    return CellMap(part, base, cells, kept)


def _named(source: Base, target: Base, mapping: Any) -> np.ndarray:
    """The image of each cell that the mapping names, or -1."""
    names = source.names[: source.points if source.cellular and target.cellular else None]
    if mapping is None:
        pairs: Any = zip(source.names, source.names, strict=True)
    elif isinstance(mapping, Mapping):
        pairs = mapping.items()
    elif callable(mapping):
        pairs = ((name, mapping(name)) for name in names)
    elif isinstance(mapping, Sequence | np.ndarray):
        pairs = enumerate(mapping)
    else:
        raise InputError(f"a map is a dict, a list or a function, not {type(mapping).__name__}")
    cells = np.full(source.size, -1)
    for name, image in pairs:
        if cells[cell := source.number(name)] not in (-1, number := target.number(image)):
            raise InputError(f"the map gives {name!r} two images")
        cells[cell] = number
    for cell in np.flatnonzero(cells[: len(names)] < 0).tolist():
        raise InputError(f"the map gives {source.names[cell]!r} no image")
    return cells


def _spanned(target: Base, vertices: np.ndarray) -> np.ndarray:
    """For each row, the cell that has just those vertices; -1 if none, and -2 if several."""
    vertices = np.sort(vertices, 1)
    distinct = np.diff(vertices, prepend=-1) > 0
    cells = np.full(len(vertices), -1)
    for count in range(1, min(vertices.shape[1], len(target.cellular)) + 1):
        level, chosen = target.cellular[count - 1], distinct.sum(1) == count
        table = np.sort(level.vertices, 1)
        rows = vertices[chosen][distinct[chosen]].reshape(-1, count)
        first, last = found(table, rows), len(table) - 1 - found(table[::-1], rows)
        cells[chosen] = np.select([first < 0, first < last], [-1, -2], level.carriers[first])
    if vertices.shape[1] == 2:
        cells[np.isin(cells, target.lower[target.loops])] = -2
    return cells


def _complete(source: Base, target: Base, cells: np.ndarray) -> None:
    """The vertices' images decide the others, but for a choice between edges."""
    for cell in np.flatnonzero(cells[: source.points] >= target.points):
        raise InputError(f"the vertex {source.names[cell]!r} must go to a vertex")
    for degree, level in enumerate(source.cellular[1:], 1):
        named, vertices = cells[level.carriers], cells[level.vertices]
        images = _spanned(target, vertices)
        for n in np.flatnonzero((images < 0) | ((named >= 0) & (named != images))):
            name, labels = source.names[level.carriers[n]], [target.names[v] for v in vertices[n]]
            if images[n] == -1 or named[n] < 0:
                count = "no cell" if images[n] == -1 else "several cells; name its image too"
                raise InputError(f"{name!r} goes to the vertices {labels}, which span {count}")
            ends = (
                target.lower[target.upper == named[n]] if named[n] >= target.points else named[[n]]
            )
            if degree > 1 or {*ends} != {*vertices[n]}:
                raise InputError(f"{name!r} must go to the cell that the vertices {labels} span")
            images[n] = named[n]
        cells[level.carriers] = images


def cell_map(source: Base, target: Base, mapping: Any) -> CellMap:
    cells = _named(source, target, mapping)
    if source.cellular and target.cellular:
        _complete(source, target, cells)
    else:
        source = source.as_space
    arrows = target.relations(cells[source.lower], cells[source.upper])
    looped = np.isin(arrows, target.loops)
    for arrow in np.flatnonzero((arrows < 0) | (looped & (not source.cellular))):
        ends = source.lower[arrow], source.upper[arrow]
        face, cell = [source.names[n] for n in ends]
        low, high = [target.names[cells[n]] for n in ends]
        if arrows[arrow] >= 0:
            raise InputError(f"{face!r} could go to either end of the self-loop {high!r}")
        raise InputError(
            f"the map is not continuous: {face!r} lies below {cell!r}, and {low!r} does not lie "
            f"below {high!r}"
        )
    return CellMap(source, target, cells, arrows + looped * (np.arange(len(arrows)) % 2))
