"""Right kernels, as users would write them. The tests also plant faults in their text."""

# ruff: noqa: B023 (a witness's lambda is read, and never called)

import math

import tokitai_verify as tv
from tokitai_verify import handwritten as hw

MK, KN, MN = tv.f32["M", "K"], tv.f32["K", "N"], tv.f32["M", "N"]
matmul = tv.program(lambda a, b: a @ b, a=MK, b=KN)
layer = tv.program(lambda a, b, bias: tv.relu(a @ b + bias), a=MK, b=KN, bias=tv.f32["N"])
row_sums = tv.program(lambda x: x.sum(1), x=MN)
axpy = tv.program(lambda x, y: 2 * x + y, x=tv.f32["N"], y=tv.f32["N"])


@hw.kernel(matmul)
def plus_equals(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    for i in hw.parallel(M):
        for j in range(N):
            acc = 0.0
            for k in range(K):
                acc += b[k, j] * a[i, k]
            out[i, j] = acc


@hw.kernel(matmul)
def blocked(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    for i in range(M):
        for j in range(N):
            out[i, j] = 0.0
    for k0 in range(0, K, 4):
        for i0 in range(0, M, 2):
            for i in range(i0, min(i0 + 2, M)):
                for k in range(k0, min(k0 + 4, K)):
                    for j in range(N - 1, -1, -1):
                        out[i, j] = tv.fma(a[i, k], b[k, j], out[i, j])


@hw.kernel(matmul)
def by_hand(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    for i in range(M):
        for j in range(N):
            acc = 0.0
            for k in range(0, K - 1, 2):
                acc = tv.fma(a[i, k], b[k, j], acc)
                acc = tv.fma(a[i, k + 1], b[k + 1, j], acc)
            for k in range(K - K % 2, K):
                acc = tv.fma(a[i, k], b[k, j], acc)
            out[i, j] = acc


@hw.kernel(layer)
def epilogue(a, b, bias, out):
    (M, K), N = a.shape, b.shape[1]
    acc = hw.local(4)
    for k0 in range(0, max(K, 1), 8):
        for i in range(M):
            for j in range(0, N, 4):
                js = slice(j, min(j + 4, N))
                if k0 == 0:
                    acc[:] = 0.0
                else:
                    acc[:] = out[i, js]
                for k in range(8):
                    if k0 + k >= K:
                        continue
                    acc[:] = tv.fma(a[i, k0 + k], b[k0 + k, js], acc[:])
                if k0 + 8 >= K:
                    out[i, js] = max(bias[js] + acc[:], 0.0)
                else:
                    out[i, js] = acc[:]


def in_slab(length, first):
    return min(4, length - first)


@hw.kernel(matmul)
def sums_of_slabs(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    for i in range(M):
        for j in range(N):
            out[i, j] = 0.0
        for k0 in range(0, K, 4):
            for j in range(N):
                acc = 0.0
                for k in range(k0, k0 + in_slab(K, k0)):
                    acc += a[i, k] * b[k, j]
                out[i, j] += acc


@hw.kernel(axpy)
def with_tail(x, y, out):
    N = len(x)
    for i in range(0, N - N % 8, 8):
        out[i : i + 8] = 2 * x[i : i + 8] + y[i : i + 8]
    for i in range(N - N % 8, N):
        out[i] = 2 * x[i] + y[i]


@hw.kernel(tv.program(lambda x: tv.gelu(x.T).astype(tv.bf16), x=MN))
def turned(x, out):
    M, N = x.shape
    for j0 in hw.parallel(0, N, 4):
        for i in hw.parallel(M):
            js = slice(j0, min(j0 + 4, N))
            out[js, i] = tv.gelu(x[i, js]).astype(tv.bf16)


@hw.kernel(tv.program(lambda x: tv.softmax(x), x=MN))
def softmax(x, out):
    M, N = x.shape
    for i in hw.parallel(M):
        top, total = -math.inf, 0.0
        for j in range(N):
            top = max(top, x[i, j])
        for j in range(N):
            out[i, j] = tv.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(N):
            out[i, j] /= total


@hw.kernel(tv.program(lambda x: x.mean(1), x=MN))
def mean_in_lanes(x, out):
    M, N = x.shape
    for i in range(M):
        part = hw.local(4, fill=0.0)
        for j in range(0, N // 4 * 4, 4):
            part[:] += x[i, j : j + 4]
        total = 0.0
        for lane in range(4):
            total += part[lane]
        for j in range(N // 4 * 4, N):
            total += x[i, j]
        out[i] = total / N


@hw.kernel(tv.program(lambda a, v: a @ v, a=tv.i32["M", 8], v=tv.i32[8, 1]))
def fixed_integers(a, v, out):
    for i in range(len(a)):
        for k in hw.unrolled(a.shape[1]):
            if k == 0:
                out[i, 0] = 0
            out[i, 0] += a[i, k] * v[k, 0]


@hw.kernel(row_sums)
def a_step_ahead(x, out):
    M, N = x.shape
    for i in range(M):
        ahead, total = hw.local(2), 0.0
        ahead[0] = x[i, 0] if N > 0 else 0.0
        for j in range(N):
            hw.holds(total, lambda: hw.after(j, i))
            hw.holds(
                ahead,
                lambda c: x[i, j],
                where=lambda c: c <= j,
                known=lambda c: c == j % 2 and j < N,
            )
            ahead[(j + 1) % 2] = x[i, min(j + 1, N - 1)]
            total += ahead[j % 2]
        out[i] = total


@hw.kernel(axpy)
def rotated(x, y, out):
    N = len(x)
    for i in range(N):
        hw.owner(out, lambda cell: cell - 1 if cell > 0 else N - 1)
        j = i + 1 if i + 1 < N else 0
        out[j] = 2 * x[j] + y[j]


@hw.kernel(axpy, block=64)
def on_gpu(x, y, out):
    N = len(x)
    for first in hw.parallel(0, N, 128):
        for i in range(first + hw.thread(), min(first + 128, N), 64):
            out[i] = tv.fma(2, x[i], y[i])


@hw.kernel(matmul, block=64)
def shared_tiles(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    left, right = hw.shared(8, 8), hw.shared(8, 8)
    y, x = hw.thread() // 8, hw.thread() % 8
    for i0 in hw.parallel(0, M, 8):
        for j0 in hw.parallel(0, N, 8):
            i, j, acc = i0 + y, j0 + x, 0.0
            for k0 in range(0, K, 8):
                left[y, x] = a[i, k0 + x] if i < M and k0 + x < K else 0.0
                right[y, x] = b[k0 + y, j] if k0 + y < K and j < N else 0.0
                hw.barrier()  # filled
                for k in range(min(8, K - k0)):
                    acc = tv.fma(left[y, k], right[k, x], acc)
                hw.barrier()  # read
            if i < M and j < N:
                out[i, j] = acc


@hw.kernel(row_sums, block=64)
def block_sums(x, out):
    M, N = x.shape
    t = hw.thread()
    for i in hw.parallel(M):
        parts, own = hw.shared(64), 0.0
        for j in range(t, N, 64):
            own += x[i, j]
        parts[t] = own
        hw.barrier()
        if t == 0:
            total = 0.0
            for n in range(64):
                total += parts[n]
            out[i] = total
