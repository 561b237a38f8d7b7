"""Where a run stands: its generator, its place in the data, and its counts. It is all integers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tokitai_verify.algebra.arrays import array_digest, as_array
from tokitai_verify.algebra.domains import TensorType, native
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.storage import digest
from tokitai_verify.training.values import utf8

_KEPT_UNDER = {
    "seed": "rng",
    "draws": "rng",
    "epoch": "data_cursor",
    "row": "data_cursor",
    "steps": "counters",
    "examples": "counters",
    "position": "schedule",
}


class Progress(NamedTuple):
    """A step makes a new one, so a step that fails leaves the run where it was."""

    seed: int
    draws: int = 0
    """How often the parameters that last for a step have been drawn."""
    epoch: int = 0
    row: int = 0
    steps: int = 0
    examples: int = 0
    position: int = 0

    def generator(self, *purpose: str | int) -> np.random.Generator:
        """Each purpose has a stream of its own, so no draw depends on what else is drawn."""
        key = int(digest(*map(str, (self.seed, *purpose))), 16)
        return np.random.Generator(np.random.PCG64(key))

    def categories(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for name, value in self._asdict().items():
            found.setdefault(_KEPT_UNDER[name], {})[name] = value
        return found


def progress_in(continuation: Mapping[str, Mapping[str, Any]]) -> Progress:
    counts = {n: whole(continuation[c].get(n), f"{c}.{n}") for n, c in _KEPT_UNDER.items()}
    return Progress(**counts)


class Batches:
    """Every row once an epoch. A batch that reaches an epoch's end is filled from the next."""

    def __init__(self, data: Mapping[str, Any], size: int | None, shuffle: bool) -> None:
        if not isinstance(data, Mapping) or not data:
            raise InputError("the data are a dict of arrays by name, with a row for each example")
        self.arrays = {
            name: as_array(values, f"the data {name!r}") for name, values in data.items()
        }
        lengths = {name: array.shape[:1] for name, array in self.arrays.items()}
        if len(set(lengths.values())) > 1 or {(), (0,)} & set(lengths.values()):
            shapes = ", ".join(f"{name!r} is {[*x.shape]}" for name, x in self.arrays.items())
            raise InputError(f"the data need rows, and as many in each array: {shapes}")
        self.rows, self.shuffle = len(next(iter(self.arrays.values()))), bool(shuffle)
        self.size = self.rows if size is None else whole(size, "batch_size", 1, self.rows)
        self.types: dict[str, TensorType] = {}
        for name, array in self.arrays.items():
            utf8(name, "the name of each array of the data")
            if (domain := native(array.dtype)) is None:
                raise InputError(
                    f"the data {name!r} hold {array.dtype}, which is no domain's dtype"
                )
            self.types[name] = domain[(self.size, *array.shape[1:])]
        digests = {name: array_digest(array) for name, array in self.arrays.items()}
        self.identity = {"arrays": digests, "batch_size": self.size, "shuffle": self.shuffle}
        self._last: tuple[tuple[int, int], np.ndarray] | None = None

    def _order(self, progress: Progress, epoch: int) -> np.ndarray:
        if not self._last or self._last[0] != (progress.seed, epoch):
            order = np.arange(self.rows)
            if self.shuffle:
                progress.generator("order", epoch).shuffle(order)
            self._last = (progress.seed, epoch), order
        return self._last[1]

    def next(self, now: Progress) -> tuple[dict[str, np.ndarray], Progress]:
        """The batch at the cursor, and where the run stands once it has been learned from."""
        rows = self._order(now, now.epoch)[now.row : now.row + self.size]
        ended, row = divmod(now.row + self.size, self.rows)
        if ended and row:
            rows = np.concatenate([rows, self._order(now, now.epoch + 1)[:row]])
        after = Progress(
            now.seed,
            now.draws + 1,
            now.epoch + ended,
            row,
            now.steps + 1,
            now.examples + self.size,
            now.position + 1,
        )
        return {name: array.take(rows, 0) for name, array in self.arrays.items()}, after
