"""What an inspection of a port can find."""

from enum import IntEnum

from msgspec import Struct


class Effect(IntEnum):
    """How much a mistake of this kind moves the figures, which is what puts the likeliest cause first."""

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


class Explanation(Struct, frozen=True):
    experiment: str
    keras: str | None
    findings: list[Finding]

    @property
    def summary(self) -> str:
        against = f"Keras {self.keras} and the references" if self.keras else "the references"
        if not self.findings:
            return f"Found nothing in {self.experiment} that differs from {against}."
        count = len(self.findings)
        return f"{self.experiment} differs from {against} in {count} way{'s, most likely cause first' * (count > 1)}."

    def __repr__(self) -> str:
        from repro.views.explanation import explanation_view
        from repro.views.terminal import as_text

        return as_text(explanation_view(self))
