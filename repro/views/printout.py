"""What `repro import` found."""

import shlex
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from repro.importing.printout import PrintedFit, Printout
from repro.importing.scaffold import Port
from repro.views.terminal import Unbroken, plain, table

MOST_FITS_LISTED = 50


def printout_summary(printout: Printout, port: Port | None) -> dict[str, Any]:
    """What --json prints."""
    return {
        "fits": [fit.series for fit in printout.fits],
        "total_params": [summary.count("total") for summary in printout.summaries],
        "epochs": [[row.position for row in fit.rows] for fit in printout.fits],
        "evaluations": [evaluation.figures for evaluation in printout.evaluations],
        "layers": [summary.layers for summary in printout.summaries],
        "keras": printout.keras,
        "warnings": printout.warnings,
    } | ({"module": str(port.module), "next": _next_command(port)} if port else {})


def printout_view(printout: Printout, port: Port | None) -> RenderableType:
    rows = [
        (str(number), _positions(fit), ", ".join(f"{name} {text}" for name, text in fit.rows[-1].figures.items()))
        for number, fit in enumerate(printout.fits[:MOST_FITS_LISTED], 1)
    ]
    counts = {
        "fit": len(printout.fits),
        "evaluation": len(printout.evaluations),
        "summary table": len(printout.summaries),
    }
    found = ", ".join(f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count)
    release = f" It looks like Keras {printout.keras}." if printout.keras else ""
    parts: list[RenderableType] = [
        table(("fit", "printed", "last figures"), rows, numeric=False),
        Text(),
        plain(f"Found {found}.{release}"),
    ]
    parts += [plain(warning, "yellow") for warning in printout.warnings]
    if not port:
        return Group(*parts, Text("To start a port, add --fit K --to mine.py."))
    layers = f" and {port.layers} layers" if port.layers else ""
    parts.append(plain(f"Wrote {port.references} ({port.figures} figures{layers}). Fill in {port.module}, then:"))
    return Group(*parts, Unbroken(f"    {_next_command(port)}"))


def _next_command(port: Port) -> str:
    module = str(port.module)
    return f"repro run {shlex.quote('./' * module.startswith('-') + module)} --seeds 20"


def _positions(fit: PrintedFit) -> str:
    known = [row.position for row in fit.rows if row.position is not None]
    span = f"{fit.counter.removesuffix('s')}s {known[0]}-{known[-1]}" if known else "unnumbered"
    span = f"{fit.counter} {known[0]}" if len(known) == 1 else span
    gaps = not known or len(fit.rows) != known[-1] - known[0] + 1
    return span + (f" of {fit.planned}" if fit.planned else "") + (f" ({len(fit.rows)} shown)" if gaps else "")
