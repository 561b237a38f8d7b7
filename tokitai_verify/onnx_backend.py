"""The standard ONNX backend interface, `onnx.backend.base`, over proved plans.

Some models take a shape, an axis or the like as an input, and `tv.compile` refuses those. The
backend compiles such a model when it is run, for the values that it is given.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from tokitai_verify.algebra.arrays import as_array, in_domain
from tokitai_verify.compiling import built, proved
from tokitai_verify.defaults import DEFAULT_TIMEOUT
from tokitai_verify.errors import InputError, ToolchainError
from tokitai_verify.frontend.onnx.model import Source, parsed, read_onnx
from tokitai_verify.frontend.onnx.values import Unknown, domain_of
from tokitai_verify.plan import Options, Plan
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.runtime.gpu.device import open_gpu

__all__ = [
    "TokitaiBackend",
    "TokitaiRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

MAX_PLANS = 32
_TARGETS = {"CPU": "cpu", "CUDA": "cuda", "CPU:0": "cpu", "CUDA:0": "cuda"}

_Values = tuple[tuple[str, tuple[int, ...], bytes], ...]
_Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def _options(device: str, given: Mapping[str, Any]) -> Options:
    """Other names are ignored, for ONNX's test runner passes its own tolerances on."""
    if device not in _TARGETS:
        raise InputError(f"the device must be CPU or CUDA, not {device!r}")
    chosen = {name: given[name] for name in ("numerics", "threads", "mode") if name in given}
    effort = Effort(given.get("timeout", DEFAULT_TIMEOUT))
    return replace(Options(given.get("target") or _TARGETS[device], effort=effort), **chosen)


def _source(model: Any) -> Source:
    if isinstance(model, str | os.PathLike):
        return read_onnx(Path(model))
    if not isinstance(model, onnx.ModelProto):
        raise InputError(f"a model is an onnx.ModelProto or a path, not a {type(model).__name__}")
    return parsed(model)


class TokitaiRep(BackendRep):
    """A prepared model. It keeps the plans for the last `MAX_PLANS` specialisations."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source, self._options, self._lock = source, options, RLock()
        self._by_value: frozenset[str] = frozenset()
        self._by_shape = False
        self._plans = lru_cache(MAX_PLANS)(self._compiled)
        self._outputs = namedtupledict("Outputs", source.body.outputs)
        try:
            self._plans((), ())
        except Unknown as unknown:
            self._specialise(unknown)

    def _specialise(self, unknown: Unknown) -> None:
        if unknown.inputs <= self._by_value and unknown.sizes <= self._by_shape:
            raise unknown
        self._by_value |= unknown.inputs
        self._by_shape |= unknown.sizes

    def _compiled(self, values: _Values, shapes: _Shapes) -> Plan:
        declared = self._source.inputs
        arrays = {
            name: np.frombuffer(data, declared[name].dtype).reshape(shape)
            for name, shape, data in values
        }
        return built(proved(self._source.imported(arrays, dict(shapes)), self._options))

    def _named(self, inputs: Any) -> dict[str, Any]:
        names = self._source.body.inputs
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(names):
                raise InputError(f"{len(listed)} inputs are given, and the model takes {names}")
            inputs = dict(zip(names, listed, strict=True))
        if inputs.keys() != set(names):
            raise InputError(f"the inputs {tuple(inputs)} are given, and the model takes {names}")
        return {name: inputs[name] for name in names}

    def _array(self, name: str, value: Any) -> np.ndarray:
        declared = self._source.inputs[name]
        array = in_domain(value, domain_of(declared.dtype), f"input {name!r}")
        wanted = array.shape if declared.shape is None else declared.shape
        pairs = zip(wanted, array.shape, strict=False)
        if len(wanted) != array.ndim or any(isinstance(n, int) and n != m for n, m in pairs):
            raise InputError(f"input {name!r} has shape {list(array.shape)}, not {list(wanted)}")
        return array

    def plan(self, inputs: Any) -> Plan:
        """The plan that serves these inputs. It does not take those that it is specialised on."""
        given = self._named(inputs)
        with self._lock:
            while True:
                named = given if self._by_shape else sorted(self._by_value)
                arrays = {name: self._array(name, given[name]) for name in named}
                values = (
                    (k, x.shape, x.tobytes()) for k, x in arrays.items() if k in self._by_value
                )
                try:
                    return self._plans(
                        tuple(values), tuple((k, x.shape) for k, x in arrays.items())
                    )
                except Unknown as unknown:
                    self._specialise(unknown)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs by position or by name. The outputs can be read by either."""
        given = self._named(inputs)
        plan = self.plan(given)
        results = plan.run({name: given[name] for name in plan.inputs})
        return self._outputs(*(results[name] for name in self._source.body.outputs))


class TokitaiBackend(Backend):
    """Keywords are those of `tv.compile`: target, numerics, threads, mode and timeout."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        if _TARGETS.get(device) == "cuda":
            with suppress(ToolchainError):
                return bool(open_gpu("cuda"))
        return _TARGETS.get(device) == "cpu"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether it imports, as far as that can be told without its inputs. Nothing is proved."""
        try:
            with suppress(Unknown):
                _source(model).imported()
        except InputError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> TokitaiRep:
        options = _options(device, kwargs)
        return TokitaiRep(_source(model), options)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The node is read in the newest opset, or in `opset_version`."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"{len(inputs)} inputs are given, and the node takes {names}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: as_array(value, f"input {name!r}") for name, value in inputs.items()}
        declared = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(domain_of(x.dtype).dtype), x.shape
            )
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        graph = helper.make_graph([node], "node", declared, outputs)
        return cls.run_model(
            helper.make_model(graph, opset_imports=[opset]), arrays, device, **kwargs
        )


is_compatible = TokitaiBackend.is_compatible
prepare = TokitaiBackend.prepare
run_model = TokitaiBackend.run_model
run_node = TokitaiBackend.run_node
supports_device = TokitaiBackend.supports_device
