"""Which call in a notebook's code printed each fit, evaluation and summary."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from repro.sources.printed.calls import Call, Doubt, EvaluateCall, FitCall, SummaryCall
from repro.sources.printed.document import Cell
from repro.sources.printed.printout import Evaluation, PrintedFit, Printout, Summary, listed
from repro.sources.printed.scores import Shown
from repro.sources.printed.values import Event, whole_number

_Call = TypeVar("_Call", bound=Call)
_Printed = TypeVar("_Printed", PrintedFit, Evaluation, Summary)


class Matches:
    """The calls, by the id of what they printed. Whatever is not sure has no entry."""

    def __init__(self, printout: Printout, cells: list[Cell], events: list[list[Event]], shown: list[Shown]) -> None:
        self.fits: dict[int, FitCall] = {}
        self.evaluations: dict[int, EvaluateCall] = {}
        self.summaries: dict[int, SummaryCall] = {}
        self.may_continue: dict[int, bool] = {}  # for a fit that any of several calls may have printed
        self.has_calls = any(_with_data(cell, FitCall) or _with_data(cell, EvaluateCall) for cell in events)

        for cell, fits in _by_cell([fit for fit in printout.fits if fit.style == "keras"]).items():
            self._match_fits(fits, _with_data(events[cell], FitCall), cells[cell].failed)
        bars = [evaluation for evaluation in printout.evaluations if evaluation.source == "keras"]
        for cell, evaluations in _by_cell(bars).items():
            self.evaluations |= _paired(evaluations, _with_data(events[cell], EvaluateCall), cells[cell].failed)
        barred = set(self.evaluations.values())
        self.echoes: set[int] = set()  # results whose call drew a bar as well
        returned = {(item.evaluation.line, listed(item.evaluation.figures)): item.call for item in shown}
        for evaluation in printout.evaluations:
            call = returned.get((evaluation.line, listed(evaluation.figures)))
            if isinstance(call, EvaluateCall):
                self.evaluations[id(evaluation)] = call
                if call in barred:
                    self.echoes.add(id(evaluation))
        for cell, summaries in _by_cell(printout.summaries).items():
            calls = [event for event in events[cell] if isinstance(event, SummaryCall)]
            self.summaries |= _paired(summaries, calls, cells[cell].failed)

    def _match_fits(self, fits: list[PrintedFit], calls: list[FitCall], failed: bool) -> None:
        paired = _paired(fits, calls, failed)
        audible = [call for call in calls if not call.silent]
        any_continues = any(call.started_from for call in audible)
        for fit in fits:
            call = paired.get(id(fit))
            if call and whole_number(call.arguments.get("epochs")) in (fit.planned, None):
                self.fits[id(fit)] = call
            elif call:  # the code was edited after it ran
                self.may_continue[id(fit)] = call.started_from is not None
            elif fit is fits[0] and audible and audible[0].surely_prints:
                self.may_continue[id(fit)] = audible[0].started_from is not None
            elif audible:
                self.may_continue[id(fit)] = any_continues


def _by_cell(printed: list[_Printed]) -> dict[int, list[_Printed]]:
    cells = defaultdict(list)
    for item in printed:
        cells[item.cell].append(item)
    return cells


def _with_data(events: list[Event], kind: type[_Call]) -> list[_Call]:
    """A call without arguments cannot have run. It is what remains of code that was cut from a notebook."""
    return [event for event in events if isinstance(event, kind) and event.arguments]


def _paired(printed: Sequence[object], calls: list[_Call], failed: bool) -> dict[int, _Call]:
    audible = [call for call in calls if not call.silent]
    if not audible:
        return {}
    all_print = all(call.surely_prints for call in audible)
    if len(printed) == len(audible) and not any(Doubt.LOOP in call.doubts for call in audible):
        return dict(zip(map(id, printed), audible, strict=True))
    if len(printed) < len(audible) and failed and all_print:
        return dict(zip(map(id, printed), audible, strict=False))
    if len(audible) == 2 and audible[0].site == audible[1].site and audible[0].doubts == (Doubt.LOOP,):
        first, later = audible  # the two passes that stand for a loop of unknown length
        return {id(item): first if item is printed[0] else later for item in printed}
    return {}
