"""A caller's values as an array of a domain."""

import sys
from collections.abc import Callable
from fractions import Fraction
from numbers import Integral, Rational
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain, f32, f64
from tokitai_verify.algebra.exact import PadicDomain, Semiring
from tokitai_verify.algebra.types import is_foreign
from tokitai_verify.errors import InputError
from tokitai_verify.storage import digest


def as_array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        raise InputError(f"{what} is a masked array; fill it first")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} is not an array: {error}") from error
    if not array.ndim and is_scipy(values):
        raise InputError(f"{what} is a SciPy sparse matrix; use tv.Matrix, or .toarray()")
    if not array.ndim and hasattr(values, "to_dense"):
        raise InputError(f"{what} is a {values}; use .to_dense()")
    if array.dtype.kind == "f" and isinstance(values, list | tuple) and array.size:
        # NumPy rounds a list of integers that fit no single integer dtype.
        whole = np.array(values, object)
        return whole if _all_integers(whole) else array
    return array


def is_scipy(value: Any) -> bool:
    """Whether it is a sparse matrix or array of SciPy's, which is not imported to find out."""
    return bool((sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value))


def _all_integers(array: np.ndarray) -> bool:
    return all(issubclass(kind, Integral | np.bool_) for kind in set(map(type, array.flat)))


def is_integral(array: np.ndarray) -> bool:
    return array.dtype.kind in "iub" or (array.dtype == object and _all_integers(array))


def in_domain(values: Any, domain: Domain, what: str) -> np.ndarray:
    """A row-major, aligned array in the domain's storage. It is copied only if it has to be.

    An array must have the domain's dtype, for no rounding or wrapping happens unasked. Python
    numbers and lists take the domain. Any integers serve for an exact domain, and are reduced.
    """
    own = getattr(values, "domain", None)
    if domain.size and isinstance(own, PadicDomain) and hasattr(values, "residue"):
        if own != domain:
            raise InputError(f"{what} is in {own}, not in {domain}")
        values = values.residue(own.digits)
    array, dtype = as_array(values, what), domain.dtype
    plain = type(values) in (int, float, complex, bool, list, tuple)
    whole = is_integral(array) or (plain and not array.size)
    if dtype == np.object_ and not domain.size:
        return _unbounded(array, domain, whole, what)
    if domain.size:
        if not whole:
            raise InputError(f"{what} holds {array.dtype}, and {domain} takes integers alone")
        array = _reduced(np.require(array, None, "C"), domain, domain.size)
    elif isinstance(domain, Semiring) and (whole or array.dtype.kind in "fO"):
        array = _weights(array, what)
    elif plain and dtype.kind == "c" and (whole or array.dtype.kind in "fc"):
        pairs = each(lambda z: [z.real, z.imag], array).tolist() if array.size else []
        parts = in_domain(pairs, f32 if dtype == np.complex64 else f64, what)
        array = parts.ravel().view(dtype).reshape(array.shape)
    elif plain and (whole or (domain.rounding and array.dtype.kind == "f")):
        try:
            with np.errstate(over="raise"):
                numbers = array.ravel().tolist()
                flat = _foreign(numbers, dtype) if is_foreign(dtype) else np.array(numbers, dtype)
                if dtype.kind == "b" and flat.tolist() != numbers:
                    raise InputError(f"{what} holds a number that does not fit {domain}")
                array = flat.reshape(array.shape)
        except (OverflowError, FloatingPointError):
            raise InputError(f"{what} holds a number that is too large for {domain}") from None
    elif array.dtype.newbyteorder("=") != dtype:
        raise InputError(f"{what} holds {array.dtype}, and must hold {dtype}; use .astype")
    return np.require(array, dtype, ("C", "A"))


def _foreign(numbers: list[Any], dtype: np.dtype[Any]) -> np.ndarray:
    """ml_dtypes rounds a double twice, through f32. If the first is to odd, that does no harm."""
    double = np.array(numbers, np.float64)
    single = double.astype(np.float32)
    odd = (single.view(np.int32) - (np.abs(single) > np.abs(double))) | (single != double)
    rounded: np.ndarray = odd.view(np.float32).astype(dtype)
    if (np.isinf(rounded) & np.isfinite(double) | np.isnan(rounded) & ~np.isnan(double)).any():
        raise OverflowError
    return rounded


def from_npy(array: np.ndarray, domain: Domain | None) -> np.ndarray:
    """The .npy format has no names for the foreign floats, and gives them back as raw bytes."""
    if domain and is_foreign(domain.dtype) and array.dtype == f"V{domain.dtype.itemsize}":
        return array.view(domain.dtype)
    return array


def to_npy(array: np.ndarray) -> np.ndarray:
    """NumPy would write one of them under a name that it cannot read."""
    return array.view(f"V{array.itemsize}") if array.dtype.str[1:] == "f1" else array


def array_digest(array: np.ndarray) -> str:
    # bfloat16 is "<V2", and "|V2" once it has been through a file.
    data = array.tobytes() if array.dtype.hasobject else array.ravel().view(np.uint8).data
    # Three of the 8-bit floats would all be "<V1".
    quarter = array.itemsize == 1 and is_foreign(array.dtype)
    kind = array.dtype.name if quarter else array.dtype.str.replace("|V", "<V")
    return digest(kind, str(array.shape), data)


def each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    """A function of Python numbers, applied to every element."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def python_integers(array: np.ndarray) -> np.ndarray:
    """Unlike NumPy's own integers, which an array of objects may hold, these never wrap."""
    return array.astype(object) if array.dtype.kind in "iu" else each(int, array)


def _unbounded(array: np.ndarray, domain: Domain, whole: bool, what: str) -> np.ndarray:
    if not domain.is_field:
        if not whole:
            raise InputError(f"{what} holds {array.dtype}, and {domain} takes integers alone")
        return python_integers(array)
    if not whole and not all(isinstance(element, Rational) for element in array.flat):
        raise InputError(f"{what} holds {array.dtype}, and {domain} takes integers and Fractions")
    if array.dtype.kind in "iu":
        distinct, places = np.unique(array, return_inverse=True)
        return each(Fraction, distinct.astype(object))[places.ravel()].reshape(array.shape)
    exact = python_integers(array) if whole else array
    return each(lambda x: Fraction(int(x.numerator), int(x.denominator)), exact)


def _weights(array: np.ndarray, what: str) -> np.ndarray:
    """Integers are taken only where the sum of two is still exact in a double."""
    if array.dtype.kind == "f" and array.itemsize <= 8:
        return array
    for element in array.flat if array.dtype.kind in "fO" else _extremes(array):
        if not isinstance(element, float) and not (
            isinstance(element, Integral) and abs(int(element)) <= 2**52
        ):
            raise InputError(f"{what} holds {element!r}; use doubles, or integers up to 2^52")
    return array


def _extremes(array: np.ndarray) -> tuple[int, ...]:
    return (int(array.min()), int(array.max())) if array.size else ()


def _reduced(array: np.ndarray, domain: Domain, size: int) -> Any:
    if array.dtype.kind == "O":
        array = python_integers(array)
        return np.asarray(array % size if domain.modulus else each(domain.element, array), object)
    # Read as unsigned, a negative number lies above every other, so one pass finds both faults.
    bits = 8 * array.itemsize - (array.dtype.kind == "i")
    unsigned = array.view(array.dtype.str.replace("i", "u"))
    if not array.size or int(unsigned.max()) < min(size, 2**bits):
        return array.astype(np.uint8) if array.dtype.kind == "b" else array
    if domain.modulus and size < 2**63:
        return array.astype(np.uint64 if array.dtype.kind == "u" else np.int64) % size
    distinct, places = np.unique(array, return_inverse=True)
    return _reduced(distinct.astype(object), domain, size)[places.ravel()].reshape(array.shape)
