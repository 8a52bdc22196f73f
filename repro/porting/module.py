"""The text of a port: its fits, each written by the writers of its parts, in the frame of a module."""

from dataclasses import dataclass
from pathlib import Path

from repro.experiment.references import References
from repro.porting.callbacks import Callbacks
from repro.porting.data import DataCode, write_data
from repro.porting.draft import Arguments, Draft, Section, call, comment, literal
from repro.porting.formatting import formatted
from repro.porting.model import ModelCode, write_model
from repro.porting.optimizer import write_optimizer
from repro.porting.plan import PlannedFit, plan_fits
from repro.porting.references import references_for
from repro.sources.recording.blueprint import Blueprint
from repro.sources.recording.format import Recording
from repro.sources.recording.source import Source

# The arguments of `Fit` in the order in which they are written, each with the code of its default.
_ARGUMENTS = {
    **dict.fromkeys(("model", "data", "loss", "loss_weights", "optimizer"), "None"),
    **dict.fromkeys(("metrics", "weighted_metrics"), "[]"),
    "epochs": "1",
    "initial_epoch": "0",
    "batch_size": "32",
    "shuffle": "None",
    "validation_split": "0.0",
    **dict.fromkeys(("steps_per_epoch", "validation_steps", "class_weight", "sample_weight"), "None"),
    **dict.fromkeys(("callbacks", "frozen"), "[]"),
    "penalty": "None",
}
MOST_CHANGES = 3  # for a fit to be written as a variation of an earlier one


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
    names_release = arguments[0]["optimizer"].startswith("keras.")  # which an experiment takes its release from
    parts = [
        f'"""A PyTorch port of {comment(references.source)}."""',
        "\n".join(dict.fromkeys(draft.imports)),
        f"keras = Keras({literal(draft.release)})  # {_remark_on_release(source)}",
        *(definition for section in Section for definition in draft.definitions[section]),
        _experiment(fits, arguments, without, names_release),
    ]
    return Written(formatted("\n\n".join(parts) + "\n"), references, references.without(*without), draft, fits)


def _draft_with_data(
    source: Source, fits: list[PlannedFit], module: Path, release: str
) -> tuple[Draft, list[DataCode]]:
    """Fits that go on from each other share a model, so either all of them get images with channels first, or none."""
    firsts: list[int] = []  # of each fit's chain
    for index, fit in enumerate(fits):
        firsts.append(index if fit.recorded.continues is None else firsts[fit.recorded.continues])

    def write(without_images: set[int]) -> tuple[Draft, list[DataCode]]:
        draft = Draft(module, release)
        draft.names.update(map(_name, range(len(fits))))
        return draft, [
            write_data(draft, fit.recorded, fit.blueprint.feeding, source, fit.tested, first not in without_images)
            for fit, first in zip(fits, firsts, strict=True)
        ]

    draft, data = write(set())
    mixed = {first for first, own in zip(firsts, data, strict=True) if own.gives_images != data[first].gives_images}
    return write(mixed) if mixed else (draft, data)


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


def _name(index: int) -> str:
    return f"fit_{index + 1}"


def _experiment(fits: list[PlannedFit], arguments: list[Arguments], without: list[str], names_release: bool) -> str:
    references = "References.beside(__file__)"
    if without:
        references += call(".without", *map(literal, without))
    named = {"references": references} if names_release else {"references": references, "keras": "keras"}
    if len(fits) == 1:
        return f"experiment = {_spread_out(call('Experiment', _new_fit(arguments[0]), named=named))}"
    statements = [
        f"# {comment(_title(fits, index))}\n{_name(index)} = {_fit(fits, arguments, index)}\n"
        for index in range(len(fits))
    ]
    return "\n".join([*statements, f"experiment = {call('Experiment', *map(_name, range(len(fits))), named=named)}"])


def _title(fits: list[PlannedFit], index: int) -> str:
    fit = fits[index].recorded
    first = next(place for place, other in enumerate(fits) if other.recorded.call == fit.call)
    if first < index:
        return f"{_name(first)} again, since the source goes on from its weights more than once"
    return fit.place.capitalize()


def _fit(fits: list[PlannedFit], arguments: list[Arguments], index: int) -> str:
    own, continues = arguments[index], fits[index].recorded.continues
    if continues is not None:
        # `continued` takes over all other arguments, and giving one of these is itself a change.
        meant = {name: own[name] for name in ("model", "optimizer", "initial_epoch", "epochs") if name in own}
        changes = _changes(arguments[continues], own, ignored=("model", "optimizer", "initial_epoch"))
        return call(f"{_name(continues)}.continued", named=_in_order(changes | meant))
    variations = {
        place: _changes(arguments[place], own) for place in range(index) if fits[place].recorded.continues is None
    }
    nearest = min(variations, key=lambda place: len(variations[place]), default=None)
    if nearest is None or len(variations[nearest]) > MOST_CHANGES:
        return _new_fit(own)
    return call("replace", _name(nearest), named=_in_order(variations[nearest]))


def _changes(before: Arguments, now: Arguments, ignored: tuple[str, ...] = ()) -> Arguments:
    before, now = _ARGUMENTS | before, _ARGUMENTS | now
    return {name: code for name, code in now.items() if code != before.get(name) and name not in ignored}


def _new_fit(arguments: Arguments) -> str:
    return _spread_out(call("Fit", named=_in_order(arguments)))


def _in_order(arguments: Arguments) -> Arguments:
    return {name: arguments[name] for name in _ARGUMENTS if name in arguments} | arguments


def _spread_out(code: str) -> str:
    """A last comma makes the formatter give each argument of the call a line."""
    return f"{code[:-1]},)"
