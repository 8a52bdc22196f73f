"""What happens in place of `fit`: the call is paired with its log, recorded if it is wanted, and trains nothing."""

import os
import re
import traceback
from typing import Any, Dict, List, Optional

from . import data
from .capture import Capture
from .feeding import Feedings
from .hand_loops import HandLoops
from .job import Job, Log
from .layers import all_layers
from .library import Library, arguments_of, flattened, wrap
from .mirror import Mirror
from .network import Networks
from .report import Document, Refusal, Report, described
from .runner import Runner
from .steering import Steerings
from .untrained import Untrained

_OLD_ARGUMENTS = {"generator": "x", "nb_epoch": "epochs"}


class Fits:
    def __init__(self, library: Library, job: Job, runner: Runner, mirror: Mirror, report: Report) -> None:
        self._library = library
        self._job = job
        self._runner = runner
        self._report = report
        self._capture = Capture(library)
        self._untrained = Untrained(library, runner, mirror, report, self._capture.origins)
        self._hand_loops = HandLoops(library, runner, lambda: self._untrained.is_allowed)
        self._steerings = Steerings(library, job)
        if job.blueprints:
            self._networks = Networks(library, job, runner, self._capture.origins)
            self._feedings = Feedings(library, job, runner, report)
        self._unpaired = list(job.logs)
        self._optimizers: List[Any] = []  # of each call so far
        self._calls = 0  # so far, with those that a failure has prevented
        self._has_all = False
        self._waits_for_reload = False
        for name in ("fit", "fit_generator"):
            wrap(library.keras.Model, name, self._fit)

    def before_cell(self) -> None:
        if self._is_past_last_cell() and not self._waits_for_reload:
            self._finish()

    def note_failure(self, cause: str, is_one_fit: bool) -> None:
        """A statement failed before the fit that it holds. If it may hold several, later calls cannot be counted."""
        self._calls += 1
        if self._job.logs:
            in_cell = self._logs_of_cell()
            lost = in_cell[:1] if is_one_fit else in_cell
            self._unpaired = [log for log in self._unpaired if log not in lost]
            numbers = [log.number for log in lost]
        else:
            numbers = [self._calls] if is_one_fit else [self._calls, max(self._calls, self._job.first)]
            self._has_all = self._has_all or not is_one_fit
        self._report.send("lost", numbers=numbers, cause=cause)
        self._finish_after(numbers, waits_for_reload=False)

    def _fit(self, real: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if self._untrained.is_allowed:  # this is the recording's own call
            return real(model, *args, **kwargs)
        if self._is_past_last_cell() or (self._has_all and not self._job.logs):
            self._finish()
        given = arguments_of(real, (model, *args), kwargs)
        call = {_OLD_ARGUMENTS.get(name, name): value for name, value in given.items()}
        index = len(self._optimizers)
        self._calls += 1
        log = None if index in self._job.calls_without_log else self._log_for(call)
        number = log.number if log else None
        if not self._job.logs:
            number = self._calls
        self._optimizers.append(self._untrained.optimizer_of(model))
        event: Document = {"index": index, "number": number, "place": self._runner.place}
        if call.get("verbose", 1):
            event["audible"] = [index, self._runner.cell, int(call.get("epochs", 1))]

        with self._untrained.allowed():
            try:
                event["fit"] = self._record(model, call, log, event)
            except Exception as error:
                traceback.print_exc()
                event["problem"] = described(error)
            self._untrained.note_fit(model, index)
            wrote_checkpoint = self._untrained.write_checkpoints(model, flattened(call.get("callbacks")), log)
        self._report.send("call", **event)
        self._runner.note_fit()
        may_reload = any(re.search(r"\bload_(weights|model)\b", cell) for cell in self._job.cells[self._runner.cell :])
        self._finish_after([number] if number else [], waits_for_reload=wrote_checkpoint and may_reload)
        return self._untrained.history(model, call, log, event.get("fit"))

    def _log_for(self, call: Dict[str, Any]) -> Optional[Log]:
        """The next log of this cell, if this call can have printed it."""
        prints = bool(call.get("verbose", 1))
        for log in self._logs_of_cell():
            if log.is_from_keras == prints and (prints or call.get("callbacks")):
                self._unpaired.remove(log)
                return log
        return None

    def _logs_of_cell(self) -> List[Log]:
        return [log for log in self._unpaired if log.cell in (None, self._runner.cell)]

    def _record(self, model: Any, call: Dict[str, Any], log: Optional[Log], event: Document) -> Optional[Document]:
        """The fit, unless it is not needed. Adds to the event the calls whose weights it goes on from."""
        self._runner.check_inputs_of_fit([*all_layers(model), getattr(model, "optimizer", None)])
        number = event["number"]
        is_wanted = number is not None and number >= self._job.first and number not in self._job.passed_over
        if self._has_all or not (is_wanted or self._job.records_earlier_fits):
            if not model.built:
                self._capture.build(model, data.read_splits(self._library, model, call)[0])
            event["parents"] = self._untrained.fits_of(model)
            return None
        self._report.send("recording", place=self._runner.place)
        train, validation = data.read_splits(self._library, model, call)
        self._capture.build(model, train)
        parents = event["parents"] = self._untrained.fits_of(model)
        cause = self._hand_loops.cause_for(model.weights)
        if cause:
            raise Refusal(f"it depends on {cause}")
        if self._untrained.is_changed_by_hand(model):
            raise Refusal("the source changes trained weights by hand before it")
        fit = self._capture.record(model, call, train, validation, self._untrained.variables)
        fit.update(
            place=self._runner.place,
            printed=number if self._job.logs else None,
            call=self._calls,
            starts_from_checkpoint=self._untrained.holds_checkpoint(model),
            keeps_optimizer=bool(parents) and self._optimizers[parents[-1]] is self._optimizers[-1],
            data_is_drawn=self._runner.has_drawn,
        )
        is_reused = any(optimizer is model.optimizer for optimizer in self._optimizers[:-1])
        steering = self._steerings.describe(model, call, log, fit, is_reused)
        if self._job.blueprints:
            index = event["index"]
            network = self._networks.describe(model, self._capture.arguments_of_compile(model), train)
            self._report.send("blueprint", index=index, part="network", value=network)
            self._report.send("blueprint", index=index, part="steering", value=steering)
            self._feedings.note_fit(index, model, call, train, validation)
        return fit

    def _finish_after(self, numbers: List[int], waits_for_reload: bool) -> None:
        """Stop after the last wanted fit or its cell, or else at the next fit if the source may load a checkpoint."""
        if not self._has_all:
            self._waits_for_reload = waits_for_reload
        if any(number >= self._job.last for number in numbers):
            self._has_all = True
        if self._has_all and not self._job.logs and not waits_for_reload:
            self._finish()

    def _is_past_last_cell(self) -> bool:
        return self._job.last_cell is not None and self._runner.cell > self._job.last_cell

    def _finish(self) -> None:
        self._report.send("finished")
        os._exit(0)  # an exception could be caught by the source
