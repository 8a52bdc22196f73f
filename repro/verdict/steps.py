"""The step check's result: a port held against a recording of real Keras."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

Status = Literal["same", "differs", "unchecked"]


class Aspect(StrEnum):
    """What is compared, in the order in which a mistake would spread."""

    WEIGHTS = "weights"
    LAYERS = "layers"
    DROPOUT = "dropout"
    LOSS = "loss"
    GRADIENTS = "gradients"
    OPTIMIZER = "optimiser"
    UPDATES = "updates"
    METRICS = "metrics"
    DATA = "data"
    SETTINGS = "settings"
    START = "initial weights"


class Compared(Struct, omit_defaults=True):
    """One thing, as Keras has it and as the port has it."""

    aspect: Aspect
    subject: str  # in Keras's terms, such as "the output of dense_1 (Dense)"
    status: Status
    keras: str = ""
    ours: str = ""
    place: str = ""  # in the port, such as "model[3] in mine.py:12"
    remark: str = ""  # the fix, or why it is unchecked
    fit: int = 1

    @property
    def sentence(self) -> str:
        subject = self.subject[0].upper() + self.subject[1:]
        if self.status == "unchecked":
            return f"{subject} could not be compared: {self.remark}."
        place = f", at {self.place}" if self.place else ""
        return f"{subject} is {self.keras} in Keras, and {self.ours} in the port{place}."


class StepCheck(Struct, omit_defaults=True):
    """A port held against a recording of its source in real Keras."""

    source: str
    keras: str  # the release that recorded
    compared: list[Compared]
    doubts: list[str] = []  # why the source's saved output may not be of its code

    @property
    def differences(self) -> list[Compared]:
        return [item for item in self.compared if item.status == "differs"]

    @property
    def leading_differences(self) -> list[Compared]:
        """The first of each aspect, since the others often have the same cause. Each setting has its own."""
        first: dict[object, Compared] = {}
        for item in self.differences:
            first.setdefault(item.subject if item.aspect is Aspect.SETTINGS else item.aspect, item)
        return list(first.values())

    @property
    def unchecked(self) -> list[Compared]:
        return [item for item in self.compared if item.status == "unchecked"]

    @property
    def result(self) -> Literal["matches", "differs", "incomplete"]:
        """A check that could not compare everything proves nothing by itself, and blames nobody."""
        if self.differences:
            return "differs"
        return "incomplete" if self.unchecked else "matches"

    @property
    def summary(self) -> str:
        original = f"{self.source} in Keras {self.keras}"
        if self.result == "differs":
            return f"The port differs from {original}."
        if self.result == "incomplete":
            return f"The port could not be compared in full with {original}. No difference was found."
        return f"The port matches {original} in all {len(self.compared)} comparisons."

    def subject_of(self, item: Compared) -> str:
        return self._fit_of(item) + item.subject.removeprefix("the ")

    def sentence_of(self, item: Compared) -> str:
        return self._fit_of(item) + item.sentence

    def _fit_of(self, item: Compared) -> str:
        has_several_fits = any(other.fit > 1 for other in self.compared)
        return f"Fit {item.fit}: " if has_several_fits else ""
