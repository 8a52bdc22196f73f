"""Signs that a notebook's saved output is not of its code as it stands."""

import re
from itertools import pairwise

from repro.sources.printed.printout import PrintedFit
from repro.sources.recording.format import RecordedFit
from repro.sources.recording.source import Source

# On lines that are not indented, since a function or a loop may build a new model for each fit
_BUILDS_MODEL = re.compile(r"(?m)^\w.*(\b(Sequential|Model|load_model)|\.compile)\(")
_FITS_MODEL = re.compile(r"(?m)^\w.*\.fit(_generator)?\(")


def doubts_about(source: Source, fits: list[RecordedFit]) -> list[str]:
    doubts: list[str] = []
    for fit in fits:
        if fit.printed is not None:
            printed = source.printed[fit.printed - 1]
            if not source.log:
                doubts += _about_order(source, printed.cell)
            if not source.log and fit.continues is None:
                doubts += _about_gaps(source, printed.cell)
            doubts += _about_settings(fit, printed)
    return list(dict.fromkeys(doubts))


def _about_order(source: Source, last: int) -> list[str]:
    cells = list(enumerate(source.cells[: last + 1], 1))
    counts = [(number, cell.count) for number, cell in cells if cell.count]
    doubts = [
        f"The cells ran out of order: cell {first} has the execution count {earlier}, and cell {second} has {later}."
        for (first, earlier), (second, later) in pairwise(counts)
        if later <= earlier
    ]
    never_run = [number for number, cell in cells if cell.skipped and re.search(r"(?m)^\s*[^#!%\s]", cell.code)]
    return doubts[:1] + [f"Cell {number} shows no sign that it ever ran." for number in never_run[:1]]


def _about_gaps(source: Source, last: int) -> list[str]:
    """A cell that ran twice, or was deleted, may have trained the model before the saved log began."""
    building = [index for index, cell in enumerate(source.cells[: last + 1]) if _BUILDS_MODEL.search(cell.code)]
    if not building or not _FITS_MODEL.search(source.cells[last].code):
        return []
    first = building[-1]
    counts = [cell.count for cell in source.cells[first : last + 1] if cell.count]
    missing = sum(max(later - earlier - 1, 0) for earlier, later in pairwise(counts))
    if not missing:
        return []
    return [
        f"The execution counts skip {missing} between building the model in cell {first + 1} and fitting it in "
        f"cell {last + 1}, so it may have been trained already."
    ]


def _about_settings(fit: RecordedFit, printed: PrintedFit) -> list[str]:
    pairs = {
        "epochs": (fit.epochs, printed.planned),
        "steps in an epoch": (fit.steps_per_epoch, printed.steps),
        "training rows": (fit.train.rows, printed.samples),
        "validation rows": (fit.validation.rows if fit.validation else None, printed.validation_samples),
    }
    doubts = [
        f"The code in {fit.place} makes {in_code} {name}, and its log shows {in_log}."
        for name, (in_code, in_log) in pairs.items()
        if in_code is not None and in_log is not None and in_code != in_log
    ]
    validated = any(name.startswith("val_") for name in printed.series)
    if validated and fit.validation is None:
        doubts.append(f"The code in {fit.place} has no validation data, and its log shows some.")
    if printed.interrupted:
        doubts.append(f"The saved output of {fit.place} ends in an error.")
    return doubts
