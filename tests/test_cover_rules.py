"""The planner's rules on covers, and the wrong uses of them that the checker must refuse.

No kernel is built here: the rewritten graph is proved, and then run by the reference.
"""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support import assert_same_bits

import tokitai_verify as tv
from tokitai_verify.algebra.opens import Atlas, Open, Table
from tokitai_verify.checker import covers
from tokitai_verify.checker.plan import Deriving
from tokitai_verify.checker.proposal import Rewrite
from tokitai_verify.graph.covers import Compatible, Glue, Restrict, RestrictTo
from tokitai_verify.graph.graph import Graph, Model, Node
from tokitai_verify.graph.locality import Reach
from tokitai_verify.graph.moves import Windows
from tokitai_verify.producers.choices import Chooser, Policy
from tokitai_verify.producers.cost import STRICT
from tokitai_verify.producers.match import Rewriter
from tokitai_verify.producers.planner import on_covers
from tokitai_verify.provers.discharge import Effort, discharge
from tokitai_verify.reference.evaluate import reference

LINE = tv.Cover.boxes(60, 3, overlap=6)
GRID = tv.Cover.boxes((12, 14), 2, overlap=2)
SETS = tv.Cover(10, [[0, 2, 4, 6, 8, 1], [1, 3, 5, 7, 9, 0], range(3)])
WIDE = tv.Size("D", min=0, max=10**6)
"""The planner takes it for 1000, so that the rules pay."""
F = tv.f32


def whole(function, *shape, **others):
    return tv.program(function, x=F[(*(shape or [60]), WIDE)], **others)


def sections(function, cover=LINE, **others):
    shapes = (x.shape for x in cover.restrict(np.zeros(cover.space.shape)))
    return tv.program(
        function, **{n: F[(*x, WIDE)] for n, x in zip("abcd", shapes, strict=False)}, **others
    )


def second_difference(x, mode="constant"):
    p = tv.pad(x, [(1, 1), 0], mode)
    return p[:-2] + p[2:] - 2 * x


def planned(program, policy=Policy()):  # noqa: B008
    graph = program._model.graph
    on_covers(rewriter := Rewriter(graph, None, Chooser(policy, graph.sizes)), graph)
    return rewriter


def proved(program, rewrites):
    checker = Deriving(program._model.graph, "real")
    for rewrite in rewrites:
        checker.rewrite(rewrite)
    discharge([*checker.found.values()], Effort())
    return checker.steps


def rewritten(program, cover=LINE):
    """Each rule that fires, with its theorems, and the graph that is left. It keeps each bit."""
    model, rewriter = program._model, planned(program)
    steps, graph, draws = proved(program, rewriter.rewrites), model.graph, np.random.default_rng(1)
    outputs = tuple((label, rewriter.draft.current(name)) for label, name in graph.outputs)
    nodes = tuple(
        rewriter.draft.live([*(x.name for x in graph.inputs.values()), *rewriter.outputs])
    )
    types = {label: graph.types[node.name] for label, node in graph.inputs.items()}
    inputs = {
        label: draws.standard_normal([5 if n.free else n.value for n in type.shape], np.float32)
        for label, type in types.items()
    }
    given = cover.restrict(draws.standard_normal((*cover.space.shape, 5), np.float32))
    inputs |= {label: x for label, x in zip("abcd", given, strict=False) if label in inputs}
    after = Model(Graph(graph.sizes, nodes, outputs), model.constants)
    for label, expected in reference(model, inputs, {"$D": 5}).items():
        assert_same_bits(reference(after, inputs, {"$D": 5})[label], expected)
    return {step.rule: step.theorems for step in steps if step.rule != "share"}, after.graph


def ops(graph, kind):
    return [node.op for node in graph.live if isinstance(node.op, kind)]


def test_a_restriction_is_widened_by_the_radius_and_computed_once():
    twice = whole(lambda x: LINE.restrict(second_difference(tv.exp(second_difference(x))))[1])
    rules, graph = rewritten(twice)
    assert rules["restrict early"] == ("local_commutes",)
    (x,) = graph.inputs.values()
    assert min(node.op.ends for node in graph.live if x.name in node.args) == (16, 44)
    exps = [node for node in graph.live if str(node.op) == "exp"]
    assert [str(graph.types[node.name]) for node in exps] == ["f32[26, D]"]


def test_a_restriction_stops_at_a_global_op_and_the_planner_says_so():
    program = whole(lambda x: LINE.restrict(tv.relu(x.cumsum(0)))[0])
    assert [str(node.op) for node in rewritten(program)[1].live[1:]] == [
        "cumsum<axis=0>",
        "restrict<axis=0, 0:24>",
        "relu",
    ]
    (declined,) = planned(program).chooser.declined.values()
    assert (str(declined.node.op), declined.missing) == ("cumsum<axis=0>", ("locality",))


def test_what_every_open_needs_is_not_computed_again():
    assert rewritten(whole(lambda x: LINE.restrict(tv.exp(x))))[0] == {}


@pytest.mark.parametrize("cover", [LINE, SETS, GRID], ids=["line", "sets", "grid"])
def test_opens_that_no_output_needs_are_dropped_and_their_checks_are_not(cover):
    def second(a, b, c, d=None):
        return cover.restrict(tv.tanh(cover.glue([a, b, c, d][: len(cover)])))[1]

    rules, graph = rewritten(sections(second, cover), cover)
    assert "glue_restricts" in rules["drop opens"] and not ops(graph, Glue)
    assert len(graph.checks) == len(cover._atlas.overlaps)
    assert graph.live[-1].args == (graph.inputs["b"].name,)


def test_within_a_tolerance_each_point_keeps_its_owner():
    program = sections(lambda a, b, c: LINE.restrict(LINE.glue([a, b, c], tolerance=0.1))[1])
    rules, graph = rewritten(program)
    assert rules == {"drop opens": ()} and ops(graph, Glue)[0].atlas.names == ("0", "1")


@pytest.mark.parametrize("cover", [LINE, SETS, GRID], ids=["line", "sets", "grid"])
def test_restrictions_of_one_tensor_need_no_check_and_no_gluing(cover):
    program = whole(lambda x: -cover.glue(cover.restrict(x)), *cover.space.shape)
    rules, graph = rewritten(program, cover)
    assert rules == {"reuse overlap check": (), "glue restrictions": ("glue_unique",)}
    assert len(graph.live) == 2


@pytest.mark.parametrize("cover", [LINE, SETS], ids=["line", "sets"])
def test_local_ops_of_checked_sections_need_no_second_check(cover):
    def program(a, b, c, w):
        cover.check([a, b, c])
        return cover.glue([tv.softmax(s @ w) for s in (a, b, c)])

    rules, graph = rewritten(sections(program, cover, w=F[WIDE, 3]), cover)
    assert rules["reuse overlap check"] == ("glue_restricts",)
    assert all(graph.types[node.name].shape[1].free for node in graph.checks)
    assert len(graph.checks) == len(cover._atlas.overlaps)


def test_an_overlap_is_compared_once_unless_checks_are_free():
    backwards = tv.Cover(60, LINE.opens[::-1])
    program = sections(lambda a, b, c: LINE.glue([a, b, c]) + backwards.glue([c, b, a]))
    assert len(rewritten(program)[1].checks) == 2
    assert planned(program, Policy(STRICT)).rewrites == []


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c: LINE.glue([second_difference(s) for s in (a, b, c)]),
        lambda a, b, c: LINE.glue([s - s.max(0) for s in (a, b, c)]),
        lambda a, b, c: LINE.glue([a + 1, b + 2, c + 3]),
    ],
    ids=["neighbourhood", "global", "different"],
)
def test_a_check_that_can_fail_is_kept_and_cannot_be_waived(function):
    program = sections(lambda a, b, c: [LINE.check([a, b, c]), function(a, b, c)][1])
    assert [x for x in planned(program).rewrites if x.rule == "reuse overlap check"] == []
    graph = program._model.graph
    computed = tuple(node.name for node in graph.nodes if node.op.locality != "given")
    with pytest.raises(tv.RefutedError, match=r"\[cover\] the sections over opens 1 and 2 agree"):
        proved(program, [Rewrite("", graph.checks[-1].name, (), "", computed, on_cover=True)])


def test_a_check_is_not_settled_by_a_looser_one_nor_by_a_later_one():
    def program(a, b, c):
        for tolerance in (1.0, None, None):
            LINE.check([a, b, c], tolerance=tolerance)
        return a

    traced = sections(program)
    waivers = [Rewrite("", x.name, (), "", (), on_cover=True) for x in traced._model.graph.checks]
    proved(traced, waivers[4:])
    with pytest.raises(tv.RefutedError, match="opens 0 and 1 agree"):
        proved(traced, waivers[2:3])


def test_a_check_is_not_settled_by_what_rests_on_it():
    """Only by the last check are the operands of the one before it the sections."""
    cover = tv.Cover.boxes(8, 2, overlap=2)

    def program(a, b):
        cover.check(cover.restrict(cover.glue([a, b], tolerance=1.0)))
        cover.check([a, b])
        return a

    traced = sections(program, cover)
    graph = traced._model.graph
    _, idle, needed = graph.checks
    (glue,) = (node.name for node in graph.nodes if isinstance(node.op, Glue))
    rewrites = [Rewrite("", idle.name, (), "", idle.args, on_cover=True)]
    for cut, section in zip(idle.args, needed.args, strict=True):
        rewrites.append(Rewrite("", cut, (), section, (cut, glue), on_cover=True))
    proved(traced, rewrites)
    with pytest.raises(tv.RefutedError, match="after a rewrite that may rest on it"):
        proved(traced, [*rewrites, Rewrite("", needed.name, (), "", (), on_cover=True)])


def test_a_check_is_not_replaced_by_one_on_other_values():
    program = sections(lambda a, b, c: LINE.glue([a, b, c]))
    check = program._model.graph.checks[0]
    idle = Node("idle", check.op, (check.args[0], check.args[0]), "")
    with pytest.raises(tv.RefutedError, match="replaces a check"):
        proved(program, [Rewrite("", check.name, (idle,), "idle", (check.name, "idle"))])


@pytest.mark.parametrize("cover", [LINE, SETS, GRID], ids=["line", "sets", "grid"])
def test_an_op_after_a_gluing_is_split_where_that_pays(cover, monkeypatch):
    def program(op, **options):
        return sections(
            lambda a, b, c, d=None: op(cover.glue([a, b, c, d][: len(cover)], **options)), cover
        )

    monkeypatch.setattr("tokitai_verify.producers.rules.gluing.KERNEL", 1)
    rules, _ = rewritten(program(lambda x: x.max(-1)), cover)
    assert rules["split by cover"] == ("glue_restricts", "glue_unique")
    assert planned(program(tv.relu)).rewrites == []
    (declined,) = [
        x
        for x in planned(program(lambda x: x.max(-1), tolerance=0.5)).chooser.declined.values()
        if x.rule == "split by cover"
    ]
    assert declined.missing == ("compatibility",)


def forged(program, rule, change):
    rewrites = planned(program).rewrites
    at = next(n for n, each in enumerate(rewrites) if each.rule == rule)
    return [*rewrites[:at], change(rewrites[at])]


def with_op(rewrite, place, **changes):
    nodes = [*rewrite.nodes]
    nodes[place] = replace(nodes[place], **changes)
    return replace(rewrite, nodes=tuple(nodes))


def test_a_restriction_that_is_pushed_to_the_wrong_place_is_refuted():
    program = whole(lambda x: LINE.restrict(tv.exp(x))[1])
    shifted = forged(program, "restrict early", lambda x: with_op(x, 0, op=Restrict.to(0, 19, 43)))
    with pytest.raises(tv.RefutedError, match=r"restrict early: the open has in its halo.*\n.*= 0"):
        proved(program, shifted)
    twice = whole(lambda x: LINE.space.restrict(LINE.restrict(x)[1], [20], over=LINE.opens[1]))
    unshifted = forged(twice, "restrict once", lambda x: with_op(x, 0, op=Restrict.to(0, 2, 3)))
    with pytest.raises(tv.RefutedError, match="restrict once"):
        proved(twice, unshifted)


def test_a_part_that_is_taken_from_the_wrong_place_is_refuted():
    stencil = whole(lambda x: LINE.restrict(second_difference(x))[1])
    early = forged(
        stencil, "restrict to the hull", lambda x: with_op(x, 0, op=Restrict.to(0, 17, 43))
    )
    with pytest.raises(tv.RefutedError, match="restrict to the hull keeps the value"):
        proved(stencil, early)
    loose = sections(lambda a, b, c: LINE.restrict(LINE.glue([a, b, c], tolerance=1))[1])
    late = forged(loose, "drop opens", lambda x: with_op(x, 0, op=Restrict.to(0, 17, 23)))
    with pytest.raises(tv.RefutedError, match="drop opens keeps the value"):
        proved(loose, late)


def test_a_wrong_declaration_is_refuted(monkeypatch):
    program = whole(
        lambda x: LINE.restrict(x._apply(Windows(0, 3, 1, 1), tv.pad(x, [(1, 1), 0])))[1]
    )
    rewritten(program)
    monkeypatch.setattr(Windows, "along", lambda *_: Reach("neighbourhood", (0,), -1, 1))
    with pytest.raises(tv.RefutedError, match="has in its halo"):
        proved(program, planned(program).rewrites)


@pytest.mark.parametrize(
    ("rule", "function"),
    [("drop opens", lambda x: LINE.restrict(x)[1]), ("split by cover", lambda x: x.max(-1))],
)
def test_a_rule_that_needs_compatibility_is_refuted_without_it(rule, function):
    exact, loose = (
        sections(lambda a, b, c, t=t: function(LINE.glue([a, b, c], tolerance=t)))
        for t in (None, 0.5)
    )
    with pytest.raises(tv.RefutedError, match=rf"\[cover\] {rule}.*gives what the whole does"):
        proved(loose, forged(exact, rule, lambda x: x))


def test_sections_in_the_wrong_order_are_refuted():
    program = sections(lambda a, b, c: LINE.glue([a, b, c]).max(-1))

    def swapped(rewrite):
        first, second, third = rewrite.nodes[-1].args
        return with_op(rewrite, -1, args=(first, third, second))

    with pytest.raises(tv.RefutedError, match="split by cover: open 1 gives"):
        proved(program, forged(program, "split by cover", swapped))


def test_restrictions_of_two_tensors_do_not_glue_to_one():
    def program(mixed):
        def glued(x, y):
            parts = [*LINE.restrict(x)[:2], LINE.restrict(y if mixed else x)[2]]
            return LINE.glue(parts, tolerance=np.inf)

        return whole(glued, y=F[60, WIDE])

    (rewrite,) = [x for x in planned(program(False)).rewrites if x.rule == "glue restrictions"]
    with pytest.raises(tv.RefutedError, match="glue restrictions: open 2"):
        proved(program(True), [rewrite])


def conditions_on(atlas):
    proof = covers.Evidence()
    covers._owned(proof, Glue(0, atlas))
    discharge(proof.obligations, Effort())


@pytest.mark.parametrize(
    ("opens", "point"),
    [
        ((Open((0,), (4,)), Open((5,), (8,))), 4),
        (map(Open.of, np.array([[0, 2, 4, 6], [1, 3, 7, 0]])), 5),
    ],
    ids=["by z3", "by enumeration"],
)
def test_opens_that_do_not_cover_are_refuted(opens, point):
    with pytest.raises(tv.RefutedError, match=rf"the opens cover the space.*\n  at i0 = {point}$"):
        conditions_on(Atlas((8,), tuple(opens), ("a", "b")))


def test_a_wrong_table_of_owners_is_refuted():
    conditions_on(atlas := replace(SETS._atlas))
    vars(atlas)["slots"] = Table(atlas.slots.entries[[0, 1, 2, 3, 4, 7, 6, 5, 8, 9]])
    with pytest.raises(tv.RefutedError, match=r"its place in its owner\n  at i0 = 5"):
        conditions_on(atlas)


def test_a_gluing_with_another_table_is_refused():
    graph = sections(lambda a, b, c: SETS.glue([a, b, c]), SETS)._model.graph
    *rest, table, glue = graph.nodes
    other = replace(table, op=replace(table.op, digest="0" * 64))
    with pytest.raises(tv.RefutedError, match="another table"):
        Deriving(replace(graph, nodes=(*rest, other, glue)), "real").gluings.of_glue(glue)


@pytest.mark.parametrize("cover", [LINE, SETS], ids=["by z3", "by enumeration"])
def test_a_check_that_compares_the_wrong_places_is_refuted(cover):
    def checked(**forgeries):
        op = Compatible(0, cover._atlas.only(0, 1))
        vars(op).update(forgeries)
        discharge(covers.of_check(op).obligations, Effort())
        return op

    right = checked()
    with pytest.raises(tv.RefutedError, match="point for point"):
        checked(places=right.places[::-1])
    with pytest.raises(tv.RefutedError, match="wherever they overlap"):
        checked(overlap=Open.of(cover.intersection(0, 1)[:1]))


def test_a_guard_on_indices_outlives_the_open_that_needed_it():
    apart = tv.Cover.boxes(6, 2)

    def first(x, i):
        return apart.restrict(apart.glue([x, tv.take(x, i, 0)]))[0]

    program = tv.program(first, x=F[3], i=tv.i64[3])
    plan = tv.compile(program)
    assert not ops(plan._admitted.derivation.graph, Glue | RestrictTo)
    with pytest.raises(tv.InputError, match="index 7 is out of range"):
        plan([1, 2, 3], [0, 1, 7])


def test_many_steps_of_a_stencil_are_proved_or_refused_at_once(monkeypatch):
    def steps(mode):
        def stencil(x):
            for _ in range(6):
                x = second_difference(x, mode)
            return x

        return tv.program(lambda x: tv.Cover.boxes(60, 2).apply(stencil, x), x=F[60, 1])

    monkeypatch.setattr("tokitai_verify.checker.halos.MAX_ELEMENTS", 500)
    assert "cover-wise" in rewritten(steps("constant"))[0]
    with pytest.raises(tv.UnprovedError, match="apply them in turns"):
        rewritten(steps("edge"))


STEPS = (
    tv.exp,
    second_difference,
    lambda x: second_difference(x, "edge"),
    lambda x: second_difference(x, "reflect"),
    lambda x: x * x.sum(1, keepdims=True),
    lambda x: x - x.max(0),
    lambda x: x @ (x.T @ x),
    lambda x: (x.T + tv.arange(60, domain=F)).T,
    lambda x: tv.concat([x, x], 0)[1::2],
    lambda x: tv.pad(x, [(7, 0), 0])[:60],
    lambda x: x.unsqueeze(0).broadcast_to(2, *x.shape).sum(0),
    lambda x: tv.take(x, np.arange(60)[::-1], 0),
    lambda x: tv.max_pool(x.T.unsqueeze(0), 3, stride=1, padding=1)[0].T,
    lambda x: LINE.glue([tv.relu(s) for s in LINE.restrict(x)]),
    lambda x: LINE.glue([s + n for n, s in enumerate(LINE.restrict(x))], tolerance=np.inf),
    lambda x: LINE.apply(lambda u: u * tv.take(np.float32([2, 3]), (u > 0).astype(tv.i64)), x),
    lambda x: LINE.apply(partial(lambda top, u: second_difference(u) - top, x.max(0)), x),
    lambda x: LINE.apply(lambda u, v: second_difference(u) * v, x, x),
    lambda x: LINE.apply(lambda u: second_difference(u, "reflect"), x, halo=60),
)


@pytest.mark.parametrize("seed", range(len(STEPS)))
@np.errstate(all="ignore")
def test_any_program_keeps_its_bits(seed):
    draws = random.Random(seed)
    steps = [STEPS[seed % len(STEPS)], *draws.choices(STEPS, k=seed // len(STEPS) % 3 + 1)]
    start = draws.choice([0, 3, 20, 50])
    part = draws.choice([range(start, start + draws.choice([1, 10])), [start + 5, 2, 40]])

    def program(x):
        for step in reversed(steps):
            x = step(x)
        return LINE.space.restrict(x, part)

    rewritten(whole(program))
