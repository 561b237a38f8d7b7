"""The Python side of `pool.c`."""

import ctypes
import math
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.algebra.indices import concrete
from tokitai_verify.algebra.types import MACHINE
from tokitai_verify.errors import ToolchainError
from tokitai_verify.kernel.grid import boxes
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.provers.discharge import cores
from tokitai_verify.runtime import toolchain

_FAILURES = {
    -1: "there is no memory for a kernel's packing buffers",
    -2: "this thread cannot be made to round to nearest and keep subnormals",
}


@cache
def launcher() -> Any:
    text = Path(__file__).with_suffix(".c").read_text()
    run = toolchain.load(text, ("-std=gnu11", "-O1")).tokitai_run
    run.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    run.restype = ctypes.c_int64
    return run


def scratch_bytes(kernel: Kernel) -> list[int]:
    return [
        MACHINE[buffer.type].dtype.itemsize * math.prod(concrete(buffer.shape, {}))
        for buffer in kernel.scratch
    ]


def launch(kernel: Kernel, function: Any, sizes: Sequence[int], parts: int) -> "array[int]":
    """A `struct launch`."""
    cut, scratch = boxes(kernel, sizes, parts), scratch_bytes(kernel)
    counts = (len(sizes), len(scratch), len(cut), 2 * len(kernel.grid))
    bounds = [bound for box in cut for axis in box for bound in axis]
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    return array("q", (address, *counts, *sizes, *scratch, *bounds))


class List:
    """A `struct list`, and the arrays that it points into."""

    def __init__(
        self,
        launches: Sequence["array[int]"],
        steps: "array[int]",
        places: "array[int]",
        threads: int,
    ) -> None:
        tables = (array("q", [each.buffer_info()[0] for each in launches]), steps, places)
        head = array("q", [*(each.buffer_info()[0] for each in tables), threads > cores()])
        self._held, self._run = (launches, tables, head), launcher()
        self._address = head.buffer_info()[0]

    def run(self, bases: Sequence[int], start: int, stop: int) -> None:
        """The steps between two positions. C comes back now and then, so that Ctrl-C is seen."""
        table = array("Q", bases)
        while start < stop:
            if (start := self._run(self._address, table.buffer_info()[0], start, stop)) < 0:
                raise ToolchainError(_FAILURES[start])


def prepare(
    kernel: Kernel, function: Any, sizes: Sequence[int], parts: int
) -> Callable[[Sequence[np.ndarray]], None]:
    """One call of the kernel at these sizes, on inputs and an output that the caller guards."""
    buffers = range(len(kernel.stages.inputs) + 1)
    steps = array("q", (0, len(buffers), *buffers))
    places = array("q", [number for base in buffers for number in (base, 0)])
    alone = List([launch(kernel, function, sizes, parts)], steps, places, parts)
    return lambda arrays: alone.run([each.ctypes.data for each in arrays], 0, len(steps))
