"""`tokitai-prove ops`."""

from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import Json, examples
from tokitai_verify.cli.console import report


@examples("ops", "ops examples.ntt --load examples/custom/ntt.py")
def ops(
    name: Annotated[str | None, typer.Argument(help="Show just this op.")] = None,
    load: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.py", help="Run a file that defines ops.")
    ] = None,
    as_json: Json = False,
) -> int:
    """List the ops, with those of the plug-ins."""
    from tokitai_verify.cli.work.ops import listing

    return report(lambda progress: listing(name, load or ()), as_json)
