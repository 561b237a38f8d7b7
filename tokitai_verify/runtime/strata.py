"""A p-adic product with only the work that a certificate leaves, over products that are proved."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.admission import Admitted
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import PadicDomain
from tokitai_verify.checker.strata import Doubts, Strata, require
from tokitai_verify.graph.precision import LayeredMatMul
from tokitai_verify.runtime.executable import Call, Executable
from tokitai_verify.runtime.guards import Guards
from tokitai_verify.runtime.tasks import Driver

_REMEMBERED_SHAPES = 256
Multiply = Callable[[np.ndarray, np.ndarray, Domain], np.ndarray]
Propose = Callable[[np.ndarray, np.ndarray, tuple[Strata, Doubts] | None], Strata]
_ELEMENTS = 2**15
"""Worked on at once, so that NumPy's temporaries stay in cache."""


class _Run(NamedTuple):
    """Neighbouring tiles of an axis that lose the same digits: their place, and that in a block."""

    whole: slice
    own: slice
    digits: int


def _runs(tiles: np.ndarray, taken: Any, tile: int, length: int) -> list[_Run]:
    pairs = enumerate(zip(tiles.tolist(), (tiles * 0 + taken).tolist(), strict=True))
    found, held = list[_Run](), 0
    for (_, digits), run in groupby(pairs, lambda each: (each[1][0] - each[0], each[1][1])):
        own = [number for _, (number, _) in run]
        start, stop = own[0] * tile, min((own[-1] + 1) * tile, length)
        found.append(_Run(slice(start, stop), slice(held, held := held + stop - start), digits))
    return found


def _bands(x: np.ndarray) -> list[slice]:
    step = max(1, _ELEMENTS // x.shape[1])
    return [slice(start, start + step) for start in range(0, len(x), step)]


def _factor(
    x: np.ndarray, rows: list[_Run], columns: list[_Run], domain: PadicDomain, shift: int
) -> np.ndarray:
    """These runs of a matrix, each over its power of p, to `shift` fewer digits."""
    if not shift and len(rows) == len(columns) == 1:
        return x[rows[0].whole, columns[0].whole]
    ring = domain.ring(shift)
    block = np.empty((rows[-1].own.stop, columns[-1].own.stop), ring.dtype)
    for down, across in product(rows, columns):
        source, target = x[down.whole, across.whole], block[down.own, across.own]
        digits = down.digits + across.digits
        if 0 < digits == shift and domain.prime > 2 and x.dtype != np.object_:
            # An exact quotient that fits the ring's words follows from the dividend's last word.
            target[...] = source
            target *= pow(domain.prime, -digits, 256**block.itemsize)
            continue
        for band in _bands(source):
            part = source[band] // domain.prime**digits if digits else source[band]
            if digits < shift:
                multiple = part // ring.modulus
                multiple *= ring.modulus
                part = np.subtract(part, multiple, out=multiple)
            target[band] = part
    return block


def _place(
    total: np.ndarray, part: np.ndarray, domain: PadicDomain, shift: int, adds: bool
) -> None:
    scale, modulus = domain.prime**shift, domain.prime**domain.digits
    if not adds:
        np.multiply(part, scale, out=total, dtype=total.dtype)
        return
    for rows in _bands(total):
        lift = np.multiply(part[rows], scale, dtype=total.dtype)
        # Where the sum reaches the modulus, `total + (lift - modulus)` is right even if it wraps.
        if total.dtype == np.object_ or modulus < 256**total.itemsize:
            lift -= np.multiply(total[rows] >= modulus - lift, modulus, dtype=total.dtype)
        total[rows] += lift


def _fill(out: np.ndarray, strata: Strata, a: np.ndarray, b: np.ndarray, times: Multiply) -> None:
    domain, tile, (m, k, n) = strata.domain, strata.tile, strata.shape
    downs = [_runs(np.flatnonzero(strata.rows == n), 0, tile, m) for n in range(len(strata.shifts))]
    levels = len(np.unique(strata.shifts))
    for column in range(strata.shifts.shape[2]):
        columns = _runs(np.flatnonzero(strata.columns == column), 0, tile, n)

        @lru_cache(levels + 1)
        def right(shift: int, tiles: bytes, taken: bytes, columns: Any = columns) -> np.ndarray:
            inner = _runs(np.frombuffer(tiles, np.int64), np.frombuffer(taken, np.int64), tile, k)
            return _factor(b, inner, columns, domain, shift)

        for row, rows in enumerate(downs):
            pieces = [(out[i.whole, j.whole], (i.own, j.own)) for i, j in product(rows, columns)]
            if not (layers := strata.of_block(row, column)):
                for total, _ in pieces:
                    total[...] = 0
            for number, (shift, tiles, from_left, from_right) in enumerate(layers):
                left = _factor(a, rows, _runs(tiles, from_left, tile, k), domain, shift)
                other = right(shift, tiles.tobytes(), from_right.tobytes())
                part = times(left, other, domain.ring(shift))
                for total, own in pieces:
                    _place(total, part[own], domain, shift, number > 0)


def in_parts(whole: Executable, parts: Mapping[str, Admitted]) -> Callable[..., np.ndarray]:
    """A `Multiply` that also takes the threads, through a plan's own compiled kernels."""
    guarded = {}
    for name, part in parts.items():
        guarded[name] = Guards(part.model.graph), (executable := Executable(part, whole.isa))
        executable.functions = whole.functions

    @lru_cache(_REMEMBERED_SHAPES)
    def prepared(ring: str, threads: int, *shapes: tuple[int, ...]) -> Call:
        guards, executable = guarded[ring]
        return executable.at_sizes(guards.sizes(shapes), threads)

    def times(a: np.ndarray, b: np.ndarray, ring: Domain, threads: int) -> np.ndarray:
        arrays = guarded[ring.name][0].arrays({"a": a, "b": b})
        return np.asarray(prepared(ring.name, threads, a.shape, b.shape)(arrays)["product"])

    return times


def driver(
    op: LayeredMatMul, domain: Domain, propose: Propose, times: Callable[..., np.ndarray]
) -> Driver:
    def run(operands: Sequence[np.ndarray], out: np.ndarray, threads: int) -> None:
        (a, b), threaded = operands, partial(times, threads=threads)
        a, b = a.mT if op.transpose_a else a, b.mT if op.transpose_b else b
        if math.prod(b.shape[:-2]) == 1:
            # One right operand serves all rows, so its digits are taken once.
            a, b, out = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (a, b, out))
        a, b = (np.broadcast_to(x, (*out.shape[:-2], *x.shape[-2:])) for x in (a, b))
        for at in np.ndindex(out.shape[:-2]):
            layered_product(a[at], b[at], out[at], domain, propose, threaded)

    return run


def layered_product(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, domain: Domain, propose: Propose, times: Multiply
) -> Strata:
    """Fills `out`. If the check doubts the first certificate, a second may mend those tiles."""
    strata = first = propose(a, b, None)
    if any(doubts := first.doubted(a, b)):
        (strata := propose(a, b, (first, doubts))).check_tiles(a, b, first.without(doubts))
    require(strata.domain == domain, "it is for another domain")
    _fill(out, strata, a, b, times)
    return strata
