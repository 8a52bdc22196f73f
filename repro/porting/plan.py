"""What each fit of a port does where the source's code, its log and its checkpoints leave a choice."""

from dataclasses import dataclass, replace

from repro.sources.printed.printout import PrintedFit, Split
from repro.sources.recording.blueprint import Blueprint
from repro.sources.recording.format import RecordedFit, Recording
from repro.sources.recording.source import Source


@dataclass(frozen=True)
class PlannedFit:
    recorded: RecordedFit
    blueprint: Blueprint
    printed: PrintedFit | None  # with only the evaluation that the port can repeat
    epochs: int
    ends_on_checkpoint: bool

    @property
    def tested(self) -> Split | None:
        """The data that its `test_` references are of."""
        return self.printed.test.split if self.printed and self.printed.test else None


def plan_fits(source: Source, recording: Recording, blueprints: list[Blueprint], notes: list[str]) -> list[PlannedFit]:
    planned = []
    for index, (fit, blueprint) in enumerate(zip(recording.fits, blueprints, strict=True)):
        printed = source.printed[fit.printed - 1] if fit.printed else None
        following = next((other for other in recording.fits if other.continues == index), None)
        ends_on_checkpoint = _ends_on_checkpoint(fit, printed, following)
        if printed and printed.test and bool(printed.test.checkpoint) != ends_on_checkpoint:
            printed = replace(printed, test=None)
            notes.append(
                f"The evaluation after the fit in {fit.place} is not checked, since the port ends on other weights."
            )

        log = _log_of(source, recording, fit)
        epochs = _epochs(fit, log)
        if epochs != fit.epochs:
            notes.append(f"The fit in {fit.place} trains to epoch {epochs}, as its log does, and not to {fit.epochs}.")
        if following and log and log.interrupted and not log.ends_on_last_row:
            notes.append(f"In the source, {following.place} went on from part of an epoch more than the port does.")
        planned.append(PlannedFit(fit, blueprint, printed, epochs, ends_on_checkpoint))
    return planned


def _log_of(source: Source, recording: Recording, fit: RecordedFit) -> PrintedFit | None:
    """Also for a fit that is listed a second time."""
    number = next(other.printed for other in recording.fits if other.call == fit.call)
    return source.printed[number - 1] if number else None


def _ends_on_checkpoint(fit: RecordedFit, printed: PrintedFit | None, following: RecordedFit | None) -> bool:
    """A port's fit ends on one set of weights, where the source may use both its last and its checkpoint's."""
    if not fit.reloads_checkpoint:
        return False
    if following:
        return following.starts_from_checkpoint
    if printed and printed.test:
        return bool(printed.test.checkpoint)
    return True


def _epochs(fit: RecordedFit, log: PrintedFit | None) -> int:
    """The printed numbers are what is judged, so a port trains for as long as the source was seen to."""
    if log is None or log.style != "keras" or log.last_epoch <= fit.initial_epoch:
        return fit.epochs
    if log.stopped_early or (fit.callbacks and log.last_epoch != log.planned and not log.interrupted):
        return max(fit.epochs, log.last_epoch)  # a callback decides
    only_output_was_cut = log.planned in (None, fit.epochs) and not log.interrupted
    return max(fit.epochs, log.last_epoch) if only_output_was_cut else log.last_epoch
