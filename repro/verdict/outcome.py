"""A verdict as it was reached, complete enough to be viewed without torch or scipy."""

from typing import Literal

from msgspec import Struct

from repro.measurements import CodePath, Hyperparameters, Key, Layer, Reading

Verdict = Literal["reproduced", "differs", "inconclusive", "failed"]
# "missing" and "unjudged" make a verdict inconclusive. "skipped" is a number that a right port need not measure.
Status = Literal["ok", "miss", "missing", "unjudged", "skipped"]


class Check(Struct, omit_defaults=True):
    """A printed number beside ours.

    Only figures and facts count as printed numbers. The other kinds decide the verdict just as much.
    """

    kind: Literal["figure", "fact", "requirement", "trend", "slope", "threshold"]
    label: str
    status: Status
    source: str = ""
    ours: float | None = None  # the median, over many seeds
    ours_text: str = ""  # of a fact or a requirement
    low: float | None = None
    high: float | None = None
    key: Key | None = None
    std: float | None = None  # over our seeds
    rank: float | None = None  # the share of our seeds below the printed value
    reason: str = ""  # why it is not ok, where the values alone do not say


class Curve(Struct):
    """A metric at each epoch: the median, and the band that holds nine seeds in ten."""

    fit: int
    metric: str
    median: list[float]
    low: list[float] = []
    high: list[float] = []
    samples: list[int] = []  # in place of epochs, for the running means of a fit that has only one


class Final(Struct, omit_defaults=True):
    """A figure at the end of training, for each seed, with what is known of its noise."""

    key: Key
    label: str
    median: float
    values: list[float]
    right_runs: list[float] = []  # the same figure in the spread
    grain: float = 0.0  # the smallest change that means anything


class Outcome(Struct, omit_defaults=True):
    name: str
    verdict: Verdict
    reason: str = ""
    notes: list[str] = []
    bad_input: bool = False  # why it failed
    basis: str = ""  # what the allowed ranges come from
    source: str = ""
    counter: Literal["epoch", "step"] = "epoch"
    deterministic: bool = False
    reading: Reading | None = None
    checks: list[Check] = []
    curves: list[Curve] = []
    finals: list[Final] = []
    watched: list[str] = []
    layers: list[Layer] = []
    hyperparameters: list[Hyperparameters] = []
    paths: list[CodePath] = []  # one for each fit
    hardware: str = ""
    seeds: int = 0
    seconds: float = 0.0  # summed over the seeds

    @property
    def references(self) -> list[Check]:
        return [check for check in self.checks if check.kind in ("figure", "fact")]

    @property
    def checked(self) -> int:
        return len(self.references)

    @property
    def matched(self) -> int:
        return sum(check.status == "ok" for check in self.references)

    @property
    def first_miss(self) -> Check | None:
        return next((check for check in self.checks if check.status == "miss"), None)

    @property
    def final(self) -> dict[str, float]:
        """Each metric at the end of the last fit."""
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
    return f"{name}, sample {key.sample:,}" + (f" of epoch {key.epoch}" if key.epoch > 1 else "")
