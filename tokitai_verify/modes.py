"""What each mode adds. None of it is proof, and none of it stands in for a proof."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tokitai_verify.admission import Admitted
from tokitai_verify.algebra.domains import Domain
from tokitai_verify.algebra.exact import Semiring
from tokitai_verify.algebra.expr import App, Expr, Var
from tokitai_verify.algebra.laws import LAWS, TWIN_LAWS
from tokitai_verify.algebra.text import text
from tokitai_verify.algebra.types import CARRIER, from_bits
from tokitai_verify.algebra.viewed import unpacked
from tokitai_verify.checker.obligation import Query
from tokitai_verify.checker.statements import Statement, binding_file
from tokitai_verify.errors import RefutedError
from tokitai_verify.graph.custom import Called
from tokitai_verify.graph.graph import Graph, Model
from tokitai_verify.ledger import Ledger
from tokitai_verify.provers.smt import script
from tokitai_verify.reference import samples
from tokitai_verify.reference.arithmetic import exact_arithmetic
from tokitai_verify.reference.evaluate import reference
from tokitai_verify.reference.operators import same_bits
from tokitai_verify.runtime.tasks import shape_at

MODES = ("fast", "audited", "checked", "reference", "research")
"""Each includes those before it."""
AWKWARD_LENGTHS = (1, 2, 7, 17, 33, 70)
_LAW_SAMPLES = 4096

Arrays = dict[str, np.ndarray]


def includes(mode: str, other: str) -> bool:
    return MODES.index(mode) >= MODES.index(other)


def spelled(statement: Query | Statement) -> str:
    if isinstance(statement, Statement):
        return statement.text
    return text(statement.goal) if statement.theory == "finite" else str(script(statement))


def with_statements(admitted: Admitted) -> Ledger:
    """The ledger with the full text of what each prover was asked."""
    pairs = zip(admitted.ledger.entries, admitted.derivation.obligations, strict=False)
    entries = tuple(replace(entry, statement=partial(spelled, o.statement)) for entry, o in pairs)
    return replace(admitted.ledger, entries=entries + admitted.ledger.entries[len(entries) :])


def exported_proofs(admitted: Admitted) -> dict[str, str]:
    """Files that z3 or cvc5, and Lean with `proofs/`, can check without Tokitai."""
    files, theorems = {}, []
    for number, obligation in enumerate(admitted.derivation.obligations):
        if isinstance(obligation.statement, Statement):
            theorems.append(obligation.statement)
        elif obligation.statement.theory != "finite":
            head = f"; {obligation.claim!a}\n; Expected: sat, then unsat.\n"
            files[f"{number:04}-{obligation.kind}.smt2"] = head + spelled(obligation.statement)
    return files | {"Binding.lean": binding_file(tuple(theorems))}


def check_invariants(graph: Graph, sizes: Mapping[str, int], results: Arrays) -> list[str]:
    """The invariants that the outputs' domains and ops declare. Returns those that were tested."""
    nodes, tested = {node.name: node for node in graph.nodes}, []
    for label, name in graph.outputs:
        node, result, found = nodes[name], results[label], {}
        if size := graph.types[name].domain.size:
            found["every element is reduced"] = bool((result < size).all())
        if node.op.invariant:
            shapes = [shape_at(graph.types[a], sizes) for a in node.args]
            found[node.op.invariant] = node.op.holds(result, shapes)
        for invariant, holds in found.items():
            if not holds:
                raise RefutedError(
                    f"output {label!r} ({node.span}) breaks its invariant: {invariant}"
                )
            tested.append(f"{label}: {invariant}")
    return tested


def check_users_invariants(
    model: Model, inputs: Arrays, sizes: Mapping[str, int], results: Arrays
) -> list[str]:
    """Those of the defined ops. The reference gives any value that the plan does not return."""
    graph, tested = model.graph, []
    live = {node.name for node in graph.live} if model.marks else set()
    known = {
        name: unpacked(results[label], graph.types[name].domain) for label, name in graph.outputs
    }
    for mark in model.marks:
        assert isinstance(mark.op, Called)
        if (call := mark.op.call).definition._invariant and mark.args[0] in live:
            if missing := tuple((name, name) for name in {*mark.args} - known.keys()):
                known |= reference(
                    Model(replace(graph, outputs=missing), model.constants), inputs, sizes
                )
            call.check_invariant(mark.span, known[mark.args[0]], [known[a] for a in mark.args[1:]])
            tested.append(f"{mark.span}: that of {call.name}")
    return tested


def _inputs(graph: Graph, sizes: Mapping[str, int], draw: Any) -> Arrays:
    types = {label: graph.types[node.name] for label, node in graph.inputs.items()}
    return {label: draw(type.domain, shape_at(type, sizes)) for label, type in types.items()}


def small_integer_inputs(graph: Graph, sizes: Mapping[str, int]) -> Arrays:
    random = np.random.default_rng(0)

    def drawn(domain: Domain, shape: tuple[int, ...]) -> Any:
        small = samples.small_integers(random, domain.dtype, shape)
        return np.asarray(small % min(domain.size, 4)) if domain.size else small

    return _inputs(graph, sizes, drawn)


def corpus(graph: Graph) -> Iterator[Arrays]:
    """Seeded inputs at awkward sizes, with and without boundary values."""
    random = np.random.default_rng(0)
    lengths = AWKWARD_LENGTHS if len(graph.sizes) <= 4 else AWKWARD_LENGTHS[:3]
    for share in (0.0, 0.1) * 4:
        sizes = {
            s.var.name: int(np.clip(random.choice(lengths), s.min, s.max))
            for s in graph.given_sizes
        }
        yield _inputs(
            graph,
            sizes,
            lambda d, shape, p=share: samples.awkward(random, d.dtype, shape, d.size, p),
        )
        if share and any(node.demands for node in graph.nodes):
            # Awkward integers are seldom indices.
            yield small_integer_inputs(graph, sizes)
        if share and graph.checks:
            # Sections that are drawn apart never agree.
            yield _inputs(graph, sizes, lambda domain, shape: np.ones(shape, domain.dtype))


@np.errstate(all="ignore")
def check_laws(domain: Domain) -> int:
    """Test each declared law in the reference's arithmetic. Returns how many there are.

    A law of the reals is tested on small integers, where floats do not round.
    """
    random, numbers, shape = np.random.default_rng(0), exact_arithmetic(domain), (_LAW_SAMPLES,)

    one = App("one", (), CARRIER)

    def value(node: Expr, given: Arrays) -> Any:
        if isinstance(node, Var):
            return given[node.name]
        assert isinstance(node, App)
        if not node.args:
            return np.full(shape, from_bits(domain.constant(node.op).value, domain.storage))
        meanings: dict[str, Any] = {
            "add": numbers.add,
            "sub": lambda a, b: numbers.add(a, numbers.negative(b)),
            "mul": numbers.multiply,
            "neg": numbers.negative,
            "max": numbers.maximum,
            "fma": lambda a, b, c: numbers.matmul(
                np.stack([c, a], -1)[:, None], np.stack([value(one, given), b], -1)[..., None]
            ).ravel(),
        }
        return meanings[node.op](*(value(arg, given) for arg in node.args))

    for contract in domain.contracts:
        exact = contract.scope == "exact"
        given = {
            name: samples.awkward(random, domain.dtype, shape, domain.size)
            if exact
            else samples.small_integers(random, domain.dtype, shape)
            for name in "xyz"
        }
        if isinstance(domain, Semiring):
            # `fma` is tested as a product of matrices, in which a factor of one would lose a -0.
            given = {name: numbers.multiply(x, value(one, given)) for name, x in given.items()}
        for name in sorted(contract.laws - TWIN_LAWS):
            left, right = (value(side, given) for side in (LAWS[name].left, LAWS[name].right))
            if (
                wrong := np.flatnonzero(~(same_bits(left, right) if exact else left == right))
            ).size:
                at = ", ".join(f"{x} = {given[x][wrong[0]]}" for x in sorted(LAWS[name].left.free))
                raise RefutedError(f"{domain} declares {name}, which fails at {at}")
    return sum(len(contract.laws - TWIN_LAWS) for contract in domain.contracts)
