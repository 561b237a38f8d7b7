"""The certificate of a valuation-sparse product, as its caller sees it. Trusted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.exact import PadicDomain
from tokitai_verify.algebra.facts import LAYERED
from tokitai_verify.checker.strata import Strata, require
from tokitai_verify.eager import Engine, engine_for
from tokitai_verify.errors import InputError
from tokitai_verify.padic.array import Padic, balls_of
from tokitai_verify.padic.linalg import product_precision


def centres(x: Any, domain: PadicDomain, what: str) -> np.ndarray:
    """A matrix as residues modulo p^digits."""
    ring = domain.ring()
    found = Padic(x, domain=domain).lift() if isinstance(x, Padic) else in_domain(x, ring, what)
    if np.ndim(found) != 2:
        raise InputError(f"{what} must be a matrix, and has shape {list(np.shape(found))}")
    return np.asarray(found)


@dataclass(frozen=True, eq=False)
class ValuationCertificate(Strata):
    """Which terms of `a @ b` were skipped, and to how many digits the others were computed."""

    precisions: np.ndarray | None
    """For each output, if some input has fewer digits than the domain."""

    def _block_of(self, i: int, j: int) -> tuple[int, int]:
        rows, _, columns = self.shape
        if not (-rows <= i < rows and -columns <= j < columns):
            raise InputError(f"the product has no entry [{i}, {j}]")
        return self.rows[i % rows // self.tile], self.columns[j % columns // self.tile]

    def skipped(self, i: int, j: int) -> np.ndarray:
        """Each k for which `a[i, k] * b[k, j]` was not computed."""
        tiles = self.vanishing(*self._block_of(i, j))
        return np.flatnonzero(np.repeat(tiles, self.tile)[: self.shape[1]])

    def computed_digits(self, i: int, j: int) -> int:
        """The most to which any of its terms was computed."""
        shifts = (stratum.shift for stratum in self.of_block(*self._block_of(i, j)))
        return self.domain.digits - min(shifts, default=self.domain.digits)

    def precision(self, i: int, j: int) -> int:
        """The k in the output's O(p^k)."""
        self._block_of(i, j)
        return int(self.domain.digits if self.precisions is None else self.precisions[i, j])

    def verify(self, a: Any, b: Any) -> None:
        """Check every claim against these inputs. Raises `RefutedError` if one is false."""
        engine = engine_for()
        engine.rely_on(LAYERED)
        self.check_tiles(centres(a, self.domain, "a"), centres(b, self.domain, "b"))
        for at in np.ndindex(self.shifts.shape[::2]):
            self.of_block(*at)
        fixed, digits = known_digits(a, b, self.domain, engine), self.domain.digits
        claimed = digits if self.precisions is None else self.precisions
        require(np.shape(claimed) in ((), self.shape[::2]), "it is malformed")
        require(
            np.all(claimed <= (digits if fixed is None else fixed)),
            "it claims a digit that the inputs do not fix",
        )


def known_digits(a: Any, b: Any, domain: PadicDomain, engine: Engine) -> np.ndarray | None:
    """The precision of each entry of the product, unless the inputs are plain integers."""
    if not (isinstance(a, Padic) or isinstance(b, Padic)):
        return None
    found = product_precision(balls_of(a, domain), balls_of(b, domain), engine)
    return np.asarray(np.minimum(found, domain.digits), np.int64)
