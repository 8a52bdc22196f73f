"""Rewrites of single operations that make small steps fast on a CPU. Each declines the cases that it does not suit."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from repro.accelerate.internals import suggest_memory_format, times_written
from repro.accelerate.tracing import Decompositions

aten = torch.ops.aten
Pair = list[int]

MOST_PATCH_VALUES = 2**18  # beyond the L2 cache, oneDNN's convolution wins
SMALL_MATRIX = 2**12  # a call into BLAS costs more than this much arithmetic
GRADIENT_SHARDS = 8  # so few rows at a time that the processor's prefetcher can follow them all


def rewrites() -> Decompositions:
    convolutions = _Convolutions()
    return {
        aten.convolution.default: convolutions.forward,
        aten.convolution_backward.default: convolutions.backward,
        aten.max_pool2d_with_indices.default: _max_pool,
        aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
        aten.mm.default: _mm,
        aten.addmm.default: _addmm,
    }


def _mm(left: Tensor, right: Tensor) -> Any:
    if left.shape[1] == 1:
        # The weight gradient at batch size 1. As a product it fuses into the update.
        return _stored(left) * _stored(right)
    if len(left) != 1:
        return NotImplemented
    products = _stored(left).t() * right
    if right.stride(0) == 1 or right.numel() <= SMALL_MATRIX:
        return products.sum(0, keepdim=True)
    # The input gradient at batch size 1, from the rows of weights that each thread updates.
    shards = _shards(products, max(torch.get_num_threads(), GRADIENT_SHARDS))
    return shards.sum(1).sum(0, keepdim=True)


def _shards(matrix: Tensor, most: int) -> Tensor:
    """The rows in equal groups. A thread that keeps to its group finds it in its own cache.

    BLAS shares a product out in its own way, and fetching from another core can cost more than the arithmetic.
    """
    count = max(count for count in range(1, most + 1) if len(matrix) % count == 0)
    return torch.unflatten(matrix, 0, (count, -1))


def _sharded_product(rows: Tensor, matrix: Tensor) -> Tensor:
    shards = _shards(rows, torch.get_num_threads())
    return torch.bmm(shards, matrix.expand(len(shards), -1, -1)).flatten(0, 1)


def _stored(vector: Tensor) -> Tensor:
    """Inductor has to write out what `as_strided` reads. It would otherwise compute the vector anew for each row."""
    copy = vector.clone(memory_format=torch.contiguous_format)
    return copy.as_strided(copy.shape, copy.stride())


def _addmm(bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    if beta != 1 or alpha != 1:
        return NotImplemented
    product = _mm(left, right)
    return NotImplemented if product is NotImplemented else product + bias


class _Convolutions:
    """2-D convolutions as matrix products. The backward pass shares the forward pass's matrix of patches."""

    def __init__(self) -> None:
        self._patches: list[tuple[Tensor, object, Tensor]] = []

    def forward(self, images: Tensor, kernel: Tensor, bias: Tensor | None, *settings: Any) -> Any:
        patches = self._patches_of(images, kernel, *settings)
        if patches is None:
            return NotImplemented
        output = _sharded_product(patches.flatten(0, 2).flatten(1), _channels_last(kernel).flatten(1).t())
        if bias is not None:
            output = output + bias
        return _channels_first(output.view(*patches.shape[:3], -1), images, kernel)

    def backward(self, gradient: Tensor, images: Tensor, kernel: Tensor, _bias_size: Any, *settings: Any) -> Any:
        *geometry, (for_images, for_kernel, for_bias) = settings
        patches = self._patches_of(images, kernel, *geometry)
        if patches is None:
            return NotImplemented
        rows = _channels_last(gradient).flatten(0, 2)
        shards = _shards(rows, torch.get_num_threads())
        of_images = of_kernel = of_bias = None
        if for_images:
            of_patches = _sharded_product(rows, _channels_last(kernel).flatten(1)).view(patches.shape)
            height, width = kernel.shape[2:]
            top, left = geometry[1]  # the padding
            shifted = [
                F.pad(of_patches[:, :, :, y, x], (0, 0, x - left, width - 1 - x - left, y - top, height - 1 - y - top))
                for y in range(height)
                for x in range(width)
            ]
            of_images = _channels_first(sum(shifted[1:], shifted[0]), images, kernel)
        if for_kernel:
            parts = torch.bmm(shards.transpose(1, 2), patches.view(*shards.shape[:2], -1))
            of_kernel = _channels_first(parts.sum(0).view(-1, *patches.shape[3:]), kernel)
        if for_bias:
            of_bias = shards.sum(1).sum(0)
        return of_images, of_kernel, of_bias

    def _patches_of(self, images: Tensor, kernel: Tensor, *settings: Any) -> Tensor | None:
        """(batch, row, column, kernel row, kernel column, channel)"""
        stride, padding, dilation, transposed, _, groups = settings
        is_2d = kernel.dim() == 4 and len(padding) == 2
        is_plain = {*stride, *dilation, groups} == {1} and not transposed
        is_small = images.numel() * math.prod(kernel.shape[2:]) <= MOST_PATCH_VALUES
        if not (is_2d and is_plain and is_small):
            return None
        key = times_written(images), kernel.shape, padding
        for known, known_key, patches in self._patches:
            if known is images and known_key == key:
                return patches
        padded = F.pad(_channels_last(images), (0, 0, padding[1], padding[1], padding[0], padding[0]))
        patches = padded.unfold(1, kernel.shape[2], 1).unfold(2, kernel.shape[3], 1).movedim(3, 5).contiguous()
        self._patches.append((images, key, patches))
        return patches


def _max_pool(images: Tensor, size: Pair, *settings: Any) -> Any:
    if not _windows_are_tiles(images, size, *settings):
        return NotImplemented
    best, place = _best_of_tiles(images, size)
    rows = torch.arange(best.shape[1])[:, None, None] * size[0] + place.long() // size[1]
    columns = torch.arange(best.shape[2])[:, None] * size[1] + place.long() % size[1]
    return _channels_first(best, images), _channels_first(rows * images.shape[3] + columns, images)


def _max_pool_backward(gradient: Tensor, images: Tensor, size: Pair, *settings: Any) -> Any:
    """Finds the maxima again, because a comparison vectorises and a scatter by index does not."""
    if not _windows_are_tiles(images, size, *settings[:-1]):
        return NotImplemented
    _, place = _best_of_tiles(images, size)
    places = torch.arange(math.prod(size), dtype=images.dtype).view(size[0], 1, size[1], 1)
    tiles = torch.where(place[:, :, None, :, None] == places, _channels_last(gradient)[:, :, None, :, None], 0.0)
    covered = tiles.flatten(3, 4).flatten(1, 2)
    return _channels_first(F.pad(covered, (0, 0, 0, images.shape[3] % size[1], 0, images.shape[2] % size[0])), images)


def _windows_are_tiles(
    images: Tensor, size: Pair, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), rounds_up: Any = 0
) -> bool:
    """Whether the windows are small and lie side by side."""
    plain = list(stride or size) == list(size) and not any(padding) and set(dilation) == {1} and not rounds_up
    return plain and images.dim() == 4 and len(size) == 2 and math.prod(size) <= 9


def _best_of_tiles(images: Tensor, size: Pair) -> tuple[Tensor, Tensor]:
    """Each window's maximum and its place. As in torch, the first of equals wins, and so does NaN."""
    tiles = _channels_last(images).unfold(1, size[0], size[0]).unfold(2, size[1], size[1])
    best = tiles[..., 0, 0]
    place = torch.zeros_like(best)
    for index in range(1, math.prod(size)):
        value = tiles[..., index // size[1], index % size[1]]
        better = (value > best) | (value != value)
        best = torch.where(better, value, best)
        place = torch.where(better, float(index), place)
    return best, place


def _channels_last(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1)


def _channels_first(images: Tensor, *operands: Tensor) -> Tensor:
    """Channels first again, in the memory layout that torch's own operation would give."""
    last = any(suggest_memory_format(operand) == torch.channels_last for operand in operands)
    return images.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)
