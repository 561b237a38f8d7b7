"""Axes as a program names them: by number, and by a length that may be symbolic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from operator import add, ge, gt, le, lt, mul, sub
from typing import TYPE_CHECKING, Any, NoReturn

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.expr import Const, Expr, equal
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.algebra.text import text
from tokitai_verify.errors import InputError

if TYPE_CHECKING:
    from tokitai_verify.frontend.builder import Builder

Axes = int | Sequence[int] | None


class Relation:
    """A comparison of symbolic sizes, which a rule may assume."""

    def __init__(self, test: Expr) -> None:
        self._test = test

    def __and__(self, other: Relation | bool) -> Relation | bool:
        return Relation(self._test & other._test) if isinstance(other, Relation) else other and self

    def __or__(self, other: Relation | bool) -> Relation | bool:
        return Relation(self._test | other._test) if isinstance(other, Relation) else other or self

    __rand__, __ror__ = __and__, __or__

    def __bool__(self) -> NoReturn:
        raise InputError(
            f"Python cannot decide {self}, whose sizes are symbolic; give each comparison to "
            "tv.assume, or join them with & and |"
        )

    def __repr__(self) -> str:
        return text(self._test)


def _comparison(relate: Callable[[Expr, Expr], Expr]) -> Callable[[Length, object], Any]:
    def method(self: Length, other: object) -> Any:
        if self._builder and self._builder.compares and isinstance(other, Length | Integral):
            return Relation(relate(self._axis, axis_of(other)))
        return self._only_with_tensors(other)

    return method


class Length:
    """A symbolic entry of `Tensor.shape`. Arithmetic gives another, or an int if sizes cancel."""

    def __init__(self, axis: Expr, builder: Builder | None = None) -> None:
        self._axis, self._builder = axis, builder

    def _with(self, other: object, combine: Callable[[Expr, Expr], Expr]) -> Any:
        if isinstance(other, float):
            self._refuse()
        if not isinstance(other, Length | Integral):
            return NotImplemented
        builder = self._builder or getattr(other, "_builder", None)
        return length_of(combine(self._axis, axis_of(other)), builder)

    def __add__(self, other: Length | int) -> Any:
        return self._with(other, add)

    def __sub__(self, other: Length | int) -> Any:
        return self._with(other, sub)

    def __rsub__(self, other: int) -> Any:
        return self._with(other, lambda own, first: first - own)

    def __mul__(self, other: Length | int) -> Any:
        return self._with(other, mul)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __floordiv__(self, other: Length | int) -> Any:
        return self._with(other, _divided)

    def __mod__(self, other: Length | int) -> Any:
        return self._with(other, lambda own, by: own - _divided(own, by) * by)

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            f"the size {self} is symbolic, so Python cannot compare it, count to it or compute "
            "with it, but for + - * // % on whole numbers; give the input a fixed size"
        )

    def _only_with_tensors(self, other: object) -> Any:
        """A tensor's reflected operator takes the length as a scalar."""
        return NotImplemented if hasattr(other, "domain") else self._refuse()

    __bool__ = __index__ = __int__ = __float__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _refuse
    __truediv__ = __pow__ = _only_with_tensors
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (lt, le, gt, ge))
    __eq__, __ne__ = _comparison(equal), _comparison(lambda a, b: ~equal(a, b))

    def __repr__(self) -> str:
        return text(self._axis)


def _divided(total: Expr, part: Expr) -> Expr:
    if isinstance(part, Const) and part.value > 0:
        return total // part
    if (exact := shapes.quotient(total, part)) is None:
        raise InputError(
            f"cannot divide {text(total)} by {text(part)}; a size is divided by a positive "
            "number, or by one of its factors"
        )
    return exact


def length_of(axis: Expr, builder: Builder | None) -> int | Length:
    """In normal form, given the ranges of the program's sizes."""
    axis = shapes.normal(axis, tuple(builder.sizes.values()) if builder else ())
    return axis.value if isinstance(axis, Const) else Length(axis, builder)


def axis_of(length: object) -> Expr:
    if isinstance(length, Length):
        return length._axis
    if isinstance(length, Size | str):
        return (Size(length) if isinstance(length, str) else length).var
    if isinstance(length, Integral):
        return Const(int(length))
    raise InputError(f"an axis is a whole number or a size, not {length!r}")


def spread(args: Sequence[Any]) -> Sequence[Any]:
    """`f(2, 3)` and `f((2, 3))` say the same."""
    return args[0] if len(args) == 1 and isinstance(args[0], tuple | list | range) else args


def position(axis: object, rank: int) -> int:
    """An axis's number, counted from the end if it is negative."""
    if not isinstance(axis, Integral) or not -rank <= int(axis) < rank:
        raise InputError(f"a tensor of {rank} axes has no axis {axis!r}")
    return int(axis) % rank


def positions(axes: Axes, rank: int) -> list[int]:
    """One axis, several, or with `None` all, in ascending order."""
    found = sorted(position(n, rank) for n in (range(rank) if axes is None else spread([axes])))
    if len(set(found)) < len(found):
        raise InputError(f"an axis is named twice in {axes}")
    return found


def whole(value: Any, what: str, least: int = 0, most: int = 2**63 - 1) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if is_whole and least <= value <= most:
        return int(value)
    plain = most == 2**63 - 1 and not (is_whole and value > most)
    bounds = f"that is at least {least}" if plain else f"from {least} to {most}"
    raise InputError(f"{what} must be a whole number {bounds}, not {value!r:.80}")
