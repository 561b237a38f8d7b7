"""Sizes that depend on data, and the guards that run between launches."""

from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from support import assert_same_bits, traced

import tokitai_verify as tv
from tokitai_verify.checker import plan as checker
from tokitai_verify.checker.arena import check_arena
from tokitai_verify.checker.plan import derive
from tokitai_verify.checker.proposal import Rewrite
from tokitai_verify.graph.graph import Model, Node
from tokitai_verify.graph.indexing import Bind
from tokitai_verify.graph.leaves import Fill, Measure
from tokitai_verify.reference.evaluate import cross_check
from tokitai_verify.runtime import batch

TABLE = np.array([5, 0, 7, 9, 0, 3], np.int64)


def picking(x, at):
    table = -x._lift(TABLE)
    picked = tv.take(x, tv.nonzero(x)[0]) * 2
    return {
        "picked": picked,
        "best": picked.argmax(),
        "looked up": tv.take(table, picked),
        "given": tv.take(table, at),
        "table": table,
    }


PICKING = traced(picking, tv.i64, x="N", at=())


def check_picking(plan):
    for x in ([0, 1, 0, -2, 2], [1], [2] * 70 + [0], [0, 0, 0, -1, 0]):
        picked = np.array(x)[np.nonzero(x)] * 2
        expected = (picked, picked.argmax(), -TABLE[picked], -TABLE[-1], -TABLE)
        for got, want in zip(plan.run({"x": x, "at": -1}).values(), expected, strict=True):
            assert_same_bits(got, want)
    for x, at, phrase in [
        ([0, 0], 0, r"test_data_sizes.py:\d+: argmax of an empty axis.*; nonzero1 is 0"),
        ([1, 3], 0, r"test_data_sizes.py:\d+: index 6 is out of range for an axis of length 6"),
        ([1], -7, r"test_data_sizes.py:\d+: index -7 is out of range"),
    ]:
        with pytest.raises(tv.InputError, match=phrase):
            plan.run({"x": x, "at": at})


@pytest.fixture(scope="module")
def plan():
    return tv.compile(PICKING, mode="reference")


def test_later_nodes_use_the_size_and_its_guards_name_their_line(plan, tmp_path):
    check_picking(plan)
    assert plan.ledger.runs[0]["sizes"] == {"N": 5, "nonzero1": 3}
    plan.save(tmp_path / "p.tkplan")
    check_picking(tv.compile(tmp_path / "p.tkplan", target="reference"))


@pytest.mark.parametrize("gpu", ["cuda"], indirect=True)
def test_on_a_gpu(gpu):
    def counted(x):
        count = x._builder.bind(x.sum(), "n", 99)
        return tv.take(x, x._builder.iota(count))

    on_gpu = tv.compile(traced(counted, tv.i64, x="N"), target=gpu)
    assert on_gpu.run({"x": [1, -1, 3, 0]})["output"].tolist() == [1, -1, 3]
    assert on_gpu.run({"x": [1, -1, 0, 0]})["output"].tolist() == []
    with pytest.raises(tv.InputError, match=r"py:\d+: index 2 is out of range"):
        on_gpu.run({"x": [1, 2]})
    for count in (-1, 100):
        with pytest.raises(tv.InputError, match=rf"py:\d+: size n1 is {count}, and the plan"):
            on_gpu.run({"x": [count]})


@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 0, 3), (3, 4), (2, 3, 4)])
def test_nonzero_is_numpys(shape):
    x = np.random.default_rng(1).choice(np.array([0, -0.0, 1, np.nan], "f4"), shape)
    program = traced(lambda x: tv.nonzero(x) + 0 * tv.nonzero(x), x="ABC"[: len(shape)])
    got = tv.compile(program, target="reference").run({"x": x})["output"]
    assert_same_bits(got, np.argwhere(x).T)


@pytest.mark.parametrize("domain", [tv.c64, tv.qint8(0.5)])
def test_each_complex_or_quantised_tensor_has_its_own_search(domain):
    program = traced(lambda x, y: (tv.nonzero(x), tv.nonzero(y)), domain, x=[3], y=[3])
    found = tv.compile(program, target="reference")([1, 0, 0], [0, 2, 3])
    assert [each.tolist() for each in found.values()] == [[[0]], [[1, 2]]]


def test_onnx_nonzero_and_compress():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[N, 2] x, bool[M] c) => (int64[2, A] at, float[B, 2] rows) {
            at = NonZero(x)  kept = Compress<axis = 0>(x, c)  rows = Add(kept, kept) }""")
    x = np.array([[0, 1], [2, 0], [3, 4]], "f4")
    at, rows = tv.compile(model, target="reference").run({"x": x, "c": x[:2, 0] > 0}).values()
    assert_same_bits(at, np.argwhere(x).T)
    assert_same_bits(rows, 2 * x[1:2])


def test_the_cross_check_refuses_another_size_unless_rounding_decides_it():
    model = traced(lambda x: tv.nonzero(x * x - 0.01), x="N")._model
    sizes, results = {"$N": 1, "$nonzero1": 0}, {"output": np.zeros((1, 0), np.int64)}
    with pytest.raises(tv.RefutedError, match="nonzero1 is 0, and the reference's is 1"):
        cross_check(model, {"x": np.float32([0.5])}, sizes, results, "real")
    assert not cross_check(model, {"x": np.float32([0.1])}, sizes, results, "real").compared


GRAPH = PICKING._model.graph
(BIND,) = GRAPH.binds.values()
LATE = BIND.op.var


@pytest.mark.parametrize(
    ("nodes", "phrase"),
    [
        ((Node("m", Measure(LATE), (), ""), *GRAPH.nodes), "m uses the size nonzero1 before"),
        ((*GRAPH.nodes, replace(BIND, name="again")), "nonzero1 is bound twice"),
        ((*GRAPH.nodes, replace(BIND, name="n", op=Bind("N"))), "uses the size N before"),
        ((*GRAPH.nodes, replace(BIND, name="n", op=Bind("other"))), "must be declared"),
        ((*GRAPH.nodes, replace(BIND, name="n", args=("v0",))), r"needs an i64\[\]"),
    ],
)
def test_a_program_binds_a_size_once_and_before_any_use(nodes, phrase):
    with pytest.raises(tv.InputError, match=phrase):
        Model(replace(GRAPH, nodes=nodes), PICKING._model.constants)


def test_a_plan_cannot_use_a_size_before_it_is_bound(plan):
    proposal, (count,) = plan._proposal, BIND.args
    for node in (Node("new", Measure(LATE), (), ""), Node("new", Fill("i64", (LATE,), 0), (), "")):
        early = Rewrite("peek", count, (node,), "new", (count, "new"))
        with pytest.raises(tv.RefutedError, match="scope"):
            derive(GRAPH, replace(proposal, rewrites=(early,)), "real")
    unbound = Rewrite("drop", BIND.name, (), count, (BIND.name,))
    with pytest.raises(tv.RefutedError, match="has no definition"):
        derive(GRAPH, replace(proposal, rewrites=(unbound,)), "real")
    first, *rest = proposal.launches
    hinted = tuple(replace(each, when=LATE < 5) for each in first.variants)
    with pytest.raises(tv.RefutedError, match="in scope"):
        derive(GRAPH, replace(proposal, launches=(replace(first, variants=hinted), *rest)), "real")


def test_what_is_guarded_of_a_size_is_assumed_only_once_it_is_bound(plan, monkeypatch):
    assumed, launch = [], checker.Deriving.launch

    def watched(self, node, variant):
        assumed.append((node.name, any(LATE.name in fact.free for fact in self.facts)))
        launch(self, node, variant)

    monkeypatch.setattr(checker.Deriving, "launch", watched)
    names = [node.name for node in derive(GRAPH, plan._proposal, "real").graph.nodes]
    assert {knows for _, knows in assumed} == {False, True}
    assert all(knows == (names.index(name) > names.index(BIND.name)) for name, knows in assumed)


def test_an_arena_is_laid_out_again_only_when_the_values_outgrow_it_or_shrink_far(monkeypatch):
    def doubled_sums(x):
        kept = tv.take(x, tv.nonzero(x > 0)[0])
        return (kept * 2).cumsum() + kept.cumsum()

    plan, checked = tv.compile(tv.program(doubled_sums, x=tv.i64[400])), []
    monkeypatch.setattr(batch, "check_arena", lambda *layout: checked.append(check_arena(*layout)))
    laid_out = []
    for count in (300, 290, 310, 305, 20, 400):
        x, before = np.arange(count, count - 400, -1), len(checked)
        np.testing.assert_array_equal(plan(x), 3 * x[:count].cumsum())
        laid_out.append(len(checked) > before)
    assert laid_out == [True, False, True, False, True, True]
