"""`tokitai-prove kernel`."""

from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import Json, Numerics, Timeout, check_destination
from tokitai_verify.cli.console import Facts, Progress, ledger_facts, report
from tokitai_verify.compiling import proved
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.programs import defined_in, file_and_name
from tokitai_verify.handwritten.language import Handwritten
from tokitai_verify.plan import Options
from tokitai_verify.provers.discharge import DEFAULT_TIMEOUT, Effort


def prove_kernel(
    file: str, options: Options, keep_target: bool, plan: Path | None, emit: Path | None
) -> Facts:
    path, name = file_and_name(Path(file))
    if path.suffix.lower() != ".py":
        raise InputError(f"{path} is not a Python file: give file.py[:name]")
    kernels = {key: x for key, x in defined_in(path).items() if isinstance(x, Handwritten)}
    if not kernels:
        raise InputError(f"{path} defines no kernel and no schedule")
    if name not in kernels and (name or len(kernels) > 1):
        raise InputError(
            f"name one of the kernels in {path}, as {path.name}:NAME: {', '.join(kernels)}"
        )
    found = proved(kernels[name or next(iter(kernels))], options, keep_target=keep_target)
    if emit:
        found._emit(emit)
    if plan:
        found.save(plan)
    files = ", ".join(str(each) for each in (plan, emit) if each)
    return ledger_facts(found.ledger) | {"written": files or None}


def kernel(
    file: Annotated[str, typer.Argument(metavar="FILE.py[:name]")],
    plan: Annotated[Path | None, typer.Option(metavar="FILE.tkplan", help="Save the plan.")] = None,
    emit: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the sources.")] = None,
    target: Annotated[
        str | None, typer.Option(help="cpu, cuda or hip. By default cpu, or cuda for a GPU kernel.")
    ] = None,
    numerics: Numerics = "real",
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Prove a handwritten kernel or schedule against its specification, or show where it fails."""

    def command(progress: Progress) -> Facts:
        check_destination(plan, [".tkplan"])
        effort = Effort(timeout, progress=progress)
        options = Options("cpu" if target is None else target, numerics, effort=effort)
        return prove_kernel(file, options, target is None, plan, emit)

    return report(command, as_json)
