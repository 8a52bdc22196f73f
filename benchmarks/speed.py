"""Whole processes side by side: ours against Keras 3, and against a plain eager loop.

python benchmarks/speed.py [--repeats N] [--only TEXT] [--device cuda]
"""

import argparse
import compileall
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
PEER = HERE / ".peer"
Command = list[str]


@dataclass
class Race:
    work: str
    ours: Command
    rival: str
    rivals: list[Command]  # the fastest of them counts
    target: float
    cold: bool = False
    once: bool = False  # its margin is far above the noise
    company: Command | None = None  # runs beside ours, from its start to its end
    rival_runs: int = 1  # the rival's time is for so many runs, one after the other
    times: list[tuple[float, float]] = field(default_factory=list)
    peaks: list[tuple[float, float]] = field(default_factory=list)


def races(device: str) -> list[Race]:
    repro = [sys.executable, "-m", "repro"]
    cnn, mlp = (str(ROOT / "experiments" / f"{name}.py") for name in ("mnist_cnn", "fashion_mlp"))

    def run(*arguments: str) -> Command:
        return [*repro, "run", *arguments, "--device", device]

    def keras(name: str, *tunings: list[str]) -> list[Command]:
        return [[str(PEER / "bin" / "python"), str(HERE / "peer.py"), name, *tuning] for tuning in tunings]

    def against_loop(work: str, *arguments: str, ours: Command | None = None, target: float = 1) -> Race:
        loop = [sys.executable, str(HERE / "plain_loop.py"), *arguments, "--device", device]
        return Race(work, ours or run(*arguments), "plain loop", [loop], target)

    api = [sys.executable, "-c", f"import repro; repro.run('fashion_mlp', device={device!r})"]
    untuned = [
        *(against_loop(f"CNN, batch size {size}", cnn, "--batch-size", size) for size in ("32", "256")),
        against_loop("LeNet with Adam", str(HERE / "untuned" / "lenet.py")),
        against_loop("MLP with BatchNorm", str(HERE / "untuned" / "batch_norm_mlp.py")),
        against_loop("fashion_mlp, Python API", mlp, ours=api),
    ]
    if device != "cpu":
        return [against_loop("mnist_cnn", cnn, target=5), *untuned]
    busy = [sys.executable, "-c", "while True: pass"]
    torch, reference = [[sys.executable, "-c", "import torch"]], str(ROOT / "results" / "reference")
    return [
        Race("mnist_cnn, warm", run("mnist_cnn"), "Keras 3", keras("mnist_cnn", ["--xla"]), 2),
        Race("mnist_cnn, cold", run("mnist_cnn"), "Keras 3", keras("mnist_cnn", ["--xla"]), 1, cold=True),
        Race("run all, warm", run("all"), "Keras 3, CNN alone", keras("mnist_cnn", ["--xla"]), 1, once=True),
        Race("hello_world", run("hello_world"), "Keras 3", keras("hello_world", ["--xla"], []), 2),
        Race("fashion_mlp", run("fashion_mlp"), "Keras 3", keras("fashion_mlp", ["--xla"], []), 1.5),
        Race("--help", [*repro, "--help"], "import torch", torch, 3),
        Race("show", [*repro, "show", reference], "import torch", torch, 3),
        Race(
            "fashion_mlp, 20 seeds",
            run("fashion_mlp", "--seeds", "20"),
            "20 commands",
            [run(mlp)],
            2,
            once=True,
            rival_runs=20,
        ),
        *untuned,
        Race(
            "mnist_cnn beside a busy process", run("mnist_cnn"), "itself alone", [run("mnist_cnn")], 0.5, company=busy
        ),
        Race(
            "mnist_cnn beside a second run",
            run("mnist_cnn"),
            "itself alone",
            [run("mnist_cnn")],
            0.5,
            company=run("mnist_cnn"),
        ),
        Race(
            "fashion_mlp beside a busy process",
            run("fashion_mlp"),
            "itself alone",
            [run("fashion_mlp")],
            0.5,
            company=busy,
        ),
        Race("the Python API beside a busy process", api, "itself alone", [api], 0.5, company=busy),
    ]


def environment_for(command: Command, cache: Path) -> dict[str, str]:
    environment = os.environ | {"REPRO_CACHE_DIR": str(cache), "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    if command[0].startswith(str(PEER)):
        del environment["PYTHONPATH"]
    return environment


def measure(command: Command, folder: Path, cache: Path) -> tuple[float, float]:
    """Seconds, and the peak resident memory in MB of the largest process in it."""
    environment = environment_for(command, cache)
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        # Another batch size differs from the source, as it should.
        if status and not re.search(": differs|moved by", text := output.read()):
            sys.exit(f"{command} failed:\n{text}")
    return seconds, usage.ru_maxrss / 1024


@contextmanager
def running(command: Command | None, folder: Path, cache: Path) -> Iterator[None]:
    if command is None:
        yield
        return
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=folder, env=environment_for(command, cache), stdout=quiet, stderr=quiet
    ) as process:
        try:
            yield
        finally:
            process.kill()


def set_up_peer() -> None:
    if not (PEER / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", PEER], check=True)
        subprocess.run([PEER / "bin" / "python", "-m", "pip", "install", "-q", "keras>=3", "tensorflow"], check=True)
        (PEER / "ready").touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="only the work whose name has this text")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    chosen = [race for race in races(options.device) if options.only in race.work]
    compileall.compile_dir(ROOT / "repro", quiet=1)  # as an installation does
    if any("Keras" in race.rival for race in chosen):
        set_up_peer()
    print(
        "| work | ours | against | theirs | speed ratio (range) | target | peak MB, ours / theirs |\n"
        + "|---" * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder, warm, cold = Path(scratch), Path(scratch) / "warm", Path(scratch) / "cold"
        # Unpacks the data, and compiles the CNN where a race needs that done.
        epoch = [] if any("mnist_cnn" in race.work for race in chosen) else ["--batch-size", "500"]
        measure([sys.executable, "-m", "repro", "run", "all", "--device", options.device, *epoch], folder, warm)
        for race in chosen:
            for _ in range(1 if race.once else options.repeats):
                shutil.rmtree(cold, ignore_errors=True)
                with running(race.company, folder, warm):
                    ours = measure(race.ours, folder, cold if race.cold else warm)
                theirs = min(measure(command, folder, warm) for command in race.rivals)
                race.times.append((ours[0], theirs[0] * race.rival_runs))
                race.peaks.append((ours[1], theirs[1]))
            ratios = [theirs / ours for ours, theirs in race.times]
            times, peaks = ([*map(median, zip(*pairs, strict=True))] for pairs in (race.times, race.peaks))
            print(
                f"| {race.work} | {times[0]:.3g} s | {race.rival} | {times[1]:.3g} s "
                f"| {times[1] / times[0]:.2f} ({min(ratios):.2f}–{max(ratios):.2f}) | {race.target:g} "
                f"| {peaks[0]:.0f} / {peaks[1]:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
