"""What `repro port` wrote, and what is left to do."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from repro.porting.outcome import Ported, PortedFit, Result
from repro.verdict.steps import StepCheck
from repro.views.exports import step_summary
from repro.views.terminal import Unbroken, as_html, as_text, plain, table

MOST_LISTED = 8
_GAP = "NotImplementedError: GAP"


class PortedSource(Ported):
    """What `port` made of one source. It displays as the command's output, and `complete` is its success."""

    def summary(self) -> dict[str, Any]:
        """What --json prints."""
        return {
            "result": self.result,
            "source": str(self.source),
            "module": str(self.module) if self.module else None,
            "files": [str(file) for file in self.files],
            "fits": self.fits,
            "gaps": self.gaps,
            "left_out": self.left_out,
            "doubts": self.doubts,
            "notes": self.notes,
            "step_check": step_summary(self.check) if self.check else None,
            "error": self.error,
            "next": _run_command(self.module) if self.module else None,
        }

    def view(self) -> RenderableType:
        assert self.module and self.check
        rows = [self._row(number, fit, self.check) for number, fit in enumerate(self.fits, 1)]
        parts: list[RenderableType] = [
            plain(f"Wrote {self.module}, with {_listed([file.name for file in self.files[1:]])} beside it."),
            Text(),
            table(("fit", "from", "epochs", "printed numbers", "step check"), rows, numeric=False),
            Text(),
        ]
        for sentences, style in ((self.notes, ""), (self.doubts, "yellow"), (self.left_out, "yellow")):
            if sentences:
                parts += [*(plain(sentence, style) for sentence in _first(sentences)), Text()]
        return Group(*parts, *self._findings(self.check), Unbroken(f"    {_run_command(self.module)}"))

    def headline(self) -> str:
        """The first thing that keeps it from being complete."""
        if self.check and self.check.differences:
            return self.check.sentence_of(self.check.differences[0])
        if self.gaps:
            return f"Write {_listed([f'{gap.what} ({gap.place})' for gap in self.gaps])}."
        if self.check and self.check.unchecked:
            return self.check.sentence_of(self.check.unchecked[0])
        return next(iter(self.left_out), self.error or "")

    def _row(self, number: int, fit: PortedFit, check: StepCheck) -> tuple[str, ...]:
        compared = [item for item in check.compared if item.fit == number]
        statuses = {"gap" if _GAP in item.remark else item.status for item in compared} or {"unchecked"}
        status = next((word for word in ("differs", "gap", "unchecked") if word in statuses), "matches")
        origin = f"{fit.place}, continuing fit {fit.continues}" if fit.continues else fit.place
        return str(number), origin, str(fit.epochs), str(fit.references or "none"), status

    def _findings(self, check: StepCheck) -> Iterator[RenderableType]:
        for item in check.leading_differences:
            yield from (plain(check.sentence_of(item)), Unbroken(f"  Fix: {item.remark}"), Text())
        for sentence in _first([check.sentence_of(item) for item in check.unchecked if _GAP not in item.remark]):
            yield from (plain(sentence), Text())
        if self.gaps:
            yield plain(f"These are left for you to write. Each is marked GAP in {self.module}:", "bold")
            yield from (plain(f"- {gap.what}, from {gap.place}") for gap in self.gaps)
            yield plain("This command then holds what you wrote against real Keras, and trains the port:")
        else:
            lacks = " It is not complete, since it leaves out some of the source's fits." if self.left_out else ""
            yield plain(check.summary + lacks, "bold")
            yield plain("To train it and check its numbers:")

    def __repr__(self) -> str:
        return as_text(self.view()) if self.module else f"{self.source}: {self.error or self.result}"

    def _repr_html_(self) -> str | None:
        return as_html(self.view()) if self.module else None


@dataclass(repr=False)
class PortedFolder:
    """What `port` made of a folder. It displays as a table, and `ports` has the result for each notebook."""

    folder: Path
    ports: list[PortedSource]

    @property
    def complete(self) -> bool:
        """Whether there is a complete port of each notebook that has a fit."""
        return {port.result for port in self.ports} - {Result.NO_FIT} == {Result.MATCHES}

    def summary(self) -> dict[str, Any]:
        """What --json prints."""
        return {"complete": self.complete, "ports": [port.summary() for port in self.ports], "next": self._next()}

    def view(self) -> RenderableType:
        rows = [
            (port.source.name, port.module.name if port.module else "", str(len(port.fits) or ""), str(port.result))
            for port in self.ports
        ]
        parts: list[RenderableType] = [table(("notebook", "port", "fits", "result"), rows, numeric=False), Text()]
        for port in self.ports:
            sentences = [sentence for sentence in (port.headline(), *port.doubts, *port.notes) if sentence]
            if sentences:
                parts += [plain(f"{port.source}:"), *(plain(f"- {sentence}") for sentence in _first(sentences)), Text()]
        complete = sum(port.complete for port in self.ports)
        with_fits = sum(port.result is not Result.NO_FIT for port in self.ports)
        parts.append(plain(f"{complete} of {with_fits} notebooks with a fit have a complete port.", "bold"))
        if self._next():
            parts += [plain("To train the ports and check their numbers:"), Unbroken(f"    {self._next()}")]
        return Group(*parts)

    def _next(self) -> str | None:
        return _run_command(self.folder) if any(port.module for port in self.ports) else None

    def __repr__(self) -> str:
        return as_text(self.view())

    def _repr_html_(self) -> str:
        return as_html(self.view())


def _run_command(target: Path) -> str:
    # A name could be read as an option, and that of a folder as a built-in experiment.
    needs_dot = str(target).startswith("-") or (target.suffix != ".py" and len(target.parts) == 1)
    return f"repro run {shlex.quote(f'./{target}' if needs_dot else str(target))}"


def _listed(names: list[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def _first(sentences: list[str]) -> list[str]:
    if len(sentences) <= MOST_LISTED + 1:
        return sentences
    return [*sentences[:MOST_LISTED], f"There are {len(sentences) - MOST_LISTED} more of these, which --json lists."]
