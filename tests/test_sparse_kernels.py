"""The sparse product in programs: its results, its guards, and kernels that are refuted."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from mutator import parts, replaced
from support import ROOT, assert_same_bits

import tokitai_verify as tv
from tokitai_verify.algebra.expr import App, Const, Read, Var, swapped
from tokitai_verify.algebra.indices import evaluate
from tokitai_verify.checker.proposal import Rewrite
from tokitai_verify.frontend.library.sparse import unguarded
from tokitai_verify.kernel import ir
from tokitai_verify.plan import Options, Plan
from tokitai_verify.producers.planner import plan as propose
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.reference.blocks import interpreted
from tokitai_verify.rule_evidence import proofs_for
from tokitai_verify.source import isa

STRUCTURE = {"indices": tv.i64["N"], "pointers": tv.i64["P"]}
GIVEN = tv.program(
    lambda values, indices, pointers, x: tv.sparse_matmul(values, indices, pointers, x.flatten()),
    values=tv.f64["N", 4, 4],
    x=tv.f64["C", 4],
    **STRUCTURE,
)


def inputs(seed=0, block=(4, 4), right=(), dtype="f8"):
    """Rows of many lengths, some of them empty, with unsorted and repeated columns."""
    random, pointers = np.random.default_rng(seed), np.cumsum([0, 0, 3, 1, 0, 45, 2, 0])
    values, x = (
        random.normal(0, 9, s).astype(dtype) for s in ((51, *block), (5, block[1], *right))
    )
    return {"values": values, "indices": random.integers(5, size=51), "pointers": pointers, "x": x}


def by_scipy(values, indices, pointers, x):
    shape = (len(pointers) - 1) * values.shape[1], len(x) * values.shape[2]
    return scipy.sparse.bsr_array((values, indices, pointers), shape) @ x.reshape(-1, *x.shape[2:])


@pytest.fixture(scope="module")
def given():
    return tv.compile(GIVEN, numerics="exact", mode="reference")


def test_a_structure_may_be_an_input(given):
    np.testing.assert_allclose(given(**inputs()), by_scipy(**inputs()), atol=1e-10)
    assert given.ledger.runs[-1]["cross_check"]["bitwise"]
    none = {"values": np.zeros((0, 4, 4)), "indices": np.arange(0), "x": np.zeros((0, 4))}
    assert given(**none, pointers=[0, 0]).tolist() == [0] * 4
    assert given(**none, pointers=[0]).shape == (0,)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"pointers": [0, 4, 3, 51]}, "pointer 2 is 3, and follows 4"),
        ({"pointers": [1, 51]}, "run from 1 to 51, and must run from 0"),
        ({"pointers": [0, 52]}, "to the 51 entries"),
        ({"pointers": []}, "one more pointer than there are rows"),
        ({"indices": [5] * 51}, "column 5 is out of range"),
        ({"indices": [-1] * 51}, "column -1 is out of range"),
        ({"indices": [0] * 50}, "N is 51"),
        ({"x": np.zeros((0, 4))}, "no column is in range"),
    ],
)
def test_a_bad_structure_is_refused(given, change, complaint):
    with pytest.raises(tv.InputError, match=complaint):
        given(**inputs() | change)


@pytest.mark.parametrize(
    ("values", "x", "complaint"),
    [
        (tv.f32["N"], tv.f64["C"], "one domain"),
        (tv.f32["M"], tv.f32["C"], "M is not N"),
        (tv.f32["N", 2], tv.f32["C"], "a vector of values or of blocks"),
        (tv.f32["N", "R", 2], tv.f32[4], "constant shape"),
        (tv.f32["N", 2, 2], tv.f32[5], "cannot reshape"),
    ],
)
def test_operands_that_do_not_fit(values, x, complaint):
    with pytest.raises(tv.InputError, match=complaint):
        tv.program(tv.sparse_matmul, values=values, x=x, **STRUCTURE)


def test_without_guards_any_data_keep_it_in_bounds():
    program = tv.program(unguarded, blocks=tv.i64["N", 3, 2], x=tv.i64["C", 2, "K"], **STRUCTURE)
    own = inputs(block=(3, 2), right=(11,), dtype="i8")
    own["indices"][:4] = 2**63 - 1, -(2**63), -1, 5
    own["pointers"] = np.array([7, 2, -3, 2**62, -(2**63), 9])
    own["blocks"] = own.pop("values")
    plan = tv.compile(program, mode="reference")
    (kernel,) = plan._admitted.derivation.kernels
    (launch,) = plan._admitted.derivation.variants.values()
    sizes = {"$N": 51, "$P": 6, "$C": 5, "$K": 11}
    sizes = [evaluate(size, sizes) for size in launch[0].sizes]
    operands = [own[name] for name in ("blocks", "indices", "pointers", "x")]
    assert_same_bits(interpreted(kernel, sizes, operands), plan(**own))


def test_a_matrix_is_a_constant_of_a_program():
    dense = np.arange(24, dtype="f4").reshape(4, 6) % 5 - 2
    a, x = tv.Matrix(dense).as_("blocked", block=(2, 3)), np.arange(12, dtype="f4").reshape(6, 2)
    plan = tv.compile(tv.program(lambda x: tv.relu(a @ x) + 1, x=tv.f32[6, "K"]))
    assert_same_bits(plan(x), np.maximum(dense @ x, 0) + 1)
    lazy, theirs = a.T.as_("lazy") @ a + tv.Matrix(dense.T @ dense), scipy.sparse.csc_array(dense)
    program = tv.program(lambda x: (x.T @ lazy, tv.matmul(theirs, x[:, 0])), x=tv.f32[6, 2])
    first, second = tv.compile(program, target="reference")(x).values()
    assert_same_bits(first, 2 * x.T @ dense.T @ dense)
    assert_same_bits(second, dense @ x[:, 0])


def test_gradients_are_proved_and_are_the_dense_ones():
    def gradients(values, indices, pointers, x, g):
        def loss(values, x):
            return (tv.sparse_matmul(values, indices, pointers, x.flatten()) * g).sum()

        return tv.grad(loss, wrt=(0, 1))(values, x)

    types = {"values": tv.f64["N", 2, 3], "indices": tv.i64["N"], "pointers": tv.i64[8]}
    program = tv.program(gradients, **types, x=tv.f64["C", 3], g=tv.f64[14])
    assert (proofs := proofs_for(program._model, Effort())) and all(proofs)
    plan = tv.compile(program, target="reference")
    own, g = inputs(block=(2, 3)), np.arange(14.0)
    for name, found in zip(("values", "x"), plan(**own, g=g).values(), strict=True):
        units = np.identity(found.size).reshape(-1, *found.shape)
        np.testing.assert_allclose(found.flat, [by_scipy(**own | {name: u}) @ g for u in units])


def test_a_batch_shares_its_matrix():
    a, x = tv.Matrix([[1, 0, 2], [0, 0, 3]], domain=tv.i32).as_("sparse"), np.identity(3, "i4")
    batched = tv.program(lambda x: tv.vmap(lambda x: a @ x)(x), x=tv.i32["B", 3])
    assert_same_bits(tv.compile(batched, target="reference")(x), a.to_dense().T)
    with pytest.raises(tv.InputError, match="share one matrix"):
        tv.program(
            lambda x: tv.vmap(lambda row: tv.sparse_matmul(row, [0, 1, 2], [0, 3], x[0]))(x),
            x=tv.i32[2, 3],
        )


def test_on_a_gpu(gpu, given):
    assert_same_bits(tv.compile(GIVEN, target=gpu, numerics="exact")(**inputs()), given(**inputs()))


def test_the_saved_sample_runs():
    plan = tv.load_plan(ROOT / "tests/data/format-3-sparse.tkplan")
    value, gradient = plan([2, 3, 4], [1, 0, 1], [0, 1, 1, 3], [5, 6]).values()
    assert (value, gradient.tolist()) == (12 + 39, [3, 6])
    with pytest.raises(tv.InputError, match="column 2"):
        plan([2], [2], [0, 1], [5, 6])


def in_loop(name, change):
    def edit(kernel):
        path, loop = next(
            x for x in parts(kernel) if isinstance(x[1], ir.Loop) and x[1].var == name
        )
        return replaced(kernel, path, change(loop))

    return edit


def in_step(change):
    def edit(loop):
        (store,) = loop.body
        return replace(loop, body=(replace(store, value=change(store.value)),))

    return in_loop("j", edit)


def unclamped(step):
    block, x, sums = step.parts
    column = App("position", (x.index[0].parts[0], x.index[0].parts[1] + 1), "index")
    return step.rebuilt((block, Read(x.name, (column, *x.index[1:]), x.type), sums))


def transposed(step):
    block, *rest = step.parts
    turned = replace(block, index=(block.index[0], *block.index[:0:-1]), axis=2)
    return step.rebuilt((turned, *rest))


@pytest.mark.parametrize(
    ("edit", "kind"),
    [
        (in_loop("entry", lambda loop: replace(loop, extent=loop.extent + 1)), "bounds"),
        (in_loop("entry", lambda loop: replace(loop, extent=loop.extent - 1)), "result"),
        (in_loop("j", lambda loop: replace(loop, extent=Const(3))), "invariant"),
        (in_step(lambda step: swapped(step, {Var("entry"): Const(0)})), "invariant"),
        (in_step(unclamped), "bounds|invariant"),
        (in_step(transposed), "invariant"),
    ],
)
def test_a_wrong_kernel_is_refuted(edit, kind):
    proposal = propose(GIVEN._model.graph, "exact", isa.chosen())
    path, kernel = next(x for x in parts(proposal) if isinstance(x[1], ir.Kernel))
    with pytest.raises(tv.RefutedError, match=rf"\[({kind})\]"):
        Plan(GIVEN._model, replaced(proposal, path, edit(kernel)), Options(numerics="exact"))


def test_a_plan_cannot_drop_a_guard():
    graph = GIVEN._model.graph
    guard = next(node for node in graph.nodes if node.demands)
    dropped = Rewrite("drop", guard.name, (), guard.args[0], (guard.name,))
    proposal = propose(graph, "exact", isa.chosen(), first=(dropped,))
    with pytest.raises(tv.RefutedError, match="guard"):
        Plan(GIVEN._model, proposal, Options(numerics="exact"))
