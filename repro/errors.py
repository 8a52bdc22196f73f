"""Errors that a user can act on, and the wording that they share."""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path


class ReproError(Exception):
    """Bad usage or input. The message names the cause and the remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> ReproError:
    """The error for a mistyped name, with the nearest right one."""
    choices = list(known)
    if nearest := difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5):
        return ReproError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return ReproError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")


def describe(error: BaseException) -> str:
    """An exception in brief, at the innermost line of the user's own code. It is stored, so it hides the home path."""
    text = str(error) if isinstance(error, ReproError) else f"{type(error).__name__}: {error}"
    libraries = ("<frozen", "<eval", f"{Path(__file__).parent}/", *map(sysconfig.get_path, ("stdlib", "purelib")))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    if isinstance(error, SyntaxError) and error.filename:
        text = f"{Path(error.filename).name}:{error.lineno}: {type(error).__name__}: {error.msg}"
    elif frames:
        text = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}: {text}\n    {frames[-1].line}".rstrip()
    return text.replace(f"{Path.home()}/", "~/")
