prelude
import Init.Omega
import Tokitai.Sums

/-!
# The coboundary squares to zero

A coboundary is the alternating sum, over a simplex's faces, of a restriction map applied to the
value on that face. In a coboundary of a coboundary, each face of a face is reached in two ways,
with opposite signs. If the maps compose, the two terms cancel.
-/

namespace Tokitai

/-- Sheaves rely on this: to omit vertex `j + 1` and then vertex `i` is to omit `i` and then `j`. -/
theorem faces_agree (i j k : Nat) (h : i ≤ j) :
    (if (if k < i then k else k + 1) < j + 1 then (if k < i then k else k + 1)
      else (if k < i then k else k + 1) + 1)
    = if (if k < j then k else k + 1) < i then (if k < j then k else k + 1)
      else (if k < j then k else k + 1) + 1 := by
  repeat' split
  all_goals omega

namespace Cochains

variable {R : Type} {zero : R} {add : R → R → R} {neg : R → R}

structure IsCommGroup (zero : R) (add : R → R → R) (neg : R → R) : Prop
    extends IsCommMonoid zero add where
  add_neg : ∀ x, add x (neg x) = zero

def Additive (add : R → R → R) (f : R → R) : Prop := ∀ x y, f (add x y) = add (f x) (f y)

/-- `(-1)^k * x`. -/
def signed (neg : R → R) (k : Nat) (x : R) : R := if k % 2 = 0 then x else neg x

section
variable (laws : IsCommGroup zero add neg)
include laws

theorem eq_neg {x y : R} (h : add x y = zero) : y = neg x := by
  rw [← laws.add_zero y, ← laws.add_neg x, ← laws.assoc, laws.comm y, h, laws.comm, laws.add_zero]

theorem Additive.map_zero {f : R → R} (h : Additive add f) : f zero = zero := by
  have twice := congrArg (add · (neg (f zero))) (h zero zero)
  simp only [laws.assoc, laws.add_neg, laws.add_zero] at twice
  exact twice.symm

theorem Additive.map_sum {f : R → R} (h : Additive add f) (n : Nat) (t : Nat → R) :
    f (sum zero add n t) = sum zero add n fun k => f (t k) := by
  induction n with
  | zero => exact h.map_zero laws
  | succ n ih => rw [sum_succ, sum_succ, h, ih]

theorem Additive.map_signed {f : R → R} (h : Additive add f) (k : Nat) (x : R) :
    f (signed neg k x) = signed neg k (f x) := by
  unfold signed
  split
  · rfl
  · exact eq_neg laws (by rw [← h, laws.add_neg, h.map_zero laws])

theorem signed_additive (k : Nat) : Additive add (signed neg k) := by
  intro x y
  unfold signed
  split
  · rfl
  · refine (eq_neg laws ?_).symm
    rw [laws.assoc, laws.comm (neg x), ← laws.assoc y, laws.add_neg, laws.comm zero, laws.add_zero,
      laws.add_neg]

theorem signed_cancel (k : Nat) (x : R) : add (signed neg k x) (signed neg (k + 1) x) = zero := by
  unfold signed
  split
  · rw [if_neg (by omega), laws.add_neg]
  · rw [if_pos (by omega), laws.comm, laws.add_neg]

/-- `T s t` is the term that comes from face `t` of face `s`. -/
theorem faces_cancel (F : Nat) (T : Nat → Nat → R)
    (same : ∀ j, j < F → ∀ i, i < j + 1 → T (j + 1) i = T i j) :
    (sum zero add (F + 1) fun s => signed neg s (sum zero add F fun t => signed neg t (T s t)))
      = zero := by
  have monoid := laws.toIsCommMonoid
  have sign := signed_additive laws
  induction F with
  | zero => exact laws.add_zero zero
  | succ F ih =>
    -- The last column of the table cancels its last row, and leaves the smaller table.
    rw [sum_succ, (sign (F + 1)).map_sum laws]
    simp only [sum_succ F fun t => signed neg t (T _ t), sign _ _ _]
    rw [sum_add monoid, ih fun j hj => same j (Nat.lt_succ_of_lt hj), laws.comm zero, laws.add_zero,
      ← sum_add monoid]
    refine Eq.trans (sum_congr fun i hi => ?_) (sum_zero monoid _)
    rw [same F F.lt_succ_self i hi, (sign i).map_signed laws, signed_cancel laws]

end

end Cochains

open Cochains in
/-- The rewrite of `coboundary (coboundary x)` to zeros relies on this, and so does cohomology. The
last hypothesis says that the restriction maps compose. -/
theorem coboundary_squared (R : Type) (one zero : R) (neg : R → R) (add mul sub : R → R → R)
    (fma : R → R → R → R)
    (add_assoc : ∀ x y z, add (add x y) z = add x (add y z))
    (add_comm : ∀ x y, add x y = add y x) (add_zero : ∀ x, add x zero = x)
    (sub_def : ∀ x y, sub x y = add x (neg y)) (sub_self : ∀ x, sub x x = zero)
    (mul_assoc : ∀ x y z, mul (mul x y) z = mul x (mul y z))
    (one_mul : ∀ x, mul one x = x)
    (mul_add : ∀ x y z, mul x (add y z) = add (mul x y) (mul x z))
    (add_mul : ∀ x y z, mul (add x y) z = add (mul x z) (mul y z))
    (fma_def : ∀ x y z, fma x y z = add z (mul x y))
    (C F : Nat) (n : Nat → Nat) (x : Nat → R) (a : Nat → Nat → R) (m : Nat → Nat → Nat → Nat)
    (b : Nat → Nat → Nat → Nat → R) (column : Nat → Nat → Nat → Nat → Nat)
    (bounded : ∀ s, s < F + 1 → ∀ p, p < n s → ∀ t, t < F → ∀ q, q < m s p t → column s p t q < C)
    (compose : ∀ j, j < F → ∀ i, i < j + 1 → ∀ c, c < C →
      (dot zero fma (n (j + 1)) (a (j + 1)) fun p => dot zero fma (m (j + 1) p i) (b (j + 1) p i)
          fun q => if column (j + 1) p i q = c then one else zero)
        = dot zero fma (n i) (a i) fun p => dot zero fma (m i p j) (b i p j)
          fun q => if column i p j q = c then one else zero) :
    let alternating (faces : Nat) (term : Nat → R) :=
      fold faces zero fun k acc => if k % 2 = 0 then add acc (term k) else sub acc (term k)
    (alternating (F + 1) fun s => dot zero fma (n s) (a s) fun p =>
      alternating F fun t => dot zero fma (m s p t) (b s p t) fun q => x (column s p t q))
      = zero := by
  intro alternating
  have monoid : IsCommMonoid zero add := ⟨add_assoc, add_comm, add_zero⟩
  have laws : IsCommGroup zero add neg := ⟨monoid, fun x => sub_def x x ▸ sub_self x⟩
  have left (y : R) : Additive add (mul y) := mul_add y
  have right (y : R) : Additive add (mul · y) := fun u v => add_mul u v y
  have as_sum (faces : Nat) (term : Nat → R) :
      alternating faces term = sum zero add faces fun k => signed neg k (term k) :=
    congrArg (fold faces zero) (funext fun k => funext fun acc => by
      rw [sub_def]; exact (apply_ite (add acc) ..).symm)
  let through (s t : Nat) (y : Nat → R) : R := sum zero add (n s) fun p =>
    mul (a s p) (sum zero add (m s p t) fun q => mul (b s p t q) (y (column s p t q)))
  -- A product of two maps is fixed by what it does to each unit vector.
  have by_units (s t : Nat) (hs : s < F + 1) (ht : t < F) : through s t x
      = sum zero add C fun c => mul (through s t fun k => if k = c then one else zero) (x c) := by
    have pull (c : Nat) := (right (x c)).map_sum laws
    simp only [through, pull, mul_assoc]
    rw [sum_exchange monoid]
    refine sum_congr fun p hp => ?_
    rw [← (left _).map_sum laws, sum_exchange monoid]
    refine congrArg _ (sum_congr fun q hq => ?_)
    rw [← (left _).map_sum laws, ← sum_single monoid (bounded s hs p hp t ht q hq) x]
    refine congrArg _ (sum_congr fun c _ => ?_)
    split
    next h => rw [if_pos h.symm, one_mul]
    next h => rw [if_neg (Ne.symm h)]; exact ((right _).map_zero laws).symm
  simp only [as_sum, dot_eq_sum fma_def] at compose ⊢
  refine Eq.trans (sum_congr fun s _ => congrArg _ ?_)
    (faces_cancel laws F (fun s t => through s t x) fun j hj i hi => ?_)
  · simp only [through, (signed_additive laws _).map_sum laws (n s), (left _).map_sum laws F,
      (left _).map_signed laws]
    exact sum_exchange monoid ..
  · rw [by_units (j + 1) i (by omega) (by omega), by_units i j (by omega) hj]
    exact sum_congr fun c hc => congrArg (mul · (x c)) (compose j hj i hi c hc)

end Tokitai
