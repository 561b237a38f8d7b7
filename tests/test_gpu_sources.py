"""What `--emit` writes: for the vendors' compilers, under sanitizers, and in `kernels/`."""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import headline as headline_kernels
import numpy as np
import pytest
import shim
from support import ROOT, assert_same_bits, draw, headline, needs, thorough, traced

import tokitai_verify as tv
from tokitai_verify.algebra.expr import Const, Read
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.cli import main as cli
from tokitai_verify.compiling import proved
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.devices import CUDA, DEVICES
from tokitai_verify.kernel.ir import shared_offsets
from tokitai_verify.listing import SOURCES
from tokitai_verify.plan import Options
from tokitai_verify.reference import samples
from tokitai_verify.reference.evaluate import reference
from tokitai_verify.runtime import toolchain
from tokitai_verify.runtime.gpu import cuda, hip, probes
from tokitai_verify.source.gpu_printer import print_gpu
from tokitai_verify.source.gpu_table import OPTIONS

INSTRUCTIONS = {
    "f32_layer": (["fma.rn.f32"], ["v_(pk_)?fmac?_f32"]),
    "bf16_layer": (
        ["mma.sync.aligned.m16n8k16.row.col.f32.bf16", "ldmatrix.*trans", "cp.async.cg"],
        ["v_mfma_f32_16x16x16bf16_1k"],
    ),
    **{
        name: (["mma.sync.aligned.m16n8k32.row.col.s32.u8.s8"], ["v_mfma_i32_16x16x16i8"])
        for name in ("gf65521_product", "mersenne31_product")
    },
}
LENGTHS = {"gf65521_product": [(16, 136, 16)], "reductions": [(9, 70, 0), (2, 2100, 0)]}
REDUCTIONS = traced(lambda a: (a.sum(1), a.argmax(0), a * a), a="MK")


def emitted(name, target, folder):
    program = f"{ROOT}/kernels/programs.py:{name}"
    assert cli.main(["check", program, "--target", target, "--emit", str(folder)]) == 0
    return folder / SOURCES[target]


def output_of(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        (name, each) if n % 2 == m else thorough(name, each)
        for n, name in enumerate(INSTRUCTIONS)
        for m, each in enumerate(("sm_80", "sm_90a"))
    ],
)
def test_nvcc_takes_it_and_spills_nothing(name, architecture, tmp_path):
    needs("nvcc")
    nvcc = toolchain.vendor_program("nvcc", "CUDA_HOME", "")
    source = emitted(name, "cuda", tmp_path)
    (kept := tmp_path / architecture).mkdir()
    options = ["-cubin", f"-arch={architecture}", "-Xptxas=-v", "--keep", f"--keep-dir={kept}"]
    report = output_of(nvcc, *options, *OPTIONS["cuda"], source, "-o", kept / "out")
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    assert frames == [("0", "0")] * source.read_text().count("__global__")
    assembly = "".join(file.read_text() for file in kept.glob("*.ptx"))
    assert all(re.search(instruction, assembly) for instruction in INSTRUCTIONS[name][0])


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_hipcc_takes_it_and_spills_nothing(name, tmp_path, monkeypatch):
    needs("hipcc")
    monkeypatch.chdir(tmp_path)
    source, options = emitted(name, "hip", tmp_path), ["--genco", "--offload-arch=gfx90a"]
    hipcc = toolchain.vendor_program("hipcc", "ROCM_PATH", "")
    output_of(hipcc, *options, *OPTIONS["hip"], "-save-temps", source, "-oout", HIP_PLATFORM="amd")
    assembly = "".join(file.read_text() for file in tmp_path.glob("*gfx90a*.s"))
    kernels = source.read_text().count("__global__")
    assert re.findall(r"\.private_segment_fixed_size: (\d+)", assembly) == ["0"] * kernels
    assert re.findall(r"\.vgpr_spill_count: (\d+)", assembly) == ["0"] * kernels
    assert all(re.search(instruction, assembly) for instruction in INSTRUCTIONS[name][1])


@pytest.mark.parametrize(("target", "compiler"), [("cuda", "nvcc"), ("hip", "hipcc")])
def test_the_runtimes_own_commands_compile_kernels_with_their_probes(target, compiler):
    needs(compiler)
    kernels = [
        kernel
        for program in (REDUCTIONS, headline("bf16_layer"))
        for kernel in proved(program, Options(target))._admitted.derivation.kernels
    ]
    source = print_gpu(kernels, DEVICES[target])
    text = source.text + probes.probe_text(source)
    binary = cuda.compiled(text, "sm_90") if target == "cuda" else hip.compiled(text)
    assert all(
        name.encode() in binary for name in (*probes.rows_of(source), source.entries[-1].name)
    )


def test_nvcc_reads_the_output_again_after_a_barrier(tmp_path):
    """Told that the output is restricted, it would go on with what the thread itself stored."""
    needs("nvcc")
    (kernel,) = proved(traced(lambda a: -a, a="N"), Options("cuda"))._admitted.derivation.kernels
    own, given = Read("out", (ir.THREAD,), "f32"), Read("x0", (ir.THREAD,), "f32")
    stores = [(ir.THREAD, Const(0, "f32")), ((ir.THREAD + 1) % 256, given), (ir.THREAD, own + own)]
    body = [s for at, value in stores for s in (ir.Store("out", (at,), value), ir.Barrier())]
    (source := tmp_path / "k.cu").write_text(print_gpu([replace(kernel, body=body)], CUDA).text)
    nvcc = toolchain.vendor_program("nvcc", "CUDA_HOME", "")
    output_of(nvcc, "-ptx", "-arch=sm_80", *OPTIONS["cuda"], source, "-o", tmp_path / "k.ptx")
    assert len(re.findall(r"ld\.global", (tmp_path / "k.ptx").read_text())) == 2


def test_hipcc_rounds_a_sum_before_it_narrows_it(tmp_path, monkeypatch):
    needs("hipcc")
    monkeypatch.chdir(tmp_path)
    program = traced(lambda a, b: (a @ b).astype(tv.f16), a=("M", 1), b=(1, "N"))
    plan = proved(program, Options("hip", "exact"))
    Path("k.hip").write_text(plan._sources()["kernels.hip"])
    options = ["--genco", "--offload-arch=gfx90a", *OPTIONS["hip"], "-save-temps", "k.hip"]
    output_of(toolchain.vendor_program("hipcc", "ROCM_PATH", ""), *options, HIP_PLATFORM="amd")
    assembly = "".join(file.read_text() for file in tmp_path.glob("*gfx90a*.s"))
    assert "v_cvt_f16_f32" in assembly and "v_fma_mixlo" not in assembly


def run_sanitized(plan, sanitizer, lengths, change=lambda text: text):
    derivation, target = plan._admitted.derivation, plan.ledger.device
    text = change(plan._sources()[SOURCES[target]])
    program = shim.sanitized(f"{os.environ['TOKITAI_CACHE']}/shim", text, target, sanitizer)
    entries = print_gpu(derivation.kernels, DEVICES[target]).entries
    names = {id(kernel): e.name for kernel, e in zip(derivation.kernels, entries, strict=True)}
    for each in lengths:
        given = dict(zip("MKN", each, strict=True))
        inputs, sizes = (
            draw(plan, given, 0, samples.small_integers),
            {f"${k}": given[k] for k in given},
        )
        values = {node.name: inputs[label] for label, node in derivation.graph.inputs.items()}
        for name, type, variant in (
            p for n in derivation.variants for p in derivation.passes(n, sizes)
        ):
            kernel, numbers = variant.kernel, [evaluate(size, sizes) for size in variant.sizes]
            own = dict(zip(kernel.stages.sizes, numbers, strict=True))
            blocks = np.prod([evaluate(axis.extent, own) for axis in kernel.grid], dtype=int)
            out = np.zeros([evaluate(axis, sizes) for axis in type.shape], type.domain.dtype)
            shape = (blocks, kernel.threads, shared_offsets(kernel, 16)[-1])
            arrays = [*(values[arg] for arg in variant.args), out]
            values[name] = program.launch(names[id(kernel)], *shape, arrays, numbers)[-1]
        expected = reference(plan._model, inputs, sizes)
        for label, name in derivation.graph.outputs:
            assert_same_bits(values[name], expected[label])


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, target) for name in ("f32_layer", "bf16_layer") for target in DEVICES),
        *(("gf65521_product", "cuda"), thorough("gf65521_product", "hip")),
        *(("reductions", "hip"), thorough("reductions", "cuda")),
    ],
)
def test_it_equals_the_reference_under_thread_sanitizer(name, target):
    plan = proved(REDUCTIONS if name == "reductions" else headline(name), Options(target))
    run_sanitized(plan, "thread", LENGTHS.get(name, [(130, 136, 16)]))


@pytest.mark.parametrize("target", DEVICES)
def test_edges_under_address_sanitizer(target):
    plan = proved(headline("bf16_layer"), Options(target))
    run_sanitized(plan, "address,undefined", [(17, 83, 21), (16, 72, 24)])


def test_thread_sanitizer_sees_a_barrier_that_is_taken_out():
    plan = proved(REDUCTIONS, Options("hip"))
    with pytest.raises(AssertionError, match="data race"):
        run_sanitized(
            plan, "thread", [(2, 2100, 0)], lambda text: text.replace("__syncthreads();", "")
        )


@pytest.mark.parametrize("target", headline_kernels.TARGETS)
@pytest.mark.parametrize("name", headline_kernels.NAMES)
def test_the_kernels_folder_is_current(name, target):
    ((file, text),) = headline_kernels.generated(name, target).items()
    assert text.startswith("// Proved:") and "\n// Assumed:" in text
    assert (ROOT / "kernels" / file).read_text() == text, "run `make kernels`"


@pytest.mark.parametrize("slipped", ["", "#define float int\n", "// joined \\\n"])
def test_only_comments_may_stand_before_a_vendored_kernel(slipped, tmp_path):
    wanted = headline_kernels.generated("f32_layer", "cuda", prove=False)
    held = (ROOT / "kernels/f32_layer.cu").read_text()
    (tmp_path / "f32_layer.cu").write_text(held.replace("// Plan:", f"{slipped}// Plan:"))
    assert len(headline_kernels.faults(tmp_path, wanted, heads=False)) == bool(slipped)
