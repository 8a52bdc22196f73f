"""The source's own callbacks and schedules."""

from typing import Any, Literal

from msgspec import Struct


class Meaning(Struct, frozen=True):
    """What a name stands for in one of the source's functions."""

    kind: Literal["constant", "library", "keras", "model", "function"]
    code: str = ""  # a constant's literal, or the dotted name in `math` or `numpy`, or the name in Keras
    function: "OwnFunction | None" = None


class OwnFunction(Struct, frozen=True):
    """A function of the source that is plain Python."""

    name: str
    text: str  # of its cell or file
    line: int
    defaults: dict[str, str]  # the literal of each parameter that has one
    names: dict[str, Meaning]  # all that it takes from outside, but for Python's built-in ones


class OwnCallback(Struct, frozen=True):
    attributes: dict[str, Meaning]  # as the fit finds them
    methods: list[OwnFunction]


class CallbackOrigin(Struct, frozen=True):
    identity: int  # the same for each fit that gets this very object
    place: str  # of its code if the source has that, and else of the fit
    schedule: OwnFunction | None = None  # of a LearningRateScheduler
    own: OwnCallback | None = None  # of a class of the source's own, if it is plain Python


class Steering(Struct, frozen=True):
    log_names: list[str]  # of the metrics that callbacks found in their logs
    callbacks: list[CallbackOrigin]  # one for each of `RecordedFit.callbacks`
    idle_callbacks: list[tuple[str, str]]  # the kind and the monitor of each that Keras skipped, lacking that metric
    rate_set_by_hand: float | None  # since the last fit with this optimiser
    reuses_optimizer: bool  # it has trained other weights before
    has_own_optimizer: bool
    excludes_from_decay: bool  # some weights
    has_own_schedule: bool
    schedule_place: str
    schedule_formula: Any  # of its own schedule: a number, "step", or a list of an operation and its formulas
