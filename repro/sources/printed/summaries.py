"""The tables that `model.summary()` prints."""

import re
from dataclasses import dataclass

from repro.measurements import Layer
from repro.sources.printed.printout import Printout, Summary

LONGEST_LINE = 400
TOTALS_WITHIN = 12  # lines from "Total params" to the last of the other totals

_BOLD = r"[*_`]{0,3}"  # Markdown's marks
_TOTAL = re.compile(
    rf"(?i)(?<![a-z-])(total|trainable|non-trainable|optimizer) params{_BOLD}:{_BOLD} {{1,9}}{_BOLD}"
    r"(\d[\d,]{0,20}+)(?![\d.])"
)
_SHAPE = re.compile(r"\[?\((?:None|\d+|\?)((?:, ?(?:None|\d{1,12}|\?))*),?\)\]?")
_ROW = re.compile(
    r"(?P<name>.*?\S)\s++(?P<shape>\[?\((?:None|\d|\?).*?|multiple|\?)\s++(?P<params>\d(?:[\d,]{0,20}\d)?)(?:\s++\D.*|\s*+)"
)


@dataclass
class _Row:
    title: str
    shape: str
    params: str

    def layer(self) -> Layer:
        name, _, kind = self.title.partition("(")
        whole = _SHAPE.fullmatch(self.shape)  # a shape may be cut short
        shape = None
        if whole:
            shape = tuple(int(size) if size.isdecimal() else None for size in re.findall(r"[\w?]+", whole[1]))
        digits = re.sub(r"\D", "", self.params.split()[0])
        return Layer(name.strip(), kind.strip(" )"), shape, int(digits[:20]))


class Summaries:
    """Reads the lines of one cell."""

    def __init__(self, printout: Printout) -> None:
        self._printout = printout
        self._rows: list[_Row] | None = None  # while a table is open
        self._name_width = 0

    def read(self, line: int, text: str) -> bool:
        """Whether the line was surely a summary's."""
        if len(text) > LONGEST_LINE:
            return False
        if "Layer (type)" in text:
            self._rows = []
            self._name_width = text.find("Output Shape")
            return True
        total = _TOTAL.search(text) if "arams" in text else None
        if total:
            self._total(line, total[1].lower(), total[2].rstrip(","))
            return True
        if self._rows is None:
            return False
        if "Epoch" in text or "/step" in text:
            self._rows = None
        else:
            self._row(self._rows, text)
        return False

    def _total(self, line: int, name: str, text: str) -> None:
        summaries = self._printout.summaries
        if name == "total":
            summaries.append(Summary(line, [row.layer() for row in self._rows or []], {}))
            self._rows = None
        if summaries and line - summaries[-1].line < TOTALS_WITHIN:
            summaries[-1].totals.setdefault(name, text)

    def _row(self, rows: list[_Row], text: str) -> None:
        boxes = [box.strip() for box in re.split("[│|]", text)[1:4]]
        if len(boxes) == 3:
            self._boxed_row(rows, _Row(*boxes))
        elif row := _ROW.fullmatch(text.strip()):
            rows.append(_Row(row["name"], row["shape"], row["params"]))
        elif rows and not rows[-1].title.endswith(")"):
            wrapped = text[: self._name_width].strip()
            if re.search("[A-Za-z)]", wrapped):
                rows[-1].title = (rows[-1].title + wrapped)[:LONGEST_LINE]

    def _boxed_row(self, rows: list[_Row], row: _Row) -> None:
        """Keras 3 draws boxes, and wraps long text within them."""
        if re.match("[0-9]", row.params):
            rows.append(row)
        elif rows:
            last = rows[-1]
            last.title = f"{last.title} {row.title}".strip()[:LONGEST_LINE]
            last.shape = f"{last.shape} {row.shape}".strip()[:LONGEST_LINE]
