"""`keras.wrappers.scikit_learn`, which Keras had up to 2.12."""

import inspect
from importlib import import_module
from typing import Any, Dict, List

import numpy as np

__path__: List[str] = []  # it also stands in for the package `keras.wrappers`
_OF_FIT = ("epochs", "nb_epoch", "batch_size", "verbose", "callbacks", "validation_split", "validation_data", "shuffle")


class KerasRegressor:
    _estimator_type = "regressor"

    def __init__(self, build_fn: Any = None, **settings: Any) -> None:
        self.build_fn = build_fn
        self.sk_params = settings

    def __sklearn_tags__(self) -> Any:
        tags = import_module("sklearn.base").BaseEstimator().__sklearn_tags__()
        tags.estimator_type = self._estimator_type
        return tags

    def get_params(self, deep: bool = True) -> Dict[str, Any]:
        return dict(self.sk_params, build_fn=self.build_fn)

    def set_params(self, **settings: Any) -> "KerasRegressor":
        self.sk_params.update(settings)
        return self

    def fit(self, x: Any, y: Any, **arguments: Any) -> Any:
        wanted = inspect.signature(self.build_fn).parameters
        self.model = self.build_fn(**{name: value for name, value in self.sk_params.items() if name in wanted})
        # The wrapper took `nb_epoch` without complaint, and did not pass it on.
        settings = {name: value for name, value in self.sk_params.items() if name in _OF_FIT and name != "nb_epoch"}
        return self.model.fit(x, self._encoded(y), **dict(settings, **arguments))

    def predict(self, x: Any) -> Any:
        return np.squeeze(self.model.predict(x))

    def score(self, x: Any, y: Any) -> Any:
        return np.ravel(self.model.evaluate(x, self._encoded(y)))[-1]

    def _encoded(self, y: Any) -> Any:
        return y


class KerasClassifier(KerasRegressor):
    _estimator_type = "classifier"

    def fit(self, x: Any, y: Any, **arguments: Any) -> Any:
        y = np.asarray(y)
        self.classes_ = np.arange(y.shape[1]) if y.ndim == 2 and y.shape[1] > 1 else np.unique(y)
        return super().fit(x, y, **arguments)

    def predict(self, x: Any) -> Any:
        return self.classes_[self.model.predict_classes(x)]

    def _encoded(self, y: Any) -> Any:
        y = np.asarray(y)
        if y.ndim == 2 and y.shape[1] > 1:
            return y
        numbers = np.searchsorted(self.classes_, y)
        wants_rows = getattr(self.model.loss, "__name__", self.model.loss) == "categorical_crossentropy"
        return np.eye(len(self.classes_), dtype="float32")[numbers.ravel()] if wants_rows else numbers
