"""The source's own callbacks and schedules."""

from msgspec import Struct


class Steering(Struct, frozen=True):
    pass
