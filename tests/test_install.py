"""The main job from an empty folder, after each way of installing."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_fresh_install(source, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    pip, target = [tmp_path / "venv" / "bin" / "pip", "-q"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", ROOT], check=True, env=environment)
        (target,) = Path().glob("*.whl")
        assert {name.split("/")[0] for name in zipfile.ZipFile(target).namelist() if "dist-info" not in name} == {
            "repro"
        }
    subprocess.run([*pip, "install", target], check=True, env=environment)
    (folder := tmp_path / "dossier vidé").mkdir()
    (folder / "experiments").mkdir()
    command = tmp_path / "venv" / "bin" / "repro"
    ran = subprocess.run(
        [command, "run", "all", "--json"], cwd=folder, env=environment, capture_output=True, check=True
    )
    assert [experiment["verdict"] for experiment in json.loads(ran.stdout)["experiments"]] == ["reproduced"] * 5
    subprocess.run([command, "report"], cwd=folder, env=environment, check=True)
