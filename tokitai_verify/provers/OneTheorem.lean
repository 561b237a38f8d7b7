import Lean.Data.Json
import Lean.Parser.Module
import Lean.Util.Path
open Lean Parser

/-! Parses each file that is named, and runs none. It must be a heading and then one theorem. -/

/-- What would make a tactic run code, or read a file. -/
def effects : List String :=
  ["unsafe", "@[", "run_tac", "run_conv", "by_elab", "include_str", "native_decide"]

def faultIn (env : Environment) (file : String) : IO (Option String) := do
  let input := mkInputContext (← IO.FS.readFile file) file
  let next := parseCommand input { env, options := {} }
  let (_, state, log) := next {} {}
  let (proof, state, log) := next state log
  let (rest, _, log) := next state log
  if let some error := log.toList.head? then
    return s!"it is not a sequence of tactics: {← error.data.toString}"
  unless rest.isOfKind ``Command.eoi do
    return "a command follows its tactics"
  let effect := proof.find? fun part => part.isAtom && effects.contains part.getAtomVal
  return effect.map fun part => s!"it uses `{part.getAtomVal}`, which can run code or read files"

unsafe def main (files : List String) : IO Unit := do
  initSearchPath (← findSysroot)
  enableInitializersExecution
  let env ← importModules #[{ module := `Init }] {} (loadExts := true)
  IO.println (toJson (← files.mapM (faultIn env))).compress
