"""What a given Keras release really does, under Keras's names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, Unpack

from torch import nn

from repro.errors import ReproError
from repro.keras import (
    callbacks,
    constraints,
    initializers,
    layer_rules,
    layers,
    losses,
    metrics,
    optimizers,
    recurrent,
    regularizers,
    schedules,
)
from repro.keras.releases import Family, Quirk, family_of, quirks_of

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True)
class Keras:
    """A release, such as "2.1", "tf-2.0", "2.15" or "3". Others map to the family that they belong to."""

    release: str

    callbacks = callbacks
    constraints = constraints
    layers = layers
    metrics = metrics
    regularizers = regularizers
    schedules = schedules

    def __post_init__(self) -> None:
        if not isinstance(self.release, str):  # the number 2.10 is 2.1
            raise ReproError(f'Give the release as text: Keras("{self.release}").')
        family_of(self.release)

    @property
    def family(self) -> Family:
        return family_of(self.release)

    def initialised(self, model: Model, kernel_initializer: str | None = None) -> Model:
        """Give each layer Keras's starting weights. A layer that an inner call has initialised is left alone."""
        initializers.initialise_layers(model, kernel_initializer, self.release)
        return model

    def layer(self, layer: Model, **settings: Any) -> Model:
        """The same layer, with Keras's initialisers, regularisers and constraints, which a fit then follows.

            keras.layer(nn.Linear(64, 10), kernel_regularizer=keras.regularizers.L2(0.001), bias_initializer="ones")

        A setting joins `kernel`, `bias`, `recurrent`, `embeddings`, `gamma` or `beta` with `_initializer`,
        `_regularizer` or `_constraint`. `activity_regularizer` acts on the layer's output.
        """
        layer_rules.annotate(layer, settings, self.release)
        return layer

    def loaded(self, layer: Model, file: Path) -> Model:
        """The same layer, starting from the arrays in an `.npz` file: its parameters, and then its moving averages."""
        initializers.load_weights(layer, file)
        return layer

    def has(self, quirk: Quirk) -> bool:
        """Whether this release has that quirk."""
        return quirk in quirks_of(self.release)

    def loss(
        self,
        name: str,
        *,
        from_logits: bool = False,
        activation: str | None = "auto",
        label_smoothing: float = 0,
        delta: float = 1,
        axis: int = -1,
    ) -> losses.Loss:
        """The loss of that name, with the source's `from_logits`, `label_smoothing` and Huber's `delta`.

        `activation` is the source's last one, which the port's model leaves out: "sigmoid", "softmax" or None. By
        default it is the usual one of a cross-entropy, and None otherwise. Give `axis=1` for channels-first outputs.
        """
        return losses.Loss(
            self, name, from_logits, activation=activation, label_smoothing=label_smoothing, delta=delta, axis=axis
        )

    def optimizer(self, name: str, **settings: Any) -> optimizers.Optimizer:
        """The optimiser with this release's defaults.

        `learning_rate`, or `lr` for short, is a number, one of `keras.schedules`, or a function of the step from 0.
        """
        return optimizers.configured(self, name.lower(), settings)

    def batch_norm(
        self, channels: int, *, momentum: float = 0.99, epsilon: float = 1e-3, center: bool = True, scale: bool = True
    ) -> nn.Module:
        """BatchNormalization, with `momentum` in Keras's sense: the weight of the old average."""
        return layers.BatchNorm(channels, momentum, epsilon, center, scale, self.release)

    def lstm(
        self,
        input_size: int,
        units: int,
        *,
        recurrent_activation: recurrent.Activation = "auto",
        **settings: Unpack[recurrent.Settings],
    ) -> nn.Module:
        """Keras's LSTM, with the release's defaults. Call it as `layer(inputs, initial_state=None, mask=None)`.

        The settings are Keras's: `activation`, `use_bias`, `dropout`, `recurrent_dropout`, `return_sequences`,
        `return_state` and `go_backwards`. Inputs have the shape (batch, time, input_size).
        """
        return recurrent.LSTM(self.release, input_size, units, recurrent_activation, **settings)

    def gru(
        self,
        input_size: int,
        units: int,
        *,
        recurrent_activation: recurrent.Activation = "auto",
        reset_after: bool | None = None,
        **settings: Unpack[recurrent.Settings],
    ) -> nn.Module:
        """Keras's GRU, with the release's defaults. It has the settings of `lstm`, and is called in the same way."""
        return recurrent.GRU(self.release, input_size, units, recurrent_activation, reset_after, **settings)

    def simple_rnn(self, input_size: int, units: int, **settings: Unpack[recurrent.Settings]) -> nn.Module:
        """Keras's SimpleRNN. It has the settings of `lstm`, and is called in the same way."""
        return recurrent.SimpleRNN(self.release, input_size, units, **settings)

    def same(self, layer: nn.Module) -> nn.Module:
        """A convolution, a transposed one or a pooling with `padding="same"`, at any stride."""
        return layers.SamePadding(layer)
