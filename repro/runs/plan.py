"""Check all that can be checked before any training, and write down what the run is going to do."""

import pickle
import platform
import shutil
import subprocess
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import cloudpickle
import msgspec
import torch

import repro
from repro.data.folder import data_dir
from repro.errors import ReproError, describe, option
from repro.experiment import catalogue
from repro.experiment.catalogue import Loaded
from repro.experiment.fit import Fit
from repro.experiment.loading.neighbours import Neighbours
from repro.files import write_atomically, write_json
from repro.hardware.arithmetic import repeatable
from repro.hardware.device import choose_device, device_name
from repro.runs.settings import Settings, Slurm
from repro.runs.slurm import require_slurm
from repro.runs.spreads import check_can_save_spread
from repro.runs.store import BUILT_IN, IN_MEMORY, Entry, Folder, Record
from repro.sources.recording.format import recording_beside
from repro.training.seeds import load_all_data


@dataclass(frozen=True)
class Plan:
    folder: Folder
    record: Record
    loaded: list[Loaded]

    @property
    def data_dir(self) -> Path | None:
        if not self.record.data_dir:
            return None
        as_stored = self.folder.resolve(self.record.data_dir)
        if as_stored.is_dir():
            return as_stored
        # If it is gone, REPRO_DATA_DIR or the shipped copy serves. A resume checks that the data is the same.
        return next((place for place in self.folder.places(self.record.data_dir) if any(place.glob("*/raw"))), None)


def new_plan(
    loaded: list[Loaded],
    settings: Settings,
    results: Path,
    *,
    jobs: int,
    slurm: Slurm | None,
    data: Path | None,
    save_weights: bool,
    save_spread: bool,
) -> Plan:
    if slurm:
        require_slurm()
    if data:
        _check_data_dir(data, loaded)
    if save_spread:
        for item in loaded:
            check_can_save_spread(item, settings)
    for item in loaded:
        recording_beside(item.file)  # a damaged one is named before any training
    folder = Folder.create(results)
    try:
        record = Record(
            id=folder.path.name,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            settings=settings,
            settings_digest=_digest(settings),
            jobs=jobs,
            slurm=slurm,
            data_dir=folder.portable(data) if data else None,
            save_weights=save_weights,
            save_spread=save_spread,
            versions=_versions(),
            git_commit=_git_commit(loaded),
            experiments=[_entry(item, settings, folder) for item in loaded],
        )
        for item, entry in zip(loaded, record.experiments, strict=True):
            write_json(folder.path / item.name / "references.json", item.experiment.references)
            needs_pickle = bool(slurm) or (entry.seeds > 1 and jobs > 1)
            if not item.file and (needs_pickle or entry.seeds > 1 or _has_random_figures(item)):
                _store_pickle(item, folder, needs_pickle)
        folder.write_record(record)
    except BaseException:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise
    return Plan(folder, record, loaded)


def resumed_plan(folder: Folder) -> Plan:
    """Refuses if the remaining seeds would not be those of an uninterrupted run."""
    record = folder.read_record()
    if _digest(record.settings) != record.settings_digest:
        raise _changed("The settings in run.json")
    for library in ("repro", "torch"):
        then = record.versions.get(library)
        now = _versions()[library]
        if now != then:
            raise _changed(f"The version of {library} (from {then} to {now})")
    plan = Plan(folder, record, [_reload(entry, folder) for entry in record.experiments])
    for entry, item in zip(record.experiments, plan.loaded, strict=True):
        if _has_seeds_to_train(entry, folder):
            _check_same_conditions(plan, entry)
        if not folder.is_finished(entry):  # it will be judged by the spread that is saved now
            write_json(folder.path / item.name / "references.json", item.experiment.references)
    return plan


def needs_many_seeds(item: Loaded, saves_spread: bool) -> bool:
    return _has_random_figures(item) and (saves_spread or not item.experiment.references.spread)


def _has_random_figures(item: Loaded) -> bool:
    return bool(item.experiment.references.figures) and not item.experiment.deterministic


def pickle_file(folder: Folder, name: str) -> Path:
    return folder.scratch / f"{name}.pickle"


def _entry(item: Loaded, settings: Settings, folder: Folder) -> Entry:
    return Entry(
        name=item.name,
        title=item.title,
        origin=_origin(item, folder),
        fingerprint=item.fingerprint,
        seeds=1 if item.experiment.deterministic else settings.seeds or 1,
        changes=_changes(item, settings),
        code_digest=item.code_digest,
        notes=list(item.notes),
    )


def _origin(item: Loaded, folder: Folder) -> str:
    if not item.file:
        return IN_MEMORY
    if item.file in catalogue.built_in().values():
        return BUILT_IN
    return folder.portable(item.file)


def _changes(item: Loaded, settings: Settings) -> list[str]:
    """The settings that the run overrides, each with the values that the experiment's fits have."""
    fits = item.experiment.fits
    own_values: dict[str, set[object]] = {}
    if settings.lr is not None:
        with catalogue.running(item.experiment):
            own_values["lr"] = {_rate(fit) for fit in fits}
    if settings.epochs is not None:
        own_values["epochs"] = {fit.epochs - fit.initial_epoch for fit in fits}
    if settings.batch_size is not None:
        own_values["batch_size"] = {fit.batch_size for fit in fits}
    changes = []
    for name, old_values in own_values.items():
        new_value = getattr(settings, name)
        if old_values != {new_value}:
            was = " and ".join(sorted(str(value) for value in old_values))
            changes.append(f"{name.replace('_', ' ')} {new_value} (was {was})")
    return changes


def _rate(fit: Fit) -> float | str:
    try:
        return float(fit.optimizer([torch.nn.Parameter(torch.zeros(1, 1))]).param_groups[0]["lr"])
    except Exception:  # it needs the real model; training will tell if it is broken
        return "another"


def _check_data_dir(folder: Path, loaded: list[Loaded]) -> None:
    from repro import datasets

    with data_dir(folder):
        for shipped in (datasets.mnist, datasets.fashion_mnist):
            if any(fit.data is shipped for item in loaded for fit in item.experiment.fits):
                shipped()
    if not folder.is_dir():
        remedy = f"Point {option('data_dir')} or REPRO_DATA_DIR at a torchvision folder."
        raise ReproError(f"There is no folder {folder}. {remedy}")


def _store_pickle(item: Loaded, folder: Folder, needed: bool) -> None:
    try:
        content = cloudpickle.dumps(item.experiment)
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        if needed:
            raise ReproError(
                f"{item.name} cannot reach the workers ({error}). Put it in a file, or use jobs=1."
            ) from None
    else:
        write_atomically(pickle_file(folder, item.name), content)


def _reload(entry: Entry, folder: Folder) -> Loaded:
    if entry.origin == IN_MEMORY:
        file = pickle_file(folder, entry.name)
        if not file.exists():
            raise ReproError(f"{entry.name} was defined in memory, and is not kept with this run. Start a new run.")
        return Loaded(entry.name, pickle.loads(file.read_bytes()))
    (item,) = catalogue.load_all([entry.name if entry.origin == BUILT_IN else _find_again(entry, folder)])
    if item.fingerprint != entry.fingerprint:
        raise _changed(f"The code or the references of {entry.name}")
    return item


def _find_again(entry: Entry, folder: Folder) -> Path:
    """The experiment's file, wherever the run has moved. Another file of the same name is never run."""
    files = [place for place in folder.places(entry.origin) if place.is_file()]
    if not files:
        raise ReproError(f"Cannot find {Path(entry.origin).name}. Resume from the project that holds it.")
    for file in files:
        if Neighbours(file).digest == entry.code_digest:
            return file
    raise _changed(f"The code of {entry.name}")


def _has_seeds_to_train(entry: Entry, folder: Folder) -> bool:
    if not folder.has_all_seeds(entry):
        return True
    return not folder.verdict_file(entry.name).exists() or any(run.error for run in folder.read_seeds(entry.name))


def _check_same_conditions(plan: Plan, entry: Entry) -> None:
    record = plan.record
    if record.slurm:
        require_slurm()
    else:
        choose_device(record.settings.device)
    stored = (plan.folder.read_seed(entry.name, seed) for seed in plan.folder.stored_seeds(entry.name))
    earlier = next((run for run in stored if not run.error), None)
    if earlier is None:
        return
    if not record.slurm:
        hardware = device_name(torch.device(record.settings.device))
        if hardware != earlier.hardware:
            raise _changed(f"The hardware (from {earlier.hardware} to {hardware})")
    if _data_checksums(plan, entry, earlier.seed) != [fit.data_checksum for fit in earlier.fits]:
        raise _changed(f"The data of {entry.name}")


def _data_checksums(plan: Plan, entry: Entry, seed: int) -> list[str]:
    # Loaded anew: `data()` may draw from a generator in its module, and would give training other data afterwards.
    loaded = _reload(entry, plan.folder)
    if loaded.file and loaded.differs_by_seed:
        loaded = catalogue.load(loaded.file, seed)
    experiment = loaded.experiment
    cpu = torch.device("cpu")
    with catalogue.running(experiment), data_dir(plan.data_dir), repeatable(cpu, plan.record.settings.threads):
        try:
            return [data.checksum for data in load_all_data(experiment, cpu, seed)]
        except Exception as error:
            raise ReproError(describe(error)) from error


def _digest(settings: Settings) -> str:
    return f"{zlib.crc32(msgspec.json.encode(settings)):08x}"


def _changed(what: str) -> ReproError:
    return ReproError(f"{what} changed since the run began. Undo that, or start a new run.")


def _versions() -> dict[str, str]:
    return {
        "repro": repro.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torchvision": version("torchvision"),
        "numpy": version("numpy"),
        "scipy": version("scipy"),
    }


def _git_commit(loaded: list[Loaded]) -> str | None:
    """Of the repository that holds the first experiment, or else the present folder."""
    if not shutil.which("git"):
        return None
    places = [Path.cwd()]
    if loaded[0].file:
        places.insert(0, loaded[0].file.parent)
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    for place in places:
        commit = subprocess.run(command, cwd=place, capture_output=True, text=True, check=False).stdout.strip()
        if commit:
            return commit
    return None
