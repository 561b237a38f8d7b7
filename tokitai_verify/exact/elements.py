"""Arrays of a domain's zero or one, and of rationals as integers. Trusted."""

import math
from fractions import Fraction
from operator import methodcaller
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import QQ, Semiring
from tokitai_verify.errors import InputError
from tokitai_verify.room import no_memory


def _unit(domain: Domain, one: bool) -> Any:
    if isinstance(domain, Semiring):
        return domain.one if one else domain.zero
    return Fraction(one) if domain == QQ else int(one and domain.size != 1)


def filled(domain: Domain, *shape: int, one: bool = False) -> np.ndarray:
    """With the domain's zero, or its one."""
    try:
        return np.full(shape, _unit(domain, one), domain.dtype)
    except (MemoryError, ValueError):
        raise InputError(no_memory(f"a dense {domain}{list(shape)}")) from None


def over_denominators(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integers, and for each place on the first axis the denominator that they are over."""
    ratios: Any = np.frompyfunc(methodcaller("as_integer_ratio"), 1, 2)
    above, below = ratios(a)
    rows = below.reshape(len(a), math.prod(a.shape[1:]))
    common = np.lcm.reduce(rows, 1, initial=1).reshape(len(a), *[1] * (a.ndim - 1))
    return above * (common // below), common
