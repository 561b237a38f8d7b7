"""What the checker makes of a proposal: what would run, and what that rests on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.checker.block import degradations
from tokitai_verify.checker.constants import OfConstants
from tokitai_verify.checker.derivatives import Stated
from tokitai_verify.checker.lowering import Pass, passes
from tokitai_verify.checker.obligation import Obligation
from tokitai_verify.checker.proposal import Part, Rewrite, Variant
from tokitai_verify.graph.graph import Graph, Node
from tokitai_verify.kernel.ir import Kernel

Subject = Rewrite | Node | Kernel | Part | str


@dataclass(frozen=True)
class Step:
    """One use of a rule, as the ledger records it."""

    rule: str
    span: str
    theorems: tuple[str, ...]
    """The equations that it rests on. With none, the two sides unfold to the same expression."""
    conditions: tuple[str, ...]
    """The laws that those need, each of them discharged for the domain."""
    obligations: tuple[str, ...]


@dataclass(frozen=True)
class Derivation:
    """The rewritten graph, the kernels for its nodes, and the obligations of the whole."""

    graph: Graph
    variants: dict[str, tuple[Variant, ...]]
    steps: tuple[Step, ...]
    obligations: tuple[Obligation, ...]
    screens: tuple[Kernel, ...]
    parts: Mapping[str, tuple[Graph, "Derivation"]] = field(default_factory=dict)
    """For each ring in which a driver multiplies, that program and its own derivation."""
    unshown: tuple[Stated, ...] = ()
    """The rules of transforms of which the obligations do not show all that is claimed."""
    checks: tuple[OfConstants, ...] = ()
    debts: tuple[tuple[Subject, tuple[str, ...]], ...] = ()
    """For reports: what gave rise to the obligations, by their digests, in the checker's order."""

    def passes(self, name: str, sizes: Mapping[str, int]) -> list[Pass]:
        """The launches of a node's first variant whose `when` holds, or else of its first."""
        variant = min(self.variants[name], key=lambda each: not evaluate(each.when, sizes))
        return list(passes(name, self.graph.types[name], variant))

    def runs_on_cpu(self, name: str) -> bool:
        ways = (passes(name, self.graph.types[name], each) for each in self.variants[name])
        return any(not any(each.variant.kernel.device for each in way) for way in ways)

    @property
    def unproved(self) -> list[Node]:
        """The obligations say nothing of what these compute."""
        return [node for node in self.graph.nodes if node.op.driver and not node.op.theorem]

    @property
    def device(self) -> str:
        """The kind of GPU that it has kernels for, if any."""
        return max((kernel.device for kernel in self.kernels), default="")

    @property
    def degradations(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each for k in self.kernels for each in degradations(k)))

    @cached_property
    def kernels(self) -> list[Kernel]:
        found = (
            each.variant.kernel
            for name, variants in self.variants.items()
            for variant in variants
            for each in passes(name, self.graph.types[name], variant)
        )
        in_place = (v.in_place for ways in self.variants.values() for v in ways if v.in_place)
        called = (kernel for _, part in self.parts.values() for kernel in part.kernels)
        every = (*found, *in_place, *self.screens, *called)
        return list({id(kernel): kernel for kernel in every}.values())
