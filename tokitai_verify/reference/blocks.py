"""Runs a GPU kernel with a block's threads in step, and stops at anything that is undefined.

It ignores the witnesses, and finds races by noting who has touched each cell since the last
barrier, so it is a second opinion on the checker. An index or a value has a row for each thread.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokitai_verify.algebra.expr import App, Const, Expr, Read, Var
from tokitai_verify.algebra.indices import concrete, evaluate
from tokitai_verify.algebra.text import text
from tokitai_verify.algebra.types import INDEX, MACHINE, from_bits
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.collectives import Deal, Product
from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.kernel.grid import boxes
from tokitai_verify.reference.interpreter import Fault, Overlap, Unwritten, Watch, interpret
from tokitai_verify.reference.operators import MEANINGS, computed, position
from tokitai_verify.stages.ir import Buffer

_NOBODY, _ANYBODY = -1, -2
_ON_INDICES: dict[str, Any] = {
    **{name: MEANINGS[name] for name in ("add", "sub", "mul", "div", "mod")},
    **{"min": np.minimum, "max": np.maximum, "not": np.logical_not},
    **{"lt": np.less, "le": np.less_equal, "eq": np.equal, "or": np.logical_or},
    "and": lambda *conditions: np.logical_and.reduce(conditions),
}
_MAX_TRIPS = 10_000


class TooLong(Fault):
    """A loop was not followed to its end."""


def factors_of(row: Product, warp: int, a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    """For each term in turn, the two factors that each thread's sums take."""
    thread, element = np.indices((len(a), row.c.count))
    for k in range(row.terms):
        (x, x_at), (y, y_at) = row.sources(thread % warp, element, k)
        yield a[thread - thread % warp + x, x_at], b[thread - thread % warp + y, y_at]


class _Memory:
    def __init__(self, name: str, values: np.ndarray, written: bool = False, own: bool = False):
        """If it is each thread's `own`, its first axis is the thread."""
        self.name, self.values, self.own = name, values, own
        self.written = np.full(values.shape, written)
        self.writer, self.reader = (np.full(values.shape, _NOBODY, np.int16) for _ in range(2))
        self.touched = np.zeros(values.shape, bool)

    def settle(self) -> None:
        self.writer[...] = self.reader[...] = _NOBODY

    def note(self, cells: tuple[Any, ...], threads: Any, writes: bool, adrift: bool) -> None:
        self.touched[cells] = True
        marks = self.writer if writes else self.reader
        for earlier in (self.writer, self.reader)[: 1 + writes]:
            other = earlier[cells]
            self._refuse((other != _NOBODY) & (adrift | (other != threads)), cells, threads, other)
        before = marks[cells]
        marks[cells] = threads
        if writes:
            self._refuse(marks[cells] != threads, cells, threads, marks[cells])
        several = adrift | (marks[cells] != threads) | ((before != _NOBODY) & (before != threads))
        marks[tuple(axis[several] for axis in cells)] = _ANYBODY

    def _refuse(self, wrong: Any, cells: tuple[Any, ...], threads: Any, others: Any) -> None:
        if wrong.any():
            n = wrong.argmax()
            other = "others" if others[n] == _ANYBODY else f"thread {others[n]}"
            at = [int(axis[n]) for axis in cells]
            problem = f"thread {threads[n]} races with {other} on {self.name}{at}"
            raise Fault(problem, self.name, at, [threads[n], *[others[n]] * int(others[n] >= 0)])


class _Block:
    def __init__(
        self,
        kernel: ir.Kernel,
        names: dict[str, int],
        memory: dict[str, _Memory],
        watch: Watch | None,
    ):
        self.watch = watch
        self.device, self.threads = DEVICES[kernel.device], np.arange(kernel.threads)
        self.names = {name: np.full(kernel.threads, value) for name, value in names.items()}
        self.names[ir.THREAD.name] = self.threads
        self.shared = {b.name: self.fresh(b, False) for b in kernel.scratch}
        self.memory, self.given = memory, {buffer.name for buffer in kernel.stages.inputs}
        self.shared[kernel.stages.output.name] = memory[kernel.stages.output.name]

    def fresh(self, buffer: Buffer, own: bool) -> _Memory:
        shape = [len(self.threads)] * own + [evaluate(axis, {}) for axis in buffer.shape] or [1]
        return _Memory(buffer.name, np.zeros(shape, MACHINE[buffer.type].dtype), own=own)

    def index(self, node: Expr, on: Any) -> Any:
        if isinstance(node, Var | Const):
            return self.names[node.name] if isinstance(node, Var) else np.full(len(on), node.value)
        assert isinstance(node, App)
        if node.op == "position":
            return position(self.value(node.args[0], 1, on, {})[:, 0], self.index(node.args[1], on))
        if node.op == "select":
            chosen = self.index(node.args[0], on) != 0
            then, otherwise = map(self.index, node.args[1:], (on & chosen, on & ~chosen))
            return np.where(chosen, then, otherwise)
        args = [self.index(arg, on) for arg in node.args]
        if node.op in ("div", "mod") and (args[0][on] < 0).any():
            first = (on & (args[0] < 0)).argmax()
            raise Fault(f"{text(node)} divides {args[0][first]} by {args[1][0]}", threads=[first])
        result = _ON_INDICES[node.op](*args)
        if node.op in ("add", "sub", "mul") and (result != result.astype(np.int32))[on].any():
            raise Fault(f"{text(node)} overflows")
        return result

    def cells(
        self, access: ir.Load | ir.Store, name: str, lanes: int, on: Any, adrift: bool
    ) -> tuple[tuple[Any, ...], Any]:
        """The cells that are touched, and which lanes of which threads touch them."""
        memory, index = self.memory[name], [self.index(i, on) for i in access.index]
        count = self.index(access.count, on) if lanes > 1 else np.ones(len(on))
        live = on[:, None] & (np.arange(lanes) < count[:, None])
        threads, lane = np.nonzero(live)
        cells = [i[threads] + lane * (n == access.axis) for n, i in enumerate(index)]
        shape = memory.values.shape[memory.own :]
        for axis, length in zip(cells, shape, strict=False):
            if (outside := (axis < 0) | (axis >= length)).any():
                at = [int(each[outside.argmax()]) for each in cells]
                first = threads[outside][0]
                problem = f"thread {first}: {name}{at} is outside {list(shape)}"
                raise Fault(problem, name, at, [first])
        if (count[on] < 1).any():
            raise Fault(f"an access to {name} has no lane")
        wide = not memory.own and ir.is_wide(access.index, access.axis, access.count, lanes)
        if wide and (odd := np.ravel_multi_index(cells, shape)[::lanes] % lanes > 0).any():
            at, first = [int(x[odd.argmax() * lanes]) for x in cells], threads[::lanes][odd][0]
            raise Fault(f"an access to {lanes} cells of {name} is not aligned", name, at, [first])
        found = (*[threads] * memory.own, *cells) or (0 * threads,)
        if not memory.own and name not in self.given:
            memory.note(found, threads, isinstance(access, ir.Store), adrift)
        return found, live

    def load(self, load: ir.Load, lanes: int, on: Any, adrift: bool = False) -> Any:
        memory, (cells, live) = (
            self.memory[load.name],
            self.cells(load, load.name, lanes, on, adrift),
        )
        if not (written := memory.written[cells]).all():
            at = [int(axis[written.argmin()]) for axis in cells][memory.own :]
            first = np.nonzero(live)[0][written.argmin()]
            raise Fault(f"{load.name}{at} is read before it is written", load.name, at, [first])
        result = np.zeros(live.shape, memory.values.dtype)
        result[live] = memory.values[cells]
        return result

    def store(self, store: ir.Store, value: Any, on: Any) -> None:
        memory = self.memory[store.buffer]
        cells, live = self.cells(store, store.buffer, store.lanes, on, store.late)
        memory.values[cells], memory.written[cells] = np.broadcast_to(value, live.shape)[live], True

    def value(self, node: Expr, lanes: int, on: Any, known: dict[Expr, Any]) -> Any:
        if node in known:
            return known[node]
        dtype = MACHINE[node.type].dtype
        match node:
            case Const(pattern, type):
                result = np.full((len(on), 1), from_bits(pattern, type))
            case Read(name, index, type):
                result = self.load(ir.Load(name, index, -1, Const(1), type), 1, on)
            case ir.Load():
                result = self.load(node, lanes, on)
            case App("select", (test, then, otherwise)):
                chosen = self.index(test, on) != 0
                arms = (
                    self.value(arm, lanes, on & mask, {})
                    for arm, mask in ((then, chosen), (otherwise, ~chosen))
                )
                result = np.where(chosen[:, None], *arms)
            case App("cast", (whole,)) if whole.type == INDEX:
                result = self.index(whole, on)[:, None].astype(dtype)
            case App(op, args):
                operands = np.broadcast_arrays(*(self.value(x, lanes, on, known) for x in args))
                result = computed(op, operands, dtype)
        known[node] = result
        return result

    def all_here(self, what: str, on: Any) -> None:
        if not on.all():
            problem = f"thread {on.argmax()} reaches {what}, and thread {on.argmin()} does not"
            raise Fault(problem, threads=[on.argmax(), on.argmin()])

    def collective(self, statement: ir.Collective, on: Any) -> None:
        self.all_here(statement.instruction, on)
        row, target, warp = (
            self.device.instruction(statement.instruction),
            statement.target,
            self.device.warp,
        )
        assert row is not None

        def run(read: Read, count: int) -> Any:
            load = ir.Load(read.name, read.index, len(read.index) - 1, Const(count), read.type)
            return self.load(load, count, on, adrift=True)

        count, given = row.runs[0][1], zip(statement.operands, row.runs[1:], strict=True)
        operands = [run(read, length) for read, (_, length) in given]
        if isinstance(row, Deal):
            thread, element = np.indices((len(on), count))
            lane, offset = row.source(thread % warp, element)
            result = operands[0][thread - thread % warp + lane, offset]
        else:
            result = run(target, count)
            for a, b in factors_of(row, warp, *operands):
                result = MEANINGS[row.op](a.astype(result.dtype), b.astype(result.dtype), result)
        axis = len(target.index) - 1
        self.store(
            ir.Store(target.name, target.index, target, count, axis, Const(count)), result, on
        )

    def run(self, body: ir.Block, on: Any) -> None:
        for statement in body if on.any() else ():
            if self.watch:
                self.watch(statement, self.names, on)
            match statement:
                case ir.Store(value=value, lanes=lanes):
                    self.store(statement, self.value(value, lanes, on, {}), on)
                case ir.Let(inner, name, value):
                    self.names[name] = self.index(value, on)
                    self.run(inner, on)
                case ir.If(inner, test, otherwise):
                    chosen = self.index(test, on) != 0
                    self.run(inner, on & chosen)
                    self.run(otherwise, on & ~chosen)
                case ir.Alloc(inner, buffer, local):
                    memory = self.fresh(buffer, True) if local else self.shared[buffer.name]
                    self.memory[buffer.name], memory.written[...] = memory, False
                    self.run(inner, on)
                case ir.For(inner, var, extent) | ir.Loop(inner, var, extent):
                    if (trips := self.index(extent, on))[on].max() > _MAX_TRIPS:
                        raise TooLong(f"loop {var} runs more than {_MAX_TRIPS} times")
                    for iteration in range(trips[on].max()):
                        self.names[var] = np.full(len(on), iteration)
                        self.run(inner, on & (iteration < trips))
                case ir.Ensure(inner) | ir.Together(inner):
                    self.run(inner, on)
                case ir.Barrier():
                    self.all_here("a barrier", on)
                    for memory in self.shared.values():
                        memory.settle()
                case ir.Collective():
                    self.collective(statement, on)
                case _:
                    raise ValueError(f"unknown statement {statement!r}")


@np.errstate(all="ignore")
def interpret_blocks(
    kernel: ir.Kernel, sizes: Sequence[int], inputs: Sequence[Any], watch: Watch | None = None
) -> np.ndarray:
    """The output, with each block run as if it saw nothing of the others."""
    stages, out = kernel.stages, kernel.stages.output
    named = dict(zip(stages.sizes, sizes, strict=True))
    shape = concrete(out.shape, named)
    result = _Memory(out.name, np.zeros(shape or 1, MACHINE[out.type].dtype))
    given = {
        buffer.name: _Memory(buffer.name, np.atleast_1d(x), True)
        for buffer, x in zip(stages.inputs, inputs, strict=True)
    }
    for point in np.ndindex(*(max(evaluate(axis.extent, named), 0) for axis in kernel.grid)):
        own, names = _Memory(out.name, np.zeros_like(result.values)), dict(named)
        for axis, start in zip(kernel.grid, point, strict=True):
            names |= {axis.start: start, axis.stop: start + 1}
        _Block(kernel, names, given | {out.name: own}, watch).run(
            kernel.body, np.ones(kernel.threads, bool)
        )
        if (twice := own.touched & result.touched).any():
            at = np.argwhere(twice)[0].tolist()
            raise Overlap(
                f"block {list(point)} and an earlier one both touch {out.name}{at}", out.name, at
            )
        np.copyto(result.values, own.values, where=own.written)
        result.written |= own.written
        result.touched |= own.touched
    if not result.written.all():
        raise Unwritten(out.name, np.argwhere(~result.written)[0].tolist())
    return result.values.reshape(shape)


def interpreted(
    kernel: ir.Kernel,
    sizes: Sequence[int],
    inputs: Sequence[Any],
    parts: int = 1,
    watch: Watch | None = None,
) -> np.ndarray:
    """Any kernel's output. A CPU's grid is cut into at most `parts` boxes."""
    if kernel.device:
        return interpret_blocks(kernel, sizes, inputs, watch)
    return interpret(kernel, sizes, inputs, boxes(kernel, sizes, parts), watch)
