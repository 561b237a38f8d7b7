"""Tensors in nested dicts, tuples and lists."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.tensor import Tensor


def mapped(change: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """The same nest, of `change` at each leaf. The others are nested alike, or end sooner."""
    if not isinstance(nest, Mapping | tuple | list):
        return change(nest, *others)
    keys = [*nest] if isinstance(nest, Mapping) else range(len(nest))
    for other in others:
        if isinstance(other, Mapping | tuple | list):
            own = other.keys() if isinstance(other, Mapping) else range(len(other))
            if {*own} != {*keys}:
                raise InputError(
                    f"a nest with the entries {[*own]} does not fit one with {[*keys]}"
                )

    def entry(key: Any) -> Any:
        parts = (o[key] if isinstance(o, Mapping | tuple | list) else o for o in others)
        return mapped(change, nest[key], *parts)

    if isinstance(nest, Mapping):
        return {key: entry(key) for key in keys}
    return getattr(nest, "_make", type(nest))(map(entry, keys))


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
    return [part for x in tensors for part in x._parts or [x]]
