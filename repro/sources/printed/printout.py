"""What a notebook or a log printed, with every number as its text."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Literal

from repro.measurements import Layer

Figures = dict[str, str]  # each printed name, with its number
Settings = dict[str, str | None]  # arguments of `Fit` with their code, or with None where that is not sure
NUMBER = r"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?|(?i:nan|inf))"
Span = tuple[str, str]  # a first and a last release

MOST_WARNINGS = 5


class Bar(Enum):
    """The kind of progress bar, which decides what its numbers are means of."""

    KERAS_3 = auto()
    STEPS = auto()  # an older bar that says "/step", whatever it counts
    SAMPLES = auto()
    DATASET = auto()  # TensorFlow 2.0's, on a data set
    OVER_ONE = auto()  # TensorFlow 2.0's `evaluate`, which counts N/1


class Split(Enum):
    """The data that an evaluation ran on."""

    TRAINING = auto()
    VALIDATION = auto()
    TEST = auto()
    ALTERED = auto()  # held out, but changed or thinned
    UNKNOWN = auto()


class Reason(StrEnum):
    """Why something that was printed did not become a reference."""

    NO_FIT = "it follows no printed fit"
    TRAINING_DATA = "it evaluates the training data"
    UNKNOWN_DATA = "it may evaluate the training data"
    ALTERED_DATA = "something was done to its data that was not done to the training data"
    PART_OF_DATA = "it evaluates only some steps, or weights its samples"
    OTHER_BATCHES = "its bar may show a running mean that depends on a batch size other than 32"
    OTHER_WEIGHTS = "its model is not the one that a printed fit left behind"
    UNKNOWN_WEIGHTS = "its weights may not be those of the fit's last printed epoch"
    UNKNOWN_CALL = "the code does not show which call printed it"
    COMPUTED = "it may be computed in another way, or in other units, than Keras's metric"
    UNNAMED = "the code does not show which metric each number is"
    SEVERAL = "another evaluation of the same fit competes with it"
    REPEATED = "another evaluation of the same fit was taken"
    OTHER_MODEL = "it is not surely of a model as a printed fit trained it"
    UNKNOWN_EPOCH = "a gap hides the epoch's number"
    NO_METRIC = "it is a setting and no metric"
    SAME_NAME = "another printed name stands for the same metric"
    THIRD_SPLIT = "each epoch is checked on one held-out set, which is the validation data"
    NO_POSITION = "nothing says which epoch or evaluation it belongs to"


@dataclass(frozen=True, slots=True)
class Unchecked:
    printed: str
    reason: Reason
    fit: int | None = None  # the fit that it lies in or follows


@dataclass(slots=True)
class Row:
    position: int | None  # the epoch or step as printed; None where a gap hides it
    figures: Figures


@dataclass(slots=True)
class Evaluation:
    line: int
    figures: Figures
    source: Literal["keras", "print", "returned"] = "keras"  # a bar, any labelled number, or `evaluate`'s result
    bar: Bar | None = None
    count: int | None = None  # the total of its bar, in steps or samples
    cell: int = 0


@dataclass
class Summary:
    line: int
    layers: list[Layer]
    totals: dict[str, str]  # "total", "trainable", "non-trainable" and "optimizer", as printed
    cell: int = 0

    def count(self, name: str) -> int:
        return int(self.totals.get(name, "0").replace(",", ""))


@dataclass(frozen=True)
class Continuation:
    """A fit that starts from trained weights."""

    fit: int | None = None  # the printed fit that trained them; None if they were loaded or trained silently
    recompiled: bool | None = None  # None where that is not known
    initial_epoch: int | None = None
    sure: bool = True  # False where it only may be continued


@dataclass(frozen=True)
class Arguments:
    """The settings of a fit, from the notebook's code."""

    settings: Settings = field(default_factory=lambda: dict.fromkeys(("loss", "optimizer", "batch_size")))
    remarks: tuple[str, ...] = ()  # what else the person who ports it has to know


@dataclass(frozen=True)
class Test:
    """The evaluation that belongs to a fit."""

    figures: Figures  # under our names
    bar: Bar | None
    split: Split
    checkpoint: str | None = None  # the code of the callback whose weights it evaluates


@dataclass
class PrintedFit:
    line: int  # where it starts, which orders it among summaries and evaluations
    style: Literal["keras", "loop"]
    rows: list[Row] = field(default_factory=list)
    last_line: int = 0
    cell: int = 0
    counter: str = "epoch"
    planned: int | None = None  # epochs
    last_started: int | None = None  # the epoch of the last header, which may not have finished
    count: int | None = None  # the total of its bar, in steps or samples
    steps: int | None = None  # in an epoch, where that is sure
    samples: int | None = None  # in an epoch, where that is sure
    validation_samples: int | None = None
    bar: Bar | None = None
    interrupted: bool = False  # its cell ended in an error
    cut: bool = False  # a gap follows its last header
    stopped_early: bool = False  # a callback ended it before the planned epoch
    saves_weights: bool = False  # a callback said that it saved or restored weights

    # What belongs to it is decided once the whole file has been read.
    metrics: dict[str, str] = field(default_factory=dict)  # our name for each printed name that is checked
    arguments: Arguments = Arguments()
    continues: Continuation | None = None
    test: Test | None = None
    test_cell: int = 0
    summary: Summary | None = None

    @property
    def ends_on_last_row(self) -> bool:
        """Whether training ended with the last epoch that was printed."""
        last = self.rows[-1].position
        if last is None or last < (self.last_started or 0):
            return False
        return self.planned in (None, last) or self.stopped_early

    @property
    def counts_from_zero(self) -> bool:
        return self.rows[0].position == 0

    @property
    def last_epoch(self) -> int:
        """The last that it printed, counted from 1. It is 0 if no row's place is known."""
        offset = 1 if self.counts_from_zero else 0
        return max((row.position + offset for row in self.rows if row.position is not None), default=0)

    @property
    def quantities(self) -> list[str]:
        """Our names for the metrics of the training data, in the printed order."""
        return [name for name in self.metrics.values() if not name.startswith("val_")]

    @property
    def series(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for row in self.rows:
            for name, text in row.figures.items():
                found.setdefault(name, []).append(text)
        return found


@dataclass
class Printout:
    name: str
    fits: list[PrintedFit] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    summaries: list[Summary] = field(default_factory=list)
    keras: str | None = None  # the likeliest release
    keras_spans: tuple[Span, ...] = ()  # the true release lies within each of them
    warnings: list[str] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if len(self.warnings) < MOST_WARNINGS and text not in self.warnings:
            self.warnings.append(text)


def listed(figures: Figures) -> str:
    return ", ".join(f"{name} {text}" for name, text in figures.items())
