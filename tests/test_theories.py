"""The meanings that z3 is given, against the reference and against exact arithmetic."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from terms import compare, const, convert

from tokitai_verify.algebra.domains import f32
from tokitai_verify.algebra.expr import (
    App,
    Const,
    Var,
    all_of,
    apply,
    cast,
    equal,
    position,
)
from tokitai_verify.algebra.types import (
    ARITY,
    CONVERSIONS,
    ELEMENTARY,
    FLOATS,
    MACHINE,
    QUARTERS,
    SIGNED,
    TESTS,
    TRUTH,
    UNSIGNED,
    bits,
    float_limits,
    from_bits,
    is_float,
)
from tokitai_verify.checker.obligation import Query
from tokitai_verify.provers import printer, real_laws, smt, solver
from tokitai_verify.provers.floats import Floats
from tokitai_verify.provers.reals import Reals
from tokitai_verify.reference import operators

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def verdict_by(z3, monkeypatch):
    """The verdict of one encoding alone."""

    def decide(spelled, check=smt._PINNED):
        alone = smt._whole(spelled, check)
        with monkeypatch.context() as patch:
            patch.setattr(solver, "attempts", lambda query: iter([alone]))
            return z3.decide(spelled.query, 60).verdict

    return decide


def samples(type, rng):
    dtype = MACHINE[type].dtype
    if type == TRUTH:
        return np.array([False, True])
    noise = rng.integers(0, 256, 3 * dtype.itemsize, np.uint8).view(dtype)
    if is_float(dtype):
        limits = float_limits(dtype)
        sizes = np.array(
            [0, 0.5, 1, 2.5, 3.5, limits.smallest_subnormal, limits.max, np.inf], float
        )
        return np.concatenate([np.array([*sizes, *-sizes, np.nan]).astype(dtype), noise])
    whole = np.iinfo(dtype)
    edges = [whole.min, whole.max, -7, -2, -1, 0, 1, 2, 3, 6, bits(type) - 1, bits(type)]
    return np.concatenate(
        [np.array([n % 2 ** bits(type) for n in edges], "u8").astype(dtype), noise]
    )


def points(types, rng, most=70):
    every = list(product(*(samples(type, rng) for type in types)))
    return [every[n] for n in rng.permutation(len(every))[:most]]


def rows(op, types, result, chosen):
    """Each application, and the reference's value of it."""
    columns = [np.array(column) for column in zip(*chosen, strict=True)]
    values = operators.computed(op, columns, MACHINE[result].dtype)
    return [
        (App(op, tuple(map(const, point, types)), result), const(value, result))
        for point, value in zip(chosen, values, strict=True)
    ]


def table(pairs, theory="machine"):
    return Query((), all_of(equal(term, value) for term, value in pairs), theory)


def all_differ(pairs):
    """No term has the value next to its own, so the table was not proved of a contradiction."""
    others = ((term, Const(value.value ^ 1, value.type)) for term, value in pairs)
    return Query((), all_of(equal(term, value) for term, value in others), "machine")


def signature(op, type):
    operands = [type] * ARITY.get(op, 2)
    operands[0] = {"where": TRUTH, "choose": "i64"}.get(op, type)
    return operands, TRUTH if op in TESTS else "i64" if op == "above" else type


@pytest.mark.parametrize("type", [TRUTH, *SIGNED, *UNSIGNED, "b8", *FLOATS])
def test_each_operator_means_what_the_reference_computes(type, verdict_by):
    rng, pairs = np.random.default_rng(0), []
    vague = {*ELEMENTARY, "floor_divide", "fmod", "remainder"} if type in FLOATS else set()
    for op in sorted(MACHINE[type].operators - vague):
        types, result = signature(op, type)
        most = 400 if type in ("i8", "f32") and len(types) == 2 else 25
        chosen = [p for p in points(types, rng, most) if op != "power" or p[1] <= 64]
        pairs += rows(op, types, result, chosen)
    for in_bits in (True, False):
        assert verdict_by(Floats(table(pairs), in_bits)) == "proved"
        assert verdict_by(Floats(all_differ(pairs[::20]), in_bits)) == "refuted"


def test_each_conversion_means_what_the_reference_computes(verdict_by):
    rng, pairs = np.random.default_rng(1), []
    for source, target in sorted(CONVERSIONS):
        if {source, target}.isdisjoint(set(QUARTERS) - {"f8e5m2"}):
            chosen = points([source], rng)
            if source in FLOATS and target in SIGNED + UNSIGNED:
                edge = MACHINE[source].dtype.type(np.iinfo(MACHINE[target].dtype).max)
                chosen += [(edge,), (np.nextafter(edge, 0 * edge),), (-edge,), (-edge - 1,)]
            pairs += rows("convert", [source], target, chosen)
    near = [(np.float64(x),) for x in (1 + 2**-30, 1 + 2**-23 + 2**-30, -1 - 2**-22, 1e39, 1e-46)]
    pairs += rows("convert_odd", ["f64"], "f32", points(["f64"], rng) + near)
    for value, length in product((-(2**63), -9, -3, -1, 0, 2, 3, 2**63 - 1), (0, 1, 3)):
        place = int(operators.position(np.int64(value), np.int64(length)))
        pairs.append((position(const(value, "i64"), Const(length)), Const(place)))
    pairs += [(cast(Const(n), "i64"), Const(n % 2**64, "i64")) for n in (-5, 7, 2**63, 2**64 + 1)]
    for in_bits in (True, False):
        assert verdict_by(Floats(table(pairs), in_bits)) == "proved"
        assert verdict_by(Floats(all_differ(pairs[::20]), in_bits)) == "refuted"


@pytest.mark.parametrize("type", FLOATS)
def test_what_is_said_of_float_remainders_is_true(type, z3):
    chosen = points([type, type], np.random.default_rng(2), 120)
    given, wanted = (table(rows(op, [type] * 2, type, chosen)).goal for op in ("fmod", "remainder"))
    assert z3.decide(Query((given,), wanted, "machine"), 60).verdict == "proved"


@pytest.mark.parametrize("op", sorted(printer._COMMUTATIVE))
def test_what_is_taken_to_commute_does(op, verdict_by):
    for type in ("i8", "b8", TRUTH, "f32"):
        if op in MACHINE[type].operators:
            types, result = signature(op, type)
            x, y, *rest = (Var(f"~{n}", type) for n in range(len(types)))
            rest = [Const(0x1D, type)] if op == "mul_poly" else rest
            goal = equal(App(op, (x, y, *rest), result), App(op, (y, x, *rest), result))
            # Blasting two fused products takes a minute.
            meanings = [Reals] * (type == "f32") + [Floats] * ((op, type) != ("fma", "f32"))
            for meaning in meanings:
                assert verdict_by(meaning(Query((), goal), True), smt._BLASTED) == "proved"


def sign(x):
    return (x > 0) - (x < 0)


EXACT = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "neg": lambda x: -x,
    "fma": lambda x, y, z: x * y + z,
    "divide": lambda x, y: x / y,
    "floor_divide": lambda x, y: x // y,
    "remainder": lambda x, y: x % y,
    "fmod": lambda x, y: sign(x) * (abs(x) % abs(y)),
    "pow": lambda x, y: x ** int(y) if y.denominator == 1 else None,
    "sqrt": lambda x: {0: 0, 1: 1, Fraction(9, 4): Fraction(3, 2)}.get(x),
    "sign": sign,
    **{f.__name__: f for f in (abs, max, min, round, math.floor, math.ceil, math.trunc)},
}
RATIONALS = [Fraction(n, 4) for n in (-14, -10, -8, -3, 0, 2, 4, 6, 9, 12)]


def test_real_operators_are_those_of_fractions(z3):
    """The operands are variables, and each result is compared as a ratio of two floats."""
    goals = []
    names = {value: Var(f"x{n}", "f64") for n, value in enumerate(RATIONALS)}
    facts = [equal(var, const(float(value), "f64")) for value, var in names.items()]
    for op, meaning in EXACT.items():
        for point in list(product(RATIONALS, repeat=ARITY.get(op, 2)))[:: 1 + 16 * (op == "fma")]:
            try:
                value = meaning(*point)
            except ZeroDivisionError:
                continue
            if value is not None:
                args = [const(float(x), "f64") for x in point]
                args[0] = names[point[0]]
                above, below = (const(n, "f64") for n in value.as_integer_ratio())
                goals.append(equal(apply(op, *args) * below, above))
    assert z3.decide(Query(tuple(facts), all_of(goals), "reals"), 60).verdict == "proved"
    assert (
        set(EXACT) | TESTS | {*ELEMENTARY, "above", "choose", "where"} == MACHINE["f64"].operators
    )


def test_infinities_follow_ieee_over_the_reals(verdict_by):
    values, pairs = np.float32([-np.inf, -2, -0.5, 0, 1, 4, np.inf, np.nan]), []
    follow = ("add", "sub", "mul", "fma", "neg", "abs", "max", "min", "divide", "above", *TESTS)
    for op in follow:
        types, result = signature(op, "f32")
        chosen = [p for p in product(values, repeat=len(types)) if op != "divide" or p[1] != 0]
        pairs += rows(op, types, result, chosen)
    for target in ("f64", "i8", "u64", TRUTH):
        pairs += rows("convert", ["f32"], target, [(x,) for x in values])
    for target in ("f16", *QUARTERS):
        pairs += rows("convert", ["f32"], target, [(x,) for x in values[~np.isfinite(values)]])
    pairs += rows(
        "where", [TRUTH, "f32", "f32"], "f32", [*product(np.bool_([0, 1]), values, values)]
    )
    for op in sorted({*ELEMENTARY, "sqrt", "sign", "floor", "round"} - {"pow", "atan"}):
        pairs += rows(op, ["f32"], "f32", [(x,) for x in values[~np.isfinite(values)]])
    for in_bits in (True, False):
        assert verdict_by(Reals(table(pairs, "reals"), in_bits)) == "proved"
    wrong = [(f32.literal(np.inf) - f32.literal(np.inf), f32.literal(0))]
    assert verdict_by(Reals(table(wrong, "reals"), False)) == "refuted"


def evaluated(tokens, names):
    """An SMT-LIB term in doubles, with equality up to rounding."""
    if (token := tokens.pop(0)) != "(":
        return names[token] if token in names else float(token)
    head, args = tokens.pop(0), []
    while tokens[0] != ")":
        args.append(evaluated(tokens, names))
    tokens.pop(0)
    return names[head](*args)


def test_the_axioms_hold_of_the_real_functions():
    names = {f"r_{name}": getattr(np, name, None) for name in ("exp", "exp2", "log", "log2")}
    names |= {"r_sin": np.sin, "r_cos": np.cos, "r_tan": np.tan, "r_tanh": np.tanh}
    names |= {"r_asin": np.arcsin, "r_acos": np.arccos, "r_atan": np.arctan, "r_erf": math.erf}
    names |= {
        "r_pow": np.power,
        "+": np.add,
        "*": np.multiply,
        "-": lambda x, y=None: -x if y is None else x - y,
        "=": lambda x, y: np.isclose(x, y, 1e-9, 1e-12),
        "<": lambda *xs: (np.diff(xs) > 0).all(),
        "<=": lambda *xs: (np.diff(xs) >= 0).all(),
        "=>": lambda p, q: not p or q,
        "and": lambda *ps: all(ps),
        "or": lambda *ps: any(ps),
        "ite": lambda p, x, y: x if p else y,
    }
    grid = (-3.0, -1.0, -0.3, 0.0, 0.7, 1.0, 2.0)
    laws = [
        law.format(f=f"r_{name}", a=a, b=b)
        for name, own in real_laws.LAWS.items()
        for law, a, b in product(own, grid, grid)
    ]
    laws += [
        law.format(x, y, size=f"(r_exp (* {y} (r_log {abs(x)})))")
        for law, x, y in product(real_laws.POWER, grid, grid)
        if x > 0 or (y.is_integer() if x else y >= 0)
    ]
    for law in dict.fromkeys(laws):
        assert evaluated(law.replace("(", " ( ").replace(")", " ) ").split(), names), law


def random_term(rng, type, leaves, operators, depth):
    if not depth or rng.random() < 0.15:
        return leaves[type][rng.integers(len(leaves[type]))]

    def part(own=type):
        return random_term(rng, own, leaves, operators, depth - 1)

    match op := str(rng.choice(operators)):
        case "where":
            test = compare(str(rng.choice(["less", "less_equal", "equal"])), part(), part())
            return apply("where", test, part(), part())
        case "convert":
            return convert(part(str(rng.choice([own for own in leaves if own != type]))), type)
        case "power" | "shift_left" | "shift_right" if op == "power" or rng.random() < 0.7:
            return apply(op, part(), const(rng.integers(4), type))
    return apply(op, *(part() for _ in range(ARITY.get(op, 2))))


def value_of(term, point):
    if isinstance(term, Const):
        return np.asarray(from_bits(term.value, term.type))
    if isinstance(term, Var):
        return np.asarray(point[term])
    args = [value_of(arg, point) for arg in term.args]
    return operators.computed(term.op, args, MACHINE[term.type].dtype)


@pytest.mark.parametrize("seed", range(24))
def test_every_encoding_agrees_with_the_reference_on_a_random_term(seed, z3):
    """It must be possible for the term to have the reference's value, and to have no other."""
    rng, z3._deadline = np.random.default_rng(seed), math.inf
    if seed % 3:
        pools = {type: samples(type, rng) for type in ("i8", "u8", "i16", "u32", "i64")}
        ops = sorted(MACHINE["i8"].operators - TESTS - {"above", "choose"})
    else:
        pool = [-np.inf, -2, -1, 0, 0.5, 1, 3, np.inf, np.nan]
        pools = {"f64": np.float64(pool), "i8": np.int8([-3, 0, 2])}
        ops = ["add", "sub", "mul", "fma", "neg", "abs", "max", "min", "where"]
    point = {Var(f"~{n}{type}", type): rng.choice(pools[type]) for type in pools for n in "xy"}
    leaves = {
        type: [const(rng.choice(pool), type), *(var for var in point if var.type == type)]
        for type, pool in pools.items()
    }
    type = str(rng.choice(list(pools))) if seed % 3 else "f64"
    term = random_term(rng, type, leaves, [*ops, "convert"], 3)
    at = tuple(equal(var, const(value, var.type)) for var, value in point.items())
    goal = equal(term, const(value_of(term, point), type))
    for theory in ("machine", "reals"):
        for attempt in smt.attempts(Query(at, goal, theory)):
            assert not attempt.refutes or attempt.pins or z3._ask(attempt, 0.2) != "sat"
        for attempt in smt.attempts(Query(at, ~goal, theory)):
            assert attempt.pins or z3._ask(attempt, 0.2) != "unsat"
