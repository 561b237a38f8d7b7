import math
import os
import random
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import tokitai_verify as tv
from tokitai_verify.algebra.types import CONVERSIONS, ELEMENTARY, MACHINE, TESTS, TRUTH
from tokitai_verify.producers import strata
from tokitai_verify.producers.cost import Cost
from tokitai_verify.reference import samples
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.runtime import probes, toolchain
from tokitai_verify.source.printer import compiler_options

ROOT = Path(__file__).parent.parent
DIGITS = ROOT / "examples/digits/digits.onnx"


def traced(function, domain=tv.f32, **shapes):
    """`traced(f, a="MK", b=("K", 3))`: a string names one size with each letter."""
    return tv.program(function, **{name: domain[tuple(axes)] for name, axes in shapes.items()})


def draw(plan, sizes, seed=0, kind=samples.ordinary):
    generator, inputs = np.random.default_rng(seed), {}
    for name, type in plan.inputs.items():
        shape = tuple(sizes[n.name[1:]] if n.free else n.value for n in type.shape)
        modulus = [type.domain.size] * (kind is not samples.small_integers)
        inputs[name] = kind(generator, type.domain.dtype, shape, *modulus)
    return inputs


def rules(plan):
    return [step.rule for step in plan.ledger.rewrites if not step.rule.startswith("lower")]


def assert_same_bits(got, expected):
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert same_bits(got, expected).all(), f"{got} is not {expected}"


def layer(a, b, c):
    return tv.relu(a @ b + c)


MATMUL = traced(lambda a, b: a @ b, a="MK", b="KN")
LAYER = traced(layer, a="MK", b="KN", c="N")


def integers(below, *shape, seed=0):
    """Python integers from 0 to `below` - 1."""
    draws = random.Random(seed)
    return np.array([draws.randrange(below) for _ in range(math.prod(shape))], object).reshape(
        shape
    )


def headline(name):
    """A program of `kernels/programs.py`."""
    return runpy.run_path(ROOT / "kernels/programs.py")[name]


def thorough(*values):
    """Parameters that run only with `--thorough`."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def needs(program):
    """Skip where a compiler or the browser is missing, but never in CI, which installs them."""
    toolkit = os.environ.get("CUDA_HOME" if program == "nvcc" else "ROCM_PATH", "")
    if not (shutil.which(program) or shutil.which(program, path=f"{toolkit}/bin")):
        assert not os.environ.get("TOKITAI_TEST_ALL_COMPILERS"), f"{program} is missing"
        pytest.skip(f"{program} is not installed")


MOVES = ("load", "store", "splat", "bits")
RECIPES = {"pow", "erf", "sin", "asin", "expm1"}
"""The elementary functions that use every primitive. The others would only cost time to compile."""


def signatures():
    """Every operator, with the types of its first operand and its result."""
    yield from (("convert", *types) for types in CONVERSIONS)
    yield from (("choose", "i64", type) for type in ("f32", "i64"))
    yield "convert_odd", "f64", "f32"
    for type, machine in MACHINE.items():
        yield from (("cast", type, f"n{size}") for size in (8, 16, 32, 64) if machine.bounded)
        for op in (*machine.operators - {"choose", *{*ELEMENTARY} - RECIPES}, *MOVES):
            result = TRUTH if op in TESTS else "i64" if op == "above" else type
            yield op, TRUTH if op == "where" else type, result


def with_dear_products(monkeypatch):
    """So that strata pay on small matrices."""
    monkeypatch.setattr(strata, "words_cost", lambda _, *sizes: Cost(100 * math.prod(sizes)))
    monkeypatch.setattr(strata, "_STRATUM", 10.0)
    monkeypatch.setattr(strata, "_prices", strata._Prices)


def load_tested(source):
    probes.test(source.instructions, source.isa)
    return toolchain.load(source.text, compiler_options(source.isa))
