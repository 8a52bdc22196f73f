"""What `repro explain` found, for a terminal or a notebook cell."""

from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from repro.views.terminal import Unbroken, plain

if TYPE_CHECKING:
    from repro.diagnosis.finding import Explanation


def explanation_view(explanation: "Explanation") -> RenderableType:
    parts: list[RenderableType] = []
    for rank, finding in enumerate(explanation.findings, 1):
        parts.append(plain(f"{rank}. {finding.title}", "bold"))
        parts.append(Padding(plain(finding.evidence), (0, 0, 0, 3), expand=False))
        parts += [Unbroken(f"   Fix: {finding.fix}"), Text()]
    return Group(*parts, plain(explanation.summary))
