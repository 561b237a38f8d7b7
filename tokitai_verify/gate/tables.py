"""TOML tables, read by type. A key that nothing reads is an error: it may be a misspelt check."""

import math
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from tokitai_verify.errors import InputError

MAX_BYTES = 2**20
_KINDS = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    list: "a list",
    dict: "a table",
}

Value = TypeVar("Value")


class Table:
    def __init__(self, held: dict[str, Any], place: str) -> None:
        self.held, self.place, self._known = held, place, list[str]()

    def error(self, fault: str) -> InputError:
        return InputError(f"{self.place}: {fault}")

    def get(self, key: str, kind: type[Value], default: Value | None = None) -> Value:
        """Without a default, the key is required."""
        self._known.append(key)
        if (value := self.held.get(key, default)) is None:
            near = get_close_matches(key, self.held, 1)
            raise self.error(f"{key} is missing" + "".join(f"; there is a {n!r}" for n in near))
        if type(value) is not kind:
            raise self.error(f"{key} must be {_KINDS[kind]}, not {value!r:.60}")
        return value

    def number(self, key: str) -> float | None:
        self._known.append(key)
        value: float | None = self.held.get(key)
        if value is not None and not (type(value) in (int, float) and -math.inf < value < math.inf):
            raise self.error(f"{key} must be a number, not {value!r:.60}")
        return value

    def texts(self, key: str, among: Collection[str] = ()) -> tuple[str, ...]:
        """One text stands for a list of one."""
        self._known.append(key)
        value = self.held.get(key, [])
        for each in (listed := value if isinstance(value, list) else [value]):
            if not (isinstance(each, str) and each.strip()) or "\0" in each:
                raise self.error(f"{key} must be a list of texts, and holds {each!r:.60}")
            if among and each not in among:
                raise self.error(f"{key} may be {', '.join(among)}, but not {each!r}")
        return tuple(listed)

    def texts_by_name(self, key: str) -> dict[str, str]:
        inner = Table(self.get(key, dict, {}), f"{self.place}: {key}")
        return {name: inner.get(name, str) for name in inner.held}

    def tables(self, key: str) -> dict[str, "Table"]:
        inner = Table(self.get(key, dict, {}), f"{self.place}: {key}")
        return {n: Table(inner.get(n, dict), f"{self.place}: [{key}.{n}]") for n in inner.held}

    def rows(self, key: str) -> list["Table"]:
        if not all(isinstance(row, dict) for row in self.get(key, list, [])):
            raise self.error(f"{key} must be a list of tables")
        return [Table(row, f"{self.place}: {key}") for row in self.held.get(key, [])]

    def close(self) -> None:
        for key in (key for key in self.held if key not in self._known):
            raise self.error(f"{key!r} has no meaning here; the keys are {', '.join(self._known)}")


def read_table(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_BYTES} bytes")
        return Table(tomllib.loads(path.read_text("utf-8-sig")), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
