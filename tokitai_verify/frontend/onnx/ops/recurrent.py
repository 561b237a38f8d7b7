"""RNN, GRU and LSTM, written out over a sequence of fixed length."""

from collections.abc import Callable
from dataclasses import dataclass

from tokitai_verify.errors import InputError
from tokitai_verify.frontend import library as lib
from tokitai_verify.frontend.onnx.call import Call, Converter, fixed, rounds, wide
from tokitai_verify.frontend.onnx.ops.control import stacked
from tokitai_verify.frontend.tensor import Tensor

Activation = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Activation] = {"Sigmoid": lib.sigmoid, "Tanh": lib.tanh, "Relu": lib.relu}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Cell:
    """One direction. Its methods take the input's share of the gates, and give the next state."""

    call: Call
    direction: int
    weights: Tensor
    bias: Tensor
    activations: list[str]

    def act(self, n: int, x: Tensor) -> Tensor:
        limit = self.call.get("clip")
        return _ACTIVATIONS[self.activations[n]](lib.clip(x, -limit, limit) if limit else x)

    def plain(self, given: Tensor, h: Tensor) -> list[Tensor]:
        return [self.act(0, given + h @ self.weights + self.bias)]

    def gated(self, given: Tensor, h: Tensor) -> list[Tensor]:
        xz, xr, xh = lib.split(given, 3, -1)
        hz, hr, hh = lib.split(h @ self.weights + self.bias, 3, -1)
        update, reset = self.act(0, xz + hz), self.act(0, xr + hr)
        if self.call.get("linear_before_reset"):
            kept = reset * hh
        else:
            kept = (reset * h) @ lib.split(self.weights, 3, -1)[2] + lib.split(self.bias, 3, -1)[2]
        return [(1 - update) * self.act(1, xh + kept) + update * h]

    def long(self, given: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        def gate(x: Tensor, n: int, seen: Tensor) -> Tensor:
            if self.call.has(7):
                x = x + lib.split(self.call[7][self.direction], 3, 0)[n] * seen
            return self.act(0, x)

        i, o, f, new = lib.split(given + h @ self.weights + self.bias, 4, -1)
        taken = gate(i, 0, c)
        c = (1 - taken if self.call.get("input_forget") else gate(f, 2, c)) * c
        c = c + taken * self.act(1, new)
        return [gate(o, 1, c) * _ACTIVATIONS[self.activations[2]](c), c]


def _recurrent(advance: Callable[..., list[Tensor]], states: int, *usual: str) -> Converter:
    def convert(call: Call) -> list[Tensor]:
        def timed(x: Tensor) -> Tensor:
            return x.transpose(1, 0, 2) if call.get("layout") else x

        x, ways = timed(call[0]), call.choice("direction", _DIRECTIONS)
        names = call.get("activations") or [*usual] * 2
        if not _ACTIVATIONS.keys() >= set(names) or len(names) < len(usual) * len(ways):
            raise call.refuse("activations")
        if x.ndim != 3 or call[2].ndim != 3:
            raise InputError("its input and its weights must have three axes")
        length, gates, hidden = fixed([x.shape[0], *call[2].shape[1:]], "its length or its width")
        if call.get("hidden_size", hidden) != hidden:
            raise InputError(
                f"its hidden_size is {call.get('hidden_size')}, and its R is {call[2]}"
            )
        zeros, sequences, finals = call.full([x.shape[1], hidden], 0, x.domain), [], []
        for way, backward in enumerate(ways):
            biases = call[3][way] if call.has(3) else call.full([2 * gates], 0, x.domain)
            first, second = lib.split(biases, 2, 0)
            cell = _Cell(call, way, call[2][way].T, second, names[way * len(usual) :])
            state = [timed(call[n])[way] if call.has(n) else zeros for n in range(5, 5 + states)]
            given, rows = x @ call[1][way].T + first, [zeros for _ in rounds(length)]
            for time in range(length)[:: -1 if backward else 1]:
                after = advance(cell, given[time], *state)
                rows[time] = after[0]
                if call.has(4):
                    live = call[4].unsqueeze(1) > time
                    rows[time] = lib.where(live, after[0], 0)
                    after = [lib.where(live, *pair) for pair in zip(after, state, strict=True)]
                state = after
            sequences.append(stacked(call, rows, 0))
            finals.append(state)
        y = stacked(call, sequences, 1)
        lasts = (timed(stacked(call, each, 0)) for each in zip(*finals, strict=True))
        return [y.transpose(2, 0, 1, 3) if call.get("layout") else y, *lasts]

    return wide(convert)


CONVERTERS: dict[str, Converter] = {
    "RNN": _recurrent(_Cell.plain, 1, "Tanh"),
    "GRU": _recurrent(_Cell.gated, 1, "Sigmoid", "Tanh"),
    "LSTM": _recurrent(_Cell.long, 2, "Sigmoid", "Tanh", "Tanh"),
}
