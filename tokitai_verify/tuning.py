"""Measuring the ways to compute a program's products. Each is admitted before it runs."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.compiling import built, planned, tuning_for
from tokitai_verify.errors import RefutedError, UnprovedError
from tokitai_verify.graph.graph import Model
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.cost import Cost
from tokitai_verify.producers.products import Product, Way
from tokitai_verify.producers.records import Record, class_of, hardware
from tokitai_verify.producers.schedules.blocking import Extents
from tokitai_verify.producers.variants import reorders
from tokitai_verify.source import isa

_TURN = 0.004
"""Seconds for which one plan is called, before the other has its turn."""
_SCREENING, _CONFIRMING, _LOSSES = 3, 9, 1
"""Turns that pick a winner; fresh turns that confirm it; and how many of those it may lose."""
_GAIN, _LEAST_GAIN = 0.03, 0.01
"""What a winner must save: of its own products' time, and of the whole call's."""
_HOPELESS, _SLIGHT = 8, 0.02
"""Not measured: a way reckoned so many times as dear, and products with this share of the cost."""

Call = Callable[[], object]


def turn(call: Call) -> float:
    """The least time of some calls, since noise only adds."""
    least, end = math.inf, time.perf_counter() + _TURN
    while (start := time.perf_counter()) < end or least == math.inf:
        call()
        least = min(least, time.perf_counter() - start)
    return least


@dataclass
class Kind:
    """The products that one record would serve."""

    record: Record
    product: Product
    extents: Extents
    untuned: Way
    best: Way
    nodes: list[str] = field(default_factory=list)
    tried: set[Way] = field(default_factory=set)
    earlier: Way | None = None
    """What a record names already. It is measured first, and must win again."""


@dataclass(frozen=True)
class Trial:
    kind: Kind
    way: Way
    estimate: float
    """Its cost over that of the best so far."""
    ratio: float | None
    """Its time over that of the best so far, if it was measured."""
    outcome: str
    """`faster`, `no faster`, `unconfirmed`, or why it was not measured."""


class Tuner:
    """From the best way so far it tries those that are near, the best estimate first."""

    def __init__(self, model: Model, options: Options, inputs: Mapping[str, Any]) -> None:
        self.model, self.inputs, self.weights = model, inputs, options.policy.weights
        self.options = replace(options, mode="fast", policy=replace(options.policy, tuned=False))
        self.untuned = self.best = built(planned(model, self.options))
        arrays = self.untuned._guards.arrays(inputs)
        call = self.untuned._prepared(*(array.shape for array in arrays.values()))[1]
        self.sizes: dict[str, int] = {}
        call(arrays, found=self.sizes)
        self.kinds = self._kinds()
        for record in tuning_for(options, (kind.product.domain for kind in self.kinds)):
            for kind in (kind for kind in self.kinds if kind.record.path == record.path):
                kind.earlier = kind.product.named(record.way)
        self.seconds = turn(self._call(self.untuned))
        """Of a call of the untuned plan."""

    def _kinds(self) -> list[Kind]:
        planning, kinds = self.untuned._planning(), dict[Record, Kind]()
        again, machine = planning.again(), hardware(isa.chosen(), self.untuned._threads)
        assert again
        for name, offers in again[1].taken.items():
            taken = next(each for each in offers if evaluate(each.variant.when, self.sizes))
            product, extents = taken.product, taken.at(self.sizes)
            fixed = name in planning.constants or reorders(product, taken.variant)
            if min(extents) > 0 and not fixed:
                key = product.structure, tuple(map(class_of, extents)), product.domain.name
                record = Record(*key, product.layout, machine, self.weights.name)
                kind = Kind(record, product, extents, taken.way, taken.way, tried={taken.way})
                kinds.setdefault(record, kind).nodes.append(name)
        return [*kinds.values()]

    def _call(self, plan: Plan) -> Call:
        return lambda: plan.run(self.inputs)

    def _cost(self, kind: Kind, way: Way) -> Cost:
        return kind.product.cost(way, kind.extents, building=False) * len(kind.nodes)

    def _share(self, kind: Kind) -> float:
        own, *every = (self.weights.of(self._cost(k, k.best)) for k in (kind, *self.kinds))
        return float(own / sum(every))

    def waiting(self) -> list[tuple[Kind, Way, float]]:
        """The ways that are still to be measured, in order, each with its estimate."""
        found = []
        for kind in (kind for kind in self.kinds if self._share(kind) >= _SLIGHT):
            best, share = self.weights.of(self._cost(kind, kind.best)), self._share(kind)
            for way in dict.fromkeys(filter(None, (kind.earlier, *kind.product.near(kind.best)))):
                ratio = self.weights.of(self._cost(kind, way)) / best
                if way not in kind.tried and (ratio < _HOPELESS or way == kind.earlier):
                    # A small product waits, unless it promises a gain.
                    rank = (ratio - 1) * (share if ratio < 1 else 1 / share)
                    found.append(((way != kind.earlier, rank), (kind, way, ratio)))
        return [entry for _, entry in sorted(found, key=lambda pair: pair[0])]

    def _plan(self, kind: Kind, way: Way, seconds: float) -> Plan:
        ways = [(k, k.best) for k in self.kinds if k is not kind and k.best != k.untuned]
        trials = tuple((name, str(w)) for k, w in (*ways, (kind, way)) for name in k.nodes)
        effort = self.options.effort
        effort = replace(effort, timeout=min(effort.timeout, seconds), progress=lambda *_: None)
        policy = replace(self.options.policy, trials=trials)
        return planned(self.model, replace(self.options, policy=policy, effort=effort))

    def _kernels(self, kind: Kind, plan: Plan) -> list[Kernel]:
        launches = plan._planning().derivation.passes(kind.nodes[0], self.sizes)
        return [each.variant.kernel for each in launches]

    def _ratios(self, kind: Kind, way: Way, plan: Plan) -> Iterator[float]:
        """They take turns, each going first by turns. Temporaries count at their price."""
        mine, theirs = (
            self.weights.of(Cost(allocation=self._cost(kind, each).allocation)) * 1e-9
            for each in (way, kind.best)
        )
        calls = self._call(plan), self._call(self.best)
        calls[0]()
        while True:
            yield (turn(calls[0]) + mine) / (turn(calls[1]) + theirs)
            yield 1 / ((turn(calls[1]) + theirs) / (turn(calls[0]) + mine))

    def _race(self, kind: Kind, way: Way, plan: Plan, end: float) -> tuple[float, str]:
        needed, ratios = (
            1 - max(_GAIN * self._share(kind), _LEAST_GAIN),
            self._ratios(kind, way, plan),
        )
        for turns, losses in ((_SCREENING, 1), (_CONFIRMING, _LOSSES)):
            seen = list[float]()
            while len(seen) < turns and sum(ratio >= 1 for ratio in seen) <= losses:
                seen.append(next(ratios))
                if time.perf_counter() > end:
                    return statistics.median(seen), "unconfirmed"
            ratio = statistics.median(seen)
            if ratio > needed or sum(each >= 1 for each in seen) > losses:
                return ratio, "no faster" if turns == _SCREENING else "unconfirmed"
        return ratio, "faster"

    def trials(self, budget: float) -> Iterator[Trial]:
        """None is begun that is not expected to end within `budget` seconds."""
        start, count = time.perf_counter(), 0
        while waiting := self.waiting():
            spent = time.perf_counter() - start
            if spent + (spent / count if count else 2 * _SCREENING * self.seconds) > budget:
                return
            (kind, way, estimate), count = waiting[0], count + 1
            kind.tried.add(way)
            try:
                plan = self._plan(kind, way, budget - spent)
            except (RefutedError, UnprovedError) as error:
                yield Trial(kind, way, estimate, None, f"refused: {str(error).splitlines()[0]}")
                continue
            if self._kernels(kind, plan) == self._kernels(kind, self.best):
                yield Trial(kind, way, estimate, None, "the same kernels")
                continue
            ratio, outcome = self._race(kind, way, built(plan), start + budget)
            if outcome == "faster":
                kind.best, self.best = way, plan
                kind.record = replace(kind.record, way=str(way), gain=kind.record.gain / ratio)
            yield Trial(kind, way, estimate, ratio, outcome)


def keep(trial: Trial) -> None:
    """At once, so that a run which is interrupted has still done some good."""
    if trial.outcome == "faster":
        trial.kind.record.save()
    elif trial.outcome == "no faster" and trial.way == trial.kind.earlier:
        trial.kind.record.forget()
