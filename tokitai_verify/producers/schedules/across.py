"""Vectors run across one axis of the output. It fits any stages, and keeps the order of sums.

for each block of the axis:
    partial[block] = init
    for each group of 8 terms:
        for each vector of the block:  partial[vector] = 8 steps, in a register
    out[block] = result
"""

from collections.abc import Sequence

from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Read,
    Var,
    minimum,
    substitute,
    walk,
    within,
)
from tokitai_verify.kernel import ir
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.stages.ir import ACC, COUNTER, Scan, Stages

_GROUP = 8
_STREAMED_BLOCK = 4096
"""Rows that are read in long runs keep the hardware's prefetcher ahead of the loop."""
_GATHERED_VECTORS = 2
_vector, _block, _first, _held, _j = map(Var, ("vector", "block", "first", "held", "j"))
_group, _term = Var("group"), Var("term")


class _Across:
    def __init__(self, stages: Stages, axis: int | None, lanes: int) -> None:
        self.stages, self.axis, self.nest = stages, axis, b.Nest(stages, [axis])
        self.lanes = 1 if axis is None else lanes
        self.tiling = None if axis is None else b.Tiling(axis, stages.output.shape[axis], lanes)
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
        """Advance the registers. A later scan reads an earlier one's old value, so it goes first."""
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

    def reduction(self, terms: Expr, vectors: int) -> ir.Statement:
        scans, lanes, cell = self.stages.scans, self.lanes, ir.cell(1)[0]
        group = 1 if terms == ONE else _GROUP
        parts, at = {s.name: f"{s.name}_part" for s in scans}, (_vector * lanes,)
        partial = {s.name: b.vector_of(parts[s.name], s.type, lanes, *at) for s in scans}

        def over_block(owners: dict[str, Expr], body: Sequence[ir.Statement]) -> ir.Statement:
            return b.each(_vector, _held, owners, b.let({_j: (_first + _vector) * lanes}, *body))

        def advance(whole: bool) -> list[ir.Statement]:
            count = Const(group) if whole else minimum(group, terms - _group * group)
            body: list[ir.Statement] = [
                b.put(f"{n}_acc", (ZERO,), p, lanes) for n, p in partial.items()
            ]
            body.append(self.steps(group, count, whole))
            for s in scans:
                body.append(
                    b.put(
                        parts[s.name], at, b.vector_of(f"{s.name}_acc", s.type, lanes, ZERO), lanes
                    )
                )
            for scan in scans:
                body = [b.local(f"{scan.name}_acc", scan.type, [lanes], *body)]
            return body

        by_vector = dict.fromkeys(parts.values(), cell // lanes)
        start = over_block(by_vector, [b.put(parts[s.name], at, s.init, lanes) for s in scans])
        whole = (_j + lanes <= self.size) & ((_group + 1) * group <= terms)
        done, live = minimum(_group * group, terms), within(cell, _held * lanes)
        invariant = tuple(self.holds(parts[s.name], s, _first * lanes, done, live) for s in scans)
        sweep = over_block(
            by_vector, [b.either(whole, advance)] if lanes * group > 1 else advance(True)
        )
        groups = ir.Loop((sweep,), _group.name, b.ceil_div(terms, group), invariant)
        finish = self.store(b.with_scans(self.stages.result, partial))
        body = [start, groups, over_block({b.OUT: self.tile - _first}, [finish])]
        for scan in scans:
            body = [b.scratch(parts[scan.name], scan.type, [vectors * lanes], *body)]
        names = {_first: self.start + _block * vectors, _held: minimum(vectors, self.stop - _first)}
        blocks, owner = (
            b.ceil_div(self.stop - self.start, vectors),
            (self.tile - self.start) // vectors,
        )
        return b.each(_block, blocks, {b.OUT: owner}, b.let(names, *body))


def across(stages: Stages, axis: int | None, vector_bytes: int) -> ir.Kernel:
    schedule = _Across(stages, axis, b.lanes_for(stages, vector_bytes))
    if stages.scans:
        last = stages.scans[-1]
        terms = next(
            n.index[-1] for n in walk(stages.result) if isinstance(n, Read) and n.name == last.name
        )
        moving = [read for read in b.reads(last.step, stages) if schedule.var in read.free]
        streams = moving and all(b.is_contiguous(read, schedule.var or "") for read in moving)
        body = schedule.reduction(
            terms, _STREAMED_BLOCK // schedule.lanes if streams else _GATHERED_VECTORS
        )
    else:
        body = schedule.pointwise()
    tiles = [schedule.tiling] if schedule.tiling else []
    return schedule.nest.kernel("across" if stages.scans else "pointwise", stages, tiles, body)
