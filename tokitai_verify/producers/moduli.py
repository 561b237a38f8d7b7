"""The constants of a residue system whose moduli fit a byte."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import count

from tokitai_verify.algebra.expr import Const, Expr
from tokitai_verify.algebra.layers import Decomposition

SCALE = 2**24
"""The unit of the fixed-point sum that counts how often the moduli's product wraps."""


def _coprime_bytes() -> tuple[int, ...]:
    found: list[int] = []
    for candidate in range(256, 128, -1):
        if math.gcd(candidate, math.prod(found)) == 1:
            found.append(candidate)
    return tuple(found)


@dataclass(frozen=True)
class System(Decomposition):
    """Enough moduli for `terms` products of factors in `-shift .. top - shift`."""

    moduli: tuple[int, ...]
    shift: int
    top: int
    terms: int
    layer, reconstruction, name = "precision", "sum", "a sum's bits in residues"

    @property
    def extent(self) -> Expr:  # type: ignore[override]
        return Const(self.product.bit_length())

    @property
    def count(self) -> Expr:
        return Const(len(self.moduli))

    @property
    def product(self) -> int:
        return math.prod(self.moduli)

    @property
    def half(self) -> int:
        """How far below zero the sum can lie, in units of `product / SCALE`."""
        return -(-SCALE * self.terms * self.shift * (self.top - self.shift) // self.product)

    @property
    def suffices(self) -> bool:
        slack = (self.half + 256 * len(self.moduli)) * self.product
        return SCALE * self.terms * (self.top - self.shift) ** 2 + slack < SCALE * self.product


@cache
def system_for(modulus: int, longest: int) -> System:
    """The fewest moduli. Centring the factors halves the sum's range, which may save one."""
    moduli, terms = _coprime_bytes(), -(-longest // 4) * 4
    systems = (
        System(moduli[:length], shift, modulus - 1, terms)
        for length in count(2)
        for shift in (0, (modulus - 1) // 2)
    )
    return next(system for system in systems if system.suffices)
