"""Lean statements, generated from the objects that the compiler executes.

Apart from the model of rounding, they name core Lean alone. An instance or a notation in `proofs/`
could still change what they say, so the gate holds each theorem to a digest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from tokitai_verify.algebra.congruences import CONGRUENCES
from tokitai_verify.algebra.equations import Equation
from tokitai_verify.algebra.expr import (
    App,
    Const,
    Expr,
    Fold,
    Read,
    Var,
    all_of,
    equal,
    flatten,
    fold,
    retype,
    transform,
    walk,
)
from tokitai_verify.algebra.facts import FACTS, Fact
from tokitai_verify.algebra.gluing import GLUING
from tokitai_verify.algebra.laws import LAWS, RING_LAWS, THEOREMS, dot_error, modular
from tokitai_verify.algebra.types import BOOL, CARRIER, INDEX, INTEGER


@dataclass(frozen=True)
class Statement:
    """A proposition, and the library theorem that is claimed to have it as its type."""

    theorem: str
    text: str
    modules: tuple[str, ...] = ("Matmul", "Modular", "Flatten", "Rounding")
    """The part of the library that is replayed for it. Float plans wait for the first alone."""
    arguments: str = ""
    """What the theorem is applied to, if the proposition is one case of it."""


_Counters = tuple[tuple[str, Expr], ...]
_FIELD = "F"
_SCORE = "F or -inf"
_SORTS = {BOOL: "Prop"} | {
    INDEX: "Nat",
    INTEGER: "Int",
    CARRIER: "R",
    _FIELD: "F",
    _SCORE: "Option F",
}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "pow": "^"}
_INFIX |= {"lt": "<", "le": "≤", "eq": "=", "or": "∨"}
_FOR_ANY_FIELD = (
    "∀ (F : Type) [Lean.Grind.Field F] [LE F] [LT F] [Std.LawfulOrderLT F] "
    "[Std.IsLinearOrder F] [Lean.Grind.OrderedRing F]"
)
_FOR_ANY_FORMAT = f"{_FOR_ANY_FIELD} (u eta : F), 0 ≤ u → 0 ≤ eta → "
# Operators of the reals, by the types of their operands. `none` is -inf, and Lean finds any other
# operation on it ill typed.
_OF_REALS = {
    ("zero",): "(0 : F)",
    ("fma", _FIELD, _FIELD, _FIELD): "({2} + {0} * {1})",
    ("divide", _FIELD, _FIELD): "({0} / {1})",
    ("exp", _FIELD): "(exp {0})",
    ("exp", _SCORE): "(Option.elim {0} (0 : F) exp)",
    ("sub", _SCORE, _FIELD): "(Option.map (fun x' : F => x' - {1}) {0})",
    ("max", _FIELD, _SCORE): "(Option.elim {1} {0} "
    "(fun x' : F => @ite F ({0} ≤ x') (Classical.propDecidable _) x' {0}))",
}


def _term(node: Expr) -> str:
    match node:
        case Const(value, type):
            return f"({value} : {_SORTS[type]})"
        case Var(name):
            return name
        case App("select", (condition, then, otherwise)):
            return f"(if {_term(condition)} then {_term(then)} else {_term(otherwise)})"
        case App("cast", (value,), type):
            return f"(Nat.cast {_term(value)} : {_SORTS[type]})"
        case App("and", args):
            return f"({' ∧ '.join(map(_term, args))})"
        case App("not", (condition,)):
            return f"(¬ {_term(condition)})"
        case Read(name, args) | App(name, args, "R"):
            return f"({' '.join([name, *map(_term, args)])})" if args else name
        case App(op, args) if form := _OF_REALS.get((op, *(arg.type for arg in args))):
            return form.format(*map(_term, args))
        # Lean's subtraction of naturals stops at zero, and ours does not.
        case App(op, (left, right), type) if op in _INFIX and (op, type) != ("sub", INDEX):
            return f"({_term(left)} {_INFIX[op]} {_term(right)})"
        case Fold(counter, acc, extent, init, step, type):
            return (
                f"(Nat.rec (motive := fun _ => {_SORTS[type]}) {_term(init)} "
                f"(fun {counter} {acc} => {_term(step)}) {_term(extent)})"
            )
    raise ValueError(f"{node!r} has no Lean spelling")


def _binders(signatures: dict[str, list[str]]) -> str:
    return " ".join(
        f"({name} : {' → '.join(_SORTS[type] for type in types)})"
        for name, types in sorted(signatures.items(), key=lambda item: (len(item[1]), item[0]))
    )


def _for_all(claim: Expr, conditions: Sequence[Expr] = (), counters: _Counters = ()) -> str:
    """The claim, for every value of the variables and tensors in it that meets the conditions."""
    roots = (claim, *conditions, *(extent for _, extent in counters))
    free = frozenset[str]().union(*(root.free for root in roots)) - dict(counters).keys()
    assert claim.free <= free
    signatures = {}
    for node in walk(*roots):
        if isinstance(node, Read) or (isinstance(node, Var) and node.name in free):
            signatures[node.name] = [*(part.type for part in node.parts), node.type]

    def hypothesis(condition: Expr) -> str:
        ranges = (f"∀ {k} : Nat, {k} < {_term(n)} → " for k, n in counters if k in condition.free)
        return f"({''.join(ranges)}{_term(condition)})"

    implication = " → ".join([*map(hypothesis, conditions), _term(claim)])
    return f"∀ {_binders(signatures)}, {implication}" if signatures else implication


def _of_reals(theorem: Equation) -> str:
    """In any ordered field: where the left side is defined, the right is defined and equal."""

    def typed(node: Expr) -> Expr:
        match node:
            case Read(name, index) if name in theorem.masked:
                return Read(name, index, _SCORE)
            case App("sub", (score, _) as args) if score.type == _SCORE:
                return App("sub", args, _SCORE)
        return node

    def in_field(root: Expr) -> Expr:
        return transform(retype(root, CARRIER, _FIELD), typed)

    def defined(side: Expr) -> Expr:
        divisors = [n.args[1] for n in walk(side) if isinstance(n, App) and n.op == "divide"]
        assert all(divisor.free <= side.free for divisor in divisors)
        return all_of(~equal(divisor, 0) for divisor in dict.fromkeys(divisors))

    left, right = in_field(theorem.left), in_field(theorem.right)
    axioms = "".join(f"({_for_all(in_field(axiom))}) → " for axiom in theorem.axioms)
    claim = _for_all(defined(right) & equal(left, right), (*theorem.conditions, defined(left)))
    return f"{_FOR_ANY_FIELD} (exp : F → F), {axioms}{claim}"


@cache
def of_theorem(theorem: Equation) -> Statement:
    """The equation, in any structure whose operators obey the laws that it lists."""
    assert theorem.theorem is not None
    if theorem.real:
        return Statement(theorem.theorem, _of_reals(theorem), ("Softmax",))
    laws = [LAWS[name] for name in theorem.laws]
    sides = [side for equation in (theorem, *laws) for side in (equation.left, equation.right)]
    operators = {
        node.op: [CARRIER] * (len(node.args) + 1)
        for node in walk(*sides)
        if isinstance(node, App) and node.type == CARRIER and node.op != "select"
    }
    text = "".join(f"({_for_all(equal(law.left, law.right))}) → " for law in laws)
    conditions = (*theorem.conditions, *theorem.checked)
    text += _for_all(equal(theorem.left, theorem.right), conditions, theorem.counters)
    if operators:
        text = f"∀ (R : Type) {_binders(operators)}, {text}"
    if theorem.module:
        return Statement(theorem.theorem, text, (theorem.module,))
    if theorem.name in {each.name for each in CONGRUENCES[1:]}:
        return Statement(theorem.theorem, text, ("Residues", "Strassen"))
    return Statement(theorem.theorem, text)


@cache
def of_modular_law(law: Equation) -> Statement:
    """The law, for residues modulo any p > 1."""
    p = Var("p", INTEGER)
    left, right = (
        retype(side, CARRIER, INTEGER, lambda node: modular(node, p))
        for side in (law.left, law.right)
    )
    residues = [Var(name, INTEGER) for name in sorted(law.left.free | law.right.free)]
    ranges = [bound for x in residues for bound in (x >= 0, x < p)]
    return Statement(f"Modular.{law.name}", _for_all(equal(left, right), (p > 1, *ranges)))


@cache
def of_flattening() -> tuple[Statement, ...]:
    """Row-major offsets stay in the array, tell elements apart, and are linear along an axis."""

    def offset(position: str, size: str, axes: str = "axes") -> str:
        step = flatten((Var("o"), Var(position)), (Var("unused"), Var(size)))
        return f"(List.foldl (fun o a => {_term(step)}) 0 {axes})"

    def product(axes: str) -> str:
        return f"(List.foldl (fun s a => s * a.2) 1 {axes})"

    def moved(position: str) -> str:
        return offset("a.1", "a.2", f"(outer ++ ({position}, n) :: inner)")

    return (
        Statement(
            "flatten_lt",
            "∀ (axes : List (Nat × Nat)), (∀ a ∈ axes, a.1 < a.2) → "
            f"{offset('a.1', 'a.2')} < {product('axes')}",
        ),
        Statement(
            "flatten_injective",
            "∀ (axes : List (Nat × Nat × Nat)), (∀ a ∈ axes, a.1 < a.2.2 ∧ a.2.1 < a.2.2) → "
            f"{offset('a.1', 'a.2.2')} = {offset('a.2.1', 'a.2.2')} → ∀ a ∈ axes, a.1 = a.2.1",
        ),
        Statement(
            "flatten_stride",
            "∀ (outer inner : List (Nat × Nat)) (i n lane : Nat), "
            f"{moved('i + lane')} = {moved('i')} + lane * {product('inner')}",
        ),
    )


@cache
def of_dot_error() -> Statement:
    """The bound holds for every tree of roundings that `Tokitai.Dot` admits."""
    u, eta, magnitude = (Var(name, _FIELD) for name in ("u", "eta", "magnitude"))
    bound = _term(dot_error(u, eta, Var("n"), magnitude))
    return Statement(
        "dot_error",
        f"{_FOR_ANY_FORMAT}∀ (n : Nat) (exact magnitude computed : F), "
        "Tokitai.Dot u eta n exact magnitude computed → "
        f"computed - exact ≤ {bound} ∧ exact - computed ≤ {bound}",
    )


@cache
def of_matrix_error() -> Statement:
    """The same bound holds for a chain of n matrix instructions, however each rounds inside.

    Instruction k adds products, whose sum is `t k` and whose absolute values sum to `m k`, to the
    accumulator `c k`. It may lose `u` times the magnitude of all that it adds up, and `eta` more.
    """

    def absolute(value: str) -> str:
        # The order of F need not be decidable, so a plain `if` would find no instance.
        return f"(@ite F (0 ≤ {value}) (Classical.propDecidable _) ({value}) (-({value})))"

    def total(name: str) -> Expr:
        return fold("k", n, Const(0, _FIELD), lambda k, acc: acc + Read(name, (k,), _FIELD))

    n, u, eta = Var("n"), Var("u", _FIELD), Var("eta", _FIELD)
    loss, error = absolute("c (k + 1) - (c k + t k)"), absolute(f"c n - {_term(total('t'))}")
    return Statement(
        "matrix_error",
        f"{_FOR_ANY_FORMAT}∀ (n : Nat) (t m c : Nat → F), "
        f"(∀ k : Nat, k < n → {absolute('t k')} ≤ m k) → c 0 = 0 → "
        f"(∀ k : Nat, k < n → {loss} ≤ u * ({absolute('c k')} + m k) + eta) → "
        f"{error} ≤ {_term(dot_error(u, eta, n, total('m')))}",
    )


@cache
def of_fact(fact: Fact) -> Statement:
    text = _for_all(fact.claim, fact.conditions, fact.counters)
    carried = any(node.type == CARRIER for node in walk(fact.claim))
    return Statement(fact.theorem, "∀ (R : Type), " * carried + text, (fact.module,))


@dataclass(frozen=True)
class Updates:
    """What a training step writes. A cell is a kind, and a place among the cells of that kind."""

    counts: tuple[int, ...]
    plan: tuple[tuple[int, int], ...]
    outputs: tuple[tuple[int, int], ...]
    saved: tuple[tuple[int, int], ...]


def _runs(cells: Sequence[tuple[int, int]]) -> list[tuple[int, int, int]]:
    """Neighbours as a kind, a first place and a length, so Lean's work does not grow with them."""
    groups = groupby(enumerate(cells), lambda each: (each[1][0], each[1][1] - each[0]))
    return [(*run[0], len(run)) for run in ([cell for _, cell in group] for _, group in groups)]


def of_updates(actual: Updates | None = None) -> Statement:
    """Each cell is written once, and no run changes one that is not saved.

    Of an actual system it has no hypothesis. In general it holds under conditions on the lists.
    """
    lists = "(counts : List Nat) (plan outputs saved : List (Nat × Nat × Nat))"
    plan, outputs, saved = (
        f"({runs}.flatMap fun run => (List.range' run.2.1 run.2.2).map (Prod.mk run.1))"
        for runs in ("plan", "outputs", "saved")
    )
    claim = (
        f"(∀ kind place, {plan}.count (kind, place) = if place < counts.getD kind 0 then 1 else 0) "
        f"∧ (∀ cell, {outputs}.count cell = {plan}.count cell) "
        f"∧ (∀ cell ∈ {outputs}, cell ∈ {saved}) "
        "∧ ∀ (V : Type) (new : Nat → (Nat × Nat → V) → Nat × Nat → V) (start : Nat × Nat → V) "
        f"(steps : Nat) (cell : Nat × Nat), ¬ cell ∈ {saved} → "
        f"Nat.rec (motive := fun _ => Nat × Nat → V) start (fun n state => {outputs}.foldl "
        "(fun before c other => if other = c then new n state c else before other) state) "
        "steps cell = start cell"
    )
    if actual:
        runs = (_runs(cells) for cells in (actual.plan, actual.outputs, actual.saved))
        values = " ".join(map(str, ([*actual.counts], *runs)))
        text = f"(fun {lists} => {claim}) {values}"
        return Statement("update_plan_sound", text, ("Updates",), f"{values} (by decide)")
    fits = (
        "plan = (List.range counts.length).map (fun kind => (kind, 0, counts.getD kind 0)) "
        "∧ outputs = plan ∧ saved = plan"
    )
    return Statement("update_plan_sound", f"∀ {lists}, {fits} → {claim}", ("Updates",))


def catalogue() -> tuple[Statement, ...]:
    """Every statement that a plan can rely on."""
    return (
        *map(of_theorem, THEOREMS.values()),
        *(of_modular_law(LAWS[name]) for name in sorted(RING_LAWS)),
        *of_flattening(),
        of_dot_error(),
        of_matrix_error(),
        of_updates(),
        *map(of_fact, (*FACTS, *GLUING)),
    )


def modules_of(statements: Sequence[Statement]) -> list[str]:
    return sorted({f"Tokitai.{module}" for each in statements for module in each.modules})


def binding_file(statements: tuple[Statement, ...]) -> str:
    """Lean source with one line a statement: it checks the theorem's type and lists its axioms."""
    lines = [
        *(f"import {module}" for module in modules_of(statements)),
        "set_option autoImplicit false",
        "attribute [local instance] Lean.Grind.Semiring.natCast",
    ]
    for number, statement in enumerate(statements):
        lines.append(
            f"theorem bound{number} : {statement.text} := @Tokitai.{statement.theorem} "
            f"{statement.arguments} #print axioms bound{number}"
        )
    return "\n".join(lines) + "\n"
