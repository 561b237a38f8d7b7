import hashlib
import json
import zipfile

import numpy as np
import pytest
from support import ROOT, assert_same_bits, traced

import tokitai_verify as tv
from tokitai_verify.checker.proposal import STORED_CLASSES
from tokitai_verify.planfile import read_plan
from tokitai_verify.runtime import toolchain
from tokitai_verify.source import isa

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
X = np.arange(15, dtype=np.float32).reshape(5, 3)
EXPECTED = np.maximum(X @ WEIGHTS + 2, 0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "layer.tkplan"
    tv.compile(traced(lambda x: tv.relu(x @ WEIGHTS + 2), x=("M", 3)), numerics="exact").save(path)
    return path


def edited(saved, tmp_path, edit, reseal):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    before = dict(members)
    edit(members)
    assert members != before
    if reseal:
        digests = {
            n: hashlib.sha256(data).hexdigest()
            for n, data in members.items()
            if n != "manifest.json"
        }
        members["manifest.json"] = json.dumps({"format": 1, "members": digests})
    with zipfile.ZipFile(path := tmp_path / "edited.tkplan", "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def swap(member, old, new):
    def edit(members):
        name = next(name for name in members if name.startswith(member))
        members[name] = members[name].replace(old, new, 1)

    return edit


def drop_an_entry(members):
    ledger = json.loads(members["ledger.json"])
    del ledger["entries"][3]
    members["ledger.json"] = json.dumps(ledger).encode()


EDITS = {
    "source": (swap("kernels.c", b"a + b", b"a - b"), "kernels.c is not the source"),
    "kernel": (swap("proposal.json", b'"op":"min"', b'"op":"max"'), "refuted|vacuous"),
    "unknown class": (swap("proposal.json", b'["Store"', b'["system"'), "not valid IR"),
    "graph": (swap("graph.json", b'["Relu"', b'["Neg"'), "another program"),
    "numerics": (swap("plan.json", b'"exact"', b'"real"'), "another program or numerics"),
    "constant": (swap("constants/", WEIGHTS.tobytes(), (-WEIGHTS).tobytes()), "another array"),
    "ledger entry": (drop_an_entry, "does not list its obligations"),
    "member added": (lambda members: members.update({"extra.py": b""}), "does not have"),
    "member removed": (lambda members: members.pop("ledger.json"), "damaged"),
}


def test_a_saved_plan_runs_with_its_numerics(saved):
    for plan in (tv.load_plan(saved), tv.compile(saved)):
        assert_same_bits(plan.run({"x": X})["output"], EXPECTED)
        assert plan.ledger.numerics == "exact"


def test_a_plan_for_another_instruction_set_is_planned_again(saved, monkeypatch):
    monkeypatch.setenv("TOKITAI_ISA", "portable")
    plan = tv.load_plan(saved)
    assert "immintrin" not in plan._sources()["kernels.c"]
    assert_same_bits(plan.run({"x": X})["output"], EXPECTED)


@pytest.mark.parametrize("reseal", [False, True], ids=["as edited", "with the manifest redone"])
@pytest.mark.parametrize(("edit", "phrase"), EDITS.values(), ids=list(EDITS))
def test_an_edited_plan_does_not_run(edit, phrase, reseal, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "load", lambda *args: pytest.fail("it was built"))
    with pytest.raises(tv.TokitaiError, match=phrase if reseal else "manifest"):
        tv.load_plan(edited(saved, tmp_path, edit, reseal))


def test_stored_source_is_never_compiled(saved, tmp_path):
    def edit(members):
        swap("plan.json", b'"writer": "', b'"writer": "0')(members)
        members["kernels.c"] = b"#error"

    plan = tv.load_plan(edited(saved, tmp_path, edit, reseal=True))
    assert_same_bits(plan.run({"x": X})["output"], EXPECTED)


def test_a_later_format_is_named(saved, tmp_path):
    path = edited(saved, tmp_path, swap("manifest.json", b'"format": 3', b'"format": 4'), False)
    with pytest.raises(tv.InputError, match="format 4, and this release reads 1 to 3"):
        tv.load_plan(path)


def test_damage_anywhere_is_a_message_or_harmless(saved, tmp_path):
    data, random, path = saved.read_bytes(), np.random.default_rng(0), tmp_path / "damaged.tkplan"
    for at in random.integers(-600, len(data), 60):
        path.write_bytes(
            data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at:][1:] if at % 5 else data[:at]
        )
        try:
            result = tv.load_plan(path).run({"x": X})
        except tv.InputError:
            continue
        assert_same_bits(result["output"], EXPECTED)


def sample(name, made_for, monkeypatch):
    """Its own kernels run, if this processor can run them."""
    if made_for in isa.available():
        monkeypatch.setenv("TOKITAI_ISA", made_for.name)
    return tv.load_plan(ROOT / f"tests/data/{name}.tkplan")


def test_format_1_opens(monkeypatch):
    """The sample holds every op, a rewrite with a theorem, and each schedule. Never remake it."""
    plan = sample("format-1", isa.AVX2, monkeypatch)
    result = plan.run({"x": X, "g": [[1, 2], [3, 4]]})
    scores = np.maximum(EXPECTED - 1, -EXPECTED * 2)
    assert_same_bits(result["total"], scores.sum(1) + scores.max(1))
    assert result["label"].tolist() == scores.T.argmax(0).tolist()
    assert result["field"].tolist() == [[2, 2], [6, 6]]


def test_format_1_opens_with_temporaries(monkeypatch):
    """This sample holds products in bytes, in residues and in a twin. Never remake it."""
    plan, a = sample("format-1-exact", isa.GFNI, monkeypatch), np.arange(4).reshape(2, 2)
    small, large, in_bytes = plan.run({"a": a + 100, "b": a << 30, "c": a}).values()
    assert small.tolist() == ((a + 100) @ (a + 100) % 251).tolist()
    assert large.tolist() == ((a @ a).astype(object) * 2**60 % (2**32 + 1)).tolist()
    assert in_bytes.tolist() == [[2, 3], [6, 7]]


def test_format_2_opens_with_the_ops_of_networks(monkeypatch):
    """It holds packed weights, folded offsets, attention and a bound size. Never remake it."""
    plan, x = sample("format-2-networks", isa.AVX2, monkeypatch), np.ones((2, 64), "f4")
    weights = (np.arange(4096).reshape(64, 64) % 5 - 2).astype("f4")
    results = plan.run({"x": x, "at": [2, 0, 2], "z": [1j, 2]})
    assert {name: array.tolist() for name, array in results.items()} == {
        "layer": ((x @ weights + weights[1] - weights[1, ::-1]) * weights[1]).tolist(),
        "attention": x[:, :4].tolist(),
        "softmax": (x / 64).tolist(),
        "pool": [[[2, 2, 2, 2, 0, 1]]],
        "found": [2, 2],
        "scatter": [7, 0, 12],
        "best": [1, 3],
        "least": 0,
        "z": [-1j, 2],
    }


def test_format_2_opens_with_the_lemmas_of_a_rule(monkeypatch):
    """It holds an induction, and the rule that led to it is nowhere. Never remake it."""
    plan = sample("format-2-rules", isa.PORTABLE, monkeypatch)
    assert plan.ledger.rewrites[0].rule == "merged_sums"
    assert plan.run({"x": [1, 2, 3], "y": [10, 20, 30]})["output"] == 66


def test_the_samples_hold_every_class_that_a_user_can_save():
    held = {"SignedMatMul"}  # only `tv.matmul` makes it
    for path in (ROOT / "tests/data").glob("*.tkplan"):
        with zipfile.ZipFile(path) as archive:
            for member in ("graph.json", "proposal.json"):
                held |= {name for name, _ in json.loads(archive.read(member))}
    assert held == {kind.__name__ for kind in STORED_CLASSES}


def test_a_saved_program_keeps_its_digest():
    """Users compare it. `format-2` is left out: it omits a field that every release writes."""
    for path in (p for p in (ROOT / "tests/data").glob("*.tkplan") if p.stem != "format-2"):
        with zipfile.ZipFile(path) as archive:
            stated = json.loads(archive.read("ledger.json"))["program"]
        assert read_plan(path).model.graph.digest == stated, path.name
