"""Sizes and shapes. An axis is a polynomial in named sizes, in the normal form of `axes`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, reduce
from numbers import Integral

from tokitai_verify.algebra import axes as algebra
from tokitai_verify.algebra.expr import FALSE, ONE, TRUE, Const, Expr, Operand, Var, lift
from tokitai_verify.algebra.text import listed, text
from tokitai_verify.algebra.types import MAX_RANK, MAX_SIZE
from tokitai_verify.errors import InputError

Shape = tuple[Expr, ...]
_RESPELLINGS = 4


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

    @property
    def _range(self) -> str:
        return f"{self.min} ≤ {self.name} ≤ {'2^40' if self.max == MAX_SIZE else self.max}"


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
        if not _is_axis(axis):
            raise InputError(f"an axis must have from 0 to 2^40 elements, not {text(axis)}")
    return shape


@lru_cache(4096)
def _is_axis(axis: Expr) -> bool:
    polynomial = algebra.expanded(of_sizes(axis), algebra.ANY)
    small = all(abs(scale) <= MAX_SIZE for scale in polynomial.values())
    return (
        small and algebra.spelled(polynomial) == axis and algebra.most(polynomial, algebra.ANY) >= 0
    )


def of_sizes(node: Expr) -> Expr:
    """The expression itself, if `normal` takes it and it names nothing but sizes."""
    if not all(name.startswith("$") for name in node.free):
        raise InputError(f"{text(node)} is not an expression in the sizes")
    normal(node)
    return node


def normal(node: Expr, sizes: Iterable[Size] = ()) -> Expr:
    """An index expression in normal form, less the minima and maxima that the ranges decide."""
    return _normal(node, _ranges(node, sizes))


@lru_cache(4096)
def _normal(node: Expr, ranges: algebra.Ranges) -> Expr:
    # Bounds depend on the spelling, so a simpler one may decide a maximum that was left open.
    for _ in range(_RESPELLINGS):
        if (simpler := algebra.spelled(algebra.expanded(node, ranges))) == node:
            break
        node = simpler
    return node


def _ranges(node: Expr, sizes: Iterable[Size]) -> algebra.Ranges:
    return frozenset((s.var.name, (s.min, s.max)) for s in sizes if s.var.name in node.free)


def at_most(low: Operand, high: Operand, sizes: Iterable[Size] = ()) -> Expr:
    """The condition `low <= high`: TRUE or FALSE, where the ranges decide it."""
    return _at_most(lift(low), lift(high), _ranges(lift(low) - high, sizes))


@lru_cache(4096)
def _at_most(low: Expr, high: Expr, ranges: algebra.Ranges) -> Expr:
    excess = algebra.expanded(low - high, ranges)
    if algebra.most(excess, ranges) <= 0:
        return TRUE
    if algebra.most(algebra.plus({}, excess, -1), ranges) < 0:
        return FALSE
    return normal(low) <= normal(high)


def factors(axis: Expr) -> tuple[int, Counter[str]] | None:
    """If the axis is an integer times some sizes, those."""
    (term, scale), *others = algebra.expanded(axis, algebra.ANY).items() or [((), 0)]
    names = Counter(unknown.name for unknown in term if isinstance(unknown, Var))
    return None if others or names.total() < len(term) else (scale, names)


def product(axes: Iterable[Expr]) -> Expr:
    return normal(reduce(Expr.__mul__, axes, ONE))


def quotient(total: Expr, part: Expr) -> Expr | None:
    """The axis that gives `total` when multiplied by `part` at every size, if there is one."""
    result = algebra.divided(
        algebra.expanded(total, algebra.ANY), algebra.expanded(part, algebra.ANY)
    )
    return None if result is None else algebra.spelled(result)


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
