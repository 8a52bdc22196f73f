"""Keras's learning-rate schedules. Pass one as an optimiser's `learning_rate`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from repro.errors import ReproError


class Schedule:
    """A rate for each step, counted from 0. It is computed on tensors, and so runs on the fast path."""

    def __call__(self, step: int) -> float:
        return float(self.at(torch.tensor(step, dtype=torch.float64)))

    def at(self, step: Tensor) -> Tensor:
        """The rate at a step, both as float64 tensors."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        for name in ("decay_steps", "first_decay_steps"):
            if getattr(self, name, 1) <= 0:
                raise ReproError(f"{name} of {type(self).__name__} must be above 0, not {getattr(self, name)}.")


@dataclass(frozen=True)
class ExponentialDecay(Schedule):
    """The rate is multiplied by `decay_rate` over every `decay_steps`: smoothly, or at once with `staircase`."""

    initial_learning_rate: float
    decay_steps: float
    decay_rate: float
    staircase: bool = False

    def at(self, step: Tensor) -> Tensor:
        periods = _periods(step, self.decay_steps, self.staircase)
        return self.initial_learning_rate * torch.pow(self.decay_rate, periods)


@dataclass(frozen=True)
class InverseTimeDecay(Schedule):
    """The rate is divided by `1 + decay_rate * step / decay_steps`."""

    initial_learning_rate: float
    decay_steps: float
    decay_rate: float
    staircase: bool = False

    def at(self, step: Tensor) -> Tensor:
        periods = _periods(step, self.decay_steps, self.staircase)
        return self.initial_learning_rate * (1 + self.decay_rate * periods).reciprocal()


@dataclass(frozen=True)
class PiecewiseConstantDecay(Schedule):
    """`values[i]` holds up to and including the step `boundaries[i]`, and the last value from then on."""

    boundaries: Sequence[float]
    values: Sequence[float]

    def __post_init__(self) -> None:
        if len(self.values) != len(self.boundaries) + 1:
            raise ReproError("PiecewiseConstantDecay needs one more value than boundaries.")

    def at(self, step: Tensor) -> Tensor:
        rate = torch.full_like(step, self.values[0])
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = rate.masked_fill(step > boundary, value)
        return rate


@dataclass(frozen=True)
class PolynomialDecay(Schedule):
    """The rate falls to `end_learning_rate` in `decay_steps`. With `cycle` it then rises and falls again."""

    initial_learning_rate: float
    decay_steps: float
    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False

    def at(self, step: Tensor) -> Tensor:
        periods = step / self.decay_steps
        done = periods / periods.ceil().clamp(min=1) if self.cycle else periods.clamp(max=1)
        fall = self.initial_learning_rate - self.end_learning_rate
        return fall * torch.pow(1 - done, self.power) + self.end_learning_rate


@dataclass(frozen=True)
class CosineDecay(Schedule):
    """The rate falls along a cosine to the share `alpha`, after a linear rise to `warmup_target` if that is given."""

    initial_learning_rate: float
    decay_steps: float
    alpha: float = 0.0
    warmup_target: float | None = None
    warmup_steps: float = 0

    def at(self, step: Tensor) -> Tensor:
        if self.warmup_target is None:
            return self.initial_learning_rate * self._share(step)
        rise = self.warmup_target - self.initial_learning_rate
        rising = self.initial_learning_rate + rise * step / self.warmup_steps
        return torch.where(step < self.warmup_steps, rising, self.warmup_target * self._share(step - self.warmup_steps))

    def _share(self, step: Tensor) -> Tensor:
        return (1 - self.alpha) * _cosine((step / self.decay_steps).clamp(max=1)) + self.alpha


@dataclass(frozen=True)
class CosineDecayRestarts(Schedule):
    """Cosine decays in a row. Each is `t_mul` times as long as the one before, and starts `m_mul` times as high."""

    initial_learning_rate: float
    first_decay_steps: float
    t_mul: float = 2.0
    m_mul: float = 1.0
    alpha: float = 0.0

    def at(self, step: Tensor) -> Tensor:
        periods = step.float() / self.first_decay_steps  # Keras's rounding decides on which step a restart falls
        if self.t_mul == 1:
            restarts = periods.floor()
            done = periods - restarts
        else:
            restarts = (torch.log(1 - periods * (1 - self.t_mul)) / torch.full_like(periods, self.t_mul).log()).floor()
            length = torch.pow(self.t_mul, restarts)
            done = (periods - (1 - length) / (1 - self.t_mul)) / length
        share = (1 - self.alpha) * torch.pow(self.m_mul, restarts) * _cosine(done) + self.alpha
        return self.initial_learning_rate * share.double()


def nominal_rate(schedule: Callable[[int], float]) -> float:
    """The rate that stands for a schedule in reports, and that another rate scales it from."""
    if isinstance(schedule, PiecewiseConstantDecay):
        return schedule.values[0] or max(schedule.values)
    if isinstance(schedule, CosineDecay) and schedule.warmup_target is not None:
        return schedule.warmup_target
    if isinstance(schedule, Schedule):
        return float(vars(schedule)["initial_learning_rate"] or schedule(1))
    return float(schedule(0) or schedule(1))  # a warm-up starts at 0


def _periods(step: Tensor, length: float, whole: bool) -> Tensor:
    return (step / length).floor() if whole else step / length


def _cosine(done: Tensor) -> Tensor:
    """From 1 down to 0."""
    return 0.5 * (1 + torch.cos(math.pi * done))
