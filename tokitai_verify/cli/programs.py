"""`tokitai-prove run`, `check` and `replay`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tokitai_verify.cli.arguments import (
    Inputs,
    Json,
    Mode,
    Numerics,
    OwnTarget,
    Program,
    Threads,
    Timeout,
    Unproved,
    Weighing,
    check_destination,
)
from tokitai_verify.cli.console import Facts, Progress, ledger_facts, report
from tokitai_verify.compiling import built, proved, reopened
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.array_files import read_inputs, split_argument, write_outputs
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.cost import weights_named
from tokitai_verify.provers.discharge import DEFAULT_TIMEOUT, Effort
from tokitai_verify.signatures import signing_key


def planned(
    program: str,
    target: str | None,
    settings: tuple[str, int | None, str],
    weights: str,
    timeout: float,
    progress: Progress,
    unproved: bool,
    trust: Path | None = None,
) -> Plan:
    effort = Effort(timeout, progress=progress)
    options = Options(
        "cpu" if target is None else target, *settings, effort, Policy(weights_named(weights))
    )
    options = replace(options, allow_unproved=unproved)
    return proved(program, options, keep_target=target is None, trust=trust)


def run(
    program: Program,
    inputs: Inputs = None,
    output: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Where to write.")] = None,
    trust: Annotated[
        Path | None,
        typer.Option(metavar="PUBKEY", help="Take this key's signature in place of the provers."),
    ] = None,
    target: OwnTarget = None,
    numerics: Numerics = "real",
    weights: Weighing = "balanced",
    mode: Mode = "reference",
    threads: Threads = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    unproved: Unproved = False,
    as_json: Json = False,
) -> int:
    """Prove a program, then run it on arrays from files."""

    def command(progress: Progress) -> Facts:
        check_destination(output, [".npz"])
        start = time.perf_counter()
        plan = planned(
            program, target, (numerics, threads, mode), weights, timeout, progress, unproved, trust
        )
        files = [split_argument(argument, list(plan.inputs))[1] for argument in inputs or ()]
        check_destination(output, [".npz"], files)
        arrays = read_inputs(inputs or (), plan.inputs)
        built(plan)
        seconds = {"compile": time.perf_counter() - start}
        research, start = list(plan.ledger.runs[-1:]), time.perf_counter()
        results = plan.run(arrays)
        record = (
            plan.ledger.runs[-1] if plan.ledger.runs else {"seconds": time.perf_counter() - start}
        )
        if output:
            write_outputs(output, results)
        return (
            ledger_facts(plan.ledger)
            | dict(*research)
            | {
                "outputs": {name: f"{x.dtype}{list(x.shape)}" for name, x in results.items()},
                "cross_check": record.get("cross_check"),
                "written": output and str(output),
                "seconds": seconds | {"run": record["seconds"]},
            }
        )

    return report(command, as_json)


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
    as_json: Json = False,
) -> int:
    """Prove a program without running it."""

    def command(progress: Progress) -> Facts:
        check_destination(plan, [".tkplan"])
        if sign and not plan:
            raise InputError("--sign needs --plan, the file to sign")
        if sign:
            signing_key(sign)  # a bad key is reported before the proofs, and not after
        found = planned(
            program, target, (numerics, threads, mode), weights, timeout, progress, unproved
        )
        if mode == "research":
            built(found)
        if emit:
            found._emit(emit)
        if plan:
            found.save(plan, sign=sign)
        written = ", ".join(str(path) for path in (plan, emit) if path)
        facts = ledger_facts(found.ledger) | dict(*found.ledger.runs[-1:])
        return facts | {
            "written": written or None,
            "status": 0 if facts["verdict"] == "proved" else 3,
        }

    return report(command, as_json)


def replay(
    plan: Annotated[Path, typer.Argument(metavar="FILE.tkplan")],
    timeout: Timeout = DEFAULT_TIMEOUT,
    as_json: Json = False,
) -> int:
    """Prove a saved plan again, with nothing taken from the cache."""

    def command(progress: Progress) -> Facts:
        effort = Effort(timeout, afresh=True, progress=progress)
        ledger = reopened(plan, Options(effort=effort), as_saved=True).ledger
        return ledger_facts(ledger) | {"status": 0 if ledger.entries else 3}

    return report(command, as_json)
