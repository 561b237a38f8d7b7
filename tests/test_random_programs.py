"""Seeded programs are all admitted, and agree with the same Python run on NumPy's arrays."""

import random

import numpy as np
import pytest
from support import draw

import tokitai_verify as tv
from tokitai_verify.reference import samples

DOMAINS = [tv.f32, tv.i32, tv.GF(97), tv.f64, tv.i64]


def build(seed, ordered, a, b, c):
    """The choices depend on the shapes as traced, so NumPy replays the steps that were recorded."""
    choose, values, steps = random.Random(seed), [a, b, c], []
    while len(steps) < 7:
        x, y, axis = choose.randrange(len(values)), -choose.randint(1, 3), choose.choice([0, -1])
        keep, number = choose.random() < 0.6, choose.choice([0, 1, 2])
        options = [
            lambda v, m, x=x, y=y: v[y] @ v[x],
            lambda v, m, x=x, y=y: v[x] @ v[y],
            lambda v, m, x=x, y=y: v[x] + v[y],
            lambda v, m, x=x, y=y: v[y] - v[x],
            lambda v, m, x=x, y=y: v[x] * v[y],
            lambda v, m, y=y, n=number: v[y] * n,
            lambda v, m, y=y, n=number: n + v[y],
            lambda v, m, y=y: -v[y],
            lambda v, m, y=y: v[y].T,
            lambda v, m, y=y, axis=axis, keep=keep: v[y].sum(axis, keepdims=keep),
        ] + [
            lambda v, m, x=x, y=y: m(v[x], v[y]),
            lambda v, m, y=y, axis=axis, keep=keep: v[y].max(axis, keepdims=keep),
        ] * ordered
        step = choose.choice(options)
        try:
            values.append(step(values, tv.maximum))
        except tv.InputError:
            continue
        steps.append(step)
    return values, steps


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.optimised
def test_random_program(seed):
    domain, choose, steps = DOMAINS[seed % len(DOMAINS)], random.Random(seed), []
    m, k, n = (choose.choice([name, name, 1, 5, "M"]) for name in "MKN")

    def function(a, b, c):
        values, steps[:] = build(seed, domain.ordered, a, b, c)
        return values[-1], values[-3]

    program = tv.program(
        function, a=domain[m, k], b=domain[k, n], c=domain[n, choose.choice([m, 1])]
    )
    plan = tv.compile(program, mode="reference", numerics=choose.choice(["real", "exact"]))
    for sizes in ({"M": 1, "K": 3, "N": 2}, {"M": 9, "K": 11, "N": 1}, {"M": 7, "K": 10, "N": 19}):
        inputs = draw(plan, sizes, kind=samples.small_integers)
        values = [x.astype(np.int64).astype(object) for x in inputs.values()]
        for step in steps:
            values.append(np.asarray(step(values, np.maximum), object))
        for got, want in zip(plan.run(inputs).values(), (values[-1], values[-3]), strict=True):
            want = np.asarray(want % domain.modulus if domain.modulus else want).astype(np.int64)
            np.testing.assert_allclose(got, want.astype(domain.dtype), rtol=1e-5, strict=True)
