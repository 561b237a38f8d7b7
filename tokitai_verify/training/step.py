"""One training step as one plan: the loss, its gradient and the learner's update."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from tokitai_verify.algebra.domains import TensorType, f32, f64
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import TRACING, Program, program
from tokitai_verify.graph.custom import Opaque
from tokitai_verify.graph.graph import Draft, Graph
from tokitai_verify.graph.op import Op
from tokitai_verify.storage import digest
from tokitai_verify.training.paths import Path, name_of, path_of
from tokitai_verify.training.schema import Cell, slot_cell
from tokitai_verify.training.system import System
from tokitai_verify.transforms import value_and_grad

RATE, METRIC = "rate", "metric."
_LOSS = f"{METRIC}loss"

Loss = Callable[[Any, dict[str, Tensor]], Any]


def label(kind: str, path: Path) -> str:
    """Of an input. A cell has the same one as an input and as an output."""
    return str(Cell(kind, path))


def _results(system: System, returned: Any) -> dict[str, Tensor]:
    """What the loss function gave, by the labels of the step's outputs."""
    found: dict[str, Tensor] = {}
    for key, value in (returned if isinstance(returned, Mapping) else {"loss": returned}).items():
        if not isinstance(value, Tensor):
            raise InputError(f"the loss function's {key!r} is a {type(value).__name__}, not traced")
        if isinstance(key, str):
            found[METRIC + key] = value
            continue
        path = system._homes.get(path_of(key), ())
        if (shape := system._schema.component_state.get(path)) is None:
            raise InputError(
                f"the loss function writes {key}, and may write only component state: a parameter "
                "with learned=False that is persistent and not borrowed"
            )
        if value._type != f32[shape]:
            raise InputError(f"the next value of {key} is a {value._type}, not a {f32[shape]}")
        if found.setdefault(label("component_state", path), value) is not value:
            raise InputError(f"the loss function gives the shared {name_of(path)} two next values")
    if (loss := found.get(_LOSS)) is None or loss.ndim:
        raise InputError('the loss function must return a scalar, or a dict with one under "loss"')
    for path in system._schema.component_state:
        if label("component_state", path) not in found:
            raise InputError(
                f"the loss function must return the next value of {name_of(path)} under the key "
                f"{path}; a parameter that never changes can be borrowed"
            )
    return found


def _outputs(
    builder: Builder, system: System, loss: Loss, batch_types: Mapping[str, TensorType]
) -> dict[str, Tensor]:
    schema = system._schema
    inputs = {str(cell): domain[shape] for cell, (domain, shape) in schema.cells.items()}
    labels = {path: label(each._kind, path) for path, each in system.parameters.items()}
    inputs |= {labels[path]: f32[each._stored] for path, each in system.parameters.items()}
    inputs |= {label("batch", (name,)): type for name, type in batch_types.items()}
    old = {name: builder.input(name, type) for name, type in (inputs | {RATE: f64[()]}).items()}
    batch = {name: old[label("batch", (name,))] for name in batch_types}

    def forward(weights: list[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        values = {path: old[name] for path, name in labels.items()}
        values.update(zip(schema.parameters, weights, strict=True))
        values = {path: system.parameters[path]._tensor(x) for path, x in values.items()}
        found = _results(system, loss(system.arranged(values), batch))
        return found[_LOSS], found

    weights = [old[labels[path]] for path in schema.parameters]
    (_, new), grads = value_and_grad(forward, has_aux=True)(weights)
    counters = {name: old[str(slot_cell(name))] + 1 for name in schema.counters}
    new |= {str(slot_cell(name)): value for name, value in counters.items()}
    rule = system.learner._rule(old[RATE], counters)
    for path, weight, grad in zip(schema.parameters, weights, grads, strict=True):
        slots = [str(slot_cell(slot, path)) for slot in schema.slots]
        updated = rule(weight, grad, *(old[slot] for slot in slots))
        new.update(zip([labels[path], *slots], updated, strict=True))
    written = {str(cell): new[str(cell)] for cell in system.update_plan.steps}
    return written | {name: value for name, value in new.items() if name.startswith(METRIC)}


def traced(system: System, loss: Loss, batch_types: Mapping[str, TensorType]) -> Program:
    """Its outputs are the steps of the update plan, and then the metrics."""

    def step() -> dict[str, Tensor]:
        builder = TRACING.get()
        assert builder
        return _outputs(builder, system, loss, batch_types)

    return program(step)


def _spelled(op: Op) -> str:
    """The same in every process, and after its class has gained a field with a default."""
    if isinstance(op, Opaque):
        return f"{op}{sorted(op.call.attributes.items())}"
    given = {f.name: getattr(op, f.name) for f in fields(op) if getattr(op, f.name) != f.default}
    return f"{type(op).__name__}{given}"


def forward_digest(graph: Graph) -> str:
    """Of what the loss and the component state are, wherever they were written in the source."""
    roots = [name for x, name in graph.outputs if x == _LOSS or x.startswith("component_state.")]
    nodes = Draft(graph).live(roots)
    number = {node.name: n for n, node in enumerate(nodes)}
    return digest(*(f"{_spelled(node.op)}{[number[x] for x in node.args]}" for node in nodes))
