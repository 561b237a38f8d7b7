"""Mutates the tuned kernels. None may pass the checker and differ from the reference.

Writes `artifacts/mutation.json`: `make mutation`.
"""

import gc
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from multiprocessing import get_context
from typing import Any

import numpy as np
import results
from mutator import GPU_KINDS, KINDS, mutants

import tokitai_verify as tv
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.checker.lowering import passes
from tokitai_verify.checker.plan import derive
from tokitai_verify.checker.proposal import Launch, Proposal, Variant
from tokitai_verify.graph.graph import Graph
from tokitai_verify.graph.leaves import Constant, Input
from tokitai_verify.kernel.devices import CUDA, HIP, Device
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.producers.choices import Policy
from tokitai_verify.producers.planner import plan
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.reference.blocks import interpreted
from tokitai_verify.reference.evaluate import cross_check
from tokitai_verify.reference.samples import ordinary, small_integers
from tokitai_verify.runtime.tasks import shape_at
from tokitai_verify.source.isa import AVX2, AVX512, GFNI, PORTABLE, VNNI, Isa

Shapes = tuple[tuple[int, int, int], ...]

SMALL = ((1, 1, 1), (3, 0, 2), (13, 5, 37), (6, 17, 16), (5, 41, 3))
"""M, K, N."""
LARGE = {
    "gemm": ((7, 513, 17), (1, 2052, 2), (6, 2, 130), (2, 1, 1030), (260, 2, 3), (1, 1025, 1)),
    "other": ((2, 9, 4200), (70, 70, 2)),
}
"""These cross the edges of slabs, blocks and bands."""
ON_GPU = {
    "gemm": (((3, 0, 2), (8, 20, 16), (5, 3, 37)), ((1, 1, 1), (128, 4, 132), (129, 17, 3))),
    "other": (
        ((3, 0, 2), (8, 144, 16), (13, 21, 37)),
        ((1, 1, 1), (128, 32, 136), (129, 131, 3), (2, 288, 131)),
    ),
}
"""Small, then large. Without matrix instructions a slab is short, and slow to interpret."""


@dataclass(frozen=True)
class Subject:
    """One kernel of a program."""

    name: str
    function: Callable[..., Any]
    domain: tv.Domain
    shapes: dict[str, Any]
    kernel_name: str
    unit: Isa | Device
    numerics: str = "exact"
    scale: str | None = None
    sizes: tuple[Shapes, Shapes] | None = None

    @cached_property
    def program(self) -> tv.Program:
        types = {name: self.domain[tuple(axes)] for name, axes in self.shapes.items()}
        return tv.program(self.function, **types)

    @cached_property
    def proposal(self) -> Proposal:
        isa, device = (None, self.unit) if self.on_gpu else (self.unit, None)
        return plan(self.program._model.graph, self.numerics, isa, Policy(way=self.scale), device)

    @property
    def on_gpu(self) -> bool:
        return isinstance(self.unit, Device)

    @property
    def shapes_to_try(self) -> tuple[Shapes, Shapes]:
        """Those for every mutant, and those for the admitted ones too."""
        if self.sizes:
            return self.sizes
        if self.on_gpu:
            return ON_GPU.get(self.kernel.name, ON_GPU["other"])
        return SMALL, LARGE.get(self.kernel.name, LARGE["other"])

    @cached_property
    def graph(self) -> Graph:
        """After the rewrites."""
        return derive(self.program._model.graph, self.proposal, self.numerics).graph

    @cached_property
    def _found(self) -> tuple[str, Variant, Kernel]:
        return [
            (launch.node, variant, each.variant.kernel)
            for launch in self.proposal.launches
            for variant in launch.variants
            for each in passes(launch.node, self.graph.types[launch.node], variant)
            if each.variant.kernel.name == self.kernel_name
        ][-1]

    @property
    def kernel(self) -> Kernel:
        return self._found[2]

    def _variant_with(self, kernel: Kernel, variant: Variant) -> Variant:
        if split := variant.split:
            parts = (
                replace(t, variant=self._variant_with(kernel, t.variant)) for t in split.temporaries
            )
            variant = replace(variant, split=replace(split, temporaries=tuple(parts)))
        return replace(variant, kernel=kernel) if variant.kernel is self.kernel else variant

    def with_kernel(self, kernel: Kernel) -> Proposal:
        node, variant, _ = self._found
        own = Launch(node, (self._variant_with(kernel, variant),))
        launches = (own if each.node == node else each for each in self.proposal.launches)
        return replace(self.proposal, launches=tuple(launches))

    def verdict(self, kernel: Kernel) -> str:
        """`admitted`, `refuted`, `malformed` or `unknown`."""
        try:
            derivation = derive(self.program._model.graph, self.with_kernel(kernel), self.numerics)
        except tv.RefutedError:
            return "malformed"
        try:
            discharge(derivation.obligations, Effort(timeout=20))
        except (tv.RefutedError, tv.UnprovedError) as error:
            return "refuted" if isinstance(error, tv.RefutedError) else "unknown"
        return "admitted"

    def _result(
        self, proposal: Proposal, inputs: dict[str, Any], sizes: dict[str, int], threads: int
    ) -> np.ndarray:
        """The plan's output, with its kernels in the interpreter."""
        variants, values = {each.node: each.variants[-1] for each in proposal.launches}, {}
        for node in self.graph.nodes:
            type = self.graph.types[node.name]
            if isinstance(node.op, Input):
                values[node.name] = inputs[node.op.label]
            elif isinstance(node.op, Constant):
                values[node.name] = self.program._model.constants[node.op.digest]
            elif node.op.locality == "view":
                values[node.name] = values[node.args[0]].reshape(shape_at(type, sizes))
            else:
                for name, _, each in passes(node.name, type, variants[node.name]):
                    given = [evaluate(size, sizes) for size in each.sizes]
                    args = [values[arg] for arg in each.args]
                    values[name] = interpreted(each.kernel, given, args, threads)
        return values[self.graph.outputs[0][1]]

    def agrees(self, kernel: Kernel, shapes: Shapes, counts: tuple[int, ...] = (1, 4)) -> bool:
        """`counts` are the numbers of threads for the small shapes."""
        model, random, domain = self.program._model, np.random.default_rng(0), self.domain
        for number, lengths in enumerate(shapes):
            sizes = {f"${name}": length for name, length in zip("MKN", lengths, strict=True)}
            if not sizes["$K"] and self.name.startswith("argmax"):
                continue
            inputs = {
                label: small_integers(random, domain.dtype, shape)
                if self.numerics == "real"
                else ordinary(random, domain.dtype, shape, domain.size)
                for label, node in model.graph.inputs.items()
                for shape in [shape_at(model.graph.types[node.name], sizes)]
            }
            for threads in counts if shapes is SMALL else (1 + number % 2,):
                try:
                    result = self._result(self.with_kernel(kernel), inputs, sizes, threads)
                    cross_check(model, inputs, sizes, {"output": result}, self.numerics)
                except tv.RefutedError:
                    return False
        return True


def _layer(a: Any, b: Any, c: Any) -> Any:
    return tv.relu(a @ b + c)


_PRODUCT = {"a": "MK", "b": "KN"}
_LAYER = _PRODUCT | {"c": "N"}
_TURNED = {"a": "KM", "b": "NK", "c": "MN"}
SUBJECTS = (
    Subject("f32 layer, AVX2", _layer, tv.f32, _LAYER, "gemm", AVX2),
    Subject("f32 layer, AVX-512", _layer, tv.f32, _LAYER, "gemm", AVX512),
    Subject(
        "i64 transposed, portable", lambda a, b, c: c - a.T @ b.T, tv.i64, _TURNED, "gemm", PORTABLE
    ),
    Subject("GF(2^31 - 1)", lambda a, b, c: a @ b + c, tv.GF(2**31 - 1), _LAYER, "gemm", AVX2),
    Subject(
        "GF(65521) in limbs",
        lambda a, b: a @ b,
        tv.GF(65521),
        _PRODUCT,
        "gemm",
        VNNI,
        scale="words",
    ),
    Subject(
        "packing limbs", lambda a, b: a @ b, tv.GF(65521), _PRODUCT, "packing", VNNI, scale="words"
    ),
    Subject("GF(2^8) on GFNI", lambda a, b: a @ b, tv.GF(256), _PRODUCT, "gemm", GFNI),
    Subject("vector-matrix", _layer, tv.f32, _LAYER, "across", AVX2),
    Subject("matrix-vector", _layer, tv.f64, _LAYER, "nested", AVX2, "real"),
    Subject("argmax", lambda a: a.argmax(1) * 3, tv.f32, {"a": "MK"}, "across", AVX2),
    Subject(
        "pointwise", lambda a, b: a.T * b - b, tv.i32, {"a": "NM", "b": "N"}, "pointwise", AVX2
    ),
)
_WEIGHTS = np.random.default_rng(0).standard_normal((16, 32, 3, 3), np.float32)
_ROWS = (((1, 1, 1), (5, 19, 1), (2, 8, 1)), ((9, 70, 1), (4, 32, 1)))
_KEYS = tv.Size("K", min=1)


def _bin(x: Any) -> Any:
    return abs(x * 4).astype(tv.i64) % 5


NETWORK_SUBJECTS = (
    Subject(
        "softmax",
        lambda a: tv.softmax(a),
        tv.f32,
        {"a": ("M", _KEYS)},
        "nested",
        AVX2,
        "real",
        sizes=_ROWS,
    ),
    Subject(
        "layer norm",
        lambda a, b: tv.layer_norm(a, b),
        tv.f32,
        {"a": "MK", "b": "K"},
        "nested",
        AVX2,
        sizes=_ROWS,
    ),
    Subject(
        "attention",
        lambda a, b, c: tv.softmax(a @ b.T * 0.125) @ c,
        tv.f32,
        {"a": ("M", 3), "b": (_KEYS, 3), "c": (_KEYS, 4)},
        "attention",
        AVX2,
        "real",
        sizes=(((1, 1, 1), (3, 9, 1)), ((18, 5, 1), (2, 67, 1), (35, 2, 1))),
    ),
    Subject(
        "convolution",
        lambda a: tv.relu(tv.conv(a, _WEIGHTS, padding=1)),
        tv.f32,
        {"a": ("M", 32, 2, 2)},
        "gemm",
        AVX2,
        sizes=(((1, 1, 1),), ((0, 1, 1), (2, 1, 1), (3, 1, 1))),
    ),
    Subject(
        "gather",
        lambda a, b: tv.take(a, _bin(b), 0),
        tv.f32,
        {"a": (5, "N"), "b": "M"},
        "nested",
        AVX2,
    ),
    Subject(
        "scatter",
        lambda a, b, c: tv.index_add(a, _bin(b), c),
        tv.f32,
        {"a": (5, "N"), "b": "M", "c": "MN"},
        "scatter",
        AVX2,
    ),
    Subject("cumsum", lambda a: a.cumsum(1), tv.f32, {"a": "MK"}, "running", AVX2),
)
GPU_SUBJECTS = (
    Subject("f32 layer, CUDA", _layer, tv.f32, _LAYER, "gemm", CUDA),
    Subject("bf16 layer, CUDA", _layer, tv.bf16, _LAYER, "gemm_mma_bf16", CUDA, "real"),
    Subject(
        "f16 transposed, HIP",
        lambda a, b, c: c - a.T @ b.T,
        tv.f16,
        _TURNED,
        "gemm_mfma_f16",
        HIP,
        "real",
    ),
    Subject(
        "GF(251), CUDA",
        lambda a, b: a @ b,
        tv.GF(251),
        _PRODUCT,
        "gemm_mma_dot4",
        CUDA,
        scale="words",
    ),
    Subject(
        "GF(251), HIP",
        lambda a, b: a @ b,
        tv.GF(251),
        _PRODUCT,
        "gemm_mfma_dot4",
        HIP,
        scale="words",
    ),
    Subject("argmax, HIP", lambda a: a.argmax(1) * 3, tv.f32, {"a": "MK"}, "spread", HIP),
    Subject("row sums, CUDA", lambda a: a.sum(1) * 3, tv.i32, {"a": "MK"}, "strides", CUDA),
)


def outcomes(
    subject: Subject, each: int, seed: int, kinds: Iterable[str] = KINDS
) -> Iterator[tuple[str, str]]:
    """For `each` mutants of every kind, the kind and what became of the mutant."""
    kernel, (small, large) = subject.kernel, subject.shapes_to_try
    assert subject.verdict(kernel) == "admitted" and subject.agrees(kernel, small), subject.name
    for kind in (kind for kind in kinds if subject.on_gpu or kind not in GPU_KINDS):
        for mutant in islice(mutants(kernel, kind, f"{seed} {subject.name} {kind}"), each):
            verdict = subject.verdict(mutant)
            if verdict == "admitted":
                right = subject.agrees(mutant, small) and subject.agrees(mutant, large)
                verdict = "admitted, agrees" if right else "ADMITTED AND DIFFERS"
            elif verdict == "refuted" and kind != "witnesses":  # which change no code
                verdict += "" if subject.agrees(mutant, small, (4,)) else ", and seen to differ"
            yield kind, verdict


_ALL = (*GPU_SUBJECTS, *NETWORK_SUBJECTS, *SUBJECTS)
_QUICK = ("GF(65521) in limbs", "vector-matrix", "layer norm", "row sums, CUDA")


def _counted(number: int, each: int, seed: int) -> tuple[str, list[tuple[str, str]]]:
    gc.set_threshold(50_000)  # expressions are many and live long
    return _ALL[number].name, list(outcomes(_ALL[number], each, seed))


def headline(report: dict[str, Any]) -> dict[str, int]:
    total = Counter(report["total"])
    return {
        "mutants": total.total(),
        "refused": sum(
            n for verdict, n in total.items() if not verdict.lower().startswith("admit")
        ),
        "admitted_and_differ": total["ADMITTED AND DIFFERS"],
    }


def main() -> int:
    parser = results.parser(__doc__, "mutation.json")
    parser.add_argument("--each", type=int, default=12, help="mutants of each kind and kernel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=[each.name for each in _ALL], metavar="KERNEL")
    arguments = results.parsed(parser, "only")
    names, each = (_QUICK, 2) if arguments.quick else (arguments.only, arguments.each)
    numbers = [n for n, subject in enumerate(_ALL) if not names or subject.name in names]
    by_kind: dict[str, Counter[str]] = {kind: Counter() for kind in KINDS}
    by_kernel: dict[str, Counter[str]] = {}
    run = partial(_counted, each=each, seed=arguments.seed)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as workers:
        for name, found in workers.map(run, numbers):
            by_kernel[name] = Counter(verdict for _, verdict in found)
            for kind, verdict in found:
                by_kind[kind][verdict] += 1
            print(name, dict(by_kernel[name]), flush=True)
    total = sum(by_kind.values(), Counter[str]())
    report = {"seed": arguments.seed, "each": each, "mutants": total.total(), "total": total}
    print(json.dumps(report))
    on_gpu = [_ALL[number].name for number in numbers if _ALL[number].on_gpu]
    report |= {"by_kind": by_kind, "by_kernel": by_kernel, "on_gpu": on_gpu}
    results.save(
        arguments.out, {"headline": headline(report), "machine": results.machine()} | report
    )
    return 1 if total["ADMITTED AND DIFFERS"] or not total else 0


if __name__ == "__main__":
    sys.exit(main())
