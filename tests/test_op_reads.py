"""An op's definition reads its operands within their shapes, whatever attributes a plan gives it.

A rewrite keeps a value within its shape alone, so the checker rests on this for each new node.
"""

import random
from contextlib import suppress
from dataclasses import fields
from itertools import product
from typing import get_type_hints

import pytest

import tokitai_verify as tv
from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import App, Const, Expr, Fold, Read, Var
from tokitai_verify.algebra.indices import OPERATORS, evaluate
from tokitai_verify.algebra.opens import Atlas, Open
from tokitai_verify.algebra.types import BOOL, INDEX
from tokitai_verify.graph.covers import Glue
from tokitai_verify.graph.indexing import COMBINATIONS
from tokitai_verify.graph.moves import PADDINGS, Slice
from tokitai_verify.graph.op import Op, Operand
from tokitai_verify.graph.ops import OPS

PICKING = ("view", "reindexing", "gather", "reduction", "scan", "contraction", "sparse")
# A reduction by a user's function is pointwise in it, and the rest take domains of their own.
ELSEWHERE = ("Reduce", "SignedMatMul", "LayeredMatMul")
KINDS = [
    kind
    for kind in OPS
    if kind.locality in PICKING or kind.__name__ == "Broadcast"
    if kind.define is not Op.define and kind.__name__ not in ELSEWHERE
]
_TRIES, _CASES = 4000, 40


def attribute(draw, name, hint):
    def number():
        return draw.choice([-1, 0, 0, 1, 1, 2, 2, 3, 5])

    def place():
        i = Var(f"i{draw.randrange(2)}")
        return draw.choice([i, i + number(), i * number(), Const(2) - i, (i - 1) % 2, i // 2])

    if hint is Atlas:
        opens = (Open((start,), (draw.randint(start, 2),)) for start in draw.choices([0, 1], k=2))
        return Atlas((2,), tuple(opens), ("a", "b"))
    if hint is str:
        return draw.choice({"mode": PADDINGS, "combine": COMBINATIONS, "tolerance": [""]}[name])
    if hint in (bool, int, Expr):
        return {bool: draw.random() < 0.5, int: number(), Expr: Const(number())}[hint]
    rank = draw.randrange(4)
    if name == "order":
        return tuple(draw.sample(range(rank), rank))
    return tuple(place() if name == "places" else Const(number()) for _ in range(rank))


def cases(kind):
    """Ops and operands that type, and meet what the op requires."""
    draw, hints = random.Random(0), get_type_hints(kind)
    for _ in range(_TRIES):
        op = kind(*(attribute(draw, each.name, hints[each.name]) for each in fields(kind)))
        with suppress(tv.InputError):
            rank, types = draw.randrange(4), []
            for n in range(op.count_operands()):
                whole = (kind.__name__, n) in INDICES or draw.random() < 0.1
                own = RANKS[kind.__name__][n] if kind.__name__ in RANKS else rank
                own = draw.choice([own] * 5 + [0])
                shape = tuple(map(Const, draw.choices([0, 1, 2, 2, 2, 2, 3], k=own)))
                types.append(TensorType(tv.i64 if whole else tv.f32, shape))
            result = op.infer(types)
            if all(evaluate(condition, {}) for condition, _ in op.requires(types)):
                yield op, types, result


INDICES = {
    *((name, 0) for name in ("Indices", "Pointers", "Columns")),
    *((name, 1) for name in ("Gather", "RestrictTo", "GatherElements", "Scatter", "Spread")),
    *(("SparseProduct", n) for n in (1, 2)),
}
RANKS = {"SparseProduct": (3, 1, 1, 3), "Spread": (3, 1)}


def stray_reads(op, types, result):
    shapes, found = [[n.value for n in each.shape] for each in types], []

    def value(node, names):
        """An index is worked out. Any other value is a hash, so positions fall anywhere."""
        match node:
            case Const(number):
                return number
            case Var(name):
                return names[name]
            case Fold(k, acc, extent, init, step):
                so_far = value(init, names)
                for count in range(value(extent, names)):
                    so_far = value(step, names | {k: count, acc: so_far})
                return so_far
            case App("select", (test, then, otherwise)):
                return value(then if value(test, names) else otherwise, names)
        parts = tuple(value(part, names) for part in node.parts)
        if isinstance(node, Read):
            inside = (0 <= i < n for i, n in zip(parts, shapes[int(node.name)], strict=True))
            found.extend([] if all(inside) else [(node.name, parts)])
        elif node.op == "position":
            return parts[0] % max(parts[1], 1)
        elif node.type in (INDEX, BOOL):
            return OPERATORS[node.op](*parts)
        return hash(parts)

    def operand(n, type):
        return Operand(type, lambda index: Read(str(n), index, type.domain.name))

    for index in product(*(range(n.value) for n in result.shape)):
        value(op.define(tuple(map(Const, index)), [*map(operand, range(9), types)]), {})
    return found


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_definition_reads_within_its_operands(kind):
    tried = [case for _, case in zip(range(_CASES), cases(kind), strict=False)]
    assert len(tried) >= 5
    for op, types, result in tried:
        # That a gluing's opens cover is an obligation of its own.
        if not isinstance(op, Glue) or (op.atlas.slots.entries >= 0).all():
            assert not stray_reads(op, types, result), f"{op} of {types}"


def test_a_stray_read_would_be_seen():
    assert stray_reads(Slice(0, Const(1), 1, Const(2)), [tv.f32[2]], tv.f32[2]) == [("0", (2,))]
