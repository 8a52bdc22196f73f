"""Keras's recurrent layers. They are torch's, with a loop over time where torch's kernel computes something else."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from repro.errors import ReproError, unknown
from repro.keras.initializers import start_with_defaults
from repro.keras.releases import Quirk, quirks_of

Activation = str | Callable[[Tensor], Tensor] | None
State = tuple[Tensor, ...]


class Settings(TypedDict, total=False):
    """The arguments that all recurrent layers take."""

    activation: Activation
    use_bias: bool
    dropout: float
    recurrent_dropout: float
    return_sequences: bool
    return_state: bool
    go_backwards: bool


class Recurrent(nn.RNNBase):
    """One layer in one direction, with the batch axis first."""

    gates: ClassVar[int]
    states: ClassVar[int] = 1
    weight_ih_l0: Tensor
    weight_hh_l0: Tensor
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    def __init__(
        self,
        release: str,
        input_size: int,
        units: int,
        *,
        activation: Activation = "tanh",
        use_bias: bool = True,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
    ) -> None:
        super().__init__(input_size=input_size, hidden_size=units, bias=use_bias, batch_first=True)  # type: ignore[call-arg]
        if not (0 <= dropout < 1 and 0 <= recurrent_dropout < 1):
            raise ReproError("dropout and recurrent_dropout must be at least 0 and less than 1.")
        self.quirks = quirks_of(release)
        self.activation = self._function(activation)
        self.input_dropout = dropout  # torch's own `dropout` acts between stacked layers
        self.recurrent_dropout = recurrent_dropout
        self.return_sequences = return_sequences
        self.return_state = return_state
        self.go_backwards = go_backwards
        start_with_defaults(self, release)

    def forward(
        self, input: Tensor, initial_state: Tensor | Sequence[Tensor] | None = None, *, mask: Tensor | None = None
    ) -> Any:
        """`input` is (batch, time, features). Where `mask` (batch, time) is false, a step changes nothing."""
        if input.dim() != 3 or input.shape[2] != self.input_size:
            expected = f"(batch, time, {self.input_size})"
            raise ReproError(f"{type(self).__name__} takes inputs of shape {expected}, not {tuple(input.shape)}.")
        if self.go_backwards:
            input = input.flip(1)
            mask = None if mask is None else mask.flip(1)
        state = self._first_state(input, initial_state)
        drops_inside = self.training and (self.recurrent_dropout or (self.input_dropout and self._masks_each_gate))
        if mask is None and not drops_inside and self._is_like_torchs():
            outputs, state = self._fused(input, state)
        else:
            outputs, state = self._loop(input, state, mask)
        output = outputs if self.return_sequences else outputs[:, -1]
        return (output, *state) if self.return_state else output

    def _is_like_torchs(self) -> bool:
        raise NotImplementedError

    def _step(self, from_input: Tensor, state: State, kept: Tensor | None) -> State:
        """The next state, whose first part is the output. `kept` is the mask of the recurrent dropout."""
        raise NotImplementedError

    def _first_state(self, input: Tensor, given: Tensor | Sequence[Tensor] | None) -> State:
        shape = len(input), self.hidden_size
        if given is None:
            return (input.new_zeros(shape),) * self.states
        state = (given,) if isinstance(given, Tensor) else tuple(given)
        if [part.shape for part in state] != [shape] * self.states:
            raise ReproError(f"The initial state of {type(self).__name__} must be {self.states} of shape {shape}.")
        return state

    def _fused(self, input: Tensor, state: State) -> tuple[Tensor, State]:
        kept = self._input_mask(input)
        if kept is not None:
            input = input * kept[0]
        first = tuple(part.unsqueeze(0).contiguous() for part in state)
        outputs, last = super().forward(input, first if self.states > 1 else first[0])
        return outputs, tuple(part[0] for part in (last if self.states > 1 else [last]))

    def _loop(self, input: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
        bias = self.bias_ih_l0 if self.bias else None
        from_inputs = _projected(input, self.weight_ih_l0, bias, self._input_mask(input))
        kept = None
        output = torch.zeros_like(state[0])
        outputs = []
        for time, from_input in enumerate(from_inputs.unbind(1)):
            if time == 0 or Quirk.DROPOUT_VARIES_IN_TIME in self.quirks:
                kept = self._dropout_mask(state[0], self.recurrent_dropout)
            new_state = self._step(from_input, state, kept)
            if mask is None:
                output, state = new_state[0], new_state
            else:
                counts = mask[:, time, None].bool()
                output = new_state[0].where(counts, output)
                state = tuple(new.where(counts, old) for new, old in zip(new_state, state, strict=True))
            outputs.append(output)
        return torch.stack(outputs, 1), state

    @property
    def _masks_each_gate(self) -> bool:
        if Quirk.GATES_ALWAYS_SHARE_DROPOUT in self.quirks:
            return False
        return self.gates > 1 and (Quirk.GATES_NEVER_SHARE_DROPOUT in self.quirks or self.recurrent_dropout > 0)

    def _input_mask(self, input: Tensor) -> Tensor | None:
        suits_cudnn = self.gates > 1 and self.bias and not self.recurrent_dropout and self._is_like_torchs()
        varies = Quirk.DROPOUT_VARIES_IN_TIME in self.quirks
        if suits_cudnn and Quirk.FUSED_DROPOUT_VARIES_IN_TIME in self.quirks:
            varies = True
        return self._dropout_mask(input if varies else input[:, :1], self.input_dropout)

    def _dropout_mask(self, like: Tensor, rate: float) -> Tensor | None:
        """Its first axis runs over the gates, or has the length 1 if they share it."""
        if not self.training or not rate:
            return None
        return F.dropout(like.new_ones(self.gates if self._masks_each_gate else 1, *like.shape), rate)

    def _function(self, activation: Activation) -> Callable[[Tensor], Tensor]:
        if callable(activation):
            return activation
        functions: dict[str, Callable[[Tensor], Tensor]] = {
            "tanh": torch.tanh,
            "sigmoid": torch.sigmoid,
            "hard_sigmoid": _steep_hard_sigmoid if Quirk.HARD_SIGMOID_IS_STEEPER in self.quirks else F.hardsigmoid,
            "relu": torch.relu,
            "elu": F.elu,
            "selu": F.selu,
            "softsign": F.softsign,
            "linear": torch.clone,
        }
        name = activation or "linear"
        if name not in functions:
            raise unknown("activation", name, functions)
        return functions[name]

    def _gate_function(self, activation: Activation) -> Callable[[Tensor], Tensor]:
        if activation == "auto":
            activation = "hard_sigmoid" if Quirk.GATES_ARE_HARD_SIGMOIDS in self.quirks else "sigmoid"
        return self._function(activation)


class SimpleRNN(Recurrent, nn.RNN):  # type: ignore[misc]
    """What `keras.simple_rnn` returns."""

    gates = 1

    def _is_like_torchs(self) -> bool:
        return self.activation is torch.tanh

    def _step(self, from_input: Tensor, state: State, kept: Tensor | None) -> State:
        return (self.activation(from_input + _projected(state[0], self.weight_hh_l0, None, kept)),)


class LSTM(Recurrent, nn.LSTM):  # type: ignore[misc]
    """What `keras.lstm` returns."""

    gates = 4
    states = 2

    def __init__(self, release: str, input_size: int, units: int, gate: Activation, **settings: Any) -> None:
        super().__init__(release, input_size, units, **settings)
        self.recurrent_activation = self._gate_function(gate)

    def _is_like_torchs(self) -> bool:
        return self.activation is torch.tanh and self.recurrent_activation is torch.sigmoid

    def _step(self, from_input: Tensor, state: State, kept: Tensor | None) -> State:
        hidden, cell = state
        gate = self.recurrent_activation
        admit, forget, candidate, emit = (from_input + _projected(hidden, self.weight_hh_l0, None, kept)).chunk(4, 1)
        cell = gate(forget) * cell + gate(admit) * self.activation(candidate)
        return gate(emit) * self.activation(cell), cell


class GRU(Recurrent, nn.GRU):  # type: ignore[misc]
    """What `keras.gru` returns."""

    gates = 3

    def __init__(
        self, release: str, input_size: int, units: int, gate: Activation, reset_after: bool | None, **settings: Any
    ) -> None:
        self.reset_after = Quirk.GRU_RESETS_FIRST not in quirks_of(release) if reset_after is None else reset_after
        super().__init__(release, input_size, units, **settings)
        self.recurrent_activation = self._gate_function(gate)

    def _is_like_torchs(self) -> bool:
        return self.reset_after and self.activation is torch.tanh and self.recurrent_activation is torch.sigmoid

    def _step(self, from_input: Tensor, state: State, kept: Tensor | None) -> State:
        (hidden,) = state
        if kept is not None and not self._masks_each_gate:  # these releases also carry the dropped state forward
            hidden, kept = hidden * kept[0], None
        sizes = [2 * self.hidden_size, self.hidden_size]
        gates, candidate = from_input.split(sizes, 1)
        if self.reset_after:
            bias = self.bias_hh_l0 if self.bias else None
            to_gates, to_candidate = _projected(hidden, self.weight_hh_l0, bias, kept).split(sizes, 1)
            reset, update = self.recurrent_activation(gates + to_gates).chunk(2, 1)
            to_candidate = reset * to_candidate
        else:
            of_gates, of_candidate = self.weight_hh_l0.split(sizes)
            kept_for_gates, kept_for_candidate = (None, None) if kept is None else kept.split([2, 1])
            to_gates = _projected(hidden, of_gates, None, kept_for_gates)
            reset, update = self.recurrent_activation(gates + to_gates).chunk(2, 1)
            to_candidate = _projected(reset * hidden, of_candidate, None, kept_for_candidate)
        return (update * hidden + (1 - update) * self.activation(candidate + to_candidate),)


def _projected(values: Tensor, weight: Tensor, bias: Tensor | None, kept: Tensor | None) -> Tensor:
    """Each of the dropout masks `kept` goes with an equal part of the weight's rows."""
    if kept is None:
        return F.linear(values, weight, bias)
    parts = [F.linear(values * mask, rows) for mask, rows in zip(kept, weight.chunk(len(kept)), strict=True)]
    return torch.cat(parts, -1) if bias is None else torch.cat(parts, -1) + bias


def _steep_hard_sigmoid(values: Tensor) -> Tensor:
    return (0.2 * values + 0.5).clamp(0, 1)
