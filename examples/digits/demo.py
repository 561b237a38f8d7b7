"""Proves the digits classifier, runs it on all 1,797 images, and compares with ONNX Runtime."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from sklearn.datasets import load_digits
from train import TRAINED_ON

import tokitai_verify as tv


def main() -> int:
    model, digits = Path(__file__).with_name("digits.onnx"), load_digits()
    inputs = {"images": digits.images.astype(np.float32)}
    plan = tv.compile(model, mode="reference")
    labels = plan.run(inputs)["label"]
    (theirs,) = onnxruntime.InferenceSession(model).run(["label"], inputs)
    print(plan)
    print(plan.ledger)
    print("cross-check:", plan.ledger.runs[-1]["cross_check"]["summary"])
    print(f"{np.sum(labels == theirs)} of {len(labels)} labels match ONNX Runtime's")
    accuracy = np.mean(labels[TRAINED_ON:] == digits.target[TRAINED_ON:])
    print(f"accuracy on the {len(labels) - TRAINED_ON} images not trained on: {accuracy:.1%}")
    return 0 if np.array_equal(labels, theirs) else 1


if __name__ == "__main__":
    sys.exit(main())
