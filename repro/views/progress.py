"""A bar with the time left, in a terminal or in Jupyter. A pipe gets only a line for each batch of further runs."""

import html
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from repro.views.cells import printable


class Display:
    """It shows nothing."""

    def advance(self, name: str, share: float) -> None:
        pass

    def announce(self, name: str, runs: str, seconds: float) -> None:
        self.say(f"{printable(name)}: training {runs}, which takes about {_duration(seconds)}.")

    def say(self, text: str) -> None:
        pass


@contextmanager
def progress_display(wanted: bool) -> Iterator[Display]:
    console = Console(stderr=True)
    if not wanted:
        yield Display()
    elif console.is_jupyter:
        with closing(_InJupyter()) as display:
            yield display
    elif sys.stderr.isatty():
        label = TextColumn("{task.description}", markup=False)
        columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True)
        with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bars:
            yield _InTerminal(bars)
    else:
        yield _InPipe()


@contextmanager
def status_display(wanted: bool) -> Iterator[Callable[[str], None]]:
    """One line that says what is going on, for work whose length is not known."""
    if not wanted or not sys.stderr.isatty():
        yield lambda text: None
        return
    with Console(stderr=True).status("") as status:
        yield lambda text: status.update(Text(printable(text)))


class _InPipe(Display):
    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


class _InTerminal(Display):
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}

    def advance(self, name: str, share: float) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(printable(name), total=1)
        if share == 0:  # of further runs
            self._bars.reset(self._tasks[name])
        self._bars.update(self._tasks[name], completed=share)

    def say(self, text: str) -> None:
        self._bars.console.print(Text(text, "dim"))


class _InJupyter(Display):
    """rich would need ipywidgets here."""

    def __init__(self) -> None:
        from IPython.display import HTML, display

        self._page: Callable[[str], object] = HTML
        self._handle = display(HTML(""), display_id=True)
        self._shown_at = 0.0
        self._said = ""

    def advance(self, name: str, share: float) -> None:
        if time.monotonic() - self._shown_at > 0.25:
            self._shown_at = time.monotonic()
            text = self._said if self._said.startswith(f"{name}:") else name
            self._handle.update(self._page(f'<progress value="{share:.3f}"></progress> {html.escape(text)}'))

    def say(self, text: str) -> None:
        self._said = text

    def close(self) -> None:
        self._handle.update(self._page(""))


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
