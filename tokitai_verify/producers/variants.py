"""Which kernels compute a node, and which of them suits which sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    App,
    Const,
    Expr,
    Fold,
    equal,
    is_true,
    transform,
    walk,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.graph.products import SoftmaxProduct
from tokitai_verify.graph.sparse import Spread
from tokitai_verify.producers.choices import Candidate, Chooser
from tokitai_verify.producers.cost import OPERATION, Cost
from tokitai_verify.producers.formulas import lower
from tokitai_verify.producers.lowering import Lowering
from tokitai_verify.producers.products import Product, Way
from tokitai_verify.producers.schedules import build
from tokitai_verify.producers.schedules.across import USUAL, Streaming, across, in_step
from tokitai_verify.producers.schedules.attention import attention
from tokitai_verify.producers.schedules.blocking import Blocking
from tokitai_verify.producers.schedules.compressed import compressed, spreading
from tokitai_verify.producers.schedules.gemm import factors, gemm
from tokitai_verify.producers.schedules.lanes import conditions_for
from tokitai_verify.producers.schedules.lines import in_lines
from tokitai_verify.producers.schedules.nested import nested
from tokitai_verify.producers.sites import Site
from tokitai_verify.producers.splits import in_words
from tokitai_verify.producers.strassen import in_seven_products
from tokitai_verify.source.isa import Isa
from tokitai_verify.stages.ir import COUNTER

_LIBRARY_FMA = 3.0
"""Nanoseconds, where the processor has no such instruction."""


def _closed(folds: Sequence[Fold]) -> list[Fold]:
    """Those that do not depend on the counter of another."""
    return [fold for fold in folds if all(name[0] in "in" for name in fold.free)]


def _work(plain: Lowering, lanes: int) -> Expr:
    """A fold counts once for each value of the axes that it depends on."""
    shape = plain.type.shape
    total = reduce(Expr.__mul__, shape, ONE) * sum(map(_cost, walk(plain.element)), 0)
    total = total // 4 + reduce(Expr.__mul__, shape, ONE) * int(not plain.folds)
    for fold in _closed(plain.folds):
        own = [length for n, length in enumerate(shape) if f"i{n}" in fold.free]
        if all(name[0] == "n" for name in fold.extent.free):
            total += reduce(Expr.__mul__, [*own, plain.actual(fold.extent)], ONE)
    return total // lanes


def _cost(node: Expr) -> int:
    return 8 if isinstance(node, App) and node.op in ("exp", "erf", "tanh", "log", "divide") else 0


class _Node:
    def __init__(self, node: Node, plain: Lowering, isa: Isa, chooser: Chooser) -> None:
        self.node, self.isa, self.chooser, self.shape = node, isa, chooser, plain.type.shape
        self.plain = replace(plain, declines=chooser.declining(node))
        self.stages = plain.stages()
        self.lanes = build.lanes_for(self.stages, isa.vector_bytes)
        self.work = _work(plain, self.lanes)

    def for_machine(self, lowering: Lowering) -> Lowering:
        if lowering.modulus:
            return lowering.delayed()
        if self.isa.fuses or (apart := lowering.unfused()) is lowering:
            return lowering
        terms = max(self.chooser.at("typical", self.work) * self.lanes, 1)
        loss = terms * bool(lowering.type.domain.rounding)
        whole = Candidate("by libm", Cost(terms * _LIBRARY_FMA))
        parted = Candidate("in two steps", Cost(terms * 8 * OPERATION, precision=loss))
        return (
            lowering
            if self.chooser.choose(self.node, "fma", whole, parted) == whole.name
            else apart
        )

    def thin(
        self, axis: int | None, streaming: Streaming = USUAL, in_order: bool = False
    ) -> Variant:
        """A kernel that tiles one axis of the output, with vectors running as memory does."""
        lowering, stages, lanes, var = self.plain, self.stages, self.lanes, f"i{axis}"
        moving = [
            read
            for scan in stages.scans
            for read in build.reads(scan.step, stages)
            if COUNTER.name in read.free and (axis is None or var in read.free)
        ]
        streams = moving and all(build.is_contiguous(read, var) for read in moving)
        by_rows = axis is not None and any(var not in fold.free for fold in _closed(lowering.folds))

        def fits(fold: Fold) -> bool:
            """Whether vectors should run along it, and not across the output."""
            length = lowering.actual(fold.extent)
            if (isinstance(length, Const) and length.value < lanes) or not _closed([fold]):
                return False
            wanted = var not in fold.free if by_rows else not streams
            blank = transform(fold.step, lambda n: Const(0, n.type) if isinstance(n, Fold) else n)
            inner = (each for each in walk(fold.step) if isinstance(each, Fold))
            simple = all(fold.counter not in each.free for each in inner)
            return wanted and simple and conditions_for(blank, fold.counter, lanes) == []

        split = None if in_order else lowering.in_lanes(lanes, fits)
        lowering = self.for_machine(split or lowering)
        stages = lowering.stages()
        if by_rows:
            rows = build.last_axis(self.shape[: axis or 0])
            kernel = build.scheduled(nested, stages, axis, rows, lanes)
        elif split:
            kernel = build.scheduled(nested, stages, None, axis, lanes)
        elif lowering.regular and in_step(stages):
            kernel = build.scheduled(across, stages, axis, self.isa.vector_bytes, streaming)
        else:
            kernel = build.scheduled(nested, stages, axis, None, lanes)
        # A kernel that uses each value once waits for memory, which costs about four operations.
        return lowering.variant(kernel, self.work * 4)

    def sparse(self, blocks: Sequence[Expr]) -> Variant:
        (count, _, width), lowering = blocks, self.for_machine(self.plain)
        stages, vector_bytes = lowering.stages(), self.isa.vector_bytes
        if isinstance(self.node.op, Spread):
            work = reduce(Expr.__mul__, self.shape)
            return lowering.variant(build.scheduled(spreading, stages), work)
        kernel = build.scheduled(compressed, stages, evaluate(width, {}), vector_bytes)
        return lowering.variant(kernel, count * width * self.shape[2] * 2)

    def packed(self, plain: Lowering, tiles: Blocking | None) -> Variant:
        packed = self.for_machine(plain.in_twin() if "gfni" in self.isa.features else plain)
        return packed.variant(build.scheduled(gemm, packed.stages(), self.isa, tiles), self.work)

    def built(self, site: Site, way: Way) -> Iterator[Variant]:
        rank, tiles = len(self.shape), way.tiles
        if way.family == "thin":
            streaming = tiles if isinstance(tiles, Streaming) else USUAL
            if site.product.form == "vector":
                yield self.thin(build.last_axis(self.shape), streaming)
                return
            in_order = bool(site.product.domain.rounding)
            yield replace(self.thin(rank - 2, streaming, in_order), when=self.shape[-1] < 4)
            yield self.thin(rank - 1, streaming, in_order)
            return
        assert not isinstance(tiles, Streaming)
        if way.family == "words":
            yield in_words(self.plain, self.isa, site.product.digits, tiles)
        elif way.family == "strassen":
            yield in_seven_products(self.plain, self.isa, lambda part: self.packed(part, tiles))
        else:
            yield self.packed(self.plain, tiles)

    def offers(self, site: Site) -> Iterator[Variant]:
        """A call takes the first whose condition holds."""

        def offer(way: Way, when: Expr = TRUE, tuned: bool = False) -> Iterator[Variant]:
            for variant in self.built(site, way):
                yield site.noted(variant, way, when & variant.when, tuned)

        if way := site.demanded:
            yield from offer(way)
            return
        lines, rank = list[Variant](), len(self.shape)
        for single, axis in ((rank - 1, rank - 2), (rank - 2, rank - 1)):
            if site.product.form == "matrices" and _may_be_one(self.shape[single]):
                lines.append(replace(self.thin(axis), when=equal(self.shape[single], 1)))
        # No record may change how a result is rounded, so lines that are summed in lanes lead.
        leading = max(
            (n for n, line in enumerate(lines, 1) if reorders(site.product, line)), default=0
        )
        yield from (site.noted(line, Way("thin"), line.when) for line in lines[:leading])
        for way, sizes in site.tuned:
            yield from offer(way, sizes, tuned=True)
            if is_true(sizes):
                return
        if site.product.form == "vector":
            yield from offer(Way("thin"))
            return
        for family in ("strassen", "words"):
            when = site.where_it_pays(family)
            # Seven products gain too little to be proved for calls that may never come.
            if when is not None and (is_true(when) or family == "words"):
                yield from offer(Way(family), when)
                if is_true(when):
                    return
        yield from (site.noted(line, Way("thin"), line.when) for line in lines[leading:])
        yield from offer(Way("packed"))


def reorders(product: Product, variant: Variant) -> bool:
    """Whether it rounds otherwise than a sum from the first term to the last does."""
    return bool(product.domain.rounding) and any("lanes" in use.equation for use in variant.uses)


def _may_be_one(axis: Expr) -> bool:
    return not isinstance(axis, Const) and evaluate(axis, dict.fromkeys(axis.free, 1)) == 1


def variants(
    draft: Draft,
    node: Node,
    numerics: str,
    isa: Isa,
    chooser: Chooser,
    facts: Sequence[Expr] = (),
) -> tuple[Variant, ...]:
    if node.op.locality == "scan":
        return (in_lines(draft, node),)
    own = _Node(node, lower(draft, node, numerics, facts), isa, chooser)
    plain, shape = own.plain, own.shape
    if node.op.locality == "sparse":
        return (own.sparse(draft.types[node.args[0]].shape),)
    for op in node.op.members:
        if isinstance(op, SoftmaxProduct):
            kernel = build.scheduled(attention, own.stages, isa, op.block)
            return (plain.variant(kernel, own.work * 4),)
    if not any(op.locality == "contraction" for op in node.op.members) or not plain.folds:
        return (own.thin(build.last_axis(shape)),)
    found, terms = factors(own.stages), plain.actual(plain.folds[-1].extent)
    last = found is not None and all(length == ONE for length in shape[found[0] + 1 : -1])
    if not last or (plain.modulus and shape[-2] == ONE) or terms == ONE:
        found = None
    return tuple(own.offers(Site(own.chooser, node, plain, isa, own.stages, found and found[2])))
