"""Exact arithmetic beside the fastest peers, in one process. Writes `artifacts/exact_speed.json`.

Run it on an idle machine. It installs FFLAS-FFPACK and M4RIE from conda-forge, and needs a C++
compiler and PyTorch. The quick form needs none of those, and races python-flint alone.
"""

import asyncio
import ctypes
import os
import statistics
import subprocess
import time
import tracemalloc
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import benchmark  # noqa: F401 (first, for it frees OpenBLAS to choose its kernel)
import flint
import numpy as np
import rattler
import results
from threadpoolctl import threadpool_info, threadpool_limits

import tokitai_verify as tv
from tokitai_verify.compiling import proved
from tokitai_verify.eager import Engine
from tokitai_verify.functions import multiplied
from tokitai_verify.plan import Options
from tokitai_verify.producers.choices import Policy
from tokitai_verify.runtime import memory
from tokitai_verify.source import isa
from tokitai_verify.storage import cache_root

N = 1024
MODULI = {
    "GF(251)": 251,
    "GF(65521)": 65521,
    "GF(2^31-1)": 2**31 - 1,
    "GF(2^61-1)": 2**61 - 1,
    "GF(2^64-2^32+1)": 2**64 - 2**32 + 1,
    "Zp(5, 20)": 5**20,
}
QUICK_MODULI = ("GF(2^31-1)", "Zp(5, 20)")
QUICK_VALUATIONS = ("uniform", "graded by the inner index", "blocks of 256, valuation 10")
Timed = Callable[[], float]
random = np.random.default_rng(0)


def native_peers() -> tuple[ctypes.CDLL, dict[str, str]]:
    prefix = cache_root() / "peers"

    async def install() -> dict[str, str]:
        records = await rattler.solve(
            ["conda-forge"],
            ["fflas-ffpack", "m4rie", "openblas"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, show_progress=False)
        return {record.name.normalized: str(record.version) for record in records}

    versions, library = asyncio.run(install()), prefix / "peers.so"
    command = ["c++", "-O3", "-march=native", "-shared", "-fPIC", "-w", "-o", library]
    command += [Path(__file__).with_name("peers.cpp"), f"-I{prefix}/include", f"-L{prefix}/lib"]
    command += [f"-l{name}" for name in ("givaro", "gmpxx", "gmp", "openblas", "m4rie", "m4ri")]
    subprocess.run([*command, f"-Wl,-rpath,{prefix}/lib"], check=True)
    peers = ctypes.CDLL(str(library))
    for function in (peers.fflas_product, peers.m4rie_product):
        function.argtypes, function.restype = [ctypes.c_long] * 2, ctypes.c_double
    return peers, {name: versions[name] for name in ("fflas-ffpack", "m4rie", "openblas")}


def timed(call: Callable[[], object]) -> Timed:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return once


def race(name: str, runners: dict[str, Timed], rounds: int) -> dict[str, Any]:
    """They take turns. A ratio is the median of a runner's time over that of the first."""

    def turn(runner: Timed) -> float:
        first = runner()
        return (
            first
            if first > 0.2
            else statistics.median(runner() for _ in range(max(3, int(0.1 / first))))
        )

    for runner in runners.values():
        runner()
    turns = [[turn(runner) for runner in runners.values()] for _ in range(rounds)]
    found = {
        label: {
            "ms": round(1e3 * statistics.median(times[n] for times in turns), 2),
            "ratio": round(statistics.median(times[n] / times[0] for times in turns), 2),
        }
        for n, label in enumerate(runners)
    }
    print(
        f"{name:<24}", *(f"{k} {v['ms']} ms ({v['ratio']}x);" for k, v in found.items()), flush=True
    )
    return found


def residues(n: int, *shape: int) -> np.ndarray:
    return random.integers(n, size=shape, dtype=np.uint64).astype(np.min_scalar_type(n - 1))


def ours(a: np.ndarray, b: np.ndarray, domain: tv.Domain) -> dict[str, Timed]:
    return {
        f"tokitai x{n}": timed(lambda n=n: tv.matmul(a, b, domain=domain, threads=n))
        for n in (1, 2)
    }


def without_vnni(a: np.ndarray, b: np.ndarray, domain: tv.Domain) -> dict[str, Timed]:
    def on(name: str, engine: Engine) -> None:
        os.environ["TOKITAI_ISA"] = name
        multiplied(a, b, domain, engine)
        del os.environ["TOKITAI_ISA"]

    engines = {
        each.name: Engine(Options(threads=1))
        for each in (isa.AVX2, isa.PORTABLE)
        if each in isa.available()
    }
    return {
        f"tokitai {name}": timed(lambda pair=(name, engine): on(*pair))
        for name, engine in engines.items()
    }


def peak(a: np.ndarray, b: np.ndarray, domain: tv.Domain) -> float:
    """Temporaries and the result, over the operands. Each thread's packing buffers come on top."""
    memory.release()
    tracemalloc.start()
    tv.matmul(a, b, domain=domain, threads=1)
    found = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return round(found / (a.nbytes + b.nbytes), 2)


def jobs(
    peers: ctypes.CDLL | None,
) -> Iterator[tuple[str, np.ndarray, np.ndarray, tv.Domain, dict[str, Timed]]]:
    """Without `peers`, those of the quick form."""
    for name in MODULI if peers else QUICK_MODULI:
        n = MODULI[name]
        a, b, domain = (
            residues(n, N, N),
            residues(n, N, N),
            tv.Zp(5, 20) if n == 5**20 else tv.GF(n),
        )
        left, right = (flint.nmod_mat(x.tolist(), n) for x in (a, b))
        assert tv.matmul(a, b, domain=domain).ravel().tolist() == [
            *map(int, (left * right).entries())
        ]
        others = {"python-flint": timed(lambda left=left, right=right: left * right)}
        if peers and n < 2**26:
            others["FFLAS-FFPACK"] = lambda n=n: peers.fflas_product(n, N)
        yield name, a, b, domain, others | (without_vnni(a, b, domain) if peers else {})
    if not peers:
        return
    a, b = residues(256, N, N), residues(256, N, N)
    others = {"M4RIE": lambda: peers.m4rie_product(0x11D, N)}
    yield "GF(2^8)", a, b, tv.GF(256), others | without_vnni(a, b, tv.GF(256))
    import torch

    torch.set_num_threads(1)
    a, b = a.view(np.int8), b.view(np.int8)
    x, y = torch.from_numpy(a), torch.from_numpy(b)
    assert np.array_equal(tv.matmul(a, b, domain=tv.i32), torch._int_mm(x, y))
    yield "int8", a, b, tv.i32, {"torch._int_mm": timed(lambda: torch._int_mm(x, y))}


def products(peers: ctypes.CDLL | None, rounds: int) -> dict[str, Any]:
    return {
        name: race(name, ours(a, b, domain) | others, rounds)
        | {"peak_over_operands": peak(a, b, domain)}
        for name, a, b, domain, others in jobs(peers)
    }


def elimination(rounds: int) -> dict[str, Any]:
    p, size = 2**31 - 1, 2000
    a, b, options = (
        residues(p, size, size),
        residues(p, size, 1),
        {"domain": tv.GF(p), "threads": 1},
    )
    left, right = (flint.nmod_mat(x.tolist(), p) for x in (a, b))
    assert tv.det(a, **options) == int(left.det())
    assert tv.solve(a, b, **options).ravel().tolist() == [*map(int, left.solve(right).entries())]
    pairs = {
        "det": (lambda: tv.det(a, **options), left.det),
        "solve": (lambda: tv.solve(a, b, **options), lambda: left.solve(right)),
    }
    return {
        name: race(name, {"tokitai x1": timed(mine), "python-flint": timed(theirs)}, rounds)
        for name, (mine, theirs) in pairs.items()
    }


def strassen(rounds: int) -> dict[str, Any]:
    """On AVX2, for it does not pay beside VNNI."""
    if isa.AVX2 not in isa.available():
        return {}
    field, inputs = tv.GF(2**31 - 1), {name: residues(2**31 - 1, 2 * N, 2 * N) for name in "ab"}
    program = tv.program(lambda a, b: a @ b, a=field["M", "K"], b=field["K", "N"])
    os.environ["TOKITAI_ISA"] = "avx2"
    plans = {
        way: proved(program, Options(threads=1, policy=Policy(way=way)))
        for way in ("strassen", "packed")
    }
    del os.environ["TOKITAI_ISA"]
    return race(
        "2048^3 on AVX2", {k: timed(lambda p=p: p.run(inputs)) for k, p in plans.items()}, rounds
    )


def distributions() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The valuations of the two operands' entries, for Zp(5, 20)."""

    def blocks(size: int, share: float, valuation: int) -> list[np.ndarray]:
        """Tiles with this valuation lie at random, drawn until 80% of their products vanish."""
        while True:
            a, b = (valuation * (random.random((N // size,) * 2) < share) for _ in "ab")
            if 0.795 < np.mean(a[:, :, None] + b >= 20) < 0.815:
                return [np.kron(tiles, np.ones((size, size), int)) for tiles in (a, b)]

    steps = np.arange(N) / N
    yield "uniform", np.zeros((N, N), int), np.zeros((N, N), int)
    yield "geometric", *(random.geometric(0.1, (N, N)) - 1 for _ in "ab")
    yield (
        "graded by the inner index",
        *(np.broadcast_to(v, (N, N)) for v in (54 * steps, 54 * steps[:, None])),
    )
    yield "graded by all indices", 17 * (steps[:, None] + steps), 17 * (steps[:, None] + steps)
    for size in (256, 128, 64):
        yield f"blocks of {size}, valuation 10", *blocks(size, 0.9, 10)
        yield f"blocks of {size}, zero", *blocks(size, 0.56, 20)


def sparsity(rounds: int, quick: bool) -> dict[str, Any]:
    options, found = {"domain": tv.Zp(5, 20), "threads": 1}, {}
    for name, *valuations in distributions():
        if quick and name not in QUICK_VALUATIONS:
            continue
        scales = (5 ** np.minimum(v, 20).astype(np.uint64) for v in valuations)
        a, b = (residues(5**20, N, N) % (5**20 // scale) * scale for scale in scales)
        product, _ = tv.valuation_sparse_matmul(a, b, **options)
        assert np.array_equal(product, tv.matmul(a, b, **options))
        runners = {
            "sparse": timed(lambda a=a, b=b: tv.valuation_sparse_matmul(a, b, **options)),
            "dense": timed(lambda a=a, b=b: tv.matmul(a, b, **options)),
        }
        left, right = (np.floor(v).reshape(N // 64, 64, -1, 64).min((1, 3)) for v in valuations)
        vanishing = round(float(np.mean(left[:, :, None] + right >= 20)), 2)
        found[name] = race(f"{name} ({vanishing})", runners, rounds) | {
            "tile_products_that_vanish": vanishing
        }
    return found


def headline(report: dict[str, Any]) -> dict[str, float]:
    """A product is set against its fastest peer. FFLAS-FFPACK is not there in the quick form."""
    names = {"GF(251)": "gf251", "GF(2^31-1)": "mersenne31", "Zp(5, 20)": "zp"}
    peers = ("python-flint", "FFLAS-FFPACK")
    gains = {name: row["dense"]["ratio"] for name, row in report["sparsity"].items()}
    return {
        names[name]: min(row[peer]["ratio"] for peer in peers if peer in row)
        for name, row in report["products"].items()
        if name in names
    } | {
        "peers": sum(any(peer in row for row in report["products"].values()) for peer in peers),
        "sparsity_best": max(gains.values()),
        "sparsity_dense": gains["uniform"],
    }


def main() -> None:
    arguments = results.parsed(results.parser(__doc__, "exact_speed.json"))
    quick, report = arguments.quick, {"machine": results.machine()}
    peers, versions = (None, {}) if quick else native_peers()
    packages, rounds = (("python-flint",), 3) if quick else (("python-flint", "torch"), 5)
    versions |= {name: metadata.version(name) for name in packages}
    kernels = {each["architecture"] for each in threadpool_info() if each["user_api"] == "blas"}
    report["peers"] = versions | {"openblas kernel": ", ".join(sorted(kernels))}
    with threadpool_limits(1):
        report["products"] = products(peers, rounds)
    if not quick:
        report |= {"strassen": strassen(3 * rounds), "elimination": elimination(rounds)}
    report["sparsity"] = sparsity(2 * rounds, quick)
    results.save(arguments.out, {"headline": headline(report)} | report)


if __name__ == "__main__":
    main()
