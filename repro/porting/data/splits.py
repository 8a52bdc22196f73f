"""Which rows a port needs."""

from repro.sources.printed import parse
from repro.sources.printed.printout import Split, Test
from repro.sources.recording.feeding import Column, Feeding, Rows
from repro.sources.recording.format import RecordedFit
from repro.sources.recording.source import Source

Splits = dict[str, Rows]  # by the arguments of `Data`


class Unportable(Exception):
    """Why one way of writing the data does not work, as it would follow "which" or "it"."""


def splits_of(fit: RecordedFit, feeding: Feeding, source: Source, test: Split | None) -> Splits:
    splits = {"train": feeding.train}
    if feeding.validation:
        splits["validation"] = feeding.validation
    printed = source.printed[fit.printed - 1].test if fit.printed else None
    if test is Split.TEST and (printed is None or printed.split is Split.TEST):
        held_out = [rows for rows in feeding.evaluations if not _are_same(rows, feeding.train)]
        if printed and not held_out:
            raise Unportable("includes test data that the source was not seen to evaluate on")
        if held_out:
            rows = _evaluated(held_out, printed, feeding.validation, source)
            if not _are_same(rows, feeding.validation):
                splits["test"] = rows
    for rows in splits.values():
        if rows.obstacle:
            raise Unportable(rows.obstacle)
        has_dicts = any(isinstance(key, str) for column in rows.columns for key in column.path)
        if rows.kind == "generator" and (has_dicts or len(rows.targets) != 1):
            raise Unportable("comes from a generator that gives dicts, or other than one target")
    return splits


def _evaluated(evaluations: list[Rows], printed: Test | None, validation: Rows | None, source: Source) -> Rows:
    """The likeliest one to have printed the references."""
    cells = set()
    if printed and len(evaluations) > 1:
        found = parse(source.path.name, source.cells).evaluations
        cells = {one.cell for one in found if set(printed.figures.values()) <= set(one.figures.values())}
    return min(evaluations, key=lambda rows: (rows.cell not in cells, _are_same(rows, validation)))


def _are_same(rows: Rows, other: Rows | None) -> bool:
    def contents(split: Rows) -> object:
        return [(column.file, column.divisor) for column in split.columns], split.operations, split.steps

    return other is not None and bool(rows.columns) and contents(rows) == contents(other)


def file_of(column: Column) -> str:
    if column.file is None:
        raise Unportable("is too large to check or to store")
    return column.file
