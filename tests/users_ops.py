"""What the tests of users' ops share."""

import numpy as np
from support import traced

import tokitai_verify as tv

X = np.array([3, -1, 4, 1, -5], "f4")


def by_reference(function, *arrays, domain=tv.f32, mode="fast"):
    types = {name: domain[np.shape(x)] for name, x in zip("xyz", arrays, strict=False)}
    return tv.compile(tv.program(function, **types), target="reference", mode=mode)(*arrays)


def opaque(cpu, name="test.opaque", reference=None, **options):
    kernels = {"cpu": cpu} | ({"reference": reference} if reference else {})
    return tv.opaque(name, kernels=kernels, **options)(lambda x: (x.domain, x.shape))


def unproved(op, domain=tv.f32, **options):
    return tv.compile(traced(lambda x: op(x), domain, x="N"), allow_unproved=True, **options)
