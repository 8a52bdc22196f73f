"""A bar with the time left, in a terminal or in Jupyter. A pipe gets none."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from repro.views.cells import printable

Display = Callable[[str, float], None]


@contextmanager
def progress_display(wanted: bool) -> Iterator[Display]:
    console = Console(stderr=True)
    if wanted and console.is_jupyter:
        yield from _in_jupyter()
    elif wanted and sys.stderr.isatty():
        yield from _in_terminal(console)
    else:
        yield lambda name, share: None


@contextmanager
def status_display(wanted: bool) -> Iterator[Callable[[str], None]]:
    """One line that says what is going on, for work whose length is not known."""
    if not wanted or not sys.stderr.isatty():
        yield lambda text: None
        return
    with Console(stderr=True).status("") as status:
        yield lambda text: status.update(Text(printable(text)))


def _in_terminal(console: Console) -> Iterator[Display]:
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bars:

        def update(name: str, share: float) -> None:
            if name not in tasks:
                tasks[name] = bars.add_task(printable(name), total=1)
            bars.update(tasks[name], completed=share)

        yield update


def _in_jupyter() -> Iterator[Display]:
    """rich would need ipywidgets here."""
    from IPython.display import HTML, display

    handle = display(HTML(""), display_id=True)
    shown = 0.0

    def update(name: str, share: float) -> None:
        nonlocal shown
        if time.monotonic() - shown > 0.25:
            shown = time.monotonic()
            handle.update(HTML(f'<progress value="{share:.3f}"></progress> {html.escape(name)}'))

    try:
        yield update
    finally:
        handle.update(HTML(""))
