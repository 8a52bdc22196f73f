"""Run data code as a port will, in another process, and compare what it gives with the recorded arrays."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import msgspec

from repro.porting.data.splits import Splits, Unportable, file_of

REPLAY = "_repro_replay"  # a function that `in_check` defines

SPARE_SECONDS = 60
SLOWDOWN = 3  # that is allowed, against the recording

_PACKAGE = Path(__file__).parents[2]


class Mismatch(Unportable):
    """The code ran, but it failed or gave other values."""


def check(code: str, splits: Splits, module: Path, seconds: float) -> None:
    """`code` makes `values`, with a list for each split. It took `seconds` in the recording."""
    expected = {
        name: {
            "is_generator": rows.kind == "generator",
            "columns": [
                {"file": file_of(column), "divisor": column.divisor, "classes": column.classes, "path": column.path}
                for column in rows.columns
            ],
        }
        for name, rows in splits.items()
    }
    job = {"code": code, "module": str(module), "package": str(_PACKAGE), "replay": REPLAY, "expected": expected}
    cause, may_be_paths = _run(json.dumps(job), SPARE_SECONDS + SLOWDOWN * round(seconds))
    if cause:
        raise Mismatch(cause) if may_be_paths else Unportable(cause)


@cache  # fits often share their data
def _run(job: str, time_limit: float) -> tuple[str | None, bool]:
    with tempfile.TemporaryDirectory(prefix="repro-data-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        (scratch / "job.json").write_text(job, encoding="utf-8")
        for name in ("empty", "tmp"):
            (scratch / name).mkdir()
        try:
            subprocess.run(
                [sys.executable, "-B", "-P", str(Path(__file__).with_name("in_check.py")), str(scratch)],
                cwd=scratch / "empty",
                env=os.environ | {"TMPDIR": str(scratch / "tmp"), "MPLBACKEND": "agg"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=time_limit,
            )
        except subprocess.TimeoutExpired:
            return f"did not end within {time_limit:.0f} s", False
        result = scratch / "tmp" / "result.json"
        if not result.exists():
            return "ends the Python that runs it", False
        return msgspec.json.decode(result.read_bytes(), type=tuple[str | None, bool])
