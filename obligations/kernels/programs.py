"""A program for each family of kernel that the compiler makes."""

import tokitai_verify as tv

ROWS = tv.f32["M", "N"]


def _product(domain):
    return tv.program(lambda a, b: a @ b, a=domain["M", "K"], b=domain["K", "N"])


layer = tv.program(
    lambda x, w, bias: tv.gelu(x @ w + bias), x=ROWS, w=tv.f32["N", "L"], bias=tv.f32["L"]
)
softmax = tv.program(lambda x: tv.softmax(x), x=ROWS)
running_sums = tv.program(lambda x: x.cumsum(1), x=tv.i32["M", "N"])
lookup = tv.program(lambda table, at: tv.take(table, at, 0), table=tv.f32[50, 8], at=tv.i64["N"])
gradient = tv.program(tv.grad(lambda x: (tv.tanh(x) * x).sum()), x=tv.f32["N"])

small_field = _product(tv.GF(251))
large_field = _product(tv.GF(2**31 - 1))
p_adic = _product(tv.Zp(5, 20))

_boxes = tv.Cover.boxes(64, 2)


def _smoothed(u):
    padded = tv.pad(u, 1)
    return padded[:-2] + u + padded[2:]


stencil = tv.program(lambda u: _boxes.apply(_smoothed, u, halo=1), u=tv.f32[64])
narrow_halo = tv.program(lambda u: _boxes.apply(_smoothed, u, halo=0), u=tv.f32[64])
"""This one is wrong."""
