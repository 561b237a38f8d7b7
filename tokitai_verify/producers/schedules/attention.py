"""Attention with online softmax. Each lane is a query, so no step runs across a vector.

for each tile of queries:
    pack them
    for each block of keys:
        scores = the block's, a register tile at a time
        peak = the greatest so far;  scale = exp(the old peak - peak)
        weights = exp(scores - peak);  total = total * scale + their sum
        sums = sums * scale + weights @ values, a register tile at a time
    out = sums / total
"""

from collections.abc import Callable

from tokitai_verify.algebra.expr import (
    TRUE,
    ZERO,
    Const,
    Expr,
    Read,
    Var,
    apply,
    equal,
    minimum,
    select,
    substitute,
    walk,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.layers import Tiles
from tokitai_verify.algebra.types import bits
from tokitai_verify.kernel import ir
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.source.isa import Isa
from tokitai_verify.stages.ir import COUNTER, Scan, Stages

_VECTORS = 2
_tile, _top, _block, _base, _held = map(Var, ("tile", "top", "block", "base", "held"))
_group, _r, _v, _t, _row = map(Var, ("group", "r", "v", "t", "row"))
_c0, _c1 = ir.cell(2)


def _read_of(scan: Scan, root: Expr) -> Read:
    return next(node for node in walk(root) if isinstance(node, Read) and node.name == scan.name)


class _Attention:
    def __init__(self, stages: Stages, isa: Isa, block: int) -> None:
        self.stages, self.rows = stages, isa.registers // 4
        *self.dot, self.peak, self.sums, self.total = stages.scans
        self.type, shape = self.peak.type, stages.output.shape
        self.lanes = 8 * isa.vector_bytes // bits(self.type)
        self.score, self.value = self.peak.step.parts[1], self.sums.step.parts[1]
        self.keys = _read_of(self.total, stages.result).index[-1]
        self.blocks = Tiles(self.keys, block, "memory", "sum", "keys in blocks")
        factors = [x for scan in self.dot for x in scan.step.parts[:2]]
        shared = self.value.free.union(*(x.free for x in factors if "outer" in x.free))
        free = [n for n, name in enumerate(stages.axes[:-1]) if name not in shared]
        axis = max(free, key=lambda n: (evaluate(shape[n], dict.fromkeys(stages.sizes, 2**41)), n))
        self.queries = b.Tiling(
            axis, shape[axis], _VECTORS * self.lanes, name="queries in register tiles"
        )
        self.columns = b.in_vectors(stages, len(shape) - 1, self.lanes)
        self.width = evaluate(shape[-1], {})
        self.nest = b.Nest(stages, [axis, self.columns.axis])

    def at(self, root: Expr, k: Expr = ZERO, column: Expr = ZERO) -> Expr:
        return substitute(root, {COUNTER.name: k, self.columns.var.name: column})

    def after(self, scan: Scan, count: Expr, column: Expr = ZERO) -> Expr:
        return self.at(scan.after(tuple(map(Var, scan.params)), COUNTER), count, column)

    def holds(self, name: str, value: Expr, where: Expr = TRUE, known: Expr = TRUE) -> ir.Holds:
        value = substitute(value, {self.queries.var.name: _top + _c1})
        return ir.Holds(name, where, value, known & (_top + _c1 < self.queries.size))

    def vector(self, root: Expr) -> Expr:
        """For vector `v` of the queries. One past the end repeats the last query."""
        first = minimum(_top + _v * self.lanes, self.queries.size - 1)
        return b.vectorised(root, self.queries.var.name, first, self.queries.size - first)

    def cell(self, name: str, row: Expr = ZERO) -> Expr:
        return b.vector_of(name, self.type, self.lanes, row, _v * self.lanes)

    def put(self, name: str, value: Expr, row: Expr = ZERO) -> ir.Statement:
        store = b.put(name, (row, _v * self.lanes), value, self.lanes)
        return b.each(_v, _VECTORS, {name: _c1 // self.lanes}, store, unroll=_VECTORS)

    def tile(self, name: str, value: Expr, first: Expr = ZERO) -> ir.Statement:
        store = self.put(name, value, first + _r)
        return b.each(_r, self.rows, {name: _c0 - first}, store, unroll=self.rows)

    def groups(self, name: str, count: Expr, *body: ir.Statement) -> ir.Statement:
        inner = b.local("acc", self.type, [self.rows, self.queries.width], *body)
        return b.each(_group, b.ceil_div(count, self.rows), {name: _c0 // self.rows}, inner)

    def key(self, row: Expr) -> Expr:
        return minimum(_base + _group * self.rows + row, self.keys - 1)

    def scores(self) -> ir.Statement:
        acc, body = self.cell("acc", _r), []
        for dot in self.dot:
            read, factors = _read_of(dot, self.score), []
            for x in dot.step.parts[:2]:
                own = substitute(x, {COUNTER.name: _t, "outer": self.key(_r)})
                factors.append(own if "outer" in x.free else self.cell("queries", _t))
            so_far = self.at(dot.after(read.index[:-1], _t), self.key(_c0))
            step = self.tile("acc", apply("fma", *factors, acc))
            loop = ir.Loop((step,), _t.name, read.index[-1], (self.holds("acc", so_far),))
            body += [self.tile("acc", dot.init), loop]
        score = b.with_scans(self.score, {dot.name: acc for dot in self.dot})
        body.append(
            self.tile("scores", self.vector(self.at(score, self.key(_r))), _group * self.rows)
        )
        written = _c0 < b.ceil_div(_held, self.rows) * self.rows
        holds = self.holds("scores", self.at(self.score, _base + _c0), written, _c0 < _held)
        return ir.Ensure((self.groups("scores", _held, *body),), (holds,))

    def one_block(self) -> list[ir.Statement]:
        peak, old, scale, total = map(self.cell, ("peak", "old", "scale", "total"))
        greatest = self.after(self.peak, _base + _held)
        factor = apply("exp", self.after(self.peak, _base) - greatest)

        def rescaled(scan: Scan, column: Expr = ZERO) -> Expr:
            before = self.after(scan, _base, column) * factor
            return select(equal(_t, 0), before, self.after(scan, _base + _t, column))

        def over_keys(holds: list[ir.Holds], *body: ir.Statement) -> ir.Loop:
            return ir.Loop(body, _t.name, _held, tuple(holds))

        def column(row: Expr) -> Expr:
            row = _group * self.rows + row
            return minimum(row, self.width - 1) if self.width % self.rows else row

        weight, weights = (
            apply("exp", self.at(self.score, _base + _c0) - greatest),
            self.cell("weights", _t),
        )
        value = self.at(self.value, _base + _t, column(_r))
        first, acc = _group * self.rows, self.cell("acc", _r)
        return [
            self.scores(),
            self.put("old", peak),
            over_keys(
                [self.holds("peak", self.after(self.peak, _base + _t))],
                self.put("peak", apply("max", peak, self.cell("scores", _t))),
            ),
            self.put("scale", apply("exp", old - peak)),
            self.put("total", total * scale),
            over_keys(
                [
                    self.holds("weights", weight, _c0 < _t),
                    self.holds("total", rescaled(self.total)),
                ],
                self.put("weights", apply("exp", self.cell("scores", _t) - peak), _t),
                self.put("total", total + weights),
            ),
            self.groups(
                "sums",
                Const(self.width),
                self.tile("acc", self.cell("sums", first + _r) * scale),
                over_keys(
                    [self.holds("acc", rescaled(self.sums, column(_c0)))],
                    self.tile("acc", apply("fma", weights, value, acc)),
                ),
                self.tile("sums", acc, first),
            ),
        ]

    def finish(self) -> ir.Statement:
        first, var = _v * self.lanes, self.columns.var.name
        count = Const(self.lanes) if self.width % self.lanes == 0 else self.columns.size - first
        held = {
            self.sums.name: Read("sums", (self.columns.var, _row), self.type),
            self.total.name: Read("total", (ZERO, _row), self.type),
        }
        value = b.vectorised(b.with_scans(self.stages.result, held), var, first, count)
        index = self.nest.index({self.columns.axis: first})
        store = ir.Store(b.OUT, index, value, self.lanes, self.columns.axis, count)
        row = b.each(_v, -(-self.width // self.lanes), {b.OUT: self.columns.tile}, store)
        live = minimum(self.queries.width, self.queries.size - _top)
        owner = {b.OUT: self.queries.cell - _top}
        return b.each(_row, live, owner, b.let({self.queries.var: _top + _row}, row))

    def kernel(self) -> ir.Kernel:
        queries, span, done = (
            self.queries,
            self.queries.width,
            minimum(self.blocks.first(_block), self.keys),
        )
        padded = -(-self.width // self.rows) * self.rows

        def buffers(
            make: Callable[..., ir.Alloc], rows: dict[str, int], body: list[ir.Statement]
        ) -> ir.Statement:
            for name, count in rows.items():
                body = [make(name, self.type, [count, span], *body)]
            return body[0]

        def every(name: str, count: int, value: Expr) -> ir.Statement:
            return b.each(_t, count, {name: _c0}, self.put(name, value, _t))

        block = buffers(b.local, {"old": 1, "scale": 1}, self.one_block())
        block = buffers(
            b.scratch, {"scores": self.blocks.width, "weights": self.blocks.width}, [block]
        )
        block = b.let(
            {
                _base: self.blocks.first(_block),
                _held: minimum(self.blocks.width, self.keys - _base),
            },
            block,
        )
        invariant = (
            self.holds("peak", self.after(self.peak, done)),
            self.holds("total", self.after(self.total, done)),
            self.holds("sums", self.after(self.sums, done, minimum(_c0, self.width - 1))),
        )
        body, rows = list[ir.Statement](), {"sums": padded}
        for dot in self.dot:
            (query,) = (x for x in dot.step.parts[:2] if "outer" not in x.free)
            rows["queries"] = depth = evaluate(_read_of(dot, self.score).index[-1], {})
            packing = every("queries", depth, self.vector(self.at(query, _t)))
            body.append(ir.Ensure((packing,), (self.holds("queries", self.at(query, _c0)),)))
        body += [
            self.put("peak", self.peak.init),
            self.put("total", self.total.init),
            every("sums", padded, self.sums.init),
            ir.Loop((block,), _block.name, self.blocks.count, invariant),
            self.finish(),
        ]
        one = buffers(b.scratch, rows, [buffers(b.local, {"peak": 1, "total": 1}, body)])
        one = b.let({_top: (queries.start + _tile) * span}, one)
        tiles = b.each(
            _tile, queries.stop - queries.start, {b.OUT: queries.tile - queries.start}, one
        )
        return self.nest.kernel(
            "attention", self.stages, [queries], tiles, self.columns, self.blocks
        )


def attention(stages: Stages, isa: Isa, block: int) -> ir.Kernel:
    return _Attention(stages, isa, block).kernel()
