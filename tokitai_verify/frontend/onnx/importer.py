"""One pass over a model's nodes, which builds its graph."""

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from tokitai_verify.algebra.expr import ZERO, Expr
from tokitai_verify.algebra.shapes import SizeClash
from tokitai_verify.algebra.text import text
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.onnx.call import Call, Result
from tokitai_verify.frontend.onnx.ops.table import BY_DOMAIN, FOLDS
from tokitai_verify.frontend.onnx.sizes import Sizes
from tokitai_verify.frontend.onnx.survey import survey
from tokitai_verify.frontend.onnx.syntax import (
    Body,
    FunctionName,
    Parser,
    Reference,
    Signature,
    Step,
    body_proto,
    check,
    opsets_of,
)
from tokitai_verify.frontend.onnx.values import Known, Unknown, Value, dim, dtype_of, is_small
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.graph import MAX_NODES
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.moves import Slice

MAX_DEPTH = 64
MAX_STEPS = 5 * MAX_NODES
_TOO_MANY = f"the model has more than {MAX_STEPS} nodes when it is written out"


@dataclass(frozen=True)
class Scope:
    values: ChainMap[str, Value | None]
    attributes: Mapping[str, Any] | None = None
    """Those of the call of the enclosing function."""


class Importer:
    def __init__(self, functions: Mapping[FunctionName, Body], sizes: Sizes) -> None:
        self.functions, self.sizes, self.steps = functions, sizes, 0
        self.places = places = list[str]()
        self.builder = Builder(lambda: " in ".join(reversed(places)))
        self.tensors: dict[Known, Tensor] = {}

    def tensor(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if value not in self.tensors:
            self.tensors[value] = value.tensor(self.builder)
        return self.tensors[value]

    def run(self, body: Body, inputs: Sequence[Value | None], outer: Scope) -> Scope:
        if len(self.places) > MAX_DEPTH:
            del self.places[1:]
            raise InputError(f"functions call themselves, or are nested more than {MAX_DEPTH} deep")
        if len(inputs) > len(body.inputs):
            raise InputError(f"it has {len(inputs)} inputs, and takes {len(body.inputs)}")
        scope = Scope(outer.values.new_child(dict(body.constants)), outer.attributes)
        _define(scope, body.inputs, [*inputs, *[None] * len(body.inputs)])
        self._count()
        for step in body.steps:
            self._count()
            self.places.append(step.span)
            for name in step.inputs:
                if name and name not in scope.values:
                    raise _undefined(name, body)
            results = self._step(step, scope)
            for n, name in enumerate(step.outputs):
                if name and (n >= len(results) or results[n] is None):
                    raise InputError(f"its output {n}, {name!r}, is not supported")
            _define(scope, step.outputs, results)
            self.places.pop()
        return scope

    def _count(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise InputError(_TOO_MANY)

    def subgraph(self, outer: Scope, body: Body, inputs: Sequence[Value]) -> list[Value]:
        scope = self.run(body, inputs, outer)
        return [defined(scope, name) for name in body.outputs]

    def _function(
        self, body: Body, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> list[Value | None]:
        scope = self.run(body, inputs, Scope(ChainMap(), {**body.defaults, **attributes}))
        return [scope.values.get(name) for name in body.outputs]

    def _step(self, step: Step, scope: Scope) -> Sequence[Value | None]:
        """Once a size is settled, the pass goes on, to find the rest. Its graph is not kept."""
        attributes, depth = _resolved(step, scope), len(self.places)
        values = [scope.values[name] if name else None for name in step.inputs]
        if (signature := step.signature) is None:
            return self._function(self.functions[step.name], values, attributes)
        check(step, signature, attributes)
        _check_inputs(signature, values)
        guarded: set[frozenset[Expr]] = set()
        while True:
            values = [*map(self._current, values)] if self.sizes.changed else values
            run, given = partial(self.subgraph, scope), signature.defaults | attributes
            try:
                result = self._convert(
                    step, Call(self, signature, values, given, step.outputs, run)
                )
                return result if isinstance(result, Sequence) else [result]
            except SizeClash as clash:
                if len(self.places) > depth or not self.sizes.may_vanish(
                    clash.sizes[0] - clash.sizes[1]
                ):
                    raise
                if not self.sizes.reconcile(*clash.sizes):
                    if frozenset(clash.sizes) in guarded:
                        raise Unknown(str(clash), sizes=True) from None
                    guarded.add(frozenset(clash.sizes))
                    values = self.guarded(values, *clash.sizes)
            except (ArithmeticError, LookupError, TypeError, ValueError, MemoryError) as error:
                raise InputError(f"its attributes do not suit its inputs: {error}") from error

    def demand(self, low: Expr, high: Expr) -> None:
        """Each call must make one at most the other."""
        self.places.append(f"the demand that {text(low)} <= {text(high)}")
        self.builder.iota(dim(high - low))  # for its guard alone
        self.places.pop()

    def guarded(self, values: list[Value | None], kept: Expr, other: Expr) -> list[Value | None]:
        """The values with one axis in place of another. Each call must make the two equal."""

        def renamed(x: Value | None) -> Value | None:
            for n, axis in enumerate(x._type.shape if isinstance(x, Tensor) else ()):
                if axis == other and isinstance(x, Tensor):
                    x = self.builder.add(Slice(n, ZERO, 1, kept), x)
                    self.builder.add(Slice(n, ZERO, 1, other), x)  # for its guard alone
            return x

        if not any(isinstance(x, Tensor) and other in x._type.shape for x in values):
            kept, other = other, kept
        self.places.append(f"the demand that {text(kept)} = {text(other)}")
        values = [*map(renamed, values)]
        self.places.pop()
        return values

    def _current(self, value: Value | None) -> Value | None:
        """The value, or a stand-in for it, in the sizes as they are now known."""
        if isinstance(value, Tensor):
            shape = tuple(map(self.sizes.normal, value._type.shape))
            if shape != value._type.shape:
                return self.builder.add(Fill(value.domain.name, shape, 0))
        elif value is not None and value.symbolic:
            return Known(np.frompyfunc(self.sizes.normal, 1, 1)(value.array), value.dtype)
        return value

    def _convert(self, step: Step, call: Call) -> Result:
        (domain, op, _), result = step.name, None
        if not domain and op in FOLDS and all(is_small(v) for v in call.values if v is not None):
            result = FOLDS[op](call)
        if op in BY_DOMAIN[domain] and result is None:
            result = BY_DOMAIN[domain][op](call)
        return self._by_definition(step, call) if result is None else result

    def _by_definition(self, step: Step, call: Call) -> Result:
        node, kinds = helper.make_node(step.name[1], [], []), call.signature.types
        node.input.extend(f"x{n}" * call.has(n) for n in range(len(step.inputs)))
        node.output.extend(f"y{n}" * call.wants(n) for n in range(len(step.outputs)))
        for name, value in call.attributes.items():
            kind: Any = kinds[name]
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        proto = body_proto(call.signature.schema, node, map(_type_proto, call.values))
        if proto is None:
            raise InputError("it is not supported with these attributes and input types")
        survey(proto.node, opsets := opsets_of(proto.opset_import, {"": call.version}), {})
        return self._function(Parser().function(proto, opsets), call.values, call.attributes)


def check_written_out(body: Body, functions: Mapping[FunctionName, Body]) -> None:
    """Functions that each call the next twice are refused by counting, and not by the long way."""
    calls, total = Counter(step.name for step in body.steps), 0
    for _ in range(MAX_DEPTH):
        if (total := total + calls.total()) > MAX_STEPS:
            raise InputError(_TOO_MANY)
        outer, calls = calls, Counter()
        for name in outer.keys() & functions.keys():
            for step in functions[name].steps:
                calls[step.name] += outer[name]


def _type_proto(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    shape = [n if isinstance(n, int) else repr(n) for n in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype_of(value)), shape)


def _undefined(name: str, body: Body) -> InputError:
    problem = f"{name!r} is used, and nothing before defines it"
    if later := next((step for step in body.steps if name in step.outputs), None):
        problem += f"; {later.span} does, so the nodes are out of order or form a cycle"
    return InputError(problem)


def defined(scope: Scope, name: str) -> Value:
    if name not in scope.values:
        raise InputError(f"nothing defines {name!r}")
    if (value := scope.values[name]) is None:
        raise InputError(f"{name!r} is used, and is an input that was omitted")
    return value


def _define(scope: Scope, names: Sequence[str], values: Sequence[Value | None]) -> None:
    for name, value in zip(names, values, strict=False):
        if name in scope.values.maps[0]:
            raise InputError(f"{name!r} is defined twice")
        if name:
            scope.values[name] = value


def _resolved(step: Step, scope: Scope) -> dict[str, Any]:
    attributes = {}
    for name, value in step.attributes.items():
        if not isinstance(value, Reference):
            attributes[name] = value
        elif scope.attributes is None:
            raise InputError("an attribute refers to a function's, outside any function")
        elif value.name in scope.attributes:
            attributes[name] = scope.attributes[value.name]
    return attributes


def _check_inputs(signature: Signature, values: Sequence[Value | None]) -> None:
    for n in signature.required_inputs:
        if values[n] is None:
            raise InputError(f"it needs its input {signature.inputs[n]}")
    found: dict[str, np.dtype[Any]] = {}
    for n, value in enumerate(values):
        group = signature.groups[min(n, len(signature.groups) - 1)]
        if (
            value is not None
            and group
            and found.setdefault(group, dtype_of(value)) != dtype_of(value)
        ):
            raise InputError(f"its inputs need one type, not {found[group]} and {dtype_of(value)}")
