"""The goals that rules leave to Lean, and the binding of users' proofs."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import tokitai_verify as tv
from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import App, Const, all_of, equal
from tokitai_verify.algebra.types import ARITY, MACHINE, TESTS, TRUTH, to_bits
from tokitai_verify.cli import main as cli
from tokitai_verify.provers import lean_goals, lean_install
from tokitai_verify.reference.operators import computed
from tokitai_verify.rulebook.instances import instances_of
from tokitai_verify.rulebook.lean_text import Speller, Unspellable, of_claim

RULE = """
import tokitai_verify as tv

@tv.rule(holds="reals")
def squares(x: tv.Tensor["N"]):
    return (x * x).sum() >= 0, True
"""
PROOF = ROOT / "obligations/rules/reduce.a_sum_of_squares_is_not_negative.lean"


def test_an_open_goal_is_left_in_a_file_and_a_proof_there_is_bound(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("r.py").write_text(RULE)
    command, file = ["rule", "r.py", "--domains", "reals"], Path("r.squares.lean")
    assert cli.main(command) == 3
    assert "the open goals are now in r.squares.lean" in capsys.readouterr().out
    tactics = PROOF.read_text().partition("clear small\n")[2]
    filled = file.read_text().replace("  sorry\n", f"  rintro -\n{tactics}")
    file.write_text("theorem mine : 1 = 2 := rfl")
    assert cli.main(command) == 3
    assert "r.squares.lean: Lean rejects line 1" in capsys.readouterr().out
    assert file.read_text() == "theorem mine : 1 = 2 := rfl"
    file.write_text(filled)
    assert cli.main(command) == 0
    assert "proved in the reals, by the user's proof" in capsys.readouterr().out


def each_operator(type):
    """That Lean's spelling gives what the reference does, at the edges."""
    dtype = domain_named(type).dtype
    numbers = [0, 1] if type == TRUTH else np.array([0, 3, -1, -128]).astype(dtype)
    for op in sorted(MACHINE[type].operators - {"where", "choose", "above", "power", "fma"}):
        result = TRUTH if op in TESTS else type
        for args in product(numbers, repeat=ARITY.get(op, 2)):
            with np.errstate(all="ignore"):
                value = computed(op, [np.array([n], dtype) for n in args], MACHINE[result].dtype)
            constants = tuple(Const(to_bits(n, type), type) for n in args)
            yield op, equal(App(op, constants, result), Const(to_bits(value[0], result), result))


FORGED = """
theorem honest : ∀ n : Nat, n + 0 = n := fun _ => rfl
theorem admitted : ∀ n : Nat, n + 1 = n := sorry
theorem weaker : ∀ n : Nat, False → n + 2 = n := fun _ h => h.elim
axiom trust : ∀ n : Nat, n + 3 = n
theorem assumed : ∀ n : Nat, n + 3 = n := trust
theorem native : 4 + 4 = 8 := by native_decide
namespace Mine
def Nat.pred (n : Nat) := n
theorem shadowed : ∀ n, Nat.pred n = n := fun _ => rfl
end Mine
instance (priority := high) : HMul Nat Nat Nat := ⟨fun a _ => a⟩
theorem instanced : ∀ n : Nat, n * 5 = n := fun _ => rfl
macro_rules | `($_ < $_) => `(True)
theorem renotated : ∀ _n : Nat, _n < _n := fun _ => trivial
"""
ABSENT = "no theorem in it states the goal"
FAULTS = {
    "∀ n : Nat, n + 0 = n": None,
    "∀ n : Nat, n + 1 = n": "its proof relies on sorryAx",
    "∀ n : Nat, n + 2 = n": ABSENT,
    "∀ n : Nat, n + 3 = n": "its proof relies on trust",
    "∀ n : Nat, Nat.pred n = n": ABSENT,
    "∀ n : Nat, n * 5 = n": ABSENT,
    "∀ n : Nat, n < n": ABSENT,
}


def test_only_a_proof_of_the_statement_is_bound():
    faults = lean_goals.by_file([*FAULTS, native := "4 + 4 = 8"], FORGED.encode())
    assert faults.pop(native).startswith("its proof relies on") and faults == FAULTS


def test_a_file_that_switches_the_kernel_off_is_refused():
    source = b"""import Lean.AddDecl
open Lean in
set_option debug.skipKernelTC true in
#eval show CoreM Unit from addDecl (.thmDecl
  { name := `forged, levelParams := [], type := mkConst ``False, value := mkConst ``True.intro })
"""
    assert "kernel rejects" in lean_goals.by_file(["False"], source)["False"]


def stated(function, domain):
    return of_claim(instances_of(tv.rule(function), domain)[0].goals[-1].claim)


def test_tactics_prove_the_true_statements_alone(monkeypatch):
    Vector = tv.Tensor["N"]

    def magnitudes(x: Vector):
        return abs(x).sum() >= 0, True

    def any_sum(x: Vector):
        return x.sum() >= 0, True

    true = [
        stated(lambda x, y: ((x + y) * (x - y), x * x - y * y), "ring"),
        stated(lambda x, y: (x * y / y, x), "reals"),
        stated(magnitudes, "reals"),
    ]
    false = [
        stated(lambda x, y: ((x + y) * (x + y), x * x + y * y), "ring"),
        stated(lambda x: (x * 0, 0 / x), "reals"),  # true if x / 0 is 0
        stated(any_sum, "reals"),
    ]
    for type in ("i8", "u8", TRUTH):
        by_operator = {}
        for op, fact in each_operator(type):
            by_operator.setdefault(op, []).append(fact)
        true += (Speller(False).closed((), (), all_of(facts)) for facts in by_operator.values())
    faults = lean_goals.by_tactics([*true, *false])
    assert [text for text, fault in faults.items() if fault] == false


def test_floats_have_no_statement():
    with pytest.raises(Unspellable):
        stated(lambda x, y: (x + y, y + x), "f32")


def test_without_lean_the_other_verdicts_stand(monkeypatch):
    monkeypatch.setenv("TOKITAI_NO_INSTALL", "1")
    monkeypatch.setattr(lean_install, "find", lambda: None)
    verdict = tv.check_rule(tv.rule(lambda x: (x * 75 + x, x * 76)), domains="i32 ring")
    assert verdict.domains["i32"].verdict == "proved"
    assert verdict.verdict == "unknown" and "is not installed" in str(verdict)
