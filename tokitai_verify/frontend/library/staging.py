"""`stage`: a tensor given by a formula for its elements.

An index is an `i64` tensor that broadcasts over the stage, so the formula is ordinary ops, and
fusion makes one kernel of them. Only a read by indices is an op of its own.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from tokitai_verify.algebra.expr import ONE, Const, Expr
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.shapes import Shape, checked
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.lengths import Length, axis_of, spread
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import TRACING
from tokitai_verify.graph.graph import axes
from tokitai_verify.graph.indexing import Gather, Indices
from tokitai_verify.graph.staged import Reindex, by_counter, span

_SHAPE: ContextVar[Shape | None] = ContextVar("stage", default=None)


def _place(value: Any) -> Expr | None:
    if isinstance(value, _Index):
        return value._place
    whole = isinstance(value, Length | Integral) and not isinstance(value, bool)
    return axis_of(value) if whole else None


def _arithmetic(name: str, combine: Callable[[Expr, Expr], Expr]) -> Callable[..., Tensor]:
    def method(self: _Index, other: Any) -> Tensor:
        value: Tensor = getattr(Tensor, name)(self, other)
        place = _place(other)
        return value if place is None else _Index(value, combine(self._place, place), self._over)

    return method


class _Index(Tensor):
    """An index, or arithmetic on some. `_place` is what it is as a subscript."""

    def __init__(self, value: Tensor, place: Expr, over: Shape) -> None:
        super().__init__(value._builder, value._name, value._type)
        self._place, self._over = place, over

    __add__ = __radd__ = _arithmetic("__add__", operator.add)
    __mul__ = __rmul__ = _arithmetic("__mul__", operator.mul)
    __sub__ = _arithmetic("__sub__", operator.sub)
    __rsub__ = _arithmetic("__rsub__", lambda own, first: first - own)

    def __neg__(self) -> Tensor:
        return self * -1

    def __floordiv__(self, other: Any) -> Tensor:
        return _arithmetic("__floordiv__", self._quotient)(self, other)

    def __mod__(self, other: Any) -> Tensor:
        return _arithmetic("__mod__", lambda _, by: self._raised(by)[0] % by)(self, other)

    def _quotient(self, _: Expr, by: Expr) -> Expr:
        dividend, turns = self._raised(by)
        return dividend // by - turns

    def _raised(self, by: Expr) -> tuple[Expr, int]:
        """Plus so many divisors that it is not negative, for C would round that the other way."""
        with suppress(InputError):  # what is no subscript may yet serve as a value
            low, _ = span(self._place, self._over, [])
            if isinstance(low, Const) and isinstance(by, Const) and low.value < 0 < by.value:
                turns = -(low.value // by.value)
                return self._place + turns * by.value, turns
        return self._place, 0

    def __array__(self, *_: object, **__: object) -> Any:
        """So that it may index a NumPy array."""
        if any(n.free for n in self._type.shape) or self._place.free - {*by_counter(self._over)}:
            raise InputError("an array takes only indices of fixed axes; use tv.take")
        lengths = [evaluate(n, {}) for n in self._type.shape]
        return np.asarray(evaluate(self._place, by_counter(np.indices(lengths, sparse=True))))

    def _read(self, x: Tensor, keys: Sequence[Any]) -> Tensor:
        places = [place for place in map(_place, keys) if place is not None]
        if len(places) < len(keys):
            raise InputError(
                "in a stage, each subscript is made of indices, whole numbers and sizes; "
                "to index by data, use tv.take"
            )
        if any(key._over is not _SHAPE.get() for key in keys if isinstance(key, _Index)):
            raise InputError("an index is used outside its stage")
        return _read(x, self._over, places)


def _read(x: Tensor, over: Shape, places: Sequence[Expr]) -> Tensor:
    used = frozenset[str]().union(*(place.free for place in places))
    shape = tuple(length if name in used else ONE for name, length in by_counter(over).items())
    return x._apply(Reindex(shape, tuple(places)), x)


def _check_by_elements(builder: Builder, start: int, result: Tensor) -> None:
    """Anything else would see the axes that stand for the indices."""
    types, scalars = builder.draft.types, set[str]()
    wholes = {name for name in islice(builder.draft.nodes, start) if types[name].shape}
    for node in islice(builder.draft.nodes.values(), start, None):
        if not scalars.isdisjoint(node.args):
            looks_up = isinstance(node.op, Gather) and len(types[node.args[0]].shape) == 1
            if looks_up and node.args[0] not in scalars:
                scalars.add(node.name)
                continue
            if node.op.locality != "pointwise" and not isinstance(node.op, Indices):
                raise InputError(
                    f"a stage's formula works on elements, and {node.op} does not; to sum over an "
                    "index, make it an axis of the stage, and sum the result"
                )
            if not wholes.isdisjoint(node.args):
                raise InputError("in a stage, a tensor needs a subscript for each axis")
        if isinstance(node.op, Reindex) or not scalars.isdisjoint(node.args):
            scalars.add(node.name)
        elif types[node.name].shape and not wholes.isdisjoint(node.args):
            wholes.add(node.name)
    if not wholes.isdisjoint(part._name for part in result._nodes):
        raise InputError("a stage's formula gives one element, and not a whole tensor")


def stage(shape: Any, element: Callable[..., Any]) -> Tensor:
    """The tensor of this shape whose element at `i, j, ...` is `element(i, j, ...)`."""
    if (builder := TRACING.get()) is None:
        raise InputError("tv.stage makes a traced value; call it inside a @tv.program")
    if _SHAPE.get() is not None:
        raise InputError("stages do not nest; give the outer one another axis, and reduce over it")
    over = checked(tuple(builder.normal(axis_of(n)) for n in spread([shape])))
    try:
        inspect.signature(element).bind(*over)
    except TypeError as error:
        raise InputError(f"stage gives its function {len(over)} indices: {error}") from None
    start, counters = len(builder.draft.nodes), zip(axes(len(over)), over, strict=True)
    indices = [_Index(_read(builder.iota(Length(n)), over, [i]), i, over) for i, n in counters]
    token = _SHAPE.set(over)
    try:
        value = element(*indices)
    finally:
        _SHAPE.reset(token)
    value = value if isinstance(value, Tensor) else builder.array(value, "a stage's element")
    _check_by_elements(builder, start, value)
    if isinstance(value, _Index):
        value = Tensor(builder, value._name, value._type)
    return value.broadcast_to([*map(Length, over)])
