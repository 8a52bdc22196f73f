"""Keep the states of the random generators, so that the data code can be run again with the very same draws.

The process that checks a port's data code loads this file alone, so it imports none of its neighbours.
"""

import random
from typing import Any, Callable, Dict, List

import numpy as np

States = Dict[str, Any]  # by generator

NUMPY, PYTHON, ENTROPY = "numpy", "python", "entropy"


class Draws:
    def __init__(self, note_seed: Callable[[str], None]) -> None:
        self.is_numpy_seeded = False
        self._entropy = random.Random()
        if hasattr(np.random, "bit_generator"):  # an unseeded `default_rng()` starts from this function
            vars(np.random.bit_generator)["randbits"] = self._entropy.getrandbits

        def noting(generator: str, real: Any) -> Any:
            def seed(*args: Any, **kwargs: Any) -> None:
                real(*args, **kwargs)
                if any(value is not None for value in (*args, *kwargs.values())):
                    self.is_numpy_seeded = self.is_numpy_seeded or generator == NUMPY
                    note_seed(generator)

            return seed

        vars(np.random)["seed"] = noting(NUMPY, np.random.seed)
        vars(random)["seed"] = noting(PYTHON, random.seed)

    def states(self) -> States:
        kind, keys, *rest = np.random.get_state()
        return {
            NUMPY: (kind, np.asarray(keys).tolist(), *rest),
            PYTHON: random.getstate(),
            ENTROPY: self._entropy.getstate(),
        }

    def since(self, earlier: States) -> List[str]:
        """The generators that have been drawn from."""
        return [generator for generator, state in self.states().items() if state != earlier[generator]]

    def restore(self, generator: str, state: Any) -> None:
        """From a state that has been through JSON."""
        if generator == NUMPY:
            np.random.set_state(tuple(state))
            return
        restore = random.setstate if generator == PYTHON else self._entropy.setstate
        restore((state[0], tuple(state[1]), state[2]))
