"""Any stages, with each scan run where its parameters are first known. Terms keep their order.

    for each tile of 4 rows:
        the scans that are the same all along a row, for the 4 rows in step
        for each row, and each vector of the last axis:
            the other scans;  out[row, vector] = result

A scan that `Lowering.in_lanes` has split runs as one vector. What no vector instruction can do is
done an element at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    ZERO,
    App,
    Const,
    Expr,
    Read,
    Var,
    all_of,
    minimum,
    substitute,
    swapped,
)
from tokitai_verify.algebra.layers import Tiles
from tokitai_verify.kernel import ir
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.producers.schedules.lanes import Lanes, conditions_for
from tokitai_verify.stages.ir import COUNTER, Stages

LANE = "l"
"""The parameter of a scan that has been split into lanes."""
_ROWS = 4
_UNROLLED_TERMS = 7
_tile, _top, _row, _vector, _j, _lane = map(Var, ("tile", "top", "row", "vector", "j", "lane"))
_c0, _c1 = ir.cell(2)

Then = Callable[[Expr], Sequence[ir.Statement]]


@dataclass(frozen=True)
class _Frame:
    """What a statement computes at once: some rows in step, and some lanes of a variable.

    If that is the rows' own variable, then each row is a lane.
    """

    rows: b.Tiling | None = None
    var: str = "#none"
    first: Expr = ZERO
    lanes: int = 1
    live: Expr = ONE

    @property
    def in_step(self) -> bool:
        return self.rows is not None and self.rows.var.name != self.var

    @property
    def row(self) -> Expr:
        return _row if self.in_step else ZERO

    def cell(self, name: str, type: str) -> Expr:
        """A row's value in a buffer. It means the same in the frames inside this one."""
        if self.rows and not self.in_step:
            return Read(name, (ZERO, _row), type)
        return b.vector_of(name, type, self.lanes, self.row, ZERO)

    def local(self, name: str, type: str, *body: ir.Statement) -> ir.Statement:
        return b.local(name, type, [_ROWS if self.in_step else 1, self.lanes], *body)

    def code(self, root: Expr) -> Expr:
        """A tile that hangs over the edge repeats the last row."""
        root = Lanes(self.var, self.first, self.lanes).vector(root, self.live)
        if self.rows and self.in_step:
            return substitute(root, {self.rows.var.name: minimum(_top + _row, self.rows.size - 1)})
        return Lanes(_row.name, ZERO, _ROWS).vector(root, _ROWS) if self.rows else root

    def holds(self, name: str, value: Expr) -> ir.Holds:
        at, known = {self.var: self.first + _c1}, _c1 < self.live
        if self.rows and self.in_step:
            at[self.rows.var.name], known = _top + _c0, _top + _c0 < self.rows.size
        return ir.Holds(name, TRUE, substitute(value, at), known)

    def assign(self, name: str, value: Expr) -> ir.Statement:
        store = b.put(name, (self.row, ZERO), self.code(value), self.lanes)
        return b.each(_row, _ROWS, {name: _c0}, store, unroll=_ROWS) if self.in_step else store


class _Nested(b.Scans):
    def __init__(self, stages: Stages, lanes: int) -> None:
        super().__init__(stages)
        self.stages, self.lanes, self.numbers = stages, lanes, count()
        self.cuts: list[Tiles] = []
        self.held: dict[Expr, Expr] = {}
        """For each partial result that is in scope, the cell that holds it."""

    def needed(self, root: Expr) -> list[Read]:
        """Every partial result that an expression rests on, the innermost first."""
        found: dict[Read, None] = {}

        def visit(read: Read) -> None:
            if read not in found:
                scan, params = self.scans[read.name], read.index[:-1]
                step = scan.step_at(params, Var(f"#{read.name}"), Const(0, read.type))
                for inner in (*self.reads(scan.init_at(params)), *self.reads(step)):
                    visit(inner)
                found[read] = None

        for read in self.reads(root):
            visit(read)
        return [*found]

    def resolved(self, root: Expr) -> Expr:
        return swapped(root, self.held)

    def settled(self, root: Expr, var: str) -> Iterator[Expr]:
        """The largest parts that are worked out from scans, and are the same for every `var`."""
        if isinstance(root, App) and root.op != "select" and self.reads(root):
            if var not in root.free:
                yield root
            else:
                yield from (found for part in root.args for found in self.settled(part, var))

    def value(self, root: Expr, frame: _Frame, then: Then, but: str = "#") -> list[ir.Statement]:
        """Run the scans that `root` rests on, save those that depend on the variable `but`."""
        for read in self.needed(root):
            if read not in self.held and not any(
                name[0] == "#" or name == but for name in read.free
            ):
                return self.run(read, frame, lambda: self.value(root, frame, then, but))
        return [*then(self.resolved(root))]

    def run(
        self, wanted: Read, frame: _Frame, then: Callable[[], list[ir.Statement]]
    ) -> list[ir.Statement]:
        k, terms = Var(f"{COUNTER.name}{next(self.numbers)}"), wanted.index[-1]
        family = self.family(wanted, k)
        names = {read: f"{k.name}_{n}" for n, read in enumerate(family)}
        outer = dict(self.held)

        def cell(read: Read) -> Expr:
            return frame.cell(names[read], read.type)

        def assign(read: Read, value: Expr) -> list[ir.Statement]:
            return self.value(value, frame, lambda known: [frame.assign(names[read], known)])

        def loop() -> list[ir.Statement]:
            before = dict(self.held)
            body = [s for r in family for s in assign(r, self.start(r))]
            self.held |= {read: cell(read) for read in family}
            steps = tuple(s for read in family for s in assign(read, self.step(read)))
            self.held = before
            short = isinstance(terms, Const) and 0 < terms.value <= _UNROLLED_TERMS
            unroll = terms.value if isinstance(terms, Const) and short else 1
            invariant = tuple(frame.holds(name, read) for read, name in names.items())
            return [*body, ir.Loop(steps, k.name, frame.code(terms), invariant, unroll)]

        body = self.split(self.step(family[0]), k, frame, loop)
        self.held[wanted] = cell(next(read for read in family if read.name == wanted.name))
        body += then()
        self.held = outer
        for read, name in names.items():
            body = [frame.local(name, read.type, *body)]
        return body

    def split(
        self, step: Expr, k: Var, frame: _Frame, loop: Callable[[], list[ir.Statement]]
    ) -> list[ir.Statement]:
        """If the loop joins lanes, they are all run first, as one vector."""
        for read in self.reads(step):
            params = dict(zip(self.scans[read.name].params, read.index, strict=False))
            if params.get(LANE) == k and (frame.rows or frame.lanes == 1):

                def join(lanes: Read = read) -> list[ir.Statement]:
                    vector = self.held[lanes]
                    assert isinstance(vector, ir.Load)
                    self.held[lanes] = Read(vector.name, (vector.index[0], k), vector.type)
                    return loop()

                terms = read.index[-1] * self.lanes
                self.cuts.append(
                    cut := Tiles(terms, self.lanes, "hardware", "sum", "terms in vectors")
                )
                return self.run(read, _Frame(frame.rows, k.name, ZERO, cut.width, self.all), join)
        return loop()

    @property
    def all(self) -> Expr:
        return Const(self.lanes)

    def conditions(self, var: str, lanes: int, inner: str | None = None) -> list[Expr] | None:
        """What it takes to compute vectors of `var`: of all that depends on it, or else of what
        does not depend on the `inner` variable."""
        result = self.stages.result
        roots = [*self.settled(result, inner)] if inner else [result]
        for read in self.needed(result):
            scan, params = self.scans[read.name], read.index[:-1]
            if var not in read.free or inner in read.free:
                continue
            if var in read.index[-1].free or (LANE in scan.params and not inner):
                return None
            step = scan.step_at(params, Var(f"#{read.name}"), Const(0, read.type))
            roots += [scan.init_at(params), step]
        blank = {name: Const(0, scan.type) for name, scan in self.scans.items()}
        found: list[Expr] = []
        for root in roots:
            own = conditions_for(b.with_scans(root, blank), var, lanes)
            if own is None or any(name[0] == "#" for each in own for name in each.free):
                return None
            found += own
        return found

    def store(self, frame: _Frame, axis: int | None) -> list[ir.Statement]:
        index = tuple(frame.first if name == frame.var else Var(name) for name in self.stages.axes)

        def stored(value: Expr) -> list[ir.Statement]:
            return [ir.Store(b.OUT, index, frame.code(value), frame.lanes, axis or 0, frame.live)]

        return self.value(self.stages.result, frame, stored)

    def along(self, tiling: b.Tiling, start: Expr, stop: Expr) -> ir.Statement:
        """The vectors `start..stop` of one row of the output."""
        var, lanes, size = tiling.var.name, self.lanes, tiling.size
        conditions = self.conditions(var, lanes)

        def vector(live: Expr) -> tuple[ir.Statement, ...]:
            return tuple(self.store(_Frame(None, var, _j, lanes, live), tiling.axis))

        def one_by_one() -> tuple[ir.Statement, ...]:
            body = b.let({tiling.var: _j + _lane}, *self.store(_Frame(), None))
            return (b.each(_lane, minimum(lanes, size - _j), {b.OUT: tiling.cell - _j}, body),)

        whole = _j + lanes <= size
        body: tuple[ir.Statement, ...]
        if conditions is None:
            body = one_by_one()
        elif conditions:
            regular = substitute(all_of(dict.fromkeys(conditions)), {var: _j})
            body = (ir.If(vector(self.all), whole & regular, one_by_one()),)
        elif isinstance(size, Const) and size.value % lanes == 0:
            body = vector(self.all)
        else:
            body = (ir.If(vector(self.all), whole, vector(size - _j)),)
        each = b.let({_j: (start + _vector) * lanes}, *body)
        return b.each(_vector, stop - start, {b.OUT: tiling.tile - start}, each)


def nested(stages: Stages, axis: int | None, row_axis: int | None, lanes: int) -> ir.Kernel:
    """Vectors run along `axis`. What is the same all along it is run for tiles of `row_axis`."""
    schedule, shape = _Nested(stages, lanes), stages.output.shape
    columns = None if axis is None else b.in_vectors(stages, axis, lanes)
    var = columns.var.name if columns else "#"
    shared = any(
        var not in read.free and all(name[0] != "#" for name in read.free)
        for read in schedule.needed(stages.result)
    )
    if columns and not shared:
        body = schedule.along(columns, columns.start, columns.stop)
        return b.Nest(stages, [axis]).kernel("nested", stages, [columns], body, *schedule.cuts)
    rows = None
    if row_axis is not None:
        rows = b.Tiling(row_axis, shape[row_axis], _ROWS, name=f"axis {row_axis} in register tiles")

    def settle(_: Expr) -> Sequence[ir.Statement]:
        parts = dict.fromkeys(schedule.settled(stages.result, var) if columns else ())
        names = {part: f"kept{n}" for n, part in enumerate(parts)}
        body = [frame.assign(name, schedule.resolved(part)) for part, name in names.items()]
        schedule.held |= {part: frame.cell(name, part.type) for part, name in names.items()}
        body += each_row()
        for part, name in names.items():
            body = [frame.local(name, part.type, *body)]
        return body

    def each_row() -> Sequence[ir.Statement]:
        body = (
            [schedule.along(columns, ZERO, columns.count)]
            if columns
            else schedule.store(_Frame(), None)
        )
        if rows is None:
            return body
        live, owner = minimum(_ROWS, rows.size - _top), {b.OUT: rows.cell - _top}
        return [b.each(_row, live, owner, b.let({rows.var: _top + _row}, *body))]

    frame, top = _Frame(rows), (rows.start + _tile) * _ROWS if rows else ZERO
    if rows and schedule.conditions(rows.var.name, _ROWS, var) == []:
        frame = _Frame(rows, rows.var.name, _top, _ROWS, rows.size - _top)
    body = b.let({_top: top}, *schedule.value(stages.result, frame, settle, var))
    if rows:
        body = b.each(_tile, rows.stop - rows.start, {b.OUT: rows.tile - rows.start}, body)
    nest, inner = b.Nest(stages, [axis, row_axis]), [columns] if columns else []
    return nest.kernel("nested", stages, [rows] if rows else [], body, *inner, *schedule.cuts)
