"""What covers cost, beside the same work without them. Writes `artifacts/covers_speed.json`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import benchmark  # first, for it frees OpenBLAS to choose its kernel
import numpy as np
import results

import tokitai_verify as tv

random = np.random.default_rng(0)
Job = tuple[str, Callable[[], Any], str, Callable[[], Any]]


def drawn(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def planned(function: Callable[..., Any], **arrays: np.ndarray) -> Callable[[], Any]:
    program = tv.program(function, **{name: tv.f32[x.shape] for name, x in arrays.items()})
    return partial(tv.compile(program, threads=1), *arrays.values())


def laplacian(x: tv.Tensor) -> tv.Tensor:
    p = tv.pad(x, 1)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * x


def gluing(name: str, cover: tv.Cover, x: np.ndarray) -> Job:
    sections = dict(zip("abcd", map(np.ascontiguousarray, cover.restrict(x)), strict=True))
    glued = planned(lambda a, b, c, d: cover.glue([a, b, c, d]), **sections)
    return name, glued, "NumPy's copy of the whole", x.copy


def jobs() -> Iterator[Job]:
    x, w, grid = drawn(4096, 512), drawn(512, 512), drawn(4096, 4096)
    rows, boxes = tv.Cover.boxes(4096, 4, overlap=16), tv.Cover.boxes(grid.shape, 2)
    yield gluing("check and glue 4 intervals", rows, grid)
    yield gluing("check and glue 4 boxes", tv.Cover.boxes(grid.shape, 2, overlap=16), grid)
    owners, shared = random.integers(0, 4, 10**6), random.random(10**6) < 0.01
    listed = tv.Cover(10**6, [(owners == n) | shared for n in range(4)])
    yield gluing("check and glue 4 sets of 10^6 points", listed, drawn(10**6, 8))
    whole = planned(lambda x, w: x @ w, x=x, w=w)
    each = planned(lambda x, w: rows.glue([s @ w for s in rows.restrict(x)]), x=x, w=w)
    yield "restrict, multiply and glue", each, "the plain product", whole
    one = planned(lambda x, w: rows.restrict(x @ w)[1], x=x, w=w)
    yield "a product, restricted to 1 open of 4", one, "the plain product", whole
    coverwise = planned(lambda x: boxes.apply(laplacian, x), x=grid)
    yield "a 5-point stencil on 4 boxes", coverwise, "on the whole", planned(laplacian, x=grid)


def main() -> None:
    arguments, rows = results.parsed(results.parser(__doc__, "covers_speed.json")), []
    for name, ours, peer, theirs in islice(jobs(), 1 if arguments.quick else None):
        found = benchmark.race(ours, theirs, 2 if arguments.quick else 5)
        found["peer_ms"] = found.pop("numpy_ms")
        rows.append({"job": name, "peer": peer, **found})
        print(rows[-1])
    results.save(arguments.out, {"machine": results.machine(), "threads": 1, "rows": rows})


if __name__ == "__main__":
    main()
