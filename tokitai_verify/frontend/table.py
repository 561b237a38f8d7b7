"""CSV files of numbers."""

import csv
import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.numerals import NUMBER, as_domain, number
from tokitai_verify.room import check_length

_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_SPREADSHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
_COMMENT = re.compile(rf"sep=|(?!{_SPREADSHEET_ERROR})#")
MISSING = re.compile(rf"{_SPREADSHEET_ERROR}|na|n/a|null|none", re.I)
_QUOTED = re.compile(r'"[^"]*"')
Rows = list[tuple[int, list[str]]]


def read_rows(path: Path, comment: re.Pattern[str] = _COMMENT) -> Rows:
    """The rows that are not blank, each with its line number."""
    check_length(path)
    try:
        lines = path.read_text(encoding="utf-8-sig").replace("\N{MINUS SIGN}", "-").split("\n")
        lines = [line.replace(" + ", "+") if "O(" in line else line for line in lines]
        lines = ["" if comment.match(line) else line for line in lines]
        ending = "".join([line.strip() for line in lines if line.strip()][-3:])
        delimiter = next((mark for mark in "\t;," if mark in _QUOTED.sub("", ending)), " ")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error
    filled = [(line, cells) for line, cells in rows if any(cells)]
    if all(len(cells) == 1 for _, cells in filled):
        # In a single column, a blank line between two numbers is how a missing value is saved.
        for (line, (above,)), (below, _) in pairwise(filled):
            if below > line + 1 and NUMBER.fullmatch(above):
                raise InputError(f"{path}, line {line + 1}: a value is missing; write nan for it")
    rows = filled
    while rows and not any(cells[-1] for _, cells in rows):
        rows = [(line, cells[:-1]) for line, cells in rows]
    return rows


def _is_heading(cells: list[str]) -> bool:
    """Words alone. A row with one mistyped number in it must be reported, not skipped."""
    words = [cell for cell in cells if cell]
    return all(
        re.match(r"(?!O\()\W*[^\W\d]", w) and not NUMBER.fullmatch(w) and not MISSING.fullmatch(w)
        for w in words
    )


def _numbers_its_columns(rows: Rows) -> bool:
    """A first row of 0, 1, 2, ... that follows an empty cell, or stands over fractions alone."""
    if len(rows) < 2:
        return False
    first = rows[0][1]
    labels = first if first[0] else first[1:]
    fractions = all("." in cell for _, cells in rows[1:] for cell in cells)
    return labels == [*map(str, range(len(labels)))] and (
        not first[0] or (fractions and len(first) > 1)
    )


def decimal_commas(path: Path, rows: Rows) -> Rows:
    commas = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    points = any("." in cell for _, cells in rows for cell in cells)
    if commas and (points or all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        raise InputError(
            f"{path}, line {commas[0][0]}: the comma in {commas[0][1]!r} may mark decimals or "
            "thousands; write numbers with a decimal point and no grouping"
        )
    return [
        (line, [cell.replace(",", ".") if cell.count(",") == 1 else cell for cell in cells])
        for line, cells in rows
    ]


def read_table(path: Path, domain: Domain) -> np.ndarray:
    """A matrix. Headings are skipped."""
    rows = read_rows(path)
    if _numbers_its_columns(rows):
        raise InputError(
            f"{path}, line {rows[0][0]}: this row may number the columns; "
            "remove it (in pandas, header=False, index=False), or write its values as 0.0, 1.0"
        )
    while rows and _is_heading(rows[0][1]):
        (line, heading), *rows = rows
        if not heading[0] and rows and rows[0][1][0]:
            raise InputError(
                f"{path}, line {line}: the first column has no name, so it may be an index; "
                "remove it or name it"
            )
    if not rows:
        raise InputError(f"{path} holds no numbers")
    values, width = [], len(rows[0][1])
    for line, cells in decimal_commas(path, rows):
        if len(cells) != width:
            raise InputError(
                f"{path}, line {line}: {len(cells)} values, and the first row has {width}"
            )
        for column, cell in enumerate(cells, 1):
            try:
                values.append(number(cell, domain))
            except ValueError as error:
                raise InputError(
                    f"{path}, line {line}, column {column}: {cell[:60]!r} {error}"
                ) from None
    return as_domain(np.array(values, object).reshape(len(rows), width), domain, str(path))
