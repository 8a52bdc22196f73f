"""Make a module look as if a tidy person had written it."""

import subprocess

from ruff import find_ruff_bin  # type: ignore[import-untyped]

_SETTINGS = ("--isolated", "--no-cache", "--quiet", "--line-length", "120", "--target-version", "py311")
_TIDY_IMPORTS = (
    *("check", "--fix-only", "--select", "F401,I"),
    *("--config", "src = []", "--config", "lint.isort.known-first-party = ['repro']"),
)


def formatted(code: str) -> str:
    """With its imports sorted, and without those that it does not use. Code that ruff cannot read stays as it is."""
    for command in (_TIDY_IMPORTS, ("format",)):
        finished = subprocess.run(
            [find_ruff_bin(), *command, *_SETTINGS, "--stdin-filename", "port.py", "-"],
            input=code,
            capture_output=True,
            encoding="utf-8",
            env={},  # its variables are the user's configuration too
        )
        if finished.returncode == 0:
            code = finished.stdout
    return code
