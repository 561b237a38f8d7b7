"""Equations of the reals: which admit infinities, and online softmax."""

import math
from dataclasses import replace

import numpy as np
import pytest

import tokitai_verify as tv
from tokitai_verify.algebra import softmax
from tokitai_verify.algebra.domains import f32, f64
from tokitai_verify.algebra.equations import HOLE, Equation, Use
from tokitai_verify.algebra.expr import (
    App,
    Const,
    Fold,
    Function,
    Read,
    Var,
    apply,
    equal,
    select,
    transform,
)
from tokitai_verify.algebra.laws import LAWS, THEOREMS
from tokitai_verify.checker import statements
from tokitai_verify.checker.equality import equal_by, instantiate, law_obligation
from tokitai_verify.checker.obligation import Obligation, Query
from tokitai_verify.ledger import Ledger
from tokitai_verify.provers import lean, lean_install
from tokitai_verify.provers.discharge import Effort, discharge

ONLINE = THEOREMS["online_softmax"]
N, j, i0 = Var("N"), Var("j"), Var("i0")
INF, MASK, NAN = (f32.literal(value) for value in (np.inf, -np.inf, np.nan))
SCORE, VALUE, SHIFT = Read("s", (i0, j), "f32"), Read("v", (j,), "f32"), Read("m", (i0,), "f32")
FLOOR = f32.literal(np.finfo(np.float32).min)


def use_of(equation, type="f32", backwards=False, **values):
    bound = {n: v if isinstance(v, Function) else Function((), v) for n, v in values.items()}
    return Use(equation, Var(HOLE, type), tuple(bound.items()), backwards)


def proved(use, numerics="real", facts=(N > 0,), sides=None):
    first, last = sides or instantiate(use)[:2]
    found = equal_by("rewrite", "it", facts, (N,), first, (use,), last, numerics)
    return discharge(list(found), Effort())


def attention(s=SCORE, v=VALUE, M=SHIFT, floor=FLOOR, **options):
    s, v = Function(("j",), s), Function(("j",), v)
    return use_of("online_softmax", K=N, W=Const(4), M=M, floor=floor, s=s, v=v, **options)


def test_the_extended_contract_holds_just_the_laws_that_are_true_with_infinities():
    _, extended, finite = f32.contracts
    true = [law_obligation(LAWS[law], d, "extended") for law in extended.laws for d in (f32, f64)]
    true += [law_obligation(LAWS["sub_def"], domain, "ieee") for domain in (f32, f64)]
    assert {entry.level for entry in discharge(true, Effort())} == {"proved"}
    assert finite.laws - extended.laws == {"mul_zero", "mul_add", "add_mul", "sub_mul", "sub_self"}
    for law in finite.laws - extended.laws:
        with pytest.raises(tv.RefutedError, match=rf"(?s){law} holds in f32.* = (-inf|inf|nan)"):
            discharge([law_obligation(LAWS[law], f32, "extended")], Effort())


def test_the_extended_theory_follows_ieee():
    values = [np.float32(x) for x in (-np.inf, -1.5, 0, 2, np.inf, np.nan)]
    meanings = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}
    with np.errstate(invalid="ignore"):
        table = [
            equal(apply(op, f32.literal(a), f32.literal(b)), f32.literal(meaning(a, b)))
            for op, meaning in meanings.items()
            for a in values
            for b in values
        ]
    query = Query((), App("and", tuple(table), "bool"), "reals")
    assert discharge([Obligation("law", "the tables", query)], Effort())[0].level == "proved"


def test_a_scale_is_folded_into_weights_only_if_it_is_finite():
    def scaled(s, type="f32"):
        a, b = (Function(("j",), Read(name, (j,), type)) for name in "ab")
        return use_of("dot_scale", type, K=N, a=a, b=b, s=s)

    assert proved(scaled(f32.literal(3)))
    assert proved(scaled(Const(3, "i32"), "i32"), "exact")
    with pytest.raises(tv.RefutedError, match="used on an infinity"):
        proved(scaled(INF))
    with pytest.raises(tv.RefutedError, match="numerics='exact'"):
        proved(scaled(f32.literal(3)), "exact")


def test_a_law_may_not_bring_in_an_undefined_term():
    undefined = apply("divide", SHIFT, f32.literal(0))
    assert proved(use_of("mul_zero", x=undefined))
    with pytest.raises(tv.RefutedError, match="brings in divide"):
        proved(use_of("mul_zero", backwards=True, x=undefined))


def test_online_softmax_admits_masks_and_the_ledger_names_its_axioms():
    masked = select(j <= i0, SCORE, MASK) * f32.literal(0.5) + Read("bias", (j,), "f32")
    s, v = Function(("j",), masked), Function(("j",), VALUE)
    sides = softmax.plain(N, SHIFT, s, v), softmax.online(N, 4, FLOOR, s, v)
    entries = proved(attention(masked), sides=sides)
    axioms = {"the axiom exp(x + y) == exp(x)*exp(y)", "the axiom zero < exp(x)"}
    assert axioms < set(Ledger("", "real", entries, ()).trusted)
    others = tuple(entry for entry in entries if entry.kind != "theorem")
    assert axioms.isdisjoint(Ledger("", "real", others, ()).trusted)
    with pytest.raises(tv.RefutedError, match=r"\[rewrite\]"):
        proved(attention(masked), sides=(sides[0], softmax.online(N, 8, FLOOR, s, v)))


@pytest.mark.parametrize(
    "wrong",
    [
        {"floor": MASK},
        {"M": MASK},
        {"v": VALUE + MASK},
        *({"s": s} for s in (SCORE + INF, SCORE + NAN, SCORE - MASK, SCORE * MASK)),
        *({"s": (SCORE + MASK) * f32.literal(by)} for by in (0, -1)),
        {"s": apply("neg", MASK)},
    ],
)
def test_online_softmax_is_refused_on_other_infinities(wrong):
    with pytest.raises(tv.RefutedError, match="used on an infinity"):
        proved(attention(**wrong))


def test_online_softmax_is_refused_where_it_does_not_hold():
    with pytest.raises(tv.RefutedError, match="does not obey under numerics='exact'"):
        proved(attention(), "exact")
    with pytest.raises(tv.RefutedError, match="i32 does not obey"):
        proved(attention(*[Const(1, "i32")] * 4, type="i32"))
    with pytest.raises(tv.RefutedError, match="left side is defined"):
        proved(attention(backwards=True))
    with pytest.raises(tv.RefutedError, match="online_softmax applies"):
        proved(replace(attention(), bindings=(*attention().bindings, ("K", Function((), N * i0)))))


def not_rescaled(node):
    is_kept = isinstance(node, App) and node.op == "select" and node.type != "index"
    return node.args[2] if is_kept else node


def test_statements_that_differ_from_online_softmax_are_refused():
    wrong: list[Equation] = [
        replace(ONLINE, right=transform(ONLINE.right, not_rescaled)),
        replace(ONLINE, axioms=ONLINE.axioms[:1]),
        replace(ONLINE, conditions=ONLINE.conditions[:1]),
    ]
    right, *others = map(statements.of_theorem, [ONLINE, *wrong])
    faults = lean.replay(lean_install.ensure(), lean.LIBRARY, [right, *others])
    assert faults[right] is None
    assert all("states something else: Type mismatch" in faults[each] for each in others)


MEANINGS = {
    "zero": lambda: 0.0,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "lt": lambda a, b: a < b,
    "eq": lambda a, b: a == b,
    "select": lambda test, a, b: a if test else b,
    "fma": lambda a, b, c: a * b + c,
    "divide": lambda a, b: a / b,
    "max": max,
    "exp": math.exp,
}


def value(node, given):
    match node:
        case Const(number):
            return number
        case Var(name):
            return given[name]
        case Read(name, (index,)):
            return given[name][value(index, given)]
        case Fold(counter, acc, extent, init, step):
            total = value(init, given)
            for k in range(value(extent, given)):
                total = value(step, given | {counter: k, acc: total})
            return total
    return MEANINGS[node.op](*(value(arg, given) for arg in node.args))


@pytest.mark.parametrize("W", [1, 2, 3, 7, 9])
def test_both_sides_of_online_softmax_agree_with_numpy(W):
    s, v = np.array([-np.inf, -np.inf, -np.inf, 0.5, 2, -np.inf, 3]), np.arange(7.0) - 4
    given = {"K": 7, "W": W, "M": 3.0, "floor": -1e30, "s": s, "v": v}
    expected = pytest.approx(np.exp(s) @ v / np.exp(s).sum(), rel=1e-12)
    assert value(ONLINE.left, given) == expected
    assert value(ONLINE.right, given) == expected
    assert (value(transform(ONLINE.right, not_rescaled), given) == expected) == (W >= 7)
