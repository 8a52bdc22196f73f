"""What came of porting one source."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from repro.porting.draft import Gap
from repro.verdict.steps import StepCheck


class Result(StrEnum):
    MATCHES = "matches"
    DIFFERS = "differs"
    GAPS = "gaps"
    INCOMPLETE = "incomplete"  # the step check could not compare everything
    PARTIAL = "partial"  # all that was written matches, and some fit was left out
    FAILED = "failed"  # nothing was written; only for a notebook in a folder, as is the next
    NO_FIT = "no fit"


@dataclass(frozen=True)
class PortedFit:
    place: str  # in the source
    printed: int | None  # its number as `repro import` counts
    continues: int | None  # the number of another fit of the port
    epochs: int
    references: int  # how many printed numbers it is held against


@dataclass(repr=False)
class Ported:
    source: Path
    module: Path | None = None
    files: list[Path] = field(default_factory=list)  # all that were written
    fits: list[PortedFit] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # the fits that could not be ported, each with the reason
    notes: list[str] = field(default_factory=list)
    check: StepCheck | None = None
    error: str | None = None

    @property
    def doubts(self) -> list[str]:
        """Why the source's saved output may not be of its code."""
        return self.check.doubts if self.check else []

    @property
    def result(self) -> Result:
        if self.check is None:
            return Result.FAILED if self.error else Result.NO_FIT
        if self.check.differences:
            return Result.DIFFERS
        if self.gaps:
            return Result.GAPS
        if self.check.unchecked:
            return Result.INCOMPLETE
        return Result.PARTIAL if self.left_out else Result.MATCHES

    @property
    def complete(self) -> bool:
        """Whether every wanted fit is written without a gap, and matches real Keras."""
        return self.result is Result.MATCHES
