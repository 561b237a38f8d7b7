"""The null space of a sparse matrix of floats, in doubles, to a tolerance."""

import heapq
from collections import defaultdict

import numpy as np

from tokitai_verify.eager import engine_for
from tokitai_verify.errors import InputError
from tokitai_verify.sparse.compressed import Compressed

MAX_UPDATES = 2**25
_ROUNDINGS = 32
_NEGLIGIBLE = 2**-10
"""Of the least pivot. What cancels down to this is dropped, so that rounding fills nothing in."""

_Row = dict[int, float]


class _Budget:
    left = MAX_UPDATES

    def spend(self, updates: int) -> None:
        self.left -= updates
        if self.left < 0:
            raise InputError("over floats, finding these sections passes the limit of 2^25 updates")


def _levelled(a: Compressed, tolerance: float, largest: float) -> np.ndarray:
    """Each entry over the largest of its row. A row of the largest map's rounding stays small."""
    values, sizes = a.blocks.ravel().astype(np.float64), np.zeros(a.shape[0])
    np.maximum.at(sizes, a.rows, np.abs(values))
    noise = _ROUNDINGS * (a.domain.rounding or (0.0,))[0]
    floor = largest * noise / max(tolerance, noise)
    return np.asarray(values / (np.maximum(sizes, floor)[a.rows] if floor else 1))


def _eliminated(
    a: Compressed, values: np.ndarray, least: float, budget: _Budget
) -> dict[int, _Row]:
    """For each tied column in turn, its value in terms of later ones. The shortest goes first."""
    rows, columns, tied = defaultdict[int, _Row](dict), defaultdict[int, set[int]](set), {}
    budget.spend(4 * len(a.rows))
    for i, j, value in zip(a.rows.tolist(), a.columns.tolist(), values.tolist(), strict=True):
        rows[i][j] = value
        columns[j].add(i)
    heapq.heapify(queue := [(len(column), j) for j, column in columns.items()])
    while queue:
        count, j = heapq.heappop(queue)
        if len(columns[j]) > count:
            heapq.heappush(queue, (len(columns[j]), j))
            continue
        column = {i: rows[i].pop(j) for i in columns.pop(j)}
        if not column or abs(column[i := max(column, key=lambda i: abs(column[i]))]) <= least:
            continue
        pivot = column.pop(i)
        tied[j] = {k: -value / pivot for k, value in rows.pop(i).items()}
        budget.spend(len(tied[j]) * len(column))
        for k, factor in tied[j].items():
            (others := columns[k]).remove(i)
            for n, value in column.items():
                if abs(new := rows[n].get(k, 0.0) + value * factor) > least * _NEGLIGIBLE:
                    rows[n][k] = new
                    others.add(n)
                elif rows[n].pop(k, None) is not None:
                    others.remove(n)
    return tied


def null_space(a: Compressed, tolerance: float, largest: float) -> Compressed:
    """The basis is the identity on the free columns. `largest` is of the entries behind `a`."""
    a, budget = a.in_blocks(), _Budget()
    tied = _eliminated(a, _levelled(a, tolerance, largest), tolerance, budget)
    free = [j for j in range(a.shape[1]) if j not in tied]
    known = {j: {n: 1.0} for n, j in enumerate(free)}
    for j, row in reversed(tied.items()):
        known[j] = sums = defaultdict[int, float](float)
        for k, factor in row.items():
            budget.spend(len(known[k]))
            for n, value in known[k].items():
                sums[n] += factor * value
    entries = [(j, n, value) for j, row in known.items() for n, value in row.items()]
    rows, columns, values = np.array(entries).reshape(-1, 3).T
    with np.errstate(over="ignore"):
        blocks = values.astype(a.domain.dtype).reshape(-1, 1, 1)
    if not np.isfinite(blocks).all():
        raise InputError(f"a section grows too large for {a.domain}; use tv.QQ")
    places = rows.astype(np.int64), columns.astype(np.int64)
    return Compressed.of(a.domain, (a.shape[1], len(free)), *places, blocks, engine_for())
