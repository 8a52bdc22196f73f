"""Workers on a Slurm cluster, as one job array for each experiment."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from importlib.util import find_spec
from pathlib import Path

from repro.errors import ReproError, spelled
from repro.runs.settings import Slurm, slurm_option
from repro.runs.worker import Job, work

DEFAULT_JOBS = 100
DEFAULT_MINUTES = 60
PATIENCE_SECONDS = 600  # with a controller that does not answer
LATE_FILE_SECONDS = 120  # NFS keeps a folder's old listing for up to 60 seconds by default

# sbatch lets a variable override the script, so an option that the user gave has to remove its variables.
_VARIABLES_OF_FIELD = {
    "partition": ("SBATCH_PARTITION",),
    "minutes": ("SBATCH_TIMELIMIT",),
    "account": ("SBATCH_ACCOUNT",),
    "mem": ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"),
    "qos": ("SBATCH_QOS",),
    "constraint": ("SBATCH_CONSTRAINT",),
}
_NEVER_PASSED_ON = {
    "SBATCH_ARRAY_INX",  # the array's shape is ours
    "SBATCH_CPUS_PER_GPU",  # conflicts with our --cpus-per-task
    "SBATCH_CLUSTERS",  # a job's id means something on one cluster only
    "SBATCH_WAIT",  # sbatch would not return
    "SBATCH_SIGNAL",  # could end a worker early
    # Workers need our environment.
    "SBATCH_EXPORT",
    "SBATCH_GET_USER_ENV",
    # The logs belong in the run's folder.
    "SBATCH_INPUT",
    "SBATCH_OUTPUT",
    "SBATCH_ERROR",
    "SBATCH_OPEN_MODE",
}


def require_slurm() -> None:
    executor = spelled(command="--executor slurm", python="slurm=Slurm(...)")
    if not find_spec("submitit"):
        raise ReproError(f"{executor} needs submitit. Install it with `pip install submitit`.")
    if not all(shutil.which(program) for program in ("sbatch", "squeue", "srun")):
        raise ReproError(f"{executor} needs sbatch, squeue and srun. Run it on the cluster's login node.")


class SlurmArray:
    """Results arrive as files, and `squeue` tells whether more can come. Neither needs `sacct`."""

    poll_seconds = 2.0

    def __init__(self, jobs: list[Job], slurm: Slurm) -> None:
        import submitit

        self._logs = jobs[0].folder.scratch / "slurm"
        variables = _variables_to_pass_on(slurm)
        executor = submitit.SlurmExecutor(self._logs)
        package_home = shlex.quote(str(Path(__file__).parents[2]))  # a clone's own package need not be installed
        executor.update_parameters(
            job_name="repro",
            partition=slurm.partition or None,
            time=slurm.minutes or DEFAULT_MINUTES,
            account=slurm.account or None,
            mem=slurm.mem,
            qos=slurm.qos or None,
            constraint=slurm.constraint or None,
            gpus_per_node=slurm.gpus if slurm.gpus and not _asks_for_gpus(variables) else None,
            ntasks_per_node=1,
            cpus_per_task=jobs[0].settings.threads,
            array_parallelism=len(jobs),
            wckey=None,  # submitit would set its own, which a site that checks these keys refuses
            stderr_to_stdout=True,
            setup=[f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{package_home}'],
        )
        try:
            with submitit.helpers.clean_env():  # an allocation that we run in must not leak its settings
                os.environ.update(variables)
                submitted = executor.map_array(_serve, jobs)
        except submitit.core.utils.FailedJobError as error:
            raise _refusal(str(error), slurm, variables) from None
        self._id = submitted[0].job_id.partition("_")[0]
        self._last_answer = time.monotonic()
        self._ended: float | None = None

    def running(self) -> bool:
        """Whether more seeds can appear. A shared file system may show them well after their jobs have ended."""
        if self._ended is None:
            if self._in_queue():
                return True
            self._ended = time.monotonic()
        return not self._broke_off() and time.monotonic() - self._ended < LATE_FILE_SECONDS

    def trouble(self) -> str:
        logs = self._logs.relative_to(self._logs.parents[1])
        if self._states() == {"COMPLETED"}:
            return f"Slurm job {self._id} completed, but its files have not appeared. Is the results folder shared?"
        return f"Slurm job {self._id} was cancelled, ran out of time or died; its logs are in the run's {logs}."

    def cancel(self) -> None:
        _slurm("scancel", "--quiet", self._id)

    def _in_queue(self) -> bool:
        queue = _slurm("squeue", "--noheader", "--format=%i", f"--jobs={self._id}")
        if queue.returncode == 0 or "Invalid job id" in queue.stderr:
            self._last_answer = time.monotonic()
            return bool(queue.stdout.strip())
        return time.monotonic() - self._last_answer < PATIENCE_SECONDS

    def _broke_off(self) -> bool:
        return any(state != "COMPLETED" for state in self._states())

    def _states(self) -> set[str]:
        """The states of the array's jobs, as far as Slurm remembers. It forgets a job some minutes after its end."""
        return set(_slurm("squeue", "--noheader", "--format=%T", "--states=all", f"--jobs={self._id}").stdout.split())


def _variables_to_pass_on(slurm: Slurm) -> dict[str, str]:
    """The user's own defaults for sbatch, and what it needs to find the cluster."""
    withheld = set(_NEVER_PASSED_ON)
    for field, names in _VARIABLES_OF_FIELD.items():
        if getattr(slurm, field) not in (None, ""):
            withheld.update(names)
    if "SLURM_JOB_ID" in os.environ:  # there, Slurm itself has set these to describe the enclosing job
        withheld.update(name for name in os.environ if name.startswith("SBATCH_MEM_BIND"))
    wanted = [name for name in os.environ if name.startswith(("SBATCH_", "SLURM_CONF"))]
    return {name: os.environ[name] for name in wanted if name not in withheld}


def _asks_for_gpus(variables: dict[str, str]) -> bool:
    """A request such as SBATCH_GRES=gpu:a100:1 names a kind of GPU, and a second request would conflict with it."""
    return "gpu" in variables.get("SBATCH_GRES", "") or any(name.startswith("SBATCH_GPUS") for name in variables)


def _refusal(answer: str, slurm: Slurm, variables: dict[str, str]) -> ReproError:
    given = [slurm_option(field) for field in Slurm.__struct_fields__ if getattr(slurm, field)]
    given += sorted(name for name in variables if name.startswith("SBATCH_"))
    if given:
        remedy = f"Check {', '.join(given)}, and what else your site requires."
    else:
        remedy = f"Your site may require {slurm_option('partition')} or {slurm_option('account')}."
    return ReproError(f"Slurm refused the jobs: {' '.join(answer.split())}. {remedy}")


def _slurm(*command: str) -> subprocess.CompletedProcess[str]:
    # A user's SQUEUE_STATES or the like would hide jobs that are still waiting.
    filters = ("SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def _serve(job: Job) -> None:
    # submitit traps these to requeue a job. Here each seed is stored as it ends, and --resume does the rest.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    work(job)
