"""SciPy's sparse matrices and arrays, in and out. SciPy does no arithmetic here."""

from importlib import import_module
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.errors import InputError
from tokitai_verify.graph.sparse import check_pointers
from tokitai_verify.sparse.compressed import Compressed

FORMATS = ("csr", "csc", "bsr", "coo", "dia", "dok", "lil")


def entries_of(a: Any) -> tuple[Any, Any, Any]:
    """Its own conversions trust a compressed structure, and would read out of bounds."""
    if a.ndim != 2:
        raise InputError(f"a matrix has two axes, and this SciPy array has shape {list(a.shape)}")
    if a.format not in FORMATS[:3]:
        found = a.tocoo()
        return found.row, found.col, found.data
    count = int(a.indptr[-1]) if len(a.indptr) else 0
    check_pointers(a.indptr, min(count, len(a.indices)))
    lines = np.repeat(np.arange(len(a.indptr) - 1), np.diff(a.indptr)), a.indices[:count]
    rows, columns = lines[:: -1 if a.format == "csc" else 1]
    return rows, columns, a.data[:count]


def holds(domain: Domain) -> bool:
    return domain.dtype.kind in "iub" or domain.dtype in (np.float32, np.float64)


def to_scipy(a: Compressed, format: str | None) -> Any:
    if format not in (None, *FORMATS):
        raise InputError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if not holds(a.domain):
        raise InputError(f"SciPy has no dtype for {a.domain}; use entries() or to_dense()")
    try:
        sparse = import_module("scipy.sparse")
    except ImportError:
        raise InputError("to_scipy needs SciPy: pip install 'tokitai-verify[scipy]'") from None
    if format == "bsr" or (format is None and a.block != (1, 1)):
        return sparse.bsr_array((a.blocks, *a.pattern), a.shape, copy=True)
    a = a.in_blocks()
    found = sparse.csr_array((a.blocks.ravel(), *a.pattern), a.shape, copy=True)
    return found.asformat(format or "csr")
