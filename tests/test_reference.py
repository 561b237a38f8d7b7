"""The reference itself, and that the checks of each mode can fail."""

from fractions import Fraction

import numpy as np
import pytest
from support import LAYER, MATMUL, draw, traced

import tokitai_verify as tv
from tokitai_verify import modes
from tokitai_verify.algebra.domains import Contract, Domain
from tokitai_verify.reference import operators, samples
from tokitai_verify.runtime.executable import Executable


def nearest(exact, dtype):
    guess = dtype(float(exact))
    around = [guess, np.nextafter(guess, dtype(np.inf)), np.nextafter(guess, dtype(-np.inf))]
    return min(
        around, key=lambda x: (abs(Fraction(float(x)) - exact), int(x.view(f"u{x.itemsize}")) % 2)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fma_rounds_once(dtype):
    random, digits = np.random.default_rng(0), np.finfo(dtype).nmant
    a, b = (
        1 + random.integers(0, 8, 3000) * 2.0 ** -random.integers(digits // 2, digits + 1, 3000)
        for _ in "ab"
    )
    c = random.choice([-1, 1], 3000) * 2.0 ** random.integers(-2 * digits - 9, digits + 3, 3000)
    a, b, c = (x.astype(dtype) for x in (a, b, c))
    scale = dtype(2.0 ** (np.finfo(dtype).minexp // 2 - 3))
    for x, y, z in ((a, b, c), (a * scale, b * scale, c * scale * scale)):
        exact = [
            Fraction(p) * Fraction(q) + Fraction(r)
            for p, q, r in zip(x.tolist(), y.tolist(), z.tolist(), strict=True)
        ]
        assert operators.fma(x, y, z).tolist() == [nearest(value, dtype) for value in exact]
    assert (operators.fma(a, b, c) != a * b + c).any()


@pytest.fixture
def miscompile(monkeypatch):
    def install(damage):
        right = Executable.at_sizes

        def wrong(self, *args):
            call = right(self, *args)
            return lambda *given, **more: {k: damage(x) for k, x in call(*given, **more).items()}

        monkeypatch.setattr(Executable, "at_sizes", wrong)

    return install


SIZES = {"M": 5, "K": 3000, "N": 4}


@pytest.mark.parametrize(
    ("numerics", "damage"),
    [
        ("exact", lambda x: np.nextafter(x, np.float32(np.inf))),
        ("real", lambda x: x + np.float32(10)),
        ("real", lambda x: x * np.float32(np.nan)),
        ("real", lambda x: x + np.float32(0.001)),
    ],
    ids=["one ulp", "beyond the bound", "nan", "within the bound, and seen on small integers"],
)
def test_the_cross_check_catches(numerics, damage, miscompile):
    miscompile(damage)
    plan = tv.compile(MATMUL, numerics=numerics, mode="reference")
    with pytest.raises(tv.RefutedError, match="differs from the reference"):
        plan.run(draw(plan, SIZES))


def test_what_the_real_claim_leaves_open_is_counted_and_not_compared():
    plan = tv.compile(MATMUL, mode="reference")
    plan.run(
        {"a": np.array([[np.inf, 1], [3e38, 3e38], [1e-30, 2]], "f4"), "b": np.ones((2, 2), "f4")}
    )
    assert plan.ledger.runs[-1]["cross_check"].items() >= {"compared": 2, "undecided": 4}.items()


def test_the_checked_mode_catches_a_broken_invariant(miscompile):
    miscompile(lambda x: x - 1)
    inputs = draw(tv.compile(LAYER), SIZES)
    assert tv.compile(LAYER, mode="audited").run(inputs)["output"].min() == -1
    with pytest.raises(tv.RefutedError, match="no element is negative"):
        tv.compile(LAYER, mode="checked").run(inputs)


def test_modes_add_checks_and_keep_the_proofs():
    program, seen = traced(lambda a: tv.relu(a), a="N"), {}
    for mode in modes.MODES:
        plan = tv.compile(program, mode=mode)
        plan.run(draw(plan, {"N": 9}))
        seen[mode] = ({e.key for e in plan.ledger.entries}, plan.ledger)
    assert all(keys == seen["fast"][0] for keys, _ in seen.values())
    fast, audited, checked, reference, research = (ledger for _, ledger in seen.values())
    assert not fast.runs and not fast.entries[0].statement
    assert "(check-sat)" in audited.entries[0].statement and audited.runs[0]["sizes"] == {"N": 9}
    assert "invariants" not in audited.runs[0] and checked.runs[0]["invariants"]
    assert (
        "cross_check" not in checked.runs[0]
        and reference.runs[0]["cross_check"]["level"] == "tested"
    )
    assert research.runs[-2]["research"].items() >= {"corpus": 8, "laws": 42}.items()


@pytest.mark.parametrize(
    "domain", [tv.f32, tv.f64, tv.i32, tv.i64, tv.GF(2), tv.GF(2**31 - 1)], ids=str
)
def test_declared_laws_hold_in_the_reference(domain):
    assert modes.check_laws(domain) >= 13


def test_a_false_law_is_caught():
    with pytest.raises(tv.RefutedError, match=r"declares add_zero, which fails at x = -0\.0"):
        modes.check_laws(
            Domain("f32", "f32", (Contract(frozenset({"add_zero"}), "exact", "ieee"),))
        )


def test_the_reference_target_claims_nothing():
    plan = tv.compile(MATMUL, target="reference")
    x = draw(plan, SIZES, kind=samples.small_integers)
    np.testing.assert_array_equal(plan.run(x)["output"], x["a"] @ x["b"])
    assert not plan.ledger.entries and plan.ledger.claim.startswith("nothing")
