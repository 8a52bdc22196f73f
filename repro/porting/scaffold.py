"""Write a fit's references, and an experiment module for the user to fill in."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from repro.errors import ReproError
from repro.experiment.references import References, references_path, spread_path
from repro.files import write_json, writing
from repro.measurements import Layer
from repro.sources.printed.printout import Continuation, PrintedFit, Printout, Split
from repro.sources.printed.references import references_of

MOST_LAYERS_LISTED = 40

_MEASURED = ("loss", "accuracy", "mae", "mse", "rmse")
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


experiment = Experiment(
    Fit(
        model=model,
        data=data,
{settings}
    ),
    references=References.beside(__file__),
    keras=keras,
)
'''


@dataclass(frozen=True)
class Port:
    module: Path
    references: Path
    figures: int
    layers: int


def write_port(printout: Printout, number: int | None, module: Path) -> Port:
    number = _chosen_fit(printout, number)
    if module.suffix != ".py":
        raise ReproError(f"--to names a Python module, such as mine.py, not {module}.")
    for path in (module, references_path(module), spread_path(module)):
        if os.path.lexists(path):
            raise ReproError(f"{path} exists, and nothing is overwritten. Choose another name with --to.")
    fit = printout.fits[number - 1]
    if fit.continues:
        raise ReproError(_refusal(number, fit.continues))
    references = references_of(printout, number)
    if not any(figure.epoch for figure in references.figures):
        raise ReproError(f"Fit {number} has no metric whose epoch is known. Choose another, or use the whole log.")
    with writing(module):
        module.parent.mkdir(parents=True, exist_ok=True)
        with module.open("x", encoding="utf-8") as file:
            file.write(_module(fit, references))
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


def _refusal(number: int, continuation: Continuation) -> str:
    verb = "continues" if continuation.sure else "may continue"
    cause = f"fit {continuation.fit}" if continuation.fit else "from weights that were trained or loaded before"
    return (
        f"Fit {number} {verb} {cause}, and a port that starts from new weights cannot match it. Choose a fit that "
        "starts from new weights with --fit. If this one does, or if your model() loads the weights that it starts "
        "from, save its output alone as a text file and import that."
    )


def _module(fit: PrintedFit, references: References) -> str:
    rows = [_layer_row(layer) for layer in references.layers[:MOST_LAYERS_LISTED]]
    return _MODULE.format(
        source=_plain(references.source),
        release=references.keras or "3",
        release_remark="judged by its output; correct it if you know better" if references.keras else "a guess",
        layers="".join(f"    # {_plain(row)}\n" for row in rows),
        splits=_splits(fit),
        settings="\n".join(f"        {line}" for line in [*_settings(fit, references), *_remarks(fit, references)]),
    )


def _layer_row(layer: Layer) -> str:
    shape = str(layer.shape or "?")
    return f"{layer.kind:<24} {shape:<18} {layer.params:>9,} params"


def _validates(fit: PrintedFit) -> bool:
    return any(metric.startswith("val_") for metric in fit.metrics.values())


def _splits(fit: PrintedFit) -> str:
    splits = ""
    if _validates(fit) and not fit.arguments.validation_split:
        splits += ", validation=(x, y)"
    if fit.test and fit.test.split is Split.TEST:
        splits += ", test=(x, y)"
    return splits


def _settings(fit: PrintedFit, references: References) -> Iterator[str]:
    """A setting that is not sure is left as `...`, which does not run."""
    arguments = fit.arguments
    if arguments.loss:
        yield f"loss=keras.loss({arguments.loss}),"
    else:
        yield 'loss=...,  # fill in, as in keras.loss("mse")'
    if arguments.optimizer:
        yield f"optimizer=keras.optimizer({arguments.optimizer}),"
    else:
        yield 'optimizer=...,  # fill in, as in keras.optimizer("adam", learning_rate=0.001)'
    yield f"epochs={max(figure.epoch or 0 for figure in references.figures)},"
    if arguments.batch_size:
        yield f"batch_size={arguments.batch_size},"
    elif fit.steps:
        yield f"batch_size=...,  # fill in; an epoch had {fit.steps} steps"
    else:
        yield "batch_size=...,  # fill in; Keras's default is 32"
    if arguments.validation_split:
        yield f"validation_split={arguments.validation_split!r},"
    elif arguments.validation_split is None and _validates(fit):
        yield "validation_split=...,  # fill in, or delete it if the source passes validation data"
    if arguments.shuffle is None:
        yield 'shuffle=...,  # fill in: True, False or "once"'
    elif arguments.shuffle == "once":
        yield 'shuffle="once",  # with a seed, Keras 3 shuffles arrays the same way in every epoch'
    elif not arguments.shuffle:
        yield "shuffle=False,"


def _remarks(fit: PrintedFit, references: References) -> Iterator[str]:
    for remark in fit.arguments.remarks:
        yield f"# {_plain(remark)}"
    if fit.test and fit.test.split is Split.VALIDATION:
        yield "# The source evaluated on its validation data, so give the port no test data."
    others = sorted({figure.key.quantity for figure in references.figures}.difference(_MEASURED))
    if others:
        names = _plain(", ".join(others))
        yield f"# Also printed: {names}. Give each in metrics= or watch=, or use References.without(...)."


def _plain(text: str) -> str:
    """Text from the file goes into comments and the docstring, where it must not be able to end either."""
    return re.sub(r"[^\w .,()?+=/-]", "_", text)[:200]
