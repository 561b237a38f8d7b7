"""An admitted plan's kernels as files to read or to vendor, headed by what was shown of them.

Values and sizes are numbered afresh, so nothing that a user or a saved plan named is printed.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from textwrap import fill

from tokitai_verify.admission import Admitted
from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import Expr, Var, is_true, substitute
from tokitai_verify.algebra.text import text
from tokitai_verify.checker.derivation import Derivation
from tokitai_verify.checker.lowering import passes
from tokitai_verify.kernel.devices import ALIGNMENT, DEVICES
from tokitai_verify.source.gpu_printer import print_gpu
from tokitai_verify.source.isa import Isa
from tokitai_verify.source.printer import entry_names, print_c

SOURCES = {"": "kernels.c", "cuda": "kernels.cu", "hip": "kernels.hip"}
"""The file that holds the kernels for each kind of device."""
_INDENT = "// " + " " * 9


def _comment(label: str, words: str) -> str:
    return fill(words, 100, initial_indent=f"// {label:<9}", subsequent_indent=_INDENT) + "\n"


def _claims(admitted: Admitted, device: str) -> str:
    ledger = admitted.ledger
    kinds = sorted(Counter(entry.kind for entry in ledger.entries).items())
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds)
    largest, aligned = ("2^30", f"to {ALIGNMENT} bytes") if device else ("2^40", "to their type")
    proved = (
        f"For all sizes from 0 to {largest}, each kernel stays in bounds, overflows no index, has "
        "no race, and stores the result that the comment above it gives. Run as planned below, "
        f"they are {ledger.claim}. The plan's obligations: {counts}."
    )
    assumed = (
        f"Buffers are row-major, of the shapes given, and aligned {aligned}. The output overlaps "
        "no input. Residues are reduced. Floats round to nearest and keep subnormals. The checker, "
        "z3, Lean, the printer and its instruction table, the compiler and the hardware are right."
    )
    assumed += " So are the opaque ops, which are not here." * bool(admitted.derivation.unproved)
    degraded = "; ".join(ledger.degradations) if device else ""
    weaker = f"Sums by matrix instructions are as given over the reals alone: {degraded}."
    lines = [("Proved:", proved), ("Assumed:", assumed), *[("Inexact:", weaker)] * bool(degraded)]
    return "".join(_comment(*line) for line in lines)


def _plan(derivation: Derivation, entries: Mapping[int, str]) -> Iterator[str]:
    graph, names = derivation.graph, dict[str, str]()
    sizes = {size.var.name: Var(f"s{n}") for n, size in enumerate(graph.sizes)}

    def listed(*nodes: Expr) -> str:
        return ", ".join(text(substitute(node, sizes)) for node in nodes)

    def valued(args: tuple[str, ...]) -> str:
        return ", ".join(names[arg] for arg in args)

    def declared(name: str, type: TensorType) -> str:
        return f"{names.setdefault(name, f'v{len(names)}')}: {type.domain}[{listed(*type.shape)}]"

    yield from (f"{size.min} <= s{n} <= {size.max}" for n, size in enumerate(graph.sizes))
    for node in graph.nodes:
        type, variants = graph.types[node.name], derivation.variants.get(node.name, ())
        if not variants:
            what, given = node.op.__class__.__name__.lower(), valued(node.args)
            yield f"{declared(node.name, type)} = {what}({given})"
        ways = [(each.when, [*passes(node.name, type, each)]) for each in variants]
        ways = [way for way in ways if all(id(each.variant.kernel) in entries for each in way[1])]
        for number, (when, launches) in enumerate(ways):
            if len(ways) > 1:
                yield "else:" if is_true(when) else f"{'el' * (number > 0)}if {listed(when)}:"
            for name, own, variant in launches:
                given = f"{valued(variant.args)}; {listed(*variant.sizes)}"
                call = f"{declared(name, own)} = {entries[id(variant.kernel)]}({given})"
                if variant.in_place:
                    old = names[variant.args[variant.overwritten]]
                    call += f", or {entries[id(variant.in_place)]} in the memory of {old}"
                yield "  " * (len(ways) > 1) + call
        declared(node.name, type)
    yield f"return {', '.join(names[name] for _, name in graph.outputs)}"
    for _, part in derivation.parts.values():
        yield "For the strata of a layered product:"
        yield from (f"  {line}" for line in _plan(part, entries))


def code_of(derivation: Derivation, isa: Isa, target: str) -> dict[str, str]:
    """For each device, its file without the head that says what was proved."""
    files = {}
    for device in [target] if target in DEVICES else dict.fromkeys(["", derivation.device]):
        kernels = [kernel for kernel in derivation.kernels if kernel.device == device]
        source = print_gpu(kernels, DEVICES[device]) if device else print_c(kernels, isa)
        lines = _plan(derivation, dict(zip(map(id, kernels), entry_names(kernels), strict=True)))
        plan = "// Plan:    " + f"\n{_INDENT}".join(lines)
        files[device] = f"{plan}\n//\n{source.text}"
    return files


def sources_of(admitted: Admitted, isa: Isa, target: str) -> dict[str, str]:
    files = code_of(admitted.derivation, isa, target).items()
    return {SOURCES[device]: _claims(admitted, device) + code for device, code in files}
