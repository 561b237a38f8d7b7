"""Scalar expressions: the one language of op definitions, laws, stages, kernels and witnesses.

    e ::= Const | Var | App(op, e...) | Read(tensor, e...) | Fold(k < e, acc = e; e)

Index division rounds down and remainders are not negative, as in Python and SMT-LIB.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from hashlib import blake2b
from operator import is_
from typing import NoReturn

from tokitai_verify.algebra.types import BOOL, INDEX


@lru_cache(2**15, typed=True)
def _digest_of(kind: str, head: Hashable, type: str, *parts: bytes) -> bytes:
    return blake2b(b"".join([repr((kind, head, type)).encode(), *parts])).digest()[:32]


class Expr:
    """An immutable expression. Two are equal when they are spelled alike."""

    type: str
    _digest: bytes | None = None
    _free: frozenset[str] | None = None

    @property
    def parts(self) -> tuple[Expr, ...]:
        """The direct subexpressions."""
        return ()

    def rebuilt(self, parts: tuple[Expr, ...]) -> Expr:
        """The same node over other subexpressions."""
        return self

    def head(self) -> Hashable:
        """All that is particular to this node, apart from its type and its parts."""
        raise NotImplementedError

    @property
    def digest(self) -> bytes:
        """A collision-resistant name for this spelling."""
        if (known := self._digest) is None:
            parts = [part._digest or part.digest for part in self.parts]
            known = _digest_of(self.__class__.__name__, self.head(), self.type, *parts)
            self.__dict__["_digest"] = known
        return known

    @property
    def free(self) -> frozenset[str]:
        """The names of the variables that no fold binds."""
        if (known := self._free) is None:
            known = self.__dict__["_free"] = self._find_free()
        return known

    def _find_free(self) -> frozenset[str]:
        names: frozenset[str] = frozenset()
        for part in self.parts:
            names |= part._free or part.free
        return names

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __bool__(self) -> NoReturn:
        raise TypeError("an expression has no truth value")

    def _arithmetic(self, op: str, other: Operand) -> Expr:
        return App(op, (self, lift(other, self.type)), self.type)

    def __add__(self, other: Operand) -> Expr:
        if self.type == INDEX and _is_const(other, 0):
            return self
        if self.type == INDEX and _is_const(self, 0):
            return lift(other)
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> Expr:
        if self.type == INDEX and _is_const(other, 0):
            return self
        return self._arithmetic("sub", other)

    def __mul__(self, other: Operand) -> Expr:
        if self.type == INDEX and _is_const(other, 1):
            return self
        return self._arithmetic("mul", other)

    def __floordiv__(self, other: Operand) -> Expr:
        if self.type == INDEX and _is_const(other, 1):
            return self
        return self._arithmetic("div", other)

    def __mod__(self, other: Operand) -> Expr:
        return self._arithmetic("mod", other)

    def __lt__(self, other: Operand) -> Expr:
        return App("lt", (self, lift(other, self.type)), BOOL)

    def __le__(self, other: Operand) -> Expr:
        return App("le", (self, lift(other, self.type)), BOOL)

    def __gt__(self, other: Operand) -> Expr:
        return lift(other, self.type) < self

    def __ge__(self, other: Operand) -> Expr:
        return lift(other, self.type) <= self

    def __and__(self, other: Expr) -> Expr:
        return all_of((self, other))

    def __or__(self, other: Expr) -> Expr:
        return App("or", (self, other), BOOL)

    def __invert__(self) -> Expr:
        return App("not", (self,), BOOL)


Operand = Expr | int


@dataclass(frozen=True, eq=False)
class Const(Expr):
    """An integer; for a machine type, a bit pattern."""

    value: int
    type: str = INDEX

    def head(self) -> Hashable:
        return self.value


@dataclass(frozen=True, eq=False)
class Var(Expr):
    """A size, a loop counter, or the running value of a fold."""

    name: str
    type: str = INDEX

    def head(self) -> Hashable:
        return self.name

    def _find_free(self) -> frozenset[str]:
        return frozenset({self.name})


@dataclass(frozen=True, eq=False)
class App(Expr):
    """An operator applied to operands."""

    op: str
    args: tuple[Expr, ...]
    type: str

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.args

    def rebuilt(self, parts: tuple[Expr, ...]) -> Expr:
        return App(self.op, parts, self.type)

    def head(self) -> Hashable:
        return self.op


@dataclass(frozen=True, eq=False)
class Read(Expr):
    """One element of a tensor, a scan or a buffer."""

    name: str
    index: tuple[Expr, ...]
    type: str

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.index

    def rebuilt(self, parts: tuple[Expr, ...]) -> Expr:
        return Read(self.name, parts, self.type)

    def head(self) -> Hashable:
        return self.name


@dataclass(frozen=True, eq=False)
class Fold(Expr):
    """`acc = init`, then `acc = step` for `counter = 0, 1, ..., extent - 1` in that order."""

    counter: str
    acc: str
    extent: Expr
    init: Expr
    step: Expr
    type: str

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (self.extent, self.init, self.step)

    def rebuilt(self, parts: tuple[Expr, ...]) -> Expr:
        extent, init, step = parts
        return Fold(self.counter, self.acc, extent, init, step, self.type)

    def head(self) -> Hashable:
        return (self.counter, self.acc)

    def _find_free(self) -> frozenset[str]:
        return self.extent.free | self.init.free | (self.step.free - {self.counter, self.acc})

    def step_at(self, counter: Expr, acc: Expr) -> Expr:
        """The step, given its counter and the value so far."""
        return substitute(self.step, {self.counter: counter, self.acc: acc})


TRUE: Expr = Const(1, BOOL)
FALSE: Expr = Const(0, BOOL)
ZERO: Expr = Const(0)
ONE: Expr = Const(1)


def is_true(condition: Expr) -> bool:
    """Whether it is the constant itself."""
    return isinstance(condition, Const) and (condition.value, condition.type) == (1, BOOL)


def _is_const(operand: Operand, value: int) -> bool:
    return (operand.value if isinstance(operand, Const) else operand) == value


def lift(operand: Operand, type: str = INDEX) -> Expr:
    """An expression for a Python integer; an expression stays as it is."""
    return operand if isinstance(operand, Expr) else Const(operand, type)


def apply(op: str, *args: Expr) -> Expr:
    """An operator whose result has the type of its last operand."""
    return App(op, args, args[-1].type)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("min", lift(a), lift(b))


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", lift(a), lift(b))


def equal(a: Expr, b: Operand) -> Expr:
    return App("eq", (a, lift(b, a.type)), BOOL)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """One of two values, by a condition on indices. Only the chosen one is evaluated."""
    if is_true(condition):
        return then
    return App("select", (condition, then, otherwise), then.type)


def cast(value: Expr, type: str) -> Expr:
    """The same integer in another type."""
    return value if value.type == type else App("cast", (value,), type)


def position(value: Expr, length: Expr) -> Expr:
    """An i64 as an index: wrapped once if negative, then clamped to the axis. 0 on an empty one."""
    return App("position", (value, length), INDEX)


def has_position(*roots: Expr) -> bool:
    """Whether an index in them depends on data."""
    return any(isinstance(node, App) and node.op == "position" for node in walk(*roots))


def all_of(conditions: Iterable[Expr]) -> Expr:
    kept = tuple(condition for condition in conditions if not is_true(condition))
    return App("and", kept, BOOL) if len(kept) > 1 else kept[0] if kept else TRUE


def implies(condition: Expr, consequence: Expr) -> Expr:
    return consequence if is_true(condition) or is_true(consequence) else ~condition | consequence


def within(value: Expr, stop: Operand, start: Operand = 0) -> Expr:
    """`start <= value < stop`."""
    return (value >= start) & (value < stop)


def inside(index: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """That `index` names an element of an array of this shape."""
    return all_of(within(i, size) for i, size in zip(index, shape, strict=True))


def same_index(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    return all_of(equal(x, y) for x, y in zip(a, b, strict=True))


def unused(stem: str, taken: frozenset[str] | set[str]) -> str:
    """A name like `stem` that is not taken."""
    while stem in taken:
        stem += "_"
    return stem


_nesting = ContextVar("nesting", default=0)


def fold(stem: str, extent: Expr, init: Expr, step: Callable[[Expr, Expr], Expr]) -> Fold:
    """The fold of `step(counter, acc)`, with binders that capture nothing in the step."""
    # Stand-ins that no name can spell keep the binders apart from what the step brings.
    depth = _nesting.get()
    k, so_far = f"#{depth}", f"#{depth}acc"
    token = _nesting.set(depth + 1)
    try:
        body = step(Var(k), Var(so_far, init.type))
    finally:
        _nesting.reset(token)
    counter, acc = unused(stem, body.free), unused(f"{stem}_acc", body.free)
    body = substitute(body, {k: Var(counter), so_far: Var(acc, init.type)})
    return Fold(counter, acc, extent, init, body, init.type)


def walk(*roots: Expr) -> Iterator[Expr]:
    """Every subexpression once, parts before wholes."""
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            stack.append((node, True))
            stack.extend([(part, False) for part in reversed(node.parts)])


def transform(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild from the leaves up, passing each node through `change`. Binders are not renamed."""
    done: dict[int, Expr] = {}
    for node in walk(root):
        parts = tuple([done[id(part)] for part in node.parts])
        done[id(node)] = change(node if all(map(is_, parts, node.parts)) else node.rebuilt(parts))
    return done[id(root)]


def all_swapped(roots: Iterable[Expr], new: Mapping[Expr, Expr]) -> list[Expr]:
    """With these in place of whole subexpressions, the outermost first. Binders are not renamed."""

    @cache
    def visit(node: Expr) -> Expr:
        return new[node] if node in new else node.rebuilt(tuple(map(visit, node.parts)))

    return [*map(visit, roots)]


def swapped(root: Expr, new: Mapping[Expr, Expr]) -> Expr:
    return all_swapped([root], new)[0]


def numbered(*roots: Expr, mark: str = "") -> tuple[tuple[Expr, ...], dict[str, str]]:
    """With tensors numbered as they first occur, so one proof serves every layer of a network.

    Also gives each old name's new one. A name that starts with `mark` still does.
    """
    names: dict[str, str] = {}

    def renamed(node: Expr) -> Expr:
        if not isinstance(node, Read):
            return node
        new = f"{mark * node.name.startswith(mark)}t{len(names)}"
        return Read(names.setdefault(node.name, new), node.index, node.type)

    return transform(App("and", roots, BOOL), renamed).parts, names


def substitute(root: Expr, values: Mapping[str, Expr]) -> Expr:
    """Replace free variables all at once, renaming any binder that would capture."""
    done: dict[int, Expr] = {}

    def visit(node: Expr) -> Expr:
        if (node._free or node.free).isdisjoint(values):
            return node
        if isinstance(node, Var):
            return values[node.name]
        if (result := done.get(id(node))) is None:
            if isinstance(node, Fold):
                result = under_binders(node)
            else:
                result = node.rebuilt(tuple(map(visit, node.parts)))
            done[id(node)] = result
        return result

    def under_binders(node: Fold) -> Expr:
        outer = {name: values[name] for name in node.free if name in values}
        taken = node.free.union(*(value.free for value in outer.values()))
        counter = unused(node.counter, taken)
        acc = unused(node.acc, taken | {counter})
        inner = outer | {node.counter: Var(counter), node.acc: Var(acc, node.type)}
        step = substitute(node.step, inner)
        return Fold(counter, acc, visit(node.extent), visit(node.init), step, node.type)

    return visit(root)


def replace_reads(root: Expr, element: Callable[[Read], Expr]) -> Expr:
    """Replace each read by `element(read)`, whose other free variables no binder may capture."""

    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if isinstance(node, Const | Var):
            return node
        if (result := done.get(node)) is None:
            if isinstance(node, Fold):
                extent, init = visit(node.extent), visit(node.init)
                result = fold(node.counter, extent, init, lambda *at: visit(node.step_at(*at)))
            else:
                result = node.rebuilt(tuple([visit(part) for part in node.parts]))
                result = element(result) if isinstance(result, Read) else result
            done[node] = result
        return result

    return visit(root)


@dataclass(frozen=True)
class Function:
    """An expression with named holes: a tensor given by a formula for its elements."""

    params: tuple[str, ...]
    body: Expr

    def __call__(self, *args: Expr) -> Expr:
        return substitute(self.body, dict(zip(self.params, args, strict=True)))


def flatten(index: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """The row-major offset of an element. The printer and Lean's statement both use this."""
    offset = index[0] if index else ZERO
    for position, size in zip(index[1:], shape[1:], strict=True):
        offset = offset * size + position
    return offset


def retype(root: Expr, old: str, new: str, operator: Callable[[App], Expr] | None = None) -> Expr:
    """Read values of type `old` as type `new`, with `operator` giving their operators' meaning."""

    def change(node: Expr) -> Expr:
        if node.type != old:
            return node
        moved = replace(node, type=new)  # type: ignore[type-var]
        return operator(moved) if operator and isinstance(moved, App) else moved

    return transform(root, change)
