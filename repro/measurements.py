"""What one seed of training measured, and the key that it shares with the references."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct, field

CodePath = Literal["eager", "compiled", "cuda-graph"]

# "fast" tries the fast path however short the fit is. "pinned" has to take it, because earlier seeds did.
CompileMode = Literal["auto", "eager", "fast", "pinned"]


class Reading(StrEnum):
    """What the progress bar of some releases prints in place of the true mean. See docs/keras.md."""

    BATCH_MEANS = "mean of batch means"
    RUNNING_MEANS = "mean of running means"
    HALFWAY_TO_LAST_BATCH = "halfway to last batch"
    BATCH_MEANS_BUT_LAST = "mean of batch means but the last"


class Key(Struct, frozen=True, omit_defaults=True):
    """Which number: a metric of a fit, at a position in training."""

    metric: str
    fit: int = 1
    epoch: int | None = None  # counted from 1; None is after training
    sample: int | None = None  # samples seen so far in the epoch, or the index of a prediction

    @property
    def held_out(self) -> bool:
        return self.metric.startswith(("val_", "test_"))

    @property
    def quantity(self) -> str:
        """The metric without its split: `loss` for `val_loss`."""
        return self.metric.partition("_")[2] if self.held_out else self.metric


class Point(Struct, frozen=True):
    key: Key
    value: float


class Layer(Struct, frozen=True):
    """A row of a layer table. Shapes leave out the batch axis, and None is an axis of any size."""

    name: str
    kind: str
    shape: tuple[int | None, ...] | None
    params: int


class Structure(Struct, frozen=True):
    """What does not depend on the seed."""

    layers: list[Layer]
    shapes: list[tuple[int, ...]]  # of every tensor in a forward pass, since layers may be plain functions
    trainable: int
    non_trainable: int
    splits: dict[str, tuple[int, ...]]  # shape of the inputs of "train", "val" and "test"
    dtype: str
    calls: list[str] | None = None  # the torch functions of a forward pass in training, if they were recorded
    final_calls: list[str] = []  # those after the last weights, which `calls` leaves out
    cuts: list[tuple[tuple[int, ...], tuple[int, ...]]] = []  # shapes before and after slicing or padding
    composite: list[str] = []  # layers that may do the work of several, or return more than Keras's would
    stepwise: bool = False  # the model may go through a sequence one step at a time
    outputs: int = 1
    uncounted: list[str] = []  # splits that are never read to their end, so that their rows are not known


class Hyperparameters(Struct, frozen=True):
    epochs: int
    batch_size: int
    lr: float
    optimizer: str
    loss: str


class FitMeasurements(Struct):
    hyperparameters: Hyperparameters
    structure: Structure
    data_checksum: str
    curves: dict[str, list[float]] = {}  # one value for each epoch
    running: dict[str, list[float]] = {}  # a fit of one epoch has no curve, so it keeps its running means
    running_at: list[int] = []  # after so many samples
    points: list[Point] = []  # mid-epoch means, the evaluation and predictions
    readings: dict[Reading, list[Point]] = {}
    rounding: list[Point] = []  # how far float32 rounding can move a metric of a deterministic fit
    untrained: dict[str, float] = {}  # the metrics of the first batch
    watched: list[str] = []
    path: CodePath = "eager"
    note: str = ""  # why the fast path was not taken, where it would have paid
    steps: list[int] = []  # how many each epoch took
    initial_epoch: int = 0  # curves start with the epoch after this one
    planned_steps: int | None = None  # of an epoch, unless only reading a stream shows that
    stopped_early: bool = False  # a callback ended the fit

    @property
    def last_epoch(self) -> int:
        return self.initial_epoch + max(map(len, self.curves.values()), default=0)

    def value(self, key: Key, reading: Reading | None = None) -> float | None:
        """None where training never measured that number."""
        if reading:
            return _find(key, self.readings.get(reading, []))
        if key.epoch is not None and key.sample is None:
            curve = self.curves.get(key.metric, [])
            index = key.epoch - 1 - self.initial_epoch
            return curve[index] if 0 <= index < len(curve) else None
        value = _find(key, self.points)
        if value is None and key == Key(f"test_{key.quantity}", key.fit):
            # Data with one held-out set has it as both validation and test set, so the last epoch evaluated it.
            return self.value(Key(f"val_{key.quantity}", key.fit, self.last_epoch))
        return value


def _find(key: Key, points: list[Point]) -> float | None:
    return next((point.value for point in points if point.key == key), None)


class Measurements(Struct):
    """One seed of one experiment. After a crash it holds the error and no fits."""

    seed: int
    seconds: float
    hardware: str = ""
    fits: list[FitMeasurements] = field(default_factory=list)
    error: str | None = None
    bad_input: bool = False  # the error is a mistake in the data or the Fit that repro could name, and no crash
    data_is_drawn: bool = False  # another seed may have other rows

    def value(self, key: Key, reading: Reading | None = None) -> float | None:
        return self.fits[key.fit - 1].value(key, reading) if key.fit <= len(self.fits) else None


class Image(Struct, frozen=True):
    png: bytes
    index: int
    label: int
    predicted: int | None = None


class Pictures(Struct, omit_defaults=True):
    """The little that the report needs of a trained fit. The kind of data and model decides which parts exist."""

    classes: list[str] = []
    confusion: list[list[int]] = []  # true class by predicted class
    samples: list[Image] = []
    mistakes: list[Image] = []
    data: list[tuple[float, float]] = []  # (input, target) where there is one input, else (target, prediction)
    line: list[tuple[float, float]] = []
    cost: list[tuple[float, float]] = []  # (weight, loss) of a model with one weight
    descent: list[tuple[float, float]] = []
