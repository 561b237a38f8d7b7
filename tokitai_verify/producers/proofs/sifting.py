"""Proofs that two Jacobians have the same entry. A sum of which one term counts is that term."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce

from tokitai_verify.algebra.expr import (
    App,
    Const,
    Expr,
    Fold,
    Var,
    all_of,
    select,
    substitute,
    transform,
    walk,
    within,
)
from tokitai_verify.algebra.types import FLOATS
from tokitai_verify.checker.calculus import number
from tokitai_verify.checker.claims import Claim, defined
from tokitai_verify.checker.lemmas import Cite, Lemma, opaque
from tokitai_verify.errors import InputError
from tokitai_verify.producers.proofs.definedness import Definedness
from tokitai_verify.producers.proofs.folds import Reduction, Rewritten
from tokitai_verify.producers.proofs.offsets import Solution, offset_facts
from tokitai_verify.producers.proofs.pairing import plans
from tokitai_verify.producers.proofs.session import (
    Context,
    OutOfTime,
    Session,
    Step,
    Steps,
    as_fact,
)
from tokitai_verify.producers.proofs.sparse_rows import windowed
from tokitai_verify.producers.proofs.terms import Monoid, at, outer_folds, outside, replaced, up_to
from tokitai_verify.provers.discharge import Oracle
from tokitai_verify.provers.solver import Answer

_FEW_PRODUCTS = 8
"""Among more, z3 is slow to see a congruence."""


def _is_zero(node: Expr) -> bool:
    return isinstance(node, Const) and node.type in FLOATS and not node.value


def _without_zeros(root: Expr) -> Expr:
    def change(node: Expr) -> Expr:
        match node:
            case App("add", (a, b)) if _is_zero(a) or _is_zero(b):
                return b if _is_zero(a) else a
            case App("mul", (a, b)) if _is_zero(a) or _is_zero(b):
                return number(0, node)
            case App("select" | "where" | "choose", (_, a, b)) if _is_zero(a) and _is_zero(b):
                return a
            case App("divide", (a, _)) if _is_zero(a):
                return a
        return node

    return transform(root, change)


def _added(step: Expr, acc: Var) -> Expr | None:
    """If the step adds something to the running value, that."""
    match step:
        case App("add", (a, b)) if acc.name not in b.free and (own := _added(a, acc)) is not None:
            return b if _is_zero(own) else own + b
        case App("select", (test, a, b)) if acc.name not in test.free:
            then, otherwise = _added(a, acc), _added(b, acc)
            return None if then is None or otherwise is None else select(test, then, otherwise)
    return number(0, step) if step == acc else None


def _is_unit(node: Expr) -> bool:
    """Whether it is 1 at one index, and 0 at the others."""
    match node:
        case App("select", (_, Const(), otherwise)):
            return _is_zero(otherwise)
    return False


def _units(term: Expr, k: Var) -> tuple[Solution | None, list[Expr]]:
    """The first counter at which alone some unit is 1, and all the units that are so."""
    found: list[tuple[Solution, Expr]] = []
    for unit in (node for node, _ in outside(term) if _is_unit(node)):
        test = unit.parts[0]
        parts = test.parts if test.head() == "and" else (test,)
        own = Solution([(part.parts[0], part.parts[1]) for part in parts if part.head() == "eq"], k)
        if own.place is not None:
            found.append((own, unit))
    first = found[0][0] if found else None
    return first, [unit for own, unit in found if first and own.place == first.place]


def sifted(session: Session, root: Expr, context: Context) -> Rewritten:
    steps: list[Step] = []
    for whole in outer_folds(root):
        if any(map(_is_unit, walk(whole))) and (found := _sifted_fold(session, whole, context)):
            new, more = sifted(session, found[0], context) if found[2] else (found[0], [])
            root, steps = replaced(root, whole, new), [*steps, *found[1], *more]
    return root, steps


def _sifted_fold(
    session: Session, whole: Fold, context: Context
) -> tuple[Expr, list[Step], bool] | None:
    """What it is, the steps that show it, and whether more may be done."""
    k, acc, zero = session.counter(whole.extent), Var("acc?", whole.type), number(0, whole)
    if (term := _added(whole.step_at(k, acc), acc)) is None:
        if not _is_unit(whole.init):
            return None
        # It may yet stay 0 wherever it starts so.
        kept = select(whole.init.parts[0], up_to(whole, k), zero)
        cite = session.induction(context, k, up_to(whole, k), kept, rewrites=False)
        return (whole, [as_fact(cite)], False) if cite else None
    term, inner = sifted(session, term, (*context, within(k, whole.extent)))
    start, base = sifted(session, whole.init, context)
    sums, parts = Monoid("add", whole.type), [start]
    solution, units = _units(term, k)
    if not (solution or inner or base or _is_zero(_without_zeros(term))):
        # What does not depend on the counter comes out of the sum.
        found = own.apart() if (own := Reduction.of(session, whole, context)) else None
        return (*found, False) if found else None
    rest = _without_zeros(reduce(lambda so_far, unit: replaced(so_far, unit, zero), units, term))
    steps = [*inner, *base, *offset_facts(session, term)]
    if not _is_zero(rest):
        parts.append(sums.over(k, at(rest, k)))
    if solution and solution.place is not None:
        reached = all_of([within(solution.place, k), *solution.conditions])
        counted = solution.at_place(term if _is_zero(rest) else term - rest)
        parts.append(select(reached, counted, zero))
        steps += solution.facts(session, whole.step_at(k, up_to(whole, k)))
    right = sums.joined(parts)
    cite = session.induction(context, k, up_to(whole, k), right, steps, base, needed=True)
    return (substitute(right, {k.name: whole.extent}), [cite], True) if cite else None


def _together(session: Session, first: Expr, second: Expr, context: Context) -> Cite | None:
    """By one induction over all the folds, if they have one length."""
    folds = outer_folds(first, second)
    if len({whole.extent for whole in folds}) != 1:
        return None
    n = session.counter(folds[0].extent)
    for whole in folds:
        first, second = (replaced(side, whole, up_to(whole, n)) for side in (first, second))
    return session.induction(context, n, first, second, rewrites=False)


def _by_cases(session: Session, first: Expr, second: Expr) -> list[Step] | None:
    """On a diagonal, two sides that are alike are equal by congruence. Off it they are 0."""
    units = [node for node, _ in outside(first, second) if _is_unit(node)]
    products = {node for node in walk(first, second) if node.head() == "mul"}
    if len(units) != 2 or len(products) <= _FEW_PRODUCTS or outer_folds(first, second):
        return None
    tests = all_of(unit.parts[0] for unit in units)
    cites = [session.cited(Lemma(when, first, second), rewrites=False) for when in (tests, ~tests)]
    return [*filter(None, cites)]


def _ways(session: Session, follow: Callable[[Answer], None]) -> Iterator[Steps]:
    """To show the claim's statement, the cheapest first."""
    statement = session.claim.statement
    sides, context = (statement.left, statement.right), statement.when.parts[:1]
    if opaque(sides[0]) == opaque(sides[1]):
        yield ()
    (first, own), (second, other) = (sifted(session, side, context) for side in sides)
    steps = [*own, *other, *offset_facts(session, first, second)]
    if cases := _by_cases(session, first, second):
        yield [*steps, *cases]
    if window := windowed(session, first, second, context):
        yield [*steps, *window]
    yield steps
    found = plans(session, (first, second), context)
    yield [*steps, *next(found)]
    if cite := _together(session, first, second, context):
        yield [*steps, as_fact(cite)]
    follow(session.failures[0])
    yield from ([*steps, *way] for way in found)
    facts = Definedness(session, statement.when).plans(defined(first, frozenset()), context)
    yield from ([*steps, *way] for way in facts)


def searched(claim: Claim, oracle: Oracle, follow: Callable[[Answer], None]) -> tuple[Lemma, ...]:
    """A proof, or none. Before a long search, `follow` gets z3's last answer, and may raise."""
    session = Session(claim, oracle, leads=True)
    with suppress(OutOfTime, InputError, RecursionError):
        for steps in _ways(session, follow):
            if session.shown(replace(claim.statement, steps=tuple(steps)), needed=True) is not None:
                return tuple(session.lemmas)
    return ()
