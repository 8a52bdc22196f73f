"""What can be known of a source before it runs: its code, its logs, and the release that it was written for."""

import re
import tokenize
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from repro.errors import ReproError
from repro.keras.releases import Family, family_of, lies_within
from repro.sources.printed import parse, require_fits
from repro.sources.printed.document import Cell, read_cells
from repro.sources.printed.printout import PrintedFit

# For a source that printed nothing. The first release that has a sign in the code decides.
_SIGNS_IN_CODE = {
    "2.1": r"\bkeras\.layers\.(core|convolutional|recurrent|normalization|embeddings|advanced_activations)\b"
    r"|\bnp_utils\b|\b(nb_epoch|border_mode) *=|history\[['\"](val_)?acc['\"]\]",
    "2.4": r"\.(fit_generator|predict_classes)\(|\b(SGD|RMSprop|Ada[a-zA-Z]+|Nadam)\(([^()]*[ ,])?(lr|decay) *=",
    "2.15": r"\b(optimizers\.legacy|layers\.experimental|tf_keras|keras\.wrappers\.scikit_learn)\b",
    "3": r"\bkeras\.ops\b|\bfrom keras import [\w, ]*\bops\b|\bKERAS_BACKEND\b.*(jax|torch)",
}


@dataclass(frozen=True)
class Source:
    path: Path
    cells: list[Cell]
    is_script: bool
    printed: list[PrintedFit]
    printed_by: str | None
    named_release: str | None  # the port's
    log: Path | None = None  # the file that holds its output, if the source itself does not

    def without_logs(self) -> Self:
        """Its fits are then numbered by their calls."""
        return replace(self, printed=[])

    def cell_of(self, fit: PrintedFit) -> int | None:
        """None if any cell may have printed it."""
        return None if self.log and not self.is_script else fit.cell

    def title_of(self, cell: int) -> str:
        return "The script" if self.is_script else f"Cell {cell + 1}"

    @property
    def written_for(self) -> str | None:
        if self.printed_by:
            return self.printed_by
        code = re.sub(r"#.*", "", "\n".join(cell.code for cell in self.cells))
        guess = next((name for name, sign in _SIGNS_IN_CODE.items() if re.search(sign, code)), None)
        if not guess or not self.named_release:
            return guess or self.named_release
        # Names in the code tell Keras 2 from Keras 3, and only hint at the rest.
        is_possible = (guess == "3") == (family_of(self.named_release) is Family.KERAS_3)
        return self.named_release if is_possible else guess

    def logs(self) -> list[dict[str, Any]]:
        """As `in_keras.job.Log` has them."""
        return [
            {
                "number": number,
                "cell": self.cell_of(fit),
                "is_from_keras": fit.style == "keras",
                "epochs": len(fit.rows),
                "series": {
                    name: [float(text.removesuffix("%")) for text in texts] for name, texts in fit.series.items()
                },
            }
            for number, fit in enumerate(self.printed, 1)
        ]


def read_source(path: Path, release: str | None = None, log: Path | None = None) -> Source:
    """`release` replaces the guess of which one the source was written for, unless the source rules it out.

    `log` holds what the source printed, and takes the place of any output that is saved in it.
    """
    source = _read(path, release)
    if log is None:
        return source
    code = "\n".join(cell.code for cell in source.cells)
    printout = parse(log.name, [Cell(code, "".join(cell.output for cell in read_cells(log)))])
    require_fits(printout, log)
    return replace(source, printed=printout.fits, printed_by=printout.keras, log=log)


def _read(path: Path, release: str | None) -> Source:
    cells = read_cells(path)
    if any(cell.code for cell in cells):
        printout = parse(path.name, cells)
        printed_by = printout.keras
        if printed_by and release and all(lies_within(release, *span) for span in printout.keras_spans):
            printed_by = release
        return Source(path, cells, False, printout.fits, printed_by, release)
    if path.suffix.lower() not in (".py", ".ipy"):
        raise ReproError(f"{path} has no code to run. Name a notebook or a Python script.")
    try:
        with tokenize.open(path) as file:
            return Source(path, [Cell(file.read(), "")], True, [], None, release)
    except (SyntaxError, UnicodeError) as error:
        raise ReproError(f"Cannot read {path}: {error}. Save it as UTF-8.") from None
