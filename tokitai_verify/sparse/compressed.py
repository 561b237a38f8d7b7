"""A matrix in compressed rows of blocks. Trusted.

NumPy works out where entries go. Every sum and product of their values is a `sparse_product`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import Semiring
from tokitai_verify.eager import Engine
from tokitai_verify.exact.elements import filled
from tokitai_verify.frontend.library.sparse import sparse_matmul
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.sparse.products import Pattern, sparse_product

Pair = tuple[int, int]
_TERMS_AT_ONCE = 2**16
"""Of a product of two matrices. So few keep its temporaries in the cache."""


def are_stored(domain: Domain, blocks: np.ndarray) -> Any:
    """Which blocks are not zero."""
    found = blocks != domain.zero if isinstance(domain, Semiring) else blocks.astype(bool)
    return found.ravel() if found.shape[1:] == (1, 1) else found.any((1, 2))


def pointers_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def runs(starts: np.ndarray, lengths: np.ndarray) -> Any:
    """The ranges that have these starts and lengths, one after another."""
    ends = pointers_of(lengths)
    return np.arange(ends[-1]) + np.repeat(starts - ends[:-1], lengths)


def others(length: int, *taken: np.ndarray) -> np.ndarray:
    """Which lines are none of these."""
    left = np.ones(length, bool)
    for lines in taken:
        left[lines] = False
    return left


def grouped(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct keys, ascending; the stable order of all; and pointers to each one's part."""
    order, bits = np.arange(len(keys)), len(keys).bit_length()
    if (keys[1:] < keys[:-1]).any():
        if (
            int(keys.max()).bit_length() + bits < 64
        ):  # then a plain sort serves, which is far faster
            (packed := keys << bits | order).sort()
            keys, order = packed >> bits, packed & (1 << bits) - 1
        else:
            keys = keys[order := np.argsort(keys, kind="stable")]
    changes = np.ones(len(keys) + 1, bool)
    changes[1:-1] = keys[1:] != keys[:-1]
    pointers = np.flatnonzero(changes)
    return keys[pointers[:-1]], order, pointers


def summed(groups: Pattern, values: np.ndarray, domain: Domain, engine: Engine) -> Any:
    """For each row of the pattern, the sum of the values that it names."""
    ones = filled(domain, len(groups.indices), 1, 1, one=True)
    flat = values.reshape(len(values), 1, values[:1].size)
    sums = sparse_product(groups, ones, flat, domain, engine)
    return sums.reshape(len(sums), *values.shape[1:])


@dataclass(frozen=True, eq=False)
class Compressed:
    """Its blocks are in row-major order. No two have one place, and none is zero."""

    domain: Domain
    shape: Pair
    """In elements. `rows` and `columns` count blocks."""
    rows: np.ndarray
    columns: np.ndarray
    blocks: np.ndarray

    @classmethod
    def of(
        cls, domain: Domain, shape: Pair, rows: Any, columns: Any, blocks: Any, engine: Engine
    ) -> Compressed:
        """From blocks in range and in any order, which are summed where they have one place."""
        keys, order, pointers = grouped(rows << _bits(shape) | columns)
        if len(keys) == len(order):
            return cls._at(domain, shape, keys, blocks.take(order, 0))
        return cls._at(
            domain, shape, keys, summed(Pattern(order, pointers), blocks, domain, engine)
        )

    @classmethod
    def _at(cls, domain: Domain, shape: Pair, keys: np.ndarray, blocks: np.ndarray) -> Compressed:
        if not (stored := are_stored(domain, blocks)).all():
            keys, blocks = keys[stored], blocks.compress(stored, 0)
        return cls(domain, shape, keys >> _bits(shape), keys & (1 << _bits(shape)) - 1, blocks)

    @property
    def name(self) -> str:
        return "sparse" if self.block == (1, 1) else "blocked"

    @property
    def block(self) -> Pair:
        return self.blocks.shape[1], self.blocks.shape[2]

    @cached_property
    def pattern(self) -> Pattern:
        lengths = np.bincount(self.rows, minlength=self.shape[0] // self.block[0])
        return Pattern(self.columns, pointers_of(lengths))

    def kept(self, which: np.ndarray) -> Compressed:
        """With these blocks alone."""
        at = np.flatnonzero(which)
        return replace(self, rows=self.rows[at], columns=self.columns[at], blocks=self.blocks[at])

    def compressed(self, engine: Engine) -> Compressed:
        return self

    @cached_property
    def transposed(self) -> Compressed:
        order = grouped(self.columns)[1]
        blocks = np.ascontiguousarray(self.blocks.mT[order])
        shape = self.shape[1], self.shape[0]
        return Compressed(self.domain, shape, self.columns[order], self.rows[order], blocks)

    def scaled(self, factor: np.ndarray, engine: Engine) -> Compressed:
        keys = self.rows << _bits(self.shape) | self.columns
        return self._at(
            self.domain, self.shape, keys, scaled(factor, self.blocks, self.domain, engine)
        )

    def apply(self, x: Any, engine: Engine) -> Any:
        if isinstance(x, Tensor):
            return sparse_matmul(x._builder.constant(self.blocks, self.domain), *self.pattern, x)
        right = x.reshape(len(x) // self.block[1], self.block[1], x.shape[1])
        result = sparse_product(self.pattern, self.blocks, right, self.domain, engine)
        return result.reshape(self.shape[0], x.shape[1])

    def dense(self) -> np.ndarray:
        (m, n), (r, c) = self.shape, self.block
        whole = filled(self.domain, m, n)
        whole.reshape(m // r, r, n // c, c)[self.rows, :, self.columns] = self.blocks
        return whole

    def in_blocks(self, block: Pair = (1, 1)) -> Compressed:
        """Their shape must divide its own."""
        if block == self.block:
            return self
        (r, c), (i, j), bits = self.block, np.indices(self.block), _bits(self.shape)
        rows, down = np.divmod((self.rows[:, None, None] * r + i).ravel(), block[0])
        columns, across = np.divmod((self.columns[:, None, None] * c + j).ravel(), block[1])
        keys, order, pointers = grouped(rows << bits | columns)
        blocks = filled(self.domain, len(keys), *block)
        owners = np.repeat(np.arange(len(keys)), np.diff(pointers))
        blocks[owners, down[order], across[order]] = self.blocks.ravel()[order]
        return self._at(self.domain, self.shape, keys, blocks)

    def same(self, other: Compressed) -> bool:
        a, b = (self, other) if self.block == other.block else (self.in_blocks(), other.in_blocks())
        fields = ("shape", "rows", "columns", "blocks")
        return all(np.array_equal(getattr(a, name), getattr(b, name)) for name in fields)

    def times(self, other: Compressed, engine: Engine) -> Compressed:
        """The terms of each entry are one row of a sparse product, whose x is `other`'s blocks."""
        if self.block[1] != other.block[0]:
            return self.in_blocks().times(other.in_blocks(), engine)
        shape, ends = (self.shape[0], other.shape[1]), self.pattern.pointers
        starts = other.pattern.pointers[self.columns]
        lengths = other.pattern.pointers[self.columns + 1] - starts
        batches = pointers_of(lengths)[ends] // _TERMS_AT_ONCE
        cuts = [0, *ends[:-1][batches[1:] != batches[:-1]].tolist(), len(lengths)]

        def batch(part: slice) -> Compressed:
            left = np.repeat(np.arange(part.start, part.stop), lengths[part])
            right = runs(starts[part], lengths[part])
            keys = self.rows[left] << _bits(shape) | other.columns[right]
            keys, order, pointers = grouped(keys)
            factors, named = self.blocks.take(left[order], 0), right[order]
            pattern = Pattern(np.arange(len(named)), pointers)
            sums = sparse_product(
                pattern, factors, other.blocks.take(named, 0), self.domain, engine
            )
            return self._at(self.domain, shape, keys, sums)

        return Compressed(self.domain, shape, *_joined([batch(slice(*c)) for c in pairwise(cuts)]))


def _bits(shape: Pair) -> int:
    """A place is one integer, with its column in this many low bits."""
    return shape[1].bit_length()


def _joined(parts: Sequence[Compressed]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, columns, blocks = zip(*((p.rows, p.columns, p.blocks) for p in parts), strict=True)
    return np.concatenate(rows), np.concatenate(columns), np.concatenate(blocks)


def total(terms: Sequence[Compressed], engine: Engine) -> Compressed:
    if len({term.block for term in terms}) > 1:
        terms = [term.in_blocks() for term in terms]
    return Compressed.of(terms[0].domain, terms[0].shape, *_joined(terms), engine)


def scaled(factor: np.ndarray, values: np.ndarray, domain: Domain, engine: Engine) -> Any:
    single, flat = Pattern(np.arange(1), np.arange(2)), values.reshape(1, 1, -1)
    found = sparse_product(single, factor.reshape(1, 1, 1), flat, domain, engine)
    return found.reshape(values.shape)
