"""Put a recording together from what the other process reports."""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from repro.errors import ReproError, option
from repro.sources.recording.blueprint import Blueprint
from repro.sources.recording.doubts import doubts_about
from repro.sources.recording.format import RecordedFit, Recording
from repro.sources.recording.process import Event
from repro.sources.recording.source import Source

MOST_SKIPPED = 20


@dataclass
class Call:
    """One call of `fit`. It has a problem, or a fit, or neither if it did not seem to be needed."""

    index: int
    number: int | None
    place: str
    parents: list[int] = field(default_factory=list)  # the calls whose weights it goes on from
    fit: RecordedFit | None = None
    problem: str | None = None


class Events:
    def __init__(self, source: Source, wanted: range, progress: Callable[[str], None]) -> None:
        self._source = source
        self._wanted = wanted
        self._progress = progress
        self._started: Event = {}
        self._calls: list[Call] = []
        self._blueprints: dict[int, Event] = {}  # the parts of each, by its call
        self._recorded: list[int] = []  # the calls that are in the recording
        self._reloaded: set[int] = set()
        self._lost: dict[int, str] = {}  # why the call of each number was never made
        self._skipped: list[str] = []
        self._place = "its start"
        self._early_end: str | None = None

    def note(self, event: Event) -> None:
        match event["event"]:
            case "started":
                self._started = event
                self._progress(f"Running {self._source.path.name} in Keras {event['keras']}")
            case "running":
                self._place = event["place"]
            case "recording":
                self._progress(f"Recording the fit in {event['place']}")
            case "call":
                self._calls.append(msgspec.convert(event, Call, str_keys=True))
            case "blueprint":  # a later one replaces the earlier
                self._blueprints.setdefault(event["index"], {})[event["part"]] = event["value"]
            case "reloads":
                self._reloaded.add(event["index"])
            case "lost":
                self._lost |= dict.fromkeys(event["numbers"], event["cause"])
            case "skipped":
                self._skipped.append(event["cause"])
            case "timed_out":
                self._early_end = f"the time limit ran out in {self._place}. Raise {option('time_limit')}"
            case "crashed" if not self._started:  # even NumPy may be missing
                raise _no_keras(event["error"] or f"Python ended with status {event['status']}")
            case "crashed":
                last_words = f" ({event['error']})" if event["error"] else ""
                self._early_end = f"Python ended with status {event['status']} in {self._place}{last_words}"

    def lacks_earlier_fits(self) -> bool:
        """Whether a wanted fit continues one that was passed over."""
        chains = [self._chain(call) for call in self._calls if call.number and call.number in self._wanted]
        return any(call.fit is None and call.problem is None for chain in chains for call in chain)

    def recording(self, needs_first: bool) -> Recording:
        numbered = {call.number: call for call in self._calls if call.number is not None}
        last = len(self._source.printed) or max([self._wanted.start, *numbered, *self._lost])
        numbers = range(self._wanted.start, min(self._wanted.stop, last + 1))
        problems = {number: problem for number in numbers if (problem := self._problem(number, numbered.get(number)))}
        if numbers.start in problems and (needs_first or len(problems) == len(numbers)):
            raise ReproError(f"Cannot record fit {numbers.start} of {self._source.path}: {problems[numbers.start]}.")

        chains = [self._chain(numbered[number]) for number in numbers if number not in problems]
        indices = self._recorded = sorted({call.index for chain in chains for call in chain})
        fits = [self._linked(self._calls[index], indices) for index in indices]
        skipped = [f"Fit {number} is not recorded: {problem}." for number, problem in problems.items()]
        if self._early_end and not problems:
            skipped.append(f"The source did not run to its end: {self._early_end}.")
        return Recording(
            source=self._source.path.name,
            keras=self._started["keras"],
            behaves_as=self._started["behaves_as"],
            printed_by=self._source.printed_by,
            fits=fits,
            doubts=doubts_about(self._source, fits),
            skipped=skipped + list(dict.fromkeys(self._skipped))[:MOST_SKIPPED],
        )

    def blueprints(self) -> list[Blueprint]:
        """One for each fit of the recording."""
        return [msgspec.convert(self._blueprints[index], Blueprint, str_keys=True) for index in self._recorded]

    def _chain(self, call: Call) -> list[Call]:
        """The call and all that it goes on from, the latest first."""
        indices = {call.index}
        for earlier in reversed(self._calls[: call.index + 1]):
            if earlier.index in indices:
                indices.update(earlier.parents)
        return [self._calls[index] for index in sorted(indices, reverse=True)]

    def _linked(self, call: Call, indices: list[int]) -> RecordedFit:
        assert call.fit
        continues = indices.index(call.parents[-1]) if call.parents else None
        return msgspec.structs.replace(call.fit, continues=continues, reloads_checkpoint=call.index in self._reloaded)

    def _problem(self, number: int, call: Call | None) -> str | None:
        if call is None:
            return self._lost.get(number) or self._early_end or self._why_never_called(number)
        for link in self._chain(call):
            if link.fit is None:
                problem = link.problem or "it was not reached again"
                if link is call:
                    return f"in {call.place}, {problem}"
                return f"it continues the fit in {link.place}, where {problem}"
        return None

    def _why_never_called(self, number: int) -> str:
        hint = f". Before that, {self._skipped[0]}" if self._skipped else ""
        if self._source.printed:
            cell = self._source.printed[number - 1].cell + 1
            return f"no call of Keras's `fit` in cell {cell} can have printed its log{hint}"
        if self._calls:
            return f"the source calls `fit` only {len(self._calls)} time(s){hint}"
        return f"the source never calls Keras's `fit`{hint}"


def _no_keras(error: str) -> ReproError:
    return ReproError(
        f"Cannot start Keras ({error}). Install repro with its extra, as in `pip install '.[keras]'`, "
        f"or name a Python that has it with {option('python')}."
    )
