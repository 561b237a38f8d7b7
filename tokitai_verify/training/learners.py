"""Learners, as PyTorch defines them, and their schedules. Each names the state that it needs."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

from tokitai_verify.algebra.domains import f32, f64
from tokitai_verify.errors import InputError
from tokitai_verify.frontend.lengths import whole
from tokitai_verify.frontend.library import sqrt
from tokitai_verify.frontend.tensor import Tensor
from tokitai_verify.training.values import amount, choice

_DECAYS: dict[str, Callable[[float, float, float], float]] = {
    "constant": lambda first, last, done: first,
    "linear": lambda first, last, done: first + (last - first) * done,
    "cosine": lambda first, last, done: last + (first - last) * (1 + math.cos(math.pi * done)) / 2,
    "exponential": lambda first, last, done: first ** (1 - done) * last**done,
}

Rule = Callable[..., tuple[Tensor, ...]]
"""From a weight, its gradient and its slots, to the next weight and slots."""


@dataclass(frozen=True)
class Schedule:
    """It rises to `rate` in `warmup` steps, and then decays, to reach `final` after `steps`."""

    rate: float
    _: KW_ONLY
    warmup: int = 0
    decay: str = "constant"
    steps: int | None = None
    final: float = 0.0

    def __post_init__(self) -> None:
        choice(self.decay, "decay", _DECAYS)
        vars(self).update(
            rate=amount(self.rate, "the rate"),
            final=amount(self.final, "the final rate"),
            warmup=whole(self.warmup, "warmup"),
        )
        if self.decay != "constant" or self.steps is not None:
            vars(self).update(steps=whole(self.steps, "the schedule's steps", self.warmup + 1))
        if self.decay == "exponential" and not self.final:
            raise InputError("an exponential decay never reaches 0, so it needs a final rate")

    def __call__(self, taken: int) -> float:
        """The rate of the step that follows so many."""
        if taken < self.warmup:
            return self.rate * (taken + 1) / self.warmup
        done = min((taken - self.warmup) / (self.steps - self.warmup), 1) if self.steps else 0
        return _DECAYS[self.decay](self.rate, self.final, done)


@dataclass(frozen=True)
class Learner:
    rate: float | Schedule
    _: KW_ONLY
    weight_decay: float = 0.0

    _slots: ClassVar[tuple[str, ...]] = ()
    """One of each for every learned parameter, of its shape. They start at zero."""
    _counters: ClassVar[tuple[str, ...]] = ()
    """One of each for the whole system. They count its steps."""

    def __post_init__(self) -> None:
        vars(self).update(
            rate=self._schedule, weight_decay=amount(self.weight_decay, "weight_decay")
        )

    @property
    def _schedule(self) -> Schedule:
        return self.rate if isinstance(self.rate, Schedule) else Schedule(self.rate)

    @property
    def _identity(self) -> dict[str, Any]:
        settings = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        return {"name": type(self).__name__, **settings}

    def _rule(self, rate: Tensor, counters: dict[str, Tensor]) -> Rule:
        """`rate` is an `f64`, and the counters already count this step."""
        raise NotImplementedError

    def _penalised(self, weight: Tensor, grad: Tensor) -> Tensor:
        return grad + self.weight_decay * weight if self.weight_decay else grad


@dataclass(frozen=True)
class SGD(Learner):
    """Plain gradient descent. It has no state."""

    def _rule(self, rate: Tensor, counters: dict[str, Tensor]) -> Rule:
        size = rate.astype(f32)
        return lambda weight, grad: (weight - size * self._penalised(weight, grad),)


@dataclass(frozen=True, kw_only=True)
class Momentum(Learner):
    """Gradient descent with a velocity for each parameter."""

    momentum: float = 0.9
    nesterov: bool = False
    _slots = ("velocity",)

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(momentum=amount(self.momentum, "momentum"), nesterov=bool(self.nesterov))

    def _rule(self, rate: Tensor, counters: dict[str, Tensor]) -> Rule:
        size = rate.astype(f32)

        def rule(weight: Tensor, grad: Tensor, velocity: Tensor) -> tuple[Tensor, ...]:
            grad = self._penalised(weight, grad)
            velocity = self.momentum * velocity + grad
            direction = grad + self.momentum * velocity if self.nesterov else velocity
            return weight - size * direction, velocity

        return rule


@dataclass(frozen=True, kw_only=True)
class AdamW(Learner):
    """Adam with decoupled weight decay: two moments for each parameter, and one step counter."""

    weight_decay: float = 0.01
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    _slots = ("m", "v")
    _counters = ("step",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise InputError(f"betas must be two numbers, not {self.betas!r}")
        betas = tuple(amount(beta, "each of betas", 1) for beta in self.betas)
        vars(self).update(betas=betas, eps=amount(self.eps, "eps"))

    def _rule(self, rate: Tensor, counters: dict[str, Tensor]) -> Rule:
        # 1 - 0.999 keeps only four digits in f32, so the corrections are found in doubles.
        (first, second), step = self.betas, counters["step"].astype(f64)
        kept = (1 - rate * self.weight_decay).astype(f32)
        size = (rate / (1 - first**step)).astype(f32)
        scale = (1 / sqrt(1 - second**step)).astype(f32)

        def rule(weight: Tensor, grad: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
            m = m + (1 - first) * (grad - m)
            v = second * v + (1 - second) * grad * grad
            return weight * kept - size * m / (sqrt(v) * scale + self.eps), m, v

        return rule
