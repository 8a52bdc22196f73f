"""A step check, for a terminal or a notebook cell."""

from rich.console import Group, RenderableType
from rich.text import Text

from repro.verdict.steps import Aspect, StepCheck
from repro.views.terminal import Unbroken, as_text, plain, step_table, table


class Recorded(StepCheck):
    """What `record` found. It displays as its table, and `result` is "matches", "differs" or "incomplete"."""

    def __repr__(self) -> str:
        return as_text(step_check_view(self))


def step_check_view(check: StepCheck, everything: bool = False) -> RenderableType:
    parts: list[RenderableType] = [step_table(check) if everything else _by_aspect(check), Text()]
    for item in check.differences if everything else check.leading_differences:
        parts += [plain(check.sentence_of(item)), Unbroken(f"  Fix: {item.remark}"), Text()]
    for item in check.unchecked:
        parts += [plain(check.sentence_of(item)), Text()]
    return Group(*parts, plain(check.summary, "bold"))


def _by_aspect(check: StepCheck) -> RenderableType:
    rows = []
    for aspect in Aspect:
        statuses = [item.status for item in check.compared if item.aspect is aspect]
        if statuses:
            worst = next(status for status in ("differs", "unchecked", "same") if status in statuses)
            rows.append((aspect.value, f"{statuses.count('same')} of {len(statuses)}", worst))
    return table(("compared", "alike", ""), rows)
