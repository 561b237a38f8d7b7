"""Which checks of overlaps need not run, since the program or an earlier check settles them."""

from contextlib import closing

from tokitai_verify.checker.covers import Gluings
from tokitai_verify.checker.obligation import Query
from tokitai_verify.errors import InputError, UnprovedError
from tokitai_verify.graph.covers import Compatible
from tokitai_verify.graph.graph import Node
from tokitai_verify.producers.choices import Candidate
from tokitai_verify.producers.cost import Cost
from tokitai_verify.producers.match import Rewriter
from tokitai_verify.producers.rules.sections import ancestors
from tokitai_verify.provers.discharge import Oracle

RULE = "reuse overlap check"
_MOST_NODES, _SECONDS = 96, 20.0


def _between(graph: Rewriter, check: Node, earlier: list[Node]) -> list[str]:
    """The nodes from its operands back to what both come from, or to sections that were checked."""
    left, right = (ancestors(graph, arg) for arg in check.args)
    known = left & right
    for pair in (graph.draft[each.name].args for each in earlier if not vars(each.op)["tolerance"]):
        if any(a in left and b in right for a, b in (pair, pair[::-1])):
            known.update(pair)
    found, pending = dict[str, None](), [*check.args]
    while pending:
        node = graph.draft[pending.pop()]
        if not (node.name in known or node.name in found or node.op.locality == "given"):
            found[node.name] = None
            pending += node.args
    return [*found]


def reuse_checks(graph: Rewriter, gluings: Gluings) -> None:
    """It asks z3 just what the checker will, so a check that it cannot settle is simply kept."""

    def follows(check: Node, unfolded: list[str]) -> bool:
        try:
            proof = gluings.waiver(check.name, unfolded)
        except (InputError, UnprovedError):  # an op on the way has no definition, or too long a one
            return False
        queries = (each.statement for each in proof.conditions if isinstance(each.statement, Query))
        return all(oracle.ask(query, model=False).verdict == "proved" for query in queries)

    with closing(oracle := Oracle(_SECONDS)):
        for n, check in enumerate(graph.draft[each.name] for each in gluings.checks):
            op = check.op
            assert isinstance(op, Compatible)
            unfolded = _between(graph, check, [*gluings.checks[:n]])
            if len(unfolded) > _MOST_NODES or not follows(check, unfolded):
                reason = "nothing shows that the sections agree"
                graph.chooser.decline(check, RULE, reason, ["compatibility"])
                continue
            shape = op.with_space(graph.draft.types[check.name].shape, op.overlap.lengths)
            compared = Cost(checks=2 * graph.chooser.typical(*shape))
            ways = Candidate("compare", compared), Candidate("rely on the proof", Cost())
            if graph.chooser.choose(check, "the overlap", *ways) != ways[0].name:
                graph.waive(RULE, check, unfolded)
