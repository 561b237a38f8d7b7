"""A sparse product. Threads share out the rows, and terms keep their order.

    for each row, and each vector of its results:
        for each block of the row, and each column of that:  sums = step(sums)
        out[row, vector] = result

Vectors run across the right operand, or down a block where that has one column.
"""

from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    ZERO,
    App,
    Const,
    Expr,
    Read,
    Var,
    all_swapped,
    maximum,
    minimum,
    substitute,
    swapped,
    walk,
    within,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import bits
from tokitai_verify.checker.arena import LINE
from tokitai_verify.kernel import ir
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.stages.ir import COUNTER, Stages

_UNROLLED_COLUMNS, _AHEAD, _PREFETCHED_LINES = 8, 32, 8
_first, _last, _entry, _j, _vector = map(Var, ("first", "last", "entry", "j", "vector"))


def _positions(root: Expr) -> list[Expr]:
    return [node for node in walk(root) if isinstance(node, App) and node.op == "position"]


def _prefetches(step: Expr, stages: Stages) -> list[ir.Prefetch]:
    """Of a later block, and of what it multiplies. Small blocks do not repay them."""
    block, *_, right = b.reads(step, stages)
    count, *sides = next(each.shape for each in stages.inputs if each.name == block.name)
    height, width = (evaluate(side, {}) for side in sides)
    per_line = 8 * LINE // bits(block.type)
    if not per_line <= height * width <= _PREFETCHED_LINES * per_line:
        return []
    entry = minimum(_first + _entry + _AHEAD, count - 1)
    cells = (map(Const, divmod(cell, width)) for cell in range(0, height * width, per_line))
    later = ir.Prefetch(right.name, tuple(all_swapped(right.index, {_first + _entry: entry})))
    return [later, *(ir.Prefetch(block.name, (entry, *cell)) for cell in cells)]


def compressed(stages: Stages, width: int, vector_bytes: int) -> ir.Kernel:
    """`width` is that of a block."""
    (scan,), shape, cell = stages.scans, stages.output.shape, ir.cell(3)
    axis, other = (1, 2) if shape[2] == ONE else (2, 1)
    size, lanes = shape[axis], b.lanes_for(stages, vector_bytes)
    if isinstance(size, Const):
        lanes = min(lanes, 1 << max(size.value - 1, 0).bit_length())
    vectors = b.in_vectors(stages, axis, lanes)
    var, start = vectors.var.name, vectors.first(_vector)
    live = Const(lanes) if isinstance(size, Const) and size.value % lanes == 0 else size - start
    total = b.total_of(stages)
    *params, terms = total.index
    stop, begin = _positions(terms)
    sums = b.vector_of("sums", scan.type, lanes, ZERO)

    def code(root: Expr) -> Expr:
        if lanes == 1:
            return substitute(root, {var: start})
        return b.vectorised(root, var, start, live)

    def holds(count: Expr) -> tuple[ir.Holds]:
        partial = substitute(Read(scan.name, (*params, count), scan.type), {var: start + cell[0]})
        return (ir.Holds("sums", TRUE, partial, cell[0] < live),)

    k = _entry * width + _j
    named = {begin: _first, COUNTER // width: _entry, COUNTER % width: _j}
    step = swapped(scan.step_at(tuple(params), COUNTER, sums), named)
    advance = b.put("sums", (ZERO,), code(substitute(step, {COUNTER.name: k})), lanes)
    block = ir.Loop((advance,), _j.name, Const(width), holds(k), min(width, _UNROLLED_COLUMNS))
    ahead = _prefetches(substitute(step, {_j.name: ZERO, var: start}), stages)
    index = tuple(start if name == var else Var(name) for name in stages.axes)
    body: ir.Statement = b.local(
        "sums",
        scan.type,
        [lanes],
        b.put("sums", (ZERO,), code(scan.init_at(tuple(params))), lanes),
        ir.Loop((*ahead, block), _entry.name, _last - _first, holds(_entry * width)),
        ir.Store(b.OUT, index, swapped(stages.result, {total: sums}), lanes, axis, live),
    )
    body = b.each(Var(stages.axes[other]), shape[other], {b.OUT: cell[other]}, body)
    body = b.each(_vector, vectors.count, {b.OUT: vectors.tile}, body)
    body = b.let({_first: begin, _last: stop}, body)
    return b.Nest(stages, [1, 2]).kernel("compressed", stages, [], body, vectors)


def spreading(stages: Stages) -> ir.Kernel:
    """Threads share out the entries. Each goes through all the rows, and adds them to its own."""
    (scan,), (*params, rows), cell = stages.scans, b.total_of(stages).index, ir.cell(3)
    index, entries = tuple(map(Var, stages.axes)), b.Tiling(0, stages.output.shape[0], 1)
    held, added, _ = scan.step_at(tuple(params), COUNTER, Read(b.OUT, index, scan.type)).parts
    first, last = _positions(held)

    def stored(start: Expr, stop: Expr, value: Expr) -> ir.Statement:
        body: ir.Statement = ir.Store(b.OUT, index, value)
        for axis in (2, 1):
            body = b.each(index[axis], stages.output.shape[axis], {b.OUT: cell[axis]}, body)
        body = b.let({entries.var: start + _entry}, body)
        return b.each(_entry, stop - start, {b.OUT: cell[0] - start}, body)

    own = {_first: maximum(first, entries.start), _last: minimum(last, entries.stop)}
    so_far = substitute(
        scan.after(tuple(params), COUNTER), dict(zip(stages.axes, cell, strict=True))
    )
    holds = ir.Holds(b.OUT, within(cell[0], entries.stop, entries.start), so_far)
    loop = ir.Loop((b.let(own, stored(_first, _last, added)),), COUNTER.name, rows, (holds,))
    zeros = stored(entries.start, entries.stop, scan.init)
    return ir.Kernel("spreading", stages, (entries.grid,), (zeros, loop))
