"""What `repro import` found."""

import shlex
from dataclasses import asdict
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from repro.porting.scaffold import Port
from repro.sources.printed.printout import PrintedFit, Printout, Unchecked, listed
from repro.views.terminal import Unbroken, plain, table

MOST_FITS_LISTED = 50
MOST_UNCHECKED_LISTED = 20


def printout_summary(printout: Printout, port: Port | None) -> dict[str, Any]:
    """What --json prints."""
    summary = {
        "fits": [fit.series for fit in printout.fits],
        "total_params": [summary.count("total") for summary in printout.summaries],
        "epochs": [[row.position for row in fit.rows] for fit in printout.fits],
        "evaluations": [evaluation.figures for evaluation in printout.evaluations],
        "layers": [summary.layers for summary in printout.summaries],
        "keras": printout.keras,
        "warnings": printout.warnings,
        "tests": [fit.test.figures if fit.test else None for fit in printout.fits],
        "continues": [asdict(fit.continues) if fit.continues else None for fit in printout.fits],
        "unchecked": [
            {"printed": item.printed, "reason": item.reason.value, "fit": item.fit} for item in printout.unchecked
        ],
    }
    if port:
        summary |= {"module": str(port.module), "next": _next_command(port)}
    return summary


def printout_view(printout: Printout, port: Port | None) -> RenderableType:
    rows = [
        (str(number), _positions(fit) + _start(fit), _last_numbers(fit))
        for number, fit in enumerate(printout.fits[:MOST_FITS_LISTED], 1)
    ]
    parts: list[RenderableType] = [
        table(("fit", "printed", "last numbers"), rows, numeric=False),
        Text(),
        plain(_found(printout)),
        *_unchecked(printout.unchecked),
        *(plain(warning, "yellow") for warning in printout.warnings),
    ]
    if not port:
        return Group(*parts, Text("To start a port by hand, add --fit K --to mine.py. `repro port` writes all of it."))
    contents = _counted(port.figures, "printed number")
    if port.layers:
        contents += f" and {_counted(port.layers, 'layer')}"
    parts.append(plain(f"Wrote {port.references} ({contents}). Fill in {port.module}, then:"))
    return Group(*parts, Unbroken(f"    {_next_command(port)}"))


def _found(printout: Printout) -> str:
    counts = [
        (len(printout.fits), "fit"),
        (len(printout.evaluations), "evaluation"),
        (len(printout.summaries), "summary table"),
    ]
    sentence = f"Found {', '.join(_counted(count, noun) for count, noun in counts if count)}."
    if printout.keras:
        sentence += f" It looks like Keras {printout.keras}."
    return sentence


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _unchecked(items: list[Unchecked]) -> list[RenderableType]:
    if not items:
        return []
    lines = ["Printed, but left out of the references:"]
    for item in items[:MOST_UNCHECKED_LISTED]:
        place = f" (fit {item.fit})" if item.fit else ""
        lines.append(f"- {item.printed}{place}: {item.reason}.")
    if len(items) > MOST_UNCHECKED_LISTED:
        lines.append(f"- {len(items) - MOST_UNCHECKED_LISTED} more, which --json lists.")
    return [plain(line) for line in lines]


def _next_command(port: Port) -> str:
    module = str(port.module)
    if module.startswith("-"):  # it would be read as an option
        module = f"./{module}"
    return f"repro run {shlex.quote(module)}"


def _last_numbers(fit: PrintedFit) -> str:
    text = listed(fit.rows[-1].figures)
    if fit.test:
        text += ", " + listed({f"test_{metric}": number for metric, number in fit.test.figures.items()})
    return text


def _start(fit: PrintedFit) -> str:
    if not fit.continues:
        return ""
    verb = "continues" if fit.continues.sure else "may continue"
    if fit.continues.fit:
        return f", {verb} fit {fit.continues.fit}"
    return f", {verb} earlier training"


def _positions(fit: PrintedFit) -> str:
    known = [row.position for row in fit.rows if row.position is not None]
    if not known:
        text = "unnumbered"
    elif len(known) == 1:
        text = f"{fit.counter} {known[0]}"
    else:
        text = f"{fit.counter.removesuffix('s')}s {known[0]}-{known[-1]}"
    if fit.planned:
        text += f" of {fit.planned}"
    if not known or len(fit.rows) != known[-1] - known[0] + 1:
        text += f" ({len(fit.rows)} shown)"
    return text
