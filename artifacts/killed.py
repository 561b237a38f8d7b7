"""`tokitai-prove train`, killed at random moments. Writes `artifacts/killed.json`.

`make killed` runs it. After each SIGKILL the same command is started again, and in the end its
checkpoint must have the bytes of an unbroken run's. A kill counts as during a save if it left a
temporary behind.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from benchmark import machine
from sklearn.datasets import load_digits

import tokitai_verify as tv

MAIN = "import sys; from tokitai_verify.cli.main import main; sys.exit(main())"
SAVE_EVERY, STEPS_AFTER = 3, 50


def started(data: Path, checkpoint: Path, steps: int, save_every: int) -> subprocess.Popen:
    options = ["--checkpoint", checkpoint, "--steps", steps, "--save-every", save_every]
    command = [sys.executable, "-c", MAIN, "train", data, *options, "--held-out", 0, "--json"]
    return subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL)


def stamp(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def kill_once(data: Path, checkpoint: Path, delay: float) -> dict[str, int]:
    """The delay counts from the first save, or most kills would fall before the first step."""
    before, old = stamp(checkpoint), {*checkpoint.parent.glob(".*.partial")}
    with started(data, checkpoint, 10**9, SAVE_EVERY) as process:
        try:
            while stamp(checkpoint) == before and process.poll() is None:
                time.sleep(0.005)
            time.sleep(delay)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL, "the run ended by itself"
    left = {*checkpoint.parent.glob(".*.partial")}
    step = tv.load_checkpoint(checkpoint).step
    return {"saved_step": step, "during_a_save": bool(left - old), "temporaries": len(left)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_suffix(".json"))
    arguments, moments, kills = parser.parse_args(), random.Random(0), []
    with tempfile.TemporaryDirectory() as name:
        data, broken, unbroken = (Path(name, x) for x in ("digits.npz", "a.tkp1", "b.tkp1"))
        x, y = load_digits(return_X_y=True)
        np.savez(data, x=x, y=y)
        for _ in range(arguments.kills):
            kills.append(kill_once(data, broken, moments.uniform(0, 0.3)))
            print(kills[-1], flush=True)
        steps = kills[-1]["saved_step"] + STEPS_AFTER
        for path, save_every in ((broken, SAVE_EVERY), (unbroken, steps)):
            assert started(data, path, steps, save_every).wait() == 0
        same = broken.read_bytes() == unbroken.read_bytes()
    during = sum(kill["during_a_save"] for kill in kills)
    report = {"machine": machine(), "steps": steps, "same_bytes": same, "during_saves": during}
    arguments.output.write_text(json.dumps(report | {"kills": kills}, indent=1) + "\n")
    print(f"{len(kills)} kills, {during} during saves, {steps} steps; the same bytes: {same}")
    assert same and 0 < during < len(kills)


if __name__ == "__main__":
    main()
