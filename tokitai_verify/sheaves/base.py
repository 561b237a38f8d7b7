"""What a sheaf lives on: cells, arrows from each face up to a cell, and simplices for cochains.

A graph or a simplicial complex is its own simplices. Those of a finite space are its chains.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.algebra.cochains import vertex_of
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.covers.space import Space
from tokitai_verify.errors import InputError
from tokitai_verify.sparse.compressed import grouped, pointers_of, runs

MAX_PAIRS = 2**25
"""The most pairs of a face and a simplex, and the most paths up through the cells."""


class Level(NamedTuple):
    """The simplices of one degree k. Each table has a column for each of their k + 1 faces."""

    carriers: np.ndarray
    """The cell in whose stalk a cochain has its value."""
    vertices: np.ndarray
    faces: np.ndarray
    relations: np.ndarray
    """From the face's carrier to the simplex's."""


class Paths(NamedTuple):
    """The relation `first` and then the arrow `second` come to the relation `whole`."""

    first: np.ndarray
    second: np.ndarray
    whole: np.ndarray
    new: np.ndarray
    """The paths that are the first to reach their relation, in the order of the relations."""


class Order(NamedTuple):
    """Relations: the arrows, then longer ones by the length of their paths, then each identity."""

    lower: np.ndarray
    upper: np.ndarray
    paths: tuple[Paths, ...]


def require_few(count: int) -> None:
    if count > MAX_PAIRS:
        raise InputError("this is too large: it needs more than 2^25 pairs of a cell and a face")


def ranked(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row, in ascending order; and each row's place among those."""
    keys, bits = rows[:, 0], int(rows.max(initial=0)).bit_length()
    for column in rows.T[1:]:
        if int(keys.max(initial=0)).bit_length() + bits > 62:
            keys = ranked(keys[:, None])[1]
        keys = keys << bits | column
    _, order, ends = grouped(keys)
    places = np.empty(len(rows), np.int64)
    places[order] = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
    return order[ends[:-1]], places


def found(table: np.ndarray, rows: np.ndarray) -> Any:
    """Where each row first stands in the table, or -1."""
    firsts, places = ranked(np.concatenate([table, rows]))
    at = firsts[places[len(table) :]]
    return np.where(at < len(table), at, -1)


def joined(ends: np.ndarray, starts: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """All i and j with `ends[i] == starts[j]`, by i and then by j."""
    pointers = pointers_of(np.bincount(starts, minlength=size))
    counts = np.diff(pointers)[ends]
    require_few(int(counts.sum()))
    return np.repeat(np.arange(len(ends)), counts), grouped(starts)[1][runs(pointers[ends], counts)]


def faces_of(vertices: np.ndarray) -> Any:
    """A row for each face of each simplex."""
    return vertices.take(_face_columns(vertices.shape[1]), 1).reshape(-1, vertices.shape[1] - 1)


@cache
def _face_columns(count: int) -> np.ndarray:
    at = np.ndindex(count, count - 1)
    columns = [evaluate(vertex_of(Const(face), Const(k)), {}) for face, k in at]
    return np.array(columns)


def level_of_points(count: int) -> Level:
    points, none = np.arange(count), np.zeros((count, 0), np.int64)
    return Level(points, points[:, None], none, none)


def keyed(names: list[tuple[Any, ...]]) -> list[Any]:
    """If any is repeated, each ends in a number, as the edges of a multigraph do."""
    if len(set(names)) == len(names):
        return names
    seen = Counter[Hashable]()
    return [(*name, seen.update([name]) or seen[name] - 1) for name in names]


def is_odd(rows: np.ndarray) -> Any:
    """Whether it takes an odd number of swaps to sort each."""
    first, second = np.triu_indices(rows.shape[1], 1)
    return np.logical_xor.reduce(rows[:, first] > rows[:, second], 1)


def _numbered(names: Iterable[Hashable]) -> dict[Any, int]:
    """-1 for a name that two cells have."""
    numbers: dict[Any, int] = {}
    for cell, name in enumerate(names):
        numbers[name] = -1 if name in numbers else cell
    return numbers


@dataclass(frozen=True, eq=False)
class Base:
    size: int
    lower: np.ndarray
    upper: np.ndarray
    """Each arrow goes from `lower` to `upper`. Only a self-loop has two with the same ends."""
    naming: Callable[[], list[Any]]
    points: int
    """The cells before this are named by a label, and the others by a tuple of labels."""
    cellular: tuple[Level, ...] = ()
    """Of a graph or a complex, whose cells and arrows are numbered as these list them."""
    graph: str = ""
    """`Graph` or `DiGraph`, if a third label in a name is an edge's key."""
    given: tuple[Space, np.ndarray] | None = None
    """The space that it was made from, and the cell of each of that one's points."""

    @cached_property
    def names(self) -> list[Any]:
        return self.naming()

    @cached_property
    def space(self) -> tuple[Space, np.ndarray]:
        own = self.size, self.lower, self.upper
        return self.given or (Space.from_order(*own), np.arange(self.size))

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return dict(enumerate(self.given[1].tolist())) if self.given else _numbered(self.names)

    def _unordered(self, labels: Any) -> Hashable:
        count = 2 if self.graph else len(labels)
        return len(labels), frozenset([*labels][:count]), *[*labels][count:]

    @cached_property
    def _by_vertices(self) -> dict[Any, int]:
        names = [*zip(self.names[: self.points]), *self.names[self.points :]]
        return _numbered(map(self._unordered, names))

    def number(self, name: Any) -> int:
        """A simplex's vertices may come in any order."""
        try:
            cell = None if isinstance(name, list | set) else self._numbers.get(name)
            if cell is None and isinstance(name, tuple | list | set | frozenset):
                cell = self._by_vertices.get(self._unordered(name))
        except TypeError:
            cell = None
        if cell is None or cell < 0:
            raise InputError(f"{'no' if cell is None else 'more than one'} cell is named {name!r}")
        return cell

    def numbers(self, names: Any) -> np.ndarray:
        if not isinstance(names, Iterable) or isinstance(names, str):
            raise InputError(f"cells come in a list, and {names!r} is none")
        return np.unique(np.array([*map(self.number, names)], np.int64))

    def paths(self, longest: int | None = None) -> Order:
        """Every path is a relation's first path and then an arrow, or has the same ends as one."""
        pairs, paths, start, count = np.stack([self.lower, self.upper], 1), list[Paths](), 0, 0
        while len(paths) + 1 != longest and start < len(pairs):
            first, second = joined(pairs[start:, 1], self.lower, self.size)
            require_few(count := count + len(first) + len(pairs))
            ends = np.stack([pairs[first + start, 0], self.upper[second]], 1)
            unknown = np.flatnonzero((whole := found(pairs, ends)) < 0)
            firsts, places = ranked(ends[unknown])
            whole[unknown] = len(pairs) + places
            paths.append(Paths(first + start, second, whole, unknown[firsts]))
            start, pairs = len(pairs), np.concatenate([pairs, ends[unknown[firsts]]])
        cells = np.arange(self.size)
        return Order(np.append(pairs[:, 0], cells), np.append(pairs[:, 1], cells), tuple(paths))

    @cached_property
    def order(self) -> Order:
        return self.paths()

    def relations(self, lower: np.ndarray, upper: np.ndarray) -> Any:
        """-1 where the first cell is no face of the second."""
        return found(np.stack(self.order[:2], 1), np.stack([lower, upper], 1))

    @cached_property
    def _chains(self) -> dict[int, Level]:
        return {0: level_of_points(self.size)}

    def _longer(self, below: Level) -> Level:
        """A chain's value lies in the stalk of its last cell, which only its last face lacks."""
        lower, upper = (end[: len(end) - self.size] for end in self.order[:2])
        by_ends, count = np.lexsort((upper, lower)), below.vertices.shape[1]
        shorter, step = joined(below.carriers, lower[by_ends], self.size)
        require_few(len(step) * (count + 1) * count)
        vertices = np.column_stack([below.vertices[shorter], carriers := upper[by_ends[step]]])
        faces = found(below.vertices, faces_of(vertices)).reshape(vertices.shape)
        relations = np.column_stack([*[len(lower) + carriers] * count, by_ends[step]])
        return Level(carriers, vertices, faces, relations)

    def level(self, degree: int) -> Level:
        known = dict(enumerate(self.cellular)) or self._chains
        for k in range(len(known), 0 if self.cellular else degree + 1):
            if len(known[k - 1].carriers):
                known[k] = self._longer(known[k - 1])
            else:
                break
        return known.get(degree) or Level(np.arange(0), *np.zeros((3, 0, degree + 1), np.int64))

    @cached_property
    def dimension(self) -> int:
        return next(k for k in itertools.count() if not len(self.level(k).carriers)) - 1

    def simplices(self, degree: int) -> list[Any]:
        """Their names."""
        level, names = self.level(degree), self.names
        if self.cellular or not degree:
            return [names[cell] for cell in level.carriers.tolist()]
        return keyed([tuple(names[cell] for cell in chain) for chain in level.vertices.tolist()])

    @cached_property
    def as_space(self) -> Base:
        return replace(self, cellular=()) if self.cellular else self

    @cached_property
    def loops(self) -> np.ndarray:
        """The head's arrow of each self-loop. The tail's is the next."""
        return np.flatnonzero((np.diff(self.lower) == 0) & (np.diff(self.upper) == 0))

    def points_of(self, cells: np.ndarray) -> np.ndarray:
        """Those of its `space`."""
        space, cell_of = self.space
        return cells if space.size == self.size else np.flatnonzero(np.isin(cell_of, cells))

    def opened(self, cells: np.ndarray) -> np.ndarray:
        """The same cells, if they are an open."""
        for arrow in np.flatnonzero(np.isin(self.lower, cells) & ~np.isin(self.upper, cells)):
            face, cell = self.names[self.lower[arrow]], self.names[self.upper[arrow]]
            raise InputError(f"an open that holds {face!r} must hold {cell!r} too; see Sheaf.star")
        return cells
