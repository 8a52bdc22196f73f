"""The text of a port: its fits, each written by the writers of its parts, in the frame of a module."""

from dataclasses import dataclass
from pathlib import Path

from repro.experiment.references import References
from repro.porting.callbacks import Callbacks
from repro.porting.data import DataCode, write_data
from repro.porting.draft import Arguments, Draft, Section, comment, literal
from repro.porting.experiment import experiment_code, fit_name
from repro.porting.formatting import formatted
from repro.porting.model import ModelCode, write_model
from repro.porting.optimizer import write_optimizer
from repro.porting.plan import PlannedFit, plan_fits
from repro.porting.references import references_for
from repro.sources.recording.blueprint import Blueprint
from repro.sources.recording.format import Recording
from repro.sources.recording.source import Source


@dataclass(frozen=True)
class Written:
    text: str
    references: References
    checked: References  # without those that the port cannot measure
    draft: Draft
    fits: list[PlannedFit]


def write_module(source: Source, recording: Recording, blueprints: list[Blueprint], module: Path) -> Written:
    notes: list[str] = []
    fits = plan_fits(source, recording, blueprints, notes)
    draft, all_data = _draft_with_data(source, fits, module, _release(source, recording))
    draft.notes[:0] = notes
    callbacks = Callbacks(draft, fits)
    models: list[ModelCode] = []
    arguments: list[Arguments] = []
    for fit, data in zip(fits, all_data, strict=True):
        recorded, blueprint = fit.recorded, fit.blueprint
        earlier = None if recorded.continues is None else models[recorded.continues]
        models.append(write_model(draft, recorded, blueprint.network, earlier, data.gives_images))
        own = models[-1].arguments | data.arguments | _lengths_and_weights(fit) | callbacks.arguments_of(fit)
        if not recorded.keeps_optimizer or "model" in own:
            own["optimizer"] = write_optimizer(draft, recorded, blueprint.steering, recording.behaves_as)
        arguments.append(own)

    references, without = references_for(source, fits, [model.metrics for model in models], draft.notes)
    parts = [
        f'"""A PyTorch port of {comment(references.source)}."""',
        "\n".join(dict.fromkeys(draft.imports)),
        f"keras = Keras({literal(draft.release)})  # {_remark_on_release(source)}",
        *(definition for section in Section for definition in draft.definitions[section]),
        experiment_code([fit.recorded for fit in fits], arguments, without),
    ]
    return Written(formatted("\n\n".join(parts) + "\n"), references, references.without(*without), draft, fits)


def _draft_with_data(
    source: Source, fits: list[PlannedFit], module: Path, release: str
) -> tuple[Draft, list[DataCode]]:
    """It is written again where the data of one fit has to agree with that of another."""
    firsts: list[int] = []  # of each fit's chain
    for index, fit in enumerate(fits):
        firsts.append(index if fit.recorded.continues is None else firsts[fit.recorded.continues])

    def write(without_images: set[int], stored: set[int], numbers_draws: bool) -> tuple[Draft, list[DataCode]]:
        draft = Draft(module, release, draws={} if numbers_draws else None)
        draft.names.update(map(fit_name, range(len(fits))))
        data = []
        for index, (fit, first) in enumerate(zip(fits, firsts, strict=True)):
            options = first not in without_images, index in stored
            data.append(write_data(draft, fit.recorded, fit.blueprint.feeding, source, fit.tested, *options))
        return draft, data

    draft, data = write(set(), set(), numbers_draws=False)
    # Fits that go on from each other share a model, so either all of them get images with channels first, or none.
    mixed = {first for first, own in zip(firsts, data, strict=True) if own.gives_images != data[first].gives_images}
    # Nor may one of them validate on rows that another has trained on.
    chains_with_arrays = {first for first, own in zip(firsts, data, strict=True) if own.is_stored}
    stored = {index for index, own in enumerate(data) if own.draws and firsts[index] in chains_with_arrays}
    has_other_draws = len({own.draws for own in data if own.draws}) > 1
    return write(mixed, stored, has_other_draws) if mixed or stored or has_other_draws else (draft, data)


def _release(source: Source, recording: Recording) -> str:
    if source.printed_by:
        return source.printed_by
    return recording.behaves_as if source.written_for in (None, "3") else str(source.written_for)


def _remark_on_release(source: Source) -> str:
    if source.printed_by:
        return "the release that its output points to"
    return "a guess from the names in its code" if source.written_for else "the release that recorded it"


def _lengths_and_weights(fit: PlannedFit) -> Arguments:
    arguments = {"epochs": str(fit.epochs)}
    if fit.recorded.initial_epoch:
        arguments["initial_epoch"] = str(fit.recorded.initial_epoch)
    if fit.recorded.class_weight:
        arguments["class_weight"] = literal(fit.recorded.class_weight)
    return arguments
