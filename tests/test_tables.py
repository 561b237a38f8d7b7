"""CSV files as people save them."""

import numpy as np
import pytest

import tokitai_verify as tv
from tokitai_verify.frontend.array_files import read_inputs


def read(tmp_path, content, type=tv.f64["M", "N"]):
    (path := tmp_path / "table.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return read_inputs([str(path)], {"x": type})["x"].tolist()


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2\n-3,4",
        "\ufeff1.5,2\r\n-3,4\r\n\r\n",
        "1.5,2\r-3,4\r",
        "x1,x2\n1.5, 2\n\n -3 ,4\n",
        "Measurements,\n,\nwidth,height\n1.5,2\n-3,4\n,\n",
        '"1.5","2"\n"-3","4"\n',
        "1.5,2,\n-3,4,\n",
        "1.5\t2\n\N{MINUS SIGN}3\t4\n",
        "sep=;\n1,5;2\n-3;4\n",
        "# saved by NumPy\n1.5e+00 2.0e+00\n-3.0e+00 4.0e+00\n",
    ],
)
def test_the_same_table(content, tmp_path):
    assert read(tmp_path, content) == [[1.5, 2], [-3, 4]]


def test_integers_stay_exact(tmp_path):
    assert read(tmp_path, f"{2**63 - 1},3.0e0\n", tv.i64["N"]) == [2**63 - 1, 3]
    assert read(tmp_path, f"{10**30}\n-1\n", tv.GF(7)["N"]) == [10**30 % 7, 6]
    assert read(tmp_path, "5\n", tv.i32[()]) == 5


def test_infinities_and_nans(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, "NaN,-Inf\n"), [[np.nan, -np.inf]])


@pytest.mark.parametrize(
    ("content", "type", "phrase"),
    [
        ("1,2\n3\n", tv.f64["M", "N"], "line 2: 1 values, and the first row has 2"),
        ("1,2\n3,\n", tv.f64["M", "N"], "line 2, column 2: '' is empty"),
        ("1,2x\n3,4\n", tv.f64["M", "N"], "line 1, column 2: '2x' is not a number"),
        ("1,2\n#DIV/0!,4\n", tv.f64["M", "N"], "line 2, column 1: '#DIV/0!' is not a number"),
        ("#N/A\n3\n", tv.f64["N"], "line 1, column 1"),
        ("NA\n3\n", tv.f64["N"], "line 1, column 1"),
        ("1\n\n3\n", tv.f64["N"], "line 2"),
        ("1,234;5\n", tv.f64["M", "N"], "decimals or thousands"),
        (",0,1\n0,1,2\n", tv.f64["M", "N"], "may number the columns"),
        ("0,1\n0.5,2.0\n", tv.f64["M", "N"], "may number the columns"),
        (",a,b\n0,1,2\n", tv.f64["M", "N"], "may be an index"),
        ("a,b\n", tv.f64["M", "N"], "holds no numbers"),
        ("1,2\n3,4\n", tv.f64["N"], "a table of 2 by 2"),
        ("1.5\n", tv.i32["N"], "not an integer"),
        ("4e9\n", tv.i32["N"], "too large for i32"),
        ("1e39\n", tv.f32["N"], "too large for f32"),
        ("1,2\n".encode("utf-16"), tv.f64["N"], "not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_a_message(content, type, phrase, tmp_path):
    with pytest.raises(tv.InputError, match=phrase):
        read(tmp_path, content, type)
