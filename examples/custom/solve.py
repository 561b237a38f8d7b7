"""A conjugate-gradient solve as an opaque op, whose derivatives are solves too."""

import numpy as np

import tokitai_verify as tv


def conjugate_gradients(a, b, *, residual):
    """How long it runs depends on the data, so no program could say it."""
    x, left = np.zeros_like(b), b
    way, size = left, left @ left
    for _ in range(10 * len(b)):
        if size <= residual**2 * (b @ b):
            break
        image = a @ way
        step = size / (way @ image)
        x, left = x + step * way, left - step * image
        size, before = left @ left, size
        way = left + size / before * way
    return x


def positive_definite(random, square, vector, **_):
    root = random.standard_normal(square)
    return root @ root.T + len(root) * np.eye(len(root)), random.standard_normal(vector)


def solves(x, a, b, *, residual):
    return np.linalg.norm(a @ x - b) <= 10 * residual * np.linalg.norm(b)


def forwards(operands, x, tangents, **attributes):
    """From a x = b, a dx = db - da x."""
    (a, _), (da, db) = operands, tangents
    return solve(a, db - da @ x, **attributes)


def backwards(operands, x, cotangent, **attributes):
    adjoint = solve(operands[0].T, cotangent, **attributes)
    return -adjoint[:, None] * x, adjoint


@tv.opaque(
    "examples.solve",
    kernels={"cpu": conjugate_gradients, "reference": lambda a, b, **_: np.linalg.solve(a, b)},
    requires=lambda a, b, **_: {
        "the matrix is square": a.ndim == 2 and a.shape[0] == a.shape[1],
        "it is as long as the vector": b.ndim == 1 and a.shape[0] == b.shape[0],
    },
    examples=positive_definite,
    invariant=solves,
    jvp=forwards,
    vjp=backwards,
)
def solve(a, b, *, residual=1e-10):
    """The x for which a x = b, where a is symmetric and positive definite."""
    return b.domain, b.shape


def misfit(a, b):
    return tv.square(solve(a, b) - 1).sum()


if __name__ == "__main__":
    gradients = tv.program(tv.grad(misfit, wrt=(0, 1)), a=tv.f64["N", "N"], b=tv.f64["N"])
    plan = tv.compile(gradients, mode="checked", allow_unproved=True)
    a, b = positive_definite(np.random.default_rng(0), (30, 30), 30)
    by_a, by_b = plan(a, b).values()
    x = np.linalg.solve(a, b)
    assert np.allclose(by_b, np.linalg.solve(a, 2 * (x - 1)))
    assert np.allclose(by_a, -np.outer(by_b, x))
    print(plan.ledger)
