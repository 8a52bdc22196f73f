"""What the commands do, for scripts, tests and Jupyter. Heavy imports wait until a function needs them."""

import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import structs

from repro.errors import ReproError, option, spelled
from repro.experiment import catalogue
from repro.files import write_json
from repro.measurements import CompileMode
from repro.runs.settings import MOST_WORKERS, Settings, Slurm, require_whole, slurm_option
from repro.runs.store import Folder, StoredRun, shortest
from repro.views.terminal import as_html, as_text, run_view

if TYPE_CHECKING:
    from repro.experiment.description import Experiment
    from repro.porting.porter import Check
    from repro.runs.plan import Plan
    from repro.views.comparison import Comparison
    from repro.views.explanation import Explanation
    from repro.views.ported import PortedFolder, PortedSource
    from repro.views.steps import Recorded

Target: TypeAlias = "str | Path | Experiment"


class Run(StoredRun):
    """A stored run. It displays as its table, and `run[name]` is the outcome of one experiment."""

    def report(self, file: str | Path | None = None) -> Path:
        """Write the self-contained HTML report, by default into the run's folder."""
        from repro.views.report import write_report

        return write_report(self, Path(file) if file else self.folder / "report.html")

    def __repr__(self) -> str:
        return as_text(run_view(self))

    def _repr_html_(self) -> str:
        return as_html(run_view(self))


class BadInputError(ReproError):
    """Data or a Fit that could not be trained on. The run's other experiments were trained, and are in `run`."""

    def __init__(self, run: Run) -> None:
        causes = [f"{outcome.name}: {outcome.reason}" for outcome in run.experiments if outcome.bad_input]
        super().__init__("\n".join(causes))
        self.run = run


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the run as far as it got."""

    def __init__(self, run: Run) -> None:
        super().__init__(_how_to_resume(Folder(run.folder)))
        self.run = run


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Importing torch makes millions of objects and no garbage, and Python would walk them again and again."""
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], 200_000))
    try:
        yield
    finally:
        gc.set_threshold(*before)


@_collecting_seldom()
def run(
    *experiments: Target,
    seed: int = 0,
    seeds: int | None = None,
    lr: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    eager: bool = False,
    fast: bool = False,
    jobs: int | None = None,
    slurm: Slurm | None = None,
    results: str | Path = "results",
    data_dir: str | Path | None = None,
    save_weights: bool = False,
    save_spread: bool = False,
    progress: bool = True,
) -> Run:
    """Train experiments, judge them and store the result.

        result = repro.run("mine.py")
        result.reproduced, result["mine"].final["val_accuracy"]

    Args:
        experiments: Names of built-in experiments, "all", files, folders, or `Experiment` values.
        seed: The first seed.
        seeds: How many consecutive seeds to train. The default is as many as the verdict needs.
        lr: A learning rate in place of each fit's own. The run is still judged, and says what was changed.
        epochs: Likewise, how many epochs each fit trains.
        batch_size: Likewise, the batch size.
        device: "cpu", "cuda" or "cuda:N". The default is CUDA if there is a GPU that torch can use.
        threads: For each seed. The default is all cores up to 8 for one seed, and 1 for many.
        eager: Never take the fast path.
        fast: Take the fast path however short the run is.
        jobs: How many workers share the seeds. The default is one for each core or GPU.
        slurm: Run the seeds on a cluster.
        results: The folder in which runs are kept.
        data_dir: A torchvision folder that holds MNIST or Fashion-MNIST.
        save_weights: Also store each seed's `state_dict`.
        save_spread: Keep the seeds of a reproduced run beside its references, so that one seed is enough later.
        progress: Show a progress bar in a terminal or in Jupyter.

    Raises:
        ReproError: For bad arguments or data. A port that differs or crashes raises nothing; see `Run.verdict`.
    """
    if not experiments:
        raise ReproError("Name an experiment, a file, a folder, or all.")
    if eager and fast:
        raise ReproError(f"{option('eager', True)} and {option('fast', True)} rule each other out. Choose one.")
    require_whole(option("jobs"), jobs, 1, MOST_WORKERS)
    given = {"seed": seed, "seeds": seeds, "lr": lr, "epochs": epochs, "batch_size": batch_size}
    options = {name: _python_number(value) for name, value in given.items()}
    # Mistakes are cheap to find before torch is imported.
    Settings(**options, threads=1 if threads is None else threads)
    for target in experiments:
        if isinstance(target, str | Path):
            catalogue.find(target)

    from repro.hardware.device import default_threads
    from repro.runs.local import default_workers
    from repro.runs.plan import needs_many_seeds, new_plan
    from repro.runs.slurm import DEFAULT_JOBS

    chosen = _device(device, slurm)
    loaded = catalogue.load_all(experiments)
    has_many_seeds = seeds > 1 if seeds else any(needs_many_seeds(item, save_spread) for item in loaded)
    settings = Settings(
        **options,
        device=chosen,
        # Many seeds get a thread each, whatever `jobs` is, since a sum's rounding depends on how it is shared out.
        threads=threads or (1 if has_many_seeds else default_threads()),
        compile_mode=_compile_mode(eager, fast),
    )
    data = data_dir or os.environ.get("REPRO_DATA_DIR")
    plan = new_plan(
        loaded,
        settings,
        Path(results).expanduser(),
        jobs=jobs or (DEFAULT_JOBS if slurm else default_workers(chosen)),
        slurm=slurm,
        data=Path(data).expanduser() if data else None,
        save_weights=save_weights,
        save_spread=save_spread,
    )
    return _carry_out(plan, progress)


@_collecting_seldom()
def resume(run: str | Path, *, results: str | Path = "results", progress: bool = True) -> Run:
    """Train only the seeds that a run is missing, with its stored settings."""
    folder = Folder.find(run, Path(results).expanduser())
    stored = Run.read(folder)
    if all(folder.is_finished(entry) for entry in stored.record.experiments):
        return stored

    from repro.runs.plan import resumed_plan

    return _carry_out(resumed_plan(folder), progress)


def load(run: str | Path | None = None, *, results: str | Path = "results") -> Run:
    """A stored run by id or folder; by default, the latest."""
    return Run.read(Folder.find(run, Path(results).expanduser()))


def compare(before: Run | str | Path, after: Run | str | Path, *, results: str | Path = "results") -> "Comparison":
    """Which final metrics moved by more than noise, and what differs in settings, versions and device."""
    from repro.runs.comparison import compare_runs
    from repro.views.comparison import Comparison

    if not isinstance(before, Run):
        before = load(before, results=results)
    if not isinstance(after, Run):
        after = load(after, results=results)
    return Comparison(**vars(compare_runs(before, after)))


@_collecting_seldom()
def explain(experiment: Target, *, data_dir: str | Path | None = None) -> "Explanation":
    """What differs from the stated Keras release or from the references, most likely cause first."""
    loaded = catalogue.load_all([experiment])
    if len(loaded) != 1:
        raise ReproError(f"explain takes one experiment, and {experiment} stands for {len(loaded)}. Name one.")

    from repro.diagnosis.inspection import inspect_port
    from repro.views.explanation import Explanation

    with catalogue.running(loaded[0].experiment):
        diagnosis = inspect_port(loaded[0], Path(data_dir).expanduser() if data_dir else None)
    return Explanation(**structs.asdict(diagnosis))


@_collecting_seldom()
def port(
    source: str | Path,
    to: str | Path,
    *,
    fit: int | None = None,
    log: str | Path | None = None,
    python: str | Path | None = None,
    time_limit: float = 600,
    progress: bool = True,
) -> "PortedSource | PortedFolder":
    """Write the PyTorch port of a notebook or a script, with its references and its recording, and check it.

        ported = repro.port("notebook.ipynb", "mine.py")
        assert ported.complete
        repro.run("mine.py")

    This runs the source's code in real Keras, as Run All in Jupyter would. It overwrites nothing.

    Args:
        source: A notebook, a Python script, or a folder of notebooks.
        to: The module to write. For a folder of notebooks it is a folder.
        fit: Only this fit and those that it continues, as `repro import` counts. The default is all that printed a log.
        log: A file with what the source printed, if that is not saved in it.
        python: The Python of another environment that has Keras.
        time_limit: The seconds after which a source is stopped.
        progress: Show what is going on, in a terminal.

    Raises:
        ReproError: For bad arguments, or if no fit could be recorded. A gap or a difference raises nothing.
    """
    from repro.porting.porter import Porter
    from repro.views.ported import PortedFolder, PortedSource
    from repro.views.progress import status_display

    source, to = Path(source).expanduser(), Path(to).expanduser()
    is_folder = os.path.isdir(source)  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
    if is_folder and (fit is not None or log is not None):
        raise ReproError(f"{option('fit')} and {option('log')} are for one source, and {source} is a folder.")
    with status_display(progress) as status, ThreadPoolExecutor(1) as background:

        def load_check() -> "Callable[[], Check]":
            return background.submit(_import_step_check).result  # while the other process records

        porter = Porter(str(python) if python else None, time_limit, status, load_check)
        if is_folder:
            return PortedFolder(to, [PortedSource(**vars(ported)) for ported in porter.port_folder(source, to)])
        return PortedSource(**vars(porter.port(source, to, fit, Path(log).expanduser() if log else None)))


def _import_step_check() -> "Check":
    from repro.checking.port import check_port
    from repro.training.assembly import Conditions

    return lambda module, recording: check_port(module.resolve(), recording, Conditions())


@_collecting_seldom()
def record(
    source: str | Path,
    port: str | Path,
    *,
    fit: int | None = None,
    python: str | Path | None = None,
    time_limit: float = 600,
    progress: bool = True,
) -> "Recorded":
    """Run a source in real Keras, write the recording beside its port, and check the port against it.

    This runs the source's code, as Run All in Jupyter would. From then on `run` and `explain` repeat the check, and
    need no TensorFlow for it.

    Args:
        source: A notebook or a Python script.
        port: The file of the experiment that ports it.
        fit: Which of the source's fits, as `repro import` counts. The default is those of the port's references.
        python: The Python of another environment that has Keras.
        time_limit: The seconds after which the source is stopped.
        progress: Show what the source is doing, in a terminal.

    Raises:
        ReproError: If nothing could be recorded.
    """
    if not Path(port).expanduser().is_file():
        raise ReproError(f"There is no file {port}. To have the port written, use `repro port`.")
    (loaded,) = catalogue.load_all([Path(port)])
    assert loaded.file

    from repro.checking.port import check_port
    from repro.sources.recording.format import recording_path
    from repro.sources.recording.launch import record_source
    from repro.sources.recording.selection import Selection
    from repro.training.assembly import Conditions
    from repro.views.progress import status_display
    from repro.views.steps import Recorded

    with status_display(progress) as status:
        recording = record_source(
            Path(source).expanduser(),
            fit=fit,
            ported=Selection.named_in(loaded.experiment.references.source, Path(source).name),
            count=len(loaded.experiment.fits),
            python=str(python) if python else None,
            time_limit=time_limit,
            progress=status,
            release=loaded.experiment.keras.release if loaded.experiment.keras else None,
        )
    write_json(recording_path(loaded.file), recording)
    return Recorded(**structs.asdict(check_port(loaded.file, recording, Conditions())))


def assert_reproduces(*experiments: Target, **options: Any) -> Run:
    """For pytest: `run`, and fail with the table unless every experiment is reproduced."""
    __tracebackhide__ = True
    result = run(*experiments, **{"progress": False, **options})
    if not result.reproduced:
        raise AssertionError(f"{result.verdict}\n{result}")
    return result


def _python_number(value: Any) -> Any:
    """NumPy's scalars cannot be stored as JSON."""
    return value.item() if hasattr(value, "item") else value


def _compile_mode(eager: bool, fast: bool) -> CompileMode:
    if eager:
        return "eager"
    if fast:
        return "fast"
    return "auto"


def _device(name: str | None, slurm: Slurm | None) -> str:
    from repro.hardware.device import choose_device

    if not slurm or name not in (None, "cuda"):
        return str(choose_device(name))
    # The node that submits to Slurm need not have a GPU itself.
    if slurm.gpus:
        return "cuda"
    if name == "cuda":
        raise ReproError(f"{option('device', 'cuda')} on Slurm needs {slurm_option('gpus', 1)}.")
    return "cpu"


def _how_to_resume(folder: Folder) -> str:
    return spelled(command=folder.how_to_resume(), python=f"Go on with: repro.resume({shortest(folder.path)!r})")


def _carry_out(plan: "Plan", show_progress: bool) -> Run:
    from repro.runs.execute import execute
    from repro.views.progress import progress_display

    try:
        with progress_display(show_progress) as progress:
            execute(plan, progress)
    except KeyboardInterrupt:
        raise Interrupted(Run.read(plan.folder)) from None
    except ReproError as error:
        raise ReproError(f"{error} {_how_to_resume(plan.folder)}") from None
    result = Run.read(plan.folder)
    if any(outcome.bad_input for outcome in result.experiments):
        raise BadInputError(result)
    return result
