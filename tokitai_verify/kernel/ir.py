"""Kernels.

    s ::= Store | Prefetch | Let | If | Alloc | For | Loop | Ensure

A kernel fills the part of its output that lies in one box of a grid. Threads are given disjoint
boxes and share nothing else that is written. `Owner` and `Holds` are witnesses: the checker needs
them, verifies them, and no code is printed for them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tokitai_verify.algebra.expr import ONE, TRUE, Expr, Var
from tokitai_verify.algebra.text import listed, text
from tokitai_verify.stages.ir import Buffer, Stages


def cell(rank: int) -> tuple[Expr, ...]:
    """The variables by which a witness speaks of any one cell of a buffer."""
    return _CELL[:rank]


_CELL = tuple(Var(f"@{axis}") for axis in range(32))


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
    """An unwritten buffer of constant shape, private to the thread: on its stack if `local`."""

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

    @cached_property
    def scratch(self) -> tuple[Buffer, ...]:
        """The buffers that each thread is lent, in the order of their `Alloc` statements."""
        allocs = [s for s in statements(self.body) if isinstance(s, Alloc)]
        return tuple(alloc.buffer for alloc in allocs if not alloc.local)


def statements(body: Block) -> Iterator[Statement]:
    """Every statement, in the order of the text."""
    for statement in body:
        yield statement
        for block in statement.blocks:
            yield from statements(block)


def stored(body: Block) -> set[str]:
    """The names of the buffers that a block writes."""
    return {s.buffer for s in statements(body) if isinstance(s, Store)}
