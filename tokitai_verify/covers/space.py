"""`tv.Space`: a finite topological space, held as the preorder whose up-sets are its opens."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import combinations
from types import MappingProxyType
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import as_array
from tokitai_verify.algebra.opens import MAX_LISTED, Open
from tokitai_verify.algebra.types import MAX_RANK, MAX_SIZE
from tokitai_verify.covers import sections
from tokitai_verify.covers.site import MAX_OBJECTS, Coverings, Site, members
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import spread, whole

_NONE = np.zeros(0, np.int64)


def _indices(given: Any, size: int, what: str) -> np.ndarray:
    points = as_array([*given] if isinstance(given, set | frozenset) else given, what)
    if points.ndim != 1 or (points.size and points.dtype.kind not in "iu"):
        raise InputError(f"{what} must be a list of points, which are whole numbers")
    if (outside := points[(points < 0) | (points >= size)]).size:
        raise InputError(f"{what} has point {outside[0]}, and the points are 0 to {size - 1}")
    points = points.astype(np.int64)
    return np.sort(points) if isinstance(given, set | frozenset) else points


class Space:
    """The points 0, 1, ... of a line, or those of a grid in row-major order."""

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        """Every set of points is open."""
        self.shape = tuple(whole(n, "the number of points", 0) for n in spread([shape]))
        self.size = math.prod(self.shape)
        if not 0 < len(self.shape) <= MAX_RANK or self.size > MAX_SIZE:
            raise InputError(f"a space has 1 to {MAX_RANK} axes and at most 2^40 points")
        self.order = (_NONE, _NONE)
        self.objects: Mapping[Hashable, np.ndarray] = MappingProxyType({})

    @staticmethod
    def from_order(size: int, lower: Any, upper: Any) -> Space:
        """Each open that holds the point `lower[k]` holds `upper[k]`."""
        space = Space(whole(size, "the number of points", 0))
        if size > MAX_LISTED:
            raise InputError(f"a space with an order has at most 2^24 points, not {size}")
        space.order = _indices(lower, size, "lower"), _indices(upper, size, "upper")
        if len(space.order[0]) != len(space.order[1]):
            raise InputError("lower and upper must be of one length")
        for side in space.order:
            side.flags.writeable = False
        return space

    @staticmethod
    def from_opens(size: int, opens: Iterable[Any]) -> Space:
        """With the empty set and the whole, they must be closed under union and intersection."""
        plain, given = Space.from_order(size, [], []), listed(opens, "the opens")
        if len(given) > MAX_OBJECTS:
            raise InputError(f"at most {MAX_OBJECTS} opens can be listed; use Space.from_order")
        sets = [plain._open(each, str(n)).points(plain.shape) for n, each in enumerate(given)]
        # Points that no open tells apart are of one kind, and the rest works on kinds.
        kinds, firsts = np.zeros(size, np.int64), np.arange(min(size, 1))
        for points in sets:
            kinds[points] += len(firsts)
            _, firsts, kinds = np.unique(kinds, return_index=True, return_inverse=True)
        masks = [sum(1 << kind for kind in np.unique(kinds[points]).tolist()) for points in sets]
        known = {0, (everything := (1 << len(firsts)) - 1), *masks}
        for (i, a), (j, b) in combinations(enumerate(masks), 2):
            if not {a | b, a & b} <= known:
                missing = "intersection" if a | b in known else "union"
                raise InputError(f"the {missing} of opens {i} and {j} is not among the opens")
        least = [everything] * len(firsts)
        for mask in masks:
            for kind in members(mask):
                least[kind] &= mask
        pairs = [(kind, other) for kind, mask in enumerate(least) for other in members(mask)]
        lower, upper = firsts[np.array(pairs, np.int64).reshape(-1, 2).T]
        each, first = np.arange(size), firsts[kinds]
        lower, upper = np.r_[lower, each, first], np.r_[upper, first, each]
        return Space.from_order(size, lower[lower != upper], upper[lower != upper])

    @staticmethod
    def from_site(order: Iterable[tuple[Hashable, Hashable]], coverings: Coverings) -> Space:
        """The space with the site's sheaves, in which each object of the site names an open."""
        site = Site(order, coverings)
        number = {each: n for n, each in enumerate(site.points)}
        opens = [[number[n] for n in members(bits) if n in number] for bits in site.below]
        pairs = [(n, other) for each, n in number.items() for other in opens[each] if other != n]
        space = Space.from_order(len(number), *np.array(pairs, np.int64).reshape(-1, 2).T)
        named = zip(site.objects, opens, strict=True)
        space.objects = MappingProxyType({name: np.array(own, np.int64) for name, own in named})
        return space

    def _named(self, given: Any) -> np.ndarray | None:
        with suppress(TypeError):
            return self.objects.get(given)
        return None

    def _part(self, given: Any, what: str) -> Open:
        """A set of points, as a user may write it."""
        sides = given if isinstance(given, tuple) else (given,)
        if (named := self._named(given)) is not None:
            part = Open.of(named)
        elif sides and all(isinstance(side, slice | range) for side in sides):
            part = self._box(sides, what)
        elif len(self.shape) > 1:
            raise InputError(f"{what} must be a box of the grid: a slice for each axis")
        elif isinstance(given, np.ndarray) and (given.dtype, given.shape) == (bool, self.shape):
            part = Open.of(np.flatnonzero(given))
        else:
            part = self._listed(_indices(given, self.size, what), what)
        if fault := part.fault(self.shape):
            raise InputError(f"{what} {fault}")
        return part

    def _listed(self, points: Any, what: str) -> Open:
        if self.size > MAX_LISTED:
            raise InputError(f"{what} must be an interval, in a space of more than 2^24 points")
        return Open.of(np.asarray(points, np.int64))

    def _box(self, sides: tuple[Any, ...], what: str) -> Open:
        if len(sides) != len(self.shape):
            raise InputError(f"{what} needs a slice for each of {len(self.shape)} axes")
        try:
            ends = zip(sides, self.shape, strict=True)
            spans = [range(n)[side] if isinstance(side, slice) else side for side, n in ends]
        except (TypeError, ValueError) as error:
            raise InputError(f"{what}: {error}") from None
        if all(span.step == 1 for span in spans):
            spans = [span or range(0) for span in spans]
            return Open(tuple(span.start for span in spans), tuple(span.stop for span in spans))
        if len(spans) > 1 or len(spans[0]) > min(self.size, MAX_LISTED):
            raise InputError(f"{what} takes steps, so it must lie on one axis of at most 2^24")
        return self._listed(_indices(spans[0], self.size, what), what)

    @cached_property
    def _above(self) -> tuple[np.ndarray, np.ndarray]:
        """The upper ends in the order of the lower, and where those of each point start."""
        lower, upper = self.order
        order = np.argsort(lower, kind="stable")
        return upper[order], np.searchsorted(lower[order], np.arange(self.size + 1))

    def _edges(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of the order whose lower ends these are."""
        upper, starts = self._above
        counts = starts[points + 1] - starts[points]
        offsets = np.repeat(starts[points] - np.cumsum(counts) + counts, counts)
        return np.repeat(points, counts), upper[offsets + np.arange(len(offsets))]

    def _leak(self, part: Open) -> str | None:
        if not self.order[0].size:
            return None
        lower, upper = self._edges(points := part.points(self.shape))
        missing = np.flatnonzero(~np.isin(upper, points))
        return f"point {lower[missing[0]]} and not {upper[missing[0]]}" if missing.size else None

    def _open(self, given: Any, name: str) -> Open:
        if leak := self._leak(part := self._part(given, f"open {name}")):
            raise InputError(f"{name} is not an open of the space: it holds {leak}")
        return part

    def is_open(self, points: Any) -> bool:
        return not self._leak(self._part(points, "the set"))

    def star(self, points: Any) -> np.ndarray:
        """The least open that holds these points, in ascending order."""
        fresh = self._part(points, "the set").points(self.shape)
        if not self.order[0].size:
            return np.sort(fresh)
        held = np.zeros(self.size, bool)
        while fresh.size:
            held[fresh] = True
            upper = self._edges(fresh)[1]
            fresh = np.unique(upper[~held[upper]])
        return np.flatnonzero(held)

    def subspace(self, open: Any) -> Space:
        """An open as a space of its own, whose points are the rows of its sections."""
        part = self._open(open, "the subspace")
        if not (self.order[0].size or self.objects):
            return Space(part.shape)
        number = np.full(self.size, -1)
        number[points := part.points(self.shape)] = np.arange(part.size)
        space = Space.from_order(part.size, *(number[side] for side in self._edges(points)))
        inside = {name: number[own] for name, own in self.objects.items()}
        space.objects = MappingProxyType({k: v for k, v in inside.items() if (v >= 0).all()})
        return space

    def restrict(self, x: Any, to: Any, *, over: Any = None, axis: int = 0) -> Any:
        """A section over the whole space, or `over` an open, on a smaller open."""
        part, shape = self._open(to, "the target"), self.shape
        if over is not None:
            source = self._open(over, "the source")
            if source.meet(part, shape).size < part.size:
                raise InputError("a section restricts only to an open that lies in its own")
            part, shape = source.places(part, shape), source.shape
        return sections.restricted(x, shape, [part], axis)[0]

    def __eq__(self, other: object) -> bool:
        """Whether they have the same points, and were given the same order."""
        if not isinstance(other, Space) or self.shape != other.shape:
            return False
        return self is other or all(map(np.array_equal, self.order, other.order))

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        pairs = f", ordered by {len(self.order[0])} pairs" * bool(self.order[0].size)
        return f"Space({' x '.join(map(str, self.shape))} points{pairs})"


def listed(items: Any, what: str) -> list[Any]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise InputError(f"{what} must be a list, not a {type(items).__name__}")
    return [*items]
