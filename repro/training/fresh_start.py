"""Each seed starts afresh, even where the function that builds a model hands out layers that were built before."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from repro.errors import ReproError


@contextmanager
def restored_afterwards(model: nn.Module) -> Iterator[None]:
    """A layer that the next seed gets too, such as a pretrained base, then has its old weights again."""
    with ExitStack() as undo:
        for layer in model.modules():
            undo.callback(vars(layer).update, dict(vars(layer)))
            undo.callback(vars(layer).pop, "stop_training", None)
        for tensor in (*model.parameters(), *model.buffers()):
            if not nn.parameter.is_lazy(tensor):
                undo.callback(_restore, tensor, tensor.detach().clone(), tensor.requires_grad)
        yield


def require_new_models(build: Callable[[], nn.Module]) -> None:
    """Seeds that all got one model would share its random start, and so understate how much runs differ."""
    first, second = build(), build()
    if not isinstance(first, nn.Module) or not isinstance(second, nn.Module):
        return
    weights = {id(weight) for weight in first.parameters()}
    if weights and weights == {id(weight) for weight in second.parameters()}:
        raise ReproError(
            "model returns the same layers each time, so the seeds would not be independent. Build the layers inside "
            "the function, or return copy.deepcopy(net) if each seed should start from those very weights."
        )


@torch.no_grad()
def _restore(tensor: Tensor, value: Tensor, requires_grad: bool) -> None:
    tensor.data = value
    tensor.requires_grad_(requires_grad)
