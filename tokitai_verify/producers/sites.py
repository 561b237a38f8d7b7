"""A product at its place in a graph: which ways are asked for, tuned, or worth having there."""

from dataclasses import replace

from tokitai_verify.algebra.expr import ONE, Expr, all_of, within
from tokitai_verify.algebra.shapes import product
from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.op import Op
from tokitai_verify.graph.pointwise import Apply
from tokitai_verify.kernel.devices import Device
from tokitai_verify.producers.choices import Chooser, Taken
from tokitai_verify.producers.lowering import Lowering
from tokitai_verify.producers.products import Product, Way
from tokitai_verify.producers.records import bounds_of, records_for
from tokitai_verify.producers.schedules.blocking import Extents
from tokitai_verify.producers.schedules.build import reads
from tokitai_verify.producers.schedules.gemm import panel_width
from tokitai_verify.source.isa import Isa
from tokitai_verify.stages.ir import Stages

_MOST_TUNED = 8
"""Each brings a kernel to be built. The records that gain the most are taken."""


def names_in(op: Op) -> tuple[str, ...]:
    """What it is made of, the outermost first, but for constants and attributes."""
    members = (each for each in op.members if each is op or not isinstance(each, Fill))
    return tuple(x.name if isinstance(x, Apply) else type(x).__name__.lower() for x in members)


class Site:
    def __init__(
        self,
        chooser: Chooser,
        node: Node,
        plain: Lowering,
        unit: Isa | Device,
        stages: Stages,
        right: Expr | None,
    ) -> None:
        """`right` is the right factor in the stages, unless a factor is a vector."""
        self.chooser, self.node, members = chooser, node, node.op.members
        form = "vector" if right is None else "matrices" if plain.regular else "gathered"
        form = (
            "panels"
            if right is not None and panel_width(right, stages) and not plain.regular
            else form
        )
        own = next((vars(op) for op in members if op.locality == "contraction"), {})
        turned = bool(own.get("transpose_a")), bool(own.get("transpose_b"))
        types = {buffer.name: plain.operands[value] for value, buffer in plain.inputs.items()}
        factors = (types[read.name] for read in reads(stages.scans[-1].step, stages))
        domain = next(factors, plain.type).domain
        *batch, rows, columns = (ONE, ONE, *plain.type.shape)
        self.lengths = rows, columns, plain.actual(plain.folds[-1].extent)
        longest = min(chooser.at("max", self.lengths[2]), MAX_SIZE)
        self.product = Product(unit, domain, names_in(node.op), turned, form, longest)
        if right is None or right.free.isdisjoint(stages.axes[:-2]):
            batch, rows = [], product([*batch, rows])
        self.extents = rows, self.lengths[2], columns, product(batch)

    @property
    def demanded(self) -> Way | None:
        policy = self.chooser.policy
        return self.product.named(dict(policy.trials).get(self.node.name, policy.way))

    @property
    def tuned(self) -> list[tuple[Way, Expr]]:
        """The ways that records name for sizes that a call may have, each with those sizes."""
        found = []
        for record in records_for(self.product, self.chooser.policy.records):
            pairs = zip(self.extents, map(bounds_of, record.shape), strict=True)
            when = self._where([(length, low, high) for length, (low, high) in pairs])
            if when is not None and (way := self.product.named(record.way)):
                found.append((way, when))
        return found[:_MOST_TUNED]

    def where_it_pays(self, family: str) -> Expr | None:
        """Nowhere, if even the largest call is too small to repay its kernels."""
        weights = self.chooser.policy.weights
        if (least := self.product.least_for(family, weights)) is None:
            return None
        largest = Extents(*(self.chooser.at("max", length) for length in self.extents))
        if self.product.cheapest(largest, weights) not in ("words", "strassen"):
            return None
        return self._where([(length, least, None) for length in self.lengths])

    def _where(self, ranges: list[tuple[Expr, int, int | None]]) -> Expr | None:
        """That each length lies in its range, if it can. Lengths are taken to grow with sizes."""
        conditions = []
        for length, low, high in ranges:
            least, most = self.chooser.at("min", length), self.chooser.at("max", length)
            if most < low or (high is not None and least >= high):
                return None
            if least < low or (high is not None and most >= high):
                conditions.append(length >= low if high is None else within(length, high, low))
        return all_of(conditions)

    def noted(self, variant: Variant, way: Way, when: Expr, tuned: bool = False) -> Variant:
        variant = replace(variant, when=when)
        taken = Taken(variant, self.product, self.extents, way, tuned)
        self.chooser.taken.setdefault(self.node.name, []).append(taken)
        return variant
