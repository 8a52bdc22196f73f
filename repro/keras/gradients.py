"""Gradients as TensorFlow hands them to an optimiser. That of an embedding has a row for each token in the batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn


class Gradient:
    """The gradient of a whole weight. Clipping acts on `values`, and an update reads `dense`."""

    is_of_rows = False

    def __init__(self, values: Tensor) -> None:
        self.values = values

    @property
    def dense(self) -> Tensor:
        return self.values

    def present_rows(self) -> Tensor:
        """A column that says which rows of the weight the batch used."""
        raise NotImplementedError

    def add_square_to(self, total: Tensor, share: float) -> Tensor:
        return total.addcmul_(self.dense, self.dense, value=share)

    def magnitude(self) -> Tensor:
        return self.dense.abs()

    def times(self, factors: Tensor) -> "Gradient":
        """It may overwrite `factors`."""
        return Gradient(factors.mul_(self.dense))


class RowGradient(Gradient):
    """One row of `values` for each of `tokens`, which may repeat. Keras 3 squares the rows before it sums them."""

    is_of_rows = True

    def __init__(self, values: Tensor, tokens: Tensor, table_size: int, sums_first: bool) -> None:
        super().__init__(values)
        self._tokens = tokens
        self._table_size = table_size
        self._sums_first = sums_first

    @cached_property
    def dense(self) -> Tensor:
        return self._summed(self.values)

    def present_rows(self) -> Tensor:
        return self._summed(torch.ones_like(self.values[:, :1])) > 0

    def add_square_to(self, total: Tensor, share: float) -> Tensor:
        if self._sums_first:
            return super().add_square_to(total, share)
        return total.add_(self._summed(self.values.square()), alpha=share)

    def magnitude(self) -> Tensor:
        return super().magnitude() if self._sums_first else self._summed(self.values.abs())

    def times(self, factors: Tensor) -> Gradient:
        return RowGradient(self.values * factors[self._tokens], self._tokens, self._table_size, self._sums_first)

    def _summed(self, rows: Tensor) -> Tensor:
        table: Tensor = torch.ops.aten.embedding_dense_backward(rows, self._tokens, self._table_size, -1, False)
        return table


class Lookups:
    """What a step looks up in embedding tables.

    The rows that were looked up are cut off from their table and keep their own gradient. So a table that still gets
    one is also used whole, by a regulariser or a tied layer, and TensorFlow then makes all of its gradient dense.
    """

    def __init__(self) -> None:
        self._by_table: dict[Tensor, list[tuple[Tensor, Tensor, int | None]]] = {}

    @contextmanager
    def watching(self, layers: Sequence[nn.Embedding], is_trained: Callable[[Tensor], bool]) -> Iterator[None]:
        with ExitStack() as undo:
            undo.callback(self._by_table.clear)
            for layer in layers:
                if is_trained(layer.weight):
                    undo.enter_context(layer.register_forward_hook(self._cut_off, with_kwargs=True, prepend=True))
            yield

    def gradient_of(self, weight: Tensor, sums_first: bool) -> Gradient | None:
        whole = weight.grad
        if whole is not None and whole.is_sparse:
            whole = whole.to_dense()
        of_rows = self._of_rows(weight, sums_first) if self._by_table else None
        if whole is None:
            return of_rows
        return Gradient(whole if of_rows is None else whole + of_rows.dense)

    def _of_rows(self, table: Tensor, sums_first: bool) -> Gradient | None:
        all_tokens, all_values = [], []
        for tokens, rows, padding in self._by_table.get(table, ()):
            if rows.grad is None:
                continue
            values = rows.grad if padding is None else rows.grad.masked_fill(tokens[..., None] == padding, 0)
            all_tokens.append(tokens.flatten().long())
            all_values.append(values.reshape(-1, table.shape[1]))
        if not all_tokens:
            return None
        return RowGradient(torch.cat(all_values), torch.cat(all_tokens), len(table), sums_first)

    def _cut_off(self, layer: Any, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], output: Tensor) -> Tensor:
        if not output.requires_grad:
            return output
        rows = output.detach().requires_grad_()
        tokens = args[0] if args else kwargs["input"]
        self._by_table.setdefault(layer.weight, []).append((tokens, rows, layer.padding_idx))
        return rows.clone()  # the model may change it in place


def plain_embeddings(model: nn.Module) -> list[nn.Embedding]:
    """Those whose output is nothing but rows of their table."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Embedding)]
    return [layer for layer in layers if type(layer).forward is nn.Embedding.forward and not layer.scale_grad_by_freq]
