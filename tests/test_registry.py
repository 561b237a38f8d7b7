"""The registry: declaring ops, replacing them, and plug-ins."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT, assert_same_bits, traced
from users_ops import X, by_reference, opaque, unproved

import tokitai_verify as tv
from tokitai_verify.checker.proposal import STORED_CLASSES
from tokitai_verify.cli.main import main

pytestmark = pytest.mark.usefixtures("own_registry")


def test_built_in_and_users_ops_are_listed_together():
    scale = tv.op("test.scale", locality="pointwise")(lambda x, y, *, by=2: x * by + y)
    assert tv.ops["test.scale"] is scale and "test.scale" in tv.ops and "scale" not in tv.ops
    assert (scale.kind, scale.arity, scale.attributes) == ("defined", 2, ("by",))
    total = tv.ops["sum"]
    assert (total.kind, total.attributes) == ("built in", ("axis", "keep"))
    assert total.rules == ("jvp", "vjp", "vmap") and tv.ops["concat"].arity is None
    stored = {kind.__name__.lower() for kind in STORED_CLASSES if hasattr(kind, "locality")}
    assert {*tv.ops} == stored | {"test.scale"}
    with pytest.raises(tv.InputError, match=r"no op 'test.scales'; there is test\.scale"):
        tv.ops["test.scales"]


def test_a_name_is_replaced_with_a_warning_and_old_programs_keep_their_meaning():
    old = opaque(np.negative)
    plan = unproved(old)
    with pytest.warns(UserWarning, match=r"test.opaque is registered again") as caught:
        new = opaque(np.abs)
    assert caught[0].filename.endswith("users_ops.py") and tv.ops["test.opaque"] is new
    assert_same_bits(plan(X), -X)
    both = traced(lambda x: (old(x), new(x), old(x)), x="N")
    assert_same_bits([*tv.compile(both, allow_unproved=True)(X).values()], [-X, abs(X), -X])
    tv.ops.strict = True
    with pytest.raises(tv.InputError, match=r"test.opaque is registered already"):
        opaque(np.negative)
    assert tv.ops["test.opaque"] is new


def test_of_threads_that_race_for_each_name_one_wins():
    def register(n):
        try:
            return tv.op(f"test.op{n // 8}")(lambda x: x).name in [*tv.ops]
        except tv.InputError:
            return False

    tv.ops.strict = True
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(register, range(160))) == 20


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: tv.op("matmul")(lambda x: x), "matmul is built in"),
        (lambda: tv.op(lambda x: x), "an op's name is"),
        (lambda: tv.op("a*/b"), "an op's name is"),
        (lambda: tv.op("t")(lambda *xs: xs[0]), "must name each operand"),
        (lambda: tv.op("t", laws=None)(max), "names its operands"),
        (lambda: tv.op("t", vjp=3)(lambda x: x), "needs a function as its vjp"),
        (lambda: tv.op("t", laws=["commutative"])(lambda x: x), "cannot declare the law"),
        (lambda: tv.op("t", locality="near"), "locality is one of"),
        (lambda: tv.opaque("t", kernels={"cuda": abs}), "only what is proved runs on a GPU"),
        (lambda: opaque(None), "needs a function as its cpu"),
        (lambda: opaque(abs, tolerance=np.nan), "a tolerance is"),
    ],
)
def test_a_bad_declaration_is_refused(declare, message):
    with pytest.raises(tv.InputError, match=message):
        declare()


def test_plug_ins_load_and_a_broken_one_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "good_ops.py").write_text(
        "import tokitai_verify as tv\ntv.op('good.twice')(lambda x: x + x)\ntv.ops['sum']\n"
        "tv.op('good.mine')(lambda x: x)"
    )
    (tmp_path / "bad_ops.py").write_text("1 / 0")
    (info := tmp_path / "some-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: some\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tokitai_verify.ops]\nbad = bad_ops\ngood = good_ops\n")
    monkeypatch.syspath_prepend(tmp_path)
    broken = r"the plug-in bad \(bad_ops\) is broken: ZeroDivisionError"
    mine = tv.op("good.mine")(lambda x: -x)
    with pytest.warns(UserWarning, match=f"{broken}|good.mine is registered again") as caught:
        assert_same_bits(by_reference(lambda x: tv.ops["good.twice"](x), X), 2 * X)
    assert len(caught) == 2 and tv.ops["good.mine"] is mine
    with pytest.raises(tv.InputError, match=f"no op 'bad.op'; {broken}"):
        tv.ops["bad.op"]
    assert main(["ops", "--json", "--load", str(ROOT / "examples/custom/solve.py")]) == 2
    facts = json.loads(capsys.readouterr().out)
    kinds = {row["name"]: row["kind"] for row in facts["ops"]}
    assert [kinds[n] for n in ("add", "good.twice", "examples.solve")] == [
        *("built in", "defined", "opaque")
    ]
    tv.ops._broken, tv.ops.strict = None, True
    with pytest.raises(tv.InputError, match=broken):
        len(tv.ops)


def test_a_rule_must_take_the_attributes():
    with pytest.raises(tv.InputError, match=r"the vjp of the op test\.scaled must take.*'by'"):
        tv.op("test.scaled", vjp=lambda xs, y, g: g)(lambda x, *, by=1: x * by)
