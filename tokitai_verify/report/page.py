"""What pages are made of, and the frame around them all."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata, resources

from markupsafe import Markup

from tokitai_verify.display.markup import rendered


@dataclass(frozen=True)
class Link:
    anchor: str
    """Anchors are numbered, so that no user's name is ever part of one."""
    text: str


Links = Mapping[str, Sequence[Link]]


@dataclass(frozen=True)
class Listing:
    title: str
    text: str


@dataclass(frozen=True)
class Evidence:
    """An obligation, and what came of it."""

    anchor: str
    kind: str
    claim: str
    span: str
    level: str
    prover: str = ""
    seconds: float = 0.0
    cached: bool = False
    listings: Sequence[Listing] = ()


@dataclass(frozen=True)
class Step:
    anchor: str
    title: str
    span: str = ""
    note: str = ""
    links: Links = field(default_factory=dict)
    own: Sequence[Evidence] = ()
    shared: Sequence[Evidence] = ()
    """Those with the very statement of an earlier step's, where they are given in full."""
    listings: Sequence[Listing] = ()
    flag: str = ""
    """What is amiss with it, in a word."""


@dataclass(frozen=True)
class Group:
    title: str
    steps: Sequence[Step]


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    about: str
    groups: Sequence[Group]
    """One with no title is not folded."""

    @property
    def steps(self) -> list[Step]:
        return [step for group in self.groups for step in group.steps]


@dataclass(frozen=True)
class Head:
    """What a page says first."""

    subject: str
    verdict: str
    claim: str
    bounds: Mapping[str, Sequence[str]]
    trusted: Sequence[str] = ()
    cause: str = ""


def _asset(name: str) -> tuple[Markup, str]:
    """Its text, and the digest by which the page's content policy admits that text alone."""
    text = resources.files(__package__).joinpath("templates", name).read_text("utf-8")
    return Markup(text), base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def page(template: str, head: Head, **values: object) -> str:
    assets = {"style": _asset("page.css"), "script": _asset("page.js")}
    version = metadata.version("tokitai-verify")
    return str(rendered(__package__, template, head=head, version=version, **assets, **values))
