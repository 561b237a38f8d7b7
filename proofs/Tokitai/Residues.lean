prelude
import Tokitai.Words

/-!
# A dot product by the Chinese remainder theorem

A sum `S` of integers is taken modulo `R` moduli `m r` of one byte each. `M` is a common multiple
of them, `P r` is `M / m r`, and the `u r` satisfy `∑ u r * P r ≡ 1` modulo `M`. From the residues
`Y r` of `u r * S` comes `∑ Y r * P r = S + t * M`, and `t` is found in fixed point.
-/

namespace Tokitai

section
variable {n R : Nat} {M S h scale half : Int} {f g m P u w Y : Nat → Int}

theorem total_le (le : ∀ k, k < n → f k ≤ g k) : total n f ≤ total n g := by
  induction n with
  | zero => exact Int.le_refl 0
  | succ n ih =>
    exact Int.add_le_add (ih fun k hk => le k (Nat.lt_succ_of_lt hk)) (le n n.lt_succ_self)

theorem total_const (c : Int) : total n (fun _ => c) = n * c := by
  induction n with
  | zero => exact (Int.zero_mul c).symm
  | succ n ih => rw [total_succ, ih, Int.natCast_succ, Int.add_mul, Int.one_mul]

/-- The range of a product of two numbers in `[-h, g]`, where `h ≤ g`. -/
theorem product_range {g x y : Int} (h0 : 0 ≤ h) (hg : h ≤ g) (hx : -h ≤ x ∧ x ≤ g)
    (hy : -h ≤ y ∧ y ≤ g) : -(g * h) ≤ x * y ∧ x * y ≤ g * g := by
  have g0 := Int.le_trans h0 hg
  rcases Int.le_total 0 x with x0 | x0
  · have := Int.mul_le_mul_of_nonneg_left hy.1 x0
    have := Int.mul_le_mul_of_nonneg_left hy.2 x0
    have := Int.mul_le_mul_of_nonneg_right hx.2 h0
    have := Int.mul_le_mul_of_nonneg_right hx.2 g0
    simp only [Int.mul_neg] at *; omega
  · have := Int.mul_le_mul_of_nonpos_left x0 (Int.le_trans (Int.neg_le_neg hg) hy.1)
    have := Int.mul_le_mul_of_nonpos_left x0 hy.2
    have := Int.mul_le_mul_of_nonneg_right hx.1 g0
    have := Int.mul_le_mul_of_nonneg_right hg g0
    simp only [Int.mul_neg, Int.neg_mul, Int.mul_comm g h] at *; omega

/-- The Chinese remainder theorem: the residues of `u r * S` give `S` modulo `M`. -/
theorem chinese_remainder (cofactor : ∀ r, r < R → m r * P r = M)
    (inverse : total R (fun r => u r * P r) % M = 1)
    (residues : ∀ r, r < R → Congruent (m r) (Y r) (S * u r)) :
    Congruent M (total R fun r => Y r * P r) S := by
  have term r (hr : r < R) : Congruent M (Y r * P r) (u r * P r * S) := by
    refine .of_sub (Int.emod_eq_zero_of_dvd ?_)
    rw [Int.mul_comm _ S, ← Int.mul_assoc, ← Int.sub_mul, ← cofactor r hr]
    exact Int.mul_dvd_mul_right _ (residues r hr).dvd
  refine (Congruent.total term).trans ?_
  rw [total_mul, Congruent, ← Modular.mul_emod_left, inverse, Int.one_mul]

/-- If `w` is `scale / m` rounded up, a byte `y` times `w` is within 256 of `y * scale / m`. -/
theorem fixed_point_term {m P w y : Int} (hM : 0 < M) (hm : 0 < m) (cofactor : m * P = M)
    (hw : scale ≤ w * m ∧ w * m < scale + m) (hy : Below 256 y) :
    y * P * scale ≤ y * w * M ∧ y * w * M ≤ y * P * scale + 256 * M := by
  have hP : 0 ≤ P := Int.le_of_lt (Int.pos_of_mul_pos_right (cofactor ▸ hM) hm)
  have low := Int.mul_le_mul_of_nonneg_right hw.1 hP
  have high := Int.mul_le_mul_of_nonneg_right (Int.le_of_lt hw.2) hP
  simp only [Int.add_mul, Int.mul_assoc, cofactor, Int.mul_comm scale] at low high ⊢
  refine ⟨Int.mul_le_mul_of_nonneg_left low hy.1,
    Int.le_trans (Int.mul_le_mul_of_nonneg_left high hy.1) ?_⟩
  rw [Int.mul_add]
  exact Int.add_le_add_left
    (Int.mul_le_mul_of_nonneg_right (Int.le_of_lt hy.2) (Int.le_of_lt hM)) _

/-- If `S / M` and the rounding errors together stay within one unit, then the sum in fixed point
tells how often `M` goes into `∑ Y r * P r - S`. -/
theorem fixed_point_quotient {t : Int} (hM : 0 < M) (hscale : 0 < scale)
    (term : ∀ r, r < R →
      Y r * P r * scale ≤ Y r * w r * M ∧ Y r * w r * M ≤ Y r * P r * scale + 256 * M)
    (rebuilt : total R (fun r => Y r * P r) = S + t * M) (low : 0 ≤ S * scale + half * M)
    (high : S * scale + (half + R * 256) * M < scale * M) :
    (half + total R fun r => Y r * w r) / scale = t := by
  have above := total_le fun r hr => (term r hr).1
  have below := total_le fun r hr => (term r hr).2
  rw [total_mul scale, total_mul M, rebuilt, Int.add_mul, Int.mul_right_comm] at above
  rw [total_add, total_const, total_mul scale, total_mul M, rebuilt, Int.add_mul,
    Int.mul_right_comm] at below
  rw [Int.add_mul, Int.mul_assoc] at high
  refine (Int.ediv_eq_iff_of_pos hscale).mpr
    ⟨Int.le_of_mul_le_mul_right ?_ hM, Int.lt_of_mul_lt_mul_right ?_ (Int.le_of_lt hM)⟩
  all_goals simp only [Int.add_mul]; omega

end

/-- The dot product of `alpha + x` and `beta + y * u - 128` modulo `m`, taken in `Q` words. -/
noncomputable def residue (Q : Nat) (m alpha beta u : Int) (x y : Nat → Int) : Int :=
  wordDot Q (fun k => (alpha + x k * 1) % m) (fun k => flipped ((beta + y k * u) % m)) % m

theorem residue_congruent {Q : Nat} {m alpha beta u h : Int} (x y : Nat → Int) (positive : 0 < m)
    (small : m ≤ 256) (halpha : (alpha + h) % m = 0) (hbeta : (beta + h * u - 128) % m = 0) :
    Congruent m (residue Q m alpha beta u x y)
      (total (Q * 4) (fun k => (x k - h) * (y k - h)) * u) := by
  rw [residue, wordDot_flipped (fun _ => .emod positive small _) fun _ => .emod positive small _,
    ← total_mul]
  refine .emod (.total fun k _ => ?_)
  rw [Int.mul_assoc]
  refine .mul (.emod (.of_sub ?_)) (((Congruent.refl _).emod.sub (.refl _)).trans (.of_sub ?_))
  · exact Eq.trans (congrArg (· % m) (by omega)) halpha
  · exact Eq.trans (congrArg (· % m) (by rw [Int.sub_mul]; omega)) hbeta

/-- `x` lies in `[0, top]`, and `x - h` is `a` or `a - p`. -/
def StandsFor (p h top x a : Int) : Prop := (x = a + h ∨ x = a + h - p) ∧ Below (top + 1) x

theorem StandsFor.congruent {p h top x a : Int} (hx : StandsFor p h top x a) :
    Congruent p (x - h) a := by
  rcases hx.1 with same | less
  · exact .of_eq (by omega)
  · exact (barrett p 1 _ a (by omega)).symm

theorem StandsFor.range {p h top x a : Int} (hx : StandsFor p h top x a) :
    -h ≤ x - h ∧ x - h ≤ top - h := by
  obtain ⟨-, low, high⟩ := hx; omega

/-- Products modulo a large `p` rely on this: the dot product of `x - h` and `y - h` is rebuilt
from its residues, with `c r` for `P r` and `wrap` for `-M` modulo `p`. -/
theorem dot_in_residues (K : Nat) (M : Int) (R : Nat) (h half p scale top wrap : Int)
    (P a alpha b beta c m u w x y : Nat → Int)
    (hx : ∀ k, k < words K * 4 → StandsFor p h top (x k) (pad K a k))
    (hy : ∀ k, k < words K * 4 → StandsFor p h top (y k) (pad K b k))
    (signs : ((0 ≤ h ∧ h * 2 ≤ top) ∧ 0 < M) ∧ 0 < scale)
    (moduli : ∀ r, r < R → (1 ≤ m r ∧ m r < 257) ∧ m r * P r = M)
    (offsets : ∀ r, r < R → (alpha r + h) % m r = 0 ∧ (beta r + h * u r - 128) % m r = 0)
    (weights : ∀ r, r < R → (scale ≤ w r * m r ∧ w r * m r < scale + m r) ∧ (c r - P r) % p = 0)
    (inverse : total R (fun r => u r * P r) % M = 1) (hwrap : (wrap + M) % p = 0)
    (low : scale * (words K * 4 : Nat) * (top - h) * h ≤ half * M)
    (high : scale * (words K * 4 : Nat) * (top - h) * (top - h) + (half + R * 256) * M
      < scale * M) :
    let Y r := residue (words K) (m r) (alpha r) (beta r) (u r) x y
    let wraps := fold R half (fun r acc => acc + Y r * w r) / scale
    dotMod p K a b = (total R (fun r => Y r * c r) + wraps * wrap) % p := by
  intro Y wraps
  obtain ⟨⟨⟨h0, htop⟩, hM⟩, hscale⟩ := signs
  let S := total (words K * 4) fun k => (x k - h) * (y k - h)
  have positive r (hr : r < R) : 0 < m r := (moduli r hr).1.1
  have small r (hr : r < R) : m r ≤ 256 := Int.le_of_lt_add_one (moduli r hr).1.2
  -- The residues give `S` up to a multiple `t` of `M`.
  obtain ⟨t, ht⟩ := (chinese_remainder (Y := Y) (S := S) (fun r hr => (moduli r hr).2) inverse
    fun r hr => residue_congruent x y (positive r hr) (small r hr) (offsets r hr).1
      (offsets r hr).2).dvd
  have rebuilt : total R (fun r => Y r * P r) = S + t * M := by rw [Int.mul_comm t]; omega
  -- `S` is small enough for the sum in fixed point to find `t`.
  have range k hk := product_range h0 (by omega) (hx k hk).range (hy k hk).range
  have above := Int.mul_le_mul_of_nonneg_left (total_le fun k hk => (range k hk).1)
    (Int.le_of_lt hscale)
  have below := Int.mul_le_mul_of_nonneg_left (total_le fun k hk => (range k hk).2)
    (Int.le_of_lt hscale)
  simp only [total_const, Int.mul_neg, ← Int.mul_assoc] at above below
  have found : wraps = t := by
    refine (congrArg (· / scale) (fold_eq_add_sum int_laws R half fun r => Y r * w r)).trans
      (fixed_point_quotient hM hscale (fun r hr => fixed_point_term hM (positive r hr)
        (moduli r hr).2 (weights r hr).1 (.emod (positive r hr) (small r hr) _)) rebuilt ?_ ?_)
    all_goals rw [Int.mul_comm S]; unfold S; omega
  -- Modulo `p`, both sides are `S`.
  have left : Congruent p S _ := .total fun k hk => (hx k hk).congruent.mul (hy k hk).congruent
  have right : Congruent p (total R (fun r => Y r * c r) + t * wrap) S := by
    refine ((Congruent.total fun r hr => .mul (.refl (Y r)) (.of_sub (weights r hr).2)).add
      (.mul (.refl t) (.of_sub (y := -M) (by rwa [Int.sub_neg])))).trans (.of_eq ?_)
    rw [rebuilt, Int.mul_neg, Int.add_neg_cancel_right]
  rw [found, dotMod_padded (le_words K)]
  exact (right.trans left).symm

end Tokitai
