"""Public networks beside ONNX Runtime, and single layers beside PyTorch: `make networks`.

It fetches the models that `TOKITAI_MODELS` lacks, and writes `artifacts/networks.json`. It fails
if a result differs. Run it on an idle machine.
"""

import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import benchmark  # first, for it clears what would slow NumPy
import numpy as np
import onnxruntime
import results
import torch
from models import fetched
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import AutoTokenizer

import tokitai_verify as tv
from tokitai_verify.provers import lean_install
from tokitai_verify.source import isa

THREADS = 2
SENTENCES = [
    "A compiler that proves its kernels cannot miscompile them in silence.",
    "Rain is expected in the north by Thursday evening.",
    "No.",
    "The recipe calls for two eggs, a cup of flour, a pinch of salt, and more patience than most "
    "people have on a weekday morning, when the bus leaves at a quarter past seven and the kettle "
    "has not yet boiled. " * 2,
]
TOKENIZERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
}
RACES = {"minilm": [(8, 128), (1, 32)], "resnet18": [(1,), (8,)], "distilgpt2": [(1, 128)]}
LAYERS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "softmax": (lambda x, w: tv.softmax(x), lambda x, w: torch.softmax(x, -1)),
    "layer norm": (
        lambda x, w: tv.layer_norm(x, w, w),
        lambda x, w: torch.nn.functional.layer_norm(x, w.shape, w, w),
    ),
    "GELU": (lambda x, w: tv.gelu(x), lambda x, w: torch.nn.functional.gelu(x)),
}
LAYER_SHAPES = ((32, 384), (128, 384), (1024, 384), (12288, 128), (1024, 1536), (4096, 4096))

ALONE = """
import sys, time, numpy as np
side, model, inputs = sys.argv[1:]
inputs = dict(np.load(inputs))
begun = time.perf_counter()
if side == "peer":
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model, options)
    run = lambda: session.run(None, inputs)
else:
    import onnx, tokitai_verify as tv
    start = time.perf_counter()
    plan = tv.compile(model, threads=2)
    run = lambda: plan.run(inputs)
seconds = time.perf_counter() - start
run()
first = time.perf_counter() - start - seconds
for _ in range(2):
    run()
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(start - begun, seconds, first, int(peak.split()[1]) / 1024)
"""

Arrays = dict[str, np.ndarray]


class Alone(NamedTuple):
    import_s: float
    compile_s: float
    first_call_s: float
    peak_mib: float


def session_of(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def photographs(count: int) -> np.ndarray:
    """scikit-learn's two sample photographs, in crops, normalised as for ImageNet."""
    whole = [Image.fromarray(each).resize((384, 256)) for each in load_sample_images().images]
    crops = [np.asarray(whole[n % 2])[16:240, 80 - 8 * n : 304 - 8 * n] for n in range(count)]
    scaled = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)


def inputs_for(family: str, plan: tv.Plan, shape: tuple[int, ...]) -> Arrays:
    """A batch of texts is padded to its longest, unless a length is given."""
    if family not in TOKENIZERS:
        return dict.fromkeys(plan.inputs, photographs(shape[0]))
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZERS[family])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    fixed = (
        {"padding": "max_length", "max_length": shape[1], "truncation": True} if shape[1:] else {}
    )
    texts = [SENTENCES[n % len(SENTENCES)] for n in range(shape[0])]
    encoded = tokenizer(texts, return_tensors="np", **({"padding": True} | fixed))
    return {name: encoded[name].astype(np.int64) for name in plan.inputs}


def agreement(path: Path) -> dict[str, Any]:
    """One plan serves every batch and length."""
    plan, session, worst = tv.compile(path, threads=THREADS), session_of(path), 0.0
    for batch in (1, 3, 4):
        inputs = inputs_for(path.stem.split("_")[0], plan, (batch,))
        for got, want in zip(plan.run(inputs).values(), session.run(None, inputs), strict=True):
            worst = max(worst, float(np.abs(got - want).max() / np.abs(want).max()))
            assert worst < 1e-4 and (got.argmax(-1) == want.argmax(-1)).all(), path
    levels = {entry.level for entry in plan.ledger.entries}
    return {"obligations": len(plan.ledger.entries), "levels": sorted(levels), "difference": worst}


def raced(
    ours: Callable[[], object], theirs: Callable[[], object], rounds: int
) -> dict[str, float]:
    found = benchmark.race(ours, theirs, rounds)
    return {"peer_ms" if name == "numpy_ms" else name: value for name, value in found.items()}


def alone(side: str, path: Path, inputs: Arrays, **settings: str) -> Alone:
    """In a new process. It may keep bytecode, as an installed package does."""
    settings |= {"PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(saved := Path(folder, "inputs.npz"), **inputs)
        command = [sys.executable, "-c", ALONE, side, path, saved]
        printed = subprocess.check_output(command, env=os.environ | settings)
    return Alone(*(round(float(number), 2) for number in printed.split()))


def speed(path: Path, rounds: int, repeats: int) -> dict[str, Any]:
    plan, session, found = tv.compile(path, threads=THREADS), session_of(path), dict[str, Any]()
    for shape in RACES[path.stem]:
        inputs = inputs_for(path.stem, plan, shape)
        row = raced(partial(plan.run, inputs), partial(session.run, None, inputs), rounds)
        mine, peer = (alone(side, path, inputs).peak_mib for side in ("ours", "peer"))
        memory = {"tokitai_mib": mine, "peer_mib": peer, "memory_ratio": round(mine / peer, 2)}
        found["x".join(map(str, shape))] = row | memory
    with tempfile.TemporaryDirectory() as cache:
        lean = f"{lean_install.ensure().parent}{os.pathsep}{os.environ['PATH']}"
        cold, *cached = (
            alone("ours", path, inputs, TOKITAI_CACHE=cache, PATH=lean) for _ in range(1 + repeats)
        )
    median = Alone(*map(statistics.median, zip(*cached, strict=True)))
    return found | {"cold": cold._asdict(), "cached": median._asdict()}


def layers(rounds: int) -> dict[str, Any]:
    torch.set_num_threads(THREADS)
    random, found = np.random.default_rng(0), dict[str, Any]()
    for name, (ours, theirs) in LAYERS.items():
        plan = tv.compile(tv.program(ours, x=tv.f32["M", "N"], w=tv.f32["N"]), threads=THREADS)
        found[name] = {}
        for shape in LAYER_SHAPES:
            x, w = (random.standard_normal(size, np.float32) for size in (shape, shape[1]))
            mine = partial(plan.run, {"x": x, "w": w})
            peer = partial(theirs, torch.from_numpy(x), torch.from_numpy(w))
            np.testing.assert_allclose(mine()["output"], peer().numpy(), rtol=1e-4, atol=1e-5)
            found[name]["x".join(map(str, shape))] = raced(mine, peer, rounds)
    return found


def same_bits(path: Path) -> dict[str, str]:
    """Under `exact`: a digest of the result, for each instruction set and number of threads."""
    found = {}
    for each in isa.available():
        os.environ["TOKITAI_ISA"] = each.name
        for threads in (1, THREADS):
            plan = tv.compile(path, numerics="exact", threads=threads)
            (result,) = plan.run(inputs := inputs_for(path.stem, plan, (3,))).values()
            found[f"{each.name} x{threads}"] = hashlib.sha256(result).hexdigest()[:16]
    del os.environ["TOKITAI_ISA"]
    (result,) = tv.compile(path, target="reference").run(inputs).values()
    found["reference"] = hashlib.sha256(result).hexdigest()[:16]
    assert len(set(found.values())) == 1, found
    return found


def scaling(depths: tuple[int, ...]) -> dict[str, Any]:
    """Residual blocks with weights of their own. A first, short stack proves the kernels."""

    def stack(depth: int, x: tv.Tensor) -> tv.Tensor:
        for _ in range(depth):
            weights = random.standard_normal((64, 64), np.float32) / 8
            x = x + tv.gelu(tv.layer_norm(x) @ weights + weights[0])
        return x

    random, found = np.random.default_rng(), {}
    for depth in (3, *depths):
        start = time.perf_counter()
        plan = tv.compile(tv.program(partial(stack, depth), x=tv.f32["M", 64]))
        plan.run({"x": np.ones((5, 64), np.float32)})
        seconds, entries = round(time.perf_counter() - start, 2), plan.ledger.entries
        found[depth] = {"seconds": seconds, "obligations": len(entries)}
    return {f"{depth} blocks": row for depth, row in found.items() if depth > 3}


def headline(report: dict[str, Any]) -> dict[str, float]:
    found = {"difference": max(each["difference"] for each in report["agreement"].values())}
    races = {"minilm_batch": "8x128", "minilm_single": "1x32", "resnet18": "1"}
    for key, shape in races.items():
        if (model := key.split("_")[0]) in report:
            found[key] = report[model][shape]["ratio"]
    return found


def main() -> None:
    arguments = results.parsed(results.parser(__doc__, "networks.json"))
    quick = arguments.quick
    names, rounds, repeats = (["minilm"], 2, 1) if quick else ([*RACES], 7, 3)
    paths = fetched(*names)
    parts: dict[str, Callable[[], Any]] = {
        "agreement": lambda: {name: agreement(path) for name, path in paths.items()},
        **{name: partial(speed, paths[name], rounds, repeats) for name in names},
        "layers": partial(layers, rounds),
        "scaling": partial(scaling, (30,) if quick else (30, 300, 1000)),
    } | ({} if quick else {"exact": partial(same_bits, paths["minilm"])})
    peers = {"onnxruntime": onnxruntime.__version__, "torch": torch.__version__}
    report = {"machine": results.machine() | peers}
    for name, part in parts.items():
        report[name] = part()
        print(name, json.dumps(report[name]), flush=True)
    results.save(arguments.out, {"headline": headline(report)} | report)


if __name__ == "__main__":
    main()
