"""Describe how a model computes, as the blueprint's `network`."""

from typing import Any, Dict

from .data import Split
from .job import Job
from .library import Library
from .report import Document
from .runner import Runner


class Networks:
    def __init__(self, library: Library, job: Job, runner: Runner) -> None:
        self._library = library

    def describe(self, model: Any, compiled: Dict[str, Any], train: Split) -> Document:
        return {}
