"""A finite site on a poset, as the space that has the same sheaves.

Each object has a least covering sieve. The objects that lie in their own are the space's points,
and an object stands for the open of the points below it. Sets of objects are held as bits.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from operator import or_
from typing import Any

from tokitai_verify.errors import InputError

MAX_OBJECTS = 1024

Coverings = Mapping[Any, Iterable[Iterable[Hashable]]]


def members(bits: int) -> Iterator[int]:
    return (n for n, digit in enumerate(reversed(f"{bits:b}")) if digit == "1")


class Site:
    """A family covers an object if a listed one refines it. Each object covers itself."""

    def __init__(self, order: Iterable[tuple[Hashable, Hashable]], coverings: Coverings) -> None:
        try:
            families = {top: [[*family] for family in own] for top, own in coverings.items()}
            under: dict[Hashable, list[Hashable]] = {top: [] for top in families}
            for small, large in order:
                under.setdefault(large, []).extend([small] * (small != large))
            self.objects = [*TopologicalSorter(under).static_order()]
            numbers = {each: n for n, each in enumerate(self.objects)}
            strange = {x for own in families.values() for f in own for x in f} - numbers.keys()
        except CycleError as error:
            raise InputError(f"the order has the cycle {error.args[1]}") from None
        except (TypeError, ValueError, AttributeError):
            raise InputError(
                "a site is pairs (smaller, larger), and for some objects a list of families"
            ) from None
        if strange:
            raise InputError(f"{strange.pop()!r} is in a covering family, and not in the order")
        if len(numbers) > MAX_OBJECTS:
            raise InputError(f"a site has at most {MAX_OBJECTS} objects, not {len(numbers)}")
        self.below: list[int] = []
        for n, each in enumerate(self.objects):
            self.below.append(1 << n | self._sieve(map(numbers.__getitem__, under.get(each, ()))))
        self.sieves = [
            [
                (family, self._sieve(map(numbers.__getitem__, family)))
                for family in ([top], *families.get(top, ()))
            ]
            for top in self.objects
        ]
        self._check_stable()
        self.least = [min((s for _, s in own), key=int.bit_count) for own in self.sieves]
        self._check_transitive()

    def _sieve(self, family: Iterable[int]) -> int:
        return reduce(or_, (self.below[n] for n in family), 0)

    def _check_stable(self) -> None:
        for n, (top, own) in enumerate(zip(self.objects, self.sieves, strict=True)):
            for family, sieve in own[1:]:
                if sieve & ~self.below[n]:
                    raise InputError(f"{family} cannot cover {top!r}: not all of it lies below")
                for part in members(self.below[n] & ~sieve):
                    if all(other & ~sieve for _, other in self.sieves[part]):
                        raise InputError(
                            f"the coverings are not stable: {family} covers {top!r}, and what it "
                            f"leaves of {self.objects[part]!r} does not cover that"
                        )

    def _check_transitive(self) -> None:
        """It suffices to cover each member of a family as finely as it can be."""
        for top, own, least in zip(self.objects, self.sieves, self.least, strict=True):
            for family, sieve in own:
                if least & ~reduce(or_, (self.least[n] for n in members(sieve)), 0):
                    raise InputError(
                        f"the coverings are not transitive: {family} covers {top!r}, and the "
                        "coverings of its members do not make one together"
                    )

    @property
    def points(self) -> list[int]:
        return [n for n, least in enumerate(self.least) if least >> n & 1]
