"""Normal forms of sums, products and extremes. Each step towards one is a lemma by induction.

In the normal form a fold has one product for its term, with no factor or condition that is the same
for all terms and no condition that cuts the range in two. It runs forwards along one axis, and the
folds within it are ordered by the axes that they run along.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import (
    ONE,
    ZERO,
    App,
    Const,
    Expr,
    Fold,
    Read,
    Var,
    all_of,
    apply,
    cast,
    maximum,
    minimum,
    select,
    substitute,
    walk,
    within,
)
from tokitai_verify.algebra.types import BOOL, FLOATS, INDEX, SIGNED, UNSIGNED
from tokitai_verify.checker.lemmas import Cite, Lemma, Unfold
from tokitai_verify.errors import InputError
from tokitai_verify.producers.proofs.indices import linear, simplified
from tokitai_verify.producers.proofs.session import Context, Session, Step, Steps, as_fact
from tokitai_verify.producers.proofs.terms import (
    Monoid,
    TooLong,
    as_monoid,
    at,
    multiplied_out,
    outer_folds,
    outside,
    replaced,
    up_to,
)

Rewritten = tuple[Expr, list[Step]]


def normal(
    session: Session, root: Expr, context: Context, kept: frozenset[Expr], *, deep: bool
) -> Rewritten:
    """The `kept` folds are running values, and stay. Unless `deep`, so does each fold's range."""
    steps: list[Step] = []
    for whole in outer_folds(root):
        found = None if whole in kept else Reduction.of(session, whole, context)
        if found and (changed := found.changed(deep)):
            new, more = normal(session, changed[0], context, kept, deep=deep)
            root, steps = replaced(root, whole, new), [*steps, *changed[1], *more]
    return root, steps


def _tidy(extent: Expr) -> Expr:
    with suppress(InputError):
        return shapes.normal(extent)
    return extent


def _divided(index: Expr) -> int:
    """How much of it lies under a quotient or a remainder."""
    divisions = (n for n in walk(index) if isinstance(n, App) and n.op in ("div", "mod"))
    return sum(len({*walk(division)}) for division in {*divisions})


def _axis(term: Expr, k: Var) -> tuple[str, int, Expr] | None:
    """The first of the axes that a counter runs along, and the index there."""
    reads = (node for node in walk(term) if isinstance(node, Read))
    found = [(r.name, n, i) for r in reads for n, i in enumerate(r.index) if k.name in i.free]
    return min(found, key=lambda each: each[:2], default=None)


def _decided(term: Expr, test: Expr, value: bool) -> Expr:
    """Without the branches that this value of the test rules out."""

    def truth(condition: Expr) -> Expr | bool:
        match condition:
            case App("and", parts, "bool") if test in parts:
                rest = [part for part in parts if part != test]
                return value and (all_of(rest) if rest else True)
        return value if condition == test else condition

    for node, _ in outside(term):
        match node:
            case App("select" | "where" as op, (condition, then, otherwise)):
                if isinstance(known := truth(condition), bool):
                    return _decided(replaced(term, node, then if known else otherwise), test, value)
                if known != condition:
                    return _decided(
                        replaced(term, node, apply(op, known, then, otherwise)), test, value
                    )
    return term


def _tests(term: Expr) -> Iterator[Expr]:
    for node, _ in outside(term):
        match node:
            case App("select" | "where", (test, _, _), type) if type != INDEX:
                yield from test.args if isinstance(test, App) and test.op == "and" else [test]


class Reduction:
    """A fold in a monoid, whose term at `k` has its own folds in normal form."""

    def __init__(self, session: Session, whole: Fold, context: Context, k: Var) -> None:
        self.session, self.whole, self.context, self.k = session, whole, context, k
        found = as_monoid(whole, k)
        assert found
        self.monoid, self.term = found
        self.inside = (*context, within(k, whole.extent))

    @classmethod
    def of(cls, session: Session, whole: Fold, context: Context) -> "Reduction | None":
        if not (found := as_monoid(whole, k := session.counter(whole.extent))):
            return None
        contracts = domain_named(whole.type).contract_for
        law = "max_assoc" if found[0].op in ("max", "min") else f"{found[0].op}_assoc"
        lawful = contracts(frozenset({law}), session.claim.numerics)
        return cls(session, whole, context, k) if lawful else None

    def changed(self, deep: bool) -> Rewritten | None:
        """One step nearer to the normal form, unless it is in that form."""
        ways: list[Callable[[], Rewritten | None]] = [partial(self._inner, deep)]
        if deep:
            ways = [self._empty, *ways, self._simpler, self._by_cases, self._cut, self._flattened]
        ways += [self.apart, self._monotone, *[self._reversed, self._swapped] * deep]
        return next(filter(None, (way() for way in ways)), None)

    def _over(self, term: Expr, extent: Expr | None = None) -> Fold:
        return self.monoid.over(self.k if extent is None else extent, at(term, self.k))

    def _is(self, right: Expr, steps: Steps = (), base: Steps = ()) -> Rewritten | None:
        """`right` is in terms of `k`, the number of terms."""
        k, left = self.k, up_to(self.whole, self.k)
        cite = self.session.induction(self.context, k, left, right, steps, base)
        return (substitute(right, {k.name: self.whole.extent}), [cite]) if cite else None

    def _then(self, right: Expr, *cites: Cite | Unfold | None) -> Rewritten | None:
        """That the fold is `right`, from these facts."""
        if len(facts := tuple(as_fact(cite) for cite in cites if cite)) < len(cites):
            return None
        cite = self.session.cited(Lemma(all_of(self.context), self.whole, right, facts))
        return (right, [cite]) if cite else None

    def _started(self, *parts: Expr) -> Expr:
        return self.monoid.joined([self.whole.init, *parts])

    def _empty(self) -> Rewritten | None:
        extent = self.whole.extent
        plain = isinstance(extent, Var) or (isinstance(extent, Const) and extent.value > 0)
        if plain or not self.session.holds(self.context, extent <= 0):
            return None
        return self.whole.init, [Unfold(self.whole, None)]

    def _inner(self, deep: bool) -> Rewritten | None:
        term, steps = normal(self.session, self.term, self.inside, frozenset(), deep=deep)
        return self._is(self._started(self._over(term)), steps) if steps else None

    def _simpler(self) -> Rewritten | None:
        """Each index has a lemma to itself, for z3 is slow on a quotient beside anything else."""
        term, steps = self.term, list[Step]()
        for node, _ in outside(term):
            if node.type == INDEX and any(node == left for left, _ in outside(term)):
                new = simplified(node, self.session.extents)
                lemma = Lemma(all_of(self.inside), node, new)
                if _divided(new) < _divided(node) and (cite := self.session.cited(lemma)):
                    term, steps = replaced(term, node, new), [*steps, cite]
        return self._is(self._started(self._over(term)), steps) if steps else None

    def _by_cases(self) -> Rewritten | None:
        for test in _tests(self.term):
            if self.k.name not in test.free:
                cases = (self._over(_decided(self.term, test, value)) for value in (True, False))
                op = "select" if test.type == BOOL else "where"
                return self._is(self._started(apply(op, test, *cases)))
        return None

    def _cut(self) -> Rewritten | None:
        for test in _tests(self.term):
            match test:
                case App("lt" | "le" as op, (a, b), "bool") if line := linear(
                    a - b - (op == "le"), self.k.name
                ):
                    # The test is `scale * k + rest < 0`, and changes its value at `edge`.
                    scale, rest = line
                    if not scale:
                        continue
                    edge = (ZERO - rest + (scale - 1)) // scale if scale > 0 else rest // -scale + 1
                    edge = _tidy(minimum(maximum(edge, 0), self.whole.extent))
                    low, high = (_decided(self.term, test, (scale > 0) == v) for v in (True, False))
                    n = self.session.counter(edge)
                    first = self._started(self.monoid.over(n, at(low, self.k)))
                    head = self.session.induction(self.context, n, up_to(self.whole, n), first)
                    tail, rest_of_it = self.after(edge, _tidy(self.whole.extent - edge), high)
                    both = [substitute(first, {n.name: edge}), tail]
                    return self._then(self.monoid.joined(both), head, rest_of_it)
        return None

    def after(
        self, start: Expr, count: Expr, term: Expr, context: Context = ()
    ) -> tuple[Fold, Cite | None]:
        """`count` terms from `start`; and that joining them to the fold so far continues it."""
        n = self.session.counter(count)
        moved = substitute(term, {self.k.name: start + n})
        tail = self.monoid.over(n, at(moved, n))
        left = up_to(self.whole, App("add", (start, n), INDEX))
        right = apply(self.monoid.op, up_to(self.whole, start), tail)
        cite = self.session.induction((*self.context, *context), n, left, right)
        return up_to(tail, count), cite

    def _flattened(self) -> Rewritten | None:
        """A counter that is divided runs along several axes."""
        divisions = (n for n in walk(self.term) if isinstance(n, App) and n.op in ("div", "mod"))
        widths = [n.args[1] for n in divisions if n.type == INDEX and self._is_counter(n.args[0])]
        for width in sorted(widths, key=lambda w: (len(w.free), getattr(w, "value", 0))):
            with suppress(InputError):
                if (rows := shapes.quotient(self.whole.extent, width)) in (None, ONE):
                    continue
                assert rows is not None
                n = self.session.counter(rows)
                row, cite = self.after(n * width, width, self.term, (within(n, rows),))
                left = up_to(self.whole, n * width)
                right = self._started(self.monoid.over(n, at(row, n)))
                empty = Unfold(up_to(self.whole, ZERO * width), None)
                steps = [as_fact(cite)] if cite else []
                done = cite and self.session.induction(
                    self.context, n, left, right, steps, [empty], rewrites=False
                )
                return self._then(substitute(right, {n.name: rows}), done)
        return None

    def _is_counter(self, index: Expr) -> bool:
        return (linear(index, self.k.name) or [0])[0] == 1

    def apart(self) -> Rewritten | None:
        monoid, k, term = self.monoid, self.k, self.term
        if monoid.op != "add":
            if k.name not in term.free and monoid.op != "mul":
                return self._is(self._started(select(k > 0, term, monoid.identity)))
            parts: list[Expr] = [self._over(part) for part in monoid.parts(term)]
        elif term == (products := Monoid("mul", monoid.type)).identity:
            counts = monoid.type in (*FLOATS, *SIGNED, *UNSIGNED)
            number = cast(k, "i64")
            number = number if monoid.type == "i64" else App("convert", (number,), monoid.type)
            return self._is(self._started(number)) if counts else None
        else:
            try:
                terms = multiplied_out(term, lambda node: k.name in node.free)
            except TooLong:
                return None
            parts = [products.joined([c, self._over(products.joined(x))]) for c, x in terms]
        if len(parts) == 1 and isinstance(parts[0], Fold) and self.whole.init == monoid.identity:
            return None
        return self._is(self._started(*parts))

    def _monotone(self) -> Rewritten | None:
        """An extreme passes through a function that keeps order. z3 says whether this one does."""
        term, k = self.term, self.k
        varying = [part for part in term.parts if k.name in part.free]
        if self.monoid.op in ("add", "mul") or not isinstance(term, App) or len(varying) != 1:
            return None
        if varying[0].type != term.type or term.op in ("select", "neg", "bit_not"):
            return None
        outer = replaced(term, varying[0], self._over(varying[0]))
        empty = Unfold(self._over(varying[0]), None, False)
        return self._is(self._started(select(k > 0, outer, self.monoid.identity)), [empty])

    def _reversed(self) -> Rewritten | None:
        k, extent, session = self.k, self.whole.extent, self.session
        if not (axis := _axis(self.term, k)) or (linear(axis[2], k.name) or [0])[0] >= 0:
            return None
        mirrored = substitute(self.term, {k.name: extent - 1 - k})
        forwards = self._over(mirrored, extent)
        left = apply(self.monoid.op, up_to(self.whole, k), rest := up_to(forwards, extent - k))
        shorter = Unfold(rest, extent - (k + 1), False)
        right = self._started(forwards)
        cite = session.induction(self.context, k, left, right, [shorter], rewrites=False)
        return self._then(right, cite, Unfold(up_to(forwards, extent - extent), None))

    def _swapped(self) -> Rewritten | None:
        monoid, k, session = self.monoid, self.k, self.session
        products = Monoid("mul", monoid.type)
        factors = products.parts(self.term) if monoid.op == "add" else [self.term]
        if len(folds := [f for f in factors if isinstance(f, Fold)]) != 1:
            return None
        (inner,) = folds
        found = as_monoid(inner, m := session.counter(inner.extent))
        if not found or found[0] != monoid or k.name in inner.extent.free:
            return None
        term = replaced(self.term, inner, found[1])
        own, other = _axis(term, k), _axis(term, m)
        if not own or not other or own[:2] <= other[:2] or inner.init != monoid.identity:
            return None

        def swapped(count: Expr, extent: Expr) -> Fold:
            column = self._over(term, Var("count?"))
            return monoid.over(extent, lambda j: substitute(column, {m.name: j, "count?": count}))

        row = replaced(self.term, inner, up_to(inner, m))
        grown = apply(monoid.op, swapped(k, m), row)
        longer = [Unfold(self._over(term, k + 1), k)]
        step = session.induction(self.inside, m, swapped(k + 1, m), grown, longer)
        none = [Unfold(self._over(term, ZERO), None)]
        base = session.induction(self.context, m, swapped(ZERO, m), monoid.identity, none)
        if not step or not base:
            return None
        return self._is(self._started(swapped(k, inner.extent)), [step], [base])
