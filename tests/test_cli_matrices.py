"""`matmul`, `solve` and `det`, from files to files."""

import json
from fractions import Fraction

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import tokitai_verify as tv
from tokitai_verify.cli.main import main
from tokitai_verify.frontend.array_files import read_matrix

BIG = 10**5000 + 7
BANNER = "%%MatrixMarket matrix "


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line, *more, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        status = main([*line.split(), *more])
        return status, *capsys.readouterr()

    return call


def test_a_product_is_printed_alone_on_standard_output(run):
    np.save("b.npy", np.array([[-1], [65520]]))
    status, out, err = run("matmul a.csv b.npy --domain GF(65521)", a_csv="1,2\n3,4\n")
    assert (status, out) == (0, "65518\n65514\n") and "range" in err


@pytest.mark.parametrize("suffix", ["csv", "mtx"])
def test_big_integers_stay_intact(run, suffix, tmp_path):
    text = f"{BANNER}coordinate integer general\n2 2 2\n1 1 1{'0' * 4999}7\n2 2 -3\n"
    assert run(f"matmul a.mtx a.mtx --domain ZZ --output c.{suffix}", a_mtx=text)[0] == 0
    assert read_matrix(tmp_path / f"c.{suffix}", tv.ZZ).tolist() == [[BIG**2, 0], [0, 9]]


@pytest.mark.parametrize(
    ("line", "domain", "result"),
    [
        ("det a.csv", "GF(7)", "5"),
        ("det a.csv", "ZZ", "-2"),
        ("solve a.csv b.csv", "QQ", [["-1"], ["2/3"]]),
        ("solve a.csv p.csv", "Qp(5, 4)", [["3 + O(5^2)"], ["4 + O(5^2)"]]),
        ("matmul a.csv a.csv", "min_plus", [["2.0", "3.0"], ["4.0", "5.0"]]),
    ],
)
def test_json(run, line, domain, result):
    files = {"a_csv": "1,2\n3,4\n", "b_csv": "1/3,-1/3\n", "p_csv": "1 + 2*5 + O(5^2)\nO(5^3)\n"}
    status, out, _ = run(line, "--json", "--domain", domain, **files)
    report = json.loads(out)
    assert (status, report["verdict"], report["result"]) == (0, "proved", result)
    assert ("certificate" in report) == (not line.startswith("matmul"))


def test_a_scalar_operand_is_bad_input(run):
    np.save("b.npy", 3)
    status, _, err = run("matmul a.csv b.npy --domain GF(7)", a_csv="1,2\n")
    assert status == 2 and "cannot multiply shapes" in err


def test_npy_files_keep_their_dtypes(run):
    np.save("a.npy", a := np.arange(4, dtype=np.float32).reshape(2, 2))
    assert run("matmul a.npy a.npy --output c.npy")[0] == 0
    np.testing.assert_array_equal(np.load("c.npy"), a @ a, strict=True)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_matrix_market_as_scipy_writes_it(layout, symmetry, tmp_path):
    a = np.arange(16).reshape(4, 4) % 5
    a = {"general": a[:3], "symmetric": a + a.T, "skew-symmetric": a - a.T}[symmetry]
    scipy.io.mmwrite(tmp_path / "a.mtx", layout(a), "a comment", symmetry=symmetry)
    assert read_matrix(tmp_path / "a.mtx", tv.QQ).tolist() == (a * Fraction(1)).tolist()


def test_an_absent_entry_is_the_domains_zero(tmp_path):
    (path := tmp_path / "a.mtx").write_text(
        f"{BANNER}coordinate pattern general\r\n1 2 1\r\n1 2\r\n"
    )
    assert read_matrix(path, tv.min_plus).tolist() == [[np.inf, 1]]


@pytest.mark.parametrize(
    ("line", "content", "phrase"),
    [
        ("det a.csv", "1\n", "say what a.csv holds"),
        ("det a.csv --domain GF(6)", "1\n", "not prime"),
        ("det a.csv --domain ZZ", "1.23457E+14\n", "may have been rounded"),
        ("det a.csv --domain ZZ", "2.000\n", "a point for thousands"),
        ("det a.csv --domain QQ", "0.333\n", "write a fraction"),
        ("det a.csv --domain ZZ --output c.npy", "1\n", "write a .csv"),
        ("det a.csv --domain ZZ --output a.csv", "1\n", "would lose it"),
        ("solve a.csv a.csv --domain GF(7)", "1,2\n2,4\n", "singular"),
        ("det a.mtx --domain ZZ", "1 1\n1\n", "must begin as"),
        ("det a.mtx --domain ZZ", f"{BANNER}array integer general\n2 2\n1\n", "promises 4"),
        (
            "det a.mtx --domain ZZ",
            f"{BANNER}array real general\n1 1\n1.5\n",
            "line 3: '1.5' is not",
        ),
        (
            "det a.mtx --domain ZZ",
            f"{BANNER}coordinate integer general\n1 1 1\n0 1 5\n",
            "no entry",
        ),
        (
            "det a.mtx --domain ZZ",
            f"{BANNER}coordinate pattern symmetric\n2 2 2\n1 2\n2 1\n",
            "twice",
        ),
        ("det a.mtx --domain ZZ", f"{BANNER}coordinate integer general\n99999 99999 0\n", "limit"),
    ],
)
def test_bad_input(run, line, content, phrase):
    status, out, err = run(line, a_csv=content, a_mtx=content)
    assert (status, out) == (2, "") and phrase in err
