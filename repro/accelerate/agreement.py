"""Trial steps that show whether a compiled step may stand in for the eager one."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from repro.accelerate.step import FastStep, Samples, Traceable, batches_of, rolled_back
from repro.hardware.threads import on_one_thread

EPSILON = torch.finfo(torch.float32).eps
RELATIVE_ERROR = 1e-3  # far above the rounding of a sum, and far below any wrong formula
NUDGED_TRIALS = 3
NOISE_FACTOR = 10
VALUES_COMPARED = 32  # sums in another order agree in about every second value, by chance


def agrees_with_eager(step: Traceable, fast: FastStep, batch: Samples) -> bool:
    """Whether the loss, each metric, and the change of each weight, buffer and tensor of the optimiser agree.

    An adaptive optimiser blows up the rounding noise in a gradient that should be zero. So each tensor may also be off
    by a few times what nudging the weights by one rounding does to it.
    """
    if not torch.equal(_random_state_after(step, lambda: step(*batch)), _random_state_after(step, lambda: fast(batch))):
        return False  # as when the compiler drops a dropout whose result is not used
    expected = _effects(step, lambda: step(*batch))
    found = _effects(step, lambda: fast(batch)[0])
    generator = torch.Generator().manual_seed(0)
    nudged = []
    for _ in range(NUDGED_TRIALS):
        with rolled_back(step):
            _nudge_weights(step, generator)
            nudged.append(_distances(_effects(step, lambda: step(*batch)), expected))
    noise = torch.stack(nudged).amax(0)

    sizes = torch.stack([effect.nan_to_num().norm() for effect in expected])
    magnitudes = torch.zeros_like(sizes)
    for index, tensor in enumerate(step.state()):
        magnitudes[index] = tensor.detach().double().nan_to_num().norm()
    allowed = RELATIVE_ERROR * sizes + NOISE_FACTOR * noise + EPSILON * magnitudes
    return len(found) == len(expected) and bool((_distances(found, expected) <= allowed).all())


def is_same_on_one_thread(step: Traceable, fast: FastStep, samples: Samples, batch_size: int) -> bool:
    """Whether one thread gives the very bits that all threads give.

    The order of a sum depends on shapes and threads, and never on values, so a few batches settle it. Each weight in
    turn starts from zero, where its value cannot round away the last bits of its update.
    """
    batches = list(batches_of(samples, batch_size))
    if len(batches) < VALUES_COMPARED:
        return False
    trials: list[tuple[Tensor | None, Samples]] = [(None, batch) for batch in batches[:VALUES_COMPARED]]
    for weight in _weights(step):
        trials += [(weight, batch) for batch in batches[: math.ceil(VALUES_COMPARED / weight.numel())]]

    def outcome(zeroed: Tensor | None, batch: Samples) -> list[Tensor]:
        with rolled_back(step):
            if zeroed is not None:
                zeroed.zero_()
            return [*fast(batch), *(tensor.detach().clone() for tensor in step.state())]

    for trial in trials:
        expected = outcome(*trial)
        with on_one_thread():
            found = outcome(*trial)
        if not all(map(torch.equal, found, expected)):
            return False
    return True


def _random_state_after(step: Traceable, take_step: Callable[[], object]) -> Tensor:
    with rolled_back(step):
        take_step()
        return torch.get_rng_state()


def _effects(step: Traceable, take_step: Callable[[], Tensor]) -> list[Tensor]:
    """What one step adds to each tensor of the state, followed by the loss and each metric."""
    before = [tensor.detach().double().clone() for tensor in step.state()]
    with rolled_back(step):
        metrics = take_step().double()
        changes = [tensor.detach().double() - start for tensor, start in zip(step.state(), before, strict=True)]
    return [*changes, *metrics.unbind()]


def _distances(found: list[Tensor], expected: list[Tensor]) -> Tensor:
    """NaN in both is no difference, and NaN in one is a huge one."""
    distances = []
    for ours, theirs in zip(found, expected, strict=True):
        distances.append((ours.nan_to_num(1e100, 1e100, -1e100) - theirs.nan_to_num(1e100, 1e100, -1e100)).norm())
    return torch.stack(distances)


def _nudge_weights(step: Traceable, generator: torch.Generator) -> None:
    for weight in _weights(step):
        weight.mul_(1 + EPSILON * torch.randn(weight.shape, generator=generator).sign())


def _weights(step: Traceable) -> list[Tensor]:
    return [tensor.detach() for tensor in step.state() if tensor.requires_grad and tensor.numel()]
