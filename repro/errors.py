"""Errors that a user can act on, and the wording that they share."""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_on_command_line = ContextVar("on_command_line", default=False)


class ReproError(Exception):
    """Bad usage or input. The message names the cause and the remedy."""


@contextmanager
def command_line() -> Iterator[None]:
    """Messages that are made in here name the command's flags. All others name Python's arguments."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def spelled(*, command: str, python: str) -> str:
    """Whichever of the two the user would type."""
    return command if _on_command_line.get() else python


def option(name: str, value: object = None) -> str:
    """An argument of `repro.run` as the user would type it: `batch_size=8` in Python, or `--batch-size 8`."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return spelled(command=flag, python=name)
    if value is True:
        return spelled(command=flag, python=f"{name}=True")
    return spelled(command=f"{flag} {value}", python=f"{name}={value!r}")


def unknown(kind: str, name: str, known: Iterable[str]) -> ReproError:
    """The error for a mistyped name, with the nearest right one."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    if nearest:
        return ReproError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return ReproError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")


def describe(error: BaseException) -> str:
    """An exception in brief, at the innermost line of the user's own code. It is stored, so it hides the home path."""
    text = str(error) if isinstance(error, ReproError) else f"{type(error).__name__}: {error}"
    frames = _frames_of_user(error)
    if isinstance(error, SyntaxError) and error.filename:
        text = f"{Path(error.filename).name}:{error.lineno}: {type(error).__name__}: {error.msg}"
    elif frames:
        innermost = frames[-1]
        text = f"{Path(innermost.filename).name}:{innermost.lineno}: {text}\n    {innermost.line}".rstrip()
    return text.replace(f"{Path.home()}/", "~/")


def _frames_of_user(error: BaseException) -> list[traceback.FrameSummary]:
    own_package = f"{Path(__file__).parent}/"
    libraries = ("<frozen", "<eval", own_package, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    return [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
