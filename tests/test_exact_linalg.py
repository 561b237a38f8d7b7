"""Certified elimination against FLINT, and its certificates against wrong drivers."""

from dataclasses import replace
from fractions import Fraction

import flint
import galois
import numpy as np
import pytest
from support import integers

import tokitai_verify as tv
from tokitai_verify.eager import engine_for
from tokitai_verify.exact import certificates, rational
from tokitai_verify.exact.elimination import Elimination
from tokitai_verify.exact.rings import ring_of

P = 2**31 - 1


def matrices(n, size):
    """Generic; of low rank; with zero rows and columns first; a permutation; not square."""
    yield integers(n, size, size)
    yield integers(n, size, size // 2) @ integers(n, size // 2, size, seed=1)
    late = integers(n, size, size, seed=2)
    late[: size * 2 // 3], late[:, 1::3] = 0, 0
    yield late
    yield np.identity(size, object)[np.random.default_rng(0).permutation(size)]
    yield from (integers(n, size, size // 3 + 1), integers(n, size // 3 + 1, size))


@pytest.mark.parametrize(("p", "sizes"), [(2, (1, 5, 100)), (P, (2, 33, 100)), (2**89 - 1, (20,))])
def test_prime_fields(p, sizes):
    field, context = tv.GF(p), flint.fmpz_mod_ctx(p)
    for a in (a % p for size in sizes for a in matrices(p, size)):
        theirs, (m, n) = flint.fmpz_mod_mat(a.tolist(), context), a.shape
        rank = theirs.rref()[1]
        assert tv.rank(a, domain=field) == rank
        rows, lower, upper, columns = tv.pluq(a, domain=field)
        assert (lower.astype(object) @ upper.astype(object) % p).tolist() == a[rows][
            :, columns
        ].tolist()
        kernel = tv.null_space(a, domain=field).astype(object)
        assert kernel.shape == (n, n - rank) and not (a @ kernel % p).any()
        assert tv.rank(kernel, domain=field) == n - rank
        x = integers(p, n)
        if rank == n:
            assert tv.solve(a, a @ x, domain=field).tolist() == x.tolist()
        else:
            with pytest.raises(tv.SingularError, match=f"have rank {rank}"):
                tv.solve(a, a @ x, domain=field)
        if m == n:
            assert tv.det(a, domain=field) == int(theirs.det())
        if m == n == rank:
            assert tv.inv(a, domain=field).ravel().tolist() == [*map(int, theirs.inv().entries())]


def test_a_matrix_that_spans_the_certificates_blocks():
    a = np.random.default_rng(0).integers(0, P, (800, 800))
    assert tv.det(a, domain=tv.GF(P)) == int(flint.nmod_mat(a.tolist(), P).det())


@pytest.mark.parametrize("q", [256, 9, 2**12])
def test_extension_fields(q):
    field, theirs = tv.GF(q), galois.GF(q, compile="python-calculate")
    for size in (1, 6, 11):
        a = integers(q - 1, size, size).astype(int) + 1
        assert tv.det(a, domain=field) == np.linalg.det(theirs(a))
        assert tv.rank(np.vstack([a[:3], a[:3]]), domain=field) == np.linalg.matrix_rank(
            theirs(a[:3])
        )
        if np.linalg.det(theirs(a)):
            assert tv.inv(a, domain=field).tolist() == np.linalg.inv(theirs(a)).tolist()


@pytest.mark.parametrize("n", [1, 6, 2**64, 10**30])
def test_composite_moduli(n):
    cases = [
        np.array([[2, 3], [3, 2]], object),
        *(integers(n + 5, k, k, seed=k) for k in (1, 3, 4, 5, 9, 40)),
    ]
    for a in cases:
        expected = int(flint.fmpz_mat(a.tolist()).det()) % n
        assert tv.det(a, domain=tv.Zmod(n)) == expected
        if flint.fmpz(expected).gcd(n) == 1:
            inverse = tv.inv(a, domain=tv.Zmod(n)).astype(object)
            assert (a @ inverse % n).tolist() == (np.identity(len(a), object) % n).tolist()
        else:
            with pytest.raises(tv.SingularError, match=f"determinant is {expected}"):
                tv.inv(a, domain=tv.Zmod(n))


@pytest.mark.parametrize(("size", "bound"), [(1, 9), (4, 2**90), (25, 99)])
def test_integers_and_rationals(size, bound):
    for a in matrices(bound, size):
        a, (m, n) = a * (-1) ** np.arange(a.shape[1]), a.shape
        theirs = flint.fmpz_mat(a.tolist())
        assert tv.rank(a, domain=tv.ZZ) == theirs.rank()
        kernel = tv.null_space(a, domain=tv.QQ)
        assert kernel.shape == (n, n - theirs.rank()) and not (a @ kernel).any()
        if m == n:
            assert tv.det(a, domain=tv.ZZ) == theirs.det()
        if m == n == theirs.rank():
            assert [*map(str, tv.inv(a, domain=tv.QQ).flat)] == [*map(str, theirs.inv().entries())]


def test_hilberts_matrix():
    a = np.array([[Fraction(1, i + j + 1) for j in range(9)] for i in range(9)])
    assert str(tv.det(a, domain=tv.QQ)) == str(flint.fmpq_mat.hilbert(9, 9).det())
    assert tv.solve(a, a @ np.arange(9), domain=tv.QQ).tolist() == [*range(9)]
    rows, lower, upper, columns = tv.pluq(a, domain=tv.QQ)
    assert (lower @ upper == a[rows][:, columns]).all()


def test_a_matrix_that_is_singular_modulo_the_first_prime_alone():
    a = [[P, 0], [0, 1]]
    assert (tv.det(a, domain=tv.ZZ), tv.rank(a, domain=tv.ZZ)) == (P, 2)
    assert tv.solve(a, [1, 1], domain=tv.QQ).tolist() == [Fraction(1, P), 1]


@pytest.mark.parametrize("domain", [tv.GF(P), tv.QQ, tv.Zmod(6)], ids=str)
def test_empty_matrices(domain):
    empty = np.zeros((0, 0), int)
    assert tv.det(empty, domain=domain) == 1 and tv.inv(empty, domain=domain).shape == (0, 0)
    if domain.is_field:
        assert tv.rank(np.zeros((3, 0), int), domain=domain) == 0
        assert tv.null_space(np.zeros((0, 2), int), domain=domain).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: tv.det([[1]]), "needs an exact ring"),
        (lambda: tv.det([[1]], domain=tv.f64), "needs an exact ring"),
        (lambda: tv.rank([[1]], domain=tv.boolean), "needs an exact ring"),
        (lambda: tv.det([[1, 2]], domain=tv.ZZ), "square matrix"),
        (lambda: tv.rank([[1]], domain=tv.Zmod(6)), "needs a field"),
        (lambda: tv.rank([[1]], domain=tv.Qp(5, 3)), "not defined"),
        (lambda: tv.solve([[1]], [1, 2], domain=tv.ZZ), "of 1 rows"),
        (lambda: tv.solve([[2]], [1], domain=tv.ZZ), "use QQ"),
        (lambda: tv.solve([[1], [1]], [1, 2], domain=tv.GF(P)), "inconsistent"),
        (lambda: tv.solve([[1], [1]], [1, 2], domain=tv.QQ), "inconsistent"),
        (lambda: tv.inv([[1, 2], [2, 4]], domain=tv.QQ), "rank 1"),
    ],
)
def test_refusals(call, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        call()


def changed(array, at, value):
    array = array.copy()
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("wrong", "phrase"),
    [
        (lambda f: replace(f, lower=changed(f.lower, (49, 48), 1)), "do not multiply"),
        (lambda f: replace(f, upper=changed(f.upper, (0, 49), 1)), "do not multiply"),
        (lambda f: replace(f, upper=changed(f.upper, (49, 49), 1)), "do not multiply"),
        (lambda f: replace(f, rows=f.rows[::-1]), "do not multiply"),
        (lambda f: replace(f, columns=changed(f.columns, 0, 1)), "no permutation"),
        (lambda f: replace(f, lower=changed(f.lower, (0, 49), 1)), "not triangular"),
        (lambda f: replace(f, upper=changed(f.upper, (49, 0), 1)), "not triangular"),
        (lambda f: replace(f, upper=changed(f.upper, (3, 3), 0)), "no inverse"),
        (lambda f: replace(f, lower=changed(f.lower, (3, 3), 2)), "no inverse"),
        (lambda f: replace(f, upper=changed(f.upper, (3, 3), P)), "malformed"),
        (
            lambda f: replace(f, lower=f.lower[:, :49], upper=f.upper[:49], rest=f.upper[49:, 49:]),
            "unfinished",
        ),
        (
            lambda f: replace(f, lower=f.lower[:, :49], upper=f.upper[:49], rest=f.lower[:1, 49:]),
            "do not multiply",
        ),
    ],
)
def test_a_wrong_factorisation_gives_no_result(wrong, phrase, monkeypatch):
    honest = Elimination._factors
    monkeypatch.setattr(certificates, "_BLOCK", 16)
    monkeypatch.setattr(Elimination, "_factors", lambda self: wrong(honest(self)))
    with pytest.raises(tv.RefutedError, match=phrase):
        tv.det(integers(P, 50, 50), domain=tv.GF(P))


def test_a_wrong_solution_is_not_returned(monkeypatch):
    a, ring = integers(P, 3, 3), ring_of(tv.GF(P), engine_for())
    monkeypatch.setattr(rational, "_lifted", lambda field, a, b: (b, 1))
    with pytest.raises(tv.RefutedError, match="does not satisfy"):
        tv.inv(a, domain=tv.QQ)
    with pytest.raises(tv.RefutedError, match="no prime gives the rank"):
        tv.rank([[2, 2], [2, 2]], domain=tv.QQ)
    monkeypatch.setattr(Elimination, "backward", lambda self, b: b)
    for call in (tv.inv, lambda a, domain: tv.null_space(a[:2], domain=domain)):
        with pytest.raises(tv.RefutedError, match="does not satisfy"):
            call(a, domain=ring.domain)
