"""Workers on a Slurm cluster, as one job array for each experiment."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from importlib.util import find_spec
from pathlib import Path

from repro.errors import ReproError
from repro.runner.worker import Job, work
from repro.settings import Slurm

DEFAULT_JOBS = 100
PATIENCE_SECONDS = 600  # with a controller that does not answer


def require_slurm() -> None:
    if not find_spec("submitit"):
        raise ReproError("--executor slurm needs submitit. Install it with `pip install submitit`.")
    if not shutil.which("sbatch") or not shutil.which("squeue"):
        raise ReproError("--executor slurm needs sbatch and squeue. Run it on the cluster's login node.")


class SlurmArray:
    """Results arrive as files, and `squeue` tells whether more can come. Neither needs `sacct`."""

    poll_seconds = 2.0

    def __init__(self, jobs: list[Job], slurm: Slurm) -> None:
        import submitit

        self._logs = jobs[0].folder.scratch / "slurm"
        executor = submitit.SlurmExecutor(self._logs)
        optional = {"partition": slurm.partition, "account": slurm.account, "gpus_per_node": slurm.gpus}
        home = shlex.quote(str(Path(__file__).parents[2]))  # a clone's own package need not be installed
        executor.update_parameters(
            job_name="repro",
            time=slurm.minutes,
            cpus_per_task=jobs[0].settings.threads,
            array_parallelism=len(jobs),
            stderr_to_stdout=True,
            setup=[f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{home}'],
            **{name: value for name, value in optional.items() if value},
        )
        try:
            # An allocation that we run in must not leak its settings, but sbatch has to find the cluster.
            cluster = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
            with submitit.helpers.clean_env():
                os.environ.update(cluster)
                self._id = executor.map_array(_serve, jobs)[0].job_id.partition("_")[0]
        except submitit.core.utils.FailedJobError as error:
            cause = " ".join(str(error).split())
            raise ReproError(f"Slurm refused the jobs: {cause}. Check --partition, --time and --gpus.") from None
        self._answered = time.monotonic()

    def running(self) -> bool:
        queue = _slurm("squeue", "--noheader", "--format=%i", f"--jobs={self._id}")
        if queue.returncode == 0 or "Invalid job id" in queue.stderr:
            self._answered = time.monotonic()
            return bool(queue.stdout.strip())
        return time.monotonic() - self._answered < PATIENCE_SECONDS

    def trouble(self) -> str:
        logs = self._logs.relative_to(self._logs.parents[1])
        return f"Slurm job {self._id} was cancelled, ran out of time or died; its logs are in the run's {logs}."

    def cancel(self) -> None:
        _slurm("scancel", "--quiet", self._id)


def _slurm(*command: str) -> subprocess.CompletedProcess[str]:
    # A user's SQUEUE_STATES or the like would hide jobs that are still waiting.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def _serve(job: Job) -> None:
    # submitit traps these to requeue a job. Here each seed is stored as it ends, and --resume does the rest.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    work(job, job.load())
