"""z3 proves an identity just where it is true, and its counterexamples can be replayed."""

import math
from fractions import Fraction

import numpy as np
import pytest
from terms import compare, const, convert

import tokitai_verify as tv
from tokitai_verify.algebra.domains import f32
from tokitai_verify.algebra.expr import (
    FALSE,
    App,
    Const,
    Read,
    Var,
    apply,
    cast,
    equal,
    implies,
    position,
    select,
    within,
)
from tokitai_verify.algebra.types import (
    MACHINE,
    TRUTH,
    from_bits,
    to_bits,
)
from tokitai_verify.checker.claims import Claim, holds
from tokitai_verify.checker.obligation import Query
from tokitai_verify.provers import smt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

i, N = Var("i"), Var("N")
SIZES = (within(i, N), N <= 2**40)
I_AGAIN = i // 4 * 4 + i % 4


def divide(a, b):
    return apply("divide", a, b)


def exp(x):
    return apply("exp", x)


def again(read):
    return Read(read.name, (I_AGAIN,), read.type)


def masked(test, x, c):
    return apply("where", test, x, c(-np.inf))


# Each has the types in which it is true, and those in which it is false. R is f32 over the reals.
IDENTITIES = {
    "commuted at an equal index": (
        lambda x, y, z, c: (apply("fma", x, y, z), apply("fma", again(y), again(x), z)),
        "i32 f32 f64 R GF(7) GF(256) min_plus",
        "",
    ),
    "swapped addend": (
        lambda x, y, z, c: (apply("fma", x, y, z), apply("fma", x, z, y)),
        "",
        "i32 f32 R GF(7) GF(256) boolean",
    ),
    "distributed": (
        lambda x, y, z, c: (x * (y + z), again(x) * y + z * x),
        "i32 u64 R GF(65537) boolean",
        "f32 f64",
    ),
    "idempotent": (lambda x, y, z, c: (x + x, x), "boolean min_plus", "GF(256) GF(7) i8 R"),
    "subtracted": (lambda x, y, z, c: (x - y, y - x), "GF(256) GF(2)", "GF(7) i32 f32 R"),
    "added zero": (lambda x, y, z, c: (x + c(0), x), "i32 R GF(7)", "f32"),
    "constants": (lambda x, y, z, c: (x + c(1) + c(2), x + c(3)), "i8 R", ""),
    "doubled": (lambda x, y, z, c: (x * c(2), x + x), "i32 f32 R", ""),
    "quartered": (lambda x, y, z, c: (divide(x, c(4)), x * c(0.25)), "f32 R", ""),
    "divided twice": (
        lambda x, y, z, c: (divide(divide(x, y), z), divide(x, y * z)),
        "R",
        "i32 f32",
    ),
    "divided by constants": (
        lambda x, y, z, c: (divide(divide(x, c(3)), c(5)), divide(x, c(15))),
        "i32 u64 R",
        "f32",
    ),
    "brings a quotient": (lambda x, y, z, c: (x, divide(x * y, y)), "", "i32 R"),
    "reduced twice": (
        lambda x, y, z, c: (apply("fmod", apply("fmod", x, y), y), apply("fmod", x, y)),
        "i32 f32 R",
        "",
    ),
    "shifted": (
        lambda x, y, z, c: (divide(x, c(8)), apply("shift_right", x, c(3))),
        "u32",
        "i32",
    ),
    "low bits": (
        lambda x, y, z, c: (apply("remainder", x, c(8)), apply("bit_and", x, c(7))),
        "i32 u64",
        "",
    ),
    "selected": (
        lambda x, y, z, c: (apply("where", compare("less", x, y), y, x), apply("max", x, y)),
        "i32 bool_ R",
        "f32",
    ),
    "compared": (
        lambda x, y, z, c: (compare("less", x + z, y + z), compare("less", x, y)),
        "R",
        "i32",
    ),
    "root of a square": (lambda x, y, z, c: (apply("sqrt", x * x), apply("abs", x)), "R", "f32"),
    "square of a root": (
        lambda x, y, z, c: (x, apply("pow", apply("pow", x, c(0.5)), c(2))),
        "",
        "R",
    ),
    "exponents": (lambda x, y, z, c: (exp(x) * exp(y), exp(x + y)), "R", "f32"),
    "added exponentials": (lambda x, y, z, c: (exp(x) + exp(y), exp(x + y)), "", "R"),
    "log of a softmax": (
        lambda x, y, z, c: (
            apply("log", divide(exp(x), exp(x) + exp(y))),
            x - apply("log", exp(x) + exp(y)),
        ),
        "R",
        "",
    ),
    "shifted softmax": (
        lambda x, y, z, c: (
            divide(exp(x - z), exp(x - z) + exp(y - z) + exp(x * y - z) + exp(x + y - z)),
            divide(exp(x), exp(x) + exp(y) + exp(x * y) + exp(x + y)),
        ),
        "R",
        "",
    ),
    "masked": (
        lambda x, y, z, c: (
            exp(masked(compare("less", y, z), x, c) - z),
            exp(x + masked(compare("less", y, z), c(0), c) - z),
        ),
        "R",
        "",
    ),
    "masked to zero": (
        lambda x, y, z, c: (c(0), masked(compare("less", y, z), x, c) * c(0)),
        "",
        "R",
    ),
    "widened": (lambda x, y, z, c: (convert(x, "f64", "f32"), x), "f32 R", ""),
    "narrowed": (lambda x, y, z, c: (convert(x, "f16", "f32"), x), "", "f32 R"),
    "masked halves": (
        lambda x, y, z, c: (
            convert(masked(compare("less", y, z), x, c), "f16", "f32", "f16"),
            convert(masked(compare("less", y, z), x, c), "f16"),
        ),
        "R",
        "",
    ),
    "counted from the end": (
        lambda x, y, z, c: (Read("x", (position(cast(i - N, "i64"), N),), x.type) * y, y * x),
        "i32 f32 R",
        "",
    ),
}


def query_of(name, label):
    type = "f32" if label == "R" else label
    x, y, z = (Read(each, (i,), type) for each in "xyz")
    sides = IDENTITIES[name][0](
        x, y, z, lambda n: const(n, type) if type in MACHINE else Const(n, type)
    )
    claim = Claim(SIZES, *sides, "real" if label == "R" else "exact")
    return claim.query([claim.statement], 0)


@pytest.mark.parametrize("name", IDENTITIES)
def test_an_identity_is_proved_just_where_it_is_true(name, z3):
    _, true, false = IDENTITIES[name]
    wanted = dict.fromkeys(true.split(), "proved") | dict.fromkeys(false.split(), "refuted")
    assert {label: z3.decide(query_of(name, label), 60).verdict for label in wanted} == wanted


@pytest.mark.parametrize("name", [name for name in IDENTITIES if IDENTITIES[name][2]])
def test_no_encoding_proves_what_is_false(name, z3):
    z3._deadline = math.inf
    for label in IDENTITIES[name][2].split():
        provers = [each for each in smt.attempts(query_of(name, label)) if not each.pins]
        answers = [z3._ask(attempt, 0.05) for attempt in provers]
        assert len(answers) > 1 and set(answers) <= {"sat", "unknown"}


def test_a_counterexample_holds_the_one_bad_value(z3):
    for type, bad in (("i32", -1234567), ("f32", -0.0), ("f32", np.nan), ("bf16", 1.5), (TRUTH, 1)):
        x, s = Read("x", (i - 3,), type), Var("s", type)
        goal = ~(equal(x, const(bad, type)) & equal(s, x) & (N <= 1))
        found = z3.decide(Query(SIZES, goal, "machine"), 60)
        assert (found.values["i"], set(found.elements)) == ("0", {("x", (-3,)), ("s", ())})
        for number in found.elements.values():
            assert number.dtype == MACHINE[type].dtype
            assert number.tobytes() == from_bits(to_bits(bad, type), type).tobytes()


def test_a_counterexample_over_the_reals_is_exact_and_plain(z3):
    x, y, wild = Var("x", "f32"), Var("y", "f32"), Var("~w", "f32")
    three, one = f32.literal(3), f32.literal(-1)
    found = z3.decide(Query((), ~(equal(x * three, one) & equal(wild + one, wild)), "reals"), 60)
    assert found.elements["x", ()] == Fraction(-1, 3)
    assert not math.isfinite(found.elements["~w", ()])
    found = z3.decide(Query((), holds(compare("less", one, x * three + y * three)), "reals"), 60)
    assert all(value.denominator in (1, 2, 4) for value in found.elements.values())
    found = z3.decide(Query((), ~equal(x * x, three), "reals"), 60)
    assert float(found.elements["x", ()] ** 2) == pytest.approx(3)


def test_a_residue_is_reduced(z3):
    x = Read("x", (i,), "GF(7)")
    found = z3.decide(Query(SIZES, ~equal(x * Const(3, "GF(7)"), Const(1, "GF(7)")), "reals"), 60)
    assert found.elements["x", (0,)] == 5 and found.elements["x", (0,)].dtype == np.uint8


@pytest.mark.parametrize("theory", ["machine", "reals"])
def test_only_the_sizes_that_must_be_large_are(theory, z3):
    M, (x, y) = Var("M"), (Read(name, (i,), "f32") for name in "xy")
    goal = implies(M >= 0, equal(select(i < 70000, x, y), x))
    found = z3.decide(Query(SIZES, goal, theory), 60).values
    assert 70000 <= int(found["i"]) < int(found["N"]) < 2**19 and int(found["M"]) <= 4


def test_an_index_that_a_float_cannot_hold_is_found(z3):
    count = cast(i, "i64")
    goal = equal(convert(count, "f32", "i64"), count)
    index = int(z3.decide(Query(SIZES, goal, "machine"), 60).values["i"])
    assert int(np.float32(index)) != index
    assert z3.decide(Query(SIZES, goal, "reals"), 60).verdict == "proved"


@pytest.mark.parametrize("theory", ["machine", "reals"])
def test_hypotheses_that_only_the_theory_contradicts_are_vacuous(theory, z3):
    x = Var("x", "f32")
    never = holds(compare("less", x * x, f32.literal(0)))
    for goal in (equal(x, x), FALSE):
        assert z3.decide(Query((never,), goal, theory), 60).verdict == "vacuous"


@pytest.mark.parametrize(
    "term",
    [
        App("add", (Var("x", "i32"), Var("y", "u32")), "i32"),
        App("neg", (Var("x", "i32"),) * 2, "i32"),
        App("sqrt", (Var("x", "i32"),), "i32"),
        App("convert", (Var("x", "f16"),), "f64"),
        App("exp) (assert false", (Var("x", "f32"),), "f32"),
        Const(256, "u8"),
    ],
)
def test_an_ill_typed_term_is_refused(term, z3):
    with pytest.raises(tv.RefutedError, match="malformed"):
        z3.decide(Query((), equal(term, term), "machine"), 60)


def test_an_exported_script_is_sat_and_then_unsat(z3):
    z3._deadline = math.inf
    for name, label in (("distributed", "R"), ("exponents", "R"), ("selected", "i32")):
        text = str(smt.script(query_of(name, label))).removeprefix("(set-logic ALL)")
        assert z3._exchange({"problem": text, "seconds": 60})["answer"].split() == ["sat", "unsat"]
