"""A run of training: its steps, and saving and resuming it."""

import copy
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import array_digest
from tokitai_verify.carried import Carried
from tokitai_verify.compiling import compile
from tokitai_verify.errors import InputError, TokitaiError, ToolchainError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.ledger import Ledger
from tokitai_verify.room import installed
from tokitai_verify.runtime.memory import address, block
from tokitai_verify.storage import code_digest
from tokitai_verify.training import coverage
from tokitai_verify.training.checkpoint import Source, checkpoint_of, opened, save_checkpoint
from tokitai_verify.training.config import SLOT_VECTORS
from tokitai_verify.training.continuation import cells_in, complete, plain_differences
from tokitai_verify.training.paths import Path, name_of, path_of
from tokitai_verify.training.progress import Batches, Progress, progress_in
from tokitai_verify.training.schema import ARRAYS, Cell, slot_cell
from tokitai_verify.training.step import METRIC, RATE, Loss, forward_digest, label, traced
from tokitai_verify.training.system import System

_CODE, _LOSS = "identities.code", "identities.loss"


def _require_memory(system: System) -> None:
    needed, there = system.memory["total"], installed()
    if needed > there:
        raise InputError(
            f"the system {system.name!r} needs {needed} bytes, and this machine has {there}"
        )


def _allocated(system: System) -> dict[str, np.ndarray]:
    """Each starts on a cache line, which meets any alignment that a parameter may ask for."""
    return {
        str(cell): np.ndarray(
            shape, kind.dtype, block(math.prod(shape) * kind.dtype.itemsize).bytes
        )
        for cell, (kind, shape) in system._schema.cells.items()
    }


def _borrowed(system: System) -> dict[Path, np.ndarray]:
    """The lenders' own memory, which is why it must already be as the kernels read it."""
    found = {}
    for path, parameter in system._of("borrowed").items():
        array = parameter._fitted(parameter.initial, what := f"the borrowed {name_of(path)}")
        if address(array) != address(parameter.initial):
            raise InputError(f"{what} would have to be copied; use np.ascontiguousarray")
        if address(array) % parameter.alignment:
            raise InputError(f"{what} is not aligned to {parameter.alignment} bytes")
        found[path] = array
    return found


class Trainer:
    """Trains a system on data. The whole of a step is one proved plan.

    `loss(parameters, batch)` is traced once. It returns a scalar; or a dict with that under
    `"loss"`, metrics under other names, and the next value of each component state under its path.
    The other options are those of `tv.compile`.
    """

    def __init__(
        self,
        system: System,
        loss: Loss,
        data: Mapping[str, Any],
        *,
        batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        **options: Any,
    ) -> None:
        if not isinstance(system, System) or not callable(loss):
            raise InputError("a trainer takes a System, a loss function and the data")
        _require_memory(system)
        self.system, self._batches = system, Batches(data, batch_size, shuffle)
        self._progress, self._whole = Progress(whole(seed, "seed")), True
        self._borrowed = _borrowed(system)
        self._fixed = {label("borrowed", path): array for path, array in self._borrowed.items()}
        self._each_step, self._each_call = system._of("step"), system._of("invocation")
        self._labels = {name: label("batch", (name,)) for name in self._batches.types}
        self.plan = plan = compile(traced(system, loss, self._batches.types), **options)
        self._identities = {
            "system": system.name,
            "schema": system._schema.to_json(),
            "learner": system.learner._identity,
            "update_plan": system.update_plan.digest,
            "loss": forward_digest(plan._model.graph),
            "code": code_digest("."),
            "data": self._batches.identity,
        } | ({"patterns": system._patterns} if system._patterns else {})
        self._carried = Carried(plan, _allocated(system))
        self._evidence = coverage.evidence(
            system._schema,
            [*map(str, system.update_plan.steps)],
            [name for name in plan.outputs if not name.startswith(METRIC)],
            [*map(str, cells_in(self._continuation()))],
            plan._options.effort if plan.ledger.entries else None,
        )
        self._set({})
        arrays = self._arrays
        for path, parameter in system._of(*ARRAYS).items():
            generator = partial(self._progress.generator, "initial", name_of(path))
            arrays[Cell(parameter._kind, path)][...] = parameter._drawn(generator, name_of(path))

    @property
    def _arrays(self) -> dict[Cell, np.ndarray]:
        """The state itself, which the plan updates where it lies."""
        state = self._carried.state
        return {cell: state[str(cell)] for cell in self.system._schema.cells}

    @property
    def ledger(self) -> Ledger:
        """The plan's, with the evidence for the update plan."""
        return replace(self.plan.ledger, entries=self.plan.ledger.entries + self._evidence)

    @property
    def steps(self) -> int:
        return self._progress.steps

    @property
    def parameters(self) -> Any:
        """The persistent ones, in the nested structure: copies, but for those that are borrowed."""
        self._require_whole()
        arrays, kept = self._arrays, self.system._of(*ARRAYS).items()
        copies = {path: x._array(arrays[Cell(x._kind, path)].copy()) for path, x in kept}
        return self.system.arranged(self._borrowed | copies)

    @property
    def continuation(self) -> dict[str, dict[Any, Any]]:
        """A copy of all that the run needs in order to go on."""
        return copy.deepcopy(self._continuation())

    def _require_whole(self) -> None:
        if not self._whole:
            raise InputError("the state was interrupted as it changed; resume from a checkpoint")

    def _settings(self) -> dict[str, dict[Any, Any]]:
        """What a checkpoint must agree with. A lender may have changed an array since."""
        borrowed = {name_of(path): array_digest(array) for path, array in self._borrowed.items()}
        schedule = {"settings": asdict(self.system.learner._schedule)}
        return {"schedule": schedule, "identities": self._identities | {"borrowed": borrowed}}

    def _continuation(self) -> dict[str, dict[Any, Any]]:
        self._require_whole()
        found: dict[str, dict[Any, Any]] = {name: {} for name in ARRAYS}
        for cell, array in self._arrays.items():
            found[cell.category][cell.key] = array
        found |= self._progress.categories()
        return found | {name: found.get(name, {}) | x for name, x in self._settings().items()}

    def _transient(self, given: Mapping[Any, Any]) -> dict[str, np.ndarray]:
        """The parameters that do not outlast this step."""
        if not isinstance(given, Mapping):
            raise InputError(f"a step is given a dict by path, not a {type(given).__name__}")
        found, values = {}, {self.system._homes.get(path_of(key)): x for key, x in given.items()}
        if values.keys() != self._each_call.keys() or len(values) < len(given):
            wanted = ", ".join(map(str, self._each_call)) or "nothing"
            raise InputError(f"each step must be given {wanted}, and this one has {[*given]}")
        for path, parameter in self._each_call.items():
            found[label("invocation", path)] = parameter._fitted(values[path], name_of(path))
        for path, parameter in self._each_step.items():
            name, now = name_of(path), self._progress
            generator = partial(now.generator, "step", now.draws, name)
            found[label("step", path)] = parameter._drawn(generator, name)
        return found

    def step(self, given: Mapping[Any, Any] | None = None) -> dict[str, Any]:
        """Learn from the next batch, and return the loss and the metrics from before the update.

        `given` has a value, by its path, for each parameter whose lifetime is an invocation.
        """
        self._require_whole()
        batch, after = self._batches.next(self._progress)
        inputs = {self._labels[name]: array for name, array in batch.items()} | self._fixed
        inputs[RATE] = np.array(self.system.learner._schedule(self._progress.position))
        if given is not None or self._each_call or self._each_step:
            inputs |= self._transient({} if given is None else given)
        self._whole = False
        try:
            results = self._carried.run(inputs)
        except TokitaiError as error:
            # The guards come before any write, but any launch may find the machine wanting.
            self._whole = not isinstance(error, ToolchainError)
            raise
        self._progress, self._whole = after, True
        return {k.removeprefix(METRIC): x if x.ndim else x.item() for k, x in results.items()}

    def save(self, path: str | os.PathLike[str], *, metadata: Any = None) -> None:
        """Write the continuation as a checkpoint. `metadata` is any JSON of the caller's."""
        save_checkpoint(path, checkpoint_of(self._continuation(), metadata))

    def _set(self, arrays: Mapping[Cell, Any], progress: Progress | None = None) -> None:
        """What is not given starts from zero."""
        self._whole = False
        for cell, array in self._arrays.items():
            array[...] = arrays.get(cell, 0)
        self._progress, self._whole = progress or Progress(self._progress.seed), True

    def resume(self, source: Source | Mapping[str, Any]) -> None:
        """Go on from a checkpoint or a continuation of this very run, as if it had not stopped."""
        saved = source if isinstance(source, Mapping) else opened(source).continuation
        if saved is None:
            raise InputError("a foreign checkpoint has no continuation; use it as a warm start")
        arrays, progress, ours = complete(saved)[1], progress_in(saved), self._settings()
        schedule = {"settings": saved["schedule"].get("settings")}
        found = [
            *plain_differences(ours, {"schedule": schedule, "identities": saved["identities"]})
        ]
        # Another release may trace the same loss to other ops.
        excused = (_CODE, _LOSS) if _CODE in found else ()
        if refused := [name for name in found if name not in excused]:
            raise InputError(
                f"the checkpoint is of another run, for it differs in {', '.join(refused)}; to "
                "take its weights all the same, use it as a warm start"
            )
        whole(progress.row, "data_cursor.row", 0, self._batches.rows - 1)
        if _LOSS in found:
            warnings.warn(
                "another release wrote the checkpoint, and its loss was traced otherwise; if the "
                "loss is the same, the run goes on, but its bits may differ from an unbroken run's",
                stacklevel=2,
            )
        self._set(arrays, progress)

    def warm_start(self, source: Source, *, by: str = "name", moments: bool = True) -> bool:
        """Start afresh from the weights of any checkpoint. Returns whether its moments fit too."""
        records, schema = self.system._records(opened(source), by), self.system._schema
        learned = {path: records[path] for path in schema.parameters}
        places = dict(zip(SLOT_VECTORS, schema.slots, strict=False))
        steps = {record.step for record in learned.values()}
        fit = bool(moments and places) and (len(steps) == 1 or not schema.counters)
        fit = fit and all(
            record._vectors[kind].size == record.weight.size * (kind in places)
            for record in learned.values()
            for kind in SLOT_VECTORS
        )
        arrays: dict[Cell, Any] = {
            Cell(self.system.parameters[path]._kind, path): record.weight
            for path, record in records.items()
        }
        if fit:
            arrays |= {slot_cell(name): np.array(min(steps)) for name in schema.counters}
            for kind, slot in places.items():
                arrays |= {slot_cell(slot, path): x._vectors[kind] for path, x in learned.items()}
        self._set({cell: array.reshape(schema.cells[cell][1]) for cell, array in arrays.items()})
        return fit
