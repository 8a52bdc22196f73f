"""Workers on this machine. They are plain subprocesses, so a user's script needs no `__main__` guard."""

import os
import pickle
import subprocess
import sys
import threading
from dataclasses import replace

import psutil
import torch

from repro.errors import describe
from repro.hardware.limits import usable_cores, usable_memory
from repro.runs.worker import Job, work

MOST_DEFAULT_WORKERS = 16
TRAINING_BYTES = 2**29  # what a worker usually needs beyond torch and the experiment

# The worker leaves Ctrl-C to its parent, and collects garbage as seldom as it does.
_START = """
import gc, pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = pickle.load(sys.stdin.buffer)
gc.set_threshold(200_000)
from repro.runs.local import serve
serve()
"""


def default_workers(device: str) -> int:
    """One for each GPU or core, as far as memory allows. A worker holds all that this process has loaded, and more."""
    if device == "cuda":
        processors = torch.cuda.device_count()
    elif device.startswith("cuda"):
        processors = 1
    else:
        processors = min(usable_cores(), MOST_DEFAULT_WORKERS)
    loaded: int = psutil.Process().memory_info().rss
    fitting = (usable_memory() - loaded) // (loaded + TRAINING_BYTES)
    return max(1, min(processors, fitting))


class LocalWorkers:
    poll_seconds = 0.1

    def __init__(self, jobs: list[Job]) -> None:
        self._processes = []
        environment = {"PYTHONHASHSEED": "0", **os.environ}  # so that all workers list a set of words in one order
        for index, job in enumerate(jobs):
            if job.device == "cuda":
                job = replace(job, device=f"cuda:{index % torch.cuda.device_count()}")
            # What an experiment prints goes to standard error, and so stays out of --json.
            command = [sys.executable, "-P", "-c", _START]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=environment)
            self._processes.append((process, pickle.dumps(job.module_path) + pickle.dumps(job)))
        for process, message in self._processes:
            assert process.stdin
            process.stdin.write(message)
            process.stdin.flush()

    def running(self) -> bool:
        return any(process.poll() is None for process, _ in self._processes)

    def trouble(self) -> str:
        code = next((process.returncode for process, _ in self._processes if process.returncode), 0)
        if code < 0:
            return f"A worker was killed by signal {-code}."
        return f"A worker ended with status {code}."

    def cancel(self) -> None:
        for process, _ in self._processes:
            process.kill()
            process.communicate()


def serve() -> None:
    job: Job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    status = 0
    try:
        work(job)
    except Exception as error:
        print(f"repro: {describe(error)}", file=sys.stderr)
        status = 1
    sys.stdout.flush()
    os._exit(status)  # all is stored, and unloading torch takes longer than a short seed


def _end_with_parent() -> None:
    """The pipe closes however the parent ends, even by `kill -9`."""
    os.read(0, 1)
    os._exit(1)
