"""Run the source one statement at a time."""

import ast
import os
import sys
from pathlib import Path
from typing import Any, Callable, List

from .job import Job
from .report import Report, described


class Runner:
    def __init__(self, job: Job, report: Report) -> None:
        self.cell = 0
        self.place = ""
        self.has_drawn = False
        self._job = job

    def run(self, note_failure: Callable[[str, bool], None]) -> None:
        os.chdir(Path(self._job.source).parent)
        sys.argv = [self._job.source]
        namespace = {"__name__": "__main__", "__file__": self._job.source}
        for statement in ast.parse(self._job.cells[0]).body:
            self.place = f"line {statement.lineno}"
            text = ast.dump(statement)
            self.has_drawn = self.has_drawn or "default_rng" in text
            try:
                exec(compile(ast.Module([statement], []), self._job.source, "exec"), namespace)
            except Exception as error:
                note_failure(f"{self.place} failed with {described(error)}", False)
                return

    def check_inputs_of_fit(self, layers: List[Any]) -> None:
        pass

    def note_fit(self) -> None:
        pass

    def note_made_up(self, what: str) -> None:
        pass
