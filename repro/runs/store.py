"""Runs on disk. docs/formats.md describes the files."""

import getpass
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from msgspec import Meta, Struct, structs

from repro.errors import ReproError, unknown
from repro.files import read_json, write_json, writing
from repro.measurements import Measurements, Pictures
from repro.runs.settings import Settings, Slurm
from repro.verdict.outcome import Outcome, Verdict

BUILT_IN = "built-in"
IN_MEMORY = "in memory"
RUN_ID = re.compile(r"\d{8}-\d{6}-\d{6}")
_WORST_FIRST: tuple[Verdict, ...] = ("failed", "differs", "inconclusive", "reproduced")
_REMEDY = "Restore it, or start a new run."
_USER = "$USER"  # stands for the user's name in a stored path


class Entry(Struct, frozen=True):
    """An experiment as a run plans it."""

    name: Annotated[str, Meta(pattern=r"^[^./\\][^/\\]*$")]  # it names a folder
    title: str
    origin: str  # BUILT_IN, IN_MEMORY, or the file as `portable` writes it
    fingerprint: str
    seeds: int
    changes: list[str] = []
    code_digest: str = ""  # tells its file from another of the same name, after a move
    notes: list[str] = []  # from loading it
    controls: int = 0  # at each wrong rate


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


def control_name(name: str, rate_factor: float) -> str:
    """The folder of an experiment's controls, which stands for its name where seeds are stored."""
    return f"{name}/rate-times-{rate_factor:g}"


def shortest(path: Path) -> str:
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return _USER


def _with_part_replaced(path: str, old: str, new: str) -> str:
    return "/".join(new if part == old else part for part in path.split("/"))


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
            ids = [name for name in known if RUN_ID.fullmatch(name)]
            if ids:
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

    def update_entry(self, entry: Entry) -> None:
        record = self.read_record()
        entries = [entry if other.name == entry.name else other for other in record.experiments]
        self.write_record(structs.replace(record, experiments=entries))

    def seed_file(self, name: str, seed: int, suffix: str = ".json") -> Path:
        return self.path / name / f"seed-{seed}{suffix}"

    def stored_seeds(self, name: str) -> list[int]:
        files = os.listdir(self.path / name) if (self.path / name).is_dir() else []  # noqa: PTH208 (polled, so quick)
        matches = (re.fullmatch(r"seed-(\d+)\.json", file) for file in files)
        return sorted(int(match[1]) for match in matches if match)

    def read_seed(self, name: str, seed: int) -> Measurements:
        return read_json(self.seed_file(name, seed), Measurements, "Delete it, and resume the run.")

    def read_seeds(self, name: str) -> list[Measurements]:
        return [self.read_seed(name, seed) for seed in self.stored_seeds(name)]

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
        outcome = self._read_verdict(entry)
        outcome.notes += entry.notes
        return outcome

    def _read_verdict(self, entry: Entry) -> Outcome:
        path = self.verdict_file(entry.name)
        if not path.exists():
            done = f" ({len(self.stored_seeds(entry.name))} of {entry.seeds} seeds)" if entry.seeds > 1 else ""
            return self._so_far(entry, f"It never finished{done}.")
        outcome = read_json(path, Outcome, "Delete it, and resume the run.")
        failed_for_missing_seeds = outcome.verdict == "failed" and not outcome.seeds
        if failed_for_missing_seeds and self.has_all_seeds(entry):
            return self._so_far(entry, "Its last seeds arrived late, so it has not been judged yet.")
        return outcome

    def _so_far(self, entry: Entry, reason: str) -> Outcome:
        from repro.experiment.references import References
        from repro.verdict.digest import unjudged_outcome

        runs = [run for run in self.read_seeds(entry.name) if not run.error]
        references = read_json(self.path / entry.name / "references.json", References, _REMEDY)
        return unjudged_outcome(entry.name, runs, references, reason)

    def has_all_seeds(self, entry: Entry) -> bool:
        return len(self.stored_seeds(entry.name)) == entry.seeds

    def is_finished(self, entry: Entry) -> bool:
        """Whether every seed is stored and judged, and none crashed."""
        if not self.has_all_seeds(entry) or not self.verdict_file(entry.name).exists():
            return False
        return self.read_outcome(entry).is_whole

    def how_to_resume(self) -> str:
        return f"Go on with: repro run --resume {shlex.quote(shortest(self.path))}"

    def argument(self, portable: str) -> str:
        """A stored path, as it would be typed in the present folder."""
        return shlex.quote(shortest(self.locate(portable)))

    def portable(self, path: Path) -> str:
        """A path without the user's name in it, which also survives moving the project as a whole."""
        path = path.resolve()
        home = Path.home().resolve()
        run = self.path.resolve()
        if path.is_relative_to(home) and not run.is_relative_to(home):
            stored = f"~/{path.relative_to(home).as_posix()}"
        else:
            stored = Path(os.path.relpath(path, run)).as_posix()
        # As in /scratch/NAME. Inside the project, a folder of that name is not named after the user.
        outside = Path.cwd() if path.is_relative_to(Path.cwd()) else path
        if _user_name() in outside.parts:
            return _with_part_replaced(stored, _user_name(), _USER)
        return stored

    def resolve(self, portable: str) -> Path:
        """Where a stored path leads if nothing has moved, or all of it together."""
        path = Path(_with_part_replaced(portable, _USER, _user_name()))
        return (self.path / path.expanduser()).resolve()

    def places(self, portable: str) -> Iterator[Path]:
        """What a stored path may mean after the run has moved. Only those that exist, the likeliest first."""
        as_stored = self.resolve(portable)
        candidates = [as_stored]
        bases = [Path.cwd(), *Path.cwd().parents, *self.path.resolve().parents]
        for start in range(1, len(as_stored.parts)):
            candidates += [base.joinpath(*as_stored.parts[start:]) for base in bases]
        for candidate in dict.fromkeys(candidates):
            if os.path.exists(candidate):  # noqa: PTH110 (Path.exists raises where it may not look)
                yield candidate.resolve()

    def locate(self, portable: str) -> Path:
        return next(self.places(portable), self.resolve(portable))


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
        settings = self.record.settings
        words = ["repro", "run", *(self._target(entry) for entry in self.record.experiments)]
        options = {
            "--seed": settings.seed,
            "--seeds": settings.seeds,
            "--lr": settings.lr,
            "--epochs": settings.epochs,
            "--batch-size": settings.batch_size,
            "--device": settings.device,
            "--threads": settings.threads,
        }
        for flag, value in options.items():
            if value is not None:
                words += [flag, str(value)]
        if settings.compile_mode != "auto":
            words.append(f"--{settings.compile_mode}")
        return shlex.join(words)

    def _target(self, entry: Entry) -> str:
        if entry.origin in (BUILT_IN, IN_MEMORY):
            return entry.name
        file = Folder(self.folder).resolve(entry.origin)
        project = self.folder.resolve().parent.parent
        if file.is_relative_to(project):
            return str(file.relative_to(project))
        return file.name
