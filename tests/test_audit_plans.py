"""The gate relies on a saved plan's ledger and sources, even when its manifest was redone."""

import pytest
import tamper_plans as edits
from support import traced

import tokitai_verify as tv
from tokitai_verify import admission
from tokitai_verify.compiling import proved, reopened
from tokitai_verify.errors import UnprovedError
from tokitai_verify.gate.ledgers import audit_plan
from tokitai_verify.plan import Options
from tokitai_verify.provers import discharge, solver
from tokitai_verify.provers.discharge import Effort

NEGATE = traced(lambda a: -a, a="N")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    for name in ("ours", "theirs"):
        edits.write_keys(folder / name)
    plan = proved(NEGATE, Options())
    plan.save(folder / "plain.tkplan")
    plan.save(folder / "signed.tkplan", sign=folder / "ours.key")
    proved(traced(lambda a: abs(a), a="N"), Options()).save(folder / "other.tkplan")
    return folder


def audited(path, *trust):
    return audit_plan("plans", path, trust=trust, effort=Effort())


def edited(folder, *changes):
    return audited(edits.reseal(folder / "plain.tkplan", folder / "edited.tkplan", *changes))


def test_a_whole_plan_passes(folder):
    for found in (audited(folder / "plain.tkplan"), edited(folder)):
        assert (found.outcome, found.cause) == ("passed", "")
        assert {"proved bounds", "ledger"} <= set(found.shows) and "signed" not in found.shows


COPIES = {
    "dropped": (edits.drop_entry("bounds"), "lacks an entry for 1 of"),
    "doubled": (
        edits.of_ledger(lambda ledger: ledger["entries"].append(ledger["entries"][0])),
        "is no obligation of the plan",
    ),
    "swapped": (edits.exchange("bounds", "layout"), "has entries swapped"),
    "keys swapped": (edits.exchange("bounds", "result", "key"), "key of another statement"),
    "key of a theorem": (edits.change_entry("layout", key="0"), "key of another statement"),
    "reworded": (edits.change_entry("bounds", claim="all is well"), "foreign entries"),
    "level": (edits.change_entry("bounds", level="tested"), "says tested by z3"),
    "prover": (edits.change_entry("bounds", prover="Lean 4.33.0"), "says proved by Lean"),
    "claim": (edits.of_ledger(lambda ledger: ledger.update(claim="exact")), "misstates"),
    "trusted": (edits.of_ledger(lambda ledger: ledger["trusted"].pop()), "misstates"),
    "source": (edits.replacing("kernels.c", b" < ", b" <= "), "kernels.c is not the source"),
    "source removed": (lambda members: members.pop("kernels.c"), "kernels.c is not the source"),
}


@pytest.mark.parametrize(("edit", "phrase"), COPIES.values(), ids=list(COPIES))
def test_an_edited_copy_fails_and_naming_another_release_earns_no_pass(edit, phrase, folder):
    for disguise, outcome in (((), "failed"), ((edits.as_another_release,), "unknown")):
        found = edited(folder, edit, *disguise)
        assert (found.outcome, found.shows) == (outcome, ()) and phrase in found.cause


def test_the_evidence_of_another_program_fails(folder):
    other = folder / "other.tkplan"
    for edit, phrase in (
        (edits.ledger_from(other, renamed=False), "that of another program"),
        (edits.ledger_from(other, renamed=True), "ledger.json has"),
        (edits.entry_from(other, "result"), "ledger.json has"),
        (edits.change_entry("bounds", key=None), "ledger.json is damaged"),
    ):
        found = edited(folder, edit)
        assert found.outcome == "failed" and phrase in found.cause


def test_a_key_that_is_named_must_have_signed(folder):
    ours, theirs, signed = folder / "ours.pub", folder / "theirs.pub", folder / "signed.tkplan"
    assert "signed" in audited(signed, theirs, ours).shows
    resealed = edits.reseal(signed, folder / "edited.tkplan", edits.as_another_release)
    for path, key, phrase in (
        (signed, theirs, "theirs.pub is another key"),
        (signed, folder / "none.pub", "cannot read the key none.pub"),
        (folder / "plain.tkplan", ours, "it is not signed"),
        (resealed, ours, "changed since it was signed"),
        (folder / "none.tkplan", ours, "cannot read it"),
    ):
        found = audited(path, key)
        assert found.outcome == "failed" and phrase in found.cause


def test_a_signature_does_not_stand_in_for_the_provers(folder, monkeypatch):
    def refuse(*_):
        raise UnprovedError("z3 gave up")

    monkeypatch.setattr(admission, "discharge", refuse)
    found = audited(folder / "signed.tkplan", folder / "ours.pub")
    assert (found.outcome, found.cause) == ("unknown", "z3 gave up")


def test_a_ledger_that_rests_on_a_signature_is_no_forgery(folder, tmp_path):
    reopened(folder / "signed.tkplan", Options(), trust=folder / "ours.pub").save(tmp_path / "p")
    found = audited(tmp_path / "p")
    assert (found.outcome, found.cause) == ("passed", "")


def test_another_z3_or_another_release_is_not_accused(folder, monkeypatch):
    def written_by(prover, code):
        derivation = proved(NEGATE, Options())._admitted.derivation

        def change(ledger):
            with monkeypatch.context() as patch:
                patch.setattr(discharge, "code_digest", code)
                for entry, obligation in zip(
                    ledger["entries"], derivation.obligations, strict=True
                ):
                    entry["prover"] = entry["prover"].replace(solver.name(), prover)
                    entry["key"] = discharge.key_of(obligation, entry["prover"])

        return edits.of_ledger(change)

    found = edited(folder, written_by("z3 4.8.0", discharge.code_digest))
    assert (found.outcome, found.cause) == ("passed", "")
    older = written_by("z3 4.8.0", lambda *_: "older")
    found = edited(folder, older, edits.as_another_release)
    assert found.outcome == "passed" and "keys of another release are not compared" in found.cause
    assert edited(folder, older).outcome == "failed"


def test_a_plan_for_the_reference_shows_nothing(tmp_path):
    tv.compile(NEGATE, target="reference").save(tmp_path / "p.tkplan")
    assert audited(tmp_path / "p.tkplan").outcome == "unknown"
