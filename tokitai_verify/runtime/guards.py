"""What each call checks, so that the hypotheses of the proofs hold of it."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.expr import Var
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.text import text
from tokitai_verify.errors import InputError
from tokitai_verify.graph.conditions import Conditions
from tokitai_verify.graph.graph import Graph

Adopt = Callable[[Any, Domain, str], Any]
"""It guards an input that lies on a device, and gives None for any other."""


class Guards:
    def __init__(self, graph: Graph, without: Container[str] = ()) -> None:
        """It may go `without` inputs of constant shapes that have been guarded once for all."""
        self._conditions = Conditions(graph)
        self.types = {k: graph.types[x.name] for k, x in graph.inputs.items() if k not in without}
        self._wanted = [
            (label, type.domain, None if type.domain.size else type.domain.dtype)
            for label, type in self.types.items()
        ]

    def arrays(self, given: Mapping[str, Any], adopt: Adopt | None = None) -> dict[str, Any]:
        """The inputs in the program's order: row-major, aligned, and in their domains."""
        if not isinstance(given, dict | Mapping):
            raise InputError(f"inputs are given as a dict by name, not as a {type(given).__name__}")
        if given.keys() != self.types.keys():
            faults = [f"input {name!r} is missing" for name in self.types if name not in given]
            faults += [f"there is no input {name!r}" for name in given if name not in self.types]
            takes = ", ".join(f"{label}: {type}" for label, type in self.types.items())
            raise InputError(f"{'; '.join(faults)}; the program takes {takes or 'nothing'}")
        arrays = {}
        for label, domain, dtype in self._wanted:
            value = given[label]
            ready = type(value) is np.ndarray and value.dtype is dtype
            if not (ready and (flags := value.flags).c_contiguous and flags.aligned):
                what = f"input {label!r}"
                value = (adopt and adopt(value, domain, what)) or in_domain(value, domain, what)
            arrays[label] = value
        return arrays

    def sizes(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """The value of each size that does not depend on data, given the shapes of `arrays`."""
        sizes: dict[str, int] = {}
        origin: dict[str, str] = {}
        for (label, type), shape in zip(self.types.items(), shapes, strict=True):
            problem = f"input {label!r} has shape {list(shape)}, and must be a {type}"
            if len(shape) != len(type.shape):
                raise InputError(problem)
            for axis, length in zip(type.shape, shape, strict=True):
                if isinstance(axis, Var) and axis.name not in sizes:
                    sizes[axis.name], origin[axis.name] = length, label
                elif length != (expected := evaluate(axis, sizes)):
                    if isinstance(axis, Var):
                        problem += f"; {text(axis)} is {expected} in input {origin[axis.name]!r}"
                    raise InputError(problem)
        self._conditions.check(sizes)
        return sizes
