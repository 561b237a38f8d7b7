"""`tokitai-prove run`, `check` and `replay`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import (
    Cluster,
    Inputs,
    Json,
    Mode,
    Numerics,
    OwnTarget,
    Program,
    Threads,
    Timeout,
    Trust,
    Unproved,
    Weighing,
    Workers,
    check_destination,
    examples,
)
from tokitai_verify.cli.console import Facts, Progress, ledger_facts, report
from tokitai_verify.defaults import DEFAULT_TIMEOUT
from tokitai_verify.errors import InputError


@examples("run examples/optimiser/before.onnxtxt --input x=examples/arrays/a.csv --output y.npz")
def run(
    program: Program,
    inputs: Inputs = None,
    output: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Where to write.")] = None,
    trust: Trust = None,
    target: OwnTarget = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    unproved: Unproved = False,
    workers: Workers = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> int:
    """Prove a program, then run it on arrays from files."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.programs import planned, ran
        from tokitai_verify.provers.discharge import Effort

        check_destination(output, [".npz"])
        start = time.perf_counter()
        effort = Effort(timeout, progress=progress, workers=workers, cluster=cluster)
        plan = planned(program, target, (numerics, threads, mode), weights, effort, unproved, trust)
        return ran(plan, inputs or (), output, start)

    return report(command, as_json)


@examples(
    "check examples/programs.py:layer",
    "check examples/optimiser/before.onnxtxt --target cuda --emit sources",
    slow=True,
)
def check(
    program: Program,
    plan: Annotated[Path | None, typer.Option(metavar="FILE.tkplan", help="Save the plan.")] = None,
    emit: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the sources.")] = None,
    sign: Annotated[
        Path | None, typer.Option(metavar="KEY", help="Sign the saved plan with this Ed25519 key.")
    ] = None,
    target: OwnTarget = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    unproved: Unproved = False,
    workers: Workers = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> int:
    """Prove a program without running it."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.cli.work.programs import kept, planned
        from tokitai_verify.provers.discharge import Effort
        from tokitai_verify.signatures import signing_key

        check_destination(plan, [".tkplan"])
        if sign and not plan:
            raise InputError("--sign needs --plan, the file to sign")
        if sign:
            signing_key(sign)  # a bad key is reported before the proofs, and not after
        effort = Effort(timeout, progress=progress, workers=workers, cluster=cluster)
        found = planned(program, target, (numerics, threads, mode), weights, effort, unproved)
        return kept(found, plan, emit, sign)

    return report(command, as_json)


@examples("check examples/optimiser/before.onnxtxt --plan model.tkplan", "replay model.tkplan")
def replay(
    plan: Annotated[Path, typer.Argument(metavar="FILE.tkplan")],
    timeout: Timeout = DEFAULT_TIMEOUT,
    workers: Workers = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> int:
    """Prove a saved plan again, with nothing taken from the cache."""

    def command(progress: Progress) -> Facts:
        from tokitai_verify.compiling import reopened
        from tokitai_verify.plan import Options
        from tokitai_verify.provers.discharge import Effort

        effort = Effort(timeout, afresh=True, progress=progress, workers=workers, cluster=cluster)
        ledger = reopened(plan, Options(effort=effort), as_saved=True).ledger
        return ledger_facts(ledger) | {"status": 0 if ledger.entries else 3}

    return report(command, as_json)
