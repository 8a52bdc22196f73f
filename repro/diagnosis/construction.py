"""What the user chose and what torch filled in, seen by watching the layers and the optimiser being built.

A finished object cannot tell: `eps=1e-5` may be torch's default, or a value that was copied from the source.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn, optim

from repro.keras.initializers import KERNEL_LAYERS

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
TORCH_OPTIMIZERS = (optim.SGD, optim.Adam, optim.AdamW, optim.NAdam, optim.RMSprop, optim.Adadelta, optim.Adagrad)
INITIALISED_LAYERS = (*KERNEL_LAYERS, nn.Embedding, nn.RNNBase)
_CONFIGURED = (*BATCH_NORMS, nn.LayerNorm, nn.GroupNorm, nn.LeakyReLU, *TORCH_OPTIMIZERS)
_SAMPLED_VALUES = 64


@dataclass
class Construction:
    arguments: dict[object, set[str]] = field(default_factory=dict)  # the names that each constructor was given
    starts: dict[nn.Module, dict[str, Tensor]] = field(default_factory=dict)  # some of the values that torch drew
    lazy: set[nn.Module] = field(default_factory=set)

    def is_left_out(self, built: object, argument: str) -> bool:
        return built in self.arguments and argument not in self.arguments[built]

    def untouched_weights(self, layer: nn.Module) -> list[str]:
        """The names of the layer's weights that still hold what torch drew."""
        starts = self.starts.get(layer, {})
        weights = layer.named_parameters(recurse=False)
        return [name for name, weight in weights if name in starts and torch.equal(starts[name], _sample(weight))]

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as patches:
            for kind in _CONFIGURED:
                patches.enter_context(patch.object(kind, "__init__", self._noting_arguments(kind.__init__)))
            for drawn in INITIALISED_LAYERS:
                patches.enter_context(
                    patch.object(drawn, "reset_parameters", self._noting_start(drawn.reset_parameters))
                )
            yield

    def _noting_arguments(self, constructor: Callable[..., None]) -> Callable[..., None]:
        def construct(built: object, *args: Any, **kwargs: Any) -> None:
            constructor(built, *args, **kwargs)
            # The outermost constructor ends last, so AdamW's own arguments replace those that it gave to Adam.
            self.arguments[built] = set(inspect.signature(constructor).bind(built, *args, **kwargs).arguments)

        return construct

    def _noting_start(self, reset_parameters: Callable[..., None]) -> Callable[..., None]:
        def reset(layer: nn.Module) -> None:
            reset_parameters(layer)
            self.starts[layer] = {name: _sample(weight) for name, weight in layer.named_parameters(recurse=False)}
            if isinstance(layer, nn.modules.lazy.LazyModuleMixin):
                self.lazy.add(layer)

        return reset


def _sample(weight: Tensor) -> Tensor:
    values = weight.detach().flatten()
    stride = max(len(values) // _SAMPLED_VALUES, 1)
    return values[::stride].clone()
