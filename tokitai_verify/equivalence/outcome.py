"""What the search for a proof hands to the verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.ledger import Entry


@dataclass(frozen=True)
class Piece:
    """A value of each program, and what lies between them and the values already matched."""

    first: str
    second: str
    """The names of the two nodes. `first` is empty for a guard that only the second has."""
    reason: str = ""
    """Why it is open. It is empty if the piece is proved."""


@dataclass(frozen=True)
class Accepted:
    """A constant of the second program that was taken for an expression in the first's."""

    node: str
    exact: str
    ulps: float
    """The worst distance, in units of the last place of that expression's largest term."""


@dataclass(frozen=True)
class Lead:
    """Where the programs may differ. It means nothing until it is replayed."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    """By the names of the first program's size variables. Some may be left out."""
    elements: Mapping[tuple[str, tuple[int, ...]], Any] = field(default_factory=dict)
    """By an input's label and an index, a number."""
    places: tuple[int, ...] = ()
    """Where two constants differ: values worth giving to inputs that index a table."""


@dataclass(frozen=True)
class Outcome:
    entries: tuple[Entry, ...]
    """The evidence for the pieces that are proved, some of which may rest on open ones."""
    pieces: tuple[Piece, ...]
    proved: bool
    """Whether the checker found the outputs equal, with no piece open."""
    accepted: tuple[Accepted, ...] = ()
    leads: tuple[Lead, ...] = ()
    obligations: tuple[Obligation, ...] = ()
    """Those of the first entries. The checker saw to the others itself."""
    owners: tuple[tuple[int, str], ...] = ()
    """The side and the node that each entry is about."""
    values: Mapping[tuple[int, str], int] = field(default_factory=dict)
    """By side and node. Those with one number are equal, if the open pieces before them are."""
