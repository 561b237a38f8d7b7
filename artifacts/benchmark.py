"""Speed beside NumPy with OpenBLAS, in one process. Writes `artifacts/speed.json`.

Run it on an idle machine: `make measure NAME=speed`.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from itertools import product
from typing import Any

# Either would keep OpenBLAS off its best kernel, and both are read when NumPy loads.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import numpy as np  # noqa: E402
import results  # noqa: E402
from results import machine  # noqa: E402
from threadpoolctl import threadpool_limits  # noqa: E402

import tokitai_verify as tv  # noqa: E402
from tokitai_verify.provers import lean_install  # noqa: E402
from tokitai_verify.runtime import pool  # noqa: E402

SHAPES = (
    (256, 256, 256),
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (1000, 999, 1001),
    (128, 768, 3072),
    (4096, 64, 4096),
    (1, 4096, 4096),
)
"""M, K, N."""
TURN_SECONDS = 0.15
SETTLE_SECONDS = 0.15
"""OpenBLAS's workers spin for about a tenth of a second, on cores that the next turn needs."""

COMPILE = """
import time
start = time.perf_counter()
import tokitai_verify as tv
loaded = time.perf_counter()
tv.compile(tv.program(lambda a, b: a @ b, a=tv.f32["M", "K"], b=tv.f32["K", "N"]))
print(loaded - start, time.perf_counter() - loaded)
"""


def turn(call: Callable[[], object]) -> float:
    """The median time of as many calls as fill a turn, after one to warm up."""
    call()
    times, end = list[float](), time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> dict[str, float]:
    """The two take turns, so that a change in the machine's load falls on both."""
    pairs = []
    for _ in range(rounds):
        pairs.append((turn(ours), turn(theirs)))
        time.sleep(SETTLE_SECONDS)
    mine, peer = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio = statistics.median(b / a for a, b in pairs)
    return {
        "tokitai_ms": round(mine * 1e3, 4),
        "numpy_ms": round(peer * 1e3, 4),
        "ratio": round(ratio, 3),
    }


def compile_job(job: str, domain: tv.Domain, threads: int) -> tv.Plan:
    types = {"a": domain["M", "K"], "b": domain["K", "N"]}
    if job == "matmul":
        return tv.compile(tv.program(lambda a, b: a @ b, **types), threads=threads)
    layer = tv.program(lambda a, b, bias: tv.relu(a @ b + bias), **types, bias=domain["N"])
    return tv.compile(layer, threads=threads)


def one_shape(plan: tv.Plan, shape: tuple[int, int, int], rounds: int) -> dict[str, float]:
    (m, k, n), random, dtype = shape, np.random.default_rng(0), plan.inputs["a"].domain.dtype
    a, b, bias = (random.standard_normal(size).astype(dtype) for size in ((m, k), (k, n), n))
    fused = "bias" in plan.inputs
    inputs = {"a": a, "b": b} | ({"bias": bias} if fused else {})

    def theirs() -> Any:
        return np.maximum(a @ b + bias, 0) if fused else a @ b

    np.testing.assert_allclose(
        plan.run(inputs)["output"], theirs(), atol=50 * k * np.finfo(dtype).eps
    )
    return race(lambda: plan.run(inputs), theirs, rounds)


def products(rounds: int, quick: bool) -> list[dict[str, Any]]:
    rows, jobs = [], [*product(("matmul", "matmul+bias+relu"), (tv.f32, tv.f64), (1, 2))]
    chosen = (*SHAPES[:2], SHAPES[4]) if quick else SHAPES
    print("NumPy's time over ours, at", *("x".join(map(str, shape)) for shape in chosen))
    for job, domain, threads in jobs[:2] if quick else jobs:
        plan = compile_job(job, domain, threads)
        with threadpool_limits(threads):
            shapes = {"x".join(map(str, s)): one_shape(plan, s, rounds) for s in chosen}
        ratios = [shape["ratio"] for shape in shapes.values()]
        mean = round(statistics.geometric_mean(ratios), 3)
        rows.append(
            {
                "job": job,
                "domain": domain.name,
                "threads": threads,
                "geomean": mean,
                "shapes": shapes,
            }
        )
        print(
            f"{job:<17}{domain} x{threads}",
            *(f"{r:5.2f}" for r in ratios),
            f" mean {mean:.2f}",
            flush=True,
        )
    return rows


def compile_times(rounds: int) -> dict[str, Any]:
    """Each in a new process. A cold cache holds nothing, not even Lean's replay."""
    path = f"{lean_install.ensure().parent}{os.pathsep}{os.environ['PATH']}"
    samples: dict[str, list[float]] = {"cold_s": [], "cached_s": [], "import_s": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name in ("cold_s", "cached_s"):
                environment = os.environ | {"TOKITAI_CACHE": cache, "PATH": path}
                printed = subprocess.check_output([sys.executable, "-c", COMPILE], env=environment)
                loading, compiling = map(float, printed.split())
                samples[name].append(compiling)
                samples["import_s"].append(loading)
    return {name: round(statistics.median(times), 3) for name, times in samples.items()}


def overhead() -> dict[str, float]:
    plan, x = compile_job("matmul", tv.f32, 2), np.ones((2, 2), np.float32)
    calls = {
        "plan_run_us": lambda: plan.run({"a": x, "b": x}),
        "tv_matmul_us": lambda: tv.matmul(x, x),
        "numpy_us": lambda: x @ x,
    }
    return {name: round(turn(call) * 1e6, 1) for name, call in calls.items()}


def memory() -> dict[str, int]:
    """Beyond its result, what a fused 2048^3 call allocates: in Python, and for each thread."""
    plan, x = compile_job("matmul+bias+relu", tv.f32, 2), np.ones((2048, 2048), np.float32)
    inputs = {"a": x, "b": x, "bias": x[0]}
    plan.run(inputs)
    tracemalloc.start()
    result = plan.run(inputs)["output"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan._admitted is not None
    packing = max(sum(pool.scratch_bytes(kernel)) for kernel in plan._admitted.derivation.kernels)
    return {"python_bytes": peak - result.nbytes, "packing_bytes_per_thread": packing}


def headline(report: dict[str, Any]) -> dict[str, float]:
    means = [row["geomean"] for row in report["products"] if row["job"] == "matmul"]
    return {"matmul_least": min(means), "matmul_most": max(means)}


def main() -> None:
    arguments = results.parsed(results.parser(__doc__, "speed.json"))
    rounds = 3 if arguments.quick else 7
    report = {
        "machine": machine(),
        "compile": compile_times(1 if arguments.quick else 3),
        "overhead": overhead(),
        "memory": memory(),
    }
    print(json.dumps(report, indent=1))
    report["products"] = products(rounds, arguments.quick)
    results.save(arguments.out, {"headline": headline(report)} | report)


if __name__ == "__main__":
    main()
