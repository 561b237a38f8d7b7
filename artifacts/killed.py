"""`tokitai-prove train`, killed at random moments. Writes `artifacts/killed.json`.

`make killed` runs it. After each SIGKILL the same command is started again, and in the end its
checkpoint must have the bytes of an unbroken run's. A kill counts as during a save if it left a
temporary behind.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import results
from sklearn.datasets import load_digits

import tokitai_verify as tv

MAIN = "import sys; from tokitai_verify.cli.main import main; sys.exit(main())"
SAVE_EVERY, STEPS_AFTER, KILLS, MOST_KILLS = 3, 50, 20, 100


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


def enough(kills: list[dict[str, int]]) -> bool:
    """A run shows little until one kill has fallen during a save, and one has not."""
    assert len(kills) < MOST_KILLS, "the kills all fell alike"
    return len({kill["during_a_save"] for kill in kills}) == 2


def headline(report: dict) -> dict[str, int]:
    return {"kills": len(report["kills"]), "same_bytes": int(report["same_bytes"])}


def main() -> None:
    arguments = results.parsed(results.parser(__doc__, "killed.json"))
    moments, kills, count = random.Random(0), [], 2 if arguments.quick else KILLS
    with tempfile.TemporaryDirectory() as name:
        data, broken, unbroken = (Path(name, x) for x in ("digits.npz", "a.tkp1", "b.tkp1"))
        x, y = load_digits(return_X_y=True)
        np.savez(data, x=x, y=y)
        while len(kills) < count or not (arguments.quick or enough(kills)):
            kills.append(kill_once(data, broken, moments.uniform(0, 0.3)))
            print(kills[-1], flush=True)
        steps = kills[-1]["saved_step"] + STEPS_AFTER
        for path, save_every in ((broken, SAVE_EVERY), (unbroken, steps)):
            assert started(data, path, steps, save_every).wait() == 0
        same = broken.read_bytes() == unbroken.read_bytes()
    during = sum(kill["during_a_save"] for kill in kills)
    report = {"machine": results.machine(), "steps": steps, "same_bytes": same}
    report |= {"during_saves": during, "kills": kills}
    results.save(arguments.out, {"headline": headline(report)} | report)
    print(f"{len(kills)} kills, {during} during saves, {steps} steps; the same bytes: {same}")
    assert same


if __name__ == "__main__":
    main()
