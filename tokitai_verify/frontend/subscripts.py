"""NumPy's basic indexing, as slices and a reshape."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

from tokitai_verify.algebra.expr import ONE, ZERO, Const, Expr, maximum, minimum
from tokitai_verify.algebra.shapes import Shape
from tokitai_verify.algebra.text import text
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import Length, axis_of
from tokitai_verify.graph.moves import Slice

Normal = Callable[[Expr], Expr]


def _place(bound: Any, size: Expr, normal: Normal) -> Expr:
    """A negative number counts from the end. A symbolic one has no known sign, so never does."""
    if not isinstance(bound, Integral | Length):
        raise InputError(
            f"a subscript holds whole numbers, sizes, slices, None and ..., not {bound!r}; "
            "to index by a tensor, use tv.take"
        )
    place = axis_of(bound)
    if isinstance(place, Const):
        return size + place if place.value < 0 else place
    if normal(maximum(place, 0)) == ZERO:
        raise InputError(f"{bound} cannot count from the end; add the axis's length to it")
    return place


def _range(key: slice, size: Expr, normal: Normal) -> tuple[Expr, int, Expr]:
    if not isinstance(key.step, Integral | None):
        raise InputError(f"a slice's step must be a whole number, not {key.step!r}")
    if not (step := 1 if key.step is None else int(key.step)):
        raise InputError("a slice's step cannot be zero")
    first, last = (ZERO, size) if step > 0 else (size - 1, Const(-1))
    after, before = (maximum, minimum) if step > 0 else (minimum, maximum)
    start = first if key.start is None else after(_place(key.start, size, normal), first)
    stop = last if key.stop is None else before(_place(key.stop, size, normal), last)
    distance = stop - start if step > 0 else start - stop
    length = normal(maximum((distance + (abs(step) - 1)) // abs(step), 0))
    return (ZERO, 1, ZERO) if length == ZERO else (normal(start), step, length)


def subscripted(shape: Shape, key: Any, normal: Normal) -> tuple[list[Slice], Shape]:
    """The slices that `x[key]` takes, and the shape of its result."""
    keys = list(key) if isinstance(key, tuple) else [key]
    dots = [n for n, each in enumerate(keys) if each is Ellipsis]
    spare = len(shape) - sum(each is not None and each is not Ellipsis for each in keys)
    if spare < 0 or len(dots) > 1:
        raise InputError(f"too many subscripts for a tensor of {len(shape)} axes")
    at = dots[0] if dots else len(keys)
    keys[at : at + 1] = [slice(None)] * spare
    slices, result, axes = [], [], enumerate(shape)
    for each in keys:
        if each is None:
            result.append(ONE)
            continue
        axis, size = next(axes)
        if isinstance(each, slice):
            start, step, length = _range(each, size, normal)
            result.append(length)
        elif isinstance(each, bool):
            raise InputError("a subscript cannot be True or False; use tv.where")
        else:
            start, step, length = normal(_place(each, size, normal)), 1, ONE
            if (
                not (start.free or size.free)
                and normal(minimum(maximum(start, 0), size - 1)) != start
            ):
                raise InputError(f"index {each} is outside an axis of {text(size)} elements")
        if (start, step, length) != (ZERO, 1, size):
            slices.append(Slice(axis, start, step, length))
    return slices, tuple(result)
