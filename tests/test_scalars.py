"""The scalar functions and conversions: what they mean, in Python's own numbers, and in kernels."""

import math
import operator
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from support import assert_same_bits, draw, traced

import tokitai_verify as tv
from tokitai_verify import modes
from tokitai_verify.algebra.domains import NATIVE
from tokitai_verify.algebra.expr import App, Const, Read, cast
from tokitai_verify.algebra.laws import LAWS
from tokitai_verify.algebra.types import float_limits
from tokitai_verify.checker.equality import law_obligation
from tokitai_verify.checker.scope import Scope
from tokitai_verify.checker.stages import range_obligations
from tokitai_verify.frontend import library as lib
from tokitai_verify.frontend.array_files import read_inputs, write_outputs
from tokitai_verify.graph.pointwise import Apply, Convert, Where
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.reference import samples
from tokitai_verify.reference.arithmetic import exact_arithmetic
from tokitai_verify.reference.operators import converted
from tokitai_verify.runtime.gpu import dlpack
from tokitai_verify.stages.ir import Buffer, Stages

INTEGERS = [domain for domain in NATIVE if domain.dtype.kind in "iu"]
NARROW = [domain for domain in NATIVE if domain.wide != domain]
RANDOM = np.random.default_rng(0)


def truncated(a, b):
    return int(Fraction(a, b))


WHOLE = {
    "divide": lambda a, b: b and truncated(a, b),
    "fmod": lambda a, b: b and a - b * truncated(a, b),
    "floor_divide": lambda a, b: b and a // b,
    "remainder": lambda a, b: b and a % b,
    "pow": lambda a, b: pow(a, b, 2**64) if b >= 0 else a ** (b % 2) * (abs(a) == 1),
    "shift_left": lambda a, b: a << (b if 0 <= b < 64 else 64),
    "shift_right": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "less": operator.lt,
    "xor": operator.xor,
}


@pytest.mark.parametrize("domain", INTEGERS, ids=str)
@np.errstate(all="ignore")
def test_integer_functions_are_pythons_wrapped(domain):
    size = 8 * domain.dtype.itemsize
    values = np.append(
        samples.boundary_values(domain.dtype), samples.pointed(RANDOM, domain.dtype, 9)
    )
    values = np.append(values, np.array([2, 7, size - 1, size], domain.dtype))
    for name, function in WHOLE.items():
        got = exact_arithmetic(domain).applied(name, values[:, None], values).ravel().tolist()
        expected = (function(a, b) for a, b in product(values.tolist(), repeat=2))
        assert [n % 2**size for n in got] == [n % 2**size for n in expected], name


@pytest.mark.parametrize("domain", INTEGERS, ids=str)
@np.errstate(all="ignore")
def test_floats_truncate_and_saturate(domain):
    least, most = map(int, domain.extremes)
    x = [0.9, -0.9, -1.5, 2.5, 1e30, -1e30, most, least, most + 1, least - 1, most * 0.75]
    expected = [min(max(int(float(each)), least), most) for each in x] + [most, least, 0]
    x = np.array([*x, math.inf, -math.inf, math.nan], float)
    assert converted(x, domain.dtype).tolist() == expected


def beside_ties(target, source):
    """Numbers of `source` that lie just off the ties of `target`, and the nearest to each."""
    every = np.arange(2 ** (8 * target.dtype.itemsize - 1), dtype=f"u{target.dtype.itemsize}")
    every = every.view(target.dtype).astype("f4")[:: max(1, len(every) // 256)]
    limits, cases = float_limits(target.dtype), {}
    for low in every[(every >= limits.tiny) & (every < limits.max)].tolist():
        step = Fraction(2) ** (math.frexp(low)[1] - 1 - int(limits.nmant))
        tie = low + step / 2 if source.rounding else int(low) + step / 2
        if source.rounding:
            cases |= {math.nextafter(tie, 0): low, math.nextafter(tie, math.inf): float(low + step)}
        elif step >= 4 and tie < source.extremes[1]:
            cases |= {int(tie) - 1: low, int(tie) + 1: float(low + step)}
    if source != tv.u64:
        cases |= {-given: -nearest for given, nearest in cases.items()}
    return np.array([*cases], source.dtype), np.array([*cases.values()], "f4").astype(target.dtype)


@np.errstate(invalid="ignore")
@pytest.mark.optimised
def test_narrowing_rounds_once():
    pairs = [(tv.f64, each) for each in (tv.f16, tv.bf16, tv.f8e4m3fn, tv.f8e5m2fnuz)]
    pairs += [(each, tv.bf16) for each in (tv.i32, tv.i64, tv.u64)]
    given, expected = zip(*(beside_ties(target, source) for source, target in pairs), strict=True)

    def narrowed(a, b, c, d, e, f, g):
        xs = (a, b, c, d, e, f, g)
        return tuple(x.astype(target) for x, (_, target) in zip(xs, pairs, strict=True))

    types = {name: source[name.upper()] for name, (source, _) in zip("abcdefg", pairs, strict=True)}
    for target in ("reference", "cpu"):
        plan = tv.compile(tv.program(narrowed, **types), target=target, numerics="exact")
        results = plan.run(dict(zip(types, given, strict=True)))
        for got, nearest in zip(results.values(), expected, strict=True):
            assert_same_bits(got, nearest)


@pytest.mark.optimised
def test_fp8_overflows_as_onnx_says():
    largest = {tv.f8e4m3fn: 448, tv.f8e4m3fnuz: 240, tv.f8e5m2: 57344, tv.f8e5m2fnuz: 57344}

    def both(x):
        return tuple(x.astype(d, saturate=s).astype(tv.f32) for d in largest for s in (True, False))

    x = np.float32([1e6, -np.inf, np.nan, -0.0, -1e-30, 1.1])
    results = iter(tv.compile(traced(both, x="N"), mode="reference").run({"x": x}).values())
    for domain, most in largest.items():
        rest = [np.nan, *[0.0 if "uz" in domain.name else -0.0] * 2, 1 + ("m3" in domain.name) / 8]
        beyond = np.inf if domain == tv.f8e5m2 else np.nan
        assert_same_bits(next(results), np.float32([most, -most, *rest]))
        assert_same_bits(next(results), np.float32([beyond, -beyond, *rest]))


@pytest.mark.optimised
def test_any_byte_but_zero_is_true():
    def logic(a, b):
        chosen = lib.where(a, b.astype(tv.f32), -1)
        return (a & b) ^ (~a | (a == b)), chosen, a.astype(tv.i64).sum(), a.all(), a.argmax(0)

    plan, odd = tv.compile(traced(logic, tv.bool_, a="N", b="N")), np.uint8([1, 2, 0, 128, 255])
    a, b = (x.ravel().view(bool) for x in np.meshgrid(odd, odd))
    clean = {"a": a.view("u1") != 0, "b": b.view("u1") != 0}
    expected = tv.compile(traced(logic, tv.bool_, a="N", b="N"), target="reference").run(clean)
    for got, right in zip(plan.run({"a": a, "b": b}).values(), expected.values(), strict=True):
        assert got.tolist() == right.tolist()


@pytest.mark.parametrize("domain", [tv.GF(7), tv.GF(256), tv.min_plus], ids=str)
def test_exact_domains_select_and_compare(domain):
    def chosen(a, b, x):
        return lib.where(a + b == b, a * b, b) + a, lib.where(a == 1, x, 0).sum(1)

    program = tv.program(chosen, a=domain["M", "N"], b=domain["M", "N"], x=tv.f32["M", "N"])
    plan = tv.compile(program, mode="reference")
    plan.run(draw(plan, {"M": 3, "N": 37}, kind=samples.awkward))
    assert plan.ledger.runs[-1]["cross_check"]["compared"] >= 3 * 37


def test_an_overflow_inside_a_comparison_is_refuted():
    x = cast(Read("x", (), "n32"), "n64")

    def compared(value):
        test = App("equal", (value, Const(0, "n64")), "bool_")
        stages = Stages((), (Buffer("x", "n32", ()),), Buffer("out", "bool_", ()), (), (), test)
        return discharge(list(range_obligations(stages, {"x": 2**32})), Effort())

    assert compared(x * x)
    with pytest.raises(tv.RefutedError, match="comparison of residues"):
        compared(x * x * x)


def test_the_order_of_unsigned_integers_is_not_that_of_signed_ones():
    def proved(domain, law):
        return discharge([law_obligation(law, domain, "wrap")], Effort())

    lowest = LAWS["max_lowest"]
    from_zero = replace(lowest, left=App("max", (lowest.right, App("zero", (), "R")), "R"))
    assert proved(tv.u8, from_zero) and proved(tv.bool_, lowest) and proved(tv.i8, lowest)
    with pytest.raises(tv.RefutedError):
        proved(tv.i8, from_zero)
    assert all(modes.check_laws(domain) for domain in (*INTEGERS, tv.bool_))


@pytest.mark.parametrize(
    ("op", "domains", "phrase"),
    [
        (Apply("sqrt"), [tv.i32], "sqrt does not take i32; it takes f32, f64"),
        (Apply("and"), [tv.f32] * 2, "and does not take f32"),
        (Apply("less"), [tv.GF(7)] * 2, "less does not take GF"),
        (Apply("less"), [tv.f32, tv.f64], "less needs one domain"),
        (Apply("abs"), [tv.f16], "convert it to f32 first"),
        (Apply("abs"), [tv.min_plus], "abs does not take min_plus"),
        (Apply("add);"), [tv.f32], "there is no function"),
        (Where(), [tv.u8, tv.f32, tv.f32], "a condition in bool_"),
        (Where(), [tv.bool_, tv.f32, tv.i32], "where needs one domain"),
        (Convert("boolean"), [tv.bool_], "converting bool_ to boolean"),
    ],
)
def test_what_is_refused(op, domains, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        op.infer([domain[3] for domain in domains])


@pytest.mark.parametrize(
    ("op", "operands", "type"),
    [
        ("less", ("f32", "f32"), "f32"),
        ("less", ("f32", "i32"), "bool_"),
        ("less", ("n64", "n64"), "bool_"),
        ("where", ("u8", "f32", "f32"), "f32"),
        ("convert", ("f64",), "bf16"),
        ("convert", ("n8",), "u8"),
        ("convert_odd", ("i64",), "f32"),
        ("add", ("bool_", "bool_"), "bool_"),
    ],
)
def test_kernels_have_no_other_operators(op, operands, type):
    with pytest.raises(tv.RefutedError, match="malformed"):
        Scope().check(App(op, tuple(Const(0, each) for each in operands), type), type)


@pytest.mark.parametrize(("domain", "number"), [(tv.bool_, 2), (tv.u8, -1), (tv.f8e4m3fn, 465)])
def test_a_python_number_must_fit(domain, number):
    plan = tv.compile(traced(lambda x: x, domain, x="N"), target="reference")
    assert plan.run({"x": [1, 0]})["output"].tolist() == [1, 0]
    with pytest.raises(tv.InputError, match=f"does not fit {domain}|too large for {domain}"):
        plan.run({"x": [number]})


def test_every_dtype_survives_files_and_saved_plans(tmp_path):
    arrays = {d.name: np.array([1, 0, 1], d.dtype) for d in NATIVE}
    types = {d.name: d[3] for d in NATIVE}
    write_outputs(tmp_path / "all.npz", arrays)
    (tmp_path / "x.csv").write_text("1,0,1\n")
    for name, array in read_inputs([str(tmp_path / "all.npz")], types).items():
        assert_same_bits(array, arrays[name])
        assert_same_bits(read_inputs([str(tmp_path / "x.csv")], {"x": types[name]})["x"], array)

    def constants(x):
        kept = (tv.bool_, tv.u16, *NARROW[2:])
        return sum(lib.where(x > 0, arrays[d.name], x.astype(d)).astype(tv.f32) for d in kept)

    tv.compile(traced(constants, x=(3,))).save(tmp_path / "p.tkplan")
    assert tv.load_plan(tmp_path / "p.tkplan").run({"x": [1, 1, 0]})["output"].tolist() == [6, 0, 0]


@pytest.mark.parametrize(("domain", "code"), [(tv.bool_, 6), (tv.f8e4m3fn, 10), (tv.f8e5m2, 12)])
def test_dlpack_names_the_bytes(domain, code):
    array = np.zeros(3, domain.dtype)
    capsule = dlpack.capsule(array, array.ctypes.data, (3,), domain.dtype, (2, 0))
    assert dlpack._Tensor.from_address(dlpack._pointer(capsule, b"dltensor")).code == code
    assert dlpack.described(capsule).dtype == domain.dtype


def test_matmul_takes_the_dtypes_that_it_did():
    for dtype in (bool, "u1", "i2", "u8"):
        a = np.array([[1, 100], [100, 0]]).astype(dtype)
        assert_same_bits(tv.matmul(a, a, target="reference"), a @ a)
    with pytest.raises(tv.InputError, match="cannot multiply float8_e5m2"):
        tv.matmul(*[np.ones((2, 2), tv.f8e5m2.dtype)] * 2)
