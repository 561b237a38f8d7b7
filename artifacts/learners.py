"""100 steps of each learner beside PyTorch's. Writes `artifacts/learners.json`.

`make learners` runs it. With `--sample` it also stores PyTorch's trajectories for the tests.
"""

from itertools import islice
from pathlib import Path

import numpy as np
import results

import tokitai_verify as tv
from tokitai_verify.training import SGD, AdamW, Momentum, Parameter, Schedule, System, Trainer

STEPS, BATCH, TOLERANCE = 100, 8, 1e-4
SAMPLE = Path(__file__).parent.parent / "tests/data/pytorch-trajectories.npz"
WEIGHTS = ("inner", "bias", "outer")

CASES = {
    "sgd": (SGD(0.05), "SGD", {"lr": 0.05}),
    "sgd, weight decay, warm-up, linear": (
        SGD(Schedule(0.05, warmup=10, decay="linear", steps=80, final=0.01), weight_decay=0.1),
        "SGD",
        {"lr": 0.05, "weight_decay": 0.1},
    ),
    "momentum": (Momentum(0.02), "SGD", {"lr": 0.02, "momentum": 0.9}),
    "nesterov, weight decay, exponential": (
        Momentum(
            Schedule(0.02, decay="exponential", steps=100, final=0.002),
            momentum=0.8,
            nesterov=True,
            weight_decay=0.05,
        ),
        "SGD",
        {"lr": 0.02, "momentum": 0.8, "nesterov": True, "weight_decay": 0.05},
    ),
    "adamw": (AdamW(0.01), "AdamW", {"lr": 0.01}),
    "adamw, other settings, cosine": (
        AdamW(
            Schedule(0.02, decay="cosine", steps=100, final=0.001),
            betas=(0.8, 0.95),
            eps=1e-2,
            weight_decay=0.2,
        ),
        "AdamW",
        {"lr": 0.02, "betas": (0.8, 0.95), "eps": 1e-2, "weight_decay": 0.2},
    ),
}
"""Our learner, and PyTorch's with its settings."""


def problem() -> dict[str, np.ndarray]:
    shapes = {"x": (32, 5), "y": (32, 3), "inner": (5, 6), "bias": (6,), "outer": (6, 3)}
    generator = np.random.default_rng(0)
    return {name: generator.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def loss(weights, batch, library=tv):
    hidden = library.tanh(batch["x"] @ weights["inner"] + weights["bias"])
    return library.square(hidden @ weights["outer"] - batch["y"]).mean()


def ours(case: str, given: dict[str, np.ndarray], target: str) -> np.ndarray:
    """The loss of each step, and then the final weights."""
    parameters = {name: Parameter(given[name].shape, given[name]) for name in WEIGHTS}
    system, data = System(case, parameters, CASES[case][0]), {k: given[k] for k in "xy"}
    trainer = Trainer(system, loss, data, batch_size=BATCH, shuffle=False, target=target)
    losses = [trainer.step()["loss"] for _ in range(STEPS)]
    return np.concatenate([losses, *(x.ravel() for x in trainer.parameters.values())])


def theirs(case: str, given: dict[str, np.ndarray]) -> np.ndarray:
    import torch
    from torch.optim import lr_scheduler as rates

    weights = {name: torch.tensor(given[name], requires_grad=True) for name in WEIGHTS}
    optimiser = getattr(torch.optim, CASES[case][1])(weights.values(), **CASES[case][2])
    if case.endswith("linear"):
        parts = [rates.LinearLR(optimiser, 0.1, 1, 9), rates.LinearLR(optimiser, 1, 0.2, 70)]
        schedule = rates.SequentialLR(optimiser, parts, [10])
    elif case.endswith("cosine"):
        schedule = rates.CosineAnnealingLR(optimiser, 100, 0.001)
    else:
        schedule = rates.ExponentialLR(optimiser, 0.1**0.01 if case.endswith("exponential") else 1)
    losses = []
    for step in range(STEPS):
        row = step * BATCH % len(given["x"])
        batch = {name: torch.tensor(given[name][row : row + BATCH]) for name in "xy"}
        optimiser.zero_grad()
        (value := loss(weights, batch, torch)).backward()
        optimiser.step()
        schedule.step()
        losses.append(value.item())
    final = (x.detach().numpy().ravel() for x in weights.values())
    return np.concatenate([losses, *final], dtype=np.float32)


def headline(report: dict) -> dict[str, float]:
    rows = report["largest_differences"].values()
    return {"largest_difference": max(error for row in rows for error in row.values())}


def main() -> None:
    import torch

    parser = results.parser(__doc__, "learners.json")
    parser.add_argument("--sample", action="store_true")
    arguments, given, rows = results.parsed(parser), problem(), {}
    expected = {case: theirs(case, given) for case in CASES}
    if arguments.sample:
        np.savez(SAMPLE, **given, **expected)
    for case, wanted in islice(expected.items(), 1 if arguments.quick else None):
        error = np.abs(ours(case, given, "cpu") - wanted)
        rows[case] = {"loss": error[:STEPS].max(), "weight": error[STEPS:].max()}
        print(case, rows[case], flush=True)
    report = {"machine": results.machine(), "torch": torch.__version__, "steps": STEPS}
    report["largest_differences"] = rows
    results.save(arguments.out, {"headline": headline(report)} | report)
    assert all(error < TOLERANCE for row in rows.values() for error in row.values())


if __name__ == "__main__":
    main()
