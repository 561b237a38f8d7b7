"""Which kernels compute a node, and which of them suits which sizes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tokitai_verify.algebra.expr import FALSE, ONE, TRUE, Const, Expr, all_of, equal
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.shapes import Size
from tokitai_verify.algebra.types import MAX_SIZE
from tokitai_verify.algebra.words import WORD
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.producers.lowering import Lowering, lower
from tokitai_verify.producers.schedules import build
from tokitai_verify.producers.schedules.across import across
from tokitai_verify.producers.schedules.along import along
from tokitai_verify.producers.schedules.gemm import factors, gemm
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
    stages = lowering.stages()
    lanes, var = build.lanes_for(stages, isa.vector_bytes), f"i{axis}"
    moving = [
        read
        for scan in stages.scans
        for read in build.reads(scan.step, stages)
        if COUNTER.name in read.free and (axis is None or var in read.free)
    ]
    streams = moving and all(build.is_contiguous(read, var) for read in moving)
    split = None if streams else lowering.in_lanes(lanes)
    lowering = _for_machine(split or lowering, isa)
    schedule, width = (along, lanes) if split else (across, isa.vector_bytes)
    # A kernel that uses each value once waits for memory, which costs about four operations.
    return lowering.variant(
        build.scheduled(schedule, lowering.stages(), axis, width), work * 4, when
    )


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


def variants(
    draft: Draft,
    node: Node,
    numerics: str,
    isa: Isa,
    sizes: Sequence[Size] = (),
    scale: str | None = None,
) -> tuple[Variant, ...]:
    plain, shape = lower(draft, node, numerics), draft.types[node.name].shape
    stages, rank = plain.stages(), len(shape)
    terms = [plain.actual(fold.extent) for fold in plain.folds[-1:]]
    work = reduce(Expr.__mul__, [*shape, *terms], ONE) // build.lanes_for(stages, isa.vector_bytes)
    found = factors(stages)
    if found is None or found[0] != rank - 2 or terms == [ONE]:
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
        if scale is None and _may_be_one(shape[single]):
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
