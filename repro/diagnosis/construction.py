"""What the user chose and what torch filled in, seen by watching the layers and the optimiser being built.

A finished object cannot tell: `eps=1e-5` may be torch's default, or a value that was copied from the source. So the
values themselves are followed. They survive a copy of their layer, and end when the user writes another in their place.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn, optim

from repro.keras.roles import KERNEL_LAYERS, RECURRENT_LAYERS

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
TORCH_OPTIMIZERS = (optim.SGD, optim.Adam, optim.AdamW, optim.NAdam, optim.RMSprop, optim.Adadelta, optim.Adagrad)
INITIALISED_LAYERS = (*KERNEL_LAYERS, nn.Embedding, *RECURRENT_LAYERS)
_CONFIGURED = (*BATCH_NORMS, nn.LayerNorm, nn.GroupNorm, nn.LeakyReLU, *TORCH_OPTIMIZERS)
_SAMPLED_VALUES = 64


class TorchDefault(float):
    """A setting that the user left out."""


@dataclass
class Construction:
    drawn: set[tuple[float, ...]] = field(default_factory=set)  # some values of each weight that torch drew
    lazy: set[nn.Module] = field(default_factory=set)

    def untouched_weights(self, layer: nn.Module) -> list[str]:
        """The names of the layer's weights that still hold what torch drew."""
        return [name for name, weight in layer.named_parameters(recurse=False) if _sample(weight) in self.drawn]

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as patches:
            for kind in _CONFIGURED:
                patches.enter_context(patch.object(kind, "__init__", _marking_defaults(kind.__init__)))
            for drawn in INITIALISED_LAYERS:
                patches.enter_context(
                    patch.object(drawn, "reset_parameters", self._noting_start(drawn.reset_parameters))
                )
            yield

    def _noting_start(self, reset_parameters: Callable[..., None]) -> Callable[..., None]:
        def reset(layer: nn.Module) -> None:
            reset_parameters(layer)
            self.drawn.update(_sample(weight) for weight in layer.parameters(recurse=False))
            if isinstance(layer, nn.modules.lazy.LazyModuleMixin):
                self.lazy.add(layer)

        return reset


def _marking_defaults(constructor: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(constructor)

    def construct(*args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs).arguments
        for name, parameter in signature.parameters.items():
            if name not in given and type(parameter.default) in (int, float):
                kwargs[name] = TorchDefault(parameter.default)
        constructor(*args, **kwargs)

    return construct


def _sample(weight: Tensor) -> tuple[float, ...]:
    if weight.is_meta or nn.parameter.is_lazy(weight):
        return ()
    values = weight.detach().flatten()
    stride = max(len(values) // _SAMPLED_VALUES, 1)
    return tuple(values[::stride].tolist())
