"""Proving a program, and running or saving it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokitai_verify.cli.arguments import (
    check_destination,
)
from tokitai_verify.cli.console import Facts, ledger_facts
from tokitai_verify.compiling import built, proved
from tokitai_verify.frontend.array_files import read_inputs, split_argument, write_outputs
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.cost import weights_named
from tokitai_verify.provers.discharge import Effort


def planned(
    program: str,
    target: str | None,
    settings: tuple[str, int | None, str],
    weights: str,
    effort: Effort,
    unproved: bool,
    trust: Path | None = None,
) -> Plan:
    options = Options(
        "cpu" if target is None else target, *settings, effort, Policy(weights_named(weights))
    )
    options = replace(options, allow_unproved=unproved)
    return proved(program, options, keep_target=target is None, trust=trust)


def ran(plan: Plan, inputs: Sequence[str], output: Path | None, start: float) -> Facts:
    """`start` is when the proofs began."""
    files = [split_argument(argument, list(plan.inputs))[1] for argument in inputs]
    check_destination(output, [".npz"], files)
    arrays = read_inputs(inputs, plan.inputs)
    built(plan)
    seconds = {"compile": time.perf_counter() - start}
    research, start = list(plan.ledger.runs[-1:]), time.perf_counter()
    results = plan.run(arrays)
    record = plan.ledger.runs[-1] if plan.ledger.runs else {"seconds": time.perf_counter() - start}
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


def kept(found: Plan, plan: Path | None, emit: Path | None, sign: Path | None) -> Facts:
    if found._options.mode == "research":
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
