"""Spellings of scalar terms, for the tests of what z3 is told."""

from tokitai_verify.algebra.expr import (
    App,
    Const,
)
from tokitai_verify.algebra.types import (
    TRUTH,
    to_bits,
)


def const(value, type):
    return Const(to_bits(value, type), type)


def compare(op, *args):
    return App(op, args, TRUTH)


def convert(x, *types):
    for type in types:
        x = App("convert", (x,), type)
    return x
