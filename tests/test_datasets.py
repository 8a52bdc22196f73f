import shutil

import pytest
from conftest import finish, start

from repro import ReproError, datasets


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "data"


def test_a_damaged_cache_repairs_itself(cache):
    images, labels = datasets.mnist().train
    assert (images.shape, labels[:5].tolist()) == ((60000, 1, 28, 28), [5, 0, 4, 1, 9])
    file = cache / "MNIST" / "raw" / "train-labels-idx1-ubyte"
    file.write_bytes(file.read_bytes()[:8] + bytes(60000))
    (cache / "MNIST" / "raw" / "t10k-images-idx3-ubyte").unlink()
    assert datasets.mnist().train[1].equal(labels)


@pytest.mark.full
def test_two_runs_that_start_together_both_succeed(cache):
    runs = [
        finish(p).json for p in [start("run", "fashion_mlp", "--epochs", 1, "--threads", 1, "--json") for _ in "ab"]
    ]
    assert runs[0]["id"] != runs[1]["id"]
    assert runs[0]["experiments"][0]["final"] == runs[1]["experiments"][0]["final"] != {}


def test_a_chosen_folder_is_only_read(cache, cli, monkeypatch, tmp_path):
    datasets.fashion_mnist()
    chosen = cache.rename(tmp_path / "mine")
    before = {path: path.stat().st_mtime_ns for path in chosen.rglob("*")}
    assert cli("run", "fashion_mlp", "--epochs", 1, "--data-dir", chosen, "--json").first["matched"] == 4
    assert before == {path: path.stat().st_mtime_ns for path in chosen.rglob("*")} and not cache.exists()

    shutil.rmtree("results")
    refused = cli("run", "all", "--data-dir", chosen)
    assert refused.status == 2 and "MNIST/raw" in refused.err and not (tmp_path / "results").exists()
    monkeypatch.setenv("REPRO_DATA_DIR", str(chosen))
    with pytest.raises(ReproError, match="missing or damaged"):
        datasets.mnist()


def test_with_an_unwritable_cache_a_private_folder_serves(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert len(datasets.mnist().test[1]) == 10000
    next(tmp_path.glob("repro-*")).chmod(0o777)
    with pytest.raises(ReproError, match="not private"):
        datasets.mnist()
