"""Names and arguments that libraries have removed, and what each is today."""

import builtins
import functools
import sys
from contextlib import suppress
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Dict, Optional

import numpy as np

from .job import Job
from .library import Library, wrap

_LAYER_MODULES = (
    "core convolutional pooling recurrent normalization embeddings advanced_activations merge noise wrappers"
)
_MODULES = {
    **{f"keras.layers.{name}": "keras.layers" for name in _LAYER_MODULES.split()},
    **{f"keras.utils.{name}": "keras.utils" for name in ("np_utils", "vis_utils", "data_utils", "generic_utils")},
    "keras.wrappers": f"{__package__}.wrappers",
    "keras.wrappers.scikit_learn": f"{__package__}.wrappers",
    "keras.engine": "keras.layers",
    "keras.engine.topology": "keras.layers",
    "keras.backend.tensorflow_backend": "keras.backend",
    "tensorflow.python.keras": "tensorflow.keras",
    "sklearn.cross_validation": "sklearn.model_selection",
    "sklearn.grid_search": "sklearn.model_selection",
    "sklearn.datasets.samples_generator": "sklearn.datasets",
    "sklearn.externals.joblib": "joblib",
    "cPickle": "pickle",
}
_KERAS_1_ARGUMENTS = {
    "init": "kernel_initializer",
    "inner_init": "recurrent_initializer",
    "inner_activation": "recurrent_activation",
    "W_regularizer": "kernel_regularizer",
    "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer",
    "W_constraint": "kernel_constraint",
    "bias": "use_bias",
    "output_dim": "units",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "pool_length": "pool_size",
    "border_mode": "padding",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "p": "rate",
}
_KERAS_1_LAYERS = (
    "Dense Dropout Conv1D Conv2D MaxPooling1D MaxPooling2D AveragePooling1D AveragePooling2D LSTM GRU SimpleRNN"
)


def _predict_classes(model: Any, *args: Any, **kwargs: Any) -> Any:
    scores = model.predict(*args, **kwargs)
    return scores.argmax(-1) if scores.shape[-1] > 1 else (scores > 0.5).astype("int32")


def _append_rows(frame: Any, other: Any, **kwargs: Any) -> Any:
    pandas = sys.modules["pandas"]
    if isinstance(frame, pandas.DataFrame) and isinstance(other, (dict, pandas.Series)):
        other = pandas.DataFrame([other])
    return pandas.concat([frame, *(other if isinstance(other, list) else [other])], **kwargs)


def _add_missing(owner: Any, **names: Any) -> None:
    for name, value in names.items():
        if not hasattr(owner, name):
            setattr(owner, name, value)


class OldNames(MetaPathFinder, Loader):
    """Also the importer that gives a module under its old name."""

    def __init__(self, library: Library, job: Job, aliases: Dict[str, str]) -> None:
        """`aliases` are packages that stand in for others, with all their modules."""
        self._aliases = aliases
        self._waiting = {"pandas": self._mend_pandas, "sklearn.preprocessing": self._mend_scikit_learn}
        for name in [name for name in sys.modules if self._aliased(name)]:
            del sys.modules[name]
        sys.meta_path.insert(0, _Aliases(self))
        sys.meta_path.append(self)

        tf, keras = library.tf, library.keras
        _add_missing(builtins, xrange=range, unicode=str, long=int, reduce=functools.reduce)
        old_numbers: Dict[str, Any] = {"int": int, "float": float, "bool": bool, "object": object, "str": str}
        old_numbers.update(float_=np.float64, NaN=np.nan, Inf=np.inf, product=np.prod, row_stack=np.vstack)
        vars(np).update({name: value for name, value in old_numbers.items() if name not in vars(np)})
        _add_missing(keras.Model, predict_classes=_predict_classes)
        _add_missing(keras.Model, predict_proba=lambda model, *args, **kwargs: model.predict(*args, **kwargs))
        _add_missing(keras.Model, fit_generator=lambda model, *args, **kwargs: model.fit(*args, **kwargs))
        _add_missing(keras.utils, np_utils=keras.utils)
        _add_missing(keras.backend, image_dim_ordering=lambda: "tf")
        _add_missing(keras.initializers, normal=keras.initializers.RandomNormal)
        _add_missing(keras.models, Input=keras.Input)
        if not library.builds_graphs:
            _add_missing(tf, set_random_seed=tf.random.set_seed, enable_eager_execution=lambda: None, log=tf.math.log)
            _add_missing(tf, reset_default_graph=lambda: None, logging=tf.compat.v1.logging)
            optimizers = keras.optimizers
            _add_missing(
                tf.train,
                AdamOptimizer=lambda *args, **kwargs: optimizers.Adam(*args, **{"epsilon": 1e-8, **kwargs}),
                GradientDescentOptimizer=lambda *args, **kwargs: optimizers.SGD(*args, **kwargs),
            )
        if job.family == "2.1" and job.imports_keras and keras.__name__ == "tf_keras":
            _take_keras_1_arguments(keras)
            _take_tensors_as_inputs(keras)
            _number_layers_from_one()

    def mend_imported(self) -> None:
        """Call it again whenever the source may have imported something."""
        for name in [name for name in self._waiting if name in sys.modules]:
            self._waiting.pop(name)(sys.modules[name])

    def _mend_pandas(self, pandas: Any) -> None:
        for kind in (pandas.DataFrame, pandas.Series):
            _add_missing(kind, as_matrix=lambda table: table.values, append=_append_rows, iteritems=kind.items)

    def _mend_scikit_learn(self, preprocessing: Any) -> None:
        def construct(real: Any, encoder: Any, *args: Any, **kwargs: Any) -> None:
            if "sparse" in kwargs and "sparse" not in real.__code__.co_varnames:
                kwargs["sparse_output"] = kwargs.pop("sparse")
            real(encoder, *args, **kwargs)

        wrap(preprocessing.OneHotEncoder, "__init__", construct)

    def _aliased(self, name: str) -> Optional[str]:
        for old, new in self._aliases.items():
            if name == old or name.startswith(old + "."):
                return new + name[len(old) :]
        return None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        """Asked last, when the name is not found as it is."""
        current = _MODULES.get(name.replace("tensorflow.keras.", "keras."))
        return self.spec(name, current) if current else None

    def alias_spec(self, name: str) -> Optional[ModuleSpec]:
        current = self._aliased(name)
        if current:
            with suppress(ImportError):
                return self.spec(name, current)
        return None

    def spec(self, name: str, current: str) -> ModuleSpec:
        return ModuleSpec(name, self, loader_state=import_module(current))

    def exec_module(self, module: ModuleType) -> None:
        """The import system goes on with what it finds in `sys.modules`, so both names give one module."""
        assert module.__spec__
        sys.modules[module.__name__] = module.__spec__.loader_state


class _Aliases(MetaPathFinder):
    """Asked first, since another Keras is installed under these names."""

    def __init__(self, old_names: OldNames) -> None:
        self._old_names = old_names

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        return self._old_names.alias_spec(name)


def _take_keras_1_arguments(keras: Any) -> None:
    """As Keras 2.0 to 2.3 did."""

    def construct(real: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
        given = {_KERAS_1_ARGUMENTS.get(name, name): value for name, value in kwargs.items()}
        if "dim_ordering" in given:
            given["data_format"] = "channels_first" if given.pop("dim_ordering") == "th" else "channels_last"
        if "nb_row" in given:
            given["kernel_size"] = given.pop("nb_row"), given.pop("nb_col")
        if isinstance(layer, keras.layers.Conv2D) and len(args) == 3 and all(isinstance(n, int) for n in args):
            args = args[0], args[1:]  # rows and columns, where the third would now be the stride
        real(layer, *args, **given)

    for name in _KERAS_1_LAYERS.split():
        wrap(getattr(keras.layers, name), "__init__", construct)


def _number_layers_from_one() -> None:
    """The first Dense was "dense_1", and sources ask for layers by such names."""

    def name(real: Any, *args: Any, **kwargs: Any) -> Any:
        return real(*args, **dict(kwargs, zero_based=False))

    wrap(import_module("tf_keras.src.backend"), "unique_object_name", name)


def _take_tensors_as_inputs(keras: Any) -> None:
    """`Input(tensor=...)` once made an input that is not fed, which is how many VAEs get their noise."""
    computed: Dict[int, Any] = {}

    def make_input(real: Any, *args: Any, **kwargs: Any) -> Any:
        tensor = kwargs.get("tensor")
        if not hasattr(tensor, "_keras_history"):
            return real(*args, **kwargs)
        computed[id(tensor)] = tensor
        return tensor

    def construct(real: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        def fed(inputs: Any) -> Any:
            return [item for item in inputs if id(item) not in computed] if isinstance(inputs, list) else inputs

        for name in ("input", "output"):  # as Keras 1 named them
            if name in kwargs:
                kwargs[f"{name}s"] = kwargs.pop(name)
        if "inputs" in kwargs:
            kwargs["inputs"] = fed(kwargs["inputs"])
        real(model, *map(fed, args), **kwargs)

    def create(real: Any, kind: Any, *args: Any, **kwargs: Any) -> Any:
        """`Model` looks at its arguments to decide whether to be a functional one."""
        return real(
            kind, *args, **{name + "s" if name in ("input", "output") else name: kwargs[name] for name in kwargs}
        )

    for module in (keras, keras.layers, keras.models):
        wrap(module, "Input", make_input)
    wrap(keras.Model, "__new__", create)
    wrap(keras.Sequential.__base__, "__init__", construct)  # the class of functional models
