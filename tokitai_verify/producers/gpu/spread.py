"""A thread for each element of the output. It fits any stages, and keeps the order of sums."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Read,
    Var,
    all_of,
    has_position,
    swapped,
)
from tokitai_verify.algebra.layers import Tiles
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.devices import Device
from tokitai_verify.kernel.ir import THREAD
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.stages.ir import COUNTER, Stages

THREADS = 256
_ITEMS = 4
"""Elements for each thread of a pointwise kernel, which share the cost of finding their place."""
_UNROLLED_TERMS = 4
_UNROLLED_AXIS = 32

Then = Callable[[Expr], Sequence[ir.Statement]]


def together(owners: Mapping[str, Expr], *body: ir.Statement) -> ir.Together:
    return ir.Together(body, tuple(ir.Owner(*owner) for owner in owners.items()))


def among_blocks(stages: Stages, axis: int, width: int) -> b.Tiling:
    length = stages.output.shape[axis]
    return b.Tiling(axis, length, width, "hardware", name=f"axis {axis} among blocks")


def in_teams(threads: int, lanes: int) -> Tiles:
    return Tiles(Const(threads), lanes, "hardware", name="a block's threads in teams")


def on_grid(
    name: str,
    stages: Stages,
    device: Device,
    threads: int,
    tiles: Sequence[b.Tiling],
    *body: ir.Statement,
    inner: Sequence[int] = (),
    cuts: Sequence[Tiles] = (),
) -> ir.Kernel:
    """A block for each tile, and for each place on the axes that are neither tiled nor `inner`."""
    plain = b.Nest(stages, [*(tiling.axis for tiling in tiles), *inner]).plain
    for axis in plain:
        body = (b.let({axis.var: axis.start}, *body),)
    grid = tuple(axis.grid for axis in (*plain, *tiles))
    return b.made_of(ir.Kernel(name, stages, grid, body, device.name, threads), *tiles, *cuts)


class Serial(b.Scans):
    """Loops in which one thread runs the scans that an expression reads."""

    def __init__(self, stages: Stages) -> None:
        super().__init__(stages)
        self.numbers = count()

    def value(self, root: Expr, then: Then) -> Sequence[ir.Statement]:
        if not (reads := self.reads(root)):
            return then(root)
        wanted, k = reads[0], Var(f"{COUNTER.name}{next(self.numbers)}")
        family = self.family(wanted, k)
        cells = {read: Read(f"{k.name}_{n}", (ZERO,), read.type) for n, read in enumerate(family)}
        held: dict[Expr, Expr] = dict(cells.items())

        def assign(read: Read, value: Expr) -> Sequence[ir.Statement]:
            value = swapped(value, held)
            return self.value(value, lambda v: [ir.Store(cells[read].name, (ZERO,), v)])

        starts = [s for r in family for s in assign(r, self.start(r))]
        steps = tuple(s for read in family for s in assign(read, self.step(read)))
        invariant = tuple(ir.Holds(cell.name, TRUE, read) for read, cell in cells.items())
        total = cells[family[0]]
        rest = self.value(swapped(root, {wanted: total}), then)
        terms, found = wanted.index[-1], Var(f"{k.name}_terms")
        loop = ir.Loop(steps, k.name, terms, invariant, _UNROLLED_TERMS)
        run = b.let({found: terms}, replace(loop, extent=found)) if has_position(terms) else loop
        body = [*starts, run, *rest]
        for cell in cells.values():
            body = [b.local(cell.name, cell.type, [1], *body)]
        return body


def spread(stages: Stages, device: Device, width: int = THREADS) -> ir.Kernel:
    """`width` threads lie along the last axis that is not fixed, and the rest along the one before.

    Short axes of a fixed length, such as that of the moduli, are unrolled within a thread.
    """
    shape, item = stages.output.shape, Var("item")
    fixed = [n for n, s in enumerate(shape) if isinstance(s, Const) and s.value <= _UNROLLED_AXIS]
    axes = [axis for axis in range(len(shape)) if axis not in fixed][-2:]
    items = 1 if stages.scans or width < THREADS or any(shape[n] != ONE for n in fixed) else _ITEMS
    width = THREADS if len(axes) < 2 else min(width, THREADS // 4)
    tiles = [among_blocks(stages, axis, THREADS // width) for axis in axes[:-1]]
    tiles += [among_blocks(stages, axis, width * items) for axis in axes[-1:]]

    index = tuple(map(Var, stages.axes))
    body = Serial(stages).value(stages.result, lambda value: [ir.Store(b.OUT, index, value)])
    for axis in fixed:
        length, cell = shape[axis], ir.cell(axis + 1)[axis]
        assert isinstance(length, Const)
        body = [b.each(index[axis], length, {b.OUT: cell}, *body, unroll=max(length.value, 1))]
    if not tiles:
        alone = together({b.OUT: ZERO}, ir.If(tuple(body), THREAD < 1))
        return on_grid("spread", stages, device, device.warp, [], alone, inner=fixed)
    (*rows, last), teams = tiles, in_teams(THREADS, width)
    at = {last.var: last.first(last.start) + item * width + THREAD % width}
    at |= {row.var: row.first(row.start) + teams.owner(THREAD) for row in rows}
    guarded = b.let(at, ir.If(tuple(body), all_of(t.var < t.size for t in tiles)))
    each = b.each(item, items, {b.OUT: last.cell % last.width // width}, guarded, unroll=items)
    owner = sum((row.cell % row.width * width for row in rows), last.cell % width)
    return on_grid(
        "spread",
        stages,
        device,
        THREADS,
        tiles,
        together({b.OUT: owner}, each),
        inner=fixed,
        cuts=[teams],
    )
