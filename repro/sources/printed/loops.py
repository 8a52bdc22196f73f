"""The output of hand-written training loops, as `name: value` or `name = value`."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from repro.sources.printed.printout import (
    NUMBER,
    Evaluation,
    Figures,
    PrintedFit,
    Printout,
    Reason,
    Row,
    Unchecked,
    listed,
)

LONGEST_LINE = 1000
FEWEST_UNCOUNTED = 5  # lines with no counter, which may otherwise be the results of several models

COUNTER_WORDS = r"epochs?|global[ _]step|steps?|iterations?|iter|it|batch"
_COUNTER = re.compile(
    rf"(?i)(?<![a-z_])({COUNTER_WORDS})[ \t]{{0,4}}[:=#]?[ \t]{{0,9}}\[?[ \t]{{0,9}}(\d{{1,12}})(?![.\d]\d)"
    r"(?: ?/ ?\d{1,12})?\]?"
)
_VALUE = re.compile(
    rf"[:=][ \t]{{0,12}}(?:tf\.Tensor\(({NUMBER}),[^=]{{0,9}}=\(\)[^)]{{0,30}}\)"
    rf"|\[{{1,2}} ?({NUMBER}) {{0,9}}\]{{1,2}}|({NUMBER}%?)(?![\w%]|[-:/.,]\d))"
)
_NAME = re.compile(r"(?:[^\W\d][\w/]*[ -]){0,2}[^\W\d][\w/]*\s*$")
_LOOKS_LIKE_A_METRIC = re.compile(r"(?i)loss|cost|acc|err|mse|mae|score")
_TRAINING_LOSS = re.compile(r"(?i)(?:(?:train(?:ing)?|avg|average|epoch|current)[ _])*(?:loss|cost)")
_UNIT = re.compile(r" {0,2}\(?[^\W\d]")
# A Markdown page holds code as well as output.
_CODE = re.compile(r"(?:\.|= ?)(?!Tensor)[A-Za-z_]\w{0,40}\(|print\(|\b(?:epochs|steps|iterations) ?=")
_CLOCK = re.compile(r"(?i)\b(time|elapsed|eta|took|secs?|seconds|duration)\b|_time")


@dataclass(slots=True)
class _Line:
    line: int
    figures: Figures
    counter: str = ""
    position: int | None = None
    within: bool = False  # it also counts batches inside an epoch
    has_unit: bool = False  # a word follows its last number, as in "58.2 RMSE"


class NamedLoops:
    """Reads the lines of one cell."""

    def __init__(self, printout: Printout, scores: set[int]) -> None:
        self._scores = scores  # the lines that show what `evaluate` returned
        self._printout = printout
        self._lines: list[_Line] = []

    def read(self, line: int, text: str) -> None:
        if len(text) > LONGEST_LINE or "%|" in text or _CODE.search(text):  # tqdm's values are only progress
            return
        counters = list(_COUNTER.finditer(text))
        rest = _COUNTER.sub(",", text) if counters else text
        entry = self._named_numbers(line, rest)
        if counters:
            if re.search(r"[:=] ?\d+,\d+(?![\d.,])", rest):
                example = text.strip()[:60]
                self._printout.warn(f"Left out a number with a comma, which can be read two ways: {example!r}.")
            first = next((found for found in counters if found[1].lower().startswith("epoch")), counters[0])
            entry.counter = first[1].lower()
            entry.position = int(first[2])
            entry.within = len(counters) > 1
        if counters or entry.figures:
            self._lines.append(entry)

    def _named_numbers(self, line: int, text: str) -> _Line:
        figures: Figures = {}
        repeated = set()
        start = 0
        for value in _VALUE.finditer(text):
            found = _NAME.search(text[max(start, value.start() - 80) : value.start()])
            start = value.end()
            if not found or _CLOCK.search(found[0]):
                continue
            name = found[0].strip()
            if name in figures:
                repeated.add(name)
            figures[name] = value[1] or value[2] or value[3]
        for name in sorted(repeated):
            self._printout.warn(f"Left out {name!r}, which names several numbers in one line.")
            del figures[name]
        return _Line(line, figures, has_unit=bool(_UNIT.match(text, start)))

    def finish(self) -> None:
        keras = [fit for fit in self._printout.fits if fit.style == "keras"]
        lines = self._without_progress(_outside(self._lines, keras))
        fits, loose = _counted_fits(lines)
        self._printout.fits += filter(_is_training, fits)
        for group in _alike(sorted(loose, key=lambda entry: entry.line)):
            if _is_loop(group) and not keras:
                rows = [Row(index, entry.figures) for index, entry in enumerate(group, 1)]
                self._printout.fits.append(PrintedFit(group[0].line, "loop", rows, group[-1].line, counter="line"))
            else:
                for entry in group:
                    self._closing_remark(entry)

    def _closing_remark(self, entry: _Line) -> None:
        """A line with no counter is an evaluation if it speaks of a test."""
        if entry.line in self._scores:
            return
        metrics = {name: text for name, text in entry.figures.items() if _LOOKS_LIKE_A_METRIC.search(name)}
        tests = {name: text for name, text in metrics.items() if name.lower().startswith("test")}
        others = {name: text for name, text in metrics.items() if name not in tests}
        if others:
            self._printout.unchecked.append(Unchecked(listed(others), Reason.NO_POSITION))
        if not tests:
            return
        if entry.has_unit:
            self._printout.unchecked.append(Unchecked(listed(tests), Reason.COMPUTED))
            return
        evaluations = self._printout.evaluations
        last = evaluations[-1] if evaluations else None
        if last and last.source == "print" and last.line == entry.line - 1 and not last.figures.keys() & tests.keys():
            last.figures |= tests
            last.line = entry.line
        else:
            evaluations.append(Evaluation(entry.line, tests, "print"))

    def _without_progress(self, lines: list[_Line]) -> list[_Line]:
        """Numbers that are printed several times in an epoch are of single batches, and not the epoch's."""
        inner = [entry for entry in lines if entry.within]
        if not any(first.position == second.position for first, second in pairwise(inner)):
            return lines
        self._printout.warn("Left out numbers that were printed within epochs: they are of single batches.")
        return [entry for entry in lines if not entry.within]


def _counted_fits(lines: list[_Line]) -> tuple[list[PrintedFit], list[_Line]]:
    """The loops that print a counter, and the lines that belong to none."""
    fits: list[PrintedFit] = []
    loose: list[_Line] = []
    continued: list[tuple[_Line, Row]] = []  # records that go on over several lines
    for entry in lines:
        if fits and _adds_to_last_row(entry, fits[-1]):
            if entry.position is None:
                continued.append((entry, fits[-1].rows[-1]))
        elif entry.position is None:
            loose.append(entry)
            continue
        else:
            if not fits or fits[-1].counter != entry.counter or entry.position <= (fits[-1].rows[-1].position or 0):
                fits.append(PrintedFit(entry.line, "loop", counter=entry.counter))
            fits[-1].rows.append(Row(entry.position, {}))
        fits[-1].rows[-1].figures |= entry.figures
        fits[-1].last_line = entry.line

    # A line that follows just one row is a closing remark, such as the test accuracy.
    occurrences = Counter(name for entry, _ in continued for name in entry.figures)
    for entry, row in continued:
        if all(occurrences[name] == 1 for name in entry.figures):
            row.figures = {name: text for name, text in row.figures.items() if name not in entry.figures}
            loose.append(entry)
    for fit in fits:
        fit.rows = [row for row in fit.rows if row.figures]
    return fits, loose


def _adds_to_last_row(entry: _Line, fit: PrintedFit) -> bool:
    row = fit.rows[-1]
    if entry.figures.keys() & row.figures.keys():
        return False
    if entry.position is None:
        return entry.line - fit.last_line <= 2
    return entry.position == row.position


def _alike(lines: list[_Line]) -> list[list[_Line]]:
    """Runs of neighbouring lines that print the same names."""
    groups: list[list[_Line]] = []
    for entry in lines:
        last = groups[-1][-1] if groups else None
        if last and last.figures.keys() == entry.figures.keys() and entry.line - last.line <= 2:
            groups[-1].append(entry)
        else:
            groups.append([entry])
    return groups


def _is_loop(group: list[_Line]) -> bool:
    """Without a counter, only a training loss that keeps falling shows that the lines are of one fit."""
    name = next(filter(_TRAINING_LOSS.fullmatch, group[0].figures), None)
    if name is None or len(group) < FEWEST_UNCOUNTED:
        return False
    losses = [float(entry.figures[name].removesuffix("%")) for entry in group]
    rises = sum(after > before for before, after in pairwise(losses))
    return losses[-1] < losses[0] and rises <= (len(losses) - FEWEST_UNCOUNTED) // 3


def _is_training(fit: PrintedFit) -> bool:
    """Numbered steps in prose have values too, but no metric that comes again and again."""
    for name, texts in fit.series.items():
        fewest = 2 if _LOOKS_LIKE_A_METRIC.search(name) else 3
        if len(texts) >= fewest:
            return True
    return False


def _outside(lines: list[_Line], fits: list[PrintedFit]) -> list[_Line]:
    """Within a Keras fit, such lines are its callbacks'. Both lists are in order."""
    kept, spans = [], sorted(((fit.line, fit.last_line) for fit in fits), reverse=True)
    for entry in lines:
        while spans and spans[-1][1] < entry.line:
            spans.pop()
        if not spans or entry.line < spans[-1][0]:
            kept.append(entry)
    return kept
