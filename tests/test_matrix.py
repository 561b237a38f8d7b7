"""`tv.Matrix`: one meaning in every representation and domain, and SciPy in and out."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from support import integers

import tokitai_verify as tv
from tokitai_verify.eager import engine_for
from tokitai_verify.sparse import compressed, foreign, matrix

COVER = tv.Cover(4, [[2, 0], [1, 2], [3]])
FORMS = {
    "dense": {},
    "sparse": {},
    "blocked": {"block": (2, 4)},
    "cover": {"cover": COVER},
    "lazy": {},
}
DOMAINS = [tv.f32, tv.f16, tv.i8, tv.u64, tv.GF(7), tv.GF(256), tv.GF(9), tv.Zp(3, 4), tv.Zmod(1)]
DOMAINS += [tv.Zmod(2**64), tv.Zmod(10**30), tv.ZZ, tv.QQ, tv.boolean, tv.min_plus]


@pytest.fixture
def no_kernels(monkeypatch):
    monkeypatch.setattr(matrix, "engine_for", lambda: engine_for("reference"))


def draw(domain, *shape, seed=0, share=0.4):
    domain = matrix._domain_for(domain, None)
    random, found = np.random.default_rng(seed), compressed.filled(domain, *shape)
    values = integers(domain.size or (10**25 if found.dtype == object else 5), *shape, seed=seed)
    if found.dtype == object and not domain.size:
        values = values - 10**24 * 5
    if domain == tv.QQ:
        values = values / (integers(6, *shape) + Fraction(1))
    return np.where(random.random(shape) < share, values.astype(domain.dtype), found)


def times(a, b, domain):
    return tv.matmul(a, b, domain=domain, target="reference")


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
def test_every_representation_means_the_same(domain, no_kernels):
    a, x = draw(domain, 8, 12), draw(domain, 12, 3, seed=1, share=0.9)
    one = compressed.filled(matrix._domain_for(domain, None), 2, one=True)
    twice, gram = times(np.stack([a, a], -1), one, domain), times(a.T, a, domain)
    for name, options in FORMS.items():
        m = tv.Matrix(a, domain=domain).as_("sparse").as_(name, **options)
        assert (m.representation, m.shape, m.T.representation) == (name, (8, 12), name)
        assert m == tv.Matrix(a, domain=domain)
        for found, wanted in (
            (m.to_dense(), a),
            (m.T.to_dense(), a.T),
            (m @ x, times(a, x, domain)),
            (x[:, 0] @ m.T, times(a, x[:, 0], domain)),
            ((m + m).to_dense(), twice),
            ((m + m) @ x, times(twice, x, domain)),
            ((m.T @ m).to_dense(), gram),
            ((m.T @ m) @ x, times(gram, x, domain)),
        ):
            assert found.dtype == wanted.dtype and np.array_equal(found, wanted), name
        if domain.wide.subtracts:
            assert not len((m - m).entries()[0]) and m + m - m == m
        assert np.array_equal((m * x.item(0)).to_dense(), times(a[..., None], x[0, :1], domain))


@pytest.mark.parametrize("domain", [tv.f64, tv.GF(3), tv.min_plus], ids=str)
def test_the_kernels_agree_with_dense_products(domain, monkeypatch):
    monkeypatch.setattr(compressed, "_TERMS_AT_ONCE", 100)
    a, b = draw(domain, 40, 30, share=0.2), draw(domain, 30, 20, seed=1)
    left, right = (tv.Matrix(x, domain=domain).as_("sparse") for x in (a, b))
    assert np.array_equal((left @ right).to_dense(), times(a, b, domain))
    assert np.array_equal(tv.matmul(left, b[:, 0]), times(a, b[:, 0], domain))


def test_threads_share_out_the_rows():
    theirs = scipy.sparse.random_array((5000, 400), density=0.05, rng=0).tocsr()
    theirs.data, x = np.round(9 * theirs.data), np.arange(400.0)
    assert np.array_equal(tv.matmul(theirs, x, threads=3), theirs @ x)


def test_operands_broadcast_as_in_numpy(no_kernels):
    a, x = draw(tv.i32, 4, 6), draw(tv.i32, 2, 3, 6, 4, share=1)
    m = tv.Matrix(a).as_("sparse")
    assert np.array_equal(m @ x, a @ x) and np.array_equal(x @ m, x @ a)
    assert (m @ x[0, 0, :, :0]).shape == (4, 0) and (m @ ([1] * 6)).tolist() == a.sum(1).tolist()
    assert (a.T - m.T) == (0 * m).T and (m @ tv.Matrix(a.T)).representation == "dense"
    assert (tv.Matrix(a.T) @ m) == tv.Matrix(a.T @ a) != m


def test_lazy_matrices_are_not_formed(no_kernels):
    n = 10**5
    row = tv.Matrix.from_entries(np.zeros(n, int), np.arange(n), 1, shape=(1, n), domain=tv.i64)
    ones = row.T.as_("lazy") @ row
    assert ((ones + 2 * ones.T).T @ np.ones(n, int) == 3 * n).all()


def test_finite_elements_apply_unassembled(no_kernels):
    cover, stiffness = tv.Cover(4, [[0, 1], [2, 1], [2, 3]]), np.array([[1.0, -1], [-1, 1]])
    m = tv.Matrix.from_parts(cover, [stiffness, 2 * stiffness, stiffness])
    whole = [[1, -1, 0, 0], [-1, 3, -2, 0], [0, -2, 3, -1], [0, 0, -1, 1]]
    assert m.to_dense().tolist() == whole and (m @ [1.0, 0, 0, 2]).tolist() == [1, -1, -2, 2]
    assert {pair: x[0, 0] for pair, x in m.parts().items()} == {(0, 0): 1, (1, 1): 2, (2, 2): 1}
    assert [*m.as_("cover", cover=cover).parts()] == [(0, 0), (1, 1), (2, 2)]
    wide = tv.Matrix(draw(tv.f64, 8, 12, share=0.8)).as_("cover", cover=COVER)
    assert wide.parts()[0, 2].shape == (4, 3)
    assert tv.Matrix.from_parts(COVER, wide.parts()) == wide
    assert tv.Matrix.from_parts(COVER, wide.T.parts()) == wide.T


def messy(kind, dtype):
    """With repeated and unsorted indices, explicit zeros and empty rows."""
    indices, pointers = np.array([3, 0, 3, 2, 1, 1], dtype), np.array([0, 0, 4, 4, 6], dtype)
    found = kind((np.array([1.0, 2, 4, 0, 5, -5]), indices, pointers), (4, 4))
    found.indices, found.indptr = indices, pointers
    return found


@pytest.mark.parametrize("format", foreign.FORMATS)
def test_scipy_goes_in_and_out(format):
    for kind, dtype in ((scipy.sparse.csr_array, "i4"), (scipy.sparse.csc_matrix, "i8")):
        theirs = messy(kind, dtype).asformat(format)
        dense, stored, ours = theirs.toarray(), theirs.nnz, tv.Matrix(theirs)
        assert np.array_equal(ours.to_dense(), dense) and len(ours.entries()[0]) == 2
        back = ours.to_scipy(format)
        assert back.format == format and np.array_equal(back.toarray(), dense)
        assert np.array_equal(tv.matmul(theirs, np.arange(4)), dense @ np.arange(4))
        assert np.array_equal(tv.matmul(np.arange(4), theirs), np.arange(4) @ dense)
        assert np.array_equal(tv.matmul(theirs.T, theirs).toarray(), dense.T @ dense)
        assert theirs.T @ ours == ours.T @ theirs and theirs.nnz == stored


def test_blocks_stay_blocks_and_nothing_is_shared(no_kernels):
    theirs = scipy.sparse.bsr_array(dense := draw(tv.f32, 4, 6, share=1), blocksize=(2, 3))
    ours = tv.Matrix(theirs)
    assert (ours.T @ ours).to_scipy().blocksize == (3, 3)
    for array in (theirs.data, ours.to_scipy().data, ours.to_dense(), *ours.entries()):
        array[...] = 0
    assert np.array_equal(ours.to_dense(), dense)


def test_a_semiring_keeps_a_stored_zero(no_kernels):
    roads = scipy.sparse.coo_array(([0, 7, 3], ([0, 1, 1], [1, 2, 2])), (3, 3))
    step = tv.Matrix(roads, domain=tv.min_plus)
    assert [x.tolist() for x in (step @ step).entries()] == [[0], [2], [3]]


def test_places_past_32_bits():
    n = 2**27
    rows, columns = np.arange(1024)[::-1] + (n - 1024), np.arange(1024) << 17
    m = tv.Matrix.from_entries(rows, columns, np.arange(1.0, 1025), shape=(n, n))
    assert [x[0] for x in m.entries()] == [n - 1024, 1023 << 17, 1024] and m == m.T.T


def entries(rows=(0,), columns=(0,), values=1.0, shape=(2, 2), **options):
    return tv.Matrix.from_entries(rows, columns, values, shape=shape, **options)


def damaged(name, value):
    theirs = messy(scipy.sparse.csr_array, "i4")
    getattr(theirs, name)[2] = value
    return tv.Matrix(theirs)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: entries(rows=[2]), "row 2 is out of range"),
        (lambda: entries(columns=[-1]), "column -1 is out of range"),
        (lambda: entries(rows=[2**70]), "out of range"),
        (lambda: entries(rows=[0.5]), "vector of integers"),
        (lambda: entries(rows=[0, 1]), "2 rows, 1 columns"),
        (lambda: entries(values=np.ones((1, 2))), "a block's shape"),
        (lambda: entries(values=np.ones((1, 3, 1))), "do not divide"),
        (lambda: entries(shape=(2, 2**27 + 1)), r"2\^27"),
        (lambda: entries(shape=2), "two whole numbers"),
        (lambda: entries(domain=tv.GF(3)), "integers alone"),
        (lambda: entries(domain=tv.Qp(3, 2)), "cannot hold"),
        (lambda: entries(values=1j), "complex128"),
        (lambda: entries(shape=(2**27, 2**27)).to_dense(), "no memory"),
        (lambda: entries(values=1, domain=tv.QQ).to_scipy(), "no dtype for QQ"),
        (lambda: entries().to_scipy("csv"), "format must be"),
        (lambda: entries().as_("banded"), "one of dense"),
        (lambda: entries().as_("blocked"), "needs a block"),
        (lambda: entries().as_("blocked", block=0), "from 1"),
        (lambda: entries().as_("dense", block=2), "takes no block"),
        (lambda: entries().as_("cover", cover=COVER), "4 points cannot share"),
        (lambda: entries().as_("cover", cover=[[0, 1]]), "tv.Cover"),
        (lambda: entries().parts(), "has no parts"),
        (lambda: entries() @ np.ones(3), r"shapes \[2, 2\] and \[3\]"),
        (lambda: tv.program(lambda x: entries() @ x, x=tv.f64["N"]), r"\[2, 2\] and \[N\]"),
        (lambda: tv.program(lambda x: x @ entries().to_scipy(), x=tv.f64[2]), "use tv.Matrix"),
        (lambda: entries() @ np.ones(2, "f4"), "must hold float64"),
        (lambda: entries() + entries(shape=(2, 3)), "cannot add"),
        (lambda: entries() @ entries(values=1), "in i64, not in f64"),
        (lambda: entries() * entries(), "use @"),
        (lambda: -entries(domain=tv.min_plus), "no subtraction"),
        (lambda: tv.Matrix([1, 2]), "two whole numbers"),
        (lambda: tv.Matrix(scipy.sparse.coo_array([1, 2])), "two axes"),
        (lambda: damaged("indptr", 99), "pointer 3 is 4, and follows 99"),
        (lambda: damaged("indices", 99), "column 99"),
        (lambda: tv.Matrix.from_parts(COVER, [np.eye(2)]), "1 parts for 3 opens"),
        (lambda: tv.Matrix.from_parts(COVER, [np.eye(2)] * 3), r"has shape \[2, 2\], not \[1, 1\]"),
        (lambda: tv.Matrix.from_parts(COVER, {(0, 3): np.eye(2)}), "no pair"),
    ],
)
def test_bad_input(call, complaint):
    with pytest.raises(tv.InputError, match=complaint):
        call()
