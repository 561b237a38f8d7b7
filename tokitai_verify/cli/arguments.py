"""The arguments that commands in several files share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.errors import InputError

_TARGETS = "cpu, cuda, hip, auto (a GPU if there is one), or reference (plain NumPy)."
Target = Annotated[str, typer.Option(help=_TARGETS)]
OwnTarget = Annotated[
    str | None, typer.Option(help=f"{_TARGETS} By default cpu, or a saved plan's own.")
]
Threads = Annotated[
    int | None, typer.Option(help="The most threads to use. By default, all cores.")
]
Timeout = Annotated[float, typer.Option(help="The limit on each z3 query, in seconds.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def check_destination(
    path: Path | None, suffixes: Sequence[str], sources: Sequence[Path] = ()
) -> None:
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: the name must end in {' or '.join(suffixes)}")
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise InputError(f"{path} is an input; writing the outputs there would lose it")
