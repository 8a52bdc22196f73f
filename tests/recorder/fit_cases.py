"""Small fits, which record_fits.py runs in real Keras and tests/test_keras_fits.py runs here. Python 3.6 syntax.

A case holds the arguments of `compile` and `fit`. Its model has one dense layer for each of `outputs`, which gives
its name, width and activation. `("Huber", {"delta": 0.5})` stands for the Keras object of that class.
"""

import numpy as np

ROWS = 16
random = np.random.RandomState(0)
X = random.normal(size=(ROWS, 3)).round(2).astype("float32")
KERNEL = random.normal(size=(3, 3)).round(2).astype("float32")
LABELS = random.randint(3, size=ROWS)
ONE_HOT = np.eye(3, dtype="float32")[LABELS]
BINARY = (LABELS % 2).astype("float32")
NUMBERS = random.normal(size=(ROWS, 3)).round(2).astype("float32")
SHARES = random.uniform(size=(ROWS, 3)).round(1).astype("float32")
WEIGHTS = random.randint(5, size=ROWS).astype("float32") / 2  # some are 0
SEQUENCES = random.normal(size=(ROWS, 4, 3)).round(2).astype("float32")
STEP_LABELS = random.randint(3, size=(ROWS, 4))
STEP_WEIGHTS = random.randint(4, size=(ROWS, 4)).astype("float32")

BCE, CCE, SPARSE = "binary_crossentropy", "categorical_crossentropy", "sparse_categorical_crossentropy"
SATURATED = 30  # kernels this large show whether probabilities are clipped
CASES = {}


def case(name, loss, y, units=3, activation=None, **more):
    plain = {"outputs": [("out", units, activation)], "x": X, "y": y, "loss": loss, "scale": 0.5}
    CASES[name] = dict(plain, **more)


for name in ("mse", "mae", "msle", "mape", "hinge", "squared_hinge", "cosine_similarity"):
    case(name, name, NUMBERS)
case("hinge of 0 and 1", "hinge", BINARY, 1)
case("categorical hinge", "categorical_hinge", ONE_HOT)
case("logcosh", ("LogCosh", {}), NUMBERS)
case("huber", ("Huber", {}), NUMBERS)
case("huber delta", ("Huber", {"delta": 0.3}), NUMBERS[:, 0], 1)
case("kld", "kld", ONE_HOT, activation="softmax", metrics=["accuracy"])
case("poisson", "poisson", SHARES, activation="sigmoid")
case("mse of classes", "mse", ONE_HOT, activation="softmax", metrics=["accuracy"])
case("mse of 0 and 1", "mse", BINARY, 1, scale=2, metrics=["accuracy"])

for name, loss, y, units in [("binary", BCE, BINARY, 1), ("multi-label", BCE, ONE_HOT, 3)]:
    for activation in ("sigmoid", "softmax", None)[:: 2 if units == 1 else 1]:
        for scale in (0.5, SATURATED):
            case(f"{name} {activation} {scale}", loss, y, units, activation, scale=scale, metrics=["accuracy"])
for name, loss, y in [("one-hot", CCE, ONE_HOT), ("sparse", SPARSE, LABELS)]:
    case(f"{name} softmax", loss, y, 3, "softmax", metrics=["accuracy"])
    case(f"{name} softmax saturated", loss, y, 3, "softmax", scale=SATURATED, metrics=["accuracy"])
    case(f"{name} sigmoid", loss, y, 3, "sigmoid", metrics=["accuracy"])
    case(f"{name} linear", loss, y, metrics=["accuracy"])
case("fractional targets", BCE, SHARES[:, :1].round(0) * SHARES[:, 1:2].clip(0.5, 0.9), 1, "sigmoid", metrics=["acc"])
for activation in (None, "sigmoid"):
    loss = ("BinaryCrossentropy", {"from_logits": True})
    case(f"binary from logits {activation}", loss, BINARY, 1, activation, metrics=["accuracy"])
loss = ("SparseCategoricalCrossentropy", {"from_logits": True})
case("sparse from logits softmax", loss, LABELS, 3, "softmax", metrics=["accuracy"])
case("binary smoothed", ("BinaryCrossentropy", {"label_smoothing": 0.2}), ONE_HOT, 3, "sigmoid", metrics=["accuracy"])
case("one-hot smoothed", ("CategoricalCrossentropy", {"label_smoothing": 0.2}), ONE_HOT, 3, "softmax")
case("sequences saturated", SPARSE, STEP_LABELS[..., None], 3, "softmax", x=SEQUENCES, scale=SATURATED)

BATCHES = {"batch_size": 5, "validation_split": 0.25}
RANKING = [("Precision", {}), ("Recall", {}), ("AUC", {}), ("AUC", {"curve": "PR", "name": "prc"})]
RANKING += [("AUC", {"num_thresholds": 5, "name": "coarse"}), ("Precision", {"thresholds": 0.3, "name": "lax"})]
case("ranking", BCE, BINARY, 1, "sigmoid", metrics=RANKING, **BATCHES)
case("ranking weighted", BCE, BINARY, 1, "sigmoid", weighted_metrics=RANKING, sample_weight=WEIGHTS, **BATCHES)
METRICS = [("Precision", {"class_id": 1}), ("Recall", {"top_k": 1}), ("AUC", {}), ("CategoricalAccuracy", {})]
METRICS += [("TopKCategoricalAccuracy", {"k": 2}), ("BinaryAccuracy", {"threshold": 0.4, "name": "each"})]
case("class metrics", CCE, ONE_HOT, 3, "softmax", metrics=METRICS, **BATCHES)
METRICS = [("SparseCategoricalAccuracy", {}), ("SparseTopKCategoricalAccuracy", {"k": 2})]
case("sparse metrics", SPARSE, LABELS, 3, "softmax", metrics=METRICS, **BATCHES)
case("losses as metrics", CCE, ONE_HOT, 3, "softmax", metrics=["mae", "msle", CCE, "binary_accuracy"], **BATCHES)
case("entropy as metric", BCE, BINARY[:, None], 1, "sigmoid", metrics=[BCE, "mean_squared_error"], **BATCHES)
case("regression metrics", "mse", NUMBERS, metrics=["mape", ("RootMeanSquaredError", {})], **BATCHES)

BOTH = dict(BATCHES, metrics=["accuracy"], weighted_metrics=["accuracy"])
CLASS_WEIGHT = {0: 0.5, 1: 3.0, 2: 1.5}
case("class weights of labels", SPARSE, LABELS, 3, "softmax", class_weight=CLASS_WEIGHT, **BOTH)
case("class weights of one-hot", CCE, ONE_HOT, 3, "softmax", class_weight=CLASS_WEIGHT, **BOTH)
case("class weights of binary", BCE, BINARY, 1, "sigmoid", class_weight={0: 0.5, 1: 3.0}, **BOTH)
case("class weights of multi-label", BCE, ONE_HOT, 3, "sigmoid", class_weight=CLASS_WEIGHT, **BATCHES)
case("class weights and held-out data", BCE, BINARY, 1, "sigmoid", class_weight={0: 0.5, 1: 3.0}, validates=True)
case("weighted alone", "mse", NUMBERS, sample_weight=WEIGHTS, weighted_metrics=["mae"], **BATCHES)
case("sample weights", SPARSE, LABELS, 3, "softmax", sample_weight=WEIGHTS, **BOTH)
case("both weights", SPARSE, LABELS, 3, "softmax", sample_weight=WEIGHTS, class_weight=CLASS_WEIGHT, **BATCHES)
case("step weights", SPARSE, STEP_LABELS[..., None], 3, "softmax", x=SEQUENCES, sample_weight=STEP_WEIGHTS, **BOTH)

TWO = dict(BATCHES, outputs=[("price", 1, None), ("kind", 3, "softmax")])
Y = [NUMBERS[:, :1], LABELS]
case("two outputs", ["mse", SPARSE], Y, loss_weights=[0.25, 2.0], metrics={"price": "mae", "kind": "accuracy"}, **TWO)
case("two outputs weighted", ["mse", SPARSE], Y, sample_weight=[WEIGHTS, WEIGHTS[::-1].copy()], **TWO)

case("continued", "mse", NUMBERS, optimizer="adam", then={"initial_epoch": 2, "epochs": 4}, batch_size=5)
case("compiled again", "mse", NUMBERS, optimizer="adam", then={"optimizer": "adam", "epochs": 2}, batch_size=5)
for form in ("arrays", "dataset", "generator"):
    for steps in (2, 3):  # of 4 batches, so that the data runs out at the end of an epoch, or within one
        STEPS = {"batch_size": 4, "epochs": 4, "steps_per_epoch": steps, "validation_steps": 3}
        case(f"{steps} steps of {form}", "mse", NUMBERS, form=form, **STEPS)

# Callbacks get these values of the metric that they monitor: one list for each call of `fit`.
PLATEAU = [5.0, 4.0, 4.5, 3.95, 4.2, 4.1, 4.3, 3.0, 3.5, 3.6]
RISING = [0.1, 0.2, 0.3, 0.25, 0.24, 0.23]
SCRIPTS = {
    "stop at once": ("EarlyStopping", {}, [PLATEAU]),
    "stop": ("EarlyStopping", {"patience": 2}, [PLATEAU]),
    "stop by delta": ("EarlyStopping", {"patience": 2, "min_delta": 0.1}, [PLATEAU]),
    "stop and restore": ("EarlyStopping", {"patience": 2, "restore_best_weights": True}, [PLATEAU]),
    "restore without a stop": ("EarlyStopping", {"patience": 5, "restore_best_weights": True}, [PLATEAU]),
    "baseline": ("EarlyStopping", {"patience": 3, "baseline": 3.5}, [PLATEAU]),
    "baseline missed at once": ("EarlyStopping", {"patience": 1, "baseline": 3.5}, [PLATEAU]),
    "late start": ("EarlyStopping", {"patience": 1, "start_from_epoch": 4}, [PLATEAU]),
    "stop twice": ("EarlyStopping", {"patience": 2}, [PLATEAU, [9.0, 8.0, 7.0, 6.0, 6.5]]),
    "stop at nan": ("EarlyStopping", {"patience": 2}, [[2.0, float("nan"), float("nan"), 1.0]]),
    "stop by accuracy": ("EarlyStopping", {"patience": 2, "monitor": "val_accuracy"}, [RISING]),
    "stop by auc": ("EarlyStopping", {"patience": 2, "monitor": "val_auc"}, [RISING]),
    "stop by recall": ("EarlyStopping", {"patience": 2, "monitor": "val_recall"}, [RISING]),
    "stop by mode": ("EarlyStopping", {"patience": 2, "mode": "max"}, [RISING]),
    "reduce": ("ReduceLROnPlateau", {"patience": 1, "factor": 0.5, "min_lr": 0.01}, [PLATEAU]),
    "reduce slowly": ("ReduceLROnPlateau", {"patience": 2, "cooldown": 2, "min_delta": 0.1}, [PLATEAU]),
    "reduce twice": ("ReduceLROnPlateau", {"patience": 2}, [PLATEAU, [9.0, 8.0, 7.0, 6.0]]),
    "reduce by auc": ("ReduceLROnPlateau", {"patience": 1, "monitor": "val_auc"}, [RISING]),
    "keep the last": ("ModelCheckpoint", {}, [PLATEAU]),
    "keep the best": ("ModelCheckpoint", {"save_best_only": True}, [PLATEAU, [9.0, 8.0]]),
    "keep by accuracy": ("ModelCheckpoint", {"save_best_only": True, "monitor": "val_accuracy"}, [RISING]),
    "keep by auc": ("ModelCheckpoint", {"save_best_only": True, "monitor": "val_auc"}, [RISING]),
}
