"""Small stand-ins for what the benchmarks time.

`obligations/measurements.toml` names them. When the C that one of them gives changes, the
measurements that name it are stale.
"""

import numpy as np

import tokitai_verify as tv

_ROWS, _KEYS, _COLUMNS = (tv.Size(name, min=16) for name in "MLN")
_IMAGES, _BLOCKS, _POINTERS = map(tv.Size, "IBP")
_TERMS = tv.Size("K", min=16, max=1024)
_KERNEL = np.arange(16 * 16 * 9, dtype=np.float32).reshape(16, 16, 3, 3)
_COVER = tv.Cover.boxes(512, 2, overlap=16)


def _product(domain):
    return tv.program(lambda a, b: a @ b, a=domain[_ROWS, _TERMS], b=domain[_TERMS, _COLUMNS])


def _glued_product(domain):
    types = {name: domain[len(own), 256] for name, own in zip("ab", _COVER.opens, strict=True)}
    return tv.program(lambda a, b, w: _COVER.glue([a, b]) @ w, **types, w=domain[256, 128])


f32_product = tv.program(lambda a, b: a @ b, a=tv.f32["M", "K"], b=tv.f32["K", "N"])
f64_product = _product(tv.f64)
gf251_product = _product(tv.GF(251))
mersenne31_product = _product(tv.GF(2**31 - 1))
zp_product = _product(tv.Zmod(5**20))
gf256_product = _product(tv.GF(256))
f32_glued_product = _glued_product(tv.f32)
zp_glued_product = _glued_product(tv.Zp(5, 20))


@tv.program
def f32_layer(x: tv.f32[_ROWS, _TERMS], w: tv.f32[_TERMS, _COLUMNS], bias: tv.f32[_COLUMNS]):
    return tv.gelu(x @ w + bias)


@tv.program
def layer_norm(x: tv.f32[_ROWS, _COLUMNS], gain: tv.f32[_COLUMNS]):
    return tv.layer_norm(x, gain, gain)


@tv.program
def attention(q: tv.f32[_ROWS, 32], k: tv.f32[_KEYS, 32], v: tv.f32[_KEYS, 32]):
    return tv.softmax(q @ k.T) @ v


@tv.program
def convolution(x: tv.f32[_IMAGES, 16, 14, 14]):
    return tv.relu(tv.conv(x, _KERNEL, padding=1))


@tv.program
def block_sparse_product(
    blocks: tv.f64[_BLOCKS, 4, 4],
    indices: tv.i64[_BLOCKS],
    pointers: tv.i64[_POINTERS],
    x: tv.f64[4096],
):
    return tv.sparse_matmul(blocks, indices, pointers, x)


@tv.program
def descent(x: tv.f32[_ROWS, 64], w: tv.f32[64, 64]):
    return w - 0.01 * tv.grad(lambda w: tv.square(tv.relu(x @ w)).sum())(w)
