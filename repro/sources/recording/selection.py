"""Which fits of a source a port stands for. Its references say so, and `record` reads it back."""

import re
from dataclasses import dataclass
from typing import Self

from repro.sources.recording.format import RecordedFit


@dataclass(frozen=True)
class Selection:
    numbers: tuple[int, ...]
    counts_calls: bool = False  # and not the logs that the source holds
    others: int = 0  # fits that are trained only since those continue them

    @classmethod
    def of(cls, fits: list[RecordedFit], counts_calls: bool) -> Self:
        found = [fit.call if counts_calls else fit.printed for fit in fits]
        numbers = sorted({number for number in found if number})
        return cls(tuple(numbers), counts_calls, len(fits) - len(numbers))

    @classmethod
    def named_in(cls, text: str, file_name: str) -> Self | None:
        """From `References.source`, if the references are of that file."""
        found = re.match(rf"{re.escape(file_name)}, (fit|call)s? (\d+(?:(?:, | and )\d+)*)(?:, with (\d+) more)?", text)
        if not found:
            return None
        return cls(tuple(map(int, re.findall(r"\d+", found[2]))), found[1] == "call", int(found[3] or 0))

    def text(self, file_name: str) -> str:
        noun = "call" if self.counts_calls else "fit"
        *first, last = map(str, self.numbers)
        listed = f"{noun}s {', '.join(first)} and {last}" if first else f"{noun} {last}"
        others = f", with {self.others} more that came before" if self.others else ""
        return f"{file_name}, {listed}{others}"
