"""Cutting a kernel's grid into boxes, one for each thread. Trusted: the boxes must partition it."""

import math
from collections.abc import Sequence

from tokitai_verify.algebra.expr import Const, Expr
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.layers import Decomposition
from tokitai_verify.kernel.ir import Kernel

Box = tuple[tuple[int, int], ...]


class Boxes(Decomposition):
    """At most so many disjoint boxes, none of them empty, that cover a kernel's grid."""

    layer, reconstruction, name = "hardware", "place", "the grid among threads"

    def __init__(self, kernel: Kernel, sizes: Sequence[int], most: int) -> None:
        named = dict(zip(kernel.stages.sizes, sizes, strict=True))
        self.lengths = [evaluate(axis.extent, named) for axis in kernel.grid]
        self.extent, whole = Const(math.prod(self.lengths)), tuple((0, n) for n in self.lengths)
        self.parts = _cut(whole, most) if all(length > 0 for length in self.lengths) else []

    @property
    def count(self) -> Expr:
        return Const(len(self.parts))


def boxes(kernel: Kernel, sizes: Sequence[int], parts: int) -> list[Box]:
    return Boxes(kernel, sizes, parts).parts


def _cut(box: Box, parts: int) -> list[Box]:
    """Halve along the first axis that divides evenly, which schedules make the cheapest to cut."""
    lengths = [stop - start for start, stop in box]
    if parts < 2 or max(lengths, default=1) < 2:
        return [box]
    few = parts // 2
    even = (n for n, length in enumerate(lengths) if length * few % parts == 0 or length >= 24)
    axis = next(even, lengths.index(max(lengths)))
    start, stop = box[axis]
    middle = start + max(1, lengths[axis] * few // parts)
    first, second = (
        (*box[:axis], part, *box[axis + 1 :]) for part in ((start, middle), (middle, stop))
    )
    return _cut(first, few) + _cut(second, parts - few)
