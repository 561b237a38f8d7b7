"""The derivatives of every differentiable op and function, beside PyTorch's.

    python artifacts/gradients.py [--only NAME ... --out FILE]

It needs torch. Each vjp and jvp runs through kernels that are proved for symbolic sizes. The second
derivatives, and the vjp under vmap, have their rules proved and run on the reference. A whole
run writes gradients.json, and the values of PyTorch's that the tests compare with.
"""

import inspect
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import results
import torch

import tokitai_verify as tv
from tokitai_verify.algebra.types import MACHINE, TESTS
from tokitai_verify.checker.derivatives import stated
from tokitai_verify.frontend import library
from tokitai_verify.frontend.programs import model_of
from tokitai_verify.graph.pointwise import FUNCTIONS
from tokitai_verify.provers.discharge import Effort
from tokitai_verify.rule_evidence import proofs_for

sys.path.insert(0, str(results.ROOT / "tests"))
import gradient_cases as cases

DISCRETE = {"arange", "isnan", "quantize"}
"""The functions of the library whose results do not vary with a float."""


def inner(a, b):
    return (a * b.conj()).real.sum()


def pulled(scalar, xs):
    """Its gradients, which can be differentiated again."""
    if not scalar.requires_grad:
        return [torch.zeros_like(x) for x in xs]
    return torch.autograd.grad(scalar, xs, create_graph=True, materialize_grads=True)


def by_torch(name):
    """The jvp is the vjp's transpose, and a Hessian is its own, so only backward mode is used."""
    arrays = cases.arguments(name)
    given, labels = {k: torch.tensor(x) for k, x in arrays.items()}, cases.varying(arrays)
    xs = [given[label].requires_grad_() for label in labels]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        y = (cases.CASES | cases.EDGES)[name][1](torch, *given.values())
    g = torch.tensor(cases.direction("output", y.detach().numpy()), requires_grad=True)
    grads = pulled(inner(y, g), xs)
    tangents = [torch.tensor(cases.direction(label, arrays[label])) for label in labels]
    tangent, *second = pulled(sum(map(inner, grads, tangents)), [g, *xs])
    found = {"output": y, "tangent_output": tangent}
    found |= {f"grad_{label}": x for label, x in zip(labels, grads, strict=True)}
    if name in cases.CASES:
        found |= {f"tangent_grad_{label}": x for label, x in zip(labels, second, strict=True)}
    return {label: x.numpy(force=True) for label, x in found.items()}


def proved(program):
    """The number of claims on its rules, each of which must have a proof."""
    proofs = proofs_for(model := model_of(program), Effort())
    assert all(proofs) and not any(rule.obstacle for rule in stated(model.graph)), "no proof"
    return len(proofs)


def compared(name):
    ours, theirs = cases.derivatives(name, "cpu", symbolic=True), by_torch(name)
    assert ours.keys() == theirs.keys()
    groups = {"vjp": "grad_", "jvp": "tangent_output", "second": "tangent_grad_"}
    row = {}
    for kind, prefix in groups.items():
        if labels := [label for label in ours if label.startswith(prefix)]:
            pair = (cases.flattened({k: side[k] for k in labels}) for side in (ours, theirs))
            row[kind] = cases.distance(*pair)
    backwards = tv.vjp(cases.program_of(name, symbolic=True))
    mapped = [
        label for label in model_of(backwards).graph.inputs if label != cases.SHARED.get(name)
    ]
    claims = proved(tv.jvp(backwards)) + proved(
        tv.vmap(backwards, in_axes=dict.fromkeys(mapped, 0))
    )
    worst = cases.distance(*map(cases.flattened, (ours, theirs)))
    return row | {"claims": claims, "agrees": bool(worst <= cases.tolerance(name))}, theirs


def missing():
    """The ops with a derivative, and the functions of the library, that no case has."""
    called = set()
    sys.setprofile(lambda frame, event, _: called.add(frame.f_code) if event == "call" else None)
    graphs = [model_of(tv.vjp(cases.program_of(name))).graph for name in cases.CASES]
    sys.setprofile(None)
    ops = {node.op for graph in graphs for node in graph.live}
    seen = {type(op).__name__.lower() for op in ops} | {getattr(op, "name", "") for op in ops}
    wanted = {name for name, op in tv.ops.items() if op.kind == "built in" and "vjp" in op.rules}
    wanted |= FUNCTIONS.keys() & MACHINE["f32"].operators - TESTS
    functions = {name: getattr(library, name) for name in library.__all__ if name in tv.__all__}
    unused = {name for name, f in functions.items() if inspect.unwrap(f).__code__ not in called}
    return sorted((wanted - seen) | (unused - DISCRETE))


def headline(report):
    rows = report["cases"].values()
    return {"cases": len(rows), "differ": sum(not row["agrees"] for row in rows)}


def main():
    parser = results.parser(__doc__, "gradients.json")
    parser.add_argument("--only", nargs="+", choices=cases.CASES | cases.EDGES, metavar="NAME")
    arguments, rows, values = results.parsed(parser, "only"), {}, {}
    names = arguments.only or [*cases.CASES, *cases.EDGES][:: 40 if arguments.quick else 1]
    with results.unoptimised(), ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, (row, theirs) in zip(names, pool.map(compared, names), strict=True):
            rows[name], values[name] = row, cases.flattened(theirs)
            print(name, row, flush=True)
    lacking, wrong = missing(), [name for name, row in rows.items() if not row["agrees"]]
    if lacking or wrong:
        sys.exit(f"these have no case: {lacking}; these differ from PyTorch: {wrong}")
    method = "the largest |ours - PyTorch's| / max(|PyTorch's|, 1)"
    report = {"machine": results.machine(), "torch": torch.__version__, "figures": method}
    report["cases"] = rows
    results.save(arguments.out, {"headline": headline(report)} | report)
    if arguments.out == arguments.committed:
        np.savez_compressed(results.ROOT / "tests/data/gradients.npz", **values)


if __name__ == "__main__":
    main()
