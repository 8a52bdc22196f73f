"""The command line's grammar."""

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from repro import __version__
from repro.errors import unknown


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        mistyped = re.match(r"argument COMMAND: invalid choice: '(.*)' \(choose from (.*)\)", message)
        if mistyped:
            message = str(unknown("command", mistyped[1], re.findall(r"\w+", mistyped[2])))
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="repro",
        description="Rerun Keras and TensorFlow tutorials in PyTorch, and check every number that they printed.",
        epilog="Exit status: 0 when all is reproduced, 1 otherwise, 2 for bad usage or input.",
    )
    parser.add_argument("--version", action="version", version=f"repro {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, *, results: bool = True, json: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if results:
            added.add_argument(
                "--results", type=Path, default=Path("results"), metavar="DIR", help="where runs are kept"
            )
        if json:
            added.add_argument("--json", action="store_true", help="print only JSON")
        return added

    stored = "an id or a folder (default: your latest run)"
    command("list", "list the built-in experiments", results=False)

    _add_port(command("port", "write the PyTorch port of a notebook, and check it against real Keras", results=False))

    run = command("run", "train experiments, check their numbers and record the verdict")
    _add_run(run)
    _add_outputs(run)

    show = command("show", "show a stored run")
    show.add_argument("run", nargs="?", metavar="RUN", help=stored)
    _add_outputs(show)

    report = command("report", "write a stored run as one HTML file", json=False)
    report.add_argument("run", nargs="?", metavar="RUN", help=stored)
    report.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: report.html in the run's folder")

    compare = command("compare", "say which metrics moved between two runs")
    compare.add_argument("runs", nargs=2, metavar="RUN", help="an id or a folder")

    importer = command("import", "read the printed numbers of a notebook or a log", results=False)
    importer.add_argument("file", type=Path, metavar="FILE", help="a saved notebook, a Markdown page or a log")
    importer.add_argument("--fit", type=int, metavar="K", help="which of its fits to write, counted from 1")
    importer.add_argument("--to", type=Path, metavar="FILE.py", help="write this module, and references beside it")
    importer.add_argument("--columns", metavar="NAMES", help="name a loop's bare columns, as in step,cost,W,b")

    _add_record(command("record", "run a notebook's code in real Keras, and check a port against it", results=False))
    explain = command("explain", "look for the reason why a port differs", results=False)
    explain.add_argument("experiment", metavar="EXPERIMENT", help="a built-in name or a file")

    for added in (run, explain):
        added.add_argument("--data-dir", type=Path, metavar="DIR", help="a torchvision folder with the data sets")
    return parser


def _add_port(port: argparse.ArgumentParser) -> None:
    add = port.add_argument
    add("source", type=Path, metavar="SOURCE", help="a notebook, a Python script, or a folder of notebooks")
    add("--to", type=Path, required=True, metavar="FILE.py", help="the module to write; for a folder, a folder")
    add("--fit", type=int, metavar="K", help="only this fit, as `import` counts (default: all that printed a log)")
    add("--log", type=Path, metavar="FILE", help="what a script printed")
    _add_running_in_keras(port)


def _add_record(record: argparse.ArgumentParser) -> None:
    add = record.add_argument
    add("source", type=Path, metavar="SOURCE", help="a notebook or a Python script")
    add(
        "--for", type=Path, dest="port", required=True, metavar="FILE.py", help="the port; the recording goes beside it"
    )
    add("--fit", type=int, metavar="K", help="which fit, as `import` counts (default: as the port's references say)")
    _add_running_in_keras(record)
    add("--all", action="store_true", help="show every comparison")


def _add_running_in_keras(command: argparse.ArgumentParser) -> None:
    command.epilog = "This runs the source's code, as Run All in Jupyter would. Use it only on sources that you trust."
    add = command.add_argument
    add("--python", metavar="PATH", help="the Python of another environment that has Keras")
    add("--time-limit", type=float, metavar="SECONDS", help="for running the source (default: 600)")


def _add_run(run: argparse.ArgumentParser) -> None:
    run.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help="a built-in name, all, a file or a folder")
    run.add_argument("--resume", metavar="RUN", help="train only the seeds that this run is missing")
    add = run.add_argument_group("training").add_argument
    add("--seed", type=int, metavar="N", help="the first seed (default: 0)")
    add(
        "--seeds",
        type=int,
        metavar="N",
        help="how many consecutive seeds to run (default: as many as the verdict needs)",
    )
    add("--lr", type=float, metavar="RATE", help="another learning rate")
    add("--epochs", type=int, metavar="N", help="another number of epochs")
    add("--batch-size", type=int, metavar="N", help="another batch size")
    add = run.add_argument_group("where and how").add_argument
    add("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    add("--threads", type=int, metavar="N", help="for each seed (default: all cores up to 8; 1 for many seeds)")
    add("--eager", action="store_true", default=None, help="never take the fast path")
    add("--fast", action="store_true", default=None, help="take the fast path however short the run is")
    add("--jobs", type=int, metavar="N", help="workers (default: one for each core or GPU; 100 on Slurm)")
    add("--executor", choices=["local", "slurm"], help="default: local")
    add = run.add_argument_group("Slurm", "What you leave out comes from your SBATCH_* variables.").add_argument
    add("--partition", metavar="NAME", help="the partition to run in")
    add("--account", metavar="NAME", help="the account to charge")
    add("--time", type=int, dest="minutes", metavar="MINUTES", help="for each job (default: 60)")
    add("--gpus", type=int, metavar="N", help="for each job: 0 (default) or 1")
    add("--mem", metavar="SIZE", help="memory for each job, such as 8G")
    add("--qos", metavar="NAME", help="the quality of service")
    add("--constraint", metavar="FEATURES", help="the features that a node must have")
    add = run.add_argument_group("saving").add_argument
    add("--save-weights", action="store_true", default=None, help="store each seed's state_dict")
    add("--save-spread", action="store_true", default=None, help="keep a reproduced run's spread beside its references")


def _add_outputs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--all", action="store_true", help="show every checked number")
    add("--junit", type=Path, metavar="FILE", help="write one test case for each experiment")
    add("--markdown", type=Path, metavar="FILE", help="append the table, as to $GITHUB_STEP_SUMMARY")
    add("--csv", type=Path, metavar="FILE", help="write every measurement")
