"""p-adic balls against PARI, and against exact arithmetic at points inside them."""

import operator
import random
from fractions import Fraction

import numpy as np
import pytest
from cypari import pari
from support import integers

import tokitai_verify as tv

Z5, Q5 = tv.Zp(5, 8), tv.Qp(5, 8)


def balls(domain, *shape, seed=0, lowest=0, zeros=0.1, least=1):
    """Of mixed valuations and precisions."""
    draw, p, texts = random.Random(seed), domain.prime, []
    for _ in range(int(np.prod(shape))):
        valuation, digits = lowest + draw.choice([0, 0, 1, 2]), draw.randint(least, domain.digits)
        unit = draw.randrange(p**digits) // p * p + draw.randrange(1, p)
        centre = unit * Fraction(p) ** valuation * (draw.random() >= zeros)
        texts.append(f"{centre} + O({p}^{valuation + digits})")
    return tv.Padic(np.array(texts).reshape(shape), domain=domain)


def point(x, seed):
    """An exact rational inside each ball."""
    steps = np.vectorize(lambda n: Fraction(x.domain.prime) ** int(n), [object])(x.precision())
    return np.asarray(x.lift()).astype(object) + steps * integers(10**9, *x.shape, seed=seed)


def assert_holds(ball, exact):
    p = ball.domain.prime
    difference = np.asarray(exact - np.asarray(ball.lift()).astype(object), object)
    for gap, precision in zip(difference.flat, np.ravel(ball.precision()), strict=True):
        assert gap == 0 or pari(str(gap)).valuation(p) >= precision


def assert_as_pari(ours, theirs):
    for got, want in zip(np.ravel(ours.tolist()), theirs, strict=True):
        assert got == str(want)


def test_printing_and_reading():
    x = tv.Padic([13, 0, Fraction(1, 5), 25], domain=tv.Qp(5, 4))
    expected = ["3 + 2*5 + O(5^4)", "0", "5^-1 + O(5^3)", "5^2 + O(5^6)"]
    assert x.tolist() == expected and str(x[0]) == expected[0]
    assert str(x[:2]) == "[3 + 2*5 + O(5^4), 0]"
    assert (tv.Padic(expected, domain=x.domain) == x).all()
    assert tv.Padic([0, "O(5)", "O(5^0)"], domain=Z5).tolist() == ["O(5^8)", "O(5)", "O(5^0)"]


def test_what_can_be_read_from_a_ball():
    x = tv.Padic(["2*5^-1 + 3*5 + O(5^3)", "4*5^2 + O(5^4)", "O(5^2)", 0], domain=Q5)
    assert x.valuation()[:3].tolist() == [-1, 2, 2] and x.precision()[:3].tolist() == [3, 4, 2]
    assert x.norm().tolist() == [5, Fraction(1, 25), Fraction(1, 25), 0]
    assert x.lift().tolist() == [Fraction(77, 5), 100, 0, 0]
    assert x.digits() == [[2, 0, 3, 0], [0, 0, 4, 0], [0, 0], []]
    assert x[1:].residue(2).tolist() == [0, 0, 0] and x[1].residue(4) == 100
    assert x[:3].truncate(1).tolist() == ["2*5^-1 + O(5)", "O(5)", "O(5)"]
    assert x[1:].extend(5).tolist() == ["4*5^2 + O(5^5)", "O(5^5)", "0"]
    assert (x[2] == 0, x[3] == 0, x[2] != 0) == (False, True, True)


@pytest.mark.parametrize("p", [2, 5, 2**61 - 1])
@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_equals_paris(p, op):
    domain = tv.Qp(p, 8)
    a, b = (
        balls(domain, 200, lowest=-1),
        balls(domain, 200, seed=1, zeros=0.1 * (op != operator.truediv)),
    )
    assert_as_pari(
        op(a, b), [op(pari(x), pari(y)) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    )
    assert_holds(op(a, b), op(point(a, 0), point(b, 1)))


@pytest.mark.parametrize("p", [2, 3, 5, 17, 65537])
def test_sqrt_exp_and_log_equal_paris(p):
    domain = tv.Qp(p, 12)
    x = balls(domain, 60, lowest=-1, zeros=0, least=4)
    for ours, theirs in zip(
        (x * x).sqrt(), (pari(y).sqrt() for y in (x * x).tolist()), strict=True
    ):
        assert str(theirs) in (str(ours), str(-ours))
    assert_as_pari(x.log(), [pari(y).log() for y in x.tolist()])
    small = balls(domain, 60, lowest=1 + (p == 2)).truncate(12)
    assert_as_pari(small.exp(), [pari(y).exp() for y in small.tolist()])


def test_cases_that_other_libraries_got_wrong():
    assert str(tv.Padic("25 + O(5^3)", domain=Z5).sqrt()) == "5 + O(5^2)"
    for domain in (Z5, Q5):
        assert tv.matmul([["O(5)"]], [[1]], domain=domain).tolist() == [["O(5)"]]
    product, certificate = tv.valuation_sparse_matmul(tv.Padic([["O(5)"]], domain=Z5), [[1]])
    assert product.tolist() == [["O(5)"]] and certificate.precision(0, 0) == 1


def test_polynomials_powers_and_sums():
    x = balls(Q5, 4, 5, lowest=-1, zeros=0)
    exact = point(x, 3)
    assert_holds(x.polyval([3, 0, -1, Fraction(1, 5)]), 3 * exact**3 - exact + Fraction(1, 5))
    assert_holds(x**-3, exact**-3)
    assert_holds(1 - x.inverse(), 1 - 1 / exact)
    assert (x.sum(0) == x[0] + x[1] + x[2] + x[3]).all() and x.sum() == x.sum(1).sum()


def test_hensel_lifting():
    roots = tv.Padic([3, 4], domain=tv.Zp(7, 30)).hensel_lift([1, 0, -2])
    assert sorted(roots.tolist()) == sorted(map(str, pari("polrootspadic(x^2 - 2, 7, 30)")))
    root = tv.Padic(1, domain=tv.Zp(2, 20)).hensel_lift([1, 0, -17])
    assert str(root) in map(str, pari("polrootspadic(x^2 - 17, 2, 20)"))
    assert str(tv.Padic(2, domain=Z5).hensel_lift([1, 0, "1 + O(5^2)"])) == "2 + 5 + O(5^2)"


@pytest.mark.parametrize(("domain", "lowest"), [(Z5, 0), (Q5, -2), (tv.Qp(2, 70), -1)], ids=str)
def test_products_equal_the_sums_of_their_terms(domain, lowest):
    a, b = balls(domain, 6, 7, lowest=lowest), balls(domain, 7, 5, seed=1, lowest=lowest)
    assert (a @ b == (a[:, :, None] * b).sum(1)).all() and a[0] @ b[:, 0] == (a @ b)[0, 0]
    assert_holds(tv.matmul(a, b), point(a, 0) @ point(b, 1))
    assert (a[:, :0] @ b[:0] == 0).all()


def test_plain_integers_in_zp_stay_plain():
    a = integers(10**12, 4, 4) - 10**11
    assert tv.matmul(a, a, domain=Z5).tolist() == (a @ a % 5**8).tolist()
    for matrix in (a, a * 5, a @ np.diag([25, 1, 5, 1]) @ a):
        assert tv.det(matrix, domain=Z5) == tv.det(matrix, domain=tv.ZZ) % 5**8


@pytest.mark.parametrize("domain", [Q5, tv.Qp(2, 30), tv.Qp(3, 60)], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_det_and_solve_claim_no_digit_that_the_inputs_do_not_fix(domain, seed):
    size, least = (1, 2, 3, 5, 8, 12)[seed], domain.digits - 2
    a, b = (
        balls(domain, size, n, seed=seed + n, lowest=-1, least=least, zeros=0) for n in (size, 2)
    )
    determinant, x = tv.det(a), tv.solve(a, b)
    for n in range(3):
        assert_holds(determinant, tv.det(point(a, n), domain=tv.QQ))
        assert_holds(x, tv.solve(point(a, n), point(b, n), domain=tv.QQ))
    assert determinant.precision() > determinant.valuation()
    assert (x.precision() - x.valuation()).max() >= domain.digits // 4


@pytest.mark.parametrize("domain", [tv.Zp(5, 20), tv.Zp(5, 40)], ids=["elimination", "lifting"])
def test_an_invertible_matrix_loses_no_digit(domain):
    a = integers(5**20, 12, 12) * 5 + np.identity(12, object)[::-1]
    assert_as_pari(
        tv.inv(a, domain=domain),
        [
            x + pari(f"O(5^{domain.digits})")
            for row in (pari.matrix(12, 12, [*a.flat]) ** -1).python()
            for x in map(pari, map(str, row))
        ],
    )


def test_pivots_of_least_valuation():
    a = [[1, 1], [1, 26]]
    assert str(tv.det(a, domain=Q5)) == "5^2 + O(5^8)"
    assert tv.solve(a, [0, 1], domain=Q5)[1].tolist() == "5^-2 + O(5^4)"
    assert str(tv.det([[1, 1], [1, 1]], domain=Q5)) == "O(5^8)"
    inverse = tv.inv([[5**40, 0], [0, Fraction(1, 5)]], domain=Q5)
    assert [str(inverse[n, n]) for n in (0, 1)] == ["5^-40 + O(5^-32)", "5 + O(5^9)"]


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: 1 / tv.Padic([1, "O(5^3)"], domain=Q5), r"may be zero: O\(5\^3\) at \[1\]"),
        (lambda: tv.Padic(1, domain=Z5) / 5, "use Qp"),
        (lambda: tv.Padic(Fraction(1, 5), domain=Z5), "use Qp"),
        (lambda: tv.Padic(0.5, domain=Q5), "not floats"),
        (lambda: tv.Padic("1 + O(7)", domain=Q5), "not a 5-adic number"),
        (lambda: tv.Padic(1, domain=Q5) + tv.Padic(1, domain=Z5), "is in Zp"),
        (lambda: tv.Padic(2, domain=Z5).sqrt(), "no square root"),
        (lambda: tv.Padic(5, domain=Z5).sqrt(), "odd valuation"),
        (lambda: tv.Padic("1 + O(2^2)", domain=tv.Zp(2, 5)).sqrt(), "three digits"),
        (lambda: tv.Padic(1, domain=Z5).exp(), "valuation of at least 1"),
        (lambda: tv.Padic(0, domain=Z5).log(), "may be zero"),
        (lambda: tv.Padic("1 + O(5)", domain=Z5).residue(2), "no residue"),
        (lambda: tv.Padic(1, domain=Z5).hensel_lift([1, 0, -2]), "Hensel's condition"),
        (lambda: bool(tv.Padic(0, domain=Z5)), "no truth value"),
        (lambda: tv.solve([[1, 1], [1, "1 + O(5^3)"]], [1, 2], domain=Q5), "too few to tell"),
        (lambda: tv.inv([[5]], domain=Z5), "use Qp"),
    ],
)
def test_refusals(call, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        call()
