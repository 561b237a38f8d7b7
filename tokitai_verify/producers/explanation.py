"""An explanation as text. What a network repeats in each layer is said once."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tokitai_verify.producers.explaining import Facts

FORMAT = 1
_LINES, _KERNELS, _ALTERNATIVES, _WIDTH = 30, 4, 3, 160
"""The most that the short form shows: of one IR, of kernels, of other tiles, and of a line."""
_TIMES, _BYTES, _COUNTS = ("ns", "us", "ms", "s"), ("B", "kB", "MB", "GB"), ("", "k", "M", "G")
_UNITS = {"time": _TIMES, "precision": _COUNTS, "checks": _COUNTS}
_ROLES = {
    "guard": "a guard, which Python checks between launches",
    "driver": "a driver, which Python runs between launches",
    "constant": "computed in the first call, and kept",
}


def figure(amount: float, units: tuple[str, ...] = _TIMES) -> str:
    power = next((n for n in range(3) if amount < 999.5 * 1000**n), 3)
    return f"{amount / 1000**power:.3g}{' ' * (units is not _COUNTS)}{units[power]}"


def _priced(candidate: Facts) -> str:
    amounts = candidate["cost"].items()
    parts = ", ".join(f"{name} {figure(x, _UNITS.get(name, _BYTES))}" for name, x in amounts if x)
    return f"{candidate['name']}: {figure(candidate['weighted'])}" + f" ({parts})" * bool(parts)


def _cuts(holder: Facts, indent: str) -> Iterator[str]:
    return (indent + cut["text"] for cut in holder["decompositions"])


def _once(rows: Iterable[Facts], lines: Callable[[Facts], Iterable[str]]) -> Iterator[str]:
    """Rows that read alike are shown at the place of the first."""
    spans: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        spans.setdefault(tuple(lines(row)), []).append(row["span"])
    for (head, *rest), (span, *others) in spans.items():
        yield f"{head}  [{span}{f', and {len(others)} more' * bool(others)}]"
        yield from rest


def _choice(choice: Facts) -> Iterator[str]:
    yield f"{choice['question']}: {choice['chosen']}"
    for candidate in choice["candidates"]:
        yield f"  {'*' if candidate['name'] == choice['chosen'] else '-'} {_priced(candidate)}"
        yield from _cuts(candidate, "      ")


@dataclass(frozen=True, repr=False)
class Explanation:
    """It prints as text."""

    _facts: Facts
    _full: bool

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | self._facts, indent=1)

    def _clipped(self, text: str) -> Iterator[str]:
        lines = text.splitlines()
        yield from lines if self._full else lines[:_LINES]
        if len(lines) > _LINES and not self._full:
            yield f"... and {len(lines) - _LINES} more lines in the full form"

    def _short(self, text: str) -> str:
        return text if self._full or len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."

    def _node(self, node: Facts) -> Iterator[str]:
        yield self._short(f"{node['type']} = {node['op']} ({', '.join(node['operands'])})")
        yield from _cuts(node, "  ")
        if role := _ROLES.get(node["role"]):
            yield f"  {role}"
        if node["runs"] is None:
            return
        runs = node["variants"][node["runs"]]
        for variant in sorted(node["variants"], key=lambda variant: variant is not runs):
            on = f" on {variant['device']}" * (variant["device"] != "cpu")
            how = ", by a tuning record" * variant["tuned"]
            when = f", when {variant['when']}" * bool(variant["when"])
            if variant is not runs:
                yield self._short(f"  + {variant['name']}{on}{how}{when or ', otherwise'}")
                continue
            yield f"  * {_priced(variant)}{on}{how}{when}"
            yield from _cuts(variant, "      ")
            for launch in variant["launches"]:
                uses = f", by {', '.join(launch['equations'])}" * bool(launch["equations"])
                yield f"      kernel {launch['kernel']}, {launch['schedule']}{uses}"
                yield from _cuts(launch, "        ")
        family, tiles = runs["name"].split()[0], 0
        for other in node["alternatives"]:
            tiles += (alike := other["name"].split()[0] == family)
            if self._full or not alike or tiles <= _ALTERNATIVES:
                yield f"  - {_priced(other)}"

    def _kernels(self) -> Iterator[str]:
        running = (n["variants"][n["runs"]] for n in self._facts["nodes"] if n["runs"] is not None)
        shown = sorted({launch["kernel"] for each in running for launch in each["launches"]})
        count = len(kernels := self._facts["kernels"])
        shown = [*range(count)] if self._full else shown * (len(shown) <= _KERNELS)
        for number in shown:
            head, *body = map(self._short, self._clipped(kernels[number]["text"]))
            yield from (head.replace("kernel", f"kernel {number},", 1), *body)
        if count > len(shown):
            yield f"... the full form has the stages and loops of all {count} kernels"

    def __repr__(self) -> str:
        facts = self._facts
        machine = ", ".join(filter(None, (facts["target"], facts["isa"])))
        weights = f"{facts['weights']} weights"
        if not facts["weights"]:
            weights = "planned elsewhere, so its tiles, choices and alternatives are not known"
        sizes = ", ".join(f"{name} = {value}" for name, value in facts["sizes"].items())
        sections = {
            "graph": map(self._short, self._clipped(facts["graph"]["before"])),
            "rewrites": _once(
                facts["rewrites"],
                lambda x: [x["rule"] + f", by {', '.join(x['laws'])}" * bool(x["laws"])],
            ),
            "choices": _once(facts["choices"], _choice),
            "declined": _once(facts["declined"], lambda x: [f"{x['rule']}: {x['reason']}"]),
            "graph, rewritten": map(self._short, self._clipped(facts["graph"]["after"])),
            "nodes" + f", at {sizes}" * bool(sizes): _once(facts["nodes"], self._node),
            "products that drivers call": (
                f"{part['domain']}: {'; '.join(part['schedules'])}" for part in facts["parts"]
            ),
            "stages and kernels": self._kernels(),
        }
        blocks = {title: "\n  ".join(lines) for title, lines in sections.items()}
        head = f"{machine}; {facts['numerics']} numerics; {weights}"
        return "\n\n".join([head, *(f"{title}\n  {x}" for title, x in blocks.items() if x)])
