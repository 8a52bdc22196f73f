"""Where a fit's data came from."""

from msgspec import Struct


class Feeding(Struct, frozen=True):
    pass
