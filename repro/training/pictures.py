"""The small summary of a trained fit that the report draws."""

import io

import PIL.Image
import torch
from torch import Tensor, nn

from repro.data.batch import Batch
from repro.measurements import FitMeasurements, Image, Pictures
from repro.training.assembly import Assembly

MOST_CLASSES = 30
MOST_ROWS = 10_000
MOST_POINTS = 300
POINTS_ON_A_LINE = 60
LARGEST_WEIGHT = 1e15  # a diverging weight would overflow the cost
IMAGES = 12
IMAGE_SIDE = 64


def only_weight(model: nn.Module) -> float | None:
    """The weight of a model that has just one."""
    weights = list(model.parameters())
    if sum(weight.numel() for weight in weights) != 1:
        return None
    return weights[0].item()


def pictures_of(assembly: Assembly, measured: FitMeasurements, first_weight: float | None) -> Pictures:
    """`first_weight` is what `only_weight` gave before training."""
    pictures = Pictures()
    example = assembly.example
    outputs = assembly.network.predict(example.inputs)
    if not all(isinstance(values, Tensor) for values in (example.inputs, example.targets, outputs)):
        return pictures
    assert isinstance(outputs, Tensor)
    if "accuracy" in assembly.objective.names:
        if outputs[0].squeeze().dim() <= 1:  # and not a class for each pixel or word
            _draw_classifier(pictures, assembly)
    elif outputs[0].numel() == 1:
        _draw_regression(pictures, assembly)
    for name in measured.watched:
        weights = measured.curves[name]
        if first_weight is not None and weights[-1] == only_weight(assembly.model):
            _draw_descent(pictures, assembly, [first_weight, *weights[:MOST_POINTS]])
    return pictures


def _tensors(assembly: Assembly, samples: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs, the targets and the outputs."""
    outputs = assembly.network.predict(samples.inputs)
    assert isinstance(samples.inputs, Tensor) and isinstance(samples.targets, Tensor) and isinstance(outputs, Tensor)
    return samples.inputs, samples.targets, outputs


def _draw_classifier(pictures: Pictures, assembly: Assembly) -> None:
    data = assembly.data
    kind = assembly.objective.heads[0].kind
    source = data.test or data.train
    inputs, targets, outputs = _tensors(assembly, source.preview[:MOST_ROWS])
    count = max(outputs[0].numel(), 2)
    predicted, true = (classes.flatten().long().cpu() for classes in kind.classes(outputs, targets))
    if len(true) != len(inputs) or true.min() < 0 or true.max() >= count:
        return  # not one class for each sample
    predicted = predicted.clamp(0, count - 1)  # old releases round an output, however large it is
    names = data.classes if len(data.classes) == count else range(count)
    pictures.classes = [str(name) for name in names]
    if count <= MOST_CLASSES and source.is_in_memory:
        pictures.confusion = torch.bincount(true * count + predicted, minlength=count**2).view(count, count).tolist()
    if not _are_images(inputs):
        return

    images, first_targets, first_outputs = _tensors(assembly, data.train.preview[:IMAGES])
    labels = kind.classes(first_outputs, first_targets)[1].flatten()
    pictures.samples = [Image(_png(image), index, int(labels[index])) for index, image in enumerate(images)]
    most_confident_first = _confidence_in_mistake(outputs, true).argsort(descending=True).tolist()
    worst = [index for index in most_confident_first if predicted[index] != true[index]][:IMAGES]
    pictures.mistakes = [Image(_png(inputs[index]), index, int(true[index]), int(predicted[index])) for index in worst]


def _confidence_in_mistake(outputs: Tensor, true: Tensor) -> Tensor:
    scores = outputs.reshape(len(outputs), -1).cpu()
    if scores.shape[1] == 1:
        return scores[:, 0].abs()
    return scores.amax(1) - scores[range(len(true)), true]


def _draw_regression(pictures: Pictures, assembly: Assembly) -> None:
    inputs, targets, outputs = _tensors(assembly, assembly.data.train.preview[:MOST_POINTS])
    if targets[0].numel() != 1:
        return
    if inputs[0].numel() > 1 or not inputs.is_floating_point():
        pictures.data = _pairs(targets, outputs)
        return
    grid = torch.linspace(inputs.min(), inputs.max(), POINTS_ON_A_LINE).to(inputs).view(-1, *inputs.shape[1:])
    pictures.data = _pairs(inputs, targets)
    pictures.line = _pairs(grid, _tensors(assembly, Batch(grid, grid))[2])


def _draw_descent(pictures: Pictures, assembly: Assembly, path: list[float]) -> None:
    (weight,) = assembly.model.parameters()
    trained = weight.item()

    def cost(value: float) -> tuple[float, float]:
        weight.data.fill_(value)
        with torch.no_grad():
            return value, assembly.step.measure(assembly.data.train.preview.map(torch.clone))[0].item()

    path = [value for value in path if abs(value) < LARGEST_WEIGHT]
    margin = (max(path) - min(path)) / 4
    grid = torch.linspace(min(path) - margin, max(path) + margin, POINTS_ON_A_LINE)
    pictures.cost = [cost(value) for value in grid.tolist()]
    pictures.descent = [cost(value) for value in path]
    weight.data.fill_(trained)


def _are_images(inputs: Tensor) -> bool:
    are_planes = inputs.dim() == 3 and inputs.shape[1] == inputs.shape[2]  # other 3-D inputs are likely sequences
    have_channels = inputs.dim() == 4 and inputs.shape[1] in (1, 3)
    return (are_planes or have_channels) and min(inputs.shape[-2:]) >= 4


def _png(image: Tensor) -> bytes:
    image = image.reshape(-1, *image.shape[-2:]).float().nan_to_num().cpu()
    image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-12)
    picture = PIL.Image.fromarray((image * 255).byte().permute(1, 2, 0).squeeze(2).numpy())
    picture.thumbnail((IMAGE_SIDE, IMAGE_SIDE))
    file = io.BytesIO()
    picture.save(file, "png")
    return file.getvalue()


def _pairs(first: Tensor, second: Tensor) -> list[tuple[float, float]]:
    return list(zip(first.flatten().float().tolist(), second.flatten().float().tolist(), strict=True))
