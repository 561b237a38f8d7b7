"""CSV, .npz and SQLite files, each as named columns whose cells are still as the file has them."""

import re
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.array_files import read_arrays
from tokitai_verify.frontend.numerals import NUMBER
from tokitai_verify.frontend.table import MISSING, Rows, read_rows

_TEXTS, _DATABASES = (".csv", ".tsv", ".txt"), (".sqlite", ".sqlite3", ".db")
_NAMES_SHOWN = 12
_SEPARATOR_HINT = re.compile('"?sep=')


class Known(NamedTuple):
    """Words that tell a heading from a first row of data."""

    names: Collection[str]
    classes: Collection[object] = ()


@dataclass(frozen=True)
class Source:
    path: Path
    columns: dict[str, np.ndarray]
    """The first axis of each counts the rows. An array of a .npz file may have more."""
    named: bool
    """Whether the names say what the columns hold. Otherwise their order does."""
    lines: Sequence[int] = ()
    index: Sequence[str] = ()
    """A column that only numbers the rows."""

    def place(self, row: int, column: str) -> str:
        where = f"line {self.lines[row]}" if self.lines else f"row {row + 1}"
        return f"{self.path}, {where}, column {column!r}"

    def find(self, name: str) -> str:
        """A column by its name, in any case if only one fits."""
        alike = [each for each in self.columns if each.casefold() == name.casefold()]
        if name not in self.columns and len(alike) != 1:
            raise InputError(f"{self.path} has no column {name!r}; it has {listed(self.columns)}")
        return name if name in self.columns else alike[0]


def listed(names: Collection[object]) -> str:
    shown = ", ".join(repr(name) for name in [*names][:_NAMES_SHOWN])
    return shown + f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN) or "none"


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.replace(",", ".")))


def _by_name(
    where: str, names: Sequence[str], rows: Iterable[Sequence[object]]
) -> dict[str, np.ndarray]:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{where}: two columns are named {twice[0]!r}")
    return dict(zip(names, np.array([*rows], object).reshape(-1, len(names)).T, strict=True))


def _is_title(cells: list[str]) -> bool:
    return not any(cells[1:]) and not is_number(cells[0])


def _is_heading(path: Path, rows: Rows, known: Known) -> bool:
    """Names may be numbers, and labels may be words, so the rows below may have to decide."""
    (line, first), *below = rows
    numbers = [cell for cell in first if is_number(cell)]
    if not numbers or any(cell in known.names and not is_number(cell) for cell in first):
        return True
    lone = [
        cell
        for n, cell in enumerate(first)
        if cell and not (is_number(cell) or MISSING.fullmatch(cell) or cell in known.classes)
        if all(cells[n] != cell for _, cells in below)
    ]
    counting = len(numbers) > 2 and numbers == [*map(str, range(len(numbers)))]
    if counting and (lone or not first[0]):
        return True
    if counting and numbers == first:
        raise InputError(
            f"{path}, line {line}: this row may number the columns; remove it (in pandas, "
            "header=False), or write its values as 0.0, 1.0"
        )
    if lone:
        raise InputError(
            f"{path}, line {line}, column {first.index(lone[0]) + 1}: {lone[0][:60]!r} occurs only "
            "here, among numbers; if this line is a heading, name the label's column with --label"
        )
    return False


def _csv(path: Path, known: Known) -> Source:
    if not (rows := read_rows(path, _SEPARATOR_HINT)):
        raise InputError(f"{path} holds no rows")
    ((width, _),) = Counter(len(cells) for _, cells in rows).most_common(1)
    # A label may begin with #, so a line that fills every column is not taken for a comment.
    rows = [(n, row) for n, row in rows if len(row) == width or not row[0].startswith("#")]
    if width > 1:
        rows = [*dropwhile(lambda row: _is_title(row[1]), rows)] or rows
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(
                f"{path}, line {line}: {len(cells)} values, and most rows have {width}"
            )
    names, where = [str(n + 1) for n in range(width)], f"{path}, line {rows[0][0]}"
    if named := _is_heading(path, rows, known):
        (_, heading), *rows = rows
        # pandas and R write their index as a first column without a name.
        names = [
            heading[0].removeprefix("# "),
            *(a or b for a, b in zip(heading[1:], names[1:], strict=True)),
        ]
    columns = _by_name(where, names, (cells for _, cells in rows))
    return Source(path, columns, named, [line for line, _ in rows], [""] * ("" in columns))


def _npz(path: Path) -> Source:
    arrays = read_arrays(path)
    columns = arrays if isinstance(arrays, dict) else {"x": arrays}
    for name, array in columns.items():
        if not isinstance(array, np.ndarray):
            raise InputError(f"{path} holds {name!r}, which is not an array")
    return Source(path, columns, all(array.ndim == 1 for array in columns.values()))


def _sqlite(path: Path, table: str | None) -> Source:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as base:
            found = base.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
            tables = [name for (name,) in found if not name.startswith("sqlite_")]
            if table is None and len(tables) != 1:
                raise InputError(f"choose a table of {path} with --table; it has {listed(tables)}")
            if (table := tables[0] if table is None else table) not in tables:
                raise InputError(f"{path} has no table {table!r}; it has {listed(tables)}")
            query = "SELECT name, upper(type) FROM pragma_table_info(?) WHERE pk"
            keys = base.execute(query, (table,)).fetchall()
            rows = base.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
            columns = _by_name(str(path), [each[0] for each in rows.description], rows)
    except sqlite3.Error as error:
        raise InputError(f"{path} is not a readable SQLite database: {error}") from error
    index = [name for name, type in keys if type == "INTEGER" and len(keys) == 1]
    return Source(path, columns, True, index=index)


def read_source(path: Path, table: str | None, known: Known) -> Source:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if suffix in _DATABASES:
        return _sqlite(path, table)
    if suffix not in (*_TEXTS, ".npz", ".npy"):
        raise InputError(f"{path} is not a .csv, .npz or SQLite (.sqlite, .db) file")
    if table is not None:
        raise InputError(f"--table is for SQLite databases, and {path} is not one")
    try:
        return _csv(path, known) if suffix in _TEXTS else _npz(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
