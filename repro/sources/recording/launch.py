"""Record a notebook or a script."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import structs

from repro.errors import ReproError, option
from repro.keras.releases import family_of, quirks_of
from repro.sources.printed.printout import PrintedFit
from repro.sources.recording.blueprint import Blueprint
from repro.sources.recording.events import Events
from repro.sources.recording.format import Recording
from repro.sources.recording.pairing import Pairing
from repro.sources.recording.process import run_job
from repro.sources.recording.selection import Selection
from repro.sources.recording.source import Source, read_source

MOST_FITS = 10**9


def record_source(
    source: Path,
    *,
    fit: int | None,
    count: int | None,
    python: str | None,
    time_limit: float,
    progress: Callable[[str], None],
    release: str | None = None,
    ported: Selection | None = None,
) -> Recording:
    """Run the source's code in real Keras, in another process, and return what its fits do.

    `fit` is the first one that is wanted. It counts printed logs, or calls if the source has no logs, and None is the
    first. `count` is how many are wanted from there on, and None is all. Fits that they continue come in addition.
    A wanted fit that cannot be recorded is named in `left_out`, unless it is `fit` itself or none is left.
    `release` is the one that the port names. It is followed unless the source rules it out.
    `ported` has the fits that the port's references name. They are the wanted ones, unless `fit` is given.
    """
    read = read_source(source, release)
    wanted: Sequence[int]
    if ported and fit is None:
        read = read.without_logs() if ported.counts_calls else read
        fit = ported.numbers[0]
        wanted = _wanted(read, fit, count)
        if len(ported.numbers) + ported.others == count:  # or else the user has changed the port's fits
            wanted = sorted(ported.numbers)
    else:
        wanted = _wanted(read, fit, count)
    events = _run_source(read, wanted, python, _deadline(time_limit), progress, None)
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
    deadline = _deadline(time_limit)
    events = _run_source(source, _wanted(source, fit, None if fit is None else 1), python, deadline, progress, folder)
    has_only_loops = source.printed and all(printed.style == "loop" for printed in source.printed)
    left_out = []
    if fit is None and has_only_loops and events.has_only_unnumbered_calls():
        progress("Running it again, to record the fits that printed nothing")
        left_out = events.left_out()
        source = source.without_logs()
        events = _run_source(source, _wanted(source, None, None), python, deadline, progress, folder)
    recording = events.recording(needs_first=fit is not None)
    return structs.replace(recording, left_out=left_out + recording.left_out), events.blueprints()


def _deadline(time_limit: float) -> float:
    if not time_limit > 0:
        raise ReproError(f"{option('time_limit')} must be a number of seconds above 0, not {time_limit}.")
    return time.monotonic() + time_limit


def _wanted(source: Source, fit: int | None, count: int | None) -> range:
    first = 1 if fit is None else fit
    if not 1 <= first <= (len(source.printed) or MOST_FITS):
        choices = f"from 1 to {len(source.printed)}" if source.printed else "from 1"
        raise ReproError(f"{source.log or source.path} has no fit {first}. Give {option('fit')} a number {choices}.")
    if count is not None and count < 1:
        raise ReproError(f"Cannot record {count} fits. Ask for one or more.")
    return range(first, first + (count or MOST_FITS))


def _run_source(
    source: Source,
    wanted: Sequence[int],
    python: str | None,
    deadline: float,
    progress: Callable[[str], None],
    blueprints: Path | None,
) -> Events:
    def run(records_earlier_fits: bool, pairing: Pairing) -> Events:
        events = Events(source, wanted, progress, for_port=blueprints is not None)
        with tempfile.TemporaryDirectory(prefix="repro-record-", ignore_cleanup_errors=True) as folder:
            scratch = Path(folder).resolve()
            job = _job(source, scratch) | _orders(source, wanted, pairing, sees_tests=blueprints is not None)
            job["records_earlier_fits"] = records_earlier_fits
            job["blueprints"] = str(blueprints) if blueprints else None
            run_job(_interpreter(python), job, scratch, deadline, events.note)
        return events

    # Recording a fit takes seconds, so those that are not wanted are passed over, unless the log shows a need.
    continues = any(printed.continues for printed in _printed(source, wanted))
    events = run(continues, Pairing())
    pairing = events.pairing()
    if pairing.changes_order:
        progress("Running it again, now that it is known which calls printed its logs")
        events = run(continues or events.lacks_earlier_fits(), pairing)
    if events.lacks_earlier_fits():
        progress("Running it again, to record the earlier fits that it continues")
        events = run(True, pairing)
    return events


def _printed(source: Source, wanted: Sequence[int]) -> list[PrintedFit]:
    return [printed for number, printed in enumerate(source.printed, 1) if number in wanted]


def _interpreter(python: str | None) -> str:
    if python is None:
        return sys.executable
    path = os.path.expanduser(python)  # noqa: PTH111, since Path would drop a leading "./"
    return str(Path(shutil.which(path) or path).absolute())  # a virtual environment's link must not be resolved


def _job(source: Source, scratch: Path) -> dict[str, object]:
    """As `in_keras.job.Job` has it."""
    release = source.written_for
    return {
        "source": str(source.path.parent.resolve() / source.path.name),
        "mirror": str(scratch / "mirror"),
        "datasets": str(Path(__file__).parents[2] / "datasets"),
        "cells": [cell.code for cell in source.cells],
        "is_script": source.is_script,
        "release": release,
        "family": family_of(release) if release else None,
        "quirks": [quirk.name for quirk in quirks_of(release)] if release else [],
        "imports_keras": any(re.search(r"(?m)^\s*(import|from) keras\b", cell.code) for cell in source.cells),
    }


def _orders(source: Source, wanted: Sequence[int], pairing: Pairing, sees_tests: bool) -> dict[str, object]:
    """The part of the job that says which fits to record, and how far to run."""
    return {
        "logs": [log for log in source.logs() if log["number"] not in pairing.logs_without_call],
        "calls_without_log": pairing.calls_without_log,
        "first": wanted[0],
        "last": min(wanted[-1], len(source.printed) or wanted[-1]),
        "passed_over": [] if isinstance(wanted, range) else sorted(set(range(wanted[0], wanted[-1])) - set(wanted)),
        "last_cell": _last_cell(source, _printed(source, wanted), sees_tests),
    }


def _last_cell(source: Source, logs: list[PrintedFit], sees_tests: bool) -> int | None:
    """A loop that is written by hand trains in full, so one that comes after all the fits is not run."""
    if source.log or not logs:
        return None
    has_callbacks = any("callbacks" in cell.code for cell in source.cells)  # one may print a silent fit's log
    of_fits = [log for log in logs if log.style == "keras" or has_callbacks] or logs
    return max(max(log.cell, log.test_cell) if sees_tests and log.test else log.cell for log in of_fits)
