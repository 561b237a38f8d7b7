"""The transforms of whole programs, whose inputs and outputs have names."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import ZERO, equal, unused
from tokitai_verify.algebra.shapes import Size, parse_shape
from tokitai_verify.algebra.text import text
from tokitai_verify.algebra.viewed import Viewed, underlying
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import position
from tokitai_verify.frontend.programs import model_of
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import Program, called, labelled, model_from
from tokitai_verify.graph.moves import Slice
from tokitai_verify.graph.staged import Require
from tokitai_verify.planfile import is_saved_plan, read_plan
from tokitai_verify.transforms import functions
from tokitai_verify.transforms.sites import is_real
from tokitai_verify.transforms.splicing import operand_of, splice

Named = dict[str, Tensor]
Call = Callable[[Named], Named]
Types = Mapping[str, TensorType]


class _Source:
    """A program, as a function from its inputs to its outputs."""

    def __init__(self, program: Any) -> None:
        self.program, saved = program, is_saved_plan(program)
        self.model = read_plan(Path(program)).model if saved else model_of(program)
        self.graph = graph = self.model.graph
        self.inputs = {label: graph.types[node.name] for label, node in graph.inputs.items()}
        self.outputs = {label: graph.types[name] for label, name in graph.outputs}

    def replayed(self, inputs: Named) -> Named:
        """Its very nodes. A complex value goes through as its pairs of parts."""
        graph, given = self.graph, dict[str, Tensor]()
        for label, type in self.inputs.items():
            if not isinstance(x := inputs[label], Tensor) or x._type != type:
                raise InputError(f"the input {label} of the program is a {type}, not {x!r}")
            given[graph.inputs[label].name] = x._packed()
        builder = next(iter(given.values()))._builder
        builder.constants |= self.model.constants
        builder.sizes = {size.name: size for size in graph.sizes} | builder.sizes
        for node in graph.nodes:
            if node.args and isinstance(graph.types[node.args[0]].domain, Viewed):
                given[node.name] = operand_of(given[node.args[0]], 0)
        values = splice(builder, graph.nodes, graph.uses, given)

        def output(x: Tensor) -> Any:
            kind = builder.composites.get(x.domain.__class__)
            return kind._unpack(x.domain, operand_of(x, 0)) if kind else x

        return {label: output(values[name]) for label, name in graph.outputs}

    def called(self, inputs: Named) -> Named:
        """Inside another program a traced function takes other shapes too."""
        if not isinstance(self.program, Program):
            return self.replayed(inputs)
        return labelled(called(self.program._function, {k: inputs[k] for k in self.inputs}))

    def varying(self, wrt: Any) -> list[str]:
        labels = [*self.inputs]
        if wrt is not None:
            return [labels[n] for n in functions.chosen(wrt, labels, len(labels))]
        if found := _real(self.inputs):
            return found
        raise InputError("the program has no input of floats or complex numbers to vary")

    def transformed(
        self, types: Types, body: Callable[[Call, Named], Named], sizes: Iterable[Size] = ()
    ) -> Program:
        def function(*args: Tensor, **kwargs: Tensor) -> Any:
            inputs = dict(zip(types, args, strict=False)) | kwargs
            if len(args) + len(kwargs) != len(types) or inputs.keys() != types.keys():
                raise InputError(f"the program takes each of {', '.join(types)} once")
            results = body(self.called, inputs)
            return results["output"] if [*results] == ["output"] else results

        # The rules of a user's op are in no model, so a program that has some is traced again.
        call = self.called if self.model.marks else self.replayed
        known = (*self.graph.given_sizes, *sizes)
        return Program(function, model_from(partial(body, call), types, known))


def as_function(f: Any) -> Callable[..., Any]:
    """A model from a file takes its inputs in order."""
    if callable(f):
        return f  # type: ignore[no-any-return]
    source = _Source(f)
    return source.transformed(source.inputs, lambda call, inputs: call(inputs))


def _real(types: Types) -> list[str]:
    return [label for label, type in types.items() if is_real(underlying(type))]


def _labels(prefix: str, labels: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for label in labels:
        found[label] = unused(f"{prefix}_{label}", {*taken, *found.values()})
    return found


def value_and_grad(program: Any, wrt: Any, has_aux: bool, with_value: bool) -> Program:
    source = _Source(program)
    first, *others = source.outputs
    if others and not has_aux:
        raise InputError(
            f"a gradient is that of one output, and the program has {1 + len(others)}; with "
            f"has_aux=True it is that of the first, {first}"
        )
    names = _labels("grad", source.varying(wrt), source.outputs)

    def body(call: Call, inputs: Named) -> Named:
        def first_and_all(own: Named) -> tuple[Tensor, Named]:
            return (outputs := call(inputs | own))[first], outputs

        own = {label: inputs[label] for label in names}
        (_, outputs), grads = functions.value_and_grad(first_and_all, 0, True, [own], {})
        kept = {label: x for label, x in outputs.items() if with_value or label != first}
        return kept | {names[label]: x for label, x in grads.items()}

    return source.transformed(source.inputs, body)


def jvp(program: Any, wrt: Any) -> Program:
    source = _Source(program)
    given = _labels("tangent", source.varying(wrt), source.inputs)
    names = _labels("tangent", _real(source.outputs), source.outputs)

    def body(call: Call, inputs: Named) -> Named:
        own = {label: inputs[label] for label in source.inputs}
        tangents = {label: inputs[given[label]] if label in given else None for label in own}
        outputs, found = functions.jvp(call, [own], [tangents])
        return {**outputs, **{name: found[label] for label, name in names.items()}}

    types = {name: source.inputs[label] for label, name in given.items()}
    return source.transformed(source.inputs | types, body)


def _fitted(g: Tensor, y: Tensor, label: str) -> Tensor:
    """An input's axis is a size alone, so one such as `N + 1` is a new size, guarded to be that."""
    for axis, (own, wanted) in enumerate(zip(g._type.shape, y._type.shape, strict=False)):
        if own != wanted:
            complaint = f"axis {axis} of the cotangent of {label} must have length {text(wanted)}"
            g._builder.add(Require(equal(own, wanted), complaint))
            g = g._apply(Slice(axis, ZERO, 1, wanted), g)
    return g


def vjp(program: Any, wrt: Any) -> Program:
    source = _Source(program)
    given = _labels("grad", _real(source.outputs), source.inputs)
    names = _labels("grad", source.varying(wrt), source.outputs)
    plain, taken = {s.var for s in source.graph.given_sizes}, {s.name for s in source.graph.sizes}
    axes = (axis for label in given for axis in source.outputs[label].shape)
    others = dict.fromkeys(axis for axis in axes if axis.free and axis not in plain)
    sizes = {axis: Size(unused(f"length{n}", taken)) for n, axis in enumerate(others)}

    def declared(type: TensorType) -> TensorType:
        return replace(type, shape=tuple(sizes[n].var if n in sizes else n for n in type.shape))

    def body(call: Call, inputs: Named) -> Named:
        own = {label: inputs[label] for label in names}
        outputs, pull_back = functions.vjp(lambda own: call(inputs | own), [own])
        seeds = {
            label: _fitted(inputs[name], outputs[label], label) for label, name in given.items()
        }
        (grads,) = pull_back(dict.fromkeys(outputs) | seeds)
        return {**outputs, **{names[label]: x for label, x in grads.items()}}

    types = {name: declared(source.outputs[label]) for label, name in given.items()}
    return source.transformed(source.inputs | types, body, sizes.values())


def vmap(program: Any, in_axes: Any, out_axes: Any, size: int | str | Size | None) -> Program:
    source = _Source(program)
    labels, taken = [*source.inputs], {each.name for each in source.graph.sizes}
    (length,), sizes = parse_shape([unused("batch", taken) if size is None else size])
    axes = dict(zip(labels, functions.by_position(in_axes, labels, len(labels)), strict=True))
    if isinstance(out_axes, tuple | list):
        outputs = [*source.outputs]
        each = functions.by_position(out_axes, outputs, len(outputs))
        out_axes = dict(zip(outputs, each, strict=True))

    def batched(type: TensorType, axis: Any) -> TensorType:
        if axis is None:
            return type
        at = position(axis, len(type.shape) + 1)
        return TensorType(type.domain, (*type.shape[:at], length, *type.shape[at:]), sizes)

    def body(call: Call, inputs: Named) -> Any:
        return functions.vmap(call, [axes], out_axes, [inputs], {})

    return source.transformed({k: batched(source.inputs[k], axes[k]) for k in labels}, body)
