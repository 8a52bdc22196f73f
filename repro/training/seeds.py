"""Train all fits of an experiment for one seed after another, so that no seed depends on those before it."""

import io
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from repro.data.randomness import Generator, following_seed, generators_in
from repro.data.splits import Splits
from repro.errors import ReproError, describe
from repro.experiment.description import Experiment
from repro.experiment.fit import Fit
from repro.hardware.arithmetic import keeping_random_state
from repro.hardware.device import device_name
from repro.keras.callbacks import Callback, Logs
from repro.measurements import CompileMode, Measurements, Pictures
from repro.reach import Walker
from repro.training.assembly import Assembly, Conditions
from repro.training.fresh_start import require_new_models
from repro.training.loop import Progress, load_data, train_fit
from repro.training.pictures import only_weight, pictures_of
from repro.training.recorder import Wanted


@dataclass
class SeedResult:
    measurements: Measurements
    pictures: list[Pictures] = field(default_factory=list)  # one for each fit, if they were asked for
    weights: list[bytes] = field(default_factory=list)  # likewise, as `torch.save` writes a `state_dict`


def conditions_of(experiment: Experiment, number: int, overrides: Conditions) -> Conditions:
    """Those of one fit, counted from 1."""
    printed_losses = [figure.value for figure in experiment.figures_of(number) if figure.key.quantity == "loss"]
    return replace(
        overrides,
        keras=experiment.keras,
        metrics=experiment.metrics_of(number),
        # Keras takes any targets, and a source whose loss is negative had ones that a loss cannot take.
        checks_labels=not any(loss < 0 for loss in printed_losses),
    )


def load_all_data(experiment: Experiment, device: torch.device, seed: int = 0) -> list[Splits]:
    """For each fit. A deterministic experiment has the same data under every seed."""
    return list(map(data_loader(device, 0 if experiment.deterministic else seed), experiment.fits))


def data_loader(device: torch.device, seed: int = 0) -> Callable[[Fit], Splits]:
    """Fits that have the same data share it."""
    loaded: dict[tuple[int, int, float], Splits] = {}

    def load(fit: Fit) -> Splits:
        key = id(fit.data), id(fit.sample_weight), fit.validation_split
        if key not in loaded:
            loaded[key] = load_data(fit, device, seed)
        return loaded[key]

    return load


class SeedTrainer:
    """Holds what the seeds of an experiment share. `compile_modes` has one entry for each fit."""

    def __init__(
        self,
        experiment: Experiment,
        device: torch.device,
        overrides: Conditions,
        compile_modes: Sequence[CompileMode],
        *,
        has_many_seeds: bool,
    ) -> None:
        self._experiment = experiment
        self._device = device
        self._overrides = overrides
        self._compile_modes = compile_modes
        self._has_many_seeds = has_many_seeds
        self._data: list[Splits] = []
        self._generators: list[Generator] = []
        self._walker = Walker()
        self._state_at_start: bytes | None = None

    @property
    def is_used_up(self) -> bool:
        """Whether a seed has drawn its data or changed the experiment's variables, so that the next needs its own."""
        if any(splits.is_drawn for splits in self._data):
            return True
        return self._state_at_start is not None and self._state() != self._state_at_start

    def train(self, seed: int, progress: Progress, *, draws_pictures: bool, keeps_weights: bool) -> SeedResult:
        """An error is part of the result, so that the other seeds and experiments still run."""
        start = time.perf_counter()
        result = SeedResult(Measurements(seed, 0, device_name(self._device)))
        try:
            if not self._data:
                self._prepare(seed)
            result.measurements.data_is_drawn = any(splits.is_drawn for splits in self._data)
            with ExitStack() as undo:
                undo.enter_context(following_seed(self._generators, 0 if self._experiment.deterministic else seed))
                self._train_fits(result, undo, progress, draws_pictures, keeps_weights)
        except (Exception, SystemExit) as error:
            result = SeedResult(Measurements(seed, 0, device_name(self._device), error=describe(error)))
            result.measurements.bad_input = isinstance(error, ReproError)
        result.measurements.seconds = round(time.perf_counter() - start, 3)
        return result

    def _prepare(self, seed: int) -> None:
        fits = self._experiment.fits
        data = load_all_data(self._experiment, self._device, seed)
        origins = [source.origin for splits in data for source in splits.named.values()]
        for part in (self._fits_without_data(), *origins):  # one by one, since a search ends at anything opaque
            self._generators += [found for found in generators_in(part) if found not in self._generators]
        if self._has_many_seeds:
            with following_seed(self._generators, 0):
                for fit in fits:
                    if not fit.continues:
                        require_new_models(fit.model)
            self._state()  # pickling caches things on classes the first time
            self._state_at_start = self._state()
        self._data = data

    def _fits_without_data(self) -> list[Fit]:
        return [replace(fit, data=None, continues=None) for fit in self._experiment.fits]

    def _state(self) -> bytes | None:
        return self._walker.digest(self._fits_without_data(), _checksum_of_tensor)

    def _train_fits(
        self, result: SeedResult, undo: ExitStack, progress: Progress, draws_pictures: bool, keeps_weights: bool
    ) -> None:
        experiment = self._experiment
        assemblies: dict[Fit, Assembly] = {}
        # Fits that share a callback share its copy, as they share its state in Keras. Generators follow the seed.
        copies: dict[int, Any] = {id(generator): generator for generator in self._generators}
        continued = [fit.continues.fit for fit in experiment.fits if fit.continues]
        for index, fit in enumerate(experiment.fits):
            number = index + 1
            opening = _Opening()
            undo_fit = undo.enter_context(ExitStack())
            trained = train_fit(
                replace(fit, callbacks=deepcopy(fit.callbacks, copies)),
                self._data[index],
                result.measurements.seed,
                conditions_of(experiment, number, self._overrides),
                callbacks=[opening],
                undo=undo_fit,
                previous=assemblies[fit.continues.fit] if fit.continues else None,
                wanted=Wanted(number, experiment.figures_of(number), rounding=experiment.deterministic),
                compile_mode=self._compile_modes[index],
                progress=_share_of(progress, index, len(experiment.fits)),
            )
            assemblies[fit] = trained.assembly
            result.measurements.fits.append(trained.measured)
            if draws_pictures:
                # A fit that continues this one must get the same random numbers in a seed that draws none.
                with keeping_random_state(self._device), following_seed(self._generators, 0):
                    result.pictures.append(pictures_of(trained.assembly, trained.measured, opening.only_weight))
            if keeps_weights:
                result.weights.append(_saved_weights(trained.assembly))
            if fit not in continued and not fit.continues:
                undo_fit.close()  # the next fit is as independent of this one as the next seed


class _Opening(Callback):
    """Notes the model as it is before training."""

    def __init__(self) -> None:
        self.only_weight: float | None = None

    def on_train_begin(self, logs: Logs) -> None:
        self.only_weight = only_weight(self.model)


def _checksum_of_tensor(value: object) -> int | None:
    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
        return None
    return zlib.crc32(value.detach().cpu().flatten().view(torch.uint8).numpy().data)


def _share_of(progress: Progress, done: int, count: int) -> Progress:
    return lambda share: progress((done + share) / count)


def _saved_weights(assembly: Assembly) -> bytes:
    weights = assembly.model.state_dict()
    weights.update({name: value.cpu() for name, value in weights.items() if isinstance(value, torch.Tensor)})
    content = io.BytesIO()
    torch.save(weights, content)
    return content.getvalue()
