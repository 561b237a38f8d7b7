"""`serve`, on a free port of the loopback address."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
import pytest
from support import ROOT

from tokitai_verify.cli import main as cli
from tokitai_verify.experts import server
from tokitai_verify.experts.predictor import load_predictor
from tokitai_verify.plan import Options

MODEL = ROOT / "tests/data/experts-1.tkp1"
MOST_BYTES, MOST_ROWS, CLIENTS = 2000, 8, 32


@pytest.fixture(scope="module")
def port():
    app = server.application(load_predictor(MODEL, Options()), MOST_BYTES, MOST_ROWS)
    with server.listening("127.0.0.1", 0) as socket:
        running = server.server_of(app)
        (thread := threading.Thread(target=running.run, args=([socket],))).start()
        yield socket.getsockname()[1]
        running.should_exit = True
        thread.join()


def ask(port, body, method="POST", path="/infer", **headers):
    """A body that is an iterator is sent in chunks."""
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, headers)
        answer = connection.getresponse()
        return answer.status, json.loads(answer.read())
    finally:
        connection.close()


def test_each_of_32_clients_at_once_gets_its_own_answers(port):
    rows = np.random.default_rng(0).normal(size=(CLIENTS, 4, MOST_ROWS, 3)).astype("f4")
    reference = load_predictor(MODEL, Options("reference"))
    expected = reference(rows.reshape(-1, 3)).reshape(CLIENTS, 4, MOST_ROWS, 2)
    together = threading.Barrier(CLIENTS)

    def client(n):
        count = 1 + n % MOST_ROWS
        for x, wanted in zip(rows[n, :, :count], expected[n, :, :count], strict=True):
            together.wait(60)
            status, answer = ask(port, json.dumps({"inputs": x.tolist()}))
            assert (status, answer["labels"]) == (200, reference.answers(wanted)["labels"])
            np.testing.assert_allclose(answer["probabilities"], wanted, 1e-4)

    with ThreadPoolExecutor(CLIENTS) as clients:
        assert len([*clients.map(client, range(CLIENTS))]) == CLIENTS


def test_a_row_may_stand_alone_or_name_its_columns(port):
    forms = ([[2, 0.5, 1]], [2, 0.5, 1], [{"c": 1, "b": 0.5, "a": 2}], {"a": 2, "b": 0.5, "c": 1})
    first, *others = (ask(port, json.dumps({"inputs": form})) for form in forms)
    assert first[1]["labels"] == ["up"] and others == [first] * 3


def test_health(port):
    status, facts = ask(port, None, "GET", "/healthz")
    assert (status, facts["status"], facts["columns"]) == (200, "ok", ["a", "b", "c"])
    assert ask(port, None, "GET")[0] == 405


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ('{"inputs": [1, 2', 400, "not JSON"),
        (b"\xff\x00\x01", 400, "not JSON"),
        ("[" * MOST_BYTES, 400, "not JSON"),
        ("[[1, 2, 3]]", 422, "the body must be"),
        ('{"inputs": []}', 422, "at least one row"),
        ('{"inputs": [[1, 2, 3], [1, 2]]}', 422, "row 2 must be a list of 3 numbers"),
        ('{"inputs": [{"a": 1, "c": 2}]}', 422, "row 1 lacks 'b'"),
        ('{"inputs": [1, "\\ud800", 3]}', 422, "row 1, column 'b'"),
        ('{"inputs": [1, true, 3]}', 422, "True is not a finite f32"),
        ('{"inputs": [1, NaN, 3]}', 422, "nan is not a finite f32"),
        (f'{{"inputs": [1, {10**400}, 3]}}', 422, "is not a finite f32"),
        ('{"inputs": [3.4e38, 3.4e38, -3.4e38]}', 422, "overflows on row 1"),
        (json.dumps({"inputs": [[1, 2, 3]] * 9}), 413, "at most 8 rows, not 9"),
    ],
)
def test_a_bad_request_is_told_why(body, status, message, port):
    got, answer = ask(port, body)
    assert got == status and message in answer["detail"]


def test_the_limit_on_bytes_holds_however_a_body_comes(port):
    fits = b'{"inputs": [1, 2, 3]}'.ljust(MOST_BYTES)
    assert ask(port, fits)[0] == ask(port, iter([fits[:900], fits[900:]]))[0] == 200
    assert ask(port, fits + b" ")[0] == ask(port, iter([fits, b" "]))[0] == 413
    assert ask(port, b"", **{"Content-Length": str(2**40)})[0] == 413


def test_a_port_that_is_taken_is_reported(port, capsys):
    assert cli.main(["serve", str(MODEL), "--port", str(port)]) == 2
    assert f"cannot listen on port {port} of 127.0.0.1" in capsys.readouterr().err
