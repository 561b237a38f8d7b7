"""Exact products against FLINT, galois and Python integers, on random and worst-case inputs."""

import tracemalloc
from fractions import Fraction

import flint
import galois
import numpy as np
import pytest
from support import assert_same_bits, draw, integers, rules, thorough, traced

import tokitai_verify as tv
from tokitai_verify.compiling import built, proved
from tokitai_verify.plan import Options
from tokitai_verify.producers import splits, variants
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.moduli import system_for
from tokitai_verify.producers.products import digits_of
from tokitai_verify.producers.remainders import DELAY
from tokitai_verify.reference import samples
from tokitai_verify.runtime import memory

GOLDILOCKS = 2**64 - 2**32 + 1
SHAPES = [(1, 1, 1), (3, 0, 2), (0, 5, 3), (7, 9, 17), (13, 67, 130), (6, 1024, 64), (400, 5, 3)]


def by_flint(a, b, n):
    if not a.size * b.size:
        return np.zeros((len(a), b.shape[1]), int).tolist()
    product = flint.fmpz_mat(a.tolist()) * flint.fmpz_mat(b.tolist())
    return [[int(x) % n if n else int(x) for x in row] for row in product.tolist()]


def in_words(domain, longest=2**40, function=lambda a, b: a @ b, a=("M", "K"), b=("K", "N")):
    a, b = ([tv.Size("K", max=longest) if axis == "K" else axis for axis in x] for x in (a, b))
    return built(
        proved(traced(function, domain, a=a, b=b), Options(policy=Policy(way="words"), threads=3))
    )


def extremes(n, shape):
    """With their product: random residues; then all n - 1, all near n/2, and those mixed."""
    (m, k, columns), dtype, random = shape, tv.Zmod(n).dtype, np.random.default_rng(0)
    a, b = (samples.ordinary(random, dtype, each, n) for each in ((m, k), (k, columns)))
    yield a, b, by_flint(a, b, n)
    below, above = n // 2, min(n // 2 + 1, n - 1)
    for x, y in ((n - 1, n - 1), (below, below), (above, above), (below, above), (n - 1, above)):
        yield (
            np.full((m, k), x, dtype),
            np.full((k, columns), y, dtype),
            [[k * x * y % n] * columns] * m,
        )


def assert_products(plan, n, shapes):
    for a, b, product in (case for shape in shapes for case in extremes(n, shape)):
        got = plan.run({"a": a, "b": b})["output"]
        assert (got.dtype, got.tolist()) == (a.dtype, product)


@pytest.mark.parametrize("n", [2, 251, 256, 257, 65521, 65536])
def test_bytes_and_limbs_past_the_accumulators_limit(n):
    plan = in_words(tv.Zmod(n))
    assert_products(plan, n, [*SHAPES, (2, 8 * DELAY + 5, 3), (390, 2100, 2)])


@pytest.mark.parametrize(
    "n", [pytest.param(2**31 - 1, marks=pytest.mark.optimised), 2**32, thorough(5**20), GOLDILOCKS]
)
def test_residue_systems_up_to_their_longest_sum(n):
    plan = in_words(tv.Zmod(n), 1024)
    assert_products(plan, n, SHAPES)
    assert "dot_in_residues" in plan.ledger.rewrites[0].theorems
    with pytest.raises(tv.InputError, match="K is 1025"):
        plan(*next(extremes(n, (1, 1025, 1)))[:2])


def test_words_without_vnni(each_isa):
    assert_products(in_words(tv.Zmod(2**17 - 1), 2**17), 2**17 - 1, [*SHAPES, (1, 70001, 2)])


@pytest.mark.parametrize("n", [2**31 - 1, 65521])
def test_strassen_winograd(n, monkeypatch):
    """The second nests one split in another: its seven products are taken in limbs."""
    if n < 2**16:

        def in_limbs(node, part, tiles):
            return splits.in_words(part, node.isa, digits_of(n, 0))

        monkeypatch.setattr(variants._Node, "packed", in_limbs)
    program = traced(lambda a, b: a @ b, tv.GF(n), a="MK", b="KN")
    plan = built(proved(program, Options(policy=Policy(way="strassen"))))
    assert_products(plan, n, [*SHAPES[:5], (129, 131, 190), (64, 128, 65)])
    assert "strassen_winograd" in plan.ledger.rewrites[0].theorems


def test_the_fewest_moduli():
    counts = [len(system_for(n, 1024).moduli) for n in (2**31 - 1, 5**20, 2**61 - 1, GOLDILOCKS)]
    assert counts == [9, 13, 17, 18]


@pytest.mark.parametrize("n", [97, 2**18])
def test_words_with_batches_transposes_and_an_epilogue(n):
    def function(a, b):
        return 3 - a.mT @ b.mT * 5

    plan = in_words(tv.Zmod(n), 100, function, ("B", 1, "K", "M"), (2, "N", "K"))
    x = draw(plan, {"B": 3, "M": 7, "K": 70, "N": 19})
    assert (
        plan.run(x)["output"].tolist()
        == (function(*(v.astype(object) for v in x.values())) % n).tolist()
    )
    assert rules(plan).count("fuse epilogue") == 1


@pytest.mark.parametrize("n", [2**31 + 1, 2**32, 2**61 - 1, 2**64 - 59])
def test_ring_operations_with_no_spare_bit(n):
    def function(a, b):
        return a + b, a - b, -a, a * b + a, a.sum(0), a.T @ a

    plan = tv.compile(traced(function, tv.Zmod(n), a=("M", 2), b=("M", 2)), mode="reference")
    edges = np.array([0, 1, n // 2, n // 2 + 1, n - 2, n - 1], object)
    a, b = (x.reshape(-1, 2) for x in np.meshgrid(edges, edges))
    for got, want in zip(plan.run({"a": a, "b": b}).values(), function(a, b), strict=True):
        assert got.tolist() == (want % n).tolist()


@pytest.mark.parametrize(
    ("n", "dtype"), [(1, "u1"), (251, "u1"), (2**64, "u8"), (2**64 + 13, "O"), (10**300, "O")]
)
def test_any_modulus_and_any_integers(n, dtype):
    a, b = integers(4 * n + 9, 20, 70) - 2 * n - 4, integers(2**63, 70, 30).astype(np.int64) - 2**62
    got = tv.matmul(a, b, domain=tv.Zmod(n))
    assert (got.dtype, got.tolist()) == (dtype, by_flint(a, b, n))
    assert (
        tv.matmul([a, a], np.stack([b[:, :2]] * 2), domain=tv.Zmod(n))[1].tolist()
        == got[:, :2].tolist()
    )
    assert tv.matmul(a[0], b[:, 0], domain=tv.Zmod(n)) == got[0, 0]
    assert tv.matmul(a[:, :0], b[:0], domain=tv.Zmod(n)).tolist() == [[0] * 30] * 20


@pytest.mark.parametrize("bits", [1, 6, 7, 8, 54, 55, 62, 63, 64, 500])
def test_unbounded_integers(bits):
    a = integers(2 ** (bits + 1), 9, 40) - 2**bits
    a[0], a[1] = -(2**bits), 2**bits
    got = tv.matmul(a, a.T, domain=tv.ZZ)
    assert got.tolist() == by_flint(a, a.T, 0) and {type(x) for x in got.flat} == {int}


def test_integer_sums_past_the_limit_of_int32():
    a = np.full((1, 2**17 + 3), -128)
    assert tv.matmul(a, a.T, domain=tv.ZZ).tolist() == [[2**14 * (2**17 + 3)]]


def test_rationals():
    a = np.vectorize(Fraction)(integers(99, 5, 6) - 50, integers(30, 5, 6, seed=1) + 1)
    assert tv.matmul(a, a.T, domain=tv.QQ).tolist() == (a @ a.T).tolist()


@pytest.mark.parametrize(
    ("q", "modulus"),
    [(4, None), (256, None), (256, 0x11B), (3**5, None), (2**16, None), thorough(101**3, None)],
)
def test_extension_fields_equal_galois(q, modulus):
    field, theirs = (
        tv.GF(q, modulus=modulus),
        galois.GF(q, irreducible_poly=modulus, compile="python-calculate"),
    )
    assert str(field) == f"GF({q}, modulus={int(theirs.irreducible_poly)})"
    a, b = integers(q, 5, 9).astype(int), integers(q, 9, 4, seed=1).astype(int)
    a[0] = b[:, 0] = q - 1
    got = tv.matmul(a, b, domain=field)
    assert (got.dtype, got.tolist()) == (
        np.min_scalar_type(q - 1),
        (theirs(a) @ theirs(b)).tolist(),
    )


def test_conway_polynomials_equal_the_published_ones():
    for p, degree in [(2, 6), (2, 12), (2, 64), (3, 8), (5, 6), (7, 4), (251, 2), (65521, 2)]:
        published = flint.fq_default_ctx(p, degree).modulus().coeffs()
        number = sum(int(c) * p**power for power, c in enumerate(published))
        assert str(tv.GF(p**degree)).endswith(f"={number})")


def test_the_byte_field_on_every_instruction_set(every_isa):
    plan = tv.compile(
        traced(lambda a, b: a @ b * 7 - 1, tv.GF(256), a="MK", b="KN"), mode="reference"
    )
    for shape in [*SHAPES, (1, 700, 70), (70, 700, 1), (7, 600, 300)]:
        plan.run(draw(plan, dict(zip("MKN", shape, strict=True))))
    theorems = {name for step in plan.ledger.rewrites for name in step.theorems}
    assert ("dot_in_twin" in theorems) == ("gfni" in every_isa.features)


def test_semirings():
    a, b = integers(50, 9, 70).astype(int) - 9, integers(50, 70, 11, seed=1).astype(int)
    sums = a[:, :, None] + b
    assert_same_bits(tv.matmul(a, b, domain=tv.min_plus), sums.min(1).astype(float))
    assert_same_bits(tv.matmul(a, b[:, 0], domain=tv.max_plus), sums.max(1)[:, 0].astype(float))
    assert tv.matmul([[np.inf, 1]], [[0, 5], [np.inf, 2]], domain=tv.min_plus).tolist() == [
        [np.inf, 3]
    ]
    assert tv.matmul(a[:1, :0], b[:0, :1], domain=tv.max_plus).tolist() == [[-np.inf]]
    assert_same_bits(tv.matmul(a > 35, b > 45), (a > 35) @ (b > 45))
    assert tv.matmul([[256, -1]], [[2, 0], [0, 0]], domain=tv.boolean).tolist() == [[1, 0]]


@pytest.mark.parametrize("shape", [*SHAPES, (2, 2**17 + 1, 3)])
def test_int8_into_int32(shape):
    random, (m, k, n) = np.random.default_rng(0), shape
    a, b = random.integers(-128, 128, (m, k), np.int8), random.integers(-128, 128, (k, n), np.int8)
    for x, y in ((a, b), (np.full_like(a, -128), np.full_like(b, -128)), (a | 127, b | 127)):
        assert_same_bits(tv.matmul(x, y, domain=tv.i32), x.astype(np.int32) @ y.astype(np.int32))
    assert_same_bits(tv.matmul(a, b), a @ b)


def test_cases_that_other_libraries_got_wrong():
    assert tv.matmul(np.ones((1, 256), int), np.ones((256, 1), int), domain=tv.GF(2)).tolist() == [
        [0]
    ]
    total = tv.compile(traced(lambda a: a + a, tv.Zmod(2**31 + 1), a=(1,))).run({"a": [0]})
    assert total["output"].tolist() == [0]
    view = np.array([1, 1, 9, 1])[::2, None]
    assert tv.matmul(view, [1], domain=tv.ZZ).tolist() == [1, 9]
    bytes_ = np.full((1, 2), -128, np.int8)
    assert tv.matmul(bytes_, bytes_.T, domain=tv.i32).tolist() == [[32768]]


@pytest.mark.parametrize("n", [251, 65521, 2**31 - 1])
def test_memory_is_within_four_times_the_operands(n):
    plan, a = in_words(tv.Zmod(n), 1024), np.ones((512, 512), tv.Zmod(n).dtype)
    memory.release()
    tracemalloc.start()
    plan.run({"a": a, "b": a})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert a.nbytes < peak <= 4 * 2 * a.nbytes
