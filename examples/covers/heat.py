"""Heat on a plate, computed on four boxes. Too narrow a halo is refuted."""

import numpy as np

import tokitai_verify as tv

SHAPE = (64, 96)
boxes = tv.Cover.boxes(SHAPE, 2)


def heat(u: tv.Tensor) -> tv.Tensor:
    """One step, of the fourth order in space, so it reads two points to each side."""
    p = tv.pad(u, 2)
    near = p[1:-3, 2:-2] + p[3:-1, 2:-2] + p[2:-2, 1:-3] + p[2:-2, 3:-1]
    far = p[:-4, 2:-2] + p[4:, 2:-2] + p[2:-2, :-4] + p[2:-2, 4:]
    return u + (16 * near - far - 60 * u) / 120


def on_boxes(halo: int) -> tv.Plan:
    program = tv.program(lambda u: boxes.apply(heat, u, halo=halo), u=tv.f32[SHAPE])
    return tv.compile(program, numerics="exact")


if __name__ == "__main__":
    try:
        on_boxes(halo=1)
    except tv.RefutedError as error:
        print(f"With a halo of 1: {error}\n")

    plan, plate = on_boxes(halo=2), np.random.default_rng(0).random(SHAPE, np.float32)
    expected = tv.compile(tv.program(heat, u=tv.f32[SHAPE]), target="reference")(plate)
    (used,) = (each for each in plan.ledger.rewrites if each.rule == "cover-wise")
    print(f"With a halo of 2: proved by {' and '.join(used.theorems)}")
    print("the same bits as on the whole plate:", (plan(plate) == expected).all())
