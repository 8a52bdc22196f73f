"""The small summary of a trained fit that the report draws."""

import io

import PIL.Image
import torch
from torch import Tensor

from repro.data import Split, Splits
from repro.keras.metrics import Accuracy
from repro.measurements import FitMeasurements, Image, Pictures
from repro.training.step import Step

MOST_CLASSES = 30
MOST_ROWS = 10_000
MOST_POINTS = 300
IMAGES = 12
IMAGE_SIDE = 64


def only_weight(step: Step) -> float | None:
    """The weight of a model that has just one."""
    weights = list(step.model.parameters())
    return weights[0].item() if sum(weight.numel() for weight in weights) == 1 else None


def pictures_of(step: Step, data: Splits, measured: FitMeasurements, start: float | None) -> Pictures:
    """`start` is what `only_weight` gave before training."""
    pictures = Pictures()
    accuracy = step.metrics.get("accuracy")
    if isinstance(accuracy, Accuracy):
        _classifier(pictures, step, data, accuracy)
    elif data.train.targets[0].numel() == 1:
        _regression(pictures, step, data.train.rows(0, MOST_POINTS))
    for name in measured.watched:
        if start is not None and measured.curves[name][-1] == only_weight(step):
            _descent(pictures, step, data.train, [start, *measured.curves[name][:MOST_POINTS]])
    return pictures


def _classifier(pictures: Pictures, step: Step, data: Splits, accuracy: Accuracy) -> None:
    split = (data.test or data.train).rows(0, MOST_ROWS)
    if step.outputs(split.inputs[:2])[0].squeeze().dim() > 1:
        return  # a class for each pixel or word, whose outputs could fill the memory
    outputs = step.outputs(split.inputs)
    count = max(outputs[0].numel(), 2)
    predicted, true = (classes.flatten().long().cpu() for classes in accuracy.classes(outputs, split.targets))
    if len(true) != len(split) or true.min() < 0 or true.max() >= count:
        return  # not one class for each sample
    pictures.classes = [str(name) for name in (data.classes if len(data.classes) == count else range(count))]
    if count <= MOST_CLASSES:
        pictures.confusion = torch.bincount(true * count + predicted, minlength=count**2).view(count, count).tolist()
    if not _are_images(split.inputs):
        return
    first = data.train.rows(0, IMAGES)
    labels = accuracy.classes(step.outputs(first.inputs), first.targets)[1].flatten()
    pictures.samples = [Image(_png(image), index, int(labels[index])) for index, image in enumerate(first.inputs)]
    scores = outputs.flatten(1).cpu() if outputs.dim() > 1 else outputs[:, None].cpu()
    sureness = scores.amax(1) - scores[range(len(true)), true] if scores.shape[1] > 1 else scores[:, 0].abs()
    worst = [index for index in sureness.argsort(descending=True).tolist() if predicted[index] != true[index]]
    pictures.mistakes = [Image(_png(split.inputs[i]), i, int(true[i]), int(predicted[i])) for i in worst[:IMAGES]]


def _regression(pictures: Pictures, step: Step, split: Split) -> None:
    outputs = step.outputs(split.inputs)
    if outputs[0].numel() != 1:
        return
    if split.inputs[0].numel() > 1 or not split.inputs.is_floating_point():
        pictures.data = _pairs(split.targets, outputs)
        return
    grid = torch.linspace(split.inputs.min(), split.inputs.max(), 60).to(split.inputs)
    pictures.data = _pairs(split.inputs, split.targets)
    pictures.line = _pairs(grid, step.outputs(grid.view(-1, *split.inputs.shape[1:])))


def _descent(pictures: Pictures, step: Step, split: Split, path: list[float]) -> None:
    (weight,) = step.model.parameters()
    trained = weight.item()

    def cost(value: float) -> tuple[float, float]:
        weight.data.fill_(value)
        return value, step.evaluate(split)["loss"]

    path = [value for value in path if abs(value) < 1e15]  # a diverging weight would overflow the cost
    margin = (max(path) - min(path)) / 4
    pictures.cost = [cost(value) for value in torch.linspace(min(path) - margin, max(path) + margin, 60).tolist()]
    pictures.descent = [cost(value) for value in path]
    weight.data.fill_(trained)


def _are_images(inputs: Tensor) -> bool:
    planes = inputs.dim() == 3 and inputs.shape[1] == inputs.shape[2]  # other 3-D inputs are likely sequences
    return (planes or (inputs.dim() == 4 and inputs.shape[1] in (1, 3))) and min(inputs.shape[-2:]) >= 4


def _png(image: Tensor) -> bytes:
    image = image.reshape(-1, *image.shape[-2:]).float().nan_to_num().cpu()
    image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-12)
    picture = PIL.Image.fromarray((image * 255).byte().permute(1, 2, 0).squeeze(2).numpy())
    picture.thumbnail((IMAGE_SIDE, IMAGE_SIDE))
    picture.save(file := io.BytesIO(), "png")
    return file.getvalue()


def _pairs(first: Tensor, second: Tensor) -> list[tuple[float, float]]:
    return list(zip(first.flatten().float().tolist(), second.flatten().float().tolist(), strict=True))
