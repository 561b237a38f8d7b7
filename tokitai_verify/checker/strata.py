"""The certificate of a p-adic product that computes each term to the digits that it needs.

It is checked against the operands of each call. The formulas are those of `facts.LAYERED`.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.algebra.exact import PadicDomain
from tokitai_verify.algebra.expr import Var
from tokitai_verify.algebra.facts import may_shift, vanishes
from tokitai_verify.algebra.indices import OPERATORS
from tokitai_verify.errors import RefutedError

Doubts = tuple[list[tuple[int, int]], list[tuple[int, int]]]
"""Some tiles of either factor."""


@cache
def _written(formula: Any, count: int) -> Any:
    return formula(*(Var(str(n)) for n in range(count)))


def holds(formula: Any, *arrays: Any) -> Any:
    """A formula of the theorem, at every element of these arrays."""

    def value(node: Any) -> Any:
        if isinstance(node, Var):
            return arrays[int(node.name)]
        args = [value(arg) for arg in node.args]
        return reduce(np.logical_and, args) if node.op == "and" else OPERATORS[node.op](*args)

    return value(_written(formula, len(arrays)))


@lru_cache(64)
def divisibility(p: int, digits: int, dtype: np.dtype[Any]) -> tuple[np.ndarray, np.ndarray]:
    """For each v, a factor and a limit: p^v divides x if and only if `x * factor <= limit`.

    The product wraps. For an odd p it is the quotient, as the factor is the inverse of p^v.
    """
    word = 256**dtype.itemsize
    pairs = [
        (word // 2**v % word, 0) if p == 2 else (pow(p, -v, word), (word - 1) // p**v)
        for v in range(digits + 1)
    ]
    factors, limits = np.array(pairs, dtype).T
    return factors, limits


def overstated(
    x: np.ndarray, valuations: np.ndarray, tile: int, domain: PadicDomain
) -> list[tuple[int, int]]:
    """The tiles in which some entry has a lower valuation than is claimed."""
    wrong, room = [], np.empty_like(x[:tile])
    for i in np.flatnonzero(valuations.any(1)).tolist():
        band, claimed = x[i * tile : (i + 1) * tile], np.repeat(valuations[i], tile)[: x.shape[1]]
        if x.dtype == np.object_:
            failing = (band % domain.prime ** claimed.astype(object) != 0).any(0)
        else:
            factors, limits = divisibility(domain.prime, domain.digits, x.dtype)
            failing = (
                np.multiply(band, factors[claimed], out=room[: len(band)]).max(0) > limits[claimed]
            )
        wrong += [(i, j) for j in sorted({*(np.flatnonzero(failing) // tile).tolist()})]
    return wrong


def require(condition: object, problem: str) -> None:
    if not condition:
        raise RefutedError(f"the valuation certificate fails: {problem}")


def pooled(valuations: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The least of the rows in each group. The groups are numbered from 0, and none is empty."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.asarray(np.minimum.reduceat(valuations[order], starts))


class Stratum(NamedTuple):
    """The tiles of the inner axis that a block computes without their first `shift` digits."""

    shift: int
    tiles: np.ndarray
    from_left: np.ndarray
    from_right: np.ndarray
    """For each tile, the digits that are divided out of either factor."""


@dataclass(frozen=True, eq=False)
class Strata:
    domain: PadicDomain
    shape: tuple[int, int, int]
    """M, K and N."""
    tile: int
    left: np.ndarray
    right: np.ndarray
    """For each tile of `a`, and of `b`, a valuation that all its entries reach."""
    rows: np.ndarray
    columns: np.ndarray
    """For each tile of the output's axes, its group. A group of each is a block."""
    shifts: np.ndarray
    """By group of rows, inner tile and group of columns: the digits that are not computed."""

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        """As `shifts` is laid out: whether a tile is kept, and what its left factor loses."""
        left, right = pooled(self.left, self.rows)[:, :, None], pooled(self.right.T, self.columns).T
        kept, taken = (
            ~holds(vanishes, left, right, self.domain.digits),
            np.minimum(left, self.shifts),
        )
        allowed = holds(may_shift, left, right, taken, self.shifts - taken, self.shifts)
        wrong = np.argwhere(kept & ~allowed)[:1, ::2].ravel().tolist()
        require(not wrong, f"block {wrong} leaves out digits that are not zero")
        return kept, taken

    def vanishing(self, row: int, column: int) -> np.ndarray:
        """For each tile of the inner axis, whether a block leaves it out."""
        return np.asarray(~self._terms[0][row, :, column])

    def of_block(self, row: int, column: int) -> list[Stratum]:
        """The coarsest comes first."""
        kept, taken, shifts = (each[row, :, column] for each in (*self._terms, self.shifts))
        found = []
        for shift in sorted({*shifts[kept].tolist()}, reverse=True):
            (tiles,) = (kept & (shifts == shift)).nonzero()
            found.append(Stratum(shift, tiles, taken[tiles], shift - taken[tiles]))
        return found

    def doubted(self, a: np.ndarray, b: np.ndarray, known: "Strata | None" = None) -> Doubts:
        """The tiles whose valuations it overstates. Those of `known` have been seen to hold."""
        (m, k, n), digits = self.shape, self.domain.digits
        require((a.shape, b.shape) == ((m, k), (k, n)), "it is for other shapes")
        require(self.tile > 0, "its tiles are empty")
        rows, inner, columns = (-(-length // self.tile) for length in self.shape)
        down, across = (len(np.unique(groups)) for groups in (self.rows, self.columns))
        for table, shape, most in (
            (self.left, (rows, inner), digits),
            (self.right, (inner, columns), digits),
            (self.rows, (rows,), down - 1),
            (self.columns, (columns,), across - 1),
            (self.shifts, (down, inner, across), digits),
        ):
            fits = table.shape == shape and table.dtype == np.int64
            require(fits and ((table >= 0) & (table <= most)).all(), "it is malformed")
        left, right = self.left, self.right
        if known and (known.tile, known.domain) == (self.tile, self.domain):
            left, right = left * (left > known.left), right * (right > known.right)
        return (
            overstated(a, left, self.tile, self.domain),
            overstated(b, right, self.tile, self.domain),
        )

    def without(self, doubts: Doubts) -> "Strata":
        """With no claim on these tiles."""
        left, right = self.left.copy(), self.right.copy()
        for table, wrong in zip((left, right), doubts, strict=True):
            for at in wrong:
                table[at] = 0
        return replace(self, left=left, right=right)

    def check_tiles(self, a: np.ndarray, b: np.ndarray, known: "Strata | None" = None) -> None:
        for name, wrong in zip("ab", self.doubted(a, b, known), strict=True):
            require(not wrong, f"tiles {wrong[:3]} of {name} have a lower valuation than it says")
