"""Put a recording together from what the other process reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from repro.errors import ReproError, option
from repro.sources.recording.blueprint import Blueprint
from repro.sources.recording.doubts import doubts_about
from repro.sources.recording.format import RecordedFit, Recording
from repro.sources.recording.pairing import Audible, Pairing, pair_up
from repro.sources.recording.process import Event
from repro.sources.recording.source import Source

MOST_SKIPPED = 20


class NoKerasError(ReproError):
    """The other process lacks Keras, whatever the source is."""


@dataclass
class Call:
    """One call of `fit`. It has a problem, or a fit, or neither if it did not seem to be needed."""

    index: int
    number: int | None
    place: str
    parents: list[int] = field(default_factory=list)  # the calls whose weights it goes on from
    fit: RecordedFit | None = None
    problem: str | None = None
    audible: Audible | None = None


class Events:
    def __init__(self, source: Source, wanted: Sequence[int], progress: Callable[[str], None], for_port: bool) -> None:
        """`wanted` is in rising order. A fit that no port can stand for is left out if it is `for_port`."""
        self._for_port = for_port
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

    def has_only_unnumbered_calls(self) -> bool:
        return bool(self._calls) and not any(call.number for call in self._calls)

    def pairing(self) -> Pairing:
        """Of the cells whose calls are all known."""
        calls = [call.audible for call in self._calls if call.audible]
        printed = self._source.printed
        cells = {fit.cell for number, fit in enumerate(printed, 1) if number in self._wanted}
        cells -= {printed[number - 1].cell for number in self._lost if printed}
        if self._early_end and calls:
            cells.discard(calls[-1].cell)
        return pair_up(self._source, calls, cells)

    def left_out(self) -> list[str]:
        sentences = [
            f"The source's fit {number} is left out: {why}." for number, why in self._problems().items() if why
        ]
        if self._early_end and not self._source.printed and len(self._wanted) > 1:
            sentences.append(f"Any later fit is left out: {self._early_end}.")
        return sentences

    def recording(self, needs_first: bool) -> Recording:
        problems = self._problems()
        first = self._wanted[0]
        if needs_first and problems[first]:
            raise ReproError(f"Cannot record fit {first} of {self._source.path}: {problems[first]}.")
        if all(problems.values()):
            # That a loop was written by hand says least about what went wrong.
            first = next((number for number in problems if not self._is_loop(number)), first)
            raise ReproError(f"Cannot record fit {first} of {self._source.path}: {problems[first]}.")

        recorded = {number for number, problem in problems.items() if not problem}
        chains = [self._chain(call) for call in self._calls if call.number in recorded]
        fits = self._linked(sorted({call.index for chain in chains for call in chain}))
        skipped = [f"The source did not run to its end: {self._early_end}."] if self._early_end else []
        return Recording(
            source=self._source.path.name,
            keras=self._started["keras"],
            behaves_as=self._started["behaves_as"],
            printed_by=self._source.printed_by,
            fits=fits,
            doubts=doubts_about(self._source, fits) + self.pairing().doubts + self._calls_without_logs(),
            left_out=self.left_out(),
            skipped=skipped + list(dict.fromkeys(self._skipped))[:MOST_SKIPPED],
        )

    def _calls_without_logs(self) -> list[str]:
        """Keras prints no heading for a fit of one epoch, so its line may not have been read as a log."""
        unpaired = [call for call in self._calls if call.audible and call.number is None]
        places = [call.place for call in unpaired if call.index not in self._recorded]
        return [f"No log was found for the fit in {place}, so it is passed over." for place in dict.fromkeys(places)]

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

    def _linked(self, indices: list[int]) -> list[RecordedFit]:
        """Training changes the weights in place, so a fit that is continued twice is listed again, without its log."""
        fits: list[RecordedFit] = []
        open_ends: dict[int, int] = {}  # the place of each call that nothing continues yet
        self._recorded = []

        def add(call: Call, is_repeat: bool) -> None:
            assert call.fit
            continues = None
            if call.parents:
                if call.parents[-1] not in open_ends:
                    add(self._calls[call.parents[-1]], is_repeat=True)
                continues = open_ends.pop(call.parents[-1])
            open_ends[call.index] = len(fits)
            printed = None if is_repeat else call.fit.printed
            reloads = call.index in self._reloaded
            fits.append(replace(call.fit, printed=printed, continues=continues, reloads_checkpoint=reloads))
            self._recorded.append(call.index)

        for index in indices:
            add(self._calls[index], is_repeat=False)
        return fits

    def _problems(self) -> dict[int, str | None]:
        """Of each wanted fit that the source is known to have."""
        numbered = {call.number: call for call in self._calls if call.number is not None}
        last = len(self._source.printed) or max([self._wanted[0], *numbered, *self._lost])
        numbers = takewhile(lambda number: number <= last, self._wanted)
        return {number: self._problem(number, numbered.get(number)) for number in numbers}

    def _is_loop(self, number: int) -> bool:
        return bool(self._source.printed) and self._source.printed[number - 1].style == "loop"

    def _problem(self, number: int, call: Call | None) -> str | None:
        if call is None:
            return self._lost.get(number) or self._early_end or self._why_never_called(number)
        for link in self._chain(call):
            problem = self._own_problem(link)
            if problem and link is call:
                return f"in {call.place}, {problem}"
            if problem:
                return f"it continues the fit in {link.place}, where {problem}"
        return None

    def _own_problem(self, call: Call) -> str | None:
        if call.fit is None:
            return call.problem or "it was not reached again"
        if not self._for_port:
            return None
        if call.fit.epochs <= call.fit.initial_epoch:
            return "it trains for no epoch"
        if call.parents and len(self._chain(self._calls[call.parents[-1]])) < len(self._chain(call)) - 1:
            return "its model joins parts that separate fits have trained, and a port's fit continues only one"
        return None

    def _why_never_called(self, number: int) -> str:
        hint = f". Before that, {self._skipped[0]}" if self._skipped else ""
        if self._source.printed:
            printed = self._source.printed[number - 1]
            place = "the source" if self._source.log else f"cell {printed.cell + 1}"
            if self._is_loop(number):
                return f"its log is of a training loop in {place}, and not of `fit`. Start its port with `repro import`"
            return f"no call of Keras's `fit` in {place} can have printed its log{hint}"
        if self._calls:
            return f"the source calls `fit` only {len(self._calls)} time(s){hint}"
        return f"the source never calls Keras's `fit`{hint}"


def _no_keras(error: str) -> NoKerasError:
    return NoKerasError(
        f"Cannot start Keras ({error}). Install repro with its extra, as in `pip install '.[keras]'`, "
        f"or name a Python that has it with {option('python')}."
    )
