"""Train seeds once through `repro.run`, so that many verdicts can share them."""

from pathlib import Path
from typing import Any

import repro
from repro.measurements import Measurements
from repro.runs.store import Folder


def trained(experiment: Path | repro.Experiment, results: Path, **options: Any) -> list[Measurements]:
    """It goes on from a run that `results` holds."""
    earlier = next(results.glob("*/run.json"), None)
    if earlier:
        run = repro.resume(earlier.parent, progress=False)
    else:
        run = repro.run(experiment, results=results, progress=False, **options)
    return Folder(run.folder).read_seeds(run.experiments[0].name)
