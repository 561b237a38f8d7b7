"""Checks on the plain values that describe a run, whether a caller or a file gives them."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole

U32 = 2**32 - 1
_MOST_AXES = 12

Shape = tuple[int, ...]


def amount(value: Any, what: str, below: float = 1e30) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and 0 <= value < below):
        raise InputError(f"{what} must be a number from 0 to below {below}, not {value!r:.80}")
    return float(value)


def choice(value: Any, what: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{what} must be one of {', '.join(choices)}, not {value!r:.80}")


def utf8(text: Any, what: str) -> bytes:
    if not isinstance(text, str):
        raise InputError(f"{what} must be text, not {text!r:.80}")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{what} holds a lone surrogate, which UTF-8 cannot spell") from None


def shape_of(axes: Any) -> Shape:
    """A checkpoint counts a vector's elements in 32 bits, so nothing larger could be saved."""
    axes = axes if isinstance(axes, tuple | list) else (axes,)
    shape = tuple(whole(axis, "an axis") for axis in axes[: _MOST_AXES + 1])
    if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) > U32:
        raise InputError(
            f"a parameter has at most {_MOST_AXES} axes and {U32} elements, not {list(axes)!r:.80}"
        )
    return shape
