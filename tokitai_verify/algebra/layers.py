"""One vocabulary for cutting a whole into parts, whatever the reason for the cut.

    layer      cells              parts                        rebuilt by
    memory     an axis            tiles, blocks, slabs         placing them, or summing
    hardware   a grid of tiles    lanes, warps, threads        placing them
    precision  a number's digits  the digits from some power   summing, each at its power
    cover      a space's points   opens, which may overlap     gluing, if they agree there

A decomposition proves nothing. Its `owner` is the witness from which the checker starts.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tokitai_verify.algebra.expr import ZERO, Const, Expr, minimum
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.text import text

Layer = Literal["memory", "hardware", "precision", "cover"]
Reconstruction = Literal["place", "sum", "glue"]


def _figure(number: Expr) -> str:
    return text(number) if number.free else str(evaluate(number, {}))


class Decomposition:
    """The cells `0 .. extent - 1`, in `count` parts."""

    layer: Layer
    reconstruction: Reconstruction
    extent: Expr
    name = ""
    """What the cells and the parts are, such as "terms in slabs"."""

    @property
    def count(self) -> Expr:
        raise NotImplementedError

    def owner(self, cell: Expr) -> Expr:
        """The part from which the whole takes a cell."""
        raise NotImplementedError

    @property
    def overlap(self) -> Expr:
        """How many more cells the parts hold than the whole does."""
        return ZERO

    @property
    def compatibility(self) -> str | None:
        """What each call must check of the parts before they make a whole, if anything."""
        return None

    @property
    def parting(self) -> str:
        """The parts, in words."""
        count = _figure(self.count)
        return f"{count} part{'s' * (count != '1')}"

    def __str__(self) -> str:
        named = f"{self.name}, " * bool(self.name)
        parts = f"{self.layer}: {named}{_figure(self.extent)} in {self.parting}"
        shared = "" if self.overlap == ZERO else f", overlapping by {text(self.overlap)}"
        checked = f"; checks that {self.compatibility}" if self.compatibility else ""
        return f"{parts}{shared}, rebuilt by {self.reconstruction}{checked}"


@dataclass(frozen=True)
class Tiles(Decomposition):
    """Parts of one width, but for the last."""

    extent: Expr
    width: int
    layer: Layer = "memory"
    reconstruction: Reconstruction = "place"
    name: str = ""

    @property
    def count(self) -> Expr:
        return (self.extent + (self.width - 1)) // self.width

    def owner(self, cell: Expr) -> Expr:
        return cell // self.width

    @property
    def parting(self) -> str:
        return (
            f"parts of {self.width}" if self.extent.free else f"{super().parting} of {self.width}"
        )

    def first(self, part: Expr) -> Expr:
        return part * self.width

    def length(self, part: Expr) -> Expr:
        return minimum(self.width, self.extent - self.first(part))


@dataclass(frozen=True)
class Digits(Decomposition):
    """Part n is the digits from `shifts[n]` on. A term goes in the last that holds its first."""

    digits: int
    shifts: tuple[int, ...]
    name = "digits in strata"
    layer = "precision"
    reconstruction = "sum"

    @property
    def extent(self) -> Expr:  # type: ignore[override]
        return Const(self.digits)

    @property
    def count(self) -> Expr:
        return Const(len(self.shifts))

    def owners(self, cells: Any) -> Any:
        return np.searchsorted(self.shifts, cells, "right") - 1

    def owner(self, cell: Expr) -> Expr:
        return Const(int(self.owners(evaluate(cell, {}))))

    @property
    def overlap(self) -> Expr:
        return Const(sum(self.digits - shift for shift in self.shifts[1:]))

    @property
    def compatibility(self) -> str:
        return "the digits that a term leaves out are zero"
