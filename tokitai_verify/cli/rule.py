"""`tokitai-prove rule`."""

from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import Cluster, Json, Workers, examples
from tokitai_verify.cli.console import Facts, Progress, report
from tokitai_verify.defaults import RULE_TIMEOUT


@examples(
    "rule examples/rules.py:cancelled",
    "rule examples/rules.py:regrouped --domains f32  # exits 1",
)
def rule(
    file: Annotated[str, typer.Argument(metavar="FILE.py[:name]")],
    domains: Annotated[
        str | None,
        typer.Option(help="Claim the rules in just these, such as 'integers reals f32 ring'."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(help="The limit on the search for each proof, in seconds.")
    ] = RULE_TIMEOUT,
    export: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Put the open goals in a Lake repository for LeanDojo."),
    ] = None,
    proofs: Annotated[
        Path | None,
        typer.Option(metavar="DIR|FILE.json", help="Take proofs from an export, or from tactics."),
    ] = None,
    workers: Workers = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> int:
    """Prove or refute the rewrite rules in a file, in each domain."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.rule import judged_file
        from tokitai_verify.provers.discharge import Effort

        effort = Effort(timeout, progress=progress, workers=workers, cluster=cluster)
        return judged_file(file, domains, effort, export, proofs)

    return report(command, as_json)
