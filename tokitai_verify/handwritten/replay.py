"""The search for small sizes and inputs at which the interpreter shows a kernel wrong."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.algebra.expr import Const, walk
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import float_limits, is_float
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.graph.conditions import Conditions
from tokitai_verify.handwritten.sketch import Sketch
from tokitai_verify.handwritten.specification import Specification
from tokitai_verify.kernel import ir
from tokitai_verify.reference.blocks import TooLong, interpreted
from tokitai_verify.reference.evaluate import cross_check, reference
from tokitai_verify.reference.interpreter import Fault
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.reference.samples import ordinary
from tokitai_verify.runtime.tasks import shape_at

_STATEMENTS = 200_000
"""To be interpreted in all, in the search; and as many again to make the sizes smaller."""
_CHEAP = 1500
"""A run of so few statements is tried on more inputs."""
_ELEMENTS = 2**20
_SEVERAL = 7
"""On every axis, which gives enough sums for another order of terms to round differently."""
_MARGIN = 1e-3
Sizes = dict[str, int]


class Step(NamedTuple):
    statement: ir.Statement
    names: Mapping[str, Any]
    on: Any
    """On a GPU, which threads run it. Each name then has a value for each thread."""

    def of(self, thread: int) -> dict[str, int]:
        own = self.names.items()
        return dict(own) if self.on is None else {name: int(x[thread]) for name, x in own}


@dataclass
class Run:
    sizes: Sizes
    inputs: dict[str, np.ndarray]
    steps: list[Step] = field(default_factory=list)
    fault: Fault | None = None
    wrong: tuple[tuple[int, ...], Any, Any] | None = None
    """An element of the output, its value, and the reference's."""
    rounds: bool = False
    """Whether only inputs that round show it."""


class Replay:
    def __init__(self, sketch: Sketch, wanted: Specification, numerics: str) -> None:
        self.wanted, self.numerics, self.graph = wanted, numerics, wanted.model.graph
        self.kernel = sketch.kernel(wanted.stages, sketch.body)
        self.left = _STATEMENTS
        self.passed: list[Sizes] = []
        """The sizes at which no fault showed."""
        self.edges = {size.var.name: {2, 3} for size in self.graph.sizes}
        """For each size, the lengths just past the constants that the kernel sets beside it."""
        for each in (*sketch.grid, *ir.statements(sketch.body)):
            if isinstance(each, ir.For | ir.If):
                root = each.extent if isinstance(each, ir.For) else each.condition
                numbers = {x.value + 1 for x in walk(root) if isinstance(x, Const) and x.value > 0}
                own = {
                    name for n in root.free & wanted.sizes.keys() for name in wanted.sizes[n].free
                }
                for name, edges in self.edges.items():
                    edges |= numbers if name in own or not root.free else set()

    def refill(self) -> None:
        self.left = _STATEMENTS

    def nearest(self, sizes: Mapping[str, int]) -> Sizes:
        return {
            s.var.name: min(max(sizes.get(s.var.name, 1), s.min), s.max) for s in self.graph.sizes
        }

    def fits(self, sizes: Sizes) -> bool:
        shapes = {type.shape for type in self.graph.types.values()}
        axes = {axis for shape in shapes for axis in shape}
        counts = (math.prod(max(evaluate(n, sizes), 1) for n in shape) for shape in (axes, *shapes))
        return max(counts) <= _ELEMENTS

    def search(self, suspected: Mapping[str, int] | None) -> Run | None:
        names = [size.var.name for size in self.graph.sizes]
        cases = [self.nearest({}), self.nearest({name: n for n, name in enumerate(names, 2)})]
        cases += (self.nearest({name: 0}) for name in names)
        # One long axis costs little, and shows most faults.
        long = [(n, name) for name, edges in self.edges.items() for n in edges]
        long += ((n, name) for name, n in (suspected or {}).items())
        others = [self.nearest({name: n}) for n, name in long] + [self.nearest(suspected or {})]
        others.append(self.nearest(dict.fromkeys(names, _SEVERAL)))
        cases += sorted(others, key=lambda sizes: math.prod(max(n, 1) for n in sizes.values()))
        cases.append(self.nearest({name: max(edges) for name, edges in self.edges.items()}))
        found = next(filter(None, map(self.at, cases)), None)
        return found and self.shrunk(found)

    def shrunk(self, run: Run) -> Run:
        self.refill()
        for name in run.sizes:
            smaller = (self.nearest(run.sizes | {name: n}) for n in (1, *sorted(self.edges[name])))
            tries = (self.at(sizes) for sizes in smaller if sizes[name] < run.sizes[name])
            run = next(filter(None, tries), run)
        return run

    def at(self, sizes: Sizes) -> Run | None:
        if sizes in self.passed or self.left <= 0 or not self.fits(sizes):
            return None
        with suppress(InputError, TooLong):
            Conditions(self.graph).check(sizes)
            rounding = ["rounding"] * (self.numerics == "exact")
            for kind in ("positive", *rounding, "mixed", "negative", "near zero"):
                run = Run(sizes, dict(self.draw(sizes, kind)), rounds=kind == "rounding")
                self.follow(run)
                if run.fault or run.wrong:
                    return run
                if len(run.steps) > _CHEAP and (run.rounds or self.numerics != "exact"):
                    break
            self.passed.append(sizes)
        return None

    def draw(self, sizes: Sizes, kind: str) -> Iterator[tuple[str, np.ndarray]]:
        """Small numbers, so that sums are exact. Most kinds lack 0, which would hide a term."""
        random = np.random.default_rng(0)
        for label, node in self.graph.inputs.items():
            type = self.graph.types[node.name]
            shape, dtype = shape_at(type, sizes), type.domain.dtype
            if kind == "rounding" or dtype.kind == "b":
                yield label, ordinary(random, dtype, shape)
                continue
            if kind == "near zero":
                whole = random.integers(-4, 5, shape)
                yield label, np.asarray(whole / 2 if is_float(dtype) else whole).astype(dtype)
                continue
            numbers = np.asarray(random.integers(2, 9, shape))
            numbers.reshape(-1)[-1:] = 9
            signs = {"positive": [1], "negative": [-1], "mixed": [-1, 1]}[kind]
            yield label, np.asarray(numbers * random.choice(signs, shape)).astype(dtype)

    def follow(self, run: Run) -> None:
        def watch(statement: ir.Statement, names: Mapping[str, Any], on: Any) -> None:
            if isinstance(statement, ir.Let | ir.Alloc):
                return
            run.steps.append(Step(statement, dict(names), on))
            self.left -= 1 if on is None else 4
            if self.left < 0:
                raise TooLong("the search has run long enough")

        sizes = [evaluate(size, run.sizes) for size in self.wanted.sizes.values()]
        arrays = {
            buffer.name: run.inputs[label] for label, buffer in self.wanted.inputs.items() if buffer
        }
        inputs = [arrays[buffer.name] for buffer in self.kernel.stages.inputs]
        try:
            self.compare(run, interpreted(self.kernel, sizes, inputs, _ELEMENTS, watch))
        except TooLong:
            raise
        except Fault as fault:
            run.fault = fault

    @np.errstate(all="ignore")
    def compare(self, run: Run, got: np.ndarray) -> None:
        model = self.wanted.model
        ((label, expected),) = reference(model, run.inputs, run.sizes).items()
        differs = ~same_bits(got, expected)
        if differs.any() and self.numerics == "real" and is_float(got.dtype):
            # The kernel may round where the program does not, so the bound alone would not do.
            a, b = got.astype(float), expected.astype(float)
            margin = max(_MARGIN, 4 * float(float_limits(got.dtype).eps)) * np.abs(b)
            differs &= np.isfinite(b) & ~(np.abs(a - b) <= np.maximum(margin, _MARGIN**2))
            with suppress(RefutedError):
                cross_check(model, run.inputs, run.sizes, {label: got}, "real")
                return
        if differs.any():
            at = tuple(map(int, np.argwhere(differs)[0])) if got.ndim else ()
            run.wrong = at, got[at], expected[at]
