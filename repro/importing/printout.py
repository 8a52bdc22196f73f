"""What a notebook or a log printed, with every number as its text."""

from dataclasses import dataclass, field
from typing import Literal

from repro.measurements import Layer

Figures = dict[str, str]
NUMBER = r"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?|(?i:nan|inf))"


@dataclass(slots=True)
class Row:
    position: int | None  # the epoch or step as printed; None where a gap hides it
    figures: Figures


@dataclass
class PrintedFit:
    line: int  # where it starts, which orders it among summaries and evaluations
    style: Literal["keras", "loop"]
    rows: list[Row] = field(default_factory=list)
    last_line: int = 0
    counter: str = "epoch"
    planned: int | None = None
    steps: int | None = None
    samples: int | None = None
    bar: str | None = None  # "3", "steps", "samples" or "dataset": how its progress bar counts, if it has one
    code: str = ""  # of the cells up to its own; it is read and never run

    @property
    def series(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for row in self.rows:
            for name, text in row.figures.items():
                found.setdefault(name, []).append(text)
        return found


@dataclass
class Evaluation:
    line: int
    figures: Figures
    bar: str | None = None  # as for a fit, or "N/1" for TensorFlow 2.0's


@dataclass
class Summary:
    line: int
    layers: list[Layer]
    totals: dict[str, str]  # "total", "trainable", "non-trainable" and "optimizer", as printed

    def count(self, name: str) -> int:
        return int(self.totals.get(name, "0").replace(",", ""))


@dataclass
class Printout:
    name: str
    fits: list[PrintedFit] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    summaries: list[Summary] = field(default_factory=list)
    keras: str | None = None
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if len(self.warnings) < 5 and text not in self.warnings:
            self.warnings.append(text)
