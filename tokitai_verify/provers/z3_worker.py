"""The one place where z3 is called: a process of its own, so that it can be killed on time.

It reads a JSON request a line, and answers each with a line.
"""

import json
import sys
from typing import Any

import z3

_SMALL = (4, 40, 1100)


def decide(context: Any, request: dict[str, Any]) -> dict[str, Any]:
    def run(commands: str) -> str:
        return str(z3.Z3_eval_smtlib2_string(context.ref(), commands)).strip()

    def values() -> dict[str, str]:
        return {name: run(f"(eval {name} :completion true)") for name in request["variables"]}

    run(f"(push){request['declarations']}(assert {request['hypotheses']})")
    if (possible := run("(check-sat)")) != "sat":
        return {"answer": "vacuous" if possible == "unsat" else "unknown"}
    run(f"(assert (not {request['goal']}))")
    if (answer := run(request["check"])) != "sat":
        return {"answer": answer}
    found = values()
    # A counterexample is easier to read, and can be replayed, at small sizes.
    run("(set-option :timeout 300)")
    for limit in _SMALL:
        bounds = " ".join(f"(<= (abs {name}) {limit})" for name in request["indices"])
        if run(f"(push)(assert (and true true {bounds}))(check-sat)") == "sat":
            return {"answer": "sat", "values": values()}
        run("(pop)")
    return {"answer": "sat", "values": found}


def serve() -> None:
    context = z3.Context()
    for line in sys.stdin:
        try:
            reply = decide(context, json.loads(line))
        except z3.Z3Exception as error:
            reply = {"answer": "error", "reason": str(error)}
        if reply["answer"] == "unsat":
            z3.Z3_eval_smtlib2_string(context.ref(), "(pop)")
        else:
            z3.set_param("timeout", 2**32 - 1)
            context = z3.Context()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve()
