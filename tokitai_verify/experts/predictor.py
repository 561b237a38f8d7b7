"""What a checkpoint says of its model, and that model as a function of rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import f32
from tokitai_verify.carried import Carried
from tokitai_verify.compiling import built, proved
from tokitai_verify.errors import InputError
from tokitai_verify.experts.data import Schema
from tokitai_verify.experts.model import Mixture
from tokitai_verify.frontend.library import softmax
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import program
from tokitai_verify.plan import Options
from tokitai_verify.training import SGD, Checkpoint, System
from tokitai_verify.training.checkpoint import load_checkpoint
from tokitai_verify.training.learners import Learner
from tokitai_verify.training.paths import mapped, name_of

FORMAT = 1
_USUAL_ROWS, _MOST_ROWS = 64, 1024


@dataclass(frozen=True)
class Scaling:
    """It gives each column mean 0 and variance 1 over the training rows."""

    mean: Sequence[float]
    deviation: Sequence[float]

    @staticmethod
    def of(values: np.ndarray) -> "Scaling":
        deviation = np.where(values.min(0) < values.max(0), values.std(0, np.float64), 1)
        return Scaling(values.mean(0, np.float64).tolist(), deviation.tolist())

    @cached_property
    def _arrays(self) -> np.ndarray:
        return np.array([self.mean, self.deviation], np.float64)

    def applied(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray((values - self._arrays[0]) / self._arrays[1], np.float32)

    def undone(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(values * self._arrays[1] + self._arrays[0], np.float32)


@dataclass(frozen=True)
class Card:
    """All but the weights that it takes to use a model. It is a checkpoint's metadata."""

    mixture: Mixture
    schema: Schema
    inputs: Scaling
    outputs: Scaling | None
    """For regression."""
    run: dict[str, Any]
    """The settings and the data's digest, which a run must share in order to resume this one."""

    def system(self, learner: Learner) -> System:
        return System("experts", self.mixture.parameters(), learner)

    @property
    def metadata(self) -> dict[str, Any]:
        return {"experts": FORMAT, **asdict(self)}


def read_model(path: Path) -> tuple[Card, Checkpoint]:
    found = (checkpoint := load_checkpoint(path)).metadata
    if not isinstance(found, dict) or "experts" not in found:
        raise InputError(f"{path} was not written by tokitai-prove train")
    if found["experts"] != FORMAT:
        raise InputError(f"{path} is a model of format {found['experts']!r:.20}, not {FORMAT}")
    try:
        scalings = Scaling(**found["inputs"]), found["outputs"] and Scaling(**found["outputs"])
        mixture, schema = Mixture(**found["mixture"]), Schema(**found["schema"])
        return Card(mixture, schema, *scalings, found["run"]), checkpoint
    except (LookupError, TypeError) as error:
        raise InputError(f"{path} describes its model wrongly: {error!r:.200}") from None


class Predictor:
    """One proved plan for any number of rows. Any threads may call it at once."""

    def __init__(self, card: Card, weights: Any, options: Options) -> None:
        self.card, mixture, arrays = card, card.mixture, dict[str, np.ndarray]()

        def forward(x: Tensor) -> Tensor:
            def given(path: Any, array: np.ndarray) -> Tensor:
                arrays[name_of(path)] = array
                return x._builder.input(name_of(path), f32[array.shape])

            outputs = mixture.apply(mapped(weights, given), x, mixture.routes(_USUAL_ROWS))[0]
            return outputs if card.outputs else softmax(outputs)

        self.plan = built(proved(program(forward, x=f32["rows", mixture.inputs]), options))
        self._carried = Carried(self.plan, arrays)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Each row's probability of each class, or its values."""
        card = self.card
        if x.shape[1] != (inputs := card.mixture.inputs):
            advice = "; --ignore leaves a column out" * (x.shape[1] > inputs)
            raise InputError(f"the model takes {inputs} numbers a row, not {x.shape[1]}{advice}")
        parts = (card.inputs.applied(x[n : n + _MOST_ROWS]) for n in range(0, len(x), _MOST_ROWS))
        found = np.concatenate([self._carried.run({"x": part})["output"] for part in parts])
        found = card.outputs.undone(found) if card.outputs else found
        if len(lost := np.argwhere(~np.isfinite(found))):
            raise InputError(f"the model overflows on row {lost[0, 0] + 1}")
        return found

    def answers(self, outputs: np.ndarray) -> dict[str, Any]:
        if (classes := self.card.schema.classes) is None:
            return {"values": outputs.tolist()}
        labels = [classes[n] for n in outputs.argmax(1)]
        return {"labels": labels, "probabilities": outputs.tolist(), "classes": classes}

    def score(self, outputs: np.ndarray, y: np.ndarray) -> dict[str, float]:
        if self.card.schema.classes:
            return {"accuracy": float((outputs.argmax(1) == y).mean())}
        if y.shape != outputs.shape:
            raise InputError(
                f"the model gives {outputs.shape[1]} values, and a row has {y.shape[1]}"
            )
        return {"rmse": float(np.sqrt(np.square(outputs - y, dtype=np.float64).mean()))}


def load_predictor(path: Path, options: Options) -> Predictor:
    """The learner's state is let go before the plan is made."""
    card, checkpoint = read_model(path)
    weights = card.system(SGD(0)).weights(checkpoint)
    del checkpoint
    return Predictor(card, weights, options)
