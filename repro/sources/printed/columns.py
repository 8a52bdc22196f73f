"""The output of hand-written training loops that print bare columns of numbers."""

import re

from repro.errors import ReproError
from repro.sources.printed.loops import COUNTER_WORDS, LONGEST_LINE
from repro.sources.printed.printout import NUMBER, PrintedFit, Printout, Row

_BARE = re.compile(rf"[\s(\[]*+\d{{1,12}}(?:[\s,;|()\[\]]++{NUMBER})++[\s,;|)\]]*+")


class BareColumns:
    """Reads the lines of one cell that hold numbers alone. Without names, it only asks for them."""

    def __init__(self, printout: Printout, columns: str | None) -> None:
        self._printout = printout
        self._counter, *self._names = ["step"] if columns is None else _parse_columns(columns)
        self._fits: list[PrintedFit] = []
        self._width = 0

    def read(self, line: int, text: str) -> bool:
        if len(text) > LONGEST_LINE or not _BARE.fullmatch(text):
            return False
        first, *values = re.findall(NUMBER, text)
        if all(value.isdecimal() for value in values):
            return False
        position = int(first)
        if not self._fits or len(values) != self._width or position <= (self._fits[-1].rows[-1].position or 0):
            self._fits.append(PrintedFit(line, "loop", counter=self._counter))
            self._width = len(values)
        fit = self._fits[-1]
        figures = dict(zip(self._names, values, strict=True)) if len(self._names) == len(values) else {}
        fit.rows.append(Row(position, figures))
        fit.last_line = line
        if len(fit.rows) == 3 and not figures:
            self._ask_for_names(text.strip()[:60])
        return True

    def _ask_for_names(self, example: str) -> None:
        if not any("--columns" in warning for warning in self._printout.warnings):
            advice = "with a name for each number, as in step,cost,W,b"
            self._printout.warn(f"Lines like {example!r} need --columns, {advice}.")

    def finish(self) -> None:
        self._printout.fits += [fit for fit in self._fits if len(fit.rows) > 1 and fit.rows[0].figures]


def _parse_columns(columns: str) -> list[str]:
    """The names of all columns. The first is the counter, which may go unnamed."""
    names = [name for name in re.split(r"[\s,;]+", columns) if name]
    if not names or not re.fullmatch(COUNTER_WORDS, names[0], re.IGNORECASE):
        names.insert(0, "step")
    if len(names) < 2 or len(set(names)) < len(names):
        raise ReproError(f"--columns needs a different name for each column, as in step,cost,W,b, not {columns!r}.")
    return [names[0].lower(), *names[1:]]
