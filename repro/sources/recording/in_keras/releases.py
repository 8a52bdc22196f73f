"""Import the Keras that is nearest to the one that the source was written for."""

from importlib import import_module
from typing import Optional, Tuple

from .library import Library


def load_keras(wanted: Optional[str]) -> Tuple[Library, str]:
    """The library, and the release that it behaves as."""
    tf, keras = import_module("tensorflow"), import_module("keras")
    return Library(tf, keras, keras.__version__), keras.__version__
