"""A run for other programs: JSON, JUnit, Markdown and CSV."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from repro.files import write_output, writing
from repro.measurements import FitMeasurements
from repro.runs.store import Entry, Folder, StoredRun
from repro.verdict.outcome import Outcome
from repro.verdict.steps import StepCheck
from repro.views.cells import Cells, advice, cells, headline, printable, tally

SUMMARY_FORMAT = 1


def summary(run: StoredRun, everything: bool = False) -> dict[str, Any]:
    """What --json prints. A metric that is not finite is null."""
    pairs = zip(run.record.experiments, run.experiments, strict=True)
    return {
        "format": SUMMARY_FORMAT,
        "id": run.id,
        "folder": str(run.folder),
        "verdict": run.verdict,
        "experiments": [_summary_of(entry, outcome, everything) for entry, outcome in pairs],
    }


def _summary_of(entry: Entry, outcome: Outcome, everything: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "name": outcome.name,
        "verdict": outcome.verdict,
        "checked": outcome.checked,
        "matched": outcome.matched,
        "skipped": outcome.skipped,
        "final": {name: value if math.isfinite(value) else None for name, value in outcome.final.items()},
        "reason": outcome.reason,
        "sharpness": outcome.sharpness,
        "first_miss": outcome.first_miss,
        "changes": entry.changes,
        "notes": outcome.notes,
        "step_check": outcome.step_check and step_summary(outcome.step_check, everything),
        "seeds": outcome.seeds,
        "paths": outcome.paths,
        "seconds": outcome.seconds,
    }
    if everything:
        fields["checks"] = outcome.checks
    return fields


def step_summary(check: StepCheck, everything: bool = False) -> dict[str, Any]:
    document = {"result": check.result, "source": check.source, "keras": check.keras}
    lists = {"differences": check.differences, "unchecked": check.unchecked, "doubts": check.doubts}
    return document | lists | ({"compared": check.compared} if everything else {})


def as_json(document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document), indent=2).decode()


def write_junit(run: StoredRun, path: Path) -> None:
    from junitparser import Error, Failure, JUnitXml, TestCase, TestSuite

    from repro.views.terminal import as_text, outcome_view

    suite = TestSuite("repro")
    for entry, outcome in zip(run.record.experiments, run.experiments, strict=True):
        case = TestCase(printable(outcome.name), "repro", outcome.seconds)
        table = as_text(outcome_view(run, entry, outcome))
        case.system_out = table
        if outcome.verdict != "reproduced":
            message = printable(f"{outcome.verdict}: {' '.join(advice(run, entry, outcome))}")
            kind = Error if outcome.verdict == "failed" else Failure
            problem = kind(message, outcome.verdict)
            problem.text = table
            case.result = [problem]
        suite.add_testcase(case)
    document = JUnitXml("repro")
    document.add_testsuite(suite)
    document.update_statistics()
    write_output(path, document.tostring())


def append_markdown(run: StoredRun, path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write("\n".join(_markdown(run)) + "\n")


def write_csv(run: StoredRun, path: Path) -> None:
    """One row for each measurement of each stored seed."""
    folder = Folder(run.folder)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["experiment", "seed", "fit", "metric", "epoch", "sample", "value"])
    for outcome in run.experiments:
        for seed in folder.stored_seeds(outcome.name):
            for number, fit in enumerate(folder.read_seed(outcome.name, seed).fits, 1):
                for metric, epoch, sample, value in _measured(fit):
                    writer.writerow([_inert(outcome.name), seed, number, _inert(metric), epoch, sample, value])
    write_output(path, text.getvalue().encode())


def _measured(fit: FitMeasurements) -> Iterator[tuple[str, int | None, int | None, float]]:
    for metric, curve in fit.curves.items():
        for epoch, value in enumerate(curve, fit.initial_epoch + 1):
            yield metric, epoch, None, value
    for point in fit.points:
        yield point.key.metric, point.key.epoch, point.key.sample, point.value


def _markdown(run: StoredRun) -> Iterator[str]:
    yield f"\n## repro: {run.verdict}\n"
    for entry, outcome in zip(run.record.experiments, run.experiments, strict=True):
        yield f"### {_escaped(outcome.name)}: {outcome.verdict}\n"
        for line in [tally(outcome), *advice(run, entry, outcome)]:
            if line:
                yield f"{_escaped(line)}\n"
        checks = headline(outcome)
        if checks:
            header = Cells("metric", "source", "ours", "std", "rank", "allowed", "verdict")
            alignment = Cells("---", "---:", "---:", "---:", "---:", "---:", "---")
            for row in [header, alignment, *(cells(check, outcome) for check in checks)]:
                yield f"| {' | '.join(map(_escaped, row.shown(with_seeds=outcome.seeds > 1)))} |"
            yield ""


def _escaped(text: str) -> str:
    """An underscore inside a word is no emphasis, so metric names stay readable."""
    return re.sub(r"[\\`*\[\]<>|&~#!$@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(printable(text).split()))


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
