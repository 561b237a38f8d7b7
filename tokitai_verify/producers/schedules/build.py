"""Short spellings of kernel statements, and the steps that all schedules share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from tokitai_verify.algebra.expr import (
    ONE,
    App,
    Const,
    Expr,
    Operand,
    Read,
    Var,
    all_of,
    cast,
    equal,
    lift,
    minimum,
    select,
    substitute,
    transform,
    walk,
)
from tokitai_verify.algebra.layers import Tiles
from tokitai_verify.algebra.types import MACHINE, bits
from tokitai_verify.kernel import ir
from tokitai_verify.stages.ir import Buffer, Stages

OUT = "out"


def ceil_div(total: Expr, step: int) -> Expr:
    return (total + (step - 1)) // step


def let(values: Mapping[Var, Expr], *body: ir.Statement) -> ir.Statement:
    for var, value in reversed([*values.items()]):
        body = (ir.Let(body, var.name, value),)
    (statement,) = body
    return statement


def each(
    var: Var, extent: Operand, owners: Mapping[str, Expr], *body: ir.Statement, unroll: int = 1
) -> ir.For:
    witnesses = tuple(ir.Owner(*owner) for owner in owners.items())
    return ir.For(body, var.name, lift(extent), witnesses, unroll)


def local(name: str, type: str, shape: Sequence[int], *body: ir.Statement) -> ir.Alloc:
    return ir.Alloc(body, Buffer(name, type, tuple(map(Const, shape))), True)


def scratch(name: str, type: str, shape: Sequence[int], *body: ir.Statement) -> ir.Alloc:
    return ir.Alloc(body, Buffer(name, type, tuple(map(Const, shape))), False)


def last_axis(shape: Sequence[Expr]) -> int | None:
    """The last that may have more than one element."""
    return max((n for n, size in enumerate(shape) if size != ONE), default=None)


def lanes_for(stages: Stages, vector_bytes: int) -> int:
    """As many as let the widest value fill a register."""
    roots = [stages.result, *(scan.step for scan in stages.scans)]
    return 8 * vector_bytes // max(bits(n.type) for n in walk(*roots) if n.type in MACHINE)


@lru_cache(256)
def scheduled(schedule: Callable[..., ir.Kernel], *args: object) -> ir.Kernel:
    """Equal stages get the very same kernel, so it is checked and compiled once."""
    return schedule(*args)


def reads(root: Expr, stages: Stages) -> Iterator[Read]:
    """The reads of inputs."""
    names = {buffer.name for buffer in stages.inputs}
    return (node for node in walk(root) if isinstance(node, Read) and node.name in names)


def total_of(stages: Stages) -> Read:
    """The result's read of the last scan."""
    name = stages.scans[-1].name
    return next(n for n in walk(stages.result) if isinstance(n, Read) and n.name == name)


class Scans:
    """The scans of some stages, for a schedule that runs each where it is read."""

    def __init__(self, stages: Stages) -> None:
        self.scans = {scan.name: scan for scan in stages.scans}

    def reads(self, root: Expr) -> list[Read]:
        return [n for n in walk(root) if isinstance(n, Read) and n.name in self.scans]

    def start(self, held: Read) -> Expr:
        return self.scans[held.name].init_at(held.index[:-1])

    def step(self, held: Read) -> Expr:
        """The partial result that follows this one."""
        return self.scans[held.name].step_at(held.index[:-1], held.index[-1], held)

    def family(self, wanted: Read, k: Var) -> list[Read]:
        """Its scan after `k` terms, and those that it reads term by term, as argmax does the
        maximum. They advance together, the latest first."""
        found = [Read(wanted.name, (*wanted.index[:-1], k), wanted.type)]
        for member in found:
            for read in self.reads(self.step(member)):
                follows = read.index[-1] == k and all(k.name not in p.free for p in read.index[:-1])
                found += [read] * (follows and read not in found)
        return sorted(found, key=lambda read: -list(self.scans).index(read.name))


def is_contiguous(read: Read, var: str) -> bool:
    """Whether consecutive values of `var` read neighbouring cells."""
    moving = [position for position in read.index if position.free]
    return bool(moving) and var in moving[-1].free


def with_scans(root: Expr, held: Mapping[str, Expr]) -> Expr:
    """The expression with each read of a scan replaced by the place that holds its value."""
    return transform(root, lambda n: held.get(n.name, n) if isinstance(n, Read) else n)


def _at_most(lanes: Expr, node: Expr) -> Expr:
    return replace(node, count=minimum(node.count, lanes)) if isinstance(node, ir.Load) else node


def vectorised(root: Expr, var: str | None, first: Expr, count: Operand) -> Expr:
    """Lane n is the expression at `var = first + n`. Indices must move with `var` at unit speed,
    and any test but a read's padding must come out the same in all lanes."""

    def load(node: Expr) -> Expr:
        match node:
            case App("select", (App("lt", (k, stop)), live, Const(0) as zero), type) if (
                var in k.free and type in MACHINE
            ):
                # Lanes past the end of a padded read are zero, as a masked load makes them.
                k = substitute(k, {var: first})
                return select(k < stop, transform(live, partial(_at_most, stop - k)), zero)
            case App("select", (test, then, otherwise), type) if (
                var in test.free and type in MACHINE
            ):
                return select(substitute(test, {var: first}), then, otherwise)
        if not isinstance(node, Read) or var not in node.free:
            return node
        (axis,) = (n for n, position in enumerate(node.index) if var in position.free)
        index = tuple(substitute(position, {var: first}) for position in node.index)
        return ir.Load(node.name, index, axis, lift(count), node.type)

    return transform(root, load)


def without_tables(stages: Stages) -> tuple[Stages, dict[Var, Expr]]:
    """The stages with a variable for each table of constants, so that it is looked up once."""
    tables: dict[Expr, Var] = {}

    def named(node: Expr) -> Expr:
        match node:
            case App("cast", (App("select", _, "index") as table,), type):
                return cast(tables.setdefault(table, Var(f"table{len(tables)}")), type)
        return node

    scans = tuple(replace(scan, step=transform(scan.step, named)) for scan in stages.scans)
    plain = replace(stages, scans=scans, result=transform(stages.result, named))
    return plain, {var: table for table, var in tables.items()}


def vector_of(name: str, type: str, lanes: int, *index: Expr) -> Expr:
    """A whole vector of a buffer, along its last axis."""
    if lanes == 1:
        return Read(name, index, type)
    return ir.Load(name, index, len(index) - 1, Const(lanes), type)


def put(name: str, index: tuple[Expr, ...], value: Expr, lanes: int) -> ir.Store:
    """Store a whole vector along the last axis."""
    return ir.Store(name, index, value, lanes, len(index) - 1, Const(lanes))


def made_of(kernel: ir.Kernel, *cuts: Tiles) -> ir.Kernel:
    """Note the tiles that a kernel was built from. They are no field, so no plan stores them."""
    vars(kernel)["cuts"] = tuple(cut for cut in dict.fromkeys(cuts) if cut.width > 1)
    return kernel


def cuts_of(kernel: ir.Kernel) -> tuple[Tiles, ...]:
    return tuple(vars(kernel).get("cuts", ()))


@dataclass(frozen=True)
class _OnAxis:
    axis: int


@dataclass(frozen=True)
class Tiling(Tiles, _OnAxis):
    """The tiles of an output axis, which the grid hands out."""

    @property
    def size(self) -> Expr:
        return self.extent

    @property
    def var(self) -> Var:
        return Var(f"i{self.axis}")

    @property
    def cell(self) -> Expr:
        return ir.cell(self.axis + 1)[self.axis]

    @property
    def start(self) -> Var:
        return Var(f"start{self.axis}")

    @property
    def stop(self) -> Var:
        return Var(f"stop{self.axis}")

    @property
    def tile(self) -> Expr:
        """The tile to which a cell of the output belongs."""
        return self.owner(self.cell)

    @property
    def grid(self) -> ir.Axis:
        return ir.Axis(self.start.name, self.stop.name, self.count, self.tile)


def in_vectors(stages: Stages, axis: int, lanes: int) -> Tiling:
    return Tiling(
        axis, stages.output.shape[axis], lanes, "hardware", name=f"axis {axis} in vectors"
    )


def over_box(axes: Sequence[Tiling], body: ir.Statement) -> ir.Statement:
    """A loop for each of these axes, over the places that the grid has handed out."""
    for axis in reversed(axes):
        step = Var(f"step{axis.axis}")
        inner = let({axis.var: axis.start + step}, body)
        body = each(step, axis.stop - axis.start, {OUT: axis.cell - axis.start}, inner)
    return body


class Nest:
    """The loops over the output axes that a schedule does not tile itself."""

    def __init__(self, stages: Stages, tiled: Sequence[int | None]) -> None:
        shape = stages.output.shape
        self.rank = len(shape)
        self.plain = [Tiling(n, size, 1) for n, size in enumerate(shape) if n not in tiled]

    @property
    def here(self) -> Expr:
        """That a cell of the output belongs to the current iteration."""
        return all_of(equal(axis.cell, axis.var) for axis in self.plain)

    def index(self, given: Mapping[int, Expr]) -> tuple[Expr, ...]:
        return tuple(given.get(axis, Var(f"i{axis}")) for axis in range(self.rank))

    def kernel(
        self, name: str, stages: Stages, tiles: Sequence[Tiling], body: ir.Statement, *cuts: Tiles
    ) -> ir.Kernel:
        """The grid hands out `tiles`, and the body has loops over the other `cuts`."""
        body, grid = over_box(self.plain, body), tuple(axis.grid for axis in (*self.plain, *tiles))
        return made_of(ir.Kernel(name, stages, grid, (body,)), *tiles, *cuts)


def in_blocks(
    start: Expr, stop: Expr, tile: Expr, blocks: Tiles, names: Sequence[Var], *body: ir.Statement
) -> ir.Statement:
    """The tiles `start..stop`, a block at a time. `names` are the block, its start, its size."""
    (block, first, held), ours = names, replace(blocks, extent=stop - start)
    inner = let({first: start + ours.first(block), held: minimum(ours.width, stop - first)}, *body)
    return each(block, ours.count, {OUT: ours.owner(tile - start)}, inner)


def either(test: Expr, make: Callable[[bool], Sequence[ir.Statement]]) -> ir.If:
    """The same step twice: once knowing `test`, which lets it skip its edge cases."""
    return ir.If(tuple(make(True)), test, tuple(make(False)))
