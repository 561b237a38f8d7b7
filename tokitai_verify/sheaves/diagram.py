"""A stalk at each cell and a map along each arrow; that they compose; and their coboundaries."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tokitai_verify.algebra.cochains import is_added
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.eager import engine_for
from tokitai_verify.errors import InputError
from tokitai_verify.sheaves.base import Base, Order, Paths
from tokitai_verify.sheaves.maps import Maps, difference
from tokitai_verify.sparse.compressed import Compressed, pointers_of


@dataclass(frozen=True, eq=False)
class Diagram:
    base: Base
    stalks: np.ndarray
    arrows: Maps
    tolerance: float

    @property
    def domain(self) -> Domain:
        return self.arrows.domain

    def checked(self) -> Diagram:
        """In a complex, paths with the same ends differ by steps around squares."""
        if not self.base.cellular:
            _ = self.relations  # which checks as it multiplies
        elif len(self.base.cellular) > 2:
            self._along(self.base.paths(2), checks=True)
        return self

    @cached_property
    def relations(self) -> Maps:
        """The map of each relation of the base's order."""
        identities = Maps.identities(self.domain, self.stalks, self.arrows.block)
        return Maps.joined([self._along(self.base.order, not self.base.cellular), identities])

    def _along(self, order: Order, checks: bool) -> Maps:
        maps, scales = self.arrows, self.arrows.largest() if self.domain.rounding else None
        for paths in order.paths:
            products = self.arrows[paths.second].after(maps[paths.first])
            maps = Maps.joined([maps, products[paths.new]])
            if checks:
                found = difference(products.stacked(), maps[paths.whole].stacked())
                wrong = np.searchsorted(pointers_of(products.heights), found.rows, "right") - 1
                if scales is not None:
                    own = scales[paths.first] * scales[paths.second]
                    scales = np.append(scales, own[paths.new])
                    allowed = self.tolerance * np.maximum(own, scales[paths.whole])
                    wrong = wrong[~(found.sizes <= allowed[wrong])]
                if len(wrong):
                    raise self._refusal(order, paths, wrong[0], products, maps)
        return maps

    def _refusal(
        self, order: Order, paths: Paths, n: Any, products: Maps, maps: Maps
    ) -> InputError:
        def route(relation: Any) -> list[Any]:
            for each in order.paths:
                for path in each.new[each.whole[each.new] == relation]:
                    return [*route(each.first[path]), self.base.upper[each.second[path]]]
            return [order.lower[relation], order.upper[relation]]

        routes = route(paths.whole[n]), [*route(paths.first[n]), self.base.upper[paths.second[n]]]
        one, other = (" -> ".join(repr(self.base.names[cell]) for cell in r) for r in routes)
        first, second = maps.dense(paths.whole[n]), products.dense(n)
        problem = (
            f"the restriction maps do not compose: {one} gives {shown(first)}, "
            f"and {other} gives {shown(second)}"
        )
        if self.domain.rounding:
            size = np.abs(first.astype(np.float64) - second.astype(np.float64)).max()
            problem += f"; they differ by {size:.3g}, past the tolerance of {self.tolerance:.3g}"
        return InputError(problem)

    def offsets(self, degree: int) -> np.ndarray:
        """Where each simplex's value starts in a cochain, and where the last one ends."""
        return pointers_of(self.stalks[self.base.level(degree).carriers])

    def _of_faces(self, relations: np.ndarray) -> Maps:
        return (self.arrows if self.base.cellular else self.relations)[relations.ravel()]

    def cofaces(self, degree: int) -> Compressed:
        """Face 0's restriction of a cochain to the next degree, then face 1's, and so on."""
        level, below = self.base.level(degree + 1), self.offsets(degree)
        return self._of_faces(level.relations.T).stacked(below[level.faces.T.ravel()], below[-1])

    def coboundary(self, degree: int) -> Compressed:
        """The alternating sum of those. The last face comes first, for it has the least number."""
        level, below, above = self.base.level(degree + 1), *map(self.offsets, (degree, degree + 1))
        odd = np.array([not evaluate(is_added(Const(n)), {}) for n in range(degree + 2)])[::-1]
        relations, faces = level.relations[:, ::-1], level.faces[:, ::-1].ravel()
        if (
            self.base.cellular
            and self.arrows.are_blocks
            and (self.stalks == self.arrows.block).all()
        ):
            rows = np.arange(len(relations)).repeat(len(odd))
            shape = (int(above[-1]), int(below[-1]))
            blocks = self.arrows.signed_blocks(relations, odd)
            return Compressed.of(self.domain, shape, rows, faces, blocks, engine_for())
        maps = self._of_faces(relations).negated(np.tile(odd, len(relations)))
        return maps.placed(above[:-1].repeat(len(odd)), below[faces], above[-1], below[-1])

    def extension(self) -> Compressed:
        """From a global section to its values on all the cells, each by way of its first vertex."""
        firsts = [level.vertices[:, 0] for level in self.base.cellular] or [
            np.arange(self.base.size)
        ]
        vertices, below = np.concatenate(firsts), self.offsets(0)
        maps = self.relations[self.base.relations(vertices, np.arange(self.base.size))]
        return maps.stacked(below[vertices], below[-1])


def shown(array: np.ndarray) -> str:
    """On one line, and abridged if it is large."""
    text = np.array2string(array, 10**6, separator=", ", threshold=64, formatter={"all": str})
    return " ".join(text.split())
