"""TKP1 files: their bytes, what is refused, and the command."""

import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file
from support import ROOT

import tokitai_verify as tv
from tokitai_verify.cli.main import main
from tokitai_verify.storage import atomic_file
from tokitai_verify.training import SGD, Checkpoint, Parameter, Record, System, Trainer, tkp1

SAMPLE = ROOT / "tests/data/checkpoint-1.tkp1"
OURS = SAMPLE.read_bytes()


def u32(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def text(value):
    return u32(len(value.encode())) + value.encode()


def record(name, weight, m=(), v=(), step=0, grad=None):
    """Written out from the description of the format. Elements are given by their bits."""
    vectors = b"".join(u32(len(each), *each) for each in (weight, m, v))
    return (
        text(name)
        + vectors
        + u32(step)
        + (b"\0" if grad is None else b"\1" + u32(len(grad), *grad))
    )


def file_of(step, config, *records):
    return b"TKP1" + u32(1, step, len(records)) + text(config) + b"".join(records)


ONE, TWO, SIGNALLING = 0x3F800000, 0x40000000, 0x7F800001
FOREIGN = file_of(7, "lr = 0.1\n", record("é", [ONE, TWO], [TWO], [], 5, [ONE]), record("b", []))


@pytest.fixture
def load(tmp_path):
    def load(data, **options):
        (path := tmp_path / "in.tkp1").write_bytes(data)
        return tv.load_checkpoint(path, **options)

    return load


def saved(checkpoint, folder):
    tv.save_checkpoint(path := folder / "out.tkp1", checkpoint)
    return path.read_bytes()


def test_the_fields_are_where_the_format_puts_them(load, tmp_path):
    found = load(FOREIGN)
    a, b = found.records
    assert (found.step, found.config, found.foreign) == (7, "lr = 0.1\n", True)
    assert found.continuation is found.metadata is b.grad is None
    assert [x.tolist() for x in (a.weight, a.m, a.v, a.grad)] == [[1, 2], [2], [], [1]]
    assert (a.name, a.step) == ("é", 5)
    records = [Record("é", [[1], [2]], m=[2], step=5, grad=[1]), Record("b", [])]
    assert saved(Checkpoint(7, "lr = 0.1\n", records), tmp_path) == FOREIGN


WORDS = st.integers(0, 2**32 - 1) | st.sampled_from([SIGNALLING, 0xFFC12345, 0x80000000, 1])
VECTORS = st.lists(WORDS, max_size=3)
NAMES = st.text(max_size=3) | st.just("again")
CONFIGS = st.text() | st.sampled_from(['{ "a": 1.50 }\r\n', "\ufeff[", '{"continuation":1}', "\0"])
RECORDS = st.builds(record, NAMES, VECTORS, VECTORS, VECTORS, WORDS, st.none() | VECTORS)


@given(WORDS, CONFIGS, st.lists(RECORDS, max_size=3))
def test_load_then_save_gives_the_same_bytes(tmp_path_factory, step, config, records):
    path = tmp_path_factory.getbasetemp() / "same.tkp1"
    path.write_bytes(data := file_of(step, config, *records))
    tv.save_checkpoint(path, tv.load_checkpoint(path))
    assert path.read_bytes() == data


def test_our_sample_opens_and_saves_as_it_was(tmp_path):
    found = tv.load_checkpoint(SAMPLE)
    assert (found.step, found.foreign, found.metadata) == (3, False, {"note": "three steps"})
    assert found.continuation["learner_state"]["step",] == found.records[0].step == 3
    assert saved(found, tmp_path) == OURS
    digits = json.loads(found.config)["tokitai_verify_crc32"]
    assert int(digits, 16) == zlib.crc32(OURS.replace(digits.encode(), b"0" * 8))


def test_the_checksum_spans_many_chunks_and_follows_a_change(load, tmp_path, monkeypatch):
    monkeypatch.setattr(tkp1, "CHUNK", 5)
    (found := load(OURS)).records[0].weight[1] = 9
    changed = saved(found, tmp_path)
    monkeypatch.undo()
    assert load(changed).continuation["parameters"]["w",][1] == 9


def test_a_flipped_bit_in_any_byte_of_ours_is_caught(load, tmp_path):
    for place in range(len(OURS)):
        (damaged := bytearray(OURS))[place] ^= 1 << place % 8
        with pytest.raises(tv.InputError, match="cannot read the checkpoint"):
            load(damaged)
    (damaged := bytearray(OURS))[-8 - 1] ^= 1
    assert saved(load(damaged, foreign=True), tmp_path) == damaged


def test_every_truncation_is_refused(load):
    for length in range(len(FOREIGN)):
        with pytest.raises(tv.InputError, match="truncated"):
            load(FOREIGN[:length])


def with_config(old, new):
    end = 20 + int.from_bytes(OURS[16:20], "little")
    return OURS[:16] + text(OURS[20:end].decode().replace(old, new)) + OURS[end:]


HUGE, HEAD = u32(2**32 - 1), b"TKP1" + u32(1, 0, 1, 0)
REFUSED = {
    r"its magic is b'PK\\x03\\x04'": b"PK\3\4" + FOREIGN[4:],
    r"its magic is b'\\xef\\xbb\\xbfT'": "\ufeff".encode() + FOREIGN,
    "the name of parameter 0 needs 522 bytes": FOREIGN.replace(b"\n", b"\r\n"),
    "its version is 2": b"TKP1" + u32(2) + FOREIGN[8:],
    "a list of 4294967295 parameters needs": FOREIGN[:12] + HUGE + FOREIGN[16:],
    "the config needs 4294967295 bytes": FOREIGN[:16] + HUGE + FOREIGN[20:],
    "the name of parameter 0 needs": HEAD + HUGE + bytes(20),
    "the weight of 'a' needs 17179869180 bytes": HEAD + text("a") + HUGE + bytes(20),
    "the grad of 'a' needs": HEAD + record("a", [])[:-1] + b"\1" + HUGE,
    "the has_grad of 'b' is 2": FOREIGN[:-1] + b"\2",
    "1 bytes follow its last parameter": FOREIGN + b"\0",
    "the config is not UTF-8": FOREIGN.replace(b"lr", b"\xff\xfe"),
    "the name of parameter 0 is not UTF-8": FOREIGN.replace("é".encode(), b"\xe9\xe9"),
    r"does not fit its shape \[65535, 65535\]": with_config('"shape":[3]', '"shape":[65535,65535]'),
    "an axis must be a whole number": with_config('"shape":[3]', '"shape":[-3,-1]'),
    "the v of 'w' has 3 elements": with_config('["m","v"]', '["m"]'),
    "is 'w', and not 'u'": with_config('"path":["w"]', '"path":["u"]'),
    "of format 2": with_config('format":1', 'format":2'),
    "the continuation lacks rng": with_config('"rng"', '"other"'),
    "its config is damaged: RecursionError": with_config('"three steps"', "[" * 10**5),
    "does not match its checksum": with_config("three", "three and"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_with_no_large_allocation(message, load):
    tracemalloc.start()
    try:
        with pytest.raises(tv.InputError, match=message):
            load(REFUSED[message])
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_what_is_no_checkpoint_is_refused(tmp_path):
    for wrong, message in (
        (lambda: tv.load_checkpoint(tmp_path), "there is no file"),
        (lambda: tv.load_checkpoint(3), "must name a file"),
        (lambda: tv.save_checkpoint(tmp_path / "no/a", Checkpoint(0, "", [])), "cannot write"),
        (lambda: tv.save_checkpoint(tmp_path / "a", FOREIGN), "is a dict, not a bytes"),
        (lambda: Checkpoint(2**32, "", []), "the step must be"),
        (lambda: Record("a", np.ones(2)), "holds float64"),
    ):
        with pytest.raises(tv.InputError, match=message):
            wrong()


def test_a_save_leaves_a_live_writers_temporary_alone(tmp_path):
    with atomic_file(path := tmp_path / "out.tkp1") as slow:
        slow.write(FOREIGN)
        slow.flush()
        assert saved(tv.load_checkpoint(SAMPLE), tmp_path) == OURS
    assert [*tmp_path.iterdir()] == [path] and path.read_bytes() == FOREIGN


@pytest.fixture
def command(capsys):
    def command(*arguments, status=0):
        assert main(["checkpoint", *map(str, arguments)]) == status
        return json.loads(capsys.readouterr().out)

    return command


def test_the_summary_reads_no_vector(command, tmp_path):
    with (path := tmp_path / "holes").open("wb") as file:
        file.write(b"TKP1" + u32(1, 7, 1) + text("\x1b[") + text("a") + HUGE)
        file.seek(4 * (2**32 - 1), 1)
        file.write(u32(1, ONE, 0, 5) + b"\0")
    found = command(path)
    path.unlink()
    assert (found["step"], found["config"], found["checksum"]) == (7, "\x1b[", None)
    assert found["parameters"][0]["weight"] == {"elements": 2**32 - 1, "bytes": 2**34 - 4}
    assert found["total"] == {
        "parameters": 1,
        "elements": 2**32,
        "bytes": 2**34,
        "file_bytes": 2**34 + 44,
    }


def test_the_command_verifies_when_it_is_asked(command, tmp_path):
    assert command(SAMPLE, "--verify", "--json")["checksum"] == "matches"
    (path := tmp_path / "a.tkp1").write_bytes(with_config("three", "three and"))
    assert command(path)["checksum"] == "not checked"
    assert "checksum" in command(path, "--verify", status=2)["message"]
    assert command(path, "--verify", "--foreign")["foreign"]


def test_export(command, tmp_path):
    path, out = tmp_path / "a.tkp1", tmp_path / "a.safetensors"
    system = System("s", {"a": [Parameter((2, 1), [[1], [2]]), Parameter((), 3)]}, SGD(1))
    Trainer(system, lambda p, _: p["a"][1], {"x": [0]}, target="reference").save(path)
    assert command(path, "--export", out)["parameters"][0]["shape"] == [2, 1]
    assert {k: x.tolist() for k, x in load_file(out).items()} == {"a.0": [[1], [2]], "a.1": 3}

    path.write_bytes(FOREIGN)
    command(path, "--export", out, "--everything")
    found = {k: x.tolist() for k, x in load_file(out).items()}
    assert found == {"é": [1, 2], "m:é": [2], "grad:é": [1], "b": []}
    with safe_open(out, "np") as exported:
        assert exported.metadata() == {"step": "7", "config": "lr = 0.1\n"}
    path.write_bytes(file_of(0, "", record("a", []), record("a", [])))
    assert "already taken" in command(path, "--export", out, status=2)["message"]


def test_a_private_checkpoint_stays_private(tmp_path):
    (path := tmp_path / "private.tkp1").touch(0o600)
    tv.save_checkpoint(path, Checkpoint(0, "", []))
    assert path.stat().st_mode & 0o777 == 0o600
