"""What an op declares of one axis of its result: how far into its operands an element reaches."""

from dataclasses import dataclass
from typing import Literal

from tokitai_verify.algebra.expr import ONE
from tokitai_verify.algebra.shapes import Shape

Kind = Literal["pointwise", "neighbourhood", "cover", "global"]


@dataclass(frozen=True)
class Reach:
    """Position `p` reads at most the positions from `stride * p + low` to `stride * p + high`.

    A cover-local op reads the same point, in whichever open holds it. Only producers act on a
    reach, so a wrong one gives a refusal.
    """

    kind: Kind
    axes: tuple[int | None, ...] = ()
    """For each operand, the axis of those positions. One with none is read alike at every `p`."""
    low: int = 0
    high: int = 0
    stride: int = 1

    @property
    def is_local(self) -> bool:
        return self.kind in ("pointwise", "neighbourhood")

    def widened(self, start: int, stop: int) -> tuple[int, int]:
        """The interval that an interval of the result reads, which may pass the operand's ends."""
        return start * self.stride + self.low, (stop - 1) * self.stride + self.high + 1


GLOBAL = Reach("global")


def pointwise(*axes: int | None) -> Reach:
    return Reach("pointwise", axes)


def aligned(axis: int, result: Shape, operand: Shape) -> int | None:
    """The operand's axis that broadcasting lays along one of the result's, unless it stretches."""
    own = axis - len(result) + len(operand)
    return None if own < 0 or operand[own] == ONE != result[axis] else own
