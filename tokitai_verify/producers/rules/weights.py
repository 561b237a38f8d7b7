"""Rules that move work onto a product's constant weights, where it is done once."""

from tokitai_verify.algebra.expr import ONE, ZERO, Const
from tokitai_verify.algebra.types import bits
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.group import Group, Member
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.moves import Pad, Reshape, Slice, Transpose
from tokitai_verify.graph.pointwise import Add, Mul, Neg, Sub
from tokitai_verify.graph.products import MatMul
from tokitai_verify.producers.choices import Candidate
from tokitai_verify.producers.cost import KERNEL, OPERATION, Cost
from tokitai_verify.producers.match import Match
from tokitai_verify.producers.rules.algebra import dot, pays
from tokitai_verify.producers.schedules.blocking import usual

_PACKING = 0.25
"""Nanoseconds for a weight."""


def _with_columns(m: Match, node: Node, op: type[Add | Sub | Mul]) -> tuple[Node, Node] | None:
    """If it is `x op c`, for a constant that varies along the last axis alone: x and c."""
    if not isinstance(node.op, op) or m.is_constant(node):
        return None
    x, c = m.arg(node, 0), m.arg(node, 1)
    fits = m.is_constant(c) and all(axis == ONE for axis in m.type(c.name).shape[:-1])
    return (x, c) if fits and m.used_once(x) and m.type(x.name) == m.type(node.name) else None


def _is_layer(m: Match, node: Node, offset: bool = True) -> bool:
    """Whether it is a product by constant weights, or that plus a constant."""
    if offset and (found := _with_columns(m, node, Add)):
        node = found[0]
    return type(node.op) is MatMul and m.is_constant(m.arg(node, 1))


def _folds(m: Match) -> bool:
    """Whether to spare each element of the result an operation, and round it otherwise."""
    count = max(m.chooser.typical(*m.type(m.node.name).shape), 1)
    return pays(m, "fold into the weights", Cost(count * OPERATION), Cost(), count)


def negate_offset(m: Match) -> str | None:
    if not (found := _with_columns(m, m.node, Sub)) or not _is_layer(m, found[0]):
        return None
    x, y = m.element().parts
    m.use(x=x, y=y)
    return m.new(Add(), found[0].name, m.new(Neg(), found[1].name))


def _after_offset(m: Match, op: type[Add | Mul]) -> tuple[str, str, str] | None:
    """Uses the rule's equation on `(layer + c) op d`, and returns those three."""
    if not (outer := _with_columns(m, m.node, op)):
        return None
    if not (inner := _with_columns(m, outer[0], Add)) or not _is_layer(m, inner[0], False):
        return None
    if not _folds(m):
        return None
    total, z = m.element(outer[0]).parts
    m.use(x=total.parts[0], y=total.parts[1], z=z)
    return inner[0].name, inner[1].name, outer[1].name


def merge_offsets(m: Match) -> str | None:
    if not (found := _after_offset(m, Add)):
        return None
    return m.new(Add(), found[0], m.new(Add(), *found[1:]))


def scale_offset(m: Match) -> str | None:
    if not (found := _after_offset(m, Mul)):
        return None
    layer, offset, scale = found
    return m.new(Add(), m.new(Mul(), layer, scale), m.new(Mul(), offset, scale))


def scale_weights(m: Match) -> str | None:
    if not (found := _with_columns(m, m.node, Mul)) or not _is_layer(m, found[0], False):
        return None
    if not _folds(m):
        return None
    layer, scale = found[0], found[1].name
    assert isinstance(layer.op, MatMul)
    total, factor = m.element(layer).parts
    length, a, b = dot(total)
    m.use(K=length, a=a, b=b, s=factor)
    if shape := m.type(scale).shape:
        wanted = (shape[-1], ONE) if layer.op.transpose_b else (ONE, shape[-1])
        scale = scale if shape == wanted else m.new(Reshape(wanted), scale)
    return m.new(layer.op, layer.args[0], m.new(Mul(), layer.args[1], scale))


def pack_weights(m: Match) -> str | None:
    """The weights are cut into the panels that the kernel reads, and it reads them in place."""
    op, isa = m.node.op, m.graph.isa
    if type(op) is not MatMul or not isa or m.is_constant(m.node):
        return None
    weights = m.arg(m.node, 1)
    domain, shape = m.type(weights.name).domain, m.type(weights.name).shape
    lengths = [axis.value for axis in shape if isinstance(axis, Const)]
    if not m.is_constant(weights) or len(shape) != 2 or not domain.rounding:
        return None
    depth, columns = lengths[::-1] if op.transpose_b else lengths
    if min(depth, columns) == 1:
        return None
    each_call = Candidate("on each call", Cost(depth * columns * _PACKING))
    once = Candidate("once", Cost(KERNEL, allocation=depth * columns * domain.dtype.itemsize))
    if m.chooser.choose(m.node, "pack weights", each_call, once) != once.name:
        return None
    width = usual(isa, domain.storage).vectors * 8 * isa.vector_bytes // bits(domain.storage)
    tiles = -(-columns // width)
    packed = m.new(Transpose((1, 0)), weights.name) if op.transpose_b else weights.name
    if columns % width:
        zero = m.new(Fill(domain.name, (), 0))
        packed = m.new(Pad(1, ZERO, Const(-columns % width), "constant"), packed, zero)
    packed = m.new(Reshape(tuple(map(Const, (depth, tiles, width)))), packed)
    packed = m.new(Transpose((1, 0, 2)), packed)
    steps = (
        Member(Transpose((1, 0, 2)), (1,)),
        Member(Reshape((Const(depth), Const(tiles * width))), (2,)),
        Member(Slice(1, ZERO, 1, Const(columns)), (3,)),
        Member(MatMul(op.transpose_a), (0, 4)),
    )
    return m.new(Group(2, steps), m.node.args[0], packed)
