"""Write a fit's data: a shipped set, the source's own code, or stored arrays, whichever is the first to be exact."""

from dataclasses import dataclass, replace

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
    draws: tuple[int, ...] = ()  # the source's steps whose unseeded draws its code repeats
    is_stored: bool = False


def write_data(
    draft: Draft,
    fit: RecordedFit,
    feeding: Feeding,
    source: Source,
    test: Split | None,
    may_give_images: bool = True,
    must_store: bool = False,
) -> DataCode:
    """`test` is the split that the port's `test_` references are of.

    `may_give_images` is false for a fit that shares its model with one that cannot take a shipped set.
    `must_store` is true for one whose random split has to agree with that of stored arrays.
    """
    arguments = batching_arguments(fit, feeding, draft.release)
    try:
        splits = splits_of(fit, feeding, source, test)
        shipped = shipped_set(fit, feeding, splits, test) if may_give_images else None
        if shipped:
            code = DataCode({"data": shipped}, gives_images=True)
        elif must_store:
            cause = "draws at random, and may share the draw with data that has to be stored"
            code = DataCode({"data": stored_function(draft, fit, splits, cause)}, gives_images=False, is_stored=True)
        else:
            code = _function(draft, fit, feeding, splits, source)
    except Unportable as error:
        gap = draft.gap(f"the data, which {error}", fit.place)
        name = draft.define(Section.DATA, "data", lambda name: f"def {name}() -> Data:\n    {gap}\n")
        code = DataCode({"data": name}, gives_images=False)
    return replace(code, arguments=code.arguments | arguments)


def _function(draft: Draft, fit: RecordedFit, feeding: Feeding, splits: Splits, source: Source) -> DataCode:
    try:
        name, draws = code_function(draft, fit, feeding, splits, source, keeps_seeded_draws=True)
        return DataCode({"data": name}, gives_images=False, draws=draws)
    except Unportable as error:
        cause = str(error)
    except Exception as error:  # the source can be any code, and the arrays are right without it
        cause = f"cannot be cut down ({type(error).__name__})"
    try:
        return DataCode({"data": stored_function(draft, fit, splits, cause)}, gives_images=False, is_stored=True)
    except Unportable as error:
        try:
            name, draws = code_function(draft, fit, feeding, splits, source, keeps_seeded_draws=False)
        except Exception:
            raise error from None
    draft.notes.append(f"`{name}` is the source's code, but it draws other random numbers than the source's seed gave.")
    return DataCode({"data": name}, gives_images=False, draws=draws)
