"""The arrays that a step writes, derived from the parameters and the learner's slots."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tokitai_verify.algebra.domains import Domain, f32, i64
from tokitai_verify.storage import digest
from tokitai_verify.training.paths import Path, name_of, path_of
from tokitai_verify.training.values import Shape, shape_of

ARRAYS = ("parameters", "component_state", "learner_state")
"""The categories of a continuation that hold arrays."""


class Cell(NamedTuple):
    """One array of the state: a category of the continuation, and its key there."""

    category: str
    key: Path

    def __str__(self) -> str:
        return name_of((self.category, *self.key))


def slot_cell(slot: str, path: Path = ()) -> Cell:
    """A counter belongs to no parameter."""
    return Cell("learner_state", (slot, *path))


@dataclass(frozen=True)
class UpdatePlan:
    """What one step writes, in order."""

    steps: tuple[Cell, ...]

    @cached_property
    def digest(self) -> str:
        return digest(*map(str, self.steps))

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))


@dataclass(frozen=True)
class Schema:
    parameters: dict[Path, Shape]
    component_state: dict[Path, Shape]
    slots: tuple[str, ...]
    counters: tuple[str, ...]

    @cached_property
    def cells(self) -> dict[Cell, tuple[Domain, Shape]]:
        """Every parameter, then every slot of state."""
        learned, state = self.parameters.items(), self.component_state.items()
        return {
            **{Cell("parameters", path): (f32, shape) for path, shape in learned},
            **{Cell("component_state", path): (f32, shape) for path, shape in state},
            **{slot_cell(s, path): (f32, shape) for s in self.slots for path, shape in learned},
            **{slot_cell(counter): (i64, ()) for counter in self.counters},
        }

    @property
    def counts(self) -> tuple[int, ...]:
        """How many cells there must be of each kind that has any, counted without `cells`."""
        learned = len(self.parameters)
        slots = [learned] * len(self.slots)
        return tuple(filter(None, (learned, len(self.component_state), *slots, len(self.counters))))

    def to_json(self) -> dict[str, Any]:
        shapes = {
            category: [{"path": [*path], "shape": [*shape]} for path, shape in found.items()]
            for category, found in zip(
                ARRAYS, (self.parameters, self.component_state), strict=False
            )
        }
        return shapes | {"slots": [*self.slots], "counters": [*self.counters]}

    @staticmethod
    def from_json(data: Any) -> "Schema":
        learned, state = (
            {path_of(tuple(each["path"])): shape_of(each["shape"]) for each in data[category]}
            for category in ARRAYS[:2]
        )
        slots, counters = (
            tuple(name for each in data[kind] for name in path_of(each))
            for kind in ("slots", "counters")
        )
        return Schema(learned, state, slots, counters)
