"""A program's reference result, and the comparison of another result with it."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.indices import concrete
from tokitai_verify.algebra.viewed import packed, underlying, unpacked
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.graph.conditions import Conditions
from tokitai_verify.graph.graph import Graph, Model, Node
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.leaves import Constant, Input
from tokitai_verify.reference.arithmetic import exact_arithmetic
from tokitai_verify.reference.enclosure import Enclosing, Enclosure
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.room import no_memory

Arrays = Mapping[str, np.ndarray]
_MOST_ELEMENTS = 2**56
"""Past this NumPy may fail to count an array's bytes, which is no `MemoryError`."""


class _NearTie(Exception):
    """Rounding may decide a size, and a run has decided it otherwise than the reference."""


class NoRoom(InputError):
    """This machine's limit, and no fault of the program."""


@contextmanager
def _room(place: str, shape: tuple[int, ...]) -> Iterator[None]:
    try:
        if math.prod(shape) > _MOST_ELEMENTS:
            raise MemoryError
        yield
    except MemoryError:
        problem = no_memory(f"the reference's array of shape {list(shape)}")
        raise NoRoom(f"{place}: {problem}") from None


def needed(graph: Graph, roots: Iterable[str], known: Container[str] = ()) -> list[Node]:
    """The live nodes that these values need, in order, short of those that are known."""
    wanted, nodes = set(roots), []
    for node in reversed(graph.live):
        if node.name in wanted and node.name not in known:
            wanted.update(node.args)
            nodes.append(node)
    return nodes[::-1]


def evaluated(
    model: Model,
    inputs: Arrays,
    sizes: dict[str, int],
    arithmetic: Callable[[Domain], Any],
    *,
    roots: Sequence[str] = (),
    known: Mapping[str, Any] | None = None,
    altered: Callable[[Node, Any], Any] = lambda node, value: value,
) -> Iterator[tuple[Node, Any]]:
    """Each value that the roots need, which are by default the graph's. It is kept until read.

    Each size that depends on data is added to `sizes`, or must be what they say.
    """
    graph, values = model.graph, dict(known or {})
    nodes, conditions = needed(graph, roots or graph.roots, values), Conditions(graph)
    readers = Counter(arg for node in nodes for arg in node.args)
    for node in nodes:
        first = graph.types[node.args[0] if node.args else node.name]
        numbers = arithmetic(underlying(first).domain)
        match node.op:
            case Input(label=label):
                values[node.name] = numbers.given(unpacked(inputs[label], first.domain))
            case Constant(digest=digest):
                values[node.name] = numbers.given(model.constants[digest])
            case op:
                shape = concrete(graph.types[node.name].shape, sizes)
                op, args = op.sized(sizes), [values[arg] for arg in node.args]
                with _room(node.span, shape):
                    values[node.name] = op.reference(numbers, args, shape)
        values[node.name] = value = altered(node, values[node.name])
        # An enclosure is made only of a run that has passed its guards.
        if node.demands and not isinstance(value, Enclosure):
            node.demand([np.asarray(numbers.plain(values[arg])) for arg in node.args], sizes)
        if isinstance(node.op, Bind):
            name = node.op.var.name
            if sizes.get(name, count := int(numbers.plain(value))) != count:
                if isinstance(value, Enclosure) and value.magnitude != 0:
                    raise _NearTie
                problem = f"size {node.op.size} is {sizes[name]}, and the reference's is {count}"
                raise RefutedError(f"{node.span}: {problem}")
            sizes |= conditions.bind(node, count, sizes)
        for arg in node.args:
            readers[arg] -= 1
            if not readers[arg]:
                del values[arg]
        yield node, value


def outputs_of(graph: Graph, values: Iterable[tuple[Node, Any]]) -> dict[str, Any]:
    names = {name for _, name in graph.outputs}
    kept = {node.name: value for node, value in values if node.name in names}
    return {label: kept[name] for label, name in graph.outputs}


@np.errstate(all="ignore")
def reference(
    model: Model, inputs: Arrays, sizes: Mapping[str, int], found: dict[str, int] | None = None
) -> dict[str, np.ndarray]:
    """`found` is given every size, with those that depend on data."""
    found = {} if found is None else found
    found.update(sizes)
    outputs = outputs_of(model.graph, evaluated(model, inputs, found, exact_arithmetic))
    for label, name in model.graph.outputs:
        with _room(f"output {label!r}", np.shape(outputs[label])):
            whole = np.array(outputs[label], order="C")
        outputs[label] = packed(whole, model.graph.types[name].domain)
    return outputs


@dataclass(frozen=True)
class Agreement:
    compared: int
    undecided: int
    """Elements at infinities, NaNs and near ties, or whose bound is too wide to tell anything."""
    bitwise: bool
    difference: float | None = None
    """If there are any: how far the floats are from the reference's, over the largest of those."""

    def __str__(self) -> str:
        how = "bit for bit" if self.bitwise else "within the bound on rounding"
        said = f"{self.compared} elements agree with the reference {how}"
        if self.undecided:
            said += f"; {self.undecided} not compared (not finite, near ties, or too wide a bound)"
        if self.difference is not None:
            said += f"; the largest difference is {self.difference:.1e} of the largest value"
        return said


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _difference(
    model: Model, inputs: Arrays, sizes: Mapping[str, int], results: Arrays
) -> float | None:
    """It is for the reader to judge, and refutes nothing."""
    found, types = list[float](), model.graph.types
    with suppress(InputError, RefutedError):  # a near tie may decide an index or a size
        expected = reference(model, inputs, sizes)
        for label, name in model.graph.outputs:
            if underlying(types[name]).domain.rounding:
                got, want = (
                    unpacked(side[label], types[name].domain).astype(np.float64)
                    for side in (results, expected)
                )
                found.append(_largest(got - want) / (_largest(want) or 1))
    return max(found, default=None)


@np.errstate(all="ignore")
def cross_check(
    model: Model,
    inputs: Arrays,
    sizes: Mapping[str, int],
    results: Arrays,
    numerics: str,
    *,
    slack: int = 1,
    flushes: bool = False,
) -> Agreement:
    """Raises `RefutedError` at the first output that breaks the claim of these numerics.

    The options widen the `real` tolerance of matmul, for matrix units that round worse than IEEE.
    Each term counts as `slack` roundings. With `flushes`, an operand that is a subnormal half, and
    a subnormal product or partial sum, may have been taken as zero.
    """
    types = model.graph.types
    bitwise = numerics == "exact" or not any(type.domain.rounding for type in types.values())
    enclosing = partial(Enclosing, slack=slack, flushes=flushes)
    try:
        values = evaluated(model, inputs, dict(sizes), exact_arithmetic if bitwise else enclosing)
        expected = outputs_of(model.graph, values)
    except _NearTie:
        return Agreement(0, sum(got.size for got in results.values()), bitwise)
    compared = undecided = 0
    for label, name in model.graph.outputs:
        domain, got = underlying(types[name]).domain, results[label]
        got = unpacked(got, types[name].domain) if got.dtype == types[name].domain.dtype else got
        want = np.asarray(expected[label] if bitwise else expected[label].value)
        if (got.shape, got.dtype) != (want.shape, domain.dtype):
            raise RefutedError(f"output {label!r} is {got.dtype}{got.shape}, not a {types[name]}")
        if bitwise:
            right = same_bits(got, want)
        else:
            tolerance = expected[label].tolerance()
            near = np.abs(got - want) <= tolerance if domain.rounding else same_bits(got, want)
            right = near | np.isinf(tolerance)
            undecided += int((tolerance > max(_largest(want), 1)).sum())
        compared += got.size
        if not right.all():
            at = tuple(map(int, np.argwhere(~right)[0]))
            raise RefutedError(
                f"output {label!r} differs from the reference in {(~right).sum()} of {got.size} "
                f"elements; at {list(at)} it is {got[at]}, and the reference is {want[at]}"
            )
    difference = _difference(model, inputs, sizes, results) if undecided else None
    return Agreement(compared - undecided, undecided, bitwise, difference)
