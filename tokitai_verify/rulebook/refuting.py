"""Where to look for a counterexample: seeded small cases, z3's models, and z3 at fixed sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import islice
from random import Random
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.expr import Const, Expr, Fold, Function, substitute, walk
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import INDEX, float_limits, from_bits
from tokitai_verify.checker.claims import Claim
from tokitai_verify.graph.graph import axes
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.provers.discharge import Oracle
from tokitai_verify.provers.solver import Answer
from tokitai_verify.reference import samples
from tokitai_verify.reference.operators import converted
from tokitai_verify.rulebook.replaying import Arrays, Counterexample, Replay, Sizes
from tokitai_verify.runtime.tasks import shape_at

_VECTOR = 2048
_DRAWS = 30
"""Of sizes, in search of some that meet the side conditions."""
_SUSPECTS = 8
_MOST_STEPS = 200
_FIXED_SIZES = 4


@cache
def _plain(domain: Domain, real: bool, literals: tuple[Any, ...]) -> np.ndarray:
    """The values that a person would try, the plainest first."""
    numbers: list[Any] = [0, 1, -1, 2, -2, 3, 5, *(n + d for n in literals for d in (0, 1, -1))]
    if not domain.rounding:
        least, most = map(int, domain.extremes)
        numbers += [most, least, most - 1, least + 1, most // 2 + 1]
        kept = dict.fromkeys(int(n) for n in numbers if least <= n <= most)
        return np.array([*kept], domain.dtype)
    numbers += [0.5, -1.5]
    if not real:
        limits = float_limits(domain.dtype)
        numbers += [-0.0, 0.1, np.inf, -np.inf, np.nan, 1 + float(limits.eps), limits.max]
        numbers += [-limits.max, limits.smallest_subnormal]
    with np.errstate(all="ignore"):
        array = np.asarray(converted(np.array(numbers, np.float64), domain.dtype))
    return array[np.isfinite(array)] if real else array


@cache
def _tuples(counts: tuple[int, ...]) -> np.ndarray:
    """Places in several lists, those near the start first."""
    if np.prod(counts, dtype=float) <= 4 * _VECTOR:
        places = np.indices(counts).reshape(len(counts), -1)
    else:
        places = np.random.default_rng(0).integers(0, counts, (4 * _VECTOR, len(counts))).T
    return places[:, np.argsort(places.max(0) * 100 + places.sum(0), kind="stable")]


class Search:
    def __init__(self, replay: Replay) -> None:
        self.replay, self.sides = replay, replay.sides
        self.random, self.generator = Random(0), np.random.default_rng(0)
        fills = (node.op for node in replay.nodes if isinstance(node.op, Fill))
        numbers = {from_bits(fill.pattern, fill.domain).item() for fill in fills}
        self.literals = tuple(sorted(n for n in numbers if 5 < abs(n) < np.inf))[:3]

    def sizes(self, scale: int) -> Sizes | None:
        """Small ones, unless the side conditions want more."""
        for turn in range(_DRAWS):
            pool = [0, *range(1, scale + turn // 4 + 1)] + [scale] * (turn < 4)
            if turn > _DRAWS // 2:
                parts = walk(*self.sides.relations)
                pool += (n.value + d for n in parts if isinstance(n, Const) for d in (0, 1))
            sizes = {
                size.var.name: min(size.min + self.random.choice(pool), size.max)
                for size in self.sides.sizes.values()
            }
            if self.replay.admits(sizes):
                return sizes
        return None

    def _shapes(self, sizes: Sizes) -> Iterator[tuple[str, Domain, tuple[int, ...]]]:
        for name, type in self.replay.inputs.items():
            yield name, type.domain, shape_at(type, sizes)

    @np.errstate(all="ignore")
    def _drawn(self, domain: Domain, shape: tuple[int, ...], kind: int) -> np.ndarray:
        real, generator = self.replay.real, self.generator
        if kind == 0:
            values = generator.integers(domain.dtype.kind != "b", 10, shape)
            return np.asarray(values % 2 if domain.dtype.kind == "b" else values, domain.dtype)
        if kind == 1:
            return np.asarray(samples.small_integers(generator, domain.dtype, shape))
        if kind == 2 or real:
            return np.asarray(generator.choice(_plain(domain, real, self.literals), shape))
        return np.asarray(samples.ordinary(generator, domain.dtype, shape))

    def sampled(self, turn: int) -> Counterexample | None:
        """Later turns are larger and stranger."""
        if (sizes := self.sizes(2 + min(turn // 4, 4))) is None:
            return None
        if self.replay.alone:
            return self._by_elements(sizes, turn)
        inputs = {
            name: self._drawn(domain, shape, turn % 4)
            for name, domain, shape in self._shapes(sizes)
        }
        return self.replay.counterexample(inputs, sizes)

    def _resized(self, sizes: Sizes, length: int) -> Sizes:
        whole = self.sides.draft.types[self.sides.left].shape
        return {**sizes, **{name: length for axis in whole for name in axis.free}}

    def _by_elements(self, sizes: Sizes, turn: int) -> Counterexample | None:
        """Many elements are tried at once, those of scalars too."""
        real, domains = self.replay.real, [type.domain for type in self.replay.inputs.values()]
        if turn % 2 and not real:
            columns = [samples.pointed(self.generator, each.dtype, _VECTOR) for each in domains]
            columns = [x != 0 if x.dtype.kind == "b" else x for x in columns]
        else:
            pools = [_plain(domain, real, self.literals) for domain in domains]
            places = _tuples(tuple(map(len, pools))) if pools else ()
            columns = [pool[at] for pool, at in zip(pools, places, strict=True)]
        vectors = dict(zip(self.replay.inputs, columns, strict=True))
        wide, one = (self._resized(sizes, n) for n in (max(map(len, columns), default=1), 1))
        for place in self.replay.suspects(vectors, wide)[:_SUSPECTS]:
            inputs = {
                name: np.full(own, vectors[name][place]) for name, _, own in self._shapes(one)
            }
            if found := self.replay.counterexample(inputs, one):
                return found
        return None

    @np.errstate(all="ignore")
    def from_model(self, answer: Answer, fixed: Sizes | None = None) -> Counterexample | None:
        """z3 gives only the elements that it looked at."""
        sizes = {
            size.var.name: int(answer.values.get(size.var.name, max(size.min, 1)))
            for size in self.sides.sizes.values()
        } | dict(fixed or {})
        if answer.verdict != "refuted" or not self.replay.admits(sizes):
            return None
        for copies in (True, False):
            inputs: Arrays = {}
            for name, domain, shape in self._shapes(sizes):
                known = sorted((i, x) for (own, i), x in answer.elements.items() if own == name)
                known = [(i, _held(x, domain)) for i, x in known if _lies_in(i, shape)]
                inputs[name] = np.full(shape, known[0][1] if known and copies else 1, domain.dtype)
                for index, value in known:
                    inputs[name][index] = value
            if found := self.replay.counterexample(inputs, sizes):
                return found
        return None

    def at_fixed_sizes(self, claim: Claim, oracle: Oracle, seconds: float) -> Counterexample | None:
        """With each fold written out, z3 sees all that an element depends on."""
        candidates = filter(None, (self.sizes(2 + turn // 2) for turn in range(3 * _FIXED_SIZES)))
        filled = (s for s in candidates if all(self.replay.shape(self.sides.left, s)))
        for sizes in islice(filled, _FIXED_SIZES):
            shape = self.replay.shape(self.sides.left, sizes)
            index = {
                min(i.free): self.random.randrange(n)
                for i, n in zip(axes(len(shape)), shape, strict=True)
            }
            try:
                small = _fixed(claim, {**sizes, **index})
            except (OverflowError, KeyError):
                continue
            answer = oracle.ask(small.query([small.statement], 0), seconds / _FIXED_SIZES)
            if found := self.from_model(answer, sizes):
                return found
        return None


def _lies_in(index: Sequence[int], shape: Sequence[int]) -> bool:
    return all(0 <= i < n for i, n in zip(index, shape, strict=False))


def _held(number: Any, domain: Domain) -> Any:
    """A real number becomes the nearest float, at which the replay may yet find a difference."""
    if isinstance(number, np.generic) or not domain.rounding:
        return number
    most = float(float_limits(domain.dtype).max)
    return float(min(max(number, -most), most))


def _fixed(claim: Claim, values: Sizes) -> Claim:
    """Raises `OverflowError` if it would be long, and `KeyError` if an extent is not known."""
    constants, steps = {name: Const(n, INDEX) for name, n in values.items()}, 0

    @cache
    def written(node: Expr) -> Expr:
        nonlocal steps
        if not isinstance(node, Fold):
            return node.rebuilt(tuple(map(written, node.parts)))
        count = max(evaluate(node.extent, {}), 0)
        if (steps := steps + count) > _MOST_STEPS:
            raise OverflowError
        counters = map(Const, range(count))
        return reduce(lambda acc, k: written(node.step_at(k, acc)), counters, written(node.init))

    first, second, *facts = (
        written(substitute(root, constants)) for root in (claim.first, claim.second, *claim.facts)
    )
    sized = {name: n for name, n in constants.items() if name.startswith("$")}
    known = tuple((name, Function(f.params, substitute(f.body, sized))) for name, f in claim.known)
    return replace(claim, facts=tuple(facts), first=first, second=second, known=known)
