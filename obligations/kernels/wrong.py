"""Kernels with one fault each. `obligations/checks.toml` says how each must be refuted."""

import tokitai_verify as tv
from tokitai_verify import handwritten as hw

MK, KN, MN = tv.f32["M", "K"], tv.f32["K", "N"], tv.f32["M", "N"]
matmul = tv.program(lambda a, b: a @ b, a=MK, b=KN)
row_sums = tv.program(lambda x: x.sum(1), x=MN)
rectified = tv.program(lambda x: tv.relu(x.sum(1)), x=MN)
axpy = tv.program(lambda x, y: 2 * x + y, x=tv.f32["N"], y=tv.f32["N"])
backwards = tv.program(lambda x: x[::-1], x=tv.f32[64])


@hw.kernel(axpy)
def dropped_tail(x, y, out):
    for i in range(0, len(x) - 7, 8):
        out[i : i + 8] = 2 * x[i : i + 8] + y[i : i + 8]


@hw.kernel(axpy)
def overrun(x, y, out):
    for i in range(0, len(x), 8):
        out[i : i + 8] = 2 * x[i : i + 8] + y[i : i + 8]


@hw.kernel(row_sums)
def never_cleared(x, out):
    M, N = x.shape
    for i in range(M):
        for j in range(N):
            out[i] += x[i, j]


@hw.kernel(row_sums)
def term_twice(x, out):
    M, N = x.shape
    for i in range(M):
        total = 0.0
        for j0 in range(0, N, 4):
            for j in range(j0, min(j0 + 5, N)):
                total += x[i, j]
        out[i] = total


@hw.kernel(row_sums)
def term_left_out(x, out):
    M, N = x.shape
    for i in range(M):
        total = 0.0
        for j0 in range(0, N - 3, 4):
            for j in range(j0, j0 + 4):
                total += x[i, j]
        out[i] = total


@hw.kernel(rectified)
def early_epilogue(x, out):
    M, N = x.shape
    for i in range(M):
        total = 0.0
        for j in range(N):
            total = max(total + x[i, j], 0.0)
        out[i] = total


@hw.kernel(matmul)
def wrong_operand(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    for i in range(M):
        for j in range(N):
            total = 0.0
            for k in range(K):
                total = tv.fma(a[i, k], b[k, 0], total)
            out[i, j] = total


@hw.kernel(axpy)
def racing_threads(x, y, out):
    for i in hw.parallel(len(x)):
        out[0] = 2 * x[0] + y[0]
        out[i] = 2 * x[i] + y[i]


@hw.kernel(backwards, block=64)
def no_barrier(x, out):
    held, t = hw.shared(64), hw.thread()
    held[t] = x[t]
    out[t] = held[63 - t]


@hw.kernel(backwards, block=64)
def divergent_barrier(x, out):
    held, t = hw.shared(64), hw.thread()
    held[t] = x[t]
    if t < 32:
        hw.barrier()
    out[t] = held[63 - t]


@hw.kernel(axpy, block=64)
def index_overflow(x, y, out):
    for first in hw.parallel(0, len(x), 64):
        i = first + hw.thread()
        if i < len(x):
            out[i] = 2 * x[i * 4 // 4] + y[i]
