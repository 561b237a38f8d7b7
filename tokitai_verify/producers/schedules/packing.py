"""Packs bytes into words, once for each modulus while the operand's values are in registers.

for each vector of the last axis:
    shared = the parts of the result that are the same for every modulus
    for each modulus:  out[..., modulus, vector] = result
"""

from collections.abc import Iterator

from tokitai_verify.algebra.expr import (
    ZERO,
    App,
    Const,
    Expr,
    Var,
    all_of,
    substitute,
    swapped,
    transform,
)
from tokitai_verify.algebra.types import MACHINE
from tokitai_verify.kernel import ir
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.stages.ir import Stages

_vector, _j = Var("vector"), Var("j")


def _shared(node: Expr, varying: set[str]) -> Iterator[Expr]:
    if node.type in MACHINE and node.free:
        if node.free.isdisjoint(varying):
            yield node
        else:
            for part in node.parts:
                yield from _shared(part, varying)


def packing(given: Stages, lanes: int, repeats: int | None) -> ir.Kernel:
    """With `repeats`, the last axis but one runs over that many moduli, and is unrolled."""
    stages, tables = b.without_tables(given)
    last, out = len(stages.axes) - 1, stages.output
    tiling, modulus = b.in_vectors(stages, last, lanes), b.Tiling(last - 1, out.shape[-2], 1)
    nest, var = b.Nest(stages, [last, modulus.axis if repeats else None]), tiling.var.name
    inside = [_j + lanes <= tiling.size]

    def unpadded(node: Expr) -> Expr:
        match node:
            case App("select", (App("lt") as test, value, Const(0))):
                inside.append(substitute(test, {var: _j + (lanes - 1)}))
                return value
        return node

    plain = transform(stages.result, unpadded)

    def store(whole: bool) -> list[ir.Statement]:
        count, result = (Const(lanes), plain) if whole else (tiling.size - _j, stages.result)
        varying = {modulus.var.name, *(table.name for table in tables)}
        parts = [*dict.fromkeys(_shared(result, varying))] if repeats else []
        cells = {
            part: b.vector_of(f"shared{n}", part.type, lanes, ZERO) for n, part in enumerate(parts)
        }
        value = b.vectorised(swapped(result, cells), var, _j, count)
        body = b.let(tables, ir.Store(b.OUT, nest.index({last: _j}), value, lanes, last, count))
        if repeats:
            owner, unroll = {b.OUT: modulus.cell}, repeats if whole else 1
            body = b.each(modulus.var, repeats, owner, body, unroll=unroll)
        for n, part in enumerate(parts):
            fill = b.put(f"shared{n}", (ZERO,), b.vectorised(part, var, _j, count), lanes)
            body = b.local(f"shared{n}", part.type, [lanes], fill, body)
        return [body]

    either = b.either(all_of(dict.fromkeys(inside)), store)
    body = b.let({_j: (tiling.start + _vector) * lanes}, either)
    body = b.each(_vector, tiling.stop - tiling.start, {b.OUT: tiling.tile - tiling.start}, body)
    return nest.kernel("packing", given, [tiling], body)
