"""That a kernel is safe and computes its stages, for every size and every box of its grid.

The kernel is run symbolically. The state of a buffer is two expressions in an arbitrary cell:
whether it is written, and what it holds. Operators on values are uninterpreted, so equal means
the same operations on the same operands in the same order. Witnesses close the loops, and no
query needs a quantifier.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial

from tokitai_verify.algebra.expr import (
    FALSE,
    TRUE,
    ZERO,
    App,
    Const,
    Expr,
    Read,
    Var,
    all_of,
    equal,
    has_position,
    implies,
    inside,
    is_true,
    maximum,
    minimum,
    select,
    substitute,
    walk,
    within,
)
from tokitai_verify.algebra.text import listed, text
from tokitai_verify.algebra.types import BOOL, INDEX, MACHINE, MAX_RANK, MAX_SIZE
from tokitai_verify.checker.obligation import Obligation, Query, require
from tokitai_verify.checker.scope import Scope, identifier
from tokitai_verify.checker.stages import stage_scope
from tokitai_verify.checker.state import Cells, Index, Place, State, at_cell, unwritten
from tokitai_verify.errors import RefutedError
from tokitai_verify.kernel import ir
from tokitai_verify.stages.ir import Buffer

LANES = (1, 2, 4, 8, 16, 32, 64)
MAX_LOCAL_BYTES = 2**14
MAX_SCRATCH_BYTES = 2**28
MAX_UNROLL = 64
LANE = Var("@lane")


class Checker:
    """For threads that share nothing. `block` builds on it, by the methods that do nothing here."""

    max_size, index_bits = MAX_SIZE, 64

    def __init__(self, kernel: ir.Kernel, overwritten: Buffer | None = None) -> None:
        """An `overwritten` input lies in the output's memory, and may be read only as that."""
        self.kernel, self.overwritten = kernel, overwritten
        self.scans = {scan.name: scan for scan in kernel.stages.scans}
        self.definitions = stage_scope(kernel.stages).tensors
        self.found: list[Obligation] = []
        self.unknowns = 0
        limits = (within(Var(size), self.max_size + 1) for size in kernel.stages.sizes)
        self.assumed = (*limits, *kernel.stages.given)

    def prove(self, kind: str, claim: str, place: Place, goal: Expr) -> None:
        """What is assumed of the sizes must be possible. The path to a statement need not be: at
        fixed sizes, the code for an edge may never run."""
        if not is_true(goal):
            query = Query(self.assumed, implies(all_of(place.facts), goal))
            claim = f"{self.kernel.name}: {claim}"
            self.found.append(Obligation(kind, claim, query, kernel=self.kernel))

    def by_definitions(self, goal: Expr) -> Expr:
        """The goal, given one step of the definition of each scan that it reads."""
        steps = []
        for read in dict.fromkeys(n for n in walk(goal) if isinstance(n, Read)):
            if scan := self.scans.get(read.name):
                params, count = read.index[:-1], read.index[-1]
                step = scan.step_at(params, count - 1, scan.after(params, count - 1))
                steps.append(equal(read, select(count <= 0, scan.init_at(params), step)))
        return implies(all_of(steps), goal)

    def run(self) -> list[Obligation]:
        stages, out = self.kernel.stages, self.kernel.stages.output
        identifier(self.kernel.name)
        require(len(self.kernel.grid) <= MAX_RANK, "the grid has too many axes")
        sizes = scope = Scope().with_variables(*stages.sizes)
        for buffer in (*stages.inputs, out):
            scope = scope.with_tensor(buffer.name, buffer.type, len(buffer.shape))
        top = place = Place(scope, (), {b.name: b for b in (*stages.inputs, out)}, {}, (), {})
        cell, covered = ir.cell(len(out.shape)), []
        for axis in self.kernel.grid:
            sizes.check(axis.extent, INDEX)
            extent = self.limit("the grid", top, axis.extent)
            owner = self.witness(top, axis.owner, INDEX, out)
            start, stop = Var(axis.start), Var(axis.stop)
            place = replace(place, scope=place.scope.with_variables(axis.start, axis.stop))
            place = place.assuming(within(start, stop) & (stop <= extent))
            place = place.confined(out.name, within(owner, stop, start))
            covered.append(within(owner, extent))
        an_element = inside(cell, out.shape)
        claim = "every element of the output belongs to the grid"
        self.prove("coverage", claim, top.assuming(an_element), all_of(covered))

        place = self.entered(place)
        first = unwritten(out)
        if old := self.overwritten:
            require((old.type, old.shape) == (out.type, out.shape), f"{old} is unlike the output")
            first = Cells(TRUE, Read(old.name, cell, old.type))
        final = self.block(self.kernel.body, place, {out.name: first})[out.name]
        right = final.written & equal(final.value, stages.result_at(cell))
        place = place.assuming(an_element & place.allowed.get(out.name, TRUE))
        claim = "every element of the output is stored, and equals the stages"
        self.prove("result", claim, place, self.by_definitions(right))
        return self.found

    def entered(self, place: Place) -> Place:
        require(self.kernel.threads == 1, "a box of a CPU's grid has one thread")
        return place

    def accessed(
        self, what: str, place: Place, name: str, index: Index, active: Expr, writes: bool
    ) -> None:
        """Told of every access."""

    def vector(self, what: str, place: Place, name: str, index: Index, lanes: int) -> None:
        """Told of every access that `ir.is_wide`."""

    def moment(self, place: Place, buffer: str) -> Index:
        """What an unknown cell depends on, lest two iterations seem to share what neither knows."""
        return place.counters

    def limit(self, what: str, place: Place, node: Expr) -> Expr:
        """An extent, which its counter must be able to reach."""
        (extent,) = self.indices(what, place, node)
        if self.index_bits < 64:
            self.prove("arithmetic", f"{what} fits an index", place, self.fits(extent))
        return extent

    def fits(self, index: Expr) -> Expr:
        return within(index, 2 ** (self.index_bits - 1), -(2 ** (self.index_bits - 1)))

    def indices(
        self, what: str, place: Place, *nodes: Expr, type: str = INDEX, state: State | None = None
    ) -> Index:
        """Index expressions that run: C's arithmetic must agree with the integers'.

        Without a state, as for an extent that C evaluates again and again, none may read memory.
        """
        for node in nodes:
            place.scope.check(node, type)
        if has_position(*nodes):
            require(state is not None, f"{what} may depend on data only through a `let`")
            lets = dict(place.lets)
            nodes = tuple(self.named(node, place, state or {}, lets) for node in nodes)
            place = replace(place, lets=lets)
        sound: list[Expr] = []
        for part in dict.fromkeys(walk(*nodes)):
            if isinstance(part, App) and part.type == INDEX:
                if part.op in ("div", "mod"):
                    sound.append(part.args[0] >= 0)
                elif part.op in ("add", "sub", "mul"):
                    sound.append(self.fits(part))
        claim = f"no index overflows, and no dividend is negative, in {what}"
        self.prove("arithmetic", claim, place, substitute(all_of(sound), place.lets))
        return tuple(substitute(node, place.lets) for node in nodes)

    def named(self, node: Expr, place: Place, state: State, lets: dict[str, Expr]) -> Expr:
        """The index with a name for each position, whose reads are checked. `lets` gains them."""
        match node:
            case App("position", (value, length)):
                (length,) = self.indices(text(node), place, length, state=state)
                meaning = node.rebuilt((self.steering(value, place, state), length))
                lets[name := f"@position{len(lets)}"] = meaning
                return Var(name)
            case App("select", (test, *arms)):
                known = substitute(test := self.named(test, place, state, lets), lets)
                cases = zip(arms, (place.assuming(known), place.assuming(~known)), strict=True)
                return node.rebuilt((test, *(self.named(*case, state, lets) for case in cases)))
        return node.rebuilt(tuple(self.named(part, place, state, lets) for part in node.parts))

    def steering(self, node: Expr, place: Place, state: State) -> Expr:
        """A value that an index depends on."""
        return self.value(node, place, state, 1)

    def witness(self, place: Place, node: Expr, type: str, buffer: Buffer) -> Expr:
        """A witness speaks of a cell, the counters, the inputs and the scans: never of memory."""
        cells = {f"@{axis}": INDEX for axis in range(len(buffer.shape))}
        Scope({**place.scope.variables, **cells}, self.definitions).check(node, type)
        return substitute(node, place.lets)

    def access(
        self,
        what: str,
        place: Place,
        name: str,
        index: Index,
        axis: int,
        lanes: Expr | None,
        writes: bool = False,
    ) -> tuple[Index, Expr]:
        """Check an access to `lanes` cells, or to one. Returns a lane's cell and when it is on."""
        require(place.buffers[name] != self.overwritten, f"{what} may have been overwritten")
        shape, active = place.buffers[name].shape, TRUE
        bounds = inside(index, shape)
        if lanes is not None:
            index = tuple(i + LANE if n == axis else i for n, i in enumerate(index))
            active = within(LANE, lanes)
            bounds &= (lanes > 0) & implies(active, inside(index, shape))
        self.prove("bounds", f"{what} is in bounds", place, bounds)
        ours = implies(active, at_cell(place.allowed.get(name, TRUE), index))
        self.prove("race", f"no other iteration or thread owns {what}", place, ours)
        self.accessed(what, place, name, index, active, writes)
        return index, active

    def value(self, root: Expr, place: Place, state: State, lanes: int) -> Expr:
        """The value in lane `LANE`, with every read checked."""

        @cache
        def visit(node: Expr) -> Expr:
            match node:
                case _ if node.type in (INDEX, BOOL):
                    return self.indices(text(node), place, node, type=node.type, state=state)[0]
                case Const():
                    return node
                case Read() | ir.Load():
                    return self.read(node, place, state, lanes)
                case App("select", (test, then, otherwise)):
                    test = visit(test)
                    then = self.value(then, place.assuming(test), state, lanes)
                    otherwise = self.value(otherwise, place.assuming(~test), state, lanes)
                    return select(test, then, otherwise)
                case App(_, args):
                    return node.rebuilt(tuple(map(visit, args)))
            raise AssertionError(f"the scope admitted {node!r}")

        return visit(root)

    def read(self, node: Read | ir.Load, place: Place, state: State, lanes: int) -> Expr:
        what = text(node)
        parts = self.indices(what, place, *node.parts, state=state)
        if isinstance(node, ir.Load):
            if ir.is_wide(node.index, node.axis, node.count, lanes):
                self.vector(what, place, node.name, parts[:-1], lanes)
            count = minimum(parts[-1], lanes)
            index, active = self.access(what, place, node.name, parts[:-1], node.axis, count)
        else:
            index, active = self.access(what, place, node.name, parts, 0, None)
        if cells := state.get(node.name):
            written = implies(active, at_cell(cells.written, index))
            self.prove("initialised", f"{what} is written before it is read", place, written)
        held = at_cell(cells.value, index) if cells else Read(node.name, index, node.type)
        return select(active, held, Const(0, node.type))

    def store(self, store: ir.Store, place: Place, state: State) -> State:
        require(store.buffer in state, f"{store.buffer} may not be written")
        buffer, vector = place.buffers[store.buffer], store.lanes > 1
        require(store.lanes in LANES and len(store.index) == len(buffer.shape), "a bad store")
        require(0 <= store.axis < len(store.index) or not vector, "a store along no axis")
        place.scope.check(store.value, buffer.type, store.lanes)
        return self.write(store, self.value(store.value, place, state, store.lanes), place, state)

    def write(self, store: ir.Store, value: Expr, place: Place, state: State) -> State:
        what, vector = f"the store to {store.target}", store.lanes > 1
        parts = self.indices(what, place, *store.index, store.count, state=state)
        index, count = parts[:-1], minimum(parts[-1], store.lanes) if vector else None
        self.access(what, place, store.buffer, index, store.axis, count, writes=True)
        if ir.is_wide(store.index, store.axis, store.count, store.lanes):
            self.vector(what, place, store.buffer, index, store.lanes)
        hit = []
        for axis, (cell, position) in enumerate(zip(ir.cell(len(index)), index, strict=True)):
            if count is not None and axis == store.axis:
                hit.append(within(cell - position, count))
                value = substitute(value, {LANE.name: cell - position})
            else:
                hit.append(equal(cell, position))
        return {
            **state,
            store.buffer: state[store.buffer].updated(all_of(hit), Cells(TRUE, value)),
        }

    def block(self, body: ir.Block, place: Place, state: State) -> State:
        for statement in body:
            state = self.statement(statement, place, state)
        return state

    def statement(self, statement: ir.Statement, place: Place, state: State) -> State:
        match statement:
            case ir.Store(late=False):
                return self.store(statement, place, state)
            case ir.Prefetch(name, index):
                fits = name in place.buffers and len(index) == len(place.buffers[name].shape)
                require(fits, f"a bad prefetch of {name}")
                what = f"the prefetch of {name}[{listed(index)}]"
                index = self.indices(what, place, *index, state=state)
                bounds = inside(index, place.buffers[name].shape)
                self.prove("bounds", f"{what} is in bounds", place, bounds)
                return state
            case ir.Let(body, name, value):
                lets = {**place.lets, name: self.indices(name, place, value, state=state)[0]}
                inner = replace(place, scope=place.scope.with_variables(name), lets=lets)
                return self.block(body, inner, state)
            case ir.If(body, test, otherwise):
                (test,) = self.indices(text(test), place, test, type=BOOL, state=state)
                then = self.block(body, place.assuming(test), state)
                state = self.block(otherwise, place.assuming(~test), state)
                return {
                    name: cells if then[name] is cells else cells.updated(test, then[name])
                    for name, cells in state.items()
                }
            case ir.Alloc(body, buffer, local):
                _check_size(buffer, MAX_LOCAL_BYTES if local else MAX_SCRATCH_BYTES)
                scope = place.scope.with_tensor(buffer.name, buffer.type, len(buffer.shape))
                inner = replace(place, scope=scope, buffers={**place.buffers, buffer.name: buffer})
                after = self.block(body, inner, {**state, buffer.name: unwritten(buffer)})
                return {name: after[name] for name in state}
            case ir.For():
                return self.independent_loop(statement, place, state)
            case ir.Loop(body):
                return self.by_induction(statement, place, state, partial(self.block, body))
            case ir.Ensure(body, effect):
                names = ir.stored(body) & set(state)
                described = self.description(effect, names, place)
                after = self.block(body, place, state)
                self.establish("a block has its stated effect", described, place, state, after)
                return self.assume(described, place, state)
        raise RefutedError(f"the plan is malformed: a {type(statement).__name__} is misplaced")

    def extent(self, loop: ir.For | ir.Loop, place: Place) -> Expr:
        require(1 <= loop.unroll <= MAX_UNROLL, f"loop {loop.var} is unrolled {loop.unroll} times")
        return self.limit(f"the extent of {loop.var}", place, loop.extent)

    def independent_loop(self, loop: ir.For, place: Place, state: State) -> State:
        """An iteration touches only cells that it owns, so each cell ends as its owner left it."""
        extent, names = self.extent(loop, place), ir.stored(loop.body) & set(state)
        inner = place.iterating(loop.var, extent)
        owners, inner = self.owned(loop.var, loop.owners, names, place, inner)
        after = self.block(loop.body, inner, state)
        return {**state, **self.left_by(loop.var, extent, owners, state, after)}

    def owned(
        self, var: str, witnesses: Iterable[ir.Owner], names: set[str], place: Place, inner: Place
    ) -> tuple[dict[str, Expr], Place]:
        """Each buffer's owner, and `inner` with `var` kept to the cells that it owns."""
        given, owners = {owner.buffer: owner for owner in witnesses}, {}
        for name in sorted(names):
            require(name in given, f"loop {var} writes {name} and names no owner for it")
            owners[name] = self.witness(place, given[name].iteration, INDEX, place.buffers[name])
            inner = inner.confined(name, equal(owners[name], Var(var)))
        return owners, inner

    def left_by(
        self, var: str, extent: Expr, owners: Mapping[str, Expr], state: State, after: State
    ) -> State:
        result = {}
        for name, owner in owners.items():
            own, cells = {var: owner}, after[name]
            left = Cells(substitute(cells.written, own), substitute(cells.value, own))
            result[name] = state[name].updated(within(owner, extent), left)
        return result

    def by_induction(
        self, loop: ir.Loop, place: Place, state: State, step: Callable[[Place, State], State]
    ) -> State:
        extent = self.extent(loop, place)
        inner = place.iterating(loop.var, extent)
        invariant = self.description(loop.invariant, ir.stored(loop.body) & set(state), inner)

        def at(count: Expr) -> list[ir.Holds]:
            def moved(node: Expr) -> Expr:
                return substitute(node, {loop.var: count})

            return [
                ir.Holds(h.buffer, moved(h.where), moved(h.value), moved(h.known))
                for h in invariant
            ]

        self.establish(f"loop {loop.var} starts right", at(ZERO), place, state, state)
        after = step(inner, self.assume(invariant, inner, state))
        claim = f"loop {loop.var} keeps its invariant"
        self.establish(claim, at(Var(loop.var) + 1), inner, state, after)
        return self.assume(at(maximum(extent, 0)), place, state)

    def description(
        self, witnesses: Iterable[ir.Holds], written: set[str], place: Place
    ) -> list[ir.Holds]:
        """One checked `Holds` for each buffer that a block writes."""
        given, described = {holds.buffer: holds for holds in witnesses}, []
        for name in sorted(written):
            require(name in given, f"a block writes {name} and does not say what it holds")
            holds, buffer = given[name], place.buffers[name]
            where, known = (
                self.witness(place, c, BOOL, buffer) for c in (holds.where, holds.known)
            )
            value = self.witness(place, holds.value, buffer.type, buffer)
            described.append(ir.Holds(name, where, value, known))
        return described

    def establish(
        self, claim: str, described: list[ir.Holds], place: Place, entry: State, now: State
    ) -> None:
        for holds in described:
            old, new, shape = (
                entry[holds.buffer],
                now[holds.buffer],
                place.buffers[holds.buffer].shape,
            )
            goal = implies(
                holds.where, new.written & implies(holds.known, equal(new.value, holds.value))
            )
            if old is not new and old.written is not FALSE:
                goal &= implies(
                    ~holds.where & old.written, new.written & equal(new.value, old.value)
                )
            goal = implies(inside(ir.cell(len(shape)), shape), self.by_definitions(goal))
            self.prove("invariant", f"{claim} for {holds.buffer}", place, goal)

    def assume(self, described: list[ir.Holds], place: Place, entry: State) -> State:
        state = dict(entry)
        for holds in described:
            self.unknowns += 1
            index = (
                *self.moment(place, holds.buffer),
                *ir.cell(len(place.buffers[holds.buffer].shape)),
            )
            unknown = Read(f"?{self.unknowns}", index, holds.value.type)
            held = Cells(TRUE, select(holds.known, holds.value, unknown))
            state[holds.buffer] = entry[holds.buffer].updated(holds.where, held)
        return state


def _check_size(buffer: Buffer, limit: int) -> None:
    require(buffer.type in MACHINE and len(buffer.shape) <= MAX_RANK, f"a bad buffer {buffer.name}")
    size = MACHINE[buffer.type].dtype.itemsize
    for axis in buffer.shape:
        size *= (
            axis.value if isinstance(axis, Const) and axis.type == INDEX and axis.value > 0 else 0
        )
    require(0 < size <= limit, f"{buffer.name} needs a constant shape of at most {limit} bytes")
