"""How a Keras release behaves: its family, and its quirks. This needs no torch, since `repro import` uses it."""

import re
from enum import StrEnum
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


def family_of(release: str) -> Family:
    match _parse(release):
        case (False, 2, 1, patch) if patch is None or patch >= 3:
            return Family.KERAS_2_1
        case (False, 2, 2, _):
            return Family.KERAS_2_1
        case (tensorflow, 2, int(minor), _) if minor <= 10 and (tensorflow or minor >= 4):
            return Family.TF_2_0
        case (tensorflow, 2, int(minor), _) if minor >= 11:
            return Family.KERAS_3 if tensorflow and minor >= 16 else Family.KERAS_2_15
        case (False, 3, _, _):
            return Family.KERAS_3
    raise ReproError(
        f"The behaviour of Keras {release!r} is not known. Name one of '2.1' to '2.2', 'tf-2.0' to 'tf-2.15', "
        "'2.4' to '2.15', or '3' and its minor releases."
    )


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


def _parse(release: str) -> tuple[bool, int | None, int | None, int | None]:
    found = re.fullmatch(r"(tf(?:\.keras)?|tensorflow)?(?:keras)?[- ]?(\d+)(?:\.(\d+))?(?:\.(\d+))?", release.lower())
    if not found:
        return False, None, None, None
    major, minor, patch = (None if part is None else int(part) for part in found.groups()[1:])
    return bool(found[1]), major, minor, patch
