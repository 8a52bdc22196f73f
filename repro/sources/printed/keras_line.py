"""One line of the output of `fit` or `evaluate`, in any release and at either verbosity."""

import re
from dataclasses import dataclass

from repro.sources.printed.printout import NUMBER, Bar, Figures

_COUNTER = r"(?P<done>\d{1,12})/(?P<total>\d{1,12}|Unknown)"
_BAR = r" {1,3}(?:(?P<old_bar>\[[=>.]*+\])|(?P<new_bar>[^\x00-\x7f]++|\?{9,}+))"
_TIME = r"(?P<time>ETA: {0,2}[\d:]{1,12}s?|[\d:]{1,12}s?)"
_PER_STEP = r"(?P<per>(?: -)? [\d.]{1,12}[mµu]?s/(?:step|sample))?"
_COUNTED = re.compile(rf"(?<![\d/.]){_COUNTER}(?:{_BAR})?(?: -)? {{1,3}}{_TIME}{_PER_STEP}(?= -|\s*$)")
_UNCOUNTED = re.compile(rf"\s{{0,12}}(?:- )?(?=ETA|\d{{1,12}}s){_TIME}{_PER_STEP}(?= - )")
# Where backspaces were lost, an epoch's final numbers follow its progress values on the same line.
_AFTER_PROGRESS = re.compile(rf" ?- (?P<time>\d{{1,12}}s){_PER_STEP}(?= - )")
_PAIR = re.compile(rf" {{1,3}}- (?P<name>[^\s:]{{1,120}}(?: [^\s:-]{{1,40}}){{0,3}}): {{1,3}}(?P<value>{NUMBER})")
_TRAILING_TIMES = re.compile(r"(?: - [\d.]{1,12}[mµu]?s/(?:epoch|step))*\s*")

# Where a lost line end has glued two lines together. Keras prints four decimals, which says where a value ends.
_GLUE = re.compile(
    r"(?:(?<=\.\d{4})(?!e[-+])|(?<=\de[-+]\d\d)|(?<=: nan)|(?<=\s))"
    r"(?=\d{1,12}/(?:\d{1,12}|Unknown) (?:\[[=>.]|[━]|- \d{1,12}s)|Epoch \d{1,9}/\d)"
)
_CUT_SHORT = re.compile(r"[,.]\d|[eE][-+]?\s*$")  # what follows a decimal comma, or half an exponent
_FEW_DECIMALS = re.compile(r"[-+]?\d*\.?\d{0,3}")
_OVERLONG = re.compile(r"([-+]?\d+\.\d{4}(?:e[-+]0\d)?)\d+")


@dataclass(slots=True)
class KerasLine:
    done: int | None
    total: int | None
    bar: Bar | None  # None at verbose=2
    progress: bool
    instant: bool  # its time reads 0s, as that of Keras 3's last progress line does
    per_step: str  # the time that it gives for each step or sample
    rest: str

    @property
    def counts_steps(self) -> bool:
        """Whether the form of the line shows it. Up to Keras 2.3, a bar that says "/step" can count samples."""
        if self.bar is Bar.KERAS_3:
            return True
        return self.bar is None and (self.per_step.endswith("/step") or "s/step" in self.rest[-20:])

    @classmethod
    def parse(cls, text: str) -> "KerasLine | None":
        found = _COUNTED.search(text)
        done = total = bar = None
        if found:
            done = int(found["done"])
            if found["total"] != "Unknown":
                total = int(found["total"])
            if found["new_bar"]:
                bar = Bar.KERAS_3
            elif found["old_bar"]:
                bar = Bar.STEPS
        else:
            found = _UNCOUNTED.match(text)
        if not found:
            return None

        progress = found["time"].startswith("ETA")
        if not (bar or progress or found["time"].endswith("s")):
            return None
        at_end = done is None or (total is not None and done >= total)
        if progress and at_end:
            final = _AFTER_PROGRESS.search(text, found.end())
            if final:
                found, progress = final, False
        elif not at_end and total is None:
            progress = True
        elif not at_end and bar is Bar.KERAS_3:
            progress = "- val_" not in text  # with them, the data ran out early and the epoch ended all the same

        per_step = found["per"] or ""
        if bar is Bar.STEPS and per_step.endswith("sample"):
            bar = Bar.SAMPLES
        return cls(done, total, bar, progress, found["time"] == "0s", per_step, text[found.end() :])


def unglue(text: str) -> list[str]:
    return [part for part in _GLUE.split(text) if part.strip()]


def read_pairs(text: str) -> tuple[Figures, str]:
    """The ` - name: value` pairs at the start of `text`, and whatever broke in after them."""
    figures: Figures = {}
    end = 0
    while pair := _PAIR.match(text, end):
        name, value = pair["name"], pair["value"]
        if name == "ETA" or name in figures:
            return figures, ""  # what is left of a longer progress line
        following = text[pair.end() : pair.end() + 80]
        overlong = _OVERLONG.fullmatch(value)
        if overlong and (following[:1].strip() or _has_four_decimals(figures)):
            figures[name] = overlong[1]
            return figures, following.lstrip(" -")  # a time stamp, or the end of a longer line, was glued on
        if not following.startswith(" - "):
            if _CUT_SHORT.match(following[:4]):
                break
            if not following.strip() and _FEW_DECIMALS.fullmatch(value) and _has_four_decimals(figures):
                break  # the file or the terminal's width ends inside this number
        if value[-3:-1].lower() in ("e-", "e+"):
            break  # an exponent has two digits
        figures[name] = value
        end = pair.end()
    rest = text[end:]
    if _TRAILING_TIMES.fullmatch(rest):
        return figures, ""
    return figures, rest


def _has_four_decimals(figures: Figures) -> bool:
    return any(re.search(r"\.\d{4}(?!\d)", text) for text in figures.values())
