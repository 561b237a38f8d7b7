"""A matrix as a sum of local ones, each on a pair of opens, as finite elements are before assembly.

It restricts to every open, applies the local matrices, and adds up the results.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.covers.cover import Cover
from tokitai_verify.eager import Engine
from tokitai_verify.errors import InputError
from tokitai_verify.exact.elements import filled
from tokitai_verify.sparse.compressed import Compressed, Pair, grouped, pointers_of, runs
from tokitai_verify.sparse.forms import Product

_LARGEST_BLOCK = 32


class Opens:
    """The points of all the opens, one open after another. A place is a position in that list."""

    def __init__(self, cover: Cover) -> None:
        if not isinstance(cover, Cover):
            raise InputError(f"a cover is a tv.Cover, not a {type(cover).__name__}")
        self.count, self.lengths = cover.space.size, np.array([*map(len, cover.opens)], np.int64)
        self.points = np.concatenate([np.arange(0), *cover.opens])
        self.starts = pointers_of(self.lengths)

    @cached_property
    def owners(self) -> np.ndarray:
        """For each place, its open."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def restriction(self, domain: Domain, width: int) -> Compressed:
        columns = runs(self.points * width, np.full(len(self.points), width))
        ones, shape = (
            filled(domain, len(columns), 1, 1, one=True),
            (len(columns), self.count * width),
        )
        return Compressed(domain, shape, np.arange(len(columns)), columns, ones)

    def places(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of pairs of points: in the first open that has both, or else in the first of each."""
        _, order, ends = grouped(self.points)
        found = order[ends[first]], order[ends[second]]
        keys, by_key, _ = grouped(self.owners * self.count + self.points)
        waiting, turn = np.arange(len(first)), 0
        while len(waiting := waiting[ends[first[waiting]] + turn < ends[first[waiting] + 1]]):
            tried = order[ends[first[waiting]] + turn]
            wanted = self.owners[tried] * self.count + second[waiting]
            at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            hit = keys[at] == wanted
            found[0][waiting[hit]], found[1][waiting[hit]] = tried[hit], by_key[at[hit]]
            waiting, turn = waiting[~hit], turn + 1
        return found


@dataclass(frozen=True, eq=False)
class Covered(Product):
    opens: Opens
    name = "cover"

    @classmethod
    def of(cls, opens: Opens, widths: Pair, local: Compressed) -> Covered:
        """A point has `widths` rows and columns."""
        left, right = (opens.restriction(local.domain, width) for width in widths)
        return cls((left.transposed, local, right), opens)

    def parts(self, engine: Engine) -> dict[Pair, np.ndarray]:
        local, opens = self.factors[1].compressed(engine).in_blocks(), self.opens
        r, c = (length // max(opens.count, 1) for length in self.shape)
        first, second = opens.owners[local.rows // r], opens.owners[local.columns // c]
        keys, order, ends = grouped(first * len(opens.lengths) + second)
        rows, columns = (
            local.rows - opens.starts[first] * r,
            local.columns - opens.starts[second] * c,
        )
        found = {}
        for key, own in zip(keys.tolist(), np.split(order, ends[1:-1]), strict=False):
            i, j = divmod(key, len(opens.lengths))
            found[i, j] = part = filled(self.domain, opens.lengths[i] * r, opens.lengths[j] * c)
            part[rows[own], columns[own]] = local.blocks[own, 0, 0]
        return found


def shared_out(a: Compressed, cover: Cover, engine: Engine) -> Covered:
    """Each entry goes to one local matrix."""
    opens = Opens(cover)
    r, c = widths = a.shape[0] // max(opens.count, 1), a.shape[1] // max(opens.count, 1)
    if a.shape != (r * opens.count, c * opens.count):
        raise InputError(f"{opens.count} points cannot share out a shape of {list(a.shape)} evenly")
    (first, down), (second, across) = np.divmod(a.rows, r), np.divmod(a.columns, c)
    i, j = opens.places(first, second)
    shape = len(opens.points) * r, len(opens.points) * c
    local = Compressed.of(a.domain, shape, i * r + down, j * c + across, a.blocks, engine)
    return Covered.of(opens, widths, local)


def of_parts(cover: Cover, parts: Mapping[Any, Any], domain: Domain, engine: Engine) -> Covered:
    opens, widths, arrays = Opens(cover), None, []
    for pair, given in parts.items():
        known = isinstance(pair, tuple) and len(pair) == 2
        if not (known and all(n in range(len(opens.lengths)) for n in pair)):
            raise InputError(f"{pair!r} is no pair of numbers of the {len(opens.lengths)} opens")
        part, (m, n) = in_domain(given, domain, f"part {pair}"), opens.lengths[[*pair]].tolist()
        if part.ndim == 2 and part.size and m * n:
            widths = widths or (max(len(part) // m, 1), max(part.shape[1] // n, 1))
        r, c = widths or (1, 1)
        if part.shape != (m * r, n * c) and (part.size or m * n):
            raise InputError(f"part {pair} has shape {list(part.shape)}, not {[m * r, n * c]}")
        arrays.append(part.ravel())
    (r, c), (i, j) = widths or (1, 1), np.array([*parts], np.int64).reshape(-1, 2).T
    heights, lengths = opens.lengths[i] * r, opens.lengths[j] * c
    rows = np.repeat(runs(opens.starts[i] * r, heights), lengths.repeat(heights))
    columns = runs((opens.starts[j] * c).repeat(heights), lengths.repeat(heights))
    blocks = np.concatenate([filled(domain, 0), *arrays]).reshape(-1, 1, 1)
    shape = len(opens.points) * r, len(opens.points) * c
    local = Compressed.of(domain, shape, rows, columns, blocks, engine)
    if len(common := set(opens.lengths.tolist())) == 1:
        block = min(common) * r, min(common) * c
        local = local.in_blocks(block) if 0 < max(block) <= _LARGEST_BLOCK else local
    return Covered.of(opens, (r, c), local)
