"""The wording and the number formats that all views share."""

import math
import re
from typing import NamedTuple

from repro.runs.store import BUILT_IN, IN_MEMORY, Entry, Folder, StoredRun
from repro.verdict.outcome import Check, Outcome

STATUS_WORDS = {"ok": "ok", "miss": "MISS", "missing": "absent", "unjudged": "unsure", "skipped": "skipped"}


class Cells(NamedTuple):
    figure: str
    source: str
    ours: str
    std: str
    rank: str
    allowed: str
    verdict: str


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
    exact = outcome.deterministic and check.kind == "figure"
    if check.kind in ("fact", "requirement"):
        allowed = "the same"
    elif check.low is None or check.high is None:
        bounds = {">=": check.low, "<=": check.high}
        allowed = "".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)
    elif exact:
        allowed = f"±{(check.high - check.low) / 2:.1e}"
    else:
        allowed = f"{number(check.low)} to {number(check.high)}"
    ours = check.ours_text or number(check.ours, _digits(check) if exact else 4)
    std = "" if check.std is None else f"{check.std:.2g}"
    rank = "" if check.rank is None else f"{check.rank:.0%}"
    source = check.source.replace("None, ", "", 1) if check.kind == "fact" else check.source
    return Cells(check.label, source, ours.replace("None, ", "", 1), std, rank, allowed, STATUS_WORDS[check.status])


def headline(outcome: Outcome) -> list[Check]:
    """The last printed figure of each metric, the trend of the loss, the thresholds, and the first miss."""
    figures = [check for check in outcome.checks if check.kind == "figure" and check.key]
    reached = [check for check in figures if check.status != "missing"]
    last = {(check.key.fit, check.key.metric): check for check in [*figures, *reached] if check.key}
    # An evaluation on the validation data only repeats the last epoch's figure.
    validation = {check.ours for check in last.values() if check.key and check.key.metric.startswith("val_")}
    chosen = {
        id(check)
        for (_, metric), check in last.items()
        if not (metric.startswith("test_") and check.status == "ok" and check.ours in validation)
    }
    trends = [check for check in outcome.checks if check.kind == "trend" and check.key and check.key.metric == "loss"]
    chosen.update(map(id, [*trends, outcome.first_miss]))
    return [check for check in outcome.checks if id(check) in chosen or check.kind == "threshold"]


def tally(outcome: Outcome) -> str:
    parts = [f"{outcome.matched} of {outcome.checked} numbers match"] if outcome.checked else []
    parts += [f"{outcome.seeds} seeds"] * (outcome.seeds > 1)
    parts += [f"{outcome.seconds:.1f} s"] * (outcome.seeds == 1 and bool(outcome.finals))
    return ", ".join(parts + sorted(set(outcome.paths) - {"eager"}))


def total(run: StoredRun) -> str:
    good = sum(outcome.verdict == "reproduced" for outcome in run.experiments)
    matched, checked = (sum(getattr(outcome, name) for outcome in run.experiments) for name in ("matched", "checked"))
    return f"{good} of {len(run.experiments)} reproduced" + f"; {matched:,} of {checked:,} numbers match" * bool(
        checked
    )


def remarks(entry: Entry, outcome: Outcome) -> list[str]:
    """Why the verdict is what it is."""
    changes = [f"Changed: {', '.join(entry.changes)}."] if entry.changes else []
    return changes + [outcome.reason] * bool(outcome.reason) + outcome.notes


def advice(run: StoredRun, entry: Entry, outcome: Outcome) -> list[str]:
    """The remarks, and the command to use next. That names paths, so it stays out of the report."""
    folder, lines = Folder(run.folder), remarks(entry, outcome)
    if outcome.verdict == "differs":
        target = entry.name if entry.origin in (BUILT_IN, IN_MEMORY) else folder.argument(entry.origin)
        command = "repro.explain(experiment)" if entry.origin == IN_MEMORY else f"repro explain {target}"
        lines.append(f"To look for {'other causes' if entry.changes else 'the cause'}: {command}")
    return lines + [folder.how_to_resume()] * (not outcome.seeds)


def _digits(check: Check) -> int:
    """As many as the source printed, so that the two can be read against each other."""
    printed = len(re.sub(r"\D", "", check.source.lower().partition("e")[0]).lstrip("0"))
    return min(max(printed, 6), 9) if check.ours and math.isfinite(check.ours) else 1
