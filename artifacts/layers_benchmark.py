"""The plan of `examples/layers.py` beside the one that ignores precision and covers.

That one is the same program modulo 5^20, which has no digits to leave out, and with the gluing done
before the call, so that one tiled product is all that is timed.
Writes `artifacts/layers_speed.json`. Run it on an idle machine: `make layers`.
"""

import runpy
from functools import partial
from pathlib import Path
from typing import Any

import benchmark  # noqa: F401 (first, for it sets NumPy's environment)
import flint
import numpy as np
import results
from exact_benchmark import race, timed

import tokitai_verify as tv

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/layers.py"))
MODULUS = EXAMPLE["P"] ** EXAMPLE["DIGITS"]
POINTS = 8192
CASES = ((2048, 17), (2048, 14), (2048, 10), (2048, 0), (1024, 17))
"""The width, and the valuation."""


def by_flint(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    left, right = (flint.nmod_mat(x.tolist(), MODULUS) for x in (a, b))
    return np.array([*map(int, (left * right).entries())], np.uint64).reshape(len(a), -1)


def races(width: int, valuation: int, rounds: int) -> dict[str, Any]:
    cover, ring, found = tv.Cover.boxes(POINTS, 4, overlap=16), tv.Zmod(MODULUS), {}
    programs = {
        "layered": EXAMPLE["mixing"](cover, width),
        "whole": tv.program(lambda a, b: a @ b, a=ring[POINTS, width], b=ring[width, width // 2]),
    }
    inputs = EXAMPLE["operands"](cover, width, valuation)
    given = {"layered": inputs, "whole": [cover.glue(inputs[:4]), inputs[4]]}
    expected = by_flint(*given["whole"])
    for threads in (1, 2):
        plans = {name: tv.compile(each, threads=threads) for name, each in programs.items()}
        assert "split by cover" in [step.rule for step in plans["layered"].ledger.rewrites]
        calls = {name: partial(plan, *given[name]) for name, plan in plans.items()}
        assert all(np.array_equal(call(), expected) for call in calls.values())
        runners = {name: timed(call) for name, call in calls.items()}
        found[f"{threads} threads"] = race(f"{width}, {valuation}, {threads}", runners, rounds)
    return found


def headline(report: dict[str, Any]) -> dict[str, float]:
    one, two = (race["whole"]["ratio"] for race in next(iter(report["races"].values())).values())
    return {"one_thread": one, "two_threads": two}


def main() -> None:
    arguments = results.parsed(results.parser(__doc__, "layers_speed.json"))
    cases, rounds = (CASES[-1:], 1) if arguments.quick else (CASES, 7)
    found = {
        f"width {width}, valuation {valuation}": races(width, valuation, rounds)
        for width, valuation in cases
    }
    report = {"machine": results.machine(), "races": found}
    results.save(arguments.out, {"headline": headline(report)} | report)


if __name__ == "__main__":
    main()
