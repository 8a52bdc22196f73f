"""Put Keras's lines together into fits and evaluations."""

import re
from collections import Counter
from dataclasses import dataclass, field

from repro.importing.keras_line import KerasLine, read_pairs, unglue
from repro.importing.printout import Evaluation, Figures, PrintedFit, Printout, Row

_HEADER = re.compile(r"(?i)(?<![a-z])epoch {1,3}(\d{1,9})/(\d{1,9})(?:\s*$|(?= -? ?\d{1,12}s - ))")
_TRAIN_ON = re.compile(r"Train (?:on (\d{1,12}) samples|(?:for|on) (?:\d{1,12}|None) steps)")
_GAP = re.compile(r"(?i)more lines|truncated|omitted|snip|^\W{0,9}(\.\.\.|…|⋮|\. \. \.)\W{0,80}$")


@dataclass(slots=True)
class _Result:
    """A finished line: an epoch's, or an evaluation's."""

    line: int
    total: int | None
    figures: Figures
    bar: str | None
    after_gap: bool
    per_sample: bool
    over_one: bool  # TensorFlow 2.0's `evaluate` counts N/1
    provisional: bool  # Keras 3 draws a full bar before the final one

    @property
    def validates(self) -> bool:
        return any(name.startswith("val_") for name in self.figures)


@dataclass(slots=True)
class _Epoch:
    number: int | None  # None before the first header
    results: list[_Result] = field(default_factory=list)


class KerasLog:
    """Reads the lines of one cell. Which line is an epoch's own is only decided when its fit has ended."""

    def __init__(self, printout: Printout, code: str) -> None:
        self._printout = printout
        # A fit of one epoch has no header from TensorFlow 2 on, and so looks like an evaluation.
        self._fit_expected = bool(re.match(r"(?s)(?:(?!\.evaluate).)*\.fit\(", code[:20_000])) and not re.search(
            r"verbose\s*=\s*(0|False)", code
        )
        self._start(0)

    def _start(self, line: int) -> None:
        self._fit = PrintedFit(line, "keras")
        self._epochs = [_Epoch(None)]
        self._announced = False
        self._drawn_total: int | None = None
        self._after_gap = self._drawing = self._redrawn = self._broken = False
        self._pending: _Result | None = None

    def read(self, line: int, text: str, overwritten: bool) -> bool:
        """Whether the line was Keras's."""
        if text.count("/") <= 2 and "Epoch" not in text[5:] and text.count(" - loss") <= 1:
            return self._read_part(line, text, overwritten, glued=False)
        parts = unglue(text)
        results = [self._read_part(line, p, overwritten or i < len(parts), i > 1) for i, p in enumerate(parts, 1)]
        return any(results)

    def _read_part(self, line: int, text: str, overwritten: bool, glued: bool) -> bool:
        if header := _HEADER.search(text):
            self._header(line, int(header[1]), int(header[2]), glued)
            if not (text := text[header.end() :]):
                return False  # hand-written loops print such lines too
        if parsed := KerasLine.parse(text):
            self._line(line, parsed, overwritten)
            return True
        results = self._epochs[-1].results
        if self._broken and results and (more := read_pairs(f" - {text.strip(' -')}")[0]):
            results[-1].figures |= more
            self._broken = False
            return True
        if announcement := _TRAIN_ON.search(text):
            self.finish()
            self._announced, self._fit.line = True, line
            self._fit.samples = int(announcement[1]) if announcement[1] else None
            self._fit.bar = None if announcement[1] else "dataset"
        elif text.lstrip().startswith("Epoch "):
            self._redrawn = True  # a callback's message, which comes before the final bar
        elif len(text) < 200 and _GAP.search(text):
            self._after_gap, self._pending = True, None
        return False

    def _header(self, line: int, number: int, planned: int, glued: bool) -> None:
        last = self._epochs[-1].number
        if last is not None and glued and self._drawing and (number, planned) == (1, self._fit.planned):
            return  # releases of 2019 print this in mid-line when validation starts
        if last is not None and (number <= last or planned != self._fit.planned):
            self.finish()
        if self._fit.planned is None:
            self._fit.planned, self._fit.line, self._drawn_total = planned, line, None
        self._epochs.append(_Epoch(number))
        self._fit_expected = self._after_gap = self._drawing = self._redrawn = self._broken = False
        self._pending = None

    def _line(self, line: int, parsed: KerasLine, overwritten: bool) -> None:
        self._broken = False
        if parsed.progress:
            if self._drawn_total is None and not self._epochs[-1].results:
                self._drawn_total = parsed.total
            self._drawing, self._pending = True, None
            return
        figures, rest = read_pairs(parsed.rest)
        self._broken = bool(rest)
        if rest.startswith(" - ") and (figures or ":" in rest):
            self._printout.warn(f"Left out what is cut short or unreadable: {rest.strip()[:60]!r}.")
        if not figures:
            return  # `predict`, or a download
        over_one = parsed.total == 1 and (parsed.done or 0) > 1
        provisional = parsed.bar == "3" and parsed.instant
        result = _Result(
            line, parsed.total, figures, parsed.bar, self._after_gap, parsed.per_sample, over_one, provisional
        )
        results, pending = self._epochs[-1].results, self._pending
        if pending and pending.total == result.total and (self._redrawn or figures.keys() > pending.figures.keys()):
            results.pop()
        results.append(result)
        self._pending = result if provisional and not result.validates else None
        self._redrawn, self._drawing = overwritten or self._drawing, False

    def finish(self) -> None:
        fit, epochs = self._fit, self._epochs
        total = self._training_total()
        own: list[tuple[int | None, _Result]] = []
        singles: list[_Result] = []
        for epoch, following in zip(epochs, [*epochs[1:], None], strict=True):
            # Only a gap hides a header. The line before the next header is then of the epoch before that one.
            hidden = following.number - 1 if following and following.number else None
            if hidden is not None and hidden <= (epoch.number or 0):
                hidden = None
            matching = [result for result in epoch.results if result.total in (total, None) or result.validates]
            visible = [result for result in matching if not result.after_gap and epoch.number is not None]
            first = next((result for result in visible if result.validates), visible[0] if visible else None)
            chosen = {id(first): (epoch.number, first)} if first else {}
            if hidden and matching and matching[-1] is not first:
                chosen[id(matching[-1])] = hidden, matching[-1]
            for result in epoch.results:
                if id(result) in chosen:
                    own.append(chosen[id(result)])
                elif result.after_gap and epoch.number and epoch.number != fit.planned and self._like(result, own):
                    own.append((None, result))
                elif result.validates or (epoch.number is None and not following and self._takes_headerless()):
                    singles.append(result)
                elif epoch.number is None or not following:  # within a fit, it is a callback's or validation's
                    self._printout.evaluations.append(Evaluation(result.line, result.figures, _bar(fit, result)))
        if len(own) > 1 and own[-1][1].provisional and [r.validates for _, r in own].count(False) == 1:
            own = [(number, result) for number, result in own if result.validates]  # interrupted while validating
        if own:
            self._emit(fit, own)
        for result in singles:
            single = PrintedFit(result.line, "keras", planned=1)
            if not own:
                single.samples, single.bar = fit.samples, fit.bar
            self._emit(single, [(1, result)])
        self._start(0)

    def _like(self, result: _Result, own: list[tuple[int | None, _Result]]) -> bool:
        return bool(own) and (result.total, result.figures.keys()) == (own[0][1].total, own[0][1].figures.keys())

    def _takes_headerless(self) -> bool:
        expected, self._fit_expected, self._announced = self._fit_expected or self._announced, False, False
        return expected

    def _training_total(self) -> int | None:
        """Evaluations have other step counts than the fit, which is how their lines are told apart."""
        results = [result for epoch in self._epochs[1:] for result in epoch.results]
        if validated := next((result for result in results if result.validates), None):
            return validated.total
        counts = Counter(result.total for result in results)
        if self._drawn_total or not counts:
            return self._drawn_total
        return max(counts, key=lambda total: (counts[total], (total or 0) * (len(self._epochs) > 2)))

    def _emit(self, fit: PrintedFit, own: list[tuple[int | None, _Result]]) -> None:
        last = own[-1][1]
        fit.rows = [Row(number, result.figures) for number, result in own]
        fit.last_line = last.line
        counts_samples = fit.samples is not None or last.per_sample
        fit.samples = fit.samples or (last.total if counts_samples else None)
        # Keras 1's generators count samples and do not say so. Only later releases name `accuracy` or omit it.
        fit.steps = last.total if not counts_samples and "acc" not in last.figures else None
        fit.bar = _bar(fit, last)
        self._printout.fits.append(fit)


def _bar(fit: PrintedFit, result: _Result) -> str | None:
    if result.over_one:
        return "N/1"
    if result.bar != "old":
        return result.bar
    return "dataset" if fit.bar == "dataset" else "samples" if fit.samples or result.per_sample else "steps"
