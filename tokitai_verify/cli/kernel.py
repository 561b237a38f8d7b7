"""`tokitai-prove kernel`."""

from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import (
    Cluster,
    Json,
    Numerics,
    Timeout,
    Workers,
    check_destination,
    examples,
    one_of,
)
from tokitai_verify.cli.console import Facts, Progress, report
from tokitai_verify.defaults import DEFAULT_TIMEOUT


@examples(
    "kernel examples/gemm/steps.py:naive",
    "kernel examples/gemm/steps.py:naive --numerics exact --plan naive.tkplan",
)
def kernel(
    file: Annotated[str, typer.Argument(metavar="FILE.py[:name]")],
    plan: Annotated[Path | None, typer.Option(metavar="FILE.tkplan", help="Save the plan.")] = None,
    emit: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the sources.")] = None,
    target: Annotated[
        str | None,
        typer.Option(
            help="cpu, cuda or hip. By default cpu, or cuda for a GPU kernel.",
            autocompletion=one_of("cpu", "cuda", "hip"),
        ),
    ] = None,
    numerics: Numerics = "real",
    timeout: Timeout = DEFAULT_TIMEOUT,
    workers: Workers = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> int:
    """Prove a handwritten kernel or schedule against its specification, or show where it fails."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.kernel import prove_kernel
        from tokitai_verify.plan import Options
        from tokitai_verify.provers.discharge import Effort

        check_destination(plan, [".tkplan"])
        effort = Effort(timeout, progress=progress, workers=workers, cluster=cluster)
        options = Options("cpu" if target is None else target, numerics, effort=effort)
        return prove_kernel(file, options, target is None, plan, emit)

    return report(command, as_json)
