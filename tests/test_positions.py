"""Indices that depend on data: what the checker refuses, and what the printer makes of them."""

from dataclasses import replace

import numpy as np
import pytest
from mutator import parts, replaced
from support import assert_same_bits, load_tested

import tokitai_verify as tv
from tokitai_verify.algebra.expr import ONE, ZERO, Const, Read, Var, position, select, substitute
from tokitai_verify.checker.block import kernel_obligations
from tokitai_verify.frontend.library import scatter
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.devices import CUDA
from tokitai_verify.kernel.ir import THREAD
from tokitai_verify.producers.gpu.spread import spread, together
from tokitai_verify.producers.planner import plan
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.reference.blocks import interpreted
from tokitai_verify.reference.stages import staged_output
from tokitai_verify.runtime import pool
from tokitai_verify.source import isa
from tokitai_verify.source.printer import print_c
from tokitai_verify.stages.ir import COUNTER, Buffer, Stages

n, i, five, (cell,) = Var("n"), Var("i"), Const(5), ir.cell(1)


def place(at=i, length=five, buffer="at"):
    return position(Read(buffer, (at,), "i64"), length)


def x(index):
    return Read("x", (index,), "f32")


INPUTS = (Buffer("x", "f32", (five,)), Buffer("at", "i64", (n,)))
GATHER = Stages(("n",), INPUTS, Buffer("out", "f32", (n,)), ("i0",), (), x(place(Var("i0"))))


def gather(source=place(), *first, target=i):  # noqa: B008
    body = b.each(i, n, {"out": cell}, *first, ir.Store("out", (target,), x(source)))
    return ir.Kernel("gather", GATHER, (), (b.local("kept", "i64", [1], body),))


def proved(kernel):
    return discharge(kernel_obligations(kernel), Effort())


def test_any_index_is_wrapped_and_clamped_alike_by_the_c_and_the_interpreters():
    kernel = gather(select(i < n - 1, place(), place(n - 1)))
    assert proved(kernel)
    at = np.array([0, 4, 5, -1, -5, -6, 2**32 + 1, 2**63 - 1, -(2**63)])
    inputs, out = [np.arange(5, dtype="f4"), at], np.empty(len(at), "f4")
    source = print_c([kernel], isa.PORTABLE)
    pool.prepare(kernel, load_tested(source)[source.entries[0]], [len(at)], 1)([*inputs, out])
    assert out.tolist() == [0, 4, 4, 4, 0, 0, 4, 4, 0]
    assert_same_bits(staged_output(GATHER, [len(at)], inputs), out)
    for each in (kernel, spread(GATHER, CUDA)):
        assert_same_bits(interpreted(each, [len(at)], inputs), out)


def with_grid(extent):
    return replace(gather(place()), grid=(ir.Axis("from", "to", extent, ZERO),))


def with_loop(extent):
    return gather(place(), ir.For((), "j", extent, ()))


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        (gather(place(i + 1)), r"\[bounds\].*at\[i \+ 1\]"),
        (gather(select(i < 1, place(i - 1), place())), r"\[bounds\].*at\[i - 1\]"),
        (gather(place(length=Const(6))), r"\[bounds\].*x\[position"),
        (gather(place(length=Const(4))), r"\[result\]"),
        (gather(place(ZERO)), r"\[result\]"),
        (gather(place(ZERO, buffer="kept")), r"\[initialised\]"),
        (gather(target=place(length=n)), r"\[race\]"),
        (with_loop(place()), "only through a `let`"),
        (with_grid(position(Const(1, "i64"), five)), "a size cannot depend on data"),
        (gather(position(x(ZERO), five)), "'f32' stands where a 'i64' must"),
        (gather(position(ir.Load("at", (i,), 0, ONE, "i64"), five)), "bad load"),
    ],
)
def test_a_wrong_gather_is_refused(kernel, complaint):
    with pytest.raises(tv.RefutedError, match=complaint):
        proved(kernel)


def test_an_empty_axis_has_no_position():
    stages = Stages(
        ("n",),
        (Buffer("x", "f32", (n,)), Buffer("at", "i64", (ONE,))),
        Buffer("out", "f32", ()),
        (),
        (),
        x(place(ZERO, n)),
    )
    with pytest.raises(tv.RefutedError, match=r"\[bounds\]"):
        proved(ir.Kernel("gather", stages, (), (ir.Store("out", (), stages.result),)))


def on_gpu(*body):
    """One block for each 32 elements. `kept` holds the index of the thread's element."""
    mine = Var("start") * 32 + THREAD
    stored = ir.If((ir.Store("out", (mine,), x(place(mine))),), mine < n)
    keep = ir.Store("kept", (ZERO,), Read("at", (select(mine < n, mine, ZERO),), "i64"))
    block = b.local("kept", "i64", [1], keep, *body, together({"out": cell % 32}, stored))
    grid = (ir.Axis("start", "stop", b.ceil_div(n, 32), cell // 32),)
    return ir.Kernel("gather", GATHER, grid, (b.scratch("slots", "i64", [5], block),), "cuda", 32)


def test_what_data_may_steer_on_a_gpu():
    own, alike, j = place(ZERO, buffer="kept"), place(ZERO), Var("j")
    assert proved(on_gpu(b.let({j: alike}, ir.If((ir.Barrier(),), j < 2))))
    collide = together({"slots": ZERO}, ir.Store("slots", (own,), Const(0, "i64")))
    for statement, complaint in (
        (b.let({j: own}, ir.If((ir.Barrier(),), j < 2)), r"\[divergence\]"),
        (collide, r"\[race\]"),
        (ir.If((), own < 2), "not by a `let`"),
        (ir.Let((), "j", place(ZERO, buffer="slots")), "memory that threads share"),
    ):
        with pytest.raises(tv.RefutedError, match=complaint):
            proved(on_gpu(statement))


def backwards(loop):
    (body,) = loop.body
    return replace(
        loop,
        body=(b.let({COUNTER: loop.extent - 1 - i}, body),),
        var="i",
        invariant=tuple(
            replace(holds, value=substitute(holds.value, {COUNTER.name: i}))
            for holds in loop.invariant
        ),
    )


def test_a_scatter_must_keep_the_order_of_its_updates():
    program = tv.program(scatter, x=tv.f32["N"], indices=tv.i64["K"], updates=tv.f32["K"])
    proposal = plan(program._model.graph, "exact", isa.PORTABLE)
    kernel = proposal.launches[-1].variants[0].kernel
    assert proved(kernel)
    path, loop = next((path, part) for path, part in parts(kernel) if isinstance(part, ir.Loop))
    with pytest.raises(tv.RefutedError, match=r"\[invariant\].*keeps its invariant"):
        proved(replaced(kernel, path, backwards(loop)))
