"""The number-theoretic transform in O(n log n), as an op that is defined by stages."""

import numpy as np

import tokitai_verify as tv


def butterflies(x, width, root):
    """Stockham's step: from transforms of `width` points to those of twice as many, in order."""
    p, n = x.domain.modulus, x.shape[0]
    turn = pow(root, n // (2 * width), p)
    twiddles = np.array([pow(turn, k, p) for k in range(2 * width)])

    def element(i):
        even = i // (2 * width) * width + i % width
        return x[even] + x[even + n // 2] * twiddles[i % (2 * width)]

    return tv.stage(n, element)


def conditions(x, *, root):
    p, n = x.domain.modulus, x.shape[0]
    return {
        "it has a vector of residues": x.ndim == 1 and p is not None,
        "the length is a power of two": int(n).bit_count() == 1,
        "the root has that order": not p or n == 1 or pow(root, n // 2, p) == p - 1,
    }


@tv.op("examples.ntt", laws=["additive"], requires=conditions)
def ntt(x, *, root):
    """Element k is the sum of `x[j] * root**(j * k)`."""
    for step in range(x.shape[0].bit_length() - 1):
        x = butterflies(x, 2**step, root)
    return x


P, N = 257, 8
ROOT = pow(3, (P - 1) // N, P)


@tv.program
def product(a: tv.GF(P)[N // 2], b: tv.GF(P)[N // 2]):
    """Of two polynomials, by their coefficients."""
    a, b = (ntt(tv.pad(x, [(0, N // 2)]), root=ROOT) for x in (a, b))
    return ntt(a * b, root=pow(ROOT, -1, P)) * pow(N, -1, P)


if __name__ == "__main__":
    plan = tv.compile(product)
    a, b = np.random.default_rng(0).integers(0, P, (2, N // 2))
    assert plan(a, b)[:-1].tolist() == (np.convolve(a, b) % P).tolist()
    print(f"{a} * {b} = {plan(a, b)[:-1]} mod {P}\n{plan.ledger}")
