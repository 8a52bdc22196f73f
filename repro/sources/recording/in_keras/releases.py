"""Import the Keras that is nearest to the one that the source was written for, and make it follow that one."""

import os
import re
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Dict, Tuple

import numpy as np

from .job import Job
from .library import Library, flattened, mapped, version_of, wrap, wrapped
from .old_names import OldNames

_OPTIMIZERS = ("SGD", "RMSprop", "Adam", "Adamax", "Nadam", "Adadelta", "Adagrad", "Ftrl")
# The defaults that stand-alone Keras had, up to 2.3
_OLD_RATES = {"Adadelta": 1.0, "Adagrad": 0.01, "Adamax": 0.002, "Nadam": 0.002}


def load_keras(job: Job) -> Tuple[Library, OldNames, str]:
    """The library, the names that it has lost, and the release that it behaves as."""
    if job.family not in (None, "3") and find_spec("tf_keras"):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
        tf, keras = import_module("tensorflow"), import_module("tf_keras")
        vars(tf)["keras"] = keras
        library = Library(tf, keras, _release(keras.__version__))
        old_names = OldNames(library, job, aliases={"keras": "tf_keras", "tensorflow.keras": "tf_keras"})
        _follow(library, job)
        return library, old_names, str(job.release)

    tf = import_module("tensorflow")
    is_apart = version_of(tf.__version__) < (2, 4)  # until then, `keras` and `tf.keras` are two libraries
    if find_spec("keras") and (job.imports_keras or not is_apart):
        keras = import_module("keras")
        library = Library(tf, keras, _release(keras.__version__))
        aliases = {}
        if not is_apart and not library.is_keras_3:  # in some of these, only `tf.keras` has all the public names
            library = Library(tf, import_module("tensorflow.keras"), library.release)
            for name in ("optimizers", "utils"):
                bare = vars(import_module(f"keras.{name}"))
                bare.update({**vars(getattr(library.keras, name)), **bare})
    else:
        library = Library(tf, import_module("tensorflow.keras"), f"tf-{_release(tf.__version__)}")
        aliases = {} if find_spec("keras") else {"keras": "tensorflow.keras"}
    return library, OldNames(library, job, aliases), library.release


def _release(version: str) -> str:
    return ".".join(re.findall(r"\d+", version)[:3])


def _follow(library: Library, job: Job) -> None:
    """Make tf-keras train as an earlier release did."""
    if job.family in ("2.1", "tf-2.0"):
        _use_legacy_optimizers(library, job)
    if "IGNORES_CLIPPING" in job.quirks:
        for name in _OPTIMIZERS:
            wrap(getattr(library.keras.optimizers, name), "__init__", _without_clipping)
    number = _release(str(job.release))
    if job.family == "2.1" or number.startswith("1."):
        _use_old_recurrent_defaults(library, has_hard_sigmoid=not number.startswith("2.3"))
    if "ACTIVATIONS_HIDE_LOGITS" in job.quirks:
        _hide_logits(library, always="ALWAYS_CLIPS" in job.quirks)
    if "LOSS_PICKS_ACCURACY" in job.quirks:
        _let_loss_pick_accuracy(library)


def _use_legacy_optimizers(library: Library, job: Job) -> None:
    """They take `lr` and `decay`, which the optimisers of 2.11 ignore or refuse."""
    optimizers = library.keras.optimizers
    for name in _OPTIMIZERS:
        kind = getattr(optimizers.legacy, name)
        vars(optimizers).update({name: kind, name.lower(): kind})
        if job.family == "2.1":
            wrap(kind, "__init__", _with_old_defaults(name, 1e-8 if "EPSILON_IS_SMALLER" in job.quirks else 1e-7))

    def compile_model(real: Any, model: Any, optimizer: Any = "rmsprop", *args: Any, **kwargs: Any) -> Any:
        if isinstance(optimizer, str):
            optimizer = getattr(optimizers, optimizer.lower())()
        return real(model, optimizer, *args, **kwargs)

    wrap(library.keras.Model, "compile", compile_model)


def _with_old_defaults(name: str, epsilon: float) -> Any:
    def construct(real: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        if name in _OLD_RATES and not args and not {"lr", "learning_rate"} & set(kwargs):
            kwargs["learning_rate"] = _OLD_RATES[name]
        if name != "SGD" and len(args) < 2 and kwargs.get("epsilon") is None:
            kwargs["epsilon"] = epsilon
        if kwargs.get("clipnorm"):  # it was the norm of all gradients together
            kwargs["global_clipnorm"] = kwargs.pop("clipnorm")
        if name == "Adagrad":
            kwargs.setdefault("initial_accumulator_value", 0.0)
        real(optimizer, *args, **kwargs)

    return construct


def _without_clipping(real: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    real(optimizer, *args, **{name: value for name, value in kwargs.items() if name not in ("clipnorm", "clipvalue")})


def _use_old_recurrent_defaults(library: Library, has_hard_sigmoid: bool) -> None:
    def with_defaults(defaults: Dict[str, Any]) -> Any:
        return lambda real, layer, *args, **kwargs: real(layer, *args, **{**defaults, **kwargs})

    for name in ("LSTM", "LSTMCell", "GRU", "GRUCell"):
        defaults: Dict[str, Any] = {"recurrent_activation": "hard_sigmoid"} if has_hard_sigmoid else {}
        if name.startswith("GRU"):
            defaults["reset_after"] = False
        wrap(getattr(library.keras.layers, name), "__init__", with_defaults(defaults))


def _hide_logits(library: Library, always: bool) -> None:
    """A cross-entropy once found the logits only behind its usual activation, and before that not at all."""
    tf = library.tf

    def get_logits(output: Any, from_logits: bool, operation: str, loss_name: str) -> Tuple[Any, bool]:
        logits = getattr(output, "_keras_logits", None)
        if from_logits or always or logits is None:
            return output, from_logits
        if tf.executing_eagerly():
            is_usual = np.array_equal(getattr(tf.nn, operation.lower())(logits), output)
        else:
            is_usual = output.op.type == operation
        return (logits, True) if is_usual else (output, False)

    def through_logits(real: Any, target: Any, output: Any, from_logits: bool = False) -> Any:
        """Later releases add epsilon inside each logarithm, which makes a clipped output cost less."""
        if not from_logits:
            clipped = tf.clip_by_value(output, backend.epsilon(), 1 - backend.epsilon())
            output = tf.math.log(clipped / (1 - clipped))
        return real(target, output, from_logits=True)

    backend = sys.modules[library.keras.backend.binary_crossentropy.__module__]
    vars(backend)["_get_logits"] = tf.autograph.experimental.do_not_convert(get_logits)
    if always:
        wrap(backend, "binary_crossentropy", through_logits)
        library.keras.backend.binary_crossentropy = backend.binary_crossentropy


def _let_loss_pick_accuracy(library: Library) -> None:
    """With a binary cross-entropy, "accuracy" was binary whatever the number of outputs."""
    containers = import_module("tf_keras.src.engine.compile_utils")
    metrics = library.keras.metrics
    losses: Dict[int, Any] = {}  # by the id of a model's metrics

    def compile_model(real: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        real(model, *args, **kwargs)
        losses[id(model.compiled_metrics)] = model.loss

    def metric_object(real: Any, container: Any, metric: Any, *args: Any) -> Any:
        names = flattened(
            mapped(lambda loss: getattr(loss, "__name__", getattr(loss, "name", loss)), losses.get(id(container)))
        )
        if metric in ("acc", "accuracy") and set(names) == {"binary_crossentropy"}:
            metric = metrics.BinaryAccuracy(name=metric)
        return real(container, metric, *args)

    wrap(library.keras.Model, "compile", compile_model)
    kind = containers.MetricsContainer
    kind._get_metric_object = wrapped(kind._get_metric_object, metric_object)
