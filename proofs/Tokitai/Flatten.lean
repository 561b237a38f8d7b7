prelude
import Init.Data.List.Lemmas
import Init.Data.Nat.Lemmas

/-!
# Row-major offsets

The C printer's offsets, and reshape as a view, rely on these theorems. Axes are listed outermost
first, each as a position (or two positions to compare) followed by its size.
-/

namespace Tokitai

variable {Axis : Type}

/-- The offset of an element by Horner's rule, when the axes outside these give `start`. -/
def offset (position size : Axis → Nat) (start : Nat) (axes : List Axis) : Nat :=
  axes.foldl (fun o a => o * size a + position a) start

/-- The number of elements, when the axes outside these hold `start`. -/
def volume (size : Axis → Nat) (start : Nat) (axes : List Axis) : Nat :=
  axes.foldl (fun s a => s * size a) start

variable {position other size : Axis → Nat}

theorem offset_lt {axes : List Axis} {o s : Nat} (outside : o < s)
    (inside : ∀ a ∈ axes, position a < size a) :
    offset position size o axes < volume size s axes := by
  induction axes generalizing o s with
  | nil => exact outside
  | cons a axes ih =>
    have ⟨head, tail⟩ := List.forall_mem_cons.1 inside
    refine ih (Nat.lt_of_lt_of_le (Nat.add_lt_add_left head _) ?_) tail
    exact Nat.succ_mul .. ▸ Nat.mul_le_mul_right (size a) outside

theorem offset_injective {axes : List Axis} {o o' : Nat}
    (inside : ∀ a ∈ axes, position a < size a ∧ other a < size a)
    (same : offset position size o axes = offset other size o' axes) :
    o = o' ∧ ∀ a ∈ axes, position a = other a := by
  induction axes generalizing o o' with
  | nil => exact ⟨same, List.forall_mem_nil _⟩
  | cons a axes ih =>
    have ⟨head, tail⟩ := List.forall_mem_cons.1 inside
    have ⟨(first : o * size a + position a = o' * size a + other a), rest⟩ := ih tail same
    have here : position a = other a := by
      rw [← Nat.mul_add_mod_of_lt (a := o) head.1, first, Nat.mul_add_mod_of_lt head.2]
    rw [here] at first
    exact ⟨Nat.eq_of_mul_eq_mul_right (Nat.zero_lt_of_lt head.1) (Nat.add_right_cancel first),
      List.forall_mem_cons.2 ⟨here, rest⟩⟩

theorem offset_add (axes : List Axis) (o d s : Nat) :
    offset position size (o + d * s) axes
      = offset position size o axes + d * volume size s axes := by
  induction axes generalizing o s with
  | nil => rfl
  | cons a axes ih =>
    refine (congrArg (offset position size · axes) ?_).trans (ih _ _)
    show (o + d * s) * size a + position a = o * size a + position a + d * (s * size a)
    rw [Nat.add_mul, Nat.mul_assoc, Nat.add_right_comm]

/-- An index that is in range on every axis has an offset inside the array. -/
theorem flatten_lt (axes : List (Nat × Nat)) (inside : ∀ a ∈ axes, a.1 < a.2) :
    offset (·.1) (·.2) 0 axes < volume (·.2) 1 axes :=
  offset_lt Nat.one_pos inside

/-- Two indices in range that have the same offset agree on every axis. -/
theorem flatten_injective (axes : List (Nat × Nat × Nat))
    (inside : ∀ a ∈ axes, a.1 < a.2.2 ∧ a.2.1 < a.2.2)
    (same : offset (·.1) (·.2.2) 0 axes = offset (·.2.1) (·.2.2) 0 axes) :
    ∀ a ∈ axes, a.1 = a.2.1 :=
  (offset_injective inside same).2

/-- Each step along an axis moves the offset by the volume of the axes inside it. -/
theorem flatten_stride (outer inner : List (Nat × Nat)) (i n lane : Nat) :
    offset (·.1) (·.2) 0 (outer ++ (i + lane, n) :: inner)
      = offset (·.1) (·.2) 0 (outer ++ (i, n) :: inner) + lane * volume (·.2) 1 inner := by
  have moved := offset_add (position := (·.1)) (size := (·.2)) inner
    (offset (·.1) (·.2) 0 outer * n + i) lane 1
  rw [Nat.mul_one, Nat.add_assoc] at moved
  rw [offset, offset, List.foldl_append, List.foldl_append]
  exact moved

end Tokitai
