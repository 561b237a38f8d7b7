"""The one place where the planner chooses, and the notes that it keeps for `explain`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tokitai_verify.algebra.expr import Expr
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.layers import Decomposition
from tokitai_verify.algebra.shapes import Size, product
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.graph.graph import Node
from tokitai_verify.producers.cost import BALANCED, Cost, Weights
from tokitai_verify.producers.products import Product, Way
from tokitai_verify.producers.records import Record
from tokitai_verify.producers.schedules.blocking import Extents

TYPICAL_SIZE = 1000


@dataclass(frozen=True)
class Policy:
    """All that steers the planner. None of it bears on what is proved."""

    weights: Weights = BALANCED
    way: str | None = None
    """The kernels that every product takes, for a caller who knows its sizes."""
    trials: tuple[tuple[str, str], ...] = ()
    """Likewise for single nodes, while they are tuned."""
    tuned: bool = True
    """Whether the tuning records are to be looked up."""
    records: tuple[Record, ...] = ()


DEFAULT = Policy()


@dataclass(frozen=True)
class Candidate:
    name: str
    cost: Cost
    cuts: tuple[Decomposition, ...] = ()


@dataclass(frozen=True)
class Choice:
    node: Node
    question: str
    candidates: tuple[Candidate, ...]
    chosen: Candidate


@dataclass(frozen=True)
class Declined:
    node: Node
    rule: str
    reason: str
    missing: tuple[str, ...] = ()
    """The laws that it needs, and that the domain lacks."""


@dataclass(frozen=True)
class Taken:
    """A variant of a product, and the way that it stands for."""

    variant: Variant
    product: Product
    extents: tuple[Expr, ...]
    way: Way
    tuned: bool

    def at(self, sizes: Mapping[str, int]) -> Extents:
        return Extents(*(evaluate(length, sizes) for length in self.extents))


class Chooser:
    """A node may be asked the same question on each pass of the rules. The last answer stands."""

    def __init__(
        self, policy: Policy = DEFAULT, sizes: Sequence[Size] = (), explains: bool = False
    ) -> None:
        """If it `explains`, the planner also looks for what it could have done, and did not."""
        self.policy, self.sizes, self.explains = policy, sizes, explains
        self.values = {
            "min": {size.var.name: size.min for size in sizes},
            "max": {size.var.name: size.max for size in sizes},
            "typical": {s.var.name: max(s.min, min(TYPICAL_SIZE, s.max)) for s in sizes},
        }
        self.taken: dict[str, list[Taken]] = {}
        self.choices: dict[tuple[str, str], Choice] = {}
        self.declined: dict[tuple[str, str], Declined] = {}

    def at(self, which: str, root: Expr) -> int:
        """With each size at its `min`, its `max`, or a `typical` value."""
        return evaluate(root, self.values[which])

    def typical(self, *axes: Expr) -> int:
        """The product of the axes, with each symbolic size as near 1000 as its range allows."""
        return self.at("typical", product(axes))

    def choose(self, node: Node, question: str, *candidates: Candidate) -> str:
        """The name of the cheapest. A tie goes to the first, which should be what is written."""
        chosen = min(candidates, key=lambda each: self.policy.weights.of(each.cost))
        self.choices[node.name, question] = Choice(node, question, candidates, chosen)
        return chosen.name

    def decline(self, node: Node, rule: str, reason: str, missing: Sequence[str] = ()) -> None:
        self.declined[node.name, rule] = Declined(node, rule, reason, tuple(missing))

    def declining(self, node: Node) -> Callable[..., None] | None:
        return partial(self.decline, node) if self.explains else None
