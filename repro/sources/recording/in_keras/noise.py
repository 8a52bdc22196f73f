"""Take the chance out of a model: no dropout, no augmentation, and a constant for each draw from a normal."""

from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, Iterator, List

from .layers import all_layers
from .library import Library, arguments_of, is_from_keras, replaced, wrap, wrapped
from .probes import NORMAL_DRAW

# The operations that all of TensorFlow's and Keras's normal draws come down to.
_NORMAL_DRAWS = {
    "gen_random_ops": "random_standard_normal",
    "gen_stateless_random_ops": "stateless_random_normal",
    "gen_stateless_random_ops_v2": "stateless_random_normal_v2",
}
_DROPOUT_RATES = ("dropout", "recurrent_dropout", "_dropout")


class Noise:
    def __init__(self, library: Library) -> None:
        self._library = library
        self.values_drawn = 0  # from a normal distribution, eagerly, while the noise was switched off
        self.rates_of_dropout: List[float] = []  # likewise, of each call of `tf.nn.dropout` that is not a layer's
        if library.builds_graphs:
            # A graph cannot be changed once it is built, so it is built with a switch.
            self._switch: Any = None
            wrap(library.keras.backend, "dropout", self._switched_dropout)
            wrap(library.keras.backend, "random_normal", self._switched_normal)

    @contextmanager
    def switched_off(self, model: Any) -> Iterator[None]:
        with ExitStack() as stack:
            if not self._library.builds_graphs:
                self._replace_draws(stack)
                for layer in all_layers(model):
                    _switch_off(layer, stack)
            elif self._switch is not None:
                self._library.assign([self._switch], [1.0])
                stack.callback(self._library.assign, [self._switch], [0.0])
            yield

    def _replace_draws(self, stack: ExitStack) -> None:
        tf = self._library.tf

        def constant(real: Any, *args: Any, **kwargs: Any) -> Any:
            drawn = real(*args, **kwargs)
            if tf.executing_eagerly():
                self.values_drawn += int(tf.size(drawn))
            return tf.ones_like(drawn) * NORMAL_DRAW

        def no_dropout(x: Any, rate: Any = None, *args: Any, **kwargs: Any) -> Any:
            if tf.executing_eagerly() and rate is not None and float(rate):
                self.rates_of_dropout.append(float(rate))
            return x

        for module_name, name in _NORMAL_DRAWS.items():
            try:
                module = import_module(f"tensorflow.python.ops.{module_name}")
            except ImportError:  # an older TensorFlow
                continue
            stack.enter_context(replaced(module, name, wrapped(getattr(module, name), constant)))
        stack.enter_context(replaced(tf.nn, "dropout", no_dropout))

    def _either(self, quiet: Any, noisy: Any) -> Any:
        backend = self._library.keras.backend
        if self._switch is None or getattr(self._switch, "graph", None) not in (None, getattr(noisy, "graph", None)):
            with self._library.tf.control_dependencies(None):
                self._switch = backend.variable(0.0)
        return self._switch * quiet + (1 - self._switch) * noisy

    def _switched_dropout(self, real: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        return self._either(x, real(x, *args, **kwargs))

    def _switched_normal(self, real: Any, *args: Any, **kwargs: Any) -> Any:
        given = arguments_of(real, args, kwargs)
        return self._either(given.get("mean", 0.0) + given.get("stddev", 1.0) * NORMAL_DRAW, real(*args, **kwargs))


def _switch_off(layer: Any, stack: ExitStack) -> None:
    kinds = " ".join(kind.__name__ for kind in type(layer).__mro__ if is_from_keras(kind))
    names = ("rate", *_DROPOUT_RATES) if "Dropout" in kinds and "Gaussian" not in kinds else _DROPOUT_RATES
    for name in names:
        if isinstance(vars(layer).get(name), float):
            stack.enter_context(replaced(layer, name, 0.0))
    if kinds.startswith("Random") and not layer.weights:

        def as_in_evaluation(real: Any, *args: Any, **kwargs: Any) -> Any:
            return real(*args, **dict(kwargs, training=False))

        stack.enter_context(replaced(layer, "call", wrapped(layer.call, as_in_evaluation)))
