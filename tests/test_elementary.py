"""The elementary functions' bounds and special values. The tables' tests compare their bits."""

import json
from itertools import product

import elementary
import numpy as np
import pytest
from support import RECIPES, assert_same_bits

import tokitai_verify as tv
from tokitai_verify.algebra.elementary import ULPS, recipe
from tokitai_verify.algebra.elementary.terms import FORMATS, steps
from tokitai_verify.algebra.types import ARITY, ELEMENTARY, FLOATS, MACHINE
from tokitai_verify.reference.operators import MEANINGS
from tokitai_verify.reference.samples import boundary_values
from tokitai_verify.runtime import probes
from tokitai_verify.source import isa
from tokitai_verify.source.instructions import Instruction

RECORD = json.loads(elementary.RECORD.read_text())["functions"]
STRIDE = 20011
each_type = pytest.mark.parametrize("type", FLOATS)


def apply(name, type, *args):
    return MEANINGS[name](*(np.array(x, MACHINE[type].dtype) for x in args))


def test_the_record_is_current_and_within_the_bounds():
    assert set(ULPS) == set(product(ELEMENTARY, FLOATS))
    for name, type in ULPS:
        found = RECORD[f"{name} {type}"]
        assert found["digest"] == elementary.stamp(name, type), "run `make elementary`"
        assert elementary.passes(name, type, found)
        assert (found["tried"] == 2**32) == elementary.is_swept(name, type)
    assert {RECORD[f"{name} f32"]["greatest"] for name in ("erf", "tanh", "sin", "cos")} == {"1.0"}


@each_type
def test_the_tables_tests_reach_every_primitive(type):
    def primitives(names):
        terms = steps(*(recipe(name, type) for name in names))
        return {(term.op, term.kind, *(arg.kind for arg in term.args)) for term in terms}

    assert primitives(RECIPES) == primitives(ELEMENTARY)


@each_type
def test_samples_are_within_the_bounds(type):
    for name in ELEMENTARY:
        found = elementary.sampled(name, type, 1500)
        assert 0.4 < found["ulps"] <= ULPS[name, type], (name, found)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: MEANINGS["exp"](x) * (1 + 2.0**-50),
        lambda x: np.minimum(MEANINGS["exp"](x), np.finfo(float).max),
        lambda x: np.where(x < -800, -0.0, MEANINGS["exp"](x)),
    ],
)
def test_sampling_notices_a_wrong_function(wrong):
    assert not elementary.passes("exp", "f64", elementary.sampled("exp", "f64", 500, wrong))


@pytest.mark.optimised
def test_a_sweep_of_the_printed_text():
    library = elementary.built(names := ("exp", "erf", "tanh", "cos"))
    for name in names:
        found = elementary.swept(library, name, STRIDE)
        assert 0.5 < found["ulps"] <= RECORD[f"{name} f32"]["ulps"] and not found["unlike"]


def damaged(text):
    """One coefficient of one piece of erf, in its 17th bit."""
    right = FORMATS["f32"].fitted("erf")[1][2]
    spelled = right.hex().partition("p")[0].rstrip("0") + "p-1f"
    assert spelled in text
    return text.replace(spelled, f"{right + 2**-17}f")


def test_a_sweep_notices_a_damaged_coefficient():
    found = elementary.swept(elementary.built(["erf"], damaged), "erf", STRIDE)
    assert found["ulps"] > ULPS["erf", "f32"] and 0.39 < abs(float.fromhex(*found["at"])) < 0.67


def test_a_sweep_notices_a_wrong_bit_of_pi():
    right = FORMATS["f32"].fitted("2/pi")[8]
    library = elementary.built(["sin"], lambda text: text.replace(hex(right), hex(right ^ 2**16)))
    found = elementary.swept(library, "sin", STRIDE)
    assert found["ulps"] > ULPS["sin", "f32"] and abs(float.fromhex(*found["at"])) > 2**64


def test_a_probe_notices_a_damaged_coefficient(monkeypatch):
    right = Instruction.definition
    monkeypatch.setattr(Instruction, "definition", lambda *args: damaged(right(*args)))
    with pytest.raises(tv.ToolchainError, match="erf_f32x1 gives"):
        probes.test([Instruction("erf", "f32", "f32", 1)], isa.PORTABLE)


@each_type
def test_special_values_are_numpys(type):
    dtype = MACHINE[type].dtype
    large = 2.0 ** FORMATS[type].fraction
    sizes = np.array([0.5, 2, 2.5, 3, 1e4, large - 0.5, large + 1, 2 * large - 1, 2 * large], dtype)
    edges = np.concatenate([boundary_values(dtype), sizes, -sizes])
    for name in ELEMENTARY:
        args = np.meshgrid(*[edges] * ARITY[name])
        got, want = apply(name, type, *args), elementary.in_numpy(name, *args)
        special = ~np.isfinite([want, *args]).all(0) | ~np.all([want, *args], 0)
        assert_same_bits(got[special], want[special])
        assert (abs(got[~special] - want[~special]) <= abs(want[~special] * (4 / large))).all(), (
            name
        )


@each_type
def test_what_a_float_holds_exactly_is_exact(type):
    form = FORMATS[type]
    every = np.arange(1 - form.bias - form.fraction, form.bias + 1)
    powers = np.ldexp(1.0, every)
    assert (apply("exp2", type, every) == powers).all()
    assert (apply("log2", type, powers) == every).all()
    assert (apply("pow", type, 2, every) == powers).all()
    pairs = product(range(-1000, 1001), range(form.fraction + 2))
    x, y, want = zip(
        *((x, y, x**y) for x, y in pairs if abs(x**y) <= 2 << form.fraction), strict=True
    )
    assert (apply("pow", type, x, y) == want).all()
    assert (apply("pow", type, np.arange(4096) ** 2, 0.5) == np.arange(4096)).all()


def test_operands_that_are_nearest_to_a_multiple_of_a_right_angle():
    x = np.array([6381956970095103 * 2.0**797, 45.553093477052, 14461176.67027838, 2.0**32, 1e22])
    x = np.concatenate([x, np.nextafter(x, np.inf)])
    for name in ("sin", "cos", "tan"):
        assert elementary.errors(name, MEANINGS[name](x), x).max() <= ULPS[name, "f64"]
