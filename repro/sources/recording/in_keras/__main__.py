"""Run one job: `python -m PACKAGE JOB REPORT`."""

import os
import sys
from pathlib import Path

from . import notebook
from .datasets import use_shipped_datasets
from .fits import Fits
from .job import read_job
from .mirror import Mirror
from .releases import load_keras
from .report import Report
from .runner import Runner


def main() -> None:
    notebook.end_with_parent()
    job = read_job(sys.argv[1])
    report = Report(sys.argv[2])
    library, old_names, behaves_as = load_keras(job)
    report.send("started", keras=library.release, behaves_as=behaves_as)
    use_shipped_datasets(library, Path(job.datasets))
    mirror = Mirror(Path(job.mirror), Path(job.source), "\n".join(job.cells), job.blueprints)
    mirror.guard(library.tf)
    notebook.skip_shell()

    def after_statement() -> None:
        old_names.mend_imported()
        notebook.close_windows()

    runner = Runner(job, mirror.source, report, after_statement)
    fits = Fits(library, job, runner, mirror, report)
    runner.run(fits.note_failure, fits.before_cell)
    report.send("finished")


if __name__ == "__main__":
    main()
    os._exit(0)  # without waiting for threads that the source has left
