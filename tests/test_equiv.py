"""`tv.equiv` and `tokitai-prove equiv`, from the programs to the verdict."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from equivalence_pairs import generated, judged
from support import ROOT, traced
from test_differential import TABLE, model, nudged, of_x

import tokitai_verify as tv
from tokitai_verify.cli import main as cli
from tokitai_verify.equivalence import matching
from tokitai_verify.equivalence.outcome import Lead, Outcome, Piece

REWRITES = ROOT / "tests/data/rewrites"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = cli.main(["equiv", *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments else out, err

    return call


def in_onnxruntime(path, inputs):
    model = onnx.load(path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(["y"], dict(np.load(inputs)))[0]


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("case", sorted(REWRITES.iterdir()), ids=lambda path: path.name)
def test_reported_miscompiles(case, run):
    numerics = json.loads((case / "case.json").read_text())["numerics"]
    before, right, wrong = (case / f"{name}.onnxtxt" for name in ("before", "right", "wrong"))
    status, facts, _ = run(before, right, "--numerics", numerics, "--json")
    assert (status, facts["verdict"], facts["open"]) == (0, "proved", []) and facts["obligations"]

    status, facts, _ = run(
        before, wrong, "--numerics", numerics, "--counterexample", "c.npz", "--json"
    )
    found = facts["counterexample"]
    assert (status, facts["verdict"], found["output"]) == (1, "refuted", "y") and all(
        found["nodes"]
    )
    a, b = (in_onnxruntime(path, "c.npz") for path in (before, wrong))
    at = tuple(found["element"])
    assert [a[at], b[at]] == pytest.approx(found["values"], rel=1e-5, abs=1e-6)
    assert a[at].tobytes() != b[at].tobytes() and 1 <= found["count"] <= a.size <= 4
    a, b = (in_onnxruntime(f"c.{side}.onnx", "c.subgraphs.npz") for side in "ab")
    assert a.shape == b.shape and a.tobytes() != b.tobytes()


@pytest.mark.parametrize(
    ("domain", "numerics", "rare", "value"),
    [
        (tv.i32, "real", lambda x: x * 40503 == -1640531527, 0),
        (tv.f32, "exact", lambda x: x * 4 == 4938.268, np.float32(4938.268) / 4),
        (tv.f32, "real", lambda x: x + x == 2469.134, np.float32(2469.134) / 2),
    ],
)
def test_one_bad_value_in_four_billion(domain, numerics, rare, value):
    a, b = of_x(lambda x: -x, domain), of_x(lambda x: tv.where(rare(x), 1, -x), domain)
    assert tv.differential(a, b, numerics=numerics).verdict == "tested"
    result = tv.equiv(a, b, numerics=numerics)
    (x,) = result.counterexample.inputs["x"]
    assert not result and result.verdict == "refuted" and result.counterexample.values == (-x, 1)
    assert (
        x == value
        or x == np.int32(-1640531527) * np.array(pow(40503, -1, 2**32)).astype("i4")[None]
    )


def counted(through):
    return of_x(lambda x: x + tv.arange(0, x.shape[0]).astype(through).astype(tv.i64), tv.i64)


def test_a_difference_only_past_a_certain_size():
    assert tv.differential(counted(tv.i64), counted(tv.i16)).verdict == "tested"
    found = tv.equiv(counted(tv.i64), counted(tv.i16)).counterexample
    assert found.sizes["N"] > 2**15 and found.element[0] >= 2**15
    assert found.count == found.sizes["N"] - 2**15


def test_a_lead_that_is_too_large_to_replay_refutes_nothing():
    result = tv.equiv(counted(tv.i64), counted(tv.i32))
    assert result.verdict == "unknown" and not result and result.counterexample is None
    assert "z3's candidate at N = " in result.notes[0] and "2^25" in str(result)
    assert "test_equiv.py" in result.open[0].second and result.testing.compared


def test_a_lead_is_not_believed_until_it_is_replayed(monkeypatch):
    elements = {("x", (1,)): -7.0, ("x", (9, 9)): 1.0, ("z", ()): 0.0}
    leads = Lead({"$N": 2}, elements), Lead({"$N": -1}), Lead(places=(3,))
    outcome = Outcome((), (Piece("v0", "v1", "z3 gave up"),), False, (), leads)
    monkeypatch.setattr(matching, "prove", lambda pair, effort: outcome)
    result = tv.equiv(of_x(lambda x: x), of_x(abs), ranges={"x": (0, 9)})
    assert result.verdict == "unknown" and "z3 gave up" in str(result)
    assert result.testing.cases > tv.differential(of_x(abs), of_x(abs), ranges={"x": (0, 9)}).cases


def test_without_a_prover_nothing_is_proved(monkeypatch):
    def missing(pair, effort):
        raise tv.UnprovedError("z3 is missing")

    monkeypatch.setattr(matching, "prove", missing)
    result = tv.equiv(of_x(abs), of_x(abs))
    assert (result.verdict, result.notes) == ("unknown", ("z3 is missing",))


def test_accepted_constants_are_listed():
    result = tv.equiv(of_x(lambda x: x / 3), of_x(lambda x: x * (1 / 3)))
    assert result and 0 < result.worst_ulps == result.accepted[0].ulps <= 0.5
    assert "1 accepted, at worst 0.333 ulp" in str(result) and "z3" in result.trusted


def test_a_changed_weight_is_refuted_under_the_rounding_of_folded_ones():
    w, scale = TABLE[:4], TABLE[4]

    def original(x):
        inner = x @ w * scale
        return tv.tanh(inner) * 2.0**-20 + x / 3

    def folded(x):
        inner = x @ nudged(w * scale, (3, 1), 2**13)
        return tv.tanh(inner) * 2.0**-20 + x * (1 / 3)

    a, b, ranges = of_x(original, shape=(2, 4)), of_x(folded, shape=(2, 4)), {"x": (0.1, 0.5)}
    assert tv.differential(a, b, ranges=ranges).verdict == "tested"
    found = tv.equiv(a, b, ranges=ranges, timeout=1).counterexample
    lines = [f"test_equiv.py:{f.__code__.co_firstlineno + 1}" for f in (original, folded)]
    assert (found.evidence, found.element[1], [*found.nodes]) == ("open piece", 1, lines)


def test_ranges_on_the_command_line(run):
    Path("p.py").write_text(
        "import tokitai_verify as tv\n"
        "same = tv.program(lambda x: x, x=tv.f32['N'])\n"
        "clipped = tv.program(lambda x: tv.clip(x, -1, 2.5), x=tv.f32['N'])\n"
        "hidden = tv.program(lambda x: tv.where(x - x == 0, x, 0), x=tv.f32['N'])\n"
    )
    status, out, _ = run("p.py:same", "p.py:clipped", "--range", "x=-1:2.5")
    assert status == 0 and out.startswith("proved: B is defined") and "-1.0 <= x <= 2.5" in out
    status, out, _ = run("p.py:same", "p.py:clipped", "--range", "x=-1:inf")
    assert status == 1 and out.startswith("refuted: output 'output' differs") and "p.py:3" in out
    assert run("p.py:same", "p.py:hidden", "--numerics", "exact", "--range", "x=finite")[0] == 0
    status, facts, _ = run("p.py:same", "p.py:hidden", "--numerics", "exact", "--json")
    assert status == 1 and facts["counterexample"]["values"][0] in ("nan", "inf", "-inf")


def test_a_saved_plan_is_its_program(run):
    saved = ROOT / "tests/data/format-2.tkplan"
    assert run(saved, saved)[0] == 0
    tv.compile(traced(lambda x: x * 2, x="N"), target="reference").save("twice.tkplan")
    assert tv.equiv("twice.tkplan", of_x(lambda x: x + x))
    assert tv.equiv(of_x(lambda x: x * x), "twice.tkplan").verdict == "refuted"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.onnx", "B: there is no file missing.onnx"),
        ("c.b.onnx --counterexample c.npz", "c.b.onnx is an input"),
        ("a.onnxtxt --counterexample c.txt", "must end in .npz"),
        ("a.onnxtxt --counterexample no/c.npz", "there is no folder"),
        ("a.onnxtxt --range x=1", "NAME=LOW:HIGH"),
        ("a.onnxtxt --range 0:1", "NAME=LOW:HIGH"),
        ("a.onnxtxt --range x=0:nan", "the range of 'x'"),
        ("a.onnxtxt --range x=0:1 --range x=finite", "given twice"),
        ("a.onnxtxt --numerics fast", "numerics must be one of"),
        ("a.onnxtxt --timeout 0", "timeout must be a positive"),
    ],
)
def test_bad_arguments(run, arguments, message):
    shutil.copy(REWRITES / "times-zero/before.onnxtxt", "a.onnxtxt")
    Path("c.b.onnx").write_text("kept")
    status, facts, _ = run("a.onnxtxt", *arguments.split(), "--json")
    assert (status, facts["verdict"]) == (2, "error") and message in facts["message"]
    assert Path("c.b.onnx").read_text() == "kept"


def test_no_pair_is_both_proved_and_seen_to_differ():
    verdicts = []
    for made in map(generated, range(12)):
        proved, tested = judged(made, timeout=20 if made.is_true else 0.5)
        assert tested or not (proved or made.is_true), f"{made}\n{tested}"
        verdicts.append("proved" if proved else tested.verdict)
    assert verdicts.count("proved") >= 4 and verdicts.count("refuted") >= 4


def test_a_slow_corpus_waits_for_the_prover():
    product = traced(lambda a, b: a @ b, a=(2000, 2000), b=(2000, 2000))
    result = tv.equiv(product, product, numerics="exact")
    assert result and "no input was run" in str(result)


def test_what_the_importer_rules_out_for_b_is_no_refutation():
    def tail(start):
        return model(
            "(float[N] x) => (float[M] y) <int64[1] k = {3}, int64[1] back = {-3}>"
            f"{{ n = Shape(x) m = Sub(n, k) y = Slice(x, {start}, n) }}"
        )

    result = tv.equiv(tail("back"), tail("m"))
    assert result.verdict == "unknown" and result.testing.undecided


def test_a_claim_about_nothing_is_an_error():
    with pytest.raises(tv.InputError, match="A is undefined at every input"):
        tv.equiv(of_x(tv.sqrt), of_x(abs), ranges={"x": (-3, -1)})


def test_shapes_past_the_limit_are_left_to_the_prover():
    a, b, c = (of_x(f, shape=(2**20, 2**20)) for f in (lambda x: x * 2, lambda x: x + x, abs))
    assert tv.equiv(a, b) and tv.equiv(a, c).verdict == "unknown"
    assert "2^25" in tv.equiv(a, of_x(abs, tv.f64)).notes[0]
    with pytest.raises(tv.InputError, match="corpus is empty"):
        tv.differential(a, b)


def test_single_and_double_precision_are_both_the_reals_and_half_is_not():
    def through(domain):
        return tv.program(lambda x: (x * 0.1).astype(domain).astype(tv.f32), x=tv.f32["N"])

    assert tv.equiv(through(tv.f64), through(tv.f32))
    assert tv.equiv(through(tv.f16), through(tv.f32)).verdict == "refuted"


@pytest.mark.parametrize("domain", [tv.c64, tv.qint8(0.5)])
def test_a_complex_or_quantised_output_is_compared_as_it_is_stored(domain):
    def verdict(a, b):
        return tv.equiv(*(tv.program(f, x=domain[2], i=tv.i32[2]) for f in (a, b)))

    assert verdict(lambda x, i: x[::-1][::-1], lambda x, i: x)
    found = verdict(lambda x, i: x, lambda x, i: tv.where(i * 40503 == 7, x[::-1], x))
    assert found.verdict == "refuted" and 7 in found.counterexample.inputs["i"] * 40503


def test_a_query_that_the_checker_refuses_refutes_nothing():
    def chosen(x, y):
        return tv.where(y < 0, x, x)

    types = {"x": tv.min_plus[2], "y": tv.f32[2]}
    found = tv.equiv(tv.program(lambda x, y: x, **types), tv.program(chosen, **types))
    assert found.verdict == "unknown" and "semiring" in found.notes[0]


_NET = """\
import sys, pathlib
import tokitai_verify as tv
sys.path.insert(0, str(pathlib.Path(__file__).parent / "lib"))
from {module} import FACTOR
net = tv.program(lambda x: x * FACTOR, x=tv.i32["N"])
"""


@pytest.mark.parametrize(
    ("module", "file"),
    [("layers", "layers.py"), ("parts.layers", "parts/layers.py"), ("layers", "lib/layers.py")],
)
def test_each_program_gets_the_modules_beside_it(module, file, run, tmp_path, monkeypatch):
    for folder, factor in (("old", 2), ("new", 3)):
        (tmp_path / folder / file).parent.mkdir(parents=True)
        (tmp_path / folder / file).write_text(f"FACTOR = {factor}\n")
        (tmp_path / folder / "net.py").write_text(_NET.format(module=module))
    if file == "layers.py":
        monkeypatch.setitem(sys.modules, "layers", ours := SimpleNamespace(FACTOR=7))
    assert run("old/net.py", "new/net.py", "--json")[1]["verdict"] == "refuted"
    (tmp_path / "new" / file).write_text("FACTOR = 1 + 1\n")
    assert run("new/net.py", "old/net.py", "--json")[1]["verdict"] == "proved"
    assert file != "layers.py" or sys.modules["layers"] is ours
