"""The one place where cvc5 is called: a process of its own, so that it can be killed on time.

It reads a JSON request a line: a script of SMT-LIB, and the seconds for each of its checks. It
answers with a line that lists what the script's commands printed.
"""

import json
import resource
import sys

import cvc5

_BYTES = 4 * 2**30


def printed(script: str, seconds: float) -> list[str]:
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("incremental", "true")
    solver.setOption("fp-exp", "true")  # formats other than f32 and f64
    solver.setOption("tlimit-per", str(max(round(seconds * 1000), 1)))
    parser, said = cvc5.InputParser(solver), []
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "query")
    while not (command := parser.nextCommand()).isNull():
        said.append(command.invoke(solver, parser.getSymbolManager()).strip())
    return [each for each in said if each]


def serve() -> None:
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, _BYTES))
    for line in sys.stdin:
        try:
            reply = printed(**json.loads(line))
        except RuntimeError as error:
            reply = [f"error: {error}"]
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve()
