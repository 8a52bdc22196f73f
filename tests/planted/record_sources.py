"""Record the sources again in real Keras: `python tests/planted/record_sources.py [NAME ...]`."""

import sys
from pathlib import Path

from repro.files import write_json
from repro.sources.recording.launch import record_source

HERE = Path(__file__).parent
SOURCES = sorted(file.stem for file in (HERE / "sources").glob("*.py") if file.stem != "made_up")


def record(name):
    source = HERE / "sources" / f"{name}.py"
    return record_source(source, fit=None, count=None, python=None, time_limit=600, progress=lambda _: None)


if __name__ == "__main__":
    for name in sys.argv[1:] or SOURCES:
        write_json(HERE / "recordings" / f"{name}.recording.json", record(name))
