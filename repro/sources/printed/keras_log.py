"""Put Keras's lines together into fits and evaluations."""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from repro.sources.printed.keras_line import KerasLine, read_pairs, unglue
from repro.sources.printed.printout import Bar, Evaluation, Figures, PrintedFit, Printout, Row

_HEADER = re.compile(r"(?i)(?<![a-z])epoch {1,3}(\d{1,9})/(\d{1,9})(?:\s*$|(?= -? ?\d{1,12}s - ))")
_TRAIN_ON = re.compile(
    r"Train (?:on (\d{1,12}) samples(?:, validate on (\d{1,12}) samples)?|(?:for|on) (?:\d{1,12}|None) steps)"
)
_GAP = re.compile(r"(?i)more lines|truncated|omitted|snip|^\W{0,9}(\.\.\.|…|⋮|\. \. \.)\W{0,80}$")
_EARLY_STOP = re.compile(r"Epoch \d{1,9}: early stopping")
_CHECKPOINT = re.compile(r"saving model|Restoring model weights")


class Headerless(Enum):
    """What a finished line with no `Epoch` header is. From TensorFlow 2 on, a fit of one epoch prints none."""

    FIT = auto()
    EVALUATION = auto()


class _State(Enum):
    WAITING = auto()  # for a bar to start
    DRAWING = auto()  # a bar is under way
    PROVISIONAL = auto()  # Keras 3 has drawn a full bar, which may be the final one
    SUPERSEDED = auto()  # Keras 3 has drawn a full bar, and will draw it again


@dataclass(slots=True)
class _Result:
    """A finished line: an epoch's, or an evaluation's."""

    line: int
    done: int | None
    total: int | None
    figures: Figures
    bar: Bar | None
    after_gap: bool
    provisional: bool  # Keras 3 draws a full bar before the final one
    counts_steps: bool  # its form shows that

    @property
    def validates(self) -> bool:
        return any(name.startswith("val_") for name in self.figures)


@dataclass(slots=True)
class _Epoch:
    number: int | None  # None before the first header
    results: list[_Result] = field(default_factory=list)
    has_gap: bool = False


_Numbered = tuple[int | None, _Result]  # a result, with its epoch if that is known


class KerasLog:
    """Reads the lines of one cell. Which line is an epoch's own is only decided when its fit has ended."""

    def __init__(self, printout: Printout, headerless: Headerless) -> None:
        self._printout = printout
        self._headerless = headerless
        self._start()

    def _start(self) -> None:
        self._fit = PrintedFit(0, "keras")
        self._epochs = [_Epoch(None)]
        self._state = _State.WAITING
        self._first_progress: KerasLine | None = None
        self._broken: _Result | None = None  # a message cut into it, so its end may come on a later line

    def read(self, line: int, text: str, overwritten: bool) -> bool:
        """Whether the line was Keras's."""
        if text.count("/") <= 2 and "Epoch" not in text[5:] and text.count(" - loss") <= 1:
            return self._read_part(line, text, overwritten, glued=False)
        parts = unglue(text)
        recognised = False
        for number, part in enumerate(parts, 1):
            recognised |= self._read_part(line, part, overwritten or number < len(parts), glued=number > 1)
        return recognised

    def _read_part(self, line: int, text: str, overwritten: bool, glued: bool) -> bool:
        if header := _HEADER.search(text):
            self._header(line, int(header[1]), int(header[2]), glued)
            text = text[header.end() :]
            if not text:
                return False  # hand-written loops print such lines too
        if parsed := KerasLine.parse(text):
            if parsed.progress:
                self._progress(parsed)
            else:
                self._result(line, parsed, overwritten)
            return True
        if self._broken:
            more, _ = read_pairs(f" - {text.strip(' -')}")
            if more:
                self._broken.figures = self._broken.figures | more
                self._broken = None
                return True
        self._message(line, text)
        return False

    def _message(self, line: int, text: str) -> None:
        if " model" in text and _CHECKPOINT.search(text):
            self._fit.saves_weights = True
        if _EARLY_STOP.search(text):
            self._fit.stopped_early = True
        if announcement := _TRAIN_ON.search(text):
            self._announce(line, *announcement.groups())
        elif text.lstrip().startswith("Epoch "):  # a callback's message, which comes before the final bar
            if self._state is _State.PROVISIONAL:
                self._state = _State.SUPERSEDED
        elif len(text) < 200 and _GAP.search(text):
            self._epochs[-1].has_gap = True
            self._state = _State.WAITING

    def _announce(self, line: int, samples: str | None, validation_samples: str | None) -> None:
        self.finish()
        self._headerless = Headerless.FIT
        self._fit.line = line
        if samples:
            self._fit.samples = int(samples)
        else:
            self._fit.bar = Bar.DATASET
        if validation_samples:
            self._fit.validation_samples = int(validation_samples)

    def _header(self, line: int, number: int, planned: int, glued: bool) -> None:
        last = self._epochs[-1].number
        if last is not None:
            if glued and self._state is _State.DRAWING and (number, planned) == (1, self._fit.planned):
                return  # releases of 2019 print this in mid-line when validation starts
            if number <= last or planned != self._fit.planned:
                self.finish()
        if self._fit.planned is None:
            self._fit.planned = planned
            self._fit.line = line
            self._first_progress = None
        self._fit.last_started = number
        self._epochs.append(_Epoch(number))
        self._headerless = Headerless.EVALUATION
        self._state = _State.WAITING
        self._broken = None

    def _progress(self, parsed: KerasLine) -> None:
        unknown_so_far = self._first_progress is None or self._first_progress.total is None
        if unknown_so_far and not self._epochs[-1].results:
            self._first_progress = parsed
        self._state = _State.DRAWING
        self._broken = None

    def _result(self, line: int, parsed: KerasLine, overwritten: bool) -> None:
        self._broken = None
        figures, rest = read_pairs(parsed.rest)
        if rest.startswith(" - ") and (figures or ":" in rest):
            self._printout.warn(f"Left out what is cut short or unreadable: {rest.strip()[:60]!r}.")
        if not figures:
            return  # `predict`, or a download
        epoch = self._epochs[-1]
        result = _Result(
            line,
            parsed.done,
            parsed.total,
            figures,
            parsed.bar,
            after_gap=epoch.has_gap,
            provisional=parsed.bar is Bar.KERAS_3 and parsed.instant,
            counts_steps=parsed.counts_steps,
        )
        if self._redraws(result):
            epoch.results.pop()
        epoch.results.append(result)
        if rest:
            self._broken = result
        if not result.provisional or result.validates:
            self._state = _State.WAITING
        elif overwritten or self._state is _State.DRAWING:
            self._state = _State.SUPERSEDED
        else:
            self._state = _State.PROVISIONAL

    def _redraws(self, result: _Result) -> bool:
        if self._state not in (_State.PROVISIONAL, _State.SUPERSEDED):
            return False
        last = self._epochs[-1].results[-1]
        if last.total != result.total:
            return False
        return self._state is _State.SUPERSEDED or result.figures.keys() > last.figures.keys()

    def finish(self) -> None:
        fit = self._fit
        total = self._training_total()
        own: list[_Numbered] = []
        singles: list[_Result] = []  # fits of one epoch
        for epoch, following in zip(self._epochs, [*self._epochs[1:], None], strict=True):
            numbers = _epoch_numbers(epoch, following, total)
            for result in epoch.results:
                if id(result) in numbers:
                    own.append((numbers[id(result)], result))
                elif result.after_gap and epoch.number and epoch.number != fit.planned and _is_like(result, own):
                    own.append((None, result))
                elif result.validates:
                    singles.append(result)
                elif epoch.number is None and not following and self._headerless is Headerless.FIT:
                    singles.append(result)
                    self._headerless = Headerless.EVALUATION
                elif epoch.number is None or not following:  # within a fit, it is a callback's or validation's
                    evaluation = Evaluation(result.line, result.figures, "keras", _bar(fit, result), _count(result))
                    self._printout.evaluations.append(evaluation)
        if singles:
            self._headerless = Headerless.EVALUATION
        if _interrupted_in_validation(own):
            own.pop()
        if own:
            self._emit(fit, own)
        for result in singles:
            single = PrintedFit(result.line, "keras", planned=1)
            if not own and result is singles[0]:
                single.samples = fit.samples
                single.validation_samples = fit.validation_samples
                single.bar = fit.bar
            self._emit(single, [(1, result)])
        self._start()

    def _training_total(self) -> int | None:
        """Evaluations have other step counts than the fit, which is how their lines are told apart."""
        results = [result for epoch in self._epochs[1:] for result in epoch.results]
        for result in results:
            if result.validates:
                return result.total
        if self._first_progress and self._first_progress.total:
            return self._first_progress.total
        counts = Counter(result.total for result in results)
        if len(self._epochs) > 2:  # if a callback evaluates after each epoch, the larger set is the training data
            return max(counts, key=lambda total: (counts[total], total or 0), default=None)
        return max(counts, key=lambda total: counts[total], default=None)

    def _emit(self, fit: PrintedFit, own: list[_Numbered]) -> None:
        last = own[-1][1]
        fit.rows = [Row(number, result.figures) for number, result in own]
        fit.last_line = last.line
        fit.cut = self._epochs[-1].has_gap
        if all(result.done == result.total == last.total for _, result in own):
            fit.count = last.total
        first = self._first_progress
        drawn_from_one = first is not None and first.done == 1 and first.total == fit.count
        if last.bar is Bar.SAMPLES:
            fit.samples = fit.samples or fit.count
        elif fit.samples is None and (last.counts_steps or drawn_from_one or fit.bar is Bar.DATASET):
            fit.steps = fit.count
        fit.bar = _bar(fit, last)
        self._printout.fits.append(fit)


def _epoch_numbers(epoch: _Epoch, following: _Epoch | None, total: int | None) -> dict[int, int]:
    """The epoch's number for each result between two headers that is the fit's own, by the result's id."""
    numbers = {}
    matching = [result for result in epoch.results if result.total in (total, None) or result.validates]
    visible = [result for result in matching if not result.after_gap]
    if visible and epoch.number is not None:
        first = next((result for result in visible if result.validates), visible[0])
        numbers[id(first)] = epoch.number
    # Only a gap hides a header. The line before the next header is then of the epoch before that one.
    if matching and following and following.number and following.number - 1 > (epoch.number or 0):
        numbers.setdefault(id(matching[-1]), following.number - 1)
    return numbers


def _is_like(result: _Result, own: list[_Numbered]) -> bool:
    if not own:
        return False
    first = own[0][1]
    return result.total == first.total and result.figures.keys() == first.figures.keys()


def _interrupted_in_validation(own: list[_Numbered]) -> bool:
    if len(own) < 2:
        return False
    last = own[-1][1]
    return last.provisional and not last.validates and all(result.validates for _, result in own[:-1])


def _counts_over_one(result: _Result) -> bool:
    return result.total == 1 and (result.done or 0) > 1


def _count(result: _Result) -> int | None:
    return result.done if _counts_over_one(result) else result.total


def _bar(fit: PrintedFit, result: _Result) -> Bar | None:
    if _counts_over_one(result):
        return Bar.OVER_ONE
    if result.bar in (None, Bar.KERAS_3):
        return result.bar
    if fit.bar is Bar.DATASET:
        return Bar.DATASET
    return Bar.SAMPLES if fit.samples else result.bar
