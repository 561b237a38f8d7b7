import Lean.DeclarationRange
import Lean.Util.Path
import Lean.Util.FoldConsts
open Lean

/-! Lists the declarations of some modules, and all that they rest on, as the kernel has them.

No extension of those modules is loaded, so none of their notation or code runs here. -/

/-- Numbers things in the order in which they are met. -/
structure Table (α : Type) [BEq α] [Hashable α] where
  numbers : Std.HashMap α Nat := {}
  items : Array α := #[]

def Table.add [BEq α] [Hashable α] (table : Table α) (item : α) : Table α :=
  if table.numbers.contains item then table
  else { numbers := table.numbers.insert item table.items.size, items := table.items.push item }

structure Spelling where
  terms : Std.HashMap Expr Nat := {}
  lines : Array String := #[]
  /-- A line has a constant's place in this table, and not its name. -/
  constants : Table Name := {}

/-- One line for each distinct subterm, without the names of bound variables. -/
partial def spell (term : Expr) : StateM Spelling Nat := do
  if let some known := (← get).terms[term]? then return known
  let line ← match term with
    | .mdata _ inner => return ← spell inner
    | .app f x => pure s!"app {← spell f} {← spell x}"
    | .lam _ type body _ => pure s!"fun {← spell type} {← spell body}"
    | .forallE _ type body _ => pure s!"all {← spell type} {← spell body}"
    | .letE _ type value body _ => pure s!"let {← spell type} {← spell value} {← spell body}"
    | .proj _ field whole => pure s!"field {field} {← spell whole}"
    | .const name levels => do
      modify fun state => { state with constants := state.constants.add name }
      pure s!"constant {(← get).constants.numbers[name]!} {levels}"
    | .bvar depth => pure s!"bound {depth}"
    | .sort level => pure s!"sort {level}"
    | .lit (.natVal number) => pure s!"number {number}"
    | .lit (.strVal text) => pure s!"text {text.quote}"
    | .fvar _ | .mvar _ => pure "loose"
  modifyGet fun { terms, lines, constants } =>
    (lines.size, { terms := terms.insert term lines.size, lines := lines.push line, constants })

/-- Its kind, and the terms that say what it means. A theorem's proof is not among them. -/
def meaning : ConstantInfo → String × List Expr
  | .thmInfo info => ("theorem", [info.type])
  | .axiomInfo info => ("axiom", [info.type])
  | .defnInfo info => ("def", [info.type, info.value])
  | .opaqueInfo info => ("opaque", [info.type, info.value])
  | .inductInfo info => ("inductive", info.type :: info.ctors.map mkConst)
  | .recInfo info => ("recursor", info.type :: info.all.map mkConst)
  | info => ("constructor", [info.type])

def describe (env : Environment) (own : NameSet) (table : Table Name) (info : ConstantInfo)
    (uses : Array Name) : Json := Id.run do
  let numbers (names : Array Name) := toJson (names.map (table.numbers[·]!))
  let (kind, terms) := meaning info
  let shown := toString (privateToUserName info.name)
  let mut fields := [("name", toJson shown), ("kind", toJson kind), ("uses", numbers uses)]
  let module := (env.getModuleIdxFor? info.name).get!
  if own.contains env.allImportedModuleNames[module.toNat]! then
    let (roots, spelling) := (terms.mapM spell).run {}
    let place := declRangeExt.find? env info.name (level := .server)
    fields := fields ++ [
      ("module", toJson (toString env.allImportedModuleNames[module.toNat]!)),
      ("lines", toJson (place.map fun at' => [at'.selectionRange.pos.line, at'.range.endPos.line])),
      ("private", toJson (isPrivateName info.name)),
      ("text", toJson s!"{spelling.lines} {roots}"),
      ("mentions", numbers spelling.constants.items)]
  return Json.mkObj (("unsafe", toJson info.isUnsafe) :: fields)

def declarations (root : Name) (own : NameSet) : IO Json := do
  let env ← importModules #[{ module := root }] {}
  let mut table : Table Name := {}
  -- Modules may each state the same theorem. The environment keeps one, and all are audited.
  let mut versions : Std.HashMap Name (List ConstantInfo) := {}
  for module in env.allImportedModuleNames, data in env.header.moduleData do
    for info in if own.contains module then data.constants else #[] do
      table := table.add info.name
      versions := versions.insert info.name (info :: versions.getD info.name [])
  let mut found := #[]
  while found.size < table.items.size do
    let name := table.items[found.size]!
    let all := (env.toKernelEnv.find? name).toList ++ versions.getD name []
    let some info := all.find? (·.isAxiom) <|> all.head?
      | throw (.userError s!"{name} is not declared")
    let mut uses := (meaning info).2.toArray.flatMap Expr.getUsedConstants
    for version in versions.getD name [info] do
      if let .thmInfo proved := version then uses := uses ++ proved.value.getUsedConstants
    table := uses.foldl Table.add table
    found := found.push (describe env own table info uses)
  return Json.arr found

/-- A line for each module that no other imports. Two of those may declare the same name. -/
def main (arguments : List String) : IO Unit := do
  initSearchPath (← findSysroot)
  let modules := arguments.map String.toName
  let mut imported : NameSet := {}
  for module in modules do
    let (data, _) ← readModuleData (← findOLean module)
    imported := data.imports.foldl (·.insert ·.module) imported
  for root in modules.filter (!imported.contains ·) do
    IO.println (← declarations root (modules.foldl NameSet.insert {})).compress
