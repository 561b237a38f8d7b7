"""Kernels that a block of threads runs together.

`thread` is one more symbolic number, so every query covers all threads, and a state says what is
so from any thread's side. Threads are followed in step, which `races` shows to lose nothing. What
one of them takes from another is that state with the other's number in it; that is sound only
where all threads have come by the same way, which is the obligation `divergence`.
"""

from tokitai_verify.algebra.expr import (
    Const,
    Expr,
    Read,
    Var,
    all_of,
    equal,
    has_position,
    implies,
    lift,
    substitute,
    walk,
    within,
)
from tokitai_verify.algebra.types import MACHINE
from tokitai_verify.checker import races
from tokitai_verify.checker.kernel import LANE, Checker
from tokitai_verify.checker.obligation import Obligation, require
from tokitai_verify.checker.state import Index, Place, State
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.collectives import Deal
from tokitai_verify.kernel.devices import ALIGNMENT, DEVICES, MAX_GPU_SIZE, MAX_THREADS
from tokitai_verify.kernel.ir import THREAD
from tokitai_verify.stages.ir import Buffer


class _BlockChecker(Checker):
    max_size, index_bits = MAX_GPU_SIZE, 32

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        require(kernel.device in DEVICES, f"there is no device {kernel.device!r}")
        self.device, threads = DEVICES[kernel.device], kernel.threads
        whole_warps = 0 < threads <= MAX_THREADS and threads % self.device.warp == 0
        require(whole_warps, f"a block cannot have {threads} threads")
        allocs = [s for s in ir.statements(kernel.body) if isinstance(s, ir.Alloc)]
        self.private = {alloc.buffer.name for alloc in allocs if alloc.local}
        self.shared = {buffer.name for buffer in kernel.scratch}
        distinct = len(self.shared - self.private) == len(kernel.scratch)
        require(distinct, "a shared buffer has the name of another buffer")
        self.events: list[races.Event] = []
        self.together = self.adrift = False

    def entered(self, place: Place) -> Place:
        for axis in self.kernel.grid:
            place = place.assuming(equal(Var(axis.stop), Var(axis.start) + 1))
        self.entry = place.iterating(THREAD.name, Const(self.kernel.threads))
        return self.entry

    def run(self) -> list[Obligation]:
        super().run()
        used, limit = ir.shared_offsets(self.kernel, ALIGNMENT)[-1], self.device.shared_bytes
        require(used <= limit, f"it takes {used} bytes of shared memory, of at most {limit}")
        for claim, goal in races.separations(self.events):
            self.prove("barrier", claim, self.entry, goal)
        return self.found

    def in_step(self, what: str, place: Place) -> None:
        path = all_of(f for f in place.facts[len(self.entry.facts) :] if THREAD.name in f.free)
        also = substitute(path, {THREAD.name: races.OTHER})
        goal = implies(within(races.OTHER, self.kernel.threads), also)
        self.prove("divergence", f"all threads of a block reach {what}, or none", place, goal)

    def is_own(self, buffer: str) -> bool:
        """Whether a thread's view of the buffer, at this point, is its own."""
        return self.together or buffer in self.private

    def moment(self, place: Place, buffer: str) -> Index:
        return tuple(each for each in place.counters if each != THREAD or self.is_own(buffer))

    def witness(self, place: Place, node: Expr, type: str, buffer: Buffer) -> Expr:
        checked = super().witness(place, node, type, buffer)
        alike = self.is_own(buffer.name) or THREAD.name not in checked.free
        require(alike, f"a witness for {buffer.name} differs from thread to thread")
        return checked

    def steering(self, node: Expr, place: Place, state: State) -> Expr:
        """No other thread can change it, so that no race decides which accesses are made."""
        mutable = {*self.shared, self.kernel.stages.output.name}
        read = {part.name for part in walk(node) if isinstance(part, Read)}
        require(read.isdisjoint(mutable), "an index depends on memory that threads share")
        return super().steering(node, place, state)

    def accessed(
        self, what: str, place: Place, name: str, index: Index, active: Expr, writes: bool
    ) -> None:
        if name in self.shared or name == self.kernel.stages.output.name:
            require(self.together or not writes, f"{what} lies outside any `together`")
            happens = all_of((*place.facts, active, races.touching(index)))
            self.events.append(races.Access(what, name, happens, writes, self.adrift))

    def vector(self, what: str, place: Place, name: str, index: Index, lanes: int) -> None:
        if name not in self.private:
            *rows, length = place.buffers[name].shape
            aligned = all_of(equal(n % lanes, 0) for n in (index[-1], *[length] * bool(rows)))
            self.prove("alignment", f"{what} is aligned to its width", place, aligned)

    def block(self, body: ir.Block, place: Place, state: State) -> State:
        outer, self.events = self.events, []
        state = super().block(body, place, state)
        outer.append(tuple(self.events))
        self.events = outer
        return state

    def statement(self, statement: ir.Statement, place: Place, state: State) -> State:
        match statement:
            case ir.Barrier():
                self.in_step("a barrier", place)
                self.events.append(statement)
                return state
            case ir.Together(body, owners):
                require(not self.together, "one `together` lies in another")
                self.in_step("a write to what they share", place)
                names = ir.stored(body) & set(state) - self.private
                found, inner = self.owned(THREAD.name, owners, names, place, place)
                self.together = True
                after = self.block(body, inner, state)
                self.together = False
                merged = self.left_by(THREAD.name, Const(self.kernel.threads), found, state, after)
                return {**after, **merged}
            case ir.Collective():
                return self.collective(statement, place, state)
            case ir.Store(late=True):
                require(self.is_copy(statement), f"{statement.target} cannot be stored late")
                self.adrift = True
                state = self.store(statement, place, state)
                self.adrift = False
                return state
        require(not isinstance(statement, ir.Prefetch), "a GPU kernel has no prefetch")
        if isinstance(statement, ir.Alloc):
            require(statement.local or not self.together, "nobody owns what `together` allocates")
        if isinstance(statement, ir.If):
            # `races` takes the test from the text, where a register would hide the thread's number.
            require(
                not has_position(statement.condition), "a branch reads data, and not by a `let`"
            )
        state = super().statement(statement, place, state)
        if isinstance(statement, ir.If):
            otherwise, then = self.events.pop(), self.events.pop()
            test = substitute(statement.condition, place.lets)
            self.events.append(races.Branch(test, then, otherwise))
        elif isinstance(statement, ir.For | ir.Loop):
            extent = substitute(statement.extent, place.lets)
            self.events.append(races.Repeat(statement.var, extent, self.events.pop()))
        return state

    def is_copy(self, store: ir.Store) -> bool:
        """Of the widest size, from an input to shared memory."""
        load, lanes = store.value, store.lanes
        return (
            isinstance(load, ir.Load)
            and self.device.copies_late
            and store.buffer in self.shared
            and any((b.name, b.type) == (load.name, load.type) for b in self.kernel.stages.inputs)
            and lanes * MACHINE[load.type].dtype.itemsize == ALIGNMENT
            and all(ir.is_wide(x.index, x.axis, x.count, lanes) for x in (load, store))
        )

    def collective(self, statement: ir.Collective, place: Place, state: State) -> State:
        name, reads = statement.instruction, (statement.target, *statement.operands)
        row = self.device.instruction(name)
        require(row and len(reads) == len(row.runs), f"{self.device.name} has no such {name!r}")
        assert row is not None
        homes = (self.private, *[self.shared if isinstance(row, Deal) else self.private] * 2)
        for read, (type, _), home in zip(reads, row.runs, homes, strict=False):
            fits = read.name in home and read.index and not has_position(read)
            require(fits, f"{name} cannot take {read.name}")
            place.scope.check(read, type)
        self.in_step(name, place)
        target, (_, count) = statement.target, row.runs[0]
        lane, axis = THREAD % self.device.warp, len(target.index) - 1

        def run(read: Read, count: int, place: Place, state: State) -> Expr:
            load = ir.Load(read.name, read.index, len(read.index) - 1, Const(count), read.type)
            return self.value(load if count > 1 else read, place, state, count)

        def theirs(value: Expr, source: tuple[Expr, Expr | int]) -> Expr:
            return substitute(
                value, {THREAD.name: THREAD - lane + source[0], LANE.name: lift(source[1])}
            )

        def written(value: Expr, place: Place, state: State) -> State:
            store = ir.Store(target.name, target.index, value, count, axis, Const(count))
            return self.write(store, value, place, state)

        self.adrift = True
        given = zip(statement.operands, row.runs[1:], strict=True)
        operands = [run(read, length, place, state) for read, (_, length) in given]
        self.adrift = False
        if isinstance(row, Deal):
            return written(theirs(operands[0], row.source(lane, LANE)), place, state)

        def one_term(inner: Place, now: State) -> State:
            a, b = map(theirs, operands, row.sources(lane, LANE, Var(statement.var)))
            return written(row.step(a, b, run(target, count, inner, now)), inner, now)

        loop = ir.Loop((statement,), statement.var, Const(row.terms), statement.invariant)
        return self.by_induction(loop, place, state, one_term)


def degradations(kernel: ir.Kernel) -> list[str]:
    """Of a kernel that has been checked: the ways in which its instructions are inexact."""
    used = {s.instruction for s in ir.statements(kernel.body) if isinstance(s, ir.Collective)}
    rows = DEVICES[kernel.device].instructions if used else ()
    return [each for row in rows if row.name in used for each in row.degradations]


def checker_for(kernel: ir.Kernel) -> Checker:
    return (_BlockChecker if kernel.device else Checker)(kernel)


def kernel_obligations(kernel: ir.Kernel) -> list[Obligation]:
    return checker_for(kernel).run()
