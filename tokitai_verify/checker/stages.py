"""That stages are well formed, and that their bounded arithmetic is the integers'."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tokitai_verify.algebra.expr import (
    App,
    Const,
    Expr,
    Read,
    Var,
    all_of,
    maximum,
    substitute,
    transform,
    walk,
    within,
)
from tokitai_verify.algebra.types import INDEX, INTEGER, MACHINE, MAX_RANK, bits
from tokitai_verify.checker.obligation import Obligation, Query, require
from tokitai_verify.checker.scope import Scope
from tokitai_verify.stages.ir import ACC, COUNTER, Scan, Stages


def stage_scope(stages: Stages) -> Scope:
    """Check names and types, and return the scope in which a kernel's witnesses are read.

    A scan sees only earlier scans, so the definitions are well founded and cannot contradict.
    """
    sizes = scope = Scope().with_variables(*stages.sizes)
    for buffer in (*stages.inputs, stages.output):
        require(len(buffer.shape) <= MAX_RANK, f"{buffer.name} has too many axes")
        for size in buffer.shape:
            require(isinstance(size, Var | Const), f"an axis of {buffer.name} is not a size")
            sizes.check(size, INDEX)
    for buffer in stages.inputs:
        scope = scope.with_tensor(buffer.name, buffer.type, len(buffer.shape))
    for scan in stages.scans:
        inner = scope.with_variables(*scan.params)
        inner.check(scan.init, scan.type)
        inner = inner.with_variables(COUNTER.name).with_variables(ACC, type=scan.type)
        inner.check(scan.step, scan.type)
        scope = scope.with_tensor(scan.name, scan.type, len(scan.params) + 1)
        require(scan.bound is not None or not _bounded(scan.type), f"{scan.name} has no bound")
        if scan.bound is not None:
            Scope().with_variables(COUNTER.name).check(scan.bound, INTEGER)
    require(len(stages.axes) == len(stages.output.shape), "the output has other axes")
    scope.with_variables(*stages.axes).check(stages.result, stages.output.type)
    return scope


def _bounded(type: str) -> bool:
    return type in MACHINE and MACHINE[type].bounded


def as_integers(root: Expr) -> Expr:
    """The expression in unbounded integers, which it equals once its ranges are proved."""

    def widen(node: Expr) -> Expr:
        if not _bounded(node.type):
            return node
        if isinstance(node, App) and node.op == "cast":
            return node.args[0]
        if isinstance(node, App) and node.op == "mul32":
            return App("mul", node.args, INTEGER)
        return replace(node, type=INTEGER)  # type: ignore[type-var]

    return transform(root, widen)


def _under_bound(value: Expr, scan: Scan, count: Expr) -> Expr:
    assert scan.bound is not None
    value = as_integers(value)
    return (value >= 0) & (value <= substitute(scan.bound, {COUNTER.name: count}))


def range_obligations(stages: Stages, moduli: Mapping[str, int]) -> Iterator[Obligation]:
    """No bounded operation leaves its type, in any partial sum, and the result is a residue.

    `moduli` bounds the elements of each input and of the output.
    """
    scans = {scan.name: scan for scan in stages.scans}

    def prove(claim: str, root: Expr, given: Sequence[Expr], goal: Expr) -> Obligation:
        facts, goals = list(given), [goal]
        for node in walk(root):
            if not _bounded(node.type):
                continue
            if isinstance(node, Read) and node.name in scans:
                facts.append(_under_bound(node, scans[node.name], maximum(node.index[-1], 0)))
            elif isinstance(node, Read):
                facts.append(within(as_integers(node), moduli[node.name]))
            elif isinstance(node, App):
                goals.append(within(as_integers(node), 2 ** bits(node.type)))
                if node.op == "mul32":
                    goals += [within(as_integers(arg), 2**32) for arg in node.args]
        return Obligation("range", claim, Query(tuple(facts), all_of(goals)))

    for scan in stages.scans:
        if _bounded(scan.type):
            start = _under_bound(scan.init, scan, Const(0))
            yield prove(f"{scan.name} starts within its bound", scan.init, (), start)
            before = (COUNTER >= 0, _under_bound(Var(ACC, scan.type), scan, COUNTER))
            after = _under_bound(scan.step, scan, COUNTER + 1)
            yield prove(f"no partial sum of {scan.name} overflows", scan.step, before, after)
    if _bounded(stages.output.type):
        reduced = within(as_integers(stages.result), moduli[stages.output.name])
        yield prove("the result is a residue and nothing overflows", stages.result, (), reduced)
