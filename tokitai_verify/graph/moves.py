"""Ops that move elements, to places that the shapes alone decide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    all_of,
    flatten,
    lift,
    maximum,
    minimum,
    select,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.shapes import (
    Shape,
    at_most,
    broadcast,
    checked,
    normal,
    of_sizes,
    product,
    require_equal,
)
from tokitai_verify.algebra.text import listed, text
from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.errors import InputError
from tokitai_verify.graph.locality import GLOBAL, Reach, pointwise
from tokitai_verify.graph.op import (
    Conditions,
    Index,
    Op,
    Operand,
    either,
    length_of,
    not_negative,
    possible,
    put,
    undecided,
)

PADDINGS = ("constant", "edge", "reflect", "wrap")


@dataclass(frozen=True)
class Broadcast(Op):
    shape: tuple[Expr, ...]

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if broadcast(args[0].shape, checked(self.shape)) != self.shape:
            raise InputError(f"cannot broadcast {args[0]} to [{listed(self.shape)}]")
        return TensorType(args[0].domain, self.shape)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].stretched(index)

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        return not_negative(self.shape)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.arranged(args[0], lambda x: np.broadcast_to(x, shape))


@dataclass(frozen=True)
class Transpose(Op):
    """Axis `n` of the result is axis `order[n]` of the operand."""

    order: tuple[int, ...]
    locality = "reindexing"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if sorted(self.order) != list(range(len(args[0].shape))):
            raise InputError(f"{list(self.order)} is not an order of the axes of {args[0]}")
        return TensorType(args[0].domain, tuple(args[0].shape[axis] for axis in self.order))

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        return pointwise(self.order[axis])

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(tuple(index[self.order.index(axis)] for axis in range(len(index))))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.arranged(args[0], lambda x: np.transpose(x, self.order))


@dataclass(frozen=True)
class Reshape(Op):
    """The elements at equal row-major offsets are equal, so the result is a view."""

    shape: tuple[Expr, ...]
    locality = "view"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        problem = f"cannot reshape {args[0]} to [{listed(self.shape)}]"
        require_equal(product(args[0].shape), product(checked(self.shape)), problem)
        return TensorType(args[0].domain, self.shape)

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        groups = _groups(args[0].shape, self.shape) if ZERO not in self.shape else ()
        kept = (pointwise(*old) for old, new in groups if new == [axis] and len(old) == 1)
        return next(kept, GLOBAL)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(self.source(index, args[0].type.shape))

    def viewed(self, x: Operand, index: Index) -> Expr:
        """`define`, for a proof that becomes no kernel. It divides by one size at a time."""
        source, shape = [ZERO] * len(x.type.shape), x.type.shape
        for old, new in _groups(shape, self.shape) if ZERO not in shape else ():
            offset = flatten([index[axis] for axis in new], [self.shape[axis] for axis in new])
            for axis in old[:0:-1]:
                offset, source[axis] = offset // shape[axis], offset % shape[axis]
            source[old[0]] = offset
        return x.at(tuple(source))

    def source(self, index: Index, shape: Shape, *, by_sizes: bool = False) -> Index:
        """Offsets are taken within the smallest groups of axes that have equal products.

        No kernel divides by a size, so that is refused unless `by_sizes`.
        """
        source = [ZERO] * len(shape)
        for old, new in _groups(shape, self.shape) if ZERO not in shape else ():
            offset = flatten([index[axis] for axis in new], [self.shape[axis] for axis in new])
            for place, axis in enumerate(old):
                if place and not (by_sizes or isinstance(shape[axis], Const)):
                    raise InputError(f"{self} would divide by {text(shape[axis])}")
                within = offset // product(shape[later] for later in old[place + 1 :])
                source[axis] = within % shape[axis] if place else within
        return tuple(source)

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        return not_negative(self.shape)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.arranged(args[0], lambda x: np.reshape(x, shape))


def _groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The numbers of the axes in each group. An axis of one element is in none."""
    first, second = ([axis for axis, n in enumerate(shape) if n != ONE] for shape in (old, new))
    while first:
        ends = {product(new[axis] for axis in second[:n]): n for n in range(1, len(second) + 1)}
        for count in range(1, len(first) + 1):
            if other := ends.get(product(old[axis] for axis in first[:count])):
                break
        yield first[:count], second[:other]
        first, second = first[count:], second[other:]


@dataclass(frozen=True)
class Slice(Op):
    """The elements at `start`, `start + step`, ... on one axis."""

    axis: int
    start: Expr
    step: int
    length: Expr
    locality = "reindexing"

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if not 0 < abs(self.step) <= MAX_SIZE:
            raise InputError(f"a slice cannot have the step {self.step}")
        of_sizes(self.start)
        checked((length_of(args[0], self.axis), self.length))
        return possible(self, args, args[0].domain, put(args[0].shape, self.axis, self.length))

    def _source(self, i: Expr) -> Expr:
        return i * self.step + self.start if self.step > 0 else self.start - i * -self.step

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        if axis != self.axis:
            return pointwise(axis)
        if self.step < 0 or not isinstance(self.start, Const):
            return GLOBAL
        return Reach("neighbourhood", (axis,), self.start.value, self.start.value, self.step)

    def cut(self, axis: int, start: int, stop: int, args: Sequence[TensorType]) -> Op:
        return replace(self, start=ZERO, length=Const(stop - start)) if axis == self.axis else self

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        return args[0].at(put(index, self.axis, self._source(index[self.axis])))

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        low, high = (self.start, self._source(self.length - 1))[:: 1 if self.step > 0 else -1]
        inside = at_most(0, low) & at_most(high + 1, args[0].shape[self.axis])
        fits = either(at_most(self.length, 0), inside), f"{self} runs past the end of {args[0]}"
        return not_negative([self.length]) + undecided(fits)

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        places = evaluate(self.start, {}) + self.step * np.arange(shape[self.axis])
        return numbers.arranged(args[0], lambda x: np.take(x, places, self.axis))


@dataclass(frozen=True)
class Concat(Op):
    axis: int
    count: int
    locality = "reindexing"

    def count_operands(self) -> int:
        if self.count < 1:
            raise InputError("concat needs at least one operand")
        return self.count

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        first, total = args[0], ZERO
        for arg in args:
            problem = f"cannot join {first} and {arg} along axis {self.axis}"
            if (arg.domain, len(arg.shape)) != (first.domain, len(first.shape)):
                raise InputError(problem)
            total = normal(total + length_of(arg, self.axis))
            for mine, other in zip(
                put(first.shape, self.axis, arg.shape[self.axis]), arg.shape, strict=True
            ):
                require_equal(mine, other, problem)
        return TensorType(first.domain, checked(put(first.shape, self.axis, total)))

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        return GLOBAL if axis == self.axis else pointwise(*[axis] * self.count)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        parts = [arg for arg in args if arg.type.shape[self.axis] != ZERO] or args[:1]
        lengths = (part.type.shape[self.axis] for part in parts)
        starts = list(accumulate(lengths, lambda a, b: normal(a + b), initial=ZERO))
        i = index[self.axis]

        def among(low: int, high: int) -> Expr:
            if (middle := (low + high) // 2) == low:
                return parts[low].at(put(index, self.axis, i - starts[low]))
            return select(i < starts[middle], among(low, middle), among(middle, high))

        return among(0, len(parts))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        return numbers.joined(args, lambda *xs: np.concatenate(xs, self.axis))


@dataclass(frozen=True)
class Pad(Op):
    """As `np.pad` on one axis. The mode `constant` takes its value as a second operand.

    Where a length is symbolic, `reflect` and `wrap` go over the axis only once.
    """

    axis: int
    before: Expr
    after: Expr
    mode: str
    locality = "reindexing"

    def __post_init__(self) -> None:
        for side in ("before", "after"):
            object.__setattr__(self, side, lift(getattr(self, side)))

    def count_operands(self) -> int:
        return 1 + (self.mode == "constant")

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        x = args[0]
        if self.mode not in PADDINGS:
            raise InputError(f"there is no padding {self.mode!r}; there are {', '.join(PADDINGS)}")
        if any((value.domain, value.shape) != (x.domain, ()) for value in args[1:]):
            raise InputError(f"{x} is padded with a scalar of its domain, not with {args[1]}")
        total = length_of(x, self.axis) + of_sizes(self.before) + of_sizes(self.after)
        return possible(self, args, x.domain, put(x.shape, self.axis, normal(total)))

    def _short(self, n: Expr) -> Expr:
        """That the padding goes over the axis only once."""
        longest = n - 1 if self.mode == "reflect" else n
        return at_most(self.before, longest) & at_most(self.after, longest)

    def _repeats(self, n: Expr) -> bool:
        return isinstance(n, Const) and n != ZERO and self._short(n) != TRUE

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        axes = (axis, None)[: len(args)]
        if axis != self.axis:
            return pointwise(*axes)
        if self.mode in ("reflect", "wrap") or not isinstance(self.before, Const):
            return GLOBAL
        return Reach("neighbourhood", axes, -self.before.value, -self.before.value)

    def cut(self, axis: int, start: int, stop: int, args: Sequence[TensorType]) -> Op:
        if axis != self.axis:
            return self
        end = self.before + args[0].shape[axis]
        before, after = (normal(maximum(n, 0)) for n in (self.before - start, Const(stop) - end))
        return replace(self, before=before, after=after)

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        n, i = args[0].type.shape[self.axis], index[self.axis]
        source, end = i - self.before, normal(n + self.before)

        def element(place: Expr) -> Expr:
            return args[0].at(put(index, self.axis, place))

        if self.mode == "constant":
            inside = [i >= self.before] * (self.before != ZERO) + [i < end] * (self.after != ZERO)
            value = args[1].at(())
            return value if n == ZERO else select(all_of(inside), element(source), value)
        if self.mode == "edge" or n == ONE:
            return element(minimum(maximum(source, 0), normal(n - 1)))
        period = n if self.mode == "wrap" else normal(n * 2 - 2)
        if self._repeats(n):
            # Whole periods are added, so that the dividend is not negative.
            source = (i + normal((ZERO - self.before) % period)) % period
        elif self.mode == "wrap":
            source = select(i < self.before, source + n, select(i < end, source, i - end))
        else:
            source = maximum(source, self.before - i)
        return element(source if self.mode == "wrap" else minimum(source, period - source))

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        n = args[0].shape[self.axis]
        sides = [(at_most(0, side), f"{self} is negative") for side in (self.before, self.after)]
        if self.mode == "constant" or self._repeats(n):
            return undecided(*sides)
        fits = at_most(1, n) if self.mode == "edge" else self._short(n)
        idle = at_most(self.before + self.after + n, 0)
        return undecided(*sides, (either(fits, idle), f"{args[0]} is too short for {self}"))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        sides = [evaluate(side, {}) for side in (self.before, self.after)]

        def padded(x: Any, *value: Any) -> Any:
            if not value:
                mode: Any = self.mode
                return np.take(x, np.pad(np.arange(x.shape[self.axis]), sides, mode), self.axis)
            ends = ((*shape[: self.axis], side, *shape[self.axis + 1 :]) for side in sides)
            before, after = (np.broadcast_to(value[0], end) for end in ends)
            return np.concatenate([before, x, after], self.axis)

        return numbers.joined(args, padded)


@dataclass(frozen=True)
class Windows(Op):
    """`axis` counts the windows, and a new last axis runs through each."""

    axis: int
    size: int
    stride: int
    dilation: int
    locality = "reindexing"

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def infer(self, args: Sequence[TensorType]) -> TensorType:
        if not all(0 < n <= MAX_SIZE for n in (self.size, self.stride, self.dilation)):
            raise InputError(f"{self} needs a size, a stride and a dilation from 1 to 2^40")
        count = normal((length_of(args[0], self.axis) - self.span) // self.stride + 1)
        shape = (*put(args[0].shape, self.axis, count), Const(self.size))
        return possible(self, args, args[0].domain, shape)

    def along(self, axis: int, args: Sequence[TensorType]) -> Reach:
        if axis == self.axis:
            return Reach("neighbourhood", (axis,), 0, self.span - 1, self.stride)
        return pointwise(axis) if axis < len(args[0].shape) else GLOBAL

    def define(self, index: Index, args: Sequence[Operand]) -> Expr:
        source = index[self.axis] * self.stride + index[-1] * self.dilation
        return args[0].at(put(index[:-1], self.axis, source))

    def requires(self, args: Sequence[TensorType]) -> Conditions:
        complaint = (
            f"axis {self.axis} of {args[0]} is shorter than a window, which spans {self.span}"
        )
        return undecided((at_most(self.span, args[0].shape[self.axis]), complaint))

    def reference(self, numbers: Any, args: Sequence[Any], shape: tuple[int, ...]) -> Any:
        def windows(x: Any) -> Any:
            every = np.lib.stride_tricks.sliding_window_view(x, self.span, self.axis)
            starts = (slice(None),) * self.axis + (slice(None, None, self.stride),)
            return every[starts][..., :: self.dilation]

        return numbers.arranged(args[0], windows)
