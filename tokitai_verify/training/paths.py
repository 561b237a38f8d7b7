"""Structural paths: where a parameter stands in nested dicts and lists."""

from collections.abc import Callable, Mapping
from typing import Any

from tokitai_verify.errors import InputError
from tokitai_verify.training.values import utf8

_DEEPEST = 64

Path = tuple[str, ...]


def path_of(key: Any) -> Path:
    """A tuple is several components, and an integer is its digits."""
    parts = key if isinstance(key, tuple) else (key,)
    path = tuple(str(part) if type(part) is int else part for part in parts)
    for part in path:
        utf8(part, "each component of a path")
    if not path:
        raise InputError("a path needs a component")
    return path


def name_of(path: Path) -> str:
    """Dots part the components, and a dot within one is escaped, so no two paths share a name."""
    return ".".join(part.replace("\\", "\\\\").replace(".", "\\.") for part in path)


def mapped(tree: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """The same structure, with each leaf changed."""
    if len(path) > _DEEPEST:
        raise InputError(f"parameters nest at most {_DEEPEST} deep, and may not hold themselves")
    if isinstance(tree, Mapping):
        return {key: mapped(each, change, path + path_of(key)) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        changed = (mapped(each, change, (*path, str(n))) for n, each in enumerate(tree))
        return getattr(tree, "_make", list)(changed)  # a named tuple keeps its names
    return change(path, tree)
