"""`tokitai-prove gate`, `claims` and `measure`."""

from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import Cluster, Json, Workers, examples
from tokitai_verify.cli.console import Facts, Progress, report

Project = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.toml", help="By default claims.toml or obligations/claims.toml, from here."
    ),
]
Reports = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The gate's reports. By default .gate, in the project."),
]


@examples("gate --project examples/gated", slow=True)
def gate(
    project: Project = None,
    full: Annotated[
        bool, typer.Option("--full", help="Add the long checks, and cvc5's opinion of z3's proofs.")
    ] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="Run just this; it may be repeated.")
    ] = None,
    out: Reports = None,
    workers: Workers = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> int:
    """Check a project's proofs, rules, kernels, models and claims, from an empty cache."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.gate import gated
        from tokitai_verify.provers.discharge import Effort

        effort = Effort(progress=progress, workers=workers, cluster=cluster)
        return gated(project, out, effort, full, only or ())

    return report(command, as_json)


@examples("claims --project examples/gated", slow=True)
def claims(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[CLAIM]...", help="By default, all.")
    ] = None,
    project: Project = None,
    out: Reports = None,
    as_json: Json = False,
) -> int:
    """Show each of a project's claims as established or not, with its evidence and its limits."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.gate import claimed
        from tokitai_verify.provers.discharge import Effort

        return claimed(project, out, Effort(progress=progress), names or ())

    return report(command, as_json)


@examples("measure race --project examples/gated", slow=True)
def measure(
    names: Annotated[list[str] | None, typer.Argument(metavar="[MEASUREMENT]...")] = None,
    stale: Annotated[
        bool, typer.Option("--stale", help="Only those that are not current.")
    ] = False,
    project: Project = None,
    as_json: Json = False,
) -> int:
    """Run a project's benchmarks, and tie each result to the code that it measured."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.gate import measured

        return measured(project, names or (), stale)

    return report(command, as_json)
