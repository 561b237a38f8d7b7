"""An admitted plan, compiled and ready to be called."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokitai_verify.admission import Admitted
from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.checker.lowering import Pass
from tokitai_verify.errors import InputError
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.ops import Constant, Input
from tokitai_verify.runtime import pool, probes, spares
from tokitai_verify.source.isa import Isa
from tokitai_verify.source.printer import print_c

_WORK_FOR_A_THREAD = 40_000

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Step:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    args: tuple[str, ...]
    call: Callable[[Sequence[np.ndarray]], None] | None
    """None for a view."""
    spent: tuple[str, ...] = ()
    """The values that nothing needs after this step."""
    temporary: bool = False


class Executable:
    """Each kernel writes a fresh array, so its output overlaps nothing that is live."""

    def __init__(self, admitted: Admitted, isa: Isa) -> None:
        self.derivation, self.graph = admitted.derivation, admitted.derivation.graph
        kernels = admitted.derivation.kernels
        self.source = print_c(kernels, isa)
        library = probes.load_tested(self.source)
        pool.launcher()
        self.functions = {
            id(k): library[e] for k, e in zip(kernels, self.source.entries, strict=True)
        }
        self.inputs = [(n.name, n.op.label) for n in self.graph.nodes if isinstance(n.op, Input)]
        self.constants = {
            node.name: np.require(admitted.model.constants[node.op.digest], None, ("C", "A"))
            for node in self.graph.nodes
            if isinstance(node.op, Constant)
        }

    def _outputs(self) -> list[tuple[str, str, bool]]:
        """Each output, and whether it must be copied because its memory is someone else's too."""
        owner: dict[str, str] = {}
        for node in self.graph.nodes:
            owner[node.name] = owner[node.args[0]] if node.op.locality == "view" else node.name
        unshared, outputs = set(self.derivation.variants), []
        for label, name in self.graph.outputs:
            outputs.append((label, name, owner[name] not in unshared))
            unshared.discard(owner[name])
        return outputs

    def _steps(self, node: Node, sizes: Mapping[str, int], threads: int) -> list[_Step]:
        if node.op.locality == "view":
            type = self.graph.types[node.name]
            return [_Step(node.name, _shape(type, sizes), type.domain.dtype, node.args, None)]
        launches = self.derivation.passes(node.name, sizes)
        return [self._launch(node, each, sizes, threads) for each in launches]

    def _launch(self, node: Node, launch: Pass, sizes: Mapping[str, int], threads: int) -> _Step:
        name, type, variant = launch
        given = [evaluate(size, sizes) for size in variant.sizes]
        if not all(0 <= size <= MAX_SIZE for size in given):
            raise InputError(f"{node.span}: kernels are proved for sizes up to 2^40, not {given}")
        parts = max(1, min(threads, evaluate(variant.work, sizes) // _WORK_FOR_A_THREAD))
        call = pool.prepare(variant.kernel, self.functions[id(variant.kernel)], given, parts)
        return _Step(
            name, _shape(type, sizes), type.domain.dtype, variant.args, call, (), name != node.name
        )

    def at_sizes(self, sizes: Mapping[str, int], threads: int) -> Callable[[Arrays], Arrays]:
        """The plan as a function of inputs that have passed the guards with these sizes."""
        needed, steps, outputs = {name for _, name in self.graph.outputs}, [], self._outputs()
        computed = (node for node in self.graph.nodes if node.op.locality != "given")
        for step in reversed([s for node in computed for s in self._steps(node, sizes, threads)]):
            steps.append(replace(step, spent=tuple(set(step.args) - needed)))
            needed.discard(step.name)
            needed.update(step.args)
        steps.reverse()
        temporaries = {step.name for step in steps if step.temporary}

        def run(inputs: Arrays) -> Arrays:
            values = self.constants.copy()
            for name, label in self.inputs:
                values[name] = inputs[label]
            for step in steps:
                buffers = [values[arg] for arg in step.args]
                if step.call is None:
                    values[step.name] = buffers[0].reshape(step.shape)
                else:
                    values[step.name] = result = _allocate(step)
                    step.call([*buffers, result])
                for name in step.spent:
                    array = values.pop(name)
                    if name in temporaries:
                        spares.give_back(array)
            return {
                label: values[n].copy() if shared else values[n] for label, n, shared in outputs
            }

        return run


def _shape(type: TensorType, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(evaluate(axis, sizes) for axis in type.shape)


def _allocate(step: _Step) -> np.ndarray:
    try:
        return (spares.borrow if step.temporary else np.empty)(step.shape, step.dtype)
    except (MemoryError, ValueError):
        raise InputError(f"there is no memory for a {step.dtype}{list(step.shape)}") from None
