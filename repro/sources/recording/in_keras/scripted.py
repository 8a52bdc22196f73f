"""Made-up fits that show what callbacks do: when they stop, and which rate they set. The step check plays them too."""

from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Sequence, Tuple

import numpy as np

Logs = Dict[str, float]

MOST_EPOCHS_AT_A_LEVEL = 100
MOST_STEPS = 20000
BATCH_HOOKS = ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end")
_NEAR = 1e-4
_HIGHER_IS_BETTER = ("acc", "auc", "precision", "recall")


class Script(NamedTuple):
    title: str
    epochs: range
    steps: int  # in an epoch
    values: Any  # for each epoch, one for each name


class Player(NamedTuple):
    """Fresh callbacks."""

    call: Callable[..., None]  # takes the name of a hook and its arguments
    is_stopped: Callable[[], bool]
    rate: Callable[[], float]


def scripts(names: Sequence[str], levels: Sequence[float], epochs: range, steps: int) -> Iterator[Script]:
    """Three whole fits, and then each metric just below and just above each of the levels."""
    whole = epochs[: max(MOST_STEPS // steps, 1)]
    falling = 0.9 ** np.arange(len(whole)) + 0.01 / (1 + np.arange(len(whole)))
    noise = np.random.RandomState(0).uniform(0.5, 1.5, len(whole))
    curves = {"keep improving": falling, "stop improving": np.maximum(falling, 0.7), "scatter": falling * noise}
    for title, curve in curves.items():
        values = np.stack([1 - curve / 2 if _rises(name) else curve for name in names], axis=1)
        yield Script(f"the metrics {title}", whole, min(steps, MOST_STEPS), values)

    short = epochs[:MOST_EPOCHS_AT_A_LEVEL]
    others = {
        "good": [1.0 if _rises(name) else 1e-9 for name in names],
        "bad": [0.0 if _rises(name) else 1e9 for name in names],
    }
    for index, name in enumerate(names):
        for value in [level * factor for level in levels for factor in (1 - _NEAR, 1 + _NEAR)]:
            for title, row in others.items():
                values = np.tile([*row[:index], value, *row[index + 1 :]], (len(short), 1))
                yield Script(f"{name} is {value:.6g} and the other metrics are {title}", short, min(steps, 2), values)


def play(script: Script, names: Sequence[str], player: Player) -> Tuple[int, List[float]]:
    """How many steps are taken, and the mean rate of each epoch."""
    taken, rates = 0, []
    player.call("on_train_begin", {})
    for epoch, row in zip(script.epochs, script.values.tolist()):
        logs = dict(zip(names, row))
        player.call("on_epoch_begin", epoch, {})
        of_steps = []
        for step in range(script.steps):
            player.call("on_train_batch_begin", step, {})
            of_steps.append(player.rate())
            player.call("on_train_batch_end", step, {name: logs[name] for name in logs if not name.startswith("val_")})
            if player.is_stopped():
                break
        taken += len(of_steps)
        rates.append(sum(of_steps) / len(of_steps))
        player.call("on_epoch_end", epoch, logs)
        if player.is_stopped():
            break
    return taken, rates


def _rises(name: str) -> bool:
    return any(word in name for word in _HIGHER_IS_BETTER)
