"""The gate's audit of a Lake project. Each run of Lean is dear, so one project has many faults."""

import re
import shutil

import pytest

from tokitai_verify.gate.library import audit_library
from tokitai_verify.provers import lean

LAKEFILE = 'name = "tiny"\n[[lean_lib]]\nname = "Tiny"\n'
HEAD = "prelude\nimport Init.Core\n"
WHOLE = """\
def base : Nat := 2
def double (n : Nat) : Nat := base * n
def first : Nat → Nat | 0 => 0 | n + 1 => n
def second : Nat → Bool | 0 => true | _ + 1 => false
structure Small (n : Nat) : Prop where
  below : n < 5
theorem kept (n : Nat) : second n = second n := rfl
theorem over_a_definition : double 0 = 0 := rfl
theorem over_a_structure (n : Nat) (h : Small n) : Small n := h
theorem weakened : first 1 = 0 := rfl
theorem skipped : 1 = 1 := rfl
theorem above : 1 = 1 := skipped
private theorem hidden : True := trivial
"""
CHANGES = {
    ":= 2": ":= 3",
    "n < 5": "n < 6",
    "def first : Nat → Nat | 0 => 0 | n + 1 => n": "def first (n : Nat) : Nat := n.pred",
    "kept (n : Nat) : second n = second n := rfl": "kept (k : Nat) : second k = second k :=  "
    "/- with another proof, and the matcher of `second` under another name -/ Eq.symm rfl",
    "weakened :": "weakened (_ : False) :",
    "skipped : 1 = 1 := rfl": "skipped : 1 = 1 := sorry",
}
UNIMPORTED = """\
axiom unused : 1 = 2
theorem compiled : 2 = 2 := by native_decide
example : False := sorry
"""
UNCHECKED = """\
import Lean.Elab.Command
open Lean
set_option debug.skipKernelTC true in
run_cmd Elab.Command.liftCoreM <| addDecl <| .thmDecl {
  name := `forged, levelParams := [], type := mkConst ``False, value := mkConst ``True.intro }
theorem absurd_ : 1 = 2 := forged.elim
"""


def audited(folder, files):
    for name, text in {"lakefile.toml": LAKEFILE, **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    found = audit_library("proofs", folder, ours=False)
    assert not (folder / ".lake").exists()
    return {each.name: each for each in found}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return audited(tmp_path_factory.mktemp("whole"), {"Tiny.lean": HEAD + WHOLE})


@pytest.fixture(scope="module")
def tampered(tmp_path_factory):
    text = WHOLE
    for old, new in CHANGES.items():
        assert old in text
        text = text.replace(old, new)
    files = {"Tiny.lean": HEAD + text, "Tiny/Aside.lean": HEAD + UNIMPORTED}
    return audited(tmp_path_factory.mktemp("tampered"), files)


def test_a_whole_project_passes(whole):
    assert {each.outcome for each in whole.values()} == {"passed"}
    assert {"lake build", "leanchecker", "axioms", "kept", "above"} <= set(whole)
    assert not any("hidden" in name for name in whole)


def test_a_digest_follows_the_statement_and_its_definitions_but_not_the_proof(whole, tampered):
    changed = {name for name in whole if whole[name].digest != tampered[name].digest}
    assert changed == {"over_a_definition", "over_a_structure", "weakened", "Small.below"}
    assert {tampered[name].outcome for name in changed} == {"passed"}


def test_a_sorry_is_named_in_all_that_rests_on_it(tampered):
    for name in ("skipped", "above"):
        assert tampered[name].outcome == "failed"
        assert tampered[name].cause == "sorry in skipped, Tiny.lean:13"


def test_a_file_that_nothing_imports_is_audited(tampered):
    assert tampered["compiled"].outcome == tampered["axioms"].outcome == "failed"
    assert re.fullmatch(r"axiom \S*native_decide\S*, Tiny/Aside.lean:4", tampered["compiled"].cause)
    assert "axiom unused, Tiny/Aside.lean:3" in tampered["axioms"].cause
    assert "sorry in an example, Tiny/Aside.lean:5" in tampered["axioms"].cause


@pytest.mark.parametrize(
    ("files", "outcome", "phrase"),
    [
        ({}, "failed", "has no Lean file"),
        (
            {"Tiny.lean": "prelude\n", "Stray.lean": ""},
            "failed",
            "Stray.lean belongs to no library",
        ),
        ({"Tiny.lean": "", "Old/Stray.lean": ""}, "failed", "Old belongs to no library"),
        ({"Tiny.lean": HEAD + "theorem t : 1 = 2 := rfl"}, "failed", "Tiny.lean:3:"),
        ({"Tiny.lean": "", "lean-toolchain": "leanprover/lean4:v4.9.0"}, "unknown", "v4.9.0"),
    ],
    ids=["empty", "stray file", "stray folder", "false", "another Lean"],
)
def test_a_project_that_cannot_be_built_shows_no_theorem(files, outcome, phrase, tmp_path):
    (found,) = audited(tmp_path, files).values()
    assert found.outcome == outcome and phrase in found.cause and str(tmp_path) not in found.cause


def test_a_release_record_must_be_just_what_a_replay_would_write(tmp_path):
    def fault(name, file, old, new):
        library = shutil.copytree(lean.LIBRARY, tmp_path / name)
        (library / file).write_text((library / file).read_text().replace(old, new, 1))
        return lean.record_fault(library)

    assert lean.record_fault(lean.LIBRARY) is None
    assert fault("a", "Tokitai/Sums.lean", "\n", "\n\n").endswith("stale in its library")
    more = '"statements": {"0": "never_proved",'
    assert fault("b", "replay.json", '"statements": {', more).endswith("stale in its statements")
    assert "damaged" in fault("c", "replay.json", "{", "[")


@pytest.mark.thorough
def test_a_file_that_switches_the_kernel_off_is_found(tmp_path):
    found = audited(tmp_path, {"Tiny.lean": UNCHECKED})
    assert found["leanchecker"].outcome == "failed" and "forged" in found["leanchecker"].cause
    assert found["absurd_"].outcome == "unknown"
