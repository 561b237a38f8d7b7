"""A plan: running it, and saving it."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from importlib import import_module
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tokitai_verify import modes, unproved
from tokitai_verify.admission import Admitted, Explain, admit
from tokitai_verify.algebra.arrays import array_digest
from tokitai_verify.algebra.domains import NUMERICS, TensorType
from tokitai_verify.algebra.layers import Digits
from tokitai_verify.checker.derivation import Derivation
from tokitai_verify.checker.proposal import Proposal, Rewrite
from tokitai_verify.diagnosis import explained
from tokitai_verify.errors import InputError, ToolchainError
from tokitai_verify.graph.custom import Opaque
from tokitai_verify.graph.graph import Model, Node
from tokitai_verify.graph.precision import LayeredMatMul, padic_domain
from tokitai_verify.kernel.collectives import FLUSHING, ROUNDING, SLACK
from tokitai_verify.kernel.devices import DEVICES
from tokitai_verify.kernel.text import kernel_text
from tokitai_verify.ledger import Ledger
from tokitai_verify.listing import sources_of
from tokitai_verify.planfile import write_plan
from tokitai_verify.producers import strata
from tokitai_verify.producers.choices import DEFAULT, Policy
from tokitai_verify.provers.discharge import Effort, cores
from tokitai_verify.reference.evaluate import cross_check, reference
from tokitai_verify.runtime.executable import Call, Executable
from tokitai_verify.runtime.gpu.device import any_gpu, open_gpu
from tokitai_verify.runtime.gpu.executable import GpuExecutable
from tokitai_verify.runtime.guards import Adopt, Guards
from tokitai_verify.runtime.strata import driver, in_parts
from tokitai_verify.runtime.tasks import Driver
from tokitai_verify.signatures import KeyFile, signing_key
from tokitai_verify.source import isa
from tokitai_verify.storage import cache_root, write_files

if TYPE_CHECKING:
    from tokitai_verify.producers.explaining import Planning
    from tokitai_verify.producers.explanation import Explanation

TARGETS = ("cpu", *DEVICES, "auto", "reference")
MAX_THREADS = 1024
_REMEMBERED_SHAPES = 256
ALL_ON_CPU = "everything runs on the CPU"

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Options:
    target: str = "cpu"
    numerics: str = "real"
    threads: int | None = None
    mode: str = "fast"
    effort: Effort = field(default_factory=Effort)
    policy: Policy = DEFAULT
    rules: tuple[Any, ...] = ()
    """A user's, to be applied before the planner's own."""
    allow_unproved: bool = False

    def __post_init__(self) -> None:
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


def _rule_evidence() -> Any:
    """Only a transformed program needs it."""
    return import_module("tokitai_verify.rule_evidence")


class Plan:
    """A proved program. It serves every size that the program admits, from any thread."""

    def __init__(
        self,
        model: Model,
        proposal: Proposal | None,
        options: Options,
        signer: str | None = None,
        explain: Explain = explained,
        first: tuple[Rewrite, ...] = (),
    ) -> None:
        self._first = first
        self._model, self._proposal, self._options = model, proposal, options
        self._signer, self._adopt = signer, cast(Adopt | None, None)
        self._guards, self._threads = Guards(model.graph), int(options.threads or cores())
        self._admitted: Admitted | None = None
        self._ledger = Ledger(model.graph.digest, options.numerics, (), ())
        self._audits = modes.includes(options.mode, "audited")
        if proposal and model.graph.uses and not proposal.proofs:
            proofs = _rule_evidence().proofs_for(model, options.effort)
            self._proposal = proposal = replace(proposal, proofs=proofs)
        if proposal:
            self._admitted = admit(
                model,
                proposal,
                options.numerics,
                options.effort,
                signer,
                explain,
                options.allow_unproved,
            )
            audit = self._audits
            self._ledger = modes.with_statements(self._admitted) if audit else self._admitted.ledger
            self._check_target(self._admitted.derivation)
            weak = [*unproved.evidence(self._admitted, options.numerics)]
            if unshown := self._admitted.derivation.unshown:
                weak += _rule_evidence().tested(model, unshown)
            if weak and self._admitted.derivation.device:
                raise InputError(f"only what is proved runs on a GPU, and {weak[0].claim}")
            self._ledger = replace(self._ledger, entries=(*self._ledger.entries, *weak))
        self._prepared = lru_cache(_REMEMBERED_SHAPES)(self._prepare)
        self._probed: set[tuple[int, ...]] = set()

    def _check_target(self, derivation: Derivation) -> None:
        """A saved plan's target is its file's word, like all the rest."""
        target = self._options.target
        if target in DEVICES:
            fits = all(kernel.device == target for kernel in derivation.kernels)
        else:
            fits = all(map(derivation.runs_on_cpu, derivation.variants))
        if not fits or (target == "cpu" and derivation.device):
            raise InputError(f"the plan was edited: its kernels are not for the target {target}")

    def _fell_back(self, reason: str) -> None:
        if reason not in self._ledger.fallbacks:
            self._ledger.fallbacks.append(reason)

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

    def _repr_html_(self) -> str:
        graphs = [("the program", self._model.graph)]
        if self._admitted:
            graphs.append(("after rewriting and fusion", self._admitted.derivation.graph))
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        facts = {name: [f"{k}: {v}" for k, v in side.items()] for name, side in sides.items()}
        facts |= {
            "sizes": [size._range for size in graphs[0][1].sizes],
            "target": [self._options.target],
        }
        return self._ledger._card(facts, *graphs)

    def _of_opaque(self, node: Node) -> Driver:
        return unproved.driver(node, self._options.numerics, self._options.mode)

    def _in_strata(self, node: Node) -> Driver:
        op = node.op
        assert self._admitted and self._proposal and isinstance(op, LayeredMatMul)
        domain = padic_domain(op, self._admitted.derivation.graph.types[node.name])
        digits, weights = Digits(domain.digits, op.shifts), self._options.policy.weights
        propose = partial(strata.propose, domain, digits, isa.ISAS[self._proposal.isa], weights)
        return driver(op, domain, propose, lambda *args, threads: self._times(*args, threads))

    @cached_property
    def _times(self) -> Callable[..., np.ndarray]:
        assert self._executable and self._admitted
        return in_parts(self._executable, self._admitted.parts())

    @cached_property
    def _executable(self) -> Executable | None:
        if not (self._admitted and self._proposal):
            return None
        target, vectors = self._options.target, isa.ISAS[self._proposal.isa]
        nodes = self._admitted.derivation.graph.nodes
        by_name = {"opaque": self._of_opaque, "strata": self._in_strata}
        drivers = {node.name: by_name[node.op.driver](node) for node in nodes if node.op.driver}
        if target != "cpu":
            self._options.effort.progress("compiling", 0, 0)
            try:
                name = self._admitted.derivation.device if target == "auto" else target
                gpu = open_gpu(name) if name else any_gpu()
                if not name and self._admitted.derivation.kernels:
                    raise ToolchainError("the plan was made where there was no GPU")
                on_gpu = GpuExecutable(self._admitted, vectors, gpu, self._fell_back, drivers)
                self._adopt = on_gpu.adopted
                return on_gpu
            except ToolchainError as error:
                if target != "auto":
                    raise
                self._fell_back(f"{ALL_ON_CPU}: {error}")
        executable = Executable(self._admitted, vectors, self._options.effort.progress, drivers)
        _ = executable.functions
        return executable

    def _prepare(self, *shapes: tuple[int, ...]) -> tuple[dict[str, int], Call]:
        sizes = self._guards.sizes(shapes)
        if self._executable is None:
            return sizes, partial(reference, self._model, sizes=sizes)
        return sizes, self._executable.at_sizes(sizes, self._threads)

    def run(self, inputs: Mapping[str, Any]) -> Arrays:
        """From each input's name and array to each output's name and a fresh array."""
        _ = self._executable
        arrays = self._guards.arrays(inputs, self._adopt)
        sizes, call = self._prepared(*[array.shape for array in arrays.values()])
        return self._run_audited(arrays, sizes, call) if self._audits else call(arrays)

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """`run`, with the inputs in order or by name. A single output is returned as it is."""
        labels = [*self._guards.types]
        given = dict(zip(labels, arrays, strict=False))
        if len(arrays) > len(labels) or not given.keys().isdisjoint(named):
            raise InputError(f"the plan takes each of {', '.join(labels) or 'no inputs'} once")
        results = self.run(given | named)
        return results if len(results) > 1 else next(iter(results.values()))

    def _run_audited(self, arrays: Arrays, given: dict[str, int], call: Call) -> Arrays:
        graph, mode, start = self._model.graph, self._options.mode, time.perf_counter()
        returned = call(arrays, found=(sizes := dict[str, int]()))
        seconds = time.perf_counter() - start
        arrays, results = ({k: np.asarray(x) for k, x in d.items()} for d in (arrays, returned))
        record: dict[str, Any] = {
            "seconds": seconds,
            "sizes": {size.name: sizes[size.var.name] for size in graph.sizes},
            "inputs": {label: array_digest(array) for label, array in arrays.items()},
            "outputs": {label: array_digest(array) for label, array in results.items()},
        }
        if modes.includes(mode, "checked"):
            record["invariants"] = modes.check_invariants(graph, sizes, results)
            record["invariants"] += modes.check_users_invariants(
                self._model, arrays, given, results
            )
        if modes.includes(mode, "reference") and self._admitted:
            self._options.effort.progress("cross-checking", 0, 0)
            found = self._ledger.degradations
            slack, flushes = SLACK if ROUNDING in found else 1, FLUSHING in found
            compare = partial(cross_check, self._model, slack=slack, flushes=flushes)
            agreement = compare(arrays, sizes, results, self._options.numerics)
            if not agreement.bitwise and (key := tuple(given.values())) not in self._probed:
                whole, own = modes.small_integer_inputs(graph, given), dict[str, int]()
                # Guards on elements may refuse inputs that the caller never gave.
                with suppress(InputError):
                    compare(whole, own, call(self._guards.arrays(whole), found=own), "real")
                self._probed.add(key)
            record["cross_check"] = {
                "level": "tested",
                "summary": str(agreement),
                **vars(agreement),
            }
        self._ledger.runs.append(record)
        return returned

    def _planning(self) -> "Planning":
        from tokitai_verify.producers.explaining import Planning

        if not (self._admitted and self._proposal):
            raise InputError("a plan for the reference has no choices or kernels to explain")
        graph, options = self._model.graph, self._options
        given = options.numerics, options.target, options.policy, self._first
        return Planning(graph, *given, self._proposal, self._admitted.derivation)

    def explain(
        self, sizes: Mapping[str, int] | None = None, *, full: bool = False
    ) -> "Explanation":
        """Each form of the program, what was chosen for calls of these sizes, and what was not."""
        from tokitai_verify.producers.explaining import facts_of
        from tokitai_verify.producers.explanation import Explanation

        asked = {} if sizes is None else sizes
        return Explanation(facts_of(self._planning(), asked, self._threads), full)

    def save(self, path: str | os.PathLike[str], *, sign: KeyFile | None = None) -> None:
        """Write a `.tkplan`, which `load_plan` checks and proves again, unless it trusts `sign`."""
        graphs = (self._model.graph, *(use.graph for use in self._model.graph.uses))
        for node in (node for each in graphs for node in each.nodes if isinstance(node.op, Opaque)):
            place = node.span or "a transform's rule"
            raise InputError(f"{place}: a plan with {node.op} cannot be saved, for that is code")
        for claim in self._ledger.unproved:
            raise InputError(f"only a plan that is proved can be saved, and this one is {claim}")
        if sign is not None and (self._signer or not self._admitted):
            raise InputError("only a plan that the provers have accepted here can be signed")
        key = None if sign is None else signing_key(sign)
        ledger = self._admitted.ledger if self._admitted else replace(self._ledger, runs=[])
        target, sources = self._options.target, self._sources()
        write_plan(Path(path), self._model, target, self._proposal, ledger, sources, key)

    def _sources(self) -> dict[str, str]:
        if not (self._admitted and self._proposal):
            return {}
        return sources_of(self._admitted, isa.ISAS[self._proposal.isa], self._options.target)

    def _emit(self, folder: Path) -> None:
        files = {"ledger.json": self._ledger.to_json()}
        if self._admitted:
            derivation = self._admitted.derivation
            kernels = "\n".join(map(kernel_text, derivation.kernels))
            files |= self._sources() | {"plan.txt": f"{derivation.graph}\n\n{kernels}"}
            if self._options.mode == "research":
                files |= modes.exported_proofs(self._admitted)
        write_files(folder, files)

    def _research(self) -> None:
        domains = {type.domain for type in self._model.graph.types.values()}
        laws, before = sum(map(modes.check_laws, domains)), len(self._ledger.runs)
        refusals = []
        for inputs in modes.corpus(self._model.graph):
            try:
                self.run(inputs)
            except InputError as error:
                refusals.append(error)
        if len(self._ledger.runs) == before:
            raise InputError(f"the guards refuse the whole seeded corpus: {refusals[0]}")
        folder = cache_root() / "research" / f"{self._ledger.program[:16]}-{self._ledger.numerics}"
        self._emit(folder)
        found = {"corpus": len(self._ledger.runs) - before, "laws": laws, "exported": str(folder)}
        self._ledger.runs.append({"research": {"level": "tested", **found}})
