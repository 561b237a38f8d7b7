"""The lemmas that one search has shown so far."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tokitai_verify.algebra.expr import (
    TRUE,
    ZERO,
    App,
    Const,
    Expr,
    Var,
    all_of,
    equal,
    substitute,
    walk,
    within,
)
from tokitai_verify.checker.claims import Claim
from tokitai_verify.checker.lemmas import Cite, Lemma, Unfold, goal_of
from tokitai_verify.producers.proofs.indices import division
from tokitai_verify.producers.proofs.terms import outer_folds, up_to
from tokitai_verify.provers.discharge import Oracle
from tokitai_verify.provers.solver import Answer

Step = Unfold | Cite
Steps = Sequence[Step]
Context = tuple[Expr, ...]
"""What holds where a lemma will be cited: mostly the ranges of the counters around it."""

_TRIES = 10
"""A lemma may turn out to be needless, so it gets this share of the time."""
_x, _quotient, _divisor, _remainder = map(Var, ("dividend", "quotient", "divisor", "remainder"))
_DIVIDES = equal(_x, _quotient * _divisor + _remainder) & within(_remainder, _divisor)
_QUOTIENT = Lemma(_DIVIDES, _x // _divisor, _quotient)
_REST = Lemma(_divisor > 0, _x % _divisor, _x - _x // _divisor * _divisor)


class OutOfTime(Exception):
    pass


def extents_in(facts: Iterable[Expr]) -> dict[str, Expr]:
    """From each fact of the form `counter < extent`."""
    found: dict[str, Expr] = {}
    for fact in facts:
        match fact:
            case App("and", parts):
                found |= extents_in(parts)
            case App("lt", (Var(name), App("max", (extent, Const(1))) | extent)) if name[0] != "$":
                found[name] = extent
    return found


class Session:
    def __init__(self, claim: Claim, oracle: Oracle, leads: bool) -> None:
        self.claim, self.oracle, self.leads = claim, oracle, leads
        self.lemmas: list[Lemma] = []
        self.failures: list[Answer] = []
        self.extents = extents_in(claim.facts)
        self._names = (f"n{n}" for n in itertools.count())
        self._tried: dict[Lemma, int | None] = {}
        self._deadline = time.monotonic() + oracle.timeout

    def counter(self, extent: Expr) -> Var:
        taken = self.claim.fixed | self.claim.first.free | self.claim.second.free
        name = next(name for name in self._names if name not in taken)
        self.extents[name] = extent
        return Var(name)

    def shown(self, lemma: Lemma, *, needed: bool = False) -> int | None:
        """Its number, if z3 accepts it."""
        if lemma not in self._tried:
            if (left := self._deadline - time.monotonic()) <= 0:
                raise OutOfTime
            self.lemmas.append(self._without_division(lemma))
            query = self.claim.query(self.lemmas, number := len(self.lemmas) - 1)
            share = max(self.oracle.timeout / _TRIES, 1.0)
            answer = self.oracle.ask(query, left if needed else min(left, share), model=self.leads)
            if answer.verdict != "proved":
                self.lemmas.pop()
                self.failures.insert(0 if needed else len(self.failures), answer)
            self._tried[lemma] = number if answer.verdict == "proved" else None
        return self._tried[lemma]

    def cited(self, lemma: Lemma, *, rewrites: bool = True) -> Cite | None:
        return None if (number := self.shown(lemma)) is None else Cite(number, (), rewrites)

    def holds(self, context: Context, condition: Expr) -> bool:
        """Of indices. That one does not is no lead."""
        before, leads, self.leads = len(self.failures), self.leads, False
        found = self.shown(Lemma(all_of(context), condition, TRUE)) is not None
        del self.failures[before:]
        self.leads = leads
        return found

    def _without_division(self, lemma: Lemma) -> Lemma:
        """z3 is unreliable on a quotient by a size, unless it is all that a query is about."""
        seen = set[Expr]()
        while lemma.when not in (_DIVIDES, _REST.when):
            numbered = _numbered(lemma, len(self.lemmas))
            goal = goal_of([*self.lemmas, numbered], len(self.lemmas), self.claim.fixed)
            if not (steps := [*self._divisions(goal, seen)]):
                return _numbered(lemma, len(self.lemmas))
            lemma = replace(lemma, steps=(*lemma.steps, *steps))
        return lemma

    def _divisions(self, goal: Expr, seen: set[Expr]) -> Iterable[Cite]:
        for node in walk(goal):
            match node:
                case App("div" | "mod" as op, (x, by), "index") if by.free and node not in seen:
                    seen.add(node)
                    parts = division(x, by, self.extents)
                    if parts and (number := self._division(op)) is not None:
                        names = (each.name for each in (_x, _divisor, _quotient, _remainder))
                        yield Cite(number, tuple(zip(names, (x, by, *parts), strict=True)))

    def _division(self, op: str) -> int | None:
        if (quotient := self.shown(_QUOTIENT)) is None or op == "div":
            return quotient
        if (rest := self.shown(_REST)) is None:
            return None
        return self.shown(Lemma(_DIVIDES, _x % _divisor, _remainder, (Cite(rest), Cite(quotient))))

    def induction(
        self,
        context: Context,
        n: Var,
        left: Expr,
        right: Expr,
        steps: Steps = (),
        base: Steps = (),
        *,
        rewrites: bool = True,
        needed: bool = False,
    ) -> Cite | None:
        """`left = right` for `n` from 0 to its extent, at which it is then cited.

        The folds whose extents grow with `n` are unfolded, and `steps` follow the hypothesis.
        """
        folds = outer_folds(left, right) + outer_folds(left, right, conditions=True)
        growing = [f for f in folds if f.extent == n or _ends_in(f.extent, n)]
        unfolded = [
            Unfold(up_to(f, substitute(f.extent, {n.name: n + 1})), f.extent) for f in growing
        ]
        empty = [Unfold(up_to(f, ZERO), None) for f in growing if f.extent == n]
        when = all_of([*context, n <= self.extents[n.name]])
        steps = (*unfolded, _HYPOTHESIS[rewrites], *steps)
        number = self.shown(Lemma(when, left, right, steps, n.name, (*empty, *base)), needed=needed)
        return None if number is None else Cite(number, ((n.name, self.extents[n.name]),))

    def first_shown(
        self, plans: Iterable[Steps], lemma: Callable[[tuple[Step, ...]], Cite | None]
    ) -> Cite | None:
        return next(filter(None, (lemma(tuple(steps)) for steps in plans)), None)


def _ends_in(extent: Expr, n: Var) -> bool:
    return isinstance(extent, App) and extent.op == "add" and extent.args[1] == n


_HYPOTHESIS = (Cite(-1, (), False), Cite(-1, (), True))
"""A lemma's own, before it has a number."""


def own_hypothesis() -> Cite:
    return _HYPOTHESIS[False]


def _numbered(lemma: Lemma, number: int) -> Lemma:
    steps = (replace(s, lemma=number) if s in _HYPOTHESIS else s for s in lemma.steps)
    return replace(lemma, steps=tuple(steps))


def as_fact(step: Step) -> Step:
    return replace(step, rewrites=False)
