"""A verdict as it was reached, complete enough to be viewed without torch or scipy."""

from typing import Literal

from msgspec import Struct

from repro.measurements import CodePath, Hyperparameters, Key, Layer, Reading
from repro.verdict.steps import StepCheck

Verdict = Literal["reproduced", "differs", "inconclusive", "failed"]
# "missing" and "unjudged" make a verdict inconclusive. The last three count neither way: a number that a right port
# need not measure, one whose range would allow nearly anything, and a lone one outside its range.
Status = Literal["ok", "miss", "missing", "unjudged", "skipped", "wide", "outlier"]
UNCOUNTED: tuple[Status, ...] = ("skipped", "wide", "outlier")

LAST_EPOCH = "last epoch"  # stands for a metric in the key of the epoch at which a fit stopped


class Check(Struct, omit_defaults=True):
    """A printed number beside ours.

    Only the kinds "figure" and "fact" count as printed numbers. The other kinds decide the verdict just as much.
    """

    kind: Literal["figure", "fact", "requirement", "curve", "control", "trend", "stop", "threshold"]
    label: str
    status: Status
    source: str = ""
    ours: float | None = None  # the median, over many seeds
    ours_text: str = ""  # where `ours` alone would not say it
    low: float | None = None
    high: float | None = None
    key: Key | None = None
    std: float | None = None  # over our seeds
    rank: float | None = None  # the share of our seeds below the printed value
    reason: str = ""  # why it is not ok, where the values alone do not say

    def allows(self, value: float, slack: float = 0.0) -> bool:
        is_high_enough = self.low is None or value >= self.low - slack
        is_low_enough = self.high is None or value <= self.high + slack
        return is_high_enough and is_low_enough


class Curve(Struct):
    """A metric at each epoch: the median, and the band that holds nine seeds in ten."""

    fit: int
    metric: str
    median: list[float]
    low: list[float] = []
    high: list[float] = []
    samples: list[int] = []  # in place of epochs, for the running means of a fit that has only one
    first_epoch: int = 1


class Final(Struct, omit_defaults=True):
    """A metric at the end of training, for each seed, with what is known of its noise."""

    key: Key
    label: str
    median: float
    values: list[float]
    right_runs: list[float] = []  # the same metric in the spread
    resolution: float = 0.0  # the smallest change that means anything


class Outcome(Struct, omit_defaults=True):
    """The verdict on one experiment, with every check that led to it.

    outcome = repro.run("mine.py")["mine"]
    print(outcome.verdict, outcome.reason, outcome.final["val_loss"])
    """

    name: str
    verdict: Verdict
    """One of "reproduced", "differs", "inconclusive" and "failed"."""
    reason: str = ""
    """Why it was not reproduced."""
    sharpness: str = ""
    """How small a mistake the printed numbers could have shown."""
    lacks: Literal["seeds", "controls"] | None = None
    """The further runs that could change the verdict."""
    unfinished: bool = False
    """Whether it has only the figures of some seeds, and has not been judged."""
    notes: list[str] = []
    """Remarks that do not change the verdict."""
    step_check: StepCheck | None = None
    """How the port compared with a recording of real Keras, if one lies beside it."""
    bad_input: bool = False
    """Whether it failed over a mistake in the data or the Fit, and not a crash."""
    basis: str = ""
    """What the allowed ranges come from."""
    rests_on_spread: bool = False
    """Whether that is a spread, for every printed number."""
    source: str = ""
    counter: Literal["epoch", "step"] = "epoch"
    deterministic: bool = False
    reading: Reading | None = None
    """What the source's progress bar printed, if not the true mean."""
    checks: list[Check] = []
    """Each has a `label`, a `status`, the `source` text, `ours`, and the allowed range from `low` to `high`."""
    curves: list[Curve] = []
    """Each has a `fit`, a `metric`, and the `median` over seeds at each epoch."""
    finals: list[Final] = []
    """Each metric at the end of each fit, with its `values` for the seeds."""
    watched: list[str] = []
    layers: list[Layer] = []
    hyperparameters: list[Hyperparameters] = []
    last_epochs: list[list[int]] = []
    """For each fit, the epoch at which each seed ended."""
    paths: list[CodePath] = []
    """How each fit ran: "eager", "compiled" or "cuda-graph"."""
    hardware: str = ""
    seeds: int = 0
    seconds: float = 0.0
    """The time of training, summed over the seeds."""

    @property
    def is_whole(self) -> bool:
        """Whether all of its seeds were trained and judged."""
        return bool(self.finals) and not self.unfinished

    @property
    def references(self) -> list[Check]:
        """The checks of the printed numbers."""
        return [check for check in self.checks if check.kind in ("figure", "fact")]

    @property
    def checked(self) -> int:
        """How many printed numbers the port had to match."""
        return sum(check.status not in UNCOUNTED for check in self.references)

    @property
    def matched(self) -> int:
        """How many of those it did match."""
        return sum(check.status == "ok" for check in self.references)

    @property
    def skipped(self) -> int:
        """How many printed numbers could not be checked, such as those of epochs before which most seeds stopped."""
        return sum(check.status == "skipped" for check in self.references)

    @property
    def first_miss(self) -> Check | None:
        """The first check that missed. Those of the model come first, then whole curves, and then single numbers."""
        return next((check for check in self.checks if check.status == "miss"), None)

    @property
    def final(self) -> dict[str, float]:
        """Each metric at the end of the last fit, as the median over seeds."""
        last = [final for final in self.finals if final.key.fit == self.finals[-1].key.fit]
        return {final.key.metric: final.median for final in last if final.key.sample is None}


def position(epoch: int, counter: str) -> int:
    """An epoch as the source counts it."""
    return epoch - 1 if counter == "step" else epoch


def label_of(key: Key, counter: str, fits: int) -> str:
    name = f"fit {key.fit} {key.metric}" if fits > 1 else key.metric
    if key.epoch is None:
        return name if key.sample is None else f"{name} {key.sample + 1}"
    if key.sample is None:
        return f"{name}, {counter} {position(key.epoch, counter)}"
    if key.epoch == 1:
        return f"{name}, sample {key.sample:,}"
    return f"{name}, sample {key.sample:,} of epoch {key.epoch}"
