"""Run one job: `python -m PACKAGE JOB REPORT`."""

import os
import sys
from pathlib import Path

from .datasets import use_shipped_datasets
from .fits import Fits
from .job import read_job
from .releases import load_keras
from .report import Report, described
from .runner import Runner


def main() -> None:
    job = read_job(sys.argv[1])
    report = Report(sys.argv[2])
    try:
        library, behaves_as = load_keras(job.release)
    except ImportError as error:
        report.send("no_keras", error=described(error))
        return
    report.send("started", keras=library.release, behaves_as=behaves_as)
    use_shipped_datasets(library, Path(job.datasets))
    runner = Runner(job, report)
    runner.run(Fits(library, job, runner, report).note_failure)
    report.send("finished")


if __name__ == "__main__":
    main()
    os._exit(0)  # without waiting for threads that the source has left
