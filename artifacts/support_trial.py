"""How far each op gets in one domain on one target: it is traced, proved, compiled and run."""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from support_cases import CASES, DOMAINS, Case, seeded_inputs, types_of

import tokitai_verify as tv
from tokitai_verify.compiling import built, proved
from tokitai_verify.frontend.tracer import called, labelled, model_from
from tokitai_verify.kernel.collectives import FLUSHING, ROUNDING, SLACK
from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.plan import Options
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.reference.evaluate import cross_check
from tokitai_verify.runtime import toolchain
from tokitai_verify.runtime.gpu import cuda, hip
from tokitai_verify.runtime.gpu.device import open_gpu
from tokitai_verify.runtime.guards import Guards
from tokitai_verify.source import isa
from tokitai_verify.source.gpu_printer import print_gpu

NUMERICS = "real"
CUDA_ARCHITECTURE = "sm_80"
_COMPILERS: dict[str, Callable[[str], bytes]] = {
    "cuda": lambda text: cuda.compiled(text, CUDA_ARCHITECTURE),
    "hip": hip.compiled,
}


@dataclass(frozen=True)
class Outcome:
    reached: str
    """`refused`, or the last success of `nothing`, `traced`, `proved`, `compiled` and `run`."""
    reason: str = ""
    """Why it was refused, or why the next step failed."""

    @property
    def is_fault(self) -> bool:
        return bool(self.reason) and self.reached != "refused"


@dataclass(frozen=True)
class Target:
    """What this machine has for one. `None` is a thing that it lacks."""

    name: str
    compiler: str | None
    hardware: str | None


def target_here(name: str) -> Target:
    if name == "cpu":
        return Target(name, toolchain.version(toolchain.compiler()), isa.chosen().name)
    compiler = hardware = None
    with suppress(tv.ToolchainError):
        _COMPILERS[name]("")
        compiler = (
            f"nvcc for {CUDA_ARCHITECTURE}" if name == "cuda" else f"hipcc for {hip.ARCHITECTURE}"
        )
        hardware = open_gpu(name).driver.name
    return Target(name, compiler, hardware)


def _said(error: Exception) -> str:
    """Its first line, without the places in this script or the paths of this machine."""
    line = re.sub(r"\w+\.py:\d+: |/\S+/", "", str(error).strip().partition("\n")[0])
    return line if isinstance(error, tv.TokitaiError) else f"{type(error).__name__}: {line}"


def _in_general(reason: str, domain: tv.Domain) -> str:
    """So that the domains which are refused for one reason share its line in the record."""
    return re.sub(rf"(?<![\w.]){re.escape(str(domain))}(?!\w)", "this domain", reason, count=1)


def _together(cases: Mapping[str, Case], domain: tv.Domain) -> tv.Program:
    """One program with each case's results, since a compiler takes long to start."""

    def body(inputs: dict[str, tv.Tensor]) -> dict[str, tv.Tensor]:
        outputs = {}
        for name, case in cases.items():
            results = called(case, {each: inputs[each] for each in types_of(case, domain)})
            outputs |= {f"{name} {label}": value for label, value in labelled(results).items()}
        return outputs

    types = {name: type for case in cases.values() for name, type in types_of(case, domain).items()}
    return tv.Program(body, model_from(body, types))


def _compare(name: str, case: Case, domain: tv.Domain, plan: tv.Plan, results: dict) -> None:
    """With the reference of the op's own program, so that each op must have elements compared."""
    model = tv.program(case, **types_of(case, domain))._model
    guards, given = Guards(model.graph), seeded_inputs(domain)
    inputs = guards.arrays({label: given[label] for label in guards.types})
    sizes = guards.sizes([array.shape for array in inputs.values()])
    own = {label: np.asarray(results[f"{name} {label}"]) for label, _ in model.graph.outputs}
    found = plan.ledger.degradations
    slack, flushes = SLACK if ROUNDING in found else 1, FLUSHING in found
    if not cross_check(model, inputs, sizes, own, NUMERICS, slack=slack, flushes=flushes).compared:
        raise tv.UnprovedError("no element could be compared with the reference")


def _tried(
    cases: Mapping[str, Case], domain: tv.Domain, target: Target, effort: Effort
) -> dict[str, Outcome]:
    """A program that fails is halved, until the ops at fault stand alone."""
    reached = "traced"
    try:
        plan = proved(_together(cases, domain), Options(target.name, NUMERICS, effort=effort))
        reached = "proved"
        if target.compiler and target.hardware:
            built(plan)
            reached, given = "compiled", seeded_inputs(domain)
            results = plan.run({label: given[label] for label in plan.inputs})
            for name, case in cases.items():
                _compare(name, case, domain, plan, results)
            reached = "run"
        elif target.compiler:
            kernels = plan._admitted.derivation.kernels
            _COMPILERS[target.name](print_gpu(kernels, DEVICES[target.name]).text)
            reached = "compiled"
    except Exception as error:
        print(f"{len(cases)} ops in {domain} on {target.name}: {_said(error)}", file=sys.stderr)
        if len(names := list(cases)) == 1:
            refused = reached == "traced" and isinstance(error, tv.InputError)
            return {names[0]: Outcome("refused" if refused else reached, _said(error))}
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        first, second = (
            _tried({n: cases[n] for n in half}, domain, target, effort) for half in halves
        )
        if not any(outcome.reason for outcome in (first | second).values()):
            return dict.fromkeys(cases, Outcome(reached, f"only in one program: {_said(error)}"))
        return first | second
    return dict.fromkeys(cases, Outcome(reached))


def outcomes(job: tuple[tuple[str, ...], str, Target], effort: Effort) -> dict[str, Outcome]:
    """Of these ops, in the domain of this name."""
    ops, domain, target = job[0], DOMAINS[job[1]], job[2]
    found, admitted = {}, {}
    for name in ops:
        try:
            tv.program(case := CASES[name], **types_of(case, domain))
            admitted[name] = case
        except tv.InputError as error:
            found[name] = Outcome("refused", _in_general(_said(error), domain))
        except Exception as error:
            found[name] = Outcome("nothing", _said(error))
    return found | (_tried(admitted, domain, target, effort) if admitted else {})
