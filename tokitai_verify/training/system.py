"""A system is a name, parameters and a learner. All else about its state is derived here."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokitai_verify.algebra.arrays import array_digest
from tokitai_verify.errors import InputError
from tokitai_verify.training.checkpoint import Checkpoint, Source, opened
from tokitai_verify.training.learners import Learner
from tokitai_verify.training.parameters import Parameter
from tokitai_verify.training.paths import Path, mapped, name_of
from tokitai_verify.training.schema import ARRAYS, Schema, UpdatePlan
from tokitai_verify.training.tkp1 import Record
from tokitai_verify.training.values import choice, utf8


class System:
    """`parameters` are nested dicts and lists of `Parameter`. Nothing is allocated."""

    def __init__(self, name: str, parameters: Any, learner: Learner) -> None:
        utf8(name, "a system's name")
        if not isinstance(learner, Learner):
            raise InputError(f"the learner must be an SGD, a Momentum or an AdamW, not {learner!r}")
        if not isinstance(parameters, Mapping | list | tuple):
            raise InputError("a system's parameters are given in a dict or a list")
        self.name, self.learner = name, learner
        self.parameters: dict[Path, Parameter] = {}
        """Each is here once, under the first of its paths."""
        self._homes: dict[Path, Path] = {}
        self._firsts: dict[Parameter, Path] = {}
        self._tree = mapped(parameters, self._entered)
        for path in self._homes:
            if outer := [path[:n] for n in range(1, len(path)) if path[:n] in self._homes]:
                raise InputError(f"the paths {outer[0]} and {path} collide: one lies in the other")
        learned, state = ({p: x._stored for p, x in self._of(kind).items()} for kind in ARRAYS[:2])
        if not learned:
            raise InputError(f"the system {name!r} has no parameter to learn")
        self._schema = Schema(learned, state, learner._slots, learner._counters)
        self.update_plan = UpdatePlan(tuple(self._schema.cells))
        sparse = ((path, x.pattern) for path, x in self.parameters.items() if x.pattern is not None)
        self._patterns = {name_of(path): array_digest(pattern) for path, pattern in sparse}

    def _entered(self, path: Path, parameter: Any) -> None:
        if not isinstance(parameter, Parameter):
            raise InputError(f"{name_of(path)} is a {type(parameter).__name__}, not a Parameter")
        if path in self._homes:
            raise InputError(f"two parameters collide at the path {path}")
        self._homes[path] = home = self._firsts.setdefault(parameter, path)
        if home != path and parameter.ownership == "owned":
            raise InputError(
                f"one parameter stands at both {home} and {path}; if that is meant, give it "
                'ownership="shared"'
            )
        self.parameters[home] = parameter

    def _of(self, *kinds: str) -> dict[Path, Parameter]:
        return {path: each for path, each in self.parameters.items() if each._kind in kinds}

    def __repr__(self) -> str:
        return f"System({self.name!r}, {self.size} learned numbers, {self.learner})"

    @property
    def size(self) -> int:
        """How many numbers it learns."""
        return sum(map(math.prod, self._schema.parameters.values()))

    @property
    def memory(self) -> dict[str, int]:
        """The bytes of its logical storage. The batch and its activations are not the system's."""
        kinds = (*ARRAYS[:2], "borrowed", "step", "invocation")
        found = {kind: sum(each.extent for each in self._of(kind).values()) for kind in kinds}
        slots, counters = len(self._schema.slots), len(self._schema.counters)
        found["learner_state"] = slots * found["parameters"] + 8 * counters
        found["gradients"] = found["parameters"]
        return found | {"total": sum(found.values())}

    def arranged(self, values: Mapping[Path, Any]) -> Any:
        """From a value for each of `parameters` to the nested structure. Any other is None."""
        return mapped(self._tree, lambda path, _: values.get(self._homes[path]))

    def _records(self, checkpoint: Checkpoint, by: str) -> dict[Path, Record]:
        """The record for each parameter that is saved. Its weight has the right length."""
        choice(by, "by", ("name", "position"))
        wanted, records = self._of("parameters") | self._of("component_state"), checkpoint.records
        if by == "position" and len(records) != len(wanted):
            raise InputError(f"the checkpoint has {len(records)} parameters, not {len(wanted)}")
        homes = {name_of(path): home for path, home in self._homes.items() if home in wanted}
        places = list(wanted) if by == "position" else [homes.get(each.name) for each in records]
        found: dict[Path, Record] = {}
        saved = checkpoint.continuation
        patterns = saved["identities"].get("patterns", {}) if saved else None
        for path, record in zip(places, records, strict=True):
            if path is None:
                continue
            earlier = found.setdefault(path, record)
            if earlier is not record and earlier.weight.tobytes() != record.weight.tobytes():
                raise InputError(f"the checkpoint has two different weights for {name_of(path)}")
            shape, stored = wanted[path]._stored, checkpoint._shapes.get(record.name)
            if record.weight.size != math.prod(shape) or stored not in (None, shape):
                held = f"{record.weight.size} elements" if stored is None else [*stored]
                raise InputError(
                    f"the checkpoint's {record.name} has {held}, which does not fit the shape "
                    f"{[*shape]} of {name_of(path)}"
                )
            if patterns is not None and patterns.get(record.name) != self._patterns.get(
                name_of(path)
            ):
                raise InputError(f"the checkpoint's {record.name} has another pattern")
        if missing := [name_of(path) for path in wanted if path not in found]:
            names = ", ".join(record.name for record in records[:8]) or "none"
            raise InputError(
                f"the checkpoint lacks the parameter {missing[0]}; its first names are {names:.400}"
                '. If it only names them otherwise, match them by="position"'
            )
        return found

    def weights(self, checkpoint: Source, *, by: str = "name") -> Any:
        """The persistent parameters as arrays in the nested structure, to run the model with."""
        found: dict[Path, np.ndarray] = {p: x.initial for p, x in self._of("borrowed").items()}
        for path, record in self._records(opened(checkpoint), by).items():
            found[path] = self.parameters[path]._array(record.weight)
        return self.arranged(found)
