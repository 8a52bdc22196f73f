"""Run every inspection on every fit of a port."""

import warnings
from pathlib import Path

import torch
from msgspec import structs

from repro.catalogue import Loaded
from repro.diagnosis import data, loss, model, optimizer
from repro.diagnosis.finding import Explanation
from repro.diagnosis.probe import Probe
from repro.errors import ReproError, describe
from repro.hardware.arithmetic import repeatable
from repro.hardware.device import default_threads
from repro.runner.worker import data_dir, load_data

# Among findings of equal effect, this order holds: a cause before its symptom.
INSPECTIONS = (
    loss.activation_twice,
    loss.broadcast_targets,
    data.pixel_scale,
    model.other_structure,
    optimizer.other_rate,
    data.epoch_length,
    optimizer.torch_defaults,
    model.batch_norm_settings,
    model.default_initialisers,
    loss.divergence,
    data.too_few_epochs,
    loss.other_cross_entropy,
    optimizer.other_release,
)


def inspect_port(loaded: Loaded, folder: Path | None) -> Explanation:
    experiment, cpu, findings = loaded.experiment, torch.device("cpu"), []
    with data_dir(folder), repeatable(cpu, default_threads()), warnings.catch_warnings(action="ignore"):
        for number, fit in enumerate(experiment.fits, 1):
            try:
                probe = Probe(experiment, number, load_data(fit, cpu))
                found = [finding for inspection in INSPECTIONS for finding in inspection(probe)]
            except Exception as error:
                raise ReproError(describe(error)) from error
            prefix = f"Fit {number}: " * (len(experiment.fits) > 1)
            findings += [structs.replace(finding, title=prefix + finding.title) for finding in found]
    release = experiment.keras.release if experiment.keras else None
    return Explanation(loaded.name, release, sorted(findings, key=lambda finding: finding.effect))
