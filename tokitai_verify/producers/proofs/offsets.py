"""Facts on row-major offsets, which z3 finds alone but seldom beside anything else."""

from collections.abc import Iterator
from contextlib import suppress

from tokitai_verify.algebra import shapes
from tokitai_verify.algebra.expr import (
    TRUE,
    ZERO,
    App,
    Expr,
    Var,
    all_of,
    equal,
    substitute,
    swapped,
    within,
)
from tokitai_verify.checker.lemmas import Cite, Lemma
from tokitai_verify.errors import InputError
from tokitai_verify.producers.proofs.indices import linear
from tokitai_verify.producers.proofs.session import Session
from tokitai_verify.producers.proofs.terms import outside

_NAMES = ("row", "width", "column", "other", "another")
_row, _width, _column, _other, _another = map(Var, _NAMES)
_offset, _fits = _row * _width + _column, within(_column, _width)
_digits = equal(_other // _width, _row) & equal(_other % _width, _column)
_DIGITS = (
    Lemma(_fits & _digits, _other, _offset),
    Lemma(_fits & equal(_other, _offset), _digits, TRUE),
)
_INSIDE = Lemma(_fits & within(_row, _other), within(_offset, _other * _width), TRUE)
_UNIQUE = Lemma(
    all_of([_fits, within(_another, _width), equal(_offset, _other * _width + _another)]),
    _row,
    _other,
)


def _cited(session: Session, lemma: Lemma, *values: Expr) -> list[Cite]:
    number = session.shown(lemma, needed=True)
    return [] if number is None else [Cite(number, tuple(zip(_NAMES, values, strict=False)), False)]


def _split(offset: Expr) -> tuple[Expr, Expr, Expr] | None:
    match offset:
        case App("add", (App("mul", (row, width)), column)):
            return row, width, column
    return None


class Solution:
    """A guess at the one counter at which each of some pairs of indices is equal."""

    def __init__(self, pairs: list[tuple[Expr, Expr]], k: Var) -> None:
        self.k = k
        self.known = {own: wanted for own, wanted in pairs if k.name in own.free}
        self.merges: list[tuple[Expr, Expr, Expr, Expr]] = []
        for own in (pending := [*self.known]):
            if own.head() == "div" and (rest := own.parts[0] % own.parts[1]) in self.known:
                (whole, width), row, column = own.parts, self.known[own], self.known[rest]
                self.known[whole] = row * width + column
                self.merges.append((row, width, column, whole))
                pending.append(whole)
        self.place: Expr | None = None
        for own, wanted in self.known.items():
            scale, rest = linear(own - wanted, k.name) or (0, ZERO)
            if scale:
                root = (ZERO - rest) // scale if scale > 0 else rest // -scale
                self.place = wanted if own == k else root

    @property
    def conditions(self) -> list[Expr]:
        """Without these, no counter has such digits."""
        return [within(column, width) for _, width, column, _ in self.merges]

    def at_place(self, root: Expr) -> Expr:
        assert self.place is not None
        digits = {own: each for own, each in self.known.items() if own.head() in ("div", "mod")}
        return substitute(swapped(root, digits if self.merges else {}), {self.k.name: self.place})

    def facts(self, session: Session, step: Expr) -> list[Cite]:
        """That no other counter has these digits, and what the step is at this one."""
        if not self.merges or self.place is None:
            return []
        cites = [c for way in _DIGITS for each in self.merges for c in _cited(session, way, *each)]
        when = all_of([equal(self.k, self.place), *self.conditions])
        same = session.cited(Lemma(when, step, self.at_place(step), tuple(cites)), rewrites=False)
        return [*cites, *filter(None, [same])]


def _inside(session: Session, offset: Expr, total: Expr) -> Iterator[Cite]:
    with suppress(InputError):
        if (parts := _split(offset)) and (rows := shapes.quotient(total, parts[1])) is not None:
            yield from _cited(session, _INSIDE, *parts, rows) if parts[1].free else ()
            yield from _inside(session, parts[0], rows)


def _unique(session: Session, first: Expr, second: Expr) -> Iterator[Cite]:
    if (own := _split(first)) and (other := _split(second)) and own[1] == other[1]:
        yield from _cited(session, _UNIQUE, *own, other[0], other[2]) if own[1].free else ()
        yield from _unique(session, own[0], other[0])


def offset_facts(session: Session, *roots: Expr) -> Iterator[Cite]:
    """That offsets lie in their arrays, and that equal ones have equal indices."""
    for node, _ in outside(*roots):
        match node:
            case App("lt", (offset, total)) | App("position", (App("cast", (offset,)), total)):
                yield from _inside(session, offset, total)
            case App("eq", (App("position", (App("cast", (first,)), _)) | first, second)):
                yield from _unique(session, first, second)
