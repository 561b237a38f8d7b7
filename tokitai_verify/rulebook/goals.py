"""All that must be shown of one case of a rule, from the definitions of the ops that it traced."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tokitai_verify.algebra.domains import i64
from tokitai_verify.algebra.expr import (
    FALSE,
    TRUE,
    ZERO,
    App,
    Const,
    Expr,
    Fold,
    Function,
    Read,
    cast,
    equal,
    has_position,
    implies,
    inside,
    retype,
    select,
    walk,
)
from tokitai_verify.algebra.shapes import Shape
from tokitai_verify.algebra.text import text
from tokitai_verify.algebra.types import (
    BOOL,
    CARRIER,
    FLOATING,
    INDEX,
    TRUTH,
    to_bits,
)
from tokitai_verify.checker.claims import Claim, defined, holds
from tokitai_verify.checker.equality import congruent
from tokitai_verify.checker.lemmas import UNBOUNDED
from tokitai_verify.checker.obligation import Query
from tokitai_verify.graph.graph import Node, axes
from tokitai_verify.graph.indexing import Indices
from tokitai_verify.graph.leaves import Constant, Input
from tokitai_verify.graph.moves import Reshape
from tokitai_verify.graph.op import Index, Operand, result_of
from tokitai_verify.rulebook.tracing import Sides

_TOKEN = "u32"
_MOST_SPELLED = 64
"""A longer constant is taken for any tensor at all."""


@dataclass(frozen=True)
class Goal:
    text: str
    claim: Claim
    empty: Claim | None = None
    """That there is no element to speak of, which does as well."""


def _table(array: np.ndarray, index: Index, type: str) -> Expr:
    if not index:
        return Const(to_bits(array, type), type)
    *rows, found = (_table(row, index[1:], type) for row in array)
    for place, row in reversed([*enumerate(rows)]):
        found = select(equal(index[0], place), row, found)
    return found


def _of_sizes(facts: tuple[Expr, ...], condition: Expr) -> Claim:
    return Claim(facts, TRUE, condition, "exact")


def roots_of(claim: Claim) -> tuple[Expr, ...]:
    return (claim.first, claim.second, *claim.facts, *(f.body for _, f in claim.known))


def _plainest(claim: Claim) -> Claim:
    """Without floats, the two numerics are one."""
    floats = any(node.type in FLOATING for node in walk(*roots_of(claim)))
    return claim if floats else replace(claim, numerics="exact")


class Goals:
    """With `alone`, each tensor is one element, and there are no indices."""

    def __init__(self, sides: Sides, numerics: str, alone: bool = False) -> None:
        self.sides, self.numerics, self.alone = sides, numerics, alone
        self.operands: dict[str, Operand] = {}
        for node in (*sides.given, *sides.brought):
            self.operands[node.name] = self._operand(node)

    def _operand(self, node: Node) -> Operand:
        type = self.sides.draft.types[node.name]
        name, domain = node.name, type.domain.name
        match node.op:
            case Input(label=label):
                name = label
            case Constant(digest=digest):
                if 0 < (array := self.sides.constants[digest]).size <= _MOST_SPELLED:
                    return Operand(type, lambda index: _table(array, index, domain))
                unbounded = bool(type.domain.rounding) and not np.isfinite(array).all()
                name = f"{UNBOUNDED * unbounded}constant {digest}"
            case Reshape(source=source):
                x = self.operands[node.args[0]]
                return Operand(type, lambda at: x.at(source(at, x.type.shape, by_sizes=True)))
            case op:
                return result_of(op, [self.operands[arg] for arg in node.args])
        return Operand(type, lambda index: Read(name, () if self.alone else index, domain))

    def _element(self, name: str) -> tuple[Shape, Expr]:
        shape = self.operands[name].type.shape
        return () if self.alone else shape, self.operands[name].at(axes(len(shape)))

    def _guards(self, nodes: list[Node]) -> Iterator[tuple[Shape, Expr]]:
        for node in nodes:
            if isinstance(node.op, Indices):
                (shape, place), n = self._element(node.name), node.op.length
                n = i64.literal(n.value) if isinstance(n, Const) else cast(n, i64.name)
                below = App("less_equal", (App("neg", (n,), i64.name), place), TRUTH)
                yield shape, holds(below) & holds(App("less", (place, n), TRUTH))

    def _other_guards(self, nodes: list[Node]) -> set[object]:
        """No goal spells these out, so the right side may have only those that the left has."""
        draft = self.sides.draft
        guards = (node for node in nodes if node.demands and not isinstance(node.op, Indices))
        return {(n.op, *((draft[arg].op, draft[arg].args) for arg in n.args)) for n in guards}

    @cached_property
    def assumed(self) -> list[tuple[Shape, Expr]]:
        """Each condition holds at every element `i0, i1, ...` of its shape."""
        tests = ((shape, holds(test)) for shape, test in map(self._element, self.sides.tests))
        return [
            (shape, defined(test, frozenset()) & test if self.numerics == "real" else test)
            for shape, test in (*tests, *self._guards(self.sides.given))
        ]

    @cached_property
    def facts(self) -> tuple[Expr, ...]:
        """A claim on one element leaves out the ranges of the sizes that it does not name."""
        if not self.alone:
            return self.sides.facts
        ranged = set(self.sides.facts[: len(self.sides.sizes)])
        values = [self._element(name)[1] for name in (self.sides.left, self.sides.right)]
        others = [fact for fact in self.sides.facts if fact not in ranged]
        roots = (*values, *others, *(test for _, test in self.assumed))
        named = frozenset[str]().union(*(root.free for root in roots))
        return tuple(fact for fact in self.sides.facts if fact.free <= named)

    def _goal(self, says: str, shape: Shape, first: Expr, second: Expr) -> Goal:
        here, known = [inside(axes(len(shape)), shape)] * bool(shape), []
        for own, test in self.assumed:
            index = axes(len(own))
            test = implies(inside(index, own), test)
            here += [test] * (len(own) in (0, len(shape)))
            read = (n.name for n in walk(test) if isinstance(n, Read) and n.index == index and own)
            everywhere = Function(tuple(map(text, index)), test)
            known += [(name, everywhere) for name in dict.fromkeys(read)]
        claim = Claim((*self.facts, *here), first, second, self.numerics, tuple(known))
        return Goal(says, _plainest(claim), _of_sizes(self.facts, ~here[0]) if shape else None)

    def possible(self, by_emptiness: bool) -> Query:
        """Its hypotheses are the side conditions, each on a tensor that has an element.

        Or `by_emptiness`, the left side has an element, and an empty tensor meets any condition.
        """

        def is_filled(shape: Shape) -> Expr:
            return inside((ZERO,) * len(shape), shape)

        met = [inside(axes(len(shape)), shape) & test for shape, test in self.assumed]
        if by_emptiness:
            met = [*map(implies, (is_filled(shape) for shape, _ in self.assumed), met)]
            met.append(is_filled(self._element(self.sides.left)[0]))
        claim = _plainest(Claim((*self.facts, *met), TRUE, FALSE, self.numerics))
        return claim.query([claim.statement], 0)

    def all(self) -> list[Goal]:
        """The two sides must already have one domain and one rank."""
        sides, facts = self.sides, self.facts
        (shape, left), (other, right) = map(self._element, (sides.left, sides.right))
        sized = {
            equal(a, b): f"axis {axis} is as long on both sides"
            for axis, (a, b) in enumerate(zip(shape, other, strict=True))
            if a != b
        }
        for condition in sides.requirements(sides.brought).keys() - {*sides.facts}:
            sized[condition] = f"the right side's sizes meet {text(condition)}"
        if self._other_guards(sides.brought) - self._other_guards(sides.given):
            sized[FALSE] = "the right side's sparse structure is valid"
        ordered = sorted(sized.items(), key=lambda item: item[1])
        return [
            *(Goal(says, _of_sizes(facts, condition)) for condition, says in ordered),
            *(
                self._goal("the right side's indices are in range", own, TRUE, test)
                for own, test in self._guards(sides.brought)
            ),
            self._goal("the elements are equal", shape, left, right),
        ]


def for_any_operators(claim: Claim, type: str) -> Query | None:
    """That the sides do the same operations on the same elements, whatever this type is.

    Then one proof serves every domain. Over the reals too: being undefined is one more value, which
    the operators pass on; but an index that is undefined would not be seen.
    """
    if claim.numerics == "real" and has_position(claim.first, claim.second):
        return None
    first, second = (retype(side, type, CARRIER) for side in (claim.first, claim.second))
    facts = (fact for fact in claim.facts if not has_values(fact))
    return Query(tuple(facts), _by_cases(first, second))


def _by_cases(first: Expr, second: Expr) -> Expr:
    """A choice between two folds may be one fold that chooses at each step."""
    for one, other in ((first, second), (second, first)):
        match one:
            case App("select", (test, a, b)) if has_folds(one) and not has_values(test):
                return implies(test, _by_cases(a, other)) & implies(~test, _by_cases(b, other))
    return congruent(first, second)


def has_folds(*roots: Expr) -> bool:
    return any(isinstance(node, Fold) for node in walk(*roots))


def for_any_elements(claim: Claim) -> Claim | None:
    """If the sides only move elements to places that integers decide, the claim on tokens.

    Tokens can be told apart, and there are more of them than a query has terms, so what holds of
    them holds of the elements of any domain.
    """

    @cache
    def tokens(node: Expr) -> Expr:
        match node:
            case App("select" | "where" as op, (test, then, otherwise)):
                return App(op, (test, tokens(then), tokens(otherwise)), _TOKEN)
            case Read(name, index):
                return Read(f"tokens of {name}", index, _TOKEN)
            case Const(pattern):
                return Read(f"token {pattern}", (), _TOKEN)
        raise LookupError

    if claim.first.type == BOOL:
        return None
    try:
        moved = replace(claim, first=tokens(claim.first), second=tokens(claim.second))
    except LookupError:
        return None
    return _plainest(moved)


def has_values(*roots: Expr) -> bool:
    return any(node.type not in (INDEX, BOOL) for node in walk(*roots))


def outline(sides: Sides) -> object:
    """Its ops and conditions, but for the one shape that the left side has."""
    types, whole = sides.draft.types, sides.draft.types[sides.left].shape

    def without_shape(node: Node) -> object:
        own = tuple(value for name, value in vars(node.op).items() if name != "shape")
        return type(node.op), own, node.args, types[node.name].shape == whole or types[node.name]

    nodes = tuple(map(without_shape, sides.draft.nodes.values()))
    return nodes, sides.left, sides.right, *sides.tests, *sides.relations


def elementwise(sides: Sides, numerics: str) -> tuple[Goal, ...] | None:
    """The goals on one element, if every op is pointwise and every value has one shape, or none.

    They imply those on the whole tensors: each element of a side is the same function of the
    elements at its own place, where the side conditions hold too.
    """
    types, whole = sides.draft.types, sides.draft.types[sides.left].shape
    for node in (*sides.given, *sides.brought):
        local = isinstance(node.op, Input) or node.op.locality == "pointwise"
        if not local or types[node.name].shape not in ((), whole):
            return None
    if types[sides.left] != types[sides.right]:
        return None
    goals = tuple(Goals(sides, numerics, alone=True).all())
    claims = (goal.claim for goal in goals)
    named = (root.free for c in claims for root in (c.first, c.second, *c.facts))
    places = frozenset[str]().union(*(index.free for index in axes(len(whole))))
    return goals if all(places.isdisjoint(names) for names in named) else None
