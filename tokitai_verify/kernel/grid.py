"""Cutting a kernel's grid into boxes, one for each thread. Trusted: the boxes must partition it."""

from collections.abc import Sequence

from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.kernel.ir import Kernel

Box = tuple[tuple[int, int], ...]


def boxes(kernel: Kernel, sizes: Sequence[int], parts: int) -> list[Box]:
    """At most `parts` disjoint boxes, none of them empty, that cover the grid."""
    named = dict(zip(kernel.stages.sizes, sizes, strict=True))
    whole = tuple((0, evaluate(axis.extent, named)) for axis in kernel.grid)
    return _cut(whole, parts) if all(stop > 0 for _, stop in whole) else []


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
