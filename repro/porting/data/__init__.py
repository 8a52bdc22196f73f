"""Write a fit's data: a shipped set, the source's own code, or stored arrays, whichever is the first to be exact."""

from dataclasses import dataclass

from repro.porting.data.batching import batching_arguments
from repro.porting.data.code import code_function
from repro.porting.data.shipped import shipped_set
from repro.porting.data.splits import Splits, Unportable, splits_of
from repro.porting.data.stored import stored_function
from repro.porting.draft import Arguments, Draft, Section
from repro.sources.printed.printout import Split
from repro.sources.recording.feeding import Feeding
from repro.sources.recording.format import RecordedFit
from repro.sources.recording.source import Source


@dataclass(frozen=True)
class DataCode:
    arguments: Arguments  # of the `Fit`: its data, and how that is batched where it is not the default
    gives_images: bool  # the data is a shipped set as it is, so the model gets (N, 1, 28, 28)


def write_data(
    draft: Draft, fit: RecordedFit, feeding: Feeding, source: Source, test: Split | None, may_give_images: bool = True
) -> DataCode:
    """`test` is the split that the port's `test_` references are of.

    `may_give_images` is false for a fit that shares its model with one that cannot take a shipped set.
    """
    arguments = batching_arguments(fit, feeding, draft.release)
    try:
        splits = splits_of(fit, feeding, source, test)
        shipped = shipped_set(fit, feeding, splits, test) if may_give_images else None
        data = shipped or _function(draft, fit, feeding, splits, source)
    except Unportable as error:
        gap = draft.gap(f"the data, which {error}", fit.place)
        shipped, data = None, draft.define(Section.DATA, "data", lambda name: f"def {name}() -> Data:\n    {gap}\n")
    return DataCode({"data": data, **arguments}, gives_images=shipped is not None)


def _function(draft: Draft, fit: RecordedFit, feeding: Feeding, splits: Splits, source: Source) -> str:
    try:
        return code_function(draft, fit, feeding, splits, source, keeps_seeded_draws=True)
    except Unportable as error:
        cause = str(error)
    except Exception as error:  # the source can be any code, and the arrays are right without it
        cause = f"cannot be cut down ({type(error).__name__})"
    try:
        return stored_function(draft, fit, splits, cause)
    except Unportable as error:
        try:
            name = code_function(draft, fit, feeding, splits, source, keeps_seeded_draws=False)
        except Exception:
            raise error from None
    draft.notes.append(f"`{name}` is the source's code, but it draws other random numbers than the source's seed gave.")
    return name
