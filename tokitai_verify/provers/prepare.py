"""A query in `machine` or `reals`, put in machine types and checked to be well typed.

The encodings of a theory agree on well-typed terms alone, and one proof may use several of them.
"""

from collections.abc import Sequence
from math import inf

from tokitai_verify.algebra.exact import domain_named, represented
from tokitai_verify.algebra.expr import App, Const, Expr, Read, Var, walk, within
from tokitai_verify.algebra.types import (
    ARITY,
    BOOL,
    CONVERSIONS,
    INDEX,
    INTEGER,
    MACHINE,
    TESTS,
    TRUTH,
    bits,
)
from tokitai_verify.checker.obligation import Query, require
from tokitai_verify.provers.floats import FLOATING
from tokitai_verify.provers.integers import WRAPPING

_UNBOUNDED = (INDEX, INTEGER)
_TYPES = frozenset({BOOL, TRUTH, *_UNBOUNDED, *WRAPPING, *FLOATING})


def _well_typed(node: App) -> bool:
    result, types = node.type, tuple(arg.type for arg in node.args)
    match node.op, types:
        case "and" | "or" | "not", _:
            return {result, *types} == {BOOL}
        case "eq", (a, b):
            return a == b and result == BOOL
        case "lt" | "le", (a, b):
            return a == b and a in _UNBOUNDED and result == BOOL
        case "select" | "where" | "choose" as op, (test, a, b):
            tests = (BOOL,) if op == "select" else (TRUTH, *WRAPPING)
            return test in tests and a == b == result
        case "position", ("i64", "index"):
            return result == INDEX
        case "cast", ("index" | "int",):
            return result in (*_UNBOUNDED, *WRAPPING)
        case "convert", (source,):
            return (source, result) in CONVERSIONS
        case "convert_odd", ("f64",):
            return result == "f32"
        case "equal", ("int", "int"):
            return result == TRUTH
        case op, (type, *_) if types == (type,) * ARITY.get(op, 2):
            if type in _UNBOUNDED:
                return result == type
            if op in TESTS and type in FLOATING:
                return result == TRUTH
            results = (TRUTH,) if op in TESTS else WRAPPING if op == "above" else (type,)
            return type in MACHINE and op in MACHINE[type].operators and result in results
    return False


def _range(leaf: Expr) -> list[Expr]:
    """The elements of an exact domain are reduced."""
    domain, stored = domain_named(leaf.type), represented(leaf)
    if domain.modulus:
        return [within(stored, domain.modulus)]
    if domain.size == 2:
        return [App("eq", (App("bit_and", (stored, Const(1, "b8")), "b8"), stored), BOOL)]
    return []


def _keeps_to_its_domain(node: Expr, leaves: Sequence[Var | Read]) -> bool:
    """Domains share their machine types, so this cannot be seen afterwards."""
    match node:
        case Const(value):
            return 0 <= value < (domain_named(node.type).size or inf)
        case Var(name) | Read(name):
            return all(leaf.type == node.type for leaf in leaves if leaf.name == name)
        case App("truncate"):
            return bool(domain_named(node.type).modulus)
    values = node.parts[node.head() in ("select", "where") :]
    return all(value.type == node.type for value in values)


def prepared(query: Query) -> Query:
    nodes = list(walk(*query.hypotheses, query.goal))
    if others := [node for node in nodes if node.type not in _TYPES]:
        theory, leaves = query.theory, [*{n for n in nodes if isinstance(n, Var | Read)}]
        require(all(_keeps_to_its_domain(n, leaves) for n in {*others}), "it mixes two domains")
        if any(domain_named(node.type).storage in FLOATING for node in others):
            # A tropical semiring rounds under either numerics, and its zero is infinite.
            alone = not any(node.type in FLOATING for node in nodes)
            require(alone or theory == "machine", "a claim mixes a semiring's floats with reals")
            theory = "machine"
        ranges = (fact for n in others if isinstance(n, Var | Read) for fact in _range(n))
        hypotheses = (*map(represented, query.hypotheses), *ranges)
        query = Query(hypotheses, represented(query.goal), theory)
        nodes = list(walk(*hypotheses, query.goal))
    for node in nodes:
        require(node.type in _TYPES, "z3 has no such domain")
        if isinstance(node, App) and not _well_typed(node):
            types = ", ".join(arg.type for arg in node.args)
            require(False, f"no operator {node.op!r} takes ({types}) to {node.type}")
        if isinstance(node, Const) and node.type in MACHINE:
            require(0 <= node.value < 2 ** bits(node.type), "a constant is no bit pattern")
    return query
