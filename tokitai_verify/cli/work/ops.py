"""The table of ops."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from tokitai_verify import contracts
from tokitai_verify.cli.console import Facts
from tokitai_verify.frontend.programs import defined_in, file_and_name

_COLUMNS = ("name", "kind", "arity", "locality", "rules", "attributes", "laws")


def _cell(value: object) -> str:
    return (
        ",".join(value) or "-"
        if isinstance(value, tuple)
        else str("any" if value is None else value)
    )


def listing(name: str | None, files: Sequence[Path]) -> Facts:
    """Nothing is proved of them here, so the verdict is `unknown`."""
    for file in files:
        defined_in(file_and_name(file)[0])
    with warnings.catch_warnings(action="ignore"):
        broken = [*contracts.ops.broken.values()]
    found = [contracts.ops[name]] if name else contracts.ops.values()
    rows = [{column: getattr(each, column) for column in _COLUMNS} for each in found]
    cells = [_COLUMNS, *([*map(_cell, row.values())] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    facts = {"verdict": "error" if broken else "unknown", "ops": rows, "broken": broken}
    return facts | {"said": "\n".join([*lines, *broken]), "status": 2 if broken else 0}
