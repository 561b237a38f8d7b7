"""Kernels.

    s ::= Store | Prefetch | Let | If | Alloc | For | Loop | Ensure
        | Together | Barrier | Collective                        (on a GPU)

A kernel fills the part of its output that lies in one box of a grid. On a CPU, threads are given
disjoint boxes and share nothing else that is written. On a GPU, each point of the grid is given to
a block of threads, which all run the body, and share the output and what is not `local`.

`Owner` and `Holds` are witnesses: the checker needs them, verifies them, and no code is printed
for them.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tokitai_verify.algebra.expr import ONE, TRUE, Const, Expr, Read, Var
from tokitai_verify.algebra.indices import concrete
from tokitai_verify.algebra.text import listed, text
from tokitai_verify.algebra.types import MACHINE
from tokitai_verify.stages.ir import Buffer, Stages


def cell(rank: int) -> tuple[Expr, ...]:
    """The variables by which a witness speaks of any one cell of a buffer."""
    return _CELL[:rank]


_CELL = tuple(Var(f"@{axis}") for axis in range(32))
THREAD = Var("thread")
"""On a GPU, a thread's number in its block. Consecutive threads form the warps."""


def is_wide(index: tuple[Expr, ...], axis: int, count: Expr, lanes: int) -> bool:
    """Whether a GPU makes this access to memory in one piece, so that it must be aligned."""
    return lanes > 1 and axis == len(index) - 1 and count == Const(lanes)


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """Lane n is the cell n steps from `index` along `axis` if n < `count`, and zero otherwise.

    In a vector statement every other leaf, a `Read` included, is the same in all lanes.
    """

    name: str
    index: tuple[Expr, ...]
    axis: int
    count: Expr
    type: str

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (*self.index, self.count)

    def rebuilt(self, parts: tuple[Expr, ...]) -> Expr:
        return Load(self.name, parts[:-1], self.axis, parts[-1], self.type)

    def head(self) -> Hashable:
        return (self.name, self.axis)

    def __str__(self) -> str:
        return lanes_text(self.name, self.index, self.axis, self.count)


def lanes_text(name: str, index: tuple[Expr, ...], axis: int, count: Expr) -> str:
    spelled = [text(i) + (f" +: {text(count)}" if n == axis else "") for n, i in enumerate(index)]
    return f"{name}[{', '.join(spelled)}]"


@dataclass(frozen=True)
class Owner:
    """The one iteration of a loop that may touch each cell of a buffer."""

    buffer: str
    iteration: Expr


@dataclass(frozen=True)
class Holds:
    """The cells that satisfy `where` are written, and hold `value` if they also satisfy `known`.

    Every other cell is as it was when the statement that bears this witness began.
    """

    buffer: str
    where: Expr
    value: Expr
    known: Expr = TRUE


class Statement:
    @property
    def blocks(self) -> tuple[tuple[Statement, ...], ...]:
        """The bodies directly inside this statement."""
        return ()


Block = tuple[Statement, ...]


@dataclass(frozen=True)
class _Scope(Statement):
    body: tuple[Statement, ...]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(frozen=True)
class Store(Statement):
    """Compute `value` in every lane, then write the first `count` lanes along `axis`."""

    buffer: str
    index: tuple[Expr, ...]
    value: Expr
    lanes: int = 1
    axis: int = 0
    count: Expr = ONE
    late: bool = False
    """Whether it is a copy into shared memory that may land at any time up to the next barrier."""

    @property
    def target(self) -> str:
        if self.lanes == 1:
            return f"{self.buffer}[{listed(self.index)}]"
        return lanes_text(self.buffer, self.index, self.axis, self.count)


@dataclass(frozen=True)
class Prefetch(Statement):
    buffer: str
    index: tuple[Expr, ...]


@dataclass(frozen=True)
class Let(_Scope):
    name: str
    value: Expr


@dataclass(frozen=True)
class If(_Scope):
    condition: Expr
    otherwise: tuple[Statement, ...] = ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body, self.otherwise)


@dataclass(frozen=True)
class Alloc(_Scope):
    """An unwritten buffer of constant shape. It is the thread's own if `local`, or on a CPU."""

    buffer: Buffer
    local: bool


@dataclass(frozen=True)
class For(_Scope):
    """A loop over `0 <= var < extent` whose iterations are independent."""

    var: str
    extent: Expr
    owners: tuple[Owner, ...]
    unroll: int = 1


@dataclass(frozen=True)
class Loop(_Scope):
    """A loop that carries values. Its `invariant` holds before iteration `var`."""

    var: str
    extent: Expr
    invariant: tuple[Holds, ...]
    unroll: int = 1


@dataclass(frozen=True)
class Ensure(_Scope):
    """A block and a summary of its effect, which keeps the queries that follow it small."""

    effect: tuple[Holds, ...]


@dataclass(frozen=True)
class Together(_Scope):
    """The one place where a block's threads write what they share. Owners here name threads."""

    owners: tuple[Owner, ...]


@dataclass(frozen=True)
class Barrier(Statement):
    """Each thread waits for its late copies, and then for the whole block."""


@dataclass(frozen=True)
class Collective(Statement):
    """A row of `collectives`. Each read is the first of a run of cells along the last axis."""

    instruction: str
    target: Read
    operands: tuple[Read, ...]
    var: str = ""
    invariant: tuple[Holds, ...] = ()
    """For a product, what the target holds before the term `var`."""


@dataclass(frozen=True)
class Axis:
    """An axis of the grid. A call is given `0 <= start < stop <= extent`."""

    start: str
    stop: str
    extent: Expr
    owner: Expr
    """The place on this axis to which each cell of the output belongs."""


@dataclass(frozen=True)
class Kernel:
    name: str
    stages: Stages
    grid: tuple[Axis, ...]
    body: tuple[Statement, ...]
    device: str = ""
    """One of `devices.DEVICES`, or nothing for a CPU."""
    threads: int = 1
    """In a block."""

    @cached_property
    def scratch(self) -> tuple[Buffer, ...]:
        """The buffers that each box is lent, in the order of their `Alloc` statements."""
        allocs = [s for s in statements(self.body) if isinstance(s, Alloc)]
        return tuple(alloc.buffer for alloc in allocs if not alloc.local)


def shared_offsets(kernel: Kernel, alignment: int) -> list[int]:
    """In bytes, where each scratch buffer starts in one allocation, and then where that ends."""
    offsets = [0]
    for buffer in kernel.scratch:
        cells = math.prod(concrete(buffer.shape, {}))
        blocks = -(-cells * MACHINE[buffer.type].dtype.itemsize // alignment)
        offsets.append(offsets[-1] + blocks * alignment)
    return offsets


def statements(body: Block) -> Iterator[Statement]:
    """Every statement, in the order of the text."""
    for statement in body:
        yield statement
        for block in statement.blocks:
            yield from statements(block)


def stored(body: Block) -> set[str]:
    """The names of the buffers that a block writes."""
    writes = (s for s in statements(body) if isinstance(s, Store | Collective))
    return {s.buffer if isinstance(s, Store) else s.target.name for s in writes}
