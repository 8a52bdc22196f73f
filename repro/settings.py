"""The options of a run. They are stored with it, so that it can be resumed and repeated."""

import math
from numbers import Integral, Real

from msgspec import Struct

from repro.errors import ReproError
from repro.measurements import Pace

LAST_SEED = 2**32 - 1  # NumPy's limit
MOST_SEEDS = 100_000
MOST_EPOCHS = 10_000_000
MOST_WORKERS = 1_000  # Slurm's default limit on an array is 1,001


class Slurm(Struct, frozen=True):
    """Run the seeds as a job array. The time and the GPUs are for each job."""

    partition: str | None = None
    minutes: int = 60
    gpus: int = 0
    account: str | None = None

    def __post_init__(self) -> None:
        require_whole("--time", self.minutes, 1, 10**6)
        require_whole("--gpus", self.gpus, 0, 1)  # a seed uses one device


class Settings(Struct, frozen=True, kw_only=True):
    """All that decides a seed's numbers, apart from the experiment itself."""

    seed: int = 0
    seeds: int = 1
    lr: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    device: str = "cpu"
    threads: int = 1
    pace: Pace = "auto"

    def __post_init__(self) -> None:
        require_whole("--seeds", self.seeds, 1, MOST_SEEDS)
        require_whole("--seed", self.seed, 0, LAST_SEED + 1 - self.seeds)
        require_whole("--epochs", self.epochs, 1, MOST_EPOCHS)
        require_whole("--batch-size", self.batch_size, 1, 2**31)
        require_whole("--threads", self.threads, 1, 256)
        if self.lr is not None and not (isinstance(self.lr, Real) and 0 < self.lr < math.inf):
            raise ReproError(f"--lr must be a finite number above 0, not {self.lr!r}.")


def require_whole(option: str, value: object, least: int, most: int) -> None:
    if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
        raise ReproError(f"{option} must be a whole number from {least} to {most:,}, not {value!r}.")
