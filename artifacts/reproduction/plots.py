"""A plot for each table that has a shape to show, as SVG."""

import io
from collections.abc import Callable, Mapping, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from results import processor

from reproduction.tables import TABLES, Row

_BLUE, _ORANGE, _GREY, _PALE = "#0072b2", "#e69f00", "#777777", "#9ecae1"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tokitai",  # so that the same rows give the same file
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
}


def _lines(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.figure.set_size_inches(8.5, 1.7 + 0.23 * len(labels))
    axes.grid(axis="x", color="#e5e5e5")


def _dots(axes: Axes, groups: dict[str, list[float]], colour: Callable[[float], str]) -> None:
    _lines(axes, [*groups])
    for place, values in enumerate(groups.values()):
        axes.scatter(values, [place] * len(values), 22, [*map(colour, values)], alpha=0.65, lw=0)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(axis="y", color="#f2f2f2")


def _speed(axes: Axes, rows: list[Row]) -> None:
    groups: dict[str, list[float]] = {}
    for row in rows:
        groups.setdefault(f"{row['job']}, beside {row['peer']}", []).append(row["ratio"])
    _dots(axes, groups, lambda ratio: _BLUE if ratio >= 1 else _ORANGE)
    axes.axvline(1, color="black", lw=0.8)
    axes.set_xlabel("Times as fast as the peer; a dot for each size and number of threads")


def _sparsity(axes: Axes, rows: list[Row]) -> None:
    _lines(axes, [f"{x['valuations']} ({x['tile_products_that_vanish']:.0%} vanish)" for x in rows])
    ratios = [row["ratio"] for row in rows]
    colours = [_BLUE if ratio >= 1 else _ORANGE for ratio in ratios]
    axes.barh(range(len(rows)), ratios, color=colours)
    for place, ratio in enumerate(ratios):
        beyond = max(ratio, 1), place  # clear of the line at 1
        axes.annotate(f"{ratio:.2f}", beyond, (4, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="black", lw=0.8)
    axes.margins(x=0.1)
    axes.set_xlabel("Times as fast as the dense product, in Zp(5, 20) at 1024³")


def _proof_times(axes: Axes, rows: list[Row]) -> None:
    groups: dict[str, list[float]] = {}
    for row in rows:
        groups.setdefault(row["kind"], []).append(row["seconds"])
    _dots(axes, {f"{kind} ({len(own)})": own for kind, own in groups.items()}, lambda _: _BLUE)
    axes.set_xlabel("Seconds for each, with no proof cached")


def _mutation(axes: Axes, rows: list[Row]) -> None:
    kinds = [row for row in rows if row["by"] == "kind"]
    _lines(axes, [row["name"].replace("_", " ") for row in kinds])
    fates = {
        "refuted": _BLUE,
        "malformed": _PALE,
        "unknown": _GREY,
        "admitted_and_agree": _ORANGE,
        "admitted_and_differ": "black",
    }
    left = [0] * len(kinds)
    for fate, colour in fates.items():
        counts = [row[fate] for row in kinds]
        label = f"{fate.replace('_', ' ')}: {sum(counts):,}"
        axes.barh(range(len(kinds)), counts, left=left, color=colour, label=label)
        left = [a + b for a, b in zip(left, counts, strict=True)]
    axes.set_xlabel("Mutants")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


PLOTS = {"speed": _speed, "sparsity": _sparsity, "proof-times": _proof_times, "mutation": _mutation}


def _drawn(name: str, title: str, rows: list[Row], note: str) -> str:
    """The note says where it was measured, and what is missing."""
    with matplotlib.rc_context(_STYLE):
        figure, text = Figure(layout="constrained"), io.StringIO()
        PLOTS[name](figure.add_subplot(), rows)
        figure.suptitle(title, x=0.01, ha="left", weight="bold")
        figure.supxlabel(note, x=0.01, ha="left", size=8, color=_GREY, wrap=True)
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def plotted(found: Mapping[str, Row]) -> dict[str, str]:
    """Each plot's text, by its file's name."""
    plots = {}
    for name, table in ((name, TABLES[name]) for name in PLOTS):
        own = [found[step] for step in table.sources if step in found]
        machines = {processor(each): 0 for each in own if "cpu" in each.get("machine", {})}
        missing = ", ".join(step for step in table.sources if step not in found)
        note = f"On {' and '.join(machines)}. " * bool(machines)
        if rows := table.rows(found):
            note += f"Not in this plot: {missing}." * bool(missing)
            plots[f"{name}.svg"] = _drawn(name, table.title, rows, note)
    return plots
