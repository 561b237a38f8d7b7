"""Which kernels compute a node, and which of them suits which sizes."""

from collections.abc import Callable
from functools import lru_cache, reduce

from tokitai_verify.algebra.expr import ONE, TRUE, Const, Expr, Var, equal
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.checker.proposal import Variant
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.producers.lowering import Lowering, lower
from tokitai_verify.producers.schedules import build
from tokitai_verify.producers.schedules.across import across
from tokitai_verify.producers.schedules.along import along
from tokitai_verify.producers.schedules.gemm import factors, gemm
from tokitai_verify.source.isa import Isa
from tokitai_verify.stages.ir import COUNTER


@lru_cache(256)
def _scheduled(schedule: Callable[..., Kernel], *args: object) -> Kernel:
    """Equal stages get the very same kernel, so it is checked and compiled once."""
    return schedule(*args)


def _for_machine(lowering: Lowering, isa: Isa) -> Lowering:
    if lowering.modulus:
        return lowering.delayed()
    return lowering if isa.fuses else lowering.unfused()


def _thin(lowering: Lowering, axis: int | None, isa: Isa) -> tuple[Lowering, Kernel]:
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
    if not streams and (split := lowering.in_lanes(lanes)):
        split = _for_machine(split, isa)
        return split, _scheduled(along, split.stages(), axis, lanes)
    lowering = _for_machine(lowering, isa)
    return lowering, _scheduled(across, lowering.stages(), axis, isa.vector_bytes)


def variants(draft: Draft, node: Node, numerics: str, isa: Isa) -> tuple[Variant, ...]:
    plain, shape = lower(draft, node, numerics), draft.types[node.name].shape
    packed = _for_machine(plain, isa)
    stages = packed.stages()
    terms = [plain.actual(fold.extent) for fold in plain.folds[-1:]]
    work = reduce(Expr.__mul__, [*shape, *terms], ONE) // build.lanes_for(stages, isa.vector_bytes)

    def variant(lowering: Lowering, kernel: Kernel, when: Expr, work: Expr) -> Variant:
        sizes = tuple(plain.actual(Var(size)) for size in kernel.stages.sizes)
        return Variant(kernel, tuple(plain.inputs), sizes, lowering.actual_uses(), when, work)

    # A kernel that uses each value once waits for memory, which costs about four operations.
    if factors(stages) is None or terms == [ONE]:
        axis = max((n for n, size in enumerate(shape) if size != ONE), default=None)
        return (variant(*_thin(plain, axis, isa), TRUE, work * 4),)
    rows, columns = len(shape) - 2, len(shape) - 1
    found = [
        variant(*_thin(plain, axis, isa), equal(shape[single], 1), work * 4)
        for single, axis in ((columns, rows), (rows, columns))
        if _may_be_one(shape[single])
    ]
    return (*found, variant(packed, _scheduled(gemm, stages, isa), TRUE, work))


def _may_be_one(axis: Expr) -> bool:
    return not isinstance(axis, Const) and evaluate(axis, dict.fromkeys(axis.free, 1)) == 1
