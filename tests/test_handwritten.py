"""Users' kernels: right ones are proved and run, and a planted fault is refuted at its line."""

import json
import re
import runpy
from functools import cache

import numpy as np
import pytest
import written
from support import ROOT, assert_same_bits, draw, traced

import tokitai_verify as tv
from tokitai_verify import compiling
from tokitai_verify import handwritten as hw
from tokitai_verify.algebra.expr import Const, Function
from tokitai_verify.checker.equality import equal_by, instantiate
from tokitai_verify.cli.main import main
from tokitai_verify.handwritten.specification import Specification
from tokitai_verify.plan import Options
from tokitai_verify.provers import discharge
from tokitai_verify.reference import samples
from tokitai_verify.reference.blocks import interpreted

WRITTEN, STEPS = ROOT / "obligations/kernels/written.py", ROOT / "examples/gemm/steps.py"
GPU = ROOT / "examples/gemm/gpu.py"
FOUR = Function(("q",), Const(4))
SIZES = [{"M": 7, "K": 19, "N": 70}, {"M": 2, "K": 0, "N": 3}]


@pytest.fixture(autouse=True)
def one_solver(monkeypatch):
    """Starting a second would take longer than these proofs do."""
    monkeypatch.setattr(discharge, "_USUAL_SOLVERS", 1)


@cache
def defined(path):
    return runpy.run_path(str(path))


def proved(kernel, numerics="real"):
    return compiling.proved(kernel, Options(numerics=numerics), keep_target=True)


def assert_right(kernel, run, plan, sizes=SIZES):
    """Bit for bit if the plan is exact; or else on small integers, whose sums do not round."""
    reference = tv.compile(kernel._specification, target="reference")
    kind = samples.ordinary if plan.ledger.numerics == "exact" else samples.small_integers
    for own in sizes:
        inputs = draw(plan, own, kind=kind)
        assert_same_bits(run(inputs), reference(**inputs))


def assert_interprets_right(kernel, plan):
    """The interpreter stands in for the compiler, which would take longer than the proof."""
    ((variant,),) = plan._admitted.derivation.variants.values()

    def run(inputs):
        graph = plan._model.graph
        sizes = plan._guards.sizes([array.shape for array in inputs.values()])
        arrays = {graph.inputs[label].name: array for label, array in inputs.items()}
        given = [sizes[size.name] for size in variant.sizes]
        return interpreted(variant.kernel, given, [arrays[name] for name in variant.args], 3)

    assert_right(kernel, run, plan, [{"M": 3, "K": 11, "N": 9}, SIZES[1]])


def planted(folder, path, name, old, new):
    """The kernel with one change, and the line of that."""
    text = path.read_text()
    at = text.index(old, text.index(f"def {name}("))
    (copy := folder / path.name).write_text(text[:at] + new + text[at + len(old) :])
    return runpy.run_path(str(copy))[name], text.count("\n", 0, at) + 1


EXACT = "blocked by_hand epilogue with_tail turned softmax fixed_integers a_step_ahead rotated"
REAL = "plus_equals sums_of_slabs mean_in_lanes block_sums on_gpu"


@pytest.mark.parametrize("name", [*EXACT.split(), *REAL.split()])
def test_a_right_kernel_is_proved(name):
    kernel = getattr(written, name)
    assert_interprets_right(kernel, proved(kernel, "exact" if name in EXACT.split() else "real"))


@pytest.mark.parametrize("name", ["naive", "vectors", "tiled", "packed", "scheduled"])
def test_the_tutorials_steps_equal_the_reference(name):
    kernel = defined(STEPS)[name]
    plan = tv.compile(kernel, numerics="exact", threads=2)
    assert_right(
        kernel, lambda inputs: plan(**inputs), plan, [*SIZES, {"M": 13, "K": 530, "N": 270}]
    )


def test_a_gpu_kernel_runs(gpu):
    kernel = defined(GPU)["tiles"]
    plan = tv.compile(kernel, target=gpu, numerics="exact")
    assert_right(kernel, lambda inputs: plan(**inputs), plan, SIZES[:1])
    assert plan.ledger.device == gpu


def test_terms_of_zero_may_pad_a_tile_over_the_reals_alone(tmp_path):
    kernel, _ = planted(tmp_path, WRITTEN, "shared_tiles", "min(8, K - k0)", "8")
    assert_interprets_right(kernel, plan := proved(kernel))
    assert "dot_padded" in plan.ledger.rewrites[-1].theorems
    with pytest.raises(tv.UnprovedError, match="could not infer that the terms past the last"):
        proved(kernel, "exact")


@pytest.mark.parametrize(
    ("equation", "given"),
    [
        ("dot_padded", lambda terms: {"L": terms // 4 * 4}),
        ("dot_in_slabs", lambda terms: {"W": Const(4), "Q": terms // 4, "n": FOUR}),
        ("dot_in_slabs", lambda terms: {"W": Const(4), "Q": (terms + 3) // 4, "n": FOUR}),
    ],
)
def test_slabs_and_padding_must_hold_each_term(equation, given):
    wanted = Specification(written.matmul._model, "real")
    (use,) = wanted.plain._of_dot(equation, given).uses
    facts, (before, after, _) = wanted.stages.given, instantiate(use)
    found = equal_by("lowering", "it", facts, (), before, [use], after, "real")
    with pytest.raises(tv.RefutedError, match=f"{equation} applies"):
        discharge.discharge([*found], discharge.Effort())


def test_the_manual_shows_the_examples_and_the_real_message(tmp_path):
    page, examples = (ROOT / "docs/kernels.md").read_text(), STEPS.read_text() + GPU.read_text()
    first, *shown = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert [code for code in shown if code not in examples + WRITTEN.read_text()] == []
    assert [name for name in hw.__all__ if f"hw.{name}" not in page] == []
    (tmp_path / "first.py").write_text(first)
    assert "assert" in first and runpy.run_path(str(tmp_path / "first.py"))
    resumed = "out[i, j : min(j + W, N)] if k0 > 0 else 0.0"
    with pytest.raises(tv.RefutedError) as refusal:
        proved(planted(tmp_path, STEPS, "packed", resumed, "0.0")[0])
    assert str(refusal.value) in page


def test_a_product_that_rounds_is_refuted_under_exact():
    with pytest.raises(tv.RefutedError, match=r"(?s)acc \+= b.*enters it by tv\.fma"):
        proved(written.plus_equals, "exact")


# The kernel, the change, how many lines below it the fault shows, and what is said.
FAULTS = {
    "dropped terms": ("blocked", "(0, K, 4)", "(0, K - 3, 4)", 0, "term 0 of 1 is left out"),
    "dropped elements": ("with_tail", "% 8, N)", "% 8, N - 1)", 0, r"out\[0\] is never written"),
    "empty sum": ("epilogue", "max(K, 1)", "K", 0, "at M = 1, K = 0, N = 1"),
    "overrun": ("by_hand", "a[i, k + 1]", "a[i, k + 2]", 0, r"a\[0, 2\] is outside its shape"),
    "floor": ("rotated", "x[j]", "x[(j - 4) % 4]", 0, "an index divides -4 by 4"),
    "wrong start": ("blocked", "= 0.0", "= 1.0", 0, "starts wrong: here it has 1.0"),
    "no start": ("blocked", "out[i, j] = 0.0", "pass", 6, "is read before it is written"),
    "repeated update": ("blocked", "k0 + 4", "k0 + 5", 2, "K = 5.*k = 4.*term 4 .* second time"),
    "wrong operand": ("plus_equals", "a[i, k]", "a[i, 0]", 0, r"a\[0, 0\], where .* a\[0, 1\]"),
    "wrong divisor": ("mean_in_lanes", "total / N", "total / M", 0, "it has 1, where .* has 2"),
    "no epilogue": ("epilogue", "8 >= K", "8 > K", 3, "K = 8.*`max` is missing"),
    "two boxes": ("plus_equals", "out[i, j]", "out[0, j]", 0, "two threads .* i = 1.*i = 0"),
    "wrong cell": ("shared_tiles", "right[k, x]", "right[x, k]", 0, r"put in right\[0, 1\]"),
    "early read": ("shared_tiles", "hw.barrier()  # filled", "pass", 2, "thread 0 writes it"),
    "early write": ("shared_tiles", "hw.barrier()  # read", "pass", -5, "K = 9.*thread 1 reads"),
    "divergent": (
        "shared_tiles",
        "hw.barrier()  # read",
        "if i < M: hw.barrier()",
        0,
        "8 does not",
    ),
    "one cell": ("shared_tiles", "left[y, x] =", "left[y, x // 2] =", 0, "thread 0 and thread 1"),
    "overflow": ("on_gpu", "x[i]", "x[i * 4 // 4]", 0, r"overflows 32 bits.*N = \d{9}"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_refuted_at_its_line(fault, tmp_path):
    name, old, new, below, said = FAULTS[fault]
    kernel, line = planted(tmp_path, WRITTEN, name, old, new)
    with pytest.raises(tv.RefutedError, match=f"(?s)^refuted: written.py:{line + below}: .*{said}"):
        proved(kernel)


@pytest.mark.parametrize(
    ("name", "old", "new", "below", "said"),
    [
        ("rotated", "hw.owner(", "pass  # ", 2, "could not infer which value of i writes each"),
        ("a_step_ahead", "after(j, i)", "after(j + 1, i)", -1, "loop j starts right for total"),
        ("softmax", "/= total", "*= 1 / total", 0, "the specification's own operations"),
    ],
)
def test_a_right_kernel_is_never_refuted(name, old, new, below, said, tmp_path):
    kernel, line = planted(tmp_path, WRITTEN, name, old, new)
    with pytest.raises(tv.UnprovedError, match=f"^written.py:{line + below}: .*{said}"):
        proved(kernel)


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("while N: pass", "cannot hold this"),
        ("for i in range(N): break", "cannot hold this"),
        ("for i in [0, 1]: pass", "cannot hold this"),
        ("for i in range(0, 8, N): pass", "step of a range is a constant"),
        ("for i in hw.unrolled(N): pass", "at most 64 iterations"),
        ("for i in hw.parallel(N): out[i] = 0", "parallel loops lie around all"),
        ("out[0] = [v for v in x]", "cannot hold `"),
        ("out[0] = z", "z is not defined"),
        ("out[0] = math.exp(x[0])", "TypeError|traced"),
        ("out[0] = x", "the whole array x"),
        ("out[0] = x[0].astype(tv.f64)", "f64 where f32 is needed"),
        ("out[0, 0] = 1", "has 1 axes, and is given 2"),
        ("out[-1] = 1", "cannot be negative"),
        ("out[x[0]] = 1", "an index is made of"),
        ("out[8 // N] = 1", "only by a positive constant"),
        ("out[:] = 1", "from 1 to 64 lanes"),
        ("out[0:4] = x[0:8]", "8 lanes does not fit into 4"),
        ("x[0] = 1", "x is an input"),
        ("if x[0] > 0: pass", "cannot depend on data"),
        ("if N > 0: N = N - 1", "only a value can change"),
        ("t = hw.local(N)", "positive constants"),
        ("t = hw.local(2**40)", "bytes, of at most"),
        ("hw.barrier()", "is for a GPU"),
        ("hw.holds(out, lambda i: 0)", "inside the loop"),
        ("for i in range(N): hw.holds(out, lambda c: out[c])", "in terms of the inputs"),
    ],
)
def test_what_the_language_lacks_is_refused_with_its_line(statement, said, tmp_path):
    new = f"N = len(x)\n    {statement}"
    kernel, line = planted(tmp_path, WRITTEN, "with_tail", "N = len(x)", new)
    with pytest.raises(tv.InputError, match=f"^written.py:{line + 1}: .*({said})"):
        proved(kernel)


def test_a_specification_that_no_kernel_can_meet_is_refused():
    def kernel(x, out):
        out[0] = x[0]

    for program, said in [
        (traced(lambda x: (x + 1, x + 2), x="N"), "one output"),
        (traced(lambda x: x + np.float32([1, 2]), x=(2,)), "make it an input"),
        (traced(lambda x: x + x, tv.GF(7), x="N"), "not GF"),
        (traced(lambda x: x, x="N"), "computes nothing"),
        (traced(lambda y, x: x + y, y="N", x="N"), "must be y, x, out"),
    ]:
        with pytest.raises(tv.InputError, match=said):
            proved(hw.kernel(program)(kernel))
    with pytest.raises(tv.InputError, match="is for cpu, not cuda"):
        tv.compile(written.rotated, target="cuda")
    with pytest.raises(tv.InputError, match="multiple of 64 threads"):
        tv.compile(hw.kernel(traced(lambda x: -x, x="N"), block=32)(kernel), target="hip")


def test_a_schedule_fuses_an_epilogue_and_a_bad_one_is_refused():
    def steps(nest, order=lambda k0, k1: (k0, k1)):
        i, j, k = nest.loops
        (i0, r), (j0, lane), ks = nest.split(i, 2), nest.split(j, 4), nest.split(k, 4)
        nest.reorder(j0, i0, *order(*ks), r, lane)
        nest.unroll(r)
        nest.vectorise(lane)
        nest.pack("a", before=order(*ks)[1])

    right = hw.schedule(written.layer)(steps)
    assert_interprets_right(right, proved(right, "exact"))
    with pytest.raises(tv.InputError, match=r"test_handwritten.py:\d+: a buffer holds whole tiles"):
        hw.schedule(written.layer)(lambda nest: steps(nest, lambda k0, k1: (k1, k0)))
    with pytest.raises(tv.InputError, match="cannot be shared out among threads"):
        hw.schedule(written.matmul)(lambda nest: nest.parallel(nest.loops[2]))
    turned = hw.schedule(written.row_sums)(lambda x: x.reorder(*x.split(x.loops[1], 2)[::-1]))
    with pytest.raises(tv.RefutedError, match="small integers agree"):
        proved(turned, "exact")


NAMES = """
import tokitai_verify as tv
from tokitai_verify import handwritten as hw

@hw.kernel(tv.program(lambda volatile: volatile * 3, volatile=tv.f32["*/ size"]))
def typedef(volatile, goto):
    for été in range(len(volatile)):
        switch = volatile[été]
        goto[été] = switch * 3
"""


def test_the_command_saves_a_plan_that_keeps_its_kernel(tmp_path, capsys, monkeypatch):
    (file := tmp_path / "names.py").write_text(NAMES)
    saved, folder = tmp_path / "own.tkplan", tmp_path / "out"
    monkeypatch.setenv("TOKITAI_ISA", "portable")
    assert main(["kernel", str(file), "--plan", str(saved), "--emit", str(folder), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "proved"
    source = (folder / "kernels.c").read_text()
    assert "tokitai_handwritten_0" in source
    assert not re.search(
        "volatile|goto|switch|été|size\\b", source.partition("handwritten_0_body")[2]
    )
    # Either of these would have any other plan made afresh.
    monkeypatch.delenv("TOKITAI_ISA")
    plan = tv.compile(saved, numerics="exact")
    assert [kernel.name for kernel in plan._admitted.derivation.kernels] == ["handwritten"]
    assert (plan([1, 2]).tolist(), plan.ledger.numerics) == ([3, 6], "exact")
    with pytest.raises(tv.InputError, match="takes each of volatile once"):
        plan([1], volatile=[2])
    with pytest.raises(tv.InputError, match="handwritten kernel for cpu, not cuda"):
        tv.compile(saved, target="cuda")


def test_format_2_opens_with_a_users_kernel():
    """It was saved for the portable instruction set, and sums in slabs. Never remake it."""
    plan = tv.load_plan(ROOT / "tests/data/format-2-handwritten.tkplan")
    assert [kernel.name for kernel in plan._admitted.derivation.kernels] == ["handwritten"]
    assert plan([[1, 2, 3, 4, 5]], [[1]] * 5).tolist() == [[15]]


def test_the_commands_other_verdicts(tmp_path, capsys):
    def verdict(*arguments):
        return main(["kernel", *map(str, arguments), "--json"]), json.loads(capsys.readouterr().out)

    _, line = planted(tmp_path, WRITTEN, "on_gpu", "N), 64)", "N), 32)")
    status, facts = verdict(tmp_path / "written.py:on_gpu", "--target", "hip")
    assert (status, facts["file"], facts["line"]) == (1, "written.py", line + 1)
    place = facts["sizes"], facts["threads"], facts["indices"]
    assert place == ({"N": 33}, [0, 32], {"first": 0, "i": 32})
    planted(tmp_path, WRITTEN, "rotated", "hw.owner(", "pass  # ")
    assert verdict(tmp_path / "written.py:rotated")[0] == 3
    for file, said in [(WRITTEN, "name one of"), (ROOT / "examples/programs.py", "no kernel")]:
        status, facts = verdict(file)
        assert status == 2 and said in facts["message"]
