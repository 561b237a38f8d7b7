"""IR to JSON and back, as a flat table in which a row refers only to earlier rows.

Decoding builds only the classes that it is given, and checks each field against its annotation.
"""

import dataclasses
import json
import types
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from tokitai_verify.errors import InputError

T = TypeVar("T")

# Rows can share parts, so a short file could otherwise spell a tree that no pass would finish.
MAX_TREE_SIZE = 1_000_000
MAX_TREE_DEPTH = 150
TOO_LARGE = (
    f"an expression is too large or too deep: written out, it may have {MAX_TREE_SIZE} parts, "
    f"nested {MAX_TREE_DEPTH} deep"
)
UNSTORED = {"stored": False}
"""The metadata of a field that is left out. Its class can be digested, and never decoded."""
LATER = {"stored": "unless it has its default"}
"""That of a field which older formats lack. A program that does not use it keeps its digest."""


def encode(root: object) -> bytes:
    """Each row is `[class, {field: value}]`, and `{"row": n}` refers to a row. The root is last."""
    rows: dict[str, int] = {}
    seen: dict[int, dict[str, int]] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, tuple):
            return [visit(item) for item in value]
        if value is None or isinstance(value, int | str):
            return value
        if id(value) not in seen:
            kind: type = type(value)
            fields = {name: visit(getattr(value, name)) for name in _readers(kind)}
            for name, default in _later(kind):
                if getattr(value, name) == default:
                    del fields[name]
            row = json.dumps([kind.__name__, fields], separators=(",", ":"))
            seen[id(value)] = {"row": rows.setdefault(row, len(rows))}
        return seen[id(value)]

    visit(root)
    return ("[\n" + ",\n".join(rows) + "\n]\n").encode()


def decode(data: bytes, root: type[T], classes: Iterable[type]) -> T:
    known = {kind.__name__: kind for kind in classes}
    rows: list[tuple[object, int, int]] = []
    size = depth = 0

    def fetch(number: int) -> object:
        nonlocal size, depth
        value, own_size, own_depth = rows[number]
        if own_size > MAX_TREE_SIZE or own_depth > MAX_TREE_DEPTH:
            raise InputError(TOO_LARGE)
        size, depth = size + own_size, max(depth, own_depth)
        return value

    try:
        for name, fields in json.loads(data):
            size = depth = 0
            readers = _readers(known[name])
            value = known[name](**{k: readers[k](v, fetch) for k, v in fields.items()})
            rows.append((value, size + 1, depth + 1))
        result: T = _reader(root)(rows[-1][0], fetch)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"row {len(rows)} is not valid IR ({error!r})") from error
    return result


_Reader = Callable[[Any, Callable[[int], object]], Any]


@cache
def _readers(kind: type) -> dict[str, _Reader]:
    hints = get_type_hints(kind)
    stored = (field.name for field in dataclasses.fields(kind) if field.metadata != UNSTORED)
    return {name: _reader(hints[name]) for name in stored}


@cache
def _later(kind: type) -> list[tuple[str, object]]:
    return [
        (each.name, each.default) for each in dataclasses.fields(kind) if each.metadata == LATER
    ]


def _reader(hint: Any) -> _Reader:
    if get_origin(hint) is types.UnionType and types.NoneType in get_args(hint):
        present = _reader(get_args(hint)[0])
        return lambda value, fetch: None if value is None else present(value, fetch)
    if get_origin(hint) is tuple:
        items = [_reader(arg) for arg in get_args(hint) if arg is not ...]
        if ... in get_args(hint):
            return lambda value, fetch: tuple([items[0](item, fetch) for item in value])
        return lambda value, fetch: tuple(r(v, fetch) for r, v in zip(items, value, strict=True))

    def read(value: Any, fetch: Callable[[int], object]) -> Any:
        if isinstance(value, dict):
            value = fetch(value["row"])
        if not isinstance(value, hint) or (hint is int and isinstance(value, bool)):
            raise TypeError(
                f"expected {getattr(hint, '__name__', hint)}, found {type(value).__name__}"
            )
        return value

    return read
