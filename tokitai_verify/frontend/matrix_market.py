"""Matrix Market files. SciPy's reader is no use here, for it stops at 64 bits."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import Semiring
from tokitai_verify.algebra.types import is_float
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.numerals import as_domain, number
from tokitai_verify.graph.sparse import MAX_AXIS
from tokitai_verify.room import check_length

MAX_ENTRIES = 2**27
_MIRRORS = {"general": 0, "symmetric": 1, "skew-symmetric": -1}

Entries = tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, int]]
"""Rows, columns, values and the shape."""


def _counts(words: list[str], count: int) -> list[int]:
    if len(words) != count or not all(w.isascii() and w.isdigit() and len(w) < 19 for w in words):
        raise ValueError(f"expected {count} whole numbers, not {' '.join(words)[:60]!r}")
    return [*map(int, words)]


def _places(rows: int, columns: int, mirror: int) -> Iterator[tuple[int, int]]:
    """The entries that an array lists: down the columns, and only once if they are mirrored."""
    for j in range(columns):
        yield from ((i, j) for i in range(j + (mirror < 0) if mirror else 0, rows))


def read_matrix_market(path: Path, domain: Domain) -> np.ndarray:
    rows, columns, values, shape = entries_in(path, domain, dense=True)
    zero = np.array([domain.zero if isinstance(domain, Semiring) else 0], object)
    matrix = np.full(shape, as_domain(zero, domain, str(path)), values.dtype)
    matrix[rows, columns] = values
    return matrix


def entries_in(path: Path, domain: Domain, *, dense: bool = False) -> Entries:
    """With `dense`, a matrix whose array would be too large is refused."""
    check_length(path)
    try:
        banner, *lines = path.read_text(encoding="utf-8-sig").strip().split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text") from error
    match banner.lower().split():
        case [
            "%%matrixmarket",
            "matrix",
            "array" | "coordinate" as layout,
            "integer" | "real" | "pattern" as field,
            symmetry,
        ] if symmetry in _MIRRORS:
            mirror, sparse = _MIRRORS[symmetry], layout == "coordinate"
        case _:
            raise InputError(
                f"{path} must begin as `%%MatrixMarket matrix coordinate integer general` does, "
                "with integer, real or pattern entries"
            )
    body = [
        (n, words)
        for n, text in enumerate(lines, 2)
        if (words := text.split()) and words[0][0] != "%"
    ]
    line, sizes = body[0] if body else (2, [])
    try:
        rows, columns, *listed = _counts(sizes, 2 + sparse)
        if (dense or not sparse) and max(rows * columns, rows, columns) > MAX_ENTRIES:
            raise ValueError(f"{rows} by {columns} is past the limit of 2^27 entries")
        if max(rows, columns) > MAX_AXIS:
            raise ValueError(f"{rows} by {columns} is past the limit of 2^27 rows or columns")
        if mirror and rows != columns:
            raise ValueError(f"a {symmetry} matrix must be square")
        expected = (
            listed[0] if sparse else rows * (rows + mirror) // 2 if mirror else rows * columns
        )
        if len(body) - 1 != expected:
            raise ValueError(f"it promises {expected} entries, and {len(body) - 1} follow")
        found, places = dict[tuple[int, int], Any](), _places(rows, columns, mirror)
        for line, words in body[1:]:  # noqa: B007 (the message names the line)
            i, j = (n - 1 for n in _counts(words[:2], 2)) if sparse else next(places)
            if not (0 <= i < rows and 0 <= j < columns) or (mirror < 0 and i == j):
                raise ValueError(f"the matrix has no entry ({i + 1}, {j + 1})")
            if (i, j) in found:
                raise ValueError(f"entry ({i + 1}, {j + 1}) is given twice")
            text = " ".join(words[2 * sparse :]) or "1" * (field == "pattern")
            try:
                found[i, j] = value = number(text, domain)
                if mirror:
                    found[j, i] = value if mirror > 0 else -value
            except (ValueError, TypeError) as error:
                raise ValueError(f"{text[:60]!r} {error}") from None
    except ValueError as error:
        raise InputError(f"{path}, line {line}: {error}") from None
    down, across = np.array([*found], np.int64).reshape(-1, 2).T
    values = as_domain(np.array([*found.values()], object), domain, str(path))
    return down, across, values, (rows, columns)


def matrix_market_text(matrix: np.ndarray) -> str:
    field = "real" if is_float(matrix.dtype) else "integer"
    head = [f"%%MatrixMarket matrix array {field} general", "{} {}".format(*matrix.shape)]
    return "\n".join([*head, *map(str, matrix.T.ravel().tolist())]) + "\n"
