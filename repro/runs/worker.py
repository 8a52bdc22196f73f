"""Train some seeds of one experiment and store each as it ends. Every executor runs this same code."""

import pickle
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from repro.data.folder import data_dir
from repro.errors import ReproError
from repro.experiment import catalogue
from repro.experiment.description import Experiment
from repro.files import write_atomically
from repro.hardware.arithmetic import repeatable
from repro.measurements import CompileMode
from repro.runs.settings import Settings
from repro.runs.store import Folder
from repro.training.assembly import Conditions
from repro.training.loop import Progress
from repro.training.seeds import SeedResult, SeedTrainer


@dataclass(frozen=True)
class Job:
    folder: Folder
    name: str
    source: Path  # the experiment's file, or its pickle
    fingerprint: str
    settings: Settings
    seeds: list[int]
    device: str
    compile_modes: list[CompileMode]  # one for each fit
    data_dir: Path | None
    save_weights: bool
    module_path: list[str] = field(default_factory=lambda: list(sys.path))

    @property
    def overrides(self) -> Conditions:
        return Conditions(lr=self.settings.lr, epochs=self.settings.epochs, batch_size=self.settings.batch_size)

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


def work(job: Job, experiment: Experiment, progress: Progress = lambda _: None) -> None:
    """`progress` hears how many seeds are done, in fractions of one too."""
    waiting = list(job.seeds)
    while waiting:
        with catalogue.running(experiment), data_dir(job.data_dir):
            _train_while_unchanged(job, experiment, waiting, progress)
        if waiting:
            experiment = job.load()


def _train_while_unchanged(job: Job, experiment: Experiment, waiting: list[int], progress: Progress) -> None:
    settings = job.settings
    device = torch.device(job.device)
    has_many_seeds = settings.seeds > 1 and not experiment.deterministic
    trainer = SeedTrainer(experiment, device, job.overrides, job.compile_modes, has_many_seeds=has_many_seeds)
    with repeatable(device, settings.threads):
        while waiting and not (trainer.experiment_has_changed and job.source.exists()):
            done = len(job.seeds) - len(waiting)
            seed = waiting.pop(0)
            is_first = seed == settings.seed
            result = trainer.train(
                seed, _after(done, progress), draws_pictures=is_first, keeps_weights=job.save_weights
            )
            _store(job, result)


def _after(done: int, progress: Progress) -> Progress:
    return lambda share: progress(done + share)


def _store(job: Job, result: SeedResult) -> None:
    if result.pictures:
        job.folder.write_pictures(job.name, result.pictures)
    for number, content in enumerate(result.weights, 1):
        suffix = f"-fit-{number}.pt" if len(result.weights) > 1 else ".pt"
        write_atomically(job.folder.seed_file(job.name, result.measurements.seed, suffix), content)
    job.folder.write_seed(job.name, result.measurements)  # last, since it marks the seed as done
