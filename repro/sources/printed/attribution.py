"""Decide what belongs to each fit: its settings, its start, its evaluation and its summary."""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field

from repro.sources.printed.arguments import active_callbacks, arguments_of, takes_arrays
from repro.sources.printed.calls import FitCall, SummaryCall
from repro.sources.printed.evaluations import judged_by_code, judged_by_output
from repro.sources.printed.matching import Matches
from repro.sources.printed.names import fit_names
from repro.sources.printed.printout import (
    Arguments,
    Bar,
    Continuation,
    Evaluation,
    PrintedFit,
    Printout,
    Reason,
    Split,
    Summary,
    Test,
    Unchecked,
    listed,
)
from repro.sources.printed.release import Release
from repro.sources.printed.values import ANY_ITEM, Event, is_off, whole_number

_NOT_KNOWN = Arguments(Arguments().settings | {"validation_split": None, "shuffle": None})


@dataclass
class _Reading:
    """What follows from one order of the cells. Fits are numbered from 1."""

    arguments: list[Arguments] = field(default_factory=list)
    continuations: list[Continuation | None] = field(default_factory=list)
    evaluations: list[tuple[int | None, Test | Reason]] = field(default_factory=list)
    summaries: list[Summary | None] = field(default_factory=list)


def attribute(printout: Printout, release: Release, orders: list[Matches], uses_tf_keras: bool) -> None:
    """Fill in the fits. Where the cells may have run in several orders, only what holds for all of them is taken."""
    for number, fit in enumerate(printout.fits, 1):
        _name_metrics(printout, number)
        _count_epoch(fit, orders[0].fits.get(id(fit)), release, uses_tf_keras)
        fit.stopped_early = _stopped_early(fit, orders[0].fits.get(id(fit)))
    readings = [_Attributor(printout, release, matches).read() for matches in orders]
    first, last = readings[0], readings[-1]
    for index, fit in enumerate(printout.fits):
        fit.arguments = _agreed(first.arguments[index], last.arguments[index])
        fit.continues = first.continuations[index] or last.continuations[index]
        if first.summaries[index] is last.summaries[index]:
            fit.summary = first.summaries[index]
    for number, fit in enumerate(printout.fits, 1):
        start = fit.rows[0].position or 1
        if fit.style == "keras" and start > 1 and not fit.continues and id(fit) not in orders[0].fits:
            printout.warn(f"Fit {number} starts at epoch {start}. It is read as a fit whose first lines were cut off.")
    echoes = orders[0].echoes
    _choose_tests(printout, first, last, echoes)
    printout.evaluations = [evaluation for evaluation in printout.evaluations if id(evaluation) not in echoes]
    taken = {id(fit.summary) for fit in printout.fits}
    for summary in printout.summaries:
        if id(summary) not in taken:
            printout.unchecked.append(Unchecked(f"summary of {summary.totals['total']} params", Reason.OTHER_MODEL))


def _name_metrics(printout: Printout, number: int) -> None:
    fit = printout.fits[number - 1]
    fit.metrics, left_out = fit_names(fit)
    for name, reason in left_out.items():
        printout.unchecked.append(Unchecked(f"{name} of each {fit.counter}", reason, number))
    for row in fit.rows:
        if row.position is None:
            printout.unchecked.append(Unchecked(listed(row.figures), Reason.UNKNOWN_EPOCH, number))


def _count_epoch(fit: PrintedFit, call: FitCall | None, release: Release, uses_tf_keras: bool) -> None:
    """Up to TensorFlow 2.1, `354/354` counts samples if `fit` was given arrays, and does not always say so."""
    if fit.steps is not None or fit.count is None or fit.count == fit.samples:
        return
    arguments = call.arguments if call else {}
    if whole_number(arguments.get("steps_per_epoch")) == fit.count:
        fit.steps = fit.count
    elif fit.samples is not None or "samples_per_epoch" in arguments:
        return
    elif release.counts_steps or (uses_tf_keras and "accuracy" in fit.rows[0].figures):
        fit.steps = fit.count  # tf.keras has said "Train on N samples" for as long as it has spelled out `accuracy`
    elif call and "val_loss" in fit.rows[0].figures and fit.rows[0].position == 1 and release.name != "2.1":
        fit.steps = fit.count  # with validation, every release says "Train on N samples" if it counts those
    elif call and release.stand_alone and not uses_tf_keras and _goes_through_arrays(call):
        fit.samples = fit.count
        if fit.bar:
            fit.bar = Bar.SAMPLES


def _goes_through_arrays(call: FitCall) -> bool:
    return takes_arrays(call) and is_off(call.arguments.get("steps_per_epoch"))


def _stopped_early(fit: PrintedFit, call: FitCall | None) -> bool:
    """Keras prints an epoch's header at once, so a fit whose last epoch is whole was not cut off while it ran."""
    last = fit.rows[-1].position
    if last is None or last != fit.last_started or last == fit.planned:
        return False
    if fit.stopped_early:  # the callback said so
        return True
    return bool(call and active_callbacks(call)) and not fit.interrupted and not fit.cut


def _agreed(first: Arguments, second: Arguments) -> Arguments:
    if first == second:
        return first
    settings = first.settings | second.settings
    settings |= {name: None for name, _ in first.settings.items() ^ second.settings.items()}
    remarks = (*first.remarks, *second.remarks, "The cells ran out of order, which leaves some settings open.")
    return Arguments(settings, tuple(dict.fromkeys(remarks)))


def _choose_tests(printout: Printout, first: _Reading, last: _Reading, echoes: set[int]) -> None:
    """A fit has one set of `test_` references."""

    def leave_out(evaluation: Evaluation, reason: Reason, number: int | None) -> None:
        if id(evaluation) not in echoes:
            printout.unchecked.append(Unchecked(listed(evaluation.figures), reason, number))

    candidates: dict[int, list[tuple[Evaluation, Test]]] = defaultdict(list)
    for evaluation, one, other in zip(printout.evaluations, first.evaluations, last.evaluations, strict=True):
        number, result = one
        if isinstance(result, Test) and one != other:
            result = Reason.UNKNOWN_WEIGHTS
        if isinstance(result, Reason):
            leave_out(evaluation, result, number)
        elif number is not None:
            candidates[number].append((evaluation, result))
    for number, found in candidates.items():
        best = [pair for pair in found if pair[1].split is Split.TEST] or found
        best = [pair for pair in best if not pair[1].checkpoint] or best
        best = [pair for pair in best if pair[0].source == "keras"] or best  # a bar is never rescaled by hand
        chosen = best[0][1] if all(test == best[0][1] for _, test in best) else None
        printout.fits[number - 1].test = chosen
        printout.fits[number - 1].test_cell = best[0][0].cell
        for evaluation, test in found:
            if test is not chosen:
                leave_out(evaluation, Reason.REPEATED if chosen else Reason.SEVERAL, number)


class _Attributor:
    def __init__(self, printout: Printout, release: Release, matches: Matches) -> None:
        self._printout = printout
        self._release = release
        self._matches = matches
        self._fit_lines = [fit.line for fit in printout.fits]
        self._summary_lines = [summary.line for summary in printout.summaries]
        # The later passes of a loop share one call, so that call does not name one fit.
        self._numbers: dict[Event | None, list[int]] = defaultdict(list)
        for number, fit in enumerate(printout.fits, 1):
            if id(fit) in matches.fits:
                self._numbers[matches.fits[id(fit)]].append(number)
        self._summaries: dict[tuple[int, int], Summary] = {}
        for summary in printout.summaries:
            if call := matches.summaries.get(id(summary)):
                self._summaries.setdefault(_model_state(call), summary)

    def read(self) -> _Reading:
        reading = _Reading()
        for number, fit in enumerate(self._printout.fits, 1):
            call = self._matches.fits.get(id(fit))
            if call:
                reading.arguments.append(arguments_of(call, fit, self._release.family, self._release.old_rate_name))
                reading.continuations.append(self._continuation_by_code(number, call))
                reading.summaries.append(self._summaries.get(_model_state(call)))
            else:
                has_code = self._matches.has_calls and fit.style == "keras"
                reading.arguments.append(_NOT_KNOWN if has_code else Arguments())
                reading.continuations.append(self._continuation_by_output(number))
                reading.summaries.append(None if self._matches.has_calls else self._summary_by_output(number))
        reading.evaluations = [self._evaluation(evaluation) for evaluation in self._printout.evaluations]
        return reading

    def _number_of(self, event: Event | None) -> int | None:
        numbers = self._numbers.get(event, [])
        return numbers[0] if len(numbers) == 1 else None

    def _summaries_between(self, start: float, end: float) -> range:
        return range(bisect_left(self._summary_lines, start), bisect_left(self._summary_lines, end))

    def _continuation_by_code(self, number: int, call: FitCall) -> Continuation | None:
        earlier = call.started_from
        if earlier is None and is_off(call.arguments.get("initial_epoch")):
            return None
        initial_epoch = 0
        if "initial_epoch" in call.arguments:
            initial_epoch = (self._printout.fits[number - 1].rows[0].position or 1) - 1
        if not isinstance(earlier, FitCall):
            return Continuation(initial_epoch=initial_epoch)
        source = self._number_of(earlier)
        if source is not None and self._numbers[call][0] != number:  # a later pass of a loop
            source = number - 1
        ran = source is not None or (earlier.silent and not earlier.doubts)
        if call.model is not earlier.model and call.model.operation == ANY_ITEM:  # another model of a list, perhaps
            ran = False
        return Continuation(source, call.compiled_by is not earlier.compiled_by, initial_epoch, sure=ran)

    def _continuation_by_output(self, number: int) -> Continuation | None:
        fit = self._printout.fits[number - 1]
        if id(fit) in self._matches.may_continue:
            return Continuation(sure=False) if self._matches.may_continue[id(fit)] else None
        if number == 1:
            return None
        earlier = self._printout.fits[number - 2]
        start, end = fit.rows[0].position, earlier.rows[-1].position
        if fit.style != earlier.style or start is None or end is None:
            return None
        if fit.style == "keras" and start > 1 and start - 1 <= end:
            return Continuation(number - 1, initial_epoch=start - 1)
        if not self._summaries_between(earlier.last_line, fit.line) and _starts_where_it_ended(earlier, fit):
            return Continuation(number - 1, sure=False)
        return None

    def _summary_by_output(self, number: int) -> Summary | None:
        """The one between this fit and the one before, or else the one after the file's only fit."""
        fits = self._printout.fits
        start = fits[number - 2].line if number > 1 else 0
        indices = self._summaries_between(start, fits[number - 1].line)
        if not indices and len(fits) == 1:
            indices = self._summaries_between(fits[0].line, math.inf)
        found = [self._printout.summaries[index] for index in indices]
        if number > 1:  # one that counts an optimiser's variables is of a model that has been trained already
            found = [summary for summary in found if "optimizer" not in summary.totals]
        if found and all(summary.totals == found[0].totals for summary in found):
            return found[-1]
        return None

    def _evaluation(self, evaluation: Evaluation) -> tuple[int | None, Test | Reason]:
        before = bisect_left(self._fit_lines, evaluation.line)
        fit = self._printout.fits[before - 1] if before else None
        call = self._matches.evaluations.get(id(evaluation))
        if call and self._matches.has_calls:
            number = self._number_of(call.after)
            if (
                number is None
                or not isinstance(call.after, FitCall)
                or not (call.checkpoint or call.after.model is call.model)
            ):
                return None, Reason.OTHER_WEIGHTS
            fit = self._printout.fits[number - 1]
            return number, judged_by_code(evaluation, call, fit, call.after, self._release.name)
        if fit is None or evaluation.line < fit.last_line:
            return None, Reason.NO_FIT
        if self._matches.has_calls or evaluation.source == "returned":
            return before, Reason.COMPUTED if evaluation.source == "print" else Reason.UNKNOWN_CALL
        between = self._summaries_between(fit.last_line, evaluation.line)
        if between and (len(between) > 1 or len(self._printout.summaries) > 1):
            return before, Reason.UNKNOWN_WEIGHTS
        return before, judged_by_output(evaluation, fit)


def _model_state(call: FitCall | SummaryCall) -> tuple[int, int]:
    return id(call.model), call.structure


def _starts_where_it_ended(earlier: PrintedFit, fit: PrintedFit) -> bool:
    """A new model starts with a high loss again. One that is trained further does not."""
    if (earlier.count, earlier.metrics) != (fit.count, fit.metrics):
        return False
    name = next((name for name, ours in fit.metrics.items() if ours == "loss"), "")
    texts = [row.figures.get(name, "nan") for row in (earlier.rows[0], earlier.rows[-1], fit.rows[0])]
    first, last, start = (float(text.removesuffix("%")) for text in texts)
    return last < first and start <= last + (first - last) / 10
