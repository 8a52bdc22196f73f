"""The metrics that repro knows by name. This needs no torch, since `repro import` and the verdict use it."""

from typing import NamedTuple


class KnownMetric(NamedTuple):
    """`name` is the one in references and results. `spellings` are the others that Keras takes or prints."""

    name: str
    spellings: tuple[str, ...] = ()
    higher_is_better: bool = False
    is_share: bool = False  # it lies from 0 to 1


def _share(name: str, *spellings: str) -> KnownMetric:
    return KnownMetric(name, spellings, higher_is_better=True, is_share=True)


KNOWN_METRICS = (
    KnownMetric("loss"),
    _share("accuracy", "acc", "binary_accuracy", "categorical_accuracy", "sparse_categorical_accuracy"),
    _share("top_k_categorical_accuracy"),
    _share("sparse_top_k_categorical_accuracy"),
    _share("precision"),
    _share("recall"),
    _share("auc"),
    KnownMetric("mae", ("mean_absolute_error",)),
    KnownMetric("mse", ("mean_squared_error",)),
    KnownMetric("rmse", ("root_mean_squared_error",)),
    KnownMetric("mape", ("mean_absolute_percentage_error",)),
    KnownMetric("msle", ("mean_squared_logarithmic_error",)),
    KnownMetric("huber", ("huber_loss",)),
    KnownMetric("logcosh", ("log_cosh",)),
    KnownMetric("hinge"),
    KnownMetric("squared_hinge"),
    KnownMetric("categorical_hinge"),
    KnownMetric("kl_divergence", ("kld", "kullback_leibler_divergence")),
    KnownMetric("poisson"),
    KnownMetric("cosine_similarity", higher_is_better=True),
    KnownMetric("binary_crossentropy", ("bce",)),
    KnownMetric("categorical_crossentropy"),
    KnownMetric("sparse_categorical_crossentropy"),
)
_BY_SPELLING = {
    spelling.replace("_", ""): metric for metric in KNOWN_METRICS for spelling in (metric.name, *metric.spellings)
}


def known_metric(spelling: str) -> KnownMetric | None:
    """The metric of exactly that name, in any spelling: `acc`, `MAE` or `RootMeanSquaredError`."""
    return _BY_SPELLING.get(spelling.lower().replace("_", ""))


def split_name(name: str) -> tuple[str, KnownMetric | None]:
    """The prefix and the metric that a name ends in: `val_price_mean_absolute_error` is `val_price_` and `mae`."""
    words = name.split("_")
    for start in range(len(words)):
        metric = known_metric("_".join(words[start:]))
        if metric:
            return "".join(f"{word}_" for word in words[:start]), metric
    return name, None


def usual_name(name: str) -> str:
    """With its metric in our spelling: `val_acc` is `val_accuracy`. A name that is not known stays as it is."""
    prefix, metric = split_name(name)
    return prefix + metric.name if metric else name
