"""Theorems are bound by their statements, and their axioms are audited."""

import re
import shutil
from dataclasses import replace

import pytest
from support import MATMUL

import tokitai_verify as tv
from tokitai_verify.algebra.expr import App, Var, transform
from tokitai_verify.algebra.laws import LAWS, THEOREMS
from tokitai_verify.algebra.types import CARRIER
from tokitai_verify.checker import statements
from tokitai_verify.provers import lean, lean_install
from tokitai_verify.runtime import toolchain


def test_every_statement_is_proved_and_the_release_record_is_current():
    assert lean.release_record() == (lean.LIBRARY / "replay.json").read_text(), "run `make record`"


def test_statements_that_differ_from_the_theorems_are_refused():
    assoc, (in_bounds, *_), bound = (
        THEOREMS["matmul_assoc"],
        statements.of_flattening(),
        statements.of_dot_error(),
    )
    x, y = Var("x", CARRIER), Var("y", CARRIER)
    wrong = [
        statements.of_theorem(replace(assoc, laws=assoc.laws[1:])),
        statements.of_theorem(replace(THEOREMS["sum_in_lanes"], conditions=())),
        statements.of_theorem(
            replace(THEOREMS["matmul_add"], right=THEOREMS["matmul_transpose"].right)
        ),
        statements.of_modular_law(replace(LAWS["add_comm"], right=x - y)),
        replace(in_bounds, text=in_bounds.text.replace("a.1 < a.2", "a.1 ≤ a.2")),
        replace(bound, text=bound.text.replace("(2 : F)", "(0 : F)")),
        replace(bound, theorem="no_such_theorem"),
    ]
    faults = lean.replay(lean_install.ensure(), lean.LIBRARY, [*wrong, bound, in_bounds])
    assert [faults[right] for right in (bound, in_bounds)] == [None, None]
    for statement in wrong:
        assert "is missing, or states something else" in faults[statement]


def test_wrong_strides_and_wrong_bounds_on_matrix_instructions_are_refused():
    strides = [THEOREMS[f"{name}_in_strides"] for name in ("sum", "max", "dot")]
    bound, K, W = statements.of_matrix_error(), Var("K"), Var("W")

    def altered(equation, change):
        return statements.of_theorem(replace(equation, right=transform(equation.right, change)))

    def too_few_rounds(node):
        return K // W if node == (K + W) // W else node

    def unguarded(node):
        return node.args[1] if isinstance(node, App) and node.op == "select" else node

    def reworded(old, new):
        return replace(bound, text=bound.text.replace(old, new))

    right = [*map(statements.of_theorem, strides), bound]
    wrong = [
        *(altered(each, change) for each in strides for change in (too_few_rounds, unguarded)),
        statements.of_theorem(replace(strides[0], conditions=())),
        reworded("(((1 : F) + u) ^ n)", "(1 : F)"),
        reworded("(2 : F)", "(0 : F)"),
        reworded("(k_acc + (m k))", "(k_acc + (t k))"),
        reworded("c 0 = 0 → ", ""),
    ]
    faults = lean.replay(lean_install.ensure(), lean.LIBRARY, [*wrong, *right])
    assert [faults[statement] for statement in right] == [None] * len(right)
    for statement in wrong:
        assert "states something else: Type mismatch" in faults[statement]


def tampered(tmp_path, monkeypatch, head, proof):
    """A copy of the library in which a theorem that every plan needs has another proof."""
    library = shutil.copytree(
        lean.LIBRARY, tmp_path / "proofs", ignore=shutil.ignore_patterns(".lake")
    )
    file = library / "Tokitai/Flatten.lean"
    text, renamed = re.subn(r"\bflatten_lt\b", "former_flatten_lt", file.read_text())
    assert renamed
    claim = statements.of_flattening()[0].text
    extra = f"\n{head}\n{proof}\n"
    file.write_text(text + extra.replace("CLAIM", claim))
    monkeypatch.setattr(lean, "LIBRARY", library)


@pytest.mark.parametrize(
    ("head", "proof", "phrase"),
    [
        ("", "theorem Tokitai.flatten_lt : CLAIM := sorry", "relies on sorryAx"),
        (
            "axiom trust_me : False",
            "theorem Tokitai.flatten_lt : CLAIM := trust_me.elim",
            "relies on trust_me",
        ),
        ("", "theorem Tokitai.flatten_lt (h : CLAIM) : CLAIM := h", "states something else"),
    ],
    ids=["sorry", "axiom", "assumes its conclusion"],
)
def test_nothing_runs_on_a_tampered_library(head, proof, phrase, tmp_path, monkeypatch):
    tampered(tmp_path, monkeypatch, head, proof)
    monkeypatch.setattr(toolchain, "load", lambda *args: pytest.fail("it was built"))
    with pytest.raises(tv.UnprovedError, match=phrase):
        tv.compile(MATMUL)


def test_the_release_record_does_not_cover_a_tampered_library(tmp_path, monkeypatch):
    tampered(tmp_path, monkeypatch, "", "theorem Tokitai.flatten_lt : CLAIM := sorry")
    monkeypatch.setattr(lean_install, "find", lambda: None)
    monkeypatch.delenv("TOKITAI_REQUIRE_LEAN")
    with pytest.raises(tv.UnprovedError, match="release record does not cover"):
        tv.compile(MATMUL)
