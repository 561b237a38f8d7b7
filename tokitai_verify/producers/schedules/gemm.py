"""The packed, cache-blocked, register-tiled matrix product. Terms keep their order.

    for each block of columns:
        for each slab of the inner dimension:
            pack the right operand into `panel`, which stays in cache
            for each tile of rows, which stays in L1:
                for each tile of columns:
                    acc = the sums so far;  add the slab's terms;  store the sums, or the result

A tile that hangs over an edge repeats the last row and column, and those lanes are not stored.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    ZERO,
    App,
    Const,
    Expr,
    Read,
    Var,
    equal,
    flatten,
    maximum,
    minimum,
    select,
    substitute,
    swapped,
    walk,
    within,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.layers import Tiles
from tokitai_verify.algebra.types import INDEX, MACHINE, bits
from tokitai_verify.checker.arena import LINE
from tokitai_verify.kernel import ir
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.producers.schedules.blocking import Blocking, usual
from tokitai_verify.producers.schedules.lanes import Lanes, conditions_for
from tokitai_verify.source.isa import Isa
from tokitai_verify.stages.ir import ACC, COUNTER, Stages

_block, _first, _held = map(Var, ("block", "first", "held"))
_band, _lead, _height = map(Var, ("band", "lead", "height"))
_slab, _base, _depth, _k = map(Var, ("slab", "base", "depth", "k"))
_row_tile, _top, _column_tile, _left = map(Var, ("row_tile", "top", "column_tile", "left"))
_ROWS_AHEAD = 6
_COLUMNS_AT_ONCE = 8
"""Of a transposed operand. They may all fall in one set of the cache, which has so many ways."""
_BAND = 64
"""Row tiles whose partial sums are kept at once, where the output cannot hold them."""
_r, _v, _run = map(Var, ("r", "v", "run"))
_c0, _c1, _c2 = ir.cell(3)


def factors(stages: Stages) -> tuple[int, Expr, Expr] | None:
    """If the stages are a matrix product: the axis of its rows, and the two factors.

    The left factor varies by row, and the right one along the last axis.
    """
    if len(stages.scans) != 1 or len(stages.axes) < 2:
        return None
    step, j = stages.scans[0].step, stages.axes[-1]
    for axis, i in reversed([*enumerate(stages.axes[:-1])]):
        for node in (n for n in walk(step) if n.type in MACHINE and len(n.parts) > 1):
            for left, right in (node.parts[:2], node.parts[1::-1]):
                sides = [x.free & {i, j, COUNTER.name, ACC} for x in (left, right)]
                if sides != [{i, COUNTER.name}, {j, COUNTER.name}]:
                    continue
                if swapped(step, {left: ZERO, right: ZERO}).free.isdisjoint({i, j}):
                    return axis, left, right
    return None


def _prefetch(read: Expr) -> ir.Statement:
    assert isinstance(read, Read)
    return ir.Prefetch(read.name, read.index)


@dataclass(frozen=True)
class _Rows(b.Tiling):
    """Rows run through `axis`, and on through the axes after it whose lengths are `inner`."""

    inner: tuple[int, ...] = ()

    @property
    def cell(self) -> Expr:
        cells = ir.cell(self.axis + 1 + len(self.inner))[self.axis :]
        return flatten(cells, [self.size, *map(Const, self.inner)])

    def place(self, row: Expr) -> dict[int, Expr]:
        """A row's place on each of those axes."""
        found = {}
        for axis, length in reversed([*enumerate(self.inner, self.axis + 1)]):
            found[axis], row = row % length, row // length
        return found | {self.axis: row}

    def named(self, row: Expr) -> dict[str, Expr]:
        return {f"i{axis}": place for axis, place in self.place(row).items()}


def _rows(stages: Stages, axis: int, right: Expr, width: int) -> _Rows:
    """Earlier axes join the rows, if they share the right factor and no divisor is symbolic."""
    shape, inner = stages.output.shape, tuple[int, ...]()
    while axis and isinstance(length := shape[axis], Const) and length.value:
        if stages.axes[axis - 1] in right.free:
            break
        axis, inner = axis - 1, (length.value, *inner)
    return _Rows(
        axis, shape[axis] * math.prod(inner), width, name="rows in register tiles", inner=inner
    )


def panel_width(right: Expr, stages: Stages) -> int | None:
    """If the right factor already lies in panels, as `pack_weights` leaves it, their width."""
    shapes = {buffer.name: buffer.shape for buffer in stages.inputs}
    if not isinstance(right, Read):
        return None
    match shapes[right.name], Var(stages.axes[-1]):
        case (_, _, Const(width)), j if width > 0:
            places = (j // width, COUNTER, j % width), (ZERO, COUNTER, j)
            return width if right.index in places else None
    return None


class _Gemm:
    def __init__(self, stages: Stages, isa: Isa, sizes: Blocking) -> None:
        self.given, (stages, self.tables) = stages, b.without_tables(stages)
        self.stages, (self.scan,) = stages, stages.scans
        self.lanes = 8 * isa.vector_bytes // bits(self.scan.type)
        found, shape = factors(stages), stages.output.shape
        assert found is not None
        axis, self.a, self.b = found
        self.rows = _rows(stages, axis, self.b, sizes.rows)
        width = sizes.vectors * self.lanes
        self.columns = b.Tiling(len(shape) - 1, shape[-1], width, name="columns in register tiles")
        self.vectors = Tiles(
            Const(width), self.lanes, "hardware", name="a tile's columns in vectors"
        )
        self.nest = b.Nest(stages, [*self.rows.place(ZERO), self.columns.axis])
        self.terms = b.total_of(stages).index[-1]
        self.packed = panel_width(self.b, stages) == width
        depth, tiles = sizes.slab(isa, evaluate(self.terms, {}) if self.packed else None)
        self.slabs = Tiles(self.terms, depth, "memory", "sum", "terms in slabs")
        self.panels = Tiles(self.columns.count, tiles, name="column tiles in panels")
        self.bands = Tiles(self.rows.count, _BAND, name="row tiles in bands")
        self.rounds = maximum(self.slabs.count, 1)
        self.rounds = self.rounds if self.rounds.free else Const(evaluate(self.rounds, {}))
        self.in_place = self.scan.type == stages.output.type
        self.packs_rows = not (
            isinstance(self.a, Read)
            and b.is_contiguous(self.a, COUNTER.name)
            and all(isinstance(i, Var | Const) for i in self.a.index)
        )
        size = self.columns.size
        self.ragged = not isinstance(size, Const) or size.value % self.columns.width > 0

    def at(self, root: Expr, i: Expr = ZERO, j: Expr = ZERO, k: Expr = ZERO) -> Expr:
        return substitute(root, self.rows.named(i) | {self.columns.var.name: j, COUNTER.name: k})

    def sum_at(self, i: Expr, j: Expr, count: Expr) -> Expr:
        return self.at(self.scan.after(tuple(map(Var, self.scan.params)), COUNTER), i, j, count)

    def row(self, offset: Expr, whole: bool = False) -> Expr:
        return _top + offset if whole else minimum(_top + offset, self.rows.size - 1)

    def vector(self, root: Expr, whole: bool, lanes: int = 0) -> Expr:
        """Vector `v` of the current tile of columns."""
        lanes = lanes or self.lanes
        column, size = _left + _v * lanes, self.columns.size
        whole = whole or not self.ragged
        column = column if whole else minimum(column, size - 1)
        return b.vectorised(root, self.columns.var.name, column, lanes if whole else size - column)

    def over_column_tiles(self, owners: dict[str, Expr], *body: ir.Statement) -> ir.Statement:
        inner = b.let({_left: (_first + _column_tile) * self.columns.width}, *body)
        return b.each(_column_tile, _held, owners, inner)

    def pack_panel(self) -> ir.Statement:
        width, vectors = self.columns.width, evaluate(self.vectors.count, {})
        by_column = all(b.is_contiguous(x, COUNTER.name) for x in b.reads(self.b, self.stages))
        lanes = min(self.lanes, _COLUMNS_AT_ONCE) if by_column else self.lanes

        def copy(whole: bool) -> list[ir.Statement]:
            value = self.vector(substitute(self.b, {COUNTER.name: _base + _k}), whole, lanes)
            store = b.put("panel", (_column_tile, _k, _v * lanes), value, lanes)
            if by_column:
                terms = b.each(_k, _depth, {"panel": _c1}, store)
                return [b.each(_v, width // lanes, {"panel": _c2 // lanes}, terms)]
            ahead = []
            if whole and isinstance(self.b, Read):
                read = self.at(self.b, j=_left, k=minimum(_base + _k + _ROWS_AHEAD, self.terms - 1))
                ahead = [_prefetch(read)]
            return [*ahead, b.each(_v, vectors, {"panel": _c2 // lanes}, store, unroll=vectors)]

        # The inner loop follows the operand's own layout.
        body = self.over_column_tiles(
            {"panel": _c0}, b.either(_left + width <= self.columns.size, copy)
        )
        if not by_column:
            body = b.each(_k, _depth, {"panel": _c1}, body)
        column, where = (_first + _c0) * width + _c2, (_c0 < _held) & (_c1 < _depth)
        value = self.at(self.b, j=column, k=_base + _c1)
        return ir.Ensure((body,), (ir.Holds("panel", where, value, column < self.columns.size),))

    def pack_rows(self) -> ir.Statement:
        """The left factor may gather, as a convolution's does. Its indices are worked out once for
        each run of terms that lie side by side."""
        lanes, k = self.lanes, COUNTER.name
        gathers = any(isinstance(n, App) and n.type == INDEX for n in walk(self.a))
        spans = (lanes * 4, lanes * 2, lanes) if gathers and self.packed else (lanes,)
        whole = isinstance(self.terms, Const)
        runs = (n for n in (*spans, *range(lanes - 1, 1, -1)) if conditions_for(self.a, k, n) == [])
        run = next((n for n in runs if n <= lanes or evaluate(self.terms, {}) % n == 0), 1)
        first, value = _base + _run * run, substitute(self.a, self.rows.named(self.row(_r)))
        width, whole = min(run, lanes), whole and evaluate(self.terms, {}) % run == 0
        if self.slabs.width % run and not (whole and evaluate(self.terms, {}) <= self.slabs.width):
            run, width, first = 1, 1, _base + _run
        count = Const(width) if whole else minimum(width, _depth - _run * run)
        place = (_r, _run * run + _v * width)
        if run == 1:
            store = ir.Store("strip", place, substitute(value, {k: first}))
        else:
            value = Lanes(k, first, run).vector(value, count, _v * width)
            store = ir.Store("strip", place, value, lanes, 1, Const(width))
        body = b.each(_v, run // width, {"strip": _c1 % run // width}, store, unroll=run // width)
        loops = [(_r, Const(self.rows.width), _c0), (_run, b.ceil_div(_depth, run), _c1 // run)]
        for var, extent, owner in loops:
            body = b.each(
                var, extent, {"strip": owner}, body, unroll=self.rows.width if var is _r else 1
            )
        held, written = (
            self.at(self.a, i=self.row(_c0), k=_base + _c1),
            _c1 < b.ceil_div(_depth, run) * run,
        )
        return ir.Ensure((body,), (ir.Holds("strip", written, held, _c1 < _depth),))

    def register_tile(self, rows: int, vectors: int) -> ir.Statement:
        lanes, type = self.lanes, self.scan.type
        cell = (_r, _v * lanes)
        acc = b.vector_of("acc", type, lanes, *cell)
        whole = (_top + rows <= self.rows.size) & (_left + vectors * lanes <= self.columns.size)
        spare = (_row_tile * rows + _r, _column_tile * self.columns.width + _v * lanes)

        def unrolled(buffer: str, row: Expr, column: Expr, body: ir.Statement) -> ir.Statement:
            inner = b.each(_v, vectors, {buffer: column // lanes}, body, unroll=vectors)
            return b.each(_r, rows, {buffer: row}, inner, unroll=rows)

        def assign(value: Expr) -> ir.Statement:
            return unrolled("acc", _c0, _c1, b.put("acc", cell, value, lanes))

        def holding(count: Expr) -> tuple[ir.Holds]:
            value = self.sum_at(self.row(_c0), _left + _c1, count)
            return (ir.Holds("acc", TRUE, value, _left + _c1 < self.columns.size),)

        def resume(whole: bool) -> list[ir.Statement]:
            index = self.nest.index(self.rows.place(self.row(_r, whole)))
            return [assign(self.vector(Read(b.OUT, index, type), whole))]

        def write(value: Expr, whole: bool) -> ir.Statement:
            i, j = _top + _r, _left + _v * lanes
            count = Const(lanes) if whole or not self.ragged else self.columns.size - j
            value = b.vectorised(
                substitute(value, self.rows.named(i)), self.columns.var.name, j, count
            )
            index = self.nest.index(self.rows.place(i) | {self.columns.axis: j})
            store: ir.Statement = ir.Store(b.OUT, index, value, lanes, self.columns.axis, count)
            if not whole:
                store = ir.If((store,), (i < self.rows.size) & (j < self.columns.size))
            return unrolled(b.OUT, self.rows.cell - _top, self.columns.cell - _left, store)

        earlier: ir.Statement
        suspend: Sequence[ir.Statement]
        result = b.with_scans(self.stages.result, {self.scan.name: acc})

        def either(make: Callable[[bool], Sequence[ir.Statement]]) -> ir.Statement:
            return b.either(whole, make) if self.ragged else make(False)[0]

        finish = either(lambda whole: [write(result, whole)])
        if self.in_place:
            earlier = either(resume)
            suspend = [either(lambda whole: [write(acc, whole)])]
        else:
            earlier = assign(b.vector_of("sums", type, lanes, *spare))
            corner = (_c0 - _row_tile * rows, _c1 - _column_tile * self.columns.width)
            suspend = [unrolled("sums", *corner, b.put("sums", spare, acc, lanes))]
        start = assign(self.vector(self.scan.init, False))
        if self.rounds != ONE:
            start = ir.If((start,), equal(_slab, 0), (earlier,))
        terms = self.add_terms(acc, assign, *holding(_base + _k))
        end = (
            finish
            if result == acc or self.rounds == ONE
            else ir.If((finish,), equal(_slab + 1, self.rounds), tuple(suspend))
        )
        return b.local(
            "acc", type, [rows, vectors * lanes], ir.Ensure((start,), holding(_base)), *terms, end
        )

    def prefetches(self) -> list[ir.Statement]:
        """Each tile asks for its share of the next rows' operand, and for the next tile's sums."""
        rows, line = self.rows.width, LINE // MACHINE[self.scan.type].dtype.itemsize
        wanted: list[tuple[Expr, int]] = []
        if isinstance(self.a, Read) and not self.packs_rows:
            lines = -(-self.slabs.width // (line * self.panels.width))
            k = minimum(_base + (_column_tile * lines + _v) * line, self.terms - 1)
            wanted.append((self.at(self.a, i=self.row(_r + rows), k=k), lines))
        if self.in_place and not self.packed:
            j = minimum(_left + self.columns.width + _v * line + (line - 1), self.columns.size - 1)
            index = self.nest.index(self.rows.place(self.row(_r)) | {self.columns.axis: j})
            wanted.append((Read(b.OUT, index, self.scan.type), -(-self.columns.width // line)))
        loops: list[ir.Statement] = []
        for read, lines in wanted:
            in_row = b.each(_v, lines, {}, _prefetch(read), unroll=lines)
            loops.append(b.each(_r, rows, {}, in_row, unroll=rows))
        return [ir.If(tuple(loops), _depth > 0)] if loops else []

    def add_terms(
        self, acc: Expr, assign: Callable[[Expr], ir.Statement], holds: ir.Holds
    ) -> list[ir.Statement]:
        """The slab's terms. What the step does to the sum on some terms alone is taken out in
        front: of the term, or of the whole slab if only its first can be such a term."""
        right = b.vector_of("panel", self.b.type, self.lanes, _column_tile, _k, _v * self.lanes)
        if self.packed and isinstance(self.b, Read):
            place = (_first + _column_tile, _base + _k, _v * self.lanes)
            right = b.vector_of(self.b.name, self.b.type, self.lanes, *place)
        left = Read("strip", (_r, _k), self.a.type) if self.packs_rows else self.a
        step = swapped(
            self.scan.step, {self.a: Var("#a", left.type), self.b: Var("#b", right.type)}
        )
        left = left if self.packs_rows else self.at(left, i=self.row(_r), k=_base + _k)
        step = substitute(step, {"#a": left, "#b": right, COUNTER.name: _base + _k, ACC: acc})
        body, before = [assign(step)], []
        for node in walk(step):
            match node:
                case App(
                    "select", (App("eq", (App("mod", (_, Const(period))), _)) as test, then, kept)
                ) if kept == acc:
                    body = [assign(swapped(step, {node: acc}))]
                    if period % self.slabs.width:
                        body.insert(0, ir.If((assign(then),), test))
                        continue
                    due = substitute(test, {_k.name: ZERO}) & (_depth > 0)
                    before.append(ir.If((assign(then),), due))
                    early = swapped(then, {acc: holds.value})
                    holds = replace(holds, value=select(due & equal(_k, 0), early, holds.value))
        return [*before, ir.Loop(tuple(body), _k.name, _depth, (holds,))]

    def slab(self, lead: Expr, height: Expr) -> ir.Statement:
        rows, width, depth = self.rows.width, self.columns.width, self.slabs.width
        tile = self.register_tile(rows, vectors := evaluate(self.vectors.count, {}))
        if self.packed and self.in_place:
            for few in range(rows - 2, 0, -2):
                short = self.register_tile(few, vectors)
                tile = ir.If((short,), self.rows.size - _top <= few, (tile,))
        if vectors > 2 and self.in_place and self.ragged:
            narrow = self.register_tile(rows, 1)
            tile = ir.If((narrow,), self.columns.size - _left <= self.lanes, (tile,))
        by_column = {b.OUT: self.columns.tile - _first, "sums": _c1 // width}
        by_row = {b.OUT: self.rows.tile - lead, "sums": _c0 // rows}
        if self.in_place:
            del by_column["sums"], by_row["sums"]
        # Both buffers are padded, so that their rows do not all fall in the same cache sets.
        body = self.over_column_tiles(by_column, *self.prefetches(), tile)
        if self.packs_rows:
            body = b.scratch(
                "strip", self.a.type, [rows, depth + self.lanes], self.pack_rows(), body
            )
        body = b.each(
            _row_tile, height, by_row, b.let({_top: self.rows.first(lead + _row_tile)}, body)
        )
        if not self.packed:
            shape = [self.panels.width, depth + 1, width]
            body = b.scratch("panel", self.b.type, shape, self.pack_panel(), body)
        return b.let(
            {_base: self.slabs.first(_slab), _depth: minimum(depth, self.terms - _base)}, body
        )

    def all_slabs(self, lead: Expr, height: Expr) -> ir.Statement:
        rows, width, done = self.rows.width, self.columns.width, self.slabs.first(_slab)
        ours = within(self.rows.tile - lead, height) & within(self.columns.tile - _first, _held)
        result = self.stages.result_at(ir.cell(self.nest.rank))
        if self.in_place:
            value = select(
                _slab < self.rounds, self.sum_at(self.rows.cell, self.columns.cell, done), result
            )
            invariant = [ir.Holds(b.OUT, self.nest.here & ours & (_slab > 0), value)]
        else:
            i, j = minimum(lead * rows + _c0, self.rows.size - 1), _first * width + _c1
            kept = (_c0 < height * rows) & (_c1 < _held * width) & within(_slab, self.rounds, 1)
            invariant = [
                ir.Holds(b.OUT, self.nest.here & ours & equal(_slab, self.rounds), result),
                ir.Holds("sums", kept, self.sum_at(i, j, done), j < self.columns.size),
            ]
        return ir.Loop((self.slab(lead, height),), _slab.name, self.rounds, tuple(invariant))

    def kernel(self) -> ir.Kernel:
        rows, columns, cuts = self.rows, self.columns, [self.vectors, self.slabs, self.panels]
        if self.in_place:
            body = self.all_slabs(rows.start, rows.stop - rows.start)
        else:
            cuts.append(self.bands)
            shape = [self.bands.width * rows.width, self.panels.width * columns.width]
            body = b.scratch("sums", self.scan.type, shape, self.all_slabs(_lead, _height))
            body = b.in_blocks(
                rows.start, rows.stop, rows.tile, self.bands, (_band, _lead, _height), body
            )
        body = b.in_blocks(
            columns.start, columns.stop, columns.tile, self.panels, (_block, _first, _held), body
        )
        return self.nest.kernel(
            "gemm", self.given, [columns, rows], b.let(self.tables, body), *cuts
        )


def gemm(stages: Stages, isa: Isa, sizes: Blocking | None = None) -> ir.Kernel:
    return _Gemm(stages, isa, sizes or usual(isa, stages.scans[0].type)).kernel()
