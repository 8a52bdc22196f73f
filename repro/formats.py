"""The version of each stored format, and the migrations that bring older files up to it.

To change a format, add a migration to its list. Its version is one more than the number of its migrations.
"""

import math
from collections.abc import Callable
from typing import Any

Document = dict[str, Any]
Migration = Callable[[Document], None]  # edits a document of one version into the next


def _only_additions(document: Document) -> None:
    """The next version adds what an older release would misread, and an older file is valid as it is."""


def _count_steps(seed: Document) -> None:
    """Format 1 did not record the steps of an epoch, which was always one pass over all rows."""
    for fit in seed.get("fits", []):
        settings = fit["hyperparameters"]
        rows = fit["structure"]["splits"]["train"][0]
        fit["steps"] = [math.ceil(rows / settings["batch_size"])] * settings["epochs"]


def _rename_terms(outcome: Document) -> None:
    for check in outcome.get("checks", []):
        if check["kind"] == "slope":
            check["kind"] = "trend"
    for final in outcome.get("finals", []):
        if "grain" in final:
            final["resolution"] = final.pop("grain")


# By the name of the class that a file holds.
_MIGRATIONS: dict[str, list[Migration]] = {
    "Record": [_only_additions],  # run.json; 2 has more Slurm options and controls, and may leave the seeds open
    "Measurements": [_count_steps],  # seed-0.json
    "Outcome": [_rename_terms],  # verdict.json; 2 also has more kinds of checks
    "_Pictures": [],  # pictures.json
    "Recording": [],  # NAME.recording.json
    "References": [],  # NAME.references.json
    "Spread": [_only_additions],  # NAME.spread.json; 2 has controls, and the printed numbers that it was saved for
}


def current_version(kind: type) -> int:
    return len(_MIGRATIONS[kind.__name__]) + 1


def migrate(document: Document, kind: type) -> None:
    """Bring a document of any earlier version up to the current one."""
    version = document["format"]
    for migration in _MIGRATIONS[kind.__name__][version - 1 :]:
        try:
            migration(document)
        except (LookupError, TypeError, ArithmeticError, AttributeError) as error:  # it has not been validated yet
            raise ValueError(f"not of format {version}: {error!r}") from None
    document["format"] = current_version(kind)
