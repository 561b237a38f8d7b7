"""Seeded inputs that the first program takes, within the stated ranges."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import Const, walk
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import from_bits
from tokitai_verify.algebra.viewed import packed, underlying
from tokitai_verify.equivalence import draws
from tokitai_verify.equivalence.draws import Kind, Source
from tokitai_verify.equivalence.pair import Pair
from tokitai_verify.equivalence.ranges import finite
from tokitai_verify.equivalence.runs import Side, moves
from tokitai_verify.equivalence.streams import Stream
from tokitai_verify.errors import InputError
from tokitai_verify.graph.conditions import Conditions
from tokitai_verify.graph.graph import Graph
from tokitai_verify.graph.indexing import Bind, Indices
from tokitai_verify.graph.leaves import Fill, Iota
from tokitai_verify.graph.moves import Slice
from tokitai_verify.graph.pointwise import Convert
from tokitai_verify.runtime.tasks import shape_at

Inputs = dict[str, np.ndarray]
Sizes = dict[str, int]
_LENGTHS = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 65)
_PRIMES = (2, 3, 5, 7, 11, 13)
_TRIES = 2000


@dataclass(frozen=True)
class Case:
    name: str
    inputs: Inputs
    sizes: Sizes


@dataclass(frozen=True)
class Draw:
    """A case whose arrays are not yet made, since they may be too large."""

    name: str
    sizes: Sizes
    inputs: Callable[[], Inputs]


@dataclass(frozen=True)
class _Uses:
    """What becomes of an integer input."""

    indexes: tuple[Indices, ...]
    """The guards that its elements meet as they are."""
    steers: bool
    """Whether an index or a size is computed from it."""
    masks: bool


def _uses(graph: Graph, label: str) -> _Uses:
    moved, computed = {graph.inputs[label].name}, set[str]()
    indexes, steers, masks = list[Indices](), False, "mask" in label.lower()
    for node in graph.live:
        op, domain = node.op, graph.types[node.name].domain
        data = node.args[:1] if op.locality == "gather" else node.args
        if not moved.isdisjoint(data):
            indexes += [op] if isinstance(op, Indices) else []
            masks |= isinstance(op, Convert) and domain.dtype.kind == "b"
        if domain.dtype.kind in "iu" and not (moved.isdisjoint(data) and computed.isdisjoint(data)):
            kept = (moves(node) or isinstance(op, Convert)) and not moved.isdisjoint(data)
            steers |= isinstance(op, Bind) or (isinstance(op, Indices) and not kept)
            (moved if kept else computed).add(node.name)
    return _Uses(tuple(indexes), steers, masks)


class Corpus:
    def __init__(self, pair: Pair, seed: int = 0) -> None:
        self.pair, self.seed, self.graph = pair, seed, pair.first.graph
        self._conditions = Conditions(self.graph)
        self._uses = {label: _uses(self.graph, label) for label in self.graph.inputs}
        fills = (
            from_bits(node.op.pattern, graph.types[node.name].domain.storage).item()
            for graph in (self.graph, pair.second.graph)
            for node in graph.live
            if isinstance(node.op, Fill)
        )
        self._literals = tuple(sorted({number for number in fills if math.isfinite(number)}))

    def admits(self, sizes: Mapping[str, int]) -> bool:
        with suppress(InputError):
            self._conditions.check(sizes)
            return True
        return False

    def clipped(self, lengths: Sequence[int]) -> Sizes:
        """One for each size. One below a size's least is counted from there."""
        return {
            size.var.name: min(n if n >= size.min else size.min + max(n - 1, 0), size.max)
            for size, n in zip(self.graph.given_sizes, lengths, strict=True)
        }

    def _candidates(self) -> Iterator[Sequence[int]]:
        n = len(self.graph.given_sizes)
        distinct = _PRIMES[:n] if n <= 4 else [2 + k % 7 for k in range(n)]
        yield distinct
        # Only the sizes of a failing condition grow, so that a batch stays small beside an image.
        lengths, names = list(distinct), [size.var.name for size in self.graph.given_sizes]
        facts = [fact for fact in self.graph.size_facts if fact.free <= {*names}]
        for turn in range(256):
            sizes = self.clipped(lengths)
            failing = {name for fact in facts if not evaluate(fact, sizes) for name in fact.free}
            step = 1 + turn // 32
            yield (
                lengths := [
                    n + step * (name in failing) for n, name in zip(lengths, names, strict=True)
                ]
            )
        named = {abs(part.value) for part in walk(*facts) if isinstance(part, Const)}
        near = sorted({*range(1, 13), *(k + d for k in named for d in (0, 1) if k < 2**24)})
        stream = Stream("sizes")
        for turn in range(_TRIES):
            pool = stream.among(near[: 4 + turn // 4], (1 + turn % 4,))
            yield stream.among(pool, (n,)).tolist()
        yield [0] * n

    def typical_sizes(self, fixed: Mapping[str, int] | None = None) -> Sizes:
        for lengths in self._candidates():
            if self.admits(sizes := self.clipped(lengths) | dict(fixed or {})):
                return sizes
        try:
            self._conditions.check(self.clipped(next(self._candidates())) | dict(fixed or {}))
        except InputError as error:
            raise InputError(
                f"the corpus is empty: no sizes were found that A takes; {error}"
            ) from None
        raise AssertionError("the first candidate was refused")

    def input_type(self, label: str) -> TensorType:
        return self.graph.types[self.graph.inputs[label].name]

    def slices(self, size: str) -> bool:
        """Whether this size decides how much of a table is read, as that of positions is."""
        return any(
            isinstance(node.op, Slice | Iota) and size in node.op.sizes for node in self.graph.live
        )

    def indexes(self, label: str) -> bool:
        return bool(self._uses[label].indexes)

    def source(self, label: str, sizes: Mapping[str, int]) -> Source:
        domain = underlying(self.input_type(label)).domain
        stated, uses = self.pair.ranges.get(label), self._uses[label]
        source = draws.source_of(domain, stated or finite(domain), stated is not None)
        source = replace(source, literals=self._literals)
        if source.is_float:
            if self.pair.numerics == "real" and domain.rounding:
                return source
            odd = [end for end in stated or (-math.inf, math.inf) if math.isinf(end)]
            held = [end for end in odd if np.isinf(source.held(np.array(end)))]
            return replace(source, extras=(*held, *[math.nan] * (stated is None)))
        known = (op.length for op in uses.indexes if op.length.free <= sizes.keys())
        if length := min((evaluate(axis, sizes) for axis in known), default=0):
            valid = source.bounds if stated else source.near(-length, length - 1)
            return replace(source, bounds=valid, usual=source.near(0, length - 1))
        if uses.steers or uses.indexes or (uses.masks and not stated):
            return replace(source, usual=source.near(0, 1))
        return source

    def drawn(self, kind: Kind, sizes: Mapping[str, int], number: int = 0) -> Inputs:
        """Each input has a stream of its own, so that no other input bears on its values."""
        inputs = {}
        for label, node in self.graph.inputs.items():
            stream = Stream(self.seed, number, label)
            shape = shape_at(underlying(self.graph.types[node.name]), sizes)
            with np.errstate(all="ignore"):
                array = kind(self.source(label, sizes), stream, shape)
            inputs[label] = packed(array, self.graph.types[node.name].domain)
        return inputs

    def _other_sizes(self, number: int, usual: Sizes) -> Sizes:
        """All 1, all equal and all 0; then any that A admits, among which one axis is empty."""
        stream, n, place = Stream(self.seed, number), len(usual), number - len(draws.KINDS)
        longest = _LENGTHS[: max(4, len(_LENGTHS) + 2 - 2 * n)]
        for attempt in range(8):
            lengths = stream.among(longest, (n,)).tolist()
            if place < 4 and not attempt:
                lengths = [(1, 4, 0, longest[-1])[place]] * n
            elif attempt > 3:
                lengths = [a + b for a, b in zip(lengths, usual.values(), strict=True)]
            elif n > 1 and number % 7 == 0:
                lengths[number % n] = 0
            if self.admits(sizes := self.clipped(lengths)):
                return sizes
        return usual

    def cases(self, usual: Sizes | None = None) -> Iterator[Draw]:
        """Each kind at the usual sizes, and twice at others; then each boundary value."""
        usual, kinds = self.typical_sizes() if usual is None else usual, draws.KINDS * 3
        sweep = tuple(partial(draws.each_edge, turn) for turn in range(draws.MOST_EDGES))
        for number, kind in enumerate(kinds + sweep):
            varied = len(draws.KINDS) <= number < len(kinds)
            sizes = self._other_sizes(number, usual) if varied else usual
            inputs = partial(self.drawn, kind, sizes, min(number, len(kinds)))
            yield Draw(f"case {number} of the corpus", sizes, inputs)


def typical(pair: Pair) -> tuple[Inputs, Sizes]:
    """One ordinary case, at small sizes that differ from each other if they may."""
    corpus = Corpus(pair)
    sizes = corpus.typical_sizes()
    for model in (pair.first, pair.second):
        Side(model, frozenset(), bitwise=False).check_room(sizes)
    return corpus.drawn(draws.ordinary, sizes), sizes
