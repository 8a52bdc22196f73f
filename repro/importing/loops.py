"""The output of hand-written training loops: `name: value`, `name = value`, or bare columns."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from repro.errors import ReproError
from repro.importing.printout import NUMBER, Evaluation, Figures, PrintedFit, Printout, Row

LONGEST_LINE = 1000

_COUNTER_WORDS = r"epochs?|global[ _]step|steps?|iterations?|iter|it|batch"
_COUNTER = re.compile(
    rf"(?i)(?<![a-z_])({_COUNTER_WORDS})[ \t]{{0,4}}[:=#]?[ \t]{{0,9}}\[?[ \t]{{0,9}}(\d{{1,12}})(?![.\d]\d)"
    r"(?: ?/ ?\d{1,12})?\]?"
)
_VALUE = re.compile(
    rf"[:=][ \t]{{0,12}}(?:tf\.Tensor\(({NUMBER}),[^=]{{0,9}}=\(\)[^)]{{0,30}}\)"
    rf"|\[{{1,2}} ?({NUMBER}) {{0,9}}\]{{1,2}}|({NUMBER}%?)(?![\w%]|[-:/.,]\d))"
)
_NAME = re.compile(r"(?:[^\W\d][\w/]*[ -]){0,2}[^\W\d][\w/]*\s*$")
_BARE = re.compile(rf"[\s(\[]*+\d{{1,12}}(?:[\s,;|()\[\]]++{NUMBER})++[\s,;|)\]]*+")
_LOOKS_LIKE_A_METRIC = re.compile(r"(?i)loss|cost|acc|err|mse|mae|score")
_CODE = re.compile(
    r"(?:\.|= ?)(?!Tensor)[A-Za-z_]\w{0,40}\(|print\(|\b(?:epochs|steps|iterations) ?="
)  # on a Markdown page
_CLOCK = re.compile(r"(?i)\b(time|elapsed|eta|took|secs?|seconds|duration)\b|_time")


@dataclass(slots=True)
class _Line:
    line: int
    counter: str | None
    position: int | None
    within: bool  # it also counts batches inside an epoch
    figures: Figures


class NamedLoops:
    """Reads the lines of one cell."""

    def __init__(self, printout: Printout) -> None:
        self._printout = printout
        self._lines: list[_Line] = []

    def read(self, line: int, text: str) -> None:
        if len(text) > LONGEST_LINE or "%|" in text or _CODE.search(text):  # tqdm's values are only progress
            return
        counters = list(_COUNTER.finditer(text))
        rest = _COUNTER.sub(",", text) if counters else text
        figures, start = {}, 0
        for value in _VALUE.finditer(rest):
            if (name := _NAME.search(rest[max(start, value.start() - 80) : value.start()])) and not _CLOCK.search(
                name[0]
            ):
                figures[name[0].strip()] = value[1] or value[2] or value[3]
            start = value.end()
        if counters and re.search(r"[:=] ?\d+,\d+(?![\d.,])", rest):
            self._printout.warn(f"Left out a number with a comma, which can be read two ways: {text.strip()[:60]!r}.")
        if counters:
            first = next((found for found in counters if found[1].lower().startswith("epoch")), counters[0])
            self._lines.append(_Line(line, first[1].lower(), int(first[2]), len(counters) > 1, figures))
        elif figures:
            self._lines.append(_Line(line, None, None, False, figures))

    def finish(self) -> None:
        keras = [fit for fit in self._printout.fits if fit.style == "keras"]
        lines = self._without_progress(_outside(self._lines, keras))
        fits: list[PrintedFit] = []
        loose: list[_Line] = []
        attached: list[tuple[_Line, Row]] = []
        for entry in lines:
            fit = fits[-1] if fits else None
            row = fit.rows[-1] if fit else None
            fresh = row is not None and not entry.figures.keys() & row.figures.keys()
            if fit and row and fresh and entry.position is None and entry.line - fit.last_line <= 2:
                attached.append((entry, row))  # a record that goes on over several lines
            elif entry.position is None:
                loose.append(entry)
                continue
            elif not (fit and row and fresh and entry.position == row.position):
                if not fit or not row or fit.counter != entry.counter or entry.position <= (row.position or 0):
                    fits.append(fit := PrintedFit(entry.line, "loop", counter=entry.counter or ""))
                fit.rows.append(row := Row(entry.position, {}))
            assert fit and row
            row.figures |= entry.figures
            fit.last_line = entry.line
        # A line that follows just one row is a closing remark, such as the test accuracy.
        often = Counter(name for entry, _ in attached for name in entry.figures)
        for entry, row in attached:
            if all(often[name] == 1 for name in entry.figures):
                row.figures = {name: text for name, text in row.figures.items() if name not in entry.figures}
                loose.append(entry)
        for fit in fits:
            fit.rows = [row for row in fit.rows if row.figures]
        self._printout.fits += filter(_is_training, fits)
        self._finish_loose(sorted(loose, key=lambda entry: entry.line))

    def _finish_loose(self, lines: list[_Line]) -> None:
        """Lines with no counter are a loop if they repeat, and an evaluation if they speak of a test."""
        groups: list[list[_Line]] = []
        for entry in lines:
            last = groups[-1][-1] if groups else None
            if last and last.figures.keys() == entry.figures.keys() and entry.line - last.line <= 2:
                groups[-1].append(entry)
            else:
                groups.append([entry])
        evaluations = self._printout.evaluations
        for group in groups:
            first = group[0]
            names = [name for name in first.figures if _LOOKS_LIKE_A_METRIC.search(name)]
            if names and len(group) >= 3:
                rows = [Row(index, entry.figures) for index, entry in enumerate(group, 1)]
                self._printout.fits.append(PrintedFit(first.line, "loop", rows, group[-1].line, counter="line"))
            elif tests := {name: first.figures[name] for name in names if name.lower().startswith("test")}:
                if evaluations and evaluations[-1].bar == "print" and first.line - evaluations[-1].line == 1:
                    tests = evaluations.pop().figures | tests
                evaluations.append(Evaluation(first.line, tests, "print"))

    def _without_progress(self, lines: list[_Line]) -> list[_Line]:
        """Figures that are printed several times in an epoch are of single batches, and not the epoch's."""
        inner = [entry for entry in lines if entry.within]
        if not any(a.position == b.position for a, b in pairwise(inner)):
            return lines
        self._printout.warn("Left out figures that were printed within epochs: they are of single batches.")
        return [entry for entry in lines if not entry.within]


class BareColumns:
    """Reads the lines of one cell that hold numbers alone. Without names, it only keeps an example."""

    def __init__(self, printout: Printout, columns: str | None) -> None:
        self._printout = printout
        self._names = None if columns is None else parse_columns(columns)
        self._fits: list[PrintedFit] = []
        self._width = 0
        self.example: str | None = None

    def read(self, line: int, text: str) -> bool:
        if len(text) > LONGEST_LINE or not _BARE.fullmatch(text):
            return False
        first, *values = re.findall(NUMBER, text)
        if all(value.isdecimal() for value in values):
            return False
        fit = self._fits[-1] if self._fits else None
        if not fit or len(values) != self._width or int(first) <= (fit.rows[-1].position or 0):
            self._fits.append(fit := PrintedFit(line, "loop", counter=self._names[0] if self._names else "step"))
            self._width = len(values)
        names = self._names[1:] if self._names else []
        fit.rows.append(Row(int(first), dict(zip(names, values, strict=True)) if len(names) == len(values) else {}))
        fit.last_line = line
        if len(fit.rows) == 3 and not fit.rows[0].figures:
            self.example = text.strip()
        return True

    def finish(self) -> None:
        self._printout.fits += [fit for fit in self._fits if len(fit.rows) > 1 and fit.rows[0].figures]


def parse_columns(columns: str) -> list[str]:
    """The names of all columns. The first is the counter, which may go unnamed."""
    names = [name for name in re.split(r"[\s,;]+", columns) if name]
    if not names or not re.fullmatch(_COUNTER_WORDS, names[0], re.IGNORECASE):
        names.insert(0, "step")
    if len(names) < 2 or len(set(names)) < len(names):
        raise ReproError(f"--columns needs a different name for each column, as in step,cost,W,b, not {columns!r}.")
    return [names[0].lower(), *names[1:]]


def _is_training(fit: PrintedFit) -> bool:
    """Numbered steps in prose have values too, but no figure that comes again and again."""
    return any(len(texts) > (1 if _LOOKS_LIKE_A_METRIC.search(name) else 2) for name, texts in fit.series.items())


def _outside(lines: list[_Line], fits: list[PrintedFit]) -> list[_Line]:
    """Within a Keras fit, such lines are its callbacks'. Both lists are in order."""
    kept, spans = [], sorted(((fit.line, fit.last_line) for fit in fits), reverse=True)
    for entry in lines:
        while spans and spans[-1][1] < entry.line:
            spans.pop()
        if not spans or entry.line < spans[-1][0]:
            kept.append(entry)
    return kept
