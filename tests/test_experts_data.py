"""The files that `train` and `infer` read, as people save them."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tokitai_verify import InputError
from tokitai_verify.experts.data import to_learn, to_predict

ROWS = ["1.5,2,cat", "-3,4,dog", "5,6.25,cat", "7,8,dog"]
CLEAN = "\n".join(["a,b,kind", *ROWS]) + "\n"
X = [[1.5, 2], [-3, 4], [5, 6.25], [7, 8]]


@pytest.fixture
def written(tmp_path):
    def write(text, name="data.csv"):
        (path := tmp_path / name).write_bytes(text.encode())
        return path

    return write


def learned(path, table=None, labels=(), ignore=(), task=None):
    return to_learn(path, table, labels, ignore, task)


def assert_clean(examples):
    assert (examples.x.tolist(), examples.y.tolist()) == (X, [0, 1, 0, 1])
    assert examples.schema.classes == ["cat", "dog"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\n".join(ROWS),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("-", "\N{MINUS SIGN}"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", ").replace("cat", '"cat"').replace("\n", ",\n\n"),
        "Pets of 2024,,\n# by weight\n" + CLEAN,
        "# " + CLEAN,
        "\n".join(f"{n - 1 if n else ''},{row}" for n, row in enumerate(CLEAN.split())),
        "Label,a,b\ncat,1.5,2\ndog,-3,4\ncat,5,6.25\ndog,7,8",
    ],
)
def test_every_spelling_gives_the_clean_result(text, written):
    assert_clean(learned(written(text)))


def test_labels_stay_text(written):
    text = 'kind,a\n"#1; ""big"", <b>",1\nnone,2\nnone,3\n"#1; ""big"", <b>",4'
    examples = learned(written(text), labels=["KIND"])
    assert examples.schema.classes == ['#1; "big", <b>', "none"]
    assert examples.y.tolist() == [0, 1, 1, 0]


def test_columns_may_be_named_by_numbers(written):
    assert_clean(learned(written(CLEAN.replace("a,b", "2023,2024", 1)), labels=["kind"]))
    examples = learned(written("0,1,2,label\n5,6,7,1.0\n8,9,9,2\n5,5,5,1\n"))
    assert (examples.schema.classes, examples.y.tolist()) == ([1, 2], [0, 1, 0])


def test_numbers_that_are_not_whole_are_values(written):
    path = written(CLEAN)
    examples = learned(path, labels=["b"], ignore=["kind"])
    assert (examples.schema.classes, examples.y.tolist()) == (None, [[2], [4], [6.25], [8]])
    two = learned(written("x,u,v\n1,2,3\n4,5,6"), labels=["v", "u"])
    assert two.y.tolist() == [[3, 2], [6, 5]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-3", "", "line 3, column 'a': a value is missing"),
        ("6.25", "#N/A", "line 4, column 'b': a value is missing"),
        ("6.25", "nan", "line 4, column 'b': a value is missing"),
        ("6.25", "1e39", "line 4, column 'b': 1e\\+39 is too large"),
        ("6.25", "6 kg", "line 4, column 'b': '6 kg' is not a number"),
        ("6.25", '"6,250"', "line 4: the comma in '6,250' may mark"),
        ("4,dog", "4,", "line 3, column 'kind': the label is missing"),
        ("8,dog", "8,Cat", "line 5, column 'kind': 'Cat' may be a slip for 'cat'"),
        ("8,dog", "8,3", "line 5, column 'kind': '3' is a number, unlike most"),
        ("4,dog", "4", "line 3: 2 values, and most rows have 3"),
        ("a,b", "a,a", "line 1: two columns are named 'a'"),
        ("a,b", "2023,2024", "line 1, column 3: 'kind' occurs only here"),
        ("a,b,kind", "0,1,2", "line 1: this row may number the columns"),
        ("dog", "cat", "2 to 10000 classes, and column 'kind' has 1"),
        (CLEAN, "kind\ncat\ndog", "has no column but the label"),
        ("\n".join(ROWS), "", "holds no rows"),
    ],
)
def test_a_fault_is_named_with_its_place(old, new, message, written):
    with pytest.raises(InputError, match=message):
        learned(written(CLEAN.replace(old, new)))


def test_whole_numbers_that_seldom_repeat_need_a_task(written):
    path = written("x,price\n" + "\n".join(f"{n},{n * 100}" for n in range(9)))
    with pytest.raises(InputError, match="9 different values in 9 rows; give --task"):
        learned(path)
    assert learned(path, task="regression").y[-1] == 800


def test_archives(tmp_path):
    path, kinds = tmp_path / "data.npz", np.array(["cat", "dog"] * 2)
    np.savez(path, y=kinds, images=np.reshape(X, (4, 1, 2)), about=np.array("pets"))
    assert_clean(learned(path, ignore=["about"]))
    for arrays, message in [
        ({"x": X, "y": kinds[:3], "z": X}, "'y' has 3 rows, and another array has 4"),
        ({"x": X, "kinds": kinds}, "name the labels of .* with --label: 'x', 'kinds'"),
        ({"x": np.multiply(X, 1j), "y": kinds}, "'x' holds complex128"),
        ({"x": [*X[:3], [7, np.nan]], "y": kinds}, "row 4, column 'x': a value is missing"),
        ({"x": X, "y": kinds.astype(object)}, "holds Python objects"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=message):
            learned(path)


def test_sqlite_is_only_read_and_its_names_are_text(tmp_path):
    path, table = tmp_path / "a?b#c %20.db", 'pets"; DROP TABLE other; --'
    with closing(sqlite3.connect(path)) as base, base:
        quoted = '"pets""; DROP TABLE other; --"'
        base.execute(
            f'CREATE TABLE {quoted} (id INTEGER PRIMARY KEY, "a""", "b, c" TEXT, "select")'
        )
        values = [row.split(",") for row in ROWS]
        base.executemany(f"INSERT INTO {quoted} VALUES (NULL, ?, ?, ?)", values)
        base.execute("CREATE TABLE other AS SELECT 1 AS x, 1.5 AS y UNION ALL SELECT NULL, 2")
    before = path.read_bytes()
    assert_clean(examples := learned(path, table, ["select"]))
    assert examples.schema.features == ['a"', "b, c"]
    assert_clean(learned(path, table, ignore=["id"]))
    for name, message in [
        (None, "choose a table of .* with --table"),
        ("other --", "has no table 'other --'"),
        ("other", "row 2, column 'x': a value is missing"),
    ]:
        with pytest.raises(InputError, match=message):
            learned(path, name)
    assert path.read_bytes() == before and [*tmp_path.iterdir()] == [path]


def test_files_of_other_kinds(written):
    for name, message in [("a.db", "not a readable SQLite"), ("a.npz", "not a readable .npz")]:
        with pytest.raises(InputError, match=message):
            learned(written(CLEAN * 9, name))
    with pytest.raises(InputError, match=r"is not a \.csv, \.npz or SQLite"):
        learned(written(CLEAN, "a.xlsx"))


def test_rows_to_predict_match_by_name_or_else_by_order(written):
    def predicted(text, trained=CLEAN):
        schema = learned(written(trained)).schema
        examples = to_predict(written(text), None, (), schema)
        return examples.x.tolist(), examples.y is not None and examples.y.tolist()

    assert predicted("note,b,kind,a\nhi,2,dog,1\nho,4,emu,3") == ([[1, 2], [3, 4]], [1, -1])
    assert predicted("a,b,kind\n1,2,") == ([[1, 2]], False)
    assert predicted("1,2\n3,4") == ([[1, 2], [3, 4]], False)
    assert predicted("1,2,dog", "\n".join(ROWS)) == ([[1, 2]], [1])
    assert predicted("1,2,3,4", "\n".join(ROWS)) == ([[1, 2, 3, 4]], False)
    with pytest.raises(InputError, match="lacks columns that the model reads: 'b'"):
        predicted("a,c\n1,2")


def test_an_archive_of_bytes_or_of_no_inputs(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.ones((4, 2)), y=["é".encode(), b"a"] * 2)
    assert to_learn(path, None, (), (), None).schema.classes == ["a", "é"]
    np.savez(path, x=np.ones((4, 0)), y=[0, 1] * 2)
    with pytest.raises(InputError, match="no column but the label"):
        to_learn(path, None, (), (), None)
