"""One function for each command. Each returns the exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from repro import api
from repro.errors import ReproError
from repro.experiment import catalogue
from repro.runs.settings import Slurm, slurm_option
from repro.runs.store import shortest
from repro.views import exports, terminal
from repro.views.explanation import explanation_view

_RUN_OPTIONS = (
    "seed",
    "seeds",
    "lr",
    "epochs",
    "batch_size",
    "device",
    "threads",
    "eager",
    "fast",
    "jobs",
    "data_dir",
    "save_weights",
    "save_spread",
)


def list_experiments(options: Namespace) -> int:
    titles = {name: catalogue.title_of(file) for name, file in catalogue.built_in().items()}
    if options.json:
        print(exports.as_json({"experiments": [{"name": name, "title": title} for name, title in titles.items()]}))
    else:
        terminal.show(terminal.table(("experiment", "what it is"), list(titles.items()), numeric=False))
    return 0


def run(options: Namespace) -> int:
    settings = _given(options, *_RUN_OPTIONS)
    slurm = _given(options, *Slurm.__struct_fields__)
    if options.resume and (options.experiments or settings or slurm or options.executor):
        raise ReproError("--resume takes the experiments and settings from the run. Leave them out.")
    if slurm and options.executor != "slurm":
        flags = ", ".join(slurm_option(field) for field in slurm)
        raise ReproError(f"Slurm's options ({flags}) need --executor slurm. Add it, or leave them out.")
    for path in _given(options, "junit", "markdown", "csv").values():
        _require_writable(path)
    try:
        with _prints_to_stderr():
            if options.resume:
                result = api.resume(options.resume, results=options.results)
            else:
                cluster = Slurm(**slurm) if options.executor == "slurm" else None
                result = api.run(*options.experiments, **settings, slurm=cluster, results=options.results)
    except api.BadInputError as error:
        if all(outcome.bad_input for outcome in error.run.experiments):
            _export(error.run, options)
        else:
            _present(error.run, options)
        raise
    except api.Interrupted as interruption:
        result = interruption.run
    return _present(result, options)


def show(options: Namespace) -> int:
    return _present(api.load(options.run, results=options.results), options)


def report(options: Namespace) -> int:
    print(shortest(api.load(options.run, results=options.results).report(options.output)))
    return 0


def compare(options: Namespace) -> int:
    from repro.views.comparison import comparison_view

    comparison = api.compare(*options.runs, results=options.results)
    if options.json:
        print(exports.as_json({"same": comparison.same, **vars(comparison)}))
    else:
        terminal.show(comparison_view(comparison))
    return 0 if comparison.same else 1


def import_file(options: Namespace) -> int:
    from repro.porting.scaffold import write_port
    from repro.sources.printed import read_printout
    from repro.views.printout import printout_summary, printout_view

    if options.fit is not None and not options.to:
        raise ReproError("--fit chooses the fit that --to writes. Add --to mine.py.")
    printout = read_printout(options.file, options.columns)
    port = write_port(printout, options.fit, options.to) if options.to else None
    if options.json:
        print(exports.as_json(printout_summary(printout, port)))
    else:
        terminal.show(printout_view(printout, port))
    return 0


def port(options: Namespace) -> int:
    with _prints_to_stderr():
        ported = api.port(options.source, options.to, **_given(options, "fit", "log", "python", "time_limit"))
    if options.json:
        print(exports.as_json(ported.summary()))
    else:
        terminal.show(ported.view())
    return 0 if ported.complete else 1


def record(options: Namespace) -> int:
    from repro.views.steps import step_check_view

    with _prints_to_stderr():
        check = api.record(options.source, options.port, **_given(options, "fit", "python", "time_limit"))
    if options.json:
        print(exports.as_json(exports.step_summary(check, options.all)))
    else:
        terminal.show(step_check_view(check, options.all))
    return 0 if check.result == "matches" else 1


def explain(options: Namespace) -> int:
    with _prints_to_stderr():
        explanation = api.explain(options.experiment, data_dir=options.data_dir)
    if options.json:
        print(exports.as_json(explanation))
    else:
        terminal.show(explanation_view(explanation))
    return 1 if explanation.findings else 0


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "list": list_experiments,
    "port": port,
    "run": run,
    "show": show,
    "report": report,
    "compare": compare,
    "import": import_file,
    "record": record,
    "explain": explain,
}


def _export(result: api.Run, options: Namespace) -> None:
    if options.junit:
        exports.write_junit(result, options.junit)
    if options.markdown:
        exports.append_markdown(result, options.markdown)
    if options.csv:
        exports.write_csv(result, options.csv)


def _present(result: api.Run, options: Namespace) -> int:
    _export(result, options)
    if options.json:
        print(exports.as_json(exports.summary(result, options.all)))
    else:
        terminal.show(terminal.run_view(result, options.all))
    return 0 if result.reproduced else 1


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}


def _require_writable(path: Path) -> None:
    if path.exists():
        writable = not path.is_dir() and os.access(path, os.W_OK)
    else:
        nearest = next(parent for parent in path.absolute().parents if parent.exists())
        writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    if not writable:
        raise ReproError(f"Cannot write {path}. Name a file in a folder that you can write.")


@contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """Standard output is for the result alone, whatever an experiment or its libraries print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
