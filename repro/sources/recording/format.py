"""What a recording holds. All layouts are Keras's, and `in_keras/probes.py` defines the samples."""

import zlib
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from repro.files import read_json


class Array(Struct, frozen=True):
    dtype: Literal["float32", "float64", "int64"]
    shape: tuple[int, ...]
    data: bytes  # little-endian, compressed by zlib

    def __post_init__(self) -> None:
        try:
            self.values  # noqa: B018, so that damage shows when the file is read
        except zlib.error as error:
            raise ValueError(error) from None

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        data = zlib.compress(values.astype(values.dtype.newbyteorder("<")).tobytes())
        return cls(values.dtype.name, values.shape, data)  # type: ignore[arg-type]

    @property
    def values(self) -> NDArray[Any]:
        stored = np.frombuffer(zlib.decompress(self.data), np.dtype(self.dtype).newbyteorder("<"))
        return stored.astype(self.dtype).reshape(self.shape)


class Distribution(Struct, frozen=True):
    """What a weight started from. Its initialiser is drawn from again until there are enough values."""

    initializer: str  # as a person would name it, such as "glorot_uniform"; empty if the weight was set by hand
    count: int
    mean: float
    std: float
    quantiles: Array
    is_orthogonal: bool = False


class Weight(Struct, frozen=True, omit_defaults=True):
    """One of the model's variables. Its place in `RecordedFit.weights` is the index for `probe_weight`."""

    name: str  # within its layer: "kernel", "bias", "recurrent_kernel", "gamma", "moving_mean" and so on
    shape: tuple[int, ...]
    trainable: bool
    probe: tuple[float, float] | None  # the centre and width of its probe values; None if it kept its own values
    initial: Distribution | None = None  # None if an earlier fit has trained it
    gradient: Array | None = None  # a sample, in the first step
    change: Array | None = None  # a sample of what all the steps added to it
    values: Array | None = None  # all of its own values, if it kept them


class RecordedLayer(Struct, frozen=True, omit_defaults=True):
    """A layer that has no layers inside it. Recurrent layers, attention, and their wrappers count as one."""

    name: str
    kind: str  # its class
    config: dict[str, Any] = {}  # from `get_config`
    weights: list[int] = []  # in Keras's order


class Tap(Struct, frozen=True, omit_defaults=True):
    """A tensor in the forward pass of the first batch, with the probe weights. Taps are in the order of the pass.

    A layer with an `activation` argument has two: one before it, and one after.
    """

    layer: int
    shape: tuple[int, ...]  # with the batch axis
    sources: list[int]  # the taps that went into it; -1 is the model's first input, -2 its second
    in_training: Array  # order statistics
    in_evaluation: Array
    before_activation: bool = False
    is_never_training: bool = False  # the layer is told so even in training, which switches off its dropout


class Steps(Struct, frozen=True, kw_only=True):
    """A few real steps of `fit` from the probe weights, with a new optimiser, and with dropout and callbacks off."""

    batch_size: int
    inputs: dict[str, Array]  # the rows of all steps, as the model gets them, in the order of its inputs
    targets: dict[str, Array]  # by output; empty if the model computes its own loss
    sample_weights: dict[str, Array] = {}
    taps: list[Tap]
    penalty: float  # regularisers and `add_loss`, in training, on the first batch
    evaluation: dict[str, float]  # the loss and the metrics of the first batch before any step, by printed name
    losses: list[float]  # of each step's batch
    metrics: dict[str, float]  # the loss and the metrics over all the steps, as `history` has them
    normal_draws: int | None = None  # how many values the first batch drew in training; None in TensorFlow 1
    own_dropout: list[float] = []  # the rate of each call of `tf.nn.dropout` in the source's own code


class Component(Struct, frozen=True, omit_defaults=True):
    """A loss, a metric or a callback."""

    kind: str  # its class, or the name of its function
    config: dict[str, Any] = {}
    is_custom: bool = False  # the source defines it itself
    output: str = ""  # which output it is for, if there are several


class RecordedOptimizer(Struct, frozen=True, kw_only=True):
    kind: str  # its class
    config: dict[str, Any]  # the settings that it ran with
    given: dict[str, Any]  # those that the source wrote out
    path: Array | None  # the weight of `optimizer_problem` after each step
    rates: list[tuple[int, float]] = []  # (step from 0, rate) all over the fit, if a schedule or `decay` changes it


class RecordedSplit(Struct, frozen=True, omit_defaults=True):
    rows: int | None  # None for an endless stream
    rows_read: int  # that the moments are of
    moments: dict[str, tuple[Array, Array]]  # from `data_moments`
    ranges: list[tuple[float, float]]  # the least and the greatest value of each input
    rows_in_training: int = 0  # how many of the rows that were read are training rows too


class Rehearsal(Struct, frozen=True):
    """What the source's own callbacks do in the made-up fits of `in_keras/scripted.py`."""

    names: list[str]  # of the metrics, as the source spells them
    levels: list[float]
    steps: int  # in an epoch; 1 if no callback acts on batches
    rate: float  # at the start
    taken: list[int]  # how many steps each of the fits took
    rates: Array  # in each epoch of each

    @property
    def sets_rate(self) -> bool:
        return bool((self.rates.values != np.float32(self.rate)).any())


class RecordedFit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One call of `fit`."""

    place: str  # such as "cell 12" or "line 40"
    printed: int | None = None  # its number as `repro import` counts, if it printed a log
    call: int | None = None  # its number among all calls of `fit`
    continues: int | None = None  # the index of the recorded fit whose weights it goes on from
    starts_from_checkpoint: bool = False  # and not from that fit's last weights
    keeps_optimizer: bool = False

    epochs: int
    initial_epoch: int = 0
    batch_size: int | None  # None if a stream's batches vary
    steps_per_epoch: int | None  # as given, or else as the data makes them
    validation_steps: int | None = None
    shuffles: bool | None  # None if that cannot be told, as of a generator
    class_weight: dict[int, float] | None = None
    callbacks: list[Component] = []  # without those that only write or print
    rehearsal: Rehearsal | None = None  # if the custom ones need nothing but metrics and the rate
    epoch_rates: list[float] = []  # what a LearningRateScheduler sets for each epoch
    reloads_checkpoint: bool = False  # the source later loads what its ModelCheckpoint wrote

    losses: list[Component]
    loss_weights: list[float] = []
    metrics: list[Component] = []
    optimizer: RecordedOptimizer
    layers: list[RecordedLayer]
    weights: list[Weight]
    steps: Steps
    is_random_in_evaluation: bool = False  # as with Monte Carlo dropout

    train: RecordedSplit
    validation: RecordedSplit | None = None
    data_is_drawn: bool  # the source drew random numbers before this fit, seeded or not, other than for weights


class Recording(Struct, frozen=True, kw_only=True, omit_defaults=True):
    source: str  # the file's name
    keras: str  # the release that recorded, such as "3.16.0"
    behaves_as: str  # the release whose defaults and optimisers it was made to follow, as `Keras(...)` takes it
    printed_by: str | None = None  # the release that the source's saved output points to
    fits: list[RecordedFit]
    doubts: list[str] = []  # why the saved output may not be of this code, such as cells that ran out of order
    left_out: list[str] = []  # the wanted fits that could not be recorded, each with the reason
    skipped: list[str] = []  # the statements that failed and that no fit depends on, each with its cell and error


def recording_path(module: str | Path) -> Path:
    return Path(module).with_suffix(".recording.json")


def recording_beside(module: Path | None) -> Recording | None:
    if module is None or not recording_path(module).exists():
        return None
    return read_json(recording_path(module), Recording, "Restore it, or write it again with `repro record`.")
