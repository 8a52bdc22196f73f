"""Carry out a plan: train the runs that each verdict needs, judge them, and store the verdict."""

import math
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from statistics import median
from typing import Protocol

from msgspec import structs

from repro.experiment.catalogue import Loaded
from repro.files import write_json
from repro.measurements import CompileMode, Measurements
from repro.runs.local import LocalWorkers
from repro.runs.plan import Plan, pickle_file
from repro.runs.slurm import SlurmArray
from repro.runs.spreads import save_spread
from repro.runs.store import Entry, control_name
from repro.runs.worker import Job, work
from repro.sources.recording.format import recording_beside
from repro.verdict.judge import judge
from repro.verdict.outcome import Outcome
from repro.verdict.sharpness import RATE_FACTORS
from repro.verdict.stages import USUAL_SEEDS, Stage, next_stage
from repro.verdict.steps import StepCheck

WORKER_START_SECONDS = 3  # to import torch


class Progress(Protocol):
    def advance(self, name: str, share: float) -> None:
        """Which share of an experiment's present runs is done."""

    def announce(self, name: str, runs: str, seconds: float) -> None:
        """An experiment needs further runs, which will take about so long."""


class Workers(Protocol):
    poll_seconds: float

    def running(self) -> bool: ...

    def trouble(self) -> str: ...

    def cancel(self) -> None: ...


def execute(plan: Plan, progress: Progress) -> None:
    with ExitStack() as cleanup:
        pairs = zip(plan.record.experiments, plan.loaded, strict=True)
        executions = [_Execution(plan, entry, item, progress, cleanup) for entry, item in pairs]
        if plan.record.slurm:  # all at once, so that they wait in the queue together
            for execution in executions:
                execution.start()
        for execution in executions:
            execution.finish()
    if all(plan.folder.read_outcome(entry).verdict != "failed" for entry in plan.record.experiments):
        shutil.rmtree(plan.folder.scratch, ignore_errors=True)


class _Execution:
    """Of one experiment. Its entry says how many runs are planned so far, and grows with each stage."""

    def __init__(self, plan: Plan, entry: Entry, item: Loaded, progress: Progress, cleanup: ExitStack) -> None:
        self._plan = plan
        self._folder = plan.folder
        self._entry = entry
        self._item = item
        self._progress = progress
        self._cleanup = cleanup
        self._workers: Workers | None = None
        self._has_trained_here = False
        self._warm_seconds = math.inf  # that the first seed would have taken in a process that was warm
        self._compile_modes = self._take_over_stored_seeds()
        self._jobs = self._missing_jobs()
        if self._jobs or not self._folder.is_finished(entry):  # a verdict on fewer seeds
            self._folder.verdict_file(entry.name).unlink(missing_ok=True)

    def start(self) -> None:
        """Hand the missing runs to workers, unless this process is to train them."""
        record = self._plan.record
        if self._workers or not self._jobs:
            return
        each = max(self._worker_count() // len(self._jobs), 1)
        shares = [share for job in self._jobs for share in job.share(each)]
        if record.slurm:
            self._workers = SlurmArray(shares, record.slurm)
        elif min(self._worker_count(), len(shares)) > 1:
            self._workers = LocalWorkers(shares)
        if self._workers:
            self._cleanup.callback(self._workers.cancel)

    def finish(self) -> None:
        name = self._entry.name
        if not self._folder.verdict_file(name).exists():
            self.start()
            step_check = self._step_check()  # while the workers start
            outcome = self._train_and_judge(step_check)
            while stage := self._next_stage(outcome):
                self._plan_for(stage, outcome)
                outcome = self._train_and_judge(step_check)
            write_json(self._folder.verdict_file(name), self._concluded(outcome))
        self._progress.advance(name, 1)

    def _take_over_stored_seeds(self) -> list[CompileMode]:
        """Delete those that crashed, and say which code path the rest have to take in each fit."""
        name = self._entry.name
        modes: list[CompileMode] = [self._plan.record.settings.compile_mode] * len(self._item.experiment.fits)
        for run in self._folder.read_seeds(name):
            if run.error:
                self._folder.seed_file(name, run.seed).unlink()  # its cause may be gone, as when a GPU was full
            else:
                modes = ["eager" if fit.path == "eager" else "pinned" for fit in run.fits]
        return modes

    def _missing_jobs(self) -> list[Job]:
        """The port's own seeds come first, and then the controls."""
        own = self._own_job()
        if own.seeds:
            return [own]
        controls = []
        for factor in RATE_FACTORS:
            name = control_name(own.name, factor)
            job = replace(own, name=name, rate_factor=factor, seeds=self._missing(name, self._entry.controls))
            modes = [own.settings.compile_mode] * len(own.compile_modes)
            controls.append(replace(job, compile_modes=modes, save_weights=False))
        return [job for job in controls if job.seeds]

    def _own_job(self) -> Job:
        record, entry = self._plan.record, self._entry
        return Job(
            self._folder,
            entry.name,
            source=self._item.file or pickle_file(self._folder, entry.name),
            fingerprint=entry.fingerprint,
            settings=record.settings,
            seeds=self._missing(entry.name, entry.seeds),
            device=record.settings.device,
            compile_modes=self._compile_modes,
            data_dir=self._plan.data_dir,
            save_weights=record.save_weights,
            has_many_seeds=entry.seeds > 1,
        )

    def _missing(self, name: str, count: int) -> list[int]:
        first = self._plan.record.settings.seed
        return sorted(set(range(first, first + count)) - set(self._folder.stored_seeds(name)))

    def _worker_count(self) -> int:
        record = self._plan.record
        if record.slurm:
            return record.jobs
        if not (self._item.file or pickle_file(self._folder, self._entry.name).exists()):
            return 1
        if record.settings.seeds is None:  # it may have begun as a single seed with all the cores
            return max(record.jobs // record.settings.threads, 1)
        return record.jobs

    def _step_check(self) -> StepCheck | None:
        recording = recording_beside(self._item.file)
        if recording is None or self._item.file is None:
            return None
        from repro.checking.port import check_port

        return check_port(self._item.file, recording, self._own_job().overrides, self._plan.data_dir)

    def _train_and_judge(self, step_check: StepCheck | None) -> Outcome:
        entry, experiment = self._entry, self._item.experiment
        while self._jobs:
            self.start()
            workers = self._workers
            self._train()
            lost = sum(len(set(job.seeds) - set(self._folder.stored_seeds(job.name))) for job in self._jobs)
            if workers and lost:
                of_all = f"{entry.seeds} seeds" if self._jobs[0].rate_factor == 1 else f"{2 * entry.controls} controls"
                return Outcome(entry.name, "failed", f"{workers.trouble()} {lost} of {of_all} are missing.")
            self._workers = None
            self._jobs = self._missing_jobs()
        return judge(
            entry.name,
            self._folder.read_seeds(entry.name),
            experiment.references,
            experiment.thresholds,
            experiment.deterministic,
            controls=self._controls(),
            release=experiment.keras.release if experiment.keras else None,
            overridden=bool(entry.changes),
            saves_spread=self._plan.record.save_spread,
            step_check=step_check,
        )

    def _train(self) -> None:
        total = sum(len(job.seeds) for job in self._jobs)
        stored_before = self._count_stored()
        marks: list[tuple[float, float]] = []  # of the first seed: a time, and the share that was done then

        def advance(done: float) -> None:
            if 0 < done < 1:
                marks[1:] = [(time.monotonic(), done)]
            self._progress.advance(self._entry.name, done / total)

        if self._workers:
            while (done := self._count_stored() - stored_before) < total and self._workers.running():
                advance(done)
                time.sleep(self._workers.poll_seconds)
            return
        for job in self._jobs:
            before = self._count_stored() - stored_before
            advance(before)
            unused = None if self._has_trained_here and job.source.exists() else self._item
            self._has_trained_here = True
            work(job, unused, lambda done: advance(before + done))  # noqa: B023 (it is called at once)
        if len(marks) == 2 and marks[1][1] > marks[0][1]:
            (start, first_share), (end, last_share) = marks
            self._warm_seconds = (end - start) * (last_share + first_share) / (last_share - first_share)

    def _count_stored(self) -> int:
        return sum(len(self._folder.stored_seeds(job.name)) for job in self._jobs)

    def _controls(self) -> dict[float, list[Measurements]]:
        factors = RATE_FACTORS if self._entry.controls else ()
        return {factor: self._folder.read_seeds(control_name(self._entry.name, factor)) for factor in factors}

    def _next_stage(self, outcome: Outcome) -> Stage | None:
        entry, settings = self._entry, self._plan.record.settings
        if not outcome.lacks:
            return None
        return next_stage(
            Stage(entry.seeds, entry.controls),
            outcome,
            self._folder.read_seed(entry.name, settings.seed),
            may_add_seeds=settings.seeds is None,
            overridden=bool(entry.changes),
        )

    def _plan_for(self, stage: Stage, outcome: Outcome) -> None:
        """The plan is stored first, so that a resumed run goes the same way."""
        seeds, controls = stage.seeds - self._entry.seeds, 2 * (stage.controls - self._entry.controls)
        self._entry = structs.replace(self._entry, seeds=stage.seeds, controls=stage.controls)
        self._folder.update_entry(self._entry)
        self._jobs = self._missing_jobs()

        workers = self._worker_count()
        seconds = math.ceil((seeds + controls) / workers) * self._seconds_of_a_seed(outcome)
        if workers > 1:
            seconds += WORKER_START_SECONDS
        parts = [f"{seeds} more seeds"] if seeds else []
        if controls:
            parts.append(f"{controls} controls at twice and half the learning rate")
        self._progress.announce(self._entry.name, " and ".join(parts), seconds)

    def _seconds_of_a_seed(self, outcome: Outcome) -> float:
        """The first seed also pays for imports and for compiling, so its start is left out."""
        if outcome.seeds > 1:
            return median(run.seconds for run in self._folder.read_seeds(self._entry.name))
        return min(outcome.seconds, self._warm_seconds)

    def _concluded(self, outcome: Outcome) -> Outcome:
        record = self._plan.record
        has_few_seeds = record.settings.seeds is not None and outcome.seeds <= USUAL_SEEDS
        if outcome.verdict == "differs" and outcome.lacks and has_few_seeds and not self._entry.changes:
            outcome.notes.append("So few seeds may miss a rare right run. Leave out --seeds, or seeds=, to get more.")
        if record.save_spread and outcome.seeds:
            runs = self._folder.read_seeds(self._entry.name)
            outcome.notes.append(save_spread(self._item, record, outcome, runs, self._controls()))
        return outcome
