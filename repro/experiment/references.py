"""What a run is held against: the numbers that a source printed, their spread over seeds, and thresholds."""

import math
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct, structs

from repro.errors import ReproError, option, unknown
from repro.files import read_json
from repro.keras.metric_names import usual_name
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
    """One value for each run. Printed numbers that are nearly the same share a column."""

    keys: list[Key]
    values: list[float]
    printed: str | None = None  # what the references said when a port's runs were saved


class Control(Struct, frozen=True):
    """Runs of a port with a mistake that is made on purpose: its learning rate times this factor."""

    rate_factor: float
    columns: list[Column]  # of the runs that stayed finite, or none if most did not


class Spread(Struct, frozen=True, omit_defaults=True):
    """The metrics of right runs, over many seeds."""

    origin: str
    original: bool  # run in the source's own framework, and not saved from a port
    seeds: list[int]
    columns: list[Column]
    hyperparameters: list[Hyperparameters] = []
    reading: Reading | None = None
    controls: list[Control] = []

    def __post_init__(self) -> None:
        is_whole = all(len(column.values) == len(self.seeds) for column in self.columns)
        is_finite = all(math.isfinite(value) for column in self.columns for value in column.values)
        if len(self.seeds) < FEWEST_RUNS or not is_whole or not is_finite:
            raise ValueError(f"each column needs a finite value for each of at least {FEWEST_RUNS} seeds")


class References(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Everything that a source printed. `repro import` writes it to a file, which the experiment reads:

    Experiment(fit, references=References.beside(__file__))
    """

    format: int = 1
    source: str = ""
    """Where the numbers come from."""
    keras: str | None = None
    """The release that the output points to."""
    counter: Literal["epoch", "step"] = "epoch"
    """The source's word for a position in training. Steps count from 0."""
    steps_per_epoch: int | None = None
    """The steps in an epoch of the first fit."""
    train_samples: int | None = None
    """The rows that the first fit trained on."""
    stopped_early: bool = False
    """Whether a callback ended the first fit at its last printed epoch."""
    figures: list[Figure] = []
    """The printed metrics and predictions."""
    facts: list[Fact] = []
    """The printed shapes of the data, and totals of parameters."""
    layers: list[Layer] = []
    """The summary of the first fit's model, with channels last."""
    spread: Spread | None = None
    """The same metrics in many right runs. With it, one seed is enough for a verdict."""

    @classmethod
    def beside(cls, module: str | Path) -> Self:
        """Read `NAME.references.json`, and `NAME.spread.json` if there is one, from beside `NAME.py`."""
        found = read_json(references_path(module), cls, "Restore it, or write it again with `repro import`.")
        if not spread_path(module).exists():
            return found
        spread = read_json(
            spread_path(module), Spread, f"Restore it, or delete it and use {option('save_spread', True)}."
        )
        return structs.replace(found, spread=spread)

    def without(self, *metrics: str) -> Self:
        """Leave out metrics that the port does not compute, with their `val_` and `test_` forms.

        References.beside(__file__).without("auc", "lr")
        """

        def names_of(figure: Figure) -> set[str]:
            return {usual_name(figure.metric), usual_name(figure.key.quantity)}

        known = sorted({name for figure in self.figures for name in names_of(figure)})
        for metric in metrics:
            if usual_name(metric) not in known:
                raise unknown("metric", metric, known)
        left_out = {usual_name(metric) for metric in metrics}
        kept = [figure for figure in self.figures if not names_of(figure) & left_out]
        return structs.replace(self, figures=kept)

    def __repr__(self) -> str:
        return f"<References: {len(self.figures)} printed numbers, {len(self.layers)} layers>"


def references_path(module: str | Path) -> Path:
    return Path(module).with_suffix(".references.json")


def spread_path(module: str | Path) -> Path:
    return Path(module).with_suffix(".spread.json")


@dataclass(frozen=True)
class Threshold:
    """A bound that the median over seeds has to keep. Give either `at_least` or `at_most`.

    Experiment(fit, thresholds=[Threshold("val_accuracy", at_least=0.95, epoch="best")])
    """

    metric: str
    """Its name as Keras prints it, such as "loss" or "val_accuracy". "test_accuracy" is measured after training."""
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    epoch: Literal["last", "best"] = "last"
    """Which epoch of each seed counts: its last, or the one that is best for the bound."""
    fit: int = 1
    """Which of the experiment's fits, counted from 1."""

    @property
    def key(self) -> Key:
        return Key(self.metric, self.fit)

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.at_least, self.at_most) if bound is not None]
        if len(bounds) != 1 or not math.isfinite(bounds[0]):
            raise ReproError(f"The threshold on {self.metric} needs one finite bound: at_least or at_most.")
        if self.epoch not in ("last", "best"):
            raise unknown("threshold epoch", str(self.epoch), ("last", "best"))
