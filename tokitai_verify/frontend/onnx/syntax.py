"""A model as plain Python values, checked against ONNX's schemas. None refers to the protobuf."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, cast

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnx.defs import OpSchema

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.onnx.runtime_schemas import runtime_schema
from tokitai_verify.frontend.onnx.values import Known, dtype_numbered
from tokitai_verify.room import no_memory

OLDEST_OPSET = 7

Opsets = Mapping[str, int]
FunctionName = tuple[str, str, str]


@dataclass(frozen=True)
class Reference:
    """An attribute that takes its value from the call of the enclosing function."""

    name: str
    type: int


@dataclass(frozen=True, eq=False)
class Signature:
    """A schema, with what is asked of it at every node read out once."""

    schema: OpSchema
    inputs: tuple[str, ...]
    groups: tuple[str, ...]
    """Inputs in one group have one element type. Those in the empty group are free."""
    required_inputs: tuple[int, ...]
    types: dict[str, int]
    required: frozenset[str]
    defaults: dict[str, Any]


@dataclass(frozen=True)
class Step:
    """A node. Without a signature, it calls one of the model's own functions."""

    name: FunctionName
    span: str
    signature: Signature | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Body:
    """A graph or a function."""

    inputs: tuple[str, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Known] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)


def standard(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def name_of(node: onnx.NodeProto) -> FunctionName:
    return standard(node.domain), node.op_type, node.overload


def opsets_of(entries: Iterable[onnx.OperatorSetIdProto], outer: Opsets | None = None) -> Opsets:
    opsets = {**(outer or {}), **{standard(entry.domain): entry.version for entry in entries}}
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= (opset := opsets.get("", newest)) <= newest:
        raise InputError(f"the model has opset {opset}; {OLDEST_OPSET} to {newest} are supported")
    return opsets


def signature_of(node: onnx.NodeProto, opsets: Opsets) -> Signature | None:
    domain = standard(node.domain)
    return _signature(domain, node.op_type, opsets.get(domain, 1 if domain else 0))


def _schema(domain: str, op: str, opset: int) -> OpSchema | None:
    """ONNX Runtime adds ops to the standard domain too, and its own domain has one version."""
    if domain:
        return runtime_schema(domain, op) if opset == 1 else None
    try:
        return onnx.defs.get_schema(op, opset)
    except (onnx.defs.SchemaError, TypeError, UnicodeError):
        return runtime_schema(domain, op) if opset else None


@cache
def _signature(domain: str, op: str, opset: int) -> Signature | None:
    if (schema := _schema(domain, op, opset)) is None:
        return None
    inputs, attributes = schema.inputs, schema.attributes
    single = OpSchema.FormalParameterOption.Single
    return Signature(
        schema,
        tuple(each.name for each in inputs),
        tuple(each.type_str if each.is_homogeneous else "" for each in inputs),
        tuple(n for n, each in enumerate(inputs) if each.option == single),
        {name: cast(Any, each.type).value for name, each in attributes.items()},
        frozenset(name for name, each in attributes.items() if each.required),
        {
            name: _attribute(each.default_value, {}, ())
            for name, each in attributes.items()
            if each.default_value.type
        },
    )


def body_proto(
    schema: OpSchema, node: onnx.NodeProto, types: Iterable[onnx.TypeProto]
) -> onnx.FunctionProto | None:
    """The standard's own definition of an op in other ops. The newest is the most accurate."""
    untyped: Any = schema
    try:
        if versions := untyped.context_dependent_function_opset_versions:
            data = untyped.get_context_dependent_function_with_opset_version(
                max(versions), node.SerializeToString(), [t.SerializeToString() for t in types]
            )
        elif versions := untyped.function_opset_versions:
            data = untyped.get_function_with_opset_version(max(versions))
        else:
            return None
    except Exception:  # the builders' errors share no base class
        return None
    return onnx.FunctionProto.FromString(data) if data else None


def text(name: str | bytes) -> str:
    """Protobuf gives a string that is not UTF-8 as bytes."""
    if not isinstance(name, str):
        raise InputError(f"the name {name!r} is not text")
    return name


def known(tensor: onnx.TensorProto, folder: str | None) -> Known:
    if tensor.data_location == onnx.TensorProto.EXTERNAL and folder is None:
        raise InputError(f"the data of {tensor.name!r} is in another file; give the model's path")
    try:
        dtype_numbered(tensor.data_type)
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        return Known(numpy_helper.to_array(tensor, folder or ""))
    except MemoryError:
        raise InputError(no_memory(f"the tensor {tensor.name!r}")) from None
    except Exception as error:  # onnx's checks of external files share no base class with NumPy's
        reason = str(error)
        if reason.startswith(("cannot reshape", "buffer size")):
            source = "".join(f" in {e.value}" for e in tensor.external_data if e.key == "location")
            reason = f"its data{source} is too short or too long for its shape, {list(tensor.dims)}"
        raise InputError(f"the tensor {tensor.name!r} cannot be read: {reason}") from None


def _attribute(
    attribute: AttributeProto,
    opsets: Opsets,
    functions: Iterable[FunctionName],
    folder: str | None = None,
) -> Any:
    if attribute.ref_attr_name:
        return Reference(attribute.ref_attr_name, attribute.type)
    match attribute.type:
        case AttributeProto.TENSOR:
            return known(attribute.t, folder)
        case AttributeProto.GRAPH:
            return Parser(functions, folder).graph(attribute.g, opsets)
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in attribute.strings]
        case (
            AttributeProto.INT | AttributeProto.INTS | AttributeProto.FLOAT | AttributeProto.FLOATS
        ):
            return helper.get_attribute_value(attribute)
    kind = AttributeProto.AttributeType.Name(attribute.type)
    raise InputError(f"the attribute {attribute.name} is a {kind}, which is not supported")


_PYTHON_TYPES: dict[int, type] = {
    AttributeProto.INT: int,
    AttributeProto.FLOAT: float,
    AttributeProto.STRING: str,
    AttributeProto.TENSOR: Known,
    AttributeProto.GRAPH: Body,
}
_ELEMENTS: dict[int, type] = {
    AttributeProto.INTS: int,
    AttributeProto.FLOATS: float,
    AttributeProto.STRINGS: str,
}


_FLAGS = {"keepdims", "noop_with_empty_axes", "largest", "training_mode", "interleaved"}
"""Runtimes disagree on what any number but 0 and 1 means for these."""


def check(step: Step, signature: Signature, attributes: Mapping[str, Any]) -> None:
    """That a node, with its references resolved, has the form that its schema demands."""
    schema = signature.schema
    for side, names, low, high in (
        ("input", step.inputs, schema.min_input, schema.max_input),
        ("output", step.outputs, schema.min_output, schema.max_output),
    ):
        if not low <= len(names) <= high:
            raise InputError(f"its {side} size is {len(names)}, and must be from {low} to {high}")
    if missing := signature.required - attributes.keys():
        raise InputError(f"it needs the attribute {', '.join(sorted(missing))}")
    for name, value in attributes.items():
        if (kind := signature.types.get(name)) is None:
            raise InputError(f"it has no attribute {name!r} in this opset")
        if kind in _ELEMENTS and isinstance(value, list):
            fits = all(isinstance(element, _ELEMENTS[kind]) for element in value)
        else:
            fits = isinstance(value, _PYTHON_TYPES.get(kind, ()))
        if not fits:
            wanted = AttributeProto.AttributeType.Name(kind)
            raise InputError(f"its attribute {name} must be of type {wanted}")
        if name in _FLAGS and value not in (0, 1):
            raise InputError(f"its attribute {name} must be 0 or 1, not {value}")


@dataclass(frozen=True)
class Parser:
    functions: Iterable[FunctionName] = ()
    folder: str | None = None
    """Where external data lies. onnx refuses a path that leaves it."""

    def graph(self, graph: onnx.GraphProto, opsets: Opsets) -> Body:
        if graph.sparse_initializer:
            raise InputError("sparse initializers are not supported")
        constants = {text(each.name): known(each, self.folder) for each in graph.initializer}
        if len(constants) < len(graph.initializer):
            raise InputError("an initializer is defined twice")
        inputs = tuple(text(each.name) for each in graph.input if each.name not in constants)
        outputs = tuple(text(each.name) for each in graph.output)
        return Body(inputs, self._steps(graph.node, opsets), outputs, constants)

    def function(self, function: onnx.FunctionProto, outer: Opsets | None = None) -> Body:
        opsets = opsets_of(function.opset_import, outer)
        steps, defaults = self._steps(function.node, opsets), function.attribute_proto
        values = self._attributes(defaults, opsets)
        return Body(tuple(function.input), steps, tuple(function.output), defaults=values)

    def _attributes(self, given: Iterable[AttributeProto], opsets: Opsets) -> dict[str, Any]:
        return {each.name: _attribute(each, opsets, self.functions, self.folder) for each in given}

    def _steps(self, nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> tuple[Step, ...]:
        steps = []
        for number, node in enumerate(nodes):
            name, span = name_of(node), f"{node.op_type} node {node.name or number!r}"
            signature = None if name in self.functions else signature_of(node, opsets)
            try:
                attributes = self._attributes(node.attribute, opsets)
            except InputError as error:
                raise InputError(f"{span}: {error}") from None
            inputs, outputs = tuple(node.input), tuple(node.output)
            steps.append(Step(name, span, signature, inputs, outputs, attributes))
        return tuple(steps)


@dataclass(frozen=True)
class Declared:
    """The type of one of a model's inputs. An axis with a name is symbolic."""

    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None


def declared(value: onnx.ValueInfoProto) -> Declared:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        raise InputError(f"its type, {kind or 'none'}, is not supported; it must be a tensor")
    tensor, shape = value.type.tensor_type, list[int | str]()
    for n, axis in enumerate(tensor.shape.dim):
        named = axis.dim_param if axis.dim_param not in ("", "?") else f"{value.name}.shape[{n}]"
        fixed = axis.HasField("dim_value") and axis.dim_value >= 0
        shape.append(axis.dim_value if fixed else text(named))
    return Declared(
        dtype_numbered(tensor.elem_type), tuple(shape) if tensor.HasField("shape") else None
    )
