"""Places for the boxes of an acyclic graph, in rows, so that every edge runs downwards.

Each box lies just above its first reader. A value that is read further down has one trunk, with a
place in each row that it passes, and the edges to its readers branch off that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

MAX_PLACES = 40_000
_GAP = 14
_SWEEPS, _SETTLINGS = 3, 8
_GRAVITY = 0.3
"""The pull towards the middle, without which a deep network would drift to one side."""
_LIGHT = 0.05
"""How hard a leaf or a trunk is to move, beside a box that has operands."""


@dataclass(eq=False)
class Place:
    row: int
    width: float
    """A trunk has none."""
    x: float = 0.0
    above: list["Place"] = field(default_factory=list)
    below: list["Place"] = field(default_factory=list)

    @property
    def weight(self) -> float:
        return 1.0 if self.width and self.above else _LIGHT


Trunk = list[Place]
"""A box, and then its value's place in each row before that of its last reader."""


def _rows(operands: Sequence[Sequence[int]]) -> list[int]:
    rows: list[int] = []
    for own in operands:
        rows.append(max((rows[operand] + 1 for operand in own), default=0))
    latest: dict[int, int] = {}
    for box in reversed(range(len(rows))):
        rows[box] = latest.get(box, rows[box])
        for operand in operands[box]:
            latest[operand] = min(latest.get(operand, rows[box]), rows[box] - 1)
    return rows


def _join(upper: Place, lower: Place) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _spread(row: Sequence[Place], wanted: dict[Place, float]) -> None:
    """As near to what is wanted as their order and widths allow: an isotonic regression."""
    offsets, end = [], 0.0
    runs: list[tuple[float, float, int]] = []
    for place in row:
        offsets.append(end + place.width / 2)
        end += place.width + _GAP
        mean, weight, count = wanted[place] - offsets[-1], place.weight, 1
        while runs and runs[-1][0] > mean:
            other, heft, more = runs.pop()
            mean = (mean * weight + other * heft) / (weight + heft)
            weight, count = weight + heft, count + more
        runs.append((mean, weight, count))
    starts = (mean for mean, _, count in runs for _ in range(count))
    for place, start, offset in zip(row, starts, offsets, strict=True):
        place.x = start + offset


def _order(rows: Sequence[list[Place]]) -> None:
    """Each goes to the mean of its neighbours on one side, which undoes most crossings."""
    for turn in range(2 * _SWEEPS + 1):
        for row in rows if turn % 2 else reversed(rows):
            wanted = {}
            for place in row:
                near = place.above if turn % 2 else place.below
                held = [other for other in near if not (place.width or other.width)] or near
                wanted[place] = fmean(other.x for other in held) if held else place.x
                if not turn % 2 and len(near) == 1:
                    wanted[place] += near[0].above.index(place) / 64  # operands keep their order
            row.sort(key=wanted.__getitem__)
            _spread(row, wanted)


def _pulled(place: Place) -> float:
    near = [other for other in (*place.above, *place.below) if other.width]
    pull = sum(other.weight for other in near) + _GRAVITY * place.weight
    return sum(other.x * other.weight for other in near) / pull


def _settle(rows: Sequence[list[Place]], trunks: Sequence[Trunk]) -> None:
    """In that order, chains of boxes come into line. Then each trunk is pulled straight."""
    for row in rows:
        _spread(row, dict.fromkeys(row, 0.0))
    for turn in range(_SETTLINGS):
        for row in reversed(rows) if turn % 2 else rows:
            _spread(row, {place: _pulled(place) for place in row})
    wanted = {box: box.x for box, *_ in trunks}
    for _, *passing in trunks:
        wanted |= dict.fromkeys(passing, max((each.x for each in passing), key=abs, default=0.0))
    for row in rows:
        _spread(row, wanted)


def layered(widths: Sequence[float], operands: Sequence[Sequence[int]]) -> list[Trunk] | None:
    """A trunk for each box, whose operands come before it. None, if that takes too many places."""
    numbers = _rows(operands)
    ends = list(numbers)
    for box, own in enumerate(operands):
        for operand in own:
            ends[operand] = max(ends[operand], numbers[box] - 1)
    if sum(ends) - sum(numbers) + len(ends) > MAX_PLACES:
        return None
    rows: list[list[Place]] = [[] for _ in range(max(numbers) + 1)]
    trunks: list[Trunk] = []
    for width, own, number, end in zip(widths, operands, numbers, ends, strict=True):
        trunk = [Place(number, width), *(Place(row, 0) for row in range(number + 1, end + 1))]
        for operand in own:
            _join(trunks[operand][number - 1 - numbers[operand]], trunk[0])
        for upper, lower in pairwise(trunk):
            _join(upper, lower)
        for place in trunk:
            rows[place.row].append(place)
        trunks.append(trunk)
    _order(rows)
    _settle(rows, trunks)
    left = min(place.x - place.width / 2 for row in rows for place in row)
    for place in (place for row in rows for place in row):
        place.x -= left
    return trunks
