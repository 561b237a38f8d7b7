"""Wrong GPU kernels, among them one for each fault that real compilers are known to have had."""

import re
from dataclasses import replace

import pytest
from mutator import parts, replaced
from support import headline, traced

import tokitai_verify as tv
from tokitai_verify.admission import admit
from tokitai_verify.algebra.expr import (
    ZERO,
    App,
    Const,
    Read,
    Var,
    apply,
    cast,
    equal,
    minimum,
    select,
    transform,
    walk,
)
from tokitai_verify.checker.proposal import Launch
from tokitai_verify.kernel import ir
from tokitai_verify.kernel.devices import CUDA, HIP
from tokitai_verify.kernel.ir import THREAD
from tokitai_verify.producers.gpu import gemm
from tokitai_verify.producers.gpu.spread import spread, together
from tokitai_verify.producers.planner import plan
from tokitai_verify.producers.schedules import build as b
from tokitai_verify.provers.discharge import Effort

NEGATE = traced(lambda a: -a, a="N")
n, i, k, start, (c0, c1) = Var("n0"), Var("i"), Var("k"), Var("start"), ir.cell(2)
mine = start * 64 + THREAD


def changed(program, change, device=CUDA, numerics="real"):
    """The plan with its last variant alone, whose kernel is changed."""
    proposal = plan(program._model.graph, numerics, None, device=device)
    (launch,) = proposal.launches
    variant = replace(launch.variants[-1], kernel=change(launch.variants[-1].kernel))
    return program, replace(proposal, launches=(Launch(launch.node, (variant,)),))


def written(program, *body, extent=None, owner=c0 // 64):
    """The plan with this body, for blocks of two warps."""
    grid = (ir.Axis("start", "stop", b.ceil_div(n, 64) if extent is None else extent, owner),)
    return changed(program, lambda kernel: replace(kernel, grid=grid, body=body, threads=64))


def edited(program, wanted, edit, device=CUDA, which=0):
    def change(kernel):
        path, node = [(path, node) for path, node in parts(kernel) if wanted(node)][which]
        return replaced(kernel, path, edit(node))

    return changed(program, change, device)


def admitted(case, numerics="real"):
    return admit(case[0]._model, case[1], numerics, Effort()).ledger.entries


def refused(case, *patterns, numerics="real"):
    with pytest.raises(tv.RefutedError) as caught:
        admitted(case, numerics)
    for pattern in patterns:
        assert re.search(pattern, str(caught.value)), caught.value


def x(*index):
    return Read("x0", index, "f32")


def negation(source=mine, owner=c0 % 64):
    return together(
        {"out": owner}, ir.If((ir.Store("out", (mine,), apply("neg", x(source))),), mine < n)
    )


def is_a(kind):
    return lambda node: isinstance(node, kind)


NOTHING = ir.Let((), "nothing", ZERO)
READ = ir.Store("own", (ZERO,), Read("own", (ZERO,), "f32"))
TWO_THREADS = r"other thread = \d+.*, thread = \d+"


def test_an_offset_in_32_bits():
    assert admitted(written(NEGATE, negation(mine * 2 // 2)))
    refused(
        written(NEGATE, negation(mine * 2**30 // 2**30)),
        r"\[arithmetic\].*\n.*thread = \d",
        "overflows$",
    )


def test_masked_lanes_that_enter_a_variance():
    def masked(node):
        test, step, _ = node.args
        terms = [read for read in walk(step) if isinstance(read, Read) and len(read.index) == 2]
        return transform(step, lambda n: select(test, n, Const(0, "f32")) if n in terms else n)

    program = traced(lambda a: ((a - 1) * (a - 1)).sum(1), a="MK")
    case = edited(
        program, lambda n: isinstance(n, App) and (n.op, n.type) == ("select", "f32"), masked
    )
    refused(case, r"\[invariant\].*\n.*thread = \d", r"the stages give")


def test_shared_memory_that_is_reused_with_no_barrier_after_its_last_read():
    """Two warps each bring one element of a pair, and all threads take the larger; twice."""

    def maxima(*after_reading):
        at, pair = start * 2 + i, [Read("pair", (Const(warp),), "f32") for warp in (0, 1)]
        bring = [
            ir.If(
                (ir.Store("pair", cell.index, Read(f"x{warp}", (at,), "f32")),),
                equal(THREAD, warp * 32),
            )
            for warp, cell in enumerate(pair)
        ]
        result = ir.Store("out", (at,), Read("best", (ZERO,), "f32"))
        steps = (
            together({"pair": c0 * 32}, *bring),
            ir.Barrier(),
            ir.Store("best", (ZERO,), apply("max", *pair)),
            *after_reading,
            together({"out": ZERO}, ir.If((result,), equal(THREAD, 0))),
        )
        body = b.scratch("pair", "f32", [2], b.local("best", "f32", [1], *steps))
        loop = b.each(i, minimum(n - start * 2, 2), {"out": c0 % 2}, body)
        program = traced(lambda a, b: tv.maximum(a, b), a="N", b="N")
        return written(program, loop, extent=b.ceil_div(n, 2), owner=c0 // 2)

    assert admitted(maxima(ir.Barrier()))
    refused(maxima(), r"\[barrier\].*the store to pair", TWO_THREADS, "races with others on pair")


def test_split_k_with_an_output_that_block_0_zeroes():
    out = Read("out", (), "f32")
    zero = ir.If((ir.Store("out", (), Const(0, "f32")),), equal(start, 0))
    body = together({"out": ZERO}, ir.If((zero, ir.Store("out", (), out + x(start))), THREAD < 1))
    program = traced(lambda a: a.sum(), a=(tv.Size("N", max=9),))
    case = written(program, ir.If((body,), start < n), extent=n + 1, owner=ZERO)
    refused(case, r"\[race\].*\n.*start = [1-9]", "replayed at.*read before it is written")


def test_a_remainder_that_c_takes_otherwise():
    e = THREAD - 1
    assert admitted(written(NEGATE, negation(mine + (e + 4) % 4 - (THREAD + 3) % 4)))
    refused(
        written(NEGATE, negation(mine + e % 4 - (THREAD + 3) % 4)),
        r"\[arithmetic\].*\n.*thread = 0",
        "divides -1 by 4",
    )


def test_an_inner_split_that_is_rounded_up():
    def updates(step):
        at = start * 128 + THREAD * 2 + i
        own = Read("out", (at,), "f32")
        over = [
            b.each(i, extent, {"out": c0 % 2}, ir.If((ir.Store("out", (at,), value),), at < n))
            for extent, value in ((2, x(at)), (step, apply("neg", own)))
        ]
        body = together({"out": c0 % 128 // 2}, *over)
        return written(NEGATE, body, extent=b.ceil_div(n, 128), owner=c0 // 128)

    assert admitted(updates(2))
    refused(updates(3), r"\[race\].*\n.*i = 2.*thread = \d", r"races with thread \d on out")


def test_two_products_of_bytes_that_are_added_in_16_bits():
    """In the kernel alone, and then in its stages too, as by a scheduler that believes it."""

    def narrowed(node):
        if isinstance(node, App) and node.op == "dot4":
            products = apply("dot4", *node.args[:2], Const(0, "n32"))
            return node.args[2] + cast(cast(products, "n16"), "n32")
        return node

    def in_stages(kernel):
        (scan,) = kernel.stages.scans
        scans = (replace(scan, step=transform(scan.step, narrowed)),)
        return spread(replace(kernel.stages, scans=scans), HIP)

    sizes = {name: tv.Size(name, min=8) for name in "MKN"}
    types = {name: tuple(map(sizes.get, axes)) for name, axes in (("a", "MK"), ("b", "KN"))}
    program = traced(lambda a, b: a @ b, tv.GF(251), **types)
    case = edited(program, lambda n: isinstance(n, App) and n.op == "dot4", narrowed, HIP)
    refused(case, r"\[invariant\].*\n.*term = \d.*thread = \d", r"out\[.*the stages give")
    refused(changed(program, in_stages, HIP), r"\[(range|lowering)\]", "differs from the reference")


def test_a_barrier_that_is_dropped():
    for which in (0, 1):
        case = edited(headline("f32_layer"), is_a(ir.Barrier), lambda _: NOTHING, which=which)
        refused(case, r"\[barrier\]", r"cell\[0\] = \d", TWO_THREADS, "races with")


@pytest.mark.parametrize("around", [ir.Barrier, ir.Collective, ir.Together])
def test_a_step_that_only_some_threads_take(around):
    case = edited(headline("bf16_layer"), is_a(around), lambda s: ir.If((s,), THREAD < 32), HIP)
    refused(case, r"\[divergence\]", TWO_THREADS)


def test_a_loop_of_barriers_whose_length_differs_between_threads():
    assert admitted(written(NEGATE, b.each(i, start, {}, ir.Barrier()), negation()))
    case = written(NEGATE, b.each(i, THREAD % 2, {}, ir.Barrier()), negation())
    refused(case, r"\[divergence\]", "reaches a barrier, and thread 0 does not")


def test_a_late_copy_that_its_own_thread_reads_too_soon():
    def copying(late, *between):
        load = ir.Load("x0", (ZERO,), 0, Const(4), "f32")
        copy = ir.Store("tile", (THREAD * 4,), load, 4, 0, Const(4), late)
        read = b.local(
            "own", "f32", [1], ir.Store("own", (ZERO,), Read("tile", (THREAD * 4,), "f32"))
        )
        body = b.scratch("tile", "f32", [256], together({"tile": c0 // 4}, copy), *between, read)
        return written(NEGATE, ir.If((body,), n > 3), negation())

    assert admitted(copying(False)) and admitted(copying(True, ir.Barrier()))
    refused(copying(True), r"\[barrier\]", "races with")


def test_a_barrier_in_a_loop_that_may_not_run():
    def parted(extent):
        fill = together({"tile": c0}, ir.Store("tile", (THREAD,), x(ZERO)))
        read = b.local("own", "f32", [1], ir.Store("own", (ZERO,), Read("tile", (ZERO,), "f32")))
        body = b.scratch("tile", "f32", [64], fill, b.each(i, extent, {}, ir.Barrier()), read)
        return written(NEGATE, body, negation())

    assert admitted(parted(n))
    refused(parted(n - 1), r"\[barrier\].*\n.*n0 = 1")


def test_a_wide_access_that_is_not_aligned():
    def loading(at):
        load = ir.Load("x0", (Const(at),), 0, Const(4), "f32")
        body = b.local("own", "f32", [4], b.put("own", (ZERO,), load, 4))
        return written(NEGATE, ir.If((body,), n > 8), negation())

    assert admitted(loading(4))
    refused(loading(2), r"\[alignment\]", "not aligned")


def test_a_thread_that_stores_where_another_owns():
    refused(written(NEGATE, negation(owner=(c0 + 1) % 64)), r"\[race\].*\n.*thread = \d")


@pytest.mark.parametrize(
    "edit",
    [
        lambda load: replace(load, instruction=load.instruction.replace("trans_", "")),
        lambda load: replace(load, operands=(replace(load.operands[0], index=(ZERO,) * 3),)),
    ],
    ids=["not transposed", "one row"],
)
def test_fragments_in_the_wrong_lanes(edit):
    case = edited(headline("bf16_layer"), lambda s: "trans" in getattr(s, "instruction", ""), edit)
    refused(case, r"\[(invariant|initialised|barrier)\].*\n.*thread = \d")


def test_sums_that_are_laid_out_for_another_vendor(monkeypatch):
    row = HIP.instruction("mfma_bf16")
    turned = replace(row.c, lane=(("i", 16, 1), ("j", 4, 4)), element=(("j", 4, 1),))
    monkeypatch.setattr(gemm, "product_for", lambda *_: replace(row, c=turned))
    case = changed(headline("bf16_layer"), lambda k: gemm.gemm(k.stages, HIP, "real"), HIP)
    refused(case, r"\[invariant\].*loop term.*\n.*thread = \d")


def test_inexact_instructions_are_barred_under_exact():
    case = changed(headline("bf16_layer"), lambda kernel: kernel, HIP)
    refused(case, "barred under numerics='exact'.*unspecified order", numerics="exact")


def test_residues_need_their_screen():
    program, proposal = changed(traced(lambda a: -a, tv.GF(7), a="N"), lambda kernel: kernel)
    (other,) = changed(traced(lambda a: -a, tv.GF(11), a="N"), lambda kernel: kernel)[1].screens
    assert admitted((program, proposal))
    for screens in ((), (other,)):
        refused((program, replace(proposal, screens=screens)), "has no screen")
    refused(
        (program, replace(proposal, screens=(replace(proposal.screens[0], body=()),))), "result"
    )


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"threads": 48}, "cannot have 48 threads"),
        ({"threads": 2048}, "cannot have 2048 threads"),
        ({"device": "metal"}, "no device 'metal'"),
        ({"device": "", "threads": 1, "body": (ir.Barrier(),)}, "a Barrier is misplaced"),
        ({"body": (b.scratch("big", "f32", [30000]),)}, "120000 bytes of shared memory"),
        ({"body": (ir.Store("out", (ZERO,), x(ZERO)),)}, "outside any `together`"),
        ({"body": (together({}, b.scratch("tile", "f32", [1])),)}, "nobody owns"),
        ({"body": (negation(THREAD, THREAD),)}, "differs from thread to thread"),
        ({"body": (ir.If((), Const(-1, "f32")),)}, "stands where"),
        (
            {
                "body": (
                    b.local("own", "f32", [1], *[ir.Store("own", (ZERO,), x(ZERO))] * 1500, READ),
                )
            },
            "long",
        ),
        ({"body": (ir.Collective("mfma_f16", x(ZERO), ()),)}, "cuda has no such"),
        (
            {"body": (together({"out": ZERO}, ir.Store("out", (ZERO,), x(ZERO), late=True)),)},
            "late",
        ),
    ],
)
def test_malformed_kernels(change, phrase):
    program, proposal = written(NEGATE, negation())
    (launch,) = proposal.launches
    variant = replace(launch.variants[0], kernel=replace(launch.variants[0].kernel, **change))
    refused(
        (program, replace(proposal, launches=(Launch(launch.node, (variant,)),))),
        "malformed",
        phrase,
    )
