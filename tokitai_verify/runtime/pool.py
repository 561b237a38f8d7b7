"""The Python side of `pool.c`."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import MACHINE
from tokitai_verify.errors import ToolchainError
from tokitai_verify.kernel.grid import boxes
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.runtime import toolchain

_FAILURES = {
    1: "there is no memory for a kernel's packing buffers",
    2: "this thread cannot be made to round to nearest and keep subnormals",
}
_Integers = ctypes.POINTER(ctypes.c_int64)


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        *((name, _Integers) for name in ("sizes", "boxes", "scratch_bytes")),
        *((name, ctypes.c_int64) for name in ("box_count", "box_length", "scratch_count")),
    )


@cache
def launcher() -> Any:
    text = Path(__file__).with_suffix(".c").read_text()
    return toolchain.load(text, ("-std=gnu11", "-O1")).tokitai_launch


def scratch_bytes(kernel: Kernel) -> list[int]:
    return [
        MACHINE[buffer.type].dtype.itemsize * math.prod(evaluate(n, {}) for n in buffer.shape)
        for buffer in kernel.scratch
    ]


def _integers(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


def prepare(
    kernel: Kernel, function: Any, sizes: Sequence[int], parts: int
) -> Callable[[Sequence[np.ndarray]], None]:
    """A call of the kernel at these sizes, on inputs and an output that the caller guards."""
    cut, scratch = boxes(kernel, sizes, parts), scratch_bytes(kernel)
    bounds = [bound for box in cut for axis in box for bound in axis]
    launch = _Launch(
        ctypes.cast(function, ctypes.c_void_p),
        *map(_integers, (sizes, bounds, scratch)),
        *(len(cut), 2 * len(kernel.grid), len(scratch)),
    )
    run, described = launcher(), ctypes.byref(launch)
    pointers = ctypes.c_void_p * (len(kernel.stages.inputs) + 1)

    def call(buffers: Sequence[np.ndarray]) -> None:
        if status := run(described, pointers(*[buffer.ctypes.data for buffer in buffers])):
            raise ToolchainError(_FAILURES[status])

    return call
