"""The mixture of experts and its step, in eager PyTorch."""

from collections.abc import Callable, Sequence
from itertools import cycle, pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

EXPERTS, CHOSEN = 4, 2


def expert(widths: Sequence[int]) -> nn.Sequential:
    *hidden, last = pairwise(widths)
    layers = (nn.Sequential(nn.Linear(m, n), nn.LayerNorm(n), nn.GELU()) for m, n in hidden)
    return nn.Sequential(*layers, nn.Linear(*last))


class Mixture(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.router, self.outputs = nn.Linear(widths[0], EXPERTS), widths[-1]
        self.experts = nn.ModuleList(expert(widths) for _ in range(EXPERTS))

    def forward(self, x: torch.Tensor, routed: bool) -> tuple[torch.Tensor, torch.Tensor]:
        scores = self.router(x)
        best, chosen = scores.topk(CHOSEN)
        gates = best.softmax(-1)
        if not routed:
            gates = torch.zeros_like(scores).scatter(1, chosen, gates)
            answers = torch.stack([own(x) for own in self.experts], 1)
            return (answers * gates[:, :, None]).sum(1), scores
        total = x.new_zeros(len(x), self.outputs)
        for n, own in enumerate(self.experts):
            rows, ranks = torch.where(chosen == n)
            total.index_add_(0, rows, own(x[rows]) * gates[rows, ranks, None])
        return total, scores

    @torch.no_grad()
    def take(self, weights: Any) -> None:
        """From the parameters of Tokitai's trainer."""

        def copy(module: nn.Module, weight: np.ndarray, bias: np.ndarray) -> None:
            module.weight.copy_(torch.from_numpy(weight.T))
            module.bias.copy_(torch.from_numpy(bias))

        copy(self.router, **weights["router"])
        for (*layers, head), given in zip(self.experts, weights["experts"], strict=True):
            copy(head, **given["head"])
            for (linear, norm, _), own in zip(layers, given["layers"], strict=True):
                copy(linear, own["weight"], own["bias"])
                copy(norm, own["gain"], own["shift"])


def stepper(
    model: Mixture, data: dict[str, np.ndarray], batch_size: int, rate: float, **options: Any
) -> Callable[[bool], dict[str, float]]:
    """Each call learns from the next rows, routed or dense."""
    optimiser = torch.optim.AdamW(model.parameters(), rate, **options)
    parts = (torch.from_numpy(data[name]).split(batch_size) for name in "xy")
    batches = cycle(zip(*parts, strict=True))

    def step(routed: bool) -> dict[str, float]:
        x, y = next(batches)
        outputs, scores = model(x, routed)
        loss = functional.cross_entropy(outputs, y)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        logs = scores.detach().log_softmax(-1)
        return {"loss": loss.item(), "entropy": -(logs.exp() * logs).sum(1).mean().item()}

    return step
