"""Seeded pairs of programs, some equal and some subtly not, for both the prover and the corpus.

No pair may be both proved and seen to differ, and none that is made of true steps may be refuted.
It writes `artifacts/pairs.json`.
"""

import random
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

import numpy as np
import results

import tokitai_verify as tv
from tokitai_verify.equivalence.matching import prove
from tokitai_verify.equivalence.pair import paired
from tokitai_verify.equivalence.testing import Tester
from tokitai_verify.provers.discharge import Effort

CLAIMS = {"i": (tv.i32, "exact"), "f": (tv.f32, "exact"), "r": (tv.f32, "real")}
"""A step names those in which it is true: integers, IEEE floats, and the reals."""
WEIGHTS = np.array([[3, -1, 4], [1, 5, -9], [2, 6, 7]])
NUDGED = WEIGHTS + (np.arange(9).reshape(3, 3) == 5)
BIAS = np.float32(1000.1) / np.float32(7) - np.float32(142.9)
"""It cancels, so that it is hundreds of ulp from the exact one."""


def row(x: Any, weights: Any = WEIGHTS) -> Any:
    return weights[1].astype(x.domain.dtype)


def matrix(x: Any, weights: Any = WEIGHTS) -> Any:
    return weights.astype(x.domain.dtype)


def total(x: Any, axis: int) -> Any:
    return x.sum(axis, keepdims=True)


def first_column(x: Any, value: float) -> Any:
    return tv.pad(x[:, 1:], [(0, 0), (1, 0)], value=value)


def shifted_softmax(x: Any, axis: int) -> Any:
    powers = tv.exp(x - 1)
    return powers / total(powers, axis)


Step = Callable[[Any, Any], Any]
# Each takes two tensors of shape [M, 3] to one: where it applies, where it is true, and both forms.
STEPS: dict[str, tuple[str, str, Step, Step]] = {
    "commute add": ("ifr", "ifr", lambda x, y: x + y, lambda x, y: y + x),
    "commute mul": ("ifr", "ifr", lambda x, y: x * y, lambda x, y: y * x),
    "commute sub": ("ifr", "", lambda x, y: x - y, lambda x, y: y - x),
    "negate sub": ("ifr", "ir", lambda x, y: x - y, lambda x, y: -(y - x)),
    "sub as add": ("ifr", "ifr", lambda x, y: x - y, lambda x, y: x + -y),
    "add zero": ("ifr", "ir", lambda x, y: x + 0, lambda x, y: x),
    "times one": ("ifr", "ifr", lambda x, y: x * 1, lambda x, y: x),
    "cancel": ("ifr", "ir", lambda x, y: (x + y) - y, lambda x, y: x),
    "regroup": ("ifr", "ir", lambda x, y: (x + y) + 3, lambda x, y: x + (y + 3)),
    "distribute": ("ifr", "ir", lambda x, y: (x + y) * 3, lambda x, y: x * 3 + y * 3),
    "distribute once": ("ifr", "", lambda x, y: (x + y) * 3, lambda x, y: x * 3 + y),
    "relu": ("ifr", "ifr", lambda x, y: tv.relu(x), lambda x, y: tv.maximum(x, 0)),
    "relu by test": ("ifr", "ir", lambda x, y: tv.relu(x), lambda x, y: tv.where(x > 0, x, 0)),
    "min": ("ifr", "fr", lambda x, y: tv.minimum(x, y), lambda x, y: -tv.maximum(-x, -y)),
    "abs": ("ifr", "ifr", lambda x, y: abs(x), lambda x, y: tv.maximum(x, -x)),
    "turn test": (
        "ifr",
        "ir",
        lambda x, y: tv.where(x < y, x, 1),
        lambda x, y: tv.where(x >= y, 1, x),
    ),
    "loose test": (
        "ifr",
        "",
        lambda x, y: tv.where(x < y, x, 1),
        lambda x, y: tv.where(x <= y, x, 1),
    ),
    "one value": ("ifr", "", lambda x, y: x, lambda x, y: tv.where(x + x == 24690, y, x)),
    "scale relu": ("ifr", "fr", lambda x, y: tv.relu(x) * 2, lambda x, y: tv.relu(x * 2)),
    "negate relu": ("ifr", "", lambda x, y: tv.relu(x) * -2, lambda x, y: tv.relu(x * -2)),
    "halve": ("i", "i", lambda x, y: x // 2, lambda x, y: x >> 1),
    "undo double": ("i", "", lambda x, y: x * 2 // 2, lambda x, y: x),
    "mask": ("i", "i", lambda x, y: x % 8, lambda x, y: x & 7),
    "mask fmod": ("i", "", lambda x, y: tv.fmod(x, 8), lambda x, y: x & 7),
    "reciprocal": ("fr", "r", lambda x, y: x / 3, lambda x, y: x * (1 / 3)),
    "near reciprocal": ("fr", "", lambda x, y: x / 3, lambda x, y: x * 0.33334),
    "fold": ("fr", "r", lambda x, y: (x + 1000.1) / 7 - 142.9, lambda x, y: x / 7 + BIAS),
    "divide out": ("fr", "", lambda x, y: x, lambda x, y: x * y / y),
    "root of square": ("fr", "r", lambda x, y: abs(x), lambda x, y: tv.sqrt(x * x)),
    "square of root": ("fr", "", lambda x, y: x, lambda x, y: tv.square(tv.sqrt(x))),
    "round": ("fr", "", lambda x, y: tv.round(x), lambda x, y: tv.floor(x + 0.5)),
    "widen": ("f", "f", lambda x, y: x, lambda x, y: x.astype(tv.f64).astype(tv.f32)),
    "narrow": ("fr", "", lambda x, y: x, lambda x, y: x.astype(tv.f16).astype(tv.f32)),
    "softmax": ("fr", "r", lambda x, y: tv.softmax(x), lambda x, y: shifted_softmax(x, 1)),
    "softmax axis": ("fr", "", lambda x, y: tv.softmax(x), lambda x, y: shifted_softmax(x, 0)),
    "transpose": ("ifr", "ifr", lambda x, y: x - y, lambda x, y: (x.T - y.T).T),
    "flatten": (
        "ifr",
        "ifr",
        lambda x, y: x * y,
        lambda x, y: (x.flatten() * y.flatten()).reshape(-1, 3),
    ),
    "reshape for transpose": ("ifr", "", lambda x, y: x, lambda x, y: x.reshape(3, -1).T),
    "flip twice": ("ifr", "ifr", lambda x, y: x + y, lambda x, y: (x[::-1] + y[::-1])[::-1]),
    "flip one": ("ifr", "", lambda x, y: x + y, lambda x, y: (x[::-1] + y)[::-1]),
    "split": ("ifr", "ifr", lambda x, y: x, lambda x, y: tv.concat([x[:, :1], x[:, 1:]], 1)),
    "pad": ("ifr", "ir", lambda x, y: first_column(x, 0), lambda x, y: x * [0, 1, 1]),
    "pad value": ("ifr", "", lambda x, y: first_column(x, 0), lambda x, y: first_column(x, 1)),
    "sum": (
        "ifr",
        "ir",
        lambda x, y: total(x + y, 0) + x,
        lambda x, y: total(x, 0) + total(y, 0) + x,
    ),
    "sum backwards": (
        "ifr",
        "ir",
        lambda x, y: total(x, 0) + y,
        lambda x, y: total(x[::-1], 0) + y,
    ),
    "sum of forty": ("ifr", "", lambda x, y: total(x, 0) + y, lambda x, y: total(x[:40], 0) + y),
    "sum of many": ("ifr", "", lambda x, y: total(x, 0) + y, lambda x, y: total(x[:900], 0) + y),
    "sum of a constant": (
        "ifr",
        "",
        lambda x, y: total(x + 1, 0) + y,
        lambda x, y: total(x, 0) + 1 + y,
    ),
    "product": ("ifr", "ifr", lambda x, y: x @ matrix(x), lambda x, y: (matrix(x).T @ x.T).T),
    "product turned": ("ifr", "", lambda x, y: x @ matrix(x), lambda x, y: x @ matrix(x).T),
    "scale weights": (
        "ifr",
        "ir",
        lambda x, y: (x @ matrix(x)) * row(x),
        lambda x, y: x @ (matrix(x) * row(x)),
    ),
    "scale rows": (
        "ifr",
        "",
        lambda x, y: (x * row(x)) @ matrix(x),
        lambda x, y: x @ (matrix(x) * row(x)),
    ),
    "weight": ("ifr", "", lambda x, y: x @ matrix(x), lambda x, y: x @ matrix(x, NUDGED)),
    "bias": ("ifr", "", lambda x, y: x + row(x), lambda x, y: x + row(x, NUDGED)),
}


HARSH: dict[str, Step] = {
    "floor": lambda x, y: tv.floor(x),
    "pick": lambda x, y: tv.where(x > y, x, y * 0.3),
    "divide": lambda x, y: x / y,
    "log": lambda x, y: tv.log(abs(x)),
    "exp": lambda x, y: tv.exp(x),
    "norm": lambda x, y: tv.layer_norm(x),
    "argmax": lambda x, y: x.argmax(1, keepdims=True).astype(tv.f32) + y,
    "half": lambda x, y: x.astype(tv.f16).astype(tv.f32),
    "sign": lambda x, y: tv.sign(x - y),
}
"""Steps that both programs take alike, and that magnify rounding or leave elements undefined."""
FORMS = STEPS | {name: ("r", "r", step, step) for name, step in HARSH.items()}


@dataclass(frozen=True)
class Generated:
    claim: str
    steps: tuple[tuple[str, int, int, bool], ...]
    """Each step's name, its two operands, and whether B takes the second form."""

    @property
    def is_true(self) -> bool:
        """If not, it may be true all the same: a later step can hide a fault."""
        return all(self.claim in FORMS[name][1] or not other for name, _, _, other in self.steps)

    def program(self, second: bool) -> tv.Program:
        def run(x: Any, y: Any) -> Any:
            values = [y, x]
            for name, left, right, other in self.steps:
                values.append(FORMS[name][2 + (other and second)](values[left], values[right]))
            return values[-1]

        kind = CLAIMS[self.claim][0]["M", 3]
        return tv.program(run, x=kind, y=kind)


def generated(seed: int) -> Generated:
    """Half of the pairs are made of true steps. The rest have one false step."""
    draws, claim, steps = random.Random(seed), "ifr"[seed % 3], []
    count = draws.randint(1, 4)
    faulty = draws.randrange(count) if seed % 2 else None
    for n in range(count):
        true = n != faulty
        names = [
            k for k, (on, holds, *_) in STEPS.items() if claim in on and (claim in holds) == true
        ]
        steps.append(
            (draws.choice(names), n + 1, draws.randrange(n + 1), not true or draws.random() < 0.8)
        )
    return Generated(claim, tuple(steps))


def long_chain(seed: int) -> Generated:
    """Equal over the reals, and hard on a replay. Only a defined element may be zeroed by `pad`."""
    draws = random.Random(seed)
    names = [name for name, (_, holds, *_) in FORMS.items() if "r" in holds and name != "pad"]
    names += ["fold", "reciprocal", "softmax"] * 2
    steps = (
        (draws.choice(names), n + 1, draws.randrange(n + 1), draws.random() < 0.8)
        for n in range(draws.randint(3, 12))
    )
    return Generated("r", tuple(steps))


def judged(made: Generated, timeout: float, seeds: int = 1) -> tuple[bool, tv.Differential]:
    """Whether it is proved, and what the corpus and the prover's leads show, whatever is proved."""
    pair = paired(made.program(False), made.program(True), CLAIMS[made.claim][1])
    outcome = prove(pair, Effort(timeout))
    for seed in range(seeds):
        tester = Tester(pair, seed)
        tester.test()
        tester.follow(outcome.leads, "a lead")
        if tester.found:
            break
    return outcome.proved, tester.result


def one_pair(seed: int) -> tuple[str, str, bool]:
    """Its kind, its verdict, and whether that is wrong."""
    proved, tested = judged(made := generated(seed), timeout=3, seeds=2)
    verdict = "proved" if proved else "unknown" if tested else "refuted"
    wrong = not tested and (proved or made.is_true)
    if wrong or verdict != ("proved" if made.is_true else "refuted"):
        print(
            seed, "WRONG" * wrong or verdict, made.is_true, made, f"\n{tested}" * wrong, flush=True
        )
    return "true" if made.is_true else "faulty", verdict, wrong


def one_chain(seed: int) -> tuple[str, str, bool]:
    made = long_chain(seed)
    tester = Tester(paired(made.program(False), made.program(True)), seed)
    tester.test()
    if tester.found:
        print(seed, "WRONG", made, f"\n{tester.result}", flush=True)
    return "chain", tester.result.verdict, bool(tester.found)


def main() -> int:
    parser = results.parser(__doc__, "pairs.json")
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = results.parsed(parser, "count", "first")
    seeds = range(arguments.first, arguments.first + (12 if arguments.quick else arguments.count))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        rows = [*pool.map(one_pair, seeds), *pool.map(one_chain, seeds)]
    verdicts = {kind: Counter[str]() for kind in ("true", "faulty", "chain")}
    for kind, verdict, _ in rows:
        verdicts[kind][verdict] += 1
    headline = {"pairs": len(seeds), "wrong": sum(wrong for *_, wrong in rows)}
    report = {"headline": headline, "machine": results.machine(), "verdicts": verdicts}
    print(verdicts)
    results.save(arguments.out, report)
    return 1 if headline["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
