"""An admitted plan, compiled and ready to be called."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np

from tokitai_verify.admission import Admitted
from tokitai_verify.algebra.domains import i64
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.viewed import seen_as
from tokitai_verify.checker.arena import LINE
from tokitai_verify.graph.conditions import Conditions
from tokitai_verify.runtime import memory
from tokitai_verify.runtime.batch import Batch
from tokitai_verify.runtime.build import functions_of
from tokitai_verify.runtime.tasks import Driver, Sizes, Task, Tasks, bytes_at, needed, shape_at
from tokitai_verify.source.isa import Isa

_REMEMBERED_CHOICES, _REMEMBERED_COUNTS = 64, 256

Arrays = dict[str, Any]
Values = dict[int, Any]
Form = tuple[tuple[int, ...], np.dtype[Any]]


class Call(Protocol):
    def __call__(self, inputs: Arrays, /, *, found: dict[str, int] | None = None) -> Arrays:
        """`found` is given every size, with those that depend on data."""


class Prepared(NamedTuple):
    """A segment at given sizes."""

    run: Callable[[Values], None]
    """It adds the segment's results to the values."""
    sizes: Sizes
    outputs: list[tuple[str, int, Form, bool]]


class Executable:
    """Outputs are fresh arrays. What is the same in every call is computed for the first alone.

    That is after the guards have passed once, for a kernel's proof may rest on what they check.
    """

    def __init__(
        self,
        admitted: Admitted,
        isa: Isa,
        progress: Callable[[str, int, int], None] = lambda *_: None,
        drivers: Mapping[str, Driver] | None = None,
    ) -> None:
        self.admitted, self.progress, self.drivers = admitted, progress, drivers
        self.derivation, self.graph, self.isa = admitted.derivation, admitted.derivation.graph, isa
        self.tasks = tasks = Tasks(admitted.derivation, drivers or {})
        self.kept: Values = {
            value: memory.resident(admitted.model.constants[digest])
            for digest, value in tasks.constants.items()
        }
        """An entry is added once it is whole, and is never replaced."""
        self.inputs, self.outputs = tasks.inputs, self.graph.outputs
        self.held: Values = {}
        """The values that lie in the same array in every call. See `updating`."""
        self._conditions = Conditions(admitted.model.graph)
        self._hints = [
            [*{way.when: 0 for ways in segment.nodes for way in ways}] for segment in tasks.segments
        ]
        self._batches: dict[tuple[int, ...], Batch] = {}
        self._after = lru_cache(_REMEMBERED_COUNTS)(self._bound)
        self._folding = threading.RLock()

    @cached_property
    def functions(self) -> dict[int, Any]:
        """The kernels for the processor, compiled."""
        kernels = [kernel for kernel in self.derivation.kernels if not kernel.device]
        return functions_of(kernels, self.isa, self.progress)

    @cached_property
    def _returned(self) -> list[tuple[str, str, bool]]:
        """Each output, and whether it must be copied because its memory is someone else's too."""
        made = {value for each in self.tasks.segments for value in each.results}
        unshared, found = made - self.tasks.lasting - self.held.keys(), []
        for label, name in self.outputs:
            found.append((label, name, (value := self.tasks.numbers[name]) not in unshared))
            unshared.discard(value)
        return found

    def _outputs(self, sizes: Sizes) -> Iterator[tuple[str, int, Form, bool]]:
        for label, name, shared in self._returned:
            type = self.graph.types[name]
            yield (
                label,
                self.tasks.numbers[name],
                (shape_at(type, sizes), type.domain.dtype),
                shared,
            )

    def _fold(
        self, tasks: Sequence[Task], wanted: Collection[int], sizes: Sizes, threads: int
    ) -> None:
        """The values share one block, which is then large enough for huge pages."""
        types, kept = self.tasks.types, self.kept.copy()
        if not (wanted := sorted(value for value in wanted if value not in kept)):
            return
        lengths = (-(-bytes_at(types[value], {}) // LINE) * LINE for value in wanted)
        *offsets, size = accumulate(lengths, initial=0)
        block = memory.block(size).bytes
        made = {
            value: np.ndarray(shape_at(types[value], {}), types[value].domain.dtype, block, offset)
            for value, offset in zip(wanted, offsets, strict=True)
        }
        batch = Batch(needed(tasks, wanted, kept)[0], types, self.functions, kept | made, ())
        batch.at_sizes(sizes, threads, once=True)({})
        for value, array in made.items():
            self.kept.setdefault(value, array)

    def _checked(self, tasks: list[Task]) -> list[Task]:
        """What a segment runs, given its tasks in the checker's order."""
        return tasks

    def _batch(self, number: int, sizes: Sizes, threads: int) -> Batch:
        holds = {hint: evaluate(hint, sizes) for hint in self._hints[number]}
        if batch := self._batches.get(choices := (number, *holds.values())):
            return batch
        segment, tasks = self.tasks.segments[number], list[Task]()
        for ways in segment.nodes:
            tasks += min((w for w in ways if w.on_cpu), key=lambda w: not holds[w.when]).tasks
        each_call, given = self.tasks.in_each_call(tasks, segment.results)
        lasting = given & self.tasks.lasting
        with self._folding:
            self._fold(tasks, lasting, sizes, threads)
        fixed = {value: self.kept[value] for value in lasting}
        lent = [*{*given, *segment.results} - lasting - self.held.keys()]
        if len(self._batches) >= _REMEMBERED_CHOICES * len(self._hints):
            self._batches.clear()
        batch = Batch(
            self._checked(each_call), self.tasks.types, self.functions, fixed, lent, self.held
        )
        return self._batches.setdefault(choices, batch)

    def segment_at(self, number: int, sizes: Sizes, threads: int) -> Callable[[Values], None]:
        batch, types = self._batch(number, sizes, threads), self.tasks.types
        launch = batch.at_sizes(sizes, threads)
        fresh = [
            (value, memory.allocator(shape_at(types[value], sizes), types[value].domain.dtype))
            for value in self.tasks.segments[number].results
            if value in batch.lent
        ]

        def run(values: Values) -> None:
            for value, allocate in fresh:
                values[value] = allocate()
            launch(values)

        return run

    def prepared(self, number: int, sizes: Sizes, threads: int) -> Prepared:
        outputs = [] if self.tasks.segments[number].bind else [*self._outputs(sizes)]
        return Prepared(self.segment_at(number, sizes, threads), sizes, outputs)

    def _bound(self, number: int, count: int, threads: int, *sizes: tuple[str, int]) -> Prepared:
        """The segment that follows this one, if the guards admit the size that it has found."""
        bind = self.tasks.segments[number].bind
        assert bind
        return self.prepared(number + 1, self._conditions.bind(bind, count, dict(sizes)), threads)

    def through(
        self, now: Prepared, inputs: Arrays, threads: int, found: dict[str, int] | None
    ) -> tuple[Values, Prepared]:
        """Run the first segment and all that follow. Returns the values, and the last segment."""
        values = self.held | {value: inputs[label] for label, value in self.inputs.items()}
        now.run(values)
        if self.graph.binds:
            for number, bind in enumerate(self.graph.binds.values()):
                value = self.tasks.numbers[bind.name]
                array = np.asarray(values[value] if value in values else self.kept[value])
                count = int(seen_as(array, (), i64.dtype))
                (now := self._after(number, count, threads, *now.sizes.items())).run(values)
        if found is not None:
            found.update(now.sizes)
        return values, now

    def at_sizes(self, sizes: Sizes, threads: int) -> Call:
        """The plan as a function of inputs that have passed the guards with these sizes."""
        first = self.prepared(0, sizes, threads)

        def call(inputs: Arrays, /, *, found: dict[str, int] | None = None) -> Arrays:
            (values, last), results = self.through(first, inputs, threads, found), {}
            for label, value, form, shared in last.outputs:
                array = seen_as(values[value] if value in values else self.kept[value], *form)
                results[label] = array.copy() if shared else array
            return results

        return call
