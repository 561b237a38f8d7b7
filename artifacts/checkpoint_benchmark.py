"""A 1 GB checkpoint beside safetensors. Writes `artifacts/checkpoint.json`.

Run it on an idle machine. Ours always sums every byte, and always syncs. So
safetensors is timed both as it comes and with the same syncs of the file and its folder. Its NumPy
loader copies every tensor out of the file, as ours does. Loads are timed from the page cache, and
from the disk. Each save is to a new name.
"""

import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import results
import safetensors
from safetensors.numpy import load_file, save_file

import tokitai_verify as tv
from tokitai_verify.training import AdamW, Parameter, System, Trainer

LAYERS, WIDTH, ROUNDS = 20, 2048, 5


def continuation(layers: int) -> dict:
    """Of AdamW on square layers, with random bits in every array."""
    system = System("layers", [Parameter((WIDTH, WIDTH)) for _ in range(layers)], AdamW(0.1))
    trainer = Trainer(system, lambda layers, _: layers[0].sum(), {"x": [0]}, target="reference")
    found, generator = trainer._continuation(), np.random.default_rng(0)
    for array in (*found["parameters"].values(), *found["learner_state"].values()):
        if array.ndim:
            generator.random(out=array, dtype=np.float32)
    return found


def on_descriptor(path: Path, act: Callable[[int], object]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        act(descriptor)
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    on_descriptor(path, os.fsync)
    on_descriptor(path.parent, os.fsync)


def evict(path: Path) -> None:
    on_descriptor(path, lambda each: os.posix_fadvise(each, 0, 0, os.POSIX_FADV_DONTNEED))


def timed(call: Callable[..., object], *arguments: object) -> float:
    # A virtual machine gives idle pages back to its host, and whoever touched them first would pay.
    np.ones(LAYERS * WIDTH**2 * 4, np.float32)
    start, _result = time.perf_counter(), call(*arguments)  # kept, so that freeing it is not timed
    return time.perf_counter() - start


def main() -> None:
    parser = results.parser(__doc__, "checkpoint.json")
    parser.add_argument("--folder", type=Path, default=Path(), help="on the disk to be measured")
    arguments, times = results.parsed(parser), defaultdict(list)
    state = continuation(1 if arguments.quick else LAYERS)
    tensors = {
        str(k): x for name in ("parameters", "learner_state") for k, x in state[name].items()
    }
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        ours, theirs = Path(folder, "ours.tkp1"), Path(folder, "theirs.safetensors")
        for _ in range(1 if arguments.quick else ROUNDS):
            times["ours", "save"].append(timed(tv.save_checkpoint, ours, state))
            times["theirs", "save, unsynced"].append(unsynced := timed(save_file, tensors, theirs))
            times["theirs", "save"].append(unsynced + timed(sync, theirs))
            size = ours.stat().st_size
            for who, load, path in (
                ("ours", tv.load_checkpoint, ours),
                ("theirs", load_file, theirs),
            ):
                times[who, "load, cached"].append(timed(load, path))
                evict(path)
                times[who, "load, from disk"].append(timed(load, path))
                path.unlink()
    times["ours", "save, unsynced"] = times["ours", "save"]
    rows = {}
    for job in ("save", "save, unsynced", "load, cached", "load, from disk"):
        a, b = (statistics.median(times[who, job]) for who in ("ours", "theirs"))
        rows[job] = {"ours_seconds": a, "safetensors_seconds": b, "ours_over_safetensors": a / b}
        print(f"{job:<16} ours {a:.2f} s  safetensors {b:.2f} s  ratio {a / b:.2f}")
    report = {"machine": results.machine(), "safetensors": safetensors.__version__, "bytes": size}
    results.save(arguments.out, report | rows)


if __name__ == "__main__":
    main()
