"""Each domain's declared laws, through the public functions; and how domains are named."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokitai_verify as tv
from tokitai_verify.algebra.arrays import in_domain
from tokitai_verify.algebra.exact import PadicDomain, domain_named
from tokitai_verify.algebra.expr import Var
from tokitai_verify.algebra.laws import LAWS, ORDER_LAWS, TWIN_LAWS
from tokitai_verify.algebra.primes import is_prime

DOMAINS = [
    *(tv.GF(2), tv.Zmod(6), tv.GF(2**61 - 1), tv.Zmod(10**30), tv.GF(256), tv.GF(27), tv.ZZ, tv.QQ),
    *(tv.boolean, tv.min_plus, tv.max_plus, tv.Zp(5, 8), tv.Qp(3, 6)),
]
CASES = [
    (domain, law)
    for domain in DOMAINS
    for contract in domain.contracts
    for law in sorted(contract.laws - TWIN_LAWS - ORDER_LAWS)
]


def elements(domain):
    if domain.dtype.kind == "f":
        return st.floats(allow_nan=False, min_value=-1e300, max_value=1e300)
    whole = st.integers(-(2**70), 2**70)
    return (
        st.builds(Fraction, whole, st.integers(1, 99)) if domain in (tv.QQ, tv.Qp(3, 6)) else whole
    )


@pytest.mark.parametrize(("domain", "law"), CASES, ids=str)
@settings(max_examples=12)
@given(data=st.data())
def test_declared_law(domain, law, data):
    """Every operator is made of matrix products, so the kernels themselves are what is tested."""
    values = {name: data.draw(elements(domain)) for name in "xyz"}
    zero, one = getattr(domain, "zero", 0), getattr(domain, "one", 1)

    def dot(left, right):
        found = tv.matmul(np.array(left, object), np.array(right, object), domain=domain)
        return found.item() if isinstance(found, np.generic) else found

    operators = {
        "zero": lambda: zero,
        "one": lambda: one,
        "add": lambda a, b: dot([a, b], [one, one]),
        "sub": lambda a, b: dot([a, b], [1, -1]),
        "neg": lambda a: dot([a], [-1]),
        "mul": lambda a, b: dot([a], [b]),
        "fma": lambda a, b, c: dot([c, a], [one, b]),
    }

    def value(node):
        return (
            values[node.name]
            if isinstance(node, Var)
            else operators[node.op](*map(value, node.args))
        )

    left, right = value(LAWS[law].left), value(LAWS[law].right)
    if isinstance(domain, PadicDomain):
        difference = tv.Padic(left, domain=domain) - tv.Padic(right, domain=domain)
        assert difference.valuation() == difference.precision()
    else:
        assert in_domain(left, domain, "left") == in_domain(right, domain, "right")


@pytest.mark.parametrize("domain", [*DOMAINS, tv.f32, tv.Zmod(2**20000)], ids=lambda d: str(d)[:20])
def test_a_domain_is_found_by_its_name(domain):
    assert domain_named(str(domain)) == domain


def test_names_as_people_write_them():
    assert domain_named("GF(2^64 - 2**32 + 1)") == tv.GF(2**64 - 2**32 + 1)
    assert domain_named("GF(2^8, modulus=0x11B)") == tv.GF(256, modulus=[1, 0, 0, 0, 1, 1, 0, 1, 1])


@pytest.mark.parametrize(
    "domain", [tv.GF(256), tv.boolean, tv.min_plus, tv.Zmod(2**64 - 1)], ids=str
)
def test_the_research_mode_tests_laws_and_a_corpus(domain):
    plan = tv.compile(tv.program(lambda a: (a * a + a).sum(0), a=domain["M", "N"]), mode="research")
    assert plan.ledger.runs[-1]["research"]["laws"] >= 6


def test_primality():
    assert [n for n in range(60) if is_prime(n)] == [
        n for n in range(2, 60) if all(n % d for d in range(2, n))
    ]
    pseudoprimes = (561, 3215031751, 318665857834031151167461, 3317044064679887385961981)
    assert not any(map(is_prime, pseudoprimes)) and is_prime(2**521 - 1)


def test_integers_outside_an_extension_are_polynomials():
    assert in_domain([256, -3], tv.GF(256), "a").tolist() == [0x1D, 3]
    assert in_domain(np.array([-1, -3]), tv.GF(9), "a").tolist() == [2, 6]


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: tv.GF(6), "not prime"),
        (lambda: tv.GF(7.0), "must be an integer"),
        (lambda: tv.GF(7, modulus=3), "takes no modulus"),
        (lambda: tv.GF(4, modulus=5), "reducible"),
        (lambda: tv.GF(4, modulus=11), "of degree 2"),
        (lambda: tv.GF(2**200), "give a modulus"),
        (lambda: tv.Zmod(0), "at least 1"),
        (lambda: tv.Zmod(2**70000), "at most 65536 bits"),
        (lambda: tv.Zp(4, 3), "not prime"),
        (lambda: tv.Qp(5, 10**9), "past the limit"),
        (lambda: tv.ZZ["N"], "a program cannot hold ZZ"),
        (lambda: domain_named("GF(9^99999)"), "past the limit"),
        (lambda: domain_named("GF(__import__)"), "there is no domain"),
        (lambda: domain_named("Zmod(5-)"), "there is no domain"),
        (lambda: tv.program(lambda a: -a, a=tv.min_plus[2]), "no subtraction"),
        (lambda: tv.matmul([2**60], [1], domain=tv.min_plus), r"up to 2\^52"),
        *(
            (lambda d=d: tv.matmul([1.0], [1], domain=d), "integers")
            for d in DOMAINS
            if d.dtype.kind != "f"
        ),
    ],
)
def test_refusals(call, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        call()
