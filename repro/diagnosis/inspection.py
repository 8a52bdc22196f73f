"""Run every inspection on every fit of a port."""

import warnings
from pathlib import Path

from msgspec import structs

from repro.data.folder import data_dir
from repro.diagnosis import evaluation, logits, loss, model, optimizer, samples, weights
from repro.diagnosis.finding import Diagnosis, Finding
from repro.diagnosis.probe import CPU, Probe
from repro.errors import ReproError, describe
from repro.experiment.catalogue import Loaded
from repro.hardware.arithmetic import repeatable
from repro.hardware.device import default_threads

# Among findings of equal effect, this order holds: a cause before its symptom.
INSPECTIONS = (
    weights.held_outside_parameters,
    weights.layers_outside_the_model,
    weights.left_out_of_optimizer,
    weights.cut_off_from_gradient,
    evaluation.mixed_samples,
    logits.activation_on_logits,
    logits.missing_logarithm,
    loss.broadcast_targets,
    loss.summed_loss,
    loss.other_loss,
    samples.pixel_scale,
    samples.unrelated_labels,
    model.other_structure,
    optimizer.other_rate,
    optimizer.adadelta_rate,
    samples.epoch_length,
    evaluation.randomness,
    optimizer.torch_defaults,
    optimizer.other_formula,
    optimizer.weight_decay,
    loss.class_weights,
    model.batch_norm_momentum,
    model.layer_defaults,
    model.default_initialisers,
    model.random_start,
    loss.divergence,
    samples.too_few_epochs,
    loss.other_cross_entropy,
    optimizer.other_release,
)

# A cause, and the kinds of finding whose advice would mislead until it is fixed.
SYMPTOMS = {
    "unregistered-weights": {"structure"},
    "outside-layer": {"structure", "random-evaluation", "no-gradient"},
    "broadcast": {"other-loss"},
    "summed-loss": {"other-loss"},
    "learning-rate": {"adadelta-rate"},
    "optimizer-defaults": {"adadelta-rate", "optimizer-formula"},
}


def inspect_port(loaded: Loaded, folder: Path | None) -> Diagnosis:
    experiment = loaded.experiment
    found = []
    with data_dir(folder), repeatable(CPU, default_threads()), warnings.catch_warnings(action="ignore"):
        for number in range(1, len(experiment.fits) + 1):
            try:
                of_fit = _inspect_fit(Probe(experiment, number))
            except Exception as error:
                raise ReproError(describe(error)) from error
            if len(experiment.fits) > 1:
                of_fit = [structs.replace(finding, title=f"Fit {number}: {finding.title}") for finding in of_fit]
            found += of_fit
    found.sort(key=lambda finding: finding.effect)
    return Diagnosis(
        experiment=loaded.name,
        keras=experiment.keras.release if experiment.keras else None,
        findings=[finding for finding in found if finding.sure],
        doubts=[finding for finding in found if not finding.sure],
    )


def _inspect_fit(probe: Probe) -> list[Finding]:
    if not list(probe.bare_model.parameters()):
        # No optimiser can be built, so name the cause if it is known.
        hidden = list(weights.held_outside_parameters(probe))
        if hidden:
            return hidden
    found = [finding for inspection in INSPECTIONS for finding in inspection(probe)]
    symptoms = {kind for finding in found if finding.sure for kind in SYMPTOMS.get(finding.kind, ())}
    return [finding for finding in found if finding.kind not in symptoms]
