"""The model: a linear softmax router sends each row to 2 of 4 experts, and weighs their answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np

from tokitai_verify.errors import InputError
from tokitai_verify.frontend import library as tv
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.training import Parameter

EXPERTS, CHOSEN = 4, 2
PRESETS = {"nano": (128, 2), "tiny": (2048, 5), "full": (4096, 10)}
"""The width of an expert, and how many square layers lie between its first and its last."""
_WORTH_ROUTING = 2**22
"""Below this many products in an expert, finding its rows takes longer than computing them all."""

Nest = Mapping[str, Any]


def _linear(inputs: int, outputs: int) -> dict[str, Parameter]:
    def uniform(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return (random.random(shape, np.float32) * 2 - 1) * np.float32(inputs**-0.5)

    return {"weight": Parameter((inputs, outputs), uniform), "bias": Parameter((outputs,), uniform)}


def _layer(inputs: int, outputs: int) -> dict[str, Parameter]:
    norm = {"gain": Parameter((outputs,), 1.0), "shift": Parameter((outputs,), 0.0)}
    return _linear(inputs, outputs) | norm


def _affine(layer: Nest, x: Tensor) -> Tensor:
    return x @ layer["weight"] + layer["bias"]  # type: ignore[no-any-return]


def _expert(own: Nest, x: Tensor) -> Tensor:
    for layer in own["layers"]:
        x = tv.gelu(tv.layer_norm(_affine(layer, x), layer["gain"], layer["shift"]))
    return _affine(own["head"], x)


@dataclass(frozen=True)
class Mixture:
    widths: Sequence[int]
    """Of an expert's inputs, of each of its layers, and of its outputs."""

    @staticmethod
    def preset(name: str, inputs: int, outputs: int) -> "Mixture":
        if name not in PRESETS:
            raise InputError(f"the preset is one of {', '.join(PRESETS)}, not {name!r}")
        width, depth = PRESETS[name]
        return Mixture([inputs, *[width] * (depth + 1), outputs])

    @property
    def inputs(self) -> int:
        return self.widths[0]

    @property
    def outputs(self) -> int:
        return self.widths[-1]

    def parameters(self) -> Nest:
        *hidden, last = pairwise(self.widths)
        experts = [
            {"layers": [_layer(*sides) for sides in hidden], "head": _linear(*last)}
            for _ in range(EXPERTS)
        ]
        return {"router": _linear(self.inputs, EXPERTS), "experts": experts}

    def routes(self, rows: int) -> bool:
        """Whether each expert should compute only its own share of so many rows."""
        return rows * sum(m * n for m, n in pairwise(self.widths)) >= _WORTH_ROUTING

    def apply(self, parameters: Nest, x: Tensor, routed: bool) -> tuple[Tensor, Tensor]:
        """Each row's outputs, and the router's scores for it."""
        scores = _affine(parameters["router"], x)
        best = tv.topk(scores, CHOSEN)[1]
        chosen = (best[:, :, None] == tv.arange(EXPERTS)).any(1)
        gates = tv.softmax(tv.where(chosen, scores, -np.inf))
        total = x._lift(0).broadcast_to(x.shape[0], self.outputs)
        for n, own in enumerate(parameters["experts"]):
            gate = gates[:, n : n + 1]
            if routed:
                rows = tv.nonzero(chosen[:, n])[0]
                answers = _expert(own, tv.take(x, rows, 0)) * tv.take(gate, rows, 0)
                total = tv.index_add(total, rows, answers)
            else:
                total += _expert(own, x) * gate
        return total, scores

    def loss(self, parameters: Nest, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Cross entropy if the labels are class numbers, and else the mean squared error."""
        x, y = batch["x"], batch["y"]
        outputs, scores = self.apply(parameters, x, self.routes(cast(int, x.shape[0])))
        if y.ndim == 1:
            right = y[:, None] == tv.arange(self.outputs)
            loss = -tv.where(right, tv.log_softmax(outputs), 0).sum(1).mean()
        else:
            loss = tv.square(outputs - y).mean()
        logs = tv.log_softmax(scores)
        return {"loss": loss, "entropy": -(tv.exp(logs) * logs).sum(1).mean()}
