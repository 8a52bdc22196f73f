"""Tables for a terminal, a pipe or a notebook cell. Users' words go in as `Text`, and so are never markup."""

import io
from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from repro.runs.store import Entry, StoredRun, shortest
from repro.verdict.outcome import Check, Outcome, position
from repro.views.cells import advice, cells, headline, number, printable, tally, total

WIDTH = 80
MOST_STEPS_SHOWN = 21
_STYLES = {
    **dict.fromkeys(["reproduced", "ok", "same"], "green"),
    **dict.fromkeys(["differs", "failed", "MISS", "moved"], "bold red"),
    **dict.fromkeys(["inconclusive", "absent", "unsure", "unknown"], "yellow"),
}


def show(view: RenderableType) -> None:
    console = Console(force_jupyter=False)
    if console.is_terminal:
        console.print(view, width=min(console.width, 100), crop=False)
    else:
        print(as_text(view))


def as_text(view: RenderableType) -> str:
    return "\n".join(line.rstrip() for line in _recorded(view).export_text().splitlines())


def as_html(view: RenderableType) -> str:
    return _recorded(view).export_html(inline_styles=True, code_format='<pre style="line-height:1.25">{code}</pre>')


def run_view(run: StoredRun, everything: bool = False) -> RenderableType:
    parts: list[RenderableType] = []
    for entry, outcome in zip(run.record.experiments, run.experiments, strict=True):
        parts += [outcome_view(run, entry, outcome, everything), Text()]
    return Group(*parts, Text(f"{total(run)}.", "bold"), Unbroken(f"Stored in {shortest(run.folder)}"))


def outcome_view(run: StoredRun, entry: Entry, outcome: Outcome, everything: bool = False) -> RenderableType:
    title = Text.assemble((printable(outcome.name), "bold"), ": ", _word(outcome.verdict), _aside(outcome))
    return Group(title, *map(_indented, _tables(outcome, everything)), *map(_sentence, advice(run, entry, outcome)))


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: bool = True) -> Table:
    grid = Table(box=None, header_style="dim", pad_edge=False, padding=(0, 1 if len(header) > 5 else 2, 0, 0))
    for index, name in enumerate(header):
        inner = numeric and 0 < index < len(header) - (name in ("verdict", ""))
        # Only the labels give way when space is short, unless the values themselves are too long.
        rigid = numeric and index > 0 and sum(max(len(row[i]) for row in rows) for i in range(1, len(header))) < 58
        grid.add_column(plain(name), justify="right" if inner else "left", overflow="fold", no_wrap=rigid)
    for row in rows:
        grid.add_row(*map(plain, row[:-1]), _word(row[-1]))
    return grid


def _tables(outcome: Outcome, everything: bool) -> Iterator[RenderableType]:
    if shown := outcome.checks if everything else headline(outcome):
        rows = [cells(check, outcome) for check in shown]
        if not everything:
            rows = [row._replace(source=number(float(row.source), 8)) if _overlong(row.source) else row for row in rows]
        if outcome.seeds > 1:
            header = ("metric", "source", "median", "std", "rank", "allowed", "verdict")
            yield table(header, [row._replace(allowed=row.allowed.replace(" to ", "..")) for row in rows])
        else:
            yield table(("metric", "source", "ours", "allowed", "verdict"), [(*row[:3], *row[5:]) for row in rows])
    if not everything and outcome.watched and outcome.deterministic and (miss := outcome.first_miss) and miss.key:
        yield Text()
        yield _step_by_step(outcome, miss)


def _step_by_step(outcome: Outcome, miss: Check) -> RenderableType:
    """The watched weights from the first miss on, which shows how they run away."""
    assert miss.key
    rows: dict[int, list[str]] = {}
    names = []
    for check in outcome.checks:
        key = check.key
        if key and key.epoch and key.fit == miss.key.fit and check.kind == "figure" and check.ours is not None:
            names += [key.metric] * (key.metric not in names)
            rows.setdefault(key.epoch, []).extend([check.source, number(check.ours, 6)])
    header = [outcome.counter, *(title for name in names for title in (f"source {name}", f"our {name}"))]
    whole = [(epoch, row) for epoch, row in rows.items() if len(row) == 2 * len(names)]
    shown = [[str(position(epoch, outcome.counter)), *row] for epoch, row in whole if epoch >= (miss.key.epoch or 0)]
    return table(header, shown[:MOST_STEPS_SHOWN]) if shown else Text()


class Unbroken:
    """A line to copy, which the terminal may wrap but we may not."""

    def __init__(self, text: str) -> None:
        self.text = printable(text)

    def __rich_console__(self, *_: object) -> Iterator[Text]:
        yield Text(self.text, no_wrap=True, overflow="ignore")


def _sentence(text: str) -> RenderableType:
    words, colon, command = text.partition(": repro ")
    if colon and len(text) > WIDTH - 2:
        return Group(_indented(plain(f"{words}:")), Unbroken(f"    repro {command}"))
    return _indented(plain(text))


def _overlong(source: str) -> bool:
    return len(source) > 12 and source.replace(".", "", 1).lstrip("-").isdecimal()


def _aside(outcome: Outcome) -> Text:
    return Text(f" ({tally(outcome)})" if tally(outcome) else "", "dim")


def _indented(view: RenderableType, depth: int = 2) -> RenderableType:
    return Padding(view, (0, 0, 0, depth), expand=False)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _word(word: str) -> Text:
    return plain(word, _STYLES.get(word, ""))


def _recorded(view: RenderableType) -> Console:
    console = Console(file=io.StringIO(), width=WIDTH, record=True, force_jupyter=False)
    console.print(view, crop=False)
    return console
