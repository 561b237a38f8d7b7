"""What other people's optimisers make of the networks, as `optimised/MODEL.OPTIMISER.onnx`."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import onnx
import onnxruntime
from onnxruntime import GraphOptimizationLevel as Level

MODELS = ("minilm", "resnet18", "resnet18_batchnorm")


def by_runtime(level: Level, source: Path, target: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def by_onnxsim(source: Path, target: Path) -> None:
    import onnxsim

    onnx.save(onnxsim.simplify(onnx.load(source))[0], target)


def by_onnxscript(source: Path, target: Path) -> None:
    import onnxscript.optimizer

    onnx.save(onnxscript.optimizer.optimize(onnx.load(source)), target)


def by_onnxscript_strictly(source: Path, target: Path) -> None:
    """Without its rules for `x + 0` and the like, which take a layer norm's 1e-12 for 0."""
    from onnxscript import rewriter

    loose = list(rewriter._no_op.rules)
    rules = tuple(rule for rule in rewriter._DEFAULT_REWRITE_RULES if rule not in loose)
    with mock.patch.object(rewriter, "_DEFAULT_REWRITE_RULES", rules):
        by_onnxscript(source, target)


OPTIMISERS: dict[str, Callable[[Path, Path], None]] = {
    "ort_basic": partial(by_runtime, Level.ORT_ENABLE_BASIC),
    "ort_extended": partial(by_runtime, Level.ORT_ENABLE_EXTENDED),
    "onnxsim": by_onnxsim,
    "onnxscript": by_onnxscript,
    "onnxscript_strict": by_onnxscript_strictly,
}


def optimised(folder: Path, model: str, optimiser: str) -> Path:
    return folder / "optimised" / f"{model}.{optimiser}.onnx"


def census(path: Path) -> str:
    model = onnx.load(path)
    counts = Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in model.graph.node)
    listed = ", ".join(f"{op} {count}" for op, count in counts.most_common())
    return f"{path.name}: {counts.total()} nodes: {listed}"


def optimise(folder: Path, models: Sequence[str], optimisers: Sequence[str]) -> None:
    for model in models:
        print(census(source := folder / f"{model}.onnx"), flush=True)
        for name in optimisers:
            target = optimised(folder, model, name)
            target.parent.mkdir(exist_ok=True)
            OPTIMISERS[name](source, target)
            print(census(target), flush=True)
