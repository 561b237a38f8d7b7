"""Runs the tests on a real GPU, then races PyTorch's BLAS there. Writes `artifacts/gpu_speed.json`.

`make gpu`, or this file in any environment that has Tokitai, pytest, hypothesis and PyTorch.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import results
import torch

import tokitai_verify as tv
from tokitai_verify.runtime.gpu.device import any_gpu

TURN_SECONDS = 0.2


def turn(call: Callable[[], object], wait: Callable[[], None]) -> float:
    """The median time of a call, from its start until its result is complete."""
    times, end = list[float](), time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        wait()
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def by_limbs(a: Any, b: Any, p: int) -> Any:
    """As few exact products of doubles as will do: centred `a`, by signed limbs of `b`."""
    left, right = ((x.long() + p // 2) % p - p // 2 for x in (a, b))
    width = 54 - (p // 2 * a.shape[1]).bit_length()
    if width >= p.bit_length():
        return torch.remainder(a.double() @ b.double(), p).to(a.dtype)
    left, total, half = left.double(), 0, 1 << width - 1
    for place in range(0, p.bit_length() + 1, width):
        limb = (right + half) % (2 * half) - half
        right = (right - limb) >> width
        total = (total + (left @ limb.double()).long() % p * pow(2, place, p)) % p
    return total.to(a.dtype)


def jobs(size: int, place: str) -> Any:
    """Each job's name, the ratio that it aims at, its domain, its operands and its peer."""
    torch.manual_seed(0)
    a, b = torch.randn(2, size, size, device=place)
    yield "f32", 0.8, tv.f32, a, b, torch.matmul
    yield "bf16", 0.6, tv.bf16, a.bfloat16(), b.bfloat16(), torch.matmul
    for p, aim, dtype in ((65521, 3, torch.uint16), (2**31 - 1, 2, torch.int32)):
        a, b = (torch.randint(p, (size, size), device=place).to(dtype) for _ in range(2))
        yield f"GF({p})", aim, tv.GF(p), a, b, lambda a, b, p=p: by_limbs(a, b, p)


def measured(size: int, rounds: int, place: str, wait: Callable[[], None]) -> dict[str, Any]:
    torch.backends.cuda.matmul.allow_tf32 = False
    gpu, rows = any_gpu(), {}
    for name, aim, domain, a, b, peer in jobs(size, place):

        def ours(a: Any = a, b: Any = b, domain: Any = domain) -> Any:
            return tv.matmul(a, b, domain=domain, target=gpu.device.name)

        def theirs(a: Any = a, b: Any = b, peer: Any = peer) -> Any:
            return peer(a, b)

        slack = {"f32": 1e-5, "bf16": 1e-2}.get(name, 0) * size**0.5 * 4
        difference = (torch.from_dlpack(ours()).double() - theirs().double()).abs().max()
        if not difference <= slack:
            raise SystemExit(f"{name}: the two results differ by {difference}")
        pairs = [(turn(ours, wait), turn(theirs, wait)) for _ in range(rounds)]
        mine, other = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratio = statistics.median(theirs / ours for ours, theirs in pairs)
        rows[name] = {"seconds": mine, "peer_seconds": other, "ratio": ratio, "aim": aim}
        print(f"{name:<16}{mine * 1e3:8.3f} ms{other * 1e3:8.3f} ms{ratio:6.2f} (aim {aim})")
    return {"device": gpu.identity, "torch": torch.__version__, "size": size, "jobs": rows}


def main() -> int:
    parser = results.parser(__doc__, "gpu_speed.json")
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-tests", action="store_true")
    arguments = results.parsed(parser)
    try:
        target = any_gpu().device.name
    except tv.ToolchainError as error:
        raise SystemExit(str(error)) from None
    tests = [sys.executable, "-m", "pytest", "-q", "tests/test_gpu.py", f"--hardware={target}"]
    if not (arguments.no_tests or arguments.quick) and (
        status := subprocess.call(tests, cwd=results.ROOT)
    ):
        return status
    report = measured(arguments.size, arguments.rounds, "cuda", torch.cuda.synchronize)
    results.save(arguments.out, report)
    return 0


if __name__ == "__main__":
    sys.exit(main())
