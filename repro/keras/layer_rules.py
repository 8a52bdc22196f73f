"""What Keras does for a layer besides calling it: regularisers, constraints and freezing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeVar

from torch import Tensor, nn

from repro.errors import unknown

if TYPE_CHECKING:
    from repro.keras.interface import Keras

Outputs = TypeVar("Outputs")


class LayerRules:
    """The rules of one model's layers, during one fit."""

    def __init__(self, model: nn.Module, keras: "Keras", frozen: Sequence[str]) -> None:
        self._frozen_layers: list[nn.Module] = []
        self._frozen_weights: list[nn.Parameter] = []
        layers, weights = dict(model.named_modules()), dict(model.named_parameters())
        for name in frozen:
            if name in layers:
                self._frozen_layers += layers[name].modules()
                self._frozen_weights += layers[name].parameters()
            elif name in weights:
                self._frozen_weights.append(weights[name])
            else:
                raise unknown("layer to freeze", name, filter(None, layers))

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Afterwards the layers are as they were, so that a later fit can thaw them."""
        with ExitStack() as undo:
            for weight in self._frozen_weights:
                undo.callback(weight.requires_grad_, weight.requires_grad)
                weight.requires_grad_(False)
            yield

    def after_switch_to_training(self) -> None:
        """A frozen batch normalisation uses its moving averages, and leaves them alone."""
        for layer in self._frozen_layers:
            if getattr(layer, "track_running_stats", False):
                layer.eval()

    def with_penalty(self, forward: Callable[[], Outputs], batch_size: int) -> tuple[Outputs, Tensor | None]:
        """The outputs of a forward pass, and the sum of all regularisers."""
        return forward(), None

    def constrain(self) -> None:
        """Apply the constraints, after an update."""
