"""The ops that have no operands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import TensorType, i64
from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import Const, Expr, cast
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.shapes import at_most, checked, of_sizes
from tokitai_verify.algebra.text import text
from tokitai_verify.errors import InputError
from tokitai_verify.graph.locality import GLOBAL, Reach
from tokitai_verify.graph.op import (
    Conditions,
    Index,
    Op,
    Operand,
    not_negative,
    possible,
    undecided,
)


@dataclass(frozen=True)
class _Leaf(Op):
    domain: str
    shape: tuple[Expr, ...]
    arity = 0

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        return TensorType(domain_named(self.domain)[()].domain, checked(self.shape))

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        return not_negative(self.shape)


@dataclass(frozen=True)
class Input(_Leaf):
    label: str
    locality = "given"


@dataclass(frozen=True)
class Constant(_Leaf):
    digest: str
    locality = "given"


@dataclass(frozen=True)
class Fill(_Leaf):
    """A constant whose elements all have one bit pattern, which rules can therefore see."""

    pattern: int

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        result = super().infer(args)
        if not 0 <= self.pattern < (result.domain.size or 256**result.domain.dtype.itemsize):
            raise InputError(f"{self.pattern} is not an element of {self.domain}")
        return result

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return Const(self.pattern, self.domain)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        dtype = domain_named(self.domain).dtype
        return numbers.given(np.full(shape, self.pattern, f"u{dtype.itemsize}").view(dtype))


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, 2, ..."""

    length: Expr
    arity = 0

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        return TensorType(i64, checked((self.length,)))

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        return GLOBAL

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return cast(index[0], "i64")

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        return not_negative([self.length])

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.given(np.arange(shape[0], dtype=np.int64))


@dataclass(frozen=True)
class Measure(Op):
    """An expression in the sizes, as a scalar."""

    value: Expr
    arity = 0

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        of_sizes(self.value)
        return possible(self, args, i64, ())

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        if not self.value.free:
            return i64.literal(evaluate(self.value, {}))
        return cast(self.value, "i64")

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        fits = at_most(1 - 2**63, self.value) & at_most(self.value, 2**63 - 1)
        return undecided((fits, f"{text(self.value)} does not fit in i64"))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.given(np.array(evaluate(self.value, {}), np.int64))
