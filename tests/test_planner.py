"""The cost model, its weights, the tiles that schedules are built from, and `explain`."""

import json
from dataclasses import fields, replace

import numpy as np
import pytest
from support import LAYER, MATMUL, traced

import tokitai_verify as tv
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.algebra.layers import Tiles
from tokitai_verify.checker.plan import derive
from tokitai_verify.compiling import proved
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.devices import CUDA
from tokitai_verify.plan import Options
from tokitai_verify.producers.choices import Chooser, Policy
from tokitai_verify.producers.cost import BALANCED, STRICT, WEIGHTS, Cost, Weights
from tokitai_verify.producers.planner import plan
from tokitai_verify.producers.products import Product
from tokitai_verify.producers.schedules.blocking import Extents, usual
from tokitai_verify.producers.schedules.build import cuts_of
from tokitai_verify.source.isa import AVX2, PORTABLE, VNNI

KEYS = tv.Size("S", min=1)
W = np.arange(96 * 80, dtype=np.float32).reshape(96, 80)


def chain(columns):
    """Taking `b @ c` first saves a share of the products, which falls as `columns` nears 1000."""
    return traced(lambda a, b, c: a @ b @ c, a=(1000, 1000), b=(1000, 1000), c=(1000, columns))


def product(domain, size):
    return traced(lambda a, b: a @ b, domain, a=(size, size), b=(size, size))


ATTENTION = traced(lambda s, v: tv.softmax(s) @ v, s=("Q", KEYS), v=(KEYS, 64))
PACKED = traced(lambda x: x @ W, x=("M", 96))
FOLDED = traced(lambda x: (x @ W[:, :8]) * W[0, :8], x=("M", 96))


def steps(program, weights, isa=AVX2, device=None):
    """The rules, the equations and the kernels that a plan has."""
    proposal = plan(program._model.graph, "real", isa, Policy(weights), device)
    variants = [variant for launch in proposal.launches for variant in launch.variants]
    uses = [use for v in variants for use in (*v.uses, *(v.split.uses if v.split else ()))]
    names = [each.rule for each in proposal.rewrites] + [v.kernel.name for v in variants]
    return {*names, *(use.equation for use in uses)}


def test_costs_add_and_weigh_on_arrays():
    cost = Cost(time=np.array([1.0, 2.0]), checks=4) * 2 + Cost(precision=np.array([10, 0]))
    assert STRICT.of(cost).tolist() == [102, 4]
    assert WEIGHTS["permissive"].of(cost).tolist() == [4, 6]


@pytest.mark.parametrize(
    "program, step, takers, options",
    [
        (chain(950), "reassociate", ["permissive"], {}),
        (chain(10), "reassociate", ["balanced", "permissive"], {}),
        (ATTENTION, "online softmax", ["balanced", "permissive"], {}),
        (PACKED, "pack weights", ["balanced", "permissive"], {}),
        (FOLDED, "scale weights", ["balanced", "permissive"], {}),
        (
            MATMUL,
            "fma_def",
            [] if PORTABLE.fuses else ["balanced", "permissive"],
            {"isa": PORTABLE},
        ),
        (product(tv.GF(65521), 1024), "strassen_winograd", ["balanced", "permissive"], {}),
        (
            product(tv.bf16, 512),
            "gemm_mma_bf16",
            ["balanced", "permissive"],
            {"isa": None, "device": CUDA},
        ),
    ],
)
def test_the_weights_choose(program, step, takers, options):
    assert [
        name for name, each in WEIGHTS.items() if step in steps(program, each, **options)
    ] == takers


def glued(a, b):
    return tv.Cover.boxes(4096, 2, overlap=256).glue([a, b]).sum(axis=1)


def glued_twice(a, b):
    (cover := tv.Cover.boxes(4096, 2, overlap=256)).check([a, b])
    return cover.glue([a * 2, b * 2])


SECTIONS = dict.fromkeys("ab", (2176, 512))
PRICED = {
    "time": (chain(10), 0),
    "traffic": (product(tv.GF(65521), 1024), 10),
    "allocation": (PACKED, 1),
    "precision": (chain(10), 1),
    "overlap": (traced(glued, tv.i32, **SECTIONS), 10),
    "checks": (product(tv.Zp(5, 20), 1024), 1000),
}


@pytest.mark.parametrize("name", [field.name for field in fields(Cost)])
def test_each_cost_counts(name):
    program, price = PRICED[name]
    other = Weights("other", replace(BALANCED.prices, **{name: price}))
    assert steps(program, other) != steps(program, BALANCED)


def test_strict_keeps_a_check_that_is_redundant():
    graph, kept = traced(glued_twice, tv.i32, **SECTIONS)._model.graph, []
    for weights in (BALANCED, STRICT):
        derived = derive(graph, plan(graph, "real", AVX2, Policy(weights)), "real")
        kept.append(sum(node.demands for node in derived.graph.nodes))
    assert kept == [1, 2]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_no_weights_drop_a_guard_or_bring_in_a_law(weights):
    def looked_up(a, b, c, rows):
        return tv.take(a @ b @ c, rows, axis=0)

    types = {"a": tv.f32[90, 90], "b": tv.f32[90, 90], "c": tv.f32[90, 2], "rows": tv.i64[3]}
    graph = tv.program(looked_up, **types)._model.graph
    derived = derive(graph, plan(graph, "exact", AVX2, Policy(WEIGHTS[weights])), "exact")
    assert sum(node.demands for node in derived.graph.nodes) == 1
    assert not [step for step in derived.steps if step.conditions]


def test_weights_are_an_option():
    program = traced(lambda a, b, c: a @ b @ c, a=(40, 1), b=(1, 40), c=(40, 1))
    rules = [
        {step.rule for step in tv.compile(program, weights=weights).ledger.rewrites}
        for weights in ("balanced", "strict")
    ]
    assert ["reassociate" in each for each in rules] == [True, False]
    for wrong in ("fast", None, ["strict"]):
        with pytest.raises(tv.InputError, match="balanced, strict, permissive"):
            tv.compile(program, weights=wrong)


@pytest.mark.parametrize(
    "isa, modulus, size, family",
    [
        (VNNI, 251, 1024, "words"),
        (VNNI, 2**31 - 1, 1024, "words"),
        (VNNI, 2**31 - 1, 100, "packed"),
        (VNNI, 2**61 - 1, 8, "thin"),
        (AVX2, 2**61 - 1, 100, "words"),
        (AVX2, 65521, 512, "packed"),
        (AVX2, 2**31 - 1, 2048, "strassen"),
    ],
)
def test_the_estimates_pick_the_family_that_was_measured_fastest(isa, modulus, size, family):
    found = Product(isa, tv.GF(modulus), longest=size).cheapest(Extents(size, size, size), BALANCED)
    assert found == family


def test_the_usual_tiles_fill_the_registers():
    assert str(usual(VNNI, "f32")) == str(usual(VNNI, "f64")) == "6x4, depth 512, panel 512K"
    assert str(usual(VNNI, "n64")) == "4x4, depth 512, panel 512K"
    assert str(usual(AVX2, "f32")) == "6x2, depth 512, panel 1024K"


def test_a_kernel_is_built_from_the_tiles_that_it_names():
    policy = Policy(way="packed 4x2, depth 128, panel 256K")
    ((variant,),) = (x.variants for x in plan(MATMUL._model.graph, "real", AVX2, policy).launches)
    kernel, cuts = variant.kernel, {cut.name: cut for cut in cuts_of(variant.kernel)}
    tiles = cuts["columns in register tiles"], cuts["rows in register tiles"]
    assert [(axis.extent, axis.owner) for axis in kernel.grid] == [(t.count, t.tile) for t in tiles]
    assert [cut.width for cut in tiles] == [16, 4]
    buffers = {
        s.buffer.name: s.buffer.shape for s in ir.statements(kernel.body) if isinstance(s, ir.Alloc)
    }
    assert buffers["acc"] == (Const(4), Const(16))
    assert buffers["panel"] == (Const(cuts["column tiles in panels"].width), Const(129), Const(16))
    assert cuts["terms in slabs"].width == 128


def test_tiles_part_their_cells():
    tiles = Tiles(Const(10), 4)
    owners = [evaluate(tiles.owner(Const(cell)), {}) for cell in range(10)]
    lengths = [evaluate(tiles.length(Const(part)), {}) for part in range(3)]
    assert [owners.count(part) for part in range(evaluate(tiles.count, {}))] == lengths == [4, 4, 2]


def test_taking_notes_changes_no_plan():
    graph = traced(lambda a, b, c: (a @ b @ c).sum(axis=0), a="MK", b="KN", c=("N", 1))._model.graph
    chooser = Chooser(sizes=graph.sizes, explains=True)
    assert plan(graph, "exact", AVX2, chooser=chooser) == plan(graph, "exact", AVX2)
    missing = {each.rule: each.missing for each in chooser.declined.values()}
    assert missing.keys() == {"reassociate", "dot in lanes", "sum in lanes"}
    assert missing["sum in lanes"] == ("add_assoc", "add_comm", "add_zero")
    assert "mul_assoc" in missing["reassociate"]


def test_a_rule_that_would_not_match_is_not_declined():
    graph = chain(1000)._model.graph
    plan(graph, "exact", AVX2, chooser=(chooser := Chooser(explains=True)))
    assert not chooser.declined


@pytest.fixture(scope="module")
def layer():
    return proved(LAYER, Options(numerics="exact", threads=2))


def test_explain_shows_what_runs_at_the_sizes(layer):
    wide, single = (json.loads(layer.explain({"M": m}).to_json()) for m in (500, 1))
    for facts, name, schedule in ((wide, "packed", "gemm"), (single, "thin", "across")):
        (node,) = facts["nodes"]
        runs, sizes = (
            node["variants"][node["runs"]],
            {f"${k}": n for k, n in facts["sizes"].items()},
        )
        (launch,), (real,) = (
            runs["launches"],
            layer._admitted.derivation.passes(node["name"], sizes),
        )
        assert runs["name"].startswith(name) and launch["schedule"] == schedule
        assert facts["kernels"][launch["kernel"]]["stages"] == str(real.variant.kernel.stages)
        assert {cut["layer"] for cut in launch["decompositions"]} == {"memory", "hardware"}
        rival = next(x for x in node["alternatives"] if not x["name"].startswith(name))
        assert rival["weighted"] > runs["weighted"] > 0 and not runs["tuned"]
    assert ["fused<" in wide["graph"][form] for form in ("before", "after")] == [False, True]


def test_explain_as_text(layer):
    short, full = (str(layer.explain({"M": 600}, full=full)) for full in (False, True))
    assert "dot_in_lanes needs add_assoc" in short and "f32 lacks under exact" in short
    assert "rows in register tiles, 600 in 100 parts of 6" in short or "parts of 4" in short
    assert "the grid among threads" in short and "fuse epilogue" in short
    assert "full form" in short and "full form" not in full and len(full) > len(short)


@pytest.mark.parametrize("sizes", [{"X": 1}, {"M": -1}, {"M": 2.5}, {"M": 2**41}, [3]])
def test_explain_refuses_other_sizes(layer, sizes):
    with pytest.raises(tv.InputError, match="size"):
        layer.explain(sizes)


def test_explain_takes_smaller_sizes_where_typical_ones_would_be_too_large():
    plan = proved(traced(lambda a: -a.reshape(-1), a="ABCDE"), Options())
    assert json.loads(plan.explain({"B": 7}).to_json())["sizes"] == dict.fromkeys("ACDE", 100) | {
        "B": 7
    }


def test_explain_makes_up_no_reasons_for_a_plan_from_elsewhere(layer):
    (launch,) = layer._proposal.launches
    edited = replace(layer._proposal, launches=(replace(launch, variants=launch.variants[-1:]),))
    found = tv.Plan(layer._model, edited, layer._options).explain()
    (node,) = json.loads(found.to_json())["nodes"]
    assert "planned elsewhere" in str(found) and not node["alternatives"]
    assert [variant["name"] for variant in node["variants"]] == ["gemm"]
    with pytest.raises(tv.InputError, match="reference"):
        tv.compile(LAYER, target="reference").explain()


def test_limbs_and_the_blocks_of_a_gpu_are_decompositions():
    graph, chooser = product(tv.GF(65521), 64)._model.graph, Chooser()
    (launch,) = plan(graph, "real", None, device=CUDA, chooser=chooser).launches
    ((taken,),) = chooser.taken.values()
    assert (
        str(taken.product.digits) == "precision: bits in limbs, 16 in 2 parts of 8, rebuilt by sum"
    )
    kernel = launch.variants[0].split.temporaries[-1].variant.kernel
    cuts = {cut.name: cut for cut in cuts_of(kernel)}
    assert cuts["a block's threads in teams"].extent == Const(kernel.threads)
    assert cuts["axis 0 among blocks"].grid in kernel.grid
