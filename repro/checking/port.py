"""The step check of a port that is a file, against the recording beside it."""

from pathlib import Path

from repro.checking.check import check_steps
from repro.data.folder import data_dir
from repro.experiment import catalogue
from repro.sources.recording.format import Recording
from repro.training.assembly import Conditions
from repro.verdict.steps import StepCheck


def check_port(file: Path, recording: Recording, overrides: Conditions, data_folder: Path | None = None) -> StepCheck:
    """The file is loaded anew, so that nothing which the check does to it reaches training."""
    experiment = catalogue.load(file).experiment
    with catalogue.running(experiment), data_dir(data_folder):
        return check_steps(experiment, recording, overrides)
