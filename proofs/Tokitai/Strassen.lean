prelude
import Tokitai.Words

/-!
# Strassen's product in Winograd's form, modulo `p`

`a` and `c` are a row of the upper and of the lower half of the left operand; `b` and `d` are a
column of the left and of the right half of the right operand. The inner axis, of length `K`, is
padded to `2 * H` and cut at `H`. Seven dot products of length `H` give one entry of each quadrant.
-/

namespace Tokitai

namespace Winograd

/-- Addition and subtraction of residues. -/
def plus (p x y : Int) : Int := (x + y) % p
def minus (p x y : Int) : Int := (x + (p - y)) % p

variable (H K : Nat) (p : Int) (a b c d : Nat → Int)

/-! The seven products. -/

noncomputable def m₁ : Int := dotMod p H (pad K a) (pad K b)

noncomputable def m₂ : Int := dotMod p H (fun k => pad K a (k + H)) fun k => pad K b (k + H)

noncomputable def m₃ : Int := dotMod p H
  (fun k => minus p (minus p (plus p (pad K a k) (pad K a (k + H))) (pad K c k)) (pad K c (k + H)))
  fun k => pad K d (k + H)

noncomputable def m₄ : Int := dotMod p H (fun k => pad K c (k + H))
  fun k => minus p (minus p (plus p (pad K b k) (pad K d (k + H))) (pad K d k)) (pad K b (k + H))

noncomputable def m₅ : Int := dotMod p H (fun k => plus p (pad K c k) (pad K c (k + H)))
  fun k => minus p (pad K d k) (pad K b k)

noncomputable def m₆ : Int := dotMod p H
  (fun k => minus p (plus p (pad K c k) (pad K c (k + H))) (pad K a k))
  fun k => minus p (plus p (pad K b k) (pad K d (k + H))) (pad K d k)

noncomputable def m₇ : Int := dotMod p H (fun k => minus p (pad K a k) (pad K c k))
  fun k => minus p (pad K d (k + H)) (pad K d k)

variable {H K p a b c d}

/-! Each operation on residues is the reduction of the same operation on integers. -/

theorem plus_eq (x y : Int) : plus p x y = (x + y) % p := rfl

theorem minus_eq (x y : Int) : minus p x y = (x - y) % p :=
  (Congruent.refl x).add (Congruent.refl y).neg

theorem dotMod_eq : dotMod p H a b = total H (fun k => a k * b k) % p := totalMod_zero

theorem dotMod_emod_left : dotMod p H (fun k => a k % p) b = dotMod p H a b := by
  rw [dotMod_eq, dotMod_eq]
  exact Congruent.total fun _ _ => Modular.mul_emod_left ..

theorem dotMod_emod_right : dotMod p H a (fun k => b k % p) = dotMod p H a b := by
  rw [dotMod_eq, dotMod_eq]
  exact Congruent.total fun _ _ => Modular.mul_emod_right ..

theorem plus_totals :
    plus p (total H a % p) (total H b % p) = total H (fun k => a k + b k) % p := by
  rw [plus_eq, ← Int.add_emod, total_add]

theorem minus_totals :
    minus p (total H a % p) (total H b % p) = total H (fun k => a k - b k) % p := by
  rw [minus_eq, ← Int.sub_emod, total_sub]

/-! So each product is the reduction of a sum of integers. -/

theorem m₃_eq : m₃ H K p a c d = total H (fun k =>
    (pad K a k + pad K a (k + H) - pad K c k - pad K c (k + H)) * pad K d (k + H)) % p := by
  simp only [m₃, plus_eq, minus_eq, Int.emod_sub_emod]
  rw [dotMod_emod_left, dotMod_eq]

theorem m₄_eq : m₄ H K p b c d = total H (fun k =>
    pad K c (k + H) * (pad K b k + pad K d (k + H) - pad K d k - pad K b (k + H))) % p := by
  simp only [m₄, plus_eq, minus_eq, Int.emod_sub_emod]
  rw [dotMod_emod_right, dotMod_eq]

theorem m₅_eq : m₅ H K p b c d = total H (fun k =>
    (pad K c k + pad K c (k + H)) * (pad K d k - pad K b k)) % p := by
  simp only [m₅, plus_eq, minus_eq]
  rw [dotMod_emod_left, dotMod_emod_right, dotMod_eq]

theorem m₆_eq : m₆ H K p a b c d = total H (fun k =>
    (pad K c k + pad K c (k + H) - pad K a k) * (pad K b k + pad K d (k + H) - pad K d k)) % p := by
  simp only [m₆, plus_eq, minus_eq, Int.emod_sub_emod]
  rw [dotMod_emod_left, dotMod_emod_right, dotMod_eq]

theorem m₇_eq : m₇ H K p a c d = total H (fun k =>
    (pad K a k - pad K c k) * (pad K d (k + H) - pad K d k)) % p := by
  simp only [m₇, minus_eq]
  rw [dotMod_emod_left, dotMod_emod_right, dotMod_eq]

/-- A dot product is a sum of `H` terms, each of which stands for one term from either half. -/
theorem dotMod_halves (enough : K ≤ H * 2) {f : Nat → Int}
    (same : ∀ k, pad K a k * pad K b k + pad K a (k + H) * pad K b (k + H) = f k) :
    dotMod p K a b = total H f % p := by
  rw [dotMod_padded enough, total_halves, total_congr fun k _ => same k]

end Winograd

open Winograd

variable (H K : Nat) (p : Int) (a b c d : Nat → Int)

/-- The upper left quadrant. -/
theorem strassen_winograd_0 (enough : K ≤ H * 2) :
    dotMod p K a b = plus p (m₁ H K p a b) (m₂ H K p a b) := by
  rw [m₁, m₂, dotMod_eq (H := H), dotMod_eq (H := H), plus_totals]
  exact dotMod_halves enough fun _ => rfl

/-- The upper right quadrant. -/
theorem strassen_winograd_1 (enough : K ≤ H * 2) :
    dotMod p K a d = plus p (plus p (plus p (m₁ H K p a b) (m₃ H K p a c d)) (m₅ H K p b c d))
      (m₆ H K p a b c d) := by
  rw [m₁, dotMod_eq (H := H), m₃_eq, m₅_eq, m₆_eq, plus_totals, plus_totals, plus_totals]
  refine dotMod_halves enough fun k => ?_
  simp only [Int.add_mul, Int.sub_mul, Int.mul_add, Int.mul_sub]; omega

/-- The lower left quadrant. -/
theorem strassen_winograd_2 (enough : K ≤ H * 2) :
    dotMod p K c b = minus p (plus p (plus p (m₁ H K p a b) (m₆ H K p a b c d)) (m₇ H K p a c d))
      (m₄ H K p b c d) := by
  rw [m₁, dotMod_eq (H := H), m₄_eq, m₆_eq, m₇_eq, plus_totals, plus_totals, minus_totals]
  refine dotMod_halves enough fun k => ?_
  simp only [Int.add_mul, Int.sub_mul, Int.mul_add, Int.mul_sub]; omega

/-- The lower right quadrant. -/
theorem strassen_winograd_3 (enough : K ≤ H * 2) :
    dotMod p K c d = plus p (plus p (plus p (m₁ H K p a b) (m₅ H K p b c d)) (m₆ H K p a b c d))
      (m₇ H K p a c d) := by
  rw [m₁, dotMod_eq (H := H), m₅_eq, m₆_eq, m₇_eq, plus_totals, plus_totals, plus_totals]
  refine dotMod_halves enough fun k => ?_
  simp only [Int.add_mul, Int.sub_mul, Int.mul_add, Int.mul_sub]; omega

/-- A Strassen step relies on this: the row `x` and the column `y` lie in some quadrant. -/
theorem strassen_winograd (H K column : Nat) (p : Int) (row : Nat) (a b c d x y : Nat → Int)
    (enough : K ≤ H * 2) (hx : ∀ k, k < K → x k = if row = 0 then a k else c k)
    (hy : ∀ k, k < K → y k = if column = 0 then b k else d k) :
    dotMod p K x y =
      if row = 0 then
        if column = 0 then plus p (m₁ H K p a b) (m₂ H K p a b)
        else plus p (plus p (plus p (m₁ H K p a b) (m₃ H K p a c d)) (m₅ H K p b c d))
          (m₆ H K p a b c d)
      else
        if column = 0 then
          minus p (plus p (plus p (m₁ H K p a b) (m₆ H K p a b c d)) (m₇ H K p a c d))
            (m₄ H K p b c d)
        else plus p (plus p (plus p (m₁ H K p a b) (m₅ H K p b c d)) (m₆ H K p a b c d))
          (m₇ H K p a c d) := by
  have chosen : dotMod p K x y = dotMod p K (fun k => if row = 0 then a k else c k)
      fun k => if column = 0 then b k else d k := by
    rw [dotMod_eq, dotMod_eq, total_congr fun k hk => by rw [hx k hk, hy k hk]]
  rw [chosen]
  by_cases upper : row = 0 <;> by_cases left : column = 0 <;> simp only [upper, left, ↓reduceIte]
  · exact strassen_winograd_0 H K p a b enough
  · exact strassen_winograd_1 H K p a b c d enough
  · exact strassen_winograd_2 H K p a b c d enough
  · exact strassen_winograd_3 H K p a b c d enough

end Tokitai
