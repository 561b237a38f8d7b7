prelude
import Init.Data.List.Count
import Init.Data.List.Impl
import Init.Data.List.Range
import Init.Omega

/-!
# Update plans

A trainer relies on `update_plan_sound`. A cell of a system's state is a kind, such as "parameter"
or "first moment", and a place among the cells of that kind. `counts` says how many each kind has.
-/

namespace Tokitai

abbrev Cell := Nat × Nat

/-- Every cell of the first kinds, kind by kind. -/
def cells (count : Nat → Nat) (kinds : Nat) : List Cell :=
  (List.range kinds).flatMap fun kind => (List.range (count kind)).map (Prod.mk kind)

theorem count_in_kind (kind place other size : Nat) :
    ((List.range size).map (Prod.mk other)).count (kind, place)
      = if other = kind ∧ place < size then 1 else 0 := by
  induction size with
  | zero => simp
  | succ size shorter =>
    simp only [List.range_succ, List.map_append, List.count_append, shorter, List.map_cons,
      List.map_nil, List.count_singleton, beq_iff_eq, Prod.mk.injEq]
    (repeat' split) <;> omega

theorem count_in_cells (count : Nat → Nat) (kinds kind place : Nat) :
    (cells count kinds).count (kind, place)
      = if kind < kinds ∧ place < count kind then 1 else 0 := by
  induction kinds with
  | zero => simp [cells]
  | succ kinds fewer =>
    unfold cells at fewer ⊢
    rw [List.range_succ, List.flatMap_append, List.count_append, fewer, List.flatMap_singleton,
      count_in_kind]
    by_cases last : kinds = kind
    · subst last
      simp
    · (repeat' split) <;> omega

variable {V : Type}

/-- The state once these cells are given their new values, one after another. -/
def written (outputs : List Cell) (new state : Cell → V) : Cell → V :=
  outputs.foldl (fun before cell other => if other = cell then new cell else before other) state

theorem written_elsewhere {outputs : List Cell} {new state : Cell → V} {cell : Cell}
    (absent : cell ∉ outputs) : written outputs new state cell = state cell := by
  induction outputs generalizing state with
  | nil => rfl
  | cons first rest shorter =>
    rw [List.mem_cons, not_or] at absent
    exact (shorter absent.2).trans (if_neg absent.1)

/-- A list of cells is given by its runs, each a kind, a first place and a length. -/
def inRuns (runs : List (Nat × Nat × Nat)) : List Cell :=
  runs.flatMap fun run => (List.range' run.2.1 run.2.2).map (Prod.mk run.1)

/--
The plan and the graph write each cell once, and nothing else, and all that they write is saved. So
after any number of steps, whatever they compute, the saved cells and a fresh start give the state.
-/
theorem update_plan_sound (counts : List Nat) (plan outputs saved : List (Nat × Nat × Nat))
    (fits : plan = (List.range counts.length).map (fun kind => (kind, 0, counts.getD kind 0))
      ∧ outputs = plan ∧ saved = plan) :
    (∀ kind place,
      (inRuns plan).count (kind, place) = if place < counts.getD kind 0 then 1 else 0)
    ∧ (∀ cell, (inRuns outputs).count cell = (inRuns plan).count cell)
    ∧ (∀ cell ∈ inRuns outputs, cell ∈ inRuns saved)
    ∧ ∀ (V : Type) (new : Nat → (Cell → V) → Cell → V) (start : Cell → V) (steps : Nat)
      (cell : Cell), cell ∉ inRuns saved →
      Nat.rec (motive := fun _ => Cell → V) start
        (fun n state => written (inRuns outputs) (new n state) state) steps cell = start cell := by
  obtain ⟨derived, rfl, rfl⟩ := fits
  refine ⟨fun kind place => ?_, fun _ => rfl, fun _ => id, fun V new start steps cell unsaved => ?_⟩
  · have whole : inRuns saved = cells (counts.getD · 0) counts.length := by
      simp only [derived, inRuns, cells, List.flatMap_map, List.range_eq_range']
    rw [whole, count_in_cells]
    by_cases known : kind < counts.length <;> simp [known]
  · induction steps with
    | zero => rfl
    | succ n fewer => exact (written_elsewhere unsaved).trans fewer

end Tokitai
