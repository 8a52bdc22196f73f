"""What a given Keras release really does, under Keras's names."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from torch import nn

from repro.errors import ReproError, unknown
from repro.keras import callbacks, initializers, layers, losses, metrics, optimizers
from repro.keras.releases import Family, Quirk, family_of, quirks_of

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True)
class Keras:
    """A release, such as "2.1", "tf-2.0", "2.15" or "3". Others map to the family that they belong to."""

    release: str

    callbacks = callbacks
    metrics = metrics

    def __post_init__(self) -> None:
        if not isinstance(self.release, str):  # the number 2.10 is 2.1
            raise ReproError(f'Give the release as text: Keras("{self.release}").')
        family_of(self.release)

    @cached_property
    def family(self) -> Family:
        return family_of(self.release)

    def initialised(self, model: Model, kernel_initializer: str | None = None) -> Model:
        """Give each layer Keras's starting weights. A layer that an inner call has initialised is left alone."""
        initializers.initialise_layers(model, kernel_initializer, self.family)
        return model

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
        """The optimiser with this release's defaults. The rate may be a function of the step, counted from 0."""
        defaults = optimizers.defaults(name.lower(), self.family)
        if "epsilon" in defaults and self.has(Quirk.EPSILON_IS_SMALLER):
            defaults["epsilon"] = 1e-8
        if "learning_rate" in settings:
            settings["lr"] = settings.pop("learning_rate")
        for setting in settings.keys() - defaults.keys():
            raise unknown(f"setting of {name} in Keras {self.release}", setting, defaults)
        return optimizers.Optimizer(self, name.lower(), defaults | settings)

    def batch_norm(self, channels: int, *, momentum: float = 0.99, epsilon: float = 1e-3) -> nn.Module:
        """BatchNormalization, with `momentum` in Keras's sense: the weight of the old average."""
        if self.has(Quirk.UNKNOWN_MOVING_AVERAGES):
            raise ReproError(
                f"The moving averages of Keras {self.release} are not known. "
                'Keras("tf-1.15").batch_norm trains alike, and may evaluate a little differently.'
            )
        family = Family.KERAS_3 if self.has(Quirk.PLAIN_MOVING_AVERAGES) else self.family
        return layers.BatchNorm(channels, momentum, epsilon, family)

    def same(self, layer: nn.Module) -> nn.Module:
        """A convolution or pooling with `padding="same"`, at any stride."""
        return layers.SamePadding(layer)
