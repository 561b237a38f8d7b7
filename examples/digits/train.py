"""Trains the small classifier in `digits.onnx`. See the README here for the data's credit."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

TRAINED_ON = 1200
"""The first images. The demo reports accuracy on the rest."""


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    network = MLPClassifier((48,), alpha=0.01, max_iter=1000, random_state=0)
    network.fit(images[:TRAINED_ON] / 16, labels[:TRAINED_ON])
    (w1, w2), (b1, b2) = network.coefs_, network.intercepts_
    weights = {"w1": w1 / 16, "b1": b1, "w2": w2, "b2": b2}
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["images"], ["pixels"], "flatten"),
            helper.make_node("Gemm", ["pixels", "w1", "b1"], ["sums"], "hidden"),
            helper.make_node("Relu", ["sums"], ["features"], "relu"),
            helper.make_node("Gemm", ["features", "w2", "b2"], ["scores"], "scores"),
            helper.make_node("ArgMax", ["scores"], ["label"], "label", axis=1, keepdims=0),
        ],
        "digits",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, ["N", 8, 8])],
        [
            helper.make_tensor_value_info("label", TensorProto.INT64, ["N"]),
            helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["N", 10]),
        ],
        [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model)
    onnx.save(model, Path(__file__).with_name("digits.onnx"))


if __name__ == "__main__":
    main()
