prelude
import Init.Data.AC
import Init.Data.Int.DivMod.Lemmas
import Init.Data.Int.Pow
import Init.Data.Nat.Coprime
import Tokitai.Matmul

/-!
# Valuations, and the digits of integers in base `p`

Valuations appear as bounds, `p ^ v ∣ x`, so that zero is no special case. Only `valuation_mul`
needs `p` to be prime.
-/

namespace Tokitai

/-! ## Sums of integers -/

local notation "∑ " k:max " < " n ", " term:67 => sum (0 : Int) (· + ·) n fun k => term

namespace IntSum

theorem laws : IsCommMonoid (0 : Int) (· + ·) := ⟨Int.add_assoc, Int.add_comm, Int.add_zero⟩

theorem mul_left (x : Int) (n : Nat) (f : Nat → Int) : x * (∑ k < n, f k) = ∑ k < n, x * f k :=
  mul_sum Int.mul_zero Int.mul_add x n f

theorem mul_right (x : Int) (n : Nat) (f : Nat → Int) : (∑ k < n, f k) * x = ∑ k < n, f k * x := by
  rw [Int.mul_comm, mul_left]
  exact sum_congr fun _ _ => Int.mul_comm ..

/-- Sums of congruent terms are congruent. -/
theorem emod_congr {m : Int} {n : Nat} {f g : Nat → Int} (same : ∀ k, k < n → f k % m = g k % m) :
    (∑ k < n, f k) % m = (∑ k < n, g k) % m := by
  induction n with
  | zero => rfl
  | succ n ih =>
    rw [sum_succ, sum_succ, Int.add_emod, ih fun k hk => same k (Nat.lt_succ_of_lt hk),
      same n n.lt_succ_self, ← Int.add_emod]

end IntSum

/-! ## Valuations of sums and products -/

/-- The valuation of `x` is at least `v`: its first `v` digits in base `p` are zero. -/
def ValuationAtLeast (p x : Int) (v : Nat) : Prop := x % p ^ v = 0

namespace ValuationAtLeast

variable {p x y : Int} {v w : Nat}

theorem dvd (h : ValuationAtLeast p x v) : p ^ v ∣ x := Int.dvd_of_emod_eq_zero h

theorem of_dvd (h : p ^ v ∣ x) : ValuationAtLeast p x v := Int.emod_eq_zero_of_dvd h

theorem mono (h : ValuationAtLeast p x v) (le : w ≤ v) : ValuationAtLeast p x w :=
  of_dvd (Int.dvd_trans ⟨p ^ (v - w), by rw [← Int.pow_add, Nat.add_sub_cancel' le]⟩ h.dvd)

theorem add (hx : ValuationAtLeast p x v) (hy : ValuationAtLeast p y v) :
    ValuationAtLeast p (x + y) v :=
  of_dvd (Int.dvd_add hx.dvd hy.dvd)

theorem mul (hx : ValuationAtLeast p x v) (hy : ValuationAtLeast p y w) :
    ValuationAtLeast p (x * y) (v + w) :=
  of_dvd (Int.pow_add .. ▸ Int.mul_dvd_mul hx.dvd hy.dvd)

end ValuationAtLeast

/-- The valuation of a sum is at least the lesser of those of its terms. -/
theorem ultrametric (p : Int) (v w : Nat) (x y : Int) (hx : ValuationAtLeast p x v)
    (hy : ValuationAtLeast p y w) : ValuationAtLeast p (x + y) (if v < w then v else w) := by
  split
  next less => exact hx.add (hy.mono (Nat.le_of_lt less))
  next more => exact (hx.mono (Nat.le_of_not_lt more)).add hy

/-- No number strictly between `1` and `q` divides `p`. For `p = q > 1`, this says `p` is prime. -/
def NoDivisorBelow (p : Int) (q : Nat) : Prop := ∀ d : Nat, d < q → ¬ 1 < (d : Int) ∨ ¬ p % d = 0

/-- Euclid's lemma: a prime that divides a product divides one of its factors. -/
theorem NoDivisorBelow.dvd_mul {q : Nat} (prime : NoDivisorBelow q q) (pos : 0 < q) {x y : Int}
    (product : (q : Int) ∣ x * y) (left : ¬ (q : Int) ∣ x) : (q : Int) ∣ y := by
  rw [Int.ofNat_dvd_left] at product left ⊢
  have divides := Nat.gcd_dvd_left q x.natAbs
  have proper : q.gcd x.natAbs < q :=
    Nat.lt_of_le_of_ne (Nat.le_of_dvd pos divides) fun all => left (all ▸ Nat.gcd_dvd_right ..)
  have small : ¬ 1 < q.gcd x.natAbs := fun large =>
    (prime _ proper).elim (· (Int.ofNat_lt.2 large))
      (· (Int.emod_eq_zero_of_dvd (Int.ofNat_dvd.2 divides)))
  have coprime : q.Coprime x.natAbs :=
    Nat.le_antisymm (Nat.le_of_not_lt small) (Nat.gcd_pos_of_pos_left _ pos)
  exact coprime.dvd_of_dvd_mul_left (Int.natAbs_mul x y ▸ product)

/-- The valuation of `x` is exactly `v`. -/
def HasValuation (p x : Int) (v : Nat) : Prop :=
  ValuationAtLeast p x v ∧ ¬ ValuationAtLeast p x (v + 1)

theorem valuation_pow_mul {p u : Int} {v : Nat} (nonzero : p ≠ 0) :
    ValuationAtLeast p (p ^ v * u) (v + 1) ↔ p ∣ u := by
  rw [ValuationAtLeast, ← Int.dvd_iff_emod_eq_zero, Int.pow_succ,
    Int.mul_dvd_mul_iff_left (Int.pow_ne_zero nonzero)]

/-- For a prime `p`, the valuation of a product is the sum of those of its factors. -/
theorem valuation_mul (p : Int) (q v w : Nat) (x y : Int) (base : p = q ∧ 1 < p)
    (prime : NoDivisorBelow p q) (hx : HasValuation p x v) (hy : HasValuation p y w) :
    HasValuation p (x * y) (v + w) := by
  obtain ⟨rfl, large⟩ := base
  obtain ⟨s, rfl⟩ := hx.1.dvd
  obtain ⟨t, rfl⟩ := hy.1.dvd
  have pos : 0 < (q : Int) := Int.lt_trans Int.zero_lt_one large
  have unit {u v} := @valuation_pow_mul q u v (Int.ne_of_gt pos)
  refine ⟨hx.1.mul hy.1, fun more => hy.2 (unit.2 ?_)⟩
  rw [Int.mul_assoc, Int.mul_left_comm s, ← Int.mul_assoc, ← Int.pow_add, unit] at more
  exact prime.dvd_mul (Int.natCast_pos.1 pos) more (mt unit.2 hx.2)

/-! ## The layered product -/

/-- The `digits` digits of `x` that follow its first `d`. -/
def digitsAfter (p : Int) (d digits : Nat) (x : Int) : Int := x / p ^ d % p ^ digits

/-- Factors of valuations `v` and `w` can give up `d` and `e` digits, which make `shift` in all. -/
def MayShift (v w d e shift : Nat) : Prop := (d ≤ v ∧ e ≤ w) ∧ d + e = shift

/-- A residue modulo `p ^ digits`, moved up by `shift` places. -/
theorem emod_pow_mul_pow {p : Int} (pos : 0 < p) (shift digits : Nat) (x : Int) :
    x % p ^ digits * p ^ shift = x * p ^ shift % p ^ (shift + digits) := by
  rw [Int.pow_add, Int.mul_comm x, Int.mul_emod_mul_of_pos _ _ (Int.pow_pos pos), Int.mul_comm]

/-- A product is known to `d + e + digits` digits from the `digits` digits of each factor that
follow its `d` or `e` zeros. -/
theorem mul_by_digitsAfter {p x y : Int} {d e : Nat} (pos : 0 < p) (digits : Nat)
    (hx : ValuationAtLeast p x d) (hy : ValuationAtLeast p y e) :
    x * y % p ^ (d + e + digits)
      = digitsAfter p d digits x * digitsAfter p e digits y * p ^ (d + e)
        % p ^ (d + e + digits) := by
  rw [← emod_pow_mul_pow pos, digitsAfter, digitsAfter, ← Int.mul_emod, emod_pow_mul_pow pos,
    Int.pow_add p d e, Int.mul_assoc, Int.mul_left_comm (y / _), Int.ediv_mul_cancel hy.dvd,
    ← Int.mul_assoc, Int.ediv_mul_cancel hx.dvd]

/-- A layered product relies on this. The terms that vanish are skipped. Each other one is computed
in the stratum of its shift `s`, to the digits that are left, and the strata are summed. -/
theorem layered_dot (K N : Nat) (p : Int) (a b : Nat → Int) (da db digits shift va vb : Nat → Nat)
    (pos : 0 < p)
    (ha : ∀ k, k < K → ValuationAtLeast p (a k) (va k))
    (hb : ∀ k, k < K → ValuationAtLeast p (b k) (vb k))
    (terms : ∀ k, k < K → N ≤ va k + vb k ∨ MayShift (va k) (vb k) (da k) (db k) (shift k))
    (precision : ∀ s, s < N → s + digits s = N) :
    (∑ k < K, a k * b k) % p ^ N
      = (∑ s < N, (∑ k < K, if ¬ N ≤ va k + vb k ∧ shift k = s
          then digitsAfter p (da k) (digits s) (a k) * digitsAfter p (db k) (digits s) (b k)
          else 0) % p ^ digits s * p ^ s) % p ^ N := by
  let own s k := if ¬ N ≤ va k + vb k ∧ shift k = s then a k * b k else 0
  refine Eq.trans (b := (∑ s < N, ∑ k < K, own s k) % p ^ N) ?_ (IntSum.emod_congr fun s hs => ?_)
  · rw [sum_exchange IntSum.laws]
    refine IntSum.emod_congr fun k hk => ?_
    by_cases vanishes : N ≤ va k + vb k
    · have none : (∑ s < N, own s k) = ∑ s < N, 0 * own s k :=
        sum_congr fun s _ => (if_neg fun h => h.1 vanishes).trans (Int.zero_mul _).symm
      rw [none, ← IntSum.mul_left, Int.zero_mul, Int.zero_emod]
      exact ((ha k hk).mul (hb k hk)).mono vanishes
    · obtain ⟨⟨left, right⟩, total⟩ := (terms k hk).resolve_left vanishes
      have low : shift k < N :=
        total ▸ Nat.lt_of_le_of_lt (Nat.add_le_add left right) (Nat.lt_of_not_le vanishes)
      refine congrArg (· % p ^ N) ((sum_single IntSum.laws low fun _ => a k * b k).symm.trans ?_)
      refine sum_congr fun s _ => ?_
      by_cases here : s = shift k
      · exact (if_pos here).trans (if_pos ⟨vanishes, here.symm⟩).symm
      · exact (if_neg here).trans (if_neg fun h => here h.2.symm).symm
  · rw [emod_pow_mul_pow pos, precision s hs, Int.emod_emod, IntSum.mul_right]
    refine IntSum.emod_congr fun k hk => ?_
    by_cases here : ¬ N ≤ va k + vb k ∧ shift k = s
    · obtain ⟨⟨left, right⟩, total⟩ := (terms k hk).resolve_left here.1
      have term := mul_by_digitsAfter pos (digits s) ((ha k hk).mono left) ((hb k hk).mono right)
      rw [total, here.2, precision s hs] at term
      simp only [own, if_pos here, term]
    · simp only [own, if_neg here, Int.zero_mul]

/-! ## Coarse residues

The rule that truncates early relies on these: an op on residues modulo `m`, taken modulo a divisor
`q`, is the same op on its operands modulo `q`. -/

theorem coarse_truncate (m q x : Int) (divides : m % q = 0) : x % m % q = x % q :=
  Int.emod_emod_of_dvd x (Int.dvd_of_emod_eq_zero divides)

theorem coarse_add (m q x y : Int) (divides : m % q = 0) :
    (x + y) % m % q = (x % q + y % q) % q := by
  rw [coarse_truncate m q _ divides, Int.add_emod]

theorem coarse_mul (m q x y : Int) (divides : m % q = 0) :
    x * y % m % q = x % q * (y % q) % q := by
  rw [coarse_truncate m q _ divides, Int.mul_emod]

theorem coarse_neg (m q x : Int) (divides : m % q = 0) : (m - x) % m % q = (q - x % q) % q := by
  rw [coarse_truncate m q _ divides, Int.sub_emod m, divides, Int.sub_emod q, Int.emod_self,
    Int.emod_emod]

theorem coarse_sub (m q x y : Int) (divides : m % q = 0) :
    (x + (m - y)) % m % q = (x % q + (q - y % q)) % q := by
  rw [coarse_add m q _ _ divides, ← coarse_truncate m q (m - y) divides, coarse_neg m q y divides,
    Int.add_emod_emod]

theorem coarse_fold {m q : Int} (K : Nat) {f g : Nat → Int} (divides : m % q = 0)
    (same : ∀ k, f k % q = g k % q) :
    fold K 0 (fun k acc => (acc + f k) % m) % q = fold K 0 fun k acc => (acc + g k) % q := by
  induction K with
  | zero => exact Int.zero_emod q
  | succ K ih =>
    refine (coarse_add m q _ _ divides).trans ?_
    rw [same, Int.add_emod_emod]
    exact congrArg (fun acc => (acc + g K) % q) ih

theorem coarse_sum (K : Nat) (m q : Int) (f : Nat → Int) (divides : m % q = 0) :
    fold K 0 (fun k acc => (acc + f k) % m) % q = fold K 0 fun k acc => (acc + f k % q) % q :=
  coarse_fold K divides fun _ => (Int.emod_emod ..).symm

theorem coarse_dot (K : Nat) (m q : Int) (a b : Nat → Int) (divides : m % q = 0) :
    fold K 0 (fun k acc => (acc + a k * b k) % m) % q
      = fold K 0 fun k acc => (acc + a k % q * (b k % q)) % q :=
  coarse_fold K divides fun _ => Int.mul_emod ..

/-! ## Precision -/

/-- Factors of valuations `va` and `vb`, known to `pa` and `pb` digits, fix `N` digits of their
product. -/
def FixesDigits (va vb pa pb N : Nat) : Prop := ((va ≤ pa ∧ vb ≤ pb) ∧ N ≤ pa + vb) ∧ N ≤ va + pb

/-- The precision of p-adic matrix products relies on this: however `a` and `b` move within their
precisions, by `ea` and `eb`, their dot product keeps its first `N` digits. -/
theorem ball_dot (K N : Nat) (p : Int) (a b ea eb : Nat → Int) (pa pb va vb : Nat → Nat)
    (bounds : ∀ k, k < K →
      ((ValuationAtLeast p (a k) (va k) ∧ ValuationAtLeast p (b k) (vb k))
        ∧ ValuationAtLeast p (ea k) (pa k)) ∧ ValuationAtLeast p (eb k) (pb k))
    (enough : ∀ k, k < K → FixesDigits (va k) (vb k) (pa k) (pb k) N) :
    ValuationAtLeast p ((∑ k < K, (a k + ea k) * (b k + eb k)) - ∑ k < K, a k * b k) N := by
  refine Int.emod_eq_emod_iff_emod_sub_eq_zero.1 (IntSum.emod_congr fun k hk => ?_)
  obtain ⟨⟨⟨ha, hb⟩, hea⟩, heb⟩ := bounds k hk
  obtain ⟨⟨⟨_, within⟩, left⟩, right⟩ := enough k hk
  have error : (a k * eb k + ea k * (b k + eb k)) % p ^ N = 0 :=
    ((ha.mul heb).mono right).add ((hea.mul (hb.add (heb.mono within))).mono left)
  rw [Int.add_mul, Int.mul_add, Int.add_assoc, ← Int.add_emod_emod, error, Int.add_zero]

/-! ## Polynomials -/

/-- The value at `x` of the polynomial with the `n` coefficients `c`. It is also the number whose
limbs in base `x` they are. -/
noncomputable def polynomial (n : Nat) (c : Nat → Int) (x : Int) : Int := ∑ k < n, c k * x ^ k

/-- The coefficients of the derivative of the polynomial with coefficients `c`. -/
def derivative (c : Nat → Int) (k : Nat) : Int := (k + 1 : Nat) * c (k + 1)

/-- The binomial theorem, to first order in `s`. -/
theorem pow_first_order (x s : Int) (k : Nat) :
    ∃ r, (x + s) ^ (k + 1) = x ^ (k + 1) + (k + 1 : Nat) * x ^ k * s + s * s * r := by
  induction k with
  | zero => exact ⟨0, by simp [Int.pow_succ]⟩
  | succ k ih =>
    obtain ⟨r, ih⟩ := ih
    refine ⟨(k + 1 : Nat) * x ^ k + r * (x + s), ?_⟩
    rw [Int.pow_succ, ih, Int.natCast_succ (k + 1)]
    simp only [Int.pow_succ, Int.mul_add, Int.add_mul, Int.one_mul]
    ac_rfl

/-- Taylor's formula, to first order in `s`. -/
theorem polynomial_first_order (D : Nat) (c : Nat → Int) (x s : Int) :
    ∃ r, polynomial (D + 1) c (x + s)
      = polynomial (D + 1) c x + polynomial D (derivative c) x * s + s * s * r := by
  unfold polynomial
  induction D with
  | zero =>
    refine ⟨0, ?_⟩
    show 0 + c 0 * (x + s) ^ 0 = 0 + c 0 * x ^ 0 + 0 * s + s * s * 0
    simp
  | succ D ih =>
    obtain ⟨r, ih⟩ := ih
    obtain ⟨t, top⟩ := pow_first_order x s D
    refine ⟨r + c (D + 1) * t, ?_⟩
    rw [sum_succ (D + 1), sum_succ (D + 1), ih, top, sum_succ D fun k => derivative c k * x ^ k,
      derivative]
    simp only [Int.mul_add, Int.add_mul]
    ac_rfl

/-- Lifting roots relies on this: Newton's step doubles the digits to which a polynomial
vanishes. -/
theorem hensel_step (D N : Nat) (p step x : Int) (c : Nat → Int)
    (small : ValuationAtLeast p step N)
    (newton : ValuationAtLeast p
      (polynomial (D + 1) c x + polynomial D (derivative c) x * step) (N * 2)) :
    ValuationAtLeast p (polynomial (D + 1) c (x + step)) (N * 2) := by
  obtain ⟨r, taylor⟩ := polynomial_first_order D c x step
  rw [taylor]
  exact newton.add (.of_dvd (Int.dvd_trans (Nat.mul_two N ▸ small.mul small).dvd ⟨r, rfl⟩))

/-- The sum of `f i j` over the `i < L` and `j < M` with `i + j = d`. -/
noncomputable def antidiagonal (L M : Nat) (f : Nat → Nat → Int) (d : Nat) : Int :=
  ∑ i < L, ∑ j < M, if i + j = d then f i j else 0

/-- The terms of a double sum may be collected by degree. -/
theorem polynomial_antidiagonal (L M : Nat) (f : Nat → Nat → Int) (x : Int) :
    polynomial (L + M) (antidiagonal L M f) x = ∑ i < L, ∑ j < M, f i j * x ^ (i + j) := by
  simp only [polynomial, antidiagonal, IntSum.mul_right]
  rw [sum_exchange IntSum.laws]
  refine sum_congr fun i hi => ?_
  rw [sum_exchange IntSum.laws]
  refine sum_congr fun j hj => ?_
  rw [← sum_single IntSum.laws (Nat.add_lt_add hi hj) fun d => f i j * x ^ d]
  refine sum_congr fun d _ => ?_
  by_cases degree : i + j = d
  · rw [if_pos degree, if_pos degree.symm]
  · rw [if_neg degree, if_neg (Ne.symm degree), Int.zero_mul]

theorem polynomial_mul (L M : Nat) (a b : Nat → Int) (x : Int) :
    polynomial L a x * polynomial M b x = ∑ i < L, ∑ j < M, a i * b j * x ^ (i + j) := by
  rw [polynomial, IntSum.mul_right]
  refine sum_congr fun i _ => ?_
  rw [polynomial, IntSum.mul_left]
  refine sum_congr fun j _ => ?_
  rw [Int.pow_add, Int.mul_assoc, Int.mul_left_comm (x ^ i), Int.mul_assoc]

/-- Products of big integers and of extension-field polynomials rely on this: limb `d` of a dot
product gathers the dot products of the limbs `i` and `j` with `i + j = d`. -/
theorem dot_by_limbs (K L M : Nat) (p : Int) (a b : Nat → Nat → Int) :
    (∑ k < K, polynomial L (a · k) p * polynomial M (b · k) p)
      = polynomial (L + M) (antidiagonal L M fun i j => ∑ k < K, a i k * b j k) p := by
  simp only [polynomial_antidiagonal, polynomial_mul, IntSum.mul_right]
  rw [sum_exchange IntSum.laws]
  exact sum_congr fun _ _ => sum_exchange IntSum.laws ..

end Tokitai
