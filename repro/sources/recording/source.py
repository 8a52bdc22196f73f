"""What can be known of a source before it runs: its code, its logs, and the release that it was written for."""

import re
import tokenize
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro.errors import ReproError
from repro.sources.printed import parse
from repro.sources.printed.document import Cell, read_cells
from repro.sources.printed.printout import PrintedFit

# For a source that printed nothing. The first release that has a sign in the code decides.
_SIGNS_IN_CODE = {
    "2.1": r"\bkeras\.layers\.(core|convolutional|recurrent|normalization|embeddings|advanced_activations)\b"
    r"|\bnp_utils\b|\b(nb_epoch|border_mode) *=|history\[['\"](val_)?acc['\"]\]",
    "2.4": r"\.(fit_generator|predict_classes)\(|\b(SGD|RMSprop|Ada[a-zA-Z]+|Nadam)\(([^()]*[ ,])?(lr|decay) *=",
    "2.15": r"\b(optimizers\.legacy|layers\.experimental|tf_keras|keras\.wrappers\.scikit_learn)\b",
}


@dataclass(frozen=True)
class Source:
    path: Path
    cells: list[Cell]
    is_script: bool
    printed: list[PrintedFit]
    printed_by: str | None

    @property
    def written_for(self) -> str | None:
        code = re.sub(r"#.*", "", "\n".join(cell.code for cell in self.cells))
        return self.printed_by or next((name for name, sign in _SIGNS_IN_CODE.items() if re.search(sign, code)), None)

    def logs(self) -> list[dict[str, Any]]:
        """As `in_keras.job.Log` has them."""
        return [
            {
                "number": number,
                "cell": fit.cell,
                "is_from_keras": fit.style == "keras",
                "epochs": len(fit.rows),
                "series": {name: [float(text) for text in texts] for name, texts in fit.series.items()},
            }
            for number, fit in enumerate(self.printed, 1)
        ]


def read_source(path: Path) -> Source:
    cells = read_cells(path)
    if any(cell.code for cell in cells):
        printout = parse(path.name, cells)
        return Source(path, cells, False, printout.fits, printout.keras)
    if path.suffix.lower() not in (".py", ".ipy"):
        raise ReproError(f"{path} has no code to run. Name a notebook or a Python script.")
    try:
        with tokenize.open(path) as file:
            return Source(path, [Cell(file.read(), "")], True, [], None)
    except (SyntaxError, UnicodeError) as error:
        raise ReproError(f"Cannot read {path}: {error}. Save it as UTF-8.") from None
