"""A p-adic product with only the work that a certificate leaves, over products that are proved."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from tokitai_verify.admission import Admitted
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.checker.strata import Strata
from tokitai_verify.errors import RefutedError
from tokitai_verify.graph.precision import LayeredMatMul
from tokitai_verify.runtime.executable import Call, Executable
from tokitai_verify.runtime.guards import Guards
from tokitai_verify.runtime.tasks import Driver

_REMEMBERED_SHAPES = 256
Multiply = Callable[[np.ndarray, np.ndarray, Domain], np.ndarray]
Propose = Callable[[np.ndarray, np.ndarray, bool], Strata]
"""It is told whether to look at every entry, or may go by samples."""


def _places(groups: np.ndarray, group: int, tile: int, length: int) -> Any:
    """A slice where the tiles are neighbours, since that copies nothing."""
    tiles = np.flatnonzero(groups == group)
    if tiles[-1] - tiles[0] == len(tiles) - 1:
        return slice(tiles[0] * tile, (tiles[-1] + 1) * tile)
    return np.flatnonzero(np.repeat(groups == group, tile)[:length])


def _gathered(
    strata: Strata, x: np.ndarray, axis: int, tiles: np.ndarray, taken: np.ndarray, shift: int
) -> np.ndarray:
    """These tiles along an axis, each over its power of p, to `shift` fewer digits."""
    if not shift and len(tiles) == len(strata.right):
        return x
    p, ring, parts = strata.domain.prime, strata.domain.ring(shift), []
    # Neighbours that lose the same digits are taken in one piece.
    for (_, digits), run in groupby(
        enumerate(tiles.tolist()), lambda n: (n[1] - n[0], int(taken[n[0]]))
    ):
        own = [k for _, k in run]
        part = x[
            (slice(None),) * axis + (slice(own[0] * strata.tile, (own[-1] + 1) * strata.tile),)
        ]
        part = part // p**digits if digits else part
        if digits < shift:
            multiple = part // ring.modulus
            multiple *= ring.modulus
            part = np.subtract(part, multiple, out=multiple)
        parts.append(part)
    return np.concatenate(parts, axis, dtype=ring.dtype, casting="unsafe")


def _add_into(total: np.ndarray, part: np.ndarray, modulus: int) -> None:
    """`total + part - modulus` is right where the sum reaches the modulus, even if it wraps."""
    if total.dtype == np.object_ or modulus < 256**total.itemsize:
        np.subtract(part, modulus, out=part, where=total >= modulus - part)
    total += part


def _fill(out: np.ndarray, strata: Strata, a: np.ndarray, b: np.ndarray, times: Multiply) -> None:
    strata.check_tiles(a, b)
    domain, (m, _, n), (down, _, across) = strata.domain, strata.shape, strata.shifts.shape
    for column in range(across):
        columns, rights = _places(strata.columns, column, strata.tile, n), dict[Any, np.ndarray]()
        factor = b[:, columns]
        for row in range(down):
            rows = _places(strata.rows, row, strata.tile, m)
            in_place, left = isinstance(rows, slice) and isinstance(columns, slice), a[rows]
            shape = (len(left), factor.shape[1])
            total = out[rows, columns] if in_place else np.empty(shape, out.dtype)
            if not (layers := strata.of_block(row, column)):
                total[...] = 0
            for number, (shift, tiles, from_left, from_right) in enumerate(layers):
                if (key := (shift, tiles.tobytes(), from_right.tobytes())) not in rights:
                    rights = dict([*rights.items()][-len(layers) - 2 :])
                    rights[key] = _gathered(strata, factor, 0, tiles, from_right, shift)
                own = _gathered(strata, left, 1, tiles, from_left, shift)
                part = times(own, rights[key], domain.ring(shift))
                room = np.empty_like(total) if number else total
                np.multiply(part, domain.prime**shift, out=room, dtype=out.dtype)
                if number:
                    _add_into(total, room, domain.prime**domain.digits)
            if not in_place:
                crossed = not isinstance(rows, slice) and not isinstance(columns, slice)
                out[rows[:, None] if crossed else rows, columns] = total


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


def driver(op: LayeredMatMul, propose: Propose, times: Callable[..., np.ndarray]) -> Driver:
    def run(operands: Sequence[np.ndarray], out: np.ndarray, threads: int) -> None:
        (a, b), threaded = operands, partial(times, threads=threads)
        a, b = a.mT if op.transpose_a else a, b.mT if op.transpose_b else b
        if math.prod(b.shape[:-2]) == 1:
            # One right operand serves all rows, so its digits are taken once.
            a, b, out = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (a, b, out))
        a, b = (np.broadcast_to(x, (*out.shape[:-2], *x.shape[-2:])) for x in (a, b))
        for at in np.ndindex(out.shape[:-2]):
            layered_product(a[at], b[at], out[at], propose, threaded)

    return run


def layered_product(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, propose: Propose, times: Multiply
) -> Strata:
    """Fills `out`. Valuations from samples are tried first, and the check says if they will do."""
    with suppress(RefutedError):
        _fill(out, strata := propose(a, b, False), a, b, times)
        return strata
    _fill(out, strata := propose(a, b, True), a, b, times)
    return strata
