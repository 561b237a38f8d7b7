"""Many small matrices in one table: where they go in a large one, and their products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.eager import engine_for
from tokitai_verify.errors import InputError
from tokitai_verify.exact.elements import filled
from tokitai_verify.exact.rings import ring_of
from tokitai_verify.graph.sparse import MAX_AXIS
from tokitai_verify.sparse.compressed import Compressed, pointers_of, runs

LARGEST_BLOCK = 8


class Difference(NamedTuple):
    """Places at which two matrices differ, and what each has there."""

    rows: np.ndarray
    columns: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @property
    def sizes(self) -> Any:
        """Of floats."""
        return np.abs(self.left.astype(np.float64) - self.right.astype(np.float64))


def difference(a: Compressed, b: Compressed) -> Difference:
    if a.same(b):
        return Difference(*np.zeros((4, 0), np.int64))
    sides, width = (a.in_blocks(), b.in_blocks()), a.shape[1]
    keys = np.union1d(*(side.rows * width + side.columns for side in sides))
    values = filled(a.domain, 2, len(keys))
    for row, side in zip(values, sides, strict=True):
        row[np.searchsorted(keys, side.rows * width + side.columns)] = side.blocks.ravel()
    differ = values[0] != values[1]
    return Difference(keys[differ] // width, keys[differ] % width, *values[:, differ])


def largest(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0))


def negative(values: np.ndarray, domain: Domain) -> Any:
    if not domain.wide.subtracts:
        raise InputError(f"a coboundary subtracts, and {domain} cannot")
    return ring_of(domain, engine_for()).subtract(filled(domain, 1), values)


def require_room(*counts: Any) -> None:
    if max(counts) > MAX_AXIS:
        raise InputError("the stalks are too large: a matrix would pass 2^27 rows or entries")


@dataclass(frozen=True, eq=False)
class Maps:
    """Map n has the entries from `pointers[n]`. An entry is the square block `table[which]`."""

    domain: Domain
    heights: np.ndarray
    widths: np.ndarray
    """In elements. `rows` and `columns` count blocks, from each map's own corner."""
    pointers: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    which: np.ndarray
    table: np.ndarray

    @classmethod
    def identities(cls, domain: Domain, sizes: np.ndarray, block: int) -> Maps:
        require_room(sizes.sum())
        one, counts = filled(domain, 1, block, block), sizes // block
        np.fill_diagonal(one[0], filled(domain, one=True))
        zeros = np.broadcast_to(0, counts.sum())
        diagonal = runs(0 * counts, counts) if counts.max(initial=0) > 1 else zeros
        return cls(domain, sizes, sizes, pointers_of(counts), diagonal, diagonal, zeros, one)

    @classmethod
    def of_arrays(cls, domain: Domain, arrays: np.ndarray, block: int) -> Maps:
        """All of one shape. The table may be a view of `arrays`."""
        count, (down, across) = len(arrays), (n // block for n in arrays.shape[1:])
        table = arrays.reshape(count, down, block, across, block).swapaxes(2, 3)
        heights, widths = (np.broadcast_to(n, count) for n in arrays.shape[1:])
        rows, columns = (np.tile(x.ravel(), count) for x in np.indices((down, across)))
        entries = rows, columns, np.arange(len(rows)), table.reshape(-1, block, block)
        return cls(domain, heights, widths, np.arange(count + 1) * down * across, *entries)

    @classmethod
    def of_rows(
        cls, whole: Compressed, heights: np.ndarray, widths: np.ndarray, starts: np.ndarray
    ) -> Maps:
        """From a matrix that has them one under another, each from the column in `starts`."""
        block = whole.block[0]
        tops = pointers_of(heights) // block
        counts = np.diff(pointers := np.searchsorted(whole.rows, tops))
        rows = whole.rows - tops[:-1].repeat(counts)
        columns = whole.columns - (starts // block).repeat(counts)
        entries = rows, columns, np.arange(len(rows)), whole.blocks
        return cls(whole.domain, heights, widths, pointers, *entries)

    @classmethod
    def joined(cls, parts: Sequence[Maps]) -> Maps:
        def whole(name: str) -> np.ndarray:
            return np.concatenate([getattr(part, name) for part in parts])

        starts = pointers_of(np.array([len(part.table) for part in parts]))
        which = np.concatenate([part.which + n for part, n in zip(parts, starts, strict=False)])
        pointers = pointers_of(np.concatenate([np.diff(part.pointers) for part in parts]))
        heights, widths, rows, columns = map(whole, ("heights", "widths", "rows", "columns"))
        return cls(parts[0].domain, heights, widths, pointers, rows, columns, which, whole("table"))

    @property
    def block(self) -> int:
        return int(self.table.shape[1])

    def __len__(self) -> int:
        return len(self.heights)

    def __getitem__(self, numbers: np.ndarray) -> Maps:
        counts = np.diff(self.pointers)[numbers]
        require_room(counts.sum())
        at = runs(self.pointers[numbers], counts)
        shapes = self.heights[numbers], self.widths[numbers]
        entries = self.rows[at], self.columns[at], self.which[at], self.table
        return Maps(self.domain, *shapes, pointers_of(counts), *entries)

    def negated(self, marked: np.ndarray) -> Maps:
        table = np.concatenate([self.table, negative(self.table, self.domain)])
        which = self.which + len(self.table) * marked.repeat(np.diff(self.pointers))
        return replace(self, which=which, table=table)

    @cached_property
    def are_blocks(self) -> bool:
        """Whether each map is just one entry."""
        square = (self.heights == self.block).all() and (self.widths == self.block).all()
        return bool(square and len(self.which) == len(self))

    def signed_blocks(self, numbers: np.ndarray, odd: np.ndarray) -> Any:
        """If they `are_blocks`: those of a table of maps, negated in its `odd` columns."""
        which = self.which[numbers]
        if len(self.table) < len(which):
            table = np.concatenate([self.table, negative(self.table, self.domain)])
            return table.take((which + len(self.table) * odd).ravel(), 0)
        blocks = self.table.take(which, 0)
        for column in np.flatnonzero(odd):
            blocks[:, column] = negative(blocks[:, column], self.domain)
        return blocks.reshape(-1, self.block, self.block)

    def placed(self, tops: np.ndarray, lefts: np.ndarray, height: Any, width: Any) -> Compressed:
        """One matrix, with each map's corner at an element. Maps that meet are summed."""
        require_room(height, width)
        counts, shape = np.diff(self.pointers), (int(height), int(width))
        rows = self.rows + (tops // self.block).repeat(counts)
        columns = self.columns + (lefts // self.block).repeat(counts)
        blocks = self.table.take(self.which, 0)
        return Compressed.of(self.domain, shape, rows, columns, blocks, engine_for())

    def stacked(self, lefts: np.ndarray | None = None, width: Any = None) -> Compressed:
        """One under another, by default from the first column."""
        tops = pointers_of(self.heights)
        if lefts is None:
            lefts, width = 0 * self.widths, self.widths.max(initial=0)
        return self.placed(tops[:-1], lefts, tops[-1], width)

    def diagonal(self) -> Compressed:
        lefts = pointers_of(self.widths)
        return self.stacked(lefts[:-1], lefts[-1])

    def after(self, first: Maps) -> Maps:
        """The product of each with its fellow."""
        product = self.diagonal().times(first.stacked(), engine_for())
        return Maps.of_rows(product, self.heights, first.widths, 0 * first.widths)

    def dense(self, number: Any) -> np.ndarray:
        return self[np.array([number])].stacked().dense()

    def largest(self) -> np.ndarray:
        """Of floats: each map's greatest magnitude."""
        found, owners = np.zeros(len(self)), np.repeat(np.arange(len(self)), np.diff(self.pointers))
        np.maximum.at(found, owners, np.abs(self.table.astype(np.float64)).max((1, 2))[self.which])
        return found
