"""AMD's driver, through the HIP runtime's module interface and ctypes."""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from ctypes.util import find_library
from pathlib import Path
from typing import Any

import numpy as np

from tokitai_verify.errors import ToolchainError
from tokitai_verify.kernel.devices import HIP
from tokitai_verify.runtime import toolchain
from tokitai_verify.runtime.gpu.driver import Launcher, OutOfMemoryError
from tokitai_verify.source.gpu_table import OPTIONS

ARCHITECTURE = "gfx90a"
"""Other generations have other matrix instructions, or waves of 32."""
_ROOT = ("ROCM_PATH", "/opt/rocm")
_OUT_OF_MEMORY = 2
_TO_DEVICE, _TO_HOST, _WITHIN_DEVICE = 1, 2, 3
_PROPERTIES_BYTES = 2**14
"""More than the structure takes in any release. Its layout differs among them."""


def compiled(text: str) -> bytes:
    command = [toolchain.vendor_program("hipcc", *_ROOT), "--genco"]
    command += [f"--offload-arch={ARCHITECTURE}", *OPTIONS["hip"]]
    # Where nvcc is installed too, hipcc would otherwise hand the file to it.
    return toolchain.built(text, ".hip", command, {"HIP_PLATFORM": "amd"})


def _library() -> ctypes.CDLL:
    own = Path(os.environ.get(*_ROOT), "lib/libamdhip64.so")
    if not (name := str(own) if own.exists() else find_library("amdhip64")):
        raise ToolchainError("the HIP runtime, libamdhip64, is missing; install ROCm")
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise ToolchainError(f"the HIP runtime does not load: {error}") from error


class Hip:
    dlpack = (10, 0)
    architecture, shared_bytes = ARCHITECTURE, HIP.shared_bytes

    def __init__(self) -> None:
        self.api = _library()
        self.api.hipGetErrorString.restype = ctypes.c_char_p
        if not self._number("hipGetDeviceCount"):
            raise ToolchainError("the driver reports no device")
        about = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        self._call("hipGetDeviceProperties", about, 0)
        self.name, self.version = about.value.decode(), self._number("hipDriverGetVersion")
        found = re.findall(r"gfx\w+", about.raw.decode("latin-1"))
        if ARCHITECTURE not in found:
            raise ToolchainError(f"{self.name} is {'/'.join(found)}, and only gfx90a is supported")

    def _call(self, function: str, *arguments: Any) -> None:
        if code := self.api[function](*arguments):
            kind = OutOfMemoryError if code == _OUT_OF_MEMORY else ToolchainError
            raise kind(f"HIP: {function} failed: {self.api.hipGetErrorString(code).decode()}")

    def _number(self, function: str) -> int:
        self._call(function, byref(number := c_int()))
        return number.value

    @contextmanager
    def active(self) -> Iterator[None]:
        before = self._number("hipGetDevice")
        self._call("hipSetDevice", 0)
        try:
            yield
        finally:
            self._call("hipSetDevice", before)

    def leave(self) -> None:
        """HIP keeps no stack of contexts."""

    def compile(self, text: str) -> bytes:
        return compiled(text)

    def load(self, binary: bytes) -> Any:
        self._call("hipModuleLoadData", byref(module := c_void_p()), binary)
        # The runtime may read the image for as long as the module lives.
        return module, binary

    def launcher(
        self, module: Any, name: str, signature: str, threads: int, shared: int
    ) -> Launcher:
        self._call("hipModuleGetFunction", byref(function := c_void_p()), module[0], name.encode())
        kinds: list[Any] = [{"P": c_void_p, "i": c_int}[code] for code in signature]

        def launch(blocks: int, *arguments: int) -> None:
            values = [kind(value) for kind, value in zip(kinds, arguments, strict=True)]
            pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
            shape = map(c_uint, (blocks, 1, 1, threads, 1, 1, shared))
            self._call("hipModuleLaunchKernel", function, *shape, None, pointers, None)

        return launch

    def free_bytes(self) -> int:
        self._call("hipMemGetInfo", byref(free := c_size_t()), byref(c_size_t()))
        return free.value

    def allocate(self, size: int) -> Any:
        self._call("hipMalloc", byref(memory := c_void_p()), c_size_t(size))
        return memory.value

    def free(self, memory: Any) -> None:
        self._call("hipFree", c_void_p(memory))

    def _copy(self, to: int, source: int, size: int, direction: int) -> None:
        self._call("hipMemcpy", c_void_p(to), c_void_p(source), c_size_t(size), direction)

    def upload(self, to: int, data: np.ndarray) -> None:
        self._copy(to, data.ctypes.data, data.nbytes, _TO_DEVICE)

    def download(self, data: np.ndarray, source: int) -> None:
        self._copy(data.ctypes.data, source, data.nbytes, _TO_HOST)

    def copy(self, to: int, source: int, size: int) -> None:
        self._copy(to, source, size, _WITHIN_DEVICE)

    def synchronize(self) -> None:
        self._call("hipDeviceSynchronize")
