"""The rewrite that the project's optimiser relies on."""

import tokitai_verify as tv


@tv.rule(holds="i32 reals f32")
def relu_twice(x):
    return tv.relu(tv.relu(x)), tv.relu(x)
