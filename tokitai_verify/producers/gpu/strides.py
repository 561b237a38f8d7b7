"""Reductions that `Lowering.in_strides` has split into lanes, a thread for each.

together:  sums[row, lane] = every `lanes`-th term of the row
barrier
together:  the row's first thread joins its lanes, and stores the result
"""

from tokitai_verify.algebra.expr import (
    TRUE,
    ZERO,
    Const,
    Expr,
    Read,
    Var,
    equal,
    minimum,
    substitute,
    walk,
)
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.devices import Device
from tokitai_verify.kernel.ir import THREAD
from tokitai_verify.producers.gpu.spread import (
    THREADS,
    Serial,
    among_blocks,
    in_teams,
    on_grid,
    together,
)
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.stages.ir import ACC, COUNTER, Stages

_lane = Var("lane")
_UNROLL = 8


def strides(stages: Stages, device: Device, axis: int | None, lanes: int) -> ir.Kernel:
    """A block takes as many places on `axis` as its threads make rows of `lanes`."""
    own, joined = stages.scans
    tiles = [] if axis is None else [among_blocks(stages, axis, THREADS // lanes)]
    rows, (c0, c1) = THREADS // lanes if tiles else 1, ir.cell(2)
    teams = in_teams(rows * lanes, lanes)
    row = teams.owner(THREAD)

    def in_row(root: Expr, row: Expr) -> Expr:
        """A tile that hangs over the edge repeats the last row."""
        return substitute(
            root, {t.var.name: minimum(t.start * rows + row, t.size - 1) for t in tiles}
        )

    def of_lane(row: Expr, lane: Expr) -> Expr:
        read = next(n for n in walk(joined.step) if isinstance(n, Read) and n.name == own.name)
        return in_row(substitute(read, {COUNTER.name: lane}), row)

    mine = Serial(stages).value(
        of_lane(row, THREAD % lanes), lambda value: [ir.Store("sums", (row, THREAD % lanes), value)]
    )
    filled = ir.Ensure(
        (together({"sums": c0 * lanes + c1}, *mine),), (ir.Holds("sums", TRUE, of_lane(c0, c1)),)
    )

    total = Read("total", (ZERO,), own.type)
    step = b.with_scans(joined.step, {own.name: Read("sums", (row, _lane), own.type)})
    so_far = in_row(joined.after(tuple(map(Var, joined.params)), _lane), row)
    index = tuple(in_row(Var(name), row) for name in stages.axes)
    finish = b.local(
        "total",
        own.type,
        [1],
        ir.Store("total", (ZERO,), joined.init),
        ir.Loop(
            (ir.Store("total", (ZERO,), substitute(step, {ACC: total})),),
            _lane.name,
            Const(lanes),
            (ir.Holds("total", TRUE, so_far),),
            _UNROLL,
        ),
        ir.Store(b.OUT, index, in_row(b.with_scans(stages.result, {joined.name: total}), row)),
    )
    first, owner = equal(THREAD % lanes, 0), ZERO
    for tiling in tiles:
        first, owner = first & (tiling.start * rows + row < tiling.size), tiling.cell % rows * lanes
    stored = together({b.OUT: owner}, ir.If((finish,), first))
    body = b.scratch("sums", own.type, [rows, lanes], filled, ir.Barrier(), stored)
    return on_grid("strides", stages, device, rows * lanes, tiles, body, cuts=[teams])
