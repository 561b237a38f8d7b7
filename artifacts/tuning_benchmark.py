"""How much the untuned choices leave to `tune`. Writes `artifacts/tuning.json`.

Run it on an idle machine. It leaves no tuning record behind.
"""

import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import benchmark
import numpy as np
import results

import tokitai_verify as tv
from tokitai_verify.compiling import built, planned
from tokitai_verify.eager import Engine
from tokitai_verify.plan import Options
from tokitai_verify.producers.choices import Policy
from tokitai_verify.tuning import Tuner

N = 1024
EXACT = {
    "GF(251)": tv.GF(251),
    "GF(65521)": tv.GF(65521),
    "GF(2^31-1)": tv.GF(2**31 - 1),
    "GF(2^61-1)": tv.GF(2**61 - 1),
    "GF(2^64-2^32+1)": tv.GF(2**64 - 2**32 + 1),
    "Zp(5, 20)": tv.Zmod(5**20),
    "GF(2^8)": tv.GF(256),
    "int8": tv.Zmod(256),
}
"""Those of `exact_benchmark.py`, as the kernels hold them."""
SECONDS = 300
"""Shared out among the cases."""
LEAST_SECONDS = 8
FLOAT_SECONDS = 30
"""The most for one shape of floats. Shapes share their kernels, so few take as long."""
random = np.random.default_rng(0)


class Case(NamedTuple):
    name: str
    domain: tv.Domain
    shape: tuple[int, int, int]
    threads: int


def cases() -> Iterator[Case]:
    for domain, threads in ((tv.f32, 1), (tv.f64, 2)):
        for shape in benchmark.SHAPES:
            yield Case(f"{domain} x{threads} {'x'.join(map(str, shape))}", domain, shape, threads)
    for name, domain in EXACT.items():
        yield Case(f"{name} x1 {N}x{N}x{N}", domain, (N, N, N), 1)


def tuner_for(case: Case) -> Tuner:
    """It starts from the very plan that `tv.matmul` runs where there is no record."""
    (m, k, n), domain = case.shape, case.domain
    engine = Engine(Options(threads=case.threads, policy=Policy(tuned=False)))
    plan = engine.plan_for(domain, ((), False), ((), False), case.name[:4] == "int8", (m, k, n, 1))
    inputs = {
        name: random.integers(domain.size, size=shape, dtype=domain.dtype)
        if domain.size
        else random.standard_normal(shape, domain.dtype)
        for name, shape in (("a", (m, k)), ("b", (k, n)))
    }
    return Tuner(plan._model, plan._options, inputs)


def afresh(tuner: Tuner, way: str, rounds: int) -> float:
    """The untuned time over that of a plan that is built anew."""
    plans = (
        tuner.untuned,
        built(planned(tuner.model, replace(tuner.options, policy=Policy(way=way)))),
    )
    turns = (
        [benchmark.turn(lambda p=p: p.run(tuner.inputs)) for p in plans] for _ in range(rounds)
    )
    return statistics.median(untuned / tuned for untuned, tuned in turns)


def one_case(case: Case, budget: float, rounds: int) -> dict[str, Any]:
    """Neither the tuner's caution nor its budget may hide a gain. So beside its winner, the
    candidate that looked best without being confirmed is timed anew too."""
    tuner = tuner_for(case)
    trials, (kind,) = [*tuner.trials(budget)], tuner.kinds
    if not any(trial.ratio for trial in trials):  # on a slow machine, one proof can take it all
        trials += islice((each for each in tuner.trials(SECONDS) if each.ratio), 1)
    measured, title = [trial for trial in trials if trial.ratio], kind.product.title
    doubtful = sorted((t for t in measured if t.outcome == "unconfirmed"), key=lambda t: t.ratio)
    ways = {kind.best, *(trial.way for trial in doubtful[:1] if trial.ratio < 1)} - {kind.untuned}
    gains = {kind.untuned: 1.0} | {way: afresh(tuner, str(way), rounds) for way in ways}
    best = max(gains, key=gains.get)
    print(f"{case.name:<36}{gains[best]:5.2f}  of {len(measured):2}, {title(best)}", flush=True)
    return {
        "untuned": title(kind.untuned),
        "best": title(best),
        "untuned_over_best": round(gains[best], 3),
        "untried": len(tuner.waiting()),
        "refused": [str(trial.way) for trial in trials if trial.outcome.startswith("refused")],
        "over_the_best_so_far": {title(trial.way): round(trial.ratio, 2) for trial in measured},
    }


def main() -> None:
    parser = results.parser(__doc__, "tuning.json")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for the whole run")
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    arguments, found = results.parsed(parser, "only"), {}
    chosen = [case for case in cases() if arguments.only in case.name]
    chosen, seconds = (chosen[:1], 0) if arguments.quick else (chosen, arguments.seconds)
    end = time.perf_counter() + seconds
    print("The untuned time over the best, the candidates that were measured, and the best")
    for left, case in zip(range(len(chosen), 0, -1), chosen, strict=True):
        share = max((end - time.perf_counter()) / left, LEAST_SECONDS)
        budget = share if case.domain.size else min(3 * share, FLOAT_SECONDS)
        found[case.name] = one_case(case, budget, rounds=3)
    if idle := [name for name, each in found.items() if not each["over_the_best_so_far"]]:
        raise SystemExit(f"no candidate was measured for {', '.join(idle)}")
    ratios = [each["untuned_over_best"] for each in found.values()]
    summary = {
        "geomean": round(statistics.geometric_mean(ratios), 3),
        "worst": max(ratios),
        "measured": sum(len(each["over_the_best_so_far"]) for each in found.values()),
        "untried": sum(each["untried"] for each in found.values()),
    }
    print(summary)
    results.save(arguments.out, {"machine": results.machine(), **summary, "cases": found})


if __name__ == "__main__":
    main()
