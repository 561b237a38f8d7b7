"""Vectors run along the reduction, for stages that `Lowering.in_lanes` has split.

for each tile of 4 rows:
    lanes[row] = the terms of the row, a vector at a time
    for each row:  out[row] = result(the lanes joined, then the last terms)
"""

from tokitai_verify.algebra.expr import (
    TRUE,
    ZERO,
    Const,
    Expr,
    Read,
    Var,
    minimum,
    substitute,
    walk,
)
from tokitai_verify.kernel import ir
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.stages.ir import ACC, COUNTER, Scan, Stages

_ROWS = 4
_LANE = "l"
_tile, _top, _row, _q, _t = map(Var, ("tile", "top", "row", "q", "t"))


def _count(root: Expr, scan: Scan) -> Expr:
    return next(n.index[-1] for n in walk(root) if isinstance(n, Read) and n.name == scan.name)


def along(stages: Stages, axis: int | None, lanes: int) -> ir.Kernel:
    lane, joined, tail = stages.scans
    nest, type, (c0, c1) = b.Nest(stages, [axis]), lane.type, ir.cell(2)
    tiling = None if axis is None else b.Tiling(axis, stages.output.shape[axis], _ROWS)
    rows = _ROWS if tiling else 1

    def in_row(root: Expr, row: Expr) -> Expr:
        """A tile that hangs over the edge repeats the last row."""
        if tiling is None:
            return root
        return substitute(root, {tiling.var.name: minimum(_top + row, tiling.size - 1)})

    def after(scan: Scan, count: Expr) -> Expr:
        return scan.after(tuple(map(Var, scan.params)), count)

    def every_row(value: Expr) -> ir.Statement:
        return b.each(
            _row, rows, {"lanes": c0}, b.put("lanes", (_row, ZERO), value, lanes), unroll=rows
        )

    def finish(scan: Scan, count: Expr, var: Var) -> ir.Statement:
        step = b.with_scans(scan.step, {lane.name: Read("lanes", (_row, COUNTER), type)})
        step = in_row(substitute(step, {COUNTER.name: var, ACC: total}), _row)
        holds = ir.Holds("total", TRUE, in_row(after(scan, var), _row))
        return ir.Loop((ir.Store("total", (ZERO,), step),), var.name, count, (holds,))

    total, vector = Read("total", (ZERO,), type), b.vector_of("lanes", type, lanes, _row, ZERO)
    step = substitute(lane.step, {COUNTER.name: _q, ACC: vector})
    step = in_row(b.vectorised(step, _LANE, ZERO, lanes), _row)
    holds = ir.Holds("lanes", TRUE, in_row(substitute(after(lane, _q), {_LANE: c1}), c0))
    sweep = ir.Loop((every_row(step),), _q.name, _count(joined.step, lane), (holds,))
    index = nest.index({} if axis is None else {axis: _top + _row})
    one_row = b.local(
        "total",
        type,
        [1],
        ir.Store("total", (ZERO,), joined.init),
        finish(joined, Const(lanes), Var("lane")),
        finish(tail, _count(stages.result, tail), _t),
        ir.Store(b.OUT, index, in_row(b.with_scans(stages.result, {tail.name: total}), _row)),
    )
    live, owner = (minimum(rows, tiling.size - _top), tiling.cell - _top) if tiling else (1, ZERO)
    results = b.each(_row, live, {b.OUT: owner}, one_row)
    body: ir.Statement = b.local("lanes", type, [rows, lanes], every_row(lane.init), sweep, results)
    if tiling:
        body = b.let({_top: (tiling.start + _tile) * rows}, body)
        body = b.each(_tile, tiling.stop - tiling.start, {b.OUT: tiling.tile - tiling.start}, body)
    return nest.kernel("along", stages, [tiling] if tiling else [], body)
