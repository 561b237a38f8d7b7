"""The optimised model beside NumPy. Writes race.json."""

import json
from pathlib import Path
from timeit import repeat

import numpy as np
from model import optimised

import tokitai_verify as tv

plan, x = tv.compile(optimised, threads=1), np.linspace(-1, 1, 2**16, dtype=np.float32)
ours, theirs = (
    min(repeat(call, number=50)) for call in (lambda: plan(x), lambda: np.maximum(x, 0) * 2)
)
Path(__file__).with_name("race.json").write_text(json.dumps({"ratio": round(theirs / ours, 2)}))
