"""The part of `pycuda.driver` that a launcher needs, and as strict as the real one."""

import ctypes
import os
import struct
import threading
import warnings
from ctypes import c_bool, c_char_p, c_uint, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path

import numpy as np


class Error(Exception): ...


class LogicError(Error): ...


class LaunchError(Error): ...


class MemoryError(Error): ...


class RuntimeError(Error): ...


class _Kernel(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("signature", c_char_p), ("bound", c_uint))


class _Contexts(threading.local):
    def __init__(self):
        self.stack = []


device_attribute = IntEnum("device_attribute", {"MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97})
function_attribute = IntEnum("function_attribute", {"MAX_DYNAMIC_SHARED_SIZE_BYTES": 8})

_shim = ctypes.CDLL(str(Path(__file__).parents[2] / "lib/libshim.so"))
for _function, _result, *_parameters in [
    (_shim.shim_allocate, c_void_p, c_uint64),
    (_shim.shim_free, c_bool, c_void_p),
    (_shim.shim_copy, c_bool, c_void_p, c_void_p, c_uint64),
    (_shim.shim_load, c_void_p, c_char_p, c_uint64),
    (_shim.shim_arch, c_char_p, c_void_p),
    (_shim.shim_find, ctypes.POINTER(_Kernel), c_void_p, c_char_p),
    (_shim.shim_launch, c_bool, c_void_p, c_uint, c_uint, c_uint, c_void_p),
]:
    _function.restype, _function.argtypes = _result, _parameters
_contexts = _Contexts()
_initialised = False


def _require(condition, call, reason="invalid argument", error=LogicError):
    if not condition:
        raise error(f"{call} failed: {reason}")


def _enter(call, *details, needs="context", error=LogicError):
    if log := os.environ.get("SHIM_LOG"):
        with Path(log).open("a") as file:
            file.write(" ".join([call, *map(str, details)]) + "\n")
    _require(_initialised or not needs, call, "initialization error")
    _require(_contexts.stack or needs != "context", call, "invalid device context")
    reason = "out of memory" if error is MemoryError else "unknown error"
    _require(os.environ.get("SHIM_FAIL") != call, call, reason, error)


def _unsigned(value):
    """Boost.Python converts neither NumPy's integers nor negative ones."""
    if not isinstance(value, int | DeviceAllocation):
        raise TypeError(f"Python argument type {type(value)} did not match C++ signature")
    if int(value) < 0:
        raise OverflowError("can't convert negative value to unsigned int")
    return int(value)


def _devices():
    return int(os.environ.get("SHIM_DEVICES", 1))


def _shared_limit():
    return int(os.environ.get("SHIM_SHARED", 166912))


def _capability(arch):
    return divmod(int(arch[3:].rstrip("af")), 10) if arch.startswith("sm_") else None


def _own_capability():
    return _capability(os.environ.get("SHIM_ARCH", "")) or (8, 0)


def init(flags=0):
    global _initialised
    _enter("init", needs=None)
    _require(_devices(), "init", "no CUDA-capable device is detected", RuntimeError)
    _initialised = True


def get_driver_version():
    _enter("get_driver_version", needs=None)
    return 13000


class Device:
    def __init__(self, number):
        _enter("Device", needs="init")
        _require(0 <= number < _devices(), "Device", "invalid device ordinal")
        self._number = number

    @staticmethod
    def count():
        _enter("count", needs="init")
        return _devices()

    def name(self):
        _enter("name", needs="init")
        return "Shim CUDA device"

    def compute_capability(self):
        _enter("compute_capability", needs="init")
        return _own_capability()

    def get_attribute(self, attribute):
        _enter("get_attribute", needs="init")
        _require(attribute is device_attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, "get_attribute")
        return _shared_limit()

    def retain_primary_context(self):
        _enter("retain_primary_context", needs="init")
        return Context(self._number)


class Context:
    def __init__(self, device):
        self._device, self._thread = device, threading.get_ident()

    def push(self):
        _enter("push", needs="init")
        _contexts.stack.append(self)

    @staticmethod
    def pop():
        _enter("pop")
        _contexts.stack.pop()

    @staticmethod
    def get_current():
        return _contexts.stack[-1] if _contexts.stack else None

    @staticmethod
    def synchronize():
        _enter("synchronize", error=LaunchError)


class DeviceAllocation:
    def __init__(self, address):
        self._address, self._context = address, Context.get_current()

    def __index__(self):
        return self._address

    def free(self):
        """pycuda activates the owning context itself, but only on the thread that retained it."""
        context, self._context = self._context, None
        _require(context, "free", "invalid resource handle")
        if context is Context.get_current() or context._thread == threading.get_ident():
            _enter("free", needs=None)
            _shim.shim_free(self._address)
        else:
            message = "device_allocation in out-of-thread context could not be cleaned up"
            warnings.warn(message, stacklevel=2)

    def __del__(self):
        # At exit the module's names may be gone before the last allocation.
        if self._context and _shim:
            self.free()


def mem_get_info():
    _enter("mem_get_info")
    return 2**32, 2**32


def mem_alloc(size):
    _enter("mem_alloc", error=MemoryError)
    _require(_unsigned(size), "mem_alloc")
    address = _shim.shim_allocate(size)
    _require(address, "mem_alloc", "out of memory", MemoryError)
    return DeviceAllocation(address)


def _host(buffer, written=False):
    array = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, np.uint8)
    if not array.flags.forc:
        raise ValueError("ndarray is not contiguous")
    if written and not array.flags.writeable:
        raise ValueError("buffer source array is read-only")
    return array.ctypes.data, array.nbytes


def _copy(call, to, source, size):
    _enter(call, size)
    _require(_shim.shim_copy(_unsigned(to), _unsigned(source), _unsigned(size)), call)


def memcpy_htod(dest, src):
    _copy("memcpy_htod", dest, *_host(src))


def memcpy_dtoh(dest, src):
    address, size = _host(dest, written=True)
    _copy("memcpy_dtoh", address, src, size)


def memcpy_dtod(dest, src, size):
    _copy("memcpy_dtod", dest, src, size)


def module_from_buffer(buffer):
    call, image = "module_from_buffer", bytes(memoryview(buffer))
    _enter(call)
    handle = _shim.shim_load(image, len(image))
    built = handle and _capability(_shim.shim_arch(handle).decode())
    _require(built, call, "device kernel image is invalid")
    major, minor = _own_capability()
    runs = built[0] == major and built[1] <= minor
    _require(runs, call, "no kernel image is available for execution on the device", RuntimeError)
    return Module(handle)


class Module:
    def __init__(self, handle):
        self._handle, self._device = handle, Context.get_current()._device

    def get_function(self, name):
        _enter("get_function")
        kernel = _shim.shim_find(self._handle, name.encode())
        _require(kernel, "get_function", "named symbol not found")
        return Function(kernel, self._device)


class Function:
    def __init__(self, kernel, device):
        self._kernel, self._device, self._shared = kernel, device, 48 * 1024

    def set_attribute(self, attribute, value):
        _enter("set_attribute")
        known = attribute is function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
        _require(known and _unsigned(value) <= _shared_limit(), "set_attribute")
        self._shared = value

    def prepare(self, arg_types):
        self.arg_format = "".join(arg_types)
        return self

    def prepared_call(self, grid, block, *args, shared_size=0):
        call, kernel = "prepared_call", self._kernel.contents
        if not (isinstance(grid, tuple) and isinstance(block, tuple) and len(block) == 3):
            raise TypeError("the grid must be a tuple, and the block a tuple of three")
        (blocks, *other), (threads, *more) = map(_unsigned, grid), map(_unsigned, block)
        values = [
            ctypes.create_string_buffer(struct.pack(code, value))
            for code, value in zip(self.arg_format, args, strict=True)
        ]
        _enter(call, kernel.name.decode(), error=LaunchError)
        _require(Context.get_current()._device == self._device, call, "invalid resource handle")
        _require(self.arg_format.replace("I", "i") == kernel.signature.decode(), call)
        _require({*other, *more} == {1}, call, "the shim has one dimension only")
        _require(0 < blocks < 2**31 and 0 < threads <= kernel.bound, call)
        _require(_unsigned(shared_size) <= self._shared, call)
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        fine = _shim.shim_launch(self._kernel, blocks, threads, shared_size, pointers)
        _require(fine, call, "unspecified launch failure", LaunchError)
