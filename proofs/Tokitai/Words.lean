prelude
import Init.Omega
import Init.RCases
import Tokitai.Modular

/-!
# Sums modulo `p`, taken in machine words

A vector unit multiplies the four bytes of one word by those of another and adds the products.
These theorems bring sums modulo `p` into that form. Overflow is not their subject.
-/

namespace Tokitai

/-! ## Congruences -/

/-- `x ≡ y` modulo `p`. -/
def Congruent (p x y : Int) : Prop := x % p = y % p

namespace Congruent

variable {p x y z x' y' : Int}

theorem refl (x : Int) : Congruent p x x := rfl

theorem of_eq (h : x = y) : Congruent p x y := congrArg (· % p) h

theorem symm (h : Congruent p x y) : Congruent p y x := Eq.symm h

theorem trans (h : Congruent p x y) (h' : Congruent p y z) : Congruent p x z := Eq.trans h h'

theorem of_sub (h : (x - y) % p = 0) : Congruent p x y :=
  Int.emod_eq_emod_iff_emod_sub_eq_zero.mpr h

theorem dvd (h : Congruent p x y) : p ∣ x - y :=
  Int.dvd_of_emod_eq_zero (Int.emod_eq_emod_iff_emod_sub_eq_zero.mp h)

theorem emod (h : Congruent p x y) : Congruent p (x % p) y := (Int.emod_emod x p).trans h

theorem add (h : Congruent p x x') (h' : Congruent p y y') : Congruent p (x + y) (x' + y') := by
  rw [Congruent, Int.add_emod, h, h', ← Int.add_emod]

theorem sub (h : Congruent p x x') (h' : Congruent p y y') : Congruent p (x - y) (x' - y') := by
  rw [Congruent, Int.sub_emod, h, h', ← Int.sub_emod]

theorem mul (h : Congruent p x x') (h' : Congruent p y y') : Congruent p (x * y) (x' * y') := by
  rw [Congruent, Int.mul_emod, h, h', ← Int.mul_emod]

theorem neg (h : Congruent p x x') : Congruent p (p - x) (-x') :=
  Int.zero_sub x' ▸ sub (of_sub (by rw [Int.sub_zero, Int.emod_self])) h

/-- An offset added before a reduction may be taken off after it. -/
theorem offset (x c : Int) : Congruent p ((x + c) % p - c) x :=
  ((refl _).emod.sub (refl c)).trans (of_eq (Int.add_sub_cancel x c))

end Congruent

/-! ## Sums of integers -/

/-- `f 0 + f 1 + ⋯ + f (n - 1)`. -/
noncomputable def total (n : Nat) (f : Nat → Int) : Int := sum 0 (· + ·) n f

/-- The same sum added onto `start`, and reduced after every term. -/
noncomputable def totalMod (p start : Int) (n : Nat) (f : Nat → Int) : Int :=
  fold n start fun k acc => (acc + f k) % p

/-- The dot product in GF(p). -/
noncomputable def dotMod (p : Int) (n : Nat) (a b : Nat → Int) : Int :=
  totalMod p 0 n fun k => a k * b k

/-- The first `K` entries of `a`, and zeros after them. -/
def pad (K : Nat) (a : Nat → Int) (k : Nat) : Int := if k < K then a k else 0

theorem int_laws : IsCommMonoid (0 : Int) (· + ·) := ⟨Int.add_assoc, Int.add_comm, Int.add_zero⟩

section
variable {p : Int} {n K : Nat} {f g : Nat → Int}

theorem total_succ : total (n + 1) f = total n f + f n := rfl

theorem total_congr (same : ∀ k, k < n → f k = g k) : total n f = total n g := sum_congr same

theorem total_add : total n (fun k => f k + g k) = total n f + total n g := sum_add int_laws n f g

theorem total_sub : total n (fun k => f k - g k) = total n f - total n g := by
  induction n with
  | zero => rfl
  | succ n ih => simp only [total_succ]; omega

theorem total_mul (c : Int) : total n (fun k => f k * c) = total n f * c := by
  induction n with
  | zero => exact (Int.zero_mul c).symm
  | succ n ih => rw [total_succ, total_succ, ih, Int.add_mul]

theorem Congruent.total (h : ∀ k, k < n → Congruent p (f k) (g k)) :
    Congruent p (total n f) (total n g) := by
  induction n with
  | zero => rfl
  | succ n ih => exact (ih fun k hk => h k (Nat.lt_succ_of_lt hk)).add (h n n.lt_succ_self)

/-- The last of `m + 1` blocks of `n` terms may be summed apart. -/
theorem total_last_block (m : Nat) :
    total (n * (m + 1)) f = total (n * m) f + total n fun k => f (k + n * m) :=
  (sum_split int_laws (n * m) n f).trans
    (congrArg _ (sum_congr fun k _ => congrArg f (Nat.add_comm _ k)))

theorem total_halves : total (n * 2) f = total n fun k => f k + f (k + n) := by
  rw [total_last_block, Nat.mul_one, total_add]

theorem total_quarters :
    total (n * 4) f = total n fun k => f k + f (k + n) + f (k + n * 2) + f (k + n * 3) := by
  rw [total_last_block, total_last_block, total_halves, ← total_add, ← total_add]

theorem totalMod_eq (start : Int) : totalMod p (start % p) n f = (start + total n f) % p := by
  induction n with
  | zero => exact congrArg (· % p) (Int.add_zero start).symm
  | succ n ih =>
    rw [total_succ, ← Int.add_assoc, ← Int.emod_add_emod, ← ih]; rfl

theorem totalMod_zero : totalMod p 0 n f = total n f % p := by
  rw [← Int.zero_add (total n f), ← totalMod_eq, Int.zero_emod]

/-- Terms that are zero may be left off the end of a sum. -/
theorem total_extend (enough : K ≤ n) (same : ∀ k, k < K → f k = g k)
    (beyond : ∀ k, ¬k < K → g k = 0) : total K f = total n g := by
  induction enough with
  | refl => exact total_congr same
  | step h ih => rw [total_succ, ← ih, beyond _ (Nat.not_lt.mpr h), Int.add_zero]

/-- Padding with zeros leaves a dot product as it is. -/
theorem dotMod_padded (enough : K ≤ n) (a b : Nat → Int) :
    dotMod p K a b = total n (fun k => pad K a k * pad K b k) % p := by
  refine totalMod_zero.trans (congrArg (· % p) (total_extend enough ?_ ?_))
  · exact fun k hk => by rw [pad, pad, if_pos hk, if_pos hk]
  · exact fun k hk => by rw [pad, if_neg hk, Int.zero_mul]

end

/-- Sums with terms of either sign rely on this: it is `delayed_reduction`, with a multiple of `p`
added at each shrinking to keep the accumulator above zero. -/
theorem biased_reduction (B : Int) (D K : Nat) (bias p weight : Int) (f : Nat → Int)
    (hweight : (B - weight) % p = 0) (hbias : bias % p = 0) :
    total K f % p = fold K 0 (fun k acc =>
      (if k % D = 0 then acc / B * weight + acc % B + bias else acc) + f k) % p := by
  have step (k : Nat) (acc : Int) :
      Congruent p acc (if k % D = 0 then acc / B * weight + acc % B + bias else acc) := by
    split
    · refine .trans (.of_eq ?_) ((((Congruent.refl _).mul (.of_sub hweight)).add (.refl _)).add
        ((Int.zero_emod p).trans hbias.symm))
      rw [Int.add_zero, Int.ediv_mul_add_emod]
    · rfl
  induction K with
  | zero => rfl
  | succ K ih => exact (Congruent.trans ih (step K _)).add (.refl (f K))

/-- Barrett reduction relies on this: any estimate of the quotient leaves the same residue. -/
theorem barrett (p quotient rest x : Int) (hrest : rest = x - quotient * p) :
    x % p = rest % p := by
  rw [hrest, Int.sub_mul_emod_self_right]

/-! ## Bytes and words -/

/-- `x` lies in `[0, bound)`. -/
def Below (bound x : Int) : Prop := 0 ≤ x ∧ x < bound

theorem Below.emod {bound p : Int} (positive : 0 < p) (small : p ≤ bound) (x : Int) :
    Below bound (x % p) :=
  ⟨Int.emod_nonneg x (Int.ne_of_gt positive),
    Int.lt_of_lt_of_le (Int.emod_lt_of_pos x positive) small⟩

theorem Below.pad {bound : Int} {K : Nat} {a : Nat → Int} (positive : 0 < bound)
    (h : ∀ k, k < K → Below bound (a k)) (k : Nat) : Below bound (pad K a k) := by
  unfold Tokitai.pad
  split
  · exact h k ‹_›
  · exact ⟨Int.le_refl 0, positive⟩

/-- The bytes of a word, from the lowest. -/
def byte₀ (w : Int) : Int := w % 256
def byte₁ (w : Int) : Int := w / 256 % 256
def byte₂ (w : Int) : Int := w / 65536 % 256
def byte₃ (w : Int) : Int := w / 16777216 % 256

/-- The word with these four bytes, from the lowest. -/
def word (x₀ x₁ x₂ x₃ : Int) : Int := x₀ + x₁ * 256 + x₂ * 65536 + x₃ * 16777216

/-- The byte `x` with its top bit flipped. -/
def flipped (x : Int) : Int := (x + 128) % 256

/-- The byte `x`, read in two's complement. -/
def signed (x : Int) : Int := flipped x - 128

/-- The bytes of `v`, unsigned, times those of `w`, signed: one instruction of a vector unit. -/
def byteProducts (v w : Int) : Int :=
  byte₀ v * signed (byte₀ w) + byte₁ v * signed (byte₁ w) + byte₂ v * signed (byte₂ w)
    + byte₃ v * signed (byte₃ w)

theorem below_byte (x : Int) : Below 256 (x % 256) := .emod (by decide) (Int.le_refl _) x

theorem signed_flipped {x : Int} (h : Below 256 x) : signed (flipped x) = x - 128 := by
  simp only [signed, flipped, Below] at *; omega

theorem word_bytes {w : Int} (h : Below 4294967296 w) :
    word (byte₀ w) (byte₁ w) (byte₂ w) (byte₃ w) = w := by
  simp only [word, byte₀, byte₁, byte₂, byte₃, Below] at *; omega

theorem two_bytes {x : Int} (h : Below 65536 x) : byte₀ x + byte₁ x * 256 = x := by
  simp only [byte₀, byte₁, Below] at *; omega

theorem bytes_word {x₀ x₁ x₂ x₃ : Int} (h₀ : Below 256 x₀) (h₁ : Below 256 x₁)
    (h₂ : Below 256 x₂) (h₃ : Below 256 x₃) :
    byte₀ (word x₀ x₁ x₂ x₃) = x₀ ∧ byte₁ (word x₀ x₁ x₂ x₃) = x₁
      ∧ byte₂ (word x₀ x₁ x₂ x₃) = x₂ ∧ byte₃ (word x₀ x₁ x₂ x₃) = x₃ := by
  simp only [word, byte₀, byte₁, byte₂, byte₃, Below] at *
  exact ⟨by omega, by omega, by omega, by omega⟩

/-- The weights `u`, `256 * u`, ... on the bytes of a word make up the weight `u` on the word. -/
theorem byteProducts_weights {p u v w : Int} (hv : Below 4294967296 v)
    (h₀ : Congruent p (signed (byte₀ w)) (u * 1)) (h₁ : Congruent p (signed (byte₁ w)) (u * 256))
    (h₂ : Congruent p (signed (byte₂ w)) (u * 65536))
    (h₃ : Congruent p (signed (byte₃ w)) (u * 16777216)) :
    Congruent p (byteProducts v w) (v * u) := by
  refine (((((Congruent.refl _).mul h₀).add (.mul (.refl _) h₁)).add (.mul (.refl _) h₂)).add
    (.mul (.refl _) h₃)).trans (.of_eq (Eq.trans ?_ (congrArg (· * u) (word_bytes hv))))
  simp only [word, Int.add_mul, Int.mul_assoc, Int.mul_comm u, Int.one_mul]

/-- Reducing 64-bit values by a small modulus relies on this: `c + x * u` is congruent to `c` plus
the eight bytes of `x` times their weights, which are the signed bytes of `lows` and `highs`. -/
theorem reduce_by_bytes (c high highs low lows p quotient rest u x : Int)
    (hx : x = low + high * 4294967296) (hlow : Below 4294967296 low) (hhigh : Below 4294967296 high)
    (h₀ : (signed (byte₀ lows) - u * 1) % p = 0)
    (h₁ : (signed (byte₁ lows) - u * 256) % p = 0)
    (h₂ : (signed (byte₂ lows) - u * 65536) % p = 0)
    (h₃ : (signed (byte₃ lows) - u * 16777216) % p = 0)
    (h₄ : (signed (byte₀ highs) - u * 4294967296) % p = 0)
    (h₅ : (signed (byte₁ highs) - u * 1099511627776) % p = 0)
    (h₆ : (signed (byte₂ highs) - u * 281474976710656) % p = 0)
    (h₇ : (signed (byte₃ highs) - u * 72057594037927936) % p = 0)
    (hrest : rest = c + byteProducts low lows + byteProducts high highs - quotient * p) :
    (c + x * u) % p = rest % p := by
  have lower := byteProducts_weights hlow (.of_sub h₀) (.of_sub h₁) (.of_sub h₂) (.of_sub h₃)
  have upper : Congruent p (byteProducts high highs) (high * (4294967296 * u)) := by
    refine byteProducts_weights hhigh (.trans (.of_sub h₄) ?_) (.trans (.of_sub h₅) ?_)
      (.trans (.of_sub h₆) ?_) (.trans (.of_sub h₇) ?_) <;> exact .of_eq (by omega)
  rw [← barrett p quotient rest _ hrest, hx, Int.add_mul, Int.mul_assoc, ← Int.add_assoc]
  exact (((Congruent.refl c).add lower).add upper).symm

/-! ## Dot products, four terms to a word -/

/-- How many words hold `K` bytes. -/
def words (K : Nat) : Nat := (K + 3) / 4

theorem le_words (K : Nat) : K ≤ words K * 4 := by unfold words; omega

/-- Word `q` of the `Q` that hold the bytes `f`. It takes one byte from each quarter of `f`. -/
def packed (Q : Nat) (f : Nat → Int) (q : Nat) : Int :=
  word (f q) (f (q + Q)) (f (q + Q * 2)) (f (q + Q * 3))

/-- The dot product of the unsigned bytes `f` and the signed bytes `g`, taken in `Q` words. -/
noncomputable def wordDot (Q : Nat) (f g : Nat → Int) : Int :=
  total Q fun q => byteProducts (packed Q f q) (packed Q g q)

theorem wordDot_eq {Q : Nat} {f g : Nat → Int} (hf : ∀ k, Below 256 (f k))
    (hg : ∀ k, Below 256 (g k)) : wordDot Q f g = total (Q * 4) fun k => f k * signed (g k) := by
  rw [total_quarters]
  refine total_congr fun q _ => ?_
  simp only [byteProducts, packed, bytes_word (hf _) (hf _) (hf _) (hf _),
    bytes_word (hg _) (hg _) (hg _) (hg _)]

/-- Flipping the unsigned bytes `g` makes them signed, and lowers each by 128. -/
theorem wordDot_flipped {Q : Nat} {f g : Nat → Int} (hf : ∀ k, Below 256 (f k))
    (hg : ∀ k, Below 256 (g k)) :
    wordDot Q f (fun k => flipped (g k)) = total (Q * 4) fun k => f k * (g k - 128) :=
  (wordDot_eq hf fun _ => below_byte _).trans
    (total_congr fun k _ => congrArg (f k * ·) (signed_flipped (hg k)))

/-- Products modulo at most 256 rely on this: each `b k` is congruent to a signed byte. -/
theorem dot_in_bytes (K : Nat) (p : Int) (a b : Nat → Int) (positive : 0 < p) (small : p ≤ 256)
    (ha : ∀ k, k < K → Below 256 (a k)) :
    dotMod p K a b
      = wordDot (words K) (pad K a) (fun k => flipped ((pad K b k + 128) % p)) % p := by
  rw [dotMod_padded (le_words K),
    wordDot_flipped (Below.pad (by decide) ha) fun _ => .emod positive small _]
  exact (Congruent.total fun k _ => .mul (.refl _) (.offset _ 128)).symm

/-- Products of signed bytes rely on this: the left factor is raised by 128 to make it unsigned,
and the sum starts from what takes that back. -/
theorem dot_of_signed_bytes (K : Nat) (p : Int) (a b : Nat → Int)
    (hb : ∀ k, k < K → Below 256 (b k)) :
    let right := packed (words K) (pad K b)
    let excess := totalMod p 0 (words K) fun q => byteProducts 0x80808080 (right q)
    dotMod p K (fun k => signed (a k) % p) (fun k => signed (b k) % p)
      = totalMod p ((p - excess) % p) (words K) fun q =>
          byteProducts (packed (words K) (fun k => flipped (pad K a k)) q) (right q) := by
  intro right excess
  have bytes := Below.pad (by decide) hb
  have raised : Congruent p excess (wordDot (words K) (fun _ => 128) (pad K b)) :=
    (Congruent.of_eq totalMod_zero).trans (.emod (.of_eq (total_congr fun q _ =>
      congrArg (byteProducts · (right q)) (by decide : 0x80808080 = word 128 128 128 128))))
  rw [totalMod_eq, dotMod, totalMod_zero]
  refine Congruent.trans ?_ (raised.neg.add (.refl (wordDot ..))).symm
  rw [wordDot_eq (fun _ => ⟨by decide, by decide⟩) bytes,
    wordDot_eq (f := fun k => flipped (pad K a k)) (fun _ => below_byte _) bytes,
    Int.add_comm, Int.add_neg_eq_sub, ← total_sub]
  refine (Congruent.total fun k _ => .mul (.emod (.refl _)) (.emod (.refl _))).trans
    (.of_eq (total_extend (le_words K) (fun k hk => ?_) fun k hk => ?_))
  · rw [pad, pad, if_pos hk, if_pos hk, ← Int.sub_mul]; rfl
  · rw [pad, pad, if_neg hk, if_neg hk]; rfl

/-! ## Dot products, two terms to a word -/

/-- A number congruent to `x` once 128 is taken from each of its two bytes. -/
def limbs (p x : Int) : Int := (x + 32896) % p

/-- The two bytes of each `a k` times one signed byte, chosen by `byte`, of `b k` and of
`256 * b k`. Each of the `Q` words takes one term from each half of the vectors. -/
noncomputable def limbDot (byte : Int → Int) (p : Int) (Q : Nat) (a b : Nat → Int) : Int :=
  let limb k weight := flipped (byte (limbs p (b k * weight)))
  total Q fun q => byteProducts (a q + a (q + Q) * 65536)
    (word (limb q 1) (limb q 256) (limb (q + Q) 1) (limb (q + Q) 256))

theorem limbDot_eq {byte : Int → Int} {p : Int} {Q : Nat} {a b : Nat → Int}
    (hbyte : ∀ x, Below 256 (byte x)) (ha : ∀ k, Below 65536 (a k)) :
    limbDot byte p Q a b = total (Q * 2) fun k =>
      byte₀ (a k) * (byte (limbs p (b k * 1)) - 128)
        + byte₁ (a k) * (byte (limbs p (b k * 256)) - 128) := by
  rw [total_halves]
  refine total_congr fun q _ => ?_
  have halves : a q + a (q + Q) * 65536
      = word (byte₀ (a q)) (byte₁ (a q)) (byte₀ (a (q + Q))) (byte₁ (a (q + Q))) := by
    have := two_bytes (ha q)
    have := two_bytes (ha (q + Q))
    unfold word; omega
  have low x : Below 256 (byte₀ x) := below_byte _
  have high x : Below 256 (byte₁ x) := below_byte _
  have flip x : Below 256 (flipped x) := below_byte _
  simp only [halves, byteProducts, bytes_word (low _) (high _) (low _) (high _),
    bytes_word (flip _) (flip _) (flip _) (flip _), signed_flipped (hbyte _), Int.add_assoc]

/-- Products modulo at most `2 ^ 16` rely on this: one sum for each signed byte of the right
factor gives the whole. -/
theorem dot_in_limbs (K : Nat) (p : Int) (a b : Nat → Int) (positive : 0 < p) (small : p ≤ 65536)
    (ha : ∀ k, k < K → Below 65536 (a k)) :
    dotMod p K a b
      = (limbDot byte₀ p ((K + 1) / 2) (pad K a) (pad K b) % p
          + limbDot byte₁ p ((K + 1) / 2) (pad K a) (pad K b) % p * 256) % p := by
  have padded := Below.pad (by decide) ha
  have whole x : Congruent p (byte₀ (limbs p x) - 128 + (byte₁ (limbs p x) - 128) * 256) x := by
    have : _ = (x + 32896) % p := two_bytes (x := limbs p x) (.emod positive small _)
    exact .trans (.of_eq (by omega)) (.offset x 32896)
  have regroup (s t u v u' v' : Int) :
      s * u + t * v + (s * u' + t * v') * 256 = s * (u + u' * 256) + t * (v + v' * 256) := by
    simp only [Int.mul_add, ← Int.mul_assoc]; omega
  rw [dotMod_padded (show K ≤ (K + 1) / 2 * 2 by omega)]
  refine Congruent.symm (((Congruent.refl _).emod.add (.mul (.emod (.refl _)) (.refl _))).trans ?_)
  rw [limbDot_eq (byte := byte₀) (fun _ => below_byte _) padded,
    limbDot_eq (byte := byte₁) (fun _ => below_byte _) padded, ← total_mul, ← total_add]
  refine .total fun k _ => ?_
  rw [regroup]
  refine (((Congruent.refl _).mul (whole _)).add (.mul (.refl _) (whole _))).trans (.of_eq ?_)
  rw [Int.mul_one, Int.mul_comm _ 256, ← Int.mul_assoc, ← Int.add_mul, two_bytes (padded k)]

end Tokitai
