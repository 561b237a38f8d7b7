"""`tokitai-prove rule`."""

from functools import partial
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import Json, examples
from tokitai_verify.cli.console import report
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
    as_json: Json = False,
) -> int:
    """Prove or refute the rewrite rules in a file, in each domain."""
    from tokitai_verify.cli.work.rule import judged_file

    return report(partial(judged_file, file, domains, timeout), as_json)
