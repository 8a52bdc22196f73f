"""Carry out a plan: train the seeds that are missing, judge each experiment, and store its verdict."""

import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol

from repro.experiment.catalogue import Loaded
from repro.files import write_json
from repro.measurements import CompileMode
from repro.runs.local import LocalWorkers
from repro.runs.plan import Plan, pickle_file
from repro.runs.slurm import SlurmArray
from repro.runs.spreads import save_spread
from repro.runs.store import Entry
from repro.runs.worker import Job, work
from repro.sources.recording.format import recording_beside
from repro.verdict.judge import judge
from repro.verdict.outcome import Outcome
from repro.verdict.steps import StepCheck

Progress = Callable[[str, float], None]  # hears an experiment's name, and which share of it is done


class Workers(Protocol):
    poll_seconds: float

    def running(self) -> bool: ...

    def trouble(self) -> str: ...

    def cancel(self) -> None: ...


def execute(plan: Plan, progress: Progress) -> None:
    record, folder = plan.record, plan.folder
    pairs = list(zip(record.experiments, plan.loaded, strict=True))
    jobs = {entry.name: _job(plan, entry, item) for entry, item in pairs}
    for entry in record.experiments:
        if jobs[entry.name].seeds or not folder.read_outcome(entry).finals:  # a verdict on fewer seeds
            folder.verdict_file(entry.name).unlink(missing_ok=True)
    with ExitStack() as cleanup:
        queued: dict[str, Workers] = {}
        for name, job in jobs.items():
            if job.seeds and record.slurm:  # all at once, so that they wait in the queue together
                queued[name] = SlurmArray(job.share(record.jobs), record.slurm)
                cleanup.callback(queued[name].cancel)
        for entry, item in pairs:
            job = jobs[entry.name]
            workers = queued.get(entry.name)
            if not workers and min(record.jobs, len(job.seeds)) > 1:
                workers = LocalWorkers(job.share(record.jobs))
                cleanup.callback(workers.cancel)
            is_judged = folder.verdict_file(entry.name).exists()
            step_check = None if is_judged else _step_check(job, item)
            _train(job, entry, item, workers, progress)
            if not is_judged:
                write_json(folder.verdict_file(entry.name), _conclude(plan, entry, item, workers, step_check))
            progress(entry.name, 1)
    if all(folder.read_outcome(entry).verdict != "failed" for entry in record.experiments):
        shutil.rmtree(folder.scratch, ignore_errors=True)


def _job(plan: Plan, entry: Entry, item: Loaded) -> Job:
    folder, settings = plan.folder, plan.record.settings
    compile_modes: list[CompileMode] = [settings.compile_mode] * len(item.experiment.fits)
    missing = set(range(settings.seed, settings.seed + entry.seeds))
    for seed in folder.stored_seeds(entry.name):
        run = folder.read_seed(entry.name, seed)
        if run.error:
            folder.seed_file(entry.name, seed).unlink()  # its cause may be gone, as when a GPU was out of memory
        else:
            missing.discard(seed)
            compile_modes = ["eager" if fit.path == "eager" else "pinned" for fit in run.fits]
    return Job(
        folder,
        entry.name,
        source=item.file or pickle_file(folder, entry.name),
        fingerprint=entry.fingerprint,
        settings=settings,
        seeds=sorted(missing),
        device=settings.device,
        compile_modes=compile_modes,
        data_dir=plan.data_dir,
        save_weights=plan.record.save_weights,
    )


def _step_check(job: Job, item: Loaded) -> StepCheck | None:
    recording = recording_beside(item.file)
    if recording is None or item.file is None:
        return None
    from repro.checking.port import check_port

    return check_port(item.file, recording, job.overrides, job.data_dir)


def _train(job: Job, entry: Entry, item: Loaded, workers: Workers | None, progress: Progress) -> None:
    before = entry.seeds - len(job.seeds)
    progress(entry.name, before / entry.seeds)
    if not workers:
        work(job, item.experiment, lambda done: progress(entry.name, (before + done) / entry.seeds))
        return
    while len(job.folder.stored_seeds(entry.name)) < entry.seeds and workers.running():
        progress(entry.name, len(job.folder.stored_seeds(entry.name)) / entry.seeds)
        time.sleep(workers.poll_seconds)


def _conclude(plan: Plan, entry: Entry, item: Loaded, workers: Workers | None, step_check: StepCheck | None) -> Outcome:
    folder, experiment = plan.folder, item.experiment
    runs = [folder.read_seed(entry.name, seed) for seed in folder.stored_seeds(entry.name)]
    if workers and len(runs) < entry.seeds:
        missing = f"{entry.seeds - len(runs)} of {entry.seeds} seeds are missing."
        return Outcome(entry.name, "failed", f"{workers.trouble()} {missing}")
    outcome = judge(
        entry.name,
        runs,
        experiment.references,
        experiment.thresholds,
        experiment.deterministic,
        release=experiment.keras.release if experiment.keras else None,
        overridden=bool(entry.changes),
        saves_spread=plan.record.save_spread,
        step_check=step_check,
    )
    if plan.record.save_spread:
        outcome.notes.append(save_spread(item, plan.record, outcome, runs))
    return outcome
