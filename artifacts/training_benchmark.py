"""A training step beside eager PyTorch, and nano's accuracy on digits: `make training`.

It writes `artifacts/training.json`, and fails if the losses differ. Run it on an idle machine.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import benchmark  # first, for it clears what would slow NumPy
import numpy as np
import results
import torch
import training_peer as peer
from sklearn.datasets import load_digits

from tokitai_verify.experts.model import Mixture
from tokitai_verify.training import AdamW, System, Trainer

THREADS, INPUTS, OUTPUTS, ROWS, RATE = 2, 96, 20, 8192, 1e-4
CASES = {"nano": (32, 128, 512), "tiny": (32, 256)}
COMPARED_STEPS = {"nano": 100, "tiny": 4}
OPTIMISERS = {"default": {}, "fused": {"fused": True}}
SEEDS = 5

ALONE = """
import json, sys, numpy as np

def mib(name):
    return next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith(name)) / 1024

path, job = sys.argv[1], json.loads(sys.argv[2])
data, size, rate = dict(np.load(path)), job["batch"], job["rate"]
if "widths" in job:
    import torch, torch._dynamo, training_peer as peer  # the optimiser would import _dynamo
    torch.set_num_threads(job["threads"])
    imports = mib("VmRSS")
    either = peer.stepper(peer.Mixture(job["widths"]), data, size, rate, **job["options"])
    step = lambda: either(job["routed"])
else:
    from tokitai_verify.experts.model import Mixture
    from tokitai_verify.training import AdamW, System, Trainer
    imports, model = mib("VmRSS"), Mixture.preset(*job["model"])
    system = System("experts", model.parameters(), AdamW(rate))
    step = Trainer(system, model.loss, data, batch_size=size, threads=job["threads"]).step
for _ in range(3):
    step()
print(mib("VmHWM"), imports)
"""


def examples() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.standard_normal((ROWS, INPUTS), np.float32)
    return {"x": x, "y": (x @ random.standard_normal((INPUTS, OUTPUTS))).argmax(1)}


def speed(preset: str, batch: int, rounds: int) -> dict[str, Any]:
    model, data = Mixture.preset(preset, INPUTS, OUTPUTS), examples()
    system = System("experts", model.parameters(), AdamW(RATE))
    ours = Trainer(system, model.loss, data, batch_size=batch, shuffle=False, threads=THREADS)
    (theirs := peer.Mixture(model.widths)).take(ours.parameters)
    steps = {k: peer.stepper(theirs, data, batch, RATE, **v) for k, v in OPTIMISERS.items()}
    losses = np.array(
        [
            [[found["loss"], found["entropy"]] for found in (ours.step(), steps["default"](True))]
            for _ in range(COMPARED_STEPS[preset])
        ]
    )
    difference = abs(losses[:, 0] / losses[:, 1] - 1).max()
    assert difference < 1e-3, losses
    routed = benchmark.turn(partial(steps["fused"], True)) < benchmark.turn(
        partial(steps["fused"], False)
    )
    calls = {"tokitai": ours.step} | {name: partial(step, routed) for name, step in steps.items()}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name].append(benchmark.turn(call))
        time.sleep(benchmark.SETTLE_SECONDS)
    ratios = {name: np.divide(times[name], times["tokitai"]) for name in steps}
    return {
        "parameters": system.size,
        "routed": {"tokitai": model.routes(batch), "pytorch": routed},
        "ms": {name: round(statistics.median(x) * 1e3, 3) for name, x in times.items()},
        "ratio": {name: round(statistics.median(x), 2) for name, x in ratios.items()},
        "compared_steps": len(losses),
        "largest_relative_difference": float(f"{difference:.2g}"),
    }


def memory(preset: str, batch: int, routed: bool) -> dict[str, Any]:
    """The peak of a new process that takes three steps, with the proofs in the cache."""
    widths = Mixture.preset(*(model := (preset, INPUTS, OUTPUTS))).widths
    jobs: dict[str, Any] = {"tokitai": {"model": model}}
    jobs |= {k: {"widths": widths, "routed": routed, "options": v} for k, v in OPTIMISERS.items()}
    found, paths = {}, [str(Path(__file__).parent), *sys.path]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "data.npz"), **examples())
        for name, job in jobs.items():
            given = json.dumps(job | {"batch": batch, "rate": RATE, "threads": THREADS})
            printed = subprocess.check_output(
                [sys.executable, "-c", ALONE, path, given],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            )
            peak, imports = map(float, printed.split())
            found[name] = {"peak": round(peak), "less_imports": round(peak - imports)}
    ours = found["tokitai"]
    ratios = {name: {k: round(ours[k] / found[name][k], 2) for k in ours} for name in OPTIMISERS}
    return {"mib": found, "memory_ratio": ratios}


def case(preset: str, batch: int, rounds: int) -> dict[str, Any]:
    """Memory is measured at the largest batch, where activations count for most."""
    found = speed(preset, batch, rounds if preset == "nano" else -(-rounds // 3))
    largest = batch == max(CASES[preset])
    return found | (memory(preset, batch, found["routed"]["pytorch"]) if largest else {})


def digits(seeds: int) -> dict[str, Any]:
    """`tokitai-prove train` with its defaults. The seed draws the split and the weights."""
    x, y = load_digits(return_X_y=True)
    command = [Path(sys.executable).with_name("tokitai-prove"), "train", "digits.npz", "--json"]

    def train(seed: int) -> Any:
        own = [f"--seed={seed}", f"--checkpoint={seed}.tkp1", "--threads=1"]
        return json.loads(subprocess.check_output([*command, *own], cwd=folder))

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(THREADS) as beside:
        np.savez(Path(folder, "digits.npz"), x=x, y=y)
        runs = [train(0), *beside.map(train, range(1, seeds))]  # the first builds the kernels
    accuracy = [round(run["held_out"]["accuracy"], 4) for run in runs]
    return {"steps": runs[0]["steps"], "rows": runs[0]["rows"], "accuracy": accuracy}


def headline(report: dict[str, Any]) -> dict[str, float]:
    """Of the largest step, which comes last."""
    *_, step = report.values()
    return {
        "over_default": step["ratio"]["default"],
        "over_fused": step["ratio"]["fused"],
        "parameters": step["parameters"],
        "accuracy_least": min(report["digits"]["accuracy"]),
    }


def main() -> None:
    arguments = results.parsed(results.parser(__doc__, "training.json"))
    cases, seeds, rounds = ({"nano": (512,)}, 1, 2) if arguments.quick else (CASES, SEEDS, 6)
    torch.set_num_threads(THREADS)
    parts: dict[str, Callable[[], Any]] = {"digits": partial(digits, seeds)}
    for preset, batches in cases.items():
        parts |= {f"{preset}-{n}": partial(case, preset, n, rounds) for n in batches}
    report = {"machine": results.machine() | {"torch": torch.__version__}}
    for name, part in parts.items():
        report[name] = part()
        print(name, json.dumps(report[name]), flush=True)
    results.save(arguments.out, {"headline": headline(report)} | report)


if __name__ == "__main__":
    main()
