"""A function of the library, run as a program on given arrays."""

import numpy as np

import tokitai_verify as tv
from tokitai_verify.algebra.domains import native


def floats(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def run(function, *arrays, symbolic=(), target="reference", **options):
    """An axis whose length is in `symbolic` gets a name."""
    types = {
        f"x{n}": native(a.dtype)[tuple(f"N{k}" if k in symbolic else k for k in a.shape)]
        for n, a in enumerate(arrays)
    }
    program = tv.program(
        eval(f"lambda {','.join(types)}: f({','.join(types)})", {"f": function}), **types
    )
    plan = tv.compile(program, target=target, **options)
    results = list(plan.run(dict(zip(types, arrays, strict=True))).values())
    return results if len(results) > 1 else results[0]


def assert_close(got, expected, tolerance=1e-11):
    expected = np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
