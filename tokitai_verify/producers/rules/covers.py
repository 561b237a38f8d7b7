"""Rules on covers. They go by how far each op declares that it reaches `along` an axis."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.expr import Const
from tokitai_verify.algebra.opens import Atlas, Open
from tokitai_verify.checker.covers import Gluings
from tokitai_verify.errors import InputError
from tokitai_verify.graph.covers import Coverwise, Glue, Restrict, RestrictTo
from tokitai_verify.graph.graph import Draft, Node
from tokitai_verify.graph.leaves import Constant
from tokitai_verify.graph.locality import Reach
from tokitai_verify.graph.moves import Slice
from tokitai_verify.producers.choices import Candidate
from tokitai_verify.producers.cost import KERNEL, OPERATION, Cost
from tokitai_verify.producers.match import Match, Rewriter

EARLY, SPLIT = "restrict early", "split by cover"


def ancestors(draft: Draft, names: Iterable[str]) -> set[str]:
    return {node.name for node in draft.live(names)}


def apply_coverwise(graph: Rewriter, gluings: Gluings) -> None:
    """It comes before any sharing, while the whole and each open still have nodes of their own."""
    for node in reversed(graph.live()):
        if isinstance(op := node.op, Coverwise) and graph.readers[node.name]:
            whole, *parts = (node := graph.draft[node.name]).args
            common, match = ancestors(graph.draft, [whole]), graph.match(node)
            own = graph.draft.live(parts)
            unfolded = common - {each.name for each in own}
            for each in (each for each in own if each.name not in common):
                if not isinstance(each.op, Restrict) or each.args[0] in unfolded:
                    unfolded.add(each.name)
            defined = (name for name in unfolded if graph.draft[name].op.locality != "given")
            match.unfolded += sorted(defined)
            glue = match.new(Glue(op.first, op.atlas), *parts)
            graph.commit("cover-wise", match, glue, True)
            gluings.agree(graph.draft[glue])


def _narrowed(m: Match, name: str, axis: int, start: int, stop: int) -> str:
    whole = (start, Const(stop)) == (0, m.type(name).shape[axis])
    return name if whole else m.new(Restrict.to(axis, start, stop), name)


def _boxed(m: Match, name: str, axes: Iterable[int | None], part: Open) -> str:
    for axis, start, stop in zip(axes, part.start, part.stop, strict=True):
        name = name if axis is None else _narrowed(m, name, axis, start, stop)
    return name


class Covers:
    def __init__(self, graph: Rewriter, gluings: Gluings) -> None:
        self.graph, self.draft, self.chooser = graph, graph.draft, graph.chooser
        self.gluings = gluings

    def run(self) -> None:
        """Restrictions move towards the inputs and gluings towards the outputs, so this ends."""
        before = -1
        while before < len(self.graph.rewrites):
            before = len(self.graph.rewrites)
            self._inwards()
            for node in self.graph.live() if before == len(self.graph.rewrites) else ():
                if self.graph.readers[node.name]:
                    _ = self._unglue(node := self.draft[node.name]) or self._split(node)

    def _inwards(self) -> None:
        """Readers go first, so all the restrictions of a value are known when its turn comes."""
        cuts: dict[str, list[str]] = defaultdict(list)
        for node in reversed(self.graph.live()):
            done, node = len(self.graph.rewrites), self.draft[node.name]
            if readers := [
                self.draft[name] for name in cuts[node.name] if self.graph.readers[name]
            ]:
                self._through(node, readers)
            made = (new for rewrite in self.graph.rewrites[done:] for new in rewrite.nodes)
            for each in (node, *made):
                if isinstance(each.op, Restrict | RestrictTo):
                    cuts[each.args[0]].append(each.name)

    def _through(self, node: Node, readers: list[Node]) -> None:
        alone = len(readers) == self.graph.readers[node.name]
        if isinstance(inner := node.op, Restrict):
            for cut in readers:
                if isinstance(cut.op, Restrict) and cut.op.axis == inner.axis:
                    (m := self.graph.match(cut)).element(node)
                    start, stop = (end + inner.ends[0] for end in cut.op.ends)
                    result = _narrowed(m, node.args[0], inner.axis, start, stop)
                    self.graph.commit("restrict once", m, result)
        elif alone and node.op.locality != "given" and not self.graph.is_constant(node.name):
            reaches = [node.op.along(vars(cut.op)["axis"], self._types(node)) for cut in readers]
            if isinstance(node.op, Glue) and all(reach.kind == "cover" for reach in reaches):
                for cut in readers:
                    self._drop_opens(cut, node)
            elif not all(reach.is_local for reach in reaches):
                self.chooser.decline(node, EARLY, "it is not local along that axis", ["locality"])
            else:
                self._restrict_early(node, readers, reaches)

    def _types(self, node: Node) -> list[TensorType]:
        return [self.draft.types[arg] for arg in node.args]

    def _bytes(self, *names: str) -> int:
        types = map(self.draft.types.__getitem__, names)
        return sum(self.chooser.typical(*x.shape) * x.domain.dtype.itemsize for x in types)

    def _cost(self, node: Node) -> Cost:
        """Of all its elements. A product has as many terms as an operand has for a row."""
        shape, terms = self.draft.types[node.name].shape, 1
        if node.op.locality == "contraction":
            rows = node.op.along(len(shape) - 2, types := self._types(node)).axes[0]
            terms = self.chooser.typical(
                types[0].shape[-1 if rows == len(types[0].shape) - 2 else -2]
            )
        time = OPERATION * terms * self.chooser.typical(*shape)
        return Cost(time, self._bytes(node.name, *node.args), self._bytes(node.name))

    def _restrict_early(self, node: Node, cuts: list[Node], reaches: list[Reach]) -> None:
        """Just what the restrictions need is computed: for each, or once for their hull."""
        whole = self._bytes(node.name)
        if not all(self._bytes(cut.name) for cut in cuts):
            return

        def cost(share: float, count: int) -> Cost:
            copied = self._bytes(*node.args) * share * (node.op.locality == "contraction")
            return self._cost(node) * share + Cost(KERNEL * count, copied)

        apart = self._bytes(*(cut.name for cut in cuts)) / whole
        ways = [Candidate("all of it", cost(1, 0)), Candidate("each open", cost(apart, len(cuts)))]
        ops = [cut.op for cut in cuts if isinstance(cut.op, Restrict)]
        length = self.draft.types[node.name].shape[axis := vars(cuts[0].op)["axis"]]
        if 1 < len(cuts) == sum(op.axis == axis for op in ops):
            hull = min(op.ends[0] for op in ops), max(op.ends[1] for op in ops)
            ways.append(
                Candidate("their hull", cost((hull[1] - hull[0]) / self.chooser.typical(length), 1))
            )
        way = self.chooser.choose(node, "how much to compute", *ways)
        if way == "their hull":
            cuts = [self._from_hull(node, cuts, Restrict.to(axis, *hull))]
        for cut, reach in zip(cuts, reaches, strict=False) if way != "all of it" else ():
            self._push(cut, node, reach)

    def _from_hull(self, node: Node, cuts: list[Node], hull: Restrict) -> Node:
        """What is left of each restriction is a plain slice, which no rule here moves again."""
        copies = []
        for cut in cuts:
            op = cut.op
            assert isinstance(op, Restrict)
            copies.append(new := (m := self.graph.match(cut)).new(hull, node.name))
            rest = Slice(op.axis, Const(op.ends[0] - hull.ends[0]), 1, op.length)
            self.graph.commit("restrict to the hull", m, new if op == hull else m.new(rest, new))
        for name in copies[1:]:
            self.graph.commit("share", self.graph.match(self.draft[name]), copies[0])
        return self.draft[copies[0]]

    def _push(self, cut: Node, node: Node, reach: Reach) -> None:
        axis, m, types = vars(cut.op)["axis"], self.graph.match(cut), self._types(node)
        listed = not isinstance(cut.op, Restrict)
        start, stop = cut.op.ends if isinstance(cut.op, Restrict) else (0, self._length(cut, axis))
        low, high = reach.widened(start, stop)
        pairs = [*zip(node.args, reach.axes, strict=True)]
        lengths = {self.draft.types[arg].shape[own] for arg, own in pairs if own is not None}
        if any(length.free for length in lengths) or (listed and reach.kind != "pointwise"):
            return self.chooser.decline(node, EARLY, "its neighbourhoods are not fixed intervals")
        low, high = max(low, 0), min([high, *map(self.chooser.typical, lengths)])
        if low >= high or not _is_defined(m, node):
            return None

        def part(arg: str, own: int | None) -> str:
            if own is None:
                return arg
            if listed:
                return m.new(RestrictTo(own), arg, cut.args[1])
            return _narrowed(m, arg, own, low, high)

        parts = {pair: part(*pair) for pair in dict.fromkeys(pairs)}
        sections, args = {new.name for new in m.nodes}, [parts[pair] for pair in pairs]
        shifts = reach.kind == "neighbourhood" and m.type(args[0]) == m.type(cut.name)
        result = args[0] if shifts else m.new(node.op.cut(axis, start, stop, types), *args)
        if on_cover := not (listed or isinstance(node.op, Glue)):
            m.unfolded = [name for name in m.unfolded if name not in sections]
        return self.graph.commit(EARLY, m, result, on_cover)

    def _length(self, node: Node, axis: int) -> int:
        return self.chooser.typical(self.draft.types[node.name].shape[axis])

    def _is_agreed(self, glue: Node) -> bool:
        """The checker tells its sections apart by name."""
        return len({*glue.args}) == len(glue.args) and self.gluings.is_agreed(glue.name)

    def _drop_opens(self, cut: Node, glue: Node) -> None:
        """A restriction of a gluing is the gluing of those opens that it needs."""
        op = glue.op
        assert isinstance(op, Glue)
        m, agreed, rule = self.graph.match(cut), self._is_agreed(glue), "drop opens"
        m.element(glue)
        for part, section in zip(op.atlas.opens, glue.args, strict=False):
            if agreed and self._restricted(cut.name, op, part) == glue.name:
                return self.graph.commit(rule, m, section, True)
        if op.atlas.is_listed or not isinstance(cut.op, Restrict) or not self._bytes(cut.name):
            return self.chooser.decline(glue, rule, "only boxes can be cut")
        shape, side = op.atlas.shape, cut.op.axis - op.first
        ends = [cut.op.ends if n == side else (0, length) for n, length in enumerate(shape)]
        window = Open(*map(tuple, zip(*ends, strict=True)))
        pieces = [each.meet(window, shape) for each in op.atlas.opens]
        kept = [*_needed(pieces, shape, agreed)]
        axes = range(op.first, op.first + len(shape))
        places = (op.atlas.opens[n].places(pieces[n], shape) for n in kept)
        args = [_boxed(m, glue.args[n], axes, own) for n, own in zip(kept, places, strict=True)]
        if len(args) == 1:
            return self.graph.commit(rule, m, args[0], agreed)
        opens = tuple(window.places(pieces[n], shape) for n in kept)
        atlas = Atlas(window.shape, opens, op.atlas.only(*kept).names)
        return self._glued(rule, m, Glue(op.first, atlas), args, agreed)

    def _glued(self, rule: str, m: Match, op: Glue, args: list[str], agreed: bool) -> None:
        self.graph.commit(rule, m, result := m.new(op, *args), agreed)
        if agreed:
            self.gluings.agree(self.draft[result])

    def _restricted(
        self, name: str, op: Glue, part: Open, path: list[str] | None = None
    ) -> str | None:
        """The value that this one restricts to an open, if it is written so."""
        path = [] if path is None else path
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

    def _unglue(self, node: Node) -> bool:
        """The gluing of a tensor's restrictions is the tensor."""
        if not isinstance(op := node.op, Glue):
            return False
        m, pairs = self.graph.match(node), zip(node.args, op.atlas.opens, strict=False)
        whole, *others = {self._restricted(name, op, part, m.unfolded) for name, part in pairs}
        if found := bool(whole and not others and m.type(whole) == m.type(node.name)):
            self.graph.commit("glue restrictions", m, str(whole), True)
        return found

    def _split(self, node: Node) -> None:
        """`f(glue(sections))` is the gluing of `f` of each."""
        glue = next((x for x in map(self.draft.__getitem__, node.args) if type(x.op) is Glue), None)
        if not glue or node.op.is_check or isinstance(node.op, Restrict | RestrictTo | Glue):
            return None
        op = glue.op
        assert isinstance(op, Glue)
        types, place, atlas = self._types(node), node.args.index(glue.name), op.atlas
        reaches = [node.op.along(n, types) for n in range(len(self.draft.types[node.name].shape))]
        sources = [reach.axes[place] if reach.kind == "pointwise" else None for reach in reaches]
        own = [*range(op.first, op.first + len(atlas.shape))]
        first = next((n for n in range(len(sources)) if sources[n : n + len(own)] == own), None)
        if first is None or not _is_defined(m := self.graph.match(node)):
            return self.chooser.decline(
                node, SPLIT, "it is not pointwise on the space", ["locality"]
            )
        if not self._is_agreed(glue):
            reason = "the sections are not known to be identical on their overlaps"
            return self.chooser.decline(node, SPLIT, reason, ["compatibility"])
        axes = [*zip(*(reach.axes for reach in reaches[first : first + len(own)]), strict=True)]
        others = [
            (x, at) for n, (x, at) in enumerate(zip(node.args, axes, strict=True)) if n != place
        ]
        fixed = [x for x, at in others if {*at} == {None}]
        if not m.used_once(glue) or (atlas.is_listed and len(fixed) < len(others)):
            return self.chooser.decline(node, SPLIT, "the whole is needed all the same")
        count, again = len(atlas.opens), atlas.starts[-1] / max(atlas.size, 1) - 1
        before = Cost(traffic=2 * self._bytes(glue.name), allocation=self._bytes(glue.name))
        after = Cost(KERNEL * count, 2 * self._bytes(node.name) + (count - 1) * self._bytes(*fixed))
        after += Cost(
            self._cost(node).time * again, overlap=self._bytes(glue.name, node.name) * again
        )
        ways = Candidate("before", before), Candidate("after", after, (atlas,))
        if self.chooser.choose(node, "when to glue", *ways) == "before":
            return None
        m.element(glue)

        def on(part: Open, section: str) -> str:
            args = [
                section
                if n == place
                else x
                if x in fixed and {*at} == {None}
                else _boxed(m, x, at, part)
                for n, (x, at) in enumerate(zip(node.args, axes, strict=True))
            ]
            local = node.op
            for axis, length in enumerate(part.shape, first):
                local = local.cut(axis, 0, length, types)
            return m.new(local, *args)

        parts = [on(*pair) for pair in zip(atlas.opens, glue.args, strict=False)]
        return self._glued(SPLIT, m, Glue(first, atlas), [*parts, *glue.args[count:]], True)


def _is_defined(m: Match, *through: Node) -> bool:
    try:
        m.element(*through)
    except InputError:
        return False
    return True


def _needed(pieces: Sequence[Open], shape: tuple[int, ...], agreed: bool) -> Iterator[int]:
    """Those that lie in no earlier piece, nor in any larger one if their sections agree."""
    for n, piece in enumerate(pieces):
        rivals = (x for k, x in enumerate(pieces) if k < n or (agreed and x.size > piece.size))
        if piece.size and all(piece.meet(x, shape).size < piece.size for x in rivals):
            yield n
