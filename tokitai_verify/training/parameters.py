"""A parameter: its shape, its representation and its logical storage, but no address."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.domains import f32
from tokitai_verify.checker.arena import LINE
from tokitai_verify.errors import InputError
from tokitai_verify.training.values import Shape, choice, shape_of, whole

OWNERSHIPS = ("owned", "shared", "borrowed")
LIFETIMES = ("persistent", "step", "invocation")


@dataclass(frozen=True, eq=False)
class Parameter:
    """An `f32` tensor of a system. Making one allocates nothing.

    `initial` is a number, an array, or a function of a NumPy generator and the shape.
    """

    shape: Shape
    initial: Any = field(default=0.0, repr=False)
    _: KW_ONLY
    learned: bool = True
    ownership: str = "owned"
    lifetime: str = "persistent"
    alignment: int = 4
    representation: str = "dense"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", shape_of(self.shape))
        choice(self.ownership, "ownership", OWNERSHIPS)
        choice(self.lifetime, "lifetime", LIFETIMES)
        choice(self.representation, "representation", ("dense",))
        if whole(self.alignment, "alignment", 4, LINE).bit_count() != 1:
            raise InputError(f"alignment must be a power of two, not {self.alignment}")
        if self._kind == "borrowed" and not isinstance(self.initial, np.ndarray):
            raise InputError("a borrowed parameter needs the array that it borrows, as `initial`")
        if self.ownership == "borrowed" and self.lifetime == "step":
            raise InputError("a parameter that is drawn for each step cannot be borrowed")

    @property
    def extent(self) -> int:
        """Its bytes, rounded up to its alignment."""
        return -(-4 * math.prod(self.shape) // self.alignment) * self.alignment

    @property
    def _kind(self) -> str:
        """The category of the continuation that saves it, or else the reason why none does."""
        if self.lifetime != "persistent":
            return self.lifetime
        if self.ownership == "borrowed":
            return "borrowed"
        return "parameters" if self.learned else "component_state"

    def _fitted(self, value: Any, what: str) -> np.ndarray:
        array = in_domain(value, f32, what)
        if array.shape != self.shape:
            raise InputError(f"{what} has shape {list(array.shape)}, not {list(self.shape)}")
        return array

    def _drawn(self, generator: Callable[[], np.random.Generator], name: str) -> np.ndarray:
        """NumPy draws doubles, so here they are rounded unasked."""
        value = self.initial(generator(), self.shape) if callable(self.initial) else self.initial
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiub":
            value = np.asarray(value, np.float32)
        array = in_domain(value, f32, what := f"the initial value of {name}")
        return self._fitted(array, what) if array.ndim else np.broadcast_to(array, self.shape)
