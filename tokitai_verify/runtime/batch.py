"""Tasks on the processor as one list of launches, whose inner values share an arena."""

from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import Expr
from tokitai_verify.checker.arena import check_arena
from tokitai_verify.errors import InputError
from tokitai_verify.room import no_memory
from tokitai_verify.runtime import memory, placement, pool
from tokitai_verify.runtime.resizing import BySizes
from tokitai_verify.runtime.tasks import Sizes, Task, arguments, bytes_at

_NOWHERE, _ARENA, _LENT = range(3)
"""The bases of a call: zero, for what lies at a fixed address; its arena; each array it is lent."""
_NO_ARENA = memory.block(0)
_SLACK = 1.5

Run = Callable[[Mapping[int, np.ndarray]], None]


def _named_by(task: Task) -> tuple[Expr, ...]:
    assert task.variant
    return (*task.variant.sizes, task.variant.work)


class Batch:
    """All that does not depend on the sizes. Equal shapes and launches are then worked out once."""

    def __init__(
        self,
        tasks: Sequence[Task],
        types: Sequence[TensorType],
        functions: Mapping[int, Any],
        fixed: Mapping[int, np.ndarray],
        lent: Sequence[int],
        held: Mapping[int, np.ndarray] | None = None,
    ) -> None:
        """`fixed` values lie in these arrays, and each call brings arrays for the `lent` ones.

        It brings the `held` ones too, which are always the same arrays, though they may change.
        """
        placed = {**fixed, **(held or {})}
        self.types, self.functions, self.fixed = types, functions, fixed
        self.lent = {value: base for base, value in enumerate(lent, _LENT)}
        self.accesses = [(task.result, task.args) for task in tasks]
        self.steps, self.places = array("q"), array("q", [_NOWHERE, 0]) * len(types)
        self.breaks: list[tuple[int, Task]] = []
        self.distinct: list[Task] = []
        self.inner: dict[int, int] = {}
        """For each value in the arena, the number of its type among the distinct ones."""
        kinds: dict[Hashable, int] = {}
        forms: dict[TensorType, int] = {}
        for task in tasks:
            if variant := task.variant:
                key = (id(variant.kernel), variant.sizes, variant.work)
                if (kind := kinds.setdefault(key, len(kinds))) == len(self.distinct):
                    self.distinct.append(task)
                self.steps.extend((kind, len(task.args) + 1, *task.args, task.result))
            else:
                self.breaks.append((len(self.steps), task))
            writes = task.variant or task.driver
            if writes and task.result not in placed and task.result not in self.lent:
                self.inner[task.result] = forms.setdefault(types[task.result], len(forms))
                self.places[2 * task.result] = _ARENA
        for value, whole in placed.items():
            self.places[2 * value + 1] = whole.ctypes.data
        for value, base in self.lent.items():
            self.places[2 * value] = base
        self.lives = placement.lifetimes(self.accesses, self.inner)
        self._launches = BySizes(self.distinct, _named_by, self._launch)
        self._lengths = BySizes([*forms], lambda type: type.shape, bytes_at)
        self._layout: tuple[list[int], array[int], int] | None = None
        """The bytes for each form that the last arena had room for, its places, and its size."""

    def _launch(self, task: Task, sizes: Sizes, threads: int) -> "array[int]":
        variant = task.variant
        assert variant
        function = self.functions[id(variant.kernel)]
        return pool.launch(variant.kernel, function, *arguments(variant, task.node, sizes, threads))

    def _arena(self, sizes: Sizes) -> tuple["array[int]", int]:
        """The place of every value, and the bytes of the arena.

        A layout serves any values that are no longer than its own, so one grows to fit them all.
        """
        distinct = self._lengths(sizes)
        if last := self._layout:
            both = [*map(max, distinct, last[0])]
            if sum(both) <= _SLACK * sum(distinct):
                if both == last[0]:
                    return last[1:]
                distinct = both
        lengths = {value: distinct[form] for value, form in self.inner.items()}
        offsets, size = placement.place(self.lives, lengths)
        check_arena(self.accesses, lengths, offsets, size)
        if size >= 2**62:
            raise InputError(no_memory(f"the {size} bytes that these sizes need"))
        places = self.places[:]
        for value in lengths:
            places[2 * value + 1] = offsets[value]
        self._layout = distinct, places, size
        return places, size

    def at_sizes(self, sizes: Sizes, threads: int, *, once: bool = False) -> Run:
        """A function of the lent arrays. If it is to run `once`, its arena is not kept."""
        launches = self._launches(sizes, threads)
        places, size = self._arena(sizes)
        launch, end = pool.List(launches, self.steps, places, threads).run, len(self.steps)
        breaks = []
        for position, task in self.breaks:
            work = task.at_break(self.types[task.result], sizes, threads)
            values = (*task.args, task.result) if task.driver else task.args
            if all(value in self.fixed for value in values):
                work([self.fixed[value] for value in values])
            else:
                lengths = [bytes_at(self.types[value], sizes) for value in values]
                breaks.append((position, work, [*zip(values, lengths, strict=True)]))

        def held(value: int, length: int, lent: Mapping[int, np.ndarray], arena: Any) -> Any:
            if value in self.inner:
                return arena.bytes[places[2 * value + 1] :][:length]
            return self.fixed[value] if value in self.fixed else lent[value]

        def run(lent: Mapping[int, np.ndarray]) -> None:
            arena = (memory.block if once else memory.borrow)(size) if size else _NO_ARENA
            try:
                bases, start = [0, arena.address, *[memory.address(lent[v]) for v in self.lent]], 0
                for position, work, operands in breaks:
                    launch(bases, start, position)
                    start = position
                    work([held(value, length, lent, arena) for value, length in operands])
                launch(bases, start, end)
            finally:
                if size and not once:
                    memory.give_back(arena)

        return run
