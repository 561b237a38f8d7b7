"""Wrong exact lowerings. Each is refuted, with the values at which it fails."""

from dataclasses import replace

import pytest
from support import traced

import tokitai_verify as tv
from tokitai_verify.admission import admit
from tokitai_verify.algebra.exact import ByteField
from tokitai_verify.algebra.expr import ZERO, Const, Read
from tokitai_verify.algebra.laws import LAWS
from tokitai_verify.algebra.types import INTEGER
from tokitai_verify.checker.equality import law_obligation
from tokitai_verify.checker.proposal import Launch
from tokitai_verify.producers import products, remainders, splits, strassen
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.moduli import system_for
from tokitai_verify.producers.planner import plan
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.source.isa import VNNI

P = 2**31 - 1


def product(n):
    inner = tv.Size("K", max=1024)
    return traced(lambda a, b: a @ b, tv.Zmod(n), a=("M", inner), b=(inner, "N"))._model


def admitted(n, change=lambda variant: variant):
    proposal = plan((model := product(n)).graph, "exact", VNNI, Policy(way="words"))
    ((node, (variant,)),) = ((launch.node, launch.variants) for launch in proposal.launches)
    return admit(
        model, replace(proposal, launches=(Launch(node, (change(variant),)),)), "exact", Effort()
    )


def refuted(n, phrase, change=lambda variant: variant):
    with pytest.raises(tv.RefutedError, match=phrase) as caught:
        admitted(n, change)
    return str(caught.value)


def with_temporary(number, change):
    def changed(variant):
        temporaries = list(variant.split.temporaries)
        temporaries[number] = change(temporaries[number])
        return replace(variant, split=replace(variant.split, temporaries=tuple(temporaries)))

    return changed


@pytest.mark.parametrize("n", [251, 65521, P])
def test_the_right_lowerings_are_admitted(n):
    assert admitted(n).ledger.entries


def test_a_raised_delay(monkeypatch):
    monkeypatch.setattr(remainders, "DELAY", 2**14)
    assert "\n  at " in refuted(251, r"\[range\].* overflows")


def test_a_dropped_modulus(monkeypatch):
    honest = system_for(P, 1024)
    monkeypatch.setattr(
        products, "system_for", lambda *_: replace(honest, moduli=honest.moduli[:-1])
    )
    assert "K = " in refuted(P, "dot_in_residues applies")


def test_moduli_that_serve_only_a_shorter_sum(monkeypatch):
    monkeypatch.setattr(products, "system_for", lambda n, _: system_for(n, 4))
    assert "K = " in refuted(P, "dot_in_residues applies")


def test_a_dropped_limb(monkeypatch):
    honest = splits._Split.products

    def low_alone(*args):
        sums = honest(*args)
        return lambda index: [sums(index)[0], Const(0, "n16")]

    monkeypatch.setattr(splits._Split, "products", low_alone)
    assert "differs from the reference" in refuted(65521, "its parts make up")


def test_one_limb_for_a_modulus_that_needs_two(monkeypatch):
    monkeypatch.setattr(splits, "_in_limbs", splits._in_bytes)
    refuted(257, r"\[range\]|dot_in_bytes applies")


def test_a_quotient_that_is_too_rough(monkeypatch):
    honest = remainders._estimate
    monkeypatch.setattr(remainders, "_estimate", lambda x, moduli, bits=32: honest(x, moduli, 8))
    refuted(251, r"\[range\]")


def test_strassen_with_a_product_left_out(monkeypatch):
    monkeypatch.setattr(
        strassen, "WINOGRAD_RESULT", ((1, 0, 0, 0, 0, 0, 0), *strassen.WINOGRAD_RESULT[1:])
    )
    proposal = plan((model := product(P)).graph, "exact", VNNI, Policy(way="strassen"))
    with pytest.raises(tv.RefutedError, match="its parts make up"):
        admit(model, proposal, "exact", Effort())


def test_a_temporary_that_does_not_hold_its_formula():
    refuted(
        251,
        r"\[lowering\] the stages of packing",
        with_temporary(0, lambda t: replace(t, element=Const(0, INTEGER))),
    )


def test_a_temporary_of_another_shape():
    refuted(
        251,
        r"\[binding\]",
        with_temporary(0, lambda t: replace(t, shape=(t.shape[0], t.shape[1] - 1))),
    )


def test_a_temporary_that_hides_an_operand():
    refuted(251, "the name of another value", with_temporary(0, lambda t: replace(t, name="v1")))


def test_a_formula_that_reads_a_temporary_outside_its_shape():
    """There the formula need not be a residue, so this term may not be taken for zero."""

    def padded(variant):
        element = variant.split.element + Read(variant.args[0], (ZERO, Const(-1)), INTEGER) // 2**32
        return replace(variant, split=replace(variant.split, element=element))

    refuted(251, r"\[lowering\] the stages of gemm", padded)


@pytest.mark.parametrize(("law", "domain"), [("mul_one", tv.boolean), ("mul_one", tv.min_plus)])
def test_a_law_that_the_machines_operators_do_not_obey(law, domain):
    with pytest.raises(tv.RefutedError, match=rf"(?s)\[law\] {law} holds.*x = "):
        discharge([law_obligation(LAWS[law], domain, domain.contracts[0].model)], Effort())


def test_a_twin_that_is_not_isomorphic(monkeypatch):
    honest = ByteField.spelled

    def unmapped(field, node):
        return node.args[0] if node.op in ("to_twin", "from_twin") else honest(field, node)

    monkeypatch.setattr(ByteField, "spelled", unmapped)
    with pytest.raises(tv.RefutedError, match=r"(?s)twin_step.*x = 2, y = 128"):
        discharge([law_obligation(LAWS["twin_step"], tv.GF(256), "finite")], Effort())
