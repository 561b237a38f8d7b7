"""The checker of equivalence. It takes two programs node by node, and witnesses for the pieces.

Every node gets a value. Nodes that apply one op to the same values share theirs, and a witness
gives a node of the second program another. So each of those nodes is defined and equal to its
value wherever that is defined, for no op makes more of an undefined operand than of a number.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tokitai_verify.algebra.domains import NATIVE, TensorType, bool_, i64
from tokitai_verify.algebra.expr import (
    App,
    Expr,
    Function,
    Read,
    Var,
    all_of,
    apply,
    cast,
    equal,
    flatten,
    implies,
    inside,
    is_true,
    numbered,
    same_index,
    select,
)
from tokitai_verify.algebra.types import FLOATING, TRUTH
from tokitai_verify.checker.claims import Claim, defined, holds
from tokitai_verify.checker.lemmas import UNBOUNDED, Lemma, is_bounded, may_overflow
from tokitai_verify.checker.obligation import Query, require
from tokitai_verify.equivalence.pair import Pair, resized
from tokitai_verify.graph.custom import Opaque
from tokitai_verify.graph.graph import Graph, Node, axes
from tokitai_verify.graph.indexing import Bind, Indices
from tokitai_verify.graph.leaves import Constant, Input
from tokitai_verify.graph.moves import Reshape
from tokitai_verify.graph.op import Index, Op, Operand
from tokitai_verify.graph.pointwise import Apply, Sub
from tokitai_verify.graph.reductions import Max

MAX_TABLE = 256
FIRST, SECOND = 0, 1
_NEVER_INFINITE = ("sign", "tanh", "erf", "sin", "cos", "tan", "asin", "acos", "atan")


@dataclass(frozen=True)
class Value:
    op: Op
    args: tuple[int, ...]
    arg_types: tuple[TensorType, ...]
    type: TensorType
    side: int
    node: Node
    """The first that had it."""
    partial: bool = False
    unbounded: bool = False
    """Over the reals, whether an element may be undefined, and whether one may be infinite."""


@dataclass(frozen=True)
class Witness:
    """That a node is `equal` to another value; is `bounded`; or as `indices`, is in range."""

    kind: str
    unfolded: frozenset[int]
    other: int | None = None
    tables: bool = False
    """Whether z3 is told the elements of small constants."""
    stand_in: Expr | None = None
    """The node's elements, with exact expressions in place of some of its constants."""
    proof: tuple[Lemma, ...] = ()
    """A value that is empty as written needs none."""
    open: bool = False
    """Whether it has no proof, and is followed only to find which other pieces have."""


@dataclass(frozen=True)
class Goal:
    claim: Claim
    leaves: Mapping[str, int]
    """The value that each tensor in it stands for."""
    arrays: Mapping[str, np.ndarray]


def has_definition(op: Op) -> bool:
    return type(op).define is not Op.define


def _test(op: str, a: Expr, b: Expr) -> Expr:
    return App(op, (a, b), TRUTH)


def _may_be_infinite(root: Expr) -> bool:
    @cache
    def visit(node: Expr) -> bool:
        if node.type not in FLOATING:
            return False
        if isinstance(node, Read):
            return node.name.startswith(UNBOUNDED)
        if isinstance(node, App) and node.op in _NEVER_INFINITE:
            return False
        if may_overflow(node):
            return True
        return any(map(visit, node.parts)) if node.parts else not is_bounded(node)

    return visit(root)


def _names_a_place(index: Expr, length: Expr) -> Expr:
    end = cast(length, "i64") if length.free else i64.literal(length.head())
    return apply(
        "bit_and", _test("less_equal", apply("neg", end), index), _test("less", index, end)
    )


def is_told(array: np.ndarray) -> bool:
    """Whether z3 can be told a constant's elements: they are few, or they count upwards."""
    if array.size <= MAX_TABLE or array.dtype != np.int64:
        return 0 < array.size <= MAX_TABLE
    start = int(array.flat[0])
    return abs(start) < 2**32 and np.array_equal(array.ravel(), start + np.arange(array.size))


def _table(place: Expr, elements: list[Expr], start: int = 0) -> Expr:
    if len(elements) == 1:
        return elements[0]
    half = len(elements) // 2
    low, high = _table(place, elements[:half], start), _table(place, elements[half:], start + half)
    return select(place < start + half, low, high)


def _bound_alike(pair: Pair) -> Graph:
    """The second, with the first's names for sizes that depend on data, taken in order.

    That is right just if the two `Bind`s come to share a value, which `is_guarded` asks.
    """
    first, second = pair.first.graph, pair.second.graph
    names = dict(zip(second.binds, first.binds, strict=False))
    if not names:
        return second
    sizes = (replace(s, name=names.get(s.var.name, s.var.name)[1:]) for s in second.sizes)
    return resized(pair.second, {old: Var(new) for old, new in names.items()}, (*sizes,)).graph


class Comparison:
    def __init__(self, pair: Pair) -> None:
        self.pair, self.values = pair, list[Value]()
        self.graphs: tuple[Graph, Graph] = (pair.first.graph, _bound_alike(pair))
        self.facts = self.graphs[FIRST].size_facts
        self.arrays = {**pair.first.constants, **pair.second.constants}
        self.of: dict[tuple[int, str], int] = {}
        """The value of each node so far, by its side and name."""
        self._numbers: dict[object, int] = {}
        self._guards: dict[int, Expr] = {}
        self._moved: dict[int, int] = {}
        self._in_bounds: set[int] = set()

    def nodes(self) -> Iterator[tuple[int, Node]]:
        """Each is given its value before it is yielded. The first program's come first."""
        for side, graph in enumerate(self.graphs):
            for node in graph.live:
                args = tuple(self.of[side, arg] for arg in node.args)
                types = tuple(graph.types[arg] for arg in node.args)
                number = self._numbers.setdefault((node.op, args, types), len(self.values))
                if number == len(self.values):
                    self._add(Value(node.op, args, types, graph.types[node.name], side, node))
                if side == FIRST and isinstance(node.op, Indices):
                    self._guards[args[0]] = self._guards[number] = node.op.length
                self.of[side, node.name] = self._moved.get(number, number)
                yield side, node

    def _add(self, value: Value) -> None:
        self.values.append(value)
        if self.pair.numerics == "exact" or isinstance(value.op, Input):
            return
        args = [self.values[arg] for arg in value.args]
        partial = any(arg.partial or arg.unbounded for arg in args)
        unbounded = any(arg.unbounded for arg in args)
        if isinstance(value.op, Constant):
            array = self.arrays[value.op.digest]
            partial = unbounded = bool(value.type.domain.rounding) and not np.isfinite(array).all()
        elif isinstance(value.op, Opaque):
            partial, unbounded = True, bool(value.type.domain.rounding)
        elif self.unfolds(number := len(self.values) - 1):
            element = self._operand(number, frozenset({number})).at(axes(len(value.type.shape)))
            partial |= not (is_true(defined(element, frozenset())) and is_bounded(element))
            unbounded = _may_be_infinite(element) and not self._is_shifted_exp(value)
        self.values[-1] = replace(value, partial=partial, unbounded=unbounded)

    def _is_shifted_exp(self, value: Value) -> bool:
        """`exp(x - max(x))`, as in a softmax. Its exponent is not above 0, or else is NaN."""
        if value.op != Apply("exp") or (shifted := self.values[value.args[0]]).op != Sub():
            return False
        x, top = shifted.args[0], self.values[shifted.args[1]]
        return isinstance(top.op, Max) and top.op.keep and top.args == (x,)

    def unfolds(self, number: int) -> bool:
        return has_definition(self.values[number].op)

    def _name(self, number: int) -> str:
        return f"{UNBOUNDED * self.values[number].unbounded}{number}"

    def _operand(self, root: int, unfolded: frozenset[int]) -> Operand:
        @cache
        def element(number: int, index: Index) -> Expr:
            value = self.values[number]
            if number not in unfolded:
                return Read(self._name(number), index, value.type.domain.name)
            args = [*map(operand, value.args, value.arg_types)]
            if isinstance(value.op, Reshape):
                return args[0].at(value.op.source(index, args[0].type.shape, by_sizes=True))
            return value.op.define(index, args)

        def operand(number: int, type: TensorType) -> Operand:
            return Operand(type, lambda index: element(number, index))

        return operand(root, self.values[root].type)

    def goal(self, number: int, witness: Witness) -> Goal:
        """What the witness must prove. Tensors are numbered, so that layers share one proof."""
        value = self.values[number]
        index = axes(len(value.type.shape))
        first = second = self._operand(number, witness.unfolded).at(index)
        if witness.kind == "bounded":
            wide = value.type.domain.wide
            widened = first if wide.name == first.type else App("convert", (first,), wide.name)
            infinite = _test("equal", apply("abs", widened), wide.constant("highest"))
            second = apply("where", infinite, value.type.domain.constant("zero"), first)
        elif witness.kind == "indices":
            assert isinstance(value.op, Indices)
            first, second = bool_.constant("one"), _names_a_place(second, value.op.length)
            require(number in witness.unfolded, "a guard is taken for granted")
        else:
            assert witness.other is not None
            first = self._operand(witness.other, witness.unfolded).at(index)
        (first, second), names = numbered(first, second, mark=UNBOUNDED)
        leaves = {new: int(old.removeprefix(UNBOUNDED)) for old, new in names.items()}
        ops = {name: self.values[leaf].op for name, leaf in leaves.items()}
        arrays = {n: self.arrays[op.digest] for n, op in ops.items() if isinstance(op, Constant)}
        known = tuple(
            (name, fact)
            for name, leaf in leaves.items()
            for fact in self._known(name, leaf, arrays.get(name) if witness.tables else None)
        )
        partial = frozenset(name for name, leaf in leaves.items() if self.values[leaf].partial)
        facts = (*self.facts, inside(index, value.type.shape))
        return Goal(Claim(facts, first, second, self.pair.numerics, known, partial), leaves, arrays)

    def _known(self, name: str, number: int, array: np.ndarray | None) -> Iterator[Function]:
        """What the user's ranges, the first program's guards and a constant's elements say."""
        value = self.values[number]
        domain, shape = value.type.domain, value.type.shape
        element = Read(name, index := axes(len(shape)), domain.name)
        facts = []
        if isinstance(value.op, Input) and value.op.label in self.pair.ranges and domain in NATIVE:
            facts += self._in_range(element, value.type, *self.pair.ranges[value.op.label])
        if number in self._guards:
            facts.append(holds(_names_a_place(element, self._guards[number])))
        if array is not None and is_told(array) and domain in NATIVE:
            place, flat = flatten(index, shape), array.ravel()
            if array.size <= MAX_TABLE:
                facts.append(equal(element, _table(place, [*map(domain.literal, flat)])))
            else:
                facts.append(equal(element, cast(place + int(flat[0]), "i64")))
        if facts:
            params = tuple(str(i.head()) for i in index)
            yield Function(params, implies(inside(index, shape), all_of(facts)))

    def _in_range(self, x: Expr, type: TensorType, low: float, high: float) -> list[Expr]:
        """An end is rounded to the nearest float, which lets in all the floats that it did."""
        domain = type.domain.wide
        x = x if x.type == domain.name else App("convert", (x,), domain.name)
        least, most = domain.extremes
        with np.errstate(over="ignore"):
            low_end, high_end = (domain.literal(min(max(end, least), most)) for end in (low, high))
        ends = [(low_end, x), (x, high_end)]
        real = self.pair.numerics == "real"
        return [holds(_test("less_equal", *e)) for e in ends if not real or all(map(is_bounded, e))]

    def accept(self, side: int, node: Node, witness: Witness) -> None:
        """Take the witness at its word."""
        number = self.of[side, node.name]
        if witness.kind == "bounded":
            self.values[number] = replace(self.values[number], unbounded=False)
        elif witness.kind == "equal":
            assert witness.other is not None
            self.of[side, node.name] = self._moved[number] = witness.other
            own, other = self.values[number], self.values[witness.other]
            if isinstance(own.op, Indices) and (other.op, other.side) == (own.op, FIRST):
                self._in_bounds.add(number)
        elif witness.kind == "indices":
            self._in_bounds.add(number)

    def same_shape(self, first: int, second: int) -> Query | None:
        a, b = (self.values[number].type for number in (first, second))
        require((a.domain, len(a.shape)) == (b.domain, len(b.shape)), f"a {b} is taken for a {a}")
        return None if a == b else Query(self.facts, same_index(a.shape, b.shape))

    def conditions(self) -> list[Query]:
        """The second program takes all the sizes that the first does."""
        own = (fact for fact in self.graphs[SECOND].size_facts if fact not in self.facts)
        return [Query(self.facts, fact) for fact in own]

    def is_guarded(self, number: int) -> bool:
        """Whether it has no guard, or one that is the first program's too, or is shown to pass."""
        value = self.values[number]
        guards = value.node.demands or isinstance(value.op, Bind | Opaque)
        return not guards or value.side == FIRST or number in self._in_bounds

    def output(self, side: int, label: str) -> int:
        return self.of[side, dict(self.graphs[side].outputs)[label]]
