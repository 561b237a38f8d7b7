"""`@tv.program`: a Python function, run once on traced tensors."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, overload

from tokitai_verify.algebra.domains import TensorType
from tokitai_verify.algebra.shapes import Sizes
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.builder import Builder
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.graph.graph import Model
from tokitai_verify.storage import PACKAGE

TRACING: ContextVar[Builder | None] = ContextVar("tracing", default=None)
"""The program that is being traced, for the functions that take no tensor."""
_NOT_NUMPY = "NumPy's functions take no traced value; use Tokitai's, such as tv.exp for np.exp"


@dataclass(frozen=True)
class Program:
    """A traced function. Hand it to `tv.compile`, or call it inside another program."""

    _function: Callable[..., Any]
    _model: Model

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(arg, Tensor) for arg in (*args, *kwargs.values())):
            raise InputError("a program runs through a plan: tv.compile(program).run({...})")
        return self._function(*args, **kwargs)

    def __str__(self) -> str:
        return str(self._model.graph)


def called(function: Callable[..., Any], inputs: Mapping[str, Tensor]) -> Any:
    """With each input as the parameter of its name."""
    kinds, named = inspect.signature(function).parameters, dict(inputs)
    leading = [n for n in inputs if n in kinds and kinds[n].kind == kinds[n].POSITIONAL_ONLY]
    return function(*[named.pop(n) for n in leading], **named)


def _users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of these places that lies outside this package."""
    for frame, line in frames:
        if not (file := frame.f_code.co_filename).startswith(str(PACKAGE / "_")[:-1]):
            return f"{Path(file).name}:{line}"
    return "the program"


def last_line(error: BaseException, file: str) -> str:
    """`:12`, if that is the last line of the file which the error passed; or else nothing."""
    frames = traceback.walk_tb(error.__traceback__)
    return ["", *(f":{line}" for frame, line in frames if frame.f_code.co_filename == file)][-1]


def annotation_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One that is postponed is read among the names of the function's module."""
    if not isinstance(declared := parameter.annotation, str):
        return declared
    try:
        return eval(declared, inspect.unwrap(function).__globals__)
    except (NameError, AttributeError, SyntaxError) as error:
        raise InputError(
            f"the annotation of parameter {parameter.name} is text, and cannot be read at the top "
            f"of its module: {error}"
        ) from None


def _signature(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, TensorType]:
    parameters = inspect.signature(function).parameters
    if unknown := given.keys() - parameters.keys():
        raise InputError(f"the function has no parameter {', '.join(sorted(unknown))}")
    types = {}
    for name, parameter in parameters.items():
        declared = given[name] if name in given else annotation_of(function, parameter)
        if isinstance(declared, TensorType):
            types[name] = declared
        elif parameter.default is parameter.empty or name in given:
            raise InputError(f'parameter {name} needs a tensor type, such as tv.f32["M", 64]')
    return types


def labelled(result: Any) -> dict[str, Tensor]:
    if isinstance(result, tuple | list):
        result = {f"output{n}": value for n, value in enumerate(result)}
    outputs = dict(result) if isinstance(result, Mapping) else {"output": result}
    for label, value in outputs.items():
        if not isinstance(label, str) or not isinstance(value, Tensor):
            raise InputError(
                "a program returns a traced value, or a tuple or a dict by name of them, "
                f"and {label!r} is a {type(value).__name__}"
            )
    return outputs


@overload
def program(function: Callable[..., Any], /, **types: TensorType) -> Program: ...
@overload
def program(**types: TensorType) -> Callable[[Callable[..., Any]], Program]: ...
def program(function: Callable[..., Any] | None = None, /, **types: TensorType) -> Any:
    """Trace a function. Its inputs' types are its annotations, or are given here by name."""
    if function is None:
        return partial(program, **types)
    if not callable(function):
        raise InputError(f"tv.program traces a function, not a {type(function).__name__}")
    return Program(function, model_from(partial(called, function), _signature(function, types)))


def model_from(
    body: Callable[[dict[str, Tensor]], Any], types: Mapping[str, TensorType], sizes: Sizes = ()
) -> Model:
    """`sizes` are declared beside those that the types declare."""
    builder = Builder(lambda: _users_line(traceback.walk_stack(sys._getframe())))
    builder.sizes = {size.name: size for size in sizes}
    inputs = {name: builder.input(name, type) for name, type in types.items()}
    outer = TRACING.set(builder)
    try:
        result = body(inputs)
    except (InputError, TypeError) as error:
        if isinstance(error, TypeError) and "__array_ufunc__" not in str(error):
            raise
        problem = _NOT_NUMPY if isinstance(error, TypeError) else error
        place = _users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        raise InputError(f"{place}: {problem}").with_traceback(error.__traceback__) from None
    finally:
        TRACING.reset(outer)
    return builder.finish(labelled(result))
