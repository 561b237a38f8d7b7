"""Fusion by contract: which nodes join a kernel follows from their locality, and from how often
the kernel would compute each of their elements. Nothing here knows softmax or layer norm."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from tokitai_verify.algebra.expr import ONE, App, Const, Expr, walk
from tokitai_verify.algebra.types import bits
from tokitai_verify.errors import InputError
from tokitai_verify.graph.covers import Glue, Restrict
from tokitai_verify.graph.graph import Node, axes
from tokitai_verify.graph.group import Group, Member
from tokitai_verify.graph.leaves import Fill
from tokitai_verify.graph.moves import Broadcast, Reshape, Transpose, Windows
from tokitai_verify.graph.pointwise import Apply, Convert
from tokitai_verify.graph.precision import Truncate
from tokitai_verify.graph.products import SoftmaxProduct
from tokitai_verify.graph.staged import Reindex
from tokitai_verify.producers.match import Rewriter

MAX_FUSED = 24
MAX_HEAD = 256
"""The longest inner axis of a product that is computed inside another."""
_MOST_PATHS = 256
"""From a kernel's result to one of its nodes. Each squaring doubles them, and so its spelling."""
_SHORT = 16
"""The most terms of a reduction that runs inside another."""


@dataclass(frozen=True)
class _Demand:
    """How a kernel comes to need the elements of a value."""

    passes: frozenset[str] = frozenset({""})
    """The reductions that each go through it, and the result itself."""
    aligned: bool = True
    """Whether each element of the result needs the element at its own place, and no other."""
    by_row: bool = True
    """Whether each row of the result needs the row at its own place, and no other."""
    repeated: bool = False
    """Whether a pass needs an element many times."""
    factor: str = ""
    """`left` or `right`, if it is an operand of a product; `window`, if it is read through one."""
    glued: bool = False
    """Whether it is a section of a gluing. Each open has kernels of its own."""

    def __or__(self, other: "_Demand") -> "_Demand":
        return _Demand(
            self.passes | other.passes,
            self.aligned and other.aligned,
            self.by_row and other.by_row,
            self.repeated or other.repeated,
            max(self.factor, other.factor),
            self.glued or other.glued,
        )


class Fusion:
    def __init__(self, graph: Rewriter, on_gpu: bool) -> None:
        self.graph, self.types, self.on_gpu = graph, graph.draft.types, on_gpu
        self.nodes = graph.live()
        self.order = {node.name: n for n, node in enumerate(self.nodes)}
        self.users: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for arg in node.args:
                self.users[arg].append(node)
        products = [node for node in self.nodes if _locality(node) == "contraction"]
        self.exits = {self._exit(node) for node in products if not self._is_inner(node)}
        """Where the epilogue of each product ends. What follows does not take it away."""

    def _exit(self, product: Node) -> str:
        """The last pointwise op through which all use of a product's result passes."""
        shape, last = self.types[product.name].shape, product.name
        unread, pending = {last: self.graph.readers[last]}, self._next(last)
        for _ in range(MAX_FUSED // 2):
            if not pending:
                break
            node = self.nodes[heapq.heappop(pending)]
            if node.op.locality != "pointwise" or self.types[node.name].shape != shape:
                break
            for arg in filter(unread.__contains__, node.args):
                unread[arg] -= 1
            # Readers widen for themselves, so that what is stored is narrow.
            early = (
                self._widens(node) and len(self.users[node.name]) == self.graph.readers[node.name]
            )
            last = last if early or any(unread.values()) else node.name
            unread[node.name] = self.graph.readers[node.name]
            pending = sorted({*pending, *self._next(node.name)})
        match self.users[last]:
            case [Node(name, Transpose(order))] if isinstance(product.op, SoftmaxProduct):
                if self.graph.readers[last] == 1 and order[-1] == len(order) - 1:
                    return name
        return last

    def _next(self, name: str) -> list[int]:
        return sorted({self.order[user.name] for user in self.users[name]})

    def _is_inner(self, product: Node) -> bool:
        """Whether it gives the scores of an attention, which are never stored."""
        if isinstance(product.op, SoftmaxProduct) or len(product.op.members) > 1:
            return False
        depth = self.types[product.args[0]].shape[-2 if vars(product.op)["transpose_a"] else -1]
        match self.users[scores := self._exit(product)]:
            case [Node(_, SoftmaxProduct(), (first, _))] if first == scores:
                short = isinstance(depth, Const) and 0 < depth.value <= MAX_HEAD
                return short and self.graph.readers[scores] == 1
        return False

    def _demands(self, user: Node, on: _Demand) -> Iterator[tuple[str, _Demand]]:
        shape, locality = self.types[user.name].shape, _locality(user)
        loose = replace(on, aligned=False, by_row=False)
        for position, arg in enumerate(user.args):
            own = self.types[arg].shape
            if isinstance(user.op, SoftmaxProduct) and position == 0:
                yield arg, _Demand(frozenset({user.name}), by_row=False)
            elif isinstance(user.op, Glue):
                yield arg, replace(loose, glued=True)
            elif locality == "contraction":
                yield arg, replace(loose, repeated=True, factor="right" if position else "left")
            elif locality == "reduction":
                by_row = on.by_row and self._keeps_rows(user)
                yield arg, replace(loose, passes=frozenset({user.name}), by_row=by_row)
            elif locality == "pointwise" and own == shape:
                yield arg, on
            elif locality == "pointwise" and on.by_row and own == (*shape[:-1], ONE):
                yield arg, replace(on, aligned=False)
            elif isinstance(user.op, Windows) and on.factor:
                yield arg, replace(on, factor="window")
            elif isinstance(user.op, Transpose) and user.name in self.exits:
                yield arg, replace(on, by_row=False)
            else:
                once = isinstance(user.op, Transpose | Reshape) or (locality, position) == (
                    "gather",
                    1,
                )
                yield arg, replace(loose, repeated=on.repeated or not once)

    def _keeps_rows(self, node: Node) -> bool:
        own = vars(node.op)
        return bool(own["keep"] and own["axis"] == len(self.types[node.name].shape) - 1)

    def _widens(self, node: Node) -> bool:
        if not isinstance(node.op, Convert):
            return False
        source, target = self.types[node.args[0]].domain, self.types[node.name].domain
        return source.wide == target and (bits(source.storage) == 16 or not self.on_gpu)

    def _is_free(self, node: Node) -> bool:
        """Whether doing it in each reader costs less than reading its stored result."""
        return isinstance(node.op, Fill | Broadcast | Transpose | Restrict) or self._widens(node)

    def _unfolds(self, view: Node) -> bool:
        """A view is free. It joins only to let in the moves behind it."""
        if not isinstance(view.op, Reshape):
            return False
        behind = self.graph.draft[view.args[0]]
        try:
            read = self.graph.draft.operand(view.name, [view.name]).at(axes(len(view.op.shape)))
        except InputError:
            return False
        if any(map(_is_nonlinear, walk(read))):
            return False
        moves = behind.op.locality == "reindexing" and behind.name not in self.exits
        return moves and self.graph.readers[behind.name] == 1

    def _joins(self, node: Node, demand: _Demand, root: Node, group: list[Node]) -> bool:
        locality, product = _locality(node), root.name in self.exits
        domains = (self.types[name].domain for name in (node.name, root.name))
        modular = any(domain.modulus for domain in domains)
        if isinstance(node.op, Fill):
            return not demand.factor or not self.types[node.name].shape
        if demand.glued and not isinstance(node.op, Restrict):
            return False
        if modular and self.types[node.name].domain != self.types[root.name].domain:
            return False
        # A stage that is read at several places is stored, or each would multiply the work.
        reads = sum(isinstance(user.op, Reindex) for user in self.users[node.name])
        if (reads > 1 and not self._is_free(node)) or isinstance(node.op, Truncate):
            return False
        folded = self.graph.is_constant(node.name) and not self.graph.is_constant(root.name)
        smaller = self._widens(node) or (isinstance(node.op, Broadcast) and not demand.factor)
        if (folded and not smaller) or node.name in self.exits:
            return False
        moves = locality == "reindexing" or self._unfolds(node)
        if demand.factor == "window" and isinstance(node.op, Transpose):
            return node.op.order[-1] == len(node.op.order) - 1
        if demand.factor:
            gathered = demand.factor != "right" and moves and not self.on_gpu
            matrices = {self.types[name].shape[-2:] for name in (node.name, *node.args)}
            batched = isinstance(node.op, Broadcast) and len(matrices) == 1
            free = isinstance(node.op, Transpose) or self._widens(node) or batched
            return not modular and (free or gathered)
        taken = [each for each in group if _locality(each) in ("reduction", "contraction")]
        if locality == "contraction":
            inner = len(taken) == 1 and isinstance(taken[0].op, SoftmaxProduct)
            return product and demand.aligned and (not taken or (inner and self._is_inner(node)))
        if locality == "reduction":
            if product or (taken and (self.on_gpu or modular)):
                return False
            terms = self.types[node.args[0]].shape[vars(node.op)["axis"]]
            short = isinstance(terms, Const) and terms.value <= _SHORT
            inside = "" not in demand.passes and len(demand.passes) == 1 and not demand.repeated
            by_row = demand.by_row and self._keeps_rows(node) and not (self.on_gpu or modular)
            return (demand.aligned and not taken) or by_row or (short and inside)
        if product:
            plain = isinstance(node.op, Transpose) or (locality == "pointwise" and bool(node.args))
            return plain and not (demand.repeated and not self._is_free(node))
        if locality == "pointwise":
            costly = isinstance(node.op, Apply)
            return not (costly and (demand.repeated or len(demand.passes) > 2 + self._once(node)))
        return moves or (locality == "gather" and not demand.repeated)

    def _once(self, node: Node) -> int:
        """What is the same all along a row is computed once for it, however many passes read it."""
        return MAX_FUSED * (self.types[node.name].shape[-1:] == (ONE,))

    def _grown(self, root: Node) -> list[Node]:
        """The root, and the nodes that join it, each before its operands."""
        group, demands = list[Node](), defaultdict[str, list[_Demand]](list)
        inside, pending = defaultdict[str, int](int), list[int]()
        paths = defaultdict[str, int](int, {root.name: 1})

        def take(node: Node, demand: _Demand, wholly: bool) -> None:
            group.append(node)
            for arg, own in self._demands(node, demand):
                if not demands[arg]:
                    heapq.heappush(pending, -self.order[arg])
                demands[arg].append(own)
                inside[arg] += wholly
                paths[arg] += paths[node.name]

        take(root, _Demand(), True)
        while pending and len(group) < MAX_FUSED:
            node = self.nodes[-heapq.heappop(pending)]
            demand = reduce(_Demand.__or__, demands[node.name])
            wholly = inside[node.name] == self.graph.readers[node.name]
            fits = wholly and paths[node.name] <= _MOST_PATHS
            if (fits or self._is_free(node)) and self._joins(node, demand, root, group):
                take(node, demand, wholly)
        return group

    def _note_boundary(self, node: Node) -> None:
        """What a kernel in the place of an opaque op could have taken in, or been taken into."""
        before = (self.graph.draft[arg] for arg in dict.fromkeys(node.args))
        sides = [(each, each) for each in before if self.graph.readers[each.name] == 1]
        sides += [(each, node) for each in self.users[node.name]]
        for other, stored in sides:
            if _locality(other) in ("pointwise", "reindexing", "gather", "reduction"):
                type = self.types[stored.name]
                size = 2 * self.graph.chooser.typical(*type.shape) * type.domain.dtype.itemsize
                reason = f"{node.op} is a boundary, so a {type} is stored and read: {size} bytes"
                self.graph.chooser.decline(node, f"fuse with {other.op} at {other.span}", reason)

    def run(self) -> None:
        """Readers go first, so a node is still as it was written when its turn comes."""
        for node in self.nodes if self.graph.chooser.explains else ():
            if node.op.locality == "opaque":
                self._note_boundary(node)
        for root in reversed(self.nodes):
            fuses = _locality(root) not in ("given", "view", "scan", "sparse", "driven")
            if fuses and self.graph.readers[root.name] and len(group := self._grown(root)) > 1:
                self._fuse(group[::-1])

    def _fuse(self, group: list[Node]) -> None:
        names, root = [node.name for node in group], group[-1]
        args = [*dict.fromkeys(a for node in group for a in node.args if a not in names)]
        numbers = {name: n for n, name in enumerate([*args, *names])}
        steps = (Member(node.op, tuple(numbers[arg] for arg in node.args)) for node in group)
        match = self.graph.match(root)
        match.unfolded = [*names]
        result = match.new(Group(len(args), tuple(steps)), *args)
        kinds = {_locality(node) for node in group[:-1]}
        if "reduction" in kinds and self.types[root.name].shape not in (
            self.types[node.name].shape for node in group if _locality(node) == "reduction"
        ):
            rule = "fuse rows"
        else:
            rule = "fuse epilogue" if kinds & {"reduction", "contraction"} else "fuse producer"
        self.graph.commit(rule, match, result)


def _is_nonlinear(index: Expr) -> bool:
    """Stages know a product of sizes only as one more size, so no bound on `i*W + j` follows."""
    return isinstance(index, App) and index.op == "mul" and all(part.free for part in index.parts)


def _locality(node: Node) -> str:
    """A product whose operand is read from packed weights is a product still."""
    return "driven" if node.op.driver else node.op.members[0].locality
