"""A graph that is being rewritten, what a rule sees of it, and the witness that it builds."""

from collections import Counter
from collections.abc import Callable, Sequence

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.equations import Use
from tokitai_verify.algebra.expr import Expr, Function
from tokitai_verify.checker.covers import standing
from tokitai_verify.checker.proposal import Rewrite
from tokitai_verify.graph.graph import Draft, Graph, Node, axes
from tokitai_verify.graph.leaves import Input
from tokitai_verify.graph.op import Op
from tokitai_verify.producers.choices import Chooser
from tokitai_verify.producers.lowering import use_at
from tokitai_verify.source.isa import Isa


class Rewriter:
    def __init__(self, graph: Graph, isa: Isa | None, chooser: Chooser | None = None) -> None:
        """`isa` is given if the kernels are for that alone, and none are for a GPU."""
        self.draft, self.isa = Draft(graph), isa
        self.chooser = chooser or Chooser(sizes=graph.sizes)
        self.outputs = standing(graph)
        self.sizes = {size.var.name: size for size in graph.sizes}
        self.rewrites: list[Rewrite] = []
        self.readers = Counter(self.outputs)
        self.readers.update(arg for node in self.live() for arg in node.args)
        self._constants: set[str] = set()
        for node in graph.nodes:
            self.note(node)

    def live(self) -> list[Node]:
        return self.draft.live(self.outputs)

    def note(self, node: Node) -> None:
        own = (*self.draft.types[node.name].shape, *vars(node.op).values())
        varies = isinstance(node.op, Input) or any(isinstance(x, Expr) and x.free for x in own)
        if not varies and self._constants.issuperset(node.args):
            self._constants.add(node.name)

    def is_constant(self, name: str) -> bool:
        """Whether it is computed once, when the plan is built."""
        return name in self._constants

    def match(self, node: Node, equation: str | None = None) -> "Match":
        return Match(self, node, equation)

    def commit(self, rule: str, match: "Match", result: str, on_cover: bool = False) -> None:
        witness = (tuple(match.nodes), result, tuple(match.unfolded), tuple(match.uses))
        self._enter(Rewrite(rule, match.node.name, *witness, on_cover=on_cover))

    def waive(self, rule: str, check: Node, unfolded: Sequence[str]) -> None:
        self.rewrites.append(Rewrite(rule, check.name, (), "", (*unfolded,), on_cover=True))
        self.outputs.remove(check.name)
        self._release([check.name])

    def replay(self, rewrite: Rewrite) -> None:
        """One that was found elsewhere."""
        for node in rewrite.nodes:
            self.draft.add(node)
            self.note(node)
        self._enter(rewrite)

    def would_fire(self, match: "Match", apply: Callable[["Match"], str | None]) -> bool:
        """Try a rule, and leave no trace of it."""
        match.chooser = Chooser(self.chooser.policy, self.chooser.sizes)
        result = apply(match)
        for node in match.nodes:
            del self.draft.nodes[node.name], self.draft.types[node.name]
            self._constants.discard(node.name)
        return result is not None

    def _enter(self, rewrite: Rewrite) -> None:
        node, result = self.draft[rewrite.target], rewrite.result
        self.rewrites.append(rewrite)
        self.readers.update(arg for new in rewrite.nodes for arg in new.args)
        self.readers[result] += self.readers.pop(node.name)
        self.draft.move(node.name, result)
        self._release([*node.args])

    def _release(self, released: list[str]) -> None:
        while released:
            self.readers[name := released.pop()] -= 1
            released += () if self.readers[name] else self.draft[name].args


class Match:
    def __init__(self, graph: Rewriter, node: Node, equation: str | None) -> None:
        self.graph, self.node, self.nodes, self.unfolded = graph, node, list[Node](), [node.name]
        self.uses: list[Use] = []
        self.chooser = graph.chooser
        self._draft, self._equation = graph.draft, equation

    def arg(self, node: Node, position: int = 0) -> Node:
        return self._draft[node.args[position]]

    def type(self, name: str) -> TensorType:
        return self._draft.types[name]

    def used_once(self, node: Node) -> bool:
        return self.graph.readers[node.name] == 1

    def is_constant(self, node: Node) -> bool:
        return self.graph.is_constant(node.name)

    def element(self, *through: Node) -> Expr:
        """An element of the matched node, spelled out through these nodes as well."""
        self.unfolded = [self.node.name, *(node.name for node in through)]
        return self._spelled()

    def _spelled(self) -> Expr:
        index = axes(len(self.type(self.node.name).shape))
        return self._draft.operand(self.node.name, self.unfolded).at(index)

    def use(self, backwards: bool = False, **values: Expr | Function) -> None:
        """Apply the rule's equation to the whole element, with these for its variables."""
        assert self._equation is not None
        element = self._spelled()
        use = use_at(element, element, self._equation, **values)
        self.uses.append(Use(use.equation, use.context, use.bindings, backwards))

    def new(self, op: Op, *args: str) -> str:
        node = Node(f"r{len(self._draft.nodes)}", op, args, self.node.span)
        while node.name in self._draft.nodes:
            node = Node(f"{node.name}_", op, args, node.span)
        self._draft.add(node)
        self.graph.note(node)
        self.nodes.append(node)
        self.unfolded.append(node.name)
        return node.name
