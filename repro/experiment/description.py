"""The frozen description of what to train, and of what to hold it against."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal

from torch import Tensor, nn
from torch.optim import Optimizer

from repro.errors import ReproError
from repro.experiment.references import References, Threshold
from repro.keras.interface import Keras
from repro.keras.releases import shuffles_once

Score = Callable[[Tensor, Tensor], Tensor]  # (outputs, targets) to the mean over the batch


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """One call of Keras's `model.fit`, with the same defaults."""

    model: Callable[[], nn.Module]  # called once for each seed
    data: Any  # Data, (inputs, targets), a map-style data set, or a function that returns one of them
    loss: Score
    optimizer: Callable[[Iterable[nn.Parameter]], Optimizer]
    epochs: int = 1
    batch_size: int = 32
    shuffle: bool | Literal["once"] | None = None  # anew each epoch, once, never, or as the release does
    validation_split: float = 0.0
    metrics: Mapping[str, Score] = field(default_factory=dict)  # accuracy, mae, mse and rmse need no entry
    penalty: Callable[[Any], Tensor] | None = None  # of the model; added to every loss, as a regulariser is
    schedule: Callable[[int, float], float] | None = None  # (epoch from 0, rate so far) to that epoch's rate
    gradient: Callable[[Any, Tensor, Tensor], Sequence[Tensor]] | None = None  # of (model, inputs, targets)
    watch: Mapping[str, Callable[[Any], Tensor]] = field(default_factory=dict)  # of the model, after each epoch
    predict: Any = None  # inputs whose outputs are recorded after training
    loss_after_update: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.model, nn.Module) or not callable(self.model):
            raise ReproError("model must be a function that builds the model, so that each seed starts afresh.")
        if not callable(self.loss) or isinstance(self.loss, type):
            raise ReproError('loss must be like keras.loss("mse") or nn.MSELoss().')
        if not callable(self.optimizer):
            raise ReproError('optimizer must be like keras.optimizer("adam") or partial(torch.optim.Adam, lr=0.01).')
        for name, count in {"epochs": self.epochs, "batch_size": self.batch_size}.items():
            if not isinstance(count, Integral) or count < 1:
                raise ReproError(f"{name} must be a whole number of at least 1, not {count!r}.")
        if not 0 <= self.validation_split < 1:
            raise ReproError(f"validation_split must be at least 0 and below 1, not {self.validation_split!r}.")
        if self.shuffle not in (True, False, "once", None):
            raise ReproError(f'shuffle must be True, False or "once", not {self.shuffle!r}.')
        if not isinstance(self.metrics, Mapping):
            raise ReproError('metrics must be like {"name": function}. Accuracy, mae, mse and rmse need no entry.')
        self._check_names()

    def _check_names(self) -> None:
        """Two values under one name would replace each other."""
        for name in self.metrics:
            if name in ("loss", "prediction") or name.startswith(("val_", "test_")):
                raise ReproError(
                    f"A metric cannot be called {name!r}: loss, prediction and names that start with val_ or test_ "
                    "are taken. Choose another name."
                )
        measured = [f"{split}{name}" for name in ("loss", *self.metrics) for split in ("", "val_", "test_")]
        for name in self.watch:
            if name in ("prediction", *measured):
                raise ReproError(f"watch cannot use the name {name!r}, which the fit measures itself. Choose another.")


@dataclass(frozen=True, init=False, eq=False)
class Experiment:
    """One or more independent fits, with the references and thresholds that decide the verdict."""

    fits: tuple[Fit, ...]
    references: References
    thresholds: tuple[Threshold, ...]
    deterministic: bool  # nothing is random, so figures must match to the printed digits
    keras: Keras | None  # the release that printed the references
    name: str | None  # of an experiment that has no file

    def __init__(
        self,
        *fits: Fit,
        references: References | None = None,
        thresholds: Iterable[Threshold] = (),
        deterministic: bool = False,
        keras: Keras | None = None,
        name: str | None = None,
    ) -> None:
        if not fits or not all(isinstance(fit, Fit) for fit in fits):
            raise ReproError("An Experiment starts with one or more Fit values: Experiment(Fit(...), references=...).")
        references = References() if references is None else references
        if not isinstance(references, References):
            raise ReproError("references must be like References.beside(__file__).")
        stated = (getattr(part, "keras", None) for part in (fits[0].optimizer, fits[0].loss))
        keras = keras or next(filter(None, stated), None) or (Keras(references.keras) if references.keras else None)
        vars(self).update(
            fits=fits,
            references=references,
            thresholds=tuple(thresholds),
            deterministic=deterministic,
            keras=keras,
            name=name,
        )

    def fit_for(self, index: int, seed: int) -> Fit:
        """Where the release leaves open how the source shuffled, the seeds take turns, and so cover both ways."""
        if (fit := self.fits[index]).shuffle is not None:
            return fit
        once = shuffles_once(self.keras.release) if self.keras else False
        return replace(fit, shuffle="once" if once or (once is None and seed % 2) else True)
