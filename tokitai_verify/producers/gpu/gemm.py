"""The matrix product through shared memory and registers. Terms keep their order.

    bring the first slab of both factors
    for each whole slab:
        barrier
        start to bring the next slab, into the other tiles
        add this slab's terms: by matrix instructions, or one at a time
    barrier
    add the terms that are left, the last few one at a time;  store the result

Nothing is padded with zeros, so no law is needed.
"""

from dataclasses import dataclass

from tokitai_verify.algebra.expr import (
    TRUE,
    ZERO,
    App,
    Const,
    Expr,
    Read,
    Var,
    equal,
    minimum,
    select,
    substitute,
    swapped,
)
from tokitai_verify.algebra.layers import Tiles
from tokitai_verify.algebra.types import MACHINE
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.collectives import Layout, Product
from tokitai_verify.kernel.devices import Device
from tokitai_verify.kernel.ir import THREAD
from tokitai_verify.producers.gpu.operand import Fragments, Operand
from tokitai_verify.producers.gpu.spread import among_blocks, in_teams, on_grid, together
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.producers.schedules.gemm import factors
from tokitai_verify.stages.ir import ACC, COUNTER, Stages

_slab, _group, _term, _m, _n, _e = map(Var, ("slab", "group", "term", "m", "n", "e"))
_c0, _c1, _c2 = ir.cell(3)
_OUTER_PRODUCT = Layout((("j", 8, 4), ("i", 4, 4)), (("j", 4, 1), ("i", 4, 1)))
"""Without matrix instructions, each of 32 lanes holds a square, and reads 16 bytes at a time."""


@dataclass(frozen=True)
class Blocking:
    layout: Layout
    """Of one tile of the sums, among a team of lanes."""
    tiles: tuple[int, int]
    """In a team, down and across."""
    teams: tuple[int, int]
    """In a block."""
    depth: int

    @property
    def team(self) -> int:
        return self.layout.extent("i") * self.layout.extent("j") // self.layout.count

    def span(self, side: int) -> int:
        """A team's rows or columns."""
        return self.layout.extent("ij"[side]) * self.tiles[side]


def _blocking(device: Device, product: Product | None, type: str) -> Blocking:
    if product is None:
        # Only floats take one instruction a term, which leaves registers for the larger tile.
        return Blocking(_OUTER_PRODUCT, (2, 2) if type == "f32" else (1, 1), (4, 2), 8)
    tiles = (64 // product.c.extent("i"), 64 // product.c.extent("j"))
    row_bytes = 128 if device.copies_late else 64
    return Blocking(product.c, tiles, (2, 2), row_bytes // MACHINE[product.operand].dtype.itemsize)


def operands_of(stages: Stages) -> tuple[int, Read, Read] | None:
    """If the stages multiply two plain reads: the axis of the rows, and those reads."""
    if (found := factors(stages)) is None:
        return None
    reads = []
    for factor, own in zip(found[1:], (stages.axes[found[0]], stages.axes[-1]), strict=True):
        read, *others = dict.fromkeys(b.reads(factor, stages))
        moving = [index for index in read.index if index.free & {own, COUNTER.name}]
        rest = swapped(factor, {read: ZERO}).free & {own, COUNTER.name}
        if others or rest or sorted(map(str, moving)) != sorted(map(str, (Var(own), COUNTER))):
            return None
        reads.append(read)
    return found[0], reads[0], reads[1]


def _shrinking(step: Expr) -> App | None:
    """What a step does to its sum on every so-many-th term, before it adds that term."""
    match step.parts[-1]:
        case App("select", (_, _, Var(name))) as chosen if name == ACC:
            return chosen
    return None


def product_for(stages: Stages, device: Device, numerics: str) -> Product | None:
    """The matrix instruction whose meaning is the stages' step, if the numerics admit it."""
    found, (scan,) = operands_of(stages), stages.scans
    assert found is not None
    acc = scan.step.parts[-1]
    if acc != Var(ACC, scan.type) and _shrinking(scan.step) is None:
        return None
    for row in device.instructions:
        if isinstance(row, Product) and (numerics == "real" or not row.degradations):
            typed = found[1].type == found[2].type == row.operand and scan.type == row.result
            if typed and scan.step == row.step(found[1], found[2], acc):
                return row
    return None


class _Gemm:
    def __init__(self, stages: Stages, device: Device, product: Product | None) -> None:
        self.given, (self.stages, self.tables) = stages, b.without_tables(stages)
        self.device, self.product, (self.scan,) = device, product, self.stages.scans
        self.sizes = sizes = _blocking(device, product, self.scan.type)
        self.threads = sizes.team * sizes.teams[0] * sizes.teams[1]
        found, shape = operands_of(self.stages), stages.output.shape
        assert found is not None
        self.rows, self.columns = self.tilings = [
            among_blocks(stages, axis, sizes.span(side) * sizes.teams[side])
            for side, axis in enumerate((found[0], len(shape) - 1))
        ]
        self.terms = b.total_of(stages).index[-1]
        self.slabs = Tiles(self.terms, sizes.depth, "memory", "sum", "terms in shared slabs")
        self.teams = in_teams(self.threads, sizes.team)
        self.spans = [
            Tiles(
                Const(tiling.width),
                sizes.span(side),
                "hardware",
                name=f"a block's {name} among teams",
            )
            for side, (name, tiling) in enumerate([("rows", self.rows), ("columns", self.columns)])
        ]
        self.operands = [
            Operand(name, read, tiling, self.terms, sizes.depth, device, self.threads, not product)
            for name, read, tiling in zip("ab", found[1:], self.tilings, strict=True)
        ]
        team = self.teams.owner(THREAD)
        self.firsts = (
            self.spans[0].first(team // sizes.teams[1]),
            self.spans[1].first(team % sizes.teams[1]),
        )
        self.acc = Read("acc", (_m, _n, _e), self.scan.type)

    def place(self, m: Expr, n: Expr, e: Expr) -> list[Expr]:
        """Where in the block's tile a thread's sum belongs."""
        layout = self.sizes.layout
        inner = layout.place(THREAD % self.sizes.team, e)
        return [
            first + tile * layout.extent(axis) + inner[axis]
            for first, tile, axis in zip(self.firsts, (m, n), "ij", strict=True)
        ]

    def position(self, m: Expr, n: Expr, e: Expr) -> list[Expr]:
        return [x.origin + at for x, at in zip(self.operands, self.place(m, n, e), strict=True)]

    def at(self, root: Expr, i: Expr, j: Expr, k: Expr = ZERO) -> Expr:
        return substitute(root, {self.rows.var.name: i, self.columns.var.name: j, COUNTER.name: k})

    def holding(self, count: Expr, where: Expr = TRUE) -> ir.Holds:
        i, j = self.position(_c0, _c1, _c2)
        value = self.at(self.scan.after(tuple(map(Var, self.scan.params)), COUNTER), i, j, count)
        return ir.Holds("acc", where, value, (i < self.rows.size) & (j < self.columns.size))

    def over_tiles(self, buffer: str, m: Expr, n: Expr, body: ir.Statement) -> ir.Statement:
        down, across = self.sizes.tiles
        inner = b.each(_n, across, {buffer: n}, body, unroll=across)
        return b.each(_m, down, {buffer: m}, inner, unroll=down)

    def assign(self, value: Expr) -> ir.Statement:
        count, store = self.sizes.layout.count, ir.Store("acc", self.acc.index, value)
        return self.over_tiles(
            "acc", _c0, _c1, b.each(_e, count, {"acc": _c2}, store, unroll=count)
        )

    def one_by_one(self, slab: Expr, first: Expr, count: Expr, unroll: int) -> ir.Statement:
        k, places = self.slabs.first(slab) + first + _term, self.place(_m, _n, _e)
        stand_ins: dict[Expr, Expr] = {
            x.read: Var(f"#{x.name}", x.read.type) for x in self.operands
        }
        cells: dict[str, Expr] = {
            f"#{x.name}": x.cell(slab, own, first + _term)
            for x, own in zip(self.operands, places, strict=True)
        }
        step = substitute(
            swapped(self.scan.step, stand_ins), cells | {COUNTER.name: k, ACC: self.acc}
        )
        return ir.Loop((self.assign(step),), _term.name, count, (self.holding(k),), unroll)

    def in_groups(self, product: Product, slab: Expr, groups: Expr, unroll: int) -> ir.Statement:
        first = _group * product.terms
        k = self.slabs.first(slab) + first
        holds, before = self.holding(k + _term, equal(_c0, _m) & equal(_c1, _n)), []
        if (shrinking := _shrinking(self.scan.step)) is not None:
            due, shrunk = (substitute(part, {COUNTER.name: k}) for part in shrinking.args[:2])
            before.append(ir.If((self.assign(substitute(shrunk, {ACC: self.acc})),), due))
            early = select(
                due & equal(_term, 0), substitute(shrunk, {ACC: holds.value}), holds.value
            )
            holds = ir.Holds("acc", holds.where, early, holds.known)
        a, c = (
            Fragments(x, layout, "ij"[side], self.sizes.tiles[side], self.firsts[side])
            for side, (x, layout) in enumerate(
                zip(self.operands, (product.a, product.b), strict=True)
            )
        )
        sums = Read("acc", (_m, _n, ZERO), self.scan.type)
        multiply = ir.Collective(product.name, sums, (a.tile(_m), c.tile(_n)), _term.name, (holds,))
        body = a.loaded(
            slab, first, c.loaded(slab, first, self.over_tiles("acc", _c0, _c1, multiply))
        )
        return ir.Loop((*before, body), _group.name, groups, (self.holding(k),), unroll)

    def all_terms(self) -> ir.Statement:
        depth, product = self.slabs.width, self.product
        slabs, rest = self.terms // depth, self.terms % depth
        if product:
            groups, step = depth // product.terms, product.terms
            whole = self.in_groups(product, _slab, Const(groups), groups)
            last = [self.in_groups(product, slabs, rest // step, 1)]
            last.append(self.one_by_one(slabs, rest // step * step, rest % step, 1))
        else:
            whole = self.one_by_one(_slab, ZERO, Const(depth), depth)
            last = [self.one_by_one(slabs, ZERO, rest, 1)]

        def around(slab: Expr, *work: ir.Statement) -> list[ir.Statement]:
            landings = (statement for x in self.operands for statement in x.land(slab))
            return [*(x.fetch(slab) for x in self.operands), *work, *landings]

        tiles = (holds for x in self.operands for holds in x.invariant(_slab))
        invariant = (self.holding(_slab * depth), *tiles)
        loop = ir.Loop((ir.Barrier(), *around(_slab + 1, whole)), _slab.name, slabs, invariant)
        left, right = self.operands
        body = left.allocated(right.allocated(*around(ZERO), loop, ir.Barrier(), *last))
        return ir.If((body,), self.terms > 0)

    def finish(self) -> ir.Statement:
        sizes, layout = self.sizes, self.sizes.layout
        axis, neighbours, _ = layout.element[0]
        lanes = neighbours if axis == "j" else 1
        down, across = (tiling.cell % sizes.span(n) for n, tiling in enumerate(self.tilings))
        height, width = layout.extent("i"), layout.extent("j")
        lane, element = layout.holder({"i": down % height, "j": across % width})

        def stores(whole: bool) -> list[ir.Statement]:
            count = lanes if whole else 1
            i, j = self.position(_m, _n, _e * count)
            sums = b.vector_of("acc", self.scan.type, count, _m, _n, _e * count)
            result = b.with_scans(self.stages.result, {self.scan.name: sums})
            index = b.Nest(self.stages, []).index({self.rows.axis: i, self.columns.axis: j})
            store: ir.Statement
            if count > 1:
                result = b.vectorised(
                    self.at(result, i, self.columns.var), self.columns.var.name, j, count
                )
                store = b.put(b.OUT, index, result, count)
            else:
                store = ir.Store(b.OUT, index, self.at(result, i, j))
            if not whole:
                store = ir.If((store,), (i < self.rows.size) & (j < self.columns.size))
            runs = layout.count // count
            each = b.each(_e, runs, {b.OUT: element // count}, store, unroll=runs)
            return [self.over_tiles(b.OUT, down // height, across // width, each)]

        inside = equal(self.columns.size % lanes, 0)
        for x in self.operands:
            inside &= x.origin + x.tiling.width <= x.tiling.size
        row, column = (self.spans[n].owner(t.cell % t.width) for n, t in enumerate(self.tilings))
        owner = (row * sizes.teams[1] + column) * sizes.team + lane
        return together({b.OUT: owner}, b.either(inside, stores))

    def kernel(self) -> ir.Kernel:
        i, j = self.position(_m, _n, _e)
        init = self.at(
            self.scan.init, minimum(i, self.rows.size - 1), minimum(j, self.columns.size - 1)
        )
        sums = ir.Ensure((self.assign(init), self.all_terms()), (self.holding(self.terms),))
        shape = [*self.sizes.tiles, self.sizes.layout.count]
        body = b.let(self.tables, b.local("acc", self.scan.type, shape, sums, self.finish()))
        name = "gemm" + (f"_{self.product.name}" if self.product else "")
        cuts = [self.teams, *self.spans, self.slabs]
        return on_grid(name, self.given, self.device, self.threads, self.tilings, body, cuts=cuts)


def gemm(stages: Stages, device: Device, numerics: str) -> ir.Kernel:
    return _Gemm(stages, device, product_for(stages, device, numerics)).kernel()
