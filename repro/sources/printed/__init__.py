"""Read the printed numbers out of a notebook, a page or a log. Nothing in the file is ever run."""

import re
from pathlib import Path

from repro.errors import ReproError
from repro.sources.printed.attribution import attribute
from repro.sources.printed.calls import EvaluateCall, FitCall
from repro.sources.printed.code import read_code
from repro.sources.printed.columns import BareColumns
from repro.sources.printed.document import Cell, read_cells
from repro.sources.printed.keras_log import Headerless, KerasLog
from repro.sources.printed.loops import NamedLoops
from repro.sources.printed.matching import Matches
from repro.sources.printed.printout import Printout
from repro.sources.printed.release import likely_release
from repro.sources.printed.scores import Shown, shown_scores
from repro.sources.printed.summaries import Summaries
from repro.sources.printed.values import Event, whole_number


def read_printout(path: Path, columns: str | None = None) -> Printout:
    printout = parse(path.name, read_cells(path), columns)
    require_fits(printout, path)
    return printout


def require_fits(printout: Printout, path: Path) -> None:
    if not printout.fits:
        advice = " ".join(printout.warnings) or "Save the notebook after it has run, with verbose=1 or 2."
        raise ReproError(f"Found no training output in {path}. {advice}")


def parse(name: str, cells: list[Cell], columns: str | None = None) -> Printout:
    printout = Printout(name)
    readings = [read_code(cells, order) for order in _possible_orders(cells)]
    shown: list[list[Shown]] = [[] for _ in readings]
    first_line = 1
    for index, cell in enumerate(cells):
        # Each cell has a printout of its own to fill, so that the work on it does not grow with the cells before.
        found = Printout(name, warnings=printout.warnings, unchecked=printout.unchecked)
        scores = [shown_scores(events[index], cell, first_line) for events in readings]
        for so_far, new in zip(shown, scores, strict=True):
            so_far += new
        first_line = _read_output(found, cell, _headerless(readings[0][index]), first_line, scores[0], columns)
        for fit in sorted(found.fits, key=lambda fit: fit.line):
            fit.cell = index
            fit.interrupted = cell.failed
            printout.fits.append(fit)
        for evaluation in sorted(found.evaluations, key=lambda evaluation: evaluation.line):
            evaluation.cell = index
            printout.evaluations.append(evaluation)
        for summary in found.summaries:
            summary.cell = index
            printout.summaries.append(summary)
    release = likely_release(printout, cells)
    printout.keras = release.name
    printout.keras_spans = release.spans
    orders = [Matches(printout, cells, events, scores) for events, scores in zip(readings, shown, strict=True)]
    attribute(printout, release, orders, _uses_tf_keras(cells))
    return printout


def _read_output(
    found: Printout, cell: Cell, headerless: Headerless, first_line: int, scores: list[Shown], columns: str | None
) -> int:
    """Returns the number of the next cell's first line."""
    summaries = Summaries(found)
    keras = KerasLog(found, headerless)
    bare = BareColumns(found, columns)
    loops = NamedLoops(found, {line for shown in scores for line in shown.lines})
    line = first_line
    for line, (text, overwritten) in enumerate(cell.lines(), first_line):
        if not (summaries.read(line, text) or keras.read(line, text, overwritten) or bare.read(line, text)):
            loops.read(line, text)
    keras.finish()
    loops.finish()
    bare.finish()
    found.evaluations += [shown.evaluation for shown in scores]
    return line + 1


def _possible_orders(cells: list[Cell]) -> list[list[int]]:
    """Execution counts that are out of order may be the true order, or be left from several runs of the kernel."""
    written = list(range(len(cells)))
    places: list[int] = []
    for cell in cells:
        previous = places[-1] if places else 0
        places.append(cell.count or previous)
    counted = sorted(written, key=lambda index: places[index])
    counts = [cell.count for cell in cells if cell.count]
    if counted == written or len(set(counts)) < len(counts):  # a repeated count shows that the kernel was restarted
        return [written]
    return [written, counted]


def _headerless(events: list[Event]) -> Headerless:
    for event in events:
        if isinstance(event, FitCall) and not event.silent:
            return Headerless.FIT if whole_number(event.arguments.get("epochs")) in (1, None) else Headerless.EVALUATION
        if isinstance(event, EvaluateCall) and not event.silent:
            break
    return Headerless.EVALUATION


def _uses_tf_keras(cells: list[Cell]) -> bool:
    code = "\n".join(cell.code for cell in cells)
    if re.search(r"(?m)^[ \t]*(?:import|from) keras\b", code):
        return False
    return bool(re.search(r"\b(?:tf|tensorflow)\.keras|from tensorflow import keras", code))
