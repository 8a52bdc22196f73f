"""Keep the seeds of a reproduced run beside its references, so that one seed is enough later."""

import os

from msgspec import structs

from repro.errors import ReproError, option
from repro.experiment.catalogue import Loaded
from repro.experiment.references import FEWEST_RUNS, spread_path
from repro.files import write_json
from repro.measurements import Measurements
from repro.runs.settings import Settings
from repro.runs.store import Record
from repro.verdict.figures import Figures
from repro.verdict.judge import as_printed_by
from repro.verdict.outcome import Outcome
from repro.verdict.spread import ControlRuns, spread_of


def check_can_save_spread(item: Loaded, settings: Settings) -> None:
    if obstacle := _obstacle(item, settings):
        raise ReproError(f"Cannot save a spread for {item.name}: {obstacle}.")


def save_spread(item: Loaded, record: Record, outcome: Outcome, runs: list[Measurements], controls: ControlRuns) -> str:
    """Save it if the run was reproduced, and say what was done."""
    if outcome.verdict != "reproduced":
        return "The spread was not saved: only that of a reproduced run is."
    assert item.file
    experiment = item.experiment
    release = experiment.keras.release if experiment.keras else None
    references = structs.replace(as_printed_by(release, experiment.references), spread=None)
    figures = Figures(references, runs, deterministic=False, reading=outcome.reading)
    spread = spread_of(figures, f"this port (torch {record.versions['torch']}, {record.settings.device})", controls)
    path = spread_path(item.file)
    write_json(path, spread)
    return f"Saved the spread as {path.name}. One seed is enough from now on."


def _obstacle(item: Loaded, settings: Settings) -> str | None:
    references = item.experiment.references
    overrides = {"lr": settings.lr, "epochs": settings.epochs, "batch_size": settings.batch_size}
    if not item.file:
        return "it has no file to save it beside; put it in one"
    if item.experiment.deterministic:
        return "it is deterministic, so one seed is enough already"
    if not references.figures:
        return "it has no printed numbers; add them with `repro import`"
    if references.spread and references.spread.original:
        return "it has the spread of the original framework already"
    for name, value in overrides.items():
        if value is not None:
            return f"later runs would not have {option(name, value)}; leave it out, or set it in {item.file.name}"
    if settings.seeds is not None and settings.seeds < FEWEST_RUNS:
        return f"that takes at least {FEWEST_RUNS} seeds; leave out {option('seeds')}"
    if not os.access(item.file.parent, os.W_OK):
        return "its folder is read-only"
    return None
