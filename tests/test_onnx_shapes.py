"""Shapes that a model computes, and what it needs of its sizes. ONNX Runtime is the oracle."""

import numpy as np
import onnxruntime
import pytest
from test_onnx import parsed

import tokitai_verify as tv

_NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "back": -1, "far": 2**63 - 1}
_PRELUDE = "".join(f"{k} = Constant <value_ints = [{n}]> () " for k, n in _NUMBERS.items())


def model_of(inputs, body, opset=18):
    sizes = "shape = Shape(x) b = Gather(shape, zero) s = Gather(shape, back)"
    return parsed(f"g ({inputs}) => (float[] y) {{ {_PRELUDE} {sizes} {body} }}", opset)


def plan_like_onnx_runtime(model, *calls):
    plan, random = tv.compile(model, target="reference"), np.random.default_rng(0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for shapes in calls:
        inputs = dict(zip(plan.inputs, (random.random(s, "f4") for s in shapes), strict=True))
        (want,) = session.run(None, inputs)
        np.testing.assert_allclose(plan.run(inputs)["y"], want, 1e-5, 1e-6, strict=True)
    return plan


def ranges(plan):
    return {size.name: (size.min, size.max) for size in plan._model.graph.sizes}


@pytest.mark.parametrize(
    "body",
    [
        "to = Concat <axis = 0> (back, b) y = Reshape(x, to)",
        "n = Mul(b, s) k = Div(n, b) to = Concat <axis = 0> (k, b) y = Reshape(x, to)",
        "h = Div(s, two) y = Slice(x, h, far, one)",
        "h = Mod(s, three) y = Slice(x, zero, h, one)",
        "y = Slice(x, one, three, one)",
        "y = Slice(x, one, far, one, far)",
        "f = Cast <to = 1> (three) g = Mul(f, f) r = Sqrt(g) d = Cast <to = 1> (two) q = Div(r, d)"
        " c = Ceil(q) h = Cast <to = 7> (c) y = Slice(x, zero, h, one)",
        "h = Mod(back, s) y = Slice(x, h, far, one)",
        "h = Mod(one, s) y = Slice(x, h, far, one)",
        "y = Slice(x, back, zero, one, back)",
        "h = Neg(b) y = Slice(x, h, far, one, two)",
        "y, z = Split <axis = 1, num_outputs = 2> (x)",
        "p = Concat <axis = 0> (zero, b, s, zero) y = Pad(x, p)",
        "r = Concat <axis = 0> (two, one) y = Tile(x, r)",
        "e = Equal(shape, back) to = Where(e, one, shape) r = Expand(x, to) y = Add(r, x)",
        "e = Equal(shape, one) to = Where(e, one, shape) r = Reshape(x, to) y = Add(r, x)",
        "e = Equal(s, three) n = Where(e, two, s) y = ConstantOfShape(n)",
        "e = Less(b, s) f = Cast <to = 1> (e) y = Mul(x, f)",
        "n = Cast <to = 6> (shape) m = ReduceProd(n) f = Cast <to = 1> (m) y = Div(x, f)",
        "t = Squeeze(s) a = Squeeze(b) d = Squeeze(two) r = Range(a, t, d) y = Cast <to = 1> (r)",
        "h = Constant <value_float = 0.5> () e = Less(x, h) n = NonZero(e) t = Transpose(n)"
        " y = GatherND(x, t)",
        "t = Squeeze(back) y = Gather <axis = 1> (x, t)",
        "e = Greater(s, zero) y = If(e) <then_branch = p () => (float[] u) { u = Neg(x) },"
        " else_branch = q () => (float[] v) { v = Exp(x) }>",
    ],
)
def test_one_plan_serves_every_size(body):
    calls = [[(1, 2)], [(2, 3)], [(5, 4)], [(3, 7)]]
    plan = plan_like_onnx_runtime(model_of("float[B, S] x", body), *calls)
    assert ranges(plan).keys() >= {"B", "S"}


@pytest.mark.parametrize(
    "rows",
    [
        "p = Slice(table, zero, s)",
        "a = Squeeze(zero) t = Squeeze(s) d = Squeeze(one) r = Range(a, t, d) p = Gather(table, r)",
    ],
)
def test_a_table_of_positions_narrows_the_length(rows):
    model = model_of("float[B, S] x, float[8] table", f"{rows} y = Add(x, p)")
    plan = plan_like_onnx_runtime(model, [(2, 1), 8], [(3, 8), 8])
    assert ranges(plan)["S"] == (0, 8)
    with pytest.raises(tv.InputError, match=r"S is 9, .* S <= 8"):
        plan.run({"x": np.ones((1, 9), "f4"), "table": np.ones(8, "f4")})


def test_an_empty_axis_that_would_change_a_reshape_is_refused():
    model = model_of("float[B, S] x", "to = Concat <axis = 0> (s, b) y = Reshape(x, to)")
    with pytest.raises(tv.InputError, match="1 <= S"):
        plan_like_onnx_runtime(model, [(2, 3)]).run({"x": np.ones((2, 0), "f4")})


@pytest.mark.parametrize(
    ("body", "good", "bad", "phrase"),
    [
        ("h = Sub(s, three) y = Slice(x, zero, h, one)", [3, 7], 2, "3 <= S"),
        ("to = Concat <axis = 0> (b, three) y = Reshape(x, to)", [3], 4, r"f32\[B, 3\]"),
        ("to = Concat <axis = 0> (b, back, two) y = Reshape(x, to)", [2, 6], 5, "demand that"),
        (
            "h = Div(s, two) to = Concat <axis = 0> (b, two, h) y = Reshape(x, to)",
            [2, 6],
            5,
            "S//2",
        ),
        (
            "h = Sub(s, two) p = Slice(x, two, far, one) to = Concat <axis = 0> (h, b)"
            " y = Reshape(p, to)",
            [3, 6],
            2,
            "demand that 1 <= S - 2",
        ),
        (
            "k = Slice(x, zero, far, one, two) r = Concat <axis = 0> (one, two) u = Tile(k, r)"
            " y = Concat <axis = 0> (x, u)",
            [2, 4, 10],
            5,
            "demand that",
        ),
    ],
)
def test_a_model_that_suits_some_lengths_serves_them_all(body, good, bad, phrase):
    calls = ([(batch, length)] for batch, length in enumerate(good, 1))
    plan = plan_like_onnx_runtime(model_of("float[B, S] x", body), *calls)
    with pytest.raises(tv.InputError, match=phrase):
        plan.run({"x": np.ones((2, bad), "f4")})


def test_a_product_of_lengths_after_strided_convolutions():
    halved = (
        "{0}1 = Sub({0}, one) {0}2 = Div({0}1, two) {0}3 = Sub({0}2, one) {0}4 = Div({0}3, two)"
    )
    sides = " ".join(f"{halved.format(n)} {n}5 = Add({n}4, one)" for n in "bs")
    body = f"{sides} n = Mul(b5, s5) m = Mul(n, b) k = Div(m, b) y = ConstantOfShape(k)"
    plan = plan_like_onnx_runtime(model_of("float[B, S] x", body), [(3, 3)], [(9, 14)])
    assert ranges(plan)["S"][0] <= 3


_SCALES = 'k = Constant <value_floats = [1.0, 1.0, 2.0, 0.75]> () y = Resize <{}> (x, "", k)'
_SIZES = 'to = Concat <axis = 0> (b, two, s, three) y = Resize <{}> (x, "", "", to)'
_WAY = "coordinate_transformation_mode"


@pytest.mark.parametrize(
    "body",
    [
        _SCALES.format('mode = "linear"'),
        _SCALES.format(f'mode = "linear", {_WAY} = "align_corners"'),
        _SCALES.format(f'mode = "cubic", {_WAY} = "asymmetric"'),
        _SCALES.format('nearest_mode = "round_prefer_ceil"'),
        _SIZES.format(f'mode = "linear", {_WAY} = "pytorch_half_pixel"'),
        _SIZES.format(f'nearest_mode = "floor", {_WAY} = "asymmetric"'),
        'y = MaxPool <kernel_shape = [3, 3], strides = [2, 3], auto_pad = "SAME_LOWER"> (x)',
        'y = AveragePool <kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_UPPER"> (x)',
        "u = Concat <axis = 2> (x, x) y = SpaceToDepth <blocksize = 2> (u)",
    ],
)
def test_images_of_any_size(body):
    calls = [[(1, 2, 1, 2)], [(2, 2, 5, 4)], [(1, 2, 4, 10)]]
    plan_like_onnx_runtime(model_of("float[B, 2, H, W] x", body), *calls)


def test_an_axis_that_must_be_a_sum_of_others():
    body = "both = Concat <axis = 0> (past, x) y = Add(both, mask)"
    model = model_of("float[S] x, float[P] past, float[T] mask", body)
    plan = plan_like_onnx_runtime(model, [2, 0, 2], [1, 4, 5])
    for total in (4, 6):
        with pytest.raises(tv.InputError, match=r"demand that P \+ S = T"):
            plan.run({"x": [1], "past": [1] * 4, "mask": [1] * total})


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (
            "e = Equal(s, three) y = If(e) <then_branch = p () => (float[] u) { u = Neg(x) },"
            " else_branch = q () => (float[] v) { v = Exp(x) }>",
            "its condition depends on the size S",
        ),
        ("h = Sub(s, b) y = Slice(x, zero, h)", "the sign of a bound depends on the size B, S"),
        (
            "f = Cast <to = 1> (two) r = Sqrt(f) k = Cast <to = 7> (r) y = Expand(x, k)",
            "float arithmetic that rounds",
        ),
        ("f = Cast <to = 1> (s) k = Cast <to = 7> (f) y = Expand(x, k)", "float arithmetic"),
        ("p = Concat <axis = 0> (zero, zero, zero, one) q = Pad(x, p) y = Add(q, x)", "broadcast"),
    ],
)
def test_what_the_sizes_do_not_decide_is_refused(body, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        tv.compile(model_of("float[B, S] x", body))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Softmax(x)"),
        (11, "y = LogSoftmax <axis = 2> (x)"),
        (11, "y = Hardmax(x)"),
        (9, "y = Slice <starts = [1, -3], ends = [9, -1], axes = [1, 3]> (x)"),
        (9, "y = Pad <pads = [0, 0, 1, -1, 0, 1, 2, 0], value = 0.5> (x)"),
        (9, "y, i = TopK <k = 2> (x)"),
        (10, "y = Clip <min = 0.25> (x)"),
        (11, "z, y = Split <axis = 1, split = [3, 1]> (x)"),
        (11, "u = Unsqueeze <axes = [0]> (x) y = ReduceSum <axes = [-1, 2]> (u)"),
        (7, "y = Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (x)"),
        (7, 'y = Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]> (x)'),
        (10, "k = Constant <value = float[4] {1, 1, 0.6, 0.7}> () y = Resize(x, k)"),
        (7, 'y = MaxPool <kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_LOWER"> (x)'),
        (11, "y = AveragePool <kernel_shape = [2, 4], strides = [2, 3], ceil_mode = 1,"
         " count_include_pad = 1, pads = [0, 1, 0, 1]> (x)"),
        (7, "y = LRN <size = 3, alpha = 0.5> (x)"),
        (11, "w = Transpose <perm = [1, 0, 2, 3]> (x) y = ConvTranspose <group = 2,"
         " strides = [2, 1], pads = [6, 0, 1, 2], dilations = [1, 2]> (x, w)"),
        (18, "k = Constant <value = float[2] {2, 3}> ()"
         " y = GroupNormalization <num_groups = 2> (x, k, k)"),
    ],
)  # fmt: skip
def test_an_op_has_its_meaning_in_the_models_opset(opset, body):
    model = parsed(f"g (float[2, 4, 5, 6] x) => (float[] y) {{ {body} }}", opset)
    plan_like_onnx_runtime(model, [(2, 4, 5, 6)])


def test_a_constant_saturates_in_a_cast_as_an_input_does():
    model = parsed(
        """g (float[1] x) => (float[2] y) {
            c = Constant <value = float[1] {1}> ()  a = Cast <to = 19> (c)  b = Cast <to = 19> (x)
            both = Concat <axis = 0> (a, b)  y = Cast <to = 1> (both) }""",
        21,
    )
    model.graph.node[0].attribute[0].t.float_data[0] = np.inf
    assert tv.compile(model, target="reference")([np.inf]).tolist() == [57344, 57344]
