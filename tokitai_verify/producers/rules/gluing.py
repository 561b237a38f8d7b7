"""Rules that make gluings, move them towards the outputs, cut them down, or take them away."""

from collections.abc import Iterator, Sequence

from tokitai_verify.algebra.opens import Atlas, Open
from tokitai_verify.checker.covers import Gluings
from tokitai_verify.graph.covers import Coverwise, Glue, Restrict, RestrictTo
from tokitai_verify.graph.graph import Node
from tokitai_verify.graph.leaves import Constant
from tokitai_verify.producers.choices import Candidate
from tokitai_verify.producers.cost import KERNEL, Cost
from tokitai_verify.producers.match import Match, Rewriter
from tokitai_verify.producers.rules.sections import (
    ancestors,
    boxed,
    bytes_of,
    cost_of,
    operands,
    unfolds,
)

_DROP, _SPLIT = "drop opens", "split by cover"


class Gluer:
    """`gluings` is the checker's own record of which sections agree, kept in step with it."""

    def __init__(self, graph: Rewriter, gluings: Gluings) -> None:
        self.graph, self.draft, self.chooser = graph, graph.draft, graph.chooser
        self.gluings = gluings

    def _is_agreed(self, glue: Node) -> bool:
        """The checker tells its sections apart by name."""
        return len({*glue.args}) == len(glue.args) and self.gluings.is_agreed(glue.name)

    def _commit(self, rule: str, m: Match, op: Glue, args: Sequence[str], agreed: bool) -> None:
        self.graph.commit(rule, m, result := m.new(op, *args), agreed)
        if agreed:
            self.gluings.agree(self.draft[result])

    def coverwise(self, node: Node, op: Coverwise) -> None:
        """Both sides are unfolded down to what they share, or to the restrictions of that."""
        (whole, *parts), m = node.args, self.graph.match(node)
        known, own = ancestors(self.graph, whole), self.draft.live(parts)
        unfolded = known - {each.name for each in own}
        for each in (each for each in own if each.name not in known):
            if not isinstance(each.op, Restrict) or each.args[0] in unfolded:
                unfolded.add(each.name)
        unfolded = {name for name in unfolded if self.draft[name].op.locality != "given"}
        m.unfolded += sorted(unfolded)
        self._commit("cover-wise", m, Glue(op.first, op.atlas), parts, True)

    def _source(self, name: str, op: Glue, part: Open, path: list[str]) -> str | None:
        """The value that this one restricts to an open, if it is written so, through `path`."""
        if part.listed:
            node = self.draft[name]
            table = self.draft[node.args[1]].op if node.op == RestrictTo(op.first) else None
            path.append(name)
            fits = isinstance(table, Constant) and table.digest == part.table.digest
            return node.args[0] if fits else None
        for n, ends in reversed([*enumerate(zip(part.start, part.stop, strict=True))]):
            if ends != (0, op.atlas.shape[n]):
                if self.draft[name].op != Restrict.to(op.first + n, *ends):
                    return None
                path.append(name)
                name = self.draft[name].args[0]
        return name

    def unglue(self, node: Node, op: Glue) -> None:
        """The gluing of a tensor's restrictions is the tensor."""
        m, pairs = self.graph.match(node), zip(node.args, op.atlas.opens, strict=False)
        whole, *others = {self._source(name, op, part, m.unfolded) for name, part in pairs}
        if whole and not others and m.type(whole) == m.type(node.name):
            self.graph.commit("glue restrictions", m, whole, True)

    def drop_opens(self, cut: Node, glue: Node, op: Glue) -> None:
        """A restriction of a gluing is the gluing of those opens that it needs."""
        agreed = self._is_agreed(glue)
        (m := self.graph.match(cut)).element(glue)
        for part, section in zip(op.atlas.opens, glue.args, strict=False) if agreed else ():
            if self._source(cut.name, op, part, []) == glue.name:
                return self.graph.commit(_DROP, m, section, True)
        if op.atlas.is_listed or not isinstance(cut.op, Restrict):
            return self.chooser.decline(glue, _DROP, "only boxes can be cut")
        shape, side = op.atlas.shape, cut.op.axis - op.first
        ends = [cut.op.ends if n == side else (0, length) for n, length in enumerate(shape)]
        window = Open(tuple(start for start, _ in ends), tuple(stop for _, stop in ends))
        pieces = [each.meet(window, shape) for each in op.atlas.opens]
        kept, axes = [*_needed(pieces, shape, agreed)], range(op.first, op.first + len(shape))
        args = [
            boxed(m, glue.args[n], axes, op.atlas.opens[n].places(pieces[n], shape)) for n in kept
        ]
        if len(args) == 1:
            return self.graph.commit(_DROP, m, args[0], agreed)
        opens = tuple(window.places(pieces[n], shape) for n in kept)
        atlas = Atlas(window.shape, opens, op.atlas.only(*kept).names)
        return self._commit(_DROP, m, Glue(op.first, atlas), args, agreed)

    def split(self, node: Node, glue: Node, op: Glue) -> None:
        """`f(glue(sections))` is the gluing of `f` of each."""
        m, types, atlas = self.graph.match(node), operands(self.graph, node), op.atlas
        place, rank = node.args.index(glue.name), len(atlas.shape)
        reaches = [node.op.along(n, types) for n in range(len(m.type(node.name).shape))]
        sources = [reach.axes[place] if reach.kind == "pointwise" else None for reach in reaches]
        own = [*range(op.first, op.first + rank)]
        first = next((n for n in range(len(sources)) if sources[n : n + rank] == own), None)
        if first is None or not unfolds(m, glue):
            reason = "it is not pointwise along the cover"
            return self.chooser.decline(node, _SPLIT, reason, ["locality"])
        if not self._is_agreed(glue):
            reason = "the sections are not known to be identical on their overlaps"
            return self.chooser.decline(node, _SPLIT, reason, ["compatibility"])
        axes = [*zip(*(reach.axes for reach in reaches[first : first + rank]), strict=True)]
        fixed = [arg for arg, at in zip(node.args, axes, strict=True) if {*at} == {None}]
        if not m.used_once(glue) or (atlas.is_listed and len(fixed) < len(node.args) - 1):
            return self.chooser.decline(node, _SPLIT, "the whole is needed all the same")
        if not self._pays(node, glue, atlas, fixed):
            return None

        def on(part: Open, section: str) -> str:
            pairs, local = enumerate(zip(node.args, axes, strict=True)), node.op
            args = [section if n == place else boxed(m, *pair, part) for n, pair in pairs]
            for axis, length in enumerate(part.shape, first):
                local = local.cut(axis, 0, length, types)
            return m.new(local, *args)

        parts = [on(*pair) for pair in zip(atlas.opens, glue.args, strict=False)]
        return self._commit(_SPLIT, m, Glue(first, atlas), [*parts, *glue.args[len(parts) :]], True)

    def _pays(self, node: Node, glue: Node, atlas: Atlas, fixed: list[str]) -> bool:
        """Either way one tensor is copied. Each open reads the `fixed` operands again."""
        old, new, shared = (bytes_of(self.graph, *x) for x in ([glue.name], [node.name], fixed))
        count, again = len(atlas.opens), atlas.starts[-1] / max(atlas.size, 1) - 1
        time = KERNEL * count + cost_of(self.graph, node).time * again
        after = Cost(time, 2 * new + (count - 1) * shared, new, overlap=(old + new) * again)
        ways = Candidate("before", Cost(0, 2 * old, old)), Candidate("after", after, (atlas,))
        return self.chooser.choose(node, "when to glue", *ways) == "after"

    def outwards(self) -> None:
        for node in self.graph.live():
            node = self.draft[node.name]
            if not self.graph.readers[node.name] or node.demands:
                continue
            if isinstance(node.op, Glue):
                self.unglue(node, node.op)
            elif not isinstance(node.op, Restrict | RestrictTo):
                for glue in map(self.draft.__getitem__, node.args):
                    if isinstance(glue.op, Glue):
                        self.split(node, glue, glue.op)
                        break


def _needed(pieces: Sequence[Open], shape: tuple[int, ...], agreed: bool) -> Iterator[int]:
    """Those that lie in no earlier piece, nor in any larger one if their sections agree."""
    for n, piece in enumerate(pieces):
        rivals = (x for k, x in enumerate(pieces) if k < n or (agreed and x.size > piece.size))
        if piece.size and all(piece.meet(x, shape).size < piece.size for x in rivals):
            yield n
