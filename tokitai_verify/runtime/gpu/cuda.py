"""NVIDIA's driver through pycuda, which raises an error for every failing return code."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np

from tokitai_verify.errors import ToolchainError
from tokitai_verify.runtime import toolchain
from tokitai_verify.runtime.gpu.driver import Launcher, OutOfMemoryError
from tokitai_verify.source.gpu_table import OPTIONS

_OLDEST = (8, 0)
"""The first with late copies, and with matrix instructions for bf16."""


def compiled(text: str, architecture: str) -> bytes:
    nvcc = toolchain.vendor_program("nvcc", "CUDA_HOME", "/usr/local/cuda")
    return toolchain.built(text, ".cu", [nvcc, "-cubin", f"-arch={architecture}", *OPTIONS["cuda"]])


def _undying(resource: Any) -> Any:
    """pycuda's destructors warn on another thread, and abort the process after a fork."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))
    return resource


class Cuda:
    dlpack = (2, 1)

    def __init__(self) -> None:
        try:
            self.api: Any = import_module("pycuda.driver")
        except ImportError as error:
            raise ToolchainError(
                f"pycuda or NVIDIA's driver is missing ({error}); install Tokitai's extra [cuda]"
            ) from error
        with self._reported():
            self.api.init()
            if not self.api.Device.count():
                raise ToolchainError("the driver reports no device")
            device = self.api.Device(0)
            self.name: str = device.name()
            self.version: int = self.api.get_driver_version()
            major, minor = device.compute_capability()
            self.architecture = f"sm_{major}{minor}"
            if (major, minor) < _OLDEST:
                raise ToolchainError(f"{self.name} is {self.architecture}, and sm_80 is the oldest")
            limit = self.api.device_attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
            self.shared_bytes: int = device.get_attribute(limit)
            # PyTorch and CuPy use the primary context too, so their pointers are valid in it.
            self.context = device.retain_primary_context()

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except self.api.Error as error:
            raise ToolchainError(f"CUDA: {error}") from error

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._reported():
            self.context.push()
            try:
                yield
            finally:
                self.api.Context.pop()

    def leave(self) -> None:
        """An interrupt can leave the context pushed, and pycuda would then abort at exit."""
        with suppress(self.api.Error):
            while self.api.Context.get_current() == self.context:
                self.api.Context.pop()

    def compile(self, text: str) -> bytes:
        return compiled(text, self.architecture)

    def load(self, binary: bytes) -> Any:
        return _undying(self.api.module_from_buffer(binary))

    def launcher(
        self, module: Any, name: str, signature: str, threads: int, shared: int
    ) -> Launcher:
        function = module.get_function(name)
        function.set_attribute(self.api.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        function.prepare(signature)

        def launch(blocks: int, *arguments: int) -> None:
            function.prepared_call((blocks, 1), (threads, 1, 1), *arguments, shared_size=shared)

        return launch

    def free_bytes(self) -> int:
        return int(self.api.mem_get_info()[0])

    def allocate(self, size: int) -> Any:
        try:
            return _undying(self.api.mem_alloc(size))
        except self.api.MemoryError as error:
            raise OutOfMemoryError(f"{self.name} has no room for {size} more bytes") from error

    def free(self, memory: Any) -> None:
        memory.free()
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(memory))

    def upload(self, to: int, data: np.ndarray) -> None:
        self.api.memcpy_htod(to, data)

    def download(self, data: np.ndarray, source: int) -> None:
        self.api.memcpy_dtoh(data, source)

    def copy(self, to: int, source: int, size: int) -> None:
        self.api.memcpy_dtod(to, source, size)

    def synchronize(self) -> None:
        self.api.Context.synchronize()
