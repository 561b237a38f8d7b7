"""A small project's work: a model, an optimised form of it, a rule, and a kernel."""

import tokitai_verify as tv
from tokitai_verify import handwritten as hw

X = tv.f32["N"]
model = tv.program(lambda x: tv.relu(tv.relu(x)) * 2, x=X)
optimised = tv.program(lambda x: tv.relu(x) * 2, x=X)
too_optimised = tv.program(lambda x: x * 2, x=X)


@hw.kernel(optimised)
def in_eights(x, out):
    for i in range(0, len(x), 8):
        lanes = slice(i, min(i + 8, len(x)))
        out[lanes] = tv.relu(x[lanes]) * 2
