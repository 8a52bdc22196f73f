"""The user's own folder of data sets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

VARIABLE = "REPRO_DATA_DIR"


@contextmanager
def data_dir(folder: Path | None) -> Iterator[None]:
    """`repro.datasets` takes no arguments, so the option reaches it through the environment."""
    if folder is None:
        yield
        return
    before = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = str(folder)
    try:
        yield
    finally:
        if before is None:
            del os.environ[VARIABLE]
        else:
            os.environ[VARIABLE] = before
