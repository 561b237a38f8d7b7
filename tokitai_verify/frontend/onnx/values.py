"""What a name in a model stands for: a traced tensor, or an array that is known at import."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tokitai_verify.algebra.domains import Domain, native
from tokitai_verify.algebra.expr import Const, Expr
from tokitai_verify.errors import InputError
from tokitai_verify.frontend import library
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.lengths import Length, axis_of
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.leaves import Constant
from tokitai_verify.graph.op import Op

SMALL = 256
"""The most elements that an array may have for the importer to compute with it."""

Dim = int | Length


class Unknown(InputError):
    """An op needs a number at import that only a call gives: in these inputs, or in a size."""

    def __init__(self, message: str, inputs: Sequence[str] = (), sizes: bool = False) -> None:
        super().__init__(message)
        self.inputs, self.sizes = frozenset(inputs), sizes


class Known:
    """A constant. If it is `symbolic`, its integers or truth values are expressions in sizes."""

    def __init__(self, array: Any, dtype: np.dtype[Any] | None = None) -> None:
        self.array: np.ndarray = np.asarray(array)
        self.dtype = self.array.dtype if dtype is None else dtype
        if self.symbolic and all(isinstance(element, Const) for element in self.array.flat):
            numbers = np.array([element.value for element in self.array.flat], object)
            self.array = numbers.astype(self.dtype).reshape(self.shape)
        self._leaf: Op | None = None

    @property
    def symbolic(self) -> bool:
        return self.array.dtype != self.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def expressions(self) -> np.ndarray:
        if self.symbolic:
            return self.array
        return np.array([Const(int(n)) for n in self.array.flat], object).reshape(self.shape)

    def tensor(self, builder: Builder) -> Tensor:
        domain = domain_of(self.dtype)
        if self.symbolic:
            parts = [builder.measure(dim(each)).reshape(1) for each in self.array.flat]
            return library.concat(parts, 0).reshape(self.shape).astype(domain)
        if self._leaf is None:  # A weight is scanned and hashed once, however often it is imported.
            tensor = builder.constant(self.array, domain)
            self._leaf = builder.draft.nodes[tensor._name].op
            if isinstance(self._leaf, Constant):
                self.array = builder.constants[self._leaf.digest]
            return tensor
        if isinstance(self._leaf, Constant):
            builder.constants[self._leaf.digest] = self.array
        return builder.add(self._leaf)


Value = Tensor | Known


def dim(axis: Expr) -> Dim:
    return axis.value if isinstance(axis, Const) else Length(axis)


def lengths(dims: Sequence[Dim]) -> Known:
    return Known(np.array([axis_of(each) for each in dims], object), np.dtype(np.int64))


def is_small(value: Value | None) -> bool:
    return isinstance(value, Known) and value.array.size <= SMALL


def dtype_of(value: Value) -> np.dtype[Any]:
    return value.dtype if isinstance(value, Known) else value.domain.dtype


def dtype_numbered(number: int) -> np.dtype[Any]:
    if number == TensorProto.UNDEFINED or number not in TensorProto.DataType.values():
        raise InputError(f"there is no element type numbered {number}")
    return helper.tensor_dtype_to_np_dtype(number)


def domain_of(dtype: np.dtype[Any]) -> Domain:
    if (domain := native(dtype)) is None:
        name = "string" if dtype == np.object_ else dtype
        raise InputError(f"the element type {name} is not supported")
    return domain
