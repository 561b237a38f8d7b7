"""Parts of programs as ONNX, run in ONNX Runtime and imported again, against the reference."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import DIGITS, traced

import tokitai_verify as tv
from tokitai_verify.algebra.domains import NATIVE
from tokitai_verify.algebra.types import ELEMENTARY, is_float
from tokitai_verify.algebra.viewed import unpacked
from tokitai_verify.equivalence import onnx_functions
from tokitai_verify.equivalence.onnx_ops import ROWS
from tokitai_verify.equivalence.subgraphs import subgraph
from tokitai_verify.frontend.programs import model_of
from tokitai_verify.graph.ops import OPS
from tokitai_verify.graph.pointwise import FUNCTIONS, Apply
from tokitai_verify.graph.products import MatMul
from tokitai_verify.reference import samples

NUMBERS = (tv.f32, tv.f64, tv.i8, tv.i16, tv.i32, tv.i64, tv.u8, tv.u16, tv.u32, tv.u64)


def in_runtime(proto, inputs):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    (result,) = session.run(None, {each.name: inputs[each.name] for each in proto.graph.input})
    return result


def whole(program, **options):
    model = model_of(program)
    return subgraph(model, model.graph.outputs[0][1], {}, **options)


def reference(program, inputs):
    plan = tv.compile(program, target="reference")
    return next(iter(plan.run({name: inputs[name] for name in plan.inputs}).values()))


def assert_close(got, want):
    if is_float(want.dtype):
        np.testing.assert_allclose(got, want, rtol=2e-5, atol=1e-6, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def edges(domain):
    if domain.rounding:
        values = [0, -0.0, 1, -1, 0.5, -0.75, 2.5, -3.5, 7, 1e-6, 300, -3e9, 1e20, np.inf, np.nan]
    else:
        low, high = map(int, domain.extremes)
        values = [n for n in (0, 1, -1, 2, -3, 7, 8, 31, 63, 64, low, high) if low <= n <= high]
    return np.array(values, domain.dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_at_its_edges(name):
    count, tried = Apply(name).count_operands(), 0
    for domain in (*NUMBERS, tv.bool_):
        if name in ELEMENTARY and domain != tv.f32:
            continue  # ONNX Runtime lacks some in f64, and takes integer powers in floats.
        try:
            program = traced(
                lambda a, b, c: a._apply(Apply(name), *(a, b, c)[:count]),
                domain,
                **dict.fromkeys("abc", "N"),
            )
        except tv.InputError:
            continue
        values = edges(domain)
        if name in ("sin", "cos", "tan"):
            values = values[abs(values) < 1e3]
        a, b = (each.ravel() for each in np.meshgrid(values, values))
        inputs, tried = {"a": a, "b": b, "c": np.roll(a, 1)}, tried + 1
        assert_close(in_runtime(whole(program), inputs), reference(program, inputs))
    assert tried


@pytest.mark.parametrize("domain", NATIVE, ids=str)
def test_conversions_and_moves_in_each_domain(domain):
    def through(x, saturate):
        y = tv.pad(x.astype(domain, saturate=saturate)[None], [0, (1, 1)]).broadcast_to(2, 17).T
        return tv.where(y == y[::-1], y[::-1], tv.concat([y[1:], y[:1]])).astype(tv.f64)

    for saturate in (False, True):
        program = traced(lambda x, saturate=saturate: through(x, saturate), x=[15])
        inputs = {"x": edges(tv.f32)}
        assert_close(in_runtime(whole(program), inputs), reference(program, inputs))


def _indices(x):
    return tv.arange(x.shape[0] * 4).reshape(x.shape) * 5 % 4 - 2


def _turned(x):
    return x._apply(MatMul(True, True), x, x[:, :3].T)


_LISTS, _BOXES = tv.Cover(4, [[3, 0, 1], [2, 1]]), tv.Cover.boxes((3, 4), (1, 2), overlap=2)
PROGRAMS = {
    "arithmetic": lambda x: tv.relu(-x * x + 3 - x) + tv.minimum(x, 2) + tv.maximum(x, x[:, ::-1]),
    "stage": lambda x: tv.stage(
        (x.shape[0] - 1, 6), lambda i, j: x[i + 1, (j - 1) % 4] + x[i // 2, 0]
    ),
    "detach": lambda x: tv.stop_gradient(x) + 1,
    "sizes": lambda x: x[: (x.shape[0] - 7) // 2 + 4] + tv.minimum(x.shape[0] % 4, 2),
    "slices": lambda x: tv.concat([x[::-2], x[1::3], x[:0], x[-2::-1]])[:, 3:0:-2],
    "reshape": lambda x: x.reshape(-1, 2, 2).transpose(2, 0, 1).flatten(1),
    "broadcast": lambda x: x[None].broadcast_to(x.shape[0], *x.shape) + np.arange(4).tolist(),
    "pad": lambda x: tv.pad(x, [(1, x.shape[0]), (2, 0)], value=3),
    **{
        mode: lambda x, mode=mode: tv.pad(x, [(1, 2), (3, 2)], mode)
        for mode in ("edge", "reflect", "wrap")
    },
    "windows": lambda x: tv.max_pool(x[None, None], 2, stride=[2, 1], padding=1, dilation=2),
    "products": lambda x: x @ x.T,
    "turned": _turned,
    "totals": lambda x: x.sum(0) + x.prod(1, keepdims=True) + x.cumsum(0),
    "extremes": lambda x: x.max(0) - x.min(1, keepdims=True),
    "of nothing": lambda x: tv.concat([x[:, :0].max(1), x[:, :0].min(1)]),
    "positions": lambda x: x.argmax(0) * 10 + x.argmin(1, keepdims=True),
    "top": lambda x: tv.topk(x, 2, 0)[1] * 10 + tv.topk(x, 2, 0, largest=False)[1],
    "gathers": lambda x: tv.take(x, [[-1, 0]], 1)[:, 0, :1] + tv.take_along_axis(x, _indices(x)),
    **{
        f"scatter {how}": lambda x, how=how: tv.scatter(x, _indices(x) // 2, x[::-1], 1, how)
        for how in ("set", "add", "mul", "max", "min")
    },
    "lists": lambda x: _LISTS.glue([-each for each in _LISTS.restrict(x, axis=1)], axis=1),
    "boxes": lambda x: _BOXES.apply(lambda y: y + y, x[:3]),
    "nonzero": lambda x: tv.nonzero(x > 0),
    "reduce": lambda x: tv.reduce(lambda total, y: total * 2 - y, x, 1, 1, keepdims=True),
}


def _drawn(domain, rows=6):
    x = samples.small_integers(np.random.default_rng(rows), np.dtype("i8"), (rows, 4))
    return {"x": (abs(x) if domain == tv.u64 else x).astype(domain.dtype)}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_op_in_onnx_runtime(name):
    for domain in (tv.f32, tv.i64, tv.i16, tv.u8, tv.u64):
        program = traced(PROGRAMS[name], domain, x=[tv.Size("N", min=3), 4])
        for rows, options in ((6, {}), (3, {}), (5, {"sizes": {"$N": 5}})):
            inputs = _drawn(domain, rows)
            assert_close(in_runtime(whole(program, **options), inputs), reference(program, inputs))


@pytest.mark.parametrize("name", sorted({*PROGRAMS} - {"nonzero"}))
def test_each_op_imports_again(name):
    """Large `u64`s wrap and keep their order, which ONNX Runtime's sums do not promise."""
    program = traced(PROGRAMS[name], tv.u64, x=[6, 4])
    inputs = {"x": samples.awkward(np.random.default_rng(0), tv.u64.dtype, (6, 4))}
    assert_close(reference(whole(program), inputs), reference(program, inputs))


def test_every_op_has_a_row_and_a_test():
    unwritten = {"Input", "Constant", "SignedMatMul", "SoftmaxProduct", "Require"}
    unwritten |= {"SparseProduct", "Spread", "Pointers", "Columns", "AlternatingSum"}
    unwritten |= {"Truncate", "LayeredMatMul"}  # ONNX has no p-adic numbers
    assert {op.__name__ for op in {*OPS} - {*ROWS}} == unwritten
    assert onnx_functions.FUNCTIONS.keys() == FUNCTIONS.keys()
    programs = (traced(f, x=[tv.Size("N", min=3), 4]) for f in PROGRAMS.values())
    tested = {type(node.op) for program in programs for node in model_of(program).graph.nodes}
    assert {op.__name__ for op in {*ROWS} - tested} == {"Group", "Reinterpret"}


def test_complex_numbers_are_pairs():
    program = traced(lambda z: z * z, tv.c64, z="N")
    z = np.array([1 + 2j, -3j], np.complex64)
    assert_close(in_runtime(whole(program), {"z": unpacked(z, tv.c64)}), unpacked(z * z, tv.c64))


def test_a_part_of_a_model_has_its_nodes_names():
    model = model_of(DIGITS)
    first, second = [n for n in model.graph.nodes if isinstance(n.op, MatMul)][:2]
    proto = subgraph(model, second.name, {first.name: "hidden"})
    assert [each.name for each in proto.graph.input] == ["hidden"]
    names = {node.name for node in proto.graph.node}
    assert second.span in names and len(names) == len(proto.graph.node)

    (label, given), random = next(iter(model.graph.inputs.items())), np.random.default_rng(0)
    inputs = {label: random.random((3, *(n.value for n in given.op.shape[1:])), np.float32)}
    hidden, both = (in_runtime(subgraph(model, n.name, {}), inputs) for n in (first, second))
    assert_close(in_runtime(proto, {"hidden": hidden}), both)
    assert_close(reference(proto, {"hidden": hidden}), both)


def test_a_size_that_no_input_shows_is_an_input_or_is_fixed():
    model = model_of(traced(lambda x: (-x.flatten()).reshape(x.shape), x="MN"))
    (_, flat, _, last), x = model.graph.nodes, np.arange(6, dtype="f4")
    proto = subgraph(model, last.name, {flat.name: "M"})
    assert [each.name for each in proto.graph.input] == ["M", "M #2", "N"]
    inputs = {"M": x, "M #2": np.array(2), "N": np.array(3)}
    assert_close(in_runtime(proto, inputs), -x.reshape(2, 3))
    fixed = subgraph(model, last.name, {flat.name: "x"}, sizes={"$M": 3, "$N": 2})
    assert_close(in_runtime(fixed, {"x": x}), -x.reshape(3, 2))
    assert_close(in_runtime(subgraph(model, flat.name, {flat.name: "output"}), {"output": x}), x)


def test_what_onnx_cannot_say_is_an_error():
    with pytest.raises(tv.InputError, match=r"cannot be written as ONNX.*no element type for GF"):
        whole(traced(lambda a: a @ a, tv.GF(7), a="NN"))
    model = model_of(traced(lambda a, b: a + b, a="N", b="N"))
    with pytest.raises(tv.InputError, match="distinct names"):
        subgraph(model, "v2", {"v0": "x", "v1": "x"})
