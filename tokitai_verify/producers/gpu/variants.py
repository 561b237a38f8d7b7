"""Which GPU kernels compute a node. Whatever fits no other schedule is spread over threads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tokitai_verify.algebra.domains import TensorType, is_finite
from tokitai_verify.algebra.exact import domain_named
from tokitai_verify.algebra.expr import (
    ONE,
    TRUE,
    Const,
    Expr,
    Read,
    Var,
    equal,
    is_true,
    substitute,
    swapped,
)
from tokitai_verify.algebra.shapes import normal
from tokitai_verify.checker.proposal import Split, Temporary, Variant
from tokitai_verify.graph.graph import Draft, Node, axes
from tokitai_verify.graph.sparse import SparseProduct
from tokitai_verify.kernel.devices import Device
from tokitai_verify.producers.choices import Candidate, Chooser
from tokitai_verify.producers.cost import OPERATION, Cost
from tokitai_verify.producers.formulas import lower, of_formula
from tokitai_verify.producers.gpu.gemm import gemm, operands_of, product_for
from tokitai_verify.producers.gpu.lines import in_lines
from tokitai_verify.producers.gpu.spread import THREADS, spread
from tokitai_verify.producers.gpu.strides import strides
from tokitai_verify.producers.lowering import Lowering
from tokitai_verify.producers.products import Way
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.producers.sites import Site
from tokitai_verify.producers.splits import in_words
from tokitai_verify.stages.ir import COUNTER, Stages

_SHORT_LANES = 32
_LONG_SUM = 2**11
_PARTS = 2**14
"""The lanes of a sum that is too long for one block, where the results are too few for a GPU."""


class _Node:
    def __init__(self, node: Node, plain: Lowering, device: Device, chooser: Chooser) -> None:
        self.node, self.device, self.chooser, self.shape = node, device, chooser, plain.type.shape
        self.plain, self.at = replace(plain, declines=chooser.declining(node)), chooser.at
        self.terms = next((plain.actual(fold.extent) for fold in plain.folds[-1:]), ONE)

    def spread(self, lowering: Lowering, when: Expr = TRUE) -> Variant:
        shape = lowering.type.shape
        longest = 1 if (axis := b.last_axis(shape)) is None else self.at("max", shape[axis])
        width = min(THREADS, 1 << max(longest - 1, 0).bit_length())
        lowering = lowering.delayed() if lowering.modulus else lowering
        kernel = b.scheduled(spread, lowering.stages(), self.device, width)
        return lowering.variant(kernel, ONE, when)

    def in_strides(
        self, lowering: Lowering, axis: int | None, lanes: int, when: Expr = TRUE
    ) -> list[Variant]:
        if (split := lowering.in_strides(lanes)) is None:
            return []
        kernel = b.scheduled(strides, split.stages(), self.device, axis, lanes)
        return [split.variant(kernel, ONE, when)]

    def in_two_passes(self, when: Expr) -> list[Variant]:
        """A thread for each lane of the sum, and then a block for each sum of lanes."""
        plain, split = self.plain, self.plain.in_strides(_PARTS)
        if split is None or not (plain.numerics == "exact" or is_finite(split.element)):
            return []
        lane, joined = split.folds
        part = TensorType(domain_named(lane.type), (*self.shape, Const(_PARTS)))
        name = f"{next(iter(plain.operands))}%lanes"

        def lowered(root: Expr, type: TensorType) -> Lowering:
            known = {**plain.operands, name: part}
            made = of_formula(
                lambda _, size: plain.actual(root, size), type, known, part.shape[-1:]
            )
            return replace(made, numerics=plain.numerics)

        index = axes(len(part.shape))
        first = lowered(substitute(lane, {joined.counter: index[-1]}), part)
        read = Read(name, (*index[:-1], Var(joined.counter)), lane.type)
        last = lowered(swapped(split.element, {lane: read}), plain.type)
        temporary = Temporary(
            name, lane.type, part.shape, first.actual(first.element), self.spread(first)
        )
        parts = Split((temporary,), last.actual(last.element), split.actual_uses())
        found = self.in_strides(last, b.last_axis(self.shape), THREADS, when)
        return [replace(variant, split=parts) for variant in found]

    def reduction(self) -> list[Variant]:
        plain, axis, stages = self.plain, b.last_axis(self.shape), self.plain.stages()
        found, results = [], reduce(Expr.__mul__, self.shape, ONE)
        if self.at("max", self.terms) >= 2 * _PARTS:
            found += self.in_two_passes((self.terms >= 2 * _PARTS) & (results * 64 <= self.terms))
        moving = (r for scan in stages.scans for r in b.reads(scan.step, stages))
        if any(b.is_contiguous(read, COUNTER.name) for read in moving):
            if self.at("max", self.terms) >= _LONG_SUM:
                found += self.in_strides(plain, axis, THREADS, self.terms >= _LONG_SUM)
            lanes = _SHORT_LANES if axis is not None else self.device.warp
            if short := self.in_strides(plain, axis, lanes):
                return found + short
        return [*found, self.spread(plain)]

    def modular_product(self, right: Expr) -> list[Variant]:
        plain, found = self.plain, []
        site = Site(self.chooser, self.node, plain, self.device, plain.stages(), right)
        when = site.where_it_pays("words")
        if way := site.demanded:
            when = TRUE if way.family == "words" else None
        if when is not None:
            found.append(
                site.noted(in_words(plain, self.device, site.product.digits), Way("words"), when)
            )
        if when is None or not is_true(when):
            found.append(site.noted(self.spread(plain), Way("thin"), TRUE))
        return found

    def product(self) -> list[Variant]:
        plain, (rows, columns), found = self.plain, self.shape[-2:], []
        if self.at("min", columns) <= 1:
            axis = len(self.shape) - 2
            found += self.in_strides(plain, axis, _SHORT_LANES, equal(columns, 1))
        if self.at("min", rows) <= 1:
            found.append(self.spread(plain, equal(rows, 1)))
        kernel = b.scheduled(gemm, stages := plain.stages(), self.device, self.numerics_for(stages))
        return [*found, plain.variant(kernel, ONE)]

    def numerics_for(self, stages: Stages) -> str:
        """`exact` keeps a product from those matrix instructions that round in their own way."""
        row = product_for(stages, self.device, "real")
        if row is None or not row.degradations:
            return self.plain.numerics
        if self.plain.numerics == "exact":
            reason = f"{row.degradations[0]}, which exact numerics bar"
            self.chooser.decline(self.node, f"lower to {row.name}", reason)
            return "exact"
        terms = max(self.chooser.typical(*self.shape, self.terms), 1)
        plain = Candidate("term by term", Cost(terms * OPERATION))
        fast = Candidate(row.name, Cost(terms * OPERATION / 16, precision=terms))
        chosen = self.chooser.choose(self.node, "matrix instructions", plain, fast)
        return "real" if chosen == fast.name else "exact"


def _with_terms(plain: Lowering, blocks: Sequence[Expr]) -> Lowering:
    """The most terms that a sparse row can have is a size too, so that it fits an index."""
    count, _, width = blocks
    if not count.free or (most := normal(count * width)) in plain.sizes:
        return plain
    given = (*plain.given, equal(terms := Var("terms"), plain.sizes[count] * width))
    return replace(plain, sizes={**plain.sizes, most: terms}, given=given)


def gpu_variants(
    draft: Draft,
    node: Node,
    numerics: str,
    device: Device,
    chooser: Chooser,
    facts: Sequence[Expr] = (),
) -> tuple[Variant, ...]:
    if node.op.locality == "scan":
        return (in_lines(draft, node, device),)
    plain = lower(draft, node, numerics, facts)
    if isinstance(node.op, SparseProduct):
        plain = _with_terms(plain, draft.types[node.args[0]].shape)
    if not plain.regular:
        return (_Node(node, plain, device, chooser).spread(plain),)
    lowered, found = _Node(node, plain, device, chooser), operands_of(plain.stages())
    if lowered.terms == ONE:
        return (lowered.spread(plain),)
    if found is None or found[0] != len(lowered.shape) - 2:
        return tuple(lowered.reduction())
    return tuple(lowered.modular_product(found[2]) if plain.modulus else lowered.product())
