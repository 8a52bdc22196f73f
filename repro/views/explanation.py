"""What `repro explain` found, for a terminal or a notebook cell."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from repro.diagnosis.finding import Diagnosis, Finding
from repro.views.terminal import Unbroken, as_text, plain


class Explanation(Diagnosis, frozen=True):
    """What `explain` found. It displays as its text, and has the lists `findings` and `doubts`."""

    def __repr__(self) -> str:
        return as_text(explanation_view(self))


def explanation_view(explanation: Diagnosis) -> RenderableType:
    parts: list[RenderableType] = []
    for rank, finding in enumerate(explanation.findings, 1):
        parts += _item(f"{rank}.", finding, "Fix: ")
    if explanation.doubts:
        parts += [plain("Check these against the source, which may do the same:"), Text()]
    for doubt in explanation.doubts:
        parts += _item("? ", doubt, "If it does not: ")
    return Group(*parts, plain(explanation.summary))


def _item(marker: str, finding: "Finding", label: str) -> Iterator[RenderableType]:
    yield plain(f"{marker} {finding.title}", "bold")
    yield Padding(plain(finding.evidence), (0, 0, 0, 3), expand=False)
    for line in finding.fix.splitlines():
        yield Unbroken(f"   {label}{line}")
        label = " " * len(label)
    yield Text()
