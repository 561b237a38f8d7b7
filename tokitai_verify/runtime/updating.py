"""A plan that keeps some inputs, and makes the output of the same label in each one's memory.

The order of the launches is chosen here, and `checker/arena.py` decides whether it serves.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from tokitai_verify.checker.arena import check_overwrites
from tokitai_verify.checker.obligation import require
from tokitai_verify.runtime.executable import Executable
from tokitai_verify.runtime.tasks import Task, Way


def _overwritten(task: Task) -> int | None:
    """The operand that the task's kernel in place takes, unless it also reads it as another."""
    if not (task.variant and task.variant.in_place):
        return None
    old = task.args[task.variant.overwritten]
    return old if task.args.count(old) == 1 else None


def _in_order(nodes: Sequence[list[Way]], olds: dict[int, int]) -> list[list[Way]]:
    """A node that overwrites waits for the old value's other readers, and for all that may fail.

    The rest keep their order. Where two would wait for each other, one is dropped from `olds`.
    """
    lasts = [ways[0].tasks[-1] for ways in nodes]
    makers = {task.result: n for n, task in enumerate(lasts)}
    reads = [{arg for way in ways for task in way.tasks for arg in task.args} for ways in nodes]
    readers = defaultdict[int, set[int]](set)
    for n, values in enumerate(reads):
        for value in values:
            readers[value].add(n)
    breaks = {n for n, task in enumerate(lasts) if not task.variant}
    while True:
        waits = {n: {makers[v] for v in values if v in makers} for n, values in enumerate(reads)}
        for new, old in olds.items():
            waits[makers[new]] |= breaks | readers[old] - {makers[new]}
        try:
            (sorter := TopologicalSorter(waits)).prepare()
            break
        except CycleError as cycle:
            del olds[next(lasts[n].result for n in cycle.args[1] if lasts[n].result in olds)]
    order, ready = [], list[int]()
    while sorter.is_active():
        for n in sorter.get_ready():
            heapq.heappush(ready, n)
        order.append(nodes[n := heapq.heappop(ready)])
        sorter.done(n)
    return order


class Updating(Executable):
    """An output that cannot be made in place is returned like any other."""

    def __init__(self, base: Executable, state: Mapping[str, np.ndarray]) -> None:
        """The arrays have passed the guards, and share no memory."""
        super().__init__(base.admitted, base.isa, drivers=base.drivers)
        self.functions, tasks = base.functions, self.tasks
        self.inputs = {label: v for label, v in tasks.inputs.items() if label not in state}
        self.held = {tasks.inputs[label]: array for label, array in state.items()}
        values = {label: tasks.numbers[name] for label, name in self.outputs}
        wanted = {values[label]: tasks.inputs[label] for label in state if label in values}
        nodes, returned = tasks.segments[-1].nodes, {*values.values()}
        self.olds = {
            new: wanted[new]
            for ways in nodes
            if (new := ways[0].tasks[-1].result) in wanted
            and wanted[new] not in returned
            and all(_overwritten(way.tasks[-1]) == wanted[new] for way in ways if way.on_cpu)
        }
        """For each value that is made in place, the one whose memory it takes."""
        nodes[:] = _in_order(nodes, self.olds)
        self.held |= {new: self.held[old] for new, old in self.olds.items()}
        done = {k for k in state if k in values and self.olds.get(values[k]) == tasks.inputs[k]}
        self.outputs = tuple(output for output in self.outputs if output[0] not in done)

    def _checked(self, tasks: list[Task]) -> list[Task]:
        launches, run = list[tuple[int, Sequence[int], int | None]](), []
        for task in tasks:
            old, variant = None, task.variant
            if task.result in self.olds:
                old = _overwritten(task)
                assert variant and variant.in_place and old is not None
                require(self.held[old] is self.held[task.result], "a value is made elsewhere")
                task = task._replace(variant=replace(variant, kernel=variant.in_place))
            launches.append((task.result, [arg for arg in task.args if arg != old], old))
            run.append(task)
        check_overwrites([*launches, (-1, [self.tasks.numbers[x] for _, x in self.outputs], None)])
        return run
