"""The types of scalar expressions, and the operators that each type has."""

import re
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from itertools import permutations
from typing import Any

import numpy as np

INDEX = "index"
"""A position or size: an integer in proofs, `int64_t` in C."""
BOOL = "bool"
"""A condition on indices."""
TRUTH = "bool_"
"""A condition on values, in a byte. Every operator reads any byte but 0 as true."""
INTEGER = "int"
"""An unbounded integer. It occurs in proofs and never in a kernel."""
CARRIER = "R"
"""An element of whichever domain a law is applied to."""

MAX_SIZE = 2**40
"""Kernels are proved for sizes up to this, and each call is guarded by it."""
MAX_RANK = 12


@dataclass(frozen=True)
class MachineType:
    """A type that a kernel can hold in memory."""

    numpy_name: str
    operators: frozenset[str]
    bounded: bool = False
    """Whether values stand for natural numbers, so that each operation must be proved in range."""

    @cached_property
    def bits(self) -> int:
        """Read from the name, for `dtype` may import ml_dtypes."""
        return int(found[0]) if (found := re.search(r"\d+", self.numpy_name)) else 8

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.numpy_name in _FOREIGN:
            # It teaches NumPy the name, and can take longer to import than all the rest.
            import_module("ml_dtypes")
        return np.dtype(self.numpy_name)


_FOREIGN = frozenset(
    {"bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"}
)
_CIRCULAR = ("sin", "cos", "tan", "asin", "acos", "atan")
ELEMENTARY = ("exp", "exp2", "expm1", "log", "log2", "log1p", "erf", "tanh", "pow", *_CIRCULAR)
"""The operators on floats that are not correctly rounded."""
ROUNDINGS = ("floor", "ceil", "round", "trunc")
TESTS = frozenset({"less", "less_equal", "equal", "is_nan"})
"""The operators that give a `bool_`."""

_STORED = frozenset({"where"})
_ORDER = _STORED | {"max", "min", "above", "choose", "less", "less_equal", "equal"}
_LOGIC = _ORDER | {"bit_and", "bit_or", "bit_xor", "bit_not"}
_NUMBER = _ORDER | {"add", "sub", "mul", "neg", "fma", "abs", "sign"}
_NUMBER |= {"divide", "floor_divide", "remainder", "fmod"}
_FLOAT = _NUMBER | {"sqrt", "is_nan", *ROUNDINGS, *ELEMENTARY}
_INTEGER = _NUMBER | _LOGIC | {"power", "shift_left", "shift_right"}
_NATURAL = frozenset({"add", "sub", "mul", "div", "mod", "trim"})
_WORD = _NATURAL | {"mul_high", "dot4", "dot4_wrap"}
_LONG = _NATURAL | {"mul32", "add_mod", "mul_mod", "fma_mod", "where", "equal"}
_BITS = frozenset({"bit_and", "bit_or", "bit_xor", "mul_aes", "mul_poly", "where", "equal"})

ARITY = (
    dict.fromkeys(("cast", "convert", "convert_odd", "neg", "abs", "sign", "bit_not", "is_nan"), 1)
    | dict.fromkeys(("sqrt", *ROUNDINGS, *ELEMENTARY), 1)
    | dict.fromkeys(("fma", "choose", "where", "dot4", "dot4_wrap"), 3)
    | {"pow": 2, "add_mod": 3, "mul_mod": 3, "mul_poly": 3, "fma_mod": 4}
)
"""Every other operator takes two operands."""

SIGNED, UNSIGNED = ("i8", "i16", "i32", "i64"), ("u8", "u16", "u32", "u64")
FLOATS, HALVES = ("f32", "f64"), ("f16", "bf16")
QUARTERS = ("f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz")
NARROW = (*HALVES, *QUARTERS)
"""The floats that are for storage alone."""
FLOATING = (*FLOATS, *NARROW)

MACHINE = {
    "f16": MachineType("float16", _STORED),
    "bf16": MachineType("bfloat16", _STORED),
    "f32": MachineType("float32", _FLOAT),
    "f64": MachineType("float64", _FLOAT),
    **{type: MachineType(f"float8_{type[2:]}", _STORED) for type in QUARTERS},
    **{type: MachineType(f"int{type[1:]}", _INTEGER) for type in SIGNED},
    **{type: MachineType(f"uint{type[1:]}", _INTEGER) for type in UNSIGNED},
    TRUTH: MachineType("bool", _LOGIC),
    "n8": MachineType("uint8", frozenset(), bounded=True),
    "n16": MachineType("uint16", frozenset(), bounded=True),
    "n32": MachineType("uint32", _WORD, bounded=True),
    "n64": MachineType("uint64", _LONG, bounded=True),
    "b8": MachineType("uint8", _BITS),
}
CONVERSIONS = frozenset(
    [
        *permutations((TRUTH, *SIGNED, *UNSIGNED, *FLOATS), 2),
        *(pair for type in NARROW for pair in permutations((type, "f32"))),
    ]
)
"""The types of the operand and result of `convert`. `convert_odd` takes f64 to f32."""


def is_bfloat(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.name == "bfloat16"


def is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of the floats that ml_dtypes adds to NumPy."""
    return dtype.isbuiltin != 1 and dtype.name in _FOREIGN


def is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy's own tests do not know the foreign floats, whose kind may be that of raw bytes."""
    return dtype.kind == "f" or is_foreign(dtype)


def float_limits(dtype: np.dtype[Any]) -> Any:
    """In place of `np.finfo`, which does not take the foreign floats."""
    return import_module("ml_dtypes" if is_foreign(dtype) else "numpy").finfo(dtype)


def bits(type: str) -> int:
    """The width of a machine type."""
    return MACHINE[type].bits


def to_bits(value: Any, type: str) -> int:
    """The bit pattern of a value. Constants are kept so, because `0.0 == -0.0` in Python."""
    dtype = MACHINE[type].dtype
    return int(np.array(value, dtype).view(f"u{dtype.itemsize}"))


def from_bits(pattern: int, type: str) -> Any:
    """The NumPy scalar that has this bit pattern."""
    dtype = MACHINE[type].dtype
    return np.array(pattern, f"u{dtype.itemsize}").view(dtype)[()]
