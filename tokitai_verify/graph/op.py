"""What an op is. One class holds its type, its meaning, its contracts and its reference.

`define` is what plans are proved against. `reference` says the same again in whole-array NumPy,
sharing nothing with it, so that a cross-check also catches a wrong definition.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np

from tokitai_verify.algebra.domains import Domain, TensorType
from tokitai_verify.algebra.expr import FALSE, ONE, ZERO, Const, Expr, is_true
from tokitai_verify.algebra.facts import Fact
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.shapes import Shape, at_most, checked
from tokitai_verify.algebra.text import listed, text
from tokitai_verify.errors import InputError
from tokitai_verify.graph.locality import GLOBAL, Reach, aligned, pointwise

Index = tuple[Expr, ...]
Conditions = tuple[tuple[Expr, str], ...]


@dataclass(frozen=True)
class Operand:
    """A tensor as a definition sees it: a type, and an expression for any element."""

    type: TensorType
    at: Callable[[Index], Expr]

    def stretched(self, index: Index) -> Expr:
        """The element that broadcasting puts at `index`."""
        return self.at(stretch(index, self.type.shape))


def stretch(index: Index, shape: Shape) -> Index:
    own = index[len(index) - len(shape) :]
    return tuple(ZERO if size == ONE else i for i, size in zip(own, shape, strict=True))


@dataclass(frozen=True)
class Op:
    """An operation and its attributes."""

    arity: ClassVar[int] = 1
    locality: ClassVar[str] = "pointwise"
    """One of given, view, pointwise, reindexing, gather, reduction, scan, contraction, sparse and
    opaque. `along` says what that comes to on each axis."""
    precision: ClassVar[str] = ""
    """`layered`, if its result's first p-adic digits need only the operands' first. `filtered`,
    if it also sums products, so that a term of high valuation needs fewer digits still."""
    laws: ClassVar[tuple[str, ...]] = ()
    """The main equations that the planner uses on it, for `tv.ops` to list. They license nothing:
    the domain's contract does."""
    sums: ClassVar[bool] = False
    """Whether it adds up products, so that on floats it carries the error bound."""
    derived: ClassVar[bool] = False
    """Whether only rewrites make it, so that it needs no reference."""
    driver: ClassVar[str] = ""
    """If Python computes it, at a break between the launches: the name of the code that does."""
    theorem: ClassVar[Fact | None] = None
    """What that driver rests on. With none, a plan that holds the op is not proved."""
    is_check: ClassVar[bool] = False
    """Whether it is there for its guard alone, which each call runs though nothing reads it."""
    invariant: ClassVar[str | None] = None
    """What `holds` tests of every result in the `checked` mode."""

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        """The result's type, or an error that says why the operands do not fit."""
        raise NotImplementedError

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        """The result's element at `index`."""
        raise InputError(f"{self} has no definition by elements")

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        """Conditions on sizes without which the op is undefined, each with its complaint."""
        return ()

    def demand(self, operands: Sequence[np.ndarray], sizes: Mapping[str, int]) -> None:
        """A view's guard on the elements of its operands. It raises `InputError`."""

    def rings(self, type: TensorType) -> list[Domain]:
        """Those in which its driver multiplies, given its result. Each needs a proved plan."""
        return []

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        """Its locality along one axis of the result. An op that says no more is pointwise along
        all of them if its `locality` is, and else global."""
        if self.locality != "pointwise" or self.derived:
            return GLOBAL
        result = inferred(self, *args).shape
        return pointwise(*(aligned(axis, result, arg.shape) for arg in args))

    def cut(self, axis: int, start: int, stop: int, args: Sequence[TensorType]) -> "Op":
        """If it is local along the axis: the op that gives just this interval of its result,
        from just what that reaches of the operands."""
        if (shape := vars(self).get("shape")) is None:
            return self
        return replace(self, shape=put(shape, axis, Const(stop - start)))  # type: ignore[call-arg]

    @property
    def sizes(self) -> frozenset[str]:
        """The sizes that its attributes name, other than those of a shape."""
        return frozenset().union(*(v.free for v in vars(self).values() if isinstance(v, Expr)))

    def sized(self, sizes: Mapping[str, int]) -> "Op":
        """With constants for those attributes, as `reference` needs them."""
        known = {n: Const(evaluate(v, sizes)) for n, v in vars(self).items() if isinstance(v, Expr)}
        return replace(self, **known) if known else self

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        """The whole result, in an arithmetic of `reference.arithmetic`."""
        raise NotImplementedError

    def holds(self, result: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> bool:
        raise NotImplementedError

    @property
    def members(self) -> tuple["Op", ...]:
        """The unfused ops that this one stands for, the outermost first."""
        return (self,)

    def count_operands(self) -> int:
        return self.arity

    def __str__(self) -> str:
        shown = (
            f"{name}=[{listed(value)}]"
            if name == "shape"
            else f"{name}={text(value) if isinstance(value, Expr) else value}"
            for name, value in vars(self).items()
        )
        attributes = ", ".join(shown)
        return type(self).__name__.lower() + (f"<{attributes}>" if attributes else "")


def one_domain(op: Op, args: Sequence[TensorType], *, ordered: bool = False) -> Domain:
    name, domain = type(op).__name__.lower(), args[0].domain
    if any(arg.domain != domain for arg in args):
        raise InputError(f"{name} needs one domain, not {' and '.join(map(str, args))}")
    if domain.wide != domain:
        raise InputError(f"{name} does not take {domain}; convert it to {domain.wide} first")
    if not ordered and not domain.adds:
        raise InputError(f"{name} does not take {domain}; convert it to numbers first")
    if ordered and not domain.ordered:
        raise InputError(f"{name} needs an order, and {domain} has none")
    return domain


def length_of(type: TensorType, axis: int) -> Expr:
    if not 0 <= axis < len(type.shape):
        raise InputError(f"{type} has no axis {axis}")
    return type.shape[axis]


def put(index: Index, axis: int, value: Expr) -> Index:
    """An index or a shape, with another value on one axis."""
    return (*index[:axis], value, *index[axis + 1 :])


def either(first: Expr, second: Expr) -> Expr:
    """`first | second`, less an arm that is a constant."""
    if first == FALSE or is_true(second):
        return second
    return first if second == FALSE or is_true(first) else first | second


def undecided(*conditions: tuple[Expr, str]) -> Conditions:
    return tuple(pair for pair in conditions if not is_true(pair[0]))


def not_negative(shape: Iterable[Expr]) -> Conditions:
    """For an op whose attributes give its axes."""
    return undecided(*((at_most(0, n), f"an axis of length {text(n)} is negative") for n in shape))


def possible(op: Op, args: Sequence[TensorType], domain: Domain, shape: Shape) -> TensorType:
    """The op's type, unless what it requires is false at every size."""
    for condition, complaint in op.requires(args):
        if condition == FALSE or not (condition.free or evaluate(condition, {})):
            raise InputError(complaint)
    return TensorType(domain, checked(shape))


@lru_cache(4096)
def inferred(op: Op, *args: TensorType) -> TensorType:
    """`op.infer`, which a network asks again for each layer."""
    return op.infer(args)


def result_of(op: Op, args: Sequence[Operand]) -> Operand:
    """The op's result, as an operand of further definitions."""
    return Operand(
        inferred(op, *[arg.type for arg in args]), cache(lambda index: op.define(index, args))
    )
