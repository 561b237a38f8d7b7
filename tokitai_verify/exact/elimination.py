"""Blocked elimination on units. Untrusted: callers check what it returns with a certificate.

The columns are halved until a panel is narrow. A panel's pivots are found among a few rows, in
NumPy. Everything else is a matrix product.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tokitai_verify.exact.certificates import Factors
from tokitai_verify.exact.rings import Ring

_SPARE_ROWS = 8
Solver = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Block:
    """The pivots among some rows of a panel, their factors, and the inverse of their square."""

    rows: np.ndarray
    columns: list[int]
    lower: np.ndarray
    upper: np.ndarray
    inverse: np.ndarray


def _gauss_jordan(ring: Ring, panel: np.ndarray, rows: np.ndarray) -> _Block:
    width, rows, columns = panel.shape[1], rows.copy(), list[int]()
    work = np.hstack([panel[rows], ring.zeros(len(rows), width)])
    lower, upper = ring.zeros(len(rows), width), ring.zeros(width, width)
    one, scales = ring.identity(1, 1)[0, 0], ring.zeros(width)
    for column in range(width):
        r = len(columns)
        if not ring.are_units(work[r : r + 1, column]).any():
            if not (units := np.flatnonzero(ring.are_units(work[r:, column]))).size:
                continue
            for x in (work, lower, rows):
                x[[r, r + units[0]]] = x[[r + units[0], r]]
        upper[r], work[r, width + r] = work[r, :width], one
        # To the left of this pivot all is done, and to the right of its own one all is zero.
        live = work[:, column : width + r + 1]
        scale = np.array([ring.inverse(work.item(r, column))], ring.dtype)
        pivot = ring.multiply(live[r], scale)
        lower[r:, r], scales[r] = live[r:, 0], scale[0]
        live[:] = ring.subtract(live, ring.multiply(live[:, :1], pivot))
        live[r] = pivot
        columns.append(column)
    r = len(columns)
    lower = ring.multiply(lower[:r, :r], scales[:r]) if r else lower[:0, :0]
    return _Block(rows[:r], columns, lower, upper[:r], work[:r, width : width + r])


class Elimination:
    def __init__(self, ring: Ring, a: np.ndarray) -> None:
        self.ring, self.a, self.work = ring, a, a.copy()
        self.lower, self.rows = ring.zeros(len(a), min(a.shape)), np.arange(len(a))
        self.pivots: list[int] = []
        self.inverses: dict[int, np.ndarray] = {}
        """For each panel's first pivot, the inverse of the panel's block of `upper`."""
        self.width = 32 if ring.domain.size and ring.domain.size <= 2**32 else 8
        self.forward = self._columns(0, a.shape[1])
        self.factors = self._factors()

    def _columns(self, start: int, stop: int) -> Solver:
        """Eliminate in these columns. Returns the inverse of their block of `lower`, as a map."""
        ring, top = self.ring, len(self.pivots)
        if top == len(self.a):
            return lambda b: b
        if stop - start <= self.width:
            return self._panel(start, stop)
        middle = start + -(-(stop - start) // (2 * self.width)) * self.width
        first, row = self._columns(start, middle), len(self.pivots)
        right = self.work[:, middle:stop]
        right[top:row] = solved = first(right[top:row])
        right[row:] = ring.subtract(right[row:], ring.matmul(self.lower[row:, top:row], solved))
        second, end = self._columns(middle, stop), len(self.pivots)

        def solve(b: np.ndarray) -> np.ndarray:
            head = first(b[: row - top])
            taken = ring.matmul(self.lower[row:end, top:row], head)
            return np.vstack([head, second(ring.subtract(b[row - top :], taken))])

        return solve

    def _panel(self, start: int, stop: int) -> Solver:
        ring, top, tried = self.ring, len(self.pivots), -1
        panel = self.work[top:, start:stop]
        rows = np.arange(min(len(panel), self.width + _SPARE_ROWS))
        while True:
            block = _gauss_jordan(ring, panel, rows)
            backward, rank = ring.matmul(block.inverse, block.lower), len(block.columns)
            lower = ring.matmul(panel[:, block.columns], backward)
            if rank == min(panel.shape) or rank <= tried:
                break
            left = ring.subtract(panel, ring.matmul(lower, block.upper))
            if not (hopeful := np.flatnonzero(ring.are_units(left).any(1))).size:
                break
            rows, tried = (
                np.concatenate([block.rows, hopeful[:: -(-len(hopeful) // (2 * self.width))]]),
                rank,
            )
        self.lower[top:, top : top + rank] = lower
        sources = np.concatenate([block.rows, np.setdiff1d(np.arange(rank), block.rows)])
        targets = np.concatenate([np.arange(rank), block.rows[block.rows >= rank]])
        moved = sources != targets
        for x in (self.work, self.lower, self.rows):
            x[top + targets[moved]] = x[top + sources[moved]]
        panel[:rank], panel[rank:] = block.upper, ring.zeros(1, 1)
        self.pivots += [start + column for column in block.columns]
        if rank:
            self.inverses[top] = backward
        forward = ring.matmul(block.upper[:, block.columns], block.inverse)
        return lambda b: ring.matmul(forward, b)

    def _factors(self) -> Factors:
        ring, r = self.ring, len(self.pivots)
        others = np.setdiff1d(np.arange(self.a.shape[1]), self.pivots)
        columns, lower = np.concatenate([np.array(self.pivots, int), others]), self.lower[:, :r]
        upper, rest = self.work[:r].take(columns, 1), ring.zeros(len(self.a) - r, len(others))
        if not ring.domain.is_field:
            # A column that had no unit was left behind, and has missed the later pivots.
            skipped = self.a[:, others][self.rows]
            upper[:, r:] = self.forward(skipped[:r])
            rest = ring.subtract(skipped[r:], ring.matmul(lower[r:], upper[:, r:]))
        return Factors(self.rows, columns, lower, upper, rest)

    def backward(self, b: np.ndarray, tops: list[int] | None = None) -> np.ndarray:
        """The inverse of the square of `upper`, times b. `tops` are the panels that b spans."""
        ring, tops = self.ring, [*self.inverses] if tops is None else tops
        if len(tops) < 2:
            return ring.matmul(self.inverses[tops[0]], b) if tops else b
        half = len(tops) // 2
        top, row = tops[0], tops[half]
        tail = self.backward(b[row - top :], tops[half:])
        taken = ring.matmul(self.factors.upper[top:row, row : row + len(tail)], tail)
        return np.vstack([self.backward(ring.subtract(b[: row - top], taken), tops[:half]), tail])

    def solve(self, b: np.ndarray) -> np.ndarray:
        """An x that satisfies the pivots' rows of `a @ x = b`, and is zero in the other columns."""
        x = self.ring.zeros(self.a.shape[1], b.shape[1])
        x[self.pivots] = self.backward(self.forward(b[self.rows[: len(self.pivots)]]))
        return x
