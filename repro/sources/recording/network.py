"""How a model and its own losses compute."""

from msgspec import Struct


class Network(Struct, frozen=True):
    pass
