"""`tokitai-prove checkpoint`."""

from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import check_destination, examples
from tokitai_verify.cli.console import Facts, Progress, report
from tokitai_verify.errors import InputError


@examples(
    "train examples/arrays/rings.csv --label ring --steps 200",
    "checkpoint rings.tkp1 --verify --export weights.safetensors",
    slow=True,
)
def checkpoint(
    file: Annotated[Path, typer.Argument(help="A TKP1 checkpoint, ours or foreign.")],
    export: Annotated[
        Path | None, typer.Option(metavar="OUT.safetensors", help="Write its weights.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--everything", help="Export its m, v and grad too.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Read it all, for its checksum.")
    ] = False,
    foreign: Annotated[bool, typer.Option("--foreign", help="Take its config as text.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="It always prints JSON.")] = True,
) -> int:
    """Summarise a checkpoint as JSON, and export it as safetensors."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.training.inspection import inspected

        check_destination(export, [".safetensors"], [file])
        if everything and not export:
            raise InputError("--everything needs --export, the file to write")
        return {"verdict": "unknown"} | inspected(file, foreign, verify, export, everything)

    return report(command, as_json)
