prelude
import Init.Data.Nat.Basic

/-!
# Gluing

There are `C` opens and `N` points. `s i p` is the value of the section over open `i` at a point
`p` that the open `holds`, and their gluing is `fun p => s (owner p) p`. The checker's proofs on
covers rely on these theorems. An implication is written `¬ a ∨ b`, as the checker writes it.
-/

namespace Tokitai

/-- The opens cover the space, and each point's owner holds it. -/
def Owned (C N : Nat) (owner : Nat → Nat) (holds : Nat → Nat → Prop) : Prop :=
  ∀ p, p < N → owner p < C ∧ holds (owner p) p

/-- On each open, `whole` is that open's section. -/
def Restricts {R : Type} (C N : Nat) (holds : Nat → Nat → Prop) (s whole : Nat → Nat → R) : Prop :=
  ∀ i, i < C → ∀ p, p < N → ¬ holds i p ∨ s i p = whole i p

/-- Compatible sections glue: the gluing restricts to each of them. -/
theorem glue_restricts (R : Type) (C N u x : Nat) (owner : Nat → Nat) (holds : Nat → Nat → Prop)
    (s : Nat → Nat → R) (owned : Owned C N owner holds)
    (agree : ∀ i, i < C → ∀ j, j < C → ∀ p, p < N → ¬ (holds i p ∧ holds j p) ∨ s i p = s j p)
    (inside : (u < C ∧ x < N) ∧ holds u x) : s (owner x) x = s u x :=
  have ⟨⟨open_, point⟩, held⟩ := inside
  have ⟨first, owns⟩ := owned x point
  (agree (owner x) first u open_ x point).neg_resolve_left ⟨owns, held⟩

/-- They glue uniquely: whatever restricts to each of them is the gluing. -/
theorem glue_unique (R : Type) (C N x : Nat) (owner : Nat → Nat) (whole : Nat → R)
    (holds : Nat → Nat → Prop) (s : Nat → Nat → R) (owned : Owned C N owner holds)
    (restricts : Restricts C N holds s fun _ => whole) (point : x < N) :
    s (owner x) x = whole x :=
  have ⟨first, owns⟩ := owned x point
  (restricts (owner x) first x point).neg_resolve_left owns

/-- If two sections differ at a point that they share, nothing restricts to both. -/
theorem no_gluing (R : Type) (u v x : Nat) (whole : Nat → R) (holds : Nat → Nat → Prop)
    (s : Nat → Nat → R) (shared : holds u x ∧ holds v x) (differ : ¬ s u x = s v x) :
    ¬ ((¬ holds u x ∨ s u x = whole x) ∧ (¬ holds v x ∨ s v x = whole x)) :=
  fun ⟨first, second⟩ =>
    differ ((first.neg_resolve_left shared.1).trans (second.neg_resolve_left shared.2).symm)

/-- An op's element at `p`, worked out step by step from `K` elements of its operand. -/
noncomputable def element {R : Type} (start : Nat → R) (tap : Nat → Nat → Nat)
    (step : Nat → Nat → R → R → R) (operand : Nat → R) (p K : Nat) : R :=
  Nat.rec (motive := fun _ => R) (start p) (fun k acc => step p k acc (operand (tap p k))) K

/-- It depends on the operand at its taps alone. -/
theorem element_congr {R : Type} {start : Nat → R} {tap : Nat → Nat → Nat}
    {step : Nat → Nat → R → R → R} {a b : Nat → R} {p : Nat} :
    ∀ {K : Nat}, (∀ k, k < K → a (tap p k) = b (tap p k)) →
      element start tap step a p K = element start tap step b p K
  | 0, _ => rfl
  | K + 1, same =>
    have earlier : element start tap step a p K = element start tap step b p K :=
      element_congr fun k less => same k (Nat.lt_succ_of_lt less)
    show step p K (element start tap step a p K) (a (tap p K)) = step p K _ (b (tap p K)) from
      congr (congrArg (step p K) earlier) (same K (Nat.lt_succ_self K))

/-- The halo around each open holds all that the op reads for a point of the open. -/
def Reached (C K N : Nat) (halo holds : Nat → Nat → Prop) (tap : Nat → Nat → Nat) : Prop :=
  ∀ i, i < C → ∀ p, p < N → ∀ k, k < K → ¬ holds i p ∨ halo i (tap p k)

/-- Each `part` is the `given` tensor on its halo, and may be anything outside it. -/
def OnHalos {R : Type} (C K N : Nat) (given : Nat → R) (halo : Nat → Nat → Prop)
    (part : Nat → Nat → R) (tap : Nat → Nat → Nat) : Prop :=
  ∀ i, i < C → ∀ p, p < N → ∀ k, k < K → ¬ halo i (tap p k) ∨ part i (tap p k) = given (tap p k)

/-- A local op commutes with restriction. -/
theorem local_commutes (R : Type) (C K N u x : Nat) (given start : Nat → R)
    (halo holds : Nat → Nat → Prop) (part : Nat → Nat → R) (tap : Nat → Nat → Nat)
    (step : Nat → Nat → R → R → R) (reached : Reached C K N halo holds tap)
    (restricted : OnHalos C K N given halo part tap) (inside : (u < C ∧ x < N) ∧ holds u x) :
    element start tap step (part u) x K = element start tap step given x K :=
  have ⟨⟨open_, point⟩, held⟩ := inside
  element_congr fun k less =>
    (restricted u open_ x point k less).neg_resolve_left
      ((reached u open_ x point k less).neg_resolve_left held)

/-- So computing it on each open and gluing gives its result on the whole. -/
theorem coverwise_eq_global (R : Type) (C K N x : Nat) (given : Nat → R) (owner : Nat → Nat)
    (start : Nat → R) (halo holds : Nat → Nat → Prop) (part s : Nat → Nat → R)
    (tap : Nat → Nat → Nat) (step : Nat → Nat → R → R → R) (owned : Owned C N owner holds)
    (reached : Reached C K N halo holds tap) (restricted : OnHalos C K N given halo part tap)
    (computed : Restricts C N holds s fun i p => element start tap step (part i) p K)
    (point : x < N) : s (owner x) x = element start tap step given x K :=
  have ⟨first, owns⟩ := owned x point
  ((computed (owner x) first x point).neg_resolve_left owns).trans
    (local_commutes R C K N (owner x) x given start halo holds part tap step reached restricted
      ⟨⟨first, point⟩, owns⟩)

end Tokitai
