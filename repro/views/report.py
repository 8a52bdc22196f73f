"""One self-contained HTML page of a stored run."""

import base64
import os
from pathlib import Path

import jinja2

from repro.files import cache_folder, write_output
from repro.runs.store import Folder, StoredRun
from repro.views import cells

SYMBOLS = {"reproduced": "✓", "differs": "✗", "failed": "✗", "inconclusive": "?"}


def write_report(run: StoredRun, path: Path) -> Path:
    if not os.access(Path.home(), os.W_OK):  # or matplotlib complains, and scans all fonts anew each time
        os.environ.setdefault("MPLCONFIGDIR", str(cache_folder("matplotlib")))
    from repro.views import charts

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    experiments = [
        (entry, outcome, Folder(run.folder).read_pictures(entry.name))
        for entry, outcome in zip(run.record.experiments, run.experiments, strict=True)
    ]
    page = pages.get_template("report.html").render(
        run=run, experiments=experiments, words=cells, charts=charts, symbols=SYMBOLS
    )
    write_output(path, cells.printable(page).encode())
    return path
