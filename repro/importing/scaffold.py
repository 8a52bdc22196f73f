"""Write a fit's references, and an experiment module for the user to fill in."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from repro.errors import ReproError
from repro.files import write_json, writing
from repro.importing.code import read_code
from repro.importing.printout import Printout
from repro.importing.references import references_of
from repro.keras_releases import Family, family_of
from repro.references import References, references_path, spread_path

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
    count = len(printout.fits)
    if not 1 <= (number := number if number is not None else int(count == 1)) <= count:
        raise ReproError(
            f"{printout.name} has {count} fit{'s' * (count > 1)}. Choose one with --fit, from 1 to {count}."
        )
    if module.suffix != ".py":
        raise ReproError(f"--to names a Python module, such as mine.py, not {module}.")
    for path in (module, references_path(module), spread_path(module)):
        if os.path.lexists(path):
            raise ReproError(f"{path} exists, and nothing is overwritten. Choose another name with --to.")
    references = references_of(printout, number)
    if not any(figure.epoch for figure in references.figures):
        raise ReproError(f"Fit {number} has no figure whose epoch is known. Choose another, or use the whole log.")
    with writing(module):
        module.parent.mkdir(parents=True, exist_ok=True)
        with module.open("x", encoding="utf-8") as file:
            file.write(_module(printout, number, references))
    write_json(references_path(module), references)
    return Port(module, references_path(module), len(references.figures), len(references.layers))


def _module(printout: Printout, number: int, references: References) -> str:
    fit = printout.fits[number - 1]
    written = read_code(fit.code)
    settings = [
        f"loss=keras.loss({written.loss})," if written.loss else 'loss=...,  # as in keras.loss("mse")',
        f"optimizer=keras.optimizer({written.optimizer}),"
        if written.optimizer
        else 'optimizer=...,  # as in keras.optimizer("adam", learning_rate=0.001)',
        f"epochs={max(figure.epoch or 0 for figure in references.figures)},",
        *(f"{name}={value!r}," for name, value in written.fit.items() if (name, value) != ("shuffle", True)),
    ]
    if "batch_size" not in written.fit:
        settings.append(
            "batch_size=32,  # Keras's default" + (f"; an epoch had {fit.steps} steps" if fit.steps else "")
        )
    if (
        written.seeded
        and written.fit.get("shuffle", True)
        and references.keras
        and family_of(references.keras) is Family.KERAS_3
    ):
        settings.append('shuffle="once",  # with a seed, Keras 3 shuffles arrays the same way in every epoch')
    if written.regularised:
        settings.append("# The notebook has a regulariser: penalty=lambda model: 0.01 * model[0].weight.square().sum()")
    if written.unported:
        settings.append(f"# The source also passes {', '.join(written.unported)}. See docs/porting.md.")
    if others := sorted({figure.key.quantity for figure in references.figures}.difference(_MEASURED)):
        names = _plain(", ".join(others))
        settings.append(f"# Also printed: {names}. Give each in metrics= or watch=, or use References.without(...).")
    metrics = {figure.metric.partition("_")[0] for figure in references.figures}
    splits = ", validation=(x, y)" * ("val" in metrics and "validation_split" not in written.fit)
    rows = [f"{layer.kind:<24} {layer.shape or '?'!s:<18} {layer.params:>9,} params" for layer in references.layers]
    return _MODULE.format(
        source=_plain(references.source),
        release=references.keras or "3",
        release_remark="judged by its output; correct it if you know better" if references.keras else "a guess",
        layers="".join(f"    # {_plain(row)}\n" for row in rows[:40]),
        splits=splits + ", test=(x, y)" * ("test" in metrics),
        settings="\n".join(f"        {line}" for line in settings),
    )


def _plain(text: str) -> str:
    """Text from the file goes into comments and the docstring, where it must not be able to end either."""
    return re.sub(r"[^\w .,()?+-]", "_", text)[:200]
