"""The random generators that a user's code can draw from."""

import pickle
import random
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np
import torch

from repro.reach import Walker

Generator = random.Random | np.random.RandomState | np.random.Generator | torch.Generator


# That under which the data is being loaded.
data_seed: ContextVar[int] = ContextVar("data_seed", default=0)


def begin_draw(number: int, *generators: Literal["numpy", "python"]) -> None:
    """Seed global generators, by default NumPy's, from the run's seed and this number.

    In one seed of a run, all `data` functions then get the same values from a draw of the same number.
    """
    seed = zlib.crc32(f"draw {number} of {data_seed.get()}".encode())
    if not generators or "numpy" in generators:
        np.random.seed(seed)
    if "python" in generators:
        random.seed(seed)


def global_random_state() -> tuple[object, ...]:
    """Changes whenever Python, NumPy or torch draws a random number on the CPU from its global generator."""
    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().numpy().tobytes()


def generators_in(value: object) -> list[Generator]:
    """The generators of its own that an object reaches through its attributes, closures and globals."""
    found: dict[int, Generator] = {}

    def note_generator(part: object) -> int | None:
        if isinstance(part, Generator) and not isinstance(part, random.SystemRandom):
            found[id(part)] = part
            return 0
        return 0 if isinstance(part, np.ndarray | torch.Tensor) else None

    Walker().digest(value, note_generator)
    return list(found.values())


@contextmanager
def following_seed(generators: list[Generator], seed: int) -> Iterator[None]:
    """Give each seed a stream of its own, whichever seeds ran before it. Seed 0 gets the generators as they are."""
    with ExitStack() as undo:
        for generator in generators:
            undo.callback(_set_state, generator, _state(generator))
            if seed:
                _branch(generator, seed)
        yield


def _state(generator: Generator) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state()


def _set_state(generator: Generator, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def _branch(generator: Generator, seed: int) -> None:
    """Seed it anew from its own next number, so that two generators do not become one."""
    if isinstance(generator, random.Random):
        generator.seed(generator.getrandbits(32) ^ seed)
    elif isinstance(generator, np.random.RandomState):
        generator.seed(int(generator.randint(2**32)) ^ seed)
    elif isinstance(generator, np.random.Generator):
        kind = type(generator.bit_generator)
        generator.bit_generator.state = kind(int(generator.integers(2**32)) ^ seed).state
    else:
        generator.manual_seed(int(torch.randint(2**32, (), generator=generator, device=generator.device)) ^ seed)
