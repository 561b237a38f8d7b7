"""`tokitai-prove explain` and `tune`."""

from typing import Annotated

import typer

from tokitai_verify.cli.arguments import (
    Inputs,
    Json,
    Numerics,
    OwnTarget,
    Program,
    Threads,
    Timeout,
    Unproved,
    Weighing,
    examples,
)
from tokitai_verify.cli.console import Facts, Progress, report
from tokitai_verify.defaults import DEFAULT_TIMEOUT

Sizes = Annotated[
    list[str] | None, typer.Option("--size", metavar="NAME=NUMBER", help="A symbolic size's value.")
]


@examples("explain examples/programs.py:layer --size M=8 --size K=64 --size N=64", slow=True)
def explain(
    program: Program,
    sizes: Sizes = None,
    full: Annotated[bool, typer.Option("--full", help="Shorten nothing.")] = False,
    target: OwnTarget = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    unproved: Unproved = False,
    as_json: Json = False,
) -> int:
    """Prove a program, and show its forms, what the planner chose, and what it declined."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.planner import explained, parsed_sizes
        from tokitai_verify.cli.work.programs import planned
        from tokitai_verify.provers.discharge import Effort

        asked, settings = parsed_sizes(sizes or ()), (numerics, threads, "fast")
        effort = Effort(timeout, progress=progress)
        found = planned(program, target, settings, weights, effort, unproved)
        return explained(found, asked, full)

    return report(command, as_json)


@examples(
    "tune examples/programs.py:layer --size M=8 --size K=64 --size N=64 --budget 5", slow=True
)
def tune(
    program: Program,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="For the candidates.")] = 60,
    sizes: Sizes = None,
    inputs: Inputs = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    unproved: Unproved = False,
    as_json: Json = False,
) -> int:
    """Prove and time other kernels for a program's products, and record those that are faster."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.planner import parsed_sizes, tuned
        from tokitai_verify.plan import Options
        from tokitai_verify.producers.choices import Policy
        from tokitai_verify.producers.cost import weights_named
        from tokitai_verify.provers.discharge import Effort

        policy, effort = Policy(weights_named(weights)), Effort(timeout, progress=progress)
        options = Options("cpu", numerics, threads, "fast", effort, policy, allow_unproved=unproved)
        asked = parsed_sizes(sizes or ())
        return tuned(program, options, inputs or (), asked, budget)

    return report(command, as_json)
