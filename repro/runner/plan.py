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
from repro import catalogue
from repro.catalogue import Loaded
from repro.errors import ReproError, describe
from repro.experiment import Fit
from repro.files import write_atomically, write_json
from repro.hardware.arithmetic import repeatable
from repro.hardware.device import choose_device, device_name
from repro.runner.slurm import require_slurm
from repro.runner.spreads import check_can_save_spread
from repro.runner.worker import data_dir, load_data
from repro.settings import Settings, Slurm
from repro.store import BUILT_IN, IN_MEMORY, Entry, Folder, Record


@dataclass(frozen=True)
class Plan:
    folder: Folder
    record: Record
    loaded: list[Loaded]

    @property
    def data_dir(self) -> Path | None:
        return self.folder.resolve(self.record.data_dir) if self.record.data_dir else None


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
            if not item.file and (entry.seeds > 1 or slurm):
                _store_pickle(item, folder, needed=jobs > 1 or bool(slurm))
        folder.write_record(record)
    except BaseException:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise
    return Plan(folder, record, loaded)


def resumed_plan(folder: Folder) -> Plan:
    """Refuses if the remaining seeds would not be those of an uninterrupted run."""
    record = folder.read_record()
    plan = Plan(folder, record, [_reload(entry, folder) for entry in record.experiments])
    if _digest(record.settings) != record.settings_digest:
        raise _changed("The settings in run.json")
    for library, then in record.versions.items():
        if (now := _versions().get(library)) != then and library in ("repro", "torch"):
            raise _changed(f"The version of {library} (from {then} to {now})")
    if record.slurm:
        require_slurm()
    else:
        choose_device(record.settings.device)
    for item in plan.loaded:
        _check_same_conditions(plan, item)
    return plan


def pickle_file(folder: Folder, name: str) -> Path:
    return folder.scratch / f"{name}.pickle"


def _entry(item: Loaded, settings: Settings, folder: Folder) -> Entry:
    origin = IN_MEMORY if not item.file else folder.portable(item.file)
    if item.file in catalogue.built_in().values():
        origin = BUILT_IN
    fits = item.experiment.fits
    own: dict[str, set[object]] = {
        "lr": {_rate(fit) for fit in fits} if settings.lr else set(),
        "epochs": {fit.epochs for fit in fits},
        "batch_size": {fit.batch_size for fit in fits},
    }
    changes = [
        f"{name.replace('_', ' ')} {new} (was {' and '.join(sorted(map(str, old)))})"
        for name, old in own.items()
        if (new := getattr(settings, name)) is not None and old != {new}
    ]
    seeds = 1 if item.experiment.deterministic else settings.seeds
    return Entry(item.name, item.title, origin, item.fingerprint, seeds, changes)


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
        raise ReproError(f"There is no folder {folder}. Point --data-dir or REPRO_DATA_DIR at a torchvision folder.")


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
        if not (file := pickle_file(folder, entry.name)).exists():
            raise ReproError(f"{entry.name} was defined in memory, and is not kept with this run. Start a new run.")
        return Loaded(entry.name, pickle.loads(file.read_bytes()))
    (item,) = catalogue.load_all([entry.name if entry.origin == BUILT_IN else folder.resolve(entry.origin)])
    if item.fingerprint != entry.fingerprint:
        raise _changed(f"The code or the references of {entry.name}")
    return item


def _check_same_conditions(plan: Plan, item: Loaded) -> None:
    stored = (plan.folder.read_seed(item.name, seed) for seed in plan.folder.stored_seeds(item.name))
    if not (earlier := next((run for run in stored if not run.error), None)):
        return
    if not plan.record.slurm and earlier.hardware != (now := device_name(torch.device(plan.record.settings.device))):
        raise _changed(f"The hardware (from {earlier.hardware} to {now})")
    cpu = torch.device("cpu")
    with data_dir(plan.data_dir), repeatable(cpu, plan.record.settings.threads):
        try:
            checksums = [load_data(fit, cpu).checksum for fit in item.experiment.fits]
        except Exception as error:
            raise ReproError(describe(error)) from error
    if checksums != [fit.data_checksum for fit in earlier.fits]:
        raise _changed(f"The data of {item.name}")


def _digest(settings: Settings) -> str:
    return f"{zlib.crc32(msgspec.json.encode(settings)):08x}"


def _changed(what: str) -> ReproError:
    return ReproError(f"{what} changed since the run began. Undo that, or start a new run.")


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torchvision", "numpy", "scipy")}
    return {
        "repro": repro.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
    } | libraries


def _git_commit(loaded: list[Loaded]) -> str | None:
    places = [item.file.parent for item in loaded[:1] if item.file] + [Path.cwd()]
    for place in places if shutil.which("git") else ():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        if commit := subprocess.run(command, cwd=place, capture_output=True, text=True, check=False).stdout.strip():
            return commit
    return None
