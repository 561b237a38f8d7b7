prelude
import Init.Data.Int.DivMod.Lemmas
import Tokitai.Sums

/-!
# Arithmetic on residues

The theorems in `Modular` are the laws of GF(p), for the operations as the kernels compute them.
They hold whether or not `p` is prime. The compiler states every law for `1 < p` and operands in
`[0, p)`, so each takes those hypotheses even where its proof has no use for them.
-/

namespace Tokitai

namespace Modular

theorem mul_emod_left (p x y : Int) : x % p * y % p = x * y % p := by
  rw [Int.mul_emod, Int.emod_emod, ← Int.mul_emod]

theorem mul_emod_right (p x y : Int) : x * (y % p) % p = x * y % p := by
  rw [Int.mul_emod, Int.emod_emod, ← Int.mul_emod]

variable (p x y z : Int)

theorem add_assoc (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) (_ : 0 ≤ y) (_ : y < p) (_ : 0 ≤ z)
    (_ : z < p) : ((x + y) % p + z) % p = (x + (y + z) % p) % p := by
  rw [Int.emod_add_emod, Int.add_emod_emod, Int.add_assoc]

theorem add_comm (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) (_ : 0 ≤ y) (_ : y < p) :
    (x + y) % p = (y + x) % p := by
  rw [Int.add_comm]

theorem add_zero (_ : 1 < p) (low : 0 ≤ x) (high : x < p) : (x + 0) % p = x := by
  rw [Int.add_zero, Int.emod_eq_of_lt low high]

theorem zero_add (_ : 1 < p) (low : 0 ≤ x) (high : x < p) : (0 + x) % p = x := by
  rw [Int.zero_add, Int.emod_eq_of_lt low high]

theorem sub_zero (_ : 1 < p) (low : 0 ≤ x) (high : x < p) : (x + (p - 0)) % p = x := by
  rw [Int.sub_zero, Int.add_emod_right, Int.emod_eq_of_lt low high]

theorem sub_self (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) : (x + (p - x)) % p = 0 := by
  rw [Int.add_comm, Int.sub_add_cancel, Int.emod_self]

theorem neg_neg (_ : 1 < p) (low : 0 ≤ x) (high : x < p) : (p - (p - x) % p) % p = x := by
  rw [Int.sub_emod_emod, Int.sub_sub_self, Int.emod_eq_of_lt low high]

theorem mul_assoc (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) (_ : 0 ≤ y) (_ : y < p) (_ : 0 ≤ z)
    (_ : z < p) : x * y % p * z % p = x * (y * z % p) % p := by
  rw [mul_emod_left, mul_emod_right, Int.mul_assoc]

theorem mul_comm (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) (_ : 0 ≤ y) (_ : y < p) :
    x * y % p = y * x % p := by
  rw [Int.mul_comm]

theorem mul_one (_ : 1 < p) (low : 0 ≤ x) (high : x < p) : x * 1 % p = x := by
  rw [Int.mul_one, Int.emod_eq_of_lt low high]

theorem one_mul (_ : 1 < p) (low : 0 ≤ x) (high : x < p) : 1 * x % p = x := by
  rw [Int.one_mul, Int.emod_eq_of_lt low high]

theorem mul_zero (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) : x * 0 % p = 0 := by
  rw [Int.mul_zero, Int.zero_emod]

theorem mul_add (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) (_ : 0 ≤ y) (_ : y < p) (_ : 0 ≤ z)
    (_ : z < p) : x * ((y + z) % p) % p = (x * y % p + x * z % p) % p := by
  rw [mul_emod_right, Int.mul_add, Int.add_emod]

theorem add_mul (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) (_ : 0 ≤ y) (_ : y < p) (_ : 0 ≤ z)
    (_ : z < p) : (x + y) % p * z % p = (x * z % p + y * z % p) % p := by
  rw [mul_emod_left, Int.add_mul, Int.add_emod]

theorem add_complement : (x + (p - y)) % p = (x - y) % p := by
  rw [← Int.add_sub_assoc, Int.add_comm, Int.add_sub_assoc, Int.add_emod_left]

theorem sub_mul (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) (_ : 0 ≤ y) (_ : y < p) (_ : 0 ≤ z)
    (_ : z < p) : (x + (p - y)) % p * z % p = (x * z % p + (p - y * z % p)) % p := by
  rw [add_complement, add_complement, mul_emod_left, Int.sub_mul, Int.sub_emod]

theorem sub_def (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) (_ : 0 ≤ y) (_ : y < p) :
    (x + (p - y)) % p = (x + (p - y) % p) % p := by
  rw [Int.add_emod_emod]

theorem fma_def (_ : 1 < p) (_ : 0 ≤ x) (_ : x < p) (_ : 0 ≤ y) (_ : y < p) (_ : 0 ≤ z)
    (_ : z < p) : (z + x * y) % p = (z + x * y % p) % p := by
  rw [Int.add_emod_emod]

end Modular

/-- `x` with its digits from `B` upwards weighted by `B % p`. For a power of two `B` this shrinks
`x` with a shift, a mask and a multiplication, and no division. -/
def shrink (B p x : Int) : Int := x / B * (B % p) + x % B

theorem shrink_emod (B p x : Int) : shrink B p x % p = x % p := by
  rw [shrink, ← Int.emod_add_emod, Modular.mul_emod_right, Int.emod_add_emod,
    Int.ediv_mul_add_emod]

/-- GF(p) sums rely on this: shrinking the accumulator every `D` terms and reducing once at the end
gives the same residue as reducing after every term. Overflow is not its subject. -/
theorem delayed_reduction (B : Int) (D K : Nat) (p : Int) (f : Nat → Int) :
    fold K 0 (fun k acc => (acc + f k) % p)
      = fold K 0 (fun k acc => (if k % D = 0 then shrink B p acc else acc) + f k) % p := by
  have step (k : Nat) (acc : Int) :
      (acc % p + f k) % p = ((if k % D = 0 then shrink B p acc else acc) + f k) % p := by
    split
    · rw [← shrink_emod B p acc, Int.emod_add_emod]
    · rw [Int.emod_add_emod]
  induction K with
  | zero => exact (Int.zero_emod p).symm
  | succ K ih => exact (congrArg (fun acc => (acc + f K) % p) ih).trans (step K _)

end Tokitai
