"""What an admitted plan launches, whatever the sizes, and which of that is needed only once."""

import math
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import TRUE, Expr
from tokitai_verify.algebra.indices import concrete, evaluate
from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.algebra.viewed import seen_as
from tokitai_verify.checker.derivation import Derivation
from tokitai_verify.checker.lowering import passes
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.errors import InputError
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.leaves import Constant, Input

_WORK_FOR_A_THREAD = 40_000
_SMALL, _GROWTH = 2**22, 8
"""A value is kept if it has at most this many bytes, or this many times those that it comes from.
Larger ones are fills and broadcasts, which are cheaper to make again than to hold."""

Sizes = Mapping[str, int]
Driver = Callable[[Sequence[np.ndarray], np.ndarray, int], None]
"""It is given a node's operands, which are read-only, the result to fill, and the threads."""


class Task(NamedTuple):
    """A launch, a driver's work, or a view's guard. A view has the number of the value it views."""

    result: int
    args: tuple[int, ...]
    variant: Variant | None
    node: Node
    driver: Driver | None = None
    operands: tuple[TensorType, ...] = ()
    """The types as which a driver or a guard sees its operands."""

    def at_break(
        self, type: TensorType, sizes: Sizes, threads: int
    ) -> Callable[[Sequence[np.ndarray]], None]:
        """What Python does for it, given the memory of its operands, and of a driver's result."""
        forms = [(shape_at(each, sizes), each.domain.dtype) for each in (*self.operands, type)]

        def run(memory: Sequence[np.ndarray]) -> None:
            arrays = [seen_as(each, *form) for each, form in zip(memory, forms, strict=False)]
            if self.driver is None:
                return self.node.demand(arrays, sizes)
            operands = [np.broadcast_to(each, each.shape) for each in arrays[:-1]]
            return self.driver(operands, arrays[-1], threads)

        return run


class Way(NamedTuple):
    when: Expr
    tasks: tuple[Task, ...]
    on_cpu: bool


class Segment(NamedTuple):
    """The nodes up to the next size that depends on data, or up to the end."""

    nodes: list[list[Way]]
    results: list[int]
    """The values that it makes for later segments or for the caller."""
    bind: Node | None


def shape_at(type: TensorType, sizes: Sizes) -> tuple[int, ...]:
    return concrete(type.shape, sizes)


def bytes_at(type: TensorType, sizes: Sizes) -> int:
    return math.prod(shape_at(type, sizes)) * type.domain.dtype.itemsize


def arguments(variant: Variant, node: Node, sizes: Sizes, threads: int) -> tuple[list[int], int]:
    """The sizes of a kernel for the processor, and into how many boxes it pays to cut it."""
    given = [evaluate(size, sizes) for size in variant.sizes]
    if not all(0 <= size <= MAX_SIZE for size in given):
        raise InputError(f"{node.span}: kernels are proved for sizes up to 2^40, not {given}")
    return given, max(1, min(threads, evaluate(variant.work, sizes) // _WORK_FOR_A_THREAD))


def needed(
    tasks: Iterable[Task], wanted: Iterable[int], known: Container[int]
) -> tuple[list[Task], set[int]]:
    """The tasks that make the wanted values from known ones, and the values that they leave out."""
    first: dict[int, Task] = {}
    for task in tasks:
        first.setdefault(task.result, task)
    found, missing = [], set(wanted)
    for task in reversed(first.values()):
        if task.result in missing and task.result not in known:
            found.append(task)
            missing.remove(task.result)
            missing.update(task.args)
    return found[::-1], missing


class Tasks:
    def __init__(self, derivation: Derivation, drivers: Mapping[str, Driver]) -> None:
        self._graph, self._drivers = derivation.graph, drivers
        self.types: list[TensorType] = []
        self.numbers: dict[str, int] = {}
        self.inputs: dict[str, int] = {}
        self.constants: dict[str, int] = {}
        self.segments = [Segment([], [], None)]
        self.lasting: set[int] = set()
        """The values that are the same in every call, and are worth keeping."""
        self._weights: dict[int, int] = {}
        """For each value that is the same in every call, the bytes of constants behind it."""
        self._temporaries: dict[Hashable, int] = {}
        for node in derivation.graph.nodes:
            self._add(node, derivation.graph.types[node.name], derivation.variants.get(node.name))
        checks = {node.name for node in self._graph.checks}
        wanted = {self.numbers[name] for name in self._graph.roots if name not in checks}
        for segment in reversed(self.segments):
            made = (ways[0].tasks[-1].result for ways in segment.nodes)
            segment.results.extend(value for value in made if value in wanted)
            tasks = (task for ways in segment.nodes for way in ways for task in way.tasks)
            wanted.update(arg for task in tasks for arg in task.args)

    def _number(self, type: TensorType) -> int:
        self.types.append(type)
        return len(self.types) - 1

    def _add(self, node: Node, type: TensorType, variants: Sequence[Variant] | None) -> None:
        op, own, nodes = node.op, self._number(type), self.segments[-1].nodes
        args = tuple(self.numbers[arg] for arg in node.args)
        operands = tuple(self._graph.types[arg] for arg in node.args)
        if isinstance(op, Input):
            self.inputs[op.label] = own
        elif isinstance(op, Constant):
            own = self.constants.setdefault(op.digest, own)
            self._weights[own] = bytes_at(type, {})
            self.lasting.add(own)
        elif op.driver:
            task = Task(own, args, None, node, self._drivers[node.name], operands)
            nodes.append([Way(TRUE, (task,), True)])
        elif variants is None:
            guard, own = own, args[0]
            if node.demands:
                nodes.append([Way(TRUE, (Task(guard, args, None, node, None, operands),), True)])
            if isinstance(op, Bind):
                self.segments[-1:] = Segment(nodes, [], node), Segment([], [], None)
                # A later segment can fold only from what is kept.
                self._weights = {v: n for v, n in self._weights.items() if v in self.lasting}
        else:
            nodes.append(ways := [self._way(node, own, each) for each in variants])
            self._weigh(own, [way.tasks[-1] for way in ways])
        self.numbers[node.name] = own

    def _way(self, node: Node, result: int, variant: Variant) -> Way:
        numbers, tasks = {arg: self.numbers[arg] for arg in node.args}, []
        for name, type, each in passes(node.name, self.types[result], variant):
            task = Task(result, tuple([numbers[arg] for arg in each.args]), each, node)
            if name != node.name:
                task = task._replace(result=self._number(type))
                if self._weigh(task.result, [task]):
                    # The variants of a node, and nodes with one weight, may pack it alike.
                    key = (id(each.kernel), task.args, each.sizes, type)
                    task = task._replace(result=self._temporaries.setdefault(key, task.result))
            numbers[name] = task.result
            tasks.append(task)
        on_gpu = any(task.variant and task.variant.kernel.device for task in tasks)
        return Way(variant.when, tuple(tasks), not on_gpu)

    def _weigh(self, value: int, makers: Sequence[Task]) -> bool:
        """Whether the value is the same in every call, whichever of these makes it."""
        type = self.types[value]
        for task in makers:
            assert task.variant
            if not all(arg in self._weights for arg in task.args):
                return False
            if any(size.free for size in (*task.variant.sizes, *type.shape)):
                return False
        size, behind = bytes_at(type, {}), sum(self._weights[arg] for arg in {*makers[0].args})
        self._weights[value] = min(size, behind)
        if size <= max(_SMALL, _GROWTH * behind):
            self.lasting.add(value)
        return True

    def in_each_call(
        self, tasks: Sequence[Task], results: Collection[int]
    ) -> tuple[list[Task], set[int]]:
        """What a call must run for these results and for every guard, and what it must be given."""
        guards = (task.result for task in tasks if not (task.variant or task.driver))
        return needed(tasks, (*results, *guards), self.lasting)
