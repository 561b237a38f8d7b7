"""Each step's speed as a ratio to NumPy's, on one thread. Writes `artifacts/tutorial.json`.

Run it on an idle machine: `make tutorial`.
"""

import sys
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "artifacts"))

# The first import keeps OpenBLAS on its best kernel, and so must come before NumPy.
from benchmark import race  # noqa: I001
import numpy as np
import results
import steps
from threadpoolctl import threadpool_limits

import tokitai_verify as tv

SIZE, ROUNDS = 1024, 5
STEPS = ("naive", "vectors", "tiled", "packed", "scheduled")


def main() -> None:
    arguments = results.parsed(results.parser(__doc__, "tutorial.json"))
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    found = {}
    for name in STEPS[2:3] if arguments.quick else STEPS:
        plan = tv.compile(getattr(steps, name), numerics="exact", threads=1)
        np.testing.assert_allclose(plan(a, b), a @ b, atol=1e-2)
        with threadpool_limits(1):
            rounds = 1 if name == "naive" else ROUNDS
            found[name] = race(partial(plan, a, b), partial(np.matmul, a, b), rounds)
        print(f"{name:<10}{found[name]['ratio']:.3f} of NumPy's speed", flush=True)
    record = {"machine": results.machine(), "size": SIZE, "threads": 1, "steps": found}
    results.save(arguments.out, record)


if __name__ == "__main__":
    main()
