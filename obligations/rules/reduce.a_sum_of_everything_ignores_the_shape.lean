/-! A sum over a flattened matrix is the sum of its rows' sums. Lean's tactics do not find this. -/

set_option autoImplicit false

section
variable {R : Type} [Lean.Grind.CommRing R]

noncomputable def total (f : Nat → R) (n : Nat) : R :=
  Nat.rec (motive := fun _ => R) 0 (fun k s => s + f k) n

theorem total_succ (f : Nat → R) (n : Nat) : total f (n + 1) = total f n + f n := rfl

/-- The last `n` terms may be summed apart, under other names. -/
theorem total_add (f g : Nat → R) (m n : Nat) (same : ∀ k, k < n → f (m + k) = g k) :
    total f (m + n) = total f m + total g n := by
  induction n with
  | zero => exact (Lean.Grind.Semiring.add_zero _).symm
  | succ n ih =>
    rw [← Nat.add_assoc, total_succ, total_succ, ih fun k h => same k (by omega), same n (by omega)]
    exact Lean.Grind.Semiring.add_assoc ..

theorem total_rows (x : Nat → Nat → R) (M N : Nat) :
    total (fun k => x (k / N) (k % N)) (M * N) = total (fun i => total (x i) N) M := by
  induction M with
  | zero => rw [Nat.zero_mul]; rfl
  | succ M ih =>
    rw [Nat.succ_mul, total_succ, ← ih]
    refine total_add _ _ _ _ fun k h => ?_
    rw [Nat.mul_comm, Nat.mul_add_div (by omega), Nat.mul_add_mod, Nat.div_eq_of_lt h,
      Nat.mod_eq_of_lt h, Nat.add_zero]
end

/-- For any commutative ring. -/
theorem flattened :
    ∀ (R : Type) [Lean.Grind.CommRing R] (M : Nat) (N : Nat) (x : Int → Int → R),
    (((0 : Int) ≤ (M : Int)) ∧ ((M : Int) < (1099511627777 : Int))) →
    (((0 : Int) ≤ (N : Int)) ∧ ((N : Int) < (1099511627777 : Int))) →
    ((Nat.rec (motive := fun _ => R) (0 : R) (fun k2 s2 => (s2 + (x ((k2 : Int) / (N : Int)) ((k2 : Int) % (N : Int))))) ((M : Int) * (N : Int)).toNat) = (Nat.rec (motive := fun _ => R) (0 : R) (fun k3 s3 => (s3 + (Nat.rec (motive := fun _ => R) (0 : R) (fun k4 s4 => (s4 + (x (k3 : Int) (k4 : Int)))) N))) M)) := by
  intro R _ M N x _ _
  exact total_rows (fun i j => x i j) M N
