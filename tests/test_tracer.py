import numpy as np
import pytest
from support import LAYER, traced

import tokitai_verify as tv

M = tv.Size("M", max=64)


def test_annotations_outputs_and_text():
    @tv.program
    def f(x: tv.f32[M, 4], /, w: "tv.f32[4, 2]", *, scale=2):
        return {"y": tv.matmul(x, w) * scale}

    assert str(f).splitlines()[2:] == [
        "v2: f32[M, 2] = matmul<transpose_a=False, transpose_b=False>(v0, v1)",
        "v3: f32[] = fill<domain=f32, shape=[], pattern=1073741824>()",
        "v4: f32[M, 2] = mul(v2, v3)",
        "output 'y' = v4",
    ]


def test_a_program_can_be_called_inside_another():
    weights = np.array([[1, -1]], np.float32)
    outer = traced(lambda x: LAYER(x, weights, 1) + weights, x=("M", 1))
    result = tv.compile(outer, target="reference").run({"x": [[3]]})
    assert result["output"].tolist() == [[5, -1]]


@pytest.mark.parametrize(
    ("function", "phrase"),
    [
        (lambda a: a if a.sum() else -a, "control flow cannot depend on it"),
        (lambda a: a if a.max() > 0 else -a, "control flow"),
        (lambda a: a if a == 0 else -a, "control flow"),
        (lambda a: [row for row in a], "control flow"),  # noqa: C416
        (lambda a: a * float(a), "control flow"),
        (lambda a: np.asarray(a), "control flow"),
        (lambda a: a if a.shape[0] > 3 else -a, "the size M is symbolic"),
        (lambda a: a if a.shape[0] == 3 else -a, "the size M is symbolic"),
        (lambda a: [a for _ in range(a.shape[0])], "the size M is symbolic"),
        (lambda a: a @ a, r"cannot multiply f32\[M, 4\] by f32\[M, 4\]"),
        (lambda a: a + a.T, "cannot broadcast"),
        (lambda a: a.reshape(3, -1), "cannot reshape"),
        (lambda a: a.reshape(-2, 4), "from 0 to"),
        (lambda a: a.sum(2), "has no axis 2"),
        (lambda a: a.sum((0, -2)), "named twice"),
        (lambda a: a.transpose(0, 0), "not an order"),
        (lambda a: a + a.argmax(), "needs one domain"),
        (lambda a: a.argmax() * 0.5, "must hold int64"),
        (lambda a: a + np.ones(4), "holds float64"),
        (lambda a: a.argmax() / 2, "use //"),
        (lambda a: a[0, 4], "index 4 is outside an axis of 4"),
    ],
)
def test_errors_name_the_cause_and_the_line(function, phrase):
    with pytest.raises(tv.InputError, match=phrase) as caught:
        traced(function, a=("M", 4))
    assert str(caught.value).startswith(f"test_tracer.py:{function.__code__.co_firstlineno}: ")


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: tv.program(lambda a: a), "parameter a needs a tensor type"),
        (lambda: traced(lambda a: a, b="M"), "no parameter b"),
        (lambda: traced(lambda a: 3, a="M"), "returns a traced value"),
        (lambda: traced(lambda a: (), a="M"), "needs an output"),
        (lambda: traced(lambda a: tv.relu(a), tv.GF(7), a="M"), "needs an order"),
        (lambda: traced(lambda a: a.broadcast_to("Z", "M"), a="M"), "an axis of an input"),
        (lambda: traced(lambda a, b: a, a=(M,), b=(tv.Size("M", max=9),)), "two different ranges"),
        (lambda: tv.f32[(1,) * 13], "the limit is 12"),
        (lambda: tv.relu(np.ones(3)), "inside a @tv.program"),
        (lambda: LAYER(1, 2, 3), "runs through a plan"),
        (lambda: tv.compile(print), "a program is a @tv.program"),
    ],
)
def test_bad_programs(make, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        make()


def test_a_value_cannot_leave_its_program():
    kept = []
    traced(lambda a: kept.append(a) or a, a="M")
    with pytest.raises(tv.InputError, match="outside the program"):
        traced(lambda a: a + kept[0], a="M")


@pytest.mark.parametrize("trace", [tv.program, tv.rule])
def test_a_postponed_annotation_that_names_a_local_is_an_input_error(trace):
    local = tv.f32[3]

    def function(x: "local"):
        return x, x

    with pytest.raises(tv.InputError, match=r"parameter x is text.*'local' is not defined"):
        trace(function)
