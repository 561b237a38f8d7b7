"""Matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tokitai_verify.algebra.domains import Domain, TensorType
from tokitai_verify.algebra.exact import Zmod
from tokitai_verify.algebra.expr import App, Expr, apply, fold
from tokitai_verify.algebra.shapes import broadcast, require_equal
from tokitai_verify.algebra.softmax import online
from tokitai_verify.algebra.types import float_limits
from tokitai_verify.errors import InputError
from tokitai_verify.graph.locality import Reach, aligned, pointwise
from tokitai_verify.graph.op import Index, Op, Operand, one_domain, stretch

T = TypeVar("T")


@dataclass(frozen=True)
class MatMul(Op):
    """A product over the last two axes, either pair read transposed; the others broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False
    arity, locality, sums, precision = 2, "contraction", True, "filtered"
    laws = (
        "matmul_assoc",
        "matmul_add",
        "matmul_transpose",
        "dot_in_lanes",
        "dot_in_strides",
        "dot_in_residues",
    )

    def _turned(self, a: Sequence[T], b: Sequence[T]) -> tuple[tuple[T, ...], tuple[T, ...]]:
        return tuple(a[::-1] if self.transpose_a else a), tuple(b[::-1] if self.transpose_b else b)

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        a, b = args
        if min(len(a.shape), len(b.shape)) < 2:
            raise InputError(f"matmul needs matrices or vectors, not {a} and {b}")
        (rows, inner), (other_inner, columns) = self._turned(a.shape[-2:], b.shape[-2:])
        require_equal(inner, other_inner, f"cannot multiply {a} by {b}")
        batch = broadcast(a.shape[:-2], b.shape[:-2])
        return TensorType(one_domain(self, args), (*batch, rows, columns))

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        result, (a, b) = self.infer(args).shape, (len(arg.shape) for arg in args)
        (rows, _), (_, columns) = self._turned((a - 2, a - 1), (b - 2, b - 1))
        if axis < len(result) - 2:
            return pointwise(*(aligned(axis, result, arg.shape) for arg in args))
        return pointwise(rows, None) if axis == len(result) - 2 else pointwise(None, columns)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        a, b = args

        def step(k: Expr, acc: Expr) -> Expr:
            in_a, in_b = self._turned((index[-2], k), (k, index[-1]))
            left = a.at(stretch(index[:-2], a.type.shape[:-2]) + in_a)
            right = b.at(stretch(index[:-2], b.type.shape[:-2]) + in_b)
            return apply("fma", left, right, acc)

        inner = a.type.shape[-2 if self.transpose_a else -1]
        return fold("k", inner, a.type.domain.constant("zero"), step)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        a, b = args
        a = numbers.arranged(a, np.matrix_transpose) if self.transpose_a else a
        b = numbers.arranged(b, np.matrix_transpose) if self.transpose_b else b
        return numbers.matmul(a, b)


@dataclass(frozen=True)
class SignedMatMul(MatMul):
    """A product of bytes in two's complement, in 32 bits that wrap. Both are given as patterns."""

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if (product := super().infer(args)).domain != Zmod(256):
            raise InputError(f"{self} takes bytes, not {product.domain}")
        return TensorType(Zmod(2**32), product.shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        def widened(x: Operand) -> Operand:
            type = TensorType(Zmod(2**32), x.type.shape)
            return Operand(type, lambda at: App("signed", (x.at(at),), type.domain.name))

        return super().define(index, [*map(widened, args)])

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        a, b = (x.view(np.int8).astype(np.int32) for x in args)
        return ((a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b)).view("u4")


@dataclass(frozen=True)
class SoftmaxProduct(Op):
    """`softmax(scores) @ values`, by the online recurrence over blocks. Only rewrites make it."""

    block: int
    # Its sums are rescaled as they grow, so the error bound is not for them.
    arity, locality, derived = 2, "contraction", True

    @staticmethod
    def floor(domain: Domain) -> Expr:
        return domain.literal(float_limits(domain.dtype).min)

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        result = MatMul().infer(args)
        if self.block < 1 or not result.domain.rounding:
            raise InputError(f"{self} does not take {args[0]}")
        return result

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        def of(x: Operand, *last: Expr) -> Expr:
            return x.at(stretch(index[:-2], x.type.shape[:-2]) + last)

        scores, values = args
        return online(
            scores.type.shape[-1],
            self.block,
            self.floor(scores.type.domain),
            lambda k: of(scores, index[-2], k),
            lambda k: of(values, k, index[-1]),
        )
