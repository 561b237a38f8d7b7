"""Aligned arrays, and arenas. Those are kept between calls, for fresh pages are slow to touch."""

import ctypes
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.checker.arena import LINE
from tokitai_verify.errors import InputError
from tokitai_verify.room import installed, no_memory

KEPT_BYTES, _KEPT_ARENAS = 2**28, 16
_SURELY_THERE = 2**28
_WORTH_ALIGNING = 2**16


class Block(NamedTuple):
    bytes: np.ndarray
    address: int


def address(array: np.ndarray) -> int:
    """`array.ctypes.data`, which takes four times as long, and is needed on every call."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):  # it is read-only, empty, or of a dtype that has no format
        return array.ctypes.data


def block(size: int) -> Block:
    """Fresh and aligned. NumPy asks the system for huge pages from 4 MiB on."""
    try:
        # The system may promise more than a container has, and end the process that touches it.
        if size > _SURELY_THERE and size > installed():
            raise MemoryError
        room = np.empty(size + LINE, np.uint8)
    except (MemoryError, ValueError):
        raise InputError(no_memory(f"the {size} bytes that these sizes need")) from None
    start = -(first := address(room)) % LINE
    return Block(room[start : start + size], first + start)


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], np.ndarray]:
    """It makes fresh arrays, which are aligned unless that takes longer than it saves."""
    size = math.prod(shape) * dtype.itemsize

    def allocate() -> np.ndarray:
        try:
            if size < _WORTH_ALIGNING:
                return np.empty(shape, dtype)
            return np.ndarray(shape, dtype, block(size).bytes)
        except (MemoryError, ValueError, InputError):
            raise InputError(no_memory(f"a {dtype}{list(shape)}")) from None

    return allocate


def resident(array: np.ndarray) -> np.ndarray:
    """A constant as kernels read it. A large one is not worth a second copy to align it."""
    array = np.require(array, None, ("C", "A"))
    if array.nbytes > _WORTH_ALIGNING or not array.ctypes.data % LINE:
        return array
    copy: np.ndarray = np.ndarray(array.shape, array.dtype, block(array.nbytes).bytes)
    copy[...] = array
    return copy


# It has no lock, which a signal handler or the child of a fork might find held. No two threads get
# the same arena, for each operation on the queue is atomic.
_idle: deque[Block] = deque(maxlen=_KEPT_ARENAS)


def borrow(size: int) -> Block:
    """The arena that was last given back, or a larger one in its place."""
    with suppress(IndexError):
        if len((found := _idle.pop()).bytes) >= size:
            return found
        del found
        # Sizes that grow call by call would otherwise get a fresh one each time.
        if size + size // 4 <= KEPT_BYTES:
            size += size // 4
    return block(size)


def give_back(arena: Block) -> None:
    """Nothing may use it afterwards."""
    if len(arena.bytes) <= KEPT_BYTES:
        _idle.append(arena)
        with suppress(IndexError):
            while len(_idle) > 1 and kept_bytes() > KEPT_BYTES:
                _idle.popleft()


def kept_bytes() -> int:
    return sum(len(arena.bytes) for arena in _idle.copy())


def release() -> None:
    _idle.clear()
