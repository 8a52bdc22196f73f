"""Write a fit's references, and an experiment module for the user to fill in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from repro.errors import ReproError
from repro.experiment.references import References, references_path
from repro.files import write_json, writing
from repro.keras.metric_names import split_name
from repro.measurements import Layer
from repro.porting.destination import require_free
from repro.sources.printed.printout import PrintedFit, Printout, Settings, Split
from repro.sources.printed.references import references_of, tested_split

MOST_LAYERS_LISTED = 40

_MODULE = '''"""A PyTorch port of {source}."""

from torch import nn

from repro import Data, Experiment, Fit, Keras, References

keras = Keras("{release}")  # {release_remark}


def model() -> nn.Module:
{layers}    # Wrap it in keras.initialised(...). For a cross-entropy, leave out the last softmax or sigmoid.
    raise NotImplementedError("return the model")


def data() -> Data:
    # Data((x, y){splits}) takes arrays, tensors or data sets; repro.datasets has MNIST and Fashion-MNIST.
    raise NotImplementedError("return the data")


{fits}

experiment = Experiment({names}, references=References.beside(__file__), keras=keras)
'''
_REMEDY = (
    "A port cannot get to those weights, so choose another fit with --fit. If this one starts from new weights, or "
    "if your model() loads them, save its output alone as a text file and import that."
)
_HINTS = {
    "model": "a function that makes this fit's model from the trained one",
    "data": "the source fits other data here",
    "loss": 'as in keras.loss("mse")',
    "optimizer": 'as in keras.optimizer("adam", learning_rate=0.001)',
    "metrics": "the source's may not be what their printed names suggest",
    "batch_size": "Keras's default is 32",
    "validation_split": "or delete it if the source passes validation data",
    "shuffle": 'True, False or "once"',
    "callbacks": "as in [keras.callbacks.EarlyStopping(patience=3)]",
    "frozen": "the layers that this fit does not train",
}
_DEFAULTS = {"validation_split": "0.0", "callbacks": "[]", "metrics": "[]"}  # the others default to None
_NEVER_RESET = ("model", "data", "frozen", "initial_epoch")


@dataclass(frozen=True)
class Port:
    module: Path
    references: Path
    figures: int
    layers: int


def write_port(printout: Printout, number: int | None, module: Path) -> Port:
    number = _chosen_fit(printout, number)
    require_free(module)
    numbers = _chain(printout, number)
    fits = [printout.fits[number - 1] for number in numbers]
    references = references_of(printout, *numbers)
    with writing(module):
        module.parent.mkdir(parents=True, exist_ok=True)
        with module.open("x", encoding="utf-8") as file:
            file.write(_module(fits, references))
    write_json(references_path(module), references)
    return Port(module, references_path(module), len(references.figures), len(references.layers))


def _chosen_fit(printout: Printout, number: int | None) -> int:
    count = len(printout.fits)
    if number is None and count == 1:
        return 1
    if number is None or not 1 <= number <= count:
        fits = "1 fit" if count == 1 else f"{count} fits"
        raise ReproError(f"{printout.name} has {fits}. Choose one with --fit, from 1 to {count}.")
    return number


def _chain(printout: Printout, number: int) -> list[int]:
    """The fits that lead from new weights to this one."""
    numbers = [number]
    while True:
        number = numbers[0]
        fit = printout.fits[number - 1]
        if not fit.metrics or not fit.last_epoch:
            raise ReproError(f"Fit {number} has no metric whose epoch is known. Choose another, or use the whole log.")
        if not fit.continues:
            return numbers
        earlier = fit.continues.fit
        if not fit.continues.sure or earlier is None or earlier in numbers:
            cause = "may start" if not fit.continues.sure else "starts"
            raise ReproError(f"Fit {number} {cause} from weights that were trained or loaded before. {_REMEDY}")
        if not printout.fits[earlier - 1].ends_on_last_row:
            raise ReproError(f"Fit {number} continues fit {earlier}, which was interrupted or cut off. {_REMEDY}")
        numbers.insert(0, earlier)


def _module(fits: list[PrintedFit], references: References) -> str:
    rows = [_layer_row(layer) for layer in references.layers[:MOST_LAYERS_LISTED]]
    names = [f"fit_{place}" for place in range(1, len(fits) + 1)]
    lines = []
    for index, fit in enumerate(fits):
        if index == 0:
            lines.append(f"{names[0]} = Fit(")
            settings = {"model": "model", "data": "data"} | _settings(fit)
        else:
            lines.append(f"{names[index]} = {names[index - 1]}.continued(")
            settings = _changed_settings(fits[index - 1], fit)
        if fit is fits[-1] and fit.test and fit.test.checkpoint:
            callbacks = _settings(fit).get("callbacks", "[]")
            if callbacks is None:
                lines.append(f"    # The source loaded its checkpoint, so end callbacks with {fit.test.checkpoint}.")
            else:
                kept = [] if callbacks == "[]" else [callbacks[1:-1]]
                settings["callbacks"] = f"[{', '.join([*kept, fit.test.checkpoint])}]"
        lines += [f"    {_argument(name, code, fit)}" for name, code in settings.items()]
        lines += [f"    # {_plain(remark)}" for remark in fit.arguments.remarks]
        lines.append(")")
    return _MODULE.format(
        source=_plain(references.source),
        release=references.keras or "3",
        release_remark="judged by its output; correct it if you know better" if references.keras else "a guess",
        layers="".join(f"    # {_plain(row)}\n" for row in rows),
        splits=_splits(fits),
        fits="\n".join([*lines, *_remarks(fits, references)]),
        names=", ".join(names),
    )


def _layer_row(layer: Layer) -> str:
    shape = str(layer.shape or "?")
    return f"{layer.kind:<24} {shape:<18} {layer.params:>9,} params"


def _validates(fit: PrintedFit) -> bool:
    return any(metric.startswith("val_") for metric in fit.metrics.values())


def _splits(fits: list[PrintedFit]) -> str:
    splits = ""
    if any(_validates(fit) and not fit.arguments.settings.get("validation_split") for fit in fits):
        splits += ", validation=(x, y)"
    if tested_split(fits) is Split.TEST:
        splits += ", test=(x, y)"
    return splits


def _settings(fit: PrintedFit) -> Settings:
    settings = dict(fit.arguments.settings)
    if not _validates(fit) and not settings.get("validation_split"):
        settings.pop("validation_split", None)
    if fit.stopped_early:
        settings.setdefault("callbacks", None)
    settings["epochs"] = str(fit.planned if fit.stopped_early else fit.last_epoch)
    if fit.continues and fit.continues.initial_epoch:
        settings["initial_epoch"] = str(fit.continues.initial_epoch)
    return settings


def _changed_settings(earlier: PrintedFit, fit: PrintedFit) -> Settings:
    """`Fit.continued` takes over every argument that it is not given."""
    before, now = _settings(earlier), _settings(fit)
    changes = {name: code for name, code in now.items() if code is None or code != before.get(name)}
    for name in before:
        if name not in now and name not in _NEVER_RESET:
            changes[name] = _DEFAULTS.get(name, "None")
    recompiled = fit.continues and fit.continues.recompiled
    if recompiled:  # giving the optimiser again starts it afresh
        changes["optimizer"] = now["optimizer"]
    elif recompiled is False:
        for name in ("loss", "loss_weights", "metrics"):
            changes.pop(name, None)
    return changes | {name: now[name] for name in ("epochs", "initial_epoch") if name in now}


def _argument(name: str, code: str | None, fit: PrintedFit) -> str:
    """A setting that is not sure is left as `...`, which does not run."""
    if code == '"once"':
        return f"{name}={code},  # with a seed, Keras 3 shuffles arrays the same way in every epoch"
    if code is not None:
        return f"{name}={code},"
    hint = _HINTS.get(name, "as the source has it")
    if name == "batch_size" and fit.steps:
        hint = f"an epoch had {fit.steps} steps"
    if name == "optimizer" and fit.continues and not fit.continues.recompiled:
        hint = "or delete it to go on with the optimiser of the fit before"
    return f"{name}=...,  # fill in: {hint}"


def _remarks(fits: list[PrintedFit], references: References) -> Iterator[str]:
    if tested_split(fits) is Split.VALIDATION:
        yield "# The source evaluated on its validation data, so give the port no test data."
    quantities = {figure.key.quantity for figure in references.figures}
    others = sorted(quantity for quantity in quantities if split_name(quantity)[1] is None)
    if others:
        names = _plain(", ".join(others))
        yield f"# Also printed: {names}. Give each in metrics= or watch=, or use References.without(...)."


def _plain(text: str) -> str:
    """Text from the file goes into comments and the docstring, where it must not be able to end either."""
    return re.sub(r"[^\w .,()?+=/-]", "_", text)[:200]
