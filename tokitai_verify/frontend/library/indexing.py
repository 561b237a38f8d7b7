"""Functions whose indices are data. An index may be negative, and each call checks its range."""

from bisect import bisect_left
from typing import Any

import numpy as np

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.arrays import as_array, is_integral
from tokitai_verify.algebra.domains import i64, u64
from tokitai_verify.algebra.expr import ONE, TRUE, ZERO
from tokitai_verify.algebra.shapes import at_most
from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import Length, axis_of, position, whole
from tokitai_verify.frontend.library.arranging import concat
from tokitai_verify.frontend.library.elementwise import minimum, where
from tokitai_verify.frontend.library.operands import alike, in_wide, traced
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.indexing import (
    COMBINATIONS,
    Gather,
    GatherElements,
    Indices,
    Scatter,
    TopK,
)
from tokitai_verify.graph.moves import Slice
from tokitai_verify.graph.op import put


def _table(name: str, x: Any, *others: Any) -> Tensor:
    """A NumPy array that is indexed keeps its own dtype."""
    if isinstance(x, Tensor):
        return x
    return traced(name, *others)._builder.array(x, f"the array that {name} indexes")


def as_indices(x: Tensor, indices: Any) -> Tensor:
    """Any integers as an `i64` tensor of x's program."""
    if isinstance(indices, Length):
        indices = x._builder.measure(indices)
    elif not isinstance(indices, Tensor):
        array = as_array(indices, "the indices")
        if array.size and (not is_integral(array) or array.dtype == np.bool_):
            raise InputError(f"indices are integers, not {array.dtype}")
        indices = x._builder.constant(array.ravel().tolist(), i64).reshape(array.shape)
    if not indices._is_integer:
        raise InputError(f"indices are integers, not {indices._type}")
    if indices.domain == u64:
        indices = minimum(indices, 2**63 - 1)  # or a huge index would wrap into range
    converted: Tensor = indices.astype(i64)
    return converted


def _indices(x: Tensor, indices: Any, axis: int) -> Tensor:
    return x._apply(Indices(x._type.shape[axis]), as_indices(x, indices))


def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """The slices of `x` at these positions of an axis, which the axes of `indices` replace."""
    table = _table("take", x, indices)
    table, axis = (table.flatten(), 0) if axis is None else (table, position(axis, table.ndim))
    return table._apply(Gather(axis), table, _indices(table, indices, axis))


def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Tensor:
    """For each index, the element of `x` at the same place but for that position on the axis."""
    table = _table("take_along_axis", x, indices)
    axis = position(axis, table.ndim)
    places = _indices(table, indices, axis)
    if places.ndim != table.ndim:
        raise InputError(f"the indices, an {places._type}, need as many axes as {table._type}")
    shape = shapes.broadcast(*(put(each._type.shape, axis, ONE) for each in (table, places)))
    table, places = (
        each.broadcast_to([*map(Length, put(shape, axis, each._type.shape[axis]))])
        for each in (table, places)
    )
    return table._apply(GatherElements(axis), table, places)


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis` as in ONNX: nothing broadcasts, and the indices may be shorter than `x`."""
    axis = position(axis, x.ndim)
    return x._apply(GatherElements(axis), x, _indices(x, indices, axis))


def scatter(x: Any, indices: Any, updates: Any, axis: int = 0, combine: str = "set") -> Tensor:
    """`x` with each update combined, in order, into its own place but for its index on the axis."""
    if not isinstance(combine, str) or combine not in COMBINATIONS:
        raise InputError(f"scatter combines by one of {', '.join(COMBINATIONS)}, not {combine!r}")
    x, updates = alike("scatter", _table("scatter", x, updates, indices), updates)
    op = Scatter(position(axis, x.ndim), combine)
    places = _indices(x, indices, op.axis)

    def scattered(x: Tensor, updates: Tensor) -> Tensor:
        return x._apply(op, x, places, updates.broadcast_to(places.shape))

    return scattered(x, updates) if combine == "set" else in_wide("scatter", scattered, x, updates)


def index_add(x: Any, indices: Any, updates: Any, axis: int = 0) -> Tensor:
    """`x` with slice `n` of the updates added to its slice `indices[n]`."""
    x = _table("index_add", x, updates, indices)
    axis = position(axis, x.ndim)
    places = _indices(x, indices, axis)
    if places.ndim != 1:
        raise InputError(f"index_add takes a vector of indices, not {places._type}")
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    places = places.unsqueeze(range(1, x.ndim - axis)).broadcast_to(shape)

    def added(x: Tensor, updates: Tensor) -> Tensor:
        return x._apply(Scatter(axis, "add"), x, places, updates.broadcast_to(shape))

    return in_wide("index_add", added, x, updates)


def topk(x: Tensor, k: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements and their positions: best first, ties by position."""
    axis = position(axis, traced("topk", x).ndim)
    places = x._apply(TopK(axis, whole(k, "k", 0), bool(largest)), x.astype(x.domain.wide))
    return x._apply(GatherElements(axis), x, places), places


def nonzero(x: Tensor) -> Tensor:
    """An `i64[rank, n]`: the index of each element that is not zero, in row-major order.

    `n` is a new symbolic size, which each call takes from the data.
    """
    builder = traced("nonzero", x)._builder
    searched = x.domain, *(node._name for node in x._nodes)
    if searched not in builder.nonzeros:
        found = x._truth().flatten()
        ones = found.astype(i64)
        total, ranges = found._type.shape[0], [*builder.sizes.values()]
        most = bisect_left(range(MAX_SIZE), True, key=lambda n: at_most(total, n, ranges) == TRUE)
        count = builder.bind(ones.sum(), "nonzero", most)
        # The zeros all go to one more place at the end, which is cut off.
        places = where(found, ones.cumsum() - 1, -1)
        room = builder.constant(0, i64).broadcast_to(count + 1)
        rest = x._apply(Scatter(0, "set"), room, places, builder.iota(found.shape[0]))
        rest, rows = x._apply(Slice(0, ZERO, 1, axis_of(count)), rest).unsqueeze(0), list[Tensor]()
        for length in map(builder.measure, x.shape[:0:-1]):
            rest, rows = rest // length, [rest % length, *rows]
        builder.nonzeros[searched] = concat([rest, *rows], 0) if x.ndim else rest[:0]
    return builder.nonzeros[searched]
