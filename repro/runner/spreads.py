"""Keep the seeds of a reproduced run beside its references, so that one seed is enough later."""

import os

from repro.catalogue import Loaded
from repro.errors import ReproError
from repro.references import FEWEST_RUNS
from repro.settings import Settings


def check_can_save_spread(item: Loaded, settings: Settings) -> None:
    references = item.experiment.references
    obstacles = {
        "it has no file to save it beside; put it in one": not item.file,
        "it is deterministic, so one seed is enough already": item.experiment.deterministic,
        "it has no printed figures; add them with `repro import`": not references.figures,
        "it has the spread of the original framework already": references.spread and references.spread.original,
        f"that takes at least {FEWEST_RUNS} seeds; add --seeds 20": settings.seeds < FEWEST_RUNS,
        "its folder is read-only": item.file and not os.access(item.file.parent, os.W_OK),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise ReproError(f"Cannot save a spread for {item.name}: {obstacle}.")
