"""Programs whose kernels the compiler makes, from several of its families."""

import tokitai_verify as tv

ROWS = tv.f32["M", "N"]
# Thinner and deeper products have kernels of their own, which the tests prove and run.
M, K, N = tv.Size("M", min=16), tv.Size("K", min=16, max=4096), tv.Size("N", min=16)

layer = tv.program(
    lambda x, w, bias: tv.gelu(x @ w + bias), x=tv.f32[M, K], w=tv.f32[K, N], bias=tv.f32[N]
)
softmax = tv.program(lambda x: tv.softmax(x), x=ROWS)
running_sums = tv.program(lambda x: x.cumsum(1), x=tv.i32["M", "N"])
lookup = tv.program(lambda table, at: tv.take(table, at, 0), table=tv.f32[50, 8], at=tv.i64["N"])
gradient = tv.program(tv.grad(lambda x: (tv.tanh(x) * x).sum()), x=tv.f32["N"])

field = tv.program(lambda a, b: a @ b, a=tv.GF(251)[M, K], b=tv.GF(251)[K, N])
p_adic = tv.program(lambda a, v: a @ v, a=tv.Zp(5, 20)[M, K], v=tv.Zp(5, 20)[K])

_boxes = tv.Cover.boxes(64, 2)


def _smoothed(u):
    padded = tv.pad(u, 1)
    return padded[:-2] + u + padded[2:]


stencil = tv.program(lambda u: _boxes.apply(_smoothed, u, halo=1), u=tv.f32[64])
narrow_halo = tv.program(lambda u: _boxes.apply(_smoothed, u, halo=0), u=tv.f32[64])
"""This one is wrong."""
