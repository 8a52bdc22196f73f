"""The training loop."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch

from repro.accelerate import Stepper
from repro.data.randomness import data_seed
from repro.data.sources import Stretch
from repro.data.splits import Splits
from repro.errors import ReproError
from repro.experiment.fit import Fit
from repro.hardware.arithmetic import seed_everything
from repro.keras.callbacks import Callback, LearningRateScheduler, Logs, ModelCheckpoint, acts_on_batches
from repro.keras.optimizers import rate_multiplied
from repro.measurements import CompileMode, FitMeasurements
from repro.training.assembly import Assembly, Conditions
from repro.training.fresh_start import restored_afterwards
from repro.training.recorder import Recorder, Wanted
from repro.training.tally import Tally

Progress = Callable[[float], None]  # hears which share of the work is done


@dataclass(frozen=True)
class Trained:
    assembly: Assembly
    measured: FitMeasurements
    last_epoch: Tally


def load_data(fit: Fit, device: torch.device, seed: int = 0) -> Splits:
    # Under the seed itself, the data and the starting weights would be made of the same random numbers.
    seed_everything(zlib.crc32(f"data {seed}".encode()) if seed else 0)
    data_seed.set(seed)
    return Splits.of(fit.data, device, fit.validation_split, fit.sample_weight)


def train_fit(
    fit: Fit,
    data: Splits,
    seed: int,
    conditions: Conditions,
    *,
    callbacks: Sequence[Callback] = (),
    previous: Assembly | None = None,
    undo: ExitStack | None = None,
    wanted: Wanted | None = None,
    compile_mode: CompileMode = "eager",
    progress: Progress = lambda _: None,
) -> Trained:
    """Build a fit, or go on from `previous`, and train it. `callbacks` come before the fit's own.

    Closing `undo` puts the layers back as they were before the fit.
    """
    assembly = Assembly(fit, data, seed, conditions, previous)
    if undo:
        undo.enter_context(restored_afterwards(assembly.model))
    assembly.check_labels()
    schedule = [LearningRateScheduler(fit.schedule)] if fit.schedule else []
    with assembly.rules.in_force():
        if not any(weight.requires_grad for weight in assembly.model.parameters()):
            raise ReproError("The fit has no weight to train. Freeze fewer layers.")
        recorder = Recorder(assembly, wanted or Wanted())
        return _Loop(assembly, recorder, [*callbacks, *schedule, *fit.callbacks], compile_mode, progress).run()


class _Loop:
    def __init__(
        self,
        assembly: Assembly,
        recorder: Recorder,
        callbacks: list[Callback],
        compile_mode: CompileMode,
        progress: Progress,
    ) -> None:
        self._assembly = assembly
        self._recorder = recorder
        self._callbacks = callbacks
        self._batch_callbacks = [callback for callback in callbacks if acts_on_batches(callback)]
        self._progress = progress
        self._steps_in_epoch = assembly.feed.steps
        self._stepper = Stepper(assembly.step, len(assembly.epochs) * (self._steps_in_epoch or 0), compile_mode)
        if self._batch_callbacks:
            self._stepper.stay_eager("a callback acts on each batch")
        for callback in callbacks:
            callback.model = assembly.model
            callback.optimizer = assembly.optimizer
            callback.keras = assembly.keras
            callback.params = {"epochs": assembly.epochs.stop, "steps": self._steps_in_epoch}

    def run(self) -> Trained:
        vars(self._assembly.model)["stop_training"] = False
        for callback in self._callbacks:
            callback.on_train_begin({})
        for epoch in self._assembly.epochs:
            tally, logs = self._run_epoch(epoch)
            if self._is_stopped():
                break
        # The source loads its checkpoint after the fit, and so after early stopping has restored other weights.
        for callback in sorted(self._callbacks, key=lambda callback: isinstance(callback, ModelCheckpoint)):
            callback.on_train_end(logs)
        measured = self._recorder.after_training()
        measured.path = self._stepper.path
        measured.note = self._stepper.note
        measured.stopped_early = self._is_stopped()
        return Trained(self._assembly, measured, tally)

    def _run_epoch(self, epoch: int) -> tuple[Tally, Logs]:
        assembly = self._assembly
        self._recorder.before_epoch(epoch + 1)
        for callback in self._callbacks:
            callback.on_epoch_begin(epoch, {})
        self._switch_to_training()
        with rate_multiplied(assembly.optimizer, assembly.rate_factor):
            self._stepper.begin_epoch(epoch + 1)
        tally = Tally(assembly.objective)
        for stretch in assembly.feed.epoch():
            share_of_epoch = tally.steps / self._steps_in_epoch if self._steps_in_epoch else 0
            self._progress((epoch - assembly.epochs.start + share_of_epoch) / len(assembly.epochs))
            if self._batch_callbacks:
                self._run_batch_by_batch(stretch, tally)
            else:
                self._run_stretch(stretch, tally)
            if self._is_stopped():
                break
        logs = self._recorder.after_epoch(epoch + 1, tally)
        for callback in self._callbacks:
            callback.on_epoch_end(epoch, logs)
        self._recorder.after_callbacks(logs)
        return tally, logs

    def _run_stretch(self, stretch: Stretch, tally: Tally) -> None:
        with rate_multiplied(self._assembly.optimizer, self._assembly.rate_factor):
            tally.add(stretch, self._stepper.run(stretch.samples.tensors(), stretch.batch_size))

    def _run_batch_by_batch(self, stretch: Stretch, tally: Tally) -> None:
        for batch in _single_batches(stretch):
            for callback in self._batch_callbacks:
                callback.on_train_batch_begin(tally.steps, {})
            if not self._assembly.model.training:  # a callback has evaluated the model
                self._switch_to_training()
            self._run_stretch(batch, tally)
            for callback in self._batch_callbacks:
                callback.on_train_batch_end(tally.steps - 1, tally.latest())
            if self._is_stopped():
                return

    def _switch_to_training(self) -> None:
        self._assembly.model.train()
        self._assembly.rules.after_switch_to_training()

    def _is_stopped(self) -> bool:
        return bool(self._assembly.model.stop_training)


def _single_batches(stretch: Stretch) -> Iterator[Stretch]:
    size = stretch.batch_size
    for start in range(0, len(stretch.samples), size):
        yield Stretch(stretch.samples[start : start + size], size)
