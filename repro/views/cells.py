"""The wording and the number formats that all views share."""

import math
import re
from collections import Counter
from typing import NamedTuple

from repro.runs.store import BUILT_IN, IN_MEMORY, Entry, Folder, StoredRun
from repro.verdict.outcome import Check, Outcome, Status

STATUS_WORDS = {"ok": "ok", "miss": "MISS", "missing": "absent", "unjudged": "unsure", "skipped": "skipped"}
STATUS_WORDS |= {"wide": "wide", "outlier": "outlier"}
_UNCOUNTED: dict[Status, str] = {"skipped": "skipped", "wide": "too wide", "outlier": "outlying"}


class Cells(NamedTuple):
    label: str
    source: str
    ours: str
    std: str
    rank: str
    allowed: str
    verdict: str

    def shown(self, with_seeds: bool) -> tuple[str, ...]:
        """One seed has no standard deviation or rank."""
        if with_seeds:
            return self
        return self.label, self.source, self.ours, self.allowed, self.verdict


def printable(text: str) -> str:
    """Without the control codes that would steer a terminal or break XML."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def number(value: float | None, digits: int = 4) -> str:
    """A number to so many significant digits, but with the four decimals that Keras prints where those say enough."""
    if value is None:
        return ""
    if digits == 4 and 0.01 <= abs(value) < 10:
        return f"{value:.4f}"
    return f"{value:.{digits}g}"


def cells(check: Check, outcome: Outcome) -> Cells:
    is_exact = outcome.deterministic and check.kind == "figure"
    ours = check.ours_text or number(check.ours, _digits(check) if is_exact else 4)
    return Cells(
        label=check.label,
        source=_without_batch_axis(check.source),
        ours=_without_batch_axis(ours),
        std="" if check.std is None else f"{check.std:.2g}",
        rank="" if check.rank is None else f"{check.rank:.0%}",
        allowed=_allowed(check, is_exact),
        verdict=STATUS_WORDS[check.status],
    )


def headline(outcome: Outcome) -> list[Check]:
    """The last printed number of each metric, each main curve, the stop, the thresholds, and the first miss."""
    last: dict[tuple[int, str], Check] = {}
    for check in outcome.checks:
        if check.kind == "figure" and check.key:
            series = check.key.fit, check.key.metric
            if series not in last or check.status not in ("missing", "skipped"):
                last[series] = check
    validated = {check.ours for (_, metric), check in last.items() if metric.startswith("val_")}
    first_miss = outcome.first_miss
    first_doubt = next((check for check in outcome.checks if check.status == "unjudged" and check.reason), None)

    def is_shown(check: Check) -> bool:
        if check is first_miss or check is first_doubt or check.kind in ("stop", "threshold"):
            return True
        if check.kind == "curve":
            return check.high is not None
        if check.key is None:
            return outcome.unfinished
        repeats_validation = check.key.metric.startswith("test_") and check.status == "ok" and check.ours in validated
        return check is last.get((check.key.fit, check.key.metric)) and not repeats_validation

    return [check for check in outcome.checks if is_shown(check)]


def tally(outcome: Outcome) -> str:
    parts = []
    if outcome.step_check:
        parts.append(f"step check {outcome.step_check.result}")
    if not _count_would_mislead(outcome):
        if outcome.checked:
            parts.append(f"{outcome.matched} of {outcome.checked} numbers match")
        statuses = Counter(check.status for check in outcome.references)
        parts += [f"{statuses[status]} {words}" for status, words in _UNCOUNTED.items() if statuses[status]]
    if outcome.seeds > 1:
        parts.append(f"{outcome.seeds} seeds")
    elif outcome.finals:
        parts.append(f"{outcome.seconds:.1f} s")
    parts += sorted(set(outcome.paths) - {"eager"})
    return ", ".join(parts)


def total(run: StoredRun) -> str:
    reproduced = sum(outcome.verdict == "reproduced" for outcome in run.experiments)
    judged = [outcome for outcome in run.experiments if not _count_would_mislead(outcome)]
    matched = sum(outcome.matched for outcome in judged)
    checked = sum(outcome.checked for outcome in judged)
    text = f"{reproduced} of {len(run.experiments)} reproduced"
    if checked:
        text += f"; {matched:,} of {checked:,} numbers match"
    return text


def _count_would_mislead(outcome: Outcome) -> bool:
    """It does where something else than the printed numbers has decided, or nothing has yet."""
    if outcome.verdict != "reproduced" and outcome.matched == outcome.checked:
        return True
    return any(check.status == "unjudged" and not check.reason for check in outcome.references)


def length_of_fit(outcome: Outcome, index: int) -> str:
    planned = outcome.hyperparameters[index].epochs
    ends = outcome.last_epochs[index] if outcome.last_epochs else [planned]
    if min(ends) < max(ends):
        return f"ending at epochs {min(ends):,} to {max(ends):,} of {planned:,}"
    if ends[0] < planned:
        return f"ending at epoch {ends[0]:,} of {planned:,}"
    return "1 epoch" if planned == 1 else f"{planned:,} epochs"


def remarks(entry: Entry, outcome: Outcome) -> list[str]:
    """Why the verdict is what it is."""
    lines = []
    if entry.changes:
        lines.append(f"Changed: {', '.join(entry.changes)}.")
    if outcome.reason:
        lines.append(outcome.reason)
    if outcome.sharpness:
        lines.append(outcome.sharpness)
    skipped = [check.key.epoch for check in outcome.checks if check.status == "skipped" and check.key]
    if skipped:
        lines.append(f"Skipped: most runs stopped before epoch {skipped[0]}.")
    return lines + outcome.notes


def advice(run: StoredRun, entry: Entry, outcome: Outcome) -> list[str]:
    """The remarks, and the command to use next. That names paths, so it stays out of the report."""
    folder = Folder(run.folder)
    lines = remarks(entry, outcome)
    if outcome.verdict == "differs":
        sought = "other causes" if entry.changes else "the cause"
        lines.append(f"To look for {sought}: {_how_to_explain(folder, entry)}")
    if outcome.unfinished or not outcome.seeds:
        lines.append(folder.how_to_resume())
    return lines


def _how_to_explain(folder: Folder, entry: Entry) -> str:
    if entry.origin == IN_MEMORY:
        return "repro.explain(experiment)"
    if entry.origin == BUILT_IN:
        return f"repro explain {entry.name}"
    return f"repro explain {folder.argument(entry.origin)}"


def _allowed(check: Check, is_exact: bool) -> str:
    if check.kind in ("fact", "requirement"):
        return "the same"
    low, high = check.low, check.high
    if check.kind == "stop":  # epochs are whole
        low = None if low is None else max(math.ceil(low), 1)
        high = None if high is None else math.floor(high)
    if low is None:
        return "" if high is None else f"<= {high:g}"
    if high is None:
        return f">= {low:g}"
    if check.kind == "stop":
        return "the same" if low == high else f"{low} to {high}"
    if is_exact:
        return f"±{(high - low) / 2:.1e}"
    return f"{number(low)} to {number(high)}"


def _without_batch_axis(text: str) -> str:
    return text.replace("None, ", "", 1)


def _digits(check: Check) -> int:
    """As many as the source printed, so that the two can be read against each other."""
    if not check.ours or not math.isfinite(check.ours):
        return 1
    mantissa = check.source.lower().partition("e")[0]
    printed = len(re.sub(r"\D", "", mantissa).lstrip("0"))
    return min(max(printed, 6), 9)
