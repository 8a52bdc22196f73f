"""`keras.datasets` gets MNIST and Fashion-MNIST from the copies that ship with repro."""

import gzip
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .library import Library, wrap_everywhere
from .probes import NDArray


def use_shipped_datasets(library: Library, folder: Path) -> None:
    for name in ("mnist", "fashion_mnist"):
        real = getattr(library.keras.datasets, name).load_data
        wrap_everywhere(real, partial(_load, folder / name.replace("_", "-")))


def _load(folder: Path, *args: Any, **kwargs: Any) -> Any:
    return tuple((read_part(folder, part, "images"), read_part(folder, part, "labels")) for part in ("train", "t10k"))


def read_part(folder: Path, part: str, what: str) -> NDArray:
    if what == "labels":
        return _read(folder / f"{part}-labels-idx1-ubyte.gz", header=8)
    return _read(folder / f"{part}-images-idx3-ubyte.gz", header=16).reshape(-1, 28, 28)


def _read(path: Path, header: int) -> NDArray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), "uint8", offset=header).copy()
