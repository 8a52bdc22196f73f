"""Read the printed numbers out of a notebook, a page or a log. Nothing in the file is ever run."""

from itertools import count
from pathlib import Path

from repro.errors import ReproError
from repro.importing.document import Cell, read_cells
from repro.importing.keras_log import KerasLog
from repro.importing.loops import BareColumns, NamedLoops
from repro.importing.printout import Printout
from repro.importing.release import likely_release
from repro.importing.summaries import Summaries

MOST_CODE = 100_000  # characters before a fit that are searched for its settings


def read_printout(path: Path, columns: str | None = None) -> Printout:
    printout = parse(path.name, read_cells(path), columns)
    if not printout.fits:
        advice = " ".join(printout.warnings) or "Save the notebook after it has run, with verbose=1 or 2."
        raise ReproError(f"Found no training output in {path}. {advice}")
    return printout


def parse(name: str, cells: list[Cell], columns: str | None = None) -> Printout:
    printout = Printout(name)
    summaries, numbers, code = Summaries(printout), count(1), ""
    unnamed: str | None = None
    for cell in cells:
        code = f"{code}\n\0\n{cell.code}"[-MOST_CODE:]
        # Each cell has a printout of its own to fill, so that the work on it does not grow with the cells before.
        found = Printout(name, evaluations=printout.evaluations, warnings=printout.warnings)
        keras, loops, bare = KerasLog(found, cell.code), NamedLoops(found), BareColumns(found, columns)
        for (text, overwritten), line in zip(cell.lines(), numbers, strict=False):
            if not (summaries.read(line, text) or keras.read(line, text, overwritten) or bare.read(line, text)):
                loops.read(line, text)
        keras.finish()
        loops.finish()
        bare.finish()
        unnamed = unnamed or bare.example
        for fit in found.fits:
            fit.code = code
        printout.fits += sorted(found.fits, key=lambda fit: fit.line)
    if unnamed:
        printout.warn(f"Lines like {unnamed[:60]!r} need --columns, with a name for each number, as in step,cost,W,b.")
    printout.evaluations.sort(key=lambda evaluation: evaluation.line)
    printout.keras = likely_release(printout, cells)
    return printout
