"""Each transform takes a function, to be called inside a program, or a whole program."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from tokitai_verify.algebra.shapes import Size
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.frontend.tracer import Program
from tokitai_verify.graph.pointwise import Detach
from tokitai_verify.transforms import functions, programs
from tokitai_verify.transforms.nests import by_parts, in_view, mapped


def _is_program(f: Any) -> bool:
    return isinstance(f, Program) or not callable(f)


def _wrapping(f: Callable[..., Any], run: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """It has the signature of `f`, so `tv.program` can trace it."""
    return wraps(f)(lambda *args, **kwargs: run(args, kwargs))


def _for_programs_alone(name: str, option: str, value: Any) -> None:
    if value is not None:
        raise InputError(f"tv.{name} takes {option} only where it makes a program of a program")


def value_and_grad(f: Any, /, *, wrt: Any = None, has_aux: bool = False) -> Any:
    """The scalar that `f` gives, and its gradient in the arguments that `wrt` counts or names.

    By default that is the first argument of a function, or each float input of a program.
    """
    if _is_program(f):
        return programs.value_and_grad(f, wrt, has_aux, with_value=True)
    chosen = 0 if wrt is None else wrt
    return _wrapping(f, lambda *given: functions.value_and_grad(f, chosen, has_aux, *given))


def grad(f: Any, /, *, wrt: Any = None, has_aux: bool = False) -> Any:
    """`value_and_grad`, less the value."""
    if _is_program(f):
        return programs.value_and_grad(f, wrt, has_aux, with_value=False)
    both = value_and_grad(f, wrt=wrt, has_aux=has_aux)

    def gradient(args: Any, kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return _wrapping(f, gradient)


def vjp(f: Any, /, *primals: Any, wrt: Any = None, has_aux: bool = False) -> Any:
    """`f(*primals)`, and a function from its cotangent to theirs. Of a program alone, a program."""
    if _is_program(f) and not primals:
        return programs.vjp(f, wrt)
    _for_programs_alone("vjp", "wrt", wrt)
    return functions.vjp(programs.as_function(f), primals, has_aux)


def jvp(
    f: Any, /, primals: Any = None, tangents: Any = None, *, wrt: Any = None, has_aux: bool = False
) -> Any:
    """`f(*primals)`, and its derivative along `tangents`. Of a program alone, a program."""
    if _is_program(f) and primals is None and tangents is None:
        return programs.jvp(f, wrt)
    _for_programs_alone("jvp", "wrt", wrt)
    return functions.jvp(programs.as_function(f), primals, tangents, has_aux)


def vmap(
    f: Any, /, *, in_axes: Any = 0, out_axes: Any = 0, size: int | str | Size | None = None
) -> Any:
    """`f` for each member of a batch. For a program, `size` is the length of the new axis."""
    if _is_program(f):
        return programs.vmap(f, in_axes, out_axes, size)
    _for_programs_alone("vmap", "size", size)
    return _wrapping(f, lambda *given: functions.vmap(f, in_axes, out_axes, *given))


def stop_gradient(x: Any, /) -> Any:
    """The same values, in a tensor or a nest of them, which derivatives take for constants."""

    def detached(part: Tensor) -> Tensor:
        return part._apply(Detach(), part)

    in_view("the argument of tv.stop_gradient", x)
    return mapped(lambda leaf: by_parts(detached, leaf) if isinstance(leaf, Tensor) else leaf, x)
