"""How far float32 rounding can move a figure of a deterministic fit."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

EPSILON = torch.finfo(torch.float32).eps
ROUNDINGS_IN_A_FIGURE = 4


def rounding_allowance(model: nn.Module, figure: Callable[[], Tensor], steps: int) -> float:
    """The change in `figure` when every weight moves, in the worst direction, by the rounding of `steps` updates.

    Each update rounds a weight by up to half a unit in its last place, and those errors add up like a random walk.
    The largest weight sets the unit, since a small bias is added to it before anything is compared.
    """
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    value = figure().clone()  # it may be a view of a weight
    slopes = torch.autograd.grad(value, weights, materialize_grads=True) if value.requires_grad else weights
    with torch.no_grad():
        exact = [weight.clone() for weight in weights]
        nudge = (ROUNDINGS_IN_A_FIGURE + math.sqrt(steps)) * EPSILON * max(w.abs().max().item() for w in exact)
        directions = [torch.where(slope < 0, -nudge, nudge) for slope in slopes]
        change = 0.0
        for sign in (1, -1):
            for weight, start, direction in zip(weights, exact, directions, strict=True):
                weight.copy_(start + sign * direction)
            change = max(change, (figure() - value).abs().item())
        for weight, start in zip(weights, exact, strict=True):
            weight.copy_(start)
    return change + ROUNDINGS_IN_A_FIGURE * EPSILON * abs(value.item())
