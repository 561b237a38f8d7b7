"""A caller's values as an array of a domain."""

from numbers import Integral
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.errors import InputError


def as_array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        raise InputError(f"{what} is a masked array; fill it first")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} is not an array: {error}") from error
    if array.dtype.kind == "f" and isinstance(values, list | tuple):
        # NumPy rounds a list of integers that fit no single integer dtype.
        whole = np.array(values, object)
        if array.size and np.abs(array).max() >= 2.0**63 and _all_integers(whole):
            return whole
    return array


def _all_integers(array: np.ndarray) -> bool:
    return all(isinstance(element, Integral) for element in array.flat)


def in_domain(values: Any, domain: Domain, what: str) -> np.ndarray:
    """A row-major, aligned array in the domain's storage. It is copied only if it has to be.

    An array must have the domain's dtype, for no rounding or wrapping happens unasked. Python
    numbers and lists take the domain. Any integers serve for GF(p), and are reduced.
    """
    array, dtype = as_array(values, what), domain.dtype
    plain = type(values) in (int, float, bool, list, tuple)
    whole = array.dtype.kind in "iub" or (array.dtype == object and _all_integers(array))
    whole = whole or (plain and not array.size)
    if domain.modulus:
        if not whole:
            raise InputError(f"{what} holds {array.dtype}, and {domain} takes integers alone")
        array = _reduced(array, domain.modulus)
    elif plain and (whole or (domain.rounding and array.dtype.kind == "f")):
        try:
            with np.errstate(over="raise"):
                array = np.array(array.tolist(), dtype).reshape(array.shape)
        except (OverflowError, FloatingPointError):
            raise InputError(f"{what} holds a number that is too large for {domain}") from None
    elif array.dtype.newbyteorder("=") != dtype:
        raise InputError(f"{what} holds {array.dtype}, and must hold {dtype}; use .astype")
    return np.require(array, dtype, ("C", "A"))


def _reduced(array: np.ndarray, modulus: int) -> Any:
    if not array.size or (int(array.min()) >= 0 and int(array.max()) < modulus):
        return array
    wide = {"u": np.uint64, "i": np.int64}.get(array.dtype.kind, object)
    return array.astype(wide) % modulus
