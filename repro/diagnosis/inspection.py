"""Run every inspection on every fit of a port."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec import structs
from torch import nn

from repro.checking.port import check_port
from repro.data.folder import data_dir
from repro.data.splits import CPU
from repro.diagnosis import evaluation, logits, loss, model, optimizer, samples, weights
from repro.diagnosis.finding import Diagnosis, Effect, Finding
from repro.diagnosis.output import Output
from repro.diagnosis.probe import Probe, probes_of
from repro.errors import ReproError, describe
from repro.experiment.catalogue import Loaded
from repro.experiment.description import Experiment
from repro.experiment.fit import Fit
from repro.hardware.arithmetic import repeatable, seed_everything
from repro.hardware.device import default_threads
from repro.measurements import Hyperparameters, Measurements
from repro.sources.recording.format import recording_beside
from repro.training.assembly import Conditions
from repro.verdict.figures import Figures
from repro.verdict.spread import why_stale
from repro.verdict.steps import Aspect, Compared, StepCheck

# Among findings of equal effect, the order of these lists holds: a cause before its symptom.
OF_THE_WIRING = (
    weights.held_outside_parameters,
    weights.layers_outside_the_model,
    weights.left_out_of_optimizer,
    weights.cut_off_from_gradient,
    evaluation.mixed_samples,
)
OF_EACH_OUTPUT = (
    logits.activation_on_logits,
    logits.missing_logarithm,
    loss.broadcast_targets,
    loss.summed_loss,
    loss.other_loss,
    samples.unrelated_labels,
    loss.class_weights,
    loss.other_cross_entropy,
)
OF_A_NEW_OPTIMIZER = (
    optimizer.other_rate,
    optimizer.adadelta_rate,
    optimizer.torch_defaults,
    optimizer.other_formula,
    optimizer.weight_decay,
    optimizer.other_release,
)
OF_THE_REST = (
    samples.pixel_scale,
    model.other_structure,
    samples.epoch_length,
    evaluation.randomness,
    model.batch_norm_momentum,
    model.layer_defaults,
    model.default_initialisers,
    model.random_start,
    loss.divergence,
    samples.too_few_epochs,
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
    with data_dir(folder), repeatable(CPU, default_threads()), warnings.catch_warnings(action="ignore"):
        try:
            of_fits = _models_without_parameters(experiment) or _inspect_fits(experiment)
        except Exception as error:
            raise ReproError(describe(error)) from error
    found = []
    for number, findings in of_fits.items():
        found += [_titled(f"Fit {number}", finding) if len(experiment.fits) > 1 else finding for finding in findings]
    found.sort(key=lambda finding: finding.effect)
    recording = recording_beside(loaded.file)
    if recording and loaded.file:
        found = _with_step_check(found, check_port(loaded.file, recording, Conditions(), folder))
    return Diagnosis(
        experiment=loaded.name,
        keras=experiment.keras.release if experiment.keras else None,
        findings=[finding for finding in found if finding.sure],
        doubts=[finding for finding in found if not finding.sure],
    )


def _with_step_check(found: list[Finding], check: StepCheck) -> list[Finding]:
    """The recording shows what the source does. So its differences lead, and a match settles every guess."""
    if check.result == "matches":
        return []
    differences = [
        Finding(
            f"step-{item.aspect.name.lower()}",
            Effect.OTHER_EXPERIMENT,
            _title_of(item),
            check.sentence_of(item),
            item.remark,
        )
        for item in check.leading_differences
    ]
    # A loss shows only that something between the last layer and the targets is wrong. A probe may know what.
    cause = next((finding for finding in found if finding.sure and finding.effect is Effect.RUINS), None)
    if cause and differences and check.differences[0].aspect is Aspect.LOSS:
        found.remove(cause)
        differences[0] = structs.replace(cause, evidence=f"{differences[0].evidence} {cause.evidence}")
    if any(item.aspect is Aspect.START for item in check.differences):
        found = [finding for finding in found if finding.kind != "initialisers"]  # it would say the same again
    gaps = [
        Finding(
            "step-incomplete",
            Effect.OTHER_EXPERIMENT,
            "The step check is incomplete",
            check.sentence_of(item),
            "make this part of the port follow the source's code",
            sure=False,
        )
        for item in check.unchecked
    ]
    return differences + gaps + found


def _title_of(difference: Compared) -> str:
    return f"{difference.subject[0].upper()}{difference.subject[1:]} is not the source's"


def _models_without_parameters(experiment: Experiment) -> dict[int, list[Finding]]:
    """No optimiser can be built for such a model, so name the cause if it is known."""
    for number, fit in enumerate(experiment.fits, 1):
        if fit.continues:
            continue
        seed_everything(0)
        built = fit.model()
        if isinstance(built, nn.Module) and not list(built.parameters()):
            hidden = list(weights.hidden_in(built))
            if hidden:
                return {number: hidden}
    return {}


def _inspect_fits(experiment: Experiment) -> dict[int, list[Finding]]:
    """A fit inherits the mistakes of those that it continues, so each kind is reported for the first that shows it."""
    probes = probes_of(experiment)
    for probe, settings in zip(probes, _settings_of_spread(experiment, probes), strict=False):
        probe.reference_settings = settings
    found = {}
    seen_in_chain: dict[Fit, set[tuple[str, bool]]] = {}
    for probe in probes:
        findings = list(_inspect_fit(probe))
        symptoms = {kind for finding in findings if finding.sure for kind in SYMPTOMS.get(finding.kind, ())}
        findings = [finding for finding in findings if finding.kind not in symptoms]
        seen = seen_in_chain[probe.earlier.fit] if probe.earlier else set()
        found[probe.number] = [finding for finding in findings if (finding.kind, finding.sure) not in seen]
        seen_in_chain[probe.fit] = seen | {(finding.kind, finding.sure) for finding in findings}
    return found


def _inspect_fit(probe: Probe) -> Iterator[Finding]:
    for inspection in OF_THE_WIRING:
        yield from inspection(probe)
    for head in probe.assembly.objective.heads:
        output = Output(probe, head)
        of_output = OF_EACH_OUTPUT if output.is_plain else [loss.summed_loss]
        for finding in (finding for inspection in of_output for finding in inspection(output)):
            yield _titled(f"Output {head.name}", finding) if head.name else finding
    if not probe.fit.continues or not probe.fit.continues.keeps_optimizer:
        for inspection in OF_A_NEW_OPTIMIZER:
            yield from inspection(probe)
    for inspection in OF_THE_REST:
        yield from inspection(probe)


def _settings_of_spread(experiment: Experiment, probes: list[Probe]) -> list[Hyperparameters]:
    """For each fit. A spread that no longer belongs to the references says nothing about the source."""
    spread = experiment.references.spread
    if not spread:
        return []
    untrained = Measurements(0, 0, "cpu", fits=[probe.measured for probe in probes])
    with np.errstate(all="ignore"):
        figures = Figures(experiment.references, [untrained], experiment.deterministic, spread.reading)
        return [] if why_stale(spread, figures) else spread.hyperparameters


def _titled(place: str, finding: Finding) -> Finding:
    return structs.replace(finding, title=f"{place}: {finding.title}")
