"""Ops that move elements to places that the data decide, and the op that finds such places.

An index may count from the end. `Indices` guards its range; a `position` is clamped all the same,
so that a kernel stays in bounds whatever it is given.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import TensorType, i64
from tokitai_verify.algebra.expr import (
    App,
    Const,
    Expr,
    Var,
    all_of,
    apply,
    cast,
    equal,
    fold,
    position,
    select,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.shapes import Size, at_most, checked, require_equal
from tokitai_verify.errors import InputError
from tokitai_verify.graph.locality import Reach, pointwise
from tokitai_verify.graph.op import (
    Conditions,
    Index,
    Op,
    Operand,
    either,
    length_of,
    one_domain,
    possible,
    put,
    undecided,
)
from tokitai_verify.graph.pointwise import Add, Maximum, Minimum, Mul

_COMBINING = {"add": Add(), "mul": Mul(), "max": Maximum(), "min": Minimum()}
COMBINATIONS = ("set", *_COMBINING)


def _check_indices(indices: TensorType) -> None:
    if indices.domain != i64:
        raise InputError(f"indices must be i64, not {indices}")


def clamped(indices: np.ndarray, length: int) -> Any:
    """As references read them."""
    return np.clip(np.where(indices < 0, indices + length, indices), 0, length - 1)


@dataclass(frozen=True)
class Indices(Op):
    """Its operand, each element of which must name a place on an axis of this length."""

    length: Expr
    locality = "view"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        checked((self.length,))
        _check_indices(args[0])
        return TensorType(i64, args[0].shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(index)

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        return pointwise(axis)

    def demand(self, operands: Sequence[np.ndarray], sizes: Mapping[str, int]) -> None:
        (array,), length = operands, evaluate(self.length, sizes)
        for extreme in (array.min(), array.max()) if array.size else ():
            if not -length <= int(extreme) < length:
                raise InputError(f"index {extreme} is out of range for an axis of length {length}")

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return args[0]


@dataclass(frozen=True)
class Bind(Op):
    """From here on, the named size is the value of its operand, which it passes on.

    It has no definition, so no rewrite can look through it or replace it.
    """

    size: str
    locality = "view"

    @property
    def var(self) -> Var:
        return Size(self.size).var

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if (args[0].domain, args[0].shape) != (i64, ()):
            raise InputError(f"the size {Size(self.size).name} needs an i64[], not {args[0]}")
        return args[0]

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return args[0]


@dataclass(frozen=True)
class _Indexed(Op):
    """Its operands are the data, and then indices into one of its axes."""

    axis: int
    arity, locality = 2, "gather"

    def _check(self, args: Sequence[TensorType]) -> None:
        length_of(args[0], self.axis)
        _check_indices(args[1])

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        cases = [at_most(1, args[0].shape[self.axis]), *(at_most(n, 0) for n in args[1].shape)]
        complaint = f"axis {self.axis} of {args[0]} is empty, so no index is in range"
        return undecided((reduce(either, cases), complaint))

    def _places(self, numbers: Any, args: Sequence[Any]) -> Any:
        return clamped(numbers.plain(args[1]), numbers.plain(args[0]).shape[self.axis])


@dataclass(frozen=True)
class Gather(_Indexed):
    """As `np.take`: the axes of the indices stand in the place of `axis`."""

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        self._check(args)
        shape = args[0].shape[: self.axis] + args[1].shape + args[0].shape[self.axis + 1 :]
        return possible(self, args, args[0].domain, shape)

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        own, rank = axis - self.axis, len(args[1].shape)
        if 0 <= own < rank:
            return pointwise(None, own)
        return pointwise(axis if own < 0 else axis - rank + 1, None)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        x, indices = args
        stop = self.axis + len(indices.type.shape)
        place = position(indices.at(index[self.axis : stop]), x.type.shape[self.axis])
        return x.at((*index[: self.axis], place, *index[stop:]))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        places = self._places(numbers, args)
        taken = numbers.arranged(args[0], lambda x: np.take(x, places, self.axis))
        ones = (1,) * (len(shape) - self.axis - places.ndim)
        return numbers.placed_by(taken, args[1], lambda mask: mask.reshape(mask.shape + ones))


@dataclass(frozen=True)
class _ByElements(_Indexed):
    """Each index names one element: that at its own place, but for `axis`."""

    def _check(self, args: Sequence[TensorType]) -> None:
        super()._check(args)
        if len(args[1].shape) != len(args[0].shape):
            raise InputError(f"the indices, an {args[1]}, must have as many axes as {args[0]}")

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        pairs = enumerate(zip(args[1].shape, args[0].shape, strict=True))
        complaint = f"the indices, an {args[1]}, are longer than {args[0]} on axis"
        fit = ((at_most(*pair), f"{complaint} {n}") for n, pair in pairs if n != self.axis)
        return super().requires(args) + undecided(*fit)

    def _cells(self, numbers: Any, args: Sequence[Any]) -> tuple[Any, ...]:
        places = self._places(numbers, args)
        own = np.indices(places.shape, sparse=True)
        return (*own[: self.axis], places, *own[self.axis + 1 :])


@dataclass(frozen=True)
class GatherElements(_ByElements):
    def infer(self, args: Sequence[TensorType]) -> TensorType:
        self._check(args)
        return possible(self, args, args[0].domain, args[1].shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        x, indices = args
        return x.at(put(index, self.axis, position(indices.at(index), x.type.shape[self.axis])))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        cells = self._cells(numbers, args)
        taken = numbers.arranged(args[0], lambda x: x[cells])
        return numbers.placed_by(taken, args[1], lambda mask: mask)


@dataclass(frozen=True)
class Scatter(_ByElements):
    """The data, with each update combined into the element that its index names, in order."""

    combine: str
    arity, locality = 3, "scan"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        x, indices, updates = args
        self._check(args)
        if self.combine not in COMBINATIONS:
            raise InputError(f"scatter combines by {', '.join(COMBINATIONS)}, not {self.combine!r}")
        if self.combine != "set":
            one_domain(self, [x, updates], ordered=self.combine in ("max", "min"))
        problem = f"cannot scatter {updates} into {x} at {indices}"
        if (updates.domain, len(updates.shape)) != (x.domain, len(x.shape)):
            raise InputError(problem)
        for mine, other in zip(indices.shape, updates.shape, strict=True):
            require_equal(mine, other, problem)
        return possible(self, args, x.domain, x.shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        x, indices, updates = args
        lengths, whole = indices.type.shape, x.type.shape
        others = (n for n in range(len(index)) if n != self.axis and lengths[n] != whole[n])
        reached = all_of(index[n] < lengths[n] for n in others)

        def step(k: Expr, acc: Expr) -> Expr:
            at = put(index, self.axis, k)
            hit = equal(position(indices.at(at), whole[self.axis]), index[self.axis])
            update = updates.at(at)
            return select(
                hit, update if self.combine == "set" else apply(self.combine, acc, update), acc
            )

        return select(reached, fold("k", lengths[self.axis], x.at(index), step), x.at(index))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        cells = np.broadcast_arrays(*self._cells(numbers, args))
        targets = np.ravel_multi_index(cells, shape).ravel() if cells[0].size else np.arange(0)
        data, updates = (numbers.arranged(x, np.ravel) for x in (args[0], args[2]))
        order = np.argsort(targets, kind="stable")
        found = np.unique(targets[order], return_index=True, return_counts=True)
        # Each turn takes one update of every cell that has one left. The busiest cells come first.
        touched, starts, counts = (each[np.argsort(-found[2])] for each in found)

        def some(x: Any, which: Any) -> Any:
            return numbers.arranged(x, lambda whole: whole[which])

        live, done = some(data, touched), []
        for turn, count in enumerate(np.searchsorted(-counts, -np.arange(counts.max(initial=0)))):
            if count < len(numbers.plain(live)):
                done.append(some(live, np.arange(count, len(numbers.plain(live)))))
            old, live = some(live, slice(count)), some(updates, order[starts[:count] + turn])
            if self.combine != "set":
                live = _COMBINING[self.combine].reference(numbers, [old, live], (count,))

        def written(whole: Any, *parts: Any) -> Any:
            whole = whole.copy()
            whole[touched] = np.concatenate(parts)
            return whole.reshape(shape)

        return numbers.placed_by(
            numbers.joined([data, live, *done[::-1]], written), args[1], np.any
        )


@dataclass(frozen=True)
class TopK(Op):
    """The positions of the `k` best elements, best first and ties by position. NaN is largest."""

    axis: int
    k: int
    largest: bool
    locality, invariant = "scan", "every position lies on the axis"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        length_of(args[0], self.axis)
        one_domain(self, args, ordered=True)
        return possible(self, args, i64, put(args[0].shape, self.axis, Const(self.k)))

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        """Each round picks the best element among those that rank after the last round's pick."""
        (x,) = args
        n, no, yes, none = x.type.shape[self.axis], *map(i64.literal, (0, 1, -1))

        def beats(a: Expr, b: Expr) -> Expr:
            pair = tuple(x.at(put(index, self.axis, place)) for place in (a, b))
            return App("above", pair if self.largest else pair[::-1], "i64")

        def pick(turn: Expr, previous: Expr) -> Expr:
            last = position(previous, n)

            def step(k: Expr, best: Expr) -> Expr:
                tied = apply("choose", beats(k, last), no, select(last < k, yes, no))
                waiting = select(turn <= 0, yes, apply("choose", beats(last, k), yes, tied))
                first = App("above", (no, best), "i64")
                better = apply("choose", first, yes, beats(k, position(best, n)))
                return apply("choose", apply("choose", better, waiting, no), cast(k, "i64"), best)

            return fold("k", n, none, step)

        return fold("turn", index[self.axis] + 1, none, pick)

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        complaint = f"axis {self.axis} of {args[0]} has fewer than {self.k} elements"
        return undecided((at_most(self.k, args[0].shape[self.axis]), complaint))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        order = numbers.ranked(args[0], self.axis, self.largest)
        return numbers.arranged(order, lambda x: np.take(x, np.arange(self.k), self.axis))

    def holds(self, result: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> bool:
        return bool(((result >= 0) & (result < shapes[0][self.axis])).all())
