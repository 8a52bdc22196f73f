"""One line of the output of `fit` or `evaluate`, in any release and at either verbosity."""

import re
from dataclasses import dataclass

from repro.importing.printout import NUMBER, Figures

_COUNTER = r"(?P<done>\d{1,12})/(?P<total>\d{1,12}|Unknown)"
_BAR = r" {1,3}(?:(?P<old_bar>\[[=>.]*+\])|(?P<new_bar>[^\x00-\x7f]++|\?{9,}+))"
_TIME = r"(?P<time>ETA: {0,2}[\d:]{1,12}s?|[\d:]{1,12}s?)"
_PER_STEP = r"(?P<per>(?: -)? [\d.]{1,12}[mµu]?s/(?:step|sample))?"
_COUNTED = re.compile(rf"(?<![\d/.]){_COUNTER}(?:{_BAR})?(?: -)? {{1,3}}{_TIME}{_PER_STEP}(?= -|\s*$)")
_UNCOUNTED = re.compile(rf"\s{{0,12}}(?:- )?(?=ETA|\d{{1,12}}s){_TIME}{_PER_STEP}(?= - )")
_PAIR = re.compile(rf" {{1,3}}- (?P<name>[^\s:]{{1,120}}(?: [^\s:-]{{1,40}}){{0,3}}): {{1,3}}(?P<value>{NUMBER})")
_TRAILING_TIMES = re.compile(r"(?: - [\d.]{1,12}[mµu]?s/(?:epoch|step))*\s*")

# Where a lost line end has glued two lines together. Keras prints four decimals, which says where a value ends.
_GLUE = re.compile(
    r"(?:(?<=\.\d{4})(?!e[-+])|(?<=\de[-+]\d\d)|(?<=: nan)|(?<=\s))"
    r"(?=\d{1,12}/(?:\d{1,12}|Unknown) (?:\[[=>.]|[━]|- \d{1,12}s)|Epoch \d{1,9}/\d)"
)


@dataclass(slots=True)
class KerasLine:
    done: int | None
    total: int | None
    bar: str | None  # "3" or "old"; None at verbose=2
    progress: bool
    instant: bool  # its time reads 0s, as that of Keras 3's last progress line does
    per_sample: bool
    rest: str

    @classmethod
    def parse(cls, text: str) -> "KerasLine | None":
        found = _COUNTED.search(text) or _UNCOUNTED.match(text)
        if not found:
            return None
        parts = found.groupdict()
        done = int(parts["done"]) if parts.get("done") else None
        total = int(parts["total"]) if parts.get("total", "").isdecimal() else None
        bar = "3" if parts.get("new_bar") else "old" if parts.get("old_bar") else None
        unfinished = done is not None and (total is None or (bar == "3" and done < total))
        if not (bar or parts["time"].endswith("s") or parts["time"].startswith("ETA")):
            return None
        progress = unfinished or parts["time"].startswith("ETA")
        if unfinished and total and "- val_" in text:  # the data ran out early, and the epoch ended all the same
            progress = False
        per_sample = (parts["per"] or "").endswith("sample")
        return cls(done, total, bar, progress, parts["time"] == "0s", per_sample, text[found.end() :])


def unglue(text: str) -> list[str]:
    return [part for part in _GLUE.split(text) if part.strip()]


def read_pairs(text: str) -> tuple[Figures, str]:
    """The ` - name: value` pairs at the start of `text`, and whatever broke in after them."""
    figures: Figures = {}
    end = 0
    while pair := _PAIR.match(text, end):
        value, after = pair["value"], text[pair.end() : pair.end() + 4]
        whole, _, decimals = value.partition(".")
        if after.strip() and after[0] != " " and len(decimals) > 4 and decimals.isdecimal():
            figures[pair["name"]] = f"{whole}.{decimals[:4]}"  # a time stamp was glued on
            return figures, text[pair.end() :]
        if re.match(r"[,.]\d|[eE][-+]?\s*$", after) or re.search(r"[eE][-+]\d$", value):
            break  # a decimal comma, or an exponent that is cut short
        if not text[pair.end() : pair.end() + 80].strip() and len(decimals) < 4 and _four_decimals(figures, value):
            break  # the file or the terminal's width ends inside this number
        figures[pair["name"]], end = value, pair.end()
    rest = text[end:]
    return figures, "" if _TRAILING_TIMES.fullmatch(rest) else rest


def _four_decimals(earlier: Figures, value: str) -> bool:
    return value[-1] in "0123456789." and any(re.search(r"\.\d{4}", text) for text in earlier.values())
