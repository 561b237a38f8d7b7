"""That one expression may stand for another: it is defined and equal wherever the other is.

Under `exact` everything is defined. Over the reals, an element is undefined if it rests on a
division by zero, a function outside its domain, or a NaN such as `inf - inf`. `where` rests on its
test and on the operand that it picks. A position that `choose` keeps rests on all its rivals.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from tokitai_verify.algebra.expr import (
    TRUE,
    App,
    Const,
    Expr,
    Fold,
    Function,
    Read,
    Var,
    all_of,
    apply,
    equal,
    fold,
    implies,
    is_true,
    substitute,
    transform,
    unused,
    walk,
)
from tokitai_verify.algebra.types import (
    BOOL,
    ELEMENTARY,
    FLOATING,
    INDEX,
    TRUTH,
    to_bits,
)
from tokitai_verify.checker.equality import check_binding
from tokitai_verify.checker.lemmas import UNBOUNDED, Lemma, Unfold, goal_of, is_bounded, opaque
from tokitai_verify.checker.obligation import Obligation, Query, require

REAL_LAWS = "the axioms of the elementary functions"
_SO_FAR = "?so far"


def holds(test: Expr) -> Expr:
    """A `bool_` as a condition."""
    return ~equal(test, Const(0, TRUTH))


def _test(op: str, *args: Expr | float) -> Expr:
    (type,) = {arg.type for arg in args if isinstance(arg, Expr)}
    given = (arg if isinstance(arg, Expr) else Const(to_bits(arg, type), type) for arg in args)
    return holds(App(op, tuple(given), TRUTH))


def _in_domain(op: str, x: Expr, *rest: Expr) -> Expr:
    match op:
        case "divide" | "floor_divide" | "remainder" | "fmod":
            return ~_test("equal", rest[0], 0)
        case "sqrt":
            return _test("less_equal", 0, x)
        case "log" | "log2" | "log1p":
            return _test("less", -(op == "log1p"), x)
        case "asin" | "acos":
            return _test("less_equal", apply("abs", x), 1)
        case "tan":
            return ~_test("equal", apply("cos", x), 0)
        case "pow":
            (y,) = rest
            whole = _test("equal", apply("floor", y), y)
            return (_test("less_equal", 0, x) | whole) & (
                ~_test("equal", x, 0) | _test("less_equal", 0, y)
            )
    return TRUE


def is_number(value: Expr) -> Expr:
    """That it is no NaN. Every operator from floats to floats passes one on."""
    return TRUE if value.type not in FLOATING or is_bounded(value) else ~_test("is_nan", value)


def _conjuncts(condition: Expr) -> set[Expr]:
    found = [condition]
    for each in found:
        if isinstance(each, App) and each.op == "and":
            found += [part for part in each.args if part not in found]
    return {*found}


def _given(root: Expr, fact: Var) -> Expr:
    """A condition that `defined` has made, where this part of it holds."""

    def change(node: Expr) -> Expr:
        match node:
            case App("and", parts) if any(map(is_true, parts)):
                return all_of(parts)
            case App("or", parts) if any(map(is_true, parts)):
                return TRUE
        return TRUE if node == fact else node

    return transform(root, change)


def defined(root: Expr, partial: frozenset[str]) -> Expr:
    """Over the reals, but for a NaN in the result itself."""

    @cache
    def visit(node: Expr) -> Expr:
        match node:
            case Read(name, index) if name in partial:
                return all_of([*map(visit, index), Read(f"?{name}", index, BOOL)])
            case App("select" | "where" as op, (test, then, otherwise)):
                picks = test if op == "select" else holds(test)
                return all_of(
                    [visit(test), implies(picks, visit(then)), implies(~picks, visit(otherwise))]
                )
            case Var(name) if name.removeprefix(UNBOUNDED).startswith(_SO_FAR):
                return Var(f"?{name}", BOOL)
            case Fold():
                return all_of([visit(node.extent), of_fold(node)])
            case App(op, args, type) if args:
                own = [_in_domain(op, *args)] if type in FLOATING else map(is_number, args)
                return all_of(dict.fromkeys([*map(visit, args), *own]))
        return all_of(map(visit, node.parts))

    def of_fold(node: Fold) -> Expr:
        # The running value is defined by the earlier steps, so it is put in only afterwards.
        name = unused(UNBOUNDED * (not is_bounded(node)) + _SO_FAR, node.step.free)
        needs = visit(substitute(node.step, {node.acc: Var(name, node.type)}))
        earlier, start = Var(f"?{name}", BOOL), visit(node.init)
        own = _given(needs, earlier)

        def at(step: Expr, k: Expr, acc: Expr) -> Expr:
            values = {node.counter: k, name: replace(node, extent=k), earlier.name: acc}
            return substitute(step, values)

        if is_true(own) and is_true(start):
            return TRUE
        if earlier not in _conjuncts(needs):  # a step may overwrite what is undefined
            step = App("and", (TRUE, needs), BOOL)
            return fold("d", node.extent, start, lambda k, acc: at(step, k, acc))
        every = fold("d", node.extent, TRUE, lambda k, a: App("and", (a, at(own, k, a)), BOOL))
        return all_of([start, TRUE if is_true(own) else every])

    return visit(root)


@dataclass(frozen=True)
class Claim:
    """Wherever the facts hold and `first` is defined, `second` is defined and equal to it."""

    facts: tuple[Expr, ...]
    """On sizes, indices and attributes. It must be possible for them to hold."""
    first: Expr
    second: Expr
    numerics: str
    known: tuple[tuple[str, Function], ...] = ()
    """For a tensor, a condition that holds at every index."""
    partial: frozenset[str] = frozenset()
    """The tensors that may have undefined elements."""

    @cached_property
    def statement(self) -> Lemma:
        """What the last lemma of a proof must say."""
        if self.numerics == "exact":
            return Lemma(TRUE, equal(self.first, self.second), TRUE)
        when = defined(self.first, self.partial) & is_number(self.first)
        same = defined(self.second, self.partial) & equal(self.first, self.second)
        return Lemma(when, same, TRUE)

    @cached_property
    def fixed(self) -> frozenset[str]:
        """The variables that the facts constrain."""
        of_tensors = (f.body.free.difference(f.params) for _, f in self.known)
        return frozenset[str]().union(*(fact.free for fact in self.facts), *of_tensors)

    def query(self, lemmas: Sequence[Lemma], number: int) -> Query:
        goal, facts = goal_of(lemmas, number, self.fixed), tuple(map(opaque, self.facts))
        reads = dict.fromkeys(n for n in walk(goal, *facts) if isinstance(n, Read))
        given = (f(*read.index) for read in reads for name, f in self.known if name == read.name)
        theory = "machine" if self.numerics == "exact" else "reals"
        return Query((*facts, *map(opaque, given)), goal, theory)


def obligations(kind: str, text: str, claim: Claim, proof: Sequence[Lemma]) -> Iterator[Obligation]:
    require(proof and claim.first.type == claim.second.type, f"nothing shows that {text}")
    require(Lemma(*proof[-1].at({})) == claim.statement, f"the proof is not that {text}")
    for number, lemma in enumerate(proof):
        parts = [lemma.when, lemma.left, lemma.right, Var(lemma.counter or "n")]
        for step in (*lemma.base, *lemma.steps):
            if isinstance(step, Unfold):
                parts += [step.fold] if step.before is None else [step.fold, step.before]
                require(parts[-1] is step.fold or parts[-1].type == "index", "a count is no index")
            else:
                parts += [value for _, value in step.values]
        check_binding(App("and", tuple(parts), BOOL), {lemma.counter: INDEX}, frozenset())
        reads = (node.name for node in walk(*parts) if isinstance(node, Read))
        reserved = (name for name in reads if name.removeprefix(UNBOUNDED).startswith("@"))
        require(not any(reserved), "a tensor has the name of a fold")
        require(lemma.when.type == BOOL and lemma.left.type == lemma.right.type, "it is ill typed")
        query, part = claim.query(proof, number), f": lemma {number}" * (number < len(proof) - 1)
        ops = (node.op for node in walk(query.goal, *query.hypotheses) if isinstance(node, App))
        lawful = query.theory == "reals" and any(op in ELEMENTARY for op in ops)
        yield Obligation(kind, text + part + f", by {REAL_LAWS}" * lawful, query)
