"""The public functions of linear algebra, where an operand is a `Matrix` or is SciPy's."""

from dataclasses import replace
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import as_array, is_scipy
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.eager import Engine
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.sparse import foreign, homology
from tokitai_verify.sparse.matrix import Matrix


def _promoted(*operands: Any) -> list[Any]:
    """In one dtype, by NumPy's rules."""
    arrays = [x if is_scipy(x) else as_array(x, "an operand") for x in operands]
    if not all(x.dtype.kind in "biuf" for x in arrays):
        dtypes = " by ".join(str(x.dtype) for x in arrays)
        raise InputError(f"cannot multiply {dtypes}; use floats or integers, or name a domain")
    dtype = np.result_type(*(x.dtype for x in arrays))

    def converted(x: Any) -> Matrix:
        rows, columns, values = foreign.entries_of(x)
        return Matrix.from_entries(rows, columns, values.astype(dtype, copy=False), shape=x.shape)

    return [converted(x) if is_scipy(x) else x.astype(dtype, copy=False) for x in arrays]


def as_given(result: Any, *operands: Any) -> Any:
    """SciPy's matrices give one of SciPy's, if that has a dtype for it."""
    ours = any(isinstance(x, Matrix) for x in operands)
    fits = isinstance(result, Matrix) and foreign.holds(result.domain)
    return result.to_scipy() if fits and not ours else result


def multiplied(a: Any, b: Any, domain: Domain | None, engine: Engine) -> Any:
    domain = domain or next((x.domain for x in (a, b) if isinstance(x, Matrix | Tensor)), None)
    first, second = (a, b) if domain else _promoted(a, b)
    if left := not (isinstance(first, Matrix) or is_scipy(first)):
        first, second = second, first
    return as_given(Matrix(first, domain=domain)._times(second, engine, left), a, b)


def rank(a: Any, domain: Domain, engine: Engine) -> int:
    """Empty lines are left out, so that the work follows the entries and not the shape."""
    found = Matrix(a, domain=domain)._entries(engine)
    (i, rows), (j, columns) = (
        np.unique(x, return_inverse=True) for x in (found.rows, found.columns)
    )
    packed = replace(found, shape=(len(i), len(j)), rows=rows, columns=columns)
    return homology.rank(Matrix._of(packed), engine)


def null_space(a: Any, domain: Domain, engine: Engine) -> Any:
    return as_given(homology.null_space(Matrix(a, domain=domain), engine), a)
