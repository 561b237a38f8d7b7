"""Sparse elimination over a finite field. Untrusted: `certificate` checks what it returns.

Each pivot lies in a shortest row or column, and meets a short one, so that little fills in
(Markowitz). Its column stays as it is, and its row is divided by it. Once the rest is dense enough,
the dense driver takes over. Primes below 2^64 are done by `elimination.c`.
"""

import ctypes
import heapq
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.algebra.exact import Extension
from tokitai_verify.errors import InputError
from tokitai_verify.exact.elimination import Elimination
from tokitai_verify.exact.rings import Ring
from tokitai_verify.runtime import toolchain
from tokitai_verify.sparse.certificate import Certificate, Entries, Pivots, split
from tokitai_verify.sparse.compressed import Compressed, others

MAX_FILL = 2**25
"""In C. An entry takes Python eight times the memory."""
_DENSE = 512, 256, 2**28
"""The rest is dense once a pivot makes `least + area / share` updates, if its area is not vast."""


@cache
def _library() -> ctypes.CDLL:
    library = toolchain.load(Path(__file__).with_suffix(".c").read_text(), ("-std=gnu11", "-O2"))
    state, word = ctypes.POINTER(ctypes.c_int64), ctypes.c_uint64
    library.tokitai_open.argtypes = [word, word, word, word, word, ctypes.c_void_p]
    library.tokitai_open.restype = state
    library.tokitai_eliminate.argtypes = [state, word, word, word]
    return library


def _no_room(a: Compressed, limit: int = MAX_FILL) -> InputError:
    return InputError(
        f"eliminating this {a.shape[0]} by {a.shape[1]} matrix fills in past the limit of {limit} "
        "entries, or past the memory"
    )


def _addresses(vectors: Any) -> Any:
    return (ctypes.c_void_p * len(vectors))(*(vector.ctypes.data for vector in vectors))


def _in_c(a: Compressed, p: int) -> Certificate:
    library, given = _library(), (a.rows, a.columns, a.blocks.ravel())
    arrays = [np.ascontiguousarray(vector, np.uint64) for vector in given]
    if not (state := library.tokitai_open(*a.shape, p, MAX_FILL, len(a.rows), _addresses(arrays))):
        raise _no_room(a)
    try:
        while (status := library.tokitai_eliminate(state, *_DENSE)) > 0:
            pass
        if status:
            raise _no_room(a)
        pivots, entries = np.empty((2, state[1]), np.int64), np.empty((3, state[0]), np.int64)
        count = library.tokitai_read(state, _addresses(pivots), _addresses(entries))
    finally:
        library.tokitai_close(state)
    rows, columns, values = entries[:, :count]
    values = values.view(np.uint64).astype(a.domain.dtype)
    return Certificate(Pivots(*pivots), Entries(rows, columns, values))


def _in_python(a: Compressed, ring: Ring) -> Certificate:
    """Column j is the line `~j`. Each line maps the lines that cross it to their entry."""
    lines, done, pivots = defaultdict[int, dict[int, Any]](dict), list[Any](), list[Any]()
    for i, j, value in zip(
        *(x.tolist() for x in (a.rows, ~a.columns, a.blocks.ravel())), strict=True
    ):
        lines[i][j] = lines[j][i] = value
    heapq.heapify(queue := [(len(line), number) for number, line in lines.items()])
    live = [sum(number >= 0 for number in lines), sum(number < 0 for number in lines)]
    (least, share, most), size = _DENSE, len(a.rows)
    while queue:
        count, number = heapq.heappop(queue)
        if len(lines.get(number, ())) != count:
            continue
        j, i = sorted((number, min(lines[number], key=lambda other: len(lines[other]))))
        cost, area = (len(lines[i]) - 1) * (len(lines[j]) - 1), live[0] * live[1]
        if area <= most and cost > least + area // share:
            break
        if size > MAX_FILL // 8:
            raise _no_room(a, MAX_FILL // 8)
        row, column = lines.pop(i), lines.pop(j)
        done += [(k, j, value) for k, value in column.items()]
        scale = ring.inverse(row.pop(j))
        del column[i]
        for k, value in row.items():
            done.append((i, k, right := ring.times(value, scale)))
            for n, left in column.items():
                size += k not in lines[n]
                if new := ring.minus(lines[n].get(k, 0), ring.times(left, right)):
                    lines[n][k] = lines[k][n] = new
                else:
                    del lines[n][k], lines[k][n]
        for other in (*row, *column):
            del lines[other][i if other < 0 else j]
            if lines[other]:
                heapq.heappush(queue, (len(lines[other]), other))
            else:
                live[other < 0] -= 1
        pivots.append((i, j, scale))
        live = [live[0] - 1, live[1] - 1]
    done += [(i, j, value) for i, line in lines.items() if i >= 0 for j, value in line.items()]
    order, factors = entries_of(ring, pivots), entries_of(ring, done)
    return Certificate(
        Pivots(order.rows, ~order.columns), factors._replace(columns=~factors.columns)
    )


def entries_of(ring: Ring, triples: list[Any]) -> Entries:
    rows, columns, values = np.array(triples, object).reshape(-1, 3).T
    return Entries(rows.astype(np.int64), columns.astype(np.int64), values.astype(ring.dtype))


def eliminated(ring: Ring, a: Compressed) -> Certificate:
    domain = ring.domain
    p = domain.ring.p if isinstance(domain, Extension) else domain.modulus
    # Entries that lie in the prime field stay in it.
    small = p and p < 2**64 and a.blocks.max(initial=0) < p
    found = _in_c(a, p) if p and small else _in_python(a, ring)
    lines = zip(found.factors[:2], a.shape, found.pivots, strict=True)
    if not np.logical_and(*(others(n, taken)[at] for at, n, taken in lines)).any():
        return found
    return replace(found, rest=Elimination(ring, split(ring, a.shape, found).rest).factors)
