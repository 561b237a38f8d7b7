"""Primes, prime powers and factors."""

import math
import random
from itertools import count

from tokitai_verify.errors import InputError

_SMALL = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41)
_CERTAIN_BELOW = 3 * 10**24
"""No composite below this passes the strong test to all of those bases."""
_FURTHER_BASES = 40
_RHO_STEPS = 2**21


def is_prime(n: int) -> bool:
    """Certain below 3e24. Above, a composite passes with a chance under 2^-80."""
    if n < 2 or any(n % p == 0 for p in _SMALL):
        return n in _SMALL
    twos = ((n - 1) & (1 - n)).bit_length() - 1
    draw = random.Random(n)
    further = [draw.randrange(2, n - 1) for _ in range(_FURTHER_BASES * (n >= _CERTAIN_BELOW))]

    def passes(base: int) -> bool:
        powers = [pow(base, (n - 1) >> twos, n)]
        for _ in range(twos - 1):
            powers.append(powers[-1] ** 2 % n)
        return powers[0] == 1 or n - 1 in powers

    return all(map(passes, (*_SMALL, *further)))


def _root(n: int, degree: int) -> int:
    """Rounded down, by Newton's method from above."""
    root = 1 << -(-n.bit_length() // degree)
    while (better := ((degree - 1) * root + n // root ** (degree - 1)) // degree) < root:
        root = better
    return root


def prime_power(n: int) -> tuple[int, int] | None:
    """The prime p and the k with p^k = n, if there are such."""
    if is_prime(n):
        return n, 1
    for degree in filter(is_prime, range(2, n.bit_length())):
        if (root := _root(n, degree)) ** degree == n:
            found = prime_power(root)
            return found and (found[0], found[1] * degree)
    return None


def prime_factors(n: int) -> set[int]:
    if n == 1 or is_prime(n):
        return {n} - {1}
    factor = next((p for p in _SMALL if n % p == 0), None) or _rho(n)
    return prime_factors(factor) | prime_factors(n // factor)


def _rho(n: int) -> int:
    for shift in count(1):
        slow = fast = 2
        for _ in range(_RHO_STEPS):
            slow, fast = (slow**2 + shift) % n, ((fast**2 + shift) ** 2 + shift) % n
            if (factor := math.gcd(slow - fast, n)) > 1:
                break
        else:
            break
        if factor < n:
            return factor
    raise InputError(f"{n} is too hard to factor")
