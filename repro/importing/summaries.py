"""The tables that `model.summary()` prints."""

import re

from repro.importing.printout import Printout, Summary
from repro.measurements import Layer

LONGEST_LINE = 400

_TOTAL = re.compile(r"(?i)(?<![\w-])(total|trainable|non-trainable|optimizer) params: {1,9}(\d[\d,]{0,20})(?![\d.])")
_ROW = re.compile(
    r"(?P<name>.*?\S)\s++(?P<shape>\[?\((?:None|\d|\?).*?|multiple|\?)\s++(?P<params>\d(?:[\d,]{0,20}\d)?)(?:\s++\D.*|\s*+)"
)


class Summaries:
    def __init__(self, printout: Printout) -> None:
        self._printout = printout
        self._rows: list[list[str]] | None = None  # name, shape and count, while a table is open
        self._name_width = 0

    def read(self, line: int, text: str) -> bool:
        if len(text) > LONGEST_LINE:
            return False
        if "Layer (type)" in text:
            self._rows, self._name_width = [], text.find("Output Shape")
        elif "arams:" in text and (total := _TOTAL.search(text)):
            self._total(line, total[1].lower(), total[2].rstrip(","))
        elif self._rows is not None and not re.search(r"Epoch|/step", text):
            self._row(self._rows, text)
            return False
        else:
            self._rows = None
            return False
        return True

    def _total(self, line: int, name: str, text: str) -> None:
        summaries = self._printout.summaries
        if name == "total":
            summaries.append(Summary(line, [_layer(*row) for row in self._rows or []], {}))
            self._rows = None
        if summaries and line - summaries[-1].line < 12:
            summaries[-1].totals.setdefault(name, text)

    def _row(self, rows: list[list[str]], text: str) -> None:
        if len(boxes := [box.strip() for box in re.split("[│|]", text)[1:4]]) == 3:  # Keras 3
            if re.match("[0-9]", boxes[2]):
                rows.append(boxes)
            elif rows:
                rows[-1][:2] = (f"{rows[-1][part]} {boxes[part]}".strip()[:LONGEST_LINE] for part in (0, 1))
        elif row := _ROW.fullmatch(text.strip()):
            rows.append([row["name"], row["shape"], row["params"]])
        elif rows and not rows[-1][0].endswith(")") and re.search("[A-Za-z)]", wrapped := text[: self._name_width]):
            rows[-1][0] = (rows[-1][0] + wrapped.strip())[:LONGEST_LINE]


def _layer(title: str, shape: str, params: str) -> Layer:
    name, _, kind = title.partition("(")
    whole = re.fullmatch(r"\[?\((?:None|\d+|\?)((?:, ?(?:None|\d{1,12}|\?))*),?\)\]?", shape)  # not cut short
    sizes = (
        tuple(int(size) if size.isdecimal() else None for size in re.findall(r"[\w?]+", whole[1])) if whole else None
    )
    return Layer(name.strip(), kind.strip(" )"), sizes, int(re.sub(r"\D", "", params.split()[0])[:20]))
