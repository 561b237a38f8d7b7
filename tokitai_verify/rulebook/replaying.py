"""Both sides of a rule on the reference. Nothing is shown as a counterexample until it has been."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.errors import InputError
from tokitai_verify.graph.graph import Model, Node
from tokitai_verify.graph.leaves import Input
from tokitai_verify.reference.arithmetic import exact_arithmetic
from tokitai_verify.reference.evaluate import NoRoom, evaluated
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.reference.reals import DEFINED, Bounds, Reals, apart
from tokitai_verify.rulebook.tracing import Case, Sides
from tokitai_verify.runtime.tasks import shape_at

MAX_ELEMENTS = 2**22
_SHOWN = 24
_ONLY_LEFT = "only the left side is defined, for on the right"

Arrays = dict[str, np.ndarray]
Sizes = Mapping[str, int]


class _Undecided(Exception):
    """An index rests on a real number that the intervals do not settle."""


def _shown(array: Any) -> str:
    if np.size(array) > _SHOWN:
        return f"an array of shape {list(array.shape)}"
    return f"[{', '.join(map(_shown, array))}]" if np.ndim(array) else str(array)


@dataclass(frozen=True, eq=False)
class Counterexample:
    """Arguments that meet the side conditions, and at which the sides differ."""

    attributes: dict[str, Any]
    """The sizes, and what is enumerated."""
    inputs: Arrays
    problem: str

    def __str__(self) -> str:
        given = [f"{name} = {value!r}" for name, value in self.attributes.items()]
        given += (f"{name} = {_shown(array)}" for name, array in self.inputs.items())
        return f"at {', '.join(given)}: {self.problem}"


class Replay:
    """With `alone` the rule is elementwise, and a counterexample is one element of each tensor."""

    def __init__(self, case: Case, sides: Sides, numerics: str, alone: bool) -> None:
        self.case, self.sides, self.real, self.alone = case, sides, numerics == "real", alone
        self.nodes: list[Node] = [*sides.given, *sides.brought]
        self.inputs = {
            node.op.label: sides.draft.types[node.name]
            for node in sides.draft.nodes.values()
            if isinstance(node.op, Input) and node in self.nodes
        }

    @cached_property
    def model(self) -> Model:
        return self.sides.model(self.sides.left, self.sides.right, *self.sides.tests)

    def shape(self, name: str, sizes: Sizes) -> tuple[int, ...]:
        return shape_at(self.sides.draft.types[name], sizes)

    def admits(self, sizes: Sizes) -> bool:
        if not all(evaluate(fact, sizes) for fact in self.sides.facts):
            return False
        shapes = (self.shape(node.name, sizes) for node in self.nodes)
        return all(math.prod(max(n, 1) for n in shape) <= MAX_ELEMENTS for shape in shapes)

    @np.errstate(all="ignore")
    def _values(self, inputs: Arrays, sizes: Sizes, *roots: str) -> list[Bounds]:
        """Over the reals each lies between two doubles, so rounding is never taken for a fault."""

        def guarded(node: Node, value: Any) -> Any:
            if self.real and node.demands and (value.state != DEFINED).any():
                raise _Undecided
            return value

        numbers = Reals if self.real else exact_arithmetic
        steps = evaluated(self.model, inputs, dict(sizes), numbers, roots=roots, altered=guarded)
        found = {node.name: value for node, value in steps if node.name in roots}
        for name, value in () if self.real else found.items():
            found[name] = Bounds(x := np.asarray(value), x, np.broadcast_to(DEFINED, x.shape))
        return [found[root] for root in roots]

    def _differ(self, left: Bounds, right: Bounds) -> Any:
        return apart(left, right) if self.real else ~same_bits(left.low, right.low)

    def suspects(self, inputs: Arrays, sizes: Sizes) -> np.ndarray:
        """For an elementwise rule, given vectors of one length: the places worth a replay."""
        sides = self.sides
        left, right, *tests = self._values(inputs, sizes, sides.left, sides.right, *sides.tests)
        return np.flatnonzero(reduce(np.logical_and, map(_true, tests), self._differ(left, right)))

    def counterexample(self, inputs: Arrays, sizes: Sizes) -> Counterexample | None:
        try:
            if not self.admits(sizes) or not (problem := self._problem(inputs, sizes)):
                return None
        except (_Undecided, NoRoom):
            return None
        shaped = {name for type in self.inputs.values() for n in type.shape for name in n.free}
        named = {name[1:]: n for name, n in sizes.items() if not (self.alone and name in shaped)}
        shown = {name: x.reshape(()) if self.alone else x for name, x in inputs.items()}
        return Counterexample(dict(self.case.values) | named, shown, problem)

    def _problem(self, inputs: Arrays, sizes: Sizes) -> str | None:
        sides, types = self.sides, self.sides.draft.types
        try:
            left, *tests = self._values(inputs, sizes, sides.left, *sides.tests)
        except InputError:
            return None
        if not all(_true(test).all() for test in tests):
            return None
        for condition, complaint in sides.requirements(sides.brought).items():
            if not evaluate(condition, sizes):
                return f"{_ONLY_LEFT} {complaint}"
        own = [f"{types[n].domain}{list(self.shape(n, sizes))}" for n in (sides.left, sides.right)]
        if own[0] != own[1]:
            return f"the left side's type is {own[0]}, and the right's {own[1]}"
        try:
            (right,) = self._values(inputs, sizes, sides.right)
        except NoRoom:
            raise
        except InputError as error:
            return f"{_ONLY_LEFT} {str(error).removeprefix(sides.span() + ': ')}"
        if not (differ := np.asarray(self._differ(left, right))).any():
            return None
        place = tuple(map(int, np.argwhere(differ)[0]))
        where = f"at {list(place)} " if place and not self.alone else ""
        return f"{where}the left side is {_at(left, place)}, and the right {_at(right, place)}"


def _true(test: Bounds) -> Any:
    return test.low & (test.state == DEFINED)


def _at(value: Bounds, place: tuple[int, ...]) -> str:
    low, high = value.low[place], value.high[place]
    if value.state[place] != DEFINED:
        return "undefined"
    return f"about {low / 2 + high / 2:.12g}" if low < high else str(low)
