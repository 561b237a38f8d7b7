"""Tensors in nested dicts, tuples and lists."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import Length
from tokitai_verify.frontend.tensor import Tensor


def _keys(nest: Any) -> list[Any] | None:
    if isinstance(nest, Mapping):
        return [*nest]
    return [*range(len(nest))] if isinstance(nest, tuple | list) else None


def mapped(change: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """The same nest, of `change` at each leaf. The others are nested alike, or end sooner."""
    keys = _keys(nest)
    for own in map(_keys, others):
        if own is not None and (keys is None or {*own} != {*keys}):
            wanted = "a single value" if keys is None else f"one with {keys}"
            raise InputError(f"a nest with the entries {own} does not fit {wanted}")
    if keys is None:
        return change(nest, *others)

    def entry(key: Any) -> Any:
        return mapped(change, nest[key], *(o if _keys(o) is None else o[key] for o in others))

    if isinstance(nest, Mapping):
        return {key: entry(key) for key in keys}
    return getattr(nest, "_make", type(nest))(map(entry, keys))


def in_view(what: str, nest: Any) -> Any:
    """The nest, if no leaf is an object in which a transform would miss a tensor."""

    def check(leaf: Any) -> None:
        if not isinstance(leaf, Tensor | Length | np.ndarray | np.generic | Number | str | None):
            raise InputError(
                f"{what} holds a {type(leaf).__name__}; nest tensors in dicts, tuples and lists"
            )

    mapped(check, nest)
    return nest


def by_parts(change: Callable[..., Tensor], x: Tensor, *others: Tensor) -> Tensor:
    """A complex or quantised tensor is no node, so it is changed in the nodes that stand for it."""
    if not x._parts:
        return change(x, *others)
    composite: Any = type(x)
    parts = map(change, x._parts, *(other._parts for other in others))
    return composite(x.domain, *parts)  # type: ignore[no-any-return]


def tensors_in(nest: Any) -> list[Tensor]:
    found: list[Any] = []
    mapped(found.append, nest)
    return [leaf for leaf in found if isinstance(leaf, Tensor)]


def parts_of(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [part for x in tensors for part in x._nodes]
