"""What writing a port needs to know of a fit besides its recording. It is never stored."""

from msgspec import Struct

from repro.sources.recording.feeding import Feeding
from repro.sources.recording.network import Network
from repro.sources.recording.steering import Steering


class Blueprint(Struct, frozen=True):
    network: Network
    feeding: Feeding
    steering: Steering
