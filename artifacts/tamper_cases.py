"""What is done to the project in each case, and what the gate must then say."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tamper_plans as plans

Change = Callable[[Path], object]


@dataclass(frozen=True)
class Case:
    name: str
    changed: str
    change: Change
    check: str
    """The one check that is run; if empty, all are."""
    expected: str = ""
    """Words that the cause must hold."""
    status: int = 1
    whole: bool = False
    """Whether it is done to all of `proofs/`, bound to the compiler's statements."""
    quick: bool = True


def replacing(file: str, *pairs: tuple[str, str]) -> Change:
    def change(folder: Path) -> None:
        text = (folder / file).read_text()
        for old, new in pairs:
            if old not in text:
                raise ValueError(f"{file} no longer holds {old!r}")
            text = text.replace(old, new)
        (folder / file).write_text(text)

    return change


def appending(file: str, text: str) -> Change:
    def change(folder: Path) -> None:
        with (folder / file).open("a") as opened:
            opened.write(text)

    return change


def resealing(edits: Callable[[Path], list[plans.Edit]], file: str = "plain.tkplan") -> Change:
    """The edits are given the path of another program's plan."""
    return lambda folder: plans.reseal(
        folder / file, folder / file, *edits(folder / "other.tkplan")
    )


def copying(source: str, file: str) -> Change:
    return lambda folder: shutil.copyfile(folder / source, folder / file)


_FLATTEN, _GLUING = "proofs/Tokitai/Flatten.lean", "proofs/Tokitai/Gluing.lean"
_PROOF = "  offset_lt Nat.one_pos inside"
_SORRY = replacing(_FLATTEN, (_PROOF, "  sorry"))
_WEAKENED = replacing(
    _GLUING, ("(differ : ¬ s u x = s v x)", "(differ : ¬ s u x = s v x) (_ : False)")
)
_REPROVED = replacing(_FLATTEN, (_PROOF, "  -- Another proof.\n  offset_lt (Nat.le_refl 1) inside"))
_IN_RANGE = "/-- An index that is in range on every axis"
_ALWAYS_LESS = "abbrev loose : LT Nat := ⟨fun _ _ => True⟩\nattribute [local instance] loose in\n"
_NOT_AS_CLAIMED = "its statement, or a definition under it, is not what was claimed"
_UNCHECKED = """\
import Lean.Elab.Command
open Lean
set_option debug.skipKernelTC true in
run_cmd Elab.Command.liftCoreM <| addDecl <| .thmDecl {
  name := `forged, levelParams := [], type := mkConst ``False, value := mkConst ``True.intro }
"""

CONTROLS = (
    Case("control: the small project", "Nothing", str, "", status=0),
    Case("control: the library", "Nothing", str, "", status=0, whole=True, quick=False),
    Case(
        "control: another proof",
        "A cited theorem gets another proof and a comment",
        _REPROVED,
        "lean",
        status=0,
    ),
)

OF_LEAN = (
    Case("sorry", "A proof becomes `sorry`", _SORRY, "lean", "sorry in Tokitai.flatten_lt"),
    Case(
        "added axiom",
        "An axiom that nothing uses, in a file that nothing imports",
        appending("proofs/Tokitai/Aside.lean", "prelude\nimport Init.Core\naxiom handy : 1 = 2\n"),
        "lean",
        "axiom handy, Tokitai/Aside.lean:3",
    ),
    Case(
        "native_decide",
        "A new theorem is proved by running compiled code",
        appending(_GLUING, "theorem decided : 2 + 2 = 4 := by native_decide\n"),
        "lean",
        "axiom decided._native.native_decide",
    ),
    Case(
        "kernel switched off",
        "A file declares `False`, with Lean's kernel switched off",
        appending("proofs/Tokitai/Aside.lean", _UNCHECKED),
        "lean",
        "leanchecker found a problem in Tokitai.Aside",
        quick=False,
    ),
    Case(
        "weakened theorem",
        "A cited theorem gets the hypothesis `False`",
        _WEAKENED,
        "lean",
        f"Tokitai.no_gluing: {_NOT_AS_CLAIMED}",
    ),
    Case(
        "changed definition",
        "`Owned` can no longer hold; the theorems that assume it keep their statements",
        replacing(
            _GLUING,
            ("∧ holds (owner p) p", "∧ holds (owner p) p ∧ False"),
            ("⟨first, owns⟩ :=", "⟨first, owns, _⟩ :="),
        ),
        "lean",
        f"Tokitai.glue_unique: {_NOT_AS_CLAIMED}",
    ),
    Case(
        "changed notation",
        "In a cited theorem, whose text is the same, `<` always holds",
        replacing(
            _FLATTEN,
            (_PROOF, "  trivial"),
            (_IN_RANGE, f"{_ALWAYS_LESS}{_IN_RANGE}"),
        ),
        "lean",
        f"Tokitai.flatten_lt: {_NOT_AS_CLAIMED}",
        quick=False,
    ),
    Case(
        "weakened theorem, in the library",
        "The same hypothesis, where the compiler's statement must bind too",
        _WEAKENED,
        "lean",
        "Tokitai.no_gluing: it does not bind to the compiler's statement",
        whole=True,
        quick=False,
    ),
    Case(
        "stale release record",
        "A proof is changed, and `replay.json` is not",
        _REPROVED,
        "lean",
        "the release record is stale in its library",
        whole=True,
        quick=False,
    ),
)

OF_KERNELS = (
    Case(
        "edited kernel, vendored",
        "A loop's `<` becomes `<=` in `kernels/f32_layer.c`",
        replacing("kernels/f32_layer.c", ("; row_ < ", "; row_ <= ")),
        "vendored",
        "kernels/f32_layer.c is edited or stale",
    ),
    Case(
        "edited kernel, a plan's source",
        "A `<` becomes `<=` in a plan's `kernels.c`",
        resealing(lambda _: [plans.replacing("kernels.c", b" < ", b" <= ")]),
        "plans",
        "kernels.c is not the source of the proved kernels",
    ),
    Case(
        "edited kernel, a plan's IR",
        "A negation becomes an absolute value in a plan's proposal",
        resealing(lambda _: [plans.replacing("proposal.json", b'"op":"neg"', b'"op":"abs"')]),
        "plans",
        "refuted",
        quick=False,
    ),
)

OF_LEDGERS = (
    Case(
        "dropped entry",
        "A plan's ledger loses an entry",
        resealing(lambda _: [plans.drop_entry("bounds")]),
        "plans",
        "ledger.json lacks an entry for 1 of",
    ),
    Case(
        "swapped entry",
        "Two entries exchange their keys",
        resealing(lambda _: [plans.exchange("bounds", "result", "key")]),
        "plans",
        "ledger.json has the key of another statement",
    ),
    Case(
        "another program's ledger",
        "A plan gets the ledger of another",
        resealing(lambda other: [plans.ledger_from(other, renamed=False)]),
        "plans",
        "its ledger is that of another program",
    ),
    Case(
        "another program's ledger, renamed",
        "The same, bearing this program's digest",
        resealing(lambda other: [plans.ledger_from(other, renamed=True)]),
        "plans",
        "ledger.json has foreign entries",
        quick=False,
    ),
    Case(
        "dropped entry, disguised",
        "An entry is dropped, and the plan names another release as its writer",
        resealing(lambda _: [plans.drop_entry("bounds"), plans.as_another_release]),
        "plans",
        "ledger.json lacks an entry for 1 of",
        status=3,
        quick=False,
    ),
    Case(
        "wrong key",
        "The plan is signed by another key",
        copying("theirs.tkplan", "signed.tkplan"),
        "signed",
        "ours.pub is another key",
    ),
    Case(
        "no signature",
        "The plan is not signed",
        copying("plain.tkplan", "signed.tkplan"),
        "signed",
        "it is not signed",
    ),
)

OF_CLAIMS = (
    Case(
        "stale benchmark",
        "The measured program is changed",
        replacing("programs.py", ("lambda x: -x", "lambda x: -x * x")),
        "measurements",
        "stale: the cpu source of programs.py:negated changed",
    ),
    Case(
        "edited result",
        "A digit is put before a measured number",
        replacing("speed.json", (": ", ": 9")),
        "measurements",
        "edited: speed.json is not what was measured",
    ),
    Case(
        "false rule",
        "`x - 0 = x` becomes `0 - x = x`",
        replacing("rules/add.py", ("return x - 0, x", "return 0 - x, x")),
        "rules",
        "refuted in the reals at x =",
    ),
    Case(
        "must-fail case proved",
        "A rule that must be refuted is made true",
        replacing("rules/false.py", ("(x - y) - z, x - (y - z)", "(x - y) - z, x + -y - z")),
        "false-rules",
        "it must fail, but is proved",
    ),
    Case(
        "claim without evidence",
        "A claim cites nothing",
        appending("claims.toml", '[claims.bare]\ntext = "It is right."\n'),
        "measurements",
        "the claim cites no evidence",
    ),
    Case(
        "speed without a measurement",
        "A claim of speed cites only a proof",
        appending("claims.toml", '[claims.bare]\ntext = "It is faster."\nchecks = ["rules"]\n'),
        "measurements",
        "it is a claim of speed, and cites none",
    ),
)

CASES = (*CONTROLS, *OF_LEAN, *OF_KERNELS, *OF_LEDGERS, *OF_CLAIMS)
