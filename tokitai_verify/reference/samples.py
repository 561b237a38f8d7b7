"""Seeded arrays for tests of instructions, kernels, laws and plans."""

from typing import Any

import numpy as np


def small_integers(
    random: np.random.Generator, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> Any:
    """Sums of their products are exact in any order, so a lost term cannot hide in rounding."""
    return np.asarray(random.integers(-3 if dtype.kind != "u" else 0, 4, shape)).astype(dtype)


def ordinary(
    random: np.random.Generator,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    modulus: int | None = None,
) -> Any:
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    limits = np.iinfo(dtype)
    largest = modulus - 1 if modulus else limits.max
    return np.asarray(random.integers(limits.min, largest, shape, dtype, endpoint=True))


def boundary_values(dtype: np.dtype[Any], modulus: int | None = None) -> np.ndarray:
    if dtype.kind == "f":
        real = np.finfo(dtype)
        sizes = [0, 1, 1 + real.eps, real.max, real.tiny, real.smallest_subnormal, np.inf]
        return np.array([*sizes, *(-dtype.type(size) for size in sizes), np.nan], dtype)
    whole = np.iinfo(dtype)
    largest = modulus - 1 if modulus else whole.max
    return np.array(
        [0, 1, largest, largest - 1, largest // 2, whole.min, max(whole.min, -1)], dtype
    )


def awkward(
    random: np.random.Generator,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    modulus: int | None = None,
    share: float = 0.5,
) -> Any:
    """Ordinary values, with a share of boundary values among them."""
    edges = random.choice(boundary_values(dtype, modulus), shape)
    return np.where(random.random(shape) < share, edges, ordinary(random, dtype, shape, modulus))
