"""Which kernels compute a node, and which of them suits which sizes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tokitai_verify.algebra.expr import (
    FALSE,
    ONE,
    TRUE,
    App,
    Const,
    Expr,
    Fold,
    all_of,
    equal,
    transform,
    walk,
)
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.algebra.words import WORD
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.graph.products import SoftmaxProduct
from tokitai_verify.producers.lowering import Lowering, lower
from tokitai_verify.producers.schedules import build
from tokitai_verify.producers.schedules.across import across, in_step
from tokitai_verify.producers.schedules.attention import attention
from tokitai_verify.producers.schedules.compressed import compressed
from tokitai_verify.producers.schedules.gemm import factors, gemm
from tokitai_verify.producers.schedules.lanes import conditions_for
from tokitai_verify.producers.schedules.lines import in_lines
from tokitai_verify.producers.schedules.nested import nested
from tokitai_verify.producers.splits import in_words
from tokitai_verify.producers.strassen import in_seven_products
from tokitai_verify.source.isa import Isa, chosen
from tokitai_verify.stages.ir import COUNTER

SCALES = ("thin", "packed", "words", "strassen")
"""The families of kernels for a product. A caller that knows its sizes can ask for one alone."""


def _for_machine(lowering: Lowering, isa: Isa) -> Lowering:
    if lowering.modulus:
        return lowering.delayed()
    return lowering if isa.fuses else lowering.unfused()


def _thin(lowering: Lowering, axis: int | None, isa: Isa, work: Expr, when: Expr = TRUE) -> Variant:
    """A kernel that tiles one axis of the output, with vectors running the way that memory does."""
    stages, shape = lowering.stages(), lowering.type.shape
    lanes, var = build.lanes_for(stages, isa.vector_bytes), f"i{axis}"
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

    split = lowering.in_lanes(lanes, fits)
    lowering = _for_machine(split or lowering, isa)
    stages = lowering.stages()
    if by_rows:
        rows = max((n for n in range(axis or 0) if shape[n] != ONE), default=None)
        kernel = build.scheduled(nested, stages, axis, rows, lanes)
    elif split:
        kernel = build.scheduled(nested, stages, None, axis, lanes)
    elif lowering.regular and in_step(stages):
        kernel = build.scheduled(across, stages, axis, isa.vector_bytes)
    else:
        kernel = build.scheduled(nested, stages, axis, None, lanes)
    # A kernel that uses each value once waits for memory, which costs about four operations.
    return lowering.variant(kernel, work * 4, when)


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


def least_for_words(modulus: int, signed: bool, isa: Isa) -> int | None:
    """The least length of every axis at which a product of bytes pays, if it ever does."""
    if signed or modulus > WORD:
        return 0 if signed else 4
    if "avx512vnni" not in isa.features:
        return 16 if modulus <= 256 else None
    return 8 if modulus <= 256 else 16 if modulus <= 2**16 else 256


def _strassen_pays(modulus: int, isa: Isa, shortest: int) -> bool:
    """Products of bytes are so cheap that the sums around them cost more than the eighth saves."""
    return shortest >= 1024 and least_for_words(modulus, False, isa) is None


def _packed(plain: Lowering, isa: Isa, work: Expr) -> Variant:
    packed = _for_machine(plain.in_twin() if "gfni" in isa.features else plain, isa)
    return packed.variant(build.scheduled(gemm, packed.stages(), isa), work)


def _sparse(draft: Draft, node: Node, numerics: str, isa: Isa, facts: Sequence[Expr]) -> Variant:
    lowering = _for_machine(lower(draft, node, numerics, facts), isa)
    count, _, width = draft.types[node.args[0]].shape
    kernel = build.scheduled(compressed, lowering.stages(), evaluate(width, {}), isa.vector_bytes)
    return lowering.variant(kernel, count * width * lowering.type.shape[2] * 2)


def variants(
    draft: Draft,
    node: Node,
    numerics: str,
    isa: Isa,
    sizes: Sequence[Size] = (),
    scale: str | None = None,
    facts: Sequence[Expr] = (),
) -> tuple[Variant, ...]:
    if node.op.locality == "scan":
        return (in_lines(draft, node),)
    if node.op.locality == "sparse":
        return (_sparse(draft, node, numerics, isa, facts),)
    plain, shape = lower(draft, node, numerics, facts), draft.types[node.name].shape
    stages, rank = plain.stages(), len(shape)
    terms = [plain.actual(fold.extent) for fold in plain.folds[-1:]]
    work = _work(plain, build.lanes_for(stages, isa.vector_bytes))
    for op in node.op.members:
        if isinstance(op, SoftmaxProduct):
            return (plain.variant(build.scheduled(attention, stages, isa, op.block), work * 4),)
    found = factors(stages) if any(op.locality == "contraction" for op in node.op.members) else None
    last = found is not None and all(length == ONE for length in shape[found[0] + 1 : -1])
    if not last or (plain.modulus and shape[-2] == ONE) or terms == [ONE]:
        axis = max((n for n, size in enumerate(shape) if size != ONE), default=None)
        return (_thin(plain, axis, isa, work),)

    def at(bound: str, root: Expr) -> int:
        return evaluate(root, {size.var.name: getattr(size, bound) for size in sizes})

    earlier: list[Variant] = []
    signed = any(type.domain != plain.type.domain for type in plain.operands.values())
    if plain.modulus and not signed:
        shortest = min(at("min", length) for length in (*shape[-2:], *terms))
        if scale == "strassen" or (not scale and _strassen_pays(plain.modulus, isa, shortest)):
            return (in_seven_products(plain, isa, lambda part: _packed(part, isa, work)),)
    if plain.modulus:
        least = least_for_words(plain.modulus, signed, isa)
        pays = FALSE if least is None else all_of(n >= least for n in (*shape[-2:], *terms))
        if scale == "words" or (scale is None and at("max", pays)):
            words = in_words(plain, isa, min(at("max", terms[0]), MAX_SIZE))
            if scale or at("min", pays):
                return (words,)
            earlier.append(replace(words, when=pays))
    if scale == "thin":
        return (_thin(plain, rank - 2, isa, work, shape[-1] < 4), _thin(plain, rank - 1, isa, work))
    for single, axis in ((rank - 1, rank - 2), (rank - 2, rank - 1)):
        if scale is None and plain.regular and _may_be_one(shape[single]):
            earlier.append(_thin(plain, axis, isa, work, equal(shape[single], 1)))
    return (*earlier, _packed(plain, isa, work))


def _may_be_one(axis: Expr) -> bool:
    return not isinstance(axis, Const) and evaluate(axis, dict.fromkeys(axis.free, 1)) == 1


def scale_for(modulus: int, signed: bool, rows: int, inner: int, columns: int, batch: int) -> str:
    """The family for a modular product of these sizes. Small ones take what compiles soonest."""
    least, products = least_for_words(modulus, signed, chosen()), batch * rows * inner * columns
    if signed:
        return "words"
    if products < 2**14 or min(rows, columns) < 4:
        return "thin"
    if _strassen_pays(modulus, chosen(), min(rows, inner, columns)):
        return "strassen"
    if least is not None and min(rows, inner, columns) >= least:
        return "words"
    return "packed" if modulus <= WORD else "thin"
