"""What a way of computing costs, and how its costs are weighed against each other.

Every choice of the planner is the least of such costs. All the ways that it chooses among are
proved alike, so no weight can weaken a proof.
"""

from dataclasses import dataclass
from typing import Any

from tokitai_verify.errors import InputError

Amount = Any
"""A number, or a NumPy array of them with one for each candidate."""

INSTRUCTION = 0.128
"""Nanoseconds for a multiply-add or the like, on a vector."""
OPERATION = INSTRUCTION / 16
"""For one lane of it, where the width of the vectors is not known."""
KERNEL = 850.0
"""Nanoseconds for a launch, with a call's share of the time to prove and build its kernel."""


@dataclass(frozen=True, slots=True)
class Cost:
    """Of one call."""

    time: Amount = 0
    """Nanoseconds of work on one core, not counting what the other fields do."""
    traffic: Amount = 0
    """Bytes that are read from memory or written to it."""
    allocation: Amount = 0
    """Bytes of temporaries, and of copies that are kept."""
    precision: Amount = 0
    """Roundings that the program, as it is written, does not make."""
    checks: Amount = 0
    """Elements that run-time checks look at."""
    overlap: Amount = 0
    """Bytes that are moved again because parts overlap."""

    @property
    def amounts(self) -> tuple[Amount, ...]:
        return self.time, self.traffic, self.allocation, self.precision, self.checks, self.overlap

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*[a + b for a, b in zip(self.amounts, other.amounts, strict=True)])

    def __mul__(self, times: Amount) -> "Cost":
        return Cost(*[amount * times for amount in self.amounts])


@dataclass(frozen=True)
class Weights:
    name: str
    prices: Cost
    """In nanoseconds, for one unit of each cost."""

    def of(self, cost: Cost) -> Amount:
        return sum(a * b for a, b in zip(self.prices.amounts, cost.amounts, strict=True))


BALANCED = Weights("balanced", Cost(1, 0.03, 0.005, 0.001, 0.25, 0.05))
STRICT = Weights("strict", Cost(1, 0.03, 1, 10, 0, 0.5))
"""Roundings and memory are dear. Checks are free, so even one that is redundant is kept."""
PERMISSIVE = Weights("permissive", Cost(1, 0.03, 0, 0, 0.25, 0.03))
"""Only what takes time counts."""
WEIGHTS = {weights.name: weights for weights in (BALANCED, STRICT, PERMISSIVE)}


def weights_named(name: object) -> Weights:
    if not isinstance(name, str) or name not in WEIGHTS:
        raise InputError(f"weights must be one of {', '.join(WEIGHTS)}, not {name!r}")
    return WEIGHTS[name]
