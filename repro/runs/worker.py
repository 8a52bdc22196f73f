"""Train some seeds of one experiment and store each as it ends. Every executor runs this same code."""

import gc
import pickle
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from repro.data.folder import data_dir
from repro.errors import ReproError
from repro.experiment import catalogue
from repro.experiment.catalogue import Loaded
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
    has_many_seeds: bool
    rate_factor: float = 1
    module_path: list[str] = field(default_factory=lambda: list(sys.path))

    @property
    def overrides(self) -> Conditions:
        settings = self.settings
        return Conditions(
            lr=settings.lr, epochs=settings.epochs, batch_size=settings.batch_size, rate_factor=self.rate_factor
        )

    def share(self, workers: int) -> list["Job"]:
        return [replace(self, seeds=self.seeds[start::workers]) for start in range(min(workers, len(self.seeds)))]

    def load(self, seed: int) -> Loaded:
        sys.path += [entry for entry in self.module_path if entry not in sys.path]
        if self.source.suffix == ".pickle":
            return Loaded(self.name, pickle.loads(self.source.read_bytes()))
        loaded = catalogue.load(self.source, seed)
        if loaded.fingerprint != self.fingerprint:
            raise ReproError(f"{self.source.name} changed while the run was waiting. Undo that, or start a new run.")
        return loaded


def work(job: Job, unused: Loaded | None = None, progress: Progress = lambda _: None) -> None:
    """`unused` is the experiment as seed 0 loads it. `progress` hears how many seeds are done, in fractions too."""
    waiting = list(job.seeds)
    loaded = unused
    while waiting:
        if loaded is None or (loaded.differs_by_seed and waiting[0] != 0):
            loaded = job.load(waiting[0])
        with catalogue.running(loaded.experiment), data_dir(job.data_dir):
            _train_until_used_up(job, loaded, waiting, progress)
        if waiting and job.source.exists():  # an experiment in memory may not be one that can be pickled
            loaded = None
            gc.collect(1)  # a module is a cycle, which may hold the last seed's data


def _train_until_used_up(job: Job, loaded: Loaded, waiting: list[int], progress: Progress) -> None:
    settings = job.settings
    device = torch.device(job.device)
    trainer = SeedTrainer(
        loaded.experiment, device, job.overrides, job.compile_modes, has_many_seeds=job.has_many_seeds
    )
    with repeatable(device, settings.threads):
        while waiting:
            done = len(job.seeds) - len(waiting)
            seed = waiting.pop(0)
            draws_pictures = seed == settings.seed and job.rate_factor == 1
            result = trainer.train(
                seed, _after(done, progress), draws_pictures=draws_pictures, keeps_weights=job.save_weights
            )
            result.measurements.data_is_drawn |= loaded.has_drawn
            _store(job, result)
            if loaded.has_drawn or trainer.is_used_up:
                return


def _after(done: int, progress: Progress) -> Progress:
    return lambda share: progress(done + share)


def _store(job: Job, result: SeedResult) -> None:
    if result.pictures:
        job.folder.write_pictures(job.name, result.pictures)
    for number, content in enumerate(result.weights, 1):
        suffix = f"-fit-{number}.pt" if len(result.weights) > 1 else ".pt"
        write_atomically(job.folder.seed_file(job.name, result.measurements.seed, suffix), content)
    job.folder.write_seed(job.name, result.measurements)  # last, since it marks the seed as done
