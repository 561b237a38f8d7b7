import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support import DIGITS

import tokitai_verify as tv
from tokitai_verify.algebra.arrays import array_digest
from tokitai_verify.frontend import builder
from tokitai_verify.frontend.array_files import write_outputs
from tokitai_verify.frontend.onnx.importer import Importer
from tokitai_verify.frontend.programs import model_of


def parsed(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>\n{text}')


def test_a_compiled_model_matches_onnx_runtime():
    model = parsed("""g (float[N, 2, 3] x, float[4, 6] w, float[4] c)
    => (float[N, 1] y, int64[N] k) {
        shape = Constant <value_ints = [0, -1]> ()
        axes = Constant <value = int64[1] {-1}> ()
        flat = Reshape(x, shape)
        z = Gemm <transB = 1, alpha = 0.5, beta = 2.0> (flat, w, c)
        top = Max(z, c, z)
        y = ReduceSum(top, axes)
        k = ArgMax <axis = 1, keepdims = 0> (z)
    }""")
    random = np.random.default_rng(0)
    shapes = {"x": (9, 2, 3), "w": (4, 6), "c": (4,)}
    inputs = {name: random.integers(-9, 9, shape).astype("f4") for name, shape in shapes.items()}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for got, want in zip(tv.compile(model).run(inputs).values(), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("node", "phrase"),
    [
        ("LayerNormalization <stash_type = 16> (x, s)", "stash_type=16"),
        ("RMSNormalization <stash_type = 10> (x, s)", "stash_type=10"),
        ("GroupNormalization <num_groups = 1, stash_type = 16> (x, s, s)", "stash_type=16"),
        ("ConvTranspose <kernel_shape = [1]> (x, x)", "kernel_shape is"),
        ('ConvTranspose <auto_pad = "SAME"> (x, x)', "auto_pad='SAME'"),
        ("RNN <hidden_size = 3> (x, x, x)", "hidden_size is 3"),
    ],
)
def test_an_attribute_that_is_not_honoured_is_refused(node, phrase):
    model = parsed(f"g (float[2, 2, 2] x, float[2] s) => (float[] y) {{ y = {node} }}", 23)
    with pytest.raises(tv.InputError, match=phrase):
        tv.compile(model, target="reference")


def test_axes_that_must_agree_become_guards():
    model = parsed(
        "g (float[?, ?] a, float[P, 3] b, float[Q] c) => (float[?, ?] y)"
        "{ p = MatMul(a, b) y = Add(p, c) }"
    )
    plan = tv.compile(model, target="reference")
    assert plan.run({"a": [[1, 2]], "b": [[1] * 3] * 2, "c": [1] * 3})["y"].tolist() == [[4, 4, 4]]
    with pytest.raises(tv.InputError, match=r"must be a f32\[3\]"):
        plan.run({"a": [[1, 2]], "b": [[1] * 3] * 2, "c": [1] * 2})


_BODY = "body = b (int64 i, bool c, float[] s) => (bool c, float[] t) { t = Neg(s) }"


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("t = Det(x) u = DFT(t) y = Det(u)", r"Det \(node 0, 2\); DFT \(node 1\)"),
        ("y = com.example.Relu(x)", "com.example.Relu"),
        ("y = Add(x, z)", "'z' is used, and nothing before defines it"),
        ("t = Neg(y) y = Neg(t)", "Neg node 1 does, so the nodes are out of order or form a cycle"),
        ("t = Neg(x)", "nothing defines 'y'"),
        ("y = Gelu(x)", "Gelu, which opset 18 lacks"),
        (f'y = Loop("", "", x) <{_BODY}>', "never ends"),
        (f'n = Constant <value_int = 999999> () y = Loop(n, "", x) <{_BODY}>', "999999 rounds"),
        ("y = Add(x)", "Add node 0: .*input size"),
        ("y = MatMul(x, x)", "MatMul node 0: cannot multiply"),
        ("y = Neg(x) y = Neg(x)", "defined twice"),
        ("y = Transpose <perm = 1.5> (x)", "Transpose node 0"),
        ("k = ArgMax(x) y = Reshape(x, k)", "shape must be known at import"),
        ("y = ReduceSum <keepdims = 2> (x)", "keepdims must be 0 or 1"),
        ("k = ArgMax(x) y = Add(x, k)", "one type, not float32 and int64"),
        ("y = ArgMax(x)", "declared float32"),
    ],
)
def test_bad_models(body, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        tv.compile(parsed(f"g (float[2, 3] x) => (float[2, 3] y) {{ {body} }}"))


@pytest.mark.parametrize("length", [2**25, 2**40])
def test_a_result_that_no_memory_holds(length):
    shape = f"s = Constant <value_ints = [{length}, {length}]> ()"
    model = parsed(f"g () => (float[] y) {{ {shape} y = ConstantOfShape(s) }}")
    with pytest.raises(tv.InputError, match=rf"no memory .* \[{length}, {length}\]"):
        tv.compile(model, target="reference").run({})


@pytest.mark.parametrize("name", ["a\0b", "y" * 2**16], ids=["null", "long"])
def test_an_output_name_that_no_archive_holds(tmp_path, name):
    with pytest.raises(tv.InputError, match="cannot hold an output named"):
        write_outputs(tmp_path / "y.npz", {name: np.ones(1)})


def test_unsupported_types_and_opsets():
    with pytest.raises(tv.InputError, match="input 'x': the element type string is not supported"):
        tv.compile(parsed("g (string[2] x) => (string[2] y) { y = Neg(x) }"))
    with pytest.raises(tv.InputError, match="opset 6"):
        tv.compile(parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=6))


FUNCTIONS = """<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
g (float[N, 2] x) => (float[N, 2] y, float[N, 2] z) {
    y, "" = local.outer <leak = 0.25> (x)
    u, z = local.outer (x, y)
}
<domain: "local", opset_import: ["" : 18, "local" : 1]>
outer <leak> (a, top) => (b, c) {
    x = local.inner <slope: float = @leak> (a)
    b = Clip(x, "", top)
    c = Neg(x)
}
<domain: "local", opset_import: ["" : 18]>
inner <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
"""


def test_a_models_own_functions():
    def compiled(old="", new=""):
        return tv.compile(onnx.parser.parse_model(FUNCTIONS.replace(old, new)), target="reference")

    got = compiled().run({"x": [[-8, 3]]})
    assert (got["y"].tolist(), got["z"].tolist()) == ([[-2, 3]], [[4, -3]])
    for old, new, phrase in [
        ("Neg", "Det", r"Det \(node 2 in function outer\)"),
        ("Neg(x)", "Neg(y)", "Neg node 2 in outer node 0: 'y' is used, and nothing"),
        ("Neg", "local.outer", "functions call themselves"),
        ("leak = 0.25", "leak = [1]", "alpha must be of type FLOAT"),
    ]:
        with pytest.raises(tv.InputError, match=phrase):
            compiled(old, new)


def test_many_open_sizes_in_a_deep_graph_take_two_passes(monkeypatch):
    inputs = ", ".join(f"float[?] x{n}" for n in range(50))
    chain = " ".join(f"y{n + 1} = Add(y{n}, x{n % 50})" for n in range(1500))
    model = parsed(f"g ({inputs}) => (float[?] y1500) {{ y0 = Mul(x0, w) {chain} }}")
    model.graph.initializer.append(numpy_helper.from_array(np.arange(2, dtype="f4"), "w"))
    passes, hashed, run = [], [], Importer.run
    monkeypatch.setattr(Importer, "run", lambda *args: passes.append(1) or run(*args))
    monkeypatch.setattr(builder, "array_digest", lambda x: hashed.append(x) or array_digest(x))
    imported = model_of(model)
    assert (len(passes), len(hashed), imported.graph.sizes) == (2, 1, ())
    assert not any(weight.flags.owndata for weight in imported.constants.values())


@pytest.mark.parametrize("functions", [False, True])
def test_a_damaged_file_is_a_message_or_a_model(tmp_path, functions):
    whole = onnx.parser.parse_model(FUNCTIONS) if functions else onnx.load(DIGITS)
    data, random, refused = whole.SerializeToString(), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(
            data[: random.integers(1, len(data))] if random.random() < 0.2 else data
        )
        for at in random.integers(-150, 400, 2):
            damaged[at % len(damaged)] = random.integers(256)
        (path := tmp_path / "damaged.onnx").write_bytes(damaged)
        try:
            tv.compile(path, target="reference")
        except tv.InputError:
            refused += 1
    assert refused > 150


@pytest.mark.parametrize(
    ("name", "data", "phrase"),
    [("m.onnxtxt", b"", "is empty"), ("m.onnx", b"version https://", "in another format")],
)
def test_a_file_that_holds_no_model(tmp_path, name, data, phrase):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(tv.InputError, match=phrase):
        tv.compile(tmp_path / name)


def test_external_data(tmp_path):
    onnx.save(onnx.load(DIGITS), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    whole = tv.compile(DIGITS, target="reference").ledger.program
    assert tv.compile(tmp_path / "m.onnx", target="reference").ledger.program == whole
    moved = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    with pytest.raises(tv.InputError, match="give the model's path"):
        tv.compile(moved)
    (inner := tmp_path / "inner").mkdir()
    for location in ("../m.data", str(tmp_path / "m.data")):
        for entry in (e for each in moved.graph.initializer for e in each.external_data):
            entry.value = location if entry.key == "location" else entry.value
        (inner / "m.onnx").write_bytes(moved.SerializeToString())
        with pytest.raises(tv.InputError, match=r"cannot be read.*(outside|absolute)"):
            tv.compile(inner / "m.onnx")
    (tmp_path / "m.data").write_bytes(b"short")
    with pytest.raises(tv.InputError, match="exceeds"):
        tv.compile(tmp_path / "m.onnx")
    unmeasured = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    for each in unmeasured.graph.initializer:
        del each.external_data[1:]
    (tmp_path / "n.onnx").write_bytes(unmeasured.SerializeToString())
    with pytest.raises(tv.InputError, match=r"in m\.data is too short"):
        tv.compile(tmp_path / "n.onnx")
    (tmp_path / "m.data").unlink()
    with pytest.raises(tv.InputError, match=r"m\.data"):
        tv.compile(tmp_path / "m.onnx")


def test_a_users_names_stay_text(tmp_path):
    name = '*/ #error "\n) (assert false) \\ é'
    model = parsed("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    node, (given,), (result,) = model.graph.node[0], model.graph.input, model.graph.output
    node.name = node.input[0] = given.name = given.type.tensor_type.shape.dim[0].dim_param = name
    node.output[0] = result.name = name * 2
    plan = tv.compile(model, mode="audited")
    plan.save(tmp_path / "p.tkplan")
    assert tv.load_plan(tmp_path / "p.tkplan").run({name: [1]})[name * 2].tolist() == [-1]
    assert "#error" not in plan._sources()["kernels.c"] + "".join(
        e.statement for e in plan.ledger.entries
    )
