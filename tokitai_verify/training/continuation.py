"""The continuation: all that a run needs in order to go on, in eight categories."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.errors import InputError
from tokitai_verify.training.paths import name_of
from tokitai_verify.training.progress import progress_in
from tokitai_verify.training.schema import ARRAYS, Cell, Schema, UpdatePlan

PLAIN = ("rng", "data_cursor", "counters", "schedule", "identities")
CATEGORIES = (*ARRAYS, *PLAIN)

Continuation = Mapping[str, Mapping[Any, Any]]


def as_json(value: Any, what: str) -> str:
    try:
        return json.dumps(value, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{what} cannot be written as JSON: {error}") from None


def cells_in(continuation: Continuation) -> dict[Cell, Any]:
    return {Cell(name, key): array for name in ARRAYS for key, array in continuation[name].items()}


def require_categories(continuation: Any, names: tuple[str, ...] = CATEGORIES) -> None:
    """A category that has nothing to hold is an empty dict, and is there all the same."""
    if not isinstance(continuation, Mapping):
        raise InputError(f"a continuation is a dict, not a {type(continuation).__name__}")
    held = {name: continuation.get(name) for name in names}
    lacking = [n for n, x in held.items() if not isinstance(x, Mapping) or (n in PLAIN and not x)]
    if lacking:
        raise InputError(f"the continuation lacks {' and '.join(lacking)}")
    if extra := continuation.keys() - names:
        raise InputError(f"a continuation has no category {min(map(str, extra))!r:.80}")


def schema_in(continuation: Continuation) -> Schema:
    try:
        return Schema.from_json(continuation["identities"]["schema"])
    except (TypeError, LookupError) as error:
        raise InputError(f"the continuation's identities have no valid schema: {error!r}") from None


def complete(continuation: Any) -> tuple[Schema, dict[Cell, np.ndarray]]:
    """Its schema and its arrays, if it has every category and just the arrays of that schema."""
    require_categories(continuation)
    progress_in(continuation)
    schema, given, arrays = schema_in(continuation), cells_in(continuation), {}
    if UpdatePlan(tuple(schema.cells)).digest != continuation["identities"].get("update_plan"):
        raise InputError("the continuation's schema is not that of its update plan")
    for cell, (domain, shape) in schema.cells.items():
        if cell not in given:
            raise InputError(f"the continuation lacks {cell}")
        arrays[cell] = array = in_domain(given.pop(cell), domain, str(cell))
        if array.shape != shape:
            raise InputError(f"{cell} has shape {[*array.shape]}, and its schema says {[*shape]}")
    if given:
        category, key = next(iter(given))
        raise InputError(f"the continuation's {category} holds {key!r}, which its schema lacks")
    return schema, arrays


def plain_differences(a: Any, b: Any, *path: str) -> Iterator[str]:
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        for key in {**a, **b}:
            yield from plain_differences(a.get(key), b.get(key), *path, str(key))
    elif as_json(a, name_of(path)) != as_json(b, name_of(path)):
        yield name_of(path)


def _same_bits(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    if a is None or b is None:
        return False
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


def differences(a: Continuation, b: Continuation) -> list[str]:
    """The names of all in which two continuations differ, by as little as one bit."""
    left, right = complete(a)[1], complete(b)[1]
    found = [str(cell) for cell in left | right if not _same_bits(left.get(cell), right.get(cell))]
    return found + [each for name in PLAIN for each in plain_differences(a[name], b[name], name)]
