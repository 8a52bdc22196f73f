"""Start the process that runs the source, follow what it reports, and leave nothing of it running."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import psutil

from repro.errors import ReproError, option

Event = dict[str, Any]

PACKAGE = "_repro_in_keras"  # under a name that no source has a module of
POLL_SECONDS = 0.05
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "KERAS_BACKEND": "tensorflow",
    "MPLBACKEND": "agg",
    "QT_QPA_PLATFORM": "offscreen",
    "PLOTLY_RENDERER": "json",
    "BROWSER": "true",
    "PYTHONIOENCODING": "utf-8",
}
_LEFT_OUT = ("DISPLAY", "WAYLAND_DISPLAY", "TF_USE_LEGACY_KERAS")


def run_job(python: str, job: dict[str, Any], scratch: Path, deadline: float, note: Callable[[Event], None]) -> None:
    """Pass each event to `note`. The last is "finished", "timed_out" or "crashed"."""
    shutil.copytree(Path(__file__).parent / "in_keras", scratch / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    (scratch / "job.json").write_text(json.dumps(job), encoding="utf-8")
    report = scratch / "report.jsonl"
    report.touch()
    command = [python, "-m", PACKAGE, str(scratch / "job.json"), str(report)]
    with _started(command, scratch) as process, report.open(encoding="utf-8") as lines:
        line = ""
        while True:
            has_ended = process.poll() is not None
            line += lines.readline()
            if line.endswith("\n"):
                event, line = json.loads(line), ""
                note(event)
                if event["event"] == "finished":
                    return
            elif has_ended:
                note({"event": "crashed", "status": process.returncode, "error": _last_line(scratch / "errors.txt")})
                return
            elif monotonic() > deadline:
                note({"event": "timed_out"})
                return
            else:
                sleep(POLL_SECONDS)


@contextmanager
def _started(command: list[str], scratch: Path) -> Iterator[subprocess.Popen[bytes]]:
    (scratch / "tmp").mkdir()
    environment = {name: value for name, value in os.environ.items() if name not in _LEFT_OUT}
    environment |= _ENVIRONMENT | {"TMPDIR": str(scratch / "tmp")}
    with (scratch / "errors.txt").open("wb") as errors:
        try:
            process = subprocess.Popen(
                command,
                cwd=scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            raise ReproError(
                f"Cannot start {command[0]}: {error.strerror}. Give {option('python')} the path of a Python program."
            ) from None
    try:
        yield process
    finally:
        _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    """End its process group, and any of its descendants that have left the group."""
    descendants = []
    if process.returncode is None:
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    process.wait()


def _last_line(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 300, 0))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else ""
