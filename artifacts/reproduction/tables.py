"""Results as flat rows. A table takes what its steps found, and nothing in place of the rest."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import support_table

Row = dict[str, Any]
Rows = Iterator[Row]


def _race(job: str, size: str, threads: int, peer: str, ms: float, ratio: float) -> Row:
    """The ratio is the median of the peer's time over ours, turn by turn."""
    return {"job": job, "size": size, "threads": threads, "peer": peer, "ms": ms, "ratio": ratio}


def _floats(found: Row) -> Rows:
    for row in found["products"]:
        for size, race in row["shapes"].items():
            job, measured = f"{row['domain']} {row['job']}", (race["tokitai_ms"], race["ratio"])
            yield _race(job, size, row["threads"], "NumPy", *measured)


def _exact(found: Row) -> Rows:
    jobs = {(f"{name} matmul", "1024x1024x1024"): row for name, row in found["products"].items()}
    jobs |= {(f"GF(2^31-1) {k}", "2000"): row for k, row in found.get("elimination", {}).items()}
    for (job, size), row in jobs.items():
        for peer in (name for name in row if not name.startswith(("tokitai", "peak"))):
            yield _race(job, size, 1, peer, row["tokitai x1"]["ms"], row[peer]["ratio"])


def _networks(found: Row) -> Rows:
    models = {name: found[name] for name in found["agreement"] if name in found}
    for peer, jobs in (("ONNX Runtime", models), ("PyTorch", found["layers"])):
        for job, sizes in jobs.items():
            for size, race in ((size, race) for size, race in sizes.items() if "ratio" in race):
                yield _race(job, size, 2, peer, race["tokitai_ms"], race["ratio"])


def _sparse(found: Row) -> Rows:
    for name, row in found["laplacian"].items():
        for threads in (1, 2):
            job, race = f"Laplacian {name.partition(', ')[2]}", row[f"x{threads}"]
            yield _race(
                job, name.split(",")[0], threads, "SciPy", race["tokitai_ms"], race["ratio"]
            )
    for name, row in found["betti"].items():
        for field in ("GF(2)", "GF(3)"):
            measured = row[field]["tokitai_ms"], row[field]["ratio"]
            yield _race(
                f"Betti numbers {field}", name, found["machine"]["cores"], "GUDHI", *measured
            )


def _training(found: Row) -> Rows:
    for name, row in ((name, row) for name, row in found.items() if "ms" in row):
        for kind, ratio in row["ratio"].items():
            yield _race("training step", name, 2, f"PyTorch, {kind}", row["ms"]["tokitai"], ratio)


def _gpu(found: Row) -> Rows:
    for name, row in found["jobs"].items():
        job, ms = f"{name} matmul on {found['device']}", round(1e3 * row["seconds"], 3)
        yield _race(job, str(found["size"]), 1, "PyTorch", ms, round(row["ratio"], 2))


def _sparsity(found: Row) -> Rows:
    for name, row in found["sparsity"].items():
        yield {
            "valuations": name,
            "tile_products_that_vanish": row["tile_products_that_vanish"],
            "sparse_ms": row["sparse"]["ms"],
            "dense_ms": row["dense"]["ms"],
            "ratio": row["dense"]["ratio"],
        }


def _time(kind: str, name: str, seconds: float) -> Row:
    return {"kind": kind, "name": name, "seconds": seconds}


def _rule_times(found: Row) -> Rows:
    for name, row in found["rules"].items():
        yield _time(
            "false rule" if name.startswith("false.") else "true rule", name, row["seconds"]
        )


def _matmul_time(found: Row) -> Rows:
    yield _time("compiling, cold", "f32 matmul", found["compile"]["cold_s"])


def _network_times(found: Row) -> Rows:
    for name in (name for name in found["agreement"] if name in found):
        yield _time("compiling, cold", name, found[name]["cold"]["compile_s"])


def _equivalence_times(found: Row) -> Rows:
    for kind in ("rewrites", "networks"):
        for name, sides in found[kind].items():
            for side, row in sides.items():
                yield _time(f"equiv on {kind}", f"{name} {side}", row["seconds"])


def _gate_times(found: Row) -> Rows:
    for each in found["findings"]:
        if each["seconds"] and any(word.startswith("proved") for word in each["shows"]):
            yield _time(f"gate: {each['check']}", each["name"], each["seconds"])


def _mutation(found: Row) -> Rows:
    for by in ("kind", "kernel"):
        for name, counts in found[f"by_{by}"].items():
            seen = counts.get("refuted, and seen to differ", 0)
            if counts:
                yield {
                    "by": by,
                    "name": name,
                    "mutants": sum(counts.values()),
                    "refuted": counts.get("refuted", 0) + seen,
                    "malformed": counts.get("malformed", 0),
                    "unknown": counts.get("unknown", 0),
                    "admitted_and_agree": counts.get("admitted, agrees", 0),
                    "admitted_and_differ": counts.get("ADMITTED AND DIFFERS", 0),
                    "refuted_and_seen_to_differ": seen,
                }


def _rules(found: Row) -> Rows:
    for name, row in found["rules"].items():
        domains = {word: row["verdicts"].get(word, "") for word in ("proved", "refuted", "unknown")}
        rest = {"covers": row["covers"], "provers": ", ".join(row["provers"])}
        yield {"rule": name} | domains | rest


def _claims(found: Row) -> Rows:
    for claim in found["claims"]:
        for each in claim["supports"] or [{"kind": "", "name": "", "met": False, "detail": "none"}]:
            evidence = {"kind": each["kind"], "evidence": each["name"], "met": each["met"]}
            standing = {"claim": claim["name"], "established": claim["established"]}
            yield standing | evidence | {"cause": "" if each["met"] else each["detail"]}


def _findings(found: Row) -> Rows:
    for each in found["findings"]:
        yield {key: each[key] for key in ("check", "name", "outcome", "cause", "seconds")}


@dataclass(frozen=True)
class Table:
    title: str
    sources: dict[str, Callable[[Row], Any]]
    """For each step that fills it, the rows of that step's result."""
    committed: bool = True

    def rows(self, found: Mapping[str, Row]) -> list[Row]:
        return [
            {"step": step} | row if len(self.sources) > 1 else row
            for step, rows_of in self.sources.items()
            if step in found
            for row in rows_of(found[step])
        ]


_RACES = {"speed": _floats, "exact": _exact, "networks": _networks, "sparse": _sparse}
_TIMES = {"rules": _rule_times, "speed": _matmul_time, "networks": _network_times}
TABLES = {
    "speed": Table("Speed beside peers", _RACES | {"training": _training, "gpu": _gpu}),
    "sparsity": Table("Valuation sparsity", {"exact": _sparsity}),
    "proof-times": Table(
        "Proof times", _TIMES | {"equivalence": _equivalence_times, "gate": _gate_times}
    ),
    "scale": Table("The catalogue on one worker and on two", {"scale": lambda x: x["runs"]}),
    "mutation": Table("Mutation score", {"mutation": _mutation}),
    "rules": Table("Rule catalogue", {"rules": _rules}),
    "tamper": Table("Tamper matrix", {"tamper": lambda found: found["rows"]}),
    "claims": Table("Claim-to-test matrix", {"gate": _claims}),
    "support": Table("Support matrix", {"support": support_table.rows}, committed=False),
    "gate": Table("Gate report", {"gate": _findings}, committed=False),
}


def as_csv(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, [*{key: 0 for row in rows for key in row}], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
