"""That two expressions are equal: by unfolding alone, or by a chain of equations."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from tokitai_verify.algebra.domains import Domain, domain_named, is_finite
from tokitai_verify.algebra.expr import (
    FALSE,
    App,
    Expr,
    Fold,
    Function,
    Read,
    Var,
    all_of,
    equal,
    implies,
    replace_reads,
    retype,
    substitute,
    transform,
    walk,
    within,
)
from tokitai_verify.algebra.laws import EQUATIONS, HOLE, LAWS, Equation, Use
from tokitai_verify.algebra.types import CARRIER, INDEX, INTEGER
from tokitai_verify.checker.obligation import Obligation, Query, require
from tokitai_verify.checker.scope import identifier
from tokitai_verify.checker.statements import of_modular_law, of_theorem
from tokitai_verify.errors import RefutedError


def congruent(first: Expr, second: Expr) -> Expr:
    """A quantifier-free condition whose validity makes the two equal, whatever operators mean.

    Two folds are equal if their extents and starts are, and their steps are at any counter and
    accumulator. Those become fresh variables, which is sound because they occur only positively.
    """
    fresh = count()

    def compare(a: Expr, b: Expr) -> Expr:
        if a.type != b.type:
            return FALSE
        if not any(isinstance(node, Fold) for node in walk(a, b)):
            return equal(a, b)
        if isinstance(a, Fold) and isinstance(b, Fold):
            k, acc = Var(f"@k{next(fresh)}"), Var(f"@acc{next(fresh)}", a.type)
            steps = implies(within(k, a.extent), compare(a.step_at(k, acc), b.step_at(k, acc)))
            return equal(a.extent, b.extent) & compare(a.init, b.init) & steps
        if isinstance(a, App) and isinstance(b, App) and (a.op, len(a.args)) == (b.op, len(b.args)):
            return all_of(map(compare, a.args, b.args))
        return FALSE

    return compare(first, second)


def in_domain(side: Expr, domain: Domain) -> Expr:
    """One side of an equation, with the domain's own constants and operators."""
    return retype(side, CARRIER, domain.name, lambda n: n if n.args else domain.constant(n.op))


def law_obligation(law: Equation, domain: Domain, model: str) -> Obligation:
    claim = f"{law.name} holds in {domain}" + (" over the reals" if model == "real" else "")
    if model == "modular":
        return Obligation("law", claim, of_modular_law(law))
    goal = equal(in_domain(law.left, domain), in_domain(law.right, domain))
    return Obligation("law", claim, Query((), goal, model))


def needed_laws(equation: Equation) -> tuple[str, ...]:
    return equation.laws if equation.theorem else (equation.name,)


def _evidence(use: Use, numerics: str) -> Iterator[Obligation]:
    equation, type = EQUATIONS[use.equation], _use_type(use)
    if equation.theorem:
        yield Obligation("theorem", equation.name, of_theorem(equation))
    if laws := needed_laws(equation):
        domain = domain_named(type)
        contract = domain.contract_for(frozenset(laws), numerics)
        if contract is None:
            raise RefutedError(
                f"{equation.name} needs {', '.join(laws)}, "
                f"which {domain} does not obey under numerics={numerics!r}"
            )
        # An infinity could reach the equation in a binding, or in a fold's accumulator.
        around = (n for n in walk(use.context) if isinstance(n, Fold) and HOLE in n.free)
        if contract.scope == "real" and not is_finite(*around, *(f.body for _, f in use.bindings)):
            raise RefutedError(f"{equation.name} holds of real numbers, and is used on an infinity")
        yield from (law_obligation(LAWS[law], domain, contract.model) for law in laws)


def _use_type(use: Use) -> str:
    types = {n.type for n in walk(use.context) if isinstance(n, Var) and n.name == HOLE}
    require(len(types) == 1, f"a use of {use.equation} has no place")
    return types.pop()


def _check_binding(node: Expr, bound: Mapping[str, str], reserved: frozenset[str]) -> None:
    """Refuse names that could be taken for the checker's own, and binders that hide a fact."""
    if isinstance(node, Var):
        require(node.name[:1] not in "#@", f"the name {node.name!r} is reserved")
        require(bound.get(node.name, node.type) == node.type, f"{node.name} has two types")
    if isinstance(node, Fold):
        binders = {identifier(node.counter): INDEX, identifier(node.acc): node.type}
        require(len(binders) == 2 and reserved.isdisjoint(binders), "a fold hides a variable")
        types = [part.type for part in node.parts]
        require(types == [INDEX, node.type, node.type], "a fold is ill typed")
        _check_binding(node.step, {**bound, **binders}, reserved)
    for part in node.parts[:2] if isinstance(node, Fold) else node.parts:
        _check_binding(part, bound, reserved)


def instantiate(use: Use) -> tuple[Expr, Expr, Expr]:
    """The expression before and after one use, and the conditions under which they are equal."""
    require(use.equation in EQUATIONS, f"there is no equation {use.equation!r}")
    equation, type, bound = EQUATIONS[use.equation], _use_type(use), dict(use.bindings)
    require((type == INTEGER) == (equation.left.type == INTEGER), f"{type} misfits {use.equation}")
    conditions: list[Expr] = []

    def value_of(hole: Var | Read) -> Function:
        given = bound.get(hole.name)
        fits = given and given.body.type == hole.type and len(given.params) == len(hole.parts)
        require(fits, f"a use of {use.equation} does not say what {hole.name} stands for")
        assert given is not None
        return given

    def instance(side: Expr) -> Expr:
        side = side if type == INTEGER else in_domain(side, domain_named(type))
        variables = [n for n in walk(side) if isinstance(n, Var) and n.name in side.free]
        values = {variable.name: value_of(variable)() for variable in variables}
        conditions.extend(value >= 0 for value in values.values() if value.type == INDEX)
        # Placeholders keep the equation's variables apart from those that the bindings bring.
        side = substitute(side, {name: Var(f"#{name}", v.type) for name, v in values.items()})
        side = replace_reads(side, lambda read: value_of(read)(*read.index))
        return substitute(side, {f"#{name}": value for name, value in values.items()})

    def placed(side: Expr) -> Expr:
        return transform(use.context, lambda n: side if n == Var(HOLE, type) else n)

    left, right = placed(instance(equation.left)), placed(instance(equation.right))
    conditions += [instance(condition) for condition in equation.conditions]
    return (right, left, all_of(conditions)) if use.backwards else (left, right, all_of(conditions))


def equal_by(
    kind: str,
    claim: str,
    hypotheses: tuple[Expr, ...],
    first: Expr,
    uses: Sequence[Use],
    last: Expr,
    numerics: str,
) -> Iterator[Obligation]:
    """The obligations of `first = ... = last`, with one equation used at each link."""
    constrained = frozenset({HOLE}).union(*(fact.free for fact in hypotheses))
    for use in uses:
        _check_binding(use.context, {HOLE: _use_type(use)}, constrained)
        for _, value in use.bindings:
            _check_binding(value.body, dict.fromkeys(value.params, INDEX), frozenset())
        before, after, conditions = instantiate(use)
        yield from _evidence(use, numerics)
        goal = conditions & congruent(first, before)
        yield Obligation(kind, f"{claim}: {use.equation} applies", Query(hypotheses, goal))
        first = after
    yield Obligation(kind, claim, Query(hypotheses, congruent(first, last)))
