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
Program = Annotated[
    str, typer.Argument(help="A .onnx, .onnxtxt or .tkplan file, or file.py[:name].")
]
Numerics = Annotated[str, typer.Option(help="real (rounding may differ) or exact (bit for bit).")]
Mode = Annotated[str, typer.Option(help="fast, audited, checked, reference or research.")]
Weighing = Annotated[
    str, typer.Option(help="How the planner weighs costs: balanced, strict or permissive.")
]
Unproved = Annotated[
    bool, typer.Option("--allow-unproved", help="Take opaque ops, which are tested at best.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", metavar="NAME=FILE", help="A .npy, .npz, .safetensors, .csv or .mtx file."
    ),
]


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
