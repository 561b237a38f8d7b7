"""Numbers as text files spell them. Exact domains never go through a float."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import QQ, PadicDomain, Semiring
from tokitai_verify.algebra.types import is_float

NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,3})?|inf|infinity|nan)", re.I | re.A)
_FRACTION = re.compile(r"([+-]?\d+)/(0*[1-9]\d*)", re.A)
MAX_NUMERAL = 2**17
"""Characters, as in a cell that `csv` reads. The time to convert them grows with the square."""


def number(text: str, domain: Domain) -> Any:
    """Raises `ValueError` with the end of a sentence about the text."""
    if len(text) > MAX_NUMERAL:
        raise ValueError(f"is past the limit of {MAX_NUMERAL} characters")
    fractions = domain == QQ or isinstance(domain, PadicDomain)
    if fractions and (found := _FRACTION.fullmatch(text)):
        return Fraction(*(int(Decimal(part)) for part in found.groups()))
    if isinstance(domain, PadicDomain) and "O(" in text:
        return text
    if not NUMBER.fullmatch(text):
        missing = "is empty" + "; write nan for a missing value" * is_float(domain.dtype)
        raise ValueError("is not a number" if text else missing)
    exact = Decimal(text)
    if is_float(domain.dtype) or domain.dtype.kind == "c":
        if exact.is_finite() and np.isinf(float(text)):
            raise ValueError("is too large")
        return int(exact) if not domain.rounding and text.lstrip("+-").isdigit() else float(text)
    if not exact.is_finite() or exact != exact.to_integral_value():
        raise ValueError("is not an integer" + "; write a fraction as 1/3" * fractions)
    if (
        "." in text
        and "e" in text.lower()
        and (abs(exact) > 2**53 or int(exact.as_tuple().exponent) > 0)
    ):
        raise ValueError("may have been rounded; write all its digits")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}\.000", text):
        raise ValueError("may have a point for thousands; write the integer without one")
    return int(exact)


def as_domain(values: np.ndarray, domain: Domain, what: str) -> np.ndarray:
    """An array of what `number` gives. p-adic ones stay as they are, for their text says more."""
    if isinstance(domain, PadicDomain):
        return values
    given = values if isinstance(domain, Semiring) else values.ravel().tolist()
    return in_domain(given, domain, what).reshape(values.shape)
