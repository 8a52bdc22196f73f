"""Turn what each batch measured into the numbers that a source would have printed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from msgspec import structs
from torch import Tensor

from repro.data.batch import Values, as_inputs, mapped, tensors_of
from repro.data.sources import Source
from repro.errors import ReproError
from repro.experiment.references import Figure
from repro.keras.callbacks import Logs
from repro.keras.progress_bars import EVALUATION_BATCH_SIZE, printed_by_bar
from repro.measurements import FitMeasurements, Key, Point
from repro.training.assembly import Assembly
from repro.training.rounding import Rounding
from repro.training.structure import structure_of
from repro.training.tally import Tally

RUNNING_MEANS = 50  # that a fit of one epoch keeps in place of a curve


@dataclass(frozen=True)
class Wanted:
    """What to record besides each epoch's metrics."""

    number: int = 1  # of the fit
    figures: Sequence[Figure] = ()  # they may lie within an epoch, or be what a progress bar made of the mean
    rounding: bool = False  # how far float32 rounding can move each of them


class Recorder:
    """Epochs count from 1 here, as they are printed."""

    def __init__(self, assembly: Assembly, wanted: Wanted) -> None:
        self._assembly = assembly
        self._fit = assembly.fit
        self._data = assembly.data
        self._names = assembly.objective.names
        self._wanted = wanted
        self._figures: dict[int | None, list[Figure]] = defaultdict(list)
        for figure in wanted.figures:
            self._figures[figure.epoch].append(figure)
        self._check_watched_names()
        self._measured = FitMeasurements(
            assembly.hyperparameters(),
            structure_of(assembly),
            assembly.data.checksum,
            watched=list(self._fit.watch),
            initial_epoch=assembly.epochs.start,
            planned_steps=assembly.feed.steps,
        )
        self._rounding = Rounding(assembly.model, lambda: self._outputs(self._data.train.preview.inputs))
        self._steps_done = 0
        self._own_names: set[str] = set()

    def before_epoch(self, epoch: int) -> None:
        self._note_rounding(figure for figure in self._figures.get(epoch, ()) if self._precedes_update(figure))

    def after_epoch(self, epoch: int, tally: Tally) -> Logs:
        """Validate, and return all of the epoch's metrics."""
        measured = self._measured
        if not measured.steps:
            self._note_first_epoch(tally)
        measured.steps.append(tally.steps)
        self._steps_done += tally.steps

        logs = tally.latest()
        if self._data.val:
            logs |= {f"val_{name}": value for name, value in self._evaluate("val", self._data.val).latest().items()}
        for name, watch in self._fit.watch.items():
            logs[name] = watch(self._assembly.model).item()
        for name, value in logs.items():
            measured.curves.setdefault(name, []).append(value)
        self._own_names = set(logs)

        figures = self._figures.get(epoch, [])
        for figure in figures or self._last_printed_as_of(epoch):
            if figure.metric in self._names:
                self._note_within_epoch(figure, tally)
        self._note_rounding(figure for figure in figures if not self._precedes_update(figure))
        return logs

    def after_callbacks(self, logs: Logs) -> None:
        """Keep what the callbacks have added."""
        for name, value in logs.items():
            if name not in self._own_names:
                self._measured.curves.setdefault(name, []).append(float(value))

    def after_training(self) -> FitMeasurements:
        measured = self._measured
        epochs = len(measured.steps)
        # A callback's metric that some epochs lack has no place on a curve.
        measured.curves = {name: curve for name, curve in measured.curves.items() if len(curve) == epochs}
        if self._data.test:
            self._note_test(self._data.test)
        if self._fit.predict is not None:
            self._assembly.model.eval()
            for index, value in enumerate(self._predictions().tolist()):
                measured.points.append(Point(Key("prediction", self._wanted.number, sample=index), value))
        self._note_rounding(self._figures.get(None, ()))
        return measured

    def _last_printed_as_of(self, epoch: int) -> list[Figure]:
        """Where a callback may stop the fit, any epoch can be the one that is held against the source's last."""
        if not self._fit.callbacks:
            return []
        last = max(filter(None, self._figures), default=0)
        return [structs.replace(figure, epoch=epoch) for figure in self._figures.get(last, []) if not figure.sample]

    def _check_watched_names(self) -> None:
        """A watch may stand in for a metric that is measured unasked, but for nothing that the user has named."""
        objective = self._assembly.objective
        named = [name for name in objective.names if name not in objective.unasked_names]
        taken = ["prediction", *(split + name for name in named for split in ("", "val_", "test_"))]
        for name in self._fit.watch:
            if name in taken:
                raise ReproError(f"watch cannot use the name {name!r}, which the fit measures itself. Choose another.")

    def _note_first_epoch(self, tally: Tally) -> None:
        measured = self._measured
        measured.untrained = {name: float(tally.running(name)[0]) for name in self._names}
        self._note_rows("train", tally)
        if len(self._assembly.epochs) == 1 and tally.steps >= RUNNING_MEANS:
            kept = [tally.steps * point // RUNNING_MEANS - 1 for point in range(1, RUNNING_MEANS + 1)]
            measured.running = {name: tally.running(name)[kept].tolist() for name in self._names}
            measured.running_at = tally.samples_seen()[kept].tolist()

    def _evaluate(self, split: str, source: Source) -> Tally:
        tally = self._assembly.evaluate(source, validates=split == "val")
        self._note_rows(split, tally)
        return tally

    def _note_rows(self, split: str, tally: Tally) -> None:
        """Only reading a stream shows how long it is."""
        shapes = self._measured.structure.splits
        source = self._data.named[split]
        for name, other in self._data.named.items():
            if other is source and source.rows is None:
                shapes[name] = (tally.samples, *shapes[name][1:])

    def _note_within_epoch(self, figure: Figure, tally: Tally) -> None:
        if not figure.sample:
            self._note_readings(figure, tally)
        elif figure.sample <= tally.samples:
            batch = tally.samples_seen().searchsorted(figure.sample)
            self._measured.points.append(Point(figure.key, float(tally.running(figure.metric)[batch])))

    def _note_test(self, test: Source) -> None:
        measured = self._measured
        figures = [figure for figure in self._figures.get(None, ()) if figure.key.held_out]
        # A callback may have brought back earlier weights, and some releases weigh classes in validation.
        if test is not self._data.val or self._fit.callbacks or self._fit.class_weight:
            metrics = self._evaluate("test", test).latest()
        elif figures:
            metrics = {name: measured.curves[f"val_{name}"][-1] for name in self._names}
        else:
            return
        measured.points += [Point(Key(f"test_{name}", self._wanted.number), value) for name, value in metrics.items()]
        from_bars = [figure for figure in figures if figure.readings and figure.key.quantity in self._names]
        if from_bars:
            tally = self._assembly.evaluate(test, EVALUATION_BATCH_SIZE)
            for figure in from_bars:
                self._note_readings(figure, tally)

    def _note_readings(self, figure: Figure, tally: Tally) -> None:
        name = figure.key.quantity
        for reading in figure.readings:
            value = printed_by_bar(reading, tally.of_batches(name), tally.running(name))
            self._measured.readings.setdefault(reading, []).append(Point(figure.key, value))

    def _predictions(self) -> Tensor:
        inputs = as_inputs(self._fit.predict, self._assembly.example.inputs, "inputs to predict")
        return self._outputs(inputs)

    def _outputs(self, inputs: Values) -> Tensor:
        """All in one vector. The model gets a copy, which it may change in place."""
        outputs = self._assembly.network(mapped(torch.clone, inputs))
        return torch.cat([tensor.flatten() for tensor in tensors_of(outputs)])

    def _precedes_update(self, figure: Figure) -> bool:
        return figure.metric in self._names and not self._fit.loss_after_update

    def _note_rounding(self, figures: Iterable[Figure]) -> None:
        if not self._wanted.rounding:
            return
        for figure in figures:
            metric = self._as_function_of_weights(figure.key)
            if metric:
                self._assembly.model.eval()
                self._measured.rounding.append(Point(figure.key, self._rounding.allowance(metric, self._steps_done)))

    def _as_function_of_weights(self, key: Key) -> Callable[[], Tensor] | None:
        assembly = self._assembly
        if key.metric in self._fit.watch:
            return lambda: self._fit.watch[key.metric](assembly.model).reshape(())
        if key.metric == "prediction":
            if self._measured.value(key) is None:
                return None
            return lambda: self._predictions()[key.sample]
        source = self._data.named.get(key.metric.partition("_")[0]) if key.held_out else self._data.train
        if source is None or key.quantity not in self._names:
            return None

        def metric() -> Tensor:
            row = assembly.step.measure(source.preview.map(torch.clone), training=not key.held_out)
            return assembly.objective.results(row[None])[0, self._names.index(key.quantity)]

        return metric
