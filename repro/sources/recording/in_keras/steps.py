"""A few real steps of `fit` from the probe weights."""

from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from . import data
from .data import Batch
from .layers import Leaf, all_layers
from .library import Library, flattened, replaced, wrap
from .noise import Noise
from .optimizers import renewed
from .probes import STEPS, NDArray
from .report import Document, Refusal
from .taps import EagerTaps, Tap, describe_taps, keyed

# Where the releases keep what they have traced.
_TRACED = ("train_function", "test_function", "train_tf_function")


class FirstBatch(NamedTuple):
    taps: List[Document]
    gradients: Dict[int, Optional[NDArray]]  # by the id of each variable that the optimiser is given
    penalty: float
    loss: float
    evaluation: Dict[str, float]
    normal_draws: Optional[int] = None
    own_dropout: Tuple[float, ...] = ()


class Trial:
    """One model on the rows of its steps. Each pass starts from the probe weights."""

    def __init__(
        self, library: Library, model: Any, leaves: List[Leaf], start: List[NDArray], rows: Batch, class_weight: Any
    ) -> None:
        self.library = library
        self.model = model
        self.leaves = leaves
        self.variables = [variable for leaf in leaves for variable in leaf.variables]
        self.start = start
        self.rows = rows
        self.size = data.row_count(rows) // STEPS
        self.first: Batch = data.taken(rows, slice(self.size))
        self.class_weight = class_weight

    def reset(self) -> None:
        self.library.assign(self.variables, self.start)
        for layer in all_layers(self.model):
            if getattr(layer, "stateful", False) and hasattr(layer, "states"):
                layer.reset_states()

    @contextmanager
    def compiled_anew(self, eagerly: bool) -> Iterator[Any]:
        """The model with a new optimiser and nothing traced. Its own come back afterwards."""
        model = self.model
        self.reset()
        optimizer = renewed(model.optimizer)
        if self.library.builds_graphs:
            # Unless all gradients come first, TensorFlow 1 may overwrite a weight that the backward pass still reads.
            wrap(optimizer, "get_gradients", lambda real, *args: self.library.tf.tuple(real(*args)))
        settings = {"optimizer": optimizer, "_distributed_function_cache": {}, **dict.fromkeys(_TRACED)}
        if eagerly:
            settings.update(_run_eagerly=True, _jit_compile=False)
        if "steps_per_execution" in vars(model):
            settings["steps_per_execution"] = 1
        with ExitStack() as stack:
            for name, value in settings.items():
                stack.enter_context(replaced(model, name, value))
            yield optimizer

    def fit(self, rows: Batch, *callbacks: Any) -> Dict[str, float]:
        inputs, targets, weights = rows
        history = self.model.fit(
            inputs,
            targets,
            sample_weight=weights,
            class_weight=self.class_weight,
            batch_size=self.size,
            shuffle=False,
            verbose=0,
            callbacks=list(callbacks),
        )
        return _numbers({name: values[-1] for name, values in history.history.items()})

    def evaluate(self) -> Dict[str, float]:
        """As validation data would be: without any weights on the rows."""
        arguments = {"x": self.first[0], "y": self.first[1], "batch_size": self.size, "verbose": 0}
        if hasattr(self.model, "test_step"):
            return _numbers(self.model.evaluate(return_dict=True, **arguments))
        results = flattened(self.model.evaluate(**arguments))
        return _numbers(dict(zip(self.model.metrics_names, results)))

    def take_steps(self) -> Tuple[List[float], Dict[str, float], List[NDArray]]:
        """Each step's loss, the metrics over all steps, and what the steps added to each variable."""
        losses: List[float] = []

        def note_loss(batch: int, logs: Dict[str, Any]) -> None:
            losses.append(_loss_in(logs))

        with self.compiled_anew(eagerly=False):
            metrics = self.fit(self.rows, self.library.keras.callbacks.LambdaCallback(**{self._batch_end: note_loss}))
        if len(losses) != STEPS:
            raise Refusal("its model takes several steps at once. Compile it without steps_per_execution")
        if self._logs_running_mean(losses[-1]):
            totals = np.array(losses) * np.arange(1, STEPS + 1)
            losses = [losses[0], *np.diff(totals).tolist()]
        ends = self.library.values(self.variables)
        return losses, metrics, [np.asarray(end, "float64") - start for end, start in zip(ends, self.start)]

    @property
    def _batch_end(self) -> str:
        return "on_train_batch_end" if self.library.is_keras_3 else "on_batch_end"

    def _logs_running_mean(self, logged: float) -> bool:
        """From TensorFlow 2.2 on, a step logs the mean so far, unless the source's own `train_step` says otherwise."""
        if not hasattr(self.model, "train_step"):
            return False
        means = [metric for metric in self.model.metrics if hasattr(metric, "total")]
        return any(np.array_equal(np.float32(metric.result()), np.float32(logged)) for metric in means)


def first_batch_eagerly(noise: Noise, trial: Trial) -> FirstBatch:
    gradients: Dict[int, Optional[NDArray]] = {}
    penalties = []

    def note_gradients(pairs: Any, *args: Any, **kwargs: Any) -> None:
        tf = trial.library.tf
        for gradient, variable in pairs:
            gradients[id(variable)] = None if gradient is None else tf.convert_to_tensor(gradient).numpy()
        penalties.append(sum(float(tf.reduce_sum(loss)) for loss in trial.model.losses))

    def note_apart(values: Any, variables: Any) -> None:
        note_gradients(zip(values, variables))

    def train() -> Dict[str, float]:
        optimizer = trial.model.optimizer
        with replaced(optimizer, "apply_gradients", note_gradients), replaced(optimizer, "apply", note_apart):
            return trial.fit(trial.first)

    def tapped(run: Callable[[], Any], training: Optional[bool] = None) -> Tuple[List[Tap], Dict[str, float]]:
        taps = EagerTaps(trial.library, trial.leaves, flattened(trial.first[0]), training)
        with trial.compiled_anew(eagerly=True), taps.watching():
            return taps.taps, run()

    drawn_before = noise.values_drawn
    noise.rates_of_dropout.clear()
    in_training, logs = tapped(train)
    own_dropout = tuple(noise.rates_of_dropout)
    draws = noise.values_drawn - drawn_before
    if not penalties:
        raise Refusal(
            "its model has no weights to train, or trains them with another optimiser than it was compiled with"
        )
    first_gradients = dict(gradients)
    try:
        in_evaluation, evaluation = tapped(trial.evaluate)
    except Exception:
        if type(trial.model).train_step is trial.library.keras.Model.train_step:
            raise
        in_evaluation, evaluation = [], {}  # a model with its own `train_step` may not be able to do anything else
    evaluated = keyed(in_evaluation)
    if not set(keyed(in_training)) <= set(evaluated):  # some layers are only called in training
        evaluated = {**keyed(tapped(train, training=False)[0]), **evaluated}
    taps = describe_taps(in_training, evaluated)
    return FirstBatch(taps, first_gradients, penalties[0], _loss_in(logs), evaluation, draws, own_dropout)


def _numbers(logs: Dict[str, Any]) -> Dict[str, float]:
    return {name: float(np.mean(value)) for name, value in logs.items()}


def _loss_in(logs: Dict[str, Any]) -> float:
    names = sorted((name for name in logs if "loss" in name), key=lambda name: name not in ("loss", "total_loss"))
    if not names:
        raise Refusal("its `train_step` reports no loss")
    return float(np.mean(logs[names[0]]))
