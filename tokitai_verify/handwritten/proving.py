"""From a user's kernel to a plan, by the same admission as any other."""

from collections.abc import Iterable
from dataclasses import replace

from tokitai_verify.algebra.codec import decode, encode
from tokitai_verify.algebra.expr import App, Const, Expr, walk
from tokitai_verify.checker.proposal import STORED_CLASSES, Proposal
from tokitai_verify.errors import InputError, RefutedError, UnprovedError
from tokitai_verify.handwritten.language import Handwritten
from tokitai_verify.handwritten.sketch import NAME, Sketch
from tokitai_verify.handwritten.specification import Specification, splits
from tokitai_verify.handwritten.translation import translated
from tokitai_verify.handwritten.verdicts import Verdict
from tokitai_verify.handwritten.witnesses import Inference
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.devices import ALIGNMENT, CUDA, DEVICES
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.lowering import Lowering
from tokitai_verify.source import isa


def _constants(nodes: Iterable[Expr]) -> list[int]:
    return sorted({node.value for node in nodes if isinstance(node, Const) and node.value > 1})


def _fuses(*values: Expr) -> bool:
    return any(isinstance(node, App) and node.op == "fma" for node in walk(*values))


def _inferred(sketch: Sketch, wanted: Specification) -> tuple[Lowering, Inference]:
    """The form of the specification that the kernel follows best, and the witnesses for that."""
    body = [*ir.statements(sketch.body)]
    fuses = _fuses(*(each.value for each in body if isinstance(each, ir.Store)))
    plain = wanted.plain.fused() if fuses and not _fuses(wanted.plain.element) else wanted.plain

    def tried(lowering: Lowering) -> tuple[Lowering, Inference]:
        lowering = lowering if fuses else lowering.unfused()
        return lowering, Inference(sketch, lowering.stages())

    best = tried(plain)
    if (depth := best[1].padding) and (padded := plain.padded(depth)):
        return tried(padded)
    if any(isinstance(x, ir.Holds) for own in sketch.stated.values() for x in own):
        return best  # what the user states is about the specification's own reductions
    extents = walk(*(each.extent for each in body if isinstance(each, ir.For)))
    depths = _constants(x.args[1] for x in extents if isinstance(x, App) and x.op == "div")
    lengths = [each.buffer.shape[-1] for each in body if isinstance(each, ir.Alloc)]
    widths = _constants([*lengths, Const(sketch.threads)])
    for split in splits(plain, widths, depths) if best[1].misfits else ():
        other = tried(split)
        if len(other[1].followed) > 1 and other[1].misfits < best[1].misfits:
            best = other
    return best


def _fit_device(sketch: Sketch, kernel: ir.Kernel) -> None:
    if device := DEVICES.get(sketch.device):
        if sketch.threads % device.warp:
            raise InputError(f"on {device.name} a block has a multiple of {device.warp} threads")
        if (used := ir.shared_offsets(kernel, ALIGNMENT)[-1]) > device.shared_bytes:
            raise InputError(
                f"it shares {used} bytes, and on {device.name} a block has {device.shared_bytes}"
            )


def _refuse_rules(options: Options) -> None:
    if options.rules:
        raise InputError("a handwritten kernel follows its specification, so it takes no rules")


def proved(written: Handwritten, options: Options, keep_target: bool) -> Plan:
    _refuse_rules(options)
    targets = [*DEVICES] if written._block else ["cpu"]
    if keep_target:
        options = replace(options, target=CUDA.name if written._block else "cpu")
    if options.target not in targets:
        raise InputError(f"this kernel is for {' or '.join(targets)}, not {options.target}")
    options.effort.progress("planning", 0, 0)
    model, line = written._specification._model, written._definition.lineno
    wanted = Specification(model, options.numerics)
    too_deep = InputError(f"{written._file}:{line}: the kernel is too long, or nested too deeply")
    try:
        sketch = translated(written, wanted, options.target if written._block else "")
        lowering, inference = _inferred(sketch, wanted)
        stored = encode(wanted.proposal(lowering, inference.kernel))
    except RecursionError:
        raise too_deep from None
    _fit_device(sketch, inference.kernel)
    try:
        # The checker sees just what a saved plan will hold.
        proposal = decode(stored, Proposal, STORED_CLASSES)
    except InputError:
        raise too_deep from None
    try:
        return Plan(model, proposal, options, explain=lambda found, *_: found)
    except (RefutedError, UnprovedError) as failure:
        error = Verdict(inference, wanted, options, line).of(failure)
        vars(error)["refusal"] = vars(failure).get("refusal")
        raise error from None


def is_handwritten(plan: Plan) -> bool:
    kernels = plan._admitted.derivation.kernels if plan._admitted else []
    return any(kernel.name == NAME for kernel in kernels)


def moved(plan: Plan, options: Options) -> Plan:
    """A saved plan's own kernel, under other numerics or for another instruction set."""
    _refuse_rules(options)
    if options.target == "reference":
        return Plan(plan._model, None, options)
    if options.target != plan._options.target:
        raise InputError(
            f"this plan holds a handwritten kernel for {plan._options.target}, not {options.target}"
        )
    assert plan._proposal is not None
    vectors = plan._proposal.isa if options.target in DEVICES else isa.chosen().name
    try:
        return Plan(plan._model, replace(plan._proposal, isa=vectors), options)
    except RefutedError as error:
        raise UnprovedError(f"its kernel is proved under numerics='real' alone: {error}") from None
