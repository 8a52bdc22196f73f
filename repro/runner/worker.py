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

from repro import catalogue
from repro.data import Splits
from repro.errors import ReproError, describe
from repro.experiment import Experiment, Fit
from repro.files import write_atomically
from repro.hardware.arithmetic import repeatable, seed_everything
from repro.hardware.device import device_name
from repro.measurements import Measurements, Pace, Pictures
from repro.settings import Settings
from repro.store import Folder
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
        data: list[Splits] = []
        for done, seed in enumerate(job.seeds):
            start = time.perf_counter()
            measurements = Measurements(seed, 0, device_name(device))
            steps, pictures = [], []
            try:
                data = data or [load_data(fit, device) for fit in experiment.fits]
                for index, splits in enumerate(data):

                    def advance(share: float, before: float = done + index / len(data), fits: int = len(data)) -> None:
                        report(before + share / fits)

                    step, picture = _train_fit(job, experiment, index, splits, measurements, advance)
                    steps.append(step)
                    pictures += [picture] if picture else []
            except (Exception, SystemExit) as error:
                measurements.fits, measurements.error, steps, pictures = [], describe(error), [], []
            measurements.seconds = round(time.perf_counter() - start, 3)
            if pictures:
                job.folder.write_pictures(job.name, pictures)
            if job.save_weights:
                _save_weights(job, seed, steps)
            job.folder.write_seed(job.name, measurements)  # last, since it marks the seed as done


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


def _train_fit(
    job: Job, experiment: Experiment, index: int, data: Splits, measurements: Measurements, report: Report
) -> tuple[Step, Pictures | None]:
    settings, fit, number = job.settings, experiment.fit_for(index, measurements.seed), index + 1
    fit = replace(fit, epochs=settings.epochs or fit.epochs, batch_size=settings.batch_size or fit.batch_size)
    seed_everything(measurements.seed)
    step = Step(fit, data.train, quantities(experiment, number), settings.lr)
    wanted = [figure for figure in experiment.references.figures if figure.fit == number]
    recorder = Recorder(step, data, number, wanted, experiment.deterministic)
    start = only_weight(step)
    measured = train(step, data, recorder, job.paces[index], report)
    measurements.fits.append(measured)
    return step, pictures_of(step, data, measured, start) if measurements.seed == settings.seed else None


def _save_weights(job: Job, seed: int, steps: list[Step]) -> None:
    for number, step in enumerate(steps, 1):
        torch.save(step.model.cpu().state_dict(), content := io.BytesIO())
        suffix = f"-fit-{number}.pt" if len(steps) > 1 else ".pt"
        write_atomically(job.folder.seed_file(job.name, seed, suffix), content.getvalue())
