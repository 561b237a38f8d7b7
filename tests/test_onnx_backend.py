"""The standard interface, and ONNX's own node tests through it."""

import random
import re
import unittest
from functools import cache

import node_tests
import numpy as np
import onnx.backend.test
import pytest
from onnx import helper
from support import ROOT
from test_onnx import parsed

import tokitai_verify as tv
from tokitai_verify import onnx_backend
from tokitai_verify.frontend.onnx.ops.table import CONVERTERS

SUMS = parsed(
    "g (float[N, 3] x, int64[1] axes) => (float[?] y) { y = ReduceSum <keepdims = 0> (x, axes) }"
)


@cache
def cases():
    """`make nodes` runs them all. The expanded ones repeat the others, in the same few ops."""
    numbered = enumerate(node_tests.cases())
    return [case for n, case in numbered if "_expanded" not in case.name or n % 7 == 0]


def test_the_node_tests():
    """One test, for collecting the cases takes seconds."""
    outcomes = {case.name: node_tests.outcome(case, target="reference") for case in cases()}
    found = node_tests.summary(outcomes)
    assert {name: outcomes[name] for name in found["faults"]} == {}
    assert found["passed"] >= 0.8 * found["cases"]
    passed = [case for case in cases() if outcomes[case.name][0] == "passed"]
    assert {node.op_type for case in passed for node in case.model.graph.node} >= CONVERTERS.keys()

    single = [case for case in passed if len(case.model.graph.node) == 1]
    compiled = {case.name: node_tests.outcome(case) for case in random.Random(0).sample(single, 6)}
    assert {kind for kind, _ in compiled.values()} - {"passed"} == {"kernels"}, compiled

    case = next(case for case in passed if case.name == "test_add")
    case.data_sets[0][1][0][0, 0, 0] += 1
    assert node_tests.outcome(case, target="reference")[0] == "wrong"
    case.data_sets[0][1][0][0, 0, 0] -= 1

    options = {"test_reshape_one_dim": {"target": "reference"}}
    runner = onnx.backend.test.BackendTest(onnx_backend, __name__, options)
    result = unittest.TestResult()
    runner.test_cases["OnnxBackendNodeModelTest"]("test_reshape_one_dim_cpu").run(result)
    assert result.wasSuccessful() and (result.testsRun, result.skipped) == (1, [])


def test_every_converter_is_documented():
    assert CONVERTERS.keys() - set(re.findall(r"\w+", (ROOT / "docs/onnx.md").read_text())) == set()


def test_it_specialises_on_values_and_keeps_few_plans(monkeypatch):
    with pytest.raises(tv.InputError, match=r"depends on the input 'axes'.*onnx_backend"):
        tv.compile(SUMS)
    monkeypatch.setattr(onnx_backend, "MAX_PLANS", 2)
    prepared = onnx_backend.prepare(SUMS, target="reference", numerics="exact")
    x = np.arange(6, dtype="f4").reshape(2, 3)
    assert prepared.run([x, np.array([0])])[0].tolist() == [3, 5, 7]
    assert prepared.run({"axes": [1], "x": x})["y"].tolist() == [3, 12]
    plan = prepared.plan([x, [1]])
    assert plan is prepared.plan([x[:1], [1]]) and plan.ledger.numerics == "exact"
    prepared.run([x, [-1]]), prepared.run([x, [-2]])
    assert plan is not prepared.plan([x, [1]])
    for bad, phrase in [
        ([x], "1 inputs are given"),
        ({"x": x, "axis": [0]}, "the model takes"),
        ([x, [0, 1]], r"'axes' has shape \[2\]"),
        ([x, np.array([0.5])], "must hold int64"),
        ([x, [2]], "no axis 2"),
    ]:
        with pytest.raises(tv.InputError, match=phrase):
            prepared.run(bad)


def test_it_specialises_on_shapes():
    model = parsed("g (float[N, M] x) => (float[] y) { y = Squeeze(x) }")
    with pytest.raises(tv.InputError, match="rank depends on the sizes"):
        tv.compile(model)
    prepared = onnx_backend.prepare(model, target="reference")
    shapes = [prepared.run(np.ones(shape, "f4"))[0].shape for shape in ((1, 3), (2, 3), (1, 1))]
    assert shapes == [(3,), (2, 3), ()]


def test_nodes_devices_and_options():
    x, clip = np.array([[-2, 0], [3, 9]], "f4"), helper.make_node("Clip", ["x", "", "top"], ["y"])
    (y,) = onnx_backend.run_node(clip, [x, np.float32(1)], target="reference")
    assert y.tolist() == [[-2, 0], [1, 1]]
    softmax = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    for opset, total in ((11, 1), (13, 2)):
        (y,) = onnx_backend.run_node(softmax, [x], target="reference", opset_version=opset)
        assert y.sum() == pytest.approx(total)
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("TPU")
    assert onnx_backend.is_compatible(SUMS)
    assert not onnx_backend.is_compatible(parsed("g (float[2, 2] x) => (float y) { y = Det(x) }"))
    with pytest.raises(tv.InputError, match="numerics must be"):
        onnx_backend.prepare(SUMS, numerics="fast")
