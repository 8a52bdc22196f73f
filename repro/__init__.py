"""Rerun Keras and TensorFlow tutorials in PyTorch, and check every number that they printed."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from repro import datasets as datasets
    from repro.api import Run as Run
    from repro.api import assert_reproduces as assert_reproduces
    from repro.api import compare as compare
    from repro.api import explain as explain
    from repro.api import load as load
    from repro.api import port as port
    from repro.api import record as record
    from repro.api import resume as resume
    from repro.api import run as run
    from repro.data.splits import Data as Data
    from repro.errors import ReproError as ReproError
    from repro.experiment.description import Experiment as Experiment
    from repro.experiment.fit import Fit as Fit
    from repro.experiment.references import References as References
    from repro.experiment.references import Threshold as Threshold
    from repro.keras.interface import Keras as Keras
    from repro.runs.settings import Slurm as Slurm

# Names load on first use, so that viewing a stored run never imports torch.
_HOMES = {
    "api": ("Run", "assert_reproduces", "compare", "explain", "load", "port", "record", "resume", "run"),
    "data.splits": ("Data",),
    "errors": ("ReproError",),
    "experiment.description": ("Experiment",),
    "experiment.fit": ("Fit",),
    "keras.interface": ("Keras",),
    "experiment.references": ("References", "Threshold"),
    "runs.settings": ("Slurm",),
}
__all__ = ["datasets"]
__all__ += [name for names in _HOMES.values() for name in names]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "datasets":
            return import_module("repro.datasets")
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"repro.{module}"), name)
        raise AttributeError(f"module 'repro' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
