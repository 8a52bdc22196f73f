"""MNIST and Fashion-MNIST, which ship with the package, and what a notebook's data code needs in place of Keras.

Credit and licences are in LICENSES.md.
"""

import gzip
import hashlib
import os
from pathlib import Path

import torchvision

from repro.data.randomness import begin_draw
from repro.data.splits import Data
from repro.datasets.arrays import load_fashion_mnist, load_mnist, normalize, pad_sequences, to_categorical
from repro.datasets.pipeline import Pipeline
from repro.errors import ReproError, option
from repro.files import cache_folder, write_atomically

__all__ = [
    "Pipeline",
    "begin_draw",
    "fashion_mnist",
    "load_fashion_mnist",
    "load_mnist",
    "mnist",
    "normalize",
    "pad_sequences",
    "to_categorical",
]

_ARCHIVES = {"MNIST": "mnist", "FashionMNIST": "fashion-mnist"}
_UNPACKED_SHA256 = {
    "MNIST": {
        "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    },
    "FashionMNIST": {
        "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    },
}


def mnist() -> Data:
    """60,000 training and 10,000 test digits. Models get them as (N, 1, 28, 28), divided by 255."""
    return _load("MNIST")


def fashion_mnist() -> Data:
    """60,000 training and 10,000 test garments. Models get them as (N, 1, 28, 28), divided by 255."""
    return _load("FashionMNIST")


def _load(name: str) -> Data:
    root = _verified_root(name)
    train, test = (getattr(torchvision.datasets, name)(root, train=train) for train in (True, False))
    return Data(
        (train.data[:, None], train.targets),
        test=(test.data[:, None], test.targets),
        scale=255,
        classes=[label.partition(" - ")[0] for label in train.classes],
    )


def _verified_root(name: str) -> Path:
    """The user's torchvision folder, which is only read, or else the cache, which is repaired as needed."""
    chosen = os.environ.get("REPRO_DATA_DIR")
    root = Path(chosen).expanduser() if chosen else cache_folder("data")
    for file, checksum in _UNPACKED_SHA256[name].items():
        path = root / name / "raw" / file
        if _sha256(path) == checksum:
            continue
        if chosen:
            raise ReproError(
                f"{path} is missing or damaged. Point {option('data_dir')} or REPRO_DATA_DIR at a torchvision folder "
                f"that holds {name}/raw, or leave both out to use the copy that ships with repro."
            )
        archive = Path(__file__).parent / _ARCHIVES[name] / f"{file}.gz"
        write_atomically(path, gzip.decompress(archive.read_bytes()))
        if _sha256(path) != checksum:
            raise ReproError(f"{archive} is damaged. Install repro again.")
    return root


def _sha256(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
