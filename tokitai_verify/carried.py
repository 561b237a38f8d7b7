"""A plan with inputs that stay from call to call. An output of the same label replaces each."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from tokitai_verify.errors import InputError
from tokitai_verify.plan import Arrays, Plan
from tokitai_verify.runtime.executable import Call
from tokitai_verify.runtime.gpu.executable import GpuExecutable
from tokitai_verify.runtime.guards import Guards
from tokitai_verify.runtime.updating import Updating

_REMEMBERED_SHAPES = 256


def _check_state(plan: Plan, state: Mapping[str, np.ndarray]) -> None:
    inputs, outputs = plan.inputs, plan.outputs
    for label, array in state.items():
        type, flags = inputs[label], array.flags
        fits = type == type.domain[array.shape] == outputs.get(label, type)
        ready = flags.c_contiguous and flags.aligned and (flags.writeable or label not in outputs)
        if not (fits and ready and array.dtype == type.domain.dtype and not type.domain.size):
            raise InputError(f"{label!r} cannot be carried in a {array.dtype}{list(array.shape)}")
    spans = sorted((x.ctypes.data, x.ctypes.data + x.nbytes) for x in state.values() if x.size)
    if any(start < stop for (_, stop), (start, _) in pairwise(spans)):
        raise InputError("two carried arrays share memory")


class Carried:
    """On the processor they are updated where they lie, and on a GPU they stay there.

    A call that a guard refuses changes nothing. No other input may lie in the state's memory.
    If nothing is replaced, any threads may call it at once.
    """

    def __init__(self, plan: Plan, state: Mapping[str, np.ndarray]) -> None:
        _check_state(plan, state)
        self.plan, self._host, self._moved = plan, dict(state), dict[str, Any]()
        base = plan._executable
        self._gpu = base.gpu if isinstance(base, GpuExecutable) else None
        # The checks that a mode adds need the old values too.
        self._updating = Updating(base, state) if base and not (self._gpu or plan._audits) else None
        self._guards = Guards(plan._model.graph, without=state)
        self._prepared = lru_cache(_REMEMBERED_SHAPES)(self._prepare)

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The arrays that it was given, up to date. They may be changed before the next call."""
        for label, array in self._moved.items():
            self._host[label][...] = np.asarray(array)
        self._moved = {}  # only now, so that Ctrl-C loses nothing
        return self._host

    def _prepare(self, *shapes: tuple[int, ...]) -> Call:
        assert self._updating
        return self._updating.at_sizes(self._guards.sizes(shapes), self.plan._threads)

    def run(self, inputs: Mapping[str, Any]) -> Arrays:
        """From the other inputs to the other outputs, which are on the host."""
        if self._gpu and not self._moved:
            with self._gpu.in_use():
                self._moved = {label: self._gpu.on_device(x) for label, x in self._host.items()}
        if self._updating:
            arrays = self._guards.arrays(inputs)
            results = self._prepared(*[array.shape for array in arrays.values()])(arrays)
        else:
            results = self.plan.run({**(self._moved or self._host), **inputs})
        for label in [label for label in results if label in self._host]:
            if self._gpu:
                self._moved[label] = results.pop(label)
            else:
                self._host[label][...] = results.pop(label)
        return {label: np.asarray(array) for label, array in results.items()}
