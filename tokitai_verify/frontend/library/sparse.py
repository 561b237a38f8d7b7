"""Sparse products inside a program."""

from typing import Any

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.library.indexing import as_indices
from tokitai_verify.frontend.library.operands import traced
from tokitai_verify.frontend.tensor import Tensor, widened
from tokitai_verify.graph.sparse import Columns, Pointers, SparseProduct


def unguarded(blocks: Tensor, indices: Tensor, pointers: Tensor, x: Tensor) -> Tensor:
    """The op alone, for a structure that its owner has checked."""
    return widened(lambda a, b: a._apply(SparseProduct(), a, indices, pointers, b), blocks, x)


def sparse_matmul(values: Any, indices: Any, pointers: Any, x: Any) -> Tensor:
    """`a @ x`, where `a` is in compressed rows, as SciPy's `(data, indices, indptr)` are.

    `values` is a vector, or blocks `[N, r, c]`. `x` is a vector or a matrix.
    """
    builder = traced("sparse_matmul", values, x, indices, pointers)._builder
    if not isinstance(values, Tensor) and not isinstance(x, Tensor):
        values = builder.array(values, "the values")
    values, x = map(traced("sparse_matmul", values, x)._lift, (values, x))
    if values.ndim not in (1, 3) or x.ndim not in (1, 2):
        raise InputError(
            "sparse_matmul takes a vector of values or of blocks, and a vector or a matrix, "
            f"not {values._type} and {x._type}"
        )
    blocks = values if values.ndim == 3 else values.reshape(*values.shape, 1, 1)
    width: Any = blocks.shape[2]
    if not isinstance(width, int) or not width:
        raise InputError(f"a block needs a constant shape that is not empty, not {values._type}")
    right = x.reshape(x.shape[0] // width, width, *x.shape[1:] or [1])
    indices = x._apply(Columns(right._type.shape[0]), as_indices(x, indices))
    pointers = x._apply(Pointers(blocks._type.shape[0]), as_indices(x, pointers))
    result = unguarded(blocks, indices, pointers, right)
    return result.reshape(result._count((0, 1)), *x.shape[1:])
