"""From an ONNX file or protobuf to a model."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tokitai_verify.errors import InputError
from tokitai_verify.frontend.onnx.importer import Importer, Scope, check_written_out, defined
from tokitai_verify.frontend.onnx.sizes import Sizes
from tokitai_verify.frontend.onnx.survey import survey
from tokitai_verify.frontend.onnx.syntax import (
    Body,
    Declared,
    FunctionName,
    Parser,
    declared,
    opsets_of,
    standard,
)
from tokitai_verify.frontend.onnx.values import Known, Unknown, Value, domain_of, dtype_numbered
from tokitai_verify.graph.graph import Model
from tokitai_verify.room import MAX_TEXT_FILE, check_length, no_memory

MAX_FILE = 2**31 - 1
"""Bytes, which is protobuf's limit. Larger weights go in external data."""
_SHOWN = 200
"""Characters of each line of the parser's complaint, which quotes a line of the file."""


@dataclass(frozen=True)
class Source:
    """A parsed model. It can be imported many times, and its weights are shared by all."""

    body: Body
    functions: dict[FunctionName, Body]
    inputs: dict[str, Declared]
    outputs: dict[str, np.dtype[Any] | None]

    def imported(
        self,
        values: Mapping[str, np.ndarray] | None = None,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> Model:
        """The inputs in `values` become constants, and those in `shapes` have fixed axes."""
        sizes = Sizes()
        while True:
            importer, sizes.changed = Importer(self.functions, sizes), False
            try:
                model = self._pass(importer, values or {}, shapes or {})
            except InputError as error:
                if not sizes.changed:
                    error.args = (f"{importer.builder.span() or 'the model'}: {error}",)
                    raise
            else:
                if model is not None:
                    return model

    def _pass(
        self,
        importer: Importer,
        values: Mapping[str, np.ndarray],
        shapes: Mapping[str, tuple[int, ...]],
    ) -> Model | None:
        inputs, outputs = list[Value](), {}
        for name in self.body.inputs:
            importer.places[:] = [f"input {name!r}"]
            shape = shapes.get(name, self.inputs[name].shape)
            if name in values:
                inputs.append(Known(values[name]))
                continue
            if shape is None:
                problem = "it needs a shape; its axes may be symbolic, but not its rank"
                raise Unknown(problem, sizes=True)
            axes = tuple(importer.sizes.declare(n) if isinstance(n, str) else n for n in shape)
            inputs.append(importer.builder.input(name, domain_of(self.inputs[name].dtype)[axes]))
        importer.places.clear()
        scope = importer.run(self.body, inputs, Scope(ChainMap()))
        if importer.sizes.changed:
            return None
        for name, dtype in self.outputs.items():
            importer.places[:] = [f"output {name!r}"]
            outputs[name] = result = importer.tensor(defined(scope, name))
            if dtype is not None and dtype != result.domain.dtype:
                raise InputError(f"it is declared {dtype}, and is a {result}")
        importer.places.clear()
        return importer.builder.finish(outputs)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def parsed(proto: onnx.ModelProto, folder: str | None = None) -> Source:
    if not proto.graph.output or not proto.opset_import:
        raise InputError("this is not a whole ONNX model: it has no outputs, or no opset")
    opsets, inputs, outputs = opsets_of(proto.opset_import), {}, {}
    local = {(standard(each.domain), each.name, each.overload): each for each in proto.functions}
    parser = Parser(called := survey(proto.graph.node, opsets, local), folder)
    body = parser.graph(proto.graph, opsets)
    for value in proto.graph.input:
        if value.name not in body.constants:
            with _at(f"input {value.name!r}"):
                inputs[value.name] = declared(value)
                domain_of(inputs[value.name].dtype)
    for value in proto.graph.output:
        with _at(f"output {value.name!r}"):
            number = value.type.tensor_type.elem_type
            outputs[value.name] = dtype_numbered(number) if number else None
    functions = {name: parser.function(local[name], opsets) for name in called}
    check_written_out(body, functions)
    return Source(body, functions, inputs, outputs)


def _loaded(path: Path) -> onnx.ModelProto:
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    textual = path.suffix.lower() == ".onnxtxt"
    check_length(path, MAX_TEXT_FILE if textual else MAX_FILE)
    try:
        if textual:
            return onnx.parser.parse_model(path.read_text(encoding="utf-8-sig"))
        return onnx.load(path, format="protobuf", load_external_data=False)
    except MemoryError:
        raise InputError(no_memory(f"the model {path}")) from None
    except Exception as error:  # the parsers' errors share no base class
        first = error.args[0] if error.args else None
        said = first.decode(errors="replace") if isinstance(first, bytes) else str(error)
        detail = "\n".join(line[:_SHOWN] for line in said.splitlines())
        if "MaxDepth" in said:
            detail = "it is nested past protobuf's limit of 100 messages, or about 30 subgraphs"
        elif not textual and not isinstance(error, OSError):
            detail = "it is damaged, cut short, or in another format (a Git LFS pointer, perhaps)"
        raise InputError(f"{path} is not a readable ONNX model: {detail}") from error


def read_onnx(path: Path) -> Source:
    return parsed(_loaded(path), str(path.absolute().parent))
