"""Opaque ops in a plan: the evidence that they have, and their work at a break."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from tokitai_verify.admission import Admitted
from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.viewed import unpacked
from tokitai_verify.errors import InputError, RefutedError
from tokitai_verify.graph.custom import Call, Opaque
from tokitai_verify.graph.graph import Graph, Node
from tokitai_verify.ledger import Entry
from tokitai_verify.modes import AWKWARD_LENGTHS, includes
from tokitai_verify.reference import samples
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.runtime.tasks import Driver, shape_at
from tokitai_verify.storage import digest

_CASES = 6
_LONGEST = 4096


def _compare(call: Call, numerics: str, got: np.ndarray, want: np.ndarray, place: str) -> None:
    right = same_bits(got, want)
    if numerics == "real" and call.rounds:
        with np.errstate(invalid="ignore"):
            right |= np.abs(got.astype(np.float64) - want.astype(np.float64)) <= call.tolerance(
                want
            )
    if not right.all():
        at = tuple(map(int, np.argwhere(~right)[0]))
        raise RefutedError(
            f"{place}: the cpu kernel of the op {call.name} differs from its reference in "
            f"{(~right).sum()} of {got.size} elements; at {list(at)} it is {got[at]}, and the "
            f"reference is {want[at]}"
        )


def admitted_sizes(graph: Graph, random: np.random.Generator) -> Iterator[dict[str, int]]:
    """Awkward ones; and then, since conditions may be strict, all alike at each length."""
    drawn = (random.choice(AWKWARD_LENGTHS, len(graph.sizes)).tolist() for _ in range(8 * _CASES))
    alike = ([n] * len(graph.sizes) for n in range(1, _LONGEST + 1))
    for lengths in chain(drawn, alike):
        pairs = zip(graph.sizes, lengths, strict=True)
        sizes = {size.var.name: min(max(n, size.min), size.max) for size, n in pairs}
        if all(evaluate(fact, sizes) for fact in graph.size_facts):
            yield sizes


def examples(call: Call, shapes: list[tuple[int, ...]], random: np.random.Generator) -> list[Any]:
    shapes = [*map(call.seen_shape, shapes, call.operands)]
    forms = list(zip(call.operands, shapes, strict=True))
    if call.definition._examples is None:
        return [unpacked(samples.ordinary(random, d.dtype, s, d.size), d) for d, s in forms]
    drawn = call.invoke("the examples", call.definition._examples, random, *shapes)
    if not isinstance(drawn, tuple | list) or [*map(np.shape, drawn)] != shapes:
        raise InputError(f"the examples of the op {call.name} must be arrays of shapes {shapes}")
    # They are cast, so that one function serves every domain.
    cast = (
        x if d.size else np.asarray(x, d.dtype) for x, d in zip(drawn, call.operands, strict=True)
    )
    pairs = zip(cast, call.operands, strict=True)
    return [unpacked(in_domain(x, d, f"an example of the op {call.name}"), d) for x, d in pairs]


def _test(graph: Graph, node: Node, call: Call, numerics: str) -> int:
    """The number of cases that have an element, and at which the two kernels agree."""
    random, count, why = np.random.default_rng(0), 0, "the guards admit none of its sizes"
    for sizes in islice(admitted_sizes(graph, random), _CASES):
        *shapes, shape = (shape_at(graph.types[name], sizes) for name in (*node.args, node.name))
        operands = examples(call, shapes, random)
        try:
            want = call.run("reference", operands, shape)
        except InputError as error:
            why = str(error)
            continue
        place = f"{node.span}, on a seeded corpus"
        _compare(call, numerics, call.run("cpu", operands, shape), want, place)
        count, why = count + bool(want.size), "its result has no element"
    if not count:
        raise InputError(f"{node.span}: the corpus of the op {call.name} is empty, since {why}")
    return count


def evidence(admitted: Admitted, numerics: str) -> Iterator[Entry]:
    """One entry for each op at each type. None of them discharges anything."""
    source, seen = admitted.model.graph, set()
    kept = {node.name for node in admitted.derivation.unproved}
    for node in (node for node in source.nodes if node.name in kept):
        assert isinstance(node.op, Opaque)
        call, start = node.op.call, time.perf_counter()
        key = digest(node.op.identity, repr([source.types[arg] for arg in node.args]))
        if key in seen:
            continue
        seen.add(key)
        kernel = call.kernel("cpu")
        if call.definition._kernels.get("reference", kernel) is kernel:
            level, claim, by = "assumed", "computes the op", "its author's word"
        else:
            cases = _test(source, node, call, numerics)
            level, claim, by = "tested", f"agrees with its reference at {cases} inputs", "a corpus"
        claim = f"the cpu kernel of {call.name} {claim}"
        yield Entry(key, "opaque", claim, node.span, level, by, time.perf_counter() - start)


def driver(node: Node, numerics: str, mode: str) -> Driver:
    """It makes the mode's checks itself, where it has the very operands."""
    assert isinstance(node.op, Opaque)
    call, checked, reference = node.op.call, includes(mode, "checked"), includes(mode, "reference")
    if reference:
        call.kernel("reference")

    def drive(operands: Sequence[np.ndarray], out: np.ndarray, threads: int) -> None:
        out[...] = result = call.run("cpu", operands, out.shape)
        if checked and call.definition._invariant:
            call.check_invariant(node.span, result, operands)
        if reference:
            _compare(call, numerics, result, call.run("reference", operands, out.shape), node.span)

    return drive
