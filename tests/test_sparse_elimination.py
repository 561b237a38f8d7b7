"""Sparse ranks, kernels and homology, and the certificates that are refused."""

import json
from dataclasses import replace
from fractions import Fraction
from itertools import combinations, pairwise

import flint
import gudhi
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import integers

import tokitai_verify as tv
from tokitai_verify.cli.main import main
from tokitai_verify.eager import engine_for
from tokitai_verify.sparse import elimination, matrix, solving
from tokitai_verify.sparse.certificate import Entries, Pivots
from tokitai_verify.sparse.homology import Homology

REFERENCE = engine_for("reference")
FIELDS = [tv.GF(2), tv.GF(3), tv.GF(2**64 - 59), tv.GF(2**89 - 1), tv.GF(9), tv.GF(256), tv.QQ]


@pytest.fixture(autouse=True)
def no_kernels(monkeypatch):
    monkeypatch.setattr(matrix, "engine_for", lambda: REFERENCE)


@pytest.fixture(params=["sparse", "with a dense rest"])
def either_end(request, monkeypatch):
    if request.param != "sparse":
        monkeypatch.setattr(elimination, "_DENSE", (1, 10**6, 10**6))


def deficient(field, seed, rows=14, inner=9, columns=17):
    random = np.random.default_rng(seed)
    a, b = (
        tv.Matrix(integers(field.size or 9, *s, seed=seed) * (random.random(s) < 0.3), domain=field)
        for s in ((rows, inner), (inner, columns))
    )
    return (a @ b).as_("sparse") * (Fraction(-2, 3) if field == tv.QQ else 1)


@pytest.mark.parametrize("field", FIELDS, ids=str)
def test_ranks_and_kernels_are_the_dense_ones(field, either_end):
    for a in (deficient(field, 0), deficient(field, 1).T, deficient(field, 2, columns=0)):
        rank, basis = (f(a, target="reference") for f in (tv.rank, tv.null_space))
        assert rank == tv.rank(a.to_dense(), domain=field, target="reference")
        assert basis.shape == (a.shape[1], a.shape[1] - rank) and not (a @ basis).to_dense().any()
        assert tv.rank(basis.to_dense(), domain=field, target="reference") == basis.shape[1]


def test_a_matrix_that_fills_in_through_the_kernels():
    a = scipy.sparse.random_array((300, 320), density=0.015, rng=0)
    a = a.astype(bool).astype(int)
    rank, basis = (f(a, domain=tv.GF(3)) for f in (tv.rank, tv.null_space))
    assert rank == flint.nmod_mat(a.toarray().tolist(), 3).rank() == 320 - basis.shape[1]
    assert scipy.sparse.issparse(basis) and not ((a @ basis).data % 3).any()


def test_rationals_outlast_an_unlucky_prime_and_have_any_size():
    p, big = 2**31 - 1, Fraction(10**40 + 1, 3**50)
    for row in ([p, 2 * p], [Fraction(1, p), 3], [big, 7]):
        a = tv.Matrix([row, [0, 0], row], domain=tv.QQ)
        basis = tv.null_space(a, target="reference").to_dense()[:, 0]
        assert basis[0] / basis[1] == -Fraction(row[1]) / row[0]
    assert tv.rank(tv.Matrix([[1, 1], [1, 1 + p]], domain=tv.ZZ), target="reference") == 2


def test_other_functions_take_sparse_matrices():
    a, options = scipy.sparse.csr_array([[2, 0], [1, 3]]), {"target": "reference"}
    assert tv.rank(a, domain=tv.ZZ, **options) == 2 and tv.det(a, domain=tv.ZZ, **options) == 6
    assert tv.solve(tv.Matrix(a, domain=tv.GF(7)), [2, 4], **options).tolist() == [1, 1]
    assert tv.null_space(a[:1], domain=tv.QQ, **options) == tv.Matrix([[0], [1]], domain=tv.QQ)
    for domain, complaint in ((None, "exact ring"), (tv.Zmod(6), "a field"), (tv.Zp(2, 2), "Zp")):
        with pytest.raises(tv.InputError, match=complaint):
            tv.rank(a, domain=domain)


@pytest.mark.parametrize("field", [tv.GF(3), tv.GF(2**89 - 1)], ids=str)
def test_too_much_fill_is_refused(field, monkeypatch):
    a = tv.Matrix(np.random.default_rng(0).random((200, 200)) < 0.025, domain=field)
    monkeypatch.setattr(elimination, "MAX_FILL", len(a.entries()[0]))
    with pytest.raises(tv.InputError, match="fills in past the limit"):
        tv.rank(a, target="reference")


def test_a_large_file_stays_sparse(tmp_path, capsys):
    n, path = 10**8, tmp_path / "ring.mtx"
    at = np.arange(0, n, n // 1000)
    ring = scipy.sparse.coo_array(([1] * 2000, ([*at, *at], [*at, *np.roll(at, 1)])), (n, n))
    scipy.io.mmwrite(path, ring)
    assert main(["rank", str(path), "--domain", "GF(3)", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["result"] == "999"
    assert tv.Matrix(path, domain=tv.i64) == tv.Matrix(ring)
    assert main(["det", str(path), "--domain", "GF(3)"]) == 2


def random_complex(seed):
    tree, random = gudhi.SimplexTree(), np.random.default_rng(seed)
    for size, count in ((1, 5), (2, 12), (3, 70), (4, 6)):
        for _ in range(count):
            tree.insert(random.choice(12 + 4 * (size < 3), size, replace=False))
    return tree


def coboundaries(tree, field):
    cells = [[tuple(s) for s, _ in tree.get_simplices() if len(s) == n] for n in range(1, 5)]
    for size, (faces, cofaces) in enumerate(pairwise(cells), 1):
        columns = [faces.index(face) for each in cofaces for face in combinations(each, size)]
        rows, signs = np.divmod(np.arange(len(columns)), size + 1)
        shape = len(cofaces), len(faces)
        yield tv.Matrix.from_entries(rows, columns, (-1) ** signs, shape=shape, domain=field)


@pytest.mark.parametrize(("seed", "p"), [(0, 2), (1, 3), (2, 0)])
def test_homology_is_gudhis_and_its_bases_are_dual(seed, p, either_end):
    tree, field = random_complex(seed), tv.GF(p) if p else tv.QQ
    tree.compute_persistence(p or 251, persistence_dim_max=True)
    found = Homology(maps := [*coboundaries(tree, field)], REFERENCE)
    assert found.betti == tree.betti_numbers() and sum(found.betti) > 5
    for degree, count in enumerate(found.betti):
        cycles, cocycles = found.cycles(degree), found.cocycles(degree)
        assert cycles.T @ cocycles == tv.Matrix(np.identity(count, int), domain=field)
        assert degree == 3 or not (maps[degree] @ cocycles).to_dense().any()
        assert degree == 0 or not (cycles.T @ maps[degree - 1]).to_dense().any()


def test_maps_that_make_no_complex():
    a = tv.Matrix([[1, 1], [0, 1]], domain=tv.GF(3))
    with pytest.raises(tv.InputError, match=r"map 1 after map 0 is 1 at \[0, 0\]"):
        Homology([a, a], REFERENCE)
    with pytest.raises(tv.InputError, match="cannot follow"):
        Homology([a, tv.Matrix([[1]], domain=tv.GF(3))], REFERENCE)


def with_values(change):
    def edit(found):
        return replace(found, factors=found.factors._replace(values=change(found.factors.values)))

    return edit


def with_pivots(change):
    return lambda found: replace(found, pivots=Pivots(*map(change, found.pivots)))


def one_more(found):
    """A pivot in a row and a column that have none, which would raise the rank."""
    spare = (np.setdiff1d(np.arange(14), lines)[0] for lines in found.pivots)
    return replace(found, pivots=Pivots(*map(np.append, found.pivots, spare)))


def one_more_with_an_entry(found):
    found = one_more(found)
    entry = (found.pivots.rows[-1], found.pivots.columns[-1], np.uint8(1))
    return replace(found, factors=Entries(*map(np.append, found.factors, entry)))


def one_fewer_with_no_entries(found):
    """The last pivot and its column are left out, which would lower the rank."""
    kept = found.factors.columns != found.pivots.columns[-1]
    found = with_pivots(lambda lines: lines[:-1])(found)
    return replace(found, factors=Entries(*(x[kept] for x in found.factors)))


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (one_more, "a pivot is zero"),
        (one_more_with_an_entry, "do not multiply"),
        (one_fewer_with_no_entries, "do not multiply"),
        (with_pivots(lambda lines: lines[:-1]), "do not multiply|unfinished"),
        (with_pivots(lambda lines: lines[::-1]), "do not multiply"),
        (with_pivots(lambda lines: lines[[0, *range(len(lines))]]), "share a line"),
        (with_pivots(lambda lines: lines - 14), "outside the matrix"),
        (with_values(lambda values: values * 2 % 7), "do not multiply"),
        (with_values(lambda values: values + 7), "malformed"),
        (with_values(lambda values: values[1:]), "malformed"),
    ],
)
def test_a_wrong_certificate_is_refused(edit, complaint, monkeypatch):
    honest = elimination.eliminated
    monkeypatch.setattr(elimination, "eliminated", lambda *args: edit(honest(*args)))
    with pytest.raises(tv.RefutedError, match=complaint):
        tv.rank(deficient(tv.GF(7), 0), target="reference")


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda rest: None, "unfinished"),
        (lambda rest: replace(rest, rows=np.roll(rest.rows, 1)), "do not multiply"),
    ],
)
def test_a_wrong_rest_is_refused(edit, complaint, monkeypatch):
    def eliminated(*args, honest=elimination.eliminated):
        return replace(found := honest(*args), rest=edit(found.rest))

    monkeypatch.setattr(elimination, "_DENSE", (1, 10**6, 10**6))
    monkeypatch.setattr(elimination, "eliminated", eliminated)
    with pytest.raises(tv.RefutedError, match=complaint):
        tv.rank(deficient(tv.GF(7), 0), target="reference")


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda basis: Entries(*(x[1:] for x in basis)), "does not lie in the kernel"),
        (lambda basis: basis._replace(columns=basis.columns * 0), "echelon"),
        (lambda basis: basis._replace(values=basis.values * 0), "echelon"),
        (lambda basis: basis._replace(rows=basis.rows - 1 - basis.rows.min()), "malformed"),
    ],
)
def test_a_wrong_basis_is_refused(edit, complaint, monkeypatch):
    honest = solving.kernel
    monkeypatch.setattr(solving, "kernel", lambda *args: edit(honest(*args)))
    with pytest.raises(tv.RefutedError, match=complaint):
        tv.null_space(deficient(tv.GF(7), 0), target="reference")


@pytest.mark.thorough
def test_an_extension_of_a_prime_past_the_signed_words():
    p = 2**64 - 59
    field = tv.GF(p * p, modulus=[1, 0, p - 2])
    for rows, rank in (([[5, 2], [3, 1]], 2), ([[p - 1, 2], [p - 2, 4]], 1)):
        assert tv.rank(tv.Matrix(np.array(rows, object), domain=field)) == rank
