"""An admitted plan on a GPU. Values stay there, but around a node that falls back to the CPU."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tokitai_verify.admission import Admitted
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.errors import InputError, ToolchainError
from tokitai_verify.kernel.devices import ALIGNMENT
from tokitai_verify.runtime import memory, pool
from tokitai_verify.runtime.executable import Arrays, Call, Executable, Values
from tokitai_verify.runtime.gpu import foreign
from tokitai_verify.runtime.gpu.device import DeviceArray, Gpu, reshaped
from tokitai_verify.runtime.gpu.module import Module
from tokitai_verify.runtime.placement import lifetimes
from tokitai_verify.runtime.tasks import Driver, Sizes, Task, Way, arguments, needed, shape_at
from tokitai_verify.source.isa import Isa

_Step = tuple[Task, bool, Callable[[list[Any]], Any]]
"""A task, whether its operands must lie on the device, and what makes its result from them."""


class GpuExecutable(Executable):
    def __init__(
        self,
        admitted: Admitted,
        isa: Isa,
        gpu: Gpu,
        note: Callable[[str], None],
        drivers: Mapping[str, Driver] | None = None,
    ) -> None:
        """`note` is told why a node runs on the CPU."""
        super().__init__(admitted, isa, drivers=drivers)
        self.gpu, self.module, self.note = gpu, Module(admitted, gpu), note
        self.moved: Values = {}
        """Copies of kept values, on the other side."""

    def adopted(self, value: Any, domain: Domain, what: str) -> DeviceArray | None:
        """An input that lies on the device, once it has passed the guards on its elements."""
        if not foreign.is_on_device(value):
            return None
        array = foreign.in_storage(foreign.borrowed(self.gpu, value, what)[0], domain, what)
        if not (domain.size or array._address % ALIGNMENT):
            return array
        with self.gpu.in_use():
            self.gpu.synchronize()
            return self.module.guarded(array, domain, what)

    def _step(self, task: Task, sizes: Sizes, threads: int) -> _Step:
        type, variant = self.tasks.types[task.result], task.variant
        shape, dtype = shape_at(type, sizes), type.domain.dtype
        if variant and (kernel := variant.kernel).device:
            return (
                task,
                True,
                self.module.prepare(kernel, [evaluate(n, sizes) for n in variant.sizes]),
            )
        call: Callable[[list[Any]], Any]
        if variant:
            given, parts = arguments(variant, task.node, sizes, threads)
            call = pool.prepare(kernel, self.functions[id(kernel)], given, parts)
        else:
            call = task.at_break(type, sizes, threads)
            if not task.driver:
                return task, False, call
        allocate = memory.allocator(shape, dtype)

        def make(args: list[Any]) -> Any:
            call([*args, result := allocate()])
            return result

        return task, False, make

    def _steps(self, ways: Sequence[Way], sizes: Sizes, threads: int) -> list[_Step]:
        ways = sorted(ways, key=lambda way: not evaluate(way.when, sizes))
        try:
            return [self._step(task, sizes, threads) for task in ways[0].tasks]
        except (InputError, ToolchainError) as error:
            node = ways[0].tasks[0].node
            if not (way := next((way for way in ways if way.on_cpu), None)):
                raise type(error)(f"{node.span}: {error}") from error
            self.note(f"{node.op} at {node.span} runs on the CPU: {error}")
            return [self._step(task, sizes, threads) for task in way.tasks]

    def _in_order(
        self, tasks: Sequence[Task], steps: Mapping[int, _Step], results: Collection[int]
    ) -> Callable[[Values], None]:
        """It adds the results to the values. One is moved at most once, and freed when spent."""
        accesses, gpu, kept = [(task.result, task.args) for task in tasks], self.gpu, self.kept
        inner = {task.result for task in tasks} - set(results)
        order = [(*steps[result], spent) for result, spent in lifetimes(accesses, inner)]

        def run(values: Values) -> None:
            copies: Values = {}
            for task, on_device, make, spent in order:
                args = []
                for arg in task.args:
                    array, moved = (
                        (values[arg], copies) if arg in values else (kept[arg], self.moved)
                    )
                    if isinstance(array, DeviceArray) != on_device:
                        if arg not in moved:
                            moved[arg] = (gpu.on_device if on_device else gpu.on_host)(array)
                        array = moved[arg]
                    args.append(array)
                values[task.result] = make(args)
                for value in spent:
                    del values[value]
                    copies.pop(value, None)

        return run

    def segment_at(self, number: int, sizes: Sizes, threads: int) -> Callable[[Values], None]:
        steps, gpu, segment = dict[int, _Step](), self.gpu, self.tasks.segments[number]
        for ways in segment.nodes:
            for step in self._steps(ways, sizes, threads):
                steps.setdefault(step[0].result, step)
        tasks = [task for task, _, _ in steps.values()]
        each_call, given = self.tasks.in_each_call(tasks, segment.results)
        with gpu.in_use():
            if wanted := (given & self.tasks.lasting) - self.kept.keys():
                made, before = Values(), set(self.moved)
                self._in_order(needed(tasks, wanted, self.kept)[0], steps, wanted)(made)
                gpu.synchronize()
                self.kept |= made
                for value in self.moved.keys() - before - given:
                    del self.moved[value]
        return self._in_order(each_call, steps, segment.results)

    def at_sizes(self, sizes: Sizes, threads: int) -> Call:
        """The results lie on the device if any input does."""
        first, gpu = self.prepared(0, sizes, threads), self.gpu

        def call(inputs: Arrays, /, *, found: dict[str, int] | None = None) -> Arrays:
            stays = any(isinstance(array, DeviceArray) for array in inputs.values())
            with gpu.in_use():
                if stays:
                    # Whatever stream is writing an input must have finished.
                    gpu.synchronize()
                (values, last), results = self.through(first, inputs, threads, found), {}
                for label, value, form, shared in last.outputs:
                    array = values[value] if value in values else self.kept[value]
                    result: Any = (gpu.on_device if stays else gpu.on_host)(array)
                    if shared and result is array:
                        result = gpu.copied(result) if stays else result.copy()
                    results[label] = reshaped(result, *form)
                # This reports a kernel's failure, and lets the caller reuse its inputs.
                gpu.synchronize()
            return results

        return call
