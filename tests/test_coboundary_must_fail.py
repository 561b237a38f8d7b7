"""The theorem that a coboundary squares to zero, and the rewrite that uses it."""

from dataclasses import replace

from tokitai_verify.algebra import cochains
from tokitai_verify.algebra.expr import Var, equal
from tokitai_verify.algebra.facts import FACES_AGREE
from tokitai_verify.checker.statements import of_fact, of_theorem
from tokitai_verify.provers import lean, lean_install


def test_lean_refuses_a_wrong_sign_a_wrong_face_and_maps_that_need_not_compose(monkeypatch):
    def stated_with(name, rule):
        with monkeypatch.context() as patch:
            patch.setattr(cochains, name, rule)
            return of_theorem(cochains._squared())

    right = [of_theorem(cochains.COBOUNDARY_SQUARED), of_fact(FACES_AGREE)]
    wrong = [
        stated_with("is_added", lambda face: equal(face, 0)),
        stated_with("two_ways", lambda i, j: ((j + 1, i), (j, i))),
        of_theorem(replace(cochains.COBOUNDARY_SQUARED, checked=())),
        of_fact(replace(FACES_AGREE, conditions=(Var("j") <= Var("i"),))),
    ]
    faults = lean.replay(lean_install.ensure(), lean.LIBRARY, [*wrong, *right])
    assert [faults[statement] for statement in right] == [None, None]
    for statement in wrong:
        assert "states something else: Type mismatch" in faults[statement]
