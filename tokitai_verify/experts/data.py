"""From a file's columns to examples: which columns are labels, and what their cells mean."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from tokitai_verify.errors import InputError
from tokitai_verify.experts.sources import Known, Source, is_number, listed, read_source
from tokitai_verify.frontend.table import MISSING, decimal_commas

TASKS = ("classification", "regression")
MAX_CLASSES = 10_000
_USUAL_LABELS = ("label", "labels", "target", "class")
_FEW_CLASSES = 100
LARGEST = float(np.finfo(np.float32).max)

Label = int | str


@dataclass(frozen=True)
class Schema:
    """What a model reads from a file, and what it predicts."""

    features: Sequence[str]
    named: bool
    labels: Sequence[str]
    classes: Sequence[Label] | None
    """None for regression."""


@dataclass(frozen=True)
class Examples:
    schema: Schema
    x: np.ndarray
    y: np.ndarray | None
    """Each row's values, or the number of its class, which is -1 if the schema lacks it."""


def _text(cell: Any) -> str:
    return "" if cell is None else normalize("NFC", str(cell).strip())


def _is_missing(text: str) -> bool:
    return text.lower() in ("", "?", "nan") or bool(MISSING.fullmatch(text))


def _parsed(source: Source, names: Sequence[str], advice: str) -> np.ndarray:
    """The slow way, for columns of text that may have decimal commas, or a cell to report."""
    cells = [[*map(_text, row)] for row in zip(*(source.columns[n] for n in names), strict=True)]
    for row, texts in enumerate(cells):
        for name, text in zip(names, texts, strict=True):
            if _is_missing(text):
                raise InputError(f"{source.place(row, name)}: a value is missing")
            if not is_number(text):
                raise InputError(
                    f"{source.place(row, name)}: {text[:60]!r} is not a number{advice}"
                )
    lines = source.lines or range(1, len(cells) + 1)
    rows = decimal_commas(source.path, [*zip(lines, cells, strict=True)])
    return np.array([row for _, row in rows], np.float64)


def _numbers(source: Source, names: Sequence[str], advice: str = "") -> np.ndarray:
    """These columns side by side, in `f32`."""
    arrays = [source.columns[name] for name in names]
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in "biuf" + "OU" * (array.ndim == 1):
            raise InputError(f"{source.path}: {name!r} holds {array.dtype}, not numbers{advice}")
    try:
        values = np.hstack([a.astype(np.float64).reshape(len(a), -1) for a in arrays])
    except ValueError:
        if any(array.ndim > 1 for array in arrays):
            raise InputError(f"{source.path} holds text beside its matrices{advice}") from None
        values = _parsed(source, names, advice)
    if len(bad := np.argwhere(~(abs(values) <= LARGEST))):
        row, column = bad[0]
        name = [n for n in names for _ in range(source.columns[n][:1].size)][column]
        value = values[row, column]
        fault = "a value is missing" if np.isnan(value) else f"{value} is too large for f32"
        raise InputError(f"{source.place(row, name)}: {fault}")
    return values.astype(np.float32)


def _label_texts(source: Source, name: str) -> list[str]:
    """Among words, "none" may well name a class."""
    column = source.columns[name]
    if column.size != len(column):
        raise InputError(f"{source.path}: {name!r} has several values for each row, and no class")
    if column.dtype.kind == "S":
        column = np.char.decode(column, "utf-8", "backslashreplace")
    texts = [*map(_text, column.ravel())]
    words = any(not (is_number(text) or _is_missing(text)) for text in {*texts})
    for row, text in enumerate(texts):
        if _is_missing(text) and not (words and text.lower() == "none"):
            raise InputError(f"{source.place(row, name)}: the label is missing")
    return texts


def _class(text: str) -> Label:
    """1, 1.0 and 1,0 are one class."""
    if is_number(text) and (value := float(text.replace(",", "."))).is_integer():
        return int(value) if abs(value) < 2**53 else text
    return text


def _check_slips(source: Source, name: str, texts: list[str]) -> None:
    """A label that is unlike the others, or too like another, is more often a slip than a class."""
    counts, spellings = Counter(texts), dict[str, str]()
    numeric = sum(count for text, count in counts.items() if is_number(text)) * 2 > len(texts)
    for text, _ in counts.most_common():
        usual = spellings.setdefault(normalize("NFKC", text).casefold().rstrip("."), text)
        if is_number(text) != numeric:
            fault = f"is {'not ' * numeric}a number, unlike most labels"
        elif usual != text and not numeric:
            fault = f"may be a slip for {usual[:60]!r}"
        else:
            continue
        raise InputError(
            f"{source.place(texts.index(text), name)}: {text[:60]!r} {fault}; mend it, or give "
            "--task classification"
        )


def _classes(source: Source, names: Sequence[str], task: str | None) -> list[Label] | None:
    """With no `task`, words and small whole numbers are classes, and other numbers are values."""
    column = source.columns[name := names[0]]
    if task == "regression" or (not task and (len(names) > 1 or column.size > len(column))):
        return None
    if len(names) > 1:
        raise InputError(f"classification takes one label, not {listed(names)}")
    texts = _label_texts(source, name)
    classes = sorted({*map(_class, {*texts})}, key=lambda each: (isinstance(each, str), each))
    if not task:
        _check_slips(source, name, texts)
        if is_number(texts[0]) and isinstance(classes[-1], str):
            return None
        if len(classes) > min(_FEW_CLASSES, max(len(texts) // 2, 2)):
            raise InputError(
                f"{source.path}: column {name!r} has {len(classes)} different values in "
                f"{len(texts)} rows; give --task, or name another column with --label"
            )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{source.path}: there must be 2 to {MAX_CLASSES} classes, and column {name!r} has "
            f"{len(classes)}; --label names another column"
        )
    return classes


def _examples(
    source: Source, schema: Schema, features: Sequence[str], labels: Sequence[str]
) -> Examples:
    if not any(source.columns[name].size for name in features):
        raise InputError(f"{source.path} has no column but the label, {listed(labels)}")
    x = _numbers(source, features, "; --ignore leaves a column out, and --label predicts it")
    if not labels or schema.classes is None:
        return Examples(schema, x, _numbers(source, labels) if labels else None)
    numbers = {each: n for n, each in enumerate(schema.classes)}
    found = [numbers.get(_class(text), -1) for text in _label_texts(source, labels[0])]
    return Examples(schema, x, np.array(found, np.int64))


def _opened(path: Path, table: str | None, ignore: Sequence[str], known: Known) -> Source:
    source = read_source(path, table, known)
    for name in {*map(source.find, ignore), *source.index}:
        del source.columns[name]
    counts = {name: len(x) if x.ndim else 0 for name, x in source.columns.items()}
    if not any(x.ndim and x.size for x in source.columns.values()):
        raise InputError(f"{path} holds no rows")
    ((rows, _),) = Counter(filter(None, counts.values())).most_common(1)
    if odd := [name for name, count in counts.items() if count != rows]:
        raise InputError(
            f"{path}: {odd[0]!r} has {counts[odd[0]]} rows, and another array has {rows}; "
            "--ignore leaves an array out"
        )
    return source


def _usual_label(source: Source) -> str:
    folded = {name.casefold(): name for name in source.columns}
    archive = source.path.suffix.lower() == ".npz"
    if found := [folded[name] for name in (*_USUAL_LABELS, *"y" * archive) if name in folded]:
        return found[0]
    if archive:
        raise InputError(f"name the labels of {source.path} with --label: {listed(source.columns)}")
    return [*source.columns][-1]


def to_learn(
    path: Path, table: str | None, labels: Sequence[str], ignore: Sequence[str], task: str | None
) -> Examples:
    if task not in (None, *TASKS):
        raise InputError(f"the task is {' or '.join(TASKS)}, not {task!r}")
    source = _opened(path, table, ignore, Known(labels))
    labels = [*dict.fromkeys(map(source.find, labels))] or [_usual_label(source)]
    features = [name for name in source.columns if name not in labels]
    schema = Schema(features, source.named, labels, _classes(source, labels, task))
    return _examples(source, schema, features, labels)


def to_predict(path: Path, table: str | None, ignore: Sequence[str], schema: Schema) -> Examples:
    """Columns match by name, or by order if either side has no names. Labels may be absent."""
    source = _opened(path, table, ignore, Known(schema.labels, schema.classes or ()))
    names, by_name = source.columns.keys(), source.named and schema.named
    labels = schema.labels if names >= {*schema.labels} else []
    if by_name and (lacking := [name for name in schema.features if name not in names]):
        raise InputError(f"{path} lacks columns that the model reads: {listed(lacking)}")
    if by_name and all(_is_missing(_text(x)) for name in labels for x in source.columns[name]):
        labels = []
    if by_name or names == {*schema.features, *labels}:
        return _examples(source, schema, schema.features, labels)
    # Without a heading, a column has the label's number only in a file of the same columns.
    labels = [] if source.lines and not source.named else labels
    return _examples(source, schema, [name for name in names if name not in labels], labels)
