"""Kernel bases from sparse factors. Untrusted: `certificate` checks what it returns.

Over the rationals the factors are those modulo a prime, and a basis is lifted a digit at a time
(Dixon), until the smallest fractions with its digits solve the equations.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import each, in_domain
from tokitai_verify.exact.elements import filled
from tokitai_verify.exact.elimination import Elimination
from tokitai_verify.exact.rational import centred, denominator
from tokitai_verify.exact.rings import Ring
from tokitai_verify.sparse.certificate import Certificate, Entries, Pivots, modulo, split
from tokitai_verify.sparse.compressed import Compressed, pointers_of, total
from tokitai_verify.sparse.elimination import entries_of

Row = dict[int, Any]


class Solver:
    """For the square of a's pivots, or with `left` for its transpose."""

    def __init__(self, ring: Ring, a: Compressed, given: Certificate, left: bool) -> None:
        turn = -1 if left else 1
        (rows, columns), values = given.factors[:2][::turn], given.factors.values
        self.ring, self.left, self.sparse = ring, left, Pivots(*given.pivots[::turn])
        order, ends = np.argsort(columns), np.bincount(columns, minlength=a.shape[not left])
        self.ends, self.rows, self.values = (
            x.tolist() for x in (pointers_of(ends), rows[order], values[order])
        )
        self.dense = Pivots(rows[:0], rows[:0])
        if rest := given.rest:
            parts = split(ring, a.shape, given)
            i, j = rest.rows[: rest.rank], rest.columns[: rest.rank]
            self.dense = Pivots(*(parts.within.rows[i], parts.within.columns[j])[::turn])
            square = parts.rest[np.ix_(i, j)]
            self.square = Elimination(ring, square.T if left else square)

    def _column(self, j: int) -> dict[int, Any]:
        part = slice(self.ends[j], self.ends[j + 1])
        return dict(zip(self.rows[part], self.values[part], strict=True))

    def _over(self, row: Row, pivot: Any) -> Row:
        scale = self.ring.inverse(pivot)
        return {n: self.ring.times(value, scale) for n, value in row.items() if value}

    def _take(self, row: Row, column: dict[int, Any], rows: dict[int, Row]) -> None:
        minus, times = self.ring.minus, self.ring.times
        for i, factor in column.items():
            target = rows[i]
            for n, value in row.items():
                target[n] = minus(target.get(n, 0), times(factor, value))

    def _of_dense(self, b: dict[int, Row]) -> dict[int, Row]:
        rows = [b.get(i, {}) for i in self.dense.rows.tolist()]
        if not (used := [*{n for row in rows for n in row}]):
            return {}
        given = np.array([[row.get(n, 0) for n in used] for row in rows], self.ring.dtype)
        found = zip(self.dense.columns.tolist(), self.square.solve(given).tolist(), strict=True)
        return {j: {n: x for n, x in zip(used, row, strict=True) if x} for j, row in found}

    def __call__(self, right: Compressed) -> Entries:
        """The x on the pivots' columns that gives `right` on their rows."""
        b, y = defaultdict[int, Row](dict), defaultdict[int, Row](dict)
        given = (right.rows, right.columns, right.blocks.ravel())
        for i, n, value in zip(*(x.tolist() for x in given), strict=True):
            b[i][n] = value
        pivots = [*zip(*(lines.tolist() for lines in self.sparse), strict=True)]
        steps = {i: step for step, (i, _) in enumerate(pivots)}
        for step, (i, j) in enumerate(pivots):
            if i in b:
                column = self._column(j)
                y[i] = self._over(b.pop(i), 1 if self.left else column[i])
                later = {k: x for k, x in column.items() if steps.get(k, len(pivots)) > step}
                self._take(y[i], later, b)
        for j, row in (x := self._of_dense(b)).items():
            self._take(row, {k: x for k, x in self._column(j).items() if k in steps}, y)
        for step, (i, j) in reversed([*enumerate(pivots)]):
            if i in y:
                column = self._column(j)
                x[j] = self._over(y.pop(i), column[i] if self.left else 1)
                self._take(x[j], {k: x for k, x in column.items() if steps.get(k, step) < step}, y)
        return entries_of(self.ring, [(j, *entry) for j, row in x.items() for entry in row.items()])


def _minus_columns(ring: Ring, a: Compressed, free: np.ndarray) -> Compressed:
    kept = a.kept(np.isin(a.columns, free))
    negated = ring.subtract(ring.zeros(*kept.blocks.shape), kept.blocks)
    shape, columns = (a.shape[0], len(free)), np.searchsorted(free, kept.columns)
    return Compressed(a.domain, shape, kept.rows, columns, negated)


def _with_ones(ring: Ring, tied: Entries, free: np.ndarray) -> Entries:
    ones = (free, np.arange(len(free)), filled(ring.domain, len(free), one=True))
    return Entries(*map(np.append, tied, ones))


def kernel(ring: Ring, a: Compressed, solve: Solver, free: np.ndarray) -> Entries:
    """For each free column, the x with `a @ x = 0` that is one there and zero on the others."""
    right = _minus_columns(ring, a, free)
    if solve.ring is ring:
        return _with_ones(ring, solve(right), free)
    pivots = np.append(solve.sparse.rows, solve.dense.rows)
    a, right = (x.kept(np.isin(x.rows, pivots)) for x in (a, right))
    return _with_ones(ring, _lifted(ring, a, right, solve), free)


def _mapped(function: Callable[[Any], Any], a: Compressed) -> Compressed:
    return replace(a, blocks=each(function, a.blocks))


def _lifted(ring: Ring, a: Compressed, right: Compressed, solve: Solver) -> Entries:
    p, engine, shape = solve.ring.domain.modulus or 0, ring.engine, (a.shape[1], right.shape[1])
    left, digits = right, list[Compressed]()
    while True:
        rows, columns, values = solve(modulo(left, solve.ring))
        blocks = in_domain(values, ring.domain, "a digit").reshape(-1, 1, 1)
        digit = Compressed.of(ring.domain, shape, rows, columns, blocks, engine)
        digits.append(_mapped(partial(operator.mul, p ** len(digits)), digit))
        if len(digits).bit_count() == 1:
            whole = _mapped(int, total(digits, engine))
            found = _mapped(cache(partial(_smallest, modulus=p ** len(digits))), whole)
            if a.times(found, engine).same(right):
                return Entries(found.rows, found.columns, found.blocks.ravel())
        taken = _mapped(operator.neg, a.times(digit, engine))
        left = _mapped(lambda x: x / p, total([left, taken], engine))


def _smallest(x: int, modulus: int) -> Fraction:
    below = denominator(x, modulus)
    return Fraction(centred(x * below, modulus), below)
