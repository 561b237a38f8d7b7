"""What the transforms compute. `test_derivative_rules.py` has what is proved of them."""

from collections import namedtuple
from types import SimpleNamespace

import gradient_cases as cases
import numpy as np
import onnx
import pytest
from support import ROOT, traced

import tokitai_verify as tv
from tokitai_verify.frontend.programs import model_of

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]], "f4")
V = np.array([1.0, -2.0, 0.5], "f4")


def run(program, **inputs):
    return tv.compile(program, target="reference").run(inputs)


def of(function, **arrays):
    """Its outputs in order, traced at the arrays' own types."""
    program = traced(function, **{name: x.shape for name, x in arrays.items()})
    return [*run(program, **arrays).values()]


def assert_near(got, expected):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_derivatives_are_pytorchs():
    """`artifacts/gradients.py` stores its values, and fails if an op has no case."""
    with np.load(ROOT / "tests/data/gradients.npz") as stored:
        assert {*stored} == {*cases.CASES, *cases.EDGES}
        apart = {
            n: cases.distance(cases.flattened(cases.derivatives(n)), stored[n]) for n in stored
        }
    assert {name: d for name, d in apart.items() if not d <= cases.tolerance(name)} == {}


BATCHED = ("where", "matmul, vectors", "pad", "take", "topk", "scatter", "stage", "concat", "max")


@pytest.mark.parametrize("name", [*BATCHED, "restrict, glue lists", "max_pool", "complex abs, exp"])
def test_vmap_is_a_loop_whichever_arguments_have_the_batch(name):
    program, xs = cases.program_of(name), cases.arguments(name)
    for mapped in {*((label,) for label in xs), (*xs,)}:
        members = [xs, xs | {k: np.flip(xs[k]) if xs[k].ndim else -xs[k] for k in mapped}]
        batch = xs | {k: np.stack([each[k] for each in members], -1) for k in mapped}
        got = run(tv.vmap(program, in_axes=dict.fromkeys(mapped, -1)), **batch)["output"]
        assert_near(got, np.stack([run(program, **each)["output"] for each in members]))


def test_gradients_have_the_nest_of_the_arguments():
    Pair = namedtuple("Pair", "scale unused")

    def loss(parameters, x):
        y = x @ parameters["layers"][0] * parameters["pair"].scale
        return y.sum(), {"largest": y.max(), "name": "kept"}

    def step(x, v):
        parameters = {"layers": [v], "pair": Pair(np.float32(3), x), "none": None}
        (value, aux), grads = tv.value_and_grad(loss, has_aux=True)(parameters, x)
        assert aux["name"] == "kept" and grads["none"] is None and type(grads["pair"]) is Pair
        return value, aux["largest"], grads["layers"][0], *grads["pair"]

    value, largest, by_v, by_scale, by_unused = of(step, x=X, v=V)
    assert_near([value, largest, by_scale], [3 * (X @ V).sum(), 3 * (X @ V).max(), (X @ V).sum()])
    assert_near(by_v, 3 * X.sum(0))
    assert_near(by_unused, np.zeros_like(X))


def test_an_argument_is_apart_from_other_uses_of_its_value():
    assert_near(*of(lambda v: tv.grad(lambda a: (a * v).sum())(v), v=V), V)
    both = tv.grad(lambda a, b: (a * b * b).sum(), wrt=("b", 0))
    assert_near(of(lambda v: both(v, b=v), v=V), [2 * V * V, V * V])


def test_an_inner_derivative_does_not_confuse_an_outer_one():
    def outer(x):
        return x * tv.grad(lambda y: x + y)(x)

    assert_near(*of(tv.grad(outer), x=V[0, ...]), 1)


def cubes(v):
    return (v**3).sum() * v.sum()


HESSIAN = np.diag(6 * V * V.sum()) + 3 * (V * V)[:, None] + 3 * V * V


def test_the_transforms_compose():
    def products(v, x):
        forwards = tv.vmap(lambda t: tv.jvp(tv.grad(cubes), (v,), (t,))[1])(x)
        backwards = tv.vmap(tv.vjp(tv.grad(cubes), v)[1], out_axes=1)(x)[0]
        return (
            forwards,
            backwards.T,
            tv.grad(lambda x: tv.vmap(cubes)(x).sum())(x),
            tv.vmap(tv.grad(cubes))(x),
        )

    forwards, backwards, of_batch, of_each = of(products, v=V, x=X)
    assert_near([forwards, backwards], [X @ HESSIAN] * 2)
    expected = 3 * X * X * X.sum(1, keepdims=True) + (X**3).sum(1, keepdims=True)
    assert_near([of_batch, of_each], [expected] * 2)


def test_vmap_nests_and_spreads_what_has_no_batch():
    def table(v, x):
        inner = tv.vmap(lambda a, b: (a * b, b, 7), in_axes=(0, None), out_axes=(0, None, 0))
        products, same, number = tv.vmap(inner, in_axes=(None, 0))(v, x[0])
        assert number.shape == (3, 3)
        return products, same, tv.vmap(lambda a: v)(x)

    assert_near(of(table, v=V, x=X)[0], np.outer(X[0], V))
    assert_near(of(table, v=V, x=X)[2], [V, V])


def test_vmap_checks_each_members_sections_and_no_stand_in():
    def glued(x):
        return cases.BOXES.glue([x[:4], tv.where(x[2:] == 0, 1, x[2:])])

    program, batch = traced(tv.vmap(glued), x=("B", 7)), np.arange(1, 15, dtype="f4").reshape(2, 7)
    assert_near(run(program, x=batch)["output"], batch)
    with pytest.raises(tv.GluingError, match=r"point 3, element \[1\]"):
        run(program, x=batch * (batch != 11))


def test_programs_map_to_programs():
    loss = traced(lambda x, v: {"loss": cubes(v) + x.sum(), "mean": x.mean()}, x="MN", v="N")
    assert [*run(tv.value_and_grad(loss, has_aux=True), x=X, v=V)] == [
        "loss",
        "mean",
        "grad_x",
        "grad_v",
    ]
    gradient = tv.grad(loss, wrt="v", has_aux=True)
    found = run(tv.jvp(gradient, wrt="v"), x=X, v=V, tangent_v=X[0])
    assert [*found] == ["mean", "grad_v", "tangent_mean", "tangent_grad_v"]
    assert_near(found["tangent_grad_v"], HESSIAN @ X[0])
    batch = tv.vmap(gradient, in_axes={"v": 0}, size=tv.Size("B", max=2))
    assert_near(run(batch, x=X, v=np.stack([V, V]))["grad_v"], [found["grad_v"]] * 2)
    with pytest.raises(tv.InputError, match="0 <= B <= 2"):
        run(batch, x=X, v=np.stack([V, V, V]))
    assert_near(*of(lambda a, b: gradient(a, v=b)["grad_v"], a=X, b=V), found["grad_v"])


def test_a_program_is_what_was_traced_whatever_its_closure_holds_since():
    factor = 2
    program = traced(lambda v: (v * factor).sum(), v="N")
    factor = 5
    assert_near(run(tv.grad(program), v=V)["grad_v"], [2, 2, 2])


def test_a_cotangent_must_fit_an_output_whose_length_is_no_size():
    backwards = tv.vjp(traced(lambda v: tv.concat([v, v[:1] * 2]), v=[tv.Size("N", min=1)]))
    assert_near(run(backwards, v=V, grad_output=np.arange(4, dtype="f4"))["grad_v"], [6, 1, 2])
    for length in (3, 5):
        with pytest.raises(tv.InputError, match="the cotangent of output"):
            run(backwards, v=V, grad_output=np.zeros(length, "f4"))


def test_an_onnx_model_is_transformed():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
        m (float[N] v) => (float y) {
            s = Softmax(v)  p = Mul(s, v)  y = ReduceSum<keepdims=0>(p) }""")
    share = np.exp(V) / np.exp(V).sum()
    expected = share * (1 + V - share @ V)
    assert_near(run(tv.grad(model), v=V)["grad_v"], expected)
    assert_near(run(tv.vmap(tv.grad(model)), v=V[None])["grad_v"], [expected])
    inside = traced(lambda v: tv.vjp(model, v)[1](2)[0], v="N")
    assert_near(run(inside, v=V)["output"], 2 * expected)


def test_a_saved_gradient_is_transformed_again():
    twice = tv.vmap(ROOT / "tests/data/format-3-gradient.tkplan")
    assert_near(run(twice, x=X[None])["output"], X[None])
    assert [use.kind for use in model_of(twice).graph.uses].count("vjp") == 2


def test_an_empty_axis_has_an_empty_gradient():
    program = tv.grad(
        traced(lambda x, v: tv.sin(x[1::2] @ v).sum() + x[2:][::-1].sum(), x="MN", v="N")
    )
    for rows in range(4):
        x = np.ones((rows, 3), "f4")
        expected = (
            np.outer(np.arange(rows) % 2, V) * np.cos(V.sum()) + (np.arange(rows) >= 2)[:, None]
        )
        assert_near(run(program, x=x, v=V)["grad_x"], expected)


def test_zero_to_the_power_zero_is_flat():
    assert_near(of(tv.grad(lambda a, b: (a**b).sum(), wrt=(0, 1)), a=V * 0, b=V * 0), [V * 0] * 2)


def test_the_backward_graph_is_lean():
    def loss(w, unused, x):
        return tv.log_softmax(tv.softmax(tv.floor(unused) + x @ w)).sum()

    program = traced(lambda w, x: tv.grad(loss, wrt=(0, 1))(w, x.sum(), x)[0], w="KN", x="MK")
    ops = [str(node.op) for node in model_of(program).graph.live]
    assert not [
        op
        for op in ops
        if op.startswith(("transpose", "equal", "where", "fill<domain=f32, shape=[M"))
    ]
    assert [op[:3] for op in ops if op.startswith(("max", "mat"))] == ["mat", "max", "max", "mat"]


def test_a_users_derivative_survives_vmap(own_registry):
    """The body's own would be NaN where the exponential overflows."""
    rules = {
        "vjp": lambda xs, y, g: (
            g * tv.sigmoid(xs[0] * xs[1]) * xs[1],
            g * tv.sigmoid(xs[0] * xs[1]) * xs[0],
        )
    }
    soft = tv.op("test.softplus", **rules)(lambda x, by: tv.log1p(tv.exp(x * by)))
    both = tv.grad(lambda v, by: tv.vmap(soft, in_axes=(0, None))(v, by).sum(), wrt=(0, 1))
    by_v, by_by = of(both, v=np.array([200, -200, 0], "f4"), by=V[0, ...])
    assert_near([*by_v, by_by], [1, 0, 0.5, 200])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (tv.grad(lambda x: x), r"one real scalar, not of a f32\[2, 3\]"),
        (tv.grad(lambda x: x.argmax()), r"not of a i64\[\]"),
        (tv.grad(lambda x: x.sum(), has_aux=True), r"must return \(value, aux\)"),
        (tv.grad(lambda x: x.sum(), wrt="y"), "'y' is none of the 1 arguments: x"),
        (tv.grad(lambda x: x.sum(), wrt=(0, "x")), "each once"),
        (
            lambda x: tv.grad(tv.Tensor.sum)(x.astype(tv.i32)),
            "floats or complex numbers, not in i32",
        ),
        (lambda x: tv.grad(tv.Tensor.sum)(x.astype(tv.qint8(0.5))), "not in qint8"),
        (lambda x: tv.jvp(tv.sin, (x,), (x[0],)), r"tangent of a f32\[2, 3\] cannot be a f32\[3\]"),
        (lambda x: tv.jvp(tv.sin, x, x), "a tuple of arguments"),
        (lambda x: tv.jvp(tv.sin, (x,), (x, x)), "does not fit"),
        (lambda x: tv.vjp(tv.sin, x)[1]({"y": x}), "a nest"),
        (lambda x: tv.vmap(tv.maximum)(x, x.T), "differ in length: 2 is not 3"),
        (tv.vmap(lambda x: x, in_axes=2), "has no axis 2"),
        (tv.vmap(lambda x: x, in_axes=None), "needs an argument to map over"),
        (tv.vmap(lambda x: x, in_axes=(0, 0)), "2 axes for 1 values"),
        (tv.vmap(lambda x: x, out_axes=None), "differs along the batch"),
        (lambda x: tv.vmap(lambda row: SimpleNamespace(y=row))(x).y, "used outside tv.vmap"),
        (lambda x: tv.map(tv.grad(tv.sin), x), "map cannot call a transform"),
        (tv.vmap(lambda x: tv.nonzero(x).sum()), "the op bind has no vmap rule"),
        (
            tv.grad(lambda x: tv.reduce(tv.maximum, tv.tile(x, 11), 0)),
            "reduce has a derivative only",
        ),
    ],
)
def test_bad_input_is_named(function, message):
    with pytest.raises(tv.InputError, match=message):
        of(function, x=X)


def test_bad_programs_are_named():
    with pytest.raises(tv.InputError, match="inside a @tv"):
        tv.grad(cubes)(V)
    with pytest.raises(tv.InputError, match="no input of floats"):
        tv.vjp(traced(lambda x: x, tv.max_plus, x="N"))
    with pytest.raises(tv.InputError, match="the program has 2; with has_aux"):
        tv.grad(traced(lambda x: (x.sum(), x), x="N"))
    with pytest.raises(tv.InputError, match="takes size only"):
        tv.vmap(cubes, size=3)


@pytest.mark.parametrize(
    "hide", [lambda x, box: tv.stop_gradient(box(x)), lambda x, box: tv.vjp(box, x)[0]]
)
def test_a_tensor_inside_an_object_is_not_passed_over(hide):
    with pytest.raises(tv.InputError, match="holds a SimpleNamespace"):
        tv.program(lambda x: hide(x, lambda x: SimpleNamespace(x=x)).x, x=tv.f32[2])
