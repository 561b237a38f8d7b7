"""Run the node tests that the onnx package generates, through the backend.

Each passes with onnx's own comparison, or is refused with an InputError. Anything else is a fault,
and the exit status is then 1. It writes node_tests.json.
"""

import json
import os
import random
import re
import sys
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import onnx
import results
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import tokitai_verify as tv
from tokitai_verify import onnx_backend
from tokitai_verify.frontend.onnx.survey import Unsupported

FAULTS = ("wrong", "error")


def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


def _arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def _cause(error):
    if isinstance(error, Unsupported):
        return f"unsupported: {', '.join(sorted(error.ops))}"
    return re.sub(r"^(input|output) '.*?': | node \S+?(?=:| in )", "", str(error))


def outcome(case, **options):
    """`kernels` or `passed` (with no kernel to launch), `refused`, `wrong` or `error`; and why."""
    try:
        prepared, launched = onnx_backend.prepare(case.model, **options), False
        for given, expected in case.data_sets:
            outputs = prepared.run(inputs := _arrays(given))
            try:
                Runner.assert_similar_outputs(_arrays(expected), outputs, case.rtol, case.atol)
            except AssertionError as error:
                return "wrong", str(error)
            admitted = prepared.plan(inputs)._admitted
            filled = any(output.size for output in outputs)
            launched |= bool(admitted and admitted.derivation.kernels and filled)
    except Exception as error:
        # The importer also blames the model for a converter's own exception. These are all valid.
        if isinstance(error, tv.InputError) and error.__cause__ is None:
            return "refused", _cause(error)
        return "error", traceback.format_exc()
    return "kernels" if launched else "passed", ""


def summary(outcomes):
    kinds = Counter(kind for kind, _ in outcomes.values())
    refused = Counter(why for kind, why in outcomes.values() if kind == "refused")
    return {
        "onnx": onnx.__version__,
        "cases": len(outcomes),
        "passed": kinds["kernels"] + kinds["passed"],
        "passed_through_kernels": kinds["kernels"],
        "refused": kinds["refused"],
        "faults": [name for name, (kind, _) in outcomes.items() if kind in FAULTS],
        "neither": len(outcomes) - kinds["kernels"] - kinds["passed"] - kinds["refused"],
        "refused_by_cause": dict(refused.most_common()),
    }


def main():
    parser = results.parser(__doc__, "node_tests.json")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--sample", type=int, help="run so many of them, drawn with --seed")
    parser.add_argument("--seed", type=int, default=0)
    arguments = results.parsed(parser, "target", "only", "sample")
    chosen = [case for case in cases() if re.search(arguments.only, case.name)]
    if sample := arguments.sample or 20 * arguments.quick:
        chosen = random.Random(arguments.seed).sample(chosen, min(sample, len(chosen)))
    outcomes = {}
    with (
        results.unoptimised(),
        ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool,
    ):
        answers = pool.map(partial(outcome, target=arguments.target), chosen)
        for case, (kind, why) in zip(chosen, answers, strict=True):
            outcomes[case.name] = kind, why
            if kind in FAULTS:
                print(f"{case.name}: {kind}\n{why}", file=sys.stderr, flush=True)
            if len(outcomes) % 100 == 0:
                print(f"{len(outcomes)} of {len(chosen)}", file=sys.stderr, flush=True)
    print(json.dumps(found := summary(outcomes), indent=1))
    results.save(arguments.out, {"machine": results.machine()} | found)
    return 1 if found["faults"] or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
