"""How often right ports fail and wrong ones pass, for each way of judging.

python benchmarks/error_rates.py [small] [built-in] [recorded] [--kind NAME] [--results DIR]
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path

import built_in_rates
import small_rates
from small_fits import KINDS

import repro

PARTS = ("small", "built-in", "recorded")
TESTS = Path(__file__).resolve().parents[1] / "tests"


def measure_recorded(folder: Path) -> bool:
    """The tests' ports of ten Keras sources, right ones and ones with a mistake, each beside its source's recording."""
    sys.path.append(str(TESTS))
    folder.mkdir(parents=True, exist_ok=True)

    def verdict(module: str, table: str, name: str, attribute: str = "") -> str:
        entry = getattr(import_module(f"planted.{module}"), table)[name]
        source = (entry.port if attribute else entry).func.__name__
        shutil.copy(TESTS / "planted" / "recordings" / f"{source}.recording.json", folder / "mine.recording.json")
        code = f"from planted.{module} import {table}\nexperiment = {table}[{name!r}]{attribute}()\n"
        (folder / "mine.py").write_text(code)
        return repro.run(folder / "mine.py", results=folder / "results", progress=False).verdict

    right = Counter(verdict("right", "RIGHT", name) for name in import_module("planted.right").RIGHT)
    wrong = Counter(
        verdict("mistakes", "MISTAKES", name, ".port") for name in import_module("planted.mistakes").MISTAKES
    )
    print(f"\nWith a recording, right ports: {dict(right)}. Ports with a mistake: {dict(wrong)}.")
    return set(right) == {"reproduced"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--kind", action="append", default=[], choices=KINDS, help="only this small fit")
    parser.add_argument("--results", type=Path, help="keep the runs here, and go on from those that it holds")
    options = parser.parse_args()
    parts = options.parts or PARTS
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.results or Path(scratch)
        if "small" in parts:
            met.append(small_rates.measure_all(folder, options.kind))
        if "built-in" in parts:
            met.append(built_in_rates.measure_all(folder))
        if "recorded" in parts:
            met.append(measure_recorded(folder / "recorded"))
    sys.exit(not met or not all(met))


if __name__ == "__main__":
    main()
