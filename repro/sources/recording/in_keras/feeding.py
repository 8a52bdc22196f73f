"""Follow where the data of each fit comes from, and send it as the blueprint's `feeding`."""

from typing import Any, Dict, Optional

from .data import Split
from .job import Job
from .library import Library
from .report import Report
from .runner import Runner


class Feedings:
    def __init__(self, library: Library, job: Job, runner: Runner, report: Report) -> None:
        self._report = report

    def note_fit(self, index: int, model: Any, call: Dict[str, Any], train: Split, validation: Optional[Split]) -> None:
        self._report.send("blueprint", index=index, part="feeding", value={})
