"""The description of one call of Keras's `compile` and `fit`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from repro.errors import ReproError
from repro.keras.callbacks import Callback
from repro.keras.objective import Compilation

LossFunction = Callable[[Any, Any], Tensor]


class Continuation(NamedTuple):
    """Which fit another one goes on from, and with what."""

    fit: "Fit"
    keeps_optimizer: bool
    change_model: Callable[[Any], nn.Module] | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit:
    """One call of Keras's `compile` and `fit`, with the same names and defaults.

    Fit(
        model=build_model,
        data=datasets.mnist,
        loss=keras.loss("sparse_categorical_crossentropy"),
        optimizer=keras.optimizer("adam"),
        epochs=5,
        validation_split=0.1,
        callbacks=[keras.callbacks.EarlyStopping(patience=2)],
    )
    """

    model: Callable[[], nn.Module]
    """A function that builds a new model. It is called for each seed."""
    data: Any
    """A `Data`, one split of it, or a function that returns either."""
    loss: LossFunction | Sequence[LossFunction | None] | Mapping[str, LossFunction | None]
    """`keras.loss(...)` or any function of `(outputs, targets)`. For several outputs, a list or a dict of them."""
    optimizer: Callable[[Iterable[nn.Parameter]], Optimizer]
    """`keras.optimizer(...)`, or any function of the parameters."""
    loss_weights: Sequence[float] | Mapping[str, float] | None = None
    """How much each output's loss counts."""
    metrics: Sequence[Any] | Mapping[str, Any] = ()
    """Names, `keras.metrics` values and functions of `(outputs, targets)`. A dict gives them names or outputs."""
    weighted_metrics: Sequence[Any] | Mapping[str, Any] = ()
    """Metrics that count each sample by its weight."""

    epochs: int = 1
    """The number of the last epoch."""
    initial_epoch: int = 0
    """How many epochs count as done already."""
    batch_size: int = 32
    shuffle: bool | Literal["once"] | None = None
    """Anew in each epoch, never, or "once" for one order in all epochs. The default is what the release does."""
    validation_split: float = 0.0
    """The share of the rows, from the end, that is kept for validation."""
    steps_per_epoch: int | None = None
    """Batches in an epoch. The next epoch goes on where this one stopped."""
    validation_steps: int | None = None
    """Batches in a validation, from the start of its data."""
    class_weight: Mapping[int, float] | None = None
    """How much the samples of each class count in the training loss."""
    sample_weight: Any = None
    """One weight for each training row. A split can also bring its weights as a third array."""
    callbacks: Sequence[Callback] = ()
    frozen: Sequence[str] = ()
    """The layers that this fit does not train, named as in `model.named_modules()`."""

    penalty: Callable[[Any], Tensor] | None = None
    """A function of the model, which is added to every loss as Keras's `add_loss` is."""
    schedule: Callable[[int, float], float] | None = None
    """Short for `keras.callbacks.LearningRateScheduler(schedule)`."""
    watch: Mapping[str, Callable[[Any], Tensor]] = field(default_factory=dict)
    """Functions of the model, whose values are recorded after each epoch."""
    predict: Any = None
    """Inputs whose outputs are recorded after training, as `prediction`."""
    gradient: Callable[[Any, Any, Any], Sequence[Tensor]] | None = None
    """A hand-written gradient: a function of `(model, inputs, targets)` that gives a tensor for each parameter."""
    loss_after_update: bool = False
    """For loops that print the loss after the step. Keras takes it before."""

    continues: Continuation | None = None
    """Set by `continued`."""

    def continued(self, *, model: Callable[[Any], nn.Module] | None = None, **changes: Any) -> "Fit":
        """A fit that goes on from this one's weights, with the same arguments except for `changes`.

        It keeps the optimiser's state too, as a second call of Keras's `fit` does. Give `optimizer` where the notebook
        calls `compile` again. `model` is a function that makes the new model from the trained one.

            tuning = first.continued(frozen=(), optimizer=keras.optimizer("adam", learning_rate=1e-5), epochs=3)
            experiment = Experiment(first, tuning)
        """
        keeps_optimizer = "optimizer" not in changes and model is None
        arguments: dict[str, Any] = {"initial_epoch": 0, **changes}
        return replace(self, **arguments, continues=Continuation(self, keeps_optimizer, model))

    @property
    def compilation(self) -> Compilation:
        return Compilation(self.loss, self.loss_weights, self.metrics, self.weighted_metrics, self.class_weight)

    @property
    def losses(self) -> list[LossFunction]:
        """The loss of each output that has one."""
        if isinstance(self.loss, Mapping):
            return [loss for loss in self.loss.values() if loss is not None]
        if isinstance(self.loss, list | tuple):
            return [loss for loss in self.loss if loss is not None]
        return [self.loss]  # type: ignore[list-item]

    def __repr__(self) -> str:
        return f"<Fit: {self.epochs - self.initial_epoch} epochs in batches of {self.batch_size}>"

    def __post_init__(self) -> None:
        self._check_kinds()
        self._check_numbers()

    def _check_kinds(self) -> None:
        if isinstance(self.model, nn.Module) or not callable(self.model):
            raise ReproError("model must be a function that builds the model, so that each seed starts afresh.")
        if not self.losses or any(not callable(loss) or isinstance(loss, type) for loss in self.losses):
            raise ReproError('loss must be like keras.loss("mse") or nn.MSELoss(), or a list or a dict of such.')
        if not callable(self.optimizer):
            raise ReproError('optimizer must be like keras.optimizer("adam") or partial(torch.optim.Adam, lr=0.01).')
        if not isinstance(self.callbacks, list | tuple) or not all(isinstance(c, Callback) for c in self.callbacks):
            raise ReproError(
                "callbacks must be a list like [keras.callbacks.EarlyStopping()]. "
                "Derive your own from keras.callbacks.Callback."
            )

        if isinstance(self.frozen, str) or not all(isinstance(name, str) for name in self.frozen):
            raise ReproError('frozen must be a list of layer names, like ["base"] or ["0", "2"].')

    def _check_numbers(self) -> None:
        counts = {"epochs": self.epochs, "batch_size": self.batch_size}
        optional = {"steps_per_epoch": self.steps_per_epoch, "validation_steps": self.validation_steps}
        counts |= {name: count for name, count in optional.items() if count is not None}
        for name, count in counts.items():
            if not isinstance(count, Integral) or count < 1:
                raise ReproError(f"{name} must be a whole number of at least 1, not {count!r}.")
        if not isinstance(self.initial_epoch, Integral) or not 0 <= self.initial_epoch < self.epochs:
            raise ReproError(
                f"initial_epoch must be a whole number from 0 to {self.epochs - 1}, not {self.initial_epoch!r}. "
                "As in Keras, epochs is the number of the last epoch."
            )
        if not 0 <= self.validation_split < 1:
            raise ReproError(f"validation_split must be at least 0 and below 1, not {self.validation_split!r}.")
        if self.shuffle not in (True, False, "once", None):
            raise ReproError(f'shuffle must be True, False or "once", not {self.shuffle!r}.')
        if self.class_weight is not None and not _are_class_weights(self.class_weight):
            raise ReproError("class_weight must be a dict from class numbers to weights, like {0: 1.0, 1: 5.0}.")


def _are_class_weights(given: Any) -> bool:
    if not isinstance(given, Mapping):
        return False
    return all(isinstance(label, Real) and label == int(label) >= 0 for label in given)  # type: ignore[call-overload]
