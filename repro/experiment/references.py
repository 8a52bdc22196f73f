"""What a run is held against: the numbers that a source printed, their spread over seeds, and thresholds."""

import math
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct, structs

from repro.errors import ReproError, unknown
from repro.files import read_json
from repro.measurements import Hyperparameters, Key, Layer, Reading

Counted = Annotated[int, Meta(ge=1)]
FEWEST_RUNS = 8  # below this, a standard deviation says too little to judge by


class Figure(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One printed number. The text is kept, because its digits say how exact it is."""

    metric: str
    text: str
    fit: Counted = 1
    epoch: Counted | None = None
    sample: Annotated[int, Meta(ge=0)] | None = None
    readings: tuple[Reading, ...] = ()  # what the release may have printed in place of the true mean

    def __post_init__(self) -> None:
        float(self.text)

    @property
    def key(self) -> Key:
        return Key(self.metric, self.fit, self.epoch, self.sample)

    @property
    def value(self) -> float:
        return float(self.text)


class Fact(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Something printed about the data or the model as a whole."""

    name: Literal["train shape", "test shape", "dtype", "total params", "trainable params", "non-trainable params"]
    text: str
    fit: Counted = 1


class Column(Struct, frozen=True, omit_defaults=True):
    """One value for each run. Figures that are nearly the same number share a column."""

    keys: list[Key]
    values: list[float]
    printed: str | None = None  # what the references said when a port's runs were saved


class Spread(Struct, frozen=True, omit_defaults=True):
    """The figures of right runs, over many seeds."""

    origin: str
    original: bool  # run in the source's own framework, and not saved from a port
    seeds: list[int]
    columns: list[Column]
    hyperparameters: list[Hyperparameters] = []
    reading: Reading | None = None

    def __post_init__(self) -> None:
        whole = all(len(c.values) == len(self.seeds) and all(map(math.isfinite, c.values)) for c in self.columns)
        if len(self.seeds) < FEWEST_RUNS or not whole:
            raise ValueError(f"each column needs a finite value for each of at least {FEWEST_RUNS} seeds")


class References(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Everything that a source printed."""

    format: int = 1
    source: str = ""
    keras: str | None = None  # the release that the output points to
    counter: Literal["epoch", "step"] = "epoch"  # the source's word for a position; steps count from 0
    steps_per_epoch: int | None = None
    train_samples: int | None = None
    stopped_early: bool = False  # a callback ended the first fit at its last printed epoch
    figures: list[Figure] = []
    facts: list[Fact] = []
    layers: list[Layer] = []  # the summary of the first fit's model, with channels last
    spread: Spread | None = None

    @classmethod
    def beside(cls, module: str | Path) -> Self:
        """Read `NAME.references.json`, and `NAME.spread.json` if there is one, from beside `NAME.py`."""
        found = read_json(references_path(module), cls, "Restore it, or write it again with `repro import`.")
        if not spread_path(module).exists():
            return found
        spread = read_json(spread_path(module), Spread, "Restore it, or delete it and use --save-spread.")
        return structs.replace(found, spread=spread)

    def without(self, *metrics: str) -> Self:
        """Leave out metrics that the port does not compute, with their `val_` and `test_` forms."""
        known = sorted({name for figure in self.figures for name in (figure.metric, figure.key.quantity)})
        for metric in set(metrics).difference(known):
            raise unknown("metric", metric, known)
        kept = [figure for figure in self.figures if not {figure.metric, figure.key.quantity} & set(metrics)]
        return structs.replace(self, figures=kept)

    def __repr__(self) -> str:
        return f"<References: {len(self.figures)} figures, {len(self.layers)} layers>"


def references_path(module: str | Path) -> Path:
    return Path(module).with_suffix(".references.json")


def spread_path(module: str | Path) -> Path:
    return Path(module).with_suffix(".spread.json")


@dataclass(frozen=True)
class Threshold:
    """A bound on a metric, at the last epoch or at its best one."""

    metric: str
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    epoch: Literal["last", "best"] = "last"
    fit: int = 1

    @property
    def key(self) -> Key:
        return Key(self.metric, self.fit)

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.at_least, self.at_most) if bound is not None]
        if len(bounds) != 1 or not math.isfinite(bounds[0]):
            raise ReproError(f"The threshold on {self.metric} needs one finite bound: at_least or at_most.")
        if self.epoch not in ("last", "best"):
            raise unknown("threshold epoch", str(self.epoch), ("last", "best"))
