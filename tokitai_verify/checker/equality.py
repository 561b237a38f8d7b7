"""That two expressions are equal: by unfolding alone, or by a chain of equations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, reduce
from itertools import filterfalse, repeat

from tokitai_verify.algebra.domains import Contract, Domain
from tokitai_verify.algebra.equations import HOLE, Equation, Use
from tokitai_verify.algebra.exact import domain_named, spelled
from tokitai_verify.algebra.expr import (
    FALSE,
    TRUE,
    App,
    Const,
    Expr,
    Fold,
    Function,
    Read,
    Var,
    all_of,
    equal,
    implies,
    inside,
    is_true,
    maximum,
    numbered,
    retype,
    substitute,
    transform,
    unused,
    walk,
    within,
)
from tokitai_verify.algebra.laws import EQUATIONS, LAWS
from tokitai_verify.algebra.types import BOOL, CARRIER, FLOATS, INDEX, INTEGER
from tokitai_verify.checker.infinities import require_real
from tokitai_verify.checker.lemmas import UNBOUNDED
from tokitai_verify.checker.obligation import Obligation, Query, require
from tokitai_verify.checker.scope import identifier
from tokitai_verify.checker.statements import of_modular_law, of_theorem
from tokitai_verify.errors import RefutedError
from tokitai_verify.graph.graph import axes

MAX_UNROLLED = 64
_OVER = {"real": " over the reals", "extended": " over the reals with infinities and NaN"}
_THEORIES = {
    "ieee": "machine",
    "wrap": "machine",
    "real": "reals",
    "extended": "reals",
    "finite": "finite",
}


def congruent(first: Expr, second: Expr) -> Expr:
    """A quantifier-free condition whose validity makes the two equal, whatever operators mean.

    Two folds are equal if their extents and starts are, and their steps are at any counter and
    accumulator. Those become fresh variables, which is sound because they occur only positively.
    They are numbered by depth, so a pair of shared parts is compared once at each depth.
    """

    @cache
    def folds(node: Expr) -> bool:
        return isinstance(node, Fold) or any(map(folds, node.parts))

    @cache
    def compare(a: Expr, b: Expr, depth: int) -> Expr:
        if a == b or a.type != b.type:
            return TRUE if a == b else FALSE
        if not (folds(a) or folds(b)):
            return equal(a, b)
        match a, b:
            case Fold(), Fold():
                k, acc = Var(f"@k{depth}"), Var(f"@acc{depth}", a.type)
                steps = compare(a.step_at(k, acc), b.step_at(k, acc), depth + 1)
                starts = compare(a.extent, b.extent, depth) & compare(a.init, b.init, depth)
                return starts & implies(within(k, blurred(a.extent)), steps)
            case App("select", (test, _, _)), App("select", (_, _, _)) if test.type == BOOL:
                tests, then, otherwise = map(compare, a.parts, b.parts, repeat(depth))
                return tests & implies(blurred(test), then) & implies(~blurred(test), otherwise)
        if (type(a), a.head(), len(a.parts)) == (type(b), b.head(), len(b.parts)):
            return all_of(map(compare, a.parts, b.parts, repeat(depth)))
        return equal(blurred(a), blurred(b))

    return compare(first, second, 0)


def blurred(condition: Expr) -> Expr:
    """Folds as unknowns, the same one wherever they are spelled alike."""
    return transform(
        condition, lambda n: Var(f"@{n.digest.hex()}", n.type) if isinstance(n, Fold) else n
    )


def in_domain(side: Expr, domain: Domain) -> Expr:
    """One side of an equation, with the domain's own constants and operators."""
    return retype(side, CARRIER, domain.name, lambda n: n if n.args else domain.constant(n.op))


def law_obligation(law: Equation, domain: Domain, model: str) -> Obligation:
    claim = f"{law.name} holds in {domain}" + _OVER.get(model, "")
    if model == "modular":
        return Obligation("law", claim, of_modular_law(law))
    goal = spelled(equal(in_domain(law.left, domain), in_domain(law.right, domain)))
    if model == "extended":
        goal = substitute(goal, {name: Var(UNBOUNDED + name, domain.name) for name in goal.free})
    return Obligation("law", claim, Query((), goal, _THEORIES[model]))


def needed_laws(equation: Equation) -> tuple[str, ...]:
    return equation.laws if equation.theorem else (equation.name,)


def contract_of(equation: Equation, domain: Domain, numerics: str) -> Contract | None:
    """The contract under which a domain may use an equation. If its model is `real`, each use
    must be on finite values too."""
    if equation.real:
        found = (c for c in domain.contracts if (c.model, c.scope) == ("real", numerics))
        return next(found, None)
    return domain.contract_for(frozenset(needed_laws(equation)), numerics)


def _evidence(use: Use, type: str, numerics: str) -> Iterator[Obligation]:
    equation = EQUATIONS[use.equation]
    if equation.theorem:
        yield Obligation("theorem", equation.name, of_theorem(equation))
    if (laws := needed_laws(equation)) or equation.real:
        domain = domain_named(type)
        contract = contract_of(equation, domain, numerics)
        if contract is None:
            raise RefutedError(
                f"{equation.name} needs {', '.join(laws) or 'the laws of the reals'}, "
                f"which {domain} does not obey under numerics={numerics!r}"
            )
        if contract.model == "real":
            require_real(equation, use)
        yield from (law_obligation(LAWS[law], domain, contract.model) for law in laws)


def _use_type(use: Use) -> str:
    types = {n.type for n in walk(use.context) if isinstance(n, Var) and n.name == HOLE}
    require(len(types) == 1, f"a use of {use.equation} has no place")
    return types.pop()


def check_binding(root: Expr, bound: Mapping[str, str], reserved: frozenset[str]) -> None:
    """Refuse names that could be taken for the checker's own, and binders that hide a fact."""
    seen: dict[frozenset[tuple[str, str]], set[int]] = {}
    scopes = [(root, dict(bound))]
    while scopes:
        body, names = scopes.pop()
        pending, done = [body], seen.setdefault(frozenset(names.items()), set())
        while pending:
            if id(node := pending.pop()) in done:
                continue
            done.add(id(node))
            if isinstance(node, Var):
                require(node.name[:1] not in "#@", f"the name {node.name!r} is reserved")
                require(names.get(node.name, node.type) == node.type, f"{node.name} has two types")
            if isinstance(node, Fold):
                binders = {identifier(node.counter): INDEX, identifier(node.acc): node.type}
                hides = len(binders) < 2 or not reserved.isdisjoint(binders)
                require(not hides, "a fold hides a variable")
                types = [part.type for part in node.parts]
                require(types == [INDEX, node.type, node.type], "a fold is ill typed")
                scopes.append((node.step, names | binders))
            pending += node.parts[:2] if isinstance(node, Fold) else node.parts


@lru_cache(1024)
def _template(side: Expr, type: str) -> tuple[Expr, tuple[str, ...]]:
    """A side in a domain, with each of its parts held once; and the names that it binds."""
    parts: dict[Expr, Expr] = {}
    side = side if type == INTEGER else in_domain(side, domain_named(type))
    side = transform(side, lambda node: parts.setdefault(node, node))
    binders = {name for n in parts if isinstance(n, Fold) for name in (n.counter, n.acc)}
    assert binders.isdisjoint(side.free)
    return side, tuple(sorted(binders))


def instantiate(use: Use) -> tuple[Expr, Expr, Expr]:
    """The expression before and after one use, and the conditions under which they are equal."""
    require(use.equation in EQUATIONS, f"there is no equation {use.equation!r}")
    equation, type, bound = EQUATIONS[use.equation], _use_type(use), dict(use.bindings)
    require((type == INTEGER) == (equation.left.type == INTEGER), f"{type} misfits {use.equation}")
    require(type == INTEGER or domain_named(type).storage, f"no kernel holds {type}")
    brought = frozenset[str]().union(*(f.body.free.difference(f.params) for f in bound.values()))
    naturals: dict[str, Expr] = {}

    def value_of(hole: Var | Read) -> Function:
        given = bound.get(hole.name)
        fits = given and given.body.type == hole.type and len(given.params) == len(hole.parts)
        require(fits, f"a use of {use.equation} does not say what {hole.name} stands for")
        assert given is not None
        return given

    def short(extent: Expr) -> list[Expr] | None:
        """The values of a counter, if its extent is the one that the equation has unrolled."""
        if not (isinstance(extent, Var) and extent.name == equation.unrolled):
            return None
        given = value_of(extent)()
        require(isinstance(given, Const) and given.value in range(MAX_UNROLLED), "too many terms")
        assert isinstance(given, Const)
        return [Const(n) for n in range(given.value)]

    def written_out(node: Expr) -> Expr:
        if isinstance(node, Fold) and (values := short(node.extent)) is not None:
            return reduce(lambda acc, n: node.step_at(n, acc), values, node.init)
        return node

    def at_every_count(condition: Expr) -> Expr:
        counters = equation.counters[::-1]  # an extent may name an earlier counter
        for name, extent in (each for each in counters if each[0] in condition.free):
            if (values := short(extent)) is not None:
                condition = all_of(substitute(condition, {name: n}) for n in values)
            else:
                any_one = Var(f"@{name}")
                condition = implies(within(any_one, extent), substitute(condition, {name: any_one}))
        return condition

    def instance(side: Expr) -> Expr:
        side, binders = _template(transform(side, written_out) if equation.unrolled else side, type)
        # No binder of the equation may capture a variable that the bindings bring.
        names = {name: name for name in binders}
        for name in sorted(brought.intersection(binders)):
            names[name] = unused(name, brought.union(names.values()))

        def filled(node: Expr) -> Expr:
            match node:
                case Fold(counter, acc, extent, init, step):
                    return Fold(names[counter], names[acc], extent, init, step, node.type)
                case Var(name) if name in names:
                    return Var(names[name], node.type)
                case Var(name) if name[0] != "@":
                    value = value_of(node).body
                    if value.type == INDEX:
                        naturals[name] = value
                    return value
                case Read(_, index):
                    return value_of(node)(*index)
            return node

        return transform(side, filled)

    def placed(side: Expr) -> Expr:
        return transform(
            use.context, lambda n: side if isinstance(n, Var) and n.name == HOLE else n
        )

    left, right = placed(instance(equation.left)), placed(instance(equation.right))
    # Lean's indices are natural. One that is only ever an extent means the same below 0 as at it.
    reads = (n for n in walk(*equation.conditions) if isinstance(n, Read) and n.type == INDEX)
    wanted = (*equation.conditions, *(read >= 0 for read in dict.fromkeys(reads)))
    stated = [instance(at_every_count(condition)) for condition in wanted]
    conditions = blurred(all_of([*(value >= 0 for value in naturals.values()), *stated]))
    return (right, left, conditions) if use.backwards else (left, right, conditions)


@lru_cache(1024)
def _frame(facts: tuple[Expr, ...], shape: tuple[Expr, ...]) -> tuple[tuple[Expr, ...], Expr]:
    """Hypotheses that hold even of an empty shape, and that the axes name an element."""
    index = axes(len(shape))
    return (*facts, inside(index, [maximum(size, 1) for size in shape])), inside(index, shape)


def _query(hypotheses: tuple[Expr, ...], goal: Expr, known: Callable[[Read], Expr]) -> Query:
    if not (reads := [node for node in walk(goal) if isinstance(node, Read)]):
        return Query(hypotheses, goal)
    of_reads = dict.fromkeys(filterfalse(is_true, map(known, reads)))
    (goal, *given), _ = numbered(goal, *hypotheses, *of_reads)
    return Query(tuple(given), goal)


def equal_by(
    kind: str,
    claim: str,
    facts: tuple[Expr, ...],
    shape: Sequence[Expr],
    first: Expr,
    uses: Sequence[Use],
    last: Expr,
    numerics: str,
    known: Callable[[Read], Expr] = lambda read: TRUE,
    checks: bool = False,
) -> Iterator[Obligation]:
    """The obligations of `first = ... = last`, with one equation used at each link.

    It is claimed at each element `i0, i1, ...` of a shape, which may be empty without being
    vacuous. `known` gives what may be assumed of an element that is read. With `checks`, the
    caller sees to each equation's conditions on constants.
    """
    hypotheses, in_shape = _frame(facts, tuple(shape))

    def link(claim: str, conditions: Expr, left: Expr, right: Expr) -> Obligation:
        left, right = (side if side.type in FLOATS else spelled(side) for side in (left, right))
        goal = implies(in_shape, conditions & congruent(left, right))
        return Obligation(kind, claim, _query(hypotheses, goal, known))

    constrained = frozenset({HOLE}).union(*(fact.free for fact in hypotheses))
    for use in uses:
        type = _use_type(use)
        check_binding(use.context, {HOLE: type}, constrained)
        for _, value in use.bindings:
            check_binding(value.body, dict.fromkeys(value.params, INDEX), frozenset())
        before, after, conditions = instantiate(use)
        unchecked = EQUATIONS[use.equation].checked and not checks
        require(not unchecked, f"{use.equation} is used with no check of the constants")
        yield from _evidence(use, type, numerics)
        yield link(f"{claim}: {use.equation} applies", conditions, first, before)
        first = after
    yield link(claim, TRUE, first, last)
