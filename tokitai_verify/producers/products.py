"""The ways to compute a matrix product, and what each is reckoned to cost.

The rates were fitted on one processor, with AVX-512 and with AVX2. Those for a GPU are guesses.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import takewhile

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.layers import Decomposition, Tiles
from tokitai_verify.algebra.types import MAX_SIZE, bits
from tokitai_verify.algebra.words import WORD
from tokitai_verify.kernel.devices import Device
from tokitai_verify.producers.cost import INSTRUCTION, KERNEL, OPERATION, Amount, Cost, Weights
from tokitai_verify.producers.moduli import system_for
from tokitai_verify.producers.schedules.across import Streaming
from tokitai_verify.producers.schedules.blocking import Blocking, Extents, blockings, steps, usual
from tokitai_verify.source.isa import Isa

_STREAMINGS = [Streaming(group, block) for group in (8, 4, 16) for block in (4096, 1024, 16384)]
_SIDES, _LONG = (4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096), 128
_REMAINDER, _WIDE_TERM = 1.2, 5.0
"""Nanoseconds to reduce a sum, and for a term that takes a division of 128 bits."""
_BUILDING = {"thin": 0.0, "packed": KERNEL, "words": 6 * KERNEL, "strassen": 24 * KERNEL}
"""A call's share of the time to prove the kernels for a modulus; in words, for each product."""


@dataclass(frozen=True)
class Way:
    family: str
    tiles: Blocking | Streaming | None = None
    """If not the usual ones."""

    def __str__(self) -> str:
        return f"{self.family} {self.tiles}" if self.tiles else self.family


def digits_of(modulus: int, longest: int) -> Decomposition:
    """How a factor is cut into bytes, for sums of up to `longest` terms."""
    if modulus > 2**16:
        return system_for(modulus, longest)
    return Tiles(Const(8 if modulus <= 256 else 16), 8, "precision", "sum", "bits in limbs")


def products_of(digits: Decomposition) -> int:
    """Each limb meets every other, and each residue only its own."""
    return int(evaluate(digits.count, {}) ** (2 if isinstance(digits, Tiles) else 1))


def _around_words(isa: Isa, products: Amount, rows: Amount, terms: Amount, columns: Amount) -> Cost:
    """Both factors are packed into words, and the products of those are put together."""
    factors, outputs, wide = terms * (rows / 2 + columns), rows * columns, 1 + 1.5 * (products > 12)
    each = factors * 0.06 + outputs * (0.1 if "avx512vnni" in isa.features else 0.3)
    kept = products * (factors + outputs * (products > 1))
    return Cost(products * each * wide * 64 / isa.vector_bytes, 2 * kept, kept)


def _word_steps(isa: Isa) -> float:
    return 1.2 if "avx512vnni" in isa.features else 4.4


def words_cost(isa: Isa, products: Amount, rows: Amount, terms: Amount, columns: Amount) -> Cost:
    """So many products of bytes, in whole tiles. The amounts may be arrays."""
    time = products * rows * terms * columns * _word_steps(isa) * INSTRUCTION / isa.vector_bytes
    return Cost(time) + _around_words(isa, products, rows, terms, columns)


@dataclass(frozen=True)
class Product:
    """All that bears on the choice of its kernels, but for its sizes."""

    unit: Isa | Device
    domain: Domain
    """Of the operands."""
    ops: tuple[str, ...] = ("matmul",)
    turned: tuple[bool, bool] = (False, False)
    """Whether each operand lies transposed."""
    form: str = "matrices"
    """Or `vector`; or `gathered`, if it reads through indices; or `panels`, of packed weights."""
    longest: int = MAX_SIZE
    """The most terms that it is proved for, which decides how many moduli it needs."""

    @property
    def structure(self) -> str:
        return " of ".join(self.ops)

    @property
    def layout(self) -> str:
        return " by ".join("columns" if x else "rows" for x in self.turned) + f", {self.form}"

    @cached_property
    def families(self) -> tuple[str, ...]:
        if self.form == "vector":
            return ("thin",)
        if "signedmatmul" in self.ops:
            return ("words",)
        if isinstance(self.unit, Device):
            return ("thin", "words")
        plain = ("thin", "packed") if self.form == "matrices" else ("packed",)
        if not (modulus := self.domain.modulus):
            return plain
        return (*plain, "words", "strassen") if modulus <= WORD else (*plain, "words")

    @cached_property
    def digits(self) -> Decomposition:
        assert self.domain.modulus
        return digits_of(self.domain.modulus, self.longest)

    def _type(self, family: str) -> str:
        """That of the sums."""
        if family == "words":
            return "n32"
        return "n64" if self.domain.modulus else self.domain.wide.storage

    def tiles_of(self, way: Way) -> Blocking | Streaming:
        assert isinstance(self.unit, Isa)
        if way.family == "thin":
            return way.tiles or _STREAMINGS[0]
        return way.tiles or usual(self.unit, self._type(way.family))

    @cached_property
    def ways(self) -> dict[str, Way]:
        """By name. Weights that lie in panels fix the width of the tile."""
        found = [Way(family) for family in self.families]
        for plain in found[:] if isinstance(self.unit, Isa) else ():
            assert isinstance(self.unit, Isa)
            own, others = self.tiles_of(plain), list[Blocking | Streaming](_STREAMINGS)
            if isinstance(own, Blocking):
                fitting = blockings(self.unit, self._type(plain.family))
                others = [x for x in fitting if self.form != "panels" or x.vectors == own.vectors]
            found += [replace(plain, tiles=tiles) for tiles in others if tiles != own]
        return {str(way): way for way in found}

    def title(self, way: Way) -> str:
        """Its name, with the widths of a register tile even if they are the usual ones."""
        tiled = isinstance(self.unit, Isa) and way.family != "thin"
        return str(replace(way, tiles=self.tiles_of(way)) if tiled else way)

    def named(self, name: str | None) -> Way | None:
        return None if not name else Way(name) if name in self.families else self.ways.get(name)

    def near(self, way: Way) -> list[Way]:
        """The other families, and the ways that differ in one of its widths or in its tile."""
        found = [Way(family) for family in self.families if family != way.family]
        for other in (each for each in self.ways.values() if each.family == way.family):
            if other != way:
                pairs = zip(self.tiles_of(way).knobs, self.tiles_of(other).knobs, strict=True)
                found += [other] * (sum(a != b for a, b in pairs) == 1)
        return found

    def cost(self, way: Way, sizes: Extents, building: bool = True) -> Cost:
        """Without `building`, it leaves out what does not grow with the sizes."""
        (rows, terms, columns, batch), isa, modulus = sizes, self.unit, self.domain.modulus
        factors, outputs = terms * (rows + columns), rows * columns
        products = products_of(self.digits) if way.family == "words" else 1
        if isinstance(isa, Device):
            packed = rows * terms * columns / 20 + 2 * (factors + outputs)
            return Cost(OPERATION * batch * (outputs * terms if way.family == "thin" else packed))
        tiles, type, one = self.tiles_of(way), self._type(way.family), sizes._replace(batch=1)
        lanes, size = 8 * isa.vector_bytes // bits(type), self.domain.dtype.itemsize
        each = steps(isa, type) + (type == "n64" and (modulus or 0) > 2**16)
        if type == "n64" and (modulus or 0) > WORD:
            each = _WIDE_TERM * lanes / INSTRUCTION
        ending, launches = Cost(outputs * _REMAINDER * (type == "n64")), 1
        if isinstance(tiles, Streaming):
            cost = tiles.cost(one, lanes, size, each) + ending * 1.5
        elif way.family == "packed":
            cost = tiles.cost(isa, type, one, each) + ending
        elif way.family == "words":
            words = tiles.cost(isa, type, one._replace(terms=-(-terms // 4)), _word_steps(isa))
            cost, launches = words * products + _around_words(isa, products, *one[:3]), 4
        else:
            half = Extents(*(-(-length // 128) * 64 for length in one[:3]))._replace(batch=7)
            kept = (factors + outputs) * 7 / 4
            sums = Cost(kept * 16 * each * INSTRUCTION / lanes, 2 * kept * size, kept * size)
            cost, launches = tiles.cost(isa, type, half, each) + ending * 1.75 + sums, 4
        fixed = launches * KERNEL + (products * _BUILDING[way.family] if modulus else 0)
        return cost * batch + Cost(fixed * building)

    def cheapest(self, sizes: Extents, weights: Weights) -> str:
        """The family for these sizes alone."""
        if isinstance(self.unit, Device):
            least = self.least_for("words", weights)
            return "words" if least is not None and min(sizes[:3]) >= least else "thin"
        return min(self.families, key=lambda family: weights.of(self.cost(Way(family), sizes)))

    def least_for(self, family: str, weights: Weights) -> int | None:
        """The least length of every axis from which a family is the cheapest, if it ever is."""
        return _crossover(self, family, weights) if family in self.families else None


@lru_cache(256)
def _crossover(product: Product, family: str, weights: Weights) -> int | None:
    """It must beat the simpler families, whichever of the axes is that short."""
    if not (rivals := product.families[: product.families.index(family)]):
        return 0

    def wins(side: int, short: int) -> bool:
        long = side if isinstance(product.unit, Device) else max(side, _LONG)
        sizes = Extents(*(side if axis == short else long for axis in range(3)))
        own, *others = (product.cost(Way(each), sizes, False) for each in (family, *rivals))
        return bool(weights.of(own) < min(map(weights.of, others)))

    paying = takewhile(lambda side: all(wins(side, axis) for axis in range(3)), reversed(_SIDES))
    return min(paying, default=None)
