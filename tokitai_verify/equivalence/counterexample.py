"""An input at which two programs differ, as a user is given it."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tokitai_verify.algebra.types import is_float
from tokitai_verify.equivalence.excerpts import RESULT, Excerpts
from tokitai_verify.equivalence.replay import Difference, Replay
from tokitai_verify.errors import InputError
from tokitai_verify.graph.graph import Graph

if TYPE_CHECKING:
    import onnx

_LISTED = 16
EVIDENCE = {
    "reference": "both programs were run on the reference, bit for bit",
    "intervals": "intervals around the two real results do not meet",
    "local intervals": (
        "in doubles the outputs differ by far more than their noise, and intervals around the "
        "first diverging values do not meet, from the last that agree"
    ),
    "open piece": (
        "every other piece is proved, and intervals around this one's values do not meet; B's "
        "output is given with its accepted constants exact, since their rounding hides the change"
    ),
    "shape": "both programs were run",
    "guard": "A was run, and B refused the input",
    "signature": "A was run, and the programs' signatures were compared",
}


@dataclass(frozen=True, eq=False)
class Counterexample:
    reason: str
    inputs: dict[str, np.ndarray]
    sizes: dict[str, int]
    origin: str
    """Which case of the corpus, or which of the prover's leads, it was shrunk from."""
    evidence: str
    output: str | None = None
    element: tuple[int, ...] | None = None
    values: tuple[Any, Any] | None = None
    """A's and B's at that element. Under `real`, NaN stands for what is undefined."""
    count: int = 0
    """How many elements of that output are known to differ."""
    nodes: tuple[str | None, str | None] = (None, None)
    """The place of the first diverging node in A, and in B."""
    _excerpts: Excerpts | None = field(default=None, repr=False)
    _names: tuple[str, ...] = field(default=(), repr=False)
    """The names of those two nodes."""
    _difference: Difference | None = field(default=None, repr=False)

    @cached_property
    def subgraphs(self) -> "tuple[onnx.ModelProto, onnx.ModelProto] | None":
        """From the last values that agree to the first that do not, if ONNX can hold them."""
        from tokitai_verify.equivalence.subgraphs import subgraph

        if self._excerpts is None:
            return None
        inputs = {label: label for label in self._excerpts.inputs}
        try:
            a, b = (subgraph(s.model, s.graph.outputs[0][1], inputs) for s in self._excerpts.sides)
        except InputError:
            return None
        for model in (a, b):
            model.graph.output[0].name = model.graph.node[-1].output[0] = RESULT
        return a, b

    @property
    def subgraph_inputs(self) -> dict[str, np.ndarray]:
        return dict(self._excerpts.inputs) if self._excerpts else {}

    def _rows(self) -> list[tuple[str, str]]:
        rows = [(f"in {side}", node) for side, node in zip("AB", self.nodes, strict=True) if node]
        rows += [("input", f"{label} = {_array(x)}") for label, x in self.inputs.items()]
        return [*rows, ("found as", self.origin), ("evidence", EVIDENCE[self.evidence])]

    def __str__(self) -> str:
        return "\n".join([self.reason, *(f"  {name:<11}{said}" for name, said in self._rows())])


def _array(array: np.ndarray) -> str:
    kind = f"{array.dtype}{list(array.shape)}"
    if not 0 < array.size <= _LISTED:
        return kind
    shown = np.array([str(x) for x in array.flat], object).reshape(array.shape).tolist()
    return f"{kind} {shown}".replace("'", "")


def _said(number: Any, side_rounds: bool) -> str:
    return "undefined" if side_rounds and number != number else str(number)


def span_of(graph: Graph, label: str | None) -> str | None:
    name = dict(graph.outputs).get(label or "")
    return next((node.span for node in graph.nodes if node.name == name), None)


def named(sizes: dict[str, int]) -> dict[str, int]:
    return {name.removeprefix("$"): length for name, length in sizes.items()}


@np.errstate(all="ignore")
def explained(replay: Replay, located: Difference, found: Difference) -> Counterexample:
    """The diverging nodes are those of one difference, and all else is of a plainer one."""
    case, site = found.case, replay.site(located)
    facts: dict[str, Any] = {"output": found.output, "_difference": found}
    if site:
        facts |= {"nodes": tuple(node.span or str(node.op) for node in site[0].nodes)}
        facts |= {"_excerpts": site[1], "_names": tuple(node.name for node in site[0].nodes)}
    reason = found.complaint
    if found.wrong is not None:
        at, count = _worst(found), int(np.count_nonzero(found.wrong))
        a, b = (np.asarray(values)[at] for values in found.values)
        reason = (
            f"output {found.output!r} differs in {count} of {found.wrong.size} elements; at "
            f"{list(at)}, A is {a} and B is {_said(b, not replay.bitwise)}"
        )
        values = tuple(x.item() if isinstance(x, np.generic) else x for x in (a, b))
        facts |= {"element": at, "values": values, "count": count}
    return Counterexample(
        reason, case.inputs, named(case.sizes), case.name, found.evidence, **facts
    )


def _worst(found: Difference) -> tuple[int, ...]:
    a, b = (np.asarray(values) for values in found.values)
    gaps = np.ones(a.shape)
    if is_float(a.dtype):
        gaps = np.nan_to_num(np.abs(a.astype(np.float64) - b.astype(np.float64)), nan=math.inf)
    place = np.argmax(np.where(found.wrong, gaps, -1))
    return tuple(map(int, np.unravel_index(place, a.shape)))
