"""Two traced programs. Try `tokitai-prove check examples/programs.py:layer`."""

import tokitai_verify as tv

M, K, L, N = tv.Size("M"), tv.Size("K"), tv.Size("L"), tv.Size("N")
F = tv.GF(65521)


@tv.program
def layer(x: tv.f32[M, K], w: tv.f32[K, N], bias: tv.f32[N]):
    """The bias and the relu become the product's epilogue."""
    return tv.relu(x @ w + bias)


@tv.program
def chain(a: F[M, K], b: F[K, L], v: F[L]):
    """A field's laws let this run as a @ (b @ v), which forms no matrix product."""
    return a @ b @ v
