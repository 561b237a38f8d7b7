"""The valuation-sparse product, and its certificate."""

from dataclasses import replace

import numpy as np
import pytest
from support import integers, with_dear_products

import tokitai_verify as tv
from tokitai_verify.producers import strata

DIGITS = 4
DOMAIN, MODULUS = tv.Zp(3, DIGITS), 3**DIGITS


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(strata, "_TILE", 4)
    with_dear_products(monkeypatch)


def tiled(rows, columns, seed, p=3, digits=DIGITS):
    valuations = np.random.default_rng(seed).integers(
        0, digits + 1, (rows // 4 + 1, columns // 4 + 1)
    )
    scales = p ** np.kron(valuations, np.ones((4, 4), int))[:rows, :columns].astype(object)
    return integers(p**digits, rows, columns, seed=seed) * scales % p**digits


def valuation(x):
    return next((v for v in range(DIGITS) if x % 3 ** (v + 1)), DIGITS)


@pytest.mark.parametrize("shape", [(1, 1, 1), (0, 5, 3), (3, 0, 2), (9, 14, 7), (17, 30, 21)])
def test_it_equals_the_dense_product_and_skips_only_what_vanishes(shape):
    m, k, n = shape
    a, b = tiled(m, k, 1), tiled(k, n, 2)
    product, certificate = tv.valuation_sparse_matmul(a, b, domain=DOMAIN)
    assert (product.dtype, product.tolist()) == (np.uint8, (a @ b % MODULUS).tolist())
    certificate.verify(a, b)
    skipped = 0
    for i, j in np.ndindex(m, n):
        terms = certificate.skipped(i, j)
        assert all(valuation(a[i, t]) + valuation(b[t, j]) >= DIGITS for t in terms)
        assert valuation(int(product[i, j])) >= DIGITS - certificate.computed_digits(i, j)
        assert certificate.precision(i, j) == DIGITS
        skipped += len(terms)
    assert skipped > m * k * n // 4 or m * k * n < 2


@pytest.mark.parametrize(("p", "digits"), [(5, 20), (2, 64), (7, 30)])
def test_only_the_digits_that_matter_are_computed(p, digits):
    a, b = tiled(9, 10, 1, p, digits) * p ** (digits // 2), tiled(10, 9, 2, p, digits)
    product, certificate = tv.valuation_sparse_matmul(a, b, domain=tv.Zp(p, digits))
    assert product.tolist() == (a @ b % p**digits).tolist()
    assert certificate.computed_digits(0, 0) <= digits - digits // 2


def test_strata_of_scattered_rows_and_columns_add_up():
    p, digits = 5, 20
    a, b = (integers(p**digits, 20, 20, seed=seed) for seed in (1, 2))
    for x in (a, b.T):
        x[4:8], x[12:16] = x[4:8] * p**7, x[12:16] * p**7
    a[:, :8] *= p**10
    product, certificate = tv.valuation_sparse_matmul(a, b, domain=tv.Zp(p, digits))
    assert product.tolist() == (a @ b % p**digits).tolist()
    assert certificate.rows.tolist() == certificate.columns.tolist() == [0, 1, 0, 1, 0]
    assert [stratum.shift for stratum in certificate.of_block(0, 0)] == [10, 0]


def test_a_unit_that_the_samples_miss_is_found(monkeypatch):
    monkeypatch.setattr(strata, "_TILE", 64)
    a = np.zeros((64, 64), int)
    a[37, 11] = 2
    assert (tv.valuation_sparse_matmul(a, a.T, domain=DOMAIN)[0] == a @ a.T).all()


def test_precision_is_carried():
    a = tv.Padic(tiled(9, 14, 1), domain=DOMAIN, precision=integers(3, 9, 14).astype(int) + 2)
    b = tiled(14, 7, 2)
    product, certificate = tv.valuation_sparse_matmul(a, b)
    assert (product == a @ b).all() and certificate.precision(8, 6) == product.precision()[8, 6]
    certificate.verify(a, b)
    for precisions in (certificate.precisions + 1, None):
        with pytest.raises(tv.RefutedError, match="a digit that the inputs do not fix"):
            replace(certificate, precisions=precisions).verify(a, b)


@pytest.mark.parametrize(
    ("forged", "phrase"),
    [
        (lambda c: replace(c, left=np.minimum(c.left + 1, DIGITS)), "of a have a lower valuation"),
        (lambda c: replace(c, right=np.full_like(c.right, DIGITS)), "of b have a lower valuation"),
        (lambda c: replace(c, shifts=c.shifts + 1), "leaves out digits that are not zero"),
        (lambda c: replace(c, shifts=c.shifts[:-1]), "malformed"),
        (lambda c: replace(c, left=c.left - 1), "malformed"),
        (lambda c: replace(c, rows=c.rows + 1), "malformed"),
        (lambda c: replace(c, shape=(17, 30, 20)), "other shapes"),
    ],
)
def test_a_false_certificate_is_refuted_and_licenses_no_product(forged, phrase, monkeypatch):
    a, b = tiled(17, 30, 1), tiled(30, 21, 2)
    certificate = forged(tv.valuation_sparse_matmul(a, b, domain=DOMAIN)[1])
    with pytest.raises(tv.RefutedError, match=phrase):
        certificate.verify(a, b)
    monkeypatch.setattr(strata, "propose", lambda *args, **options: certificate)
    with pytest.raises(tv.RefutedError, match=phrase):
        tv.valuation_sparse_matmul(a, b, domain=DOMAIN)


def test_a_certificate_does_not_serve_other_inputs(monkeypatch):
    a, b = tiled(17, 30, 1), tiled(30, 21, 2)
    other = tv.valuation_sparse_matmul(a, b, domain=tv.Zp(3, DIGITS - 1))[1]
    with monkeypatch.context() as patch, pytest.raises(tv.RefutedError, match="another domain"):
        patch.setattr(strata, "propose", lambda *args: other)
        tv.valuation_sparse_matmul(a, b, domain=DOMAIN)
    with pytest.raises(tv.RefutedError, match="lower valuation"):
        tv.valuation_sparse_matmul(a, b, domain=DOMAIN)[1].verify(a + 1, b)
