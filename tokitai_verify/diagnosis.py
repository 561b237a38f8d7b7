"""Replays z3's counterexample on the reference, so that a refusal says whether the fault is real.

An obligation can also fail because a witness is wrong while the code is right.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from tokitai_verify.algebra.indices import concrete, evaluate
from tokitai_verify.algebra.types import MACHINE
from tokitai_verify.algebra.viewed import seen_as
from tokitai_verify.checker.derivation import Derivation
from tokitai_verify.checker.halos import KIND as COVER
from tokitai_verify.errors import GluingError, InputError, RefutedError
from tokitai_verify.graph.conditions import Conditions
from tokitai_verify.graph.covers import Coverwise, mismatch
from tokitai_verify.graph.graph import Model
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.leaves import Constant, Input
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.provers.discharge import Counterexample
from tokitai_verify.reference.arithmetic import exact_arithmetic
from tokitai_verify.reference.blocks import interpreted
from tokitai_verify.reference.evaluate import cross_check, evaluated
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.reference.samples import awkward, ordinary
from tokitai_verify.reference.stages import staged_output

_MAX_WORK = 2**16
_MAX_REFERENCE, _DRAWS = 2**24, 3
_UNSPECIFIED = 3


def explained(
    found: Counterexample, model: Model, derivation: Derivation, numerics: str
) -> RefutedError:
    def size(name: str) -> int:
        return int(value) if (value := found.values.get(name, "")).isdigit() else _UNSPECIFIED

    kernel = found.obligation.kernel
    if kernel:
        sizes = {name: size(name) for name in kernel.stages.sizes}
        shapes = [buffer.shape for buffer in (*kernel.stages.inputs, kernel.stages.output)]
    else:
        sizes = {s.var.name: min(max(size(s.var.name), s.min, 1), s.max) for s in model.graph.sizes}
        shapes = [type.shape for type in derivation.graph.types.values()]
        shapes += [p.type.shape for n in derivation.variants for p in derivation.passes(n, sizes)]
    if found.obligation.kind == COVER and (fault := _replay_coverwise(model, sizes)):
        return RefutedError(f"{found}\n  replayed: {fault}")
    if not kernel and (driven := next((n.op for n in derivation.graph.nodes if n.op.driver), None)):
        return RefutedError(f"{found}\n  not replayed: the interpreter cannot run {driven}")
    axes = {axis for shape in shapes for axis in shape}
    counts = [math.prod(concrete(shape, sizes)) for shape in (axes, *shapes)]
    at = ", ".join(f"{name.lstrip('$')} = {value}" for name, value in sizes.items()) or "its sizes"
    if max(counts) > _MAX_WORK:
        return RefutedError(f"{found}\n  not replayed: the sizes are too large to interpret")
    try:
        if kernel:
            _replay_kernel(kernel, list(sizes.values()))
        else:
            _replay_plan(model, derivation, sizes, numerics)
    except InputError:
        return RefutedError(f"{found}\n  not replayed: the guards refuse the sample values")
    except (RefutedError, LookupError, ValueError) as fault:
        return RefutedError(f"{found}\n  replayed at {at}: {fault}")
    doubt = "no difference on sample values, so the fault may lie in a witness, or in rare values"
    return RefutedError(f"{found}\n  replayed at {at}: {doubt}")


@np.errstate(all="ignore")
def _replay_coverwise(model: Model, sizes: Mapping[str, int]) -> str | None:
    """A point at which the reference gives one value on an open, and another on the whole."""
    graph, random = model.graph, np.random.default_rng(0)
    nodes = [node for node in graph.live if isinstance(node.op, Coverwise)]
    types = {label: graph.types[node.name] for label, node in graph.inputs.items()}
    shapes = {label: concrete(type.shape, sizes) for label, type in types.items()}
    if any(math.prod(shape) > _MAX_REFERENCE for shape in shapes.values()):
        return None
    for node in nodes * _DRAWS:
        op = node.op
        assert isinstance(op, Coverwise)
        inputs = {
            label: ordinary(random, type.domain.dtype, shapes[label], type.domain.size)
            for label, type in types.items()
        }
        steps = evaluated(model, inputs, dict(sizes), exact_arithmetic, roots=node.args)
        with suppress(InputError):
            values = {each.name: value for each, value in steps if each.name in node.args}
            for number, section in enumerate(node.args[1 : 1 + len(op.atlas.opens)]):
                try:
                    op.against_whole(number).demand([values[section], values[node.args[0]]], {})
                except GluingError as error:
                    return mismatch(error)
    return None


def _replay_kernel(kernel: Kernel, sizes: Sequence[int]) -> None:
    random, named = np.random.default_rng(0), dict(zip(kernel.stages.sizes, sizes, strict=True))
    inputs = [
        ordinary(random, MACHINE[b.type].dtype, concrete(b.shape, named))
        for b in kernel.stages.inputs
    ]
    expected = staged_output(kernel.stages, sizes, inputs)
    for threads in (1,) if kernel.device else (1, 8):
        got = interpreted(kernel, sizes, inputs, threads)
        if not (right := same_bits(got, expected)).all():
            at = tuple(map(int, np.argwhere(~right)[0]))
            raise RefutedError(f"out{list(at)} is {got[at]}, and the stages give {expected[at]}")


def _replay_plan(
    model: Model, derivation: Derivation, sizes: Mapping[str, int], numerics: str
) -> None:
    graph, random = derivation.graph, np.random.default_rng(0)
    (conditions := Conditions(model.graph)).check(sizes)
    for share in (0.0, 0.5):
        values: dict[str, np.ndarray] = {}
        for node in graph.nodes:
            domain = graph.types[node.name].domain
            shape = concrete(graph.types[node.name].shape, sizes)
            if isinstance(node.op, Input):
                values[node.name] = awkward(random, domain.dtype, shape, domain.size, share)
            elif isinstance(node.op, Constant):
                values[node.name] = model.constants[node.op.digest]
            elif node.op.locality == "view":
                values[node.name] = seen_as(values[node.args[0]], shape, domain.dtype)
                if isinstance(node.op, Bind):
                    sizes = conditions.bind(node, int(values[node.name]), sizes)
            else:
                for name, _, used in derivation.passes(node.name, sizes):
                    given = [evaluate(size, sizes) for size in used.sizes]
                    values[name] = interpreted(used.kernel, given, [values[a] for a in used.args])
        arrays = {label: values[node.name] for label, node in graph.inputs.items()}
        results = {label: values[name] for label, name in graph.outputs}
        cross_check(model, arrays, sizes, results, numerics)
