"""Runs on disk. docs/formats.md describes the files."""

import os
import re
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from msgspec import Meta, Struct

from repro.errors import ReproError, unknown
from repro.files import read_json, write_json, writing
from repro.measurements import Measurements, Pictures
from repro.settings import Settings, Slurm
from repro.verdict.outcome import Outcome, Verdict

BUILT_IN, IN_MEMORY = "built-in", "in memory"
RUN_ID = re.compile(r"\d{8}-\d{6}-\d{6}")
_WORST_FIRST: tuple[Verdict, ...] = ("failed", "differs", "inconclusive", "reproduced")
_REMEDY = "Restore it, or start a new run."


class Entry(Struct, frozen=True):
    """An experiment as a run plans it."""

    name: Annotated[str, Meta(pattern=r"^[^./\\][^/\\]*$")]  # it names a folder
    title: str
    origin: str  # BUILT_IN, IN_MEMORY, or the file as `portable` writes it
    fingerprint: str
    seeds: int
    changes: list[str] = []


class Record(Struct, frozen=True, kw_only=True):
    id: str
    started: str
    settings: Settings
    settings_digest: str  # shows if they were edited before a resume
    jobs: int
    slurm: Slurm | None = None
    data_dir: str | None = None
    save_weights: bool = False
    save_spread: bool = False
    versions: dict[str, str]
    git_commit: str | None = None
    experiments: Annotated[list[Entry], Meta(min_length=1)]


class _Pictures(Struct):
    fits: list[Pictures]


def shortest(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@dataclass(frozen=True)
class Folder:
    """The files of one run."""

    path: Path

    @classmethod
    def create(cls, results: Path) -> Self:
        """A folder that no other run has. Its name sorts by time."""
        with writing(results):
            results.mkdir(parents=True, exist_ok=True)
            while True:
                path = results / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
                try:
                    path.mkdir()
                except FileExistsError:
                    continue
                return cls(path.absolute())

    @classmethod
    def find(cls, run: str | Path | None, results: Path) -> Self:
        """By id or by folder. The default is the latest with an id, and so never the committed reference run."""
        if run is not None:
            for path in (Path(run), results / run):
                if os.path.exists(path / "run.json"):  # noqa: PTH110 (Path.exists raises on a name that is too long)
                    return cls(path.absolute())
        known = sorted(path.parent.name for path in results.glob("*/run.json"))
        if run is None:
            if ids := list(filter(RUN_ID.fullmatch, known)):
                return cls((results / ids[-1]).absolute())
            raise ReproError(f"There is no run of yours in {results}. Start one with `repro run all`.")
        if known and not os.path.exists(run):  # noqa: PTH110
            raise unknown("run", str(run), known[-5:])
        raise ReproError(f"{run} is not a run: it has no run.json. Give the id or the folder that `repro run` printed.")

    @property
    def scratch(self) -> Path:
        """For what only an unfinished run needs: pickles and Slurm's logs."""
        return self.path / ".scratch"

    def read_record(self) -> Record:
        return read_json(self.path / "run.json", Record, _REMEDY)

    def write_record(self, record: Record) -> None:
        write_json(self.path / "run.json", record)

    def seed_file(self, name: str, seed: int, suffix: str = ".json") -> Path:
        return self.path / name / f"seed-{seed}{suffix}"

    def stored_seeds(self, name: str) -> list[int]:
        files = os.listdir(self.path / name) if (self.path / name).is_dir() else []  # noqa: PTH208 (polled, so quick)
        matches = (re.fullmatch(r"seed-(\d+)\.json", file) for file in files)
        return sorted(int(match[1]) for match in matches if match)

    def read_seed(self, name: str, seed: int) -> Measurements:
        return read_json(self.seed_file(name, seed), Measurements, "Delete it, and resume the run.")

    def write_seed(self, name: str, measurements: Measurements) -> None:
        write_json(self.seed_file(name, measurements.seed), measurements)

    def read_pictures(self, name: str) -> list[Pictures]:
        path = self.path / name / "pictures.json"
        return read_json(path, _Pictures, _REMEDY).fits if path.exists() else []

    def write_pictures(self, name: str, pictures: list[Pictures]) -> None:
        write_json(self.path / name / "pictures.json", _Pictures(pictures))

    def verdict_file(self, name: str) -> Path:
        return self.path / name / "verdict.json"

    def read_outcome(self, entry: Entry) -> Outcome:
        path = self.verdict_file(entry.name)
        if not path.exists():
            done = f" ({len(self.stored_seeds(entry.name))} of {entry.seeds} seeds)" if entry.seeds > 1 else ""
            return Outcome(entry.name, "inconclusive", f"It never finished{done}.")
        outcome = read_json(path, Outcome, "Delete it, and resume the run.")
        failed_for_missing_seeds = outcome.verdict == "failed" and not outcome.seeds
        if failed_for_missing_seeds and self.has_all_seeds(entry):
            return Outcome(entry.name, "inconclusive", "Its last seeds arrived late, so it has not been judged yet.")
        return outcome

    def has_all_seeds(self, entry: Entry) -> bool:
        return len(self.stored_seeds(entry.name)) == entry.seeds

    def is_finished(self, entry: Entry) -> bool:
        """Whether every seed is stored and judged, and none crashed."""
        return self.has_all_seeds(entry) and bool(self.read_outcome(entry).finals)

    def how_to_resume(self) -> str:
        return f"Go on with: repro run --resume {shlex.quote(shortest(self.path))}"

    def argument(self, portable: str) -> str:
        """A stored path, as it would be typed in the present folder."""
        return shlex.quote(shortest(self.resolve(portable)))

    def portable(self, path: Path) -> str:
        """A path without the user's name in it, which also survives moving the project as a whole."""
        path, home = path.resolve(), Path.home().resolve()
        if path.is_relative_to(home) and not self.path.resolve().is_relative_to(home):
            return f"~/{path.relative_to(home).as_posix()}"
        return Path(os.path.relpath(path, self.path.resolve())).as_posix()

    def resolve(self, portable: str) -> Path:
        return (self.path / Path(portable).expanduser()).resolve()


@dataclass(frozen=True, repr=False)
class StoredRun:
    """A run as it was judged. Reading it needs neither torch nor scipy."""

    folder: Path
    record: Record
    experiments: list[Outcome]

    @classmethod
    def read(cls, folder: Folder) -> Self:
        record = folder.read_record()
        return cls(folder.path, record, [folder.read_outcome(entry) for entry in record.experiments])

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def verdict(self) -> Verdict:
        """The worst of its experiments' verdicts."""
        return min((outcome.verdict for outcome in self.experiments), key=_WORST_FIRST.index)

    @property
    def reproduced(self) -> bool:
        return self.verdict == "reproduced"

    def __getitem__(self, name: str) -> Outcome:
        return {outcome.name: outcome for outcome in self.experiments}[name]

    @cached_property
    def command(self) -> str:
        """What repeats the run, from the folder above its results folder."""
        record, folder = self.record, Folder(self.folder)
        words = ["repro", "run"]
        for entry in record.experiments:
            by_name = entry.origin in (BUILT_IN, IN_MEMORY)
            project = self.folder.resolve().parent.parent
            inside = not by_name and folder.resolve(entry.origin).is_relative_to(project)
            path = str(folder.resolve(entry.origin).relative_to(project)) if inside else Path(entry.origin).name
            words.append(entry.name if by_name else path)
        options: dict[str, Any] = {
            "--seed": record.settings.seed,
            "--seeds": record.settings.seeds if record.settings.seeds > 1 else None,
            "--lr": record.settings.lr,
            "--epochs": record.settings.epochs,
            "--batch-size": record.settings.batch_size,
            "--device": record.settings.device,
            "--threads": record.settings.threads,
        }
        words += [str(word) for option in options.items() if option[1] is not None for word in option]
        return shlex.join(words + [f"--{record.settings.pace}"] * (record.settings.pace != "auto"))
