"""What the expressions of a kernel stand for.

An expression gives a Python object if it is known before the kernel runs; else an `Expr`, which is
an index or a test on indices; a `Value`; or an `Array`. Operations on values are traced as those of
programs are, so `tv.gelu(x)` means in a kernel just what it means in its specification.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Number
from typing import Any

import numpy as np

from tokitai_verify.algebra import expr
from tokitai_verify.algebra.domains import i64
from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import FALSE, ONE, TRUE, ZERO, Const, Expr, Read
from tokitai_verify.algebra.types import BOOL, INDEX, MACHINE
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.leaves import Constant, Input
from tokitai_verify.kernel import ir
from tokitai_verify.stages.ir import Buffer


@dataclass(frozen=True)
class Value:
    expr: Expr
    lanes: int = 1


@dataclass(frozen=True)
class Formula:
    """A part of the specification, as a function of the values `#0`, `#1`, ..."""

    body: Expr

    def __call__(self, *args: Value) -> Value:
        filled = expr.substitute(self.body, {f"#{n}": x.expr for n, x in enumerate(args)})
        return Value(filled, lanes_of(*args))


@dataclass(frozen=True)
class Array:
    buffer: Buffer
    name: str
    kind: str
    """`input`, `output`, `local`, `shared`, or `variable`: a local one that is used whole."""

    @property
    def whole(self) -> "Cells":
        (length,) = self.buffer.shape
        assert isinstance(length, Const)
        return Cells(self.buffer, (ZERO,), length.value, 0, length)


@dataclass(frozen=True)
class Cells:
    """One cell, or the first `count` of so many lanes along an axis."""

    buffer: Buffer
    index: tuple[Expr, ...]
    lanes: int = 1
    axis: int = 0
    count: Expr = ONE
    any: Expr = TRUE
    """That there is a cell at all. The IR has no access without one."""

    def read(self) -> Value:
        name, type = self.buffer.name, self.buffer.type
        one = Read(name, self.index, type)
        many = ir.Load(name, self.index, self.axis, self.count, type)
        return Value(
            expr.select(self.any, many if self.lanes > 1 else one, Const(0, type)), self.lanes
        )


def is_static(x: object) -> bool:
    return not isinstance(x, Expr | Value | Array)


def is_index(x: object) -> bool:
    return x.type == INDEX if isinstance(x, Expr) else isinstance(x, Integral)


def described(x: object) -> str:
    if isinstance(x, Array):
        return f"the whole array {x.name}"
    if isinstance(x, Expr):
        return "an index" if x.type == INDEX else "a test"
    return "a value from memory" if isinstance(x, Value) else repr(x)[:80]


def index(x: Any) -> Expr:
    if not is_index(x):
        raise InputError(
            f"an index is made of sizes, counters and integers, and this is {described(x)}"
        )
    if not isinstance(x, Expr) and abs(x) >= 2**62:
        raise InputError("an integer in an index must be under 2^62")
    return x if isinstance(x, Expr) else Const(int(x))


def test(x: Any) -> Expr:
    if isinstance(x, Value):
        raise InputError("a branch cannot depend on data; write `x if test else y`, or tv.where")
    if is_static(x):
        return TRUE if x else FALSE
    return x if isinstance(x, Expr) and x.type == BOOL else ~expr.equal(index(x), 0)


def traced(function: Callable[..., Any], operands: Sequence[Any], type: str) -> Value:
    """Indices are converted to `type`."""
    builder, given = Builder(lambda: ""), dict[str, Expr]()

    def tensor(x: Any) -> Any:
        if is_static(x):
            return x
        if not isinstance(x, Value) and not is_index(x):
            raise InputError(f"an element or a slice must stand here, and this is {described(x)}")
        own = x.expr if isinstance(x, Value) else expr.cast(x, i64.name)
        made = builder.input(str(len(given)), domain_named(own.type)[()])
        given[made._name] = own
        return made if isinstance(x, Value) else made.astype(domain_named(type))

    result = function(*map(tensor, operands))
    result = result if isinstance(result, Tensor) else builder.constant(result, domain_named(type))
    nodes = [x for x in builder.draft.live([result._name]) if not isinstance(x.op, Input)]
    if (
        result.ndim
        or result.domain.name not in MACHINE
        or any(isinstance(x.op, Constant) for x in nodes)
    ):
        raise InputError("a function in a kernel must give one number for each element")
    element = builder.draft.operand(result._name, [node.name for node in nodes]).at(())
    filled = expr.transform(element, lambda x: given[x.name] if isinstance(x, Read) else x)
    return Value(filled, lanes_of(*operands))


def lanes_of(*operands: object) -> int:
    widths = {x.lanes for x in operands if isinstance(x, Value)} - {1}
    if len(widths) > 1:
        raise InputError(f"slices of {min(widths)} and of {max(widths)} lanes do not mix")
    return max(widths, default=1)


def value(x: Any, type: str) -> Value:
    """A number or an index takes the type. A value must have it."""
    if is_static(x) and not isinstance(x, Number | np.generic):
        raise InputError(f"a number must stand here, and this is {described(x)}")
    found = x if isinstance(x, Value) else traced(lambda x: x, [x], type)
    if found.expr.type != type:
        raise InputError(
            f"this is {found.expr.type} where {type} is needed; use .astype(tv.{type})"
        )
    return found
