"""Cut short a training loop that the source writes by hand. It may take hours, and no fit needs most of them."""

from typing import Any, Callable, Dict, Iterable, Optional, Tuple

from .library import Library, flattened, wrap
from .runner import Runner

MOST_SECONDS = 10


class HandLoops:
    def __init__(self, library: Library, runner: Runner, is_recording: Callable[[], bool]) -> None:
        self._runner = runner
        self._is_recording = is_recording
        self._trained: Dict[int, Tuple[Any, str]] = {}  # by id: each variable, kept alive, with the place
        if not library.builds_graphs:
            wrap(library.tf.GradientTape, "gradient", self._gradient)
        wrap(library.keras.Model, "train_on_batch", self._train_on_batch)

    def cause_for(self, variables: Iterable[Any]) -> Optional[str]:
        """Why these are not as the source would have them."""
        places = [self._trained[id(variable)][1] for variable in variables if id(variable) in self._trained]
        return next((self._runner.cut_short[place] for place in places if place in self._runner.cut_short), None)

    def _gradient(self, real: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        self._note(flattened(sources))
        return real(tape, target, sources, *args, **kwargs)

    def _train_on_batch(self, real: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        self._note(model.weights)
        return real(model, *args, **kwargs)

    def _note(self, variables: Iterable[Any]) -> None:
        if not self._is_recording():
            place = self._runner.limit_statement(MOST_SECONDS, "training loop")
            self._trained.update((id(variable), (variable, place)) for variable in variables)
