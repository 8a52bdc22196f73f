"""The options of a run. They are stored with it, so that it can be resumed and repeated."""

import math
import re
from numbers import Integral, Real

from msgspec import Struct, field

from repro.errors import ReproError, option, spelled
from repro.measurements import CompileMode
from repro.verdict import stages

LAST_SEED = 2**32 - 1  # NumPy's limit
MOST_SEEDS = 100_000
MOST_EPOCHS = 10_000_000
MOST_WORKERS = 1_000  # Slurm's default limit on an array is 1,001


class Slurm(Struct, frozen=True):
    """Run the seeds as a job array. The time, the GPUs and the memory are for each job.

    What is left out comes from your `SBATCH_*` variables, or else from the cluster. The time is then 60 minutes.
    """

    partition: str | None = None
    minutes: int | None = None
    gpus: int = 0
    account: str | None = None
    mem: str | int | None = None  # as sbatch takes it: "8G", or a number of megabytes
    qos: str | None = None
    constraint: str | None = None

    def __post_init__(self) -> None:
        require_whole(slurm_option("minutes"), self.minutes, 1, 10**6)
        require_whole(slurm_option("gpus"), self.gpus, 0, 1)  # a seed uses one device
        if self.mem is not None and not re.fullmatch(r"[0-9]+([KMGT]B?)?", str(self.mem), re.IGNORECASE):
            raise ReproError(f"{slurm_option('mem')} must be a size such as 8G or 500M, not {self.mem!r}.")
        for name in ("partition", "account", "qos", "constraint"):
            value = getattr(self, name)
            # Each becomes a line of a shell script.
            if value is not None and not (isinstance(value, str) and value.isprintable()):
                raise ReproError(f"{slurm_option(name)} must be one line of text, not {value!r}.")


def slurm_option(name: str, value: object = None) -> str:
    """A field of `Slurm` as the user would type it: `Slurm(minutes=...)` in Python, and `--time` otherwise."""
    flag = "--time" if name == "minutes" else f"--{name}"
    if value is None:
        return spelled(command=flag, python=f"Slurm({name}=...)")
    return spelled(command=f"{flag} {value}", python=f"Slurm({name}={value!r})")


class Settings(Struct, frozen=True, kw_only=True):
    """All that decides a seed's numbers, apart from the experiment itself."""

    seed: int = 0
    seeds: int | None = None  # None leaves the number to each verdict
    lr: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    device: str = "cpu"
    threads: int = 1
    compile_mode: CompileMode = field(default="auto", name="pace")  # its name in run.json

    def __post_init__(self) -> None:
        require_whole(option("seeds"), self.seeds, 1, MOST_SEEDS)
        require_whole(option("seed"), self.seed, 0, LAST_SEED + 1 - (self.seeds or stages.MOST_SEEDS))
        require_whole(option("epochs"), self.epochs, 1, MOST_EPOCHS)
        require_whole(option("batch_size"), self.batch_size, 1, 2**31)
        require_whole(option("threads"), self.threads, 1, 256)
        if self.lr is not None and not (isinstance(self.lr, Real) and 0 < self.lr < math.inf):
            raise ReproError(f"{option('lr')} must be a finite number above 0, not {self.lr!r}.")


def require_whole(name: str, value: object, least: int, most: int) -> None:
    if value is None:
        return
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ReproError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
