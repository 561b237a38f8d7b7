"""A parameter: its shape, its representation and its logical storage, but no address."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.domains import bool_, f32
from tokitai_verify.checker.arena import LINE
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.frontend.library import index_add
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.training.values import Shape, choice, shape_of

OWNERSHIPS = ("owned", "shared", "borrowed")
LIFETIMES = ("persistent", "step", "invocation")


@dataclass(frozen=True, eq=False)
class Parameter:
    """An `f32` tensor of a system. Making one allocates nothing.

    `initial` is a number, an array, or a function of a NumPy generator and the shape. With a
    `pattern` of booleans, just the elements where it is true are stored, and the others are zero.
    """

    shape: Shape
    initial: Any = field(default=0.0, repr=False)
    _: KW_ONLY
    learned: bool = True
    ownership: str = "owned"
    lifetime: str = "persistent"
    alignment: int = 4
    pattern: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", shape_of(self.shape))
        choice(self.ownership, "ownership", OWNERSHIPS)
        choice(self.lifetime, "lifetime", LIFETIMES)
        if whole(self.alignment, "alignment", 4, LINE).bit_count() != 1:
            raise InputError(f"alignment must be a power of two, not {self.alignment}")
        if self._kind == "borrowed" and not isinstance(self.initial, np.ndarray):
            raise InputError("a borrowed parameter needs the array that it borrows, as `initial`")
        if self.ownership == "borrowed" and self.lifetime == "step":
            raise InputError("a parameter that is drawn for each step cannot be borrowed")
        if self.pattern is not None:
            pattern = in_domain(self.pattern, bool_, "a pattern").copy()
            if pattern.shape != self.shape or self._kind != "parameters":
                raise InputError("a pattern is for a parameter that is learned, and has its shape")
            pattern.flags.writeable = False
            object.__setattr__(self, "pattern", pattern)

    @property
    def representation(self) -> str:
        return "dense" if self.pattern is None else "sparse"

    @cached_property
    def _stored(self) -> Shape:
        """The shape of its storage, and so of its gradient and its slots."""
        return self.shape if self.pattern is None else (int(self.pattern.sum()),)

    @property
    def extent(self) -> int:
        """Its bytes, rounded up to its alignment."""
        return -(-4 * math.prod(self._stored) // self.alignment) * self.alignment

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
        array = self._fitted(array, what) if array.ndim else np.broadcast_to(array, self.shape)
        return array if self.pattern is None else array[self.pattern]

    def _array(self, stored: np.ndarray) -> np.ndarray:
        """From its storage to its meaning."""
        if self.pattern is None:
            return stored.reshape(self.shape)
        array = np.zeros(self.shape, np.float32)
        array[self.pattern] = stored
        return array

    def _tensor(self, stored: Tensor) -> Tensor:
        """Likewise, in a program."""
        if self.pattern is None:
            return stored
        zeros = stored._lift(0).broadcast_to(self.pattern.size)
        return index_add(zeros, np.flatnonzero(self.pattern), stored).reshape(self.shape)
