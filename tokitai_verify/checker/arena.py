"""That launches whose values share one block of memory read what was written for them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence

from tokitai_verify.errors import RefutedError

LINE = 64


def check_arena(
    launches: Iterable[tuple[int, Sequence[int]]],
    lengths: Mapping[int, int],
    offsets: Mapping[int, int],
    size: int,
) -> None:
    """Each launch is the value that it writes and those that it reads, in the order of the run.

    `lengths` has the bytes of each value that lies in the arena. A write spoils every value that
    it overlaps, and nothing may read a spoilt value, not even the launch that spoils it.
    """
    starts: list[int] = []
    stops: list[int] = []
    intact: list[int] = []
    spoilt: set[int] = set()
    for written, read in launches:
        if written in lengths:
            start = offsets.get(written, -1)
            stop = start + lengths[written]
            if start % LINE or not 0 <= start <= stop <= size:
                raise _wrong(f"value {written} is not aligned within the arena's {size} bytes")
            if start < stop:
                met = slice(bisect_right(stops, start), bisect_left(starts, stop))
                spoilt.update(intact[met])
                starts[met], stops[met], intact[met] = (start,), (stop,), (written,)
        if not spoilt.isdisjoint(read):
            lost = min(spoilt.intersection(read))
            raise _wrong(f"value {lost} is overwritten before value {written} is made from it")


def check_overwrites(launches: Sequence[tuple[int, Sequence[int], int | None]]) -> None:
    """Each is the value that it makes, those that it reads, and any whose memory it takes.

    That one it reads there, so it is not listed with the others.
    """
    unmade, lost = {written for written, _, _ in launches}, set[int]()
    for written, read, taken in launches:
        if taken is not None:
            if taken in lost:
                raise _wrong(f"value {taken} is overwritten twice")
            lost.add(taken)
        if early := unmade.intersection(read):
            raise _wrong(f"value {written} is made before value {min(early)}, which it reads")
        if late := lost.intersection(read):
            raise _wrong(f"value {min(late)} is overwritten before value {written} is made from it")
        unmade.discard(written)


def _wrong(fault: str) -> RefutedError:
    return RefutedError(f"the memory plan is wrong: {fault}")
