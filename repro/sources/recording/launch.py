"""Record a notebook or a script."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from repro.errors import ReproError, option
from repro.keras.releases import family_of, quirks_of
from repro.sources.recording.blueprint import Blueprint
from repro.sources.recording.events import Events
from repro.sources.recording.format import Recording
from repro.sources.recording.process import run_job
from repro.sources.recording.source import Source, read_source


def record_source(
    source: Path,
    *,
    fit: int | None,
    count: int | None,
    python: str | None,
    time_limit: float,
    progress: Callable[[str], None],
    release: str | None = None,
) -> Recording:
    """Run the source's code in real Keras, in another process, and return what its fits do.

    `fit` is the first one that is wanted. It counts printed logs, or calls if the source has no logs, and None is the
    first. `count` is how many are wanted from there on, and None is all. Fits that they continue come in addition.
    A wanted fit that cannot be recorded is named in `skipped`, unless it is `fit` itself or none is left.
    `release` is the one that the port names. It is followed unless the source rules it out.
    """
    events = _run_source(read_source(source, release), fit, count, python, time_limit, progress, None)
    return events.recording(needs_first=fit is not None)


def record_with_blueprints(
    source: Source,
    folder: Path,
    *,
    fit: int | None,
    python: str | None,
    time_limit: float,
    progress: Callable[[str], None],
) -> tuple[Recording, list[Blueprint]]:
    """The one fit, or all of them. Files that the blueprints name are left in `folder`."""
    events = _run_source(source, fit, None if fit is None else 1, python, time_limit, progress, folder)
    return events.recording(needs_first=fit is not None), events.blueprints()


def _run_source(
    read: Source,
    fit: int | None,
    count: int | None,
    python: str | None,
    time_limit: float,
    progress: Callable[[str], None],
    blueprints: Path | None,
) -> Events:
    first = 1 if fit is None else fit
    if first < 1 or (read.printed and first > len(read.printed)):
        choices = f"from 1 to {len(read.printed)}" if read.printed else "from 1"
        raise ReproError(f"{read.path} has no fit {first}. Give {option('fit')} a number {choices}.")
    if count is not None and count < 1:
        raise ReproError(f"Cannot record {count} fits. Ask for one or more.")
    wanted = range(first, sys.maxsize if count is None else first + count)
    deadline = time.monotonic() + time_limit

    def run(records_earlier_fits: bool) -> Events:
        events = Events(read, wanted, progress)
        with tempfile.TemporaryDirectory(prefix="repro-record-", ignore_cleanup_errors=True) as folder:
            scratch = Path(folder).resolve()
            job = _job(read, wanted, scratch, records_earlier_fits)
            job["blueprints"] = str(blueprints) if blueprints else None
            run_job(_interpreter(python), job, scratch, deadline, events.note)
        return events

    # Recording a fit takes seconds, so those that are not wanted are passed over, unless the log shows a need.
    events = run(any(printed.continues for printed in read.printed[first - 1 : wanted.stop - 1]))
    if events.lacks_earlier_fits():
        progress("Running it again, to record the earlier fits that it continues")
        events = run(True)
    return events


def _interpreter(python: str | None) -> str:
    if python is None:
        return sys.executable
    path = os.path.expanduser(python)  # noqa: PTH111, since Path would drop a leading "./"
    return str(Path(shutil.which(path) or path).absolute())  # a virtual environment's link must not be resolved


def _job(source: Source, wanted: range, scratch: Path, records_earlier_fits: bool) -> dict[str, object]:
    """As `in_keras.job.Job` has it."""
    release = source.written_for
    last = min(wanted.stop - 1, len(source.printed) or sys.maxsize)
    return {
        "source": str(source.path.parent.resolve() / source.path.name),
        "mirror": str(scratch / "mirror"),
        "datasets": str(Path(__file__).parents[2] / "datasets"),
        "cells": [cell.code for cell in source.cells],
        "is_script": source.is_script,
        "logs": source.logs(),
        "release": release,
        "family": family_of(release) if release else None,
        "quirks": [quirk.name for quirk in quirks_of(release)] if release else [],
        "imports_keras": any(re.search(r"(?m)^\s*(import|from) keras\b", cell.code) for cell in source.cells),
        "first": wanted.start,
        "last": last,
        "records_earlier_fits": records_earlier_fits,
    }
