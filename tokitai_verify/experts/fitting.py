"""A run of `train`: the split, the memory that it needs, resuming, the steps, and the score."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import array_digest
from tokitai_verify.compiling import device_for, proved
from tokitai_verify.errors import InputError
from tokitai_verify.experts.data import Examples
from tokitai_verify.experts.model import CHOSEN, EXPERTS, Mixture
from tokitai_verify.experts.predictor import Card, Predictor, Scaling, read_model
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.ledger import Ledger
from tokitai_verify.plan import Options
from tokitai_verify.room import installed
from tokitai_verify.runtime.gpu.device import open_gpu
from tokitai_verify.storage import digest
from tokitai_verify.training import AdamW, Checkpoint, System, Trainer
from tokitai_verify.training.progress import Batches, Progress
from tokitai_verify.training.step import traced
from tokitai_verify.training.values import amount

_VALUES_OF_A_LAYER = 8
"""For each row and unit, the most that the forward and the backward pass keep."""
_RECENT_STEPS, _SECONDS_BETWEEN_LINES = 50, 1

Facts = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    """All that decides the bits of a run, but for its data. Each is an option of `train`."""

    preset: str
    batch_size: int
    rate: float
    weight_decay: float
    held_out: float
    seed: int


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM are noted, so that a step is never left half done."""
    heard, main = list[int](), threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) * main
    before = {n: signal.signal(n, lambda number, _: heard.append(number)) for n in numbers}
    try:
        yield heard
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"


class Fit:
    """Making one allocates no parameter. With `resumed`, the run goes on from that file."""

    def __init__(
        self, examples: Examples, settings: Settings, options: Options, resumed: Path | None
    ) -> None:
        assert examples.y is not None
        self.settings, self.options, self.resumed = settings, options, resumed
        x, y, schema = examples.x, examples.y, examples.schema
        run = {"data": digest(array_digest(x), array_digest(y)), **asdict(settings)}
        order = Progress(whole(settings.seed, "the seed")).generator("split").permutation(len(x))
        held = min(round(len(x) * amount(settings.held_out, "the held-out share", 1)), len(x) - 1)
        self.held, self.taught = ((x[rows], y[rows]) for rows in np.split(order, [held]))
        x, y = self.taught
        self.batch_size = min(whole(settings.batch_size, "the batch size", 1), len(x))
        mixture = Mixture.preset(settings.preset, x.shape[1], len(schema.classes or y[0]))
        self.card = Card(
            mixture, schema, Scaling.of(x), None if schema.classes else Scaling.of(y), run
        )
        self.device = device_for(options.target)

    @property
    def system(self) -> System:
        return self.card.system(AdamW(self.settings.rate, weight_decay=self.settings.weight_decay))

    @property
    def data(self) -> dict[str, np.ndarray]:
        (x, y), card = self.taught, self.card
        return {"x": card.inputs.applied(x), "y": card.outputs.applied(y) if card.outputs else y}

    @property
    def memory(self) -> dict[str, int]:
        """In bytes. The host also holds a checkpoint that it resumes, or a copy of the weights.

        A GPU holds the old state and the new one at once.
        """
        own, mixture = self.system.memory, self.card.mixture
        rows = self.batch_size * (CHOSEN if mixture.routes(self.batch_size) else EXPERTS)
        state = own["parameters"] + own["learner_state"]
        step = own["gradients"] + 4 * _VALUES_OF_A_LAYER * rows * sum(mixture.widths)
        host = state + max(state * bool(self.resumed), own["parameters"] if self.device else step)
        return {"host": host} | ({"device": 2 * state + step} if self.device else {})

    @property
    def facts(self) -> Facts:
        schema = self.card.schema
        return {
            "preset": self.settings.preset,
            "parameters": self.system.size,
            "inputs": self.card.mixture.inputs,
            "label": [*schema.labels],
            "task": "classification" if schema.classes else "regression",
            "outputs": self.card.mixture.outputs,
            "rows": {"training": len(self.taught[0]), "held_out": len(self.held[0])},
            "memory": self.memory,
        }

    def proved(self) -> Ledger:
        types = Batches(self.data, self.batch_size, True).types
        return proved(traced(self.system, self.card.mixture.loss, types), self.options).ledger

    def _require_memory(self) -> None:
        places = {"host": ("this machine", installed())}
        if self.device:
            with (gpu := open_gpu(self.device.name)).in_use():
                places["device"] = gpu.driver.name, gpu.driver.free_bytes()
        for place, (name, room) in places.items():
            if (needed := self.memory[place]) > room:
                raise InputError(
                    f"the preset {self.settings.preset} has {self.system.size:,} parameters, and "
                    f"at this batch size needs {_gib(needed)} on {name}, which has {_gib(room)}"
                )

    def _saved(self, path: Path) -> Checkpoint:
        """Its card takes the place of ours, whose scalings another machine may round otherwise."""
        card, checkpoint = read_model(path)
        for name, ours in self.card.run.items():
            theirs = card.run.get(name)
            if theirs != ours or (name == "data" and card.schema != self.card.schema):
                how = f"with --{name.replace('_', '-')} {theirs}, not {ours}"
                raise InputError(
                    f"{path} was trained {'on other data' if name == 'data' else how}; give "
                    "--fresh to replace it, or another --checkpoint"
                )
        self.card = card
        return checkpoint

    def trainer(self) -> Trainer:
        self._require_memory()
        saved, options = self.resumed and self._saved(self.resumed), self.options
        options.effort.progress("proving the step", 0, 0)
        trainer = Trainer(
            self.system,
            self.card.mixture.loss,
            self.data,
            batch_size=self.batch_size,
            seed=self.settings.seed,
            target=options.target,
            threads=options.threads,
            timeout=options.effort.timeout,
        )
        if saved:
            trainer.resume(saved)
        return trainer

    def run(
        self, trainer: Trainer, steps: int, path: Path, every: int, show: Callable[[Facts], None]
    ) -> Facts:
        """Up to `steps` in all. The loss and the entropy are the means of the recent steps."""
        recent, first = deque[tuple[float, float]](maxlen=_RECENT_STEPS), trainer.steps
        start = shown = time.perf_counter()

        def standing() -> Facts:
            loss, entropy = np.mean(recent, 0).tolist() if recent else (None, None)
            speed = (trainer.steps - first) / (time.perf_counter() - start)
            return {
                "steps": trainer.steps,
                "steps_a_second": speed,
                "loss": loss,
                "entropy": entropy,
            }

        stopped_by = None
        with _stop_requests() as heard:
            while trainer.steps < steps and not stopped_by:
                found = trainer.step()
                if not math.isfinite(loss := found["loss"]):
                    raise InputError(
                        f"the loss is {loss} at step {trainer.steps}, which was not saved; "
                        "start again with a lower --rate"
                    )
                recent.append((loss, found["entropy"]))
                stopped_by = heard[0] if heard else None
                if stopped_by or trainer.steps == steps or not trainer.steps % every:
                    trainer.save(path, metadata=self.card.metadata)
                if (now := time.perf_counter()) - shown >= _SECONDS_BETWEEN_LINES:
                    shown = now
                    show(standing())
        return standing() | {"resumed_at": first, "stopped_by": stopped_by}

    def score(self, trainer: Trainer) -> Facts | None:
        x, y = self.held
        if not len(x):
            return None
        predictor = Predictor(self.card, trainer.parameters, self.options)
        return predictor.score(predictor(x), y)
