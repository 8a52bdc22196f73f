"""What `repro explain` found, for a terminal or a notebook cell."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from repro.views.terminal import Unbroken, plain

if TYPE_CHECKING:
    from repro.diagnosis.finding import Explanation, Finding


def explanation_view(explanation: "Explanation") -> RenderableType:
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
