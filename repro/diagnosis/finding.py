"""What an inspection of a port can find."""

from enum import IntEnum

from msgspec import Struct


class Effect(IntEnum):
    """How much a mistake of this kind moves the metrics, which is what puts the likeliest cause first."""

    RUINS = 1
    OTHER_EXPERIMENT = 2
    SHIFTS = 3
    NUDGES = 4


class Finding(Struct, frozen=True):
    kind: str
    effect: Effect
    title: str
    evidence: str
    fix: str
    sure: bool = True  # False for a doubt: the source may do the same


class Diagnosis(Struct, frozen=True):
    experiment: str
    keras: str | None
    findings: list[Finding]
    doubts: list[Finding]  # only the source can settle these, so they do not affect the exit status

    @property
    def summary(self) -> str:
        against = f"Keras {self.keras} and the references" if self.keras else "the references"
        if len(self.findings) > 1:
            return f"{self.experiment} differs from {against} in {len(self.findings)} ways, most likely cause first."
        if self.findings:
            return f"{self.experiment} differs from {against} in 1 way."
        if self.doubts:
            return f"Found nothing in {self.experiment} that surely differs from {against}."
        return f"Found nothing in {self.experiment} that differs from {against}."
