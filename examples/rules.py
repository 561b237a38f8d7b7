"""Two rewrite rules. Try `tokitai-prove rule examples/rules.py`."""

import tokitai_verify as tv


@tv.rule
def cancelled(x):
    """It holds in every domain, bit for bit."""
    return x.T.T, x


@tv.rule
def regrouped(x, y, z):
    """It holds for integers and real numbers. Floats round, so for them it is refuted."""
    return (x + y) + z, x + (y + z)
