"""What the runtime needs of a vendor's driver. Every failure is a `ToolchainError`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from tokitai_verify.errors import ToolchainError

Launcher = Callable[..., None]
"""It takes the number of blocks, then the kernel's pointers and sizes."""


class OutOfMemoryError(ToolchainError):
    """A device has no room for an array."""


class Driver(Protocol):
    """One device. All work goes to its default stream, and so runs in the order given."""

    name: str
    version: int
    architecture: str
    shared_bytes: int
    dlpack: tuple[int, int]
    """DLPack's number for this kind of device, and for its default stream."""

    def active(self) -> AbstractContextManager[None]:
        """The other methods may be called only within this."""

    def leave(self) -> None:
        """Called as the process ends."""

    def compile(self, text: str) -> bytes: ...

    def load(self, binary: bytes) -> Any: ...

    def launcher(
        self, module: Any, name: str, signature: str, threads: int, shared: int
    ) -> Launcher:
        """`signature` has a `P` for each pointer and an `i` for each size."""

    def free_bytes(self) -> int: ...

    def allocate(self, size: int) -> Any:
        """Memory whose `int` is its address."""

    def free(self, memory: Any) -> None: ...

    def upload(self, to: int, data: np.ndarray) -> None: ...

    def download(self, data: np.ndarray, source: int) -> None: ...

    def copy(self, to: int, source: int, size: int) -> None: ...

    def synchronize(self) -> None: ...
