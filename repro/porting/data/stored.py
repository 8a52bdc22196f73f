"""Store the arrays beside the port, where the source's code for them cannot be used."""

import tempfile
import textwrap
import zlib
from functools import cache
from pathlib import Path

import numpy as np

from repro.porting.data.batching import data_expression
from repro.porting.data.splits import Splits, Unportable, file_of
from repro.porting.draft import Draft, Section, comment, literal
from repro.sources.recording.feeding import Column
from repro.sources.recording.format import RecordedFit

MOST_MEGABYTES = 50  # of one file. GitHub warns of larger ones.
SAMPLED_BYTES = 2**20


def stored_function(draft: Draft, fit: RecordedFit, splits: Splits, cause: str) -> str:
    """`cause` is why the code cannot be used, as it would follow "it"."""
    if any(rows.kind == "generator" for rows in splits.values()):
        raise Unportable(f"comes from a generator whose code {cause}")
    columns: dict[str, Column] = {}
    keys: dict[str | None, str] = {}  # by the array's file, so that an autoencoder's targets are stored once
    for split, rows in splits.items():
        for letter, group in (("x", rows.inputs), ("y", rows.targets), ("weights", rows.weights)):
            for number, column in enumerate(group, 1):
                key = f"{letter}_{split}" if len(group) == 1 else f"{letter}{number}_{split}"
                columns.setdefault(keys.setdefault(column.file, key), column)
    archive = _archive(tuple((key, file_of(column)) for key, column in columns.items()), MOST_MEGABYTES * 1e6)
    if archive is None:
        raise Unportable(f"is too large to store (over {MOST_MEGABYTES} MB), and whose code {cause}")
    name = _file_name(draft, archive)

    def code_of(split: str, column: Column) -> str:
        array = f'arrays["{keys[column.file]}"]'
        if column.classes:
            return f"datasets.to_categorical({array}, {column.classes})"
        if column.divisor is None:
            return array
        return f"{array}.astype(np.float32)" if column.divisor == 1 else f"{array} / np.float32({column.divisor})"

    why = f"The source's code for this data {comment(cause)}, so its arrays are stored."
    if fit.data_is_drawn:
        why += " Whatever it drew at random, such as a split, stays as it was drawn once."
    lines = [f"# {line}" for line in textwrap.wrap(why, 114)]
    lines.append(f"arrays = np.load(Path(__file__).with_name({literal(name)}))")
    lines.append(f"return {data_expression(fit, splits, code_of)}")
    body = textwrap.indent("\n".join(lines), "    ")
    if name not in draft.files:
        draft.files[name] = archive
        size = max(archive.stat().st_size / 1e6, 0.1)
        draft.notes.append(f"{name} ({size:.1f} MB) has the data of the fit in {fit.place}. {why}")
    if "import numpy as np" not in draft.imports:
        draft.imports.append("import numpy as np")
    draft.names.add("np")
    return draft.define(Section.DATA, "data", lambda function: f"def {function}() -> Data:\n{body}\n")


def _file_name(draft: Draft, archive: Path) -> str:
    name, count = f"{draft.module.stem}.data.npz", 1
    while draft.files.get(name, archive) != archive:
        count += 1
        name = f"{draft.module.stem}.data_{count}.npz"
    return name


@cache
def _archive(files: tuple[tuple[str, str], ...], most_bytes: float) -> Path | None:
    """It is written beside the arrays' own files. None if it would be too large."""
    arrays = {key: np.load(file, mmap_mode="r") for key, file in files}
    expected = 0.0
    for array in arrays.values():
        sample = array[:: array.nbytes // SAMPLED_BYTES + 1].tobytes()
        expected += array.nbytes * len(zlib.compress(sample)) / max(len(sample), 1)
    if expected > 2 * most_bytes:  # trying would take long
        return None
    archive = Path(tempfile.mkdtemp(dir=Path(files[0][1]).parent)) / "data.npz"
    np.savez_compressed(archive, **arrays)
    return archive if archive.stat().st_size <= most_bytes else None
