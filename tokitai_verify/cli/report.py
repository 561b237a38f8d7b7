"""`tokitai-prove report`."""

from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli import console
from tokitai_verify.cli.arguments import (
    Cluster,
    Json,
    Numerics,
    OwnTarget,
    Ranges,
    Timeout,
    Trust,
    Unproved,
    Weighing,
    Workers,
    check_destination,
    examples,
)
from tokitai_verify.defaults import DEFAULT_TIMEOUT
from tokitai_verify.errors import InputError

_OPTIONS = {
    "a plan": ("--target", "--numerics", "--weights", "--trust", "--allow-unproved"),
    "an equivalence": ("--numerics", "--range"),
    "the gate's report": (),
}


@examples(
    "report examples/digits/digits.onnx -o digits.html",
    "report examples/optimiser/before.onnxtxt examples/optimiser/wrong.onnxtxt -o wrong.html"
    "  # exits 1",
)
def report(
    a: Annotated[
        str, typer.Argument(help="A program, a .tkplan, a kernel's file, or the gate's .json file.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PAGE.html", help="Where to write.")
    ],
    b: Annotated[
        str | None, typer.Argument(help="A second program, to prove equivalent to the first.")
    ] = None,
    target: OwnTarget = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    ranges: Ranges = None,
    trust: Trust = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    workers: Workers = None,
    cluster: Cluster = None,
    unproved: Unproved = False,
    as_json: Json = False,
) -> int:
    """Write one HTML page for a plan, an equivalence or a run of the gate, whatever the verdict."""

    def command(progress: console.Progress) -> console.Facts:
        from tokitai_verify.cli.work import report as work
        from tokitai_verify.provers.discharge import Effort

        check_destination(output, [".html", ".htm"])
        of_gate = b is None and a.lower().endswith(".json")
        subject = "the gate's report" if of_gate else "a plan" if b is None else "an equivalence"
        given = {
            "--target": target,
            "--numerics": numerics != "real",
            "--weights": weights != "balanced",
            "--range": ranges,
            "--trust": trust,
            "--allow-unproved": unproved,
        }
        for option in (name for name in given if given[name] and name not in _OPTIONS[subject]):
            raise InputError(f"{option} does not apply to {subject}")
        if of_gate:
            return work.of_gate(Path(a), output)
        effort = Effort(timeout, progress=progress, workers=workers, cluster=cluster)
        if b is not None:
            return work.of_equivalence((a, b), output, numerics, ranges or (), effort)
        return work.of_plan(a, output, target, numerics, weights, effort, unproved, trust)

    return console.report(command, as_json)
