"""The list of commands, and the entry point.

So that `--help` and completion answer at once, no module of `cli/` imports the compiler at its top.
A command imports what it needs when it runs, and a long one has its body in `cli/work/`.
"""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tokitai_verify.cli import (
    checkpoint,
    doctor,
    equiv,
    experts,
    gate,
    kernel,
    matrices,
    ops,
    planner,
    programs,
    report,
    rule,
)
from tokitai_verify.cli.arguments import EXAMPLES, Command
from tokitai_verify.cli.console import refuse
from tokitai_verify.errors import InputError

COMMANDS: tuple[Command, ...] = (
    programs.run,
    programs.check,
    planner.explain,
    planner.tune,
    kernel.kernel,
    programs.replay,
    rule.rule,
    matrices.matmul,
    matrices.solve,
    matrices.det,
    matrices.rank,
    equiv.equiv,
    report.report,
    gate.gate,
    gate.claims,
    gate.measure,
    experts.train,
    experts.infer,
    experts.serve,
    ops.ops,
    checkpoint.checkpoint,
    doctor.doctor,
)

# Typer loads pydantic, which takes longer than all the rest, for any value that is not a bool.
_UNASKED = dict.fromkeys(("help", "install_completion", "show_completion"), False)

app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"default_map": _UNASKED, "help_option_names": ["--help", "-h"]},
)
for _command in COMMANDS:
    app.command(epilog=str(EXAMPLES[_command]))(_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(metadata.version("tokitai-verify"))
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Prove tensor programs, and run what was proved.

    Exit status: 0 proved, 1 refuted, 2 bad input, 3 unknown or no prover, 4 internal error.

    Each command's --help ends with examples. The manual begins at docs/start.md.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    given = list(sys.argv[1:] if arguments is None else arguments)
    try:
        return int(app(given or ["--help"], prog_name="tokitai-prove", standalone_mode=False) or 0)
    except typer.Abort:
        return 130
    except Exception as error:
        # Typer does not export the base class of its usage errors.
        if describe := getattr(error, "format_message", None):
            command = getattr(getattr(error, "ctx", None), "command_path", "tokitai-prove")
            error = InputError(f"{describe()} (see {command} --help)")
        return refuse(error, "--json" in given)
