"""Train some seeds of one experiment and store each as it ends. Every executor runs this same code."""

import io
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from repro.data import Splits
from repro.data.randomness import Generator, following_seed, generators_in
from repro.errors import ReproError, describe
from repro.experiment import catalogue
from repro.experiment.description import Experiment, Fit
from repro.files import write_atomically
from repro.hardware.arithmetic import repeatable, seed_everything
from repro.hardware.device import device_name
from repro.measurements import FitMeasurements, Measurements, Pace, Pictures
from repro.runs.settings import Settings
from repro.runs.store import Folder
from repro.training.fresh_start import require_new_models, restored_afterwards
from repro.training.labels import check_all_labels
from repro.training.loop import train
from repro.training.pictures import only_weight, pictures_of
from repro.training.recorder import Recorder
from repro.training.step import Step

Report = Callable[[float], None]  # hears how many seeds are done, in fractions of one too


@dataclass(frozen=True)
class Job:
    folder: Folder
    name: str
    source: Path  # the experiment's file, or its pickle
    fingerprint: str
    settings: Settings
    seeds: list[int]
    device: str
    paces: list[Pace]  # one for each fit
    data_dir: Path | None
    save_weights: bool
    module_path: list[str] = field(default_factory=lambda: list(sys.path))

    def share(self, workers: int) -> list["Job"]:
        return [replace(self, seeds=self.seeds[start::workers]) for start in range(min(workers, len(self.seeds)))]

    def load(self) -> Experiment:
        sys.path += [entry for entry in self.module_path if entry not in sys.path]
        if self.source.suffix == ".pickle":
            experiment: Experiment = pickle.loads(self.source.read_bytes())
            return experiment
        loaded = catalogue.load(self.source)
        if loaded.fingerprint != self.fingerprint:
            raise ReproError(f"{self.source.name} changed while the run was waiting. Undo that, or start a new run.")
        return loaded.experiment


def work(job: Job, experiment: Experiment, report: Report = lambda _: None) -> None:
    device = torch.device(job.device)
    with catalogue.running(experiment), data_dir(job.data_dir), repeatable(device, job.settings.threads):
        worker = _Worker(job, experiment)
        for done, seed in enumerate(job.seeds):
            worker.train_and_store(seed, lambda share, done=done: report(done + share))  # type: ignore[misc]


class _Worker:
    """Holds what the seeds of a job share."""

    def __init__(self, job: Job, experiment: Experiment) -> None:
        self.job = job
        self.experiment = experiment
        self.device = torch.device(job.device)
        self.data: list[Splits] = []
        self.generators: list[Generator] = []

    def train_and_store(self, seed: int, report: Report) -> None:
        job = self.job
        start = time.perf_counter()
        measurements = Measurements(seed, 0, device_name(self.device))
        steps: list[Step] = []
        pictures: list[Pictures] = []
        with ExitStack() as undo:
            try:
                if not self.data:
                    self._prepare()
                undo.enter_context(following_seed(self.generators, 0 if self.experiment.deterministic else seed))
                for index, data in enumerate(self.data):
                    step = self._build(index, seed)
                    undo.enter_context(restored_afterwards(step.model))
                    weight = only_weight(step)
                    measurements.fits.append(self._train(index, step, report))
                    steps.append(step)
                    if seed == job.settings.seed:
                        pictures.append(pictures_of(step, data, measurements.fits[-1], weight))
            except (Exception, SystemExit) as error:
                measurements.fits, steps, pictures = [], [], []
                measurements.error = describe(error)
                measurements.bad_input = isinstance(error, ReproError)
            measurements.seconds = round(time.perf_counter() - start, 3)
            if pictures:
                job.folder.write_pictures(job.name, pictures)
            if job.save_weights:
                _save_weights(job, seed, steps)
        job.folder.write_seed(job.name, measurements)  # last, since it marks the seed as done

    def _prepare(self) -> None:
        fits = self.experiment.fits
        data = [load_data(fit, self.device) for fit in fits]
        read_again = [split.redraw for splits in data for split in (splits.train, splits.val, splits.test) if split]
        self.generators = generators_in([[replace(fit, data=None) for fit in fits], read_again])
        with following_seed(self.generators, 0):
            for fit in fits:
                if self.job.settings.seeds > 1 and not self.experiment.deterministic:
                    require_new_models(fit.model)
        self.data = data

    def _build(self, index: int, seed: int) -> Step:
        settings = self.job.settings
        fit = self.experiment.fit_for(index, seed)
        fit = replace(fit, epochs=settings.epochs or fit.epochs, batch_size=settings.batch_size or fit.batch_size)
        seed_everything(seed)
        return Step(fit, self.data[index].train, quantities(self.experiment, index + 1), settings.lr)

    def _train(self, index: int, step: Step, report: Report) -> FitMeasurements:
        data = self.data[index]
        wanted = [figure for figure in self.experiment.references.figures if figure.fit == index + 1]
        # Keras takes any targets, and a source whose loss is negative had such ones too.
        if not any(figure.key.quantity == "loss" and figure.value < 0 for figure in wanted):
            check_all_labels(step, data)
        recorder = Recorder(step, data, index + 1, wanted, self.experiment.deterministic)
        return train(
            step, data, recorder, self.job.paces[index], lambda share: report((index + share) / len(self.data))
        )


def load_data(fit: Fit, device: torch.device) -> Splits:
    seed_everything(0)  # data that is drawn at random is then the same for each seed and worker
    return Splits.of(fit.data, fit.validation_split, device)


def quantities(experiment: Experiment, number: int) -> set[str]:
    """The metrics that a fit has to measure."""
    keys = [figure.key for figure in experiment.references.figures] + [bound.key for bound in experiment.thresholds]
    return {key.quantity for key in keys if key.fit == number}


@contextmanager
def data_dir(folder: Path | None) -> Iterator[None]:
    """`repro.datasets` takes no arguments, so the option reaches it as REPRO_DATA_DIR does."""
    with ExitStack() as undo:
        if folder:
            before = os.environ.get("REPRO_DATA_DIR")
            undo.callback(os.environ.update, {"REPRO_DATA_DIR": before} if before else {})
            undo.callback(os.environ.pop, "REPRO_DATA_DIR")
            os.environ["REPRO_DATA_DIR"] = str(folder)
        yield


def _save_weights(job: Job, seed: int, steps: list[Step]) -> None:
    for number, step in enumerate(steps, 1):
        torch.save(step.model.cpu().state_dict(), content := io.BytesIO())
        suffix = f"-fit-{number}.pt" if len(steps) > 1 else ".pt"
        write_atomically(job.folder.seed_file(job.name, seed, suffix), content.getvalue())
