"""Vectors run across one axis of the output. It keeps the order of sums.

for each block of the axis:
    partial[block] = init
    for each group of 8 terms:
        for each vector of the block:  partial[vector] = 8 steps, in a register
    out[block] = result
"""

from dataclasses import dataclass

from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Read,
    Var,
    minimum,
    select,
    substitute,
    walk,
    within,
)
from tokitai_verify.algebra.layers import Tiles
from tokitai_verify.kernel import ir
from tokitai_verify.producers.cost import INSTRUCTION, Cost
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.producers.schedules.blocking import Extents
from tokitai_verify.stages.ir import ACC, COUNTER, Scan, Stages

_GATHERED_VECTORS = 2
_vector, _block, _first, _held, _j = map(Var, ("vector", "block", "first", "held", "j"))
_group, _term, _whole = map(Var, ("group", "term", "whole"))


@dataclass(frozen=True)
class Streaming:
    group: int = 8
    """The terms that a vector takes while it is in a register."""
    block: int = 4096
    """Rows that are read in long runs keep the hardware's prefetcher ahead of the loop."""

    def __str__(self) -> str:
        return f"group {self.group}, block {self.block}"

    @property
    def knobs(self) -> tuple[object, ...]:
        return self.group, self.block

    def cost(self, sizes: Extents, lanes: int, size: int, each: float) -> Cost:
        """Of a product that takes `each` instructions for a vector of terms of `size` bytes."""
        rows, terms, columns, batch = sizes
        # With few columns, the vectors run down the rows instead.
        lines, along = (columns, rows) if columns < 4 else (rows, columns)
        vectors = lines * terms * -(-along // lanes)
        instructions = each + 1 + 2 / self.group + 12 * (columns < 4)
        restarts = lines * terms * -(-along // self.block)
        cells = lines * terms * along * (1 if terms * along * size > 2**19 else 0.25)
        return Cost((vectors * instructions + restarts * 8) * INSTRUCTION, cells * size) * batch


USUAL = Streaming()


class _Across:
    def __init__(self, stages: Stages, axis: int | None, lanes: int) -> None:
        self.stages, self.axis, self.nest = stages, axis, b.Nest(stages, [axis])
        self.lanes = 1 if axis is None else lanes
        self.tiling = None if axis is None else b.in_vectors(stages, axis, lanes)
        self.var = self.tiling.var.name if self.tiling else None
        self.size = self.tiling.size if self.tiling else ONE
        self.start, self.stop = (
            (self.tiling.start, self.tiling.stop) if self.tiling else (ZERO, ONE)
        )
        self.tile = self.tiling.tile if self.tiling else ZERO

    def loaded(self, root: Expr, whole: bool) -> Expr:
        return b.vectorised(root, self.var, _j, self.lanes if whole else self.size - _j)

    def store(self, value: Expr, whole: bool = False) -> ir.Store:
        if self.axis is None:
            return ir.Store(b.OUT, self.nest.index({}), value)
        index, count = (
            self.nest.index({self.axis: _j}),
            Const(self.lanes) if whole else self.size - _j,
        )
        return ir.Store(b.OUT, index, self.loaded(value, whole), self.lanes, self.axis, count)

    def pointwise(self) -> ir.Statement:
        body: ir.Statement = self.store(self.stages.result)
        if self.tiling:
            body = b.either(
                _j + self.lanes <= self.size, lambda whole: [self.store(self.stages.result, whole)]
            )
        body = b.let({_j: (self.start + _vector) * self.lanes}, body)
        return b.each(_vector, self.stop - self.start, {b.OUT: self.tile - self.start}, body)

    def holds(self, name: str, scan: Scan, origin: Expr, count: Expr, where: Expr) -> ir.Holds:
        position = origin + ir.cell(1)[0]
        params = tuple(position if name == self.var else Var(name) for name in scan.params)
        return ir.Holds(name, where, scan.after(params, count), position < self.size)

    def steps(self, group: int, count: Expr, whole: bool) -> ir.Statement:
        """A later scan reads an earlier one's old value, so it is advanced first."""
        scans, lanes, k = self.stages.scans, self.lanes, _group * group + _term
        held = {s.name: b.vector_of(f"{s.name}_acc", s.type, lanes, ZERO) for s in scans}
        body = []
        for scan in reversed(scans):
            step = substitute(
                b.with_scans(scan.step, held), {COUNTER.name: k, ACC: held[scan.name]}
            )
            body.append(b.put(f"{scan.name}_acc", (ZERO,), self.loaded(step, whole), lanes))
        invariant = tuple(self.holds(f"{s.name}_acc", s, _j, k, TRUE) for s in scans)
        return ir.Loop(tuple(body), _term.name, count, invariant, group if whole else 1)

    def advance(self, vector: Expr, groups: Tiles, whole: bool) -> ir.Statement:
        """One vector of partial results goes through one group of terms."""
        scans, lanes, group = self.stages.scans, self.lanes, groups.width

        def move(source: str, origin: Expr, target: str, place: Expr) -> list[ir.Statement]:
            return [
                b.put(
                    s.name + target,
                    (place,),
                    b.vector_of(s.name + source, s.type, lanes, origin),
                    lanes,
                )
                for s in scans
            ]

        count = Const(group) if whole else groups.length(_group)
        body = move("_part", vector * lanes, "_acc", ZERO)
        body += [self.steps(group, count, whole), *move("_acc", ZERO, "_part", vector * lanes)]
        for scan in scans:
            body = [b.local(f"{scan.name}_acc", scan.type, [lanes], *body)]
        return b.let({_j: (_first + vector) * lanes}, *body)

    def reduction(self, groups: Tiles, blocks: Tiles) -> ir.Statement:
        scans, lanes, (cell,) = self.stages.scans, self.lanes, ir.cell(1)
        terms, group = groups.extent, groups.width
        parts, at = {f"{scan.name}_part": scan for scan in scans}, _vector * lanes

        def over(count: Expr, skipped: Expr, *body: ir.Statement) -> ir.Statement:
            return b.each(_vector, count, dict.fromkeys(parts, cell // lanes - skipped), *body)

        # Vectors that lie whole in the axis, with a whole group left, need no masks.
        whole = minimum(_held, self.size // lanes - _first)
        whole = select((_group + 1) * group <= terms, whole, ZERO)
        sweep = [over(_whole, ZERO, self.advance(_vector, groups, True))]
        if lanes * group > 1:
            sweep.append(
                over(_held - _whole, _whole, self.advance(_whole + _vector, groups, False))
            )
        done, live = minimum(_group * group, terms), within(cell, _held * lanes)
        invariant = tuple(
            self.holds(name, s, _first * lanes, done, live) for name, s in parts.items()
        )
        held = {s.name: b.vector_of(name, s.type, lanes, at) for name, s in parts.items()}
        finish = self.store(b.with_scans(self.stages.result, held))
        body = [
            over(_held, ZERO, *(b.put(name, (at,), s.init, lanes) for name, s in parts.items())),
            ir.Loop((b.let({_whole: whole}, *sweep),), _group.name, groups.count, invariant),
            b.each(
                _vector,
                _held,
                {b.OUT: self.tile - _first},
                b.let({_j: _first * lanes + at}, finish),
            ),
        ]
        for name, scan in parts.items():
            body = [b.scratch(name, scan.type, [blocks.width * lanes], *body)]
        return b.in_blocks(self.start, self.stop, self.tile, blocks, (_block, _first, _held), *body)


def in_step(stages: Stages) -> bool:
    """Whether the scans all advance together, term by term, as this schedule runs them."""
    names = {scan.name for scan in stages.scans}

    def counts(*roots: Expr) -> set[Expr]:
        return {n.index[-1] for n in walk(*roots) if isinstance(n, Read) and n.name in names}

    steps, inits = [s.step for s in stages.scans], [s.init for s in stages.scans]
    plain = not counts(*inits) and not any(init.free for init in inits)
    return plain and counts(*steps) <= {COUNTER} and len(counts(stages.result)) < 2


def across(
    stages: Stages, axis: int | None, vector_bytes: int, sizes: Streaming = USUAL
) -> ir.Kernel:
    schedule = _Across(stages, axis, b.lanes_for(stages, vector_bytes))
    tiles, inner = [schedule.tiling] if schedule.tiling else [], list[Tiles]()
    if stages.scans:
        last, terms = stages.scans[-1], b.total_of(stages).index[-1]
        moving = [read for read in b.reads(last.step, stages) if schedule.var in read.free]
        streams = moving and all(b.is_contiguous(read, schedule.var or "") for read in moving)
        vectors = sizes.block // schedule.lanes if streams else _GATHERED_VECTORS
        inner = [
            Tiles(terms, 1 if terms == ONE else sizes.group, "memory", "sum", "terms in groups"),
            Tiles(tiles[0].count if tiles else ONE, vectors, name="vectors in blocks"),
        ]
        body = schedule.reduction(*inner)
    else:
        body = schedule.pointwise()
    return schedule.nest.kernel(
        "across" if stages.scans else "pointwise", stages, tiles, body, *inner
    )
