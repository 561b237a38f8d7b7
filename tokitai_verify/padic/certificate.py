"""The certificate of a valuation-sparse product, its checker, and the product that it licenses.

Trusted. It imports nothing from the planner that makes certificates.
"""

from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from itertools import groupby
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.exact import PadicDomain
from tokitai_verify.algebra.expr import Var
from tokitai_verify.algebra.facts import SPARSE, ULTRAMETRIC, may_shift, vanishes
from tokitai_verify.algebra.indices import OPERATORS
from tokitai_verify.eager import Engine, engine_for
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.exact.products import product
from tokitai_verify.padic.array import Padic, balls_of
from tokitai_verify.padic.balls import powers
from tokitai_verify.padic.linalg import product_precision, residue_ring


@cache
def _written(formula: Any, count: int) -> Any:
    return formula(*(Var(str(n)) for n in range(count)))


def holds(formula: Any, *arrays: Any) -> Any:
    """A formula of the theorem, at every element of these arrays."""

    def value(node: Any) -> Any:
        if isinstance(node, Var):
            return arrays[int(node.name)]
        args = [value(arg) for arg in node.args]
        return reduce(np.logical_and, args) if node.op == "and" else OPERATORS[node.op](*args)

    return value(_written(formula, len(arrays)))


def centres(x: Any, domain: PadicDomain, what: str) -> np.ndarray:
    """A matrix as residues modulo p^digits."""
    ring = residue_ring(domain)
    found = Padic(x, domain=domain).lift() if isinstance(x, Padic) else in_domain(x, ring, what)
    if np.ndim(found) != 2:
        raise InputError(f"{what} must be a matrix, and has shape {list(np.shape(found))}")
    return np.asarray(found)


@lru_cache(64)
def _divisibility(p: int, digits: int, dtype: np.dtype[Any]) -> tuple[np.ndarray, np.ndarray]:
    """For each v, a factor and a limit: p^v divides x if and only if `x * factor <= limit`.

    The product wraps. For an odd p it is the quotient, as the factor is the inverse of p^v.
    """
    word = 256**dtype.itemsize
    pairs = [
        (word // 2**v % word, 0) if p == 2 else (pow(p, -v, word), (word - 1) // p**v)
        for v in range(digits + 1)
    ]
    factors, limits = np.array(pairs, dtype).T
    return factors, limits


def overstated(
    x: np.ndarray, valuations: np.ndarray, tile: int, domain: PadicDomain
) -> list[tuple[int, int]]:
    """The tiles in which some entry has a lower valuation than is claimed."""
    wrong, room = [], np.empty_like(x[:tile])
    for i in np.flatnonzero(valuations.any(1)).tolist():
        band, claimed = x[i * tile : (i + 1) * tile], np.repeat(valuations[i], tile)[: x.shape[1]]
        if x.dtype == np.object_:
            failing = (band % powers(domain.prime, claimed) != 0).any(0)
        else:
            factors, limits = _divisibility(domain.prime, domain.digits, x.dtype)
            failing = (
                np.multiply(band, factors[claimed], out=room[: len(band)]).max(0) > limits[claimed]
            )
        wrong += [(i, j) for j in sorted({*(np.flatnonzero(failing) // tile).tolist()})]
    return wrong


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise RefutedError(f"the valuation certificate fails: {problem}")


@dataclass(frozen=True, eq=False)
class ValuationCertificate:
    """Which terms of `a @ b` were skipped, and to how many digits the others were computed."""

    domain: PadicDomain
    shape: tuple[int, int, int]
    """M, K and N."""
    tile: int
    left: np.ndarray
    right: np.ndarray
    """For each tile of `a`, and of `b`, a valuation that all its entries reach."""
    block: tuple[int, int]
    """The tiles down and across in each block of the output. A block is one product."""
    shifts: np.ndarray
    """For each block, how many of its first digits are zero, and so are not computed."""
    precisions: np.ndarray | None
    """For each output, if some input has fewer digits than the domain."""

    def _valuations(self, row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
        """For each tile of the inner axis, the least valuations of a block's two factors."""
        down, across = self.block
        left = self.left[row * down : (row + 1) * down].min(0)
        return left, self.right[:, column * across : (column + 1) * across].min(1)

    def _block_of(self, i: int, j: int) -> tuple[int, int]:
        rows, _, columns = self.shape
        if not (-rows <= i < rows and -columns <= j < columns):
            raise InputError(f"the product has no entry [{i}, {j}]")
        return i % rows // self.tile // self.block[0], j % columns // self.tile // self.block[1]

    def skipped(self, i: int, j: int) -> np.ndarray:
        """Each k for which `a[i, k] * b[k, j]` was not computed."""
        tiles = holds(vanishes, *self._valuations(*self._block_of(i, j)), self.domain.digits)
        return np.flatnonzero(np.repeat(tiles, self.tile)[: self.shape[1]])

    def computed_digits(self, i: int, j: int) -> int:
        return int(self.domain.digits - self.shifts[self._block_of(i, j)])

    def precision(self, i: int, j: int) -> int:
        """The k in the output's O(p^k)."""
        self._block_of(i, j)
        return int(self.domain.digits if self.precisions is None else self.precisions[i, j])

    def _taken(self, row: int, column: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A block's tiles that are kept, and the digits to divide out of each one's two factors."""
        (left, right), shift = self._valuations(row, column), self.shifts[row, column]
        kept = np.flatnonzero(~holds(vanishes, left, right, self.domain.digits))
        taken = np.minimum(left[kept], shift)
        allowed = holds(may_shift, left[kept], right[kept], taken, shift - taken, shift)
        _require(allowed.all(), f"block [{row}, {column}] leaves out digits that are not zero")
        return kept, taken, shift - taken

    def _check_tiles(self, a: np.ndarray, b: np.ndarray) -> None:
        (m, k, n), digits = self.shape, self.domain.digits
        _require((a.shape, b.shape) == ((m, k), (k, n)), "it is for other shapes")
        _require(min(self.tile, *self.block) > 0, "its tiles are empty")
        rows, inner, columns = (-(-length // self.tile) for length in self.shape)
        blocks = (-(-rows // self.block[0]), -(-columns // self.block[1]))
        for table, shape in (
            (self.left, (rows, inner)),
            (self.right, (inner, columns)),
            (self.shifts, blocks),
        ):
            fits = table.shape == shape and table.dtype == np.int64
            _require(fits and ((table >= 0) & (table <= digits)).all(), "it is malformed")
        for name, x, table in (("a", a, self.left), ("b", b, self.right)):
            wrong = overstated(x, table, self.tile, self.domain)
            _require(not wrong, f"tiles {wrong[:3]} of {name} have a lower valuation than it says")

    def verify(self, a: Any, b: Any) -> None:
        """Check every claim against these inputs. Raises `RefutedError` if one is false."""
        engine = engine_for()
        engine.rely_on(*SPARSE, ULTRAMETRIC)
        self._check_tiles(centres(a, self.domain, "a"), centres(b, self.domain, "b"))
        for at in np.ndindex(self.shifts.shape):
            self._taken(*at)
        fixed, digits = known_digits(a, b, self.domain, engine), self.domain.digits
        claimed = digits if self.precisions is None else self.precisions
        _require(np.shape(claimed) in ((), self.shape[::2]), "it is malformed")
        _require(
            np.all(claimed <= (digits if fixed is None else fixed)),
            "it claims a digit that the inputs do not fix",
        )

    def _gathered(
        self, x: np.ndarray, axis: int, kept: np.ndarray, taken: np.ndarray, shift: int
    ) -> np.ndarray:
        """The kept tiles along an axis, each over its power of p, to `shift` fewer digits."""
        p, ring, parts = (
            self.domain.prime,
            residue_ring(self.domain, self.domain.digits - shift),
            [],
        )
        # Neighbours that lose the same digits are taken in one piece.
        for (_, digits), run in groupby(
            enumerate(kept.tolist()), lambda n: (n[1] - n[0], int(taken[n[0]]))
        ):
            tiles = [k for _, k in run]
            part = x[
                (slice(None),) * axis + (slice(tiles[0] * self.tile, (tiles[-1] + 1) * self.tile),)
            ]
            part = part // p**digits if digits else part
            if digits < shift:
                multiple = part // ring.modulus
                multiple *= ring.modulus
                part = np.subtract(part, multiple, out=multiple)
            parts.append(part)
        return np.concatenate(parts, axis, dtype=ring.dtype, casting="unsafe")

    def _product(self, a: np.ndarray, b: np.ndarray, engine: Engine) -> np.ndarray:
        """`a @ b` modulo p^digits, with only the work that this certificate leaves."""
        engine.rely_on(*SPARSE, ULTRAMETRIC)
        self._check_tiles(a, b)
        p, (down, across) = self.domain.prime, (n * self.tile for n in self.block)
        out = np.zeros(self.shape[::2], a.dtype)
        for (row, column), shift in np.ndenumerate(self.shifts):
            kept, from_left, from_right = self._taken(row, column)
            if not kept.size:
                continue
            rows, columns = (
                slice(row * down, (row + 1) * down),
                slice(column * across, (column + 1) * across),
            )
            ring = residue_ring(self.domain, self.domain.digits - int(shift))
            left, right = a[rows], b[:, columns]
            if shift or len(kept) < len(self.right):
                left = self._gathered(left, 1, kept, from_left, int(shift))
                right = self._gathered(right, 0, kept, from_right, int(shift))
            block = product(left, right, ring, engine)
            if block.shape == out.shape and not shift:
                return block
            np.multiply(block, p ** int(shift), out=out[rows, columns], dtype=out.dtype)
        return out


def known_digits(a: Any, b: Any, domain: PadicDomain, engine: Engine) -> np.ndarray | None:
    """The precision of each entry of the product, unless the inputs are plain integers."""
    if not (isinstance(a, Padic) or isinstance(b, Padic)):
        return None
    found = product_precision(balls_of(a, domain), balls_of(b, domain), engine)
    return np.asarray(np.minimum(found, domain.digits), np.int64)
