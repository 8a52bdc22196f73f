"""Make what a user's modules draw at random the same in every process, and point out what no seed can reach."""

import ast
import random
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from repro.experiment.loading.imports import dotted_name, parse

_ALWAYS_UNSEEDED = {"os.urandom", "urandom", "random.SystemRandom", "SystemRandom"}
_UNSEEDED_WITHOUT_ARGUMENTS = {"random.Random", "Random", "random.seed", "torch.seed", "torch.random.seed"}


@contextmanager
def fixed_seed(label: str) -> Iterator[None]:
    """Seed Python, NumPy and torch, and give their states back afterwards.

    The seed comes from the label. With seed 0, a module would draw the very numbers that `data()` draws later.
    """
    import numpy as np
    import torch

    seed = zlib.crc32(label.encode())
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(torch.random.fork_rng(devices=gpus))
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        yield


@contextmanager
def seeded_numpy_generators() -> Iterator[None]:
    """Let `default_rng()` and `RandomState()` take their seed from Python's generator, and so follow the run's."""
    from numpy.random import bit_generator

    names = vars(bit_generator)
    with ExitStack() as undo:
        undo.callback(names.update, randbits=names.get("randbits"))
        names["randbits"] = random.getrandbits  # what NumPy calls where it is given no seed
        yield


def unseeded_draws(sources: dict[Path, bytes]) -> Iterator[str]:
    """A note for each call that takes its randomness from the operating system."""
    for file, source in sorted(sources.items()):
        tree = parse(source)
        if tree is None:
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and _is_unseeded(node):
                yield (
                    f"No seed controls {ast.unparse(node)} in {file.name}:{node.lineno}, so the same seed may give "
                    "other numbers next time. Use a generator with a fixed seed."
                )


def _is_unseeded(call: ast.Call) -> bool:
    name = dotted_name(call.func) or ""
    if name in _ALWAYS_UNSEEDED or name.startswith("secrets."):
        return True
    return name in _UNSEEDED_WITHOUT_ARGUMENTS and not call.args and not call.keywords
