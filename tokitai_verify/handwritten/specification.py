"""A program as one node, and the stages that a kernel for it may follow."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce

from tokitai_verify.algebra.expr import ONE, App, Expr, Fold, Var
from tokitai_verify.algebra.types import MACHINE
from tokitai_verify.checker.proposal import Launch, Proposal
from tokitai_verify.errors import InputError
from tokitai_verify.graph.graph import Model
from tokitai_verify.graph.group import Group, Member
from tokitai_verify.graph.leaves import Constant, Input
from tokitai_verify.kernel.ir import Kernel
from tokitai_verify.producers.formulas import lower
from tokitai_verify.producers.lowering import Lowering
from tokitai_verify.producers.match import Rewriter
from tokitai_verify.source import isa


class Specification:
    def __init__(self, model: Model, numerics: str) -> None:
        self.model, graph = model, model.graph
        if len(graph.outputs) != 1:
            raise InputError(f"a kernel has one output, and this program has {len(graph.outputs)}")
        self._rewriter = rewriter = Rewriter(graph, None)
        for node in rewriter.live():
            domain = graph.types[node.name].domain
            if isinstance(node.op, Constant):
                raise InputError(f"{node.span}: a kernel cannot name this array; make it an input")
            if node.demands or node in graph.binds.values():
                raise InputError(f"{node.span}: a kernel's indices cannot depend on data")
            if domain.name not in MACHINE:
                raise InputError(
                    f"{node.span}: a kernel takes floats, integers and bool_, not {domain}"
                )
        self._fuse()
        self.node = rewriter.draft[graph.outputs[0][1]]
        self.plain = lower(rewriter.draft, self.node, numerics, graph.size_facts, general=False)
        self.stages = self.plain.stages()
        self.inputs = {label: self.plain.inputs.get(n.name) for label, n in graph.inputs.items()}
        """The buffer of each input that the result depends on."""
        self.sizes = {name: self.plain.actual(Var(name)) for name in self.stages.sizes}
        """The stages' sizes, in those of the program."""

    def _fuse(self) -> None:
        rewriter = self._rewriter
        members = [node for node in rewriter.live() if not isinstance(node.op, Input)]
        if all(node.op.locality == "view" for node in members):
            raise InputError("this program computes nothing, so there is no kernel to write")
        if len(members) == 1:
            return
        names = [node.name for node in members]
        args = [node.name for node in rewriter.live() if node.name not in names]
        numbers = {name: n for n, name in enumerate([*args, *names])}
        steps = tuple(Member(node.op, tuple(numbers[x] for x in node.args)) for node in members)
        match = rewriter.match(members[-1])
        match.unfolded = names
        rewriter.commit("fuse all", match, match.new(Group(len(args), steps), *args))

    def proposal(self, lowering: Lowering, kernel: Kernel) -> Proposal:
        lengths: list[Expr] = [*lowering.type.shape]
        lengths += (self.plain.actual(x.extent) for x in self.plain.folds[-1:])
        known = (n for n in lengths if all(name[0] == "$" for name in n.free))
        variant = lowering.variant(kernel, reduce(Expr.__mul__, known, ONE) // 8)
        vectors = isa.PORTABLE if kernel.device else isa.chosen()
        return Proposal(
            vectors.name, tuple(self._rewriter.rewrites), (Launch(self.node.name, (variant,)),)
        )


def splits(plain: Lowering, widths: Iterable[int], depths: Iterable[int]) -> Iterator[Lowering]:
    """Its reductions in so many lanes, or in slabs of so many terms, where the laws allow."""

    def is_maximum(fold: Fold) -> bool:
        return isinstance(fold.step, App) and fold.step.op == "max"

    choices: list[Callable[[Fold], bool]] = [lambda fold: True]
    if len(plain.folds) > 1:
        choices += [is_maximum, lambda fold: not is_maximum(fold)]
    yield from filter(None, map(plain.in_slabs, depths))
    for width in widths if plain.folds else ():
        yield from filter(None, (plain.in_lanes(width, fits) for fits in choices))
        yield from filter(None, [plain.in_strides(width)])
