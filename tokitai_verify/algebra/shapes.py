"""Sizes and shapes. An axis is an integer times a product of named sizes, in a normal form."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from numbers import Integral

from tokitai_verify.algebra.expr import ONE, App, Const, Expr, Var
from tokitai_verify.algebra.text import listed, text
from tokitai_verify.algebra.types import INDEX, MAX_RANK, MAX_SIZE
from tokitai_verify.errors import InputError

Shape = tuple[Expr, ...]


@dataclass(frozen=True)
class Size:
    """A symbolic size. A plan is proved for all of `min..max`, and refuses calls outside it."""

    name: str
    _: KW_ONLY
    min: int = 0
    max: int = MAX_SIZE

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"a size needs a name, not {self.name!r}")
        if {type(self.min), type(self.max)} != {int} or not 0 <= self.min <= self.max <= MAX_SIZE:
            raise InputError(f"size {self.name} needs integers with 0 <= min <= max <= 2^40")

    @property
    def var(self) -> Var:
        """The prefix keeps a user's names apart from every name that the compiler makes."""
        return Var(f"${self.name}")


Sizes = tuple[Size, ...]


class SizeClash(InputError):
    """Two axes must be equal, and are not known to be."""

    def __init__(self, message: str, first: Expr, second: Expr) -> None:
        super().__init__(message)
        self.sizes = (first, second)


def parse_shape(axes: Sequence[int | str | Size]) -> tuple[Shape, Sizes]:
    """A shape as a user writes it, and the sizes that it names."""
    sizes = [Size(axis) if isinstance(axis, str) else axis for axis in axes]
    for axis in sizes:
        if not isinstance(axis, Size) and not (isinstance(axis, Integral) and axis >= 0):
            raise InputError(f"an axis is a whole number, a name or a Size, not {axis!r}")
    shape = tuple(axis.var if isinstance(axis, Size) else Const(int(axis)) for axis in sizes)
    return checked(shape), tuple(axis for axis in sizes if isinstance(axis, Size))


def checked(shape: Shape) -> Shape:
    """The shape itself, if it is in normal form and within the limits."""
    if len(shape) > MAX_RANK:
        raise InputError(f"a tensor has {len(shape)} axes; the limit is {MAX_RANK}")
    for axis in shape:
        if not 0 <= factors(axis)[0] <= MAX_SIZE or product([axis]) != axis:
            raise InputError(f"an axis must have from 0 to 2^40 elements, not {text(axis)}")
    return shape


def factors(axis: Expr) -> tuple[int, Counter[str]]:
    match axis:
        case Const(value, "index"):
            return value, Counter()
        case Var(name, "index"):
            return 1, Counter([name])
        case App("mul", (left, right), "index"):
            (a, first), (b, second) = factors(left), factors(right)
            return a * b, first + second
    raise InputError(f"{text(axis)} is not a product of sizes")


def _axis(coefficient: int, names: Counter[str]) -> Expr:
    if coefficient == 0 or not names:
        return Const(coefficient)
    terms: list[Expr] = [Var(name, INDEX) for name in sorted(names.elements())]
    return reduce(Expr.__mul__, terms) * coefficient


def product(axes: Iterable[Expr]) -> Expr:
    parts = [factors(axis) for axis in axes]
    return _axis(math.prod(c for c, _ in parts), sum((names for _, names in parts), Counter()))


def quotient(total: Expr, part: Expr) -> Expr | None:
    """The axis that gives `total` when multiplied by `part` at every size, if there is one."""
    (a, first), (b, second) = factors(total), factors(part)
    if b == 0 or a % b or (a and second - first):
        return None
    return _axis(a // b, first - second)


def require_equal(first: Expr, second: Expr, problem: str) -> None:
    if first != second:
        symbolic = first.free or second.free
        advice = " for every size; give axes that must agree one name" if symbolic else ""
        message = f"{problem}: {text(first)} is not {text(second)}{advice}"
        raise SizeClash(message, first, second)


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's rule. Only an axis that is 1 as written is stretched, never a symbolic one."""
    merged: list[Expr] = [ONE] * max(map(len, shapes))
    for shape in shapes:
        for position, axis in enumerate(shape, len(merged) - len(shape)):
            if merged[position] == ONE:
                merged[position] = axis
            elif axis not in (ONE, merged[position]):
                spelled = " and ".join(f"[{listed(each)}]" for each in shapes)
                require_equal(merged[position], axis, f"cannot broadcast {spelled}")
    return tuple(merged)
