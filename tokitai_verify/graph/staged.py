"""The ops behind a user's stages and conditions. They hold no code, so a saved plan has them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import TensorType, bool_
from tokitai_verify.algebra.expr import (
    FALSE,
    ZERO,
    App,
    Const,
    Expr,
    Var,
    minimum,
    substitute,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.shapes import Shape, at_most, checked, normal, of_sizes
from tokitai_verify.algebra.text import listed, text
from tokitai_verify.errors import InputError
from tokitai_verify.graph.op import (
    Conditions,
    Index,
    Op,
    Operand,
    either,
    not_negative,
    possible,
    undecided,
)


def _counters(node: Expr) -> frozenset[str]:
    return frozenset(name for name in node.free if not name.startswith("$"))


def by_counter(values: Sequence[Any]) -> dict[str, Any]:
    """A value for each axis, under the name that places give its counter."""
    return {f"i{axis}": value for axis, value in enumerate(values)}


def span(place: Expr, shape: Shape, naturals: list[Expr]) -> tuple[Expr, Expr]:
    """Bounds on a place, over a shape that is not empty, if none of `naturals` is negative."""
    lengths = by_counter(shape)
    match place:
        case _ if not _counters(place):
            return of_sizes(place), place
        case Var(name, "index") if name in lengths:
            return ZERO, normal(lengths[name] - 1)
        case App("add" | "sub" | "mul" as op, (left, right), "index"):
            (a, b), (c, d) = (span(part, shape, naturals) for part in (left, right))
            if op != "mul":
                low, high = (a + c, b + d) if op == "add" else (a - d, b - c)
            elif isinstance(right, Const):
                low, high = (a * c, b * c) if right.value >= 0 else (b * c, a * c)
            elif any(end.free for end in (a, b, c, d)):
                raise InputError(f"the subscript {text(place)} multiplies by a symbolic size")
            else:
                ends = [evaluate(x * y, {}) for x in (a, b) for y in (c, d)]
                low, high = Const(min(ends)), Const(max(ends))
            return normal(low), normal(high)
        case App("div" | "mod" as op, (left, Const(by, "index")), "index") if by > 0:
            low, high = span(left, shape, naturals)
            naturals.append(low)
            if op == "mod":
                return ZERO, normal(minimum(high, by - 1))
            return normal(low // by), normal(high // by)
    raise InputError(
        f"{text(place)} is no subscript: those take + - *, and // or % by a positive whole number"
    )


@dataclass(frozen=True)
class Reindex(Op):
    """Element `i0, i1, ...` of the result is the operand's at `places`, which name those."""

    shape: tuple[Expr, ...]
    places: tuple[Expr, ...]
    locality = "reindexing"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if len(self.places) != len(args[0].shape):
            raise InputError(f"{args[0]} needs a subscript for each axis, not {len(self.places)}")
        return possible(self, args, args[0].domain, checked(self.shape))

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(tuple(substitute(place, by_counter(index)) for place in self.places))

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        empty, found = reduce(either, (at_most(n, 0) for n in self.shape), FALSE), []
        for axis, (place, length) in enumerate(zip(self.places, args[0].shape, strict=True)):
            low, high = span(place, self.shape, naturals := list[Expr]())
            said = f"the subscript {text(place)}"
            reach = f"{said} may run from {text(low)} to {text(high)}"
            found += [(at_most(0, n), f"{said} may divide a negative number") for n in naturals]
            found += [
                (inside, f"{reach}, off axis {axis} of {args[0]}")
                for inside in (at_most(0, low), at_most(high + 1, length))
            ]
        inside = ((either(empty, condition), complaint) for condition, complaint in found)
        return not_negative(self.shape) + undecided(*inside)

    @property
    def sizes(self) -> frozenset[str]:
        return frozenset[str]().union(*(place.free - _counters(place) for place in self.places))

    def sized(self, sizes: Mapping[str, int]) -> Op:
        known = {name: Const(sizes[name]) for name in self.sizes}
        return Reindex(self.shape, tuple(substitute(place, known) for place in self.places))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        counters = by_counter(np.indices(shape, sparse=True))
        at = tuple(np.broadcast_to(evaluate(place, counters), shape) for place in self.places)
        return numbers.arranged(args[0], lambda x: np.broadcast_to(np.asarray(x)[at], shape))

    def __str__(self) -> str:
        return f"reindex<shape=[{listed(self.shape)}], places=[{listed(self.places)}]>"


@dataclass(frozen=True)
class Require(Op):
    """A condition on the sizes. Nothing reads it, but each call guards every node's conditions."""

    condition: Expr
    complaint: str
    arity = 0

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        _check_condition(self.condition)
        return possible(self, args, bool_, ())

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        return undecided((self.condition, self.complaint))

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return bool_.constant("one")

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.given(np.array(True))


def _check_condition(node: Expr) -> None:
    match node:
        case App("lt" | "le" | "eq", (a, b), "bool"):
            of_sizes(a), of_sizes(b)
        case App("not", (_,), "bool") | App("or", (_, _), "bool") | App("and", (_, _, *_), "bool"):
            for part in node.parts:
                _check_condition(part)
        case _:
            raise InputError(f"{text(node)} is not a condition on the sizes")
