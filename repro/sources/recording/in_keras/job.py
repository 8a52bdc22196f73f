"""What this process is asked to do. It arrives as JSON."""

import json
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional


class Log(NamedTuple):
    """What one fit printed."""

    number: int
    cell: Optional[int]  # None if any may have printed it
    is_from_keras: bool  # or else the source's own code printed it
    epochs: int  # how many it ran
    series: Dict[str, List[float]]


class Job(NamedTuple):
    source: str
    mirror: str  # the folder that stands in for the root of the file system
    datasets: str
    cells: List[str]
    is_script: bool
    logs: List[Log]
    release: Optional[str]  # the one to follow
    family: Optional[str]  # of that release, and its quirks, as `repro.keras.releases` names them
    quirks: List[str]
    imports_keras: bool  # and not only `tensorflow.keras`
    first: int  # the number of the first fit that is wanted
    last: int
    passed_over: List[int]  # numbers between those two that are not wanted
    last_cell: Optional[int]  # in a source with logs, the last one that has to run
    calls_without_log: List[int]  # the indices of those that print one, which the source has not kept
    records_earlier_fits: bool  # because a wanted one may continue them
    blueprints: Optional[str]  # a folder for their files, if a port is to be written


def read_job(path: str) -> Job:
    fields = json.loads(Path(path).read_text(encoding="utf-8"))
    fields["logs"] = [Log(**log) for log in fields["logs"]]
    return Job(**fields)
