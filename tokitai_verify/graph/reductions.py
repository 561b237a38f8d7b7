"""Ops that run along an axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tokitai_verify.algebra.cochains import alternating
from tokitai_verify.algebra.domains import TensorType, i64
from tokitai_verify.algebra.expr import ONE, App, Const, Expr, apply, cast, fold
from tokitai_verify.algebra.types import FLOATS
from tokitai_verify.errors import InputError
from tokitai_verify.graph.group import Group, Member
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.locality import GLOBAL, Reach, pointwise
from tokitai_verify.graph.op import Conditions, Index, Op, Operand, length_of, one_domain, put


def _mirror(value: Expr) -> Expr:
    """It reverses the order exactly, and is its own inverse."""
    return apply("neg" if value.type in FLOATS else "bit_not", value)


def _mirrored(x: Operand) -> Operand:
    return Operand(x.type, lambda index: _mirror(x.at(index)))


@dataclass(frozen=True)
class _Reduction(Op):
    axis: int
    keep: bool
    locality = "reduction"
    ordered: ClassVar[bool] = True

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        return TensorType(one_domain(self, args, ordered=self.ordered), self._rest(args[0]))

    def _rest(self, x: TensorType) -> Index:
        length_of(x, self.axis)
        return x.shape[: self.axis] + (ONE,) * self.keep + x.shape[self.axis + 1 :]

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        if self.keep and axis == self.axis:
            return GLOBAL
        return pointwise(axis + (axis >= self.axis and not self.keep))

    def _term(self, index: Index, arg: Operand, k: Expr) -> Expr:
        return arg.at((*index[: self.axis], k, *index[self.axis + self.keep :]))

    def _largest(self, index: Index, arg: Operand, count: Expr) -> Expr:
        lowest = arg.type.domain.constant("lowest")
        return fold("k", count, lowest, lambda k, acc: apply("max", acc, self._term(index, arg, k)))

    def _folded(
        self, numbers: Any, x: Any, shape: tuple[int, ...], start: Fill, combine: Callable[..., Any]
    ) -> Any:
        """The reference of a fold that has no faster one."""
        terms = numbers.arranged(
            x, lambda a: np.moveaxis(a, self.axis, 0).reshape(a.shape[self.axis], *shape)
        )
        total = start.reference(numbers, [], shape)
        for k in range(len(numbers.plain(terms))):
            total = combine(total, numbers.arranged(terms, lambda a, k=k: a[k, ...]))
        return total


@dataclass(frozen=True)
class Sum(_Reduction):
    precision = "layered"
    ordered, sums, laws = False, True, ("sum_in_lanes", "sum_in_strides", "delayed_reduction")

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        (x,) = args
        count, zero = x.type.shape[self.axis], x.type.domain.constant("zero")
        return fold("k", count, zero, lambda k, acc: acc + self._term(index, x, k))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.arranged(numbers.sum(args[0], self.axis), lambda x: np.reshape(x, shape))


@dataclass(frozen=True)
class AlternatingSum(_Reduction):
    """The first term, less the second, and so on. It sums the faces of a coboundary."""

    cancels: bool = False
    """A hint to the planner that it is a coboundary of a coboundary, whose maps compose."""
    ordered, sums, laws = False, True, ("coboundary_squared",)

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if not (result := super().infer(args)).domain.subtracts:
            raise InputError(f"a coboundary subtracts, and {result.domain} cannot")
        return result

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        (x,) = args
        count, zero = x.type.shape[self.axis], x.type.domain.constant("zero")
        return alternating(count, zero, lambda k: self._term(index, x, k))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        def by_turns(even: Any, odd: Any) -> Any:
            whole, at = even.copy(), (*[slice(None)] * self.axis, slice(1, None, 2))
            whole[at] = odd[at]
            return whole

        terms = numbers.joined([args[0], numbers.negative(args[0])], by_turns)
        return Sum(self.axis, self.keep).reference(numbers, [terms], shape)


@dataclass(frozen=True)
class Max(_Reduction):
    laws = ("max_in_lanes", "max_in_strides")

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return self._largest(index, args[0], args[0].type.shape[self.axis])

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.arranged(numbers.max(args[0], self.axis), lambda x: np.reshape(x, shape))


@dataclass(frozen=True)
class Min(_Reduction):
    """The mirror image of `Max`, so that it has the same laws."""

    laws = Max.laws

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return _mirror(self._largest(index, _mirrored(args[0]), args[0].type.shape[self.axis]))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        least = numbers.mirrored(numbers.max(numbers.mirrored(args[0]), self.axis))
        return numbers.arranged(least, lambda x: np.reshape(x, shape))


@dataclass(frozen=True)
class Prod(_Reduction):
    ordered = False

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        (x,) = args
        count, one = x.type.shape[self.axis], x.type.domain.constant("one")
        return fold("k", count, one, lambda k, acc: acc * self._term(index, x, k))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        one = Fill(numbers.domain.name, (), numbers.domain.constant("one").value)
        return self._folded(numbers, args[0], shape, one, numbers.multiply)


@dataclass(frozen=True)
class Reduce(_Reduction):
    """`acc = combine(acc, element)` in index order, from the bit pattern `identity`."""

    combine: Op
    identity: int

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        scalar = Fill(args[0].domain.name, (), self.identity).infer([])

        def typed(op: Op, operands: list[TensorType]) -> TensorType:
            plain = op.locality == "pointwise" and not op.sizes and not isinstance(op, Group)
            if not plain or (result := op.infer(operands)).shape:
                raise InputError(f"reduce takes a pointwise function of scalars, and {op} is none")
            return result

        if self.combine.count_operands() != 2 or self._group.run([scalar] * 2, typed) != scalar:
            raise InputError(f"reduce needs a function from two {scalar.domain}s to one")
        return TensorType(scalar.domain, self._rest(args[0]))

    @property
    def _group(self) -> Group:
        op = self.combine
        return op if isinstance(op, Group) else Group(2, (Member(op, (0, 1)),))

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        (x,) = args
        scalar = TensorType(x.type.domain, ())

        def step(k: Expr, acc: Expr) -> Expr:
            term = self._term(index, x, k)
            return self.combine.define(
                (), [Operand(scalar, lambda _: acc), Operand(scalar, lambda _: term)]
            )

        return fold("k", x.type.shape[self.axis], Const(self.identity, scalar.domain.name), step)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        scalar = TensorType(numbers.domain, ())

        def member(op: Op, operands: list[tuple[TensorType, Any]]) -> tuple[TensorType, Any]:
            types = [type for type, _ in operands]
            result = op.infer(types)
            own = numbers.of([*types, result][0].domain)
            return result, op.reference(own, [value for _, value in operands], shape)

        def combine(*values: Any) -> Any:
            return self._group.run([(scalar, value) for value in values], member)[1]

        start = Fill(numbers.domain.name, (), self.identity)
        return self._folded(numbers, args[0], shape, start, combine)


@dataclass(frozen=True)
class _Position(_Reduction):
    invariant = "every position lies on the axis"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        return TensorType(i64, super().infer(args).shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        (x,) = args

        def step(k: Expr, acc: Expr) -> Expr:
            record = App("above", (self._term(index, x, k), self._largest(index, x, k)), "i64")
            return apply("choose", record, cast(k, "i64"), acc)

        return fold("k", x.type.shape[self.axis], i64.constant("zero"), step)

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        name = type(self).__name__.lower()
        return ((args[0].shape[self.axis] > 0, f"{name} of an empty axis is undefined"),)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.arranged(numbers.argmax(args[0], self.axis), lambda x: np.reshape(x, shape))

    def holds(self, result: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> bool:
        return bool(((result >= 0) & (result < shapes[0][self.axis])).all())


@dataclass(frozen=True)
class ArgMax(_Position):
    """The first position of the largest element, or of the first NaN."""


@dataclass(frozen=True)
class ArgMin(_Position):
    """The first position of the least element, or of the first NaN."""

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return super().define(index, [_mirrored(args[0])])

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return super().reference(numbers, [numbers.mirrored(args[0])], shape)


@dataclass(frozen=True)
class CumSum(Op):
    axis: int
    locality = "scan"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        length_of(args[0], self.axis)
        return TensorType(one_domain(self, args), args[0].shape)

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        return GLOBAL if axis == self.axis else pointwise(axis)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        (x,) = args
        count, zero = index[self.axis] + 1, x.type.domain.constant("zero")
        return fold("k", count, zero, lambda k, acc: acc + x.at(put(index, self.axis, k)))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.cumsum(args[0], self.axis)
