"""What the producers hand over. None of it is believed until its obligations are discharged."""

from __future__ import annotations

from dataclasses import dataclass

from tokitai_verify.algebra.equations import Use
from tokitai_verify.algebra.expr import App, Const, Expr, Fold, Function, Read, Var
from tokitai_verify.algebra.opens import Atlas, Open
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.checker.lemmas import Cite, Lemma, Unfold
from tokitai_verify.graph.graph import Graph, Node, RuleUse
from tokitai_verify.graph.group import Fused, Member
from tokitai_verify.graph.ops import OPS
from tokitai_verify.kernel import ir
from tokitai_verify.stages.ir import Buffer, Scan, Stages

Proof = tuple[Lemma, ...]


@dataclass(frozen=True)
class Rewrite:
    """`target` is replaced by `result`, which is an old value or one of the new `nodes`."""

    rule: str
    target: str
    nodes: tuple[Node, ...]
    result: str
    unfolded: tuple[str, ...]
    """The nodes, old and new, whose definitions show the two to be equal."""
    uses: tuple[Use, ...] = ()
    lemmas: tuple[Lemma, ...] = ()
    """For a user's rule, in place of `uses`: a proof of this one use, which needs no rule."""
    on_cover: bool = False
    """Whether `checker.covers` proves it. If its target is a check, that is left out."""


@dataclass(frozen=True)
class Variant:
    """One way to compute a node. It is proved for all sizes: the hints affect speed alone."""

    kernel: ir.Kernel
    args: tuple[str, ...]
    sizes: tuple[Expr, ...]
    uses: tuple[Use, ...]
    when: Expr
    work: Expr
    """Roughly how many vector operations a call takes, which decides how many threads pay."""
    split: Split | None = None
    in_place: ir.Kernel | None = None
    """A kernel for the same stages whose output begins as the argument `overwritten`."""
    overwritten: int = 0


@dataclass(frozen=True)
class Temporary:
    """A tensor that an earlier kernel computes. `element` is what it holds at `i0, i1, ...`."""

    name: str
    domain: str
    shape: tuple[Expr, ...]
    element: Expr
    variant: Variant


@dataclass(frozen=True)
class Split:
    """A definition is rewritten as `element`, which reads temporaries, before it is lowered."""

    temporaries: tuple[Temporary, ...]
    element: Expr
    uses: tuple[Use, ...]


@dataclass(frozen=True)
class Launch:
    node: str
    variants: tuple[Variant, ...]


@dataclass(frozen=True)
class Proposal:
    isa: str
    rewrites: tuple[Rewrite, ...]
    launches: tuple[Launch, ...]
    screens: tuple[ir.Kernel, ...] = ()
    """For inputs that may lie on a GPU, the kernels of `screens.screen`."""
    parts: tuple[Part, ...] = ()
    proofs: tuple[Proof, ...] = ()
    """For each claim of `derivatives.stated`, in order. One that is empty leaves it unproved."""


@dataclass(frozen=True)
class Part:
    """A plan for `precision.product_in(domain, longest)`, which a driver calls."""

    domain: str
    longest: int
    proposal: Proposal


STORED_CLASSES = (
    *(Const, Var, App, Read, Fold, Function, Use, Size, Node, Graph, *OPS, Buffer, Scan, Stages),
    *(ir.Load, ir.Owner, ir.Holds, ir.Store, ir.Prefetch, ir.Let, ir.If, ir.Alloc, ir.For),
    *(ir.Loop, ir.Ensure, ir.Together, ir.Barrier, ir.Collective, ir.Axis, ir.Kernel),
    *(Member, Fused, Rewrite, Variant, Temporary, Split, Launch, Proposal, Lemma, Cite, Unfold),
    *(Open, Atlas, RuleUse, Part),
)
"""The names and fields of these classes are the format of saved plans."""
