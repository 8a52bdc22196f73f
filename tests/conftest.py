import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from builder import module
from hypothesis import settings

from repro.cli import main

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
SHARED = ROOT.parent / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared folder")

TINY = module()


def pytest_collection_modifyitems(items):
    import torch

    present = {"cuda": torch.cuda.is_available(), "slurm": _slurm_is_up()}
    for item in items:
        for marker, there in present.items():
            if item.get_closest_marker(marker) and not there:
                item.add_marker(pytest.mark.skip(reason=f"needs {marker}"))


def _slurm_is_up():
    """Without a configuration, Slurm's commands would look for a controller on the network."""
    is_configured = "SLURM_CONF" in os.environ or Path("/etc/slurm/slurm.conf").exists()
    if not is_configured or not shutil.which("scontrol"):
        return False
    return subprocess.run(["scontrol", "ping"], capture_output=True).returncode == 0


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(ROOT), prepend=":")
        patch.delenv("REPRO_DATA_DIR", raising=False)
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def first(self):
        return self.json["experiments"][0]

    @property
    def words(self):
        """Standard output without its line wrapping."""
        return " ".join(self.out.split())


@pytest.fixture
def cli(capfd):
    """The command line, in this process, which saves importing torch for each call."""

    def call(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Finished(status, *capfd.readouterr())

    return call


def start(*arguments, **options):
    command = [sys.executable, "-m", "repro", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    out, err = process.communicate(timeout=600)
    return Finished(process.returncode, out, err)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return path


def edited(text, *changes):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def edited_built_in(name, *changes):
    """A copy of a built-in experiment in the present folder, with each old text replaced by the new one after it."""
    for kind in ("references", "spread"):
        shutil.copy(ROOT / "experiments" / f"{name}.{kind}.json", ".")
    return write(f"{name}.py", edited((ROOT / "experiments" / f"{name}.py").read_text(), *changes))
