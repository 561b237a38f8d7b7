"""Compiling, running, saving and loading plans."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify import modes
from tokitai_verify.admission import Admitted, admit
from tokitai_verify.algebra.domains import NUMERICS, TensorType
from tokitai_verify.checker.proposal import Proposal
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.programs import model_of
from tokitai_verify.graph.graph import Model, array_digest
from tokitai_verify.kernel.text import kernel_text
from tokitai_verify.ledger import Ledger
from tokitai_verify.planfile import read_plan, write_plan
from tokitai_verify.producers.planner import propose
from tokitai_verify.provers.discharge import DEFAULT_TIMEOUT, Effort, cores
from tokitai_verify.reference.evaluate import cross_check, reference
from tokitai_verify.runtime.executable import Executable
from tokitai_verify.runtime.guards import Guards
from tokitai_verify.source import isa
from tokitai_verify.source.printer import print_c
from tokitai_verify.storage import cache_root, write_files

TARGETS = ("cpu", "reference")
MAX_THREADS = 1024
_REMEMBERED_SHAPES = 256

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Options:
    target: str = "cpu"
    numerics: str = "real"
    threads: int | None = None
    mode: str = "fast"
    effort: Effort = field(default_factory=Effort)
    scale: str | None = None
    """One of `variants.SCALES`, if the calls are known to be of it. It affects speed alone."""

    def __post_init__(self) -> None:
        if self.target in ("cuda", "hip"):
            raise InputError(f"target {self.target} is not in this release; use cpu or reference")
        for name, choices in (("target", TARGETS), ("numerics", NUMERICS), ("mode", modes.MODES)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        threads: Any = self.threads
        if threads is not None and not (
            isinstance(threads, Integral) and 1 <= int(threads) <= MAX_THREADS
        ):
            raise InputError(
                f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}"
            )
        timeout: Any = self.effort.timeout
        if not (isinstance(timeout, Real) and float(timeout) > 0):
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")


class Plan:
    """A proved program. It serves every size that the program admits, from any thread."""

    def __init__(self, model: Model, proposal: Proposal | None, options: Options) -> None:
        self._model, self._proposal, self._options = model, proposal, options
        self._guards, self._threads = Guards(model.graph), int(options.threads or cores())
        self._admitted: Admitted | None = None
        self._ledger = Ledger(model.graph.digest, options.numerics, (), ())
        self._audits = modes.includes(options.mode, "audited")
        if proposal:
            self._admitted = admit(model, proposal, options.numerics, options.effort)
            audit = self._audits
            self._ledger = modes.with_statements(self._admitted) if audit else self._admitted.ledger
        self._prepared = lru_cache(_REMEMBERED_SHAPES)(self._prepare)
        self._probed: set[tuple[int, ...]] = set()

    @property
    def ledger(self) -> Ledger:
        return self._ledger

    @property
    def inputs(self) -> dict[str, TensorType]:
        return dict(self._guards.types)

    @property
    def outputs(self) -> dict[str, TensorType]:
        graph = self._model.graph
        return {label: graph.types[name] for label, name in graph.outputs}

    def __repr__(self) -> str:
        sides = (
            ", ".join(f"{k}: {v}" for k, v in side.items()) for side in (self.inputs, self.outputs)
        )
        return "Plan({} -> {})".format(*sides)

    @cached_property
    def _executable(self) -> Executable | None:
        if not (self._admitted and self._proposal):
            return None
        self._options.effort.progress("compiling", 0, 0)
        return Executable(self._admitted, isa.ISAS[self._proposal.isa])

    def _prepare(
        self, *shapes: tuple[int, ...]
    ) -> tuple[dict[str, int], Callable[[Arrays], Arrays]]:
        sizes = self._guards.sizes(shapes)
        if self._executable is None:
            return sizes, partial(reference, self._model, sizes=sizes)
        return sizes, self._executable.at_sizes(sizes, self._threads)

    def run(self, inputs: Mapping[str, Any]) -> Arrays:
        """From each input's name and array to each output's name and a fresh array."""
        arrays = self._guards.arrays(inputs)
        sizes, call = self._prepared(*[array.shape for array in arrays.values()])
        return self._run_audited(arrays, sizes, call) if self._audits else call(arrays)

    def _run_audited(
        self, arrays: Arrays, sizes: dict[str, int], call: Callable[[Arrays], Arrays]
    ) -> Arrays:
        graph, mode, start = self._model.graph, self._options.mode, time.perf_counter()
        results = call(arrays)
        record: dict[str, Any] = {
            "seconds": time.perf_counter() - start,
            "sizes": {size.name: sizes[size.var.name] for size in graph.sizes},
            "inputs": {label: array_digest(array) for label, array in arrays.items()},
            "outputs": {label: array_digest(array) for label, array in results.items()},
        }
        if modes.includes(mode, "checked"):
            record["invariants"] = modes.check_invariants(graph, sizes, results)
        if modes.includes(mode, "reference") and self._admitted:
            self._options.effort.progress("cross-checking", 0, 0)
            agreement = cross_check(self._model, arrays, sizes, results, self._options.numerics)
            if not agreement.bitwise and (key := tuple(sizes.values())) not in self._probed:
                whole = modes.small_integer_inputs(graph, sizes)
                cross_check(self._model, whole, sizes, call(self._guards.arrays(whole)), "real")
                self._probed.add(key)
            record["cross_check"] = {
                "level": "tested",
                "summary": str(agreement),
                **vars(agreement),
            }
        self._ledger.runs.append(record)
        return results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.tkplan`, which `load_plan` checks and proves again."""
        ledger = self._admitted.ledger if self._admitted else replace(self._ledger, runs=[])
        write_plan(Path(path), self._model, self._proposal, ledger, self._source())

    def _source(self) -> str:
        if not (self._admitted and self._proposal):
            return ""
        return print_c(self._admitted.derivation.kernels, isa.ISAS[self._proposal.isa]).text

    def _emit(self, folder: Path) -> None:
        files = {"ledger.json": self._ledger.to_json()}
        if self._admitted:
            derivation = self._admitted.derivation
            kernels = "\n".join(map(kernel_text, derivation.kernels))
            files |= {"kernels.c": self._source(), "plan.txt": f"{derivation.graph}\n\n{kernels}"}
            if self._options.mode == "research":
                files |= modes.exported_proofs(self._admitted)
        write_files(folder, files)

    def _research(self) -> None:
        domains = {type.domain for type in self._model.graph.types.values()}
        laws, before = sum(map(modes.check_laws, domains)), len(self._ledger.runs)
        for inputs in modes.corpus(self._model.graph):
            self.run(inputs)
        folder = cache_root() / "research" / f"{self._ledger.program[:16]}-{self._ledger.numerics}"
        self._emit(folder)
        found = {"corpus": len(self._ledger.runs) - before, "laws": laws, "exported": str(folder)}
        self._ledger.runs.append({"research": {"level": "tested", **found}})


def _proposal(model: Model, options: Options) -> Proposal | None:
    options.effort.progress("planning", 0, 0)
    if options.target != "cpu":
        return None
    return propose(model.graph, options.numerics, isa.chosen(), options.scale)


def is_saved_plan(program: Any) -> bool:
    return isinstance(program, str | os.PathLike) and Path(program).suffix.lower() == ".tkplan"


def reopened(path: Path, options: Options, *, as_saved: bool = False) -> Plan:
    """Prove what the file holds. Then plan afresh, if it does not suit the options or the CPU."""
    saved = read_plan(path)
    stored = replace(
        options, target="cpu" if saved.proposal else "reference", numerics=saved.numerics
    )
    plan = Plan(saved.model, saved.proposal, stored)
    saved.check_copies(plan._source(), plan.ledger)
    # A plan that is exact is also right over the reals, so reopening never weakens a claim.
    numerics = "exact" if "exact" in (saved.numerics, options.numerics) else "real"
    wanted = replace(options, numerics=numerics)
    fits = saved.proposal is None or saved.proposal.isa == isa.chosen().name
    if as_saved or (wanted == stored and fits):
        return plan
    return Plan(saved.model, _proposal(saved.model, wanted), wanted)


def proved(program: Any, options: Options) -> Plan:
    """A plan that is admitted, and not yet built."""
    if is_saved_plan(program):
        return reopened(Path(program), options)
    model = model_of(program)
    return Plan(model, _proposal(model, options), options)


def built(plan: Plan) -> Plan:
    _ = plan._executable
    if plan._options.mode == "research":
        plan._research()
    return plan


def compile(
    program: Any,
    *,
    target: str = "cpu",
    numerics: str = "real",
    threads: int | None = None,
    mode: str = "fast",
    timeout: float = DEFAULT_TIMEOUT,
) -> Plan:
    """Optimise, prove and build a `@tv.program`, an `onnx.ModelProto` or a program's file."""
    return built(proved(program, Options(target, numerics, threads, mode, Effort(timeout))))


def load_plan(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    mode: str = "fast",
    timeout: float = DEFAULT_TIMEOUT,
) -> Plan:
    """Open a saved plan. Its obligations are derived and discharged again, and its C is printed."""
    options = Options(threads=threads, mode=mode, effort=Effort(timeout))
    return built(reopened(Path(path), options))
