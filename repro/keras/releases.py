"""How a Keras release behaves: its family, and its quirks. This needs no torch, since `repro import` uses it."""

import math
import re
from enum import Enum, StrEnum, auto
from functools import cache
from typing import Literal

from repro.errors import ReproError
from repro.measurements import Reading


class Family(StrEnum):
    KERAS_2_1 = "2.1"  # stand-alone Keras on TensorFlow 1
    TF_2_0 = "tf-2.0"  # tf.keras with the optimisers of TensorFlow 2.0
    KERAS_2_15 = "2.15"  # tf.keras with the optimisers that came in 2.11
    KERAS_3 = "3"

    @property
    def has_new_optimizers(self) -> bool:
        return self in (Family.KERAS_2_15, Family.KERAS_3)


class Quirk(Enum):
    """Something that some releases do, and the newest does not, or does by accident."""

    # Layers and optimisers
    EPSILON_IS_SMALLER = auto()  # 1e-8
    MOVING_AVERAGES_ARE_DEBIASED = auto()  # as Adam's are, so their starting values do not count
    MOVING_VARIANCE_IS_CORRECTED = auto()  # by n / (n - 1 - epsilon)
    FUSED_VARIANCE_IS_UNBIASED = auto()  # TensorFlow's kernel for images corrects it by n / (n - 1)
    GATES_ARE_HARD_SIGMOIDS = auto()
    HARD_SIGMOID_IS_STEEPER = auto()  # a slope of 1/5, and not 1/6
    GRU_RESETS_FIRST = auto()  # reset_after=False
    GATES_NEVER_SHARE_DROPOUT = auto()  # the newest share one mask unless there is recurrent dropout
    GATES_ALWAYS_SHARE_DROPOUT = auto()
    DROPOUT_VARIES_IN_TIME = auto()  # a recurrent layer draws new masks at each step
    FUSED_DROPOUT_VARIES_IN_TIME = auto()  # in an LSTM or GRU whose settings suit cuDNN, on any device
    NORMALS_IGNORE_THE_CUT = auto()  # so their standard deviation is 12% short
    ATTENTION_HAS_FANS_OF_CONVOLUTION = auto()
    ACTIVITY_PENALTY_IS_A_SUM = auto()  # it is not divided by the batch size
    IGNORES_CLIPPING = auto()
    CLIPS_NORM_FIRST = auto()  # before clipvalue, and there is no global_clipnorm
    # Losses
    ALWAYS_CLIPS = auto()  # no cross-entropy looks behind the activation
    ACTIVATIONS_HIDE_LOGITS = auto()  # only the usual pair of activation and cross-entropy finds them
    CLIPS_SOFTMAX_OF_STEPS = auto()  # a softmax of more than two axes is not recognised
    BINARY_ADDS_EPSILON = auto()  # inside each logarithm, after the clip
    BINARY_FOLDS_CONSTANTS = auto()  # TensorFlow turns 1 - p + epsilon into (1 + epsilon) - p, which rounds otherwise
    COSINE_LOSS_IS_POSITIVE = auto()
    HINGE_KEEPS_ZERO_LABELS = auto()  # later releases read them as -1
    # Metrics
    LOSS_PICKS_ACCURACY = auto()  # a binary cross-entropy makes it binary, whatever the shape
    ACCURACY_ROUNDS = auto()  # so an output of 1.7 is not the class 1
    BATCHES_COUNT_EQUALLY_IN_LOSS = auto()
    BATCHES_COUNT_EQUALLY_IN_OUTPUT_LOSSES = auto()
    SHORT_BATCH_COUNTS_ONCE_IN_OUTPUT_LOSSES = auto()  # as one sample, since its size is unknown when it is traced
    OUTPUT_LOSSES_ARE_WEIGHTED = auto()
    # Weights
    ZERO_WEIGHTS_DO_NOT_COUNT = auto()  # a weighted sum, also a metric's, is divided by the number of other weights
    SAMPLE_WEIGHTS_REPLACE_CLASS_WEIGHTS = auto()
    CLASS_WEIGHTS_IN_VALIDATION_SPLIT = auto()
    CLASS_WEIGHTS_IN_VALIDATION_DATA = auto()
    WEIGHTED_METRICS_ALWAYS_HAVE_PREFIX = auto()
    WEIGHTED_METRICS_ARE_NUMBERED = auto()  # accuracy_1, where others print weighted_accuracy
    # Callbacks
    PATIENCE_IS_ONE_LONGER = auto()
    STOPPING_STARTS_AT_BASELINE = auto()  # as if that were the best so far
    STOPS_WHILE_IMPROVING = auto()  # with a patience of 0, or short of the baseline
    STOPS_AFTER_FIRST_EPOCH = auto()
    STOPPING_RESTORES_ONLY_ON_STOP = auto()
    STOPPING_REMEMBERS_LAST_FIT = auto()
    STOPPING_MAXIMISES_ONLY_ACCURACY = auto()  # with mode="auto", as in the next two
    STOPPING_MAXIMISES_ONLY_ACCURACY_AND_AUC = auto()
    CALLBACKS_MAXIMISE_ONLY_ACCURACY = auto()  # ReduceLROnPlateau and ModelCheckpoint
    PLATEAU_IS_ONE_LONGER = auto()  # after an improvement, and not after a reduction


# Each span is a first and a last release, in this order: 2.0 to 2.3, tf-1.14 to tf-2.15, and then Keras 3.
_FAMILIES = {
    Family.KERAS_2_1: ("2.0", "2.3"),
    Family.TF_2_0: ("tf-1.14", "tf-2.10"),
    Family.KERAS_2_15: ("tf-2.11", "tf-2.15"),
    Family.KERAS_3: ("3.0", "3"),
}
_QUIRKS = {
    Quirk.EPSILON_IS_SMALLER: [("2.0", "2.0")],
    Quirk.MOVING_AVERAGES_ARE_DEBIASED: [("2.1", "2.2")],
    Quirk.MOVING_VARIANCE_IS_CORRECTED: [("2.1", "2.3")],
    Quirk.FUSED_VARIANCE_IS_UNBIASED: [("2.1", "tf-2.15")],
    Quirk.GATES_ARE_HARD_SIGMOIDS: [("2.0", "2.2"), ("tf-1.14", "tf-1.15")],
    Quirk.HARD_SIGMOID_IS_STEEPER: [("2.0", "tf-2.15")],
    Quirk.GRU_RESETS_FIRST: [("2.0", "tf-1.15")],
    Quirk.GATES_NEVER_SHARE_DROPOUT: [("2.0", "2.2"), ("tf-1.14", "tf-1.15")],
    Quirk.GATES_ALWAYS_SHARE_DROPOUT: [("2.3", "2.3"), ("tf-2.0", "tf-2.0")],
    Quirk.DROPOUT_VARIES_IN_TIME: [("tf-2.2", "tf-2.15")],
    Quirk.FUSED_DROPOUT_VARIES_IN_TIME: [("tf-2.0", "tf-2.1")],
    Quirk.NORMALS_IGNORE_THE_CUT: [("2.0", "2.1")],
    Quirk.ATTENTION_HAS_FANS_OF_CONVOLUTION: [("2.0", "3.14")],
    Quirk.ACTIVITY_PENALTY_IS_A_SUM: [("2.0", "2.3"), ("3.0", "3.13")],
    Quirk.IGNORES_CLIPPING: [("tf-2.0", "tf-2.1")],
    Quirk.CLIPS_NORM_FIRST: [("2.0", "tf-2.3")],
    Quirk.ALWAYS_CLIPS: [("2.0", "2.2")],
    Quirk.ACTIVATIONS_HIDE_LOGITS: [("2.0", "tf-2.3")],
    Quirk.CLIPS_SOFTMAX_OF_STEPS: [("2.3", "tf-2.1")],
    Quirk.BINARY_ADDS_EPSILON: [("2.3", "tf-2.15")],
    Quirk.BINARY_FOLDS_CONSTANTS: [("tf-2.2", "tf-2.15")],
    Quirk.COSINE_LOSS_IS_POSITIVE: [("tf-1.14", "tf-1.15")],
    Quirk.HINGE_KEEPS_ZERO_LABELS: [("2.0", "2.2")],
    Quirk.LOSS_PICKS_ACCURACY: [("2.0", "tf-2.1")],
    Quirk.ACCURACY_ROUNDS: [("2.0", "2.3")],
    Quirk.BATCHES_COUNT_EQUALLY_IN_LOSS: [("3.0", "3.1")],
    Quirk.BATCHES_COUNT_EQUALLY_IN_OUTPUT_LOSSES: [("2.3", "tf-2.1"), ("3.5", "3.15")],
    Quirk.SHORT_BATCH_COUNTS_ONCE_IN_OUTPUT_LOSSES: [("3.16", "3")],
    Quirk.OUTPUT_LOSSES_ARE_WEIGHTED: [("3.5", "3.6")],
    Quirk.ZERO_WEIGHTS_DO_NOT_COUNT: [("2.0", "2.2")],
    Quirk.SAMPLE_WEIGHTS_REPLACE_CLASS_WEIGHTS: [("2.0", "2.2")],
    Quirk.CLASS_WEIGHTS_IN_VALIDATION_SPLIT: [("2.0", "tf-2.1")],
    Quirk.CLASS_WEIGHTS_IN_VALIDATION_DATA: [("tf-2.0", "tf-2.1")],
    Quirk.WEIGHTED_METRICS_ALWAYS_HAVE_PREFIX: [("2.0", "2.2"), ("tf-1.14", "tf-1.15")],
    Quirk.WEIGHTED_METRICS_ARE_NUMBERED: [("2.3", "2.3"), ("tf-2.0", "tf-2.1")],
    Quirk.PATIENCE_IS_ONE_LONGER: [("2.0", "2.0")],
    Quirk.STOPPING_STARTS_AT_BASELINE: [("2.0", "tf-2.4")],
    Quirk.STOPS_WHILE_IMPROVING: [("tf-2.5", "tf-2.11")],
    Quirk.STOPS_AFTER_FIRST_EPOCH: [("2.0", "tf-2.6")],
    Quirk.STOPPING_RESTORES_ONLY_ON_STOP: [("2.0", "tf-2.15")],
    Quirk.STOPPING_REMEMBERS_LAST_FIT: [("3.0", "3.6"), ("3.11", "3.14")],
    Quirk.STOPPING_MAXIMISES_ONLY_ACCURACY: [("2.0", "tf-2.6")],
    Quirk.STOPPING_MAXIMISES_ONLY_ACCURACY_AND_AUC: [("tf-2.7", "tf-2.15")],
    Quirk.CALLBACKS_MAXIMISE_ONLY_ACCURACY: [("2.0", "3.10")],
    Quirk.PLATEAU_IS_ONE_LONGER: [("2.0", "2.0")],
}


@cache
def family_of(release: str) -> Family:
    return next(family for family, span in _FAMILIES.items() if lies_within(release, *span))


@cache
def quirks_of(release: str) -> frozenset[Quirk]:
    return frozenset(quirk for quirk, spans in _QUIRKS.items() if any(lies_within(release, *span) for span in spans))


def possible_readings(release: str) -> set[Reading]:
    """What this release may print in place of the true mean. A bare '3' could be any of its minor releases."""
    tensorflow, major, minor, _ = _parse(release)
    family = family_of(release)
    if family is Family.TF_2_0:
        return set(Reading)
    if family is Family.KERAS_3 and (tensorflow or minor is None or (major, minor) <= (3, 10)):
        return {Reading.RUNNING_MEANS}
    return set()


def shuffles_once(release: str) -> bool | None:
    """Keras 3.16 on TensorFlow shuffles arrays the same way in every epoch. None where the release may be that one."""
    tensorflow, _, minor, _ = _parse(release)
    if family_of(release) is not Family.KERAS_3:
        return False
    return None if tensorflow or minor is None or minor > 16 else minor == 16


def default_shuffle(release: str, seed: int) -> Literal[True, "once"]:
    """Where the release leaves open how the source shuffled, the seeds take turns, and so cover both ways."""
    once = shuffles_once(release)
    if once is None:
        once = seed % 2 == 1
    return "once" if once else True


def epoch_crosses_passes(release: str) -> bool:
    """Whether an epoch of `steps_per_epoch` goes on into the next pass when the data runs out. Keras 3 ends it."""
    return family_of(release) is not Family.KERAS_3


def lies_within(release: str, first: str, last: str) -> bool:
    return _place(first) <= _place(release) <= _place(last)


@cache
def _place(release: str) -> tuple[int, float]:
    """Sorts releases by their age. One that leaves the minor number of Keras 3 open is the newest."""
    match _parse(release):
        case (False, 2, 1, 0 | 1 | 2):  # they are partly like 2.0, and partly like 2.1.3
            pass
        case (False, 2, int(minor), _) if minor <= 3:
            return 0, minor
        case (True, 1, int(minor), _) if 14 <= minor <= 15:
            return 1, minor
        case (True, 2, int(minor), _) if minor >= 16:
            return 3, math.inf
        case (_, 2, int(minor), _):  # from 2.4 on, Keras is tf.keras; tf-keras goes on as 2.15 was
            return 2, min(minor, 15)
        case (False, 3, minor, _):
            return 3, math.inf if minor is None else minor
    raise ReproError(
        f"The behaviour of Keras {release!r} is not known. Name one of '2.0', '2.1.3' to '2.15', "
        "'tf-1.14' to 'tf-2.15', or '3' and its minor releases."
    )


def _parse(release: str) -> tuple[bool, int | None, int | None, int | None]:
    found = re.fullmatch(r"(tf(?:\.keras)?|tensorflow)?(?:keras)?[- ]?(\d+)(?:\.(\d+))?(?:\.(\d+))?", release.lower())
    if not found:
        return False, None, None, None
    major, minor, patch = (None if part is None else int(part) for part in found.groups()[1:])
    return bool(found[1]), major, minor, patch
