"""`tokitai-prove equiv`."""

from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import (
    Cluster,
    Json,
    Numerics,
    Program,
    Ranges,
    Timeout,
    Workers,
    check_destination,
    examples,
)
from tokitai_verify.cli.console import Facts, Progress, report
from tokitai_verify.defaults import DEFAULT_TIMEOUT


@examples(
    "equiv examples/optimiser/before.onnxtxt examples/optimiser/right.onnxtxt",
    "equiv examples/optimiser/before.onnxtxt examples/optimiser/wrong.onnxtxt  # exits 1",
)
def equiv(
    a: Program,
    b: Program,
    numerics: Numerics = "real",
    ranges: Ranges = None,
    counterexample: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="Write the input, and two subgraphs beside it."),
    ] = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    workers: Workers = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> int:
    """Prove that B is defined and equal wherever A is, or find an input at which it is not."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.equiv import destinations, facts_of, parsed_ranges
        from tokitai_verify.equivalence.verdict import decided
        from tokitai_verify.provers.discharge import Effort

        check_destination(counterexample, [".npz"])
        for path in destinations(counterexample) if counterexample else ():
            check_destination(path, [".npz", ".onnx"], [Path(a), Path(b)])
        effort = Effort(timeout, progress=progress, workers=workers, cluster=cluster)
        result = decided(a, b, numerics, parsed_ranges(ranges or ()), effort)
        return facts_of(result, counterexample)

    return report(command, as_json)
