"""`tv.Cover`: opens whose union is a space."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.expr import Expr
from tokitai_verify.algebra.layers import Decomposition
from tokitai_verify.algebra.opens import MAX_LISTED, Atlas, Open
from tokitai_verify.covers import sections as on
from tokitai_verify.covers.coverwise import applied
from tokitai_verify.covers.space import Space, listed
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.tensor import Tensor

MAX_OPENS = 2**17


def _space(given: Any) -> Space:
    return given if isinstance(given, Space) else Space(given)


def _uncovered(atlas: Atlas) -> Any:
    """A point that no open holds, if any. Boxes are tried on the grid of their own corners."""
    if atlas.is_listed:
        return next(iter(np.flatnonzero(atlas.slots.entries < 0).tolist()), None)
    ends = np.array([(each.start, each.stop) for each in atlas.opens])
    cuts = [np.unique([0, n, *ends[..., axis].flat]) for axis, n in enumerate(atlas.shape)]
    if np.prod([len(own) - 1.0 for own in cuts]) > MAX_LISTED:
        raise InputError("the boxes cut the grid into more than 2^24 pieces")
    bare = np.ones([len(own) - 1 for own in cuts], bool)
    for box in np.stack([np.searchsorted(c, ends[..., n]) for n, c in enumerate(cuts)], 1).tolist():
        bare[tuple(slice(*side) for side in box)] = False
    for cell in np.argwhere(bare)[:1]:
        point = tuple(int(own[n]) for own, n in zip(cuts, cell, strict=True))
        return point if len(point) > 1 else point[0]
    return None


class Cover(Decomposition):
    """A section over an open has a row for each of its points, or for a box the box's axes."""

    layer, reconstruction, name = Atlas.layer, Atlas.reconstruction, Atlas.name

    def __init__(self, space: Space | int | tuple[int, ...], opens: Any) -> None:
        """`opens` is a list, or a dict by name."""
        self.space = _space(space)
        if isinstance(opens, Mapping):
            names, given = [*map(str, opens)], [*opens.values()]
        else:
            given = listed(opens, "the opens")
            names = [str(n if self.space._named(x) is None else x) for n, x in enumerate(given)]
        if len(given) > MAX_OPENS or len({*names}) < len(names):
            raise InputError(f"a cover has at most {MAX_OPENS} opens, each with its own name")
        parts = tuple(map(self.space._open, given, names))
        self._atlas, self.names = Atlas(self.space.shape, parts, (*names,)), (*names,)
        if fault := self._atlas.fault:
            raise InputError(fault)
        if (point := _uncovered(self._atlas)) is not None:
            raise InputError(f"the opens do not cover the space: none holds point {point}")
        self.extent = self._atlas.extent

    @staticmethod
    def boxes(space: Space | int | tuple[int, ...], parts: Any, *, overlap: Any = 0) -> Cover:
        """Each axis in so many even intervals, of which neighbours share `overlap` points."""
        shape, sides = (space := _space(space)).shape, []
        counts, shared = (
            on.per_axis(parts, shape, "parts", 1),
            on.per_axis(overlap, shape, "overlap"),
        )
        if np.prod(counts, dtype=float) > MAX_OPENS:
            raise InputError(f"a cover has at most {MAX_OPENS} opens")
        for length, count, extra in zip(shape, counts, shared, strict=True):
            if count > max(length - extra, 1):
                raise InputError(f"{length} points do not make {count} parts that share {extra}")
            cuts = [(length - extra) * n // count for n in range(count + 1)]
            sides.append([range(cuts[n], cuts[n + 1] + extra) for n in range(count)])
        return Cover(space, [*product(*sides)])

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def opens(self) -> tuple[np.ndarray, ...]:
        """The points of each, in the order of its sections."""
        return tuple(each.points(self.space.shape) for each in self._atlas.opens)

    @property
    def count(self) -> Expr:
        return self._atlas.count

    def owner(self, cell: Expr) -> Expr:
        return self._atlas.owner(cell)

    @property
    def overlap(self) -> Expr:
        return self._atlas.overlap

    @property
    def compatibility(self) -> str | None:
        return self._atlas.compatibility

    def __repr__(self) -> str:
        return f"Cover({self.space}, {self._atlas!r})"

    def _part(self, open: int | str) -> Open:
        if isinstance(open, str) and open in self.names:
            return self._atlas.opens[self.names.index(open)]
        if isinstance(open, int | np.integer) and 0 <= open < len(self):
            return self._atlas.opens[open]
        raise InputError(f"the cover has no open {open!r}")

    def intersection(self, first: int | str, *others: int | str) -> np.ndarray:
        """The points that these opens share, in ascending order."""
        shape = self.space.shape
        shared = reduce(lambda a, b: a.meet(b, shape), map(self._part, others), self._part(first))
        return np.sort(shared.points(shape))

    def nerve(self) -> list[tuple[int, ...]]:
        """Its facets: the largest sets of opens that share a point."""
        points, opens = self._atlas.incidence()
        _, starts, counts = np.unique(points, return_index=True, return_counts=True)
        facets, holding = list[tuple[int, ...]](), dict[int, list[set[int]]]()
        for count in np.unique(counts)[::-1]:
            found = np.unique(opens[starts[counts == count, None] + np.arange(count)], axis=0)
            for simplex in found.tolist():
                if not any(larger.issuperset(simplex) for larger in holding.get(simplex[0], ())):
                    facets.append(tuple(simplex))
                    for vertex in simplex:
                        holding.setdefault(vertex, []).append(set(simplex))
        return sorted(facets)

    def _meeting(self, other: Cover) -> list[tuple[int, int, Open]]:
        """Each open of its own with each of the other's that it meets, and what they share."""
        if not isinstance(other, Cover) or other.space != self.space:
            raise InputError(f"{other!r} is no cover of the same space")
        shape, opens, count = self.space.shape, self._atlas.opens + other._atlas.opens, len(self)
        pairs = Atlas(shape, opens, self.names + other.names).overlaps
        return [(i, j - count, opens[i].meet(opens[j], shape)) for i, j in pairs if i < count <= j]

    def refinement(self, coarse: Cover) -> tuple[int, ...]:
        """For each of its opens, the first of the coarser cover that holds it."""
        opens = self._atlas.opens
        found = {i: j for i, j, part in self._meeting(coarse)[::-1] if part.size == opens[i].size}
        for n, each in enumerate(opens):
            if each.size and n not in found:
                raise InputError(f"it is no refinement: no coarser open holds open {self.names[n]}")
        return tuple(found.get(n, 0) for n in range(len(self)))

    def meet(self, other: Cover) -> Cover:
        """The common refinement: each intersection of one open of each that is not empty."""
        found = {f"{self.names[i]}&{other.names[j]}": part for i, j, part in self._meeting(other)}
        keys = {name: part.key[0] if part.listed else part.key for name, part in found.items()}
        return Cover(self.space, keys) if keys else self

    def _family(self, sections: Any, axis: int, domain: Any) -> tuple[list[Any], int]:
        if isinstance(sections, Mapping):
            named = {str(name): x for name, x in sections.items()}
            if named.keys() != {*self.names}:
                raise InputError(f"the opens are {', '.join(self.names)}, not {', '.join(named)}")
            sections = [named[name] for name in self.names]
        elif isinstance(sections, Tensor):
            raise InputError("the sections must be a list, with one for each open")
        return on.family(self._atlas, listed(sections, "the sections"), axis, domain)

    def restrict(self, x: Any, *, axis: int = 0) -> list[Any]:
        """A section over the whole space, on each open."""
        return on.restricted(x, self.space.shape, self._atlas.opens, axis)

    def refine(self, sections: Any, coarse: Cover, *, axis: int = 0) -> list[Any]:
        """Sections over a coarser cover, restricted along `refinement`."""
        targets, shape = self.refinement(coarse), self.space.shape
        given, first = coarse._family(sections, axis, None)
        sources = ((given[n], coarse._atlas.opens[n]) for n in targets)
        return [
            on.restricted(x, source.shape, [source.places(each, shape)], first)[0]
            for (x, source), each in zip(sources, self._atlas.opens, strict=True)
        ]

    def check(
        self,
        sections: Any,
        *,
        axis: int = 0,
        tolerance: float | None = None,
        domain: Domain | None = None,
    ) -> None:
        """Raises `GluingError` unless they agree on each overlap. In a program, each call does."""
        on.check(self._atlas, *self._family(sections, axis, domain), tolerance)

    def glue(
        self,
        sections: Any,
        *,
        axis: int = 0,
        tolerance: float | None = None,
        domain: Domain | None = None,
    ) -> Any:
        """After `check`, the section that has at each point the value of the first open there."""
        family = self._family(sections, axis, domain)
        on.check(self._atlas, *family, tolerance)
        return on.glued(self._atlas, *family)

    def apply(
        self,
        f: Callable[..., Any],
        /,
        *tensors: Any,
        halo: int | tuple[int, ...] | None = None,
        axis: int = 0,
        domain: Domain | None = None,
        **options: Any,
    ) -> Any:
        """`f(*tensors)`, computed on each open from `halo` more points on every side, and glued.

        The halo is by default the radius that the ops of `f` declare. One that is too narrow is
        refuted. On arrays, the `options` are those of `tv.compile`.
        """
        return applied(self._atlas, f, tensors, halo, axis, domain, **options)
