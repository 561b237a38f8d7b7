"""What the declarations of commands share: arguments, completions and examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from tokitai_verify.errors import InputError

Command = Callable[..., int]
_Declared = TypeVar("_Declared", bound=Command)


@dataclass(frozen=True)
class Examples:
    """Command lines that work in a clone, in order. A comment gives any status but 0."""

    lines: tuple[str, ...]
    slow: bool
    """Only the thorough tests run them."""

    def __str__(self) -> str:
        # Typer leaves the lines of a paragraph alone if it starts with a backspace.
        return "\n  tokitai-prove ".join(["\b\nExamples, in a clone:", *self.lines])


EXAMPLES: dict[Command, Examples] = {}


def examples(*lines: str, slow: bool = False) -> Callable[[_Declared], _Declared]:
    def noted(command: _Declared) -> _Declared:
        EXAMPLES[command] = Examples(lines, slow)
        return command

    return noted


def one_of(*words: str) -> Callable[[], Sequence[str]]:
    """What a shell offers. The library judges the value, as it does for a call from Python."""
    return lambda: words


_TARGETS = "cpu, cuda, hip, auto (a GPU if there is one), or reference (plain NumPy)."
_targets = one_of("cpu", "cuda", "hip", "auto", "reference")
Target = Annotated[str, typer.Option(help=_TARGETS, autocompletion=_targets)]
OwnTarget = Annotated[
    str | None,
    typer.Option(
        help=f"{_TARGETS} By default cpu, or a saved plan's own.", autocompletion=_targets
    ),
]
Threads = Annotated[
    int | None, typer.Option(help="The most threads to use. By default, all cores.")
]
Timeout = Annotated[float, typer.Option(help="The limit on each z3 query, in seconds.")]
Workers = Annotated[
    int | None, typer.Option(help="The most provers to run at once. By default, one for each core.")
]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers prove and are trusted."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Program = Annotated[
    str, typer.Argument(help="A .onnx, .onnxtxt or .tkplan file, or file.py[:name].")
]
Numerics = Annotated[
    str,
    typer.Option(
        help="real (rounding may differ) or exact (bit for bit).",
        autocompletion=one_of("real", "exact"),
    ),
]
Mode = Annotated[
    str,
    typer.Option(
        help="fast, audited, checked, reference or research.",
        autocompletion=one_of("fast", "audited", "checked", "reference", "research"),
    ),
]
Weighing = Annotated[
    str,
    typer.Option(
        help="How the planner weighs costs: balanced, strict or permissive.",
        autocompletion=one_of("balanced", "strict", "permissive"),
    ),
]
Unproved = Annotated[
    bool, typer.Option("--allow-unproved", help="Take opaque ops, which are tested at best.")
]
Ranges = Annotated[
    list[str] | None,
    typer.Option("--range", metavar="NAME=LOW:HIGH", help="What an input holds; or NAME=finite."),
]
Trust = Annotated[
    Path | None,
    typer.Option(metavar="PUBKEY", help="Take this key's signature in place of the provers."),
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
