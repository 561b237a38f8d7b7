"""The widths of `gemm`'s tiles: which can be had, and what each is reckoned to cost."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

from tokitai_verify.algebra.types import MACHINE, bits
from tokitai_verify.producers.cost import BALANCED, INSTRUCTION, Cost
from tokitai_verify.source.isa import Isa

_TILES = ((6, 4), (4, 4), (6, 2), (4, 2), (8, 3), (6, 3), (4, 3), (8, 2), (12, 2), (4, 6), (2, 4))
_DEPTHS = (512, 256, 1024, 128)
_PANELS = (2**20, 2**19, 2**18, 2**21)
_MARGIN = 1.06
"""Estimates cannot tell apart what lies this close, so the order of those lists decides."""
_L1, _L2 = 2**15, 2**20
_FROM_L3 = 1 / 48
"""Nanoseconds for a byte."""
_LOAD = 0.1
"""Of an instruction's time. Most of a load is hidden behind the arithmetic."""
_TILE = 10.0
"""Nanoseconds to enter and leave a register tile."""


class Extents(NamedTuple):
    rows: int
    terms: int
    columns: int
    batch: int = 1


@dataclass(frozen=True)
class Blocking:
    rows: int
    vectors: int
    """The register tile is `rows` by `vectors`."""
    depth: int
    """Terms in a slab."""
    panel: int
    """Bytes of the right factor that are packed at once."""

    def __str__(self) -> str:
        return f"{self.rows}x{self.vectors}, depth {self.depth}, panel {self.panel >> 10}K"

    @property
    def knobs(self) -> tuple[object, ...]:
        return (self.rows, self.vectors), self.depth, self.panel

    def slab(self, isa: Isa, terms: int | None = None) -> tuple[int, int]:
        """Its depth, and the tiles in its panel. Given `terms`, all slabs are about as deep."""
        tiles = max(self.panel // (self.depth * self.vectors * isa.vector_bytes), 1)
        if terms is None:
            return self.depth, tiles
        slabs = -(-terms // (self.depth * 5 // 4))
        depth = -(-terms // (slabs * 64)) * 64
        return depth, max(tiles * self.depth // depth, 1)

    def cost(self, isa: Isa, type: str, sizes: Extents, each: float) -> Cost:
        """`each` is the number of instructions for a vector of terms."""
        (rows, terms, columns, batch), size = sizes, bits(type) // 8
        width, (depth, tiles) = self.vectors * isa.vector_bytes // size, self.slab(isa)
        down, across, slabs = (
            -(-rows // self.rows),
            -(-columns // width),
            max(-(-terms // depth), 1),
        )
        held, loaded = min(depth, terms), self.vectors * isa.vector_bytes
        term = self.rows * self.vectors * each + _LOAD * (self.rows + 1.5 * self.vectors)
        term *= INSTRUCTION * (1 if self.rows * held * size <= _L1 else 1.1)
        if min(tiles, across) * held * loaded > _L2 // 2:
            term = max(term, loaded * _FROM_L3)
        packing = terms * across * self.vectors * INSTRUCTION * 8
        # Where the output holds the sums, the last few columns get a tile of one vector.
        narrow = (
            self.vectors > 2
            and not MACHINE[type].bounded
            and 0 < columns % width <= width // self.vectors
        )
        time = (
            down * (across - narrow * (1 - 1.5 / self.vectors)) * (terms * term + slabs * _TILE)
            + packing
        )
        cells = (
            rows * terms * -(-across // tiles) + terms * columns + rows * columns * (2 * slabs - 1)
        )
        return Cost(time, cells * size) * batch


def _fuses(isa: Isa, type: str) -> bool:
    return isa.fuses and MACHINE[type].dtype.kind == "f"


def steps(isa: Isa, type: str) -> float:
    """The instructions for a vector of terms."""
    return 1 if _fuses(isa, type) or (isa.registers > 16 and type != "n64") else 2


@cache
def blockings(isa: Isa, type: str) -> list[Blocking]:
    """Those whose sums, operands and temporaries fit in the registers."""
    spare = 2 if _fuses(isa, type) else 6 if type == "n64" else 4
    fitting = [tile for tile in _TILES if (tile[0] + 1) * tile[1] + spare <= isa.registers]
    return [
        Blocking(*tile, depth, panel) for tile, depth, panel in product(fitting, _DEPTHS, _PANELS)
    ]


@cache
def usual(isa: Isa, type: str) -> Blocking:
    """One serves all sizes, so that products share their kernels and packed weights."""
    large = Extents(3072, 3072, 3072)
    costs = {
        each: BALANCED.of(each.cost(isa, type, large, steps(isa, type)))
        for each in blockings(isa, type)
    }
    least = min(costs.values())
    return next(each for each, cost in costs.items() if cost <= least * _MARGIN)
