"""Memory for temporaries. The last few blocks are kept, for fresh pages are slow to touch."""

import math
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

_LINE, _KEPT = 64, range(2**18, 24 * 2**20)
"""The sizes that are worth keeping, in bytes."""
_spare: deque[np.ndarray] = deque(maxlen=3)


def borrow(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """No two threads get the same block, for taking one from the queue is atomic."""
    size, block = math.prod(shape) * dtype.itemsize, None
    if size not in _KEPT:
        return np.empty(shape, dtype)
    with suppress(IndexError):
        for _ in range(len(_spare)):
            if size <= len(found := _spare.popleft()) - _LINE <= 2 * size:
                block = found
                break
            _spare.append(found)
    block = np.empty(size + _LINE, np.uint8) if block is None else block
    return np.ndarray(shape, dtype, block, -block.ctypes.data % _LINE)


def give_back(array: np.ndarray) -> None:
    """Nothing may use the array afterwards."""
    if isinstance(array.base, np.ndarray):
        _spare.append(array.base)
