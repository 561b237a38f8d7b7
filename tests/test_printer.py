"""The printed C against the kernel interpreter, and under the sanitizers."""

import platform
import re
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mutation import NETWORK_SUBJECTS, SUBJECTS
from support import assert_same_bits, load_tested, signatures

import tokitai_verify as tv
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.types import MACHINE, bits
from tokitai_verify.kernel.grid import boxes
from tokitai_verify.reference.interpreter import interpret
from tokitai_verify.reference.samples import awkward
from tokitai_verify.runtime import pool, toolchain
from tokitai_verify.source import instructions, isa
from tokitai_verify.source.instructions import Instruction
from tokitai_verify.source.printer import Source, compiler_options, print_c

AWKWARD = (0, 1, 2, 5, 7, 15, 17, 33, 65)
LONG = ((7, 513, 17), (1, 1025, 65), (3, 2, 4099), (259, 515, 5), (13, 1, 1031))


@cache
def kernels_for(schedule_isa):
    """Each subject's kernel as it is scheduled for this instruction set."""
    return [
        replace(subject, unit=schedule_isa).kernel
        for subject in SUBJECTS[1:]
        if schedule_isa == isa.GFNI or not subject.scale
    ]


@pytest.fixture(scope="module", params=["avx512gfni", "avx2", "portable"])
def built(request):
    if (scheduled := isa.ISAS[request.param]) not in isa.available():
        pytest.skip(f"this processor has no {request.param}")
    kernels = kernels_for(scheduled)
    source = print_c(kernels, scheduled)
    return kernels, source, load_tested(source)


def shapes_of(kernel, sizes):
    named = dict(zip(kernel.stages.sizes, sizes, strict=True))
    buffers = (*kernel.stages.inputs, kernel.stages.output)
    return [(MACHINE[b.type].dtype, tuple(evaluate(n, named) for n in b.shape)) for b in buffers]


@settings(max_examples=35)
@given(
    st.integers(0, len(SUBJECTS) - 2),
    st.tuples(*[st.sampled_from(AWKWARD[:-1])] * 3),
    st.integers(1, 4),
)
@pytest.mark.optimised
def test_the_c_does_what_the_interpreter_does(built, number, lengths, threads):
    kernels, source, library = built
    number %= len(kernels)
    kernel, random = kernels[number], np.random.default_rng(lengths)
    sizes = lengths[: len(kernel.stages.sizes)]
    *given, (dtype, shape) = shapes_of(kernel, sizes)
    inputs, out = [awkward(random, *each, share=0.05) for each in given], np.empty(shape, dtype)
    pool.prepare(kernel, library[source.entries[number]], sizes, threads)([*inputs, out])
    assert_same_bits(out, interpret(kernel, sizes, inputs, boxes(kernel, sizes, threads)))


HARNESS = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef void kernel(void *const *, const int64_t *, const int64_t *, void *const *);
static int numbers(int64_t *into) {
  int count;
  if (scanf("%d", &count) != 1) exit(0);
  for (int n = 0; n < count; n++) if (scanf("%ld", &into[n]) != 1) exit(9);
  return count;
}
int main(void) {
  kernel *kernels[] = {ENTRIES};
  for (int64_t which[1], bytes[16], sizes[16], box[32];;) {
    void *memory[16];
    numbers(which);
    int buffers = numbers(bytes), all = buffers + numbers(bytes + buffers);
    numbers(sizes), numbers(box);
    for (int n = 0; n < all; n++) memset(memory[n] = malloc(bytes[n]), 1, bytes[n]);
    kernels[*which](memory, sizes, box, memory + buffers);
    for (int n = 0; n < all; n++) free(memory[n]);
    puts("ran");
  }
}
"""


def sanitized(kernels, folder, shortened=0, long=LONG):
    """Masked intrinsics escape the sanitizer, so the loads and stores are the portable ones."""
    source, calls = print_c(kernels, isa.PORTABLE), []
    (folder / "main.c").write_text(
        source.text + HARNESS.replace("ENTRIES", ", ".join(source.entries))
    )
    options = [
        "-Og",
        "--param=asan-instrumentation-with-call-threshold=0",  # it builds faster so
        "-ffp-contract=off",
        "-Wno-psabi",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
    ]
    subprocess.run(
        [toolchain.compiler(), *options, "main.c", "-o", "main", "-lm"], cwd=folder, check=True
    )
    random = np.random.default_rng(0)
    for number, kernel in enumerate(kernels):
        for lengths in [*random.choice(AWKWARD, (25, 3)).tolist(), *long]:
            sizes = lengths[: len(kernel.stages.sizes)]
            named = dict(zip(kernel.stages.sizes, sizes, strict=True))
            if not all(evaluate(fact, named) for fact in kernel.stages.given):
                continue
            room = [
                dtype.itemsize * int(np.prod(shape)) for dtype, shape in shapes_of(kernel, sizes)
            ]
            room[-1] -= shortened * bool(room[-1])
            for box in boxes(kernel, sizes, int(random.integers(1, 4))):
                groups = (
                    [number],
                    room,
                    pool.scratch_bytes(kernel),
                    sizes,
                    [n for axis in box for n in axis],
                )
                calls.append(" ".join(str(n) for group in groups for n in (len(group), *group)))
    done = subprocess.run(
        [folder / "main"],
        input="\n".join(calls),
        text=True,
        capture_output=True,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    return done, len(calls)


@pytest.mark.parametrize(
    ("subjects", "long"), [(SUBJECTS, LONG), (NETWORK_SUBJECTS, ())], ids=["products", "networks"]
)
def test_clean_under_the_address_and_undefined_behaviour_sanitizers(subjects, long, tmp_path):
    """Every byte is 1, so each index that a gather or a scatter reads is far out of range."""
    done, calls = sanitized([subject.kernel for subject in subjects], tmp_path, long=long)
    assert (done.returncode, done.stderr, done.stdout.count("ran")) == (0, "", calls)


def test_the_sanitizer_would_notice_one_byte(tmp_path):
    done, _ = sanitized(kernels_for(isa.AVX2)[-1:], tmp_path, shortened=1)
    assert done.returncode and "AddressSanitizer" in done.stderr


COMMON = {"f16", "bf16", "f32", "f64", "i32", "i64", "n8", "n16", "n32", "n64", "b8", "bool_"}


def whole_table(chosen):
    """Each row at a register's width, and the commonest types on every row and as scalars."""
    found = set()
    for op, operand, result in signatures():
        lanes = 8 * chosen.vector_bytes // max(bits(operand), bits(result))
        whole, common = Instruction(op, operand, result, lanes), {operand, result} <= COMMON
        if chosen == isa.PORTABLE:
            found |= {whole, replace(whole, lanes=1 if common else lanes)}
        elif chosen in (isa.VNNI, isa.GFNI):
            found |= {whole} if whole.row(chosen) != whole.row(isa.AVX512) else set()
        elif common or whole.row(chosen).feature:
            found.add(whole)
        if op in ("max", "min", "fma") and chosen in (isa.AVX2, isa.AVX512):
            halves = (replace(whole, lanes=lanes // n) for n in (2, 4) if lanes >= 2 * n)
            found |= {each for each in halves if each.row(chosen).feature}
    head = print_c([], chosen).text + "#include <immintrin.h>\n" * bool(chosen.features)
    typedefs = {name: text for each in found for name, text in each.typedefs().items()}
    text = "\n".join(
        [head, *sorted(typedefs.values()), *(each.definition(chosen) for each in sorted(found))]
    )
    return Source(text + "\n", (), tuple(sorted(found)), chosen)


@pytest.mark.optimised
def test_the_table_agrees_with_the_hardware(every_isa):
    load_tested(whole_table(every_isa))


def test_that_covers_every_row():
    used = {i.row(each) for each in isa.ISAS.values() for i in whole_table(each).instructions}
    assert [row for row in instructions.TABLE if row not in used] == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs an x86 compiler")
def test_the_avx512_text_compiles_to_avx512():
    command = [
        toolchain.compiler(),
        *compiler_options(isa.AVX512),
        "-Og",
        "-Werror",
        "-Wno-psabi",
        "-xc",
        "-S",
        "-",
        "-o-",
    ]
    text = print_c(kernels_for(isa.AVX512), isa.AVX512).text
    assembly = subprocess.run(
        command, input=text, text=True, capture_output=True, check=True
    ).stdout
    assert re.search(r"vfmadd\d+ps\t.*%zmm", assembly) and "{%k1}" in assembly


@pytest.mark.parametrize(
    ("op", "spelling"),
    [("fma", "return a * b + c;"), ("max", "return a;"), ("load", "return *(${V}_unaligned *)p;")],
)
def test_a_wrong_row_is_caught_before_any_kernel_runs(op, spelling, monkeypatch):
    monkeypatch.setattr(
        instructions, "TABLE", (instructions.Row(op, "f32", spelling), *instructions.TABLE)
    )
    program = tv.program(lambda a: tv.relu(a @ a), a=tv.f32[3, 3])
    with pytest.raises(tv.ToolchainError, match=f"the instruction {op}_f32"):
        tv.compile(program, numerics="exact")


@given(st.tuples(*[st.integers(0, 70)] * 3), st.integers(1, 40))
def test_boxes_partition_the_grid(sizes, parts):
    kernel = SUBJECTS[0].kernel
    named = dict(zip(kernel.stages.sizes, sizes, strict=True))
    covered = np.zeros([evaluate(axis.extent, named) for axis in kernel.grid], int)
    cut = boxes(kernel, sizes, parts)
    for box in cut:
        assert all(
            0 <= start < stop <= n for (start, stop), n in zip(box, covered.shape, strict=True)
        )
        covered[tuple(slice(*axis) for axis in box)] += 1
    assert (covered == 1).all() and len(cut) <= parts
