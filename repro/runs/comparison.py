"""Two stored runs side by side: what moved, and what was different about them."""

from dataclasses import dataclass
from statistics import median

from msgspec import structs

from repro.errors import ReproError
from repro.runs.store import StoredRun
from repro.verdict.movement import Movement, movements, vanished_metrics


@dataclass(frozen=True, repr=False)
class StoredComparison:
    before: str
    after: str
    movements: list[Movement]
    differences: dict[str, tuple[str, str]]  # of settings, versions, device and verdicts
    unfinished: list[str]  # experiments that both runs have, and that one has no metrics for
    vanished: list[str]  # experiments and metrics that only the first run has

    @property
    def same(self) -> bool:
        """Whether every final metric of the first run is in the second, and known to be within noise."""
        if self.unfinished or self.vanished:
            return False
        return all(movement.status == "same" for movement in self.movements)


def compare_runs(before: StoredRun, after: StoredRun) -> StoredComparison:
    names = {outcome.name for outcome in after.experiments}
    pairs = [(outcome, after[outcome.name]) for outcome in before.experiments if outcome.name in names]
    if len(before.experiments) == len(after.experiments) == 1:  # perhaps an edited copy under another name
        pairs = [(before.experiments[0], after.experiments[0])]
    if not pairs:
        raise ReproError(f"Runs {before.id} and {after.id} have no experiment in common. Choose two that do.")
    first = _circumstances(before, {earlier.name: earlier.name for earlier, _ in pairs})
    second = _circumstances(after, {later.name: earlier.name for earlier, later in pairs})
    differences = {
        name: (first.get(name, "none"), second.get(name, "none"))
        for name in first | second
        if first.get(name) != second.get(name)
    }
    unfinished = [earlier.name for earlier, later in pairs if not earlier.is_whole or not later.is_whole]
    finished = [(earlier, later) for earlier, later in pairs if earlier.name not in unfinished]
    paired = {earlier.name for earlier, _ in pairs}
    vanished = [outcome.name for outcome in before.experiments if outcome.name not in paired]
    for earlier, later in pairs:
        if earlier.name not in unfinished:
            vanished += [f"{earlier.name} {final.label}" for final in vanished_metrics(earlier, later)]
    return StoredComparison(before.id, after.id, movements(finished), differences, unfinished, vanished)


def _circumstances(run: StoredRun, shared_names: dict[str, str]) -> dict[str, str]:
    """`shared_names` has, for each experiment that is compared, the name that it goes by in both runs."""
    record = run.record
    found: dict[str, object] = {name: getattr(record.settings, name) for name in ("seed", "device", "threads")}
    found["seeds"] = max(entry.seeds for entry in record.experiments)
    found.update(record.versions)
    if record.git_commit:
        found["git commit"] = record.git_commit[:12] + record.git_commit[40:]  # a mark of local edits may follow
    found["hardware"] = ", ".join(sorted({outcome.hardware for outcome in run.experiments if outcome.hardware}))
    found["experiments"] = ", ".join(sorted(entry.name for entry in record.experiments))
    for entry, outcome in zip(record.experiments, run.experiments, strict=True):
        if entry.name not in shared_names:
            continue
        name = shared_names[entry.name]
        found[f"{name} verdict"] = outcome.verdict
        found[f"{name} code"] = entry.fingerprint
        found[f"{name} path"] = ", ".join(outcome.paths)
        for number, used in enumerate(outcome.hyperparameters, 1):
            fit = f"{name} fit {number}" if len(outcome.hyperparameters) > 1 else name
            for setting, value in structs.asdict(used).items():
                found[f"{fit} {setting}"] = value
            if outcome.last_epochs and min(outcome.last_epochs[number - 1]) < used.epochs:
                found[f"{fit} median last epoch"] = f"{median(outcome.last_epochs[number - 1]):g}"
    return {name: str(value) for name, value in found.items() if value not in (None, "")}
