"""Opens and covers, as ops hold them. An open is a box of a grid, or a list of points on one axis.

A kernel finds listed points in a table, which is a constant of the program. Here a table is read
under the digest of its entries, so one name never stands for two tables.
"""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import array_digest
from tokitai_verify.algebra.expr import Const, Expr, Read, all_of, position, select, within
from tokitai_verify.algebra.layers import Decomposition
from tokitai_verify.errors import InputError

MAX_LISTED = 2**24
"""The most points of a space whose opens are lists, and the most that those lists hold in all."""

Index = tuple[Expr, ...]


class Table:
    def __init__(self, entries: np.ndarray) -> None:
        self.entries = np.frombuffer(entries.astype(np.int64).tobytes(), np.int64)

    @cached_property
    def digest(self) -> str:
        return array_digest(self.entries)

    def at(self, index: Expr) -> Expr:
        return Read(self.digest, (index,), "i64")


@dataclass(frozen=True)
class Open:
    start: tuple[int, ...] = ()
    stop: tuple[int, ...] = ()
    listed: str = ""
    """In place of a box: its points in the order of a section's rows, as 32 bits each in base64."""

    @staticmethod
    def of(points: np.ndarray) -> "Open":
        if (np.diff(points) != 1).any():
            return Open(listed=base64.b64encode(points.astype("<u4").tobytes()).decode())
        first = int(points[0]) if points.size else 0
        return Open((first,), (first + points.size,))

    @cached_property
    def table(self) -> Table:
        try:
            return Table(np.frombuffer(base64.b64decode(self.listed), "<u4"))
        except ValueError:
            raise InputError("the points of an open are damaged") from None

    @cached_property
    def shape(self) -> tuple[int, ...]:
        if self.listed:
            return self.table.entries.shape
        return tuple(stop - start for start, stop in zip(self.start, self.stop, strict=True))

    @property
    def lengths(self) -> Index:
        return tuple(map(Const, self.shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def key(self) -> tuple[Any, ...]:
        """The NumPy index that restricts to it."""
        return (self.table.entries,) if self.listed else tuple(map(slice, self.start, self.stop))

    def fault(self, whole: tuple[int, ...]) -> str | None:
        """Why it is no part of a space of this shape, if it is none."""
        if not self.listed:
            ends = zip(self.start, self.stop, whole, strict=False)
            ranked = len(self.start) == len(self.stop) == len(whole)
            fits = ranked and all(0 <= start <= stop <= n for start, stop, n in ends)
            return None if fits else f"does not lie in a space of shape {list(whole)}"
        points = np.sort(self.table.entries)
        if len(whole) != 1 or not points.size or not points[-1] < whole[0] <= MAX_LISTED:
            return "is a list of points, and needs one axis that has them, of at most 2^24"
        twice = points[1:][points[1:] == points[:-1]]
        return f"lists point {twice[0]} twice" if twice.size else None

    def points(self, whole: tuple[int, ...]) -> np.ndarray:
        """Their row-major numbers, in the order of a section."""
        if self.listed:
            return self.table.entries
        return np.ravel(np.ravel_multi_index(np.ix_(*map(np.arange, self.start, self.stop)), whole))

    def point(self, place: Index, whole: tuple[int, ...]) -> Index:
        """The point at a place of its section."""
        if self.listed:
            return (position(self.table.at(place[0]), Const(whole[0])),)
        return tuple(k + start for k, start in zip(place, self.start, strict=True))

    def holds(self, point: Index, whole: tuple[int, ...]) -> tuple[Expr, Table | None]:
        """The condition, and the table that it reads."""
        if not self.listed:
            return all_of(map(within, point, self.stop, self.start)), None
        table = Table(np.bincount(self.table.entries, minlength=whole[0]))
        return position(table.at(point[0]), Const(2)) > 0, table

    def meet(self, other: "Open", whole: tuple[int, ...]) -> "Open":
        if self.listed or other.listed:
            return Open.of(np.intersect1d(self.points(whole), other.points(whole), True))
        start = tuple(map(max, self.start, other.start))
        return Open(start, tuple(map(max, start, map(min, self.stop, other.stop))))

    def places(self, part: "Open", whole: tuple[int, ...]) -> "Open":
        """Where the points of a part of it lie in its section."""
        if self.listed or part.listed:
            order = np.argsort(points := self.points(whole))
            return Open.of(order[np.searchsorted(points, part.points(whole), sorter=order)])
        start, stop = (
            tuple(n - origin for n, origin in zip(ends, self.start, strict=True))
            for ends in (part.start, part.stop)
        )
        return Open(start, stop) if part.size else Open((0,) * len(whole), part.shape)

    def __str__(self) -> str:
        ends = zip(self.start, self.stop, strict=True)
        return f"{self.size} points" if self.listed else " x ".join(f"{a}:{b}" for a, b in ends)


@dataclass(frozen=True)
class Atlas(Decomposition):
    """Named opens of one space. Each point belongs to the first open that holds it: its owner."""

    shape: tuple[int, ...]
    opens: tuple[Open, ...]
    names: tuple[str, ...]
    layer, reconstruction, name = "cover", "glue", "points in opens"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> Expr:  # type: ignore[override]
        return Const(self.size)

    @property
    def count(self) -> Expr:
        return Const(len(self.opens))

    @property
    def overlap(self) -> Expr:
        return Const(self.starts[-1] - self.size)

    @property
    def compatibility(self) -> str | None:
        count = len(self.overlaps)
        return f"the sections agree on {count} overlap{'s' * (count > 1)}" if count else None

    @cached_property
    def fault(self) -> str | None:
        if not (self.shape and 0 < len(self.opens) == len(self.names)):
            return "a cover needs an axis, an open, and a name for each open"
        for name, each in zip(self.names, self.opens, strict=True):
            if fault := each.fault(self.shape):
                return f"open {name} {fault}"
        if self.is_listed and self.starts[-1] > MAX_LISTED:
            return f"the opens list {self.starts[-1]} points in all; the limit is 2^24"
        return None

    @cached_property
    def is_listed(self) -> bool:
        return any(each.listed for each in self.opens)

    @cached_property
    def starts(self) -> list[int]:
        """Where each section starts if they are laid end to end, and where the last one ends."""
        return [*accumulate((each.size for each in self.opens), initial=0)]

    @cached_property
    def slots(self) -> Table:
        """For each point, where its owner has it among those; or -1."""
        found = np.full(self.size, -1)
        for each, start in [*zip(self.opens, self.starts, strict=False)][::-1]:
            found[each.points(self.shape)] = np.arange(start, start + each.size)
        return Table(found)

    @property
    def tables(self) -> tuple[Table, ...]:
        own = tuple(each.table for each in self.opens if each.listed)
        return (self.slots, *own) if own else ()

    def owned(
        self,
        point: Index,
        value: Callable[[int, Index], Expr],
        slot: Callable[[Expr], Expr] | None = None,
    ) -> Expr:
        """`value(owner, place in the owner's section)`. `slot` reads the table of slots."""
        filled = [n for n, each in enumerate(self.opens) if each.size] or [0]
        if self.is_listed:
            at = position((slot or self.slots.at)(point[0]), Const(self.starts[-1]))

            def among(opens: Sequence[int]) -> Expr:
                if not (middle := len(opens) // 2):
                    return value(opens[0], (at - self.starts[opens[0]],))
                earlier = at < self.starts[opens[middle]]
                return select(earlier, among(opens[:middle]), among(opens[middle:]))

            return among(filled)
        result = None
        for n in reversed(filled):
            ends = [*zip(point, self.opens[n].start, self.opens[n].stop, self.shape, strict=True)]
            own = value(n, tuple(p - start for p, start, _, _ in ends))
            above = (p >= start for p, start, _, _ in ends if start)
            below = (p < stop for p, _, stop, length in ends if stop < length)
            result = own if result is None else select(all_of([*above, *below]), own, result)
        assert result is not None
        return result

    def owner(self, cell: Expr) -> Expr:
        """Of the point with this row-major number."""
        point = (cell // math.prod(self.shape[n + 1 :]) % m for n, m in enumerate(self.shape))
        return self.owned(tuple(point), lambda owner, _: Const(owner))

    def incidence(self) -> tuple[np.ndarray, np.ndarray]:
        """Each point with each open that holds it, by point and then by open."""
        points = np.concatenate([each.points(self.shape) for each in self.opens])
        order = np.argsort(points, kind="stable")
        return points[order], np.repeat(np.arange(len(self.opens)), np.diff(self.starts))[order]

    @cached_property
    def overlaps(self) -> list[tuple[int, int]]:
        """The pairs of opens that share a point, in order."""
        count = len(self.opens)
        if not self.is_listed:
            start, stop = np.array([(each.start, each.stop) for each in self.opens]).swapaxes(0, 1)
            meets = (
                (np.maximum(start[i], start[i + 1 :]) < np.minimum(stop[i], stop[i + 1 :])).all(1)
                for i in range(count)
            )
            return [(i, i + 1 + int(j)) for i, row in enumerate(meets) for j in np.flatnonzero(row)]
        (points, opens), found = self.incidence(), set[int]()
        first, gap = np.arange(points.size), 1
        while (first := first[first + gap < points.size]).size:
            first = first[points[first] == points[first + gap]]
            found.update(np.unique(opens[first] * count + opens[first + gap]).tolist())
            gap += 1
        return [divmod(pair, count) for pair in sorted(found)]

    def only(self, *opens: int) -> "Atlas":
        return Atlas(
            self.shape, tuple(self.opens[n] for n in opens), tuple(self.names[n] for n in opens)
        )

    def __repr__(self) -> str:
        return f"[{', '.join(map(str, self.opens[:4]))}{', ...' * (len(self.opens) > 4)}]"
