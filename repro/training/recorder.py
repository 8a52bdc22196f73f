"""Turn the figures of each batch into the numbers that a source would have printed."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from torch import Tensor

from repro.data import Splits
from repro.data.tensors import as_tensor
from repro.experiment.references import Figure
from repro.measurements import FitMeasurements, Key, Point, Reading
from repro.training.rounding import Rounding
from repro.training.step import Step
from repro.training.structure import structure_of

RUNNING_MEANS = 50
KERAS_BATCH = 32  # `evaluate` uses it whatever `fit` was given

# Each from the batches' figures and the running means.
_READINGS: dict[Reading, Callable[[Tensor, Tensor], Tensor]] = {
    # The bar is updated once more when the epoch ends, so the last mean counts twice.
    "mean of running means": lambda rows, means: (means.sum(0) + means[-1]) / (len(means) + 1),
    "mean of batch means": lambda rows, means: rows.mean(0),
    # The epoch's true mean stands in for the last batch.
    "mean of batch means but the last": lambda rows, means: (rows[:-1].sum(0) + means[-1]) / len(rows),
    "halfway to last batch": lambda rows, means: (means[-1] + rows[-1]) / 2,
}


class Recorder:
    """Keeps each epoch's figures, and whatever else is `wanted`: a mid-epoch mean, or another reading of one."""

    def __init__(self, step: Step, data: Splits, number: int, wanted: Iterable[Figure], deterministic: bool) -> None:
        self.step, self.data, self.number, self.deterministic = step, data, number, deterministic
        self.wanted: dict[int | None, list[Figure]] = defaultdict(list)
        for figure in wanted:
            self.wanted[figure.epoch].append(figure)
        structure = structure_of(step, data)
        self.measured = FitMeasurements(step.hyperparameters(), structure, data.checksum, watched=list(step.fit.watch))
        self.steps_done = 0
        self.rounding = Rounding(step.model, lambda: step.model(step.scaled(data.train.inputs)))

    def before_epoch(self, epoch: int) -> None:
        if not self.step.fit.loss_after_update:
            self._note_rounding(f for f in self.wanted.get(epoch, ()) if f.metric in self.step.names)

    def after_epoch(self, epoch: int, rows: Tensor) -> None:
        step, measured, size = self.step, self.measured, self.step.fit.batch_size
        self.steps_done += len(rows)
        measured.steps.append(len(rows))
        means = step.running_means(rows, size, len(self.data.train))
        measured.untrained = measured.untrained or step.named(means[0])
        if step.fit.epochs == 1 and len(rows) >= RUNNING_MEANS:
            kept = [len(rows) * point // RUNNING_MEANS - 1 for point in range(1, RUNNING_MEANS + 1)]
            measured.running = dict(zip(step.names, means[kept].T.tolist(), strict=True))
            measured.running_at = [min((row + 1) * size, len(self.data.train)) for row in kept]
        figures = step.named(means[-1])
        if self.data.val:
            figures |= {f"val_{name}": value for name, value in step.evaluate(self.data.val).items()}
        figures |= {name: watch(step.model).item() for name, watch in step.fit.watch.items()}
        for name, value in figures.items():
            measured.curves.setdefault(name, []).append(value)

        wanted = self.wanted.get(epoch, [])
        for figure in wanted:
            if figure.metric in step.names and figure.sample and figure.sample <= len(self.data.train):
                measured.points.append(Point(figure.key, step.named(means[(figure.sample - 1) // size])[figure.metric]))
            elif figure.metric in step.names:
                self._note_readings(figure, rows, means)
        self._note_rounding(f for f in wanted if step.fit.loss_after_update or f.metric not in step.names)

    def after_training(self) -> FitMeasurements:
        step, measured, test = self.step, self.measured, self.data.test
        wanted = self.wanted.get(None, [])
        if test and test is not self.data.val:
            evaluation = step.evaluate(test)
        elif test and any(figure.key.held_out for figure in wanted):
            evaluation = {name: measured.curves[f"val_{name}"][-1] for name in step.names}
        else:
            evaluation = {}
        measured.points += [Point(Key(f"test_{name}", self.number), value) for name, value in evaluation.items()]
        if test and (barred := [f for f in wanted if f.readings and f.key.quantity in evaluation]):
            rows = step.batch_figures(test, KERAS_BATCH)
            means = step.running_means(rows, KERAS_BATCH, len(test))
            for figure in barred:
                self._note_readings(figure, rows, means)
        if step.fit.predict is not None:
            step.model.eval()
            predictions = enumerate(self._predictions().tolist())
            measured.points += [Point(Key("prediction", self.number, sample=i), value) for i, value in predictions]
        self._note_rounding(wanted)
        return measured

    def _predictions(self) -> Tensor:
        inputs = as_tensor(self.step.fit.predict, "inputs to predict").to(self.data.train.inputs.device)
        inputs = inputs.float() if self.data.train.inputs.is_floating_point() else inputs
        outputs: Tensor = self.step.model(self.step.scaled(inputs))
        return outputs.flatten()

    def _note_readings(self, figure: Figure, rows: Tensor, means: Tensor) -> None:
        for reading in figure.readings:
            value = self.step.named(_READINGS[reading](rows.cpu().double(), means))[figure.key.quantity]
            self.measured.readings.setdefault(reading, []).append(Point(figure.key, value))

    def _note_rounding(self, figures: Iterable[Figure]) -> None:
        for key in [figure.key for figure in figures] if self.deterministic else ():
            if figure := self._live_figure(key):
                self.step.model.eval()
                self.measured.rounding.append(Point(key, self.rounding.allowance(figure, self.steps_done)))

    def _live_figure(self, key: Key) -> Callable[[], Tensor] | None:
        """The figure as a function of the present weights."""
        step, data = self.step, self.data
        if watch := step.fit.watch.get(key.metric):
            return lambda: watch(step.model).reshape(())
        if key.metric == "prediction":
            measured = self.measured.value(key) is not None
            return (lambda: self._predictions()[key.sample]) if measured else None
        split = data.train if not key.held_out else data.val if key.epoch else data.test
        if split is None or key.quantity not in step.names:
            return None
        if key.quantity == "loss":
            return lambda: step.score(split.inputs, split.targets)[0]
        return lambda: step.metrics[key.quantity](step.model(step.scaled(split.inputs)), split.targets).float().mean()
