"""Ops whose elements along one axis share their work, which a loop for each would repeat.

    running     acc = init;  for each i:  acc = step(i, acc);  out[i] = acc
    scattered   out = init;  for each k:  out[position(k)] = step(k, out[position(k)])
    in rounds   for each i:  last = a scan that is given the position of last;  out[i] = last

The axes before that one are outer loops. On a CPU, those after it are inner ones where they can be,
so that memory is read in order.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.exact import represented
from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    ZERO,
    App,
    Const,
    Expr,
    Fold,
    Read,
    Var,
    all_of,
    cast,
    equal,
    select,
    substitute,
    swapped,
    walk,
    within,
)
from tokitai_verify.algebra.types import FLOATS, INTEGER, bits
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.graph.op import Operand, put
from tokitai_verify.kernel import ir
from tokitai_verify.producers.formulas import of_formula
from tokitai_verify.producers.lowering import Lowering, converted
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.stages.ir import ACC, COUNTER, Stages

_last, _term = Var("last"), Var("term")


def for_any_sizes(draft: Draft, node: Node) -> Lowering:
    """No length is a constant, so one kernel serves them all, and can be tried on short lines."""
    type, known = draft.types[node.name], {value: draft.types[value] for value in node.args}
    given: list[Expr] = []

    def formula(index: tuple[Expr, ...], size: Callable[[Expr], Expr]) -> Expr:
        types = [TensorType(known[a].domain, tuple(map(size, known[a].shape))) for a in node.args]
        given.extend(condition for condition, _ in node.op.requires(types))
        args = [Operand(t, draft.operand(a).at) for a, t in zip(node.args, types, strict=True)]
        defined = node.op.define(index, args)
        return represented(defined) if type.domain.modulus else defined

    return replace(of_formula(formula, type, known), given=tuple(given), regular=False)


def stages_of(lowering: Lowering) -> Stages:
    """Stages whose last scan has the output's type, so that the output can hold it midway."""
    *inner, outer = lowering.folds
    if inner:
        return _with_rounds(lowering, outer)
    if not lowering.modulus:
        return lowering.stages()
    stages = replace(lowering, bound=Const(lowering.modulus - 1, INTEGER)).stages()
    (scan,), type = stages.scans, stages.output.type

    def stored(node: Expr) -> Expr:
        if isinstance(node, App) and node.op == "select":
            return select(node.args[0], *map(stored, node.args[1:]))
        return converted(node, type)

    step = substitute(scan.step, {ACC: cast(Var(ACC, type), scan.type)})
    total = b.total_of(stages)
    result = swapped(stages.result, {total: cast(replace(total, type=type), scan.type)})
    narrow = replace(scan, init=stored(scan.init), step=stored(step))
    return replace(stages, scans=(narrow,), result=stored(converted(result, scan.type)))


def _with_rounds(lowering: Lowering, outer: Fold) -> Stages:
    """A scan's parameters are indices, so the inner one is given the outer one's position."""
    place = next(n for n in walk(outer.step) if n.parts[:1] == (Var(outer.acc, outer.type),))
    stages = replace(lowering, element=swapped(lowering.element, {place: _last})).stages()
    within_round, rounds = stages.scans
    own = substitute(place, {outer.acc: Var(ACC, outer.type)})
    params = tuple(name for name in rounds.params if name != _last.name)
    rounds = replace(rounds, params=params, step=substitute(rounds.step, {_last.name: own}))
    result = rounds.after(tuple(map(Var, params)), outer.extent)
    return replace(stages, scans=(within_round, rounds), result=result)


def is_scatter(stages: Stages) -> bool:
    step = stages.scans[-1].step
    return isinstance(step, App) and step.op == "select"


class Line:
    """The statements that fill one line of the output, or a box of them on the `inner` axes."""

    def __init__(self, stages: Stages, axis: int, inner: Sequence[b.Tiling] = ()) -> None:
        self.stages, self.inner, self.scan = stages, inner, stages.scans[-1]
        self.along = b.Tiling(axis, stages.output.shape[axis], 1)
        self.index: tuple[Expr, ...] = tuple(map(Var, stages.axes))
        self.cell = ir.cell(len(self.index))
        self.total = b.total_of(stages)
        self.params = self.total.parts[:-1]
        boxed = {tiling.axis: within(tiling.cell, tiling.stop, tiling.start) for tiling in inner}
        others = (n for n in range(len(self.index)) if n != axis)
        self.ours = all_of(boxed.get(n, equal(self.cell[n], self.index[n])) for n in others)

    def out(self, place: Expr) -> Read:
        index = put(self.index, self.along.axis, place)
        return Read(b.OUT, index, self.stages.output.type)

    def store(self, place: Expr, value: Expr) -> ir.Store:
        return ir.Store(b.OUT, self.out(place).index, value)

    def boxed(self, body: ir.Statement) -> ir.Statement:
        return b.over_box(self.inner, body)

    def prefix(self) -> ir.Holds:
        done = self.ours & (self.along.cell < self.along.var)
        return ir.Holds(b.OUT, done, self.stages.result_at(self.cell))

    def running(self, lanes: int = 1) -> ir.Statement:
        """Each of the `lanes` holds the same value."""
        i, scan = self.along.var, self.scan
        if self.inner:
            before = select(i <= 0, scan.init_at(self.params), self.out(i - 1))
            body = self.boxed(self.store(i, scan.step_at(self.params, i, before)))
            return ir.Loop((body,), i.name, self.along.size, (self.prefix(),))
        held = Read("held", (ZERO,), scan.type)
        step = scan.step_at(self.params, i, b.vector_of(held.name, held.type, lanes, ZERO))
        rounds = len(self.stages.scans) > 1
        advance = self.round(held, step) if rounds else b.put(held.name, held.index, step, lanes)
        invariant = (self.prefix(), ir.Holds(held.name, TRUE, scan.after(self.params, i)))
        start = b.put(held.name, held.index, scan.init_at(self.params), lanes)
        loop = ir.Loop((advance, self.store(i, held)), i.name, self.along.size, invariant)
        return b.local(held.name, held.type, [lanes], start, loop)

    def round(self, held: Read, step: Expr) -> ir.Statement:
        """`step` is a whole run of the inner scan."""
        scan, (*given, terms) = self.stages.scans[0], step.parts
        place = given[scan.params.index(_last.name)]
        params = tuple(_last if each == place else each for each in given)
        best = Read("best", (ZERO,), scan.type)
        start = ir.Store(best.name, best.index, scan.init_at(params))
        body = (ir.Store(best.name, best.index, scan.step_at(params, _term, best)),)
        invariant = (ir.Holds(best.name, TRUE, scan.after(params, _term)),)
        loop, end = (
            ir.Loop(body, _term.name, terms, invariant),
            ir.Store(held.name, held.index, best),
        )
        return b.let({_last: place}, b.local(best.name, best.type, [1], start, loop, end))

    def scattered(self) -> ir.Statement:
        i, scan, result = self.along.var, self.scan, self.stages.result
        hit, update, _ = scan.step_at(self.params, COUNTER, self.out(_last)).parts
        body: ir.Statement = b.let({_last: hit.parts[0]}, self.store(_last, update))
        if result != self.total:
            body = ir.If((body,), result.parts[0])
        so_far = replace(
            self.stages, result=swapped(result, {self.total: scan.after(self.params, COUNTER)})
        )
        holds = ir.Holds(b.OUT, self.ours, so_far.result_at(self.cell))
        copy = self.boxed(self.store(i, scan.init_at(self.params)))
        first = b.each(i, self.along.size, {b.OUT: self.along.cell}, copy)
        updates = ir.Loop((self.boxed(body),), COUNTER.name, self.total.parts[-1], (holds,))
        return ir.Ensure(
            (first, updates), (ir.Holds(b.OUT, self.ours, self.stages.result_at(self.cell)),)
        )


def lines(stages: Stages, axis: int) -> ir.Kernel:
    shape = stages.output.shape
    later = range(axis + 1, len(shape)) if len(stages.scans) == 1 and shape[axis] != ONE else ()
    inner = [b.Tiling(n, shape[n], 1) for n in later if shape[n] != ONE]
    line = Line(stages, axis, inner)
    # gcc keeps a vector of one float in memory, which makes a running sum four times as slow.
    lanes = 128 // bits(stages.output.type) if stages.output.type in FLOATS else 1
    body = line.scattered() if is_scatter(stages) else line.running(lanes)
    nest = b.Nest(stages, [axis, *(tiling.axis for tiling in inner)])
    return nest.kernel("scatter" if is_scatter(stages) else "running", stages, inner, body)


def in_lines(draft: Draft, node: Node) -> Variant:
    lowering, axis = for_any_sizes(draft, node), vars(node.op)["axis"]
    terms = [lowering.actual(fold.extent) for fold in lowering.folds[:-1]]
    work = reduce(Expr.__mul__, [*lowering.type.shape, *terms]) * 4
    return lowering.variant(b.scheduled(lines, stages_of(lowering), axis), work)
