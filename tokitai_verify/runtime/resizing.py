"""Sizes that depend on data differ from call to call, but most things name only one of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from tokitai_verify.algebra.expr import Expr
from tokitai_verify.runtime.tasks import Sizes

_REMEMBERED = 1024
T = TypeVar("T")
R = TypeVar("R")


class BySizes(Generic[R]):
    """A function of the sizes for each item, remembered by the values of those that it names."""

    def __init__(
        self, items: Sequence[T], named: Callable[[T], Iterable[Expr]], compute: Callable[..., R]
    ) -> None:
        """`compute` takes an item, just the sizes that it names, and the rest of a call."""
        groups = defaultdict[tuple[str, ...], list[int]](list)
        for number, item in enumerate(items):
            groups[tuple(sorted({name for each in named(item) for name in each.free}))].append(
                number
            )

        @lru_cache(_REMEMBERED)
        def group(names: tuple[str, ...], rest: tuple[int, ...], *values: int) -> list[R]:
            sizes = dict(zip(names, values, strict=True))
            return [compute(items[number], sizes, *rest) for number in groups[names]]

        self._names, self._group = list(groups), group
        grouped = [number for numbers in groups.values() for number in numbers]
        self._places = sorted(range(len(items)), key=grouped.__getitem__)

    def __call__(self, sizes: Sizes, *rest: int) -> list[R]:
        found: list[R] = []
        for names in self._names:
            found += self._group(names, rest, *[sizes[name] for name in names])
        return [found[place] for place in self._places]
